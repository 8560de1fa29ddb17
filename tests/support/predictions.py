"""What theory predicts for PyG's aggregations and layers. It was written before the laws were run.

A sum of rows in general position fixes the multiset. The mean, softmax and std see proportions, and
the max and min see the set, which the proportions fix. GCN's weights depend on both degrees, so it
is no mean, yet it is one on regular graphs. PNA's scalers give back the size that its mean loses.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch_geometric import nn as pyg

LAWS = ("injective", "mean_like", "max_like", "reaches_wl", "bounded_by_wl")
PNA_AGGREGATORS = ["mean", "std", "min", "max"]


class Prediction(NamedTuple):
    build: object
    keeps: str

    def statuses(self):
        return {law: "passed" if law in self.keeps.split() else "failed" for law in LAWS}


def aggregation(build, keeps):
    """With no edges it has depth 0, where WL sees just the multiset of rows."""
    return Prediction(build, keeps.replace("injective", "injective reaches_wl") + " bounded_by_wl")


def gin():
    return pyg.GINConv(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16)))


def pna():
    scalers = ["identity", "amplification", "attenuation"]
    return pyg.PNAConv(4, 16, PNA_AGGREGATORS, scalers, deg=torch.tensor([0, 3, 5, 2]))


PREDICTIONS = {
    "SumAggregation": aggregation(pyg.SumAggregation, "injective"),
    "MeanAggregation": aggregation(pyg.MeanAggregation, "mean_like"),
    "MaxAggregation": aggregation(pyg.MaxAggregation, "mean_like max_like"),
    "MinAggregation": aggregation(pyg.MinAggregation, "mean_like max_like"),
    "SoftmaxAggregation": aggregation(lambda: pyg.SoftmaxAggregation(learn=True), "mean_like"),
    "StdAggregation": aggregation(pyg.StdAggregation, "mean_like"),
    "MultiAggregation of sum, mean, max": aggregation(
        lambda: pyg.MultiAggregation(["sum", "mean", "max"]), "injective"
    ),
    "MultiAggregation of mean, std, min, max": aggregation(
        lambda: pyg.MultiAggregation(PNA_AGGREGATORS), "mean_like"
    ),
    "GINConv": Prediction(gin, "injective reaches_wl bounded_by_wl"),
    "GCNConv": Prediction(lambda: pyg.GCNConv(4, 16), "bounded_by_wl"),
    "SAGEConv": Prediction(lambda: pyg.SAGEConv(4, 16), "mean_like bounded_by_wl"),
    "SAGEConv with max": Prediction(
        lambda: pyg.SAGEConv(4, 16, "max"), "mean_like max_like bounded_by_wl"
    ),
    "GATConv": Prediction(lambda: pyg.GATConv(4, 8, heads=2), "mean_like bounded_by_wl"),
    "PNAConv": Prediction(pna, "injective reaches_wl bounded_by_wl"),
    "GIN, 3 layers": Prediction(lambda: pyg.GIN(4, 16, 3), "injective reaches_wl bounded_by_wl"),
    "GCN, 2 layers": Prediction(lambda: pyg.GCN(4, 16, 2), "bounded_by_wl"),
    "GraphSAGE, 2 layers": Prediction(lambda: pyg.GraphSAGE(4, 16, 2), "mean_like bounded_by_wl"),
    "GAT, 2 layers": Prediction(lambda: pyg.GAT(4, 16, 2), "mean_like bounded_by_wl"),
}
