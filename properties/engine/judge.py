"""Gives a verdict on what a law found, by telling a real difference from rounding.

A law's check gives a *finding* for each graph, most often two outputs that should be equal. Judging
it takes two steps. The *first look* passes a difference that is as small as rounding. A larger one
is a *suspect*, and gets *reruns* with the weights and features *jittered*: changed by about a
millionth. A fault comes out the same each time, while rounding comes out differently.

Throughout, ``terms`` is the most numbers that a sum over one graph may have, and so how far
rounding can pile up. ``model.epsilon`` is the machine epsilon of the model's coarsest floats.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnncheck.properties.engine.clock import overtime
from gnncheck.properties.engine.difference import (
    flattened,
    is_discrete,
    outputs_that_differ,
    residual,
    shapes_match,
    small_columns_that_differ,
)
from gnncheck.properties.engine.findings import Comparison, Finding, Observation, OutputOrError
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain, Setup, Untried
from gnncheck.properties.engine.outputs import is_finite, rows
from gnncheck.properties.engine.tolerance import (
    FAINT_GAP,
    PERSISTENCE,
    Tolerance,
    Verdict,
    jitter_size,
    magnitude,
    reordering_gap,
    rounding_of_constants,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: How many reruns decide a case.
RERUNS = 3
#: How many reruns a failure must survive to be reported.
CONFIRMING_RERUNS = 12


@dataclass(frozen=True)
class Case:
    """Graphs, and the copy of the model to run them on."""

    graphs: tuple[Graph, ...]
    setup: Setup

    @property
    def calls(self) -> int:
        """How many calls of the model are enough for most laws to check the case once."""
        return 2 * len(self.graphs) + 10


class JudgedFinding(NamedTuple):
    """A law's finding on one graph, with its verdict.

    Attributes:
        reason: why the verdict is not a plain pass or failure, or what was observed.
        gap: the largest difference over the largest output. It is infinite if none was measured.
    """

    verdict: Verdict
    finding: Finding
    reason: str = ""
    gap: float = np.inf

    @property
    def is_broken(self) -> bool:
        return self.verdict is Verdict.BROKEN


class Judge:
    """Judges the cases of one model, and keeps the copies of it that this needs."""

    def __init__(self, model: Model) -> None:
        self.original = model
        self._copies: dict[Setup, Model] = {}
        #: The cases that survived all their reruns. Shrinking starts by asking about one again.
        self._confirmed: dict[tuple[Law, Case], list[JudgedFinding]] = {}

    def model(self, setup: Setup) -> Model:
        """The copy with this setup, which all laws share."""
        if setup not in self._copies:
            self._copies[setup] = self.original.copy(setup)
        return self._copies[setup]

    def screen(self, law: Law, case: Case) -> list[JudgedFinding]:
        """Take a first look at each graph. A comparison that is BROKEN here is only a suspect."""
        return _first_looks(law, self.model(case.setup), case.graphs)

    def judge_case(self, law: Law, case: Case, reruns: int = RERUNS) -> list[JudgedFinding]:
        """Take a first look at each graph, and then rerun the suspects."""
        if reruns != CONFIRMING_RERUNS:
            return self._with_reruns(law, case, reruns)
        if (law, case) in self._confirmed:
            return self._confirmed[law, case]
        judged_findings = self._with_reruns(law, case, reruns)
        if any(judged.is_broken for judged in judged_findings):
            self._confirmed[law, case] = judged_findings
        return judged_findings

    def failure(
        self, law: Law, case: Case, reruns: int = CONFIRMING_RERUNS
    ) -> JudgedFinding | None:
        """The finding on the graph of this case that breaks the law by most, if any does."""
        broken = [judged for judged in self.judge_case(law, case, reruns) if judged.is_broken]
        return max(broken, key=lambda judged: judged.gap, default=None)

    def fails_without_shortcuts(self, law: Law, case: Case) -> bool:
        """Whether a case that breaks the law still does when the model's own framework runs it.

        A *shortcut* is a quicker stand-in for that framework, such as our interpreter for JAX.
        """
        if not self.original.takes_shortcuts:
            return True
        with self.original.without_shortcuts(), overtime(case.calls):
            judged_findings = _first_looks(law, self.original.copy(case.setup), case.graphs)
        return any(judged.is_broken for judged in judged_findings)

    def _with_reruns(self, law: Law, case: Case, reruns: int) -> list[JudgedFinding]:
        """The first look, with each suspect cleared as soon as one rerun does not repeat it."""
        model = self._model_for(law, case.setup)
        judged_findings = _first_looks(law, model, case.graphs)
        suspects: dict[int, Comparison] = {}  # By the place of the graph in the case.
        for place, judged in enumerate(judged_findings):
            if judged.is_broken and isinstance(judged.finding, Comparison):
                suspects[place] = judged.finding

        for seed in range(1, reruns + 1):
            if not suspects:
                break
            size = jitter_size(model.epsilon)
            graphs = [model.spec.schema.jitter(graph, seed, size) for graph in case.graphs]
            jittered = self._model_for(law, replace(case.setup, jitter_seed=seed))
            again = findings(law, jittered, graphs)
            for place, first in list(suspects.items()):
                if not _persists(law, first, again[place], model, terms_in(case.graphs)):
                    del suspects[place]
                    judged_findings[place] = _as_rounding(judged_findings[place], model)
        return judged_findings

    def _model_for(self, law: Law, setup: Setup) -> Model:
        """The shared copy with this setup, or a new one where sharing is wrong or wasteful."""
        needs_no_earlier_calls = law.draws is Draws.HISTORY
        # Few suspects survive to the late reruns, so those copies are not worth caching.
        is_late_rerun = setup.jitter_seed > RERUNS
        if needs_no_earlier_calls or is_late_rerun:
            return self.original.copy(setup)
        return self.model(setup)


def findings(law: Law, model: Model, graphs: Sequence[Graph]) -> Sequence[Finding]:
    """Run the law's check. If it lets an error of the model through, every graph is undecided."""
    try:
        return law.check(model, graphs)
    except (ModelError, OutsideDomain) as error:
        return [_undecided(error)] * len(graphs)


