"""Tells a real difference from rounding.

A small residual passes. A larger one is measured again with the weights and features scaled by
a millionth: a fault persists, while rounding changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnncheck.properties.engine.law import Comparison, Draws, Finding, Law, Observation, Verdict
from gnncheck.properties.engine.outputs import Output, magnitude
from gnncheck.properties.engine.subject import Model, ModelError, OutsideDomain, Setup, Subject
from gnncheck.reference.graphs.graph import Array, Graph

#: Reruns that decide a case, and reruns that a failure must survive to be reported.
RERUNS, CONFIRMING_RERUNS = 3, 12
_PERSISTENCE = 10
#: A gap below this, if it proves to be rounding, leaves no room for a fault that matters.
FAINT = 1e-6
_FLOAT64, _FLOAT32 = (float(np.finfo(kind).eps) for kind in (np.float64, np.float32))


def tolerance(epsilon: float) -> float:
    """The share of the largest output that counts as agreement at this machine epsilon."""
    return 1e-10 if epsilon <= _FLOAT64 else 1e-5 if epsilon <= _FLOAT32 else 4 * epsilon


def jitter_size(epsilon: float) -> float:
    """A relative change that is small, yet changes how floats of this epsilon round."""
    return max(1e-6, 2 * epsilon)


@dataclass(frozen=True)
class Case:
    graphs: tuple[Graph, ...]
    setup: Setup


class Ruling(NamedTuple):
    """The verdict on one graph of a case. ``gap`` is the residual over the largest output."""

    verdict: Verdict
    finding: Finding
    reason: str = ""
    gap: float = np.inf


class Judge:
    """Rules on the cases of one subject, and keeps the copies of the model that this needs."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._models: dict[Setup, Model] = {}

    def model(self, setup: Setup) -> Model:
        if setup not in self._models:
            self._models[setup] = self.subject.instance(setup)
        return self._models[setup]

    def screen(self, law: Law, case: Case) -> list[Ruling]:
        """One run, on a shared copy. A comparison that is BROKEN here is only a suspect."""
        model = self.model(case.setup)
        return [_first_look(finding, model) for finding in findings(law, model, case.graphs)]

    def rule(self, law: Law, case: Case, reruns: int = RERUNS) -> list[Ruling]:
        """The full rule, for each graph of the case."""
        model = self._clean_model(law, case.setup)
        rulings = [_first_look(finding, model) for finding in findings(law, model, case.graphs)]
        suspects = {
            place: ruling.finding
            for place, ruling in enumerate(rulings)
            if ruling.verdict is Verdict.BROKEN and isinstance(ruling.finding, Comparison)
        }
        size = jitter_size(model.epsilon)
        for jitter in range(1, reruns + 1):
            if not suspects:
                break
            graphs = [self.subject.schema.jitter(graph, jitter, size) for graph in case.graphs]
            again = findings(
                law, self._clean_model(law, replace(case.setup, jitter=jitter)), graphs
            )
            for place, first in list(suspects.items()):
                if not self._persists(law, first, again[place], model):
                    del suspects[place]
                    reason = "the difference could not be told from rounding"
                    verdict = Verdict.HOLDS if rulings[place].gap < FAINT else Verdict.UNSURE
                    rulings[place] = Ruling(verdict, first, reason)
        return rulings

    def _clean_model(self, law: Law, setup: Setup) -> Model:
        # Few reruns get this far, so their copies are not worth the memory.
        if law.draws is Draws.HISTORY or setup.jitter > RERUNS:
            return self.subject.instance(setup)
        return self.model(setup)

    def _persists(self, law: Law, first: Comparison, again: Finding, model: Model) -> bool:
        if not isinstance(again, Comparison):
            return False
        before, after = residual(first), residual(again)
        if before is None or after is None:
            return before is after and _first_look(again, model).verdict is Verdict.BROKEN
        if before.shape != after.shape:
            return False
        if np.abs(before).max() > _PERSISTENCE * np.abs(after - before).max():
            return True
        # Equal calls round alike on a CPU, so a gap that keeps changing is randomness that no
        # seed reaches.
        exact = law.name == "deterministic" and not self.subject.rounds_at_random
        return exact and _first_look(again, model).verdict is Verdict.BROKEN


def findings(law: Law, model: Model, graphs: Sequence[Graph]) -> Sequence[Finding]:
    """Run the law's check. A call that it could not do without leaves the case undecided."""
    try:
        return law.check(model, graphs)
    except (ModelError, OutsideDomain) as error:
        return [_undecided(error)] * len(graphs)


def _undecided(error: Exception) -> Observation:
    verdict = Verdict.VACUOUS if isinstance(error, OutsideDomain) else Verdict.UNSURE
    return Observation(verdict, str(error))


def _flat(output: Output, paths: Output) -> Array:
    arrays = [output[path].values.ravel() for path in paths]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def residual(comparison: Comparison) -> Array | None:
    """Actual minus expected, or None if one raised, is not finite or has another shape."""
    expected, actual, _ = comparison
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return None
    for path, part in expected.items():
        if path not in actual or actual[path].values.shape != part.values.shape:
            return None
    difference: Array = _flat(actual, expected) - _flat(expected, expected)
    return difference if np.isfinite(difference).all() else None


def _first_look(finding: Finding, model: Model) -> Ruling:
    if isinstance(finding, Observation):
        return Ruling(finding.verdict, finding, finding.message)
    expected, actual, _ = finding
    if isinstance(expected, Exception):
        return _first_look(_undecided(expected), model)
    if isinstance(actual, OutsideDomain):
        return _first_look(_undecided(actual), model)
    if not any(part.values.size for part in expected.values()):
        return Ruling(Verdict.VACUOUS, finding, "no output could be compared")
    sizes = np.abs(_flat(expected, expected))
    if not sizes.max() < np.inf:
        return Ruling(Verdict.UNSURE, finding, "an output was not finite")
    difference = residual(finding)
    if difference is None:
        return Ruling(Verdict.BROKEN, finding)
    worst, allowed = float(np.abs(difference).max()), tolerance(model.epsilon)
    if not worst:
        return Ruling(Verdict.HOLDS, finding)
    largest = max(magnitude(sizes), float(sizes[difference != 0].max()))
    if worst <= allowed * largest:
        return Ruling(Verdict.HOLDS, finding)
    # Rounding in a part that no weight or feature feeds would survive the reruns.
    if worst <= min(1000 * model.epsilon, 10 * allowed) * max(model.subject.typical, largest):
        return Ruling(Verdict.UNSURE, finding, "the difference was as small as rounding")
    return Ruling(Verdict.BROKEN, finding, gap=worst / (largest or worst))
