"""Finds the values under which a student's layer gives the solution's answers, or a mistake's.

The *key* holds the solution's weights and answers, and the *work* is the student's code. A
*variant* is one set of constructor arguments, and its *probe* one ordinary case. A *trail* is a
stored run of the solution, or of a known mistake, by whose gradients weights are paired. A *tied*
answer is the one on the probe when all weights are equal, so that their order cannot matter.

A trail only proposes values. The answer that they give on the probe decides.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import chain
from math import prod

import numpy as np

from gnncheck.compare.trail import Trail
from gnncheck.grading.key.cases import TaskCase, draw_weight
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.guesses import Layouts, blind_guesses, first_guess
from gnncheck.grading.matching.references import (
    MOST_NUMBERS,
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


class Matcher:
    """Sets the parameters of work whose layers have been built.

    Attributes:
        key: the one to mark by. It has the biases at zero if the work has no place for them.
        fits: for each variant, what was found.
    """

    def __init__(self, key: Key, work: Work) -> None:
        self._whole_key = self.key = key
        self._work = work
        self._layers = [StudentLayer(work, variant) for variant in range(len(key.weights))]
        self._seen_mistake: int | None = None
        #: The maps under which a layer is the solution but for a bias, by variant.
        self._without_biases: dict[int, WeightMap] = {}
        self.fits: list[Fit] = []

    def match(self, is_random: bool) -> None:
        """Give each layer the best weights. Random work gets a guess, since no answer can tell."""
        if self.key.has_biases and not self._layouts(self._layers[0]).has_room_for_biases:
            self.key = self.key.without_biases()
        for layer in self._layers:
            guess = first_guess(self._layouts(layer))
            if is_random or Fit.SEVERAL_HEADS in self.fits:
                self._work.assign(layer.variant, guess)
                self.fits.append(Fit.NOT_NEEDED)
            else:
                self.fits.append(self._match_layer(layer, guess))
        for layer in self._layers:
            is_unmatched = self.fits[layer.variant] is Fit.UNMATCHED
            if is_unmatched and self._is_laid_out_as_a_right_one(layer):
                self.fits[layer.variant] = Fit.WRONG
        if Fit.BUT_FOR_A_BIAS in self.fits:
            self._leave_biases_out()

    def rematch(self, wrong: TaskCase, right: Sequence[TaskCase]) -> bool:
        """Weights may pass the probe by luck, so look for others that put a wrong case right.

        They must keep the ``right`` cases of that variant right. If none do, nothing changes.
        """
        layer = self._layers[wrong.variant]
        if self.fits[layer.variant] is not Fit.SOLUTION or not self.key.weights[layer.variant]:
            return False
        before = self._work.weights[layer.variant]
        for values in self._proposals(layer, VARIED):
            self._work.assign(layer.variant, values)
            if all(map(self._is_right, [wrong, layer.probe, *right])):
                return True
        self._work.assign(layer.variant, before)
        return False

    def _is_right(self, case: TaskCase) -> bool:
        return self.key.accepts(case, self._work.ask(case))

    def _layouts(self, layer: StudentLayer) -> Layouts:
        variant = layer.variant
        weights, biases = self.key.weights[variant], self.key.biases()[variant]
        return Layouts(layer.shapes, layer.biases, weights, biases)

    def _match_layer(self, layer: StudentLayer, guess: Values) -> Fit:
        """Tries the guess, and searches for other values if that is wrong and weights could help.

        It leaves the layer with the values that were found, as does each ``_becomes_...``.
        """
        answer = layer.answer_under(guess)
        if self.key.accepts(layer.probe, answer):
            return Fit.SOLUTION
        if answer.error:
            return Fit.NOT_NEEDED
        solution_has_weights = bool(self.key.weights[layer.variant])
        if not solution_has_weights:
            layer_has_weights = any(prod(shape) > 1 for shape in layer.shapes.values())
            if not layer_has_weights or self._matches_a_mistake(layer, answer):
                return Fit.NOT_NEEDED
            return Fit.UNMATCHED

        trail = Reference(self._whole_key, layer.variant).trail()
        if trail is None:
            return self._match_blindly(layer, guess)
        return self._match_by_trails(layer, guess, trail)

    def _match_by_trails(self, layer: StudentLayer, guess: Values, trail: Trail) -> Fit:
        """Tries the solution's ``trail``, then the mistakes' trails, then rarer layouts."""
        # The likelier and the cheaper searches come first.
        if self._becomes_solution(layer, layer.maps(trail)):
            return Fit.SOLUTION
        if self._becomes_mistake(layer):
            return Fit.MISTAKE
        if layer.variant in self._without_biases:
            return Fit.BUT_FOR_A_BIAS
        if self._has_several_heads(layer, len(trail.unknowns)):
            return Fit.SEVERAL_HEADS
        if self._becomes_solution(layer, self._last_resorts(layer, trail)):
            return Fit.SOLUTION

        if self._matches_a_mistake(layer, layer.answer_under(guess)):
            return Fit.MISTAKE
        if self._is_right_under_another_choice(layer):
            return Fit.WRONG
        self._work.assign(layer.variant, _filled(guess, layer))
        return Fit.WRONG if layer.surely_differs(trail) else Fit.UNMATCHED

    def _last_resorts(self, layer: StudentLayer, trail: Trail) -> Iterator[WeightMap]:
        if with_biases := Reference(self._whole_key, layer.variant).trail_with_biases():
            yield from layer.maps_with_biases(with_biases)
        yield from layer.maps_with_other_signs(trail)
        yield from layer.maps_by_differences(trail)

    def _becomes_solution(self, layer: StudentLayer, maps: Iterator[WeightMap]) -> bool:
        """Whether one of the maps gives the solution's answer on the probe.

        A map that gives it only with all biases at zero is noted in ``_without_biases``.
        """
        key, variant = self.key, layer.variant
        for weight_map in maps:
            if key.accepts(layer.probe, layer.answer_under(weight_map(key.weights[variant]))):
                return True
            if key.has_biases and not key.zeroed:
                bare = key.without_biases()
                if bare.accepts(layer.probe, layer.answer_under(weight_map(bare.weights[variant]))):
                    self._without_biases[variant] = weight_map
        return False

    def _becomes_mistake(self, layer: StudentLayer) -> bool:
        """Whether some weights give a known mistake's answer. The last one seen is tried first."""
        mistakes = mistakes_of(self._whole_key, layer.variant)
        mistakes.sort(key=lambda each: each.mistake != self._seen_mistake)
        for reference in mistakes:
            assert reference.mistake is not None
            tied = reference.tied_answer()
            if tied is None or not any(agree(tied, own) for own in layer.tied_answers):
                continue
            trail = reference.trail()
            if trail is None:
                continue
            _, mistaken_answer = self.key.mistakes[reference.mistake]
            for weight_map in layer.maps(trail):
                answer = layer.answer_under(weight_map(self.key.weights[layer.variant]))
                if agree(mistaken_answer(layer.probe), answer):
                    self._seen_mistake = reference.mistake
                    return True
        return False

    def _matches_a_mistake(self, layer: StudentLayer, answer: Answer) -> bool:
        return any(
            agree(mistaken_answer(layer.probe), answer) for _, mistaken_answer in self.key.mistakes
        )

    def _has_several_heads(self, layer: StudentLayer, count_of_one: int) -> bool:
        """Whether it is several copies of the solution. If so, it gets random weights.

        Where all weights are equal, so are the heads, which are joined, summed or averaged.
        """
        tied = Reference(self._whole_key, layer.variant).tied_answer()
        if tied is None or not tied.arrays or not count_of_one:
            return False
        one_head = np.atleast_1d(tied.arrays[0])
        count = layer.count_in_use
        for heads in range(2, min(count // count_of_one, _MOST_HEADS) + 1):
            merged = [np.hstack([one_head] * heads), heads * one_head, one_head]
            is_merged = any(agree(Answer.of(each), layer.tied_answers[0]) for each in merged)
            if count % heads == 0 and is_merged:
                self._work.assign(layer.variant, _filled({}, layer))
                return True
        return False

    def _is_right_under_another_choice(self, layer: StudentLayer) -> bool:
        """Whether some weights make it right on a case with other options than the probe's."""
        sets = input_sets(self.key.cases, layer.variant)
        for input_set in range(VARIED + 1, len(sets)):
            for values in self._proposals(layer, input_set):
                self._work.assign(layer.variant, values)
                if all(map(self._is_right, sets[input_set])):
                    return True
        return False

    def _proposals(self, layer: StudentLayer, input_set: int) -> Iterator[Values]:
        """Values for the layer that may make it the solution on one of the ``input_sets``."""
        trail = Reference(self._whole_key, layer.variant).trail(input_set)
        if trail is not None:
            for weight_map in layer.maps(trail, input_set):
                yield weight_map(self.key.weights[layer.variant])
        elif input_set == VARIED:
            yield from self._blind_guesses(layer)

    def _is_laid_out_as_a_right_one(self, layer: StudentLayer) -> bool:
        """Whether a variant with the same parameters is the solution."""
        right = [other for other in self._layers if self.fits[other.variant] is Fit.SOLUTION]
        return any(other.shapes == layer.shapes for other in right)

    def _match_blindly(self, layer: StudentLayer, guess: Values) -> Fit:
        """Without a trail, which an older practice file lacks."""
        mistaken = None
        for values in chain([guess], self._blind_guesses(layer)):
            answer = layer.answer_under(values)
            if self.key.accepts(layer.probe, answer):
                return Fit.SOLUTION
            if mistaken is None and self._matches_a_mistake(layer, answer):
                mistaken = values
        self._work.assign(layer.variant, mistaken or _filled(guess, layer))
        return Fit.UNMATCHED if mistaken is None else Fit.MISTAKE

    def _blind_guesses(self, layer: StudentLayer) -> Iterator[Values]:
        return blind_guesses(replace(self._layouts(layer), shapes=layer.shapes_in_use))

    def _leave_biases_out(self) -> None:
        """Marks by the key without biases, so that one in another place costs only so much."""
        self.key = self.key.without_biases()
        for layer in self._layers:
            values = dict(self._work.weights[layer.variant])
            if weight_map := self._without_biases.get(layer.variant):
                values = dict(weight_map(self.key.weights[layer.variant]))
            for name in values.keys() & layer.biases:
                values[name] = np.zeros_like(values[name])
            self._work.assign(layer.variant, values)


def _filled(guess: Values, layer: StudentLayer) -> Values:
    """The guess, and random values for the rest, since zeros there would make it look blank."""
    rng = np.random.default_rng(0)
    drawn = {}
    for name, shape in layer.shapes.items():
        if 1 < prod(shape) <= MOST_NUMBERS and name not in layer.biases:
            drawn[name] = draw_weight(rng, shape)
    return {**drawn, **guess}
