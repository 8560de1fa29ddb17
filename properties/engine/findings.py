"""What a law's check says about one graph, which is called a *finding*.

A ``Comparison`` holds two outputs that should be equal, and leaves it to the engine to tell a fault
from rounding. An ``Observation`` is for what the law can decide itself, such as a NaN.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, is_finite
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.graphs.graph import Graph

#: What a call gave for one graph, or else what it raised.
OutputOrError: TypeAlias = Output | ModelError | OutsideDomain


class Comparison(NamedTuple):
    """Two outputs that should agree up to rounding.

    Attributes:
        change: gives words for the report, about what was done between the two calls.
        scale: if the two sides were computed from far larger numbers, the size of those numbers.
        advice: a difference may be intended, so it is advice even where the law is required.
        is_reversed: ``expected`` is the side that the law's ``labels`` name second.
    """

    expected: OutputOrError
    actual: OutputOrError
    change: Callable[[], str] = str
    scale: float = 0.0
    advice: bool = False
    is_reversed: bool = False


class Curve(NamedTuple):
    """A plot for the report: the labels of its axes, its points in order, and an ``x`` to mark."""

    x: str
    y: str
    points: Sequence[tuple[float, float]]
    marked: float


class Observation(NamedTuple):
    """A verdict that needs no tolerance.

    Attributes:
        nodes: the nodes at fault.
        names: the weights, inputs or outputs at fault.
        advice: it may be intended, so it is advice even where the law is required.
    """

    verdict: Verdict
    message: str = ""
    nodes: Sequence[int] = ()
    error: ModelError | OutsideDomain | None = None
    advice: bool = False
    curve: Curve | None = None
    names: Sequence[str] = ()


Finding: TypeAlias = Comparison | Observation
#: The law holds on this graph.
HOLDS = Observation(Verdict.HOLDS)
#: This graph gives the law nothing to test.
VACUOUS = Observation(Verdict.VACUOUS)


def attempt(call: Callable[[], list[Output]], count: int = 1) -> Sequence[OutputOrError]:
    """The outputs of a call on ``count`` graphs, or its error once for each."""
    try:
        return call()
    except (ModelError, OutsideDomain) as error:
        return [error] * count


def attempt_alone(model: Model, graph: Graph) -> OutputOrError:
    """The output of a call on this one graph, or its error."""
    [output] = attempt(lambda: model([graph]))
    return output


def then(output: OutputOrError, change: Callable[[Output], Output]) -> OutputOrError:
    """Apply ``change`` to an output. An error is returned as it is."""
    return output if isinstance(output, Exception) else change(output)


def is_sound(output: OutputOrError) -> TypeGuard[Output]:
    """Whether the call ran, and gave only finite numbers."""
    return not isinstance(output, Exception) and is_finite(output)


def error_of(finding: Finding) -> ModelError | None:
    """The model's own error, if that is what was found."""
    error = finding.actual if isinstance(finding, Comparison) else finding.error
    return error if isinstance(error, ModelError) else None
