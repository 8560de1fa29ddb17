"""What a law asserts in the reproduction of a failure. The harness writes each as a script.

An assertion is false of the faulty model and true of a repaired one. So it may hold inputs and
tolerances, but never a value that the faulty model gave. An assertion that holds no graphs is about
one call on the graphs of the failure. A ``path`` names an output or an input, such as
``output['energy']``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gnncheck.reference.graphs.graph import Graph


class Assertion:
    """The base of all assertions."""

    needs_autograd: ClassVar[bool] = False
    #: True if, in the model's own dtype, rounding could make a repaired model fail the assertion.
    needs_float64: ClassVar[bool] = False


class OutputsAgree(Assertion):
    """The two sides of the failure's ``Comparison`` agree."""


class Runs(Assertion):
    """The call raises nothing, and its outputs have the right shapes."""


@dataclass(frozen=True)
class OutputIsFinite(Assertion):
    """An output has no NaN or infinity. If it ``is_masked``, infinities are allowed."""

    path: str
    is_masked: bool = False


@dataclass(frozen=True)
class InputIsUnchanged(Assertion):
    """The call does not write into this input."""

    path: str


@dataclass(frozen=True)
class InputMatters(Assertion):
    """The outputs differ on the ``changed`` graph: at these ``nodes`` if given, or anywhere."""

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
    """``reset_parameters()`` runs. If a ``name`` is given, it replaces all of that weight."""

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


@dataclass(frozen=True)
class GradientsAgree(Assertion):
    """Two models have equal gradients for this input, or for this weight of the second."""

    name: str
    needs_autograd = True


class DropoutAgrees(Assertion):
    """Two models ask for dropout at the same rates."""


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
    """An entry of an output is nearly the same on two graphs that are nearly the same."""

    entry: OutputEntry
    before: Graph
    after: Graph
    allowed_gap: float


@dataclass(frozen=True, kw_only=True)
class EntryIsSlope(Assertion):
    """An entry of an output, such as a force, equals a finite difference of the energy.

    That is, ``entry(graph) == factor * (energy(ahead) - energy(behind))``.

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
        unordered: those of the outputs whose values are sorted first.
    """

    paths: Sequence[str]
    unordered: Sequence[str]
    least_share: float


@dataclass(frozen=True)
class FirstNodesDiffer(Assertion):
    """As ``GraphsDiffer``, but only for the outputs at node 0 of each graph.

    Attributes:
        widths: for the path of each node output, how many numbers it has for one node.
    """

    widths: Mapping[str, int]
    least_share: float
