"""A definition that is asked about a task's cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.callee import Callee, Mode, Question
from gnncheck.reference.graphs.graph import Array

#: Gives one layer's or function's answer to a case.
Ask = Callable[[TaskCase, Mode], Answer]


class Work:
    """A callee with a layer for each of the task's variants, numbered as they are.

    Attributes:
        eval_mode: how it is called by default. That is without dropout, if it leaves that on.
        weights: for each variant, the values that its layer's parameters were last given.
        current: the case last asked about, which is the one to blame if it stops.
    """

    def __init__(self, callee: Callee, cases: Cases, is_layer: bool) -> None:
        self.callee = callee
        self.cases = cases
        self.is_layer = is_layer
        self.eval_mode = Mode.EVAL
        self.weights: dict[int, Mapping[str, Array]] = {}
        self.current: TaskCase | None = None
        self._spare_numbers = count(len(cases.variants))

    def build(self) -> None:
        """Construct the layers, if it has any."""
        if self.is_layer:
            for variant in range(len(self.cases.variants)):
                self.callee.build(variant, *self.cases.construction(variant))

    def assign(self, variant: int, weights: Mapping[str, Array]) -> None:
        self.weights[variant] = weights
        self.callee.assign(variant, weights)

    def ask(self, case: TaskCase, mode: Mode | None = None) -> Answer:
        self.current = case
        return self.callee.call(case.variant, self.cases.arguments(case), mode or self.eval_mode)

    def ask_each(self, cases: Sequence[TaskCase], mode: Mode | None = None) -> Iterator[Answer]:
        """Its answers, all of which must be taken before anything else is asked."""
        mode = mode or self.eval_mode
        questions = [Question(case.variant, self.cases.arguments(case), mode) for case in cases]
        answers = self.callee.call_each(questions)
        for case in cases:
            self.current = case
            yield next(answers)

    def new_layer(
        self, variant: int, perturbation_seed: int = 0, weights: Mapping[str, Array] | None = None
    ) -> Ask:
        """The way to ask a layer that has never been called, and leave the usual one as it is.

        It has the weights that it is built with, and any noise, unless ``weights`` are given.
        """
        number = variant
        if self.is_layer:
            number = next(self._spare_numbers)
            self.callee.build_again(variant, number, perturbation_seed)
            if weights is not None:
                self.callee.assign(number, weights)

        def ask(case: TaskCase, mode: Mode) -> Answer:
            self.current = case
            return self.callee.call(number, self.cases.arguments(case), mode)

        return ask
