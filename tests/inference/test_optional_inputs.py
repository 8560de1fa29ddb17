"""Optional arguments whose role is known are tried both present and absent."""

import pytest
import torch
from torch_geometric.utils import sort_edge_index

import gnncheck
from checks import assert_script_fails, ring


def weighted_sum(x, edge_index, edge_weight=None):
    messages = x[edge_index[0]]
    if edge_weight is not None:
        messages = messages * edge_weight[:, None]
    return x.index_add(0, edge_index[1], messages)


def weights_sorted_apart(x, edge_index, edge_weight=None):
    return weighted_sum(x, sort_edge_index(edge_index, num_nodes=len(x)), edge_weight)


def weights_dropped(x, edge_index, edge_weight=None):
    return weighted_sum(x, edge_index)


def wrong_default(x, edge_index, edge_weight=None):
    if edge_weight is None:
        edge_weight = torch.arange(edge_index.size(1)).to(x)
    return weighted_sum(x, edge_index, edge_weight)


@pytest.mark.parametrize(
    ("model", "options", "form"),
    [
        (weights_sorted_apart, {}, "with edge_weight"),
        (weights_sorted_apart, {"example": (torch.eye(7, 4), ring())}, "with edge_weight"),
        (
            wrong_default,
            {"example": (torch.eye(7, 4), ring(), torch.linspace(0.1, 1, 7).repeat(2))},
            "without edge_weight",
        ),
    ],
)
@pytest.mark.usefixtures("named_laws_only")
def test_a_fault_in_the_other_form_is_found_saved_and_replayed(model, options, form, tmp_path):
    result = gnncheck.check(model, laws=["edge_order"], **options)["edge_order"]
    assert result.counterexample.form == form
    assert form in str(result)
    assert_script_fails(result.counterexample, model=model)
    result.counterexample.save(tmp_path / "case.json")
    again = gnncheck.replay(tmp_path / "case.json", model, **options)
    assert again["edge_order"].status == "failed"
    assert gnncheck.replay(tmp_path / "case.json", weighted_sum, **options).ok


def test_a_model_may_refuse_an_optional_input():
    def unweighted(x, edge_index, edge_weight=None):
        assert edge_weight is None
        return weighted_sum(x, edge_index)

    assert gnncheck.check(unweighted, laws=["edge_order", "any_graph"]).ok


def test_same_finds_a_rewrite_that_drops_the_weights():
    assert not gnncheck.same(weighted_sum, weights_dropped).ok
    assert not gnncheck.same(weights_dropped, weighted_sum).ok
    assert gnncheck.same(weighted_sum, weighted_sum).ok
