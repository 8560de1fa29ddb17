"""Turns a case that breaks a law into the smallest one that still plainly does.

The steps that make graphs smaller are in ``shrinking.py``. This file decides which of them to
keep: the graphs must stay valid inputs, and the difference must not fade into rounding. It also
goes back to the model's own weights, if a fault found under perturbed ones shows there too.

A *rerun* tries a case again with jitter, which changes rounding but leaves a real fault as it is.
More reruns are surer, and slower.
"""

from collections.abc import Callable, Iterator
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
from gnncheck.properties.engine.tolerance import VISIBLE_GAP


class Shrinker:
    """Shrinks the cases of one law.

    Args:
        schema: says what a graph must carry, and repairs one from which a step took too much.
        admits: says whether some graphs are a case for the law at all.
    """

    def __init__(
        self, judge: Judge, law: Law, schema: Schema, admits: Callable[[Graphs], bool]
    ) -> None:
        self._judge = judge
        self._law = law
        self._admits = admits
        kinds_of_step = graph_steps(fewer_rows, schema.simplify)
        self._steps = [_with_repair(schema, steps) for steps in kinds_of_step]
        #: A smaller case counts only if its outputs still differ by this much.
        self._least_gap = 0.0

    def smallest(self, case: Case) -> Case:
        """The smallest failing case found. If time runs out, that is ``case`` itself."""
        announce(f"{self._law.name}: shrinking")
        try:
            return self._confirmed_smallest(case)
        except OutOfTime:
            return case

    def _confirmed_smallest(self, case: Case) -> Case:
        """Set ``_least_gap`` and shrink. If no result survives its reruns, give ``case`` back."""
        failure = self._judge.failure(self._law, case)
        gap = 0.0 if failure is None else failure.gap
        # A smaller case must keep half of the gap. Of a large gap, half of VISIBLE_GAP will do.
        self._least_gap = min(gap, VISIBLE_GAP) / 2

        # A visible gap is seldom rounding, so it is worth trying the steps without reruns first.
        reruns_to_try = [0, RERUNS] if gap >= VISIBLE_GAP else [RERUNS]
        for reruns in reruns_to_try:
            best = self._shrink(self._on_given_weights(case, reruns), reruns)
            # The given weights may show the fault on the small case, though not on the large one.
            unperturbed = self._on_given_weights(best, reruns)
            if unperturbed is not best:
                best = self._shrink(unperturbed, reruns)
            if self._shows_fault(best, CONFIRMING_RERUNS):
                return best
        return case

    def _shrink(self, start: Case, reruns: int) -> Case:
        def still_fails(graphs: Graphs) -> bool:
            return self._shows_fault(Case(graphs, start.setup), reruns)

        attempts = self._law.attempts  # A try on large graphs counts as several attempts.
        graphs = shrink(
            start.graphs, still_fails, self._steps, attempts=attempts, price=attempts_taken
        )
        return Case(graphs, start.setup)

    def _shows_fault(self, case: Case, reruns: int) -> bool:
        if not self._admits(case.graphs):
            return False
        failure = self._judge.failure(self._law, case, reruns)
        return failure is not None and failure.gap >= self._least_gap

    def _on_given_weights(self, case: Case, reruns: int) -> Case:
        """The case without noise on the weights, if it fails so too. Otherwise the case itself."""
        if case.setup.perturbation_seed == 0:
            return case
        unperturbed = Case(case.graphs, replace(case.setup, perturbation_seed=0))
        return unperturbed if self._shows_fault(unperturbed, reruns) else case


def _with_repair(schema: Schema, steps: Steps[Graphs]) -> Steps[Graphs]:
    def repaired_steps(graphs: Graphs) -> Iterator[Graphs]:
        for smaller in steps(graphs):
            yield tuple(schema.repair(graph) for graph in smaller)

    return repaired_steps
