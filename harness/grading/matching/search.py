"""Searches for values of a student's parameters under which the layer gives the solution's answers.

The student may have renamed, transposed or fused the solution's weights. A *weight map* undoes
that: it turns the solution's weights into values for the student's parameters. Maps come from two
places:

- Guesses, which go by the parameters' names, their shapes and their order of use.
- A ``Transcript``, which is a stored list of calls of the solution, with their gradients. The
  student's layer repeats the calls, and numbers that get equal gradients are paired.

Both only propose maps. A map is accepted if the layer then gives the right answer on the probe. If
no map does that, the same is tried with each of the teacher's known mistakes.

One search covers one *variant* of the layer, which is one set of constructor arguments.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.compare.transcript import Transcript
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.outputs import closeness, output_pair
from gnncheck.grading.matching.blind_guesses import blind_guesses
from gnncheck.grading.matching.case_sets import FIRST_OTHER_CHOICE_SET, VARIED_SET, case_sets
from gnncheck.grading.matching.closest import closest_values, with_the_rest_random
from gnncheck.grading.matching.gradient_pairing import WeightMap
from gnncheck.grading.matching.guesses import Values, first_guess, guess_in_order
from gnncheck.grading.matching.references import Reference, mistakes_of
from gnncheck.grading.matching.student import StudentLayer
from gnncheck.grading.running.answers import Answer, agree

#: The student may have written several attention heads where the solution has one. Up to this many
#: heads are recognised.
_MOST_HEADS = 8


class Fit(Enum):
    """What the search found the layer to be."""

    #: Under the values found, the layer gives the solution's answer on the probe.
    SOLUTION = auto()
    #: Under the values found, the layer gives the answer of a known mistake.
    MISTAKE = auto()
    #: Searching would not help, as when the layer raises, is random, or has no weights.
    NOT_NEEDED = auto()
    #: The layer gives the solution's answer only while all biases are zero.
    BUT_FOR_A_BIAS = auto()
    #: The layer is several copies of the solution, which are joined, summed or averaged.
    SEVERAL_HEADS = auto()
    #: The layer is known to compute something else, however its weights are arranged.
    WRONG = auto()
    #: No values were found. The layer may be wrong, or right with a parametrisation of its own.
    UNMATCHED = auto()


class Match(NamedTuple):
    """The values to mark the layer with. ``mistake`` is the index of a known mistake, if any."""

    fit: Fit
    values: Values
    mistake: int | None = None


class Search:
    """Each ``_as_...`` method tests one thing that the layer may be, and gives a match or None.

    Args:
        key: the key to mark by. If the student's layer lacks the bias parameters that the solution
            has, this is a copy of the key with the solution's biases at zero.
        key_with_biases: the original key, which holds the transcripts.

    Attributes:
        guess: the values that follow from the parameters' names and shapes alone.
    """

    def __init__(self, layer: StudentLayer, key: Key, key_with_biases: Key) -> None:
        self._layer = layer
        self._key = key
        self._key_with_biases = key_with_biases
        self._solution = Reference(key_with_biases, layer.variant)
        self._weights = key.weights[layer.variant]
        #: All that a guess goes by: the `shapes` of the student's parameters, the solution's
        #: `weights`, and which of each are biases.
        self._both_layers = layer.layouts(key)
        self._pairing = layer.gradient_pairing
        self.guess = first_guess(self._both_layers)

    def run(self, likely_mistake: int | None) -> Match:
        """The first match, with the likelier and the cheaper tests first.

        ``likely_mistake`` is the index of the known mistake to try first, if there is one.
        """
        if match := self._as_guessed() or self._as_solution([self._by_order_of_use]):
            return match
        transcript = self._solution.transcript()
        if transcript is None:  # An older practice file has none.
            return self._as_blindly_guessed() or self._as_closest(is_surely_wrong=False)
        return (
            self._as_solution(self._pairing.maps(transcript))
            or self._as_mistake(likely_mistake)
            or self._as_solution_but_for_a_bias(transcript)
            or self._as_several_heads(transcript)
            or self._as_solution(self._rarer_maps(transcript))
            or self._as_mistake_under_the_guess()
            or self._as_solution_for_other_arguments()
            or self._as_closest(self._is_surely_wrong(transcript))
        )

    def values_right_on(
        self, cases: Sequence[TaskCase], case_set: int = VARIED_SET
    ) -> Values | None:
        """Values under which the layer gets all these cases right, or None if none are found.

        The solution has a transcript for each of a few sets of cases, and ``case_set`` says which
        to use. The default is a set of varied graphs, which tells apart more than the probe does.
        """
        for values in self._proposals(case_set):
            answers = self._layer.answers_under(values, cases)
            if all(map(self._key.accepts, cases, answers)):
                return values
        return None

    # What the layer may be.

    def _as_guessed(self) -> Match | None:
        """The first guess ends the search if it is right, or if no other values could help."""
        layer = self._layer
        answer = layer.answer_under(self.guess)
        if self._key.accepts(layer.probe, answer):
            return Match(Fit.SOLUTION, self.guess)
        if answer.error:
            return Match(Fit.NOT_NEEDED, self.guess)
        if self._weights:
            return None
        # The solution has no weights. If the layer has some, nothing says what they should hold.
        # A single number does not count, since it may be a setting, such as a slope.
        has_weights = any(prod(shape) > 1 for shape in layer.shapes.values())
        if has_weights and not self._is_answer_of_a_mistake(answer):
            return Match(Fit.UNMATCHED, self.guess)
        # This is not `Fit.MISTAKE` even for a mistake's answer, since no values had to be found.
        return Match(Fit.NOT_NEEDED, self.guess)

    def _as_solution(self, maps: Iterable[WeightMap]) -> Match | None:
        values = self._first_accepted(self._key, maps)
        return None if values is None else Match(Fit.SOLUTION, values)

    def _as_solution_but_for_a_bias(self, transcript: Transcript) -> Match | None:
        if not self._key.has_biases:
            return None
        if self._key.zeroed_biases:  # The earlier tests have already run with the biases at zero.
            return None
        guesses = [self._by_name_and_shape, self._by_order_of_use]
        maps = chain(guesses, self._pairing.maps(transcript))
        values = self._first_accepted(self._key.without_biases(), maps)
        return None if values is None else Match(Fit.BUT_FOR_A_BIAS, values)

    def _as_mistake(self, likely_mistake: int | None) -> Match | None:
        """Pair the layer's weights with those of each known mistake that the layer may make."""
        layer = self._layer
        mistakes = mistakes_of(self._key_with_biases, layer.variant)
        likeliest_first = sorted(mistakes, key=lambda each: each.mistake != likely_mistake)
        for reference in likeliest_first:
            assert reference.mistake is not None
            # A cheap test comes first. With all weights equal, their order cannot matter.
            expected = reference.answer_at_equal_weights()
            if expected is None:
                continue
            if not any(agree(expected, answer) for answer in layer.answers_at_equal_weights):
                continue
            transcript = reference.transcript()
            if transcript is None:
                continue
            _, answer_of_mistake = self._key.mistakes[reference.mistake]
            for weight_map in self._pairing.maps(transcript):
                values = weight_map(self._weights)
                if agree(answer_of_mistake(layer.probe), layer.answer_under(values)):
                    return Match(Fit.MISTAKE, values, reference.mistake)
        return None

    def _as_mistake_under_the_guess(self) -> Match | None:
        if not self._key.mistakes:
            return None
        if self._is_answer_of_a_mistake(self._layer.answer_under(self.guess)):
            return Match(Fit.MISTAKE, self.guess)
        return None

    def _as_several_heads(self, transcript: Transcript) -> Match | None:
        """With all weights equal, each head gives the solution's answer, so look for its copies."""
        expected = self._solution.answer_at_equal_weights()
        numbers_in_solution = len(transcript.unknowns)
        if expected is None or not expected.arrays or not numbers_in_solution:
            return None
        one_head = np.atleast_1d(expected.arrays[0])
        numbers_in_layer = self._pairing.count_in_use
        for heads in range(2, min(numbers_in_layer // numbers_in_solution, _MOST_HEADS) + 1):
            answer = self._layer.answers_at_equal_weights[0]
            joined, summed, averaged = np.hstack([one_head] * heads), heads * one_head, one_head
            is_merged = any(agree(Answer.of(each), answer) for each in (joined, summed, averaged))
            if numbers_in_layer % heads == 0 and is_merged:
                # No values can stand for the solution's one head, so all of them are random.
                return Match(Fit.SEVERAL_HEADS, with_the_rest_random({}, self._both_layers))
        return None

    def _as_solution_for_other_arguments(self) -> Match | None:
        """The layer may be right with ``aggr="max"``, and wrong with the probe's ``aggr="sum"``.

        Values that make it right on such a case are the values that it was meant to have. Since it
        fails the probe under them, it is wrong.
        """
        all_sets = case_sets(self._key.cases, self._layer.variant)
        for case_set in range(FIRST_OTHER_CHOICE_SET, len(all_sets)):
            values = self.values_right_on(all_sets[case_set], case_set)
            if values is not None:
                return Match(Fit.WRONG, values)
        return None

    def _as_closest(self, is_surely_wrong: bool) -> Match:
        """The last resort: the values under which the layer's answer is nearest the solution's."""
        layer, key = self._layer, self._key
        expected = key.expected(layer.probe)

        def expected_and_actual(values: Values) -> list[tuple[Answer, Answer]]:
            """One pair for each output of the layer."""
            answer = layer.answer_under(values)
            return [output_pair(expected, answer, name) for name in key.outputs]

        def mean_closeness(values: Values) -> float:
            return float(np.mean([closeness(*pair) for pair in expected_and_actual(values)]))

        guesses = [self.guess, self._by_order_of_use(self._weights)]
        values = closest_values(self._both_layers, guesses, mean_closeness)
        if key.accepts(layer.probe, layer.answer_under(values)):
            return Match(Fit.SOLUTION, values)

        values = self._with_unused_at_zero(values)
        # One right output shows that these are the values that the layer was meant to have.
        has_right_output = any(agree(*pair) for pair in expected_and_actual(values))
        return Match(Fit.WRONG if is_surely_wrong or has_right_output else Fit.UNMATCHED, values)

    def _as_blindly_guessed(self) -> Match | None:
        """The first guess that gives the solution's answer, or else that of a known mistake."""
        as_mistake = None
        for values in chain([self.guess], self._blind_guesses()):
            answer = self._layer.answer_under(values)
            if self._key.accepts(self._layer.probe, answer):
                return Match(Fit.SOLUTION, values)
            if as_mistake is None and self._is_answer_of_a_mistake(answer):
                as_mistake = Match(Fit.MISTAKE, values)
        return as_mistake

    # Proposing values.

    def _by_name_and_shape(self, weights: Values) -> Values:
        return first_guess(replace(self._both_layers, weights=weights))

    def _by_order_of_use(self, weights: Values) -> Values:
        layers = replace(self._both_layers, weights=weights)
        return guess_in_order(layers, self._layer.order_of_use, self._solution.order_of_use())

    def _rarer_maps(self, transcript: Transcript) -> Iterator[WeightMap]:
        """Maps that few layers need, and that take many calls to find."""
        if with_biases := self._solution.transcript_with_biases():
            yield from self._pairing.maps_with_biases(with_biases)
        yield from self._pairing.maps_with_other_signs(transcript)
        yield from self._pairing.maps_by_finite_differences(transcript)

    def _proposals(self, case_set: int) -> Iterator[Values]:
        """Values to try, from the solution's transcript on this set of cases."""
        transcript = self._solution.transcript(case_set)
        if transcript is not None:
            for weight_map in self._pairing.maps(transcript, case_set):
                yield weight_map(self._weights)
        elif case_set == VARIED_SET:  # Blind guesses are many, so they are tried for one set only.
            yield from self._blind_guesses()

    def _blind_guesses(self) -> Iterator[Values]:
        """Many ways to cut up the solution's weights, which go by shapes alone."""
        return blind_guesses(replace(self._both_layers, shapes=self._pairing.shapes_in_use))

    def _with_unused_at_zero(self, values: Values) -> Values:
        """Zero the parameters that have no effect on the probe, unless the first guess fills them.

        ``closest_values`` gives random values to all unfilled parameters except biases. A bias is
        recognised by its effect, so an unused bias got random values too. This resets it to zero.
        """
        in_use = self._pairing.shapes_in_use
        return {
            name: array if name in in_use or name in self.guess else np.zeros_like(array)
            for name, array in values.items()
        }

    # Judging answers.

    def _first_accepted(self, key: Key, maps: Iterable[WeightMap]) -> Values | None:
        """The values from the first map under which the layer gives this key's answer."""
        layer = self._layer
        for weight_map in maps:
            values = weight_map(key.weights[layer.variant])
            if key.accepts(layer.probe, layer.answer_under(values)):
                return values
        return None

    def _is_answer_of_a_mistake(self, answer: Answer) -> bool:
        probe = self._layer.probe
        return any(agree(answer_of(probe), answer) for _, answer_of in self._key.mistakes)

    def _is_surely_wrong(self, transcript: Transcript) -> bool:
        """Whether the layer differs from the solution even when all weights are equal.

        That proves nothing of a layer that uses, say, ``tanh(w)`` where the solution uses ``w``.
        """
        differs = self._pairing.differs_at_equal_weights(transcript)
        return differs and not self._layer.may_transform_its_weights()
