"""A student's layer, as the search for its weights sees it: its parameters, and its answers.

The *work* is the student's code. A *variant* is one set of constructor arguments, and the work has
built one layer for each variant. An ``Answer`` is what one call gave, a result or an error.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Work
from gnncheck.grading.matching.gradient_pairing import GradientPairing
from gnncheck.grading.matching.guesses import Layouts, Values
from gnncheck.grading.matching.references import EQUAL_WEIGHT
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.order_of_use import order_of_use


class StudentLayer:
    """The layer of one variant.

    Attributes:
        probe: the one ordinary case on which values for the parameters are first tried.
        shapes: the shapes of the layer's parameters, by name.
    """

    def __init__(self, work: Work, variant: int) -> None:
        self._work = work
        self.variant = variant
        self.probe = work.cases.probes[variant]
        self.shapes = work.executor.parameters(variant)

    @cached_property
    def biases(self) -> Collection[str]:
        """The names of the parameters that are only ever added."""
        if not self.shapes:
            return ()
        return frozenset(self._ask_a_new_layer(Mode.LIST_BIASES).strings)

    @cached_property
    def order_of_use(self) -> list[str]:
        """The names of the parameters, in the order in which a call first uses them."""
        return self._work.examine(self.probe, order_of_use).strings

    @cached_property
    def gradient_pairing(self) -> GradientPairing:
        """Finds by gradients which of the solution's numbers each number here stands for."""
        return GradientPairing(self._work, self.variant, self.shapes, self.biases)

    def layouts(self, key: Key) -> Layouts:
        """The names and shapes in both layers, from which to guess where each weight belongs."""
        weights, biases = key.weights[self.variant], key.biases()[self.variant]
        return Layouts(self.shapes, self.biases, weights, biases)

    def may_transform_its_weights(self) -> bool:
        """False only if the layer is known to use each parameter as it is, not as ``tanh(w)``."""
        answer = self._ask_a_new_layer(Mode.TRANSFORMS_WEIGHTS)
        transforms_weights = answer.plain  # The answer as plain data: a bool, or None on an error.
        return transforms_weights is not False

    @cached_property
    def answers_at_equal_weights(self) -> list[Answer]:
        """The answers on the probe with one value in all weights, and with the biases at zero.

        No order of the weights changes such an answer, so it can be compared with the solution's
        before any weights are matched. There are several answers if it is unclear what counts as a
        weight, as with a parameter that holds a single number.
        """
        fillings = self.gradient_pairing.parameters_filled_with(EQUAL_WEIGHT)
        return [self.answer_under(values) for values in fillings]

    def answer_under(self, values: Values) -> Answer:
        """Put these values into the parameters, and call the layer on the probe."""
        self._work.assign(self.variant, values)
        return self._work.ask(self.probe)

    def answers_under(self, values: Values, cases: Sequence[TaskCase]) -> Iterator[Answer]:
        """The same for several cases. The calls are made lazily, so the caller can stop early."""
        self._work.assign(self.variant, values)
        return map(self._work.ask, cases)

    def _ask_a_new_layer(self, mode: Mode) -> Answer:
        """A layer with a cache would keep what this call gave, so the marked layer is not used."""
        call_new_layer = self._work.new_layer(self.variant)
        return call_new_layer(self.probe, mode)