def terms_in(graphs: Sequence[Graph]) -> int:
    """The most numbers that a sum over one of the graphs may have."""
    return max(graph.num_nodes + graph.num_edges for graph in graphs)


def _undecided(error: ModelError | OutsideDomain) -> Observation:
    has_nothing_to_test = isinstance(error, OutsideDomain) and not isinstance(error, Untried)
    verdict = Verdict.VACUOUS if has_nothing_to_test else Verdict.UNSURE
    return Observation(verdict, str(error), error=error)


# The first look.


def _first_looks(law: Law, model: Model, graphs: Sequence[Graph]) -> list[JudgedFinding]:
    terms = terms_in(graphs)
    return [first_look(finding, model, terms) for finding in findings(law, model, graphs)]


def first_look(finding: Finding, model: Model, terms: int = 0) -> JudgedFinding:
    """The verdict before any rerun. ``terms`` is what :func:`terms_in` gives for the graphs."""
    if isinstance(finding, Observation):
        return JudgedFinding(finding.verdict, finding, finding.message)
    judged = _by_whole_outputs(finding, model, terms)
    passed_with_a_gap = not judged.is_broken and 0 < judged.gap < np.inf
    if passed_with_a_gap and small_columns_that_differ(finding, model):
        return JudgedFinding(Verdict.BROKEN, finding, gap=judged.gap)
    return judged


