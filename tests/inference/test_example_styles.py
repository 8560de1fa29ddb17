"""Examples in unusual forms are either understood or refused, and never misread."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from scipy.sparse import csr_matrix
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import degree, to_dense_adj

import gnncheck
from checks import assert_script_fails, built, failures, neighbour_sum, ring

EDGES = torch.cat([ring(), torch.tensor([[0, 3], [3, 0]])], dim=1)
ADJ = to_dense_adj(EDGES)[0]


def features(*shape):
    return built(lambda: torch.randn(*shape or (7, 4)))


@dataclass(slots=True)
class Slotted:
    h: object
    bonds: object


class Named(NamedTuple):
    h: object
    bonds: object


def from_record(record):
    return record.h + neighbour_sum(record.h, record.bonds)


class Methods:
    def __init__(self, h, bonds):
        self.ndata, self._bonds = {"h": h}, bonds

    def messages(self):
        return self.ndata["h"] + neighbour_sum(self.ndata["h"], self._bonds)


def from_pairs(x, pairs):
    return x + neighbour_sum(x, torch.tensor(pairs, dtype=torch.long).view(-1, 2).T)


# Each gives one row for each node.
STYLES = {
    "time first": (
        lambda xs, e: sum(x + neighbour_sum(x, e) for x in xs),
        features(12, 7, 4),
        EDGES,
    ),
    "signals": (lambda x, a: (x + a @ x).sum(0), features(3, 7, 4), ADJ),
    "traffic": (lambda x, a: (x + a @ x).sum((0, 1)), features(2, 4, 7, 12), ADJ),
    "scipy": (lambda x, a: torch.tensor(x + a @ x), features().numpy(), csr_matrix(ADJ.numpy())),
    "python pairs": (from_pairs, features(), list(map(tuple, EDGES.T.tolist()))),
    "tensor subclass": (lambda x, e: x + neighbour_sum(x, e), features(), EdgeIndex(EDGES)),
    "slots": (from_record, Slotted(features(), EDGES)),
    "named tuple": (from_record, Named(features(), EDGES)),
    "methods": (lambda graph: graph.messages(), Methods(features(), EDGES)),
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.usefixtures("named_laws_only")
def test_it_is_understood(style):
    model, *example = STYLES[style]
    options = {"example": tuple(example), "laws": ["permutation", "batching"]}
    assert gnncheck.check(model, **options).ok

    def ordered(*arguments):
        return model(*arguments).cumsum(0)

    report = gnncheck.check(ordered, **options)
    assert_script_fails(report["permutation"].counterexample, model=ordered)


@pytest.mark.parametrize(("kernel", "broken"), [(1, set()), (3, {"permutation"})])
def test_points_may_come_last(kernel, broken):
    conv = built(lambda: torch.nn.Conv1d(3, 5, kernel, padding="same"))
    assert failures(lambda points: conv(points).amax(2), example=features(2, 3, 20)) == broken


def test_degrees_and_normalised_weights_follow_the_edges():
    def model(x, edge_index, norm, count):
        assert torch.equal(count, degree(edge_index[1], len(x), count.dtype))
        assert torch.allclose(norm, count[edge_index].prod(0).rsqrt())
        return neighbour_sum(x, edge_index) / count[:, None]

    example = features(), *gcn_norm(EDGES, add_self_loops=False), degree(EDGES[1])
    report = gnncheck.check(model, example=example, laws=["any_graph", "finite"])
    assert report["any_graph"].status == "passed"
    assert "min_degree=1" in str(report["finite"])


def test_labels_and_a_graphs_number_are_kept_without_remark():
    data = Data(x=features(), edge_index=EDGES, y=torch.ones(7), idx=torch.tensor([3]))

    def call(model, graphs):
        return torch.cat([model(each.x, each.edge_index) + 0 * each.idx for each in graphs])

    report = gnncheck.check(neighbour_sum, data=[data], call=call, laws=["permutation"])
    assert report.ok
    assert report.unused == []


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("neighbours", [[1, 2], [0], [0, 3, 4], [2], [2], [], []], "only lists of neighbours"),
        ("n_nodes", 3, "edges name node 6"),
    ],
)
def test_what_cannot_be_renumbered_is_refused(name, value, complaint):
    def model(x, edge_index, more):
        return neighbour_sum(x, edge_index)

    with pytest.raises(gnncheck.InputError, match=complaint):
        gnncheck.check(model, example=(features(), EDGES, {name: value}))


def test_a_number_can_be_declared_a_constant():
    example = features(), EDGES, 2
    options = {"example": example, "inputs": {"root": "constant"}, "laws": ["permutation"]}
    assert gnncheck.check(lambda x, e, root: root * neighbour_sum(x, e), **options).ok


def test_a_stack_with_one_node_more_is_refused():
    example = features(2, 8, 5), features(2, 7, 4)
    with pytest.raises(gnncheck.InputError, match="one node more or less"):
        gnncheck.check(lambda first, second: first, example=example)


def test_what_is_called_positions_is_spread_out():
    def spread(x):
        return x - x.mean(0)

    assert gnncheck.check(spread, example=torch.ones(7, 3), positions="x", laws=["rotation"]).ok
