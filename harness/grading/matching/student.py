"""A student's layer, as the search for its weights sees it.

Its main job is to find *maps*: functions from the solution's weights to values for the student's
parameters. It does so by following a *trail*, which lists some calls of the solution, or of a known
mistake, with their gradients. The layer repeats those calls, and numbers with equal gradients are
paired.

That needs equally many free numbers, or *unknowns*, in both. A *reading* is one way to count the
layer's parameters as unknowns, as by leaving out those with no effect. A *side* runs the layer on
one flat vector of weights. A *variant* is one way to call the constructor, and its *probe* is one
ordinary case.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from math import prod

import numpy as np

from gnncheck.compare.conventions import with_signs_reversed
from gnncheck.compare.side import CannotRun, Side, by_name, flattened
from gnncheck.compare.trail import Trail
from gnncheck.compare.unknowns import Unknowns
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.guesses import Layouts
from gnncheck.grading.matching.readings import Readings, parameters_of
from gnncheck.grading.matching.references import (
    MOST_MEASURED,
    MOST_NUMBERS,
    PROBE,
    TIED_VALUE,
    input_sets,
)
from gnncheck.grading.matching.sides import (
    ByDifferences,
    LayerSide,
    has_true_gradients,
    new_layer,
)
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.order_of_use import order_of_use
from gnncheck.reference.graphs.graph import Array

Values = Mapping[str, Array]
#: Gives the values of the student's parameters from those of a reference's.
WeightMap = Callable[[Values], Values]

_MOST_SIGN_CHANGES = 24


class StudentLayer:
    """One variant of the layer.

    Each ``maps...`` method yields the maps under which it gave a trail's outputs.
    """

    def __init__(self, work: Work, variant: int) -> None:
        self._work = work
        self.variant = variant
        self.probe = work.cases.probes[variant]
        self.shapes = work.executor.parameters(variant)
        self._readings = cache(self._new_readings)

    @cached_property
    def biases(self) -> Collection[str]:
        if not self.shapes:
            return ()
        # On another layer, since one with a cache would keep what its first weights gave.
        answer = self._work.new_layer(self.variant)(self.probe, Mode.LIST_BIASES)
        return frozenset(answer.strings)

    @cached_property
    def order_of_use(self) -> list[str]:
        return self._work.examine(self.probe, order_of_use).strings

    def layouts(self, key: Key) -> Layouts:
        """Its parameters, beside the key's weights."""
        weights, biases = key.weights[self.variant], key.biases()[self.variant]
        return Layouts(self.shapes, self.biases, weights, biases)

    def maps(self, trail: Trail, input_set: int = PROBE) -> Iterator[WeightMap]:
        """For a trail that was made on this one of the ``input_sets``."""
        return self._following(trail, self._readings(input_set, by_differences=False))

    def maps_with_biases(self, trail: Trail) -> Iterator[WeightMap]:
        """For a trail among whose unknowns are the biases."""
        readings = [Readings(each.plain.side, biases=()) for each in self._on_the_probe]
        return self._following(trail, readings)

    def maps_with_other_signs(self, trail: Trail) -> Iterator[WeightMap]:
        """With the signs of some weights reversed, as for a gate ``z`` in place of ``1 - z``."""
        for unknowns in self._as_many_as(trail):
            readings = islice(with_signs_reversed(unknowns), _MOST_SIGN_CHANGES)
            yield from self._maps_of(trail, readings)

    def maps_by_differences(self, trail: Trail) -> Iterator[WeightMap]:
        """With gradients measured by finite differences, if those of autograd are cut or wrong."""
        if self._has_false_gradients:
            yield from self._following(trail, self._readings(PROBE, by_differences=True))

    def surely_differs(self, trail: Trail) -> bool:
        """Whether it has as many weights, uses them as they are, and computes something else."""
        alike = self._as_many_as(trail)
        try:
            if not alike or not all(map(trail.differs_when_tied, alike)):
                return False
        except CannotRun:
            return False
        answer = self._work.new_layer(self.variant)(self.probe, Mode.TRANSFORMS_WEIGHTS)
        return answer.plain is False  # It is None after an error.

    @cached_property
    def tied_answers(self) -> list[Answer]:
        """For each way to read it, what it gives with ``TIED_VALUE`` in all unknowns."""
        answers = []
        for readings in self._on_the_probe:
            for unknowns in (readings.plain, *readings.unfolded):
                entries = unknowns.entries(np.full(len(unknowns), TIED_VALUE))
                answers.append(self.answer_under(parameters_of(unknowns.side, entries)))
        return answers

    @property
    def count_in_use(self) -> int:
        """How many of its numbers have an effect, biases aside."""
        return min((len(each.in_use) for each in self._on_the_probe), default=0)

    @property
    def shapes_in_use(self) -> dict[str, Shape]:
        """Without the parameters that have no effect."""
        readings = self._on_the_probe
        if not readings or self._has_false_gradients:
            return self.shapes
        unknowns = readings[-1].in_use  # The last has every parameter.
        reached = by_name(unknowns.side.weights, unknowns.reached)
        return {name: self.shapes[name] for name in reached if reached[name].any()}

    def answer_under(self, values: Values) -> Answer:
        self._work.assign(self.variant, values)
        return self._work.ask(self.probe)

    def answers_under(self, values: Values, cases: Sequence[TaskCase]) -> Iterator[Answer]:
        """Each answer is asked for only when it is taken."""
        self._work.assign(self.variant, values)
        return map(self._work.ask, cases)

    @property
    def _on_the_probe(self) -> list[Readings]:
        return self._readings(PROBE, by_differences=False)

    def _as_many_as(self, trail: Trail) -> list[Unknowns]:
        """The readings that have as many unknowns in use as the trail."""
        in_use = [readings.in_use for readings in self._on_the_probe]
        return [unknowns for unknowns in in_use if len(unknowns) == len(trail.unknowns)]

    def _following(self, trail: Trail, readings: list[Readings]) -> Iterator[WeightMap]:
        """The maps under each reading that has as many unknowns as the trail."""
        for each in readings:
            yield from self._maps_of(trail, each.with_count(len(trail.unknowns)))

    def _maps_of(self, trail: Trail, readings: Iterable[Unknowns]) -> Iterator[WeightMap]:
        for unknowns in readings:
            with suppress(CannotRun):
                partners = trail.follow(unknowns)
                if partners is not None:
                    yield self._weight_map(trail, unknowns, partners)

    def _weight_map(self, trail: Trail, unknowns: Unknowns, partners: Array) -> WeightMap:
        """The map for a pairing of these unknowns with the trail's, which ``partners`` holds."""
        transfer = trail.transfer(unknowns, partners, self.biases)

        def weight_map(weights: Values) -> Values:
            values = transfer(flattened(transfer.reference, weights))
            return parameters_of(unknowns.side, values.astype(np.float32))

        return weight_map

    @cached_property
    def _has_false_gradients(self) -> bool:
        """Whether autograd is wrong, as after ``detach()``. False if it is too large to tell."""
        size = sum(map(prod, self.shapes.values()))
        if not 0 < size <= MOST_MEASURED:
            return False
        return not has_true_gradients(self._side(self.shapes.keys(), PROBE))

    def _new_readings(self, input_set: int, by_differences: bool) -> list[Readings]:
        """Its readings: first without the parameters that hold one number, and then with them.

        Such a number may be a setting, such as a slope, which must stay as it was built.
        """
        sizes = {name: prod(shape) for name, shape in self.shapes.items()}
        if sum(sizes.values()) > MOST_NUMBERS:
            return []
        every_name = [name for name, size in sizes.items() if size]
        no_settings = [name for name in every_name if sizes[name] > 1 or name in self.biases]
        selections = [no_settings]
        if every_name != no_settings:
            selections.append(every_name)

        readings = []
        for names in filter(None, selections):
            side = self._side(names, input_set)
            if by_differences:
                side = ByDifferences(side)
            readings.append(Readings(side, self.biases))
        return readings

    def _side(self, names: Collection[str], input_set: int) -> Side:
        work = self._work
        shapes = {name: self.shapes[name] for name in names}
        inputs = input_sets(work.cases, self.variant)[input_set]
        return LayerSide(work.executor, self._layer, shapes, work.cases, inputs, work.eval_mode)

    @cached_property
    def _layer(self) -> int:
        """The number of a spare layer, on which the sides run."""
        return new_layer(self._work.executor, self._work.cases, self.variant)
