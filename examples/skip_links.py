"""Train each architecture on circular skip links, and plot its accuracy. Needs matplotlib.

The task is to name the skip of a randomly numbered 4-regular graph on 41 nodes, out of ten.
Colour refinement ties all ten, so no model within WL can beat one in ten. The test graphs are new
numberings of the training graphs: this measures what a model tells apart, not how it generalises.

python examples/skip_links.py [--models PPGN GIN] [--steps 200] [--plot skip_links.png]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn
from torch_geometric.data import Batch

from gnncheck import reference
from gnncheck.generators.hard_pairs import circular_skip_links, distinct_skips

NODES, WIDTH = 41, 16
CYCLES = [f"cycle{length}" for length in range(3, 9)]

#: For each name: the model, its number of layers, and whether WL bounds it.
MODELS = {
    "GIN": (reference.GIN, 4, True),
    "PNA": (reference.PNA, 4, True),
    "2-IGN": (reference.IGN, 3, True),
    "LRGA": (reference.LRGA, 4, True),
    "one-hot-ids": (partial(reference.OneHotIdGNN, max_nodes=NODES), 4, False),
    "random-ids": (reference.RandomIdGNN, 4, False),
    "pooled-ids": (partial(reference.RelationalPooling, max_nodes=NODES, samples=8), 4, False),
    "eigenvectors": (partial(reference.LaplacianGNN, k=8), 4, False),
    "GSN": (partial(reference.GSN, patterns=CYCLES), 1, False),
    "SMP": (reference.SMP, 6, False),
    "sparse-WL": (partial(reference.SparseWLGNN, activation="sine"), 4, False),
    "RingGNN": (reference.RingGNN, 4, False),
    "PPGN": (reference.PPGN, 4, False),
}


class Classifier(nn.Module):
    """The classes' embeddings start very close together, so a norm spreads them for the head."""

    def __init__(self, network, classes):
        super().__init__()
        self.network = network
        self.head = nn.Sequential(nn.BatchNorm1d(WIDTH, momentum=1), nn.Linear(WIDTH, classes))

    def forward(self, graphs):
        return self.head(self.network(graphs.x, graphs.edge_index, graphs.batch))


def renumbered(graphs, copies, rng):
    """A batch with so many random numberings of each graph, and their classes."""
    members = [graph.relabel(rng.permutation(NODES)).to_pyg() for graph in graphs * copies]
    return Batch.from_data_list(members), torch.arange(len(graphs)).repeat(copies)


def accuracy(name, graphs, steps, seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network, layers, _ = MODELS[name]
    model = Classifier(network(1, WIDTH, layers), len(graphs))
    groups = [
        {"params": model.network.parameters()},
        {"params": model.head.parameters(), "lr": 0.05},
    ]
    optimiser = torch.optim.Adam(groups, lr=0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch, classes = renumbered(graphs, 1, rng)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(batch), classes).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        model(renumbered(graphs, 10, rng)[0])  # Sets the norm's statistics for the final weights.
        batch, classes = renumbered(graphs, 10, rng)
        return float((model.eval()(batch).argmax(1) == classes).double().mean())


def plot(accuracies, chance, path):
    figure = Figure(figsize=(7, 1.5 + 0.3 * len(accuracies)), layout="constrained")
    axes = figure.subplots()
    for bounded, label in (True, "bounded by WL"), (False, "not bounded by WL"):
        if names := [name for name in accuracies if MODELS[name][2] == bounded]:
            bars = axes.barh(names, [100 * accuracies[name] for name in names], label=label)
            axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.axvline(100 * chance, color="black", linestyle=":", label="chance")
    axes.set(xlim=(0, 108), xlabel="accuracy on new numberings (%)", title="Circular skip links")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("skip_links.png"))
    options = parser.parse_args()
    if not options.plot.parent.is_dir():
        parser.error(f"there is no folder {options.plot.parent} for the plot")
    graphs = [
        circular_skip_links(NODES, skip).with_node(x=np.ones((NODES, 1)))
        for skip in distinct_skips(NODES)
    ]
    accuracies = {}
    for name in options.models:
        accuracies[name] = accuracy(name, graphs, options.steps, options.seed)
        print(f"{name:<14}{accuracies[name]:5.0%}", flush=True)
    plot(accuracies, 1 / len(graphs), options.plot)
    print(f"The plot is in {options.plot}")


if __name__ == "__main__":
    main()
