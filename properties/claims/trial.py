"""The ``trial`` that a claim's test is handed with each case.

Through it the test draws seeded tensors and weights, states its premise, compares outputs, and
leaves notes and figures for the claims page. It also swaps in a user's own layer, if one is given.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import sqrt
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gnncheck.generators import from_bytes
from gnncheck.properties.claims.drawings import Drawing
from gnncheck.properties.claims.substitute import Substitute
from gnncheck.properties.engine.tolerance import OF_CLAIMS, Verdict
from gnncheck.properties.engine.weights import randomise
from gnncheck.reference.graphs.convert import to_array, to_tensor
from gnncheck.reference.graphs.graph import Array, Graph

Module = TypeVar("Module", bound=nn.Module)
Item = TypeVar("Item")
Reference = TypeVar("Reference", bound=Callable[..., Any])

_COLLECTIONS = (Tensor, np.ndarray, Mapping, list, tuple)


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
        difference: in words, the last comparison that did not agree, or "".
        notes: the sentences of the explanation.
        remarks: those notes that list no numbers. A slide shows only these, beside its figures.
        legend: a sentence on how to read the figures, which is shown only beside them.
        drawbacks: how many times ``prefer_as_example`` found the case a poor example.
    """

    def __init__(
        self,
        seed: int,
        device: torch.device,
        explaining: bool = False,
        substitutes: Mapping[object, Substitute] | None = None,
    ) -> None:
        self.seed = seed
        self.device = device
        self.explaining = explaining
        self._substitutes = substitutes or {}
        self.difference = ""
        self.notes: list[str] = []
        self.remarks: list[str] = []
        self.figures: list[tuple[Drawing, ...]] = []
        self.legend = ""
        self.drawbacks = 0
        #: For each comparison so far, whether both sides were all zero.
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
        """The graph's ``edge_index``, of shape ``[2, E]``."""
        return self.index(graph.edge_index)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values."""
        return self.tensor(self.rng.standard_normal(shape))

    def permutation(self, count: int) -> Array:
        """An order for ``Graph.relabel``: never the identity, if there is another."""
        return np.array(from_bytes.permutation(count, self.rng.bytes(count)), dtype=np.int64)

    def choice(self, options: Sequence[Item]) -> Item:
        """One of the options, at random."""
        return options[int(self.rng.integers(len(options)))]

    def component(self, reference: Reference) -> Reference:
        """The user's own class or function in place of this one of the reference, if given."""
        return cast(Reference, self._substitutes.get(reference, reference))

    def is_replaced(self, reference: object) -> bool:
        """Whether the user gave their own for this component."""
        return reference in self._substitutes

    def takes(self, reference: object, option: str) -> bool:
        """Whether the component in use has this option. If not, passing the option does nothing."""
        if not self.is_replaced(reference):
            return True
        return option in self._substitutes[reference].options

    def require(self, possible: object, reason: str) -> None:
        """Leave the whole claim out for this ``reason``, unless ``possible`` is true."""
        if not possible:
            raise LeftOut(reason)

    def module(self, module: Module, *, redraw_weights: bool = True) -> Module:
        """The module in float64 and eval mode on the device.

        With ``redraw_weights`` every parameter is drawn afresh, since stock zeros and ones hide
        faults.
        """
        module.to(self.device, torch.float64).eval()
        if redraw_weights:
            randomise(
                module.parameters(),
                int(self.rng.integers(2**32)),
                centre=lambda weight: 0,
                spread=lambda weight: 1 / sqrt(max(weight.shape, default=1)),
            )
        return module

    def assume(self, premise: object) -> None:
        """Abandon the case unless it meets the premise. It is then counted as undecided."""
        if not premise:
            raise Undecided

    def prefer_as_example(self, is_telling: object) -> None:
        """Show a case for which this is true as the claim's example, if any. No verdict changes."""
        if not is_telling:
            self.drawbacks += 1

    def same(self, a: Tensor, b: Tensor) -> bool:
        """Whether two outputs differ by rounding at most. NaN and infinity equal nothing."""
        first, second = to_array(a), to_array(b)
        self._compared_zeros.append(not first.any() and not second.any())
        gap = OF_CLAIMS.gap(first, second)
        verdict = OF_CLAIMS.verdict(gap)
        # A gap too large for rounding and too small for a real difference decides nothing.
        self.assume(verdict is not Verdict.UNSURE)

        if self.explaining and verdict is Verdict.BROKEN:
            self.difference = _in_words(first, second, gap)
        return verdict is Verdict.HOLDS

    @property
    def compared_only_zeros(self) -> bool:
        """Whether all that was compared was zero, which would satisfy almost any claim."""
        return bool(self._compared_zeros) and all(self._compared_zeros)

    def note(self, text: str, *values: object) -> None:
        """Add a sentence to the explanation. Each ``{}`` takes a value, its floats rounded."""
        if not self.explaining:
            return
        sentence = text.format(*map(_brief, values))
        self.notes.append(sentence)
        lists_numbers = any(isinstance(value, _COLLECTIONS) for value in values)
        if not lists_numbers:
            self.remarks.append(sentence)

    def show(self, *figures: Drawing) -> None:
        """Add a row of figures to the explanation. If none has a graph, the case's are drawn."""
        if self.explaining:
            self.figures.append(figures)


def _in_words(first: Array, second: Array, gap: float) -> str:
    if first.shape != second.shape:
        return f"The shapes are {_brief(first.shape)} and {_brief(second.shape)}."
    if gap == np.inf:
        return "A result is not finite."
    return f"The results differ by {_brief(gap)} of their largest entry."


def _brief(value: Any) -> str:
    """A value as text for a note, with three digits of each float."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        entries = [f"{key}: {_brief(item)}" for key, item in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "(" + ", ".join(map(_brief, value)) + ")"
    if isinstance(value, float):
        without_noise = round(value, 12) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
        return f"{without_noise:.3g}"
    return str(value)
