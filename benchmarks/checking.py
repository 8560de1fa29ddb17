"""One check against one hand-written permutation test, in CPU time on one thread, and its memory.

Each figure is the median over seeds, with both sides timed in turn. Arguments name sections.
"""

import gc
import sys
import time
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import torch
from torch_geometric.nn import GCN, GIN

import gnncheck
from gnncheck.properties.engine.plan import Plan
from measuring import processor_timed, python
from peers import permutation_test

#: The laws that every graph of the corpus is tried on.
WHOLE_CORPUS = [
    *("permutation", "edge_order", "batching", "any_graph", "finite", "gradients"),
    *("deterministic", "stateless", "inputs_unchanged"),
]
PEAK_MEMORY = """
import resource, torch, gnncheck
from torch_geometric.nn import GCN
def peak():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
torch.set_num_threads(1)
gnncheck.check(GCN(4, 8, 2))
before = peak()
model = GCN(4, 4096, 7)
assert gnncheck.check(model)
print(sum(weight.numel() for weight in model.parameters()), peak() - before)
"""


class Inside:
    """The calls of a model and of all its copies, and the time of their forward passes."""

    calls, seconds, started = 0, 0.0, 0.0

    @staticmethod
    def enter(*_):
        Inside.calls, Inside.started = Inside.calls + 1, time.process_time()

    @staticmethod
    def leave(*_):
        Inside.seconds += time.process_time() - Inside.started


class SkipsTheLastEdge(GIN):
    def forward(self, x, edge_index, batch=None):
        return super().forward(x, edge_index[:, :-1], batch=batch)


class AddsTheNodeNumber(GIN):
    def forward(self, x, edge_index, batch):
        place = torch.arange(len(batch)) - torch.searchsorted(batch, batch)
        return super().forward(x + place[:, None], edge_index, batch=batch)


class DividesByTheDegree(GIN):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) / edge_index[1].bincount(minlength=len(x))[:, None]


def cpu_seconds(function, *arguments, **keywords):
    gc.collect()
    return processor_timed(function, *arguments, **keywords)


def against_the_yardstick(label, model, seeds):
    ours, theirs = [], []
    for seed in range(seeds + 1):  # The first warms up.
        seconds, report = cpu_seconds(gnncheck.check, model, seed=seed)
        assert report.ok, report
        ours.append(seconds)
        theirs.append(cpu_seconds(permutation_test, model, number=seed)[0])
    ours, theirs = median(ours[1:]), median(theirs[1:])
    Inside.calls, Inside.seconds = 0, 0.0
    with model.register_forward_pre_hook(Inside.enter), model.register_forward_hook(Inside.leave):
        report = gnncheck.check(model)
    fewest = min(report[law].decisive for law in WHOLE_CORPUS)
    print(
        f"{label:<34}{ours:.2f} s against {theirs:.2f} s: {ours / theirs:.2f}; "
        f"{Inside.calls} calls, whose forward passes alone take {Inside.seconds / theirs:.2f}; "
        f"at least {fewest} cases for each of nine laws"
    )


def passing():
    small, wide = GCN(4, 16, 3).eval(), GCN(4, 1024, 3).eval()
    against_the_yardstick("default laws, GCN(4, 16, 3)", small, 10)
    against_the_yardstick("default laws, GCN(4, 1024, 3)", wide, 5)


def profiles():
    """Each profile, a check from an example, and the default one without its shared calls."""
    ring = torch.stack([torch.arange(9), torch.arange(9).roll(1)])
    example = torch.randn(9, 4), torch.cat([ring, ring.flip(0)], dim=1)
    alone = patch("gnncheck.properties.engine.joint_rounds.can_join", lambda law, model: False)
    unpooled = patch.object(Plan, "_pools", lambda self, law: False)
    ways = {
        "default": ({}, []),
        "quick": ({"profile": "quick"}, []),
        "thorough": ({"profile": "thorough"}, []),
        "from an example": ({"example": example}, []),
        "with no joint rounds": ({}, [alone]),
        "nor pools": ({}, [alone, unpooled]),
    }
    model, seconds = GCN(4, 16, 3).eval(), {name: [] for name in ways}
    for seed in range(4):  # The first warms up.
        for name, (options, patches) in ways.items():
            with ExitStack() as stack:
                for each in patches:
                    stack.enter_context(each)
                seconds[name].append(cpu_seconds(gnncheck.check, model, seed=seed, **options)[0])
    for name, runs in seconds.items():
        took, usual = median(runs[1:]), median(seconds["default"][1:])
        print(f"GCN(4, 16, 3), {name:<28}{took:.2f} s: {took / usual:.2f}")


def failing():
    models = {
        "no fault": GIN(4, 300, 3),
        "a norm over the batch": GIN(4, 300, 3, norm="layer_norm"),
        "the last edge is skipped": SkipsTheLastEdge(4, 300, 3),
        "the node's number is added": AddsTheNodeNumber(4, 300, 3),
        "a division by the degree": DividesByTheDegree(4, 300, 3),
    }
    seconds = {name: [] for name in models}
    for seed in range(4):  # The first warms up.
        for name, model in models.items():
            took, report = cpu_seconds(gnncheck.check, model, seed=seed)
            assert report.ok == (name == "no fault"), report
            seconds[name].append(took)
    for name, runs in seconds.items():
        took, usual = median(runs[1:]), median(seconds["no fault"][1:])
        print(f"GIN(4, 300, 3), {name:<28}{took:.2f} s: {took / usual:.2f}")


def memory():
    weights, grown = map(int, python("-c", PEAK_MEMORY)[1].split())
    print(f"{weights:,} weights: with them, a peak of {grown / (4 * weights):.1f} times their size")


def main(names):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Memory comes first: a child's peak counts what it was forked from.
    for section in (memory, passing, profiles, failing):
        if not names or section.__name__ in names:
            section()


if __name__ == "__main__":
    main(sys.argv[1:])
