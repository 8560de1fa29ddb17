"""Matches a weight under ``weight_norm`` as the matrix that its direction and length stand for."""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gnncheck.compare.state import state_of
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.torch_models.binding import Binding


class NormedWeight(NamedTuple):
    """The names of its two parts, and the axis along which it has one length for each row."""

    direction: str
    length: str
    dim: int


class DirectionAsWeight(TorchFunctionMode):
    """Makes ``weight_norm`` give its direction unscaled. ``calls`` keeps each call's arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[int, tuple[Any, ...]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._weight_norm:
            self.calls[id(args[0])] = args
            return args[0].clone()
        return func(*args, **(kwargs or {}))


def normed_weights(binding: Binding) -> list[NormedWeight]:
    """The weights under ``weight_norm`` that a call uses. The result is kept in the traits."""
    memo = binding.traits.memo
    key = normed_weights, id(binding.template)
    if key not in memo:
        copy = binding.template.copy()
        names = {id(tensor): name for name, tensor in state_of(copy).items()}
        with suppress(ModelError, OutsideDomain), DirectionAsWeight() as seen:
            binding.caller(copy, binding.probes[0])
        memo[key] = [
            NormedWeight(names[id(direction)], names[id(length)], dim)
            for direction, length, dim in seen.calls.values()
            if id(direction) in names and id(length) in names
        ]
    found: list[NormedWeight] = memo[key]
    return found
