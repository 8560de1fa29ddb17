"""What a student's layer is matched with: stored calls of the solution and of its known mistakes.

A student's own check must match weights without the solution's code. So everything that matching
needs from the solution is worked out once, and saved in the practice file. The key calls such a
piece of saved data a *fact*. ``Reference`` gives these facts:

- A ``Transcript``: some calls of the layer, with the values in its weights and the outputs and
  gradients that they gave. If a student's layer is equal, and repeats those calls, then each number
  in its weights has the same gradients as the solution's number that it stands for.
- The layer's answer when all its weights are equal. No order of the weights changes that answer, so
  it can be compared before any weights are matched.
- The order in which the layer first uses its weights.

A *variant* is one set of constructor arguments, and each variant has its own facts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from gnncheck.compare.side import CannotRun, Side
from gnncheck.compare.transcript import Transcript
from gnncheck.grading.key.key import Key
from gnncheck.grading.matching.case_sets import PROBE_SET, case_sets
from gnncheck.grading.matching.parametrisations import unknowns_in_use
from gnncheck.grading.matching.sides import (
    MOST_ENTRIES,
    MOST_ENTRIES_FOR_DIFFERENCES,
    FiniteDifferenceSide,
    LayerSide,
    build_spare_layer,
    has_true_gradients,
)
from gnncheck.grading.matching.stored_transcripts import transcript_from_plain, transcript_to_plain
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.order_of_use import order_of_use

#: The value that every weight gets when all weights are equal. Biases are then zero.
EQUAL_WEIGHT = 0.3

# Released practice files store the facts under these names.
_TRANSCRIPT = "trail {case_set}"
_TRANSCRIPT_WITH_BIASES = "trail with biases"
_ANSWER_AT_EQUAL_WEIGHTS = "tied answer"


@dataclass(frozen=True)
class Reference:
    """One variant of the solution, or of the known mistake with the index ``mistake``."""

    key: Key
    variant: int
    mistake: int | None = None

    def transcript(self, case_set: int = PROBE_SET) -> Transcript | None:
        """The transcript on one of the ``case_sets``, with the biases at zero.

        The result is None if no transcript can be made, or if an older practice file lacks it.
        """
        name = _TRANSCRIPT.format(case_set=case_set)
        stored = self._fact(name, lambda: self._make_transcript(case_set, with_biases=False))
        return None if stored is None else transcript_from_plain(stored)

    def transcript_with_biases(self) -> Transcript | None:
        """A transcript in which biases get values like any weight. None if there are no biases.

        Some layers need this: with their biases at zero, a norm leaves no gradient to go by.
        """
        if not self.key.biases()[self.variant]:
            return None
        stored = self._fact(
            _TRANSCRIPT_WITH_BIASES, lambda: self._make_transcript(PROBE_SET, with_biases=True)
        )
        return None if stored is None else transcript_from_plain(stored)

    def answer_at_equal_weights(self) -> Answer | None:
        """The answer on the probe, with ``EQUAL_WEIGHT`` in all weights and zero in all biases."""
        stored = self._fact(_ANSWER_AT_EQUAL_WEIGHTS, self._run_at_equal_weights)
        return None if stored is None else Answer.from_json(stored)

    def order_of_use(self) -> list[str]:
        """The solution's weights by name, in order of use. Empty in an older practice file."""
        probe = self.key.cases.probes[self.variant]
        name = f"order of use in variant {self.variant}"
        # This runs the function `order_of_use` on the solution, and stores its answer as a fact.
        return self.key.cached_examination(name, probe, order_of_use).strings

    def _fact(self, what: str, compute: Callable[[], Any]) -> Any:
        """The result of ``compute``, cached in the key."""
        whose = "the solution" if self.mistake is None else f"mistake {self.mistake}"
        name = f"{what} of {whose} in variant {self.variant}"
        if self.key.solution.is_recorded:  # The key is a practice file, and has no code to run.
            return self.key.facts.get(name)
        return self.key.cached_fact(name, compute)

    def _run_at_equal_weights(self) -> Any:
        key = self.key
        biases = key.biases()[self.variant]
        equal_weights = {
            name: np.full(weight.shape, 0 if name in biases else EQUAL_WEIGHT)
            for name, weight in key.weights[self.variant].items()
        }
        # An answer sheet runs one definition, the solution or a mistake, on the task's cases.
        if self.mistake is None:
            answer_sheet = key.expected
        else:
            _, answer_sheet = key.mistakes[self.mistake]
        probe = key.cases.probes[self.variant]
        return answer_sheet.under(weights=equal_weights, case=probe).to_json()

    def _make_transcript(self, case_set: int, with_biases: bool) -> Any:
        """Run the layer, and return its transcript as plain data. None if none can be made."""
        side = self._side(case_set)
        if side is None:
            return None
        held_at_zero = [] if with_biases else self.key.biases()[self.variant]
        try:
            transcript = Transcript.of(unknowns_in_use(side, held_at_zero), optional=held_at_zero)
        except CannotRun:
            return None
        return transcript_to_plain(transcript)

    def _side(self, case_set: int) -> Side | None:
        """A new layer that runs on these cases. None if it has no weights, or too many."""
        key = self.key
        if self.mistake is None:
            executor = key.new_executor()
        else:
            mistake, _ = key.mistakes[self.mistake]
            executor = mistake.executor
        # The calls overwrite the weights, so they get a second instance of the layer.
        layer = build_spare_layer(executor, key.cases, self.variant)
        of_solution = key.weights[self.variant]  # A mistake may have further parameters.
        all_shapes = executor.parameters(layer)
        shapes = {name: shape for name, shape in all_shapes.items() if name in of_solution}
        size = sum(map(prod, shapes.values()))
        if not 0 < size <= MOST_ENTRIES:
            return None
        inputs = case_sets(key.cases, self.variant)[case_set]
        side = LayerSide(executor, layer, shapes, key.cases, inputs)

        # If the solution cuts autograd, as with `detach()`, measure its gradients instead. A known
        # mistake keeps its wrong gradients, since a student who makes that mistake has them too.
        can_measure = self.mistake is None and size <= MOST_ENTRIES_FOR_DIFFERENCES
        if can_measure and not has_true_gradients(side):
            return FiniteDifferenceSide(side)
        return side


def mistakes_of(key: Key, variant: int) -> list[Reference]:
    return [Reference(key, variant, index) for index in range(len(key.mistakes))]


def find_all(key: Key) -> None:
    """Compute every fact that matching may ask for, so that the key can be saved with them."""
    if not key.task.agreement:  # The task does not compare answers with the solution's.
        return
    for variant, weights in enumerate(key.weights):
        if not weights:
            continue
        solution = Reference(key, variant)
        solution.order_of_use()
        solution.transcript_with_biases()
        for case_set in range(len(case_sets(key.cases, variant))):
            solution.transcript(case_set)
        for reference in (solution, *mistakes_of(key, variant)):
            reference.answer_at_equal_weights()
            reference.transcript()
