"""Finds a model's weights that are under torch's ``weight_norm``.

``weight_norm`` stores a matrix as two parameters, and computes ``magnitude * direction / norm``. A
model that stores the plain matrix is equivalent, but no reordering of numbers turns one into the
other. So while two models' weights are being paired, ``DirectionAsWeight`` switches the
normalisation off. The direction then acts as the plain matrix, and the magnitude is left out.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gnncheck.compare.state import state_of
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.torch_models.binding import Binding


class NormedWeight(NamedTuple):
    """The names of the two parameters, and the ``dim`` that was given to ``weight_norm``."""

    direction: str
    magnitude: str
    dim: int


class DirectionAsWeight(TorchFunctionMode):
    """Makes ``weight_norm`` return its direction as it is."""

    def __init__(self) -> None:
        super().__init__()
        #: The direction, magnitude and dim of each call, by the id of the direction.
        self.calls: dict[int, tuple[Any, ...]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._weight_norm:
            self.calls[id(args[0])] = args
            return args[0].clone()
        return func(*args, **(kwargs or {}))


def normed_weights(binding: Binding) -> list[NormedWeight]:
    """The weights under ``weight_norm`` that a call uses. The result is cached."""
    memo = binding.traits.memo
    key = normed_weights, id(binding.template)
    if key not in memo:
        copy = binding.template.copy()
        names = {id(tensor): name for name, tensor in state_of(copy).items()}
        with suppress(ModelError, OutsideDomain), DirectionAsWeight() as seen:
            binding.caller(copy, binding.probes[0])
        memo[key] = [
            NormedWeight(names[id(direction)], names[id(magnitude)], dim)
            for direction, magnitude, dim in seen.calls.values()
            if id(direction) in names and id(magnitude) in names
        ]
    found: list[NormedWeight] = memo[key]
    return found
