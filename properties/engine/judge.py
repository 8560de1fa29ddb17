"""Tells a real difference from rounding.

A small residual passes. A larger one is measured again with the weights and features scaled by
a millionth: a fault persists, while rounding changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.properties.engine.clock import overtime
from gnncheck.properties.engine.findings import Comparison, Finding, Observation
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain, Setup
from gnncheck.properties.engine.outputs import Output, is_finite, rows
from gnncheck.properties.engine.scales import is_off_scale, small_columns_off, unfed_rounding
from gnncheck.properties.engine.tolerance import Tolerance, Verdict, jitter_size, magnitude
from gnncheck.reference.graphs.graph import Array, Graph

#: Reruns that decide a case, and reruns that a failure must survive to be reported.
RERUNS, CONFIRMING_RERUNS = 3, 12
_PERSISTENCE = 10
#: A gap below this, if it proves to be rounding, leaves no room for a fault that matters.
FAINT = 1e-6


@dataclass(frozen=True)
class Case:
    """Graphs, and the copy of the model to run them on."""

    graphs: tuple[Graph, ...]
    setup: Setup

    @property
    def calls(self) -> int:
        """Enough for most laws to look at it once."""
        return 2 * len(self.graphs) + 10


class JudgedFinding(NamedTuple):
    """The verdict on one graph of a case. ``gap`` is the residual over the largest output."""

    verdict: Verdict
    finding: Finding
    reason: str = ""
    gap: float = np.inf


class Judge:
    """Rules on the cases of one model, and keeps the copies of it that this needs."""

    def __init__(self, model: Model) -> None:
        self.original = model
        self._copies: dict[Setup, Model] = {}
        #: The last case to be confirmed, about which shrinking will ask again.
        self._confirmed: dict[tuple[Law, Case], list[JudgedFinding]] = {}

    def model(self, setup: Setup) -> Model:
        if setup not in self._copies:
            self._copies[setup] = self.original.copy(setup)
        return self._copies[setup]

    def screen(self, law: Law, case: Case) -> list[JudgedFinding]:
        """One run, on a shared copy. A comparison that is BROKEN here is only a suspect."""
        return _first_looks(law, self.model(case.setup), case.graphs)

    def judge_case(self, law: Law, case: Case, reruns: int = RERUNS) -> list[JudgedFinding]:
        """The full rule, for each graph of the case."""
        if reruns != CONFIRMING_RERUNS:
            return self._judge_case(law, case, reruns)
        if (law, case) not in self._confirmed:
            self._confirmed = {(law, case): self._judge_case(law, case, reruns)}
        return self._confirmed[law, case]

    def _judge_case(self, law: Law, case: Case, reruns: int) -> list[JudgedFinding]:
        model = self._clean_model(law, case.setup)
        judged_findings = _first_looks(law, model, case.graphs)
        suspects = {
            place: judged.finding
            for place, judged in enumerate(judged_findings)
            if judged.verdict is Verdict.BROKEN and isinstance(judged.finding, Comparison)
        }
        size, rounding = jitter_size(model.epsilon), Tolerance.of_floats(model.epsilon).rounding
        for seed in range(1, reruns + 1):
            if not suspects:
                break
            graphs = [model.spec.schema.jitter(graph, seed, size) for graph in case.graphs]
            jittered = self._clean_model(law, replace(case.setup, jitter_seed=seed))
            again = findings(law, jittered, graphs)
            for place, first in list(suspects.items()):
                if not _persists(law, first, again[place], model, terms_in(case.graphs)):
                    del suspects[place]
                    reason = "the difference could not be told from rounding"
                    is_faint = judged_findings[place].gap <= max(FAINT, rounding)
                    verdict = Verdict.HOLDS if is_faint else Verdict.UNSURE
                    judged_findings[place] = JudgedFinding(verdict, first, reason)
        return judged_findings

    def failure(
        self, law: Law, case: Case, reruns: int = CONFIRMING_RERUNS
    ) -> JudgedFinding | None:
        """The judged finding of the graph of this case that breaks the law by most, if any does."""
        broken = [r for r in self.judge_case(law, case, reruns) if r.verdict is Verdict.BROKEN]
        return max(broken, key=lambda judged: judged.gap, default=None)

    def fails_without_shortcuts(self, law: Law, case: Case) -> bool:
        """Whether a case that breaks the law still does when the model's own framework runs it."""
        if not self.original.takes_shortcuts:
            return True
        with self.original.without_shortcuts(), overtime(case.calls):
            judged_findings = _first_looks(law, self.original.copy(case.setup), case.graphs)
        return any(judged.verdict is Verdict.BROKEN for judged in judged_findings)

    def _clean_model(self, law: Law, setup: Setup) -> Model:
        # Few reruns get this far, so their copies are not worth the memory.
        if law.draws is Draws.HISTORY or setup.jitter_seed > RERUNS:
            return self.original.copy(setup)
        return self.model(setup)


