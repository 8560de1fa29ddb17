"""A law is a small value: a name, a statement, what it draws and what it compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from gnncheck.properties.engine.outputs import Output, is_finite
from gnncheck.properties.engine.subject import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import Verdict as Verdict
from gnncheck.reference.graphs.graph import Array, Graph

#: Arrays that carry a case's random choices. They survive deletions, so a case can be reduced.
RANK, SEED = "_rank", "_seed"


Answer: TypeAlias = Output | ModelError | OutsideDomain


class Comparison(NamedTuple):
    """Two answers that should agree up to rounding, and what was done between them."""

    expected: Answer
    actual: Answer
    change: Callable[[], str] = str


class Observation(NamedTuple):
    """A verdict that needs no tolerance. ``nodes`` are those at fault."""

    verdict: Verdict
    message: str = ""
    nodes: Sequence[int] = ()
    error: ModelError | None = None


Finding: TypeAlias = Comparison | Observation
HOLDS, VACUOUS = Observation(Verdict.HOLDS), Observation(Verdict.VACUOUS)


class Draws(Enum):
    """Which graphs a law's check is given at once."""

    ONE = auto()
    POOL = auto()  # One, or many to save calls once `batching` is known to hold.
    ANY_POOL = auto()  # The same, for a check that is sound even where `batching` fails.
    BATCH = auto()
    HISTORY = auto()  # Graphs for calls one after another.


@dataclass(frozen=True, kw_only=True)
class Law:
    """
    Attributes:
        check: gives one finding for each graph.
        cause: the usual reason for a failure.
        labels: what to call the two sides of a comparison.
        precise: judge in float64 and with perturbed weights too, not on the model as given.
        needs: keys of ``Subject.lacks``. The law is skipped for a model that lacks one.
        default: whether it is checked unasked.
        repeatable: whether it presumes that equal calls give equal answers.
        traceable: whether its check, run on what submodules take and give, shows the one at fault.
        cases: how many decisive cases make a pass.
    """

    name: str
    statement: str
    check: Callable[[Model, Sequence[Graph]], Sequence[Finding]]
    cause: str = ""
    labels: tuple[str, str] = ("expected", "actual")
    draws: Draws = Draws.ONE
    precise: bool = True
    needs: tuple[str, ...] = ()
    default: bool = True
    repeatable: bool = True
    traceable: bool = True
    cases: int = 100


def attempt(call: Callable[[], list[Output]], count: int = 1) -> Sequence[Answer]:
    """The outputs of a call on ``count`` graphs, or its error once for each."""
    try:
        return call()
    except (ModelError, OutsideDomain) as error:
        return [error] * count


def is_sound(answer: Answer) -> TypeGuard[Output]:
    return not isinstance(answer, Exception) and is_finite(answer)


def with_choices(graph: Graph, rng: np.random.Generator) -> Graph:
    """Attach the random choices that laws make about this graph."""
    graph = graph.with_node(**{RANK: rng.permutation(graph.num_nodes)})
    graph = graph.with_edge(**{RANK: rng.permutation(graph.num_edges)})
    return graph.with_whole(**{SEED: rng.integers(2**31)})


def shuffled(rank: Array) -> Array:
    """The order that ``rank`` stands for, which is never the identity on two or more items."""
    order = np.argsort(rank)
    return order[::-1] if (order[1:] > order[:-1]).all() else order


def rng_for(graph: Graph) -> np.random.Generator:
    """A generator that gives the same numbers whenever this case is reduced or replayed."""
    return np.random.default_rng(int(graph.whole[SEED]))
