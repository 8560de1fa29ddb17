"""PNA against PyG's, orbit counts against networkx's and ORCA's, and low-rank attention's memory.

python benchmarks/architectures.py [pna] [orbits] [low_rank_attention]

ORCA's time is shown if `pip install orbit-count` has been run. All times are CPU times.
"""

import sys
import time
import tracemalloc
from functools import partial
from importlib.util import find_spec
from itertools import accumulate

import networkx as nx
import numpy as np
import torch
from torch_geometric.nn import PNAConv

from gnncheck.properties.claims.beyond.gsn import connected_patterns, networkx_orbit_counts
from gnncheck.reference import Graph, LRGALayer, PNALayer, orbit_counts
from layers import inputs


def timed(function, repeats=1):
    """The last result, and the least time in milliseconds."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return result, 1000 * min(times)


def step(layer, x, edges):
    layer(x, edges).square().sum().backward()


def pna():
    print("PNA, forward and backward; medians of runs made in turn")
    kinds = ["mean", "std", "min", "max"], ["identity", "amplification", "attenuation"]
    for name, graph, width in inputs(20_000):
        x = torch.randn(graph.num_nodes, width, requires_grad=True)
        edges, degrees = torch.tensor(graph.edge_index), torch.tensor(np.bincount(graph.degrees()))
        layers = PNALayer(width, width), PNAConv(width, width, *kinds, deg=degrees)
        runs = [
            [timed(partial(step, layer, x, edges))[1] for layer in layers]
            for _ in range(np.clip(200_000 // graph.num_edges, 3, 200))
        ]
        ours, theirs = np.median(runs, axis=0)
        print(f"  {name:<16} {ours:8.2f} ms   PyG {theirs:8.2f} ms   {theirs / ours:4.1f}x")


def by_networkx(graph, patterns):
    return np.hstack([networkx_orbit_counts(graph, pattern, induced=True) for pattern in patterns])


def require_same_columns(ours, theirs):
    """Each program has its own order of orbits."""
    if sorted(ours.T.tolist()) != sorted(theirs.T.tolist()):
        raise SystemExit("the orbit counts differ")


def molecule(seed):
    """A tree of 10 to 39 atoms, with up to three rings."""
    rng = np.random.default_rng(seed)
    graph = nx.random_labeled_tree(int(rng.integers(10, 40)), seed=seed)
    for atom in rng.integers(len(graph), size=3).tolist():
        if ends := nx.descendants_at_distance(graph, atom, 5):
            graph.add_edge(atom, min(ends))
    return graph


def hosts():
    """Each graph of a row gets a call of its own."""
    yield "6-cycle", [nx.cycle_graph(6)]
    yield "24 nodes, 3-regular", [nx.random_regular_graph(3, 24, seed=0)]
    yield "30 nodes, dense", [nx.gnp_random_graph(30, 0.3, seed=0)]
    yield "150 nodes, hubs", [nx.barabasi_albert_graph(150, 2, seed=0)]
    yield "10,000 nodes", [nx.gnm_random_graph(10_000, 40_000, seed=0)]
    molecules = list(map(molecule, range(2000)))
    yield "2,000 molecules", molecules
    yield "the same, as a batch", [nx.disjoint_union_all(molecules)]
    yield "400 nodes, half full", [nx.gnp_random_graph(400, 0.5, seed=0)]
    yield "50,000 nodes, hubs", [nx.powerlaw_cluster_graph(50_000, 5, 0.3, seed=0)]
    yield "100,000 nodes", [nx.gnm_random_graph(100_000, 400_000, seed=0)]


def orbits():
    print("Induced counts for all 15 orbits on 2 to 4 nodes, each from networkx graphs")
    patterns = connected_patterns(4)
    count = partial(orbit_counts, patterns=patterns, induced=True)
    for name, graphs in hosts():
        nodes = sum(map(len, graphs))
        repeats = 50 if nodes < 200 else 3

        def each(function, graphs=graphs):
            return [function(graph) for graph in graphs]

        counts, ours = timed(partial(each, count), repeats)
        tracemalloc.start()
        each(count)
        line = f"  {name:<22} {ours:8.3f} ms {tracemalloc.get_traced_memory()[1] / 1e6:4.0f} MB"
        tracemalloc.stop()
        if find_spec("orbit_count"):
            from orbit_count import node_orbit_counts

            expected, theirs = timed(partial(each, node_orbit_counts), repeats)
            require_same_columns(np.vstack(counts), np.vstack(expected))
            line += f"   ORCA {theirs:9.3f} ms, ours takes {ours / theirs:4.2f}x"
        if nodes < 200:  # Past that, networkx is too slow to wait for.
            expected, theirs = timed(partial(by_networkx, Graph.from_networkx(*graphs), patterns))
            require_same_columns(*counts, expected)
            line += f"   networkx takes {theirs / ours:,.0f}x"
        print(line, flush=True)


def peak_bytes(function):
    """The most that torch holds at once, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def low_rank_attention():
    print("Low-rank attention layer of width 32 and rank 8, forward and backward; mean degree 10")
    rng, layer = np.random.default_rng(0), LRGALayer(32, 32)
    for n in 1_000, 10_000, 100_000:
        graph = Graph.from_edges(n, rng.integers(n, size=(5 * n, 2)))
        run = partial(step, layer, torch.randn(n, 32), torch.tensor(graph.edge_index))
        peak, dense = peak_bytes(run), 4 * n * n
        print(
            f"  {n:>7,} nodes {timed(run, 2)[1]:7.1f} ms   peak {peak / 1e6:6.1f} MB, "
            f"{peak // n:,} bytes a node   one n x n matrix {dense / 1e6:8,.0f} MB "
            f"{dense / peak:6.1f}x"
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    parts = {part.__name__: part for part in (pna, orbits, low_rank_attention)}
    for name in sys.argv[1:] or parts:
        parts[name]()
