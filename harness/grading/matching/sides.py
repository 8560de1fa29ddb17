"""Wraps a layer, wherever it runs, as the ``Side`` that ``gnncheck.compare`` pairs weights on.

A ``Side`` takes all its weights as one vector, the *flat weights*, and an *entry* is one number of
that vector. It returns its outputs, and the gradient of a weighted sum of them. A *call number*
selects both the case and the factors of that sum, which are the *cotangent*.

An *executor* builds and runs layers, perhaps in a sandbox. It knows each layer by a number.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.side import (
    CannotRun,
    Run,
    Side,
    Weight,
    by_name,
    cotangent,
    run_with_gradient,
)
from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.running.answers import Shape
from gnncheck.grading.running.executor import CallRequest, Executor, Mode
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Array

#: Weights with more entries than this are not matched. Tasks use narrow layers, which have far
#: fewer. Student code can report any shape, and values for a huge shape would fill the memory.
MOST_ENTRIES = 100_000
#: A finite difference takes two calls for each entry, so it is used only up to this many entries.
MOST_ENTRIES_FOR_DIFFERENCES = 250
#: Matching changes a layer to float64. So it builds spare layers, numbered from here, and leaves
#: alone the layers whose answers are marked.
_FIRST_SPARE_LAYER = 1_000_000
#: The step of a finite difference: large enough for float32, and seldom crossing a kink.
_STEP = 1e-3
#: How far autograd may be from a measured slope, as a share of the norm of the slope's terms.
_SLOPE_TOLERANCE = 0.005


def build_spare_layer(executor: Executor, cases: Cases, variant: int) -> int:
    """Build a layer with the task's constructor arguments number ``variant``. Return its number."""
    executor.build(_FIRST_SPARE_LAYER + variant, *cases.construction(variant))
    return _FIRST_SPARE_LAYER + variant


class LayerSide:
    """Runs a layer on the ``inputs`` in turn. Parameters that ``shapes`` omits stay as built."""

    #: The layer runs in float64 if it can, but any step inside it may still round to float32.
    epsilon = FLOAT32_EPSILON

    def __init__(
        self,
        executor: Executor,
        layer: int,
        shapes: Mapping[str, Shape],
        cases: Cases,
        inputs: Sequence[TaskCase],
        mode: Mode = Mode.EVAL,
    ) -> None:
        self.weights = [Weight(name, shape) for name, shape in shapes.items()]
        self._executor = executor
        self._requests = [CallRequest(layer, cases.arguments(case), mode) for case in inputs]

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        request = self._requests[call_number % len(self._requests)]
        cotangent_seed = call_number if gradient else None
        answer = self._executor.run(request, by_name(self.weights, flat_weights), cotangent_seed)
        if answer.error:
            raise CannotRun(answer.error)
        try:  # The answer may come from a student's process, so its structure is not trusted.
            result = answer.value
            outputs = np.asarray(result["outputs"], float).ravel()
            gradient_size = len(flat_weights) if gradient else 0
            flat_gradient = np.asarray(result["gradient"], float).reshape(gradient_size)
        except (TypeError, ValueError, LookupError):
            raise CannotRun("it gave no outputs with their gradient") from None
        return Run(outputs, flat_gradient if gradient else None)


class FiniteDifferenceSide:
    """Wraps a side, and measures its gradient by central differences in place of autograd."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self.weights = side.weights
        self.epsilon = side.epsilon

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        run = self._side.run(flat_weights, call_number, gradient=False)
        if not gradient:
            return run
        unit_vectors = np.eye(len(flat_weights))
        slopes = [_slope(self._side, flat_weights, each, call_number) for each in unit_vectors]
        return Run(run.outputs, np.array(slopes))


def has_true_gradients(side: Side) -> bool:
    """Whether autograd agrees with a measured slope. ``detach()`` or NumPy would spoil that."""
    rng = np.random.default_rng(0)
    for call_number in range(2):  # One step may cross a kink, so there is a second chance.
        weights = random_weights(side.weights, rng, Distribution.SLIGHTLY_POSITIVE)
        direction = random_weights(side.weights, rng)
        try:
            _, gradient = run_with_gradient(side, weights, call_number)
            slope = _slope(side, weights, direction, call_number)
        except CannotRun:
            return False
        terms = gradient * direction  # Their sum is the slope that autograd predicts.
        if abs(terms.sum() - slope) <= _SLOPE_TOLERANCE * np.linalg.norm(terms):
            return True
    return False


def _slope(side: Side, flat_weights: Array, direction: Array, call_number: int) -> float:
    """How fast the weighted sum of the outputs grows as the weights move in this direction."""
    ahead = side.run(flat_weights + _STEP * direction, call_number, gradient=False).outputs
    behind = side.run(flat_weights - _STEP * direction, call_number, gradient=False).outputs
    if ahead.shape != behind.shape:
        raise CannotRun("the shape of its result depends on its weights")
    with np.errstate(invalid="ignore"):
        return float(cotangent(len(ahead), call_number) @ (ahead - behind) / (2 * _STEP))
