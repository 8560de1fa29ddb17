"""What a law asserts in the reproduction of a failure. The harness writes each as a script.

Each is false of the faulty model and true of a repaired one. So it may hold inputs and tolerances,
but never a value that the faulty model gave. Unless it has graphs of its own, it is about one call
on the failure's. A ``path`` names an output or an input, such as ``output['energy']``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gnncheck.reference.graphs.graph import Graph


class Assertion:
    """The base of all assertions."""

    needs_autograd: ClassVar[bool] = False
    #: In the model's own dtype, rounding could make it false of a repaired model.
    needs_float64: ClassVar[bool] = False


class OutputsAgree(Assertion):
    """The two sides of the failure's ``Comparison`` agree."""


class Runs(Assertion):
    """The call raises nothing, and its outputs have the right shapes."""


@dataclass(frozen=True)
class OutputIsFinite(Assertion):
    """An output has no NaN and, unless it ``is_masked`` with them, no infinities."""

    path: str
    is_masked: bool = False


@dataclass(frozen=True)
class InputIsUnchanged(Assertion):
    """The call does not write into this input."""

    path: str


@dataclass(frozen=True)
class InputMatters(Assertion):
    """On the ``changed`` graph the outputs differ: anywhere, or else at these ``nodes``."""

    changed: Graph
    nodes: Sequence[int] | None = None


@dataclass(frozen=True)
class WeightMatters(Assertion):
    """The outputs change with this weight, or with its ``columns``, such as ``[:, 4:8]``."""

    name: str
    columns: str = ""


@dataclass(frozen=True)
class WeightIsRegistered(Assertion):
    """The tensor at this attribute of the model is among its ``parameters()``."""

    attribute: str


@dataclass(frozen=True)
class ResetReplaces(Assertion):
    """``reset_parameters()`` runs, and leaves nothing of the weight with this name, if any."""

    name: str = ""


@dataclass(frozen=True)
class GradientsAreFinite(Assertion):
    """A backward pass runs, and gives finite gradients: all, or those of these ``inputs``."""

    inputs: Sequence[str] | None = None
    needs_autograd = True


@dataclass(frozen=True)
class WeightGetsGradient(Assertion):
    """A backward pass reaches this weight."""

    name: str
    needs_autograd = True


class GradientIsSlope(Assertion):
    """Autograd agrees with a finite difference, along a random step of the weights and inputs."""

    needs_autograd = True
    needs_float64 = True


@dataclass(frozen=True)
class OutputEntry:
    """One number of an output, by its ``index`` once that is flattened."""

    path: str
    index: int


@dataclass(frozen=True)
class DoesNotJump(Assertion):
    """An entry is nearly the same for two graphs that nearly are."""

    entry: OutputEntry
    before: Graph
    after: Graph
    allowed_gap: float


@dataclass(frozen=True, kw_only=True)
class EntryIsSlope(Assertion):
    """On ``graph``, an entry is ``factor`` times how much ``energy`` rises from behind to ahead.

    Attributes:
        energy: the path of an output, which is summed.
        meaning: says in words what slope that is.
    """

    entry: OutputEntry
    graph: Graph
    energy: str
    behind: Graph
    ahead: Graph
    factor: float
    meaning: str
    allowed_gap: float


@dataclass(frozen=True)
class GraphsDiffer(Assertion):
    """The failure's two graphs get outputs that differ by more than ``least_share`` of their size.

    Attributes:
        paths: the outputs to compare.
        unordered: those of them whose values are sorted first.
    """

    paths: Sequence[str]
    unordered: Sequence[str]
    least_share: float


@dataclass(frozen=True)
class FirstNodesDiffer(Assertion):
    """The same for node 0 of each graph. ``widths`` has the size of a row, by each node output."""

    widths: Mapping[str, int]
    least_share: float
