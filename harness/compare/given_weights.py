"""Compares the weights that two models came with, without running either model."""

import torch

from gnncheck.compare.state import state_of, weight_types
from gnncheck.torch_models.copies import ModelCopy


def names_of_equal_weights(model: ModelCopy, other: ModelCopy) -> dict[str, str] | None:
    """The other's name for each of the model's weights, if the two have the very same weights.

    The values must be equal. The names may differ only by a wrapper's prefix, such as ``module.``.
    """
    names = _corresponding_names(model, other)
    if names is None:
        return None
    my_state, their_state = state_of(model), state_of(other)
    for my_name, their_name in names.items():
        mine, theirs = my_state[my_name].cpu(), their_state[their_name].cpu()
        if mine.shape != theirs.shape or not torch.equal(mine, theirs.to(mine.dtype)):
            return None
    return names


def _weight_names(copy: ModelCopy) -> list[str]:
    """The names of the parameters and of the running statistics. Other buffers are left out."""
    return list(weight_types(copy).keys())


def _corresponding_names(model: ModelCopy, other: ModelCopy) -> dict[str, str] | None:
    mine, theirs = _weight_names(model), _weight_names(other)
    if len(mine) != len(theirs):
        return None
    if set(mine) == set(theirs):
        return {name: name for name in mine}
    in_order = dict(zip(mine, theirs, strict=True))
    differ_by_a_prefix = all(a.endswith(b) or b.endswith(a) for a, b in in_order.items())
    return in_order if differ_by_a_prefix else None


def hold_the_same_numbers(model: ModelCopy, other: ModelCopy) -> bool:
    """Whether the weights of the two models are the same numbers, in any order."""
    return torch.equal(_sorted_numbers(model), _sorted_numbers(other))


def _sorted_numbers(copy: ModelCopy) -> torch.Tensor:
    vectors = [weight.detach().flatten().double().cpu() for weight in copy.weights]
    return torch.cat(vectors).sort().values
