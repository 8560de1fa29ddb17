"""Searches for the values under which one variant of a student's layer is the solution.

The *key* holds the solution's weights and answers. A *variant* is one set of constructor arguments,
and its *probe* one ordinary case. A *trail* is a stored run of the solution, or of a known mistake,
by whose gradients weights are paired. A *tied* answer is the one on the probe when all weights are
equal, so that their order cannot matter.

A *map* turns the solution's weights into values for the student's parameters. Guesses and trails
only propose maps. The answer that the layer then gives on the probe decides.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.compare.trail import Trail
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.outputs import closeness, output_pair
from gnncheck.grading.matching.blind_guesses import blind_guesses
from gnncheck.grading.matching.closest import closest_values, filled
from gnncheck.grading.matching.guesses import first_guess, guess_in_order
from gnncheck.grading.matching.references import (
    FIRST_OTHER_CHOICE,
    VARIED,
    Reference,
    input_sets,
    mistakes_of,
)
from gnncheck.grading.matching.student import StudentLayer, Values, WeightMap
from gnncheck.grading.running.answers import Answer, agree

_MOST_HEADS = 8


class Fit(Enum):
    """What was found for one variant."""

    SOLUTION = auto()  # It gives the solution's answer on the probe.
    MISTAKE = auto()  # It gives that of a known mistake.
    NOT_NEEDED = auto()  # No weights would change that it fails, is random or has none.
    BUT_FOR_A_BIAS = auto()  # It is the solution where all biases are zero.
    SEVERAL_HEADS = auto()  # It is several copies of the solution.
    WRONG = auto()  # No rearrangement of its weights makes it the solution.
    UNMATCHED = auto()  # It may be wrong, or right in other variables.


class Match(NamedTuple):
    """The values to mark a variant with. ``mistake`` numbers the known mistake that it makes."""

    fit: Fit
    values: Values
    mistake: int | None = None


class Search:
    """Each ``_as_...`` method tests one thing that the layer may be, and gives a match or None.

    Args:
        key: the one to mark by, which may have its biases at zero.
        whole_key: the one with the biases, which holds the trails.
    """

    def __init__(self, layer: StudentLayer, key: Key, whole_key: Key) -> None:
        self._layer = layer
        self._key = key
        self._whole_key = whole_key
        self._solution = Reference(whole_key, layer.variant)
        self._weights = key.weights[layer.variant]
        self._layouts = layer.layouts(key)
        self.guess = first_guess(self._layouts)

    def run(self, likely_mistake: int | None) -> Match:
        """The first match, with the likelier and the cheaper tests first."""
        if match := self._as_guessed() or self._as_solution([self._by_order_of_use]):
            return match
        trail = self._solution.trail()
        if trail is None:  # An older practice file has none.
            return self._as_blindly_guessed() or self._as_closest(is_wrong=False)
        return (
            self._as_solution(self._layer.maps(trail))
            or self._as_mistake(likely_mistake)
            or self._as_solution_but_for_a_bias(trail)
            or self._as_several_heads(trail)
            or self._as_solution(self._rarer_maps(trail))
            or self._as_mistake_under(self.guess)
            or self._as_solution_under_another_choice()
            or self._as_closest(is_wrong=self._layer.surely_differs(trail))
        )

    def values_right_on(self, cases: Sequence[TaskCase], input_set: int = VARIED) -> Values | None:
        """Values that are proposed on one of the ``input_sets``, and get all these cases right."""
        for values in self._proposals(input_set):
            answers = self._layer.answers_under(values, cases)
            if all(map(self._key.accepts, cases, answers)):
                return values
        return None

    def _as_guessed(self) -> Match | None:
        """The first guess settles it if it is right, or if no other weights could help."""
        layer = self._layer
        answer = layer.answer_under(self.guess)
        if self._key.accepts(layer.probe, answer):
            return Match(Fit.SOLUTION, self.guess)
        if answer.error:
            return Match(Fit.NOT_NEEDED, self.guess)
        if self._weights:
            return None
        # The solution has no weights to hand over, so any that the layer has are in doubt.
        has_weights = any(prod(shape) > 1 for shape in layer.shapes.values())
        is_in_doubt = has_weights and not self._is_a_mistakes_answer(answer)
        return Match(Fit.UNMATCHED if is_in_doubt else Fit.NOT_NEEDED, self.guess)

    def _as_solution(self, maps: Iterable[WeightMap]) -> Match | None:
        values = self._first_accepted(self._key, maps)
        return None if values is None else Match(Fit.SOLUTION, values)

    def _as_solution_but_for_a_bias(self, trail: Trail) -> Match | None:
        if (
            not self._key.has_biases or self._key.zeroed_biases
        ):  # Then the biases were at zero already.
            return None
        maps = chain([self._by_name_and_shape, self._by_order_of_use], self._layer.maps(trail))
        values = self._first_accepted(self._key.without_biases(), maps)
        return None if values is None else Match(Fit.BUT_FOR_A_BIAS, values)

    def _by_name_and_shape(self, weights: Values) -> Values:
        return first_guess(replace(self._layouts, weights=weights))

    def _by_order_of_use(self, weights: Values) -> Values:
        layouts = replace(self._layouts, weights=weights)
        return guess_in_order(layouts, self._layer.order_of_use, self._solution.order_of_use())

    def _first_accepted(self, key: Key, maps: Iterable[WeightMap]) -> Values | None:
        """The values from the first map under which the layer gives this key's answer."""
        layer = self._layer
        for weight_map in maps:
            values = weight_map(key.weights[layer.variant])
            if key.accepts(layer.probe, layer.answer_under(values)):
                return values
        return None

    def _rarer_maps(self, trail: Trail) -> Iterator[WeightMap]:
        """Those that few layers need, and that take many calls to find."""
        if with_biases := self._solution.trail_with_biases():
            yield from self._layer.maps_with_biases(with_biases)
        yield from self._layer.maps_with_other_signs(trail)
        yield from self._layer.maps_by_differences(trail)

    def _as_mistake(self, likely_mistake: int | None) -> Match | None:
        """Follows the trail of each known mistake whose tied answer the layer gives."""
        layer = self._layer
        mistakes = mistakes_of(self._whole_key, layer.variant)
        # The likely one is the mistake that the previous variant was found to make.
        likeliest_first = sorted(mistakes, key=lambda each: each.mistake != likely_mistake)
        for reference in likeliest_first:
            assert reference.mistake is not None
            tied = reference.tied_answer()
            if tied is None or not any(agree(tied, own) for own in layer.tied_answers):
                continue
            trail = reference.trail()
            if trail is None:
                continue
            _, mistaken_answer = self._key.mistakes[reference.mistake]
            for weight_map in layer.maps(trail):
                values = weight_map(self._weights)
                if agree(mistaken_answer(layer.probe), layer.answer_under(values)):
                    return Match(Fit.MISTAKE, values, reference.mistake)
        return None

    def _as_mistake_under(self, values: Values) -> Match | None:
        if self._key.mistakes and self._is_a_mistakes_answer(self._layer.answer_under(values)):
            return Match(Fit.MISTAKE, values)
        return None

    def _is_a_mistakes_answer(self, answer: Answer) -> bool:
        return any(agree(sheet(self._layer.probe), answer) for _, sheet in self._key.mistakes)

    def _as_several_heads(self, trail: Trail) -> Match | None:
        """Whether it is several copies of the solution, which are joined, summed or averaged.

        The tied answer shows that, since all heads are equal where all weights are.
        """
        tied = self._solution.tied_answer()
        numbers_in_a_head = len(trail.unknowns)
        if tied is None or not tied.arrays or not numbers_in_a_head:
            return None
        one_head = np.atleast_1d(tied.arrays[0])
        numbers = self._layer.count_in_use
        for heads in range(2, min(numbers // numbers_in_a_head, _MOST_HEADS) + 1):
            joined, summed, averaged = np.hstack([one_head] * heads), heads * one_head, one_head
            merged = [joined, summed, averaged]
            is_merged = any(agree(Answer.of(each), self._layer.tied_answers[0]) for each in merged)
            if numbers % heads == 0 and is_merged:
                return Match(Fit.SEVERAL_HEADS, filled({}, self._layouts))
        return None

    def _as_solution_under_another_choice(self) -> Match | None:
        """Weights that are right for other arguments than the probe's, such as another ``aggr``.

        They are the weights that it was meant to have, so it is wrong on the probe.
        """
        sets = input_sets(self._key.cases, self._layer.variant)
        for input_set in range(FIRST_OTHER_CHOICE, len(sets)):
            values = self.values_right_on(sets[input_set], input_set)
            if values is not None:
                return Match(Fit.WRONG, values)
        return None

    def _as_closest(self, is_wrong: bool) -> Match:
        """The values that come closest. ``is_wrong`` says that none can make it the solution."""
        layer, key = self._layer, self._key
        expected = key.expected(layer.probe)

        def pairs_under(values: Values) -> list[tuple[Answer, Answer]]:
            answer = layer.answer_under(values)
            return [output_pair(expected, answer, name) for name in key.outputs]

        def mean_closeness(values: Values) -> float:
            return float(np.mean([closeness(*pair) for pair in pairs_under(values)]))

        guesses = [self.guess, self._by_order_of_use(self._weights)]
        values = closest_values(self._layouts, guesses, mean_closeness)
        if key.accepts(layer.probe, layer.answer_under(values)):
            return Match(Fit.SOLUTION, values)
        # The bias of a layer that is never called is not seen as one, and got random values.
        values = dict(values)
        for name in values.keys() - layer.shapes_in_use.keys() - self.guess.keys():
            values[name] = np.zeros_like(values[name])
        # One right output shows that these are the weights that it was meant to have.
        has_right_output = any(agree(*pair) for pair in pairs_under(values))
        return Match(Fit.WRONG if is_wrong or has_right_output else Fit.UNMATCHED, values)

    def _as_blindly_guessed(self) -> Match | None:
        """A guess that makes it the solution, or else the first that makes it a known mistake."""
        mistaken = None
        for values in chain([self.guess], self._blind_guesses()):
            answer = self._layer.answer_under(values)
            if self._key.accepts(self._layer.probe, answer):
                return Match(Fit.SOLUTION, values)
            if mistaken is None and self._is_a_mistakes_answer(answer):
                mistaken = Match(Fit.MISTAKE, values)
        return mistaken

    def _proposals(self, input_set: int) -> Iterator[Values]:
        """Values to try, from the trail on this input set.

        If the varied cases have no trail, they get blind guesses, which are made without running
        the layer.
        """
        trail = self._solution.trail(input_set)
        if trail is not None:
            for weight_map in self._layer.maps(trail, input_set):
                yield weight_map(self._weights)
        elif input_set == VARIED:
            yield from self._blind_guesses()

    def _blind_guesses(self) -> Iterator[Values]:
        return blind_guesses(replace(self._layouts, shapes=self._layer.shapes_in_use))
