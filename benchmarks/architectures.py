"""PNA against PyG's, orbit counts against networkx's and ORCA's, and low-rank attention's memory.

python benchmarks/architectures.py

ORCA's time is shown if `pip install orbit-count` has been run. All times are CPU times.
"""

import time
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


def orbits():
    print("Induced counts for all 15 orbits of the connected graphs on 2 to 4 nodes")
    patterns = connected_patterns(4)
    hosts = {
        "24 nodes, 3-regular": nx.random_regular_graph(3, 24, seed=0),
        "30 nodes, dense": nx.gnp_random_graph(30, 0.3, seed=0),
        "150 nodes, hubs": nx.barabasi_albert_graph(150, 2, seed=0),
        "10,000 nodes": nx.gnm_random_graph(10_000, 40_000, seed=0),
    }
    for name, host in hosts.items():
        graph = Graph.from_networkx(host)
        counts, ours = timed(partial(orbit_counts, graph, patterns, induced=True), 5)
        line = f"  {name:<20} {ours:8.2f} ms"
        if len(host) < 1000:  # Past that, networkx is too slow to wait for.
            expected, theirs = timed(partial(by_networkx, graph, patterns))
            require_same_columns(counts, expected)
            line += f"   networkx {theirs:7.0f} ms {theirs / ours:6.0f}x"
        if find_spec("orbit_count"):
            from orbit_count import node_orbit_counts

            expected, theirs = timed(partial(node_orbit_counts, host, 4), 5)
            require_same_columns(counts, expected)
            line = f"{line:<66}ORCA {theirs:6.2f} ms {theirs / ours:6.2f}x"
        print(line)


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
    pna()
    orbits()
    low_rank_attention()
