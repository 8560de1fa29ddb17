"""Describes a law: a statement that should hold of any model, with the check that tries it.

A ``Law`` is a plain value. Its fields say all that is special about it, such as which graphs it
needs and when it applies, so that the engine can search any law without knowing its name.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from numpy.random import Generator

from gnncheck.properties.engine.assertions import Assertion, OutputsAgree
from gnncheck.properties.engine.failure import Culprit, Failure
from gnncheck.properties.engine.findings import Finding
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.reference.graphs.graph import Graph

#: Gives the reason why a law does not apply to a model, or None if nothing is lacking.
Need: TypeAlias = Callable[[Model], str | None]
#: Gives what a script should assert to show a failure, or None if no script can show it.
Reproduction: TypeAlias = Callable[[Failure], Assertion | Sequence[str] | None]
CaseMaker: TypeAlias = Callable[[Model, Generator, Sequence[Graph]], Iterable[Sequence[Graph]]]


class Draws(Enum):
    """Which graphs a law's check is given at once."""

    ONE = auto()
    POOL = auto()  # Many, to save calls, if they are known not to affect each other. Or else one.
    ANY_POOL = auto()  # Many, to save calls, even if they affect each other.
    BATCH = auto()  # Two or more that fit one call.
    HISTORY = auto()  # Graphs for calls one after another.


class Change(NamedTuple):
    """What a law does to a call that should leave each graph's output as it was.

    Attributes:
        rearrange: puts the rows of a graph in another order.
        seed: the global generators get another seed.
        mates: other graphs share the call.
        history: other calls came before it.
    """

    rearrange: Callable[[Graph], Graph] | None = None
    seed: bool = False
    mates: bool = False
    history: bool = False

    def needs_many_calls(self, model: Model) -> bool:
        """Whether the model may show this change only once in many calls.

        A random choice may seldom matter, and state may build up slowly.
        """
        may_be_rare = self.seed and model.traits.draws_at_random
        may_be_slow = self.history and model.traits.changes_itself
        return may_be_rare or may_be_slow


class Remedy(NamedTuple):
    """Keeps a law's failure from spilling into the other laws.

    Attributes:
        change: gives the setup that the other laws then run under.
        otherwise: why outputs cannot be compared, if the law fails under that setup too.
    """

    change: Callable[[Setup], Setup]
    otherwise: str


@dataclass(frozen=True, kw_only=True)
class Law:
    """A statement about a model, with the check that tries it on some graphs.

    Attributes:
        check: ``check(model, graphs)`` gives one finding for each graph.
        cause: the usual reason for a failure.
        labels: what to call the two sides of a comparison.
        change: says what the check does between its two calls. With that, the engine can try
            several laws at once, by making all their changes in one second call.
        draws: which graphs the check is given at once.
        own_cases: replaces the corpus. ``own_cases(model, rng, given)`` makes the graphs of each
            case, smallest first. They need not fit one call. If graphs are ``given``, it makes
            its cases from those alone.
        needs: functions of the model. If one of them gives a reason, the law is skipped.
        default: whether it is checked unasked, or a function of the model that says so.
        required: whether a failure is a fault, or a function of the model that says so. If not,
            and it was not asked for by name, it is searched briefly and a failure is advice.
        excuse: gives a reason, if there is one, why the user's own calls would never show a
            failure. For ``edge_order``, say, the user's edges may always be sorted. A failure is
            then advice, unless the law was asked for by name.
        otherwise: a law of the same name that takes its place, if only that one applies.
        also: laws of the same name that must hold too. One that cannot be tried is left out.
        presumes: for a law in ``also``. It is left out if one of these laws fails, since it would
            fail for the same reason.
        further: laws of the same name that are searched briefly once this one holds, for advice.
        not_tried: gives lines for the report about what this law leaves out for a model.
        mode: changes the setup that it runs under, such as to training mode.
        precise: True for a law that looks for small differences between outputs. It runs in
            float64, and with noise on the weights too. False for a law that looks for errors and
            NaN. That runs on the model just as it was given, and also gets huge features.
        repeatable: the check presumes that equal calls give equal outputs.
        exact: the check makes the same call twice. For other laws, a difference that changes from
            rerun to rerun is forgiven as rounding. Here it is a fault, as equal calls round alike.
        rests_on_spec: a misread argument could break the law, so a failure is inconclusive while
            a guess about an argument is in doubt.
        must_run: the law is about errors. An error on a large graph leaves it inconclusive,
            unless the error is a deliberate limit on size.
        thorough: search all the graphs that the profile gives. If False, the search is *brief*, and
            takes only a few. This field is unrelated to the profile that is called "thorough".
        cases: how many decisive cases make a pass. The quick profile asks for at most 10.
        remark: says what a pass shows of this model.
        attempts: how many smaller cases to try when shrinking a counterexample.
        remedy: see ``Remedy``.
        allows_pooling: once it passes, other laws may put many graphs into one call.
        culprit: places a failure in the model's code.
        reproduction: gives an ``Assertion``, or lines of plain torch, for a script that raises as
            long as the model has the fault. The script is tried, and is shown only if it raises.
            By default it repeats a ``Comparison``.
    """

    name: str
    statement: str
    check: Callable[[Model, Sequence[Graph]], Sequence[Finding]]
    cause: str = ""
    labels: tuple[str, str] = ("expected", "actual")
    change: Change | None = None
    draws: Draws = Draws.ONE
    own_cases: CaseMaker | None = None
    needs: tuple[Need, ...] = ()
    default: bool | Callable[[Model], bool] = True
    required: bool | Callable[[Model], bool] = True
    excuse: Need = lambda model: None
    otherwise: "Law | None" = None
    also: tuple["Law", ...] = ()
    presumes: tuple["Law", ...] = ()
    further: tuple["Law", ...] = ()
    not_tried: Callable[[Model], Sequence[str]] = lambda model: ()
    mode: Callable[[Setup], Setup] = lambda setup: setup
    precise: bool = True
    repeatable: bool = True
    exact: bool = False
    rests_on_spec: bool = True
    must_run: bool = False
    thorough: bool = True
    cases: int = 30
    remark: Callable[[Model], str] | None = None
    attempts: int = 1500
    remedy: Remedy | None = None
    allows_pooling: bool = False
    culprit: Callable[[Failure], Culprit] | None = lambda failure: failure.first_to_disagree()
    reproduction: Reproduction | None = lambda failure: OutputsAgree()

    def __hash__(self) -> int:
        return hash(self.name)  # Laws are looked up for each graph, and hashing all fields is slow.

    @property
    def runs_as_given(self) -> bool:
        """Whether it runs on the model's own weights and dtype alone: see ``precise``."""
        return not self.precise

    def as_it_applies_to(self, model: Model) -> "Law":
        """This law, or its ``otherwise`` if only that one applies to the model."""
        if self.otherwise is not None and self.lacking(model) and not self.otherwise.lacking(model):
            return self.otherwise
        return self

    def is_default_for(self, model: Model) -> bool:
        return self.default(model) if callable(self.default) else self.default

    def is_required_of(self, model: Model) -> bool:
        return self.required(model) if callable(self.required) else self.required

    def lacking(self, model: Model) -> str | None:
        """Why it does not apply to this model, if it does not."""
        if self.name in model.traits.unserved:  # The model's framework cannot support the law.
            return model.traits.unserved[self.name]
        for need in self.needs:
            if reason := need(model):
                return reason
        return None
