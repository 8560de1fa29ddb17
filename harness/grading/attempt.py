"""A student's definition, set up to be compared with the key, and its answers."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from math import prod

import numpy as np

from gnncheck.grading.cases import Case
from gnncheck.grading.host import Answer, Callee, Shape
from gnncheck.grading.key import Key, agree, distance
from gnncheck.grading.matching import assignments
from gnncheck.reference.graph import Array

Values = dict[str, Array]

_MAX_HEADS, _HEAD_TRIES = 8, 50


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

    def record(self, case: Case) -> None:
        self.answers[case] = self.ask(case)
        self._accepted[case] = self.key.accepts(case, self.answers[case])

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
                for case in cases:
                    self.record(case)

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
        candidates = assignments(shapes, weights)
        first = next(candidates, None)
        self._assign(setup, first or {})
        if self._ask_twice(probe).error or not self.repeats or self.several_heads:
            return
        expected, tried = self.key.expected(probe), []
        for values, answer in self._trials(probe, chain([first or {}], candidates)):
            if agree(expected, answer):
                self._untried[setup] = candidates
                return
            tried.append((values, answer))
        # No values make it right. Those under which it makes a known mistake are as telling.
        for _, mistake in self.key.mistakes:
            for values, answer in tried:
                if agree(mistake(probe), answer):
                    self._assign(setup, values)
                    return
        self.several_heads = self._has_several_heads(probe, shapes)
        self._assign(setup, min(tried, key=lambda trial: distance(expected, trial[1]))[0])
        if not self.several_heads and (
            weights or any(prod(shape) > 1 for shape in shapes.values())
        ):
            self.matched = False

    def _trials(self, probe: Case, candidates: Iterable[Values]) -> Iterator[tuple[Values, Answer]]:
        for values in candidates:
            self._assign(probe.setup, values)
            yield values, self.ask(probe)

    def _has_several_heads(self, probe: Case, shapes: Mapping[str, Shape]) -> bool:
        """Whether it is several copies of the solution side by side."""
        weights, expected = self.key.weights[probe.setup], self.key.expected(probe).arrays[0]
        if not (weights and shapes):
            return False
        heads = max(map(prod, shapes.values())) // max(w.size for w in weights.values())
        if not 2 <= heads <= _MAX_HEADS:
            return False
        copies = {name: np.stack([weight] * heads) for name, weight in weights.items()}
        merged = [Answer((a,)) for a in (np.hstack([expected] * heads), heads * expected, expected)]
        candidates = islice(assignments(shapes, copies), _HEAD_TRIES)
        return any(
            agree(m, answer) for _, answer in self._trials(probe, candidates) for m in merged
        )
