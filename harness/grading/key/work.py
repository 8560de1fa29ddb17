"""Calls a student's or the teacher's definition on a task's cases.

An *executor* builds and calls the definition, here or in a sandbox. A *variant* is one way to call
a layer's constructor, and a *mode* is how a call is run, such as in training mode.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import CallRequest, Examination, Executor, Mode
from gnncheck.reference.graphs.graph import Array

#: Gives one layer's or function's answer to a case.
Ask = Callable[[TaskCase, Mode], Answer]


class Work:
    """A definition under test. For a layer class, layer number i is built for variant i.

    Attributes:
        eval_mode: the default mode of calls. If the definition leaves dropout on in eval mode, this
            is changed to the mode that switches dropout off.
        weights: for each variant, the values that its layer's parameters were last given.
        current: the case last asked about, which is the one to blame if the code is stopped.
    """

    def __init__(self, executor: Executor, cases: Cases, is_layer: bool) -> None:
        self.executor = executor
        self.cases = cases
        self.is_layer = is_layer
        self.eval_mode = Mode.EVAL
        self.weights: dict[int, Mapping[str, Array]] = {}
        self.current: TaskCase | None = None
        #: Numbers for the layers that ``new_layer`` builds, after those of the variants.
        self._spare_numbers = count(len(cases.variants))

    def build(self) -> None:
        """Construct the layers, if it has any."""
        if self.is_layer:
            for variant in range(len(self.cases.variants)):
                self.executor.build(variant, *self.cases.construction(variant))

    def assign(self, variant: int, weights: Mapping[str, Array]) -> None:
        self.weights[variant] = weights
        self.executor.assign(variant, weights)

    def restore_weights(self) -> None:
        """Give each layer its ``weights`` again, after other values were put in the executor."""
        for variant, weights in self.weights.items():
            self.executor.assign(variant, weights)

    def ask(self, case: TaskCase, mode: Mode | None = None) -> Answer:
        self.current = case
        return self.executor.call(case.variant, self.cases.arguments(case), mode or self.eval_mode)

    def ask_each(self, cases: Sequence[TaskCase], mode: Mode | None = None) -> Iterator[Answer]:
        """Yield the answer to each case. Take them all before asking anything else."""
        mode = mode or self.eval_mode
        requests = [CallRequest(case.variant, self.cases.arguments(case), mode) for case in cases]
        answers = self.executor.call_each(requests)
        for case in cases:
            self.current = case
            yield next(answers)

    def examine(self, case: TaskCase, examination: Examination) -> Answer:
        self.current = case
        request = CallRequest(case.variant, self.cases.arguments(case), self.eval_mode)
        return self.executor.examine(request, examination)

    def new_layer(
        self, variant: int, perturbation_seed: int = 0, weights: Mapping[str, Array] | None = None
    ) -> Ask:
        """Build a fresh layer beside the variant's usual one, and return a function that asks it.

        The layer keeps its initial weights, perturbed if ``perturbation_seed`` is not 0, unless
        ``weights`` are given. For a task that is a function, nothing is built.
        """
        number = variant
        if self.is_layer:
            number = next(self._spare_numbers)
            self.executor.build_again(variant, number, perturbation_seed)
            if weights is not None:
                self.executor.assign(number, weights)

        def ask(case: TaskCase, mode: Mode) -> Answer:
            self.current = case
            return self.executor.call(number, self.cases.arguments(case), mode)

        return ask
