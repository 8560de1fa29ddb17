"""Wraps a layer, wherever it runs, as the ``Side`` that ``gnncheck.compare`` pairs weights on.

A *side* takes all its weights as one flat vector of *entries*. It gives its outputs, and the
gradient of a weighted sum of them. A *trial* is the number of a call: it picks the case, and the
factors of that sum, which are the *cotangent*. An *executor* builds and runs layers, each under a
number.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gnncheck.compare.side import CannotRun, Run, Side, Weight, by_name, cotangent
from gnncheck.compare.unknowns import Leaning, random_entries
from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.running.answers import Shape
from gnncheck.grading.running.executor import CallRequest, Executor, Mode
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Array

#: Layers for matching are numbered from here. They are widened to float64, and give no answers.
_FIRST_LAYER = 1_000_000
#: Large enough for float32, and small enough that it seldom crosses a kink.
_STEP = 1e-3
#: How far autograd may be from a measured slope, as a share of the norm of the slope's terms.
_SLOPE_TOLERANCE = 0.005


def new_layer(executor: Executor, cases: Cases, variant: int) -> int:
    """Builds a layer for matching, and gives its number."""
    executor.build(_FIRST_LAYER + variant, *cases.construction(variant))
    return _FIRST_LAYER + variant


class LayerSide:
    """Runs a layer on some cases in turn. Parameters that ``shapes`` leaves out stay as built."""

    #: It runs in float64 if it can, but any step inside it may still round to float32.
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
        self._questions = [CallRequest(layer, cases.arguments(case), mode) for case in inputs]

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        question = self._questions[trial % len(self._questions)]
        named = by_name(self.weights, values)
        answer = self._executor.run(question, named, trial if gradient else None)
        if answer.error:
            raise CannotRun(answer.error)
        try:
            result = answer.value
            outputs = np.asarray(result["outputs"], float).ravel()
            slopes = np.asarray(result["gradient"], float).reshape(len(values) if gradient else 0)
        except (TypeError, ValueError, LookupError):
            raise CannotRun("it gave no outputs with their gradient") from None
        return Run(outputs, slopes if gradient else None)


class ByDifferences:
    """A side whose gradient is measured, at two calls for each entry of its weights."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self.weights = side.weights
        self.epsilon = side.epsilon

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        run = self._side.run(values, trial, gradient=False)
        if not gradient:
            return run
        slopes = [_slope(self._side, values, axis, trial) for axis in np.eye(len(values))]
        return Run(run.outputs, np.array(slopes))


def has_true_gradients(side: Side) -> bool:
    """Whether autograd agrees with a measured slope. ``detach()`` or NumPy would spoil that."""
    rng = np.random.default_rng(0)
    for trial in range(2):  # One step may cross a kink.
        values, direction = random_entries(side, rng, Leaning.SLIGHT), random_entries(side, rng)
        try:
            gradient = side.run(values, trial, gradient=True).gradient
            slope = _slope(side, values, direction, trial)
        except CannotRun:
            return False
        assert gradient is not None
        terms = gradient * direction
        if abs(terms.sum() - slope) <= _SLOPE_TOLERANCE * np.linalg.norm(terms):
            return True
    return False


def _slope(side: Side, values: Array, direction: Array, trial: int) -> float:
    """How fast the weighted sum of the outputs grows as the weights move in this direction."""
    ahead = side.run(values + _STEP * direction, trial, gradient=False).outputs
    behind = side.run(values - _STEP * direction, trial, gradient=False).outputs
    if ahead.shape != behind.shape:
        raise CannotRun("the shape of its result depends on its weights")
    with np.errstate(invalid="ignore"):
        return float(cotangent(len(ahead), trial) @ (ahead - behind) / (2 * _STEP))