def _by_whole_outputs(finding: Comparison, model: Model, terms: int) -> JudgedFinding:
    """The first look at whole outputs. It can miss a fault in a column of very small values."""
    expected, actual = finding.expected, finding.actual
    if isinstance(expected, Exception):
        return first_look(_undecided(expected), model)
    if isinstance(actual, OutsideDomain):
        return first_look(_undecided(actual), model)
    if not any(part.values.size for part in expected.values()):
        return JudgedFinding(Verdict.VACUOUS, finding, "no output could be compared")
    if not is_finite(expected):
        return JudgedFinding(Verdict.UNSURE, finding, "an output was not finite")
    if isinstance(actual, Exception) or not shapes_match(expected, actual):
        return JudgedFinding(Verdict.BROKEN, finding)

    # Rounding can change an integer output, such as an argmax, by a whole step. So if there are
    # float outputs, the gap is measured on those alone. ``outputs_that_differ`` still finds a
    # changed integer. Its gap is then tiny, so the search wants it to recur on new features.
    float_paths = [path for path in expected if not is_discrete(path, model)]
    paths = float_paths or list(expected)
    wanted, found = flattened(expected, paths), flattened(actual, paths)  # [values]
    tolerance = Tolerance.of_floats(model.epsilon, finding.scale)
    gap = tolerance.gap(wanted, found)

    # A real difference can look small beside a larger output, or beside a large added constant.
    could_hide_a_fault = len(expected) > 1 or gap > terms * model.epsilon
    if could_hide_a_fault and outputs_that_differ(finding, model, terms):
        return JudgedFinding(Verdict.BROKEN, finding, gap=gap)
    if gap <= tolerance.rounding:
        return JudgedFinding(Verdict.HOLDS, finding, gap=gap)

    # Jitter does not reach a value that depends on no weight or feature. Its rounding would be the
    # same in every rerun, and be taken for a fault. So a gap of that size decides nothing.
    largest_on_the_probe = model.traits.typical
    scale = max(largest_on_the_probe, magnitude(wanted))
    of_constants = Tolerance(rounding_of_constants(model.epsilon), least_scale=scale)
    if of_constants.agree(wanted, found):
        reason = "the difference was as small as rounding"
        return JudgedFinding(Verdict.UNSURE, finding, reason, gap)
    return JudgedFinding(Verdict.BROKEN, finding, gap=gap)


# Reruns.


def _as_rounding(suspect: JudgedFinding, model: Model) -> JudgedFinding:
    """The verdict on a suspect that a rerun cleared. Large rounding may still hide a fault."""
    is_faint = suspect.gap <= max(FAINT_GAP, Tolerance.of_floats(model.epsilon).rounding)
    verdict = Verdict.HOLDS if is_faint else Verdict.UNSURE
    return JudgedFinding(verdict, suspect.finding, "the difference could not be told from rounding")


def _persists(law: Law, first: Comparison, again: Finding, model: Model, terms: int) -> bool:
    """Whether a rerun, which found ``again``, shows the same fault as the first look did."""
    if not isinstance(again, Comparison):
        return False
    before, after = residual(first), residual(again)  # [values]: actual minus expected
    if before is None or after is None:
        # An error, a NaN or a wrong shape persists if the rerun has one too.
        neither_is_measured = before is None and after is None
        return neither_is_measured and first_look(again, model).is_broken
    if before.shape != after.shape:
        return False

    if small_columns := small_columns_that_differ(first, model):
        if any(_stays_in_column(first, again, path, column) for path, column in small_columns):
            return True
        if not _by_whole_outputs(first, model, terms).is_broken:
            return False  # Only those columns had made it a suspect.
    if _stays(before, after):
        return True
    # The rounding of a large output must not drown the fault in a small one.
    for path in outputs_that_differ(first, model, terms):
        old, new = residual(first, [path]), residual(again, [path])
        if old is not None and new is not None and _stays(old, new):
            return True

    # An exact law makes the same call twice, so even a gap that keeps changing is a fault.
    if not law.exact:
        return False
    judged = first_look(again, model, terms)
    # On a GPU the order of a sum varies between equal calls, so a small gap is still rounding.
    least_gap = reordering_gap(model.epsilon) if model.traits.rounds_at_random else 0.0
    return judged.is_broken and judged.gap >= least_gap


def _stays(before: Array, after: Array) -> bool:
    """Whether a difference is nearly the same in the rerun."""
    size = np.abs(before).max()
    change = np.abs(after - before).max()
    return bool(size > PERSISTENCE * change)


def _stays_in_column(first: Comparison, again: Comparison, path: str, column: int) -> bool:
    """Whether the difference in one column of one output is nearly the same in the rerun."""

    def values(side: OutputOrError) -> Array:
        assert not isinstance(side, Exception)
        return rows(side[path])[:, column]  # [rows]

    # If jitter left the column unchanged, its rounding is unchanged too. Then a difference that
    # stays is no evidence of a fault.
    if np.array_equal(values(first.expected), values(again.expected)):
        return False
    before = values(first.actual) - values(first.expected)
    after = values(again.actual) - values(again.expected)
    return _stays(before, after)
