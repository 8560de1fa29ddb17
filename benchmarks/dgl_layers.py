"""Checks each convolution and pooling layer of dgl.nn from one example call, and lists failures.

python benchmarks/dgl_layers.py [NAME...]
"""

import sys
import time

import dgl
import networkx as nx
import torch
from dgl import nn as layers
from torch import nn

import gnncheck

WIDTH = 5


def graph(size=9):
    return dgl.from_networkx(nx.connected_watts_strogatz_graph(size, 4, 0.4, seed=size))


def calls():
    """For each layer, an instance and its arguments, as in its own documentation."""
    g, loops, w = graph(), dgl.add_self_loop(graph()), WIDTH
    batch = dgl.batch([graph(6), graph(11)])
    x, e, pos = torch.randn(9, w), torch.randn(g.num_edges(), 3), torch.randn(9, 3)
    wide_e, rows = torch.randn(g.num_edges(), w), torch.randn(17, w)
    loop_e, types = torch.randn(loops.num_edges(), 3), torch.randint(3, (g.num_edges(),))
    adj = g.adj_external().to_dense()
    scalers = ["identity", "amplification"]

    return {
        "GraphConv": (layers.GraphConv(w, 4), loops, x),
        "EdgeWeightNorm": (layers.EdgeWeightNorm(), loops, torch.rand(loops.num_edges()) + 0.1),
        "RelGraphConv": (layers.RelGraphConv(w, 4, 3, "basis", 2), g, x, types),
        "TAGConv": (layers.TAGConv(w, 4), g, x),
        "GATConv": (layers.GATConv(w, 4, 2), g, x),
        "GATv2Conv": (layers.GATv2Conv(w, 4, 2), loops, x),
        "EGATConv": (layers.EGATConv(w, 3, 4, 4, 2), loops, x, loop_e),
        "EdgeGATConv": (layers.EdgeGATConv(w, 3, 4, 2), loops, x, loop_e),
        "EdgeConv": (layers.EdgeConv(w, 4), loops, x),
        **{
            f"SAGEConv {kind}": (layers.SAGEConv(w, 4, kind), g, x)
            for kind in ("mean", "pool", "lstm")
        },
        "SGConv": (layers.SGConv(w, 4, k=2), loops, x),
        "APPNPConv": (layers.APPNPConv(3, 0.5), g, x),
        "GINConv": (layers.GINConv(nn.Linear(w, 4), "max"), g, x),
        "GINEConv": (layers.GINEConv(nn.Linear(w, 4)), g, x, wide_e),
        "GatedGraphConv": (layers.GatedGraphConv(w, 6, 2, 3), g, x, types),
        "GMMConv": (layers.GMMConv(w, 4, 3, 2, "mean"), loops, x, loop_e),
        "ChebConv": (layers.ChebConv(w, 4, 2), g, x),
        "AGNNConv": (layers.AGNNConv(), loops, x),
        "NNConv": (layers.NNConv(w, 4, nn.Linear(3, 4 * w)), g, x, e),
        "AtomicConv": (
            layers.AtomicConv(torch.ones(3), torch.ones(3), torch.ones(3)),
            *(g, torch.randint(1, 4, (9, 1)).float(), torch.rand(g.num_edges(), 1)),
        ),
        "CFConv": (layers.CFConv(w, 3, 4, 4), g, x, e),
        "DotGatConv": (layers.DotGatConv(w, 4, 2), loops, x),
        "TWIRLSConv": (layers.TWIRLSConv(w, 4, 8, 2), g, x),
        "TWIRLSUnfoldingAndAttention": (layers.TWIRLSUnfoldingAndAttention(w, 0.5, 1, 2), g, x),
        "GCN2Conv": (layers.GCN2Conv(w, 1), loops, x, torch.randn(9, w)),
        "HGTConv": (layers.HGTConv(w, 2, 2, 2, 3), g, x, torch.arange(9) % 2, types),
        "GroupRevRes": (layers.GroupRevRes(layers.SAGEConv(2, 2, "mean")), g, torch.randn(9, 4)),
        "EGNNConv": (layers.EGNNConv(w, 4, 4, 3), g, x, pos, e),
        "PNAConv": (layers.PNAConv(w, w, ["mean", "max", "sum"], scalers, 2.5), g, x),
        "DGNConv": (
            layers.DGNConv(w, w, ["dir1-av", "dir1-dx", "sum"], scalers, 2.5),
            *(loops, x, None, pos),
        ),
        "DenseGraphConv": (layers.DenseGraphConv(w, 4), adj, x),
        "DenseSAGEConv": (layers.DenseSAGEConv(w, 4), adj, x),
        "DenseChebConv": (layers.DenseChebConv(w, 4, 2), adj, x),
        "SumPooling": (layers.SumPooling(), batch, rows),
        "AvgPooling": (layers.AvgPooling(), batch, rows),
        "MaxPooling": (layers.MaxPooling(), batch, rows),
        "SortPooling": (layers.SortPooling(2), batch, rows),
        "GlobalAttentionPooling": (layers.GlobalAttentionPooling(nn.Linear(w, 1)), batch, rows),
        "Set2Set": (layers.Set2Set(w, 2, 1), batch, rows),
        "WeightAndSum": (layers.WeightAndSum(w), batch, rows),
    }


def main(names):
    torch.manual_seed(0)
    for name, (layer, *example) in calls().items():
        if names and name not in names:
            continue
        start = time.process_time()
        try:
            report = gnncheck.check(layer, example=tuple(example))
        except gnncheck.InputError as error:
            print(f"{name}: refused: {error}", flush=True)
            continue
        found = [f"{r.law} {r.status}" for r in report if r.status in ("failed", "inconclusive")]
        seconds = time.process_time() - start
        print(f"{name}: {', '.join(found) or 'ok'} ({seconds:.1f} s)", flush=True)
        if found:
            print(report)


if __name__ == "__main__":
    main(sys.argv[1:])
