"""Gives a model other weights, since the zeros and ones of fresh weights hide faults."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_ENTRIES_AT_ONCE = 2**18


def fan_in_spread(weight: Tensor) -> float:
    """A spread that keeps a layer's outputs about as large as its inputs."""
    return weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.3


def randomise(
    weights: Iterable[Tensor],
    seed: int,
    *,
    centre: Callable[[Tensor], Tensor | float] = lambda weight: weight,
    spread: Callable[[Tensor], Tensor | float] = fan_in_spread,
) -> None:
    """Replace each weight, in place, by normal values around ``centre`` with this ``spread``.

    By default that adds noise, as training would. It is drawn on the CPU, for every device.
    """
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        if weight.numel():
            values = weight.data
            _fill(values, centre(values), spread(values), generator)


def _fill(
    values: Tensor, centre: Tensor | float, spread: Tensor | float, generator: torch.Generator
) -> None:
    """Some rows at a time, so that a large weight needs no second copy in float64."""
    noise = torch.randn(values.shape, generator=generator, dtype=torch.float32)
    values = torch.atleast_1d(values)
    terms = [torch.as_tensor(t, dtype=values.dtype, device=values.device) for t in (centre, spread)]
    rows = max(_ENTRIES_AT_ONCE // values[0].numel(), 1)
    blocks = [each.expand_as(values).split(rows) for each in (values, noise, *terms)]
    for part, drawn, middle, width in zip(*blocks, strict=True):
        part.copy_(drawn.to(part) * width + middle)
