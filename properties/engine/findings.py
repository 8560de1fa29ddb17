"""What a law's check reports about one graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, is_finite
from gnncheck.properties.engine.tolerance import Verdict

OutputOrError: TypeAlias = Output | ModelError | OutsideDomain


class Comparison(NamedTuple):
    """Two answers that should agree up to rounding.

    Attributes:
        change: says what was done between them.
        scale: the size of the numbers that they were worked out from, if they may be far smaller.
        advice: a difference may be intended, so it is advice even where the law is required.
    """

    expected: OutputOrError
    actual: OutputOrError
    change: Callable[[], str] = str
    scale: float = 0.0
    advice: bool = False


class Curve(NamedTuple):
    """How ``y`` went as ``x`` changed, as points in order, and the ``x`` to look at."""

    x: str
    y: str
    points: Sequence[tuple[float, float]]
    marked: float


class Observation(NamedTuple):
    """A verdict that needs no tolerance.

    Attributes:
        nodes, names: the nodes at fault, and the weights, inputs or outputs.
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
HOLDS, VACUOUS = Observation(Verdict.HOLDS), Observation(Verdict.VACUOUS)


def attempt(call: Callable[[], list[Output]], count: int = 1) -> Sequence[OutputOrError]:
    """The outputs of a call on ``count`` graphs, or its error once for each."""
    try:
        return call()
    except (ModelError, OutsideDomain) as error:
        return [error] * count


def then(answer: OutputOrError, change: Callable[[Output], Output]) -> OutputOrError:
    """The changed output, or the error as it is."""
    return answer if isinstance(answer, Exception) else change(answer)


def is_sound(answer: OutputOrError) -> TypeGuard[Output]:
    return not isinstance(answer, Exception) and is_finite(answer)


def error_of(finding: Finding) -> ModelError | None:
    """The model's own error, if that is what was found."""
    error = finding.actual if isinstance(finding, Comparison) else finding.error
    return error if isinstance(error, ModelError) else None
