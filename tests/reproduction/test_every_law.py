"""For every law, the reproduction fails on the faulty model and passes on the repaired one."""

from functools import partial
from typing import Any, NamedTuple

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric import nn as pyg

import gnncheck
from checks import Plain, assert_script_fails, built, neighbour_sum, ring, run_script
from gnncheck.properties.laws.registry import _BUILT_IN
from models import atoms, faults


class Repair(NamedTuple):
    """Two ways to build a model, and what else the check and the script need."""

    law: str
    faulty: Any
    repaired: Any = Plain
    example: Any = None
    options: Any = None


def ending_in(after):
    return partial(Plain, after)


class InTraining(Plain):
    """Drops whole rows, and in training mode also does what it is given."""

    def __init__(self, slip=lambda h: h):
        super().__init__()
        self.slip, self.drop = slip, nn.Dropout1d(0.5)

    def forward(self, x, edge_index):
        h = self.drop(super().forward(x, edge_index))
        return self.slip(h) if self.training else h


class Headed(Plain):
    """Has a last layer, of which ``fault`` says what is wrong."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault = fault
        self.head = [nn.Linear(6, 6)] if fault == "unregistered" else nn.Sequential(nn.Linear(6, 6))
        if fault == "not saved":
            self.offset = torch.randn(6)
        else:
            self.register_buffer("offset", torch.randn(6))

    def reset_parameters(self):
        self.own.reset_parameters()
        self.others.reset_parameters()
        if self.fault != "not reset":
            self.head[0].reset_parameters()

    def forward(self, x, edge_index):
        if self.fault == "input unused":
            x = torch.ones_like(x)
        h = super().forward(x, edge_index) + self.offset
        if self.fault == "weight unused":
            return h
        return self.head[0](h.detach() if self.fault == "detached" else h)


def headed(law, fault):
    return Repair(law, partial(Headed, fault), Headed)


class HalfTheSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        ctx.save_for_backward(h)
        return h * h

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def forces_are(forces):
    return atoms.returning(lambda e, slope, pos: {"energy": e, "forces": forces(slope, pos)})


def with_wrong_forces(law, forces):
    return Repair(law, forces_are(forces), atoms.Potential, atoms.molecule)


def handed(sign):
    """A number for each node: a volume, which a mirror negates, and a distance, which it keeps."""

    def model(pos):
        centred = pos - pos.mean(0)
        squares = centred.square().sum(1, keepdim=True)
        first, second = (centred * squares).mean(0), (centred * squares.sin()).mean(0)
        volume = centred @ torch.linalg.cross(first, second)
        return sign(volume[:, None]) + squares

    return lambda: model


def by_relation(order):
    def model(x_dict, edge_index_dict):
        h = x_dict["a"]
        for relation in order(edge_index_dict):
            h = (h + neighbour_sum(h, edge_index_dict[relation])).tanh()
        return {"a": h}

    return lambda: model


def on_samples(with_edges):
    def model(x, edge_index):
        sums = [neighbour_sum(each, edge_index) for each in x[:with_edges]]
        return x + torch.stack([*sums, *torch.zeros_like(x[len(sums) :])])

    return lambda: model


def samples_on_a_ring():
    return torch.randn(3, 7, 4), ring()


def two_relations():
    return {"a": torch.randn(7, 4)}, {("a", "r", "a"): ring(), ("a", "s", "a"): ring()[:, :5]}


class TakesSparse(pyg.GraphConv):
    """Scales its output by ``factor`` if it is given a sparse matrix."""

    def __init__(self, factor=1):
        super().__init__(4, 4)
        self.factor = factor

    def forward(self, x, edge_index):
        h = super().forward(x, edge_index)
        return h if edge_index.layout == torch.strided else self.factor * h


def with_triangles(x, adj):
    return adj @ x + (adj @ adj @ adj).diagonal()[:, None]


def by_aggregation(law, faulty, repaired):
    return Repair(law, partial(pyg.GraphConv, 4, 8, faulty), partial(pyg.GraphConv, 4, 8, repaired))


def known(faulty):
    [case] = [case for case in faults.CASES if case.faulty is faulty]
    return Repair(case.law, case.faulty, case.repaired)


REPAIRS = [
    Repair("permutation", ending_in(lambda h, edges: h.cumsum(0))),
    known(faults.LstmOverNeighbours),
    known(faults.PoolSoftmaxOverBatch),
    known(faults.NodeCountFromEdges),
    Repair("any_graph", ending_in(lambda h, edges: h + 0 * edges.max())),
    known(faults.SampleVarianceOfOneNode),
    known(faults.RootOfZeroDistance),
    Repair("deterministic", ending_in(lambda h, edges: F.dropout(h))),
    known(faults.CachedNormalisation),
    known(faults.SelfLoopsAddedInPlace),
    headed("trainable", "unregistered"),
    Repair("training", partial(InTraining, lambda h: h.cumsum(0)), InTraining),
    Repair("training", partial(InTraining, torch.log), InTraining),
    Repair("training", partial(InTraining, lambda h: h.exp().mul_(2)), InTraining),
    headed("backward", "detached"),
    Repair("backward", ending_in(lambda h, edges: HalfTheSlope.apply(h))),
    Repair(
        "uses_graph",
        lambda: lambda x, edge_index: x + 0 * neighbour_sum(x, edge_index),
        lambda: lambda x, edge_index: x + neighbour_sum(x, edge_index),
    ),
    Repair(
        "uses_graph",
        lambda: lambda x, edge_index: x.index_add(0, edge_index[0], x[edge_index[0]]),
        lambda: lambda x, edge_index: x.index_add(0, edge_index[1], x[edge_index[0]]),
    ),
    headed("uses_weights", "weight unused"),
    headed("uses_inputs", "input unused"),
    headed("reset", "not reset"),
    Repair("sample_order", on_samples(1), on_samples(None), samples_on_a_ring),
    Repair("key_order", by_relation(list), by_relation(sorted), two_relations),
    with_wrong_forces("rotation", lambda slope, pos: slope.abs()),
    Repair("reflection", handed(torch.positive), handed(torch.abs), options={"output": "node"}),
    with_wrong_forces("translation", lambda slope, pos: pos - slope),
    with_wrong_forces("forces", lambda slope, pos: slope),
    Repair("continuity", atoms.hard_cutoff(), atoms.Potential, atoms.molecule),
    Repair("periodic", atoms.CellByColumns, atoms.Crystal, atoms.crystal),
    Repair("sparse_format", partial(TakesSparse, 2), TakesSparse),
    headed("reload", "not saved"),
    Repair("locality", ending_in(lambda h, edges: h - h.mean(0)), options={"hops": 1}),
    Repair("subgraph", ending_in(lambda h, edges: h - h.mean(0)), options={"hops": 1}),
    by_aggregation("injective", "mean", "add"),
    by_aggregation("mean_like", "add", "mean"),
    by_aggregation("max_like", "mean", "max"),
    by_aggregation("reaches_wl", "mean", "add"),
    Repair("bounded_by_wl", lambda: with_triangles, lambda: lambda x, adj: adj @ x),
]


@pytest.mark.parametrize("repair", REPAIRS, ids=lambda repair: repair.law)
@pytest.mark.usefixtures("without_unused")
def test_the_script_fails_until_the_model_is_repaired(repair, request):
    if repair.law not in ("deterministic", "stateless"):
        request.getfixturevalue("named_laws_only")
    options = dict(repair.options or {})
    if repair.example is not None:
        options["example"] = built(repair.example)
    report = gnncheck.check(built(repair.faulty), laws=[repair.law], **options)
    found = report[repair.law].counterexample
    assert found is not None, report

    assert_script_fails(found, model=built(repair.faulty), new_model=repair.faulty)
    # With other weights too, since no value that the faulty model gave may be in the script.
    for seed in (0, 1):
        repaired = built(repair.repaired, seed)
        run_script(found.reproduction, model=repaired, new_model=repair.repaired)


def test_the_script_of_same_fails_until_the_two_agree():
    model, other = built(Plain), built(ending_in(lambda h, edges: 2 * h))
    found = gnncheck.same(model, other)["same"].counterexample
    assert_script_fails(found, model=model, other=other)
    run_script(found.reproduction, model=model, other=built(Plain))


def test_no_law_is_left_out():
    tried = {repair.law for repair in REPAIRS} | {
        "same",
        "equivalent",
    }  # Those are in tests/compare.
    assert tried == {law.name for law in _BUILT_IN if law.reproduction is not None}
