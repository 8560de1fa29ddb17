"""Each rule that proposes a reading, on a shape that meets it. No symmetry is consulted."""

import pytest
import torch

from checks import neighbour_sum, ring
from gnncheck.inference import names
from gnncheck.inference.example.reading import Reader
from gnncheck.inference.unfinished import unvaried_arrays

E = torch.cat([ring(), torch.tensor([[0, 3], [3, 0]])], dim=1)  # 7 nodes and 16 edges.
A = torch.zeros(7, 7).index_put(tuple(E), torch.ones(16))
ACROSS = torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]])
CELLS = torch.eye(7, 5) + torch.eye(7, 5).roll(2, 0)
MASK = torch.arange(7) < torch.tensor([[7], [4], [5]])
TABLE = (torch.arange(7)[:, None] + torch.tensor([1, 2])) % 7
ints = torch.tensor


def f(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def read(arguments, model=lambda *values: None):
    reader = Reader(arguments, {}, lambda given: model(*given.values()))
    return reader.likeliest().spec


def across(p, q):
    return p[1].index_add(0, q[1], p[0][q[0]])


# The arguments, what the last of them is read as, and any model that is needed to see that.
RULES = {
    "a pair in each column": ({"p": f(7, 4), "q": E}, "edges"),
    "a pair in each row": ({"p": f(7, 4), "q": E.T}, "edges"),
    "a pair in two arrays": ({"p": f(7, 4), "q": E[0], "r": E[1]}, "edges"),
    "a table of two neighbours": (
        {"p": f(7, 4), "q": TABLE},
        "node numbers for each node",
        lambda p, q: p[q],
    ),
    "a value for each node of two graphs": ({"p": f(2, 7, 4), "q": TABLE.T}, "padded node values"),
    "edges beside two samples": ({"p": f(2, 7, 4), "q": E}, "edges"),
    "a second list is queries": ({"p": f(7, 4), "q": E, "r": E[:, :5]}, "queried nodes"),
    "a stated count": ({"q": E, "num_nodes": 9}, "number of nodes"),
    "a setting that equals a count": ({"p": f(7, 4), "q": E, "heads": 7}, "as given"),
    "steps before nodes": ({"q": E, "p": f(3, 7, 4)}, "node values [3, 4]"),
    "steps before edges": ({"p": f(7, 4), "q": E, "r": f(3, 16)}, "edge values [3]"),
    "samples before a batch vector": (
        {"batch": ints([0, 0, 1, 1, 1]), "p": f(3, 5, 4)},
        "node values [3, 4]",
    ),
    "a matrix for each graph": ({"p": f(3, 7, 4), "q": A.expand(3, 7, 7)}, "stacked adjacency"),
    "one matrix for all samples": ({"q": A, "p": f(3, 7, 4)}, "node values [3, 4]"),
    "as many steps as nodes": ({"p": f(2, 7, 7, 4), "q": A}, "adjacency"),
    "features beside channels": ({"q": f(3, 7, 7), "p": f(7, 4)}, "node values [4]"),
    "a mask": ({"p": f(3, 7, 4), "q": MASK}, "padded mask of real nodes"),
    "an inverted mask": ({"p": f(3, 7, 4), "q": ~MASK}, "padded mask of padding"),
    "sizes beside a stack": ({"p": f(3, 7, 4), "q": MASK.sum(1)}, "size of each graph"),
    "a mask with a token": ({"p": f(3, 6, 4), "mask": MASK}, "mask of tokens and nodes"),
    "a batch vector": ({"p": f(5, 4), "q": ints([0, 0, 0, 1, 1])}, "graph of each node"),
    "where graphs start": ({"p": f(5, 4), "q": ints([0, 3, 5])}, "where each graph starts"),
    "sizes of joined graphs": ({"p": f(5, 4), "q": ints([3, 2])}, "size of each graph"),
    "degrees": ({"p": f(7, 4), "q": E, "r": A.sum(0)}, "degree"),
    "a row pointer": (
        {"p": f(3, 4), "q": ints([1, 2, 0, 0]), "r": ints([0, 2, 3, 4])},
        "where each node's edges start",
    ),
    "sparse features": (
        {"q": E, "p": f(7, 4).relu().to_sparse()},
        "sparse node values [4]",
        lambda q, p: neighbour_sum(p @ f(4, 2), q),
    ),
    "a sparse adjacency": ({"p": f(7, 4), "q": A.to_sparse()}, "sparse adjacency"),
    "rows for each entry": ({"p": f(7, 4), "r": f(16, 3), "q": A.to_sparse()}, "sparse edges"),
    "features in each entry": (
        {"p": f(7, 4), "q": (A[..., None] * f(3)).to_sparse(2)},
        "sparse edges with values",
    ),
    "two sides": ({"p": (f(4, 3), f(2, 3)), "q": ACROSS}, "edges", across),
    "two sides of a matrix": ({"p": (f(5, 3), None), "q": CELLS.to_sparse()}, "sparse edges"),
    "an incidence": ({"p": f(7, 4), "r": f(5, 3), "q": CELLS}, "incidence of nodes and hyperedges"),
    "neighbours among cells": (
        {"p": f(7, 4), "a": A, "r": CELLS, "q": torch.eye(5).roll(1, 0)},
        "incidence of hyperedges and hyperedges",
    ),
    "an incidence that the nodes have no part in": (
        {"p": f(6, 4), "a": torch.eye(6).roll(1, 0), "r": f(7, 3), "s": f(5, 3), "q": CELLS},
        "incidence of hyperedges and hyperedge's",
    ),
    "as many typed edges as nodes": (
        {"p": {"u": f(4, 4)}, "q": {("u", "to", "u"): ACROSS, ("u", "by", "u"): ACROSS.flip(0)}},
        "{('u', 'to', 'u'): edges, ('u', 'by', 'u'): edges}",
        lambda p, q: [neighbour_sum(p["u"], edges) for edges in q.values()],
    ),
    "a cell": ({"pos": f(3, 3), "cell": f(3, 3)}, "graph values [3, 3]"),
}


@pytest.mark.parametrize("rule", RULES)
def test_it_proposes(rule):
    arguments, expected, *model = RULES[rule]
    assert read(arguments, *model).describe().endswith(f" = {expected}")


def test_events_stay_in_order_of_time():
    assert read({"p": f(7, 4), "q": E[:, :6], "t": 9.0 * torch.arange(6)}).order == {"edge": "t"}


def test_an_array_left_as_given_with_the_size_of_a_set_is_a_doubt():
    spec = read({"p": f(7, 4), "q": E, "r": f(3, 7)})
    assert "r was left as it is" in spec.doubts[0]
    assert unvaried_arrays(spec)[0].startswith("other values of r")
    assert read({"p": f(7, 4), "q": E, "r": f(3, 9)}).doubts == []


def test_an_array_that_the_call_fills_with_numbers_is_no_weight():
    def matching(p, q):
        is_free = torch.ones(len(p), dtype=torch.bool)
        is_free[0] = False
        return is_free[q]

    arguments, weight = {"p": f(7, 4), "edge_index": E}, f(7, 2)
    assert read(arguments, matching).doubts == []
    assert "rows of a weight" in read(arguments, lambda p, q: weight[q]).doubts[0]


@pytest.mark.parametrize("name", ["vel", "nodeVel", "velocities", "v2_forces", "EDGE_VECTORS"])
def test_a_whole_word_matches(name):
    assert names.says(name, names.DIRECTION_WORDS)


@pytest.mark.parametrize("name", ["levels", "novel", "normalized_x", "enforced"])
def test_part_of_a_word_does_not(name):
    assert not names.says(name, names.DIRECTION_WORDS)
