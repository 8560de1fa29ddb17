"""A student's definition, set up to be compared with the key, and its answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import prod

import numpy as np

from gnncheck.grading.cases import Case
from gnncheck.grading.host import Answer, Callee, Shape
from gnncheck.grading.key import Key, agree, distance
from gnncheck.grading.matching import MAX_NUMBERS, Values, assignments

_MAX_HEADS = 8
_FEW_TRIES = 16


class Attempt:
    """One student's work on one task.

    Attributes:
        answers: what it gave for each case so far.
        values: for each setup, what its parameters were set to.
        matched: whether those values are known to be the right ones.
        several_heads: whether it turned out to be several copies of the solution.
        repeats: whether two calls agreed.
        current: the case last asked about, which is the one to blame if it stops.
    """

    def __init__(self, key: Key, callee: Callee) -> None:
        self.key, self._callee = key, callee
        self.answers: dict[Case, Answer] = {}
        self._accepted: dict[Case, bool] = {}
        self.values: dict[int, Values] = {}
        self.matched = self.repeats = True
        self.several_heads = False
        self._untried: dict[int, Iterator[Values]] = {}
        self.current: Case | None = None

    def prepare(self) -> None:
        """Build a layer for each setup, and give it the solution's weights."""
        if self.key.has_biases:
            self.key.cases.build(self._callee, 0)
            # A layer with no room for the biases is right if the rest is.
            if next(assignments(self._callee.parameters(0), self.key.weights[0]), None) is None:
                self.key = self.key.without_biases()
        for setup, probe in enumerate(self.key.cases.probes):
            if self.key.is_layer:
                self.current = None
                self.key.cases.build(self._callee, setup)
                self._match(probe)
            else:
                self._ask_twice(probe)

    def ask(self, case: Case) -> Answer:
        self.current = case
        return self._callee.call(case.setup, self.key.cases.arguments(case))

    def ask_afresh(self, case: Case) -> Answer:
        """The answer of a layer that has never been called."""
        self.key.cases.build(self._callee, case.setup)
        self._assign(case.setup, self.values[case.setup])
        return self.ask(case)

    def record(self, cases: Sequence[Case]) -> None:
        """Ask about each case, and judge the answers, also if it stops before the last."""
        answers = self._callee.call_each([(c.setup, self.key.cases.arguments(c)) for c in cases])
        given: dict[Case, Answer] = {}
        try:
            for case in cases:
                self.current = case
                given[case] = next(answers)
        finally:
            self.answers.update(given)
            self._accepted.update({c: self.key.accepts(c, answer) for c, answer in given.items()})

    @property
    def wrong(self) -> list[Case]:
        """The cases so far whose answers the key does not accept."""
        return [case for case, accepted in self._accepted.items() if not accepted]

    def rematch(self) -> None:
        """Values may pass the probe by luck, so let others put the wrong numbers right."""
        for setup, candidates in self._untried.items():
            probe, cases = (
                self.key.cases.probes[setup],
                [c for c in self.answers if c.setup == setup],
            )
            best = self.values[setup]
            while missed := [c for c in cases if not self._accepted[c] and self._is_comparable(c)]:
                better = (
                    values
                    for values, answer in self._trials(missed[0], candidates)
                    if self.key.accepts(missed[0], answer)
                    and all(
                        self.key.accepts(c, self.ask(c))
                        for c in [probe, *cases]
                        if self._accepted.get(c, True)
                    )
                )
                found = next(better, None)
                self._assign(setup, best := best if found is None else found)
                if found is None:
                    break
                self.record(cases)

    def _is_comparable(self, case: Case) -> bool:
        return bool(np.isfinite(distance(self.key.expected(case), self.answers[case])))

    def _ask_twice(self, case: Case) -> Answer:
        first, second = self.ask(case), self.ask(case)
        if first.finite and not first.error and not agree(first, second):
            self.repeats = False
        return first

    def _assign(self, setup: int, values: Values) -> None:
        self.values[setup] = values
        self._callee.assign(setup, values)

    def _match(self, probe: Case) -> None:
        setup, weights = probe.setup, self.key.weights[probe.setup]
        shapes = self._callee.parameters(setup)
        like = self.values.get(setup - 1) if self.matched else None
        first = next(assignments(shapes, weights, like), Values())
        self._assign(setup, first)
        answer = self._ask_twice(probe)
        if answer.error or not self.repeats or self.several_heads:
            return
        if not agree(self.key.expected(probe), answer):
            used = self._in_use(probe, shapes)
            shapes = shapes if next(assignments(used, weights), None) is None else used
        # Once a setup has no match, the mark no longer depends on the others.
        candidates = islice(
            assignments(shapes, weights, like), None if self.matched else _FEW_TRIES
        )
        found, explained = self._search(probe, candidates)
        if not explained:
            self.several_heads = self._has_several_heads(probe, shapes)
            if not self.several_heads and (weights or any(prod(s) > 1 for s in shapes.values())):
                self.matched = False
        self._assign(setup, found)

    def _in_use(self, probe: Case, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Leaves out parameters that change nothing, each of which would multiply the search."""
        if sum(map(prod, shapes.values())) > MAX_NUMBERS:
            return dict(shapes)
        rng = np.random.default_rng(0)
        base, other = (
            Values({name: rng.uniform(-0.7, 0.7, shape) for name, shape in shapes.items()})
            for _ in "ab"
        )
        changes = (Values({**base, name: other[name]}) for name in shapes)
        before, *after = (answer for _, answer in self._trials(probe, [base, *changes]))
        return {
            name: shape
            for (name, shape), answer in zip(shapes.items(), after, strict=True)
            if distance(before, answer) != 0
        }

    def _search(self, probe: Case, candidates: Iterator[Values]) -> tuple[Values, bool]:
        """The best values, and whether they give the solution's answer or a known mistake's."""
        expected = self.key.expected(probe)
        tried: list[tuple[Values, Answer]] = []
        mistaken: list[Values] = []
        while True:
            start = len(tried)
            for values, answer in self._trials(probe, islice(candidates, _FEW_TRIES)):
                if agree(expected, answer):
                    self._untried[probe.setup] = candidates
                    return values, True
                tried.append((values, answer))
            # One more round follows a known mistake, in case its weights were only exchanged.
            # Right work with a weight set to zero can look like one too, so that settles nothing.
            if len(tried) == start or any(v.zeroes_only_biases for v in mistaken):
                break
            mistaken += [v for v, answer in tried[start:] if self.key.is_mistake(probe, answer)]
        if mistaken:
            return max(mistaken, key=lambda values: values.zeroes_only_biases), True
        return min(tried, key=lambda t: distance(expected, t[1]))[0] if tried else Values(), False

    def _trials(self, probe: Case, candidates: Iterable[Values]) -> Iterator[tuple[Values, Answer]]:
        for values in candidates:
            self._assign(probe.setup, values)
            yield values, self.ask(probe)

    def _has_several_heads(self, probe: Case, shapes: Mapping[str, Shape]) -> bool:
        """Whether it is several copies of the solution side by side."""
        weights, expected = self.key.weights[probe.setup], self.key.expected(probe).arrays[0]
        if not (weights and shapes):
            return False
        largest = max(weight.size for weight in weights.values())
        heads = sum(size // largest for size in map(prod, shapes.values()))
        fused = max(map(prod, shapes.values())) // largest
        if fused >= 2:
            heads, weights = fused, {name: np.stack([w] * fused) for name, w in weights.items()}
        if not 2 <= heads <= _MAX_HEADS:
            return False
        merged = [Answer((a,)) for a in (np.hstack([expected] * heads), heads * expected, expected)]
        candidates = islice(assignments(shapes, weights), 3 * _FEW_TRIES)
        return any(
            agree(m, answer) for _, answer in self._trials(probe, candidates) for m in merged
        )
