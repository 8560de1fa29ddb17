"""Layers that try to get a wrong equation printed, by what they work out in Python."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gnncheck
from gnncheck.equations.tree import algebra, graph_algebra, terms
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.sparse_evaluating import SparseEvaluator

SUM = "Σ_{j∈N(i)} x_j"


def describe(change, **options):
    """``change`` takes the sum over the neighbours, the features and the degrees."""

    def layer(x, edge_index):
        source, target = edge_index
        total = torch.zeros_like(x).index_add(0, target, x[source])
        return change(total, x, torch.bincount(target, minlength=len(x)))

    return gnncheck.describe(layer, features=4, **options)


SYMBOLS = {
    f"y_i = (|V| + 3) {SUM}": lambda h, x, d: h * (len(x) + 3),
    f"y_i = min({SUM}, 100 |V|)": lambda h, x, d: h.clamp(max=100 * len(x)),
    f"y_i = ({SUM}) / max(1, |E|)": lambda h, x, d: h / max(int(d.sum()), 1),
    "s = max(1, max_{i∈V} d_i)": lambda h, x, d: h / max(d.max().item(), 1),
    "g = max_{i∈V} max_entries(|x_i|)": lambda h, x, d: h / float(x.abs().max()),
    f"y_i = 11 {SUM}": lambda h, x, d: 11 * h,  # The graph that is read has 11 nodes.
    "y_i = 0 if x_i > 50 else x_i": lambda h, x, d: x.index_put((x > 50,), x.new_zeros(())),
}


@pytest.mark.parametrize("line", SYMBOLS)
def test_a_number_is_printed_as_what_it_follows(line):
    equation = describe(SYMBOLS[line])
    assert equation.formulas.splitlines()[0] == line
    assert not equation.unread


def test_the_number_of_graphs_has_a_symbol():
    equation = gnncheck.describe(lambda x, batch: x / (int(batch.max()) + 1), features=4)
    assert equation.formulas == "y_i = x_i / n_graphs"


def test_a_capped_size_is_an_unread_number_and_the_rest_is_read():
    equation = describe(lambda h, x, d: h / min(len(x), 100))
    assert equation.formulas.splitlines() == ["s = UNREAD(G)", f"y_i = ({SUM}) / s"]


HIDDEN = {
    "a floor": lambda h, x, d: h / min(len(x), 3),
    "a table that never acts": lambda h, x, d: h.clamp(max=torch.tensor([1e5 * len(x), 6, 7, 8])),
    "a rate of dropout": lambda h, x, d: functional.dropout(h, 1 / (1 + len(x)), False),
    "many nodes": lambda h, x, d: h if len(x) < 3000 else x,
    "few nodes": lambda h, x, d: h if len(x) > 2 else x,
    "many edges": lambda h, x, d: h if d.sum() < 8 * len(x) else x,
    "a high degree": lambda h, x, d: h if d.max() < 64 else x,
    "large features": lambda h, x, d: h if x.abs().max() < 100 else x,
    "positive features": lambda h, x, d: x if torch.equal(x, x.relu()) else h,
}


@pytest.mark.parametrize("name", HIDDEN)
def test_what_shows_only_on_other_inputs_is_unread(name):
    assert describe(HIDDEN[name]).unread


def test_other_values_are_tried_in_a_domain_that_refuses_the_usual_graphs():
    assert describe(HIDDEN["large features"], domain=gnncheck.Domain(max_degree=2)).unread


def test_a_special_case_for_no_edges_is_said():
    equation = describe(lambda h, x, d: h if d.any() else x)
    assert equation.formulas == f"y_i = {SUM}"
    assert "It does not hold on a graph with one node and no edges." in equation.notes


def test_the_notes_claim_only_the_graphs_that_were_checked():
    small = describe(lambda h, x, d: h.tanh(), domain=gnncheck.Domain(max_nodes=28))
    assert "1 to 28 nodes" in small.notes[-1]
    assert "directed" not in str(gnncheck.describe(lambda x, batch: x.tanh(), features=4))


def test_terms_have_the_same_values_along_the_edges_as_over_all_pairs():
    rng = np.random.default_rng(0)
    linked = (rng.random((9, 9)) < 0.2) & ~np.eye(9, dtype=bool)
    nodes, owner = np.arange(9), np.zeros(9, int)
    x, values = terms.Input((), (3,), terms.Scope.PER_NODE, "x"), rng.normal(size=(9, 3))
    evaluators = Evaluator(linked, owner), SparseEvaluator(*np.nonzero(linked), owner, {})
    for evaluator in evaluators:
        evaluator.set_input(x, nodes, np.array([-1]), values)

    message = algebra.multiply(graph_algebra.at_end(x, "i"), graph_algebra.at_end(x, "j"))
    for neighbourhood in terms.NEIGHBOURHOODS[1:7]:
        for over, kind in [("j", "max"), ("i", "mean")]:
            weights = graph_algebra.softmax(message, neighbourhood, over)
            term = graph_algebra.aggregate(kind, weights, neighbourhood)
            assert np.allclose(
                *(evaluator.value_at(term, nodes, nodes) for evaluator in evaluators)
            )
