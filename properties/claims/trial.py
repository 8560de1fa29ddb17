"""What a claim's test works with while it tries one case."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import isfinite, sqrt
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gnncheck.generators import shapes
from gnncheck.properties.claims.outcome import Figure
from gnncheck.reference.graphs.convert import to_tensor
from gnncheck.reference.graphs.graph import Array, Graph

Module = TypeVar("Module", bound=nn.Module)
Option = TypeVar("Option")

#: In float64, a difference up to this share of the largest value is rounding,
ROUNDING = 1e-10
#: and one from this share up is real. Between the two, a case decides nothing.
REAL = 1e-6


class Undecided(Exception):
    """The case says nothing about the claim."""


class Trial:
    """Makes float64 tensors and modules on the run's device, judges, and collects the explanation.

    Everything random comes from the case's seed and is drawn on the CPU, so that a case is the same
    on every device. Tests run without gradients.

    Attributes:
        explaining: True only in the last run of a counterexample. Notes and figures are dropped
            otherwise, so test this before working out costly ones.
    """

    def __init__(self, seed: int, device: torch.device, explaining: bool = False) -> None:
        self.seed, self.device, self.explaining = seed, device, explaining
        self.notes: list[str] = []
        self.figures: list[tuple[Figure, ...]] = []
        self._scales: list[float] = []

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def tensor(self, values: ArrayLike) -> Tensor:
        """The values as float64."""
        return to_tensor(np.asarray(values, dtype=np.float64), torch.float64, self.device)

    def index(self, values: ArrayLike) -> Tensor:
        """The values as int64, for an edge list, a batch vector or a permutation."""
        return to_tensor(np.asarray(values, dtype=np.int64), device=self.device)

    def edges(self, graph: Graph) -> Tensor:
        return self.index(graph.edge_index)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values."""
        return self.tensor(self.rng.standard_normal(shape))

    def permutation(self, count: int) -> Array:
        """An order for ``Graph.relabel``: never the identity, if there is another."""
        return np.array(shapes.permutation(count, self.rng.bytes(count)), dtype=np.int64)

    def choice(self, options: Sequence[Option]) -> Option:
        return options[int(self.rng.integers(len(options)))]

    def module(self, module: Module, *, redraw: bool = True) -> Module:
        """The module in float64 and eval mode on the device.

        With ``redraw`` every parameter is drawn afresh, since stock zeros and ones hide faults.
        """
        module.to(self.device, torch.float64).eval()
        for parameter in module.parameters() if redraw else ():
            parameter.copy_(self.normal(*parameter.shape) / sqrt(max(parameter.shape, default=1)))
        return module

    def assume(self, premise: object) -> None:
        """Leave a case that does not meet the premise. It is counted as undecided."""
        if not premise:
            raise Undecided

    def same(self, a: Tensor, b: Tensor) -> bool:
        """Whether two results differ by rounding at most. NaN and infinity equal nothing."""
        if a.shape != b.shape:
            self.note("The shapes are {} and {}.", a.shape, b.shape)
            return False
        scale = float(torch.maximum(a.abs(), b.abs()).max()) if a.numel() else 0.0
        self._scales.append(scale)
        if not isfinite(scale):
            self.note("A result is not finite.")
            return False
        gap = float((a - b).abs().max()) if scale else 0.0
        # Inputs and weights are of order 1, so a result that cancels to nearly 0 keeps their noise.
        if gap <= ROUNDING * max(scale, 1e-3):
            return True
        self.assume(gap >= REAL * scale)
        self.note("The results differ by {}, and their largest entry is {}.", gap, scale)
        return False

    @property
    def vacuous(self) -> bool:
        """Whether all that was compared was zero, which would satisfy almost any claim."""
        return bool(self._scales) and not any(self._scales)

    def note(self, text: str, *values: object) -> None:
        """Add a sentence to the explanation. Each ``{}`` takes a value, its floats rounded."""
        if self.explaining:
            self.notes.append(text.format(*map(_brief, values)))

    def show(self, *figures: Figure) -> None:
        """Add a row of figures to the explanation. With no rows, the case's graphs are drawn."""
        if self.explaining:
            self.figures.append(figures)


def _brief(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_brief, value))})"
    return f"{round(value, 12) + 0.0:.3g}" if isinstance(value, float) else str(value)
