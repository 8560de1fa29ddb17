"""What a student's layer is matched with: the trails of the solution and of its known mistakes.

A *trail* lists some calls of a layer: the values in its weights, and the outputs and gradients that
they gave. An equal layer that repeats those calls finds, for each of its own numbers, the one with
the same gradient. A trail's *unknowns* are the numbers that it tells apart.

The *key* holds a task's solution, and a *variant* is one way to call its constructor. Trails are
kept among the key's *facts*: plain data that is worked out once, and saved in a practice file. So a
student's self-check can match weights without the solution's code.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gnncheck.compare.side import CannotRun, Run, Side, Weight
from gnncheck.compare.trail import Round, Trail
from gnncheck.compare.unknowns import IDLE, Unknowns
from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.structures import LARGE_FEATURES, LARGE_GRAPHS, ODD_FEATURES
from gnncheck.grading.matching.readings import probed
from gnncheck.grading.matching.sides import (
    ByDifferences,
    LayerSide,
    has_true_gradients,
    new_layer,
)
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.order_of_use import order_of_use
from gnncheck.grading.running.plain import from_plain, to_plain
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Array

#: Places in the list that :func:`input_sets` gives.
PROBE, VARIED, FIRST_OTHER_CHOICE = 0, 1, 2
#: The value of all weights but the biases, in an answer that no layout changes.
TIED_VALUE = 0.3
#: More entries than this take too many calls to measure a gradient.
MOST_MEASURED = 250
#: No layer at these widths has more, and values for one that claims to would fill the memory.
MOST_NUMBERS = 100_000
_MOST_INPUTS = 8
_MOST_OTHER_CHOICES = 3


def input_sets(cases: Cases, variant: int) -> list[list[TaskCase]]:
    """The sets of cases on which weights are matched.

    1. The *probe* alone. It has no corner cases, so work that is nearly right is right there.
    2. Varied cases, which tell apart weights that act alike on the probe.
    3. A set for each of a few other choices, such as ``aggr="max"`` if the probe has "sum". Work
       that is wrong under the probe's choice may be right under those.
    """
    probe = cases.probes[variant]
    # Of the cases that count towards one share of the mark, only the largest is taken.
    largest_of_group: dict[tuple[str, str], TaskCase] = {}
    for case in sorted(cases.all, key=lambda case: case.size):
        is_extreme = case.group in (LARGE_FEATURES, LARGE_GRAPHS, ODD_FEATURES)
        if case.variant == variant and not is_extreme:
            largest_of_group[case.mark_group] = case
    largest_first = sorted(largest_of_group.values(), key=lambda case: -case.size)

    varied = [*largest_first[:_MOST_INPUTS], probe]

    largest_of_choice = {case.choices_text: case for case in reversed(largest_first)}
    largest_of_choice.pop(probe.choices_text, None)
    other_choices = [[case] for case in largest_of_choice.values()]
    return [[probe], varied, *other_choices[:_MOST_OTHER_CHOICES]]


@dataclass(frozen=True)
class Reference:
    """One variant of the solution, or of the known mistake with this number."""

    key: Key
    variant: int
    mistake: int | None = None

    def trail(self, input_set: int = PROBE) -> Trail | None:
        """Its trail on these cases. None if none can be made, or a practice file lacks it."""
        stored = self._fact(f"trail {input_set}", lambda: self._new_trail(input_set))
        return None if stored is None else _trail_from_plain(stored)

    def trail_with_biases(self) -> Trail | None:
        """A trail in which its biases are unknowns too. None if it has no biases.

        With them at zero, a norm may leave no gradient to go by.
        """
        if not self.key.biases()[self.variant]:
            return None
        stored = self._fact("trail with biases", lambda: self._new_trail(PROBE, with_biases=True))
        return None if stored is None else _trail_from_plain(stored)

    def tied_answer(self) -> Answer | None:
        """What it gives on the probe, with ``TIED_VALUE`` in its weights and no biases."""
        stored = self._fact("tied answer", self._new_tied_answer)
        return None if stored is None else Answer.from_json(stored)

    def order_of_use(self) -> list[str]:
        """The solution's weights by name, in order of use. Empty in an older practice file."""
        probe = self.key.cases.probes[self.variant]
        name = f"order of use in variant {self.variant}"
        return self.key.cached_examination(name, probe, order_of_use).strings

    def _fact(self, what: str, find: Callable[[], Any]) -> Any:
        """What ``find`` gives, kept in the key. A practice file has it already, or gives None."""
        whose = "the solution" if self.mistake is None else f"mistake {self.mistake}"
        name = f"{what} of {whose} in variant {self.variant}"
        if self.key.solution.is_recorded:
            return self.key.facts.get(name)
        return self.key.cached_fact(name, find)

    def _new_tied_answer(self) -> Any:
        key = self.key
        biases = key.biases()[self.variant]
        tied = {}
        for name, weight in key.weights[self.variant].items():
            tied[name] = np.full(weight.shape, 0 if name in biases else TIED_VALUE)
        sheet = key.expected
        if self.mistake is not None:
            _, sheet = key.mistakes[self.mistake]
        return sheet.under(tied, key.cases.probes[self.variant]).to_json()

    def _new_trail(self, input_set: int, with_biases: bool = False) -> Any:
        """Run the layer to make a trail, and give it as plain data. None if it cannot be made."""
        key = self.key
        if self.mistake is None:
            executor = key.new_executor()
        else:
            mistake, _ = key.mistakes[self.mistake]
            executor = mistake.executor
        layer = new_layer(executor, key.cases, self.variant)
        weights = key.weights[self.variant]
        shapes = {
            name: each for name, each in executor.parameters(layer).items() if name in weights
        }
        size = sum(map(prod, shapes.values()))
        if not 0 < size <= MOST_NUMBERS:
            return None
        inputs = input_sets(key.cases, self.variant)[input_set]
        side: Side = LayerSide(executor, layer, shapes, key.cases, inputs)
        # False gradients can be part of a mistake, and then the work that makes it has them too.
        if self.mistake is None and size <= MOST_MEASURED and not has_true_gradients(side):
            side = ByDifferences(side)
        # Optional weights stay at zero while the others are told apart.
        optional = [] if with_biases else key.biases()[self.variant]
        try:
            trail = Trail.of(probed(side, optional), optional)
        except CannotRun:
            return None
        return _trail_to_plain(trail)


