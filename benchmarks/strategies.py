"""Speed and shrinking of the graph strategies, beside hypothesis-networkx.

python benchmarks/strategies.py [--trials N]
"""

import argparse
import time
from random import Random
from statistics import mean

import networkx as nx
from hypothesis import HealthCheck, Phase, find, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from hypothesis_networkx import graph_builder

from gnncheck.generators import graphs
from gnncheck.reference import Graph
from gnncheck.reference.graphs.convert import as_graph

QUIET = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))

# Each property, with the nodes and edges of the smallest graph that has it.
PROPERTIES = {
    "a triangle": (lambda g: any(nx.triangles(g).values()), (3, 3)),
    "an isolated node": (lambda g: nx.number_of_isolates(g) > 0, (1, 0)),
    "a node of degree 3": (lambda g: any(d == 3 for _, d in g.degree), (4, 3)),
    "disconnected": (lambda g: not nx.is_connected(g), (2, 0)),
    "a cycle": (lambda g: not nx.is_forest(g), (3, 3)),
    "five edges": (lambda g: g.number_of_edges() >= 5, (4, 5)),
    "a 4-clique": (lambda g: any(len(c) >= 4 for c in nx.find_cliques(g)), (4, 6)),
    "an edge and an isolated node": (lambda g: g.edges and nx.number_of_isolates(g), (3, 1)),
    "diameter 3": (lambda g: nx.is_connected(g) and nx.diameter(g) >= 3, (4, 3)),
}


def rate(strategy, examples=200):
    """Examples a CPU second, and their mean numbers of nodes and edges."""
    drawn = []

    @seed(0)
    @settings(QUIET, max_examples=examples, phases=[Phase.generate])
    @given(strategy)
    def run(graph):
        drawn.append(graph)

    start = time.process_time()
    run()
    speed = len(drawn) / (time.process_time() - start)
    drawn = list(map(as_graph, drawn))
    return speed, mean(g.num_nodes for g in drawn), mean(len(g.edges()) for g in drawn)


def rivals():
    """A name, our strategy and theirs. Theirs is connected unless told otherwise."""
    for least, most in (3, 3), (6, 6), (12, 12), (30, 30), (100, 100), (1, 30):
        sizes = {"min_nodes": least, "max_nodes": most}
        yield f"{least} to {most} nodes", graphs(**sizes), graph_builder(**sizes, connected=False)
    sizes = {"min_nodes": 12, "max_nodes": 12}
    connected = graphs(**sizes, connected=True)
    yield "connected", connected, graph_builder(**sizes)
    yield "connected, as networkx", connected.map(Graph.to_networkx), graph_builder(**sizes)
    yield "trees", graphs(**sizes, tree=True), graph_builder(**sizes, max_edges=11)
    yield (
        "directed, with loops",
        graphs(**sizes, directed=True, self_loops=True),
        graph_builder(**sizes, graph_type=nx.DiGraph, self_loops=True, connected=False),
    )
    rows = st.fixed_dictionaries({"x": st.lists(st.floats(-9, 9), min_size=4, max_size=4)})
    yield (
        "4 node features",
        graphs(**sizes, features=4),
        graph_builder(**sizes, node_data=rows, connected=False),
    )


def speed():
    print(f"{'examples/s (nodes, edges)':26}{'gnncheck':>20}{'hypothesis-networkx':>22}   ratio")
    rate(graphs()), rate(graph_builder(), 20)  # Warm both up.
    for name, *strategies in rivals():
        # The best of three: one full garbage collection outlasts a whole run of ours.
        ours, theirs = (max(rate(strategy) for _ in range(3)) for strategy in strategies)
        cells = ["{:.0f} ({:.0f}, {:.0f})".format(*figures) for figures in (ours, theirs)]
        print(f"{name:26}{cells[0]:>20}{cells[1]:>22}{ours[0] / theirs[0]:8.1f}")


def shrunk(strategy, has_property, trial):
    try:
        graph = find(strategy, has_property, settings=QUIET, random=Random(trial))
    except NoSuchExample:
        return None
    return len(graph), graph.number_of_edges()


def shrinking(trials):
    strategies = [
        graphs(max_nodes=30).map(lambda graph: graph.to_networkx()),
        graph_builder(min_nodes=1, max_nodes=30, connected=False),
    ]
    print(f"\n{f'at the minimum, of {trials}':30}{'gnncheck':>16}{'hypothesis-networkx':>22}")
    for name, (has_property, minimum) in PROPERTIES.items():
        cells = []
        for strategy in strategies:
            start = time.process_time()
            reached = sum(shrunk(strategy, has_property, t) == minimum for t in range(trials))
            cells.append(f"{reached} ({(time.process_time() - start) / trials:.2f} s)")
        print(f"{name:30}{cells[0]:>16}{cells[1]:>22}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2)
    trials = parser.parse_args().trials
    speed()
    shrinking(trials)
