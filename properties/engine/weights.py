"""Every way in which gnncheck changes a model's weights.

The zeros and ones of fresh weights hide faults, so ``perturb`` and ``randomise`` change a copy's
weights for good. ``shifted`` moves them for a while, to see what the outputs do.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

#: A weight with this many entries is worth some trouble to avoid a second copy of it.
LARGE = 2**16
_ENTRIES_AT_ONCE = 2**18


def perturb(weights: Iterable[Tensor], seed: int, modules: Iterable[torch.nn.Module] = ()) -> None:
    """Add noise to the trainable weights, as training would.

    Training never moves the padding row of an embedding table, so those of ``modules`` stay.
    """
    padding_rows = []
    for module in modules:
        if not isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag):
            continue
        if module.padding_idx is not None:
            row = module.weight.data[module.padding_idx]
            padding_rows.append((row, row.clone()))

    randomise([weight for weight in weights if weight.requires_grad], seed)

    for row, before in padding_rows:
        row.copy_(before)


def jitter(weights: Iterable[Tensor], seed: int, size: float) -> None:
    """Change every entry by a relative amount of about ``size``, to change the rounding."""
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        values = weight.data
        if values.numel() < LARGE or values.dim() < 2:
            if values.numel():
                _fill(values, values, size * values, generator)
            continue
        # A draw for each entry would cost more than calling the model, so rows and columns
        # get one each. Every entry still has a factor of its own.
        one_for_each_row = [len(values)] + [1] * (values.dim() - 1)
        # A row's noise and a column's add up, so each has half of the variance.
        for shape in (one_for_each_row, values.shape[1:]):
            noise = torch.randn(shape, generator=generator, dtype=torch.float32).to(values)
            values.mul_(1 + size * 0.5**0.5 * noise)


def perturb_statistics(modules: Iterable[torch.nn.Module], seed: int) -> None:
    """Move the running means and variances of norms away from 0 and 1."""
    generator = torch.Generator().manual_seed(seed)
    for module in modules:
        for name, buffer in module.named_buffers(recurse=False):
            if name in ("running_mean", "running_var"):
                noise = 0.3 * torch.randn(buffer.shape, generator=generator, dtype=torch.float32)
                noise = noise.to(buffer)
                buffer.copy_(buffer + noise if name == "running_mean" else buffer * noise.exp())


def perturb_by_value(weights: Iterable[Tensor], seed: int) -> None:
    """Add noise that depends on each entry's value alone, so that equal entries stay equal."""
    for weight in weights:
        weight.data += 0.3 * (1000 * weight.data.double() + seed).sin().to(weight.dtype)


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

    By default that adds noise. It is drawn on the CPU, so that every device gets the same.
    """
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        if weight.numel():
            values = weight.data
            _fill(values, centre(values), spread(values), generator)


def _fill(
    values: Tensor, centre: Tensor | float, spread: Tensor | float, generator: torch.Generator
) -> None:
    """Overwrite ``values`` with normal draws around ``centre``, with this ``spread``."""
    values = torch.atleast_1d(values)
    noise = torch.randn(values.shape, generator=generator, dtype=torch.float32)
    centre = torch.as_tensor(centre, dtype=values.dtype, device=values.device).expand_as(values)
    spread = torch.as_tensor(spread, dtype=values.dtype, device=values.device).expand_as(values)

    # Some rows at a time, so that a large weight needs no second copy in float64.
    rows_at_once = max(_ENTRIES_AT_ONCE // values[0].numel(), 1)
    for start in range(0, len(values), rows_at_once):
        rows = slice(start, start + rows_at_once)
        values[rows] = noise[rows].to(values) * spread[rows] + centre[rows]


class Direction(NamedTuple):
    """A step to add to a tensor, stored as the broadcast product ``rows * values``.

    For a large tensor the step has rank one, so that it takes little memory.
    """

    rows: Tensor  # [] or, for a large tensor, [rows, 1, ...]
    values: Tensor  # The tensor's shape or, for a large one, that of a row.

    @classmethod
    def random(cls, like: Tensor, noise: torch.Generator) -> "Direction":
        if like.numel() < LARGE or like.dim() < 2:
            rows = like.new_ones(())
            values = torch.randn(like.shape, generator=noise)
        else:
            one_per_row = [len(like)] + [1] * (like.dim() - 1)
            rows = torch.randn(one_per_row, generator=noise)
            values = torch.randn(like.shape[1:], generator=noise)
        return cls(rows.to(like), 0.3 * values.to(like))

    def times(self, factor: float) -> "Direction":
        return Direction(self.rows, factor * self.values)

    def dot(self, gradient: Tensor) -> Tensor:
        """The inner product of this step with a gradient of the tensor's shape."""
        if self.rows.dim():
            gradient = self.rows.flatten() @ gradient.flatten(1)
        return gradient.flatten().double() @ self.values.flatten().double()

    def move(self, tensor: Tensor) -> None:
        tensor.data.addcmul_(self.rows, self.values)


@contextmanager
def shifted(weights: Sequence[Tensor], steps: Sequence[Direction]) -> Iterator[None]:
    """Inside the block, each weight has been moved by its step. With no steps, none has moved."""
    with ExitStack() as undo:
        for weight, step in zip(weights, steps, strict=False):
            if weight.numel() >= LARGE and weight.dtype == torch.float64:
                # Moving back is exact enough, and needs no copy.
                undo.callback(step.times(-1).move, weight)
            else:
                undo.callback(_put_back, weight, weight.data.clone())
            step.move(weight)
        yield


def _put_back(weight: Tensor, values: Tensor) -> None:
    weight.data.copy_(values)