def findings(law: Law, model: Model, graphs: Sequence[Graph]) -> Sequence[Finding]:
    """Run the law's check. A call that it could not do without leaves the case undecided."""
    try:
        return law.check(model, graphs)
    except (ModelError, OutsideDomain) as error:
        return [_undecided(error)] * len(graphs)


def _first_looks(law: Law, model: Model, graphs: Sequence[Graph]) -> list[JudgedFinding]:
    terms = terms_in(graphs)
    return [first_look(finding, model, terms) for finding in findings(law, model, graphs)]


def terms_in(graphs: Sequence[Graph]) -> int:
    """The most numbers that a sum over one of the graphs may have."""
    return max(graph.num_nodes + graph.num_edges for graph in graphs)


def _undecided(error: ModelError | OutsideDomain) -> Observation:
    verdict = Verdict.VACUOUS if isinstance(error, OutsideDomain) else Verdict.UNSURE
    return Observation(verdict, str(error), error=error)


def _persists(law: Law, first: Comparison, again: Finding, model: Model, terms: int) -> bool:
    if not isinstance(again, Comparison):
        return False
    before, after = residual(first), residual(again)
    if before is None or after is None:
        return before is after and first_look(again, model).verdict is Verdict.BROKEN
    if before.shape != after.shape:
        return False
    if columns := off_columns(first, model):
        if any(_stays_in(column, first, again) for column in columns):
            return True
        if _by_whole_outputs(first, model, terms).verdict is not Verdict.BROKEN:
            return False
    if _stays(before, after):
        return True
    # The rounding of a large output must not drown the fault in a small one.
    for path in off_scale(first, model, terms):
        old, new = residual(first, [path]), residual(again, [path])
        if old is not None and new is not None and _stays(old, new):
            return True
    if not law.exact:
        return False
    judged = first_look(again, model, terms)
    # Sums in another order change the last digits, and never the first quarter of them.
    least_gap = model.epsilon**0.25 if model.traits.rounds_at_random else 0.0
    return judged.verdict is Verdict.BROKEN and judged.gap >= least_gap


def _stays(before: Array, after: Array) -> bool:
    return bool(np.abs(before).max() > _PERSISTENCE * np.abs(after - before).max())


def _stays_in(column: tuple[str, int], first: Comparison, again: Comparison) -> bool:
    path, place = column
    sides: list[Any] = [first.expected, first.actual, again.expected, again.actual]
    expected, actual, new_expected, new_actual = (rows(side[path])[:, place] for side in sides)
    # What no weight or feature feeds keeps its rounding too, and may be nothing but rounding.
    is_fed = not np.array_equal(expected, new_expected)
    return is_fed and _stays(actual - expected, new_actual - new_expected)


def _flat(output: Output, paths: Collection[str]) -> Array:
    arrays = [output[path].values.ravel() for path in paths]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _line_up(expected: Output, actual: Output) -> bool:
    shapes = {path: part.values.shape for path, part in actual.items()}
    return all(shapes.get(path) == part.values.shape for path, part in expected.items())


def residual(comparison: Comparison, paths: Collection[str] = ()) -> Array | None:
    """Actual minus expected, or None if one raised, is not finite or has another shape."""
    expected, actual = comparison.expected, comparison.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return None
    if not _line_up(expected, actual):
        return None
    difference: Array = _flat(actual, paths or expected) - _flat(expected, paths or expected)
    return difference if np.isfinite(difference).all() else None


def first_look(finding: Finding, model: Model, terms: int = 0) -> JudgedFinding:
    """The verdict before any rerun."""
    judged = _by_whole_outputs(finding, model, terms)
    if judged.verdict is Verdict.BROKEN or not isinstance(finding, Comparison):
        return judged
    if 0 < judged.gap < np.inf and off_columns(finding, model):
        return JudgedFinding(Verdict.BROKEN, finding, gap=judged.gap)
    return judged


