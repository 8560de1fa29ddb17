"""The reference layers against PyG's: forward and backward, on small batches and one large graph.

python benchmarks/layers.py [--device cuda] [--nodes 100000]
"""

import argparse
import time

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import GATConv, GINConv, TAGConv

from gnncheck.generators.families import random_graph, tree
from gnncheck.reference import GATLayer, GINLayer, Graph, GraphFilter


def rivals(width):
    def mlp():
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def gat(heads):
        theirs = GATConv(width, width // heads, heads, add_self_loops=False, bias=False)
        return GATLayer(width, width // heads, heads), theirs

    return {
        "GAT": gat(1),
        "GAT, 4 heads": gat(4),
        "GAT, 8 heads": gat(8),
        "GIN": (GINLayer(mlp()), GINConv(mlp())),
        "graph filter": (GraphFilter(width, width, 3), TAGConv(width, width, 2, bias=False)),
    }


def inputs(nodes):
    rng = np.random.default_rng(0)
    for count, size, width in (1, 12, 16), (32, 20, 32), (128, 30, 64):
        batch = Graph.join([random_graph(size, rng) for _ in range(count)])
        yield f"{count} x {size} nodes", batch, width
    molecules = Graph.join([random_graph(25, rng, tree) for _ in range(64)])
    yield "64 trees of 25 nodes", molecules, 128
    yield f"{nodes:,} nodes", Graph.from_edges(nodes, rng.integers(nodes, size=(5 * nodes, 2))), 32


def step_seconds(layer, x, edge_index):
    # On one CPU thread, CPU time is the same thing without the noise of other processes.
    clock = time.process_time if x.is_cpu and torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    layer(x, edge_index).square().sum().backward()
    if x.is_cuda:
        torch.cuda.synchronize()
    return clock() - start


def largest_allocation(layer, x, edge_index):
    with torch.profiler.profile(profile_memory=True) as profile:
        step_seconds(layer, x, edge_index)
    return max(
        max(event.self_cpu_memory_usage, event.self_device_memory_usage)
        for event in profile.events()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, default=100_000)
    options = parser.parse_args()
    print(f"{options.device}, {torch.get_num_threads()} threads; medians of runs made in turn")
    for name, graph, width in inputs(options.nodes):
        large = graph.num_nodes == options.nodes
        print(f"{name}, {graph.num_edges:,} edges, width {width}")
        x = torch.randn(graph.num_nodes, width, device=options.device, requires_grad=True)
        edges = torch.tensor(graph.edge_index, device=options.device)
        for kind, layers in rivals(width).items():
            layers = [layer.to(options.device) for layer in layers]
            repeats = 3 if large else min(500, 30_000_000 // (graph.num_edges * width))
            runs = [[step_seconds(layer, x, edges) for layer in layers] for _ in range(repeats)]
            ours, theirs = np.median(runs, axis=0) * 1000
            line = f"  {kind:<13} {ours:8.2f} ms   PyG {theirs:8.2f} ms   {theirs / ours:5.2f}x"
            if large:
                share = largest_allocation(layers[0], x, edges) / (4 * len(x) ** 2)
                line += f"   largest allocation {share:.2%} of an n x n matrix"
            print(line)


if __name__ == "__main__":
    main()
