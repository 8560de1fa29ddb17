"""What `equivalent` costs beside a default check, and how matching grows with the weights.

python benchmarks/comparing.py [MOST_WEIGHTS]
"""

import resource
import sys
from statistics import median

import torch
from torch import nn
from torch_geometric import nn as pyg

import gnncheck
from measuring import processor_timed

TURNS = 5


class Fused(nn.Module):
    """GraphSAGE of two layers, each with one transposed matrix."""

    def __init__(self, width):
        super().__init__()
        shapes = [(2 * width, width)] * 2
        self.matrices = nn.ParameterList(torch.randn(shape) / width**0.5 for shape in shapes)
        self.biases = nn.Parameter(torch.zeros(2, width))
        self.mean = pyg.SimpleConv(aggr="mean")

    def forward(self, x, edge_index):
        x = torch.cat([x, self.mean(x, edge_index)], 1) @ self.matrices[0] + self.biases[0]
        x = x.relu()
        return torch.cat([x, self.mean(x, edge_index)], 1) @ self.matrices[1] + self.biases[1]


def against_a_check():
    builders = {
        "GCNConv": lambda: pyg.GCNConv(16, 16),
        "GraphSAGE, 3 layers": lambda: pyg.GraphSAGE(16, 64, 3),
        "GAT, 3 layers": lambda: pyg.GAT(16, 32, 3, heads=4),
    }
    for name, build in builders.items():
        checks, comparisons = [], []
        for _ in range(TURNS):  # The median leaves out the first turn's imports.
            checks.append(processor_timed(gnncheck.check, build())[0])
            seconds, report = processor_timed(gnncheck.equivalent, build(), build())
            assert report.ok, report
            comparisons.append(seconds)
        checking, comparing = median(checks), median(comparisons)
        times = f"check {checking:.2f} s, equivalent {comparing:.2f} s"
        print(f"{name}: {times}, ratio {comparing / checking:.1f}", flush=True)


def growth(most):
    """The sizes rise, so the process's peak memory is that of the latest."""
    for width in (50, 158, 500, 1581):
        model = Fused(width)
        weights = sum(weight.numel() for weight in model.parameters())
        if weights > 1.1 * most:
            return
        reference = pyg.GraphSAGE(width, width, 2)
        seconds, report = processor_timed(gnncheck.equivalent, model, reference, features=width)
        assert report.ok, report
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{weights:,} weights: {seconds:.1f} s, peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    against_a_check()
    growth(float(sys.argv[1]) if len(sys.argv) > 1 else 1e7)
