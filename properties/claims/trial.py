"""What a claim's test works with while it tries one case."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import sqrt
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gnncheck.generators import from_bytes
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.substitute import Substitute
from gnncheck.properties.engine.tolerance import OF_CLAIMS, Verdict
from gnncheck.properties.engine.weights import randomise
from gnncheck.reference.graphs.convert import to_array, to_tensor
from gnncheck.reference.graphs.graph import Array, Graph

Module = TypeVar("Module", bound=nn.Module)
Option = TypeVar("Option")
Reference = TypeVar("Reference", bound=Callable[..., Any])

TOLERANCE = OF_CLAIMS
_SHOWN_VALUES = 6


class Undecided(Exception):
    """The case says nothing about the claim."""


class LeftOut(Exception):
    """The claim cannot be asked of the user's component. The message says why."""


class Trial:
    """Makes float64 tensors and modules on the run's device, judges, and collects the explanation.

    Everything random comes from the case's seed and is drawn on the CPU, so that a case is the same
    on every device. Tests run without gradients.

    Attributes:
        explaining: True only in the last run of a case that is shown. Notes and figures are
            dropped otherwise, so test this before working out costly ones.
        comparisons: in words, the first comparison that agreed and the last that did not.
    """

    def __init__(
        self,
        seed: int,
        device: torch.device,
        explaining: bool = False,
        substitutes: Mapping[object, Substitute] | None = None,
    ) -> None:
        self.seed, self.device, self.explaining = seed, device, explaining
        self._substitutes = substitutes or {}
        self.comparisons: dict[Verdict, str] = {}
        self.notes: list[str] = []
        self.figures: list[tuple[Figure, ...]] = []
        self._compared_zeros: list[bool] = []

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
        return np.array(from_bytes.permutation(count, self.rng.bytes(count)), dtype=np.int64)

    def choice(self, options: Sequence[Option]) -> Option:
        return options[int(self.rng.integers(len(options)))]

    def component(self, reference: Reference) -> Reference:
        """The user's own class or function in place of this one of the reference, if given."""
        return cast(Reference, self._substitutes.get(reference, reference))

    def is_replaced(self, reference: object) -> bool:
        """Whether the user gave their own for this component."""
        return reference in self._substitutes

    def takes(self, reference: object, option: str) -> bool:
        """Whether the component in use has this option. One that it lacks is dropped."""
        return not self.is_replaced(reference) or option in self._substitutes[reference].options

    def require(self, possible: object, reason: str) -> None:
        """Leave the whole claim out, if the user's component cannot answer it."""
        if not possible:
            raise LeftOut(reason)

    def module(self, module: Module, *, redraw: bool = True) -> Module:
        """The module in float64 and eval mode on the device.

        With ``redraw`` every parameter is drawn afresh, since stock zeros and ones hide faults.
        """
        module.to(self.device, torch.float64).eval()
        if redraw:
            randomise(
                module.parameters(),
                int(self.rng.integers(2**32)),
                centre=lambda weight: 0,
                spread=lambda weight: 1 / sqrt(max(weight.shape, default=1)),
            )
        return module

    def assume(self, premise: object) -> None:
        """Leave a case that does not meet the premise. It is counted as undecided."""
        if not premise:
            raise Undecided

    def same(self, a: Tensor, b: Tensor) -> bool:
        """Whether two results differ by rounding at most. NaN and infinity equal nothing."""
        first, second = to_array(a), to_array(b)
        self._compared_zeros.append(not first.any() and not second.any())
        gap = TOLERANCE.gap(first, second)
        verdict = TOLERANCE.verdict(gap)
        self.assume(verdict is not Verdict.UNSURE)
        if self.explaining and verdict is Verdict.BROKEN:
            self.comparisons[verdict] = _in_words(first, second, gap)
        elif self.explaining and first.any():
            self.comparisons.setdefault(verdict, _in_words(first, second, gap))
        return verdict is Verdict.HOLDS

    @property
    def vacuous(self) -> bool:
        """Whether all that was compared was zero, which would satisfy almost any claim."""
        return bool(self._compared_zeros) and all(self._compared_zeros)

    def note(self, text: str, *values: object) -> None:
        """Add a sentence to the explanation. Each ``{}`` takes a value, its floats rounded."""
        if self.explaining:
            self.notes.append(text.format(*map(_brief, values)))

    def show(self, *figures: Figure) -> None:
        """Add a row of figures to the explanation. With no rows, the case's graphs are drawn."""
        if self.explaining:
            self.figures.append(figures)


def _in_words(first: Array, second: Array, gap: float) -> str:
    if first.shape != second.shape:
        return f"The shapes are {_brief(first.shape)} and {_brief(second.shape)}."
    if gap == np.inf:
        return "A result is not finite."
    if gap > TOLERANCE.rounding:
        return f"The results differ by {_brief(gap)} of their largest entry."
    values = first.ravel()
    if len(values) <= _SHOWN_VALUES:
        return f"Both sides give {_brief(values)}."
    return f"Both sides give the same {len(values)} numbers, starting {_brief(values[:3])}."


def _brief(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_brief, value))})"
    return f"{round(value, 12) + 0.0:.3g}" if isinstance(value, float) else str(value)
