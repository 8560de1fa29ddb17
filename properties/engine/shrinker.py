"""Shrinks a case that breaks a law, and keeps the difference plain to see."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gnncheck.generators.spec.schema import Schema
from gnncheck.properties.engine.clock import OutOfTime, announce
from gnncheck.properties.engine.judge import CONFIRMING_RERUNS, RERUNS, Case, Judge
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.shrinking import (
    Graphs,
    Steps,
    attempts_taken,
    fewer_rows,
    graph_steps,
    shrink,
)

#: A difference stays at least this visible, if it was to begin with.
_VISIBLE_GAP = 1e-3


class Shrinker:
    """``admits`` says whether some graphs are a case for the law at all."""

    def __init__(
        self, judge: Judge, law: Law, schema: Schema, admits: Callable[[Graphs], bool]
    ) -> None:
        self._judge, self._law, self._admits = judge, law, admits
        self._steps = [
            _repairing(schema, each) for each in graph_steps(fewer_rows, schema.simplify)
        ]
        self._visible = 0.0

    def smallest(self, case: Case) -> Case:
        """If the budget runs out on the way, that is the case as it was found."""
        announce(f"{self._law.name}: shrinking")
        with suppress(OutOfTime):
            case = self._confirmed_smallest(case)
        return case

    def _confirmed_smallest(self, case: Case) -> Case:
        first = self._judge.failure(self._law, case)
        self._visible = min(first.gap if first else 0, _VISIBLE_GAP) / 2
        # A plain difference is seldom rounding, so at first only the last step is run again.
        is_plain = self._visible == _VISIBLE_GAP / 2
        for reruns in (0, RERUNS) if is_plain else (RERUNS,):
            best = self._shrink(self._on_given_weights(case), reruns)
            if (plainer := self._on_given_weights(best)) is not best:
                best = self._shrink(plainer, reruns)
            if self._shows(best, CONFIRMING_RERUNS):
                return best
        return case

    def _shows(self, case: Case, reruns: int) -> bool:
        if not self._admits(case.graphs):
            return False
        judged = self._judge.failure(self._law, case, reruns)
        return judged is not None and judged.gap >= self._visible

    def _shrink(self, start: Case, reruns: int) -> Case:
        graphs = shrink(
            start.graphs,
            lambda each: self._shows(Case(each, start.setup), reruns),
            self._steps,
            attempts=self._law.attempts,
            price=attempts_taken,
        )
        return Case(graphs, start.setup)

    def _on_given_weights(self, start: Case) -> Case:
        given = Case(start.graphs, replace(start.setup, perturbation_seed=0))
        return given if given.setup != start.setup and self._shows(given, RERUNS) else start


def _repairing(schema: Schema, steps: Steps[Graphs]) -> Steps[Graphs]:
    return lambda graphs: (tuple(map(schema.repair, each)) for each in steps(graphs))
