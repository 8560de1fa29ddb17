"""Writes the gallery at the end of docs/equations.md. A test fails while that is stale."""

from pathlib import Path

import torch
import torch_geometric.nn as gnn
from torch import nn

import gnncheck
from gnncheck import reference

PAGE = Path(__file__).parents[1] / "equations.md"
HEADING = "## Gallery\n"
INTRODUCTION = """
Each is the `formulas` of a layer from PyG or from `gnncheck.reference`. `mlp` is two linear layers
with a ReLU between them.
"""
MODELS = [
    "gnn.GCNConv(4, 8)",
    "gnn.SAGEConv(4, 8)",
    "gnn.GATConv(4, 8, heads=2)",
    "gnn.TransformerConv(4, 8, heads=2, concat=False)",
    "gnn.GINEConv(mlp, edge_dim=3)",
    "gnn.EdgeConv(nn.Linear(8, 8))",
    "gnn.RGCNConv(4, 8, num_relations=2)",
    "gnn.GatedGraphConv(4, num_layers=3)",
    "gnn.APPNP(K=10, alpha=0.1)",
    'gnn.GIN(4, 16, 5, 3, jk="cat", norm="batch_norm", dropout=0.1)',
    "reference.GNNLayer(4, 8)",
    "reference.GATLayer(4, 8)",
    "reference.AggregationReadout(4, 8)",
    "reference.DenseReadout(5, 4, 8, torch.relu)",
    "reference.GIN(4, 8, num_layers=3)",
    "reference.PNALayer(4, 8)",
]


def page() -> str:
    mlp = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8))
    names = {"gnn": gnn, "nn": nn, "torch": torch, "reference": reference, "mlp": mlp}
    parts = [PAGE.read_text(encoding="utf-8").partition(HEADING)[0], HEADING, INTRODUCTION]
    for code in MODELS:
        torch.manual_seed(0)
        formulas = gnncheck.describe(eval(code, names)).formulas
        parts.append(f"\n`{code}`\n\n```text\n{formulas}\n```\n")
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
