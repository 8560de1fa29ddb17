"""With no example, a table that ends is a limit, and no other error is."""

import pytest
import torch

import gnncheck
from checks import neighbour_sum

TABLE = torch.randn(20, 4, generator=torch.Generator().manual_seed(0))


def by_degree(x, edge_index):
    return x + TABLE[torch.bincount(edge_index[1], minlength=len(x))]


def by_place(x, edge_index):
    return neighbour_sum(x, edge_index) + TABLE[: len(x)]


def with_a_slip(x, edge_index):
    return x.tan_h() if len(x) > 20 else x


@pytest.mark.parametrize(
    ("model", "extent"),
    [
        (by_degree, gnncheck.Domain(max_degree=19)),
        (by_place, gnncheck.Domain(max_nodes=20)),
        (with_a_slip, None),
    ],
)
def test_the_end_of_a_table_is_found(model, extent):
    assert gnncheck.infer(model).extent == extent


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_it_fails_no_law_unless_the_domain_promises_more():
    assert gnncheck.check(by_degree, laws=["any_graph"]).ok
    assert not gnncheck.check(by_degree, laws=["any_graph"], domain={"max_degree": 30}).ok