def _by_whole_outputs(finding: Finding, model: Model, terms: int) -> JudgedFinding:
    if isinstance(finding, Observation):
        return JudgedFinding(finding.verdict, finding, finding.message)
    expected, actual = finding.expected, finding.actual
    if isinstance(expected, Exception):
        return first_look(_undecided(expected), model)
    if isinstance(actual, OutsideDomain):
        return first_look(_undecided(actual), model)
    if not any(part.values.size for part in expected.values()):
        return JudgedFinding(Verdict.VACUOUS, finding, "no output could be compared")
    if not is_finite(expected):
        return JudgedFinding(Verdict.UNSURE, finding, "an output was not finite")
    if isinstance(actual, Exception) or not _line_up(expected, actual):
        return JudgedFinding(Verdict.BROKEN, finding)
    # Rounding can tip a whole number over. So beside floats it adds nothing to the gap, and
    # counts as a faint failure, which must recur on other features.
    paths = [path for path in expected if not _is_discrete(path, model)] or list(expected)
    wanted, found = _flat(expected, paths), _flat(actual, paths)
    tolerance = Tolerance.of_floats(model.epsilon, finding.scale)
    gap = tolerance.gap(wanted, found)
    could_hide = len(expected) > 1 or gap > terms * model.epsilon
    if could_hide and off_scale(finding, model, terms):
        return JudgedFinding(Verdict.BROKEN, finding, gap=gap)
    if gap <= tolerance.rounding:
        return JudgedFinding(Verdict.HOLDS, finding, gap=gap)
    scale = max(model.traits.typical, magnitude(wanted))
    if Tolerance(unfed_rounding(model.epsilon), least_scale=scale).agree(wanted, found):
        return JudgedFinding(
            Verdict.UNSURE, finding, "the difference was as small as rounding", gap
        )
    return JudgedFinding(Verdict.BROKEN, finding, gap=gap)


def off_scale(comparison: Comparison, model: Model, terms: int = 0) -> list[str]:
    """The model's own outputs that differ, each measured by its own scale."""
    expected, actual = comparison.expected, comparison.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception) or comparison.scale:
        return []
    if not _line_up(expected, actual):
        return []
    # An output that is zero but for rounding, such as a net force, has no scale of its own.
    noise = Tolerance.of_floats(model.epsilon).rounding * min(model.traits.typical, 1)
    return [
        path
        for path, usual in model.traits.scales.items()
        if path in expected
        and (usual.size > noise or _is_discrete(path, model))
        and is_off_scale(expected[path], actual[path], usual, model.epsilon, terms)
        and not _swaps_ties(path, expected, actual, model)
    ]


def off_columns(comparison: Comparison, model: Model) -> list[tuple[str, int]]:
    """The small columns of the model's own outputs that differ, each by its path and place."""
    expected, actual = comparison.expected, comparison.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception) or comparison.scale:
        return []
    if not any(usual.small_columns for usual in model.traits.scales.values()):
        return []
    if not _line_up(expected, actual):
        return []
    return [
        (path, place)
        for path, usual in model.traits.scales.items()
        if path in expected and not _is_discrete(path, model)
        for place in small_columns_off(expected[path], actual[path], usual)
    ]


def _is_discrete(path: str, model: Model) -> bool:
    return path in model.spec.outputs and model.spec.outputs[path].is_discrete


def _swaps_ties(path: str, expected: Output, actual: Output, model: Model) -> bool:
    """Whether whole numbers only changed places, among rows that no float output tells apart.

    Either of two tied nodes may be the one that is kept or ranked first.
    """
    if not _is_discrete(path, model):
        return False
    floats = [each for each in expected if not _is_discrete(each, model)]
    before, after = rows(expected[path]), rows(actual[path])
    if not floats or not np.array_equal(np.sort(before, axis=0), np.sort(after, axis=0)):
        return False
    moved = (before != after).any(axis=1)
    alike = [rows(expected[p])[moved] for p in floats if expected[p].level == expected[path].level]
    if not moved.any():
        return True
    if not alike:  # Nothing shows a tie. If it is one, it will not recur on other features.
        return False
    told_apart = np.unique(np.hstack(alike).astype(np.float16), axis=0)
    return bool(len(told_apart) < moved.sum())
