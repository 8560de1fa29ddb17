"""Searches for the values under which a student's layer gives the solution's answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain, islice
from math import prod

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import AnswerSheet, Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.guesses import MAX_NUMBERS, Guess, Sides, paired
from gnncheck.grading.matching.rearranging import has_room, rearrangements
from gnncheck.grading.matching.tracing import ColumnMatcher, WeightUse, weight_uses
from gnncheck.grading.running.answers import Answer, agree, distance
from gnncheck.grading.running.callee import Mode
from gnncheck.instruments.biases import is_vector
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

_MAX_HEADS = 8
_TRIES_IN_A_ROUND = 16


class Matcher:
    """Sets the parameters of work whose layers have been built.

    Attributes:
        key: the one to mark by. It has the biases at zero if the work has no room for them.
        matched: whether the work's weights are known to be the right ones.
        several_heads: whether the work turned out to be several copies of the solution.
    """

    def __init__(self, key: Key, work: Work) -> None:
        self._work = work
        self._biases = cache(self._find_biases)
        self._shapes = cache(work.callee.parameters)
        #: For each variant that gives the solution's answer, the guesses that are left.
        self._untried: dict[int, Iterator[Guess]] = {}
        self._last_found: Guess | None = None
        self._seen_mistakes: list[AnswerSheet] = []
        self.key = key
        self.matched = True
        self.several_heads = False
        if key.has_biases and not has_room(self._sides(0)):
            self.key = key.without_biases()

    def match(self, is_random: bool) -> None:
        """Give each layer the best weights. Random work gets a guess, since no answer can tell."""
        for probe in self.key.cases.probes:
            guess = Guess(paired(self._sides(probe.variant)))
            self._work.assign(probe.variant, guess.values)
            if is_random or self.several_heads:
                continue
            answer = self._work.ask(probe)
            if not answer.error:
                self._match_variant(probe, guess, answer)

    @property
    def knows_layout(self) -> bool:
        """Whether each layer was matched, or has the parameters of one that was matched exactly."""
        if self.matched:
            return True
        exact = [self._shapes(variant) for variant in self._untried]
        return all(self._shapes(probe.variant) in exact for probe in self.key.cases.probes)

    def rematch(self, wrong: TaskCase, right: Sequence[TaskCase]) -> bool:
        """Weights may pass the probe by luck, so look for others that put a wrong case right.

        They must keep the ``right`` cases of that variant right. If none do, nothing changes.
        """
        variant = wrong.variant
        if variant not in self._untried:
            return False
        before = self._work.weights[variant]
        probe = self.key.cases.probes[variant]
        guesses = chain(self._traced([probe, wrong]), self._untried[variant])
        for _, answer in self._try_each(guesses, wrong):
            if self.key.accepts(wrong, answer) and all(map(self._is_right, [probe, *right])):
                return True
        self._work.assign(variant, before)
        return False

    def _is_right(self, case: TaskCase) -> bool:
        return self.key.accepts(case, self._work.ask(case))

    def _find_biases(self, variant: int) -> frozenset[str]:
        if not any(map(is_vector, self._shapes(variant).values())):
            return frozenset()
        # On another layer, since one with a cache would keep what its first weights gave.
        ask = self._work.new_layer(variant)
        answer = ask(self.key.cases.probes[variant], Mode.BIASES)
        return frozenset(name for name in answer.words if name)

    def _sides(self, variant: int) -> Sides:
        zeroed = self.key.zeroed[variant] if self.key.zeroed else ()
        weights = self.key.weights[variant]
        return Sides(
            shapes=self._shapes(variant),
            biases=self._biases(variant),
            weights={name: weight for name, weight in weights.items() if name not in zeroed},
            weight_biases=frozenset(self.key.biases()[variant]),
        )

    def _match_variant(self, probe: TaskCase, guess: Guess, answer: Answer) -> None:
        if self.matched:
            guesses = self._guesses(probe, like=self._last_found)
        else:  # The mark no longer depends on this variant.
            guesses = islice(self._guesses(probe, like=None), _TRIES_IN_A_ROUND - 1)
        trials = chain([(guess, answer)], self._try_each(guesses, probe))
        best, is_explained = self._search(probe, trials, guesses)

        if not is_explained:
            sides = self._sides(probe.variant)
            self.several_heads = self._has_several_heads(probe)
            has_weights = bool(sides.weights) or any(prod(s) > 1 for s in sides.shapes.values())
            if has_weights and not self.several_heads:
                self.matched = False
        self._last_found = best
        self._work.assign(probe.variant, best.values)

    def _guesses(self, probe: TaskCase, like: Guess | None) -> Iterator[Guess]:
        """Values to try, likeliest first. Each kind is worked out only if it is needed."""
        sides = self._sides(probe.variant)
        yield from islice(rearrangements(sides, like), 1)
        yield from self._traced([probe])
        in_use = self._without_idle_parameters(probe)
        if next(rearrangements(in_use), None) is not None:
            sides = in_use
        yield from rearrangements(sides, like)

    def _traced(self, cases: Sequence[TaskCase]) -> Iterator[Guess]:
        """The values that follow from what each parameter is applied to on these cases."""
        variant = cases[0].variant

        def uses_under(values: Mapping[str, Array]) -> list[WeightUse]:
            self._work.assign(variant, values)
            return weight_uses(list(self._work.ask_each(cases, Mode.WEIGHT_INPUTS)))

        wanted = weight_uses([self.key.expected(case, Mode.WEIGHT_INPUTS) for case in cases])
        if wanted:
            for order in (wanted, wanted[::-1]):
                yield Guess(ColumnMatcher(self._sides(variant), order).match(uses_under))

    def _without_idle_parameters(self, probe: TaskCase) -> Sides:
        """Leaves out parameters that change nothing, each of which would multiply the search."""
        sides = self._sides(probe.variant)
        if sum(map(prod, sides.shapes.values())) > MAX_NUMBERS:
            return sides
        rng = np.random.default_rng(0)
        values = {name: rng.uniform(-0.7, 0.7, shape) for name, shape in sides.shapes.items()}
        before = self._answer_under(values, probe)
        in_use = {}
        for name, shape in sides.shapes.items():
            after = self._answer_under({**values, name: rng.uniform(-0.7, 0.7, shape)}, probe)
            if distance(before, after) != 0:
                in_use[name] = shape
        return replace(sides, shapes=in_use)

    def _search(
        self,
        probe: TaskCase,
        trials: Iterator[tuple[Guess, Answer]],
        untried: Iterator[Guess],
    ) -> tuple[Guess, bool]:
        """The best guess, and whether it gives the solution's answer or a known mistake's."""
        biases = self._biases(probe.variant)

        def zeroes_only_biases(guess: Guess) -> bool:
            return all(value.any() or name in biases for name, value in guess.values.items())

        tried: list[tuple[Guess, Answer]] = []
        mistaken: list[Guess] = []
        while True:
            this_round = []
            for guess, answer in islice(trials, _TRIES_IN_A_ROUND):
                if self.key.accepts(probe, answer):
                    self._untried[probe.variant] = untried
                    return guess, True
                this_round.append((guess, answer))
            tried += this_round
            # One more round follows a known mistake, in case its weights were only exchanged.
            # Right work with a weight set to zero can look like one too, so that decides nothing.
            if not this_round or any(map(zeroes_only_biases, mistaken)):
                break
            mistaken += self._making_a_known_mistake(probe, this_round)

        if mistaken:
            return max(mistaken, key=zeroes_only_biases), True
        expected = self.key.expected(probe)
        closest, _ = min(tried, key=lambda trial: distance(expected, trial[1]))
        return closest, False

    def _making_a_known_mistake(
        self, probe: TaskCase, trials: Sequence[tuple[Guess, Answer]]
    ) -> list[Guess]:
        """Mistakes that showed in another variant come first, which saves building the rest."""
        for sheets in (self._seen_mistakes, [sheet for _, sheet in self.key.mistakes]):
            known = _lookup(tuple(sheets), probe)
            found = [(guess, known.place_of(answer)) for guess, answer in trials]
            places = {place for _, place in found if place is not None}
            if places:
                self._seen_mistakes = [sheets[place] for place in sorted(places)]
                return [guess for guess, place in found if place is not None]
        return []

    def _try_each(self, guesses: Iterable[Guess], case: TaskCase) -> Iterator[tuple[Guess, Answer]]:
        for guess in guesses:
            yield guess, self._answer_under(guess.values, case)

    def _answer_under(self, values: Mapping[str, Array], case: TaskCase) -> Answer:
        self._work.assign(case.variant, values)
        return self._work.ask(case)

    def _has_several_heads(self, probe: TaskCase) -> bool:
        """Whether it is several copies of the solution, joined, summed or averaged."""
        sides = self._without_idle_parameters(probe)
        arrays = self.key.expected(probe).arrays
        if not (sides.weights and sides.shapes and arrays):
            return False
        heads, sides = _as_heads(sides)
        if not 2 <= heads <= _MAX_HEADS:
            return False

        one_head = arrays[0]
        joined, summed, averaged = np.hstack([one_head] * heads), heads * one_head, one_head
        merged = [Answer.of(each) for each in (joined, summed, averaged)]
        guesses = islice(rearrangements(sides), 3 * _TRIES_IN_A_ROUND)
        for _, answer in self._try_each(guesses, probe):
            if any(agree(each, answer) for each in merged):
                return True
        return False


def _as_heads(sides: Sides) -> tuple[int, Sides]:
    """How often the largest weight fits, and the weights repeated if the heads share a tensor."""
    largest = max(weight.size for weight in sides.weights.values())
    fits = [prod(shape) // largest for shape in sides.shapes.values()]
    if max(fits) < 2:
        return sum(fits), sides
    heads = max(fits)
    if heads > _MAX_HEADS:
        return heads, sides
    stacked = {name: np.stack([weight] * heads) for name, weight in sides.weights.items()}
    return heads, replace(sides, weights=stacked)


@lru_cache(maxsize=2)  # Each round of one search asks for the same two.
def _lookup(sheets: tuple[AnswerSheet, ...], case: TaskCase) -> "_Lookup":
    return _Lookup([sheet(case) for sheet in sheets])


class _Lookup:
    """Finds an answer among many. A search asks very often, so their sums are compared first."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers = answers
        self._sums = np.array([_finite_numbers(answer).sum() for answer in answers])
        self._slacks = np.array([_slack_of_sum(answer) for answer in answers])

    def place_of(self, answer: Answer) -> int | None:
        """That of the first answer which agrees with this one."""
        is_near = abs(self._sums - _finite_numbers(answer).sum()) <= self._slacks
        for place in np.flatnonzero(is_near).tolist():
            if agree(self._answers[place], answer):
                return int(place)
        return None


def _finite_numbers(answer: Answer) -> Array:
    numbers: Array = answer.numbers[np.isfinite(answer.numbers)]
    return numbers


def _slack_of_sum(answer: Answer) -> float:
    """How far from its sum that of an answer which agrees can be."""
    numbers = _finite_numbers(answer)
    scale = float(abs(numbers).max(initial=ROUGHLY.least_scale))
    return ROUGHLY.rounding * scale * numbers.size