def mistakes_of(key: Key, variant: int) -> list[Reference]:
    return [Reference(key, variant, number) for number in range(len(key.mistakes))]


def find_all(key: Key) -> None:
    """Leaves all that matching may ask for among the key's facts."""
    if not key.task.agreement:
        return
    for variant, weights in enumerate(key.weights):
        if not weights:
            continue
        solution = Reference(key, variant)
        solution.order_of_use()
        solution.trail_with_biases()
        for input_set in range(len(input_sets(key.cases, variant))):
            solution.trail(input_set)
        for reference in (solution, *mistakes_of(key, variant)):
            reference.tied_answer()
            reference.trail()


def _trail_to_plain(trail: Trail) -> Any:
    unknowns = trail.unknowns
    weights = [(weight.name, weight.shape) for weight in unknowns.side.weights]
    parts = weights, unknowns.group, unknowns.leaders, trail.optional
    return to_plain([*parts, _compact(trail.rounds), _compact(trail.last_rounds)])


def _compact(rounds: Sequence[Round]) -> list[tuple[int, Array, Array, Array]]:
    """The rounds with outputs and gradients in float32.

    Values keep all their digits, since two that differ must not become equal.
    """
    return [
        (trial, values, outputs.astype(np.float32), gradient.astype(np.float32))
        for trial, values, outputs, gradient in rounds
    ]


def _trail_from_plain(stored: Any) -> Trail:
    weights, group, leaders, optional, rounds, last_rounds = from_plain(stored)
    side = _AbsentSide([Weight(*each) for each in weights])
    unknowns = Unknowns(side, group, leaders, np.ones(len(leaders)), reached=group != IDLE)
    return Trail(
        unknowns,
        optional,
        rounds=[Round(*each) for each in rounds],
        last_rounds=[Round(*each) for each in last_rounds],
    )


@dataclass(frozen=True)
class _AbsentSide:
    """Stands for the layer behind a stored trail. It has its shapes, and cannot be run."""

    weights: Sequence[Weight]
    epsilon: float = FLOAT32_EPSILON

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        raise CannotRun("only its trail was kept")
