"""Combining the rows that share a group: a neighbourhood, or a graph of a batch.

``values`` is ``[m, ...]``, and ``group`` is ``[m]`` with entries below ``num_groups``, in any
order. The callers check their inputs.
"""

import torch
from torch import Tensor

AGGREGATORS = ("sum", "mean", "max", "min", "median")


def aggregate(values: Tensor, group: Tensor, num_groups: int, aggr: str = "sum") -> Tensor:
    """One row for each group, and zeros for an empty one.

    The median of an even count is the lower middle value, as in torch and PyG. NumPy would give
    the midpoint.
    """
    shape = (num_groups, *values.shape[1:])
    if aggr == "sum":
        return values.new_zeros(shape).scatter_add_(0, _spread(group, values), values)
    sizes = group_sizes(group, num_groups)
    if aggr == "mean":
        # Half precision would overflow in the sum long before it does in the mean.
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        total = aggregate(wide, group, num_groups)
        return (total / _spread(sizes.clamp(min=1), total)).to(values.dtype)
    if aggr == "median":
        chosen = _medians(values, group, sizes)
    else:
        # A starting value that tied with the result would take a share of the gradient.
        chosen = values.new_full(shape, torch.nan).scatter_reduce(
            0, _spread(group, values), values, f"a{aggr}", include_self=False
        )
    return chosen.masked_fill(_spread(sizes == 0, chosen), 0)


def group_sizes(group: Tensor, num_groups: int) -> Tensor:
    """How many rows each group has."""
    return aggregate(torch.ones_like(group), group, num_groups)


def group_softmax(scores: Tensor, group: Tensor, num_groups: int) -> Tensor:
    """exp(score), divided by its sum over the group."""
    # Subtracting the group's largest score changes nothing, except that exp cannot overflow.
    largest = scores.new_full((num_groups, *scores.shape[1:]), -torch.inf)
    largest.scatter_reduce_(0, _spread(group, scores), scores.detach(), "amax")
    weights = (scores - largest.index_select(0, group)).exp()
    return weights / aggregate(weights, group, num_groups).index_select(0, group)


def _medians(values: Tensor, group: Tensor, sizes: Tensor) -> Tensor:
    # Sort each column by value and then, stably, by group. Each group is then a rising run.
    ascending, order = values.sort(dim=0, stable=True)
    by_group = ascending.gather(0, group[order].argsort(dim=0, stable=True))
    # The spare row is for empty groups at the end to point at.
    padded = torch.cat([by_group, values.new_zeros(1, *values.shape[1:])])
    starts = sizes.cumsum(0) - sizes
    lower_middle = (sizes - 1).clamp(min=0) // 2
    return padded[starts + lower_middle]


def _spread(column: Tensor, like: Tensor) -> Tensor:
    """One value for each row of ``like``, repeated along its other axes without a copy."""
    return column.view(-1, *[1] * (like.ndim - 1)).expand_as(like)
