"""Claims about the graph substructure network (GSN), which is told how often patterns occur.

A *pattern* is a small graph, such as a triangle. Its nodes fall into *orbits*, the roles that its
symmetries cannot tell apart: a path has ends and a middle. Each node of a graph gets a count of how
often it plays each role. A copy is *induced* if its nodes have no further edges among them.

``wl_test`` is true if the test *ties* two graphs, that is, cannot tell them apart.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

import networkx as nx
import numpy as np

from gnncheck.generators.families import atlas
from gnncheck.properties.claims.beyond.bounds import HIDDEN, outputs, stays_within
from gnncheck.properties.claims.beyond.ties import WL_TIES, small_ties, tied_by
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.figures import coloured
from gnncheck.properties.claims.inputs import Pair, any_graph
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.tables import matrix_table, show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.gsn import GSN
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.isomorphism.refinement import wl_test
from gnncheck.reference.isomorphism.substructures import orbit_counts


def networkx_orbit_counts(graph: Graph, pattern: Graph, induced: bool) -> Array:
    """The same ``[nodes, orbits]`` table as ``orbit_counts``, from networkx's matching alone."""
    small = pattern.to_networkx()
    symmetries = list(nx.isomorphism.GraphMatcher(small, small).isomorphisms_iter())
    # An orbit is known by its lowest node, and the orbits are numbered in that order.
    lowest = [min(symmetry[node] for symmetry in symmetries) for node in small]
    _, orbit_of = np.unique(lowest, return_inverse=True)

    matcher = nx.isomorphism.GraphMatcher(graph.to_networkx(), small)
    matches = matcher.subgraph_isomorphisms_iter if induced else matcher.subgraph_monomorphisms_iter
    counts = np.zeros((graph.num_nodes, len(set(lowest))), np.int64)
    for match in matches():
        for node, role in match.items():
            counts[node, orbit_of[role]] += 1
    return counts // len(symmetries)  # Each copy was matched once for each symmetry.


@cache
def connected_patterns(most_nodes: int) -> list[Graph]:
    small = (graph for n in range(2, most_nodes + 1) for graph in atlas(n))
    return [graph for graph in small if nx.is_connected(graph.to_networkx())]


@holds(
    "gsn.counts_match_networkx",
    "The orbit counts, induced or not, are those of networkx's subgraph matching.",
    any_graph(max_nodes=7),
)
def counts_match_networkx(case: ClaimCase, trial: Trial) -> bool:
    """Each copy of a pattern is matched once for each of the pattern's symmetries, and each match
    puts a node in the same orbit.
    """
    trial.assume(case.graph.num_edges)
    patterns = connected_patterns(min(case.graph.num_nodes, 4))
    # A pattern with no copy shows little, so the search goes on to one that has some.
    for place in trial.rng.permutation(len(patterns)):
        pattern = patterns[place]
        induced = trial.choice([False, True])
        ours = orbit_counts(case.graph, pattern, induced=induced)
        theirs = networkx_orbit_counts(case.graph, pattern, induced)
        if ours.any() or theirs.any():
            break
    trial.show(Figure(case.graph), Figure(pattern, "induced pattern" if induced else "pattern"))
    # The example to show is a path of 3 nodes, the smallest pattern that has two orbits.
    trial.prefer_as_example(pattern.num_nodes == 3 and ours.shape[1] > 1)
    if trial.explaining:
        orbits = [f"orbit {number}" for number in range(ours.shape[1])]
        trial.show(
            matrix_table("the counts", ours, orbits), matrix_table("networkx's", theirs, orbits)
        )
    trial.note("The counts are {}, and networkx gives {}.", ours, theirs)
    return np.array_equal(ours, theirs)


def show_cliques(trial: Trial, graphs: Sequence[Graph]) -> None:
    """Both graphs, each with one of its largest cliques coloured."""
    if not trial.explaining:
        return
    for name, graph in zip("GH", graphs, strict=True):
        clique = max(nx.find_cliques(graph.to_networkx()), key=len)
        colours = [1 if node in clique else None for node in range(graph.num_nodes)]
        trial.show(
            Figure(
                graph,
                f"{name}, with a largest clique",
                colours=colours,
                bold=list(combinations(clique, 2)),
            )
        )


@refuted(
    "gsn.bounded_by_fwl2",
    "Graphs that folklore 2-WL ties get equal outputs from a substructure network.",
    tied_by("fwl2"),
)
def bounded_by_fwl2(case: ClaimCase, trial: Trial) -> bool:
    """Folklore 2-WL ties strongly regular graphs with the same parameters, and those can differ in
    their cliques of 4 nodes.
    """
    # Each clique is counted at all 4 of its nodes.
    first, second = (int(orbit_counts(graph, "clique4").sum()) // 4 for graph in case.graphs)
    why = f"They have {first} and {second} cliques of 4 nodes."
    show_cliques(trial, case.graphs)
    network = trial.module(GSN(WIDTH, HIDDEN, num_layers=1, patterns="clique4"))
    return stays_within(case, trial, network, "fwl2", why)


def _ties_and_rings() -> Iterator[Pair]:
    """Small pairs that WL ties, then all pairs of one or two cycles on 8 to 10 nodes."""
    yield from small_ties()
    for n in range(8, 11):
        two_cycles = [cycles(k, n - k) for k in range(3, n // 2 + 1)]
        yield from combinations([cycles(n), *two_cycles], 2)


@refuted(
    "gsn.triangles_reach_fwl2",
    "With triangle counts, some weights split all that folklore 2-WL splits.",
    Inputs(sweep=_ties_and_rings, strategy=WL_TIES.strategy),
)
def triangles_reach_fwl2(case: ClaimCase, trial: Trial) -> bool:
    """Counts help only where the pattern occurs. In graphs without triangles they are all 0, and
    the network is back at WL.
    """
    trial.assume(not wl_test(*case.graphs, test="fwl2"))

    # The best weights do what colour refinement does when it starts from the counts.
    counted = [g.with_node(label=orbit_counts(g, "triangle")[:, 0]) for g in case.graphs]
    if not wl_test(*counted):
        return True

    for name, graph in zip("GH", counted, strict=True):
        trial.show(coloured(graph, graph.node["label"].tolist(), f"{name}, triangles at each node"))
    trial.note("fwl2 splits them. Refinement from the counts does not, so no weights can.")
    # A real network must confirm that argument before the case counts as a counterexample.
    network = trial.module(GSN(WIDTH, HIDDEN, num_layers=3, patterns="triangle"))
    first, second = outputs(trial, network, case.graphs)
    show_compared(trial, "the network's output", {"G": first, "H": second})
    return not trial.same(first, second)
