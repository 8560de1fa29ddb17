"""A student's definition, set up to be compared with the key, and its answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from math import prod

import numpy as np

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.matching.matching import MAX_NUMBERS, Values, assignments, has_room
from gnncheck.grading.matching.tracing import Tracer, Use, paired, uses_in
from gnncheck.grading.running.answers import Answer, Shape, agree, distance
from gnncheck.grading.running.host import Callee, Mode

_MAX_HEADS = 8
_FEW_TRIES = 16
_NEARLY_ALL = 0.9


class Attempt:
    """One student's work on one task.

    Attributes:
        answers: what it gave for each case so far.
        shapes, values: for each setup, its parameters' shapes and what they were set to.
        matched: whether those values are known to be the right ones.
        several_heads: whether it turned out to be several copies of the solution.
        repeats: whether two calls agreed.
        needs_dropout_off: whether they agree only with dropout switched off, as it then stays.
        current: the case last asked about, which is the one to blame if it stops.
    """

    def __init__(self, key: Key, callee: Callee) -> None:
        self.key, self.callee = key, callee
        self.answers: dict[TaskCase, Answer] = {}
        self._accepted: dict[TaskCase, bool] = {}
        self.shapes: dict[int, dict[str, Shape]] = {}
        self.values: dict[int, Values] = {}
        self.matched = self.repeats = True
        self.several_heads = self.needs_dropout_off = False
        self._untried: dict[int, Iterator[Values]] = {}
        self.current: TaskCase | None = None

    def prepare(self) -> None:
        """Build a layer for each setup, and give it the solution's weights."""
        if self.key.has_biases and self.key.task.agreement:
            self.key.cases.build(self.callee, 0)
            # A layer with no room for the biases is right if the rest is.
            if not has_room(self.callee.parameters(0), self.key.weights[0]):
                self.key = self.key.without_biases()
        for setup, probe in enumerate(self.key.cases.probes):
            if self.key.is_layer:
                self.current = None
                self.key.cases.build(self.callee, setup)
            if self.key.is_layer and self.key.task.agreement:
                self._match(probe)
            else:
                self._ask_twice(probe)

    def ask(self, case: TaskCase, mode: Mode | None = None) -> Answer:
        """Its answer, by default in eval mode."""
        self.current = case
        return self.callee.call(case.setup, self.key.cases.arguments(case), mode or self.mode)

    def ask_each(self, cases: Sequence[TaskCase], mode: Mode) -> Iterator[Answer]:
        """Its answers, all of which must be taken before anything else is asked."""
        calls = [(case.setup, self.key.cases.arguments(case), mode) for case in cases]
        answers = self.callee.call_each(calls)
        for case in cases:
            self.current = case
            yield next(answers)

    @property
    def mode(self) -> Mode:
        """How it is called in eval mode."""
        return Mode.EVAL_WITHOUT_DROPOUT if self.needs_dropout_off else Mode.EVAL

    def ask_afresh(self, case: TaskCase) -> Answer:
        """The answer of a layer that has never been called."""
        self.key.cases.build(self.callee, case.setup)
        self.assign(case.setup, self.values[case.setup])
        return self.ask(case)

    def record(self, cases: Sequence[TaskCase]) -> None:
        """Ask about each case, and judge the answers, also if it stops before the last."""
        given: dict[TaskCase, Answer] = {}
        try:
            given.update(zip(cases, self.ask_each(cases, self.mode), strict=True))
        finally:
            self.answers.update(given)
            self._accepted.update({c: self.key.accepts(c, answer) for c, answer in given.items()})

    @property
    def wrong(self) -> list[TaskCase]:
        """The cases so far whose answers the key does not accept."""
        return [case for case, accepted in self._accepted.items() if not accepted]

    @property
    def is_layout_known(self) -> bool:
        """Whether each layer was matched, or has the parameters of one that was matched exactly."""
        exact = [self.shapes[setup] for setup in self._untried]
        return self.matched or all(shapes in exact for shapes in self.shapes.values())

    @property
    def varies(self) -> bool:
        """Whether it has given two different results."""
        return len({a.fingerprint for a in self.answers.values() if not a.error}) > 1

    def is_right(self, case: TaskCase) -> bool:
        return self.key.accepts(case, self.ask(case))

    def agrees(self, case: TaskCase) -> bool:
        """Whether it gives the solution's very answer, which not every task asks for."""
        return agree(self.key.expected(case), self.ask(case))

    @property
    def is_sometimes_right(self) -> bool:
        """Whether more answers are right than nonsense gets from features of zero and the like."""
        return len(self.wrong) < _NEARLY_ALL * len(self.answers)

    def accept_all(self) -> None:
        self._accepted = dict.fromkeys(self._accepted, True)

    def rematch(self) -> None:
        """Values may pass the probe by luck, so let others put the wrong numbers right."""
        for setup, untried in self._untried.items():
            probe = self.key.cases.probes[setup]
            cases = [case for case in self.answers if case.setup == setup]
            while missed := [c for c in cases if not self._accepted[c] and self._is_comparable(c)]:
                best = self.values[setup]
                right = [case for case in [probe, *cases] if self._accepted.get(case, True)]
                candidates = chain(self._traced([probe, missed[0]]), untried)
                for _, answer in self._trials(missed[0], candidates):
                    if self.key.accepts(missed[0], answer) and all(map(self.is_right, right)):
                        self.record(cases)
                        break
                else:
                    self.assign(setup, best)
                    break

    def _is_comparable(self, case: TaskCase) -> bool:
        return bool(np.isfinite(distance(self.key.expected(case), self.answers[case])))

    def _ask_twice(self, case: TaskCase) -> Answer:
        first, second = self.ask(case), self.ask(case)
        # Where any right answer will do, it may be another each time.
        if first.error or not first.finite or self.key.solution.compare or agree(first, second):
            return first
        self.repeats = False
        first, second = self.ask_each([case, case], Mode.EVAL_WITHOUT_DROPOUT)
        self.needs_dropout_off = agree(first, second)
        return first

    def assign(self, setup: int, values: Values) -> None:
        self.values[setup] = values
        self.callee.assign(setup, values)

    def _match(self, probe: TaskCase) -> None:
        setup, weights = probe.setup, self.key.weights[probe.setup]
        shapes = self.shapes[setup] = self.callee.parameters(setup)
        like = self.values.get(setup - 1) if self.matched else None
        first = paired(shapes, weights)
        self.assign(setup, first)
        answer = self._ask_twice(probe)
        is_random = not self.repeats and not self.needs_dropout_off
        if answer.error or is_random or self.several_heads:
            return
        candidates = self._candidates(probe, first, like)
        # Once a setup has no match, the mark no longer depends on the others.
        found, explained = self._search(
            probe, islice(candidates, None if self.matched else _FEW_TRIES)
        )
        if not explained:
            self.several_heads = self._has_several_heads(probe, self._in_use(probe, shapes))
            if not self.several_heads and (weights or any(prod(s) > 1 for s in shapes.values())):
                self.matched = False
        self.assign(setup, found)

    def _candidates(self, probe: TaskCase, first: Values, like: Values | None) -> Iterator[Values]:
        """Values to try, likeliest first. Each kind is worked out only if it is needed."""
        shapes, weights = self.shapes[probe.setup], self.key.weights[probe.setup]
        yield first
        yield from islice(assignments(shapes, weights, like), 1)
        yield from self._traced([probe])
        used = self._in_use(probe, shapes)
        if next(assignments(used, weights), None) is not None:
            shapes = used
        yield from assignments(shapes, weights, like)

    def _traced(self, cases: Sequence[TaskCase]) -> Iterator[Values]:
        setup = cases[0].setup

        def uses_under(values: Values) -> list[Use]:
            self.assign(setup, values)
            return uses_in(list(self.ask_each(cases, Mode.WEIGHT_INPUTS)))

        if wanted := uses_in([self.key.expected(case, Mode.WEIGHT_INPUTS) for case in cases]):
            for order in wanted, wanted[::-1]:
                yield Tracer(self.shapes[setup], self.key.weights[setup], order).trace(uses_under)

    def _in_use(self, probe: TaskCase, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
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

    def _search(self, probe: TaskCase, candidates: Iterator[Values]) -> tuple[Values, bool]:
        """The best values, and whether they give the solution's answer or a known mistake's."""
        expected = self.key.expected(probe)
        tried: list[tuple[Values, Answer]] = []
        mistaken: list[Values] = []
        while True:
            start = len(tried)
            for values, answer in self._trials(probe, islice(candidates, _FEW_TRIES)):
                if self.key.accepts(probe, answer):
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
        closest, _ = min(tried, key=lambda trial: distance(expected, trial[1]))
        return closest, False

    def _trials(
        self, probe: TaskCase, candidates: Iterable[Values]
    ) -> Iterator[tuple[Values, Answer]]:
        for values in candidates:
            self.assign(probe.setup, values)
            yield values, self.ask(probe)

    def _has_several_heads(self, probe: TaskCase, shapes: Mapping[str, Shape]) -> bool:
        """Whether it is several copies of the solution side by side."""
        weights, arrays = self.key.weights[probe.setup], self.key.expected(probe).arrays
        if not (weights and shapes and arrays):
            return False
        expected = arrays[0]
        largest = max(weight.size for weight in weights.values())
        heads = sum(size // largest for size in map(prod, shapes.values()))
        fused = max(map(prod, shapes.values())) // largest
        if fused >= 2:
            heads, weights = fused, {name: np.stack([w] * fused) for name, w in weights.items()}
        if not 2 <= heads <= _MAX_HEADS:
            return False
        merged = [Answer.of(a) for a in (np.hstack([expected] * heads), heads * expected, expected)]
        candidates = islice(assignments(shapes, weights), 3 * _FEW_TRIES)
        return any(
            agree(m, answer) for _, answer in self._trials(probe, candidates) for m in merged
        )
