"""Finds where two models part: on each side, the first value that the other never computes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from gnncheck.compare.foreign_steps import HistoryWithForeignSteps
from gnncheck.compare.torch_side import finest_caller
from gnncheck.instruments.history import Step, StepKey
from gnncheck.instruments.locations import Location
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import argument_tensors, as_arrays
from gnncheck.torch_models.measuring import widest_epsilon
from gnncheck.torch_models.torch_model import TorchModel

#: A value with fewer distinct entries than this may be found on the other side by chance.
_TELLING_ENTRIES = 2
#: Two values are equal to within so many epsilons, and always to within this share.
_ROUNDING_EPSILONS, _LEAST_ROUNDING = 30, 1e-9


class Parting(NamedTuple):
    """Where one side leaves the other.

    Attributes:
        last_shared: the last submodule before that, all of whose results the other has too.
    """

    location: Location | None = None
    last_shared: str | None = None


class _Trace:
    """The values of one call.

    Attributes:
        last: the steps that made the outputs.
        values: for each step, which is one operation's result, its distinct absolute values.
        pool: those of all steps, with those of the arguments and the weights.
    """

    def __init__(self, model: TorchModel, graphs: Sequence[Graph], precise: bool) -> None:
        copy = model.copy().own
        if precise:
            copy.convert(model.caller.device, torch.float64)
        caller = replace(
            finest_caller(model.binding, precise),
            training=model.caller.training,
            grad=model.caller.grad,
        )
        given: list[Array] = []

        def note_arguments(arguments: dict[str, object]) -> None:
            given.extend(each.copy() for each in as_arrays(argument_tensors(arguments)).values())

        with HistoryWithForeignSteps(copy.root) as history:
            returned = caller(copy, graphs, before=note_arguments)
        self.history, self.last = history, history.makers(returned.tensors.values())
        self.values = {
            key: _distinct(as_arrays({"": step.tensor})[""]) for key, step in history.steps.items()
        }
        held = as_arrays({str(place): weight for place, weight in enumerate(copy.weights)})
        outside = _union(map(_distinct, [*given, *held.values()]))
        self.pool = _union([outside, *self.values.values()])
        self._nodes = sum(graph.num_nodes for graph in graphs)

        #: The steps that give new numbers. The others only move numbers, or leave some out.
        self._computing: set[StepKey] = set()
        for key, step in history.steps.items():
            taken = _union(self.values[each] for each in step.inputs)
            new = np.setdiff1d(self.values[key], taken, assume_unique=True)
            if not _are_among(new, outside, rounding=0):
                self._computing.add(key)
        self._computed = _union(self.values[key] for key in self._computing)
        blanking = filter(self._blanks_entries, history.steps.keys() - self._computing)
        self._left_by_blanking = [self.values[key] for key in blanking]

    def _is_own(self, key: StepKey, other: "_Trace", rounding: float) -> bool | None:
        """Whether the other side lacks what this step gave. None if the step does not show it."""
        values = self.values[key]
        is_telling = len(values) >= _TELLING_ENTRIES
        if key in self._computing:
            if _are_among(values, other._computed, rounding):
                return False if is_telling else None
            return not self._holds_edge_values_of(other, key, rounding)

        # The step only moves numbers, or leaves some out.
        if is_telling and other._has_exactly(values, rounding):
            return False
        if self._blanks_entries(key) and not other._blanks_alike(values, rounding):
            return True
        return None

    def _holds_edge_values_of(self, other: "_Trace", key: StepKey, rounding: float) -> bool:
        """Whether this step is over all pairs of nodes, and contains some step of the other side.

        A dense layer also works out the pairs that are no edge, and masks them later.
        """
        shape = self.history.steps[key].tensor.shape
        if shape.count(self._nodes) < 2 and self._nodes**2 not in shape:
            return False
        candidates = (other.values[each] for each in other._computing)
        return any(
            len(values) >= self._nodes and _are_among(values, self.values[key], rounding)
            for values in candidates
        )

    def _blanks_entries(self, key: StepKey) -> bool:
        """Whether it has its input's shape with some numbers gone, as a ReLU's result does."""
        steps = self.history.steps
        return any(
            steps[each].tensor.shape == steps[key].tensor.shape
            and len(self.values[each]) > len(self.values[key])
            for each in steps[key].inputs
        )

    def _blanks_alike(self, left: Array, rounding: float) -> bool:
        """Whether this side's blanking steps leave the same values, or likewise none."""
        if not len(left):
            return not all(map(len, self._left_by_blanking))
        return _are_among(left, _union(self._left_by_blanking), rounding)

    def _has_exactly(self, values: Array, rounding: float) -> bool:
        alike = (each for each in self.values.values() if len(each) == len(values))
        return any(_are_among(values, each, rounding) for each in alike)

    def parting_from(self, other: "_Trace", rounding: float) -> Parting:
        is_own = partial(self._is_own, other=other, rounding=rounding)
        step = self.history.first_wrong(self.last, is_own)
        if step is None and self.last:  # It stops short of what the other goes on to compute.
            step = self.history.steps[self.last[-1]]
        if step is None:
            return Parting()
        return Parting(step.location, self._last_shared_module(step, other, rounding))

    def _last_shared_module(self, parting: Step, other: "_Trace", rounding: float) -> str | None:
        """The last submodule before the parting, and apart from it, whose values the other has."""
        inside = parting.location.module
        found = None
        for key, step in self.history.steps.items():
            if step is parting:
                break
            module = step.location.module
            encloses = f"{inside}.".startswith(f"{module}.") or module.startswith(f"{inside}.")
            values = self.values[key]
            is_apart = bool(module) and not encloses
            is_telling = len(values) >= _TELLING_ENTRIES
            if is_apart and is_telling and _are_among(values, other.pool, rounding):
                found = _outermost_apart(module, inside)
        return found


def _outermost_apart(module: str, other: str) -> str:
    """``convs.1`` for ``convs.1.lin``, if the other is ``convs.2``."""
    steps, others = module.split("."), other.split(".")
    depth = 1
    while depth < len(steps) and (steps[:depth] == others[:depth] or steps[depth].isdigit()):
        depth += 1
    return ".".join(steps[:depth])


def _distinct(values: Array) -> Array:
    """The distinct finite values, sorted. Signs are dropped, since a rewrite may reverse them.

    Whole numbers are left out: any call has plenty, as degrees, indices and masks.
    """
    sizes = np.abs(values.astype(float)).ravel()
    return np.unique(sizes[np.isfinite(sizes) & (sizes != sizes.round())])


def _union(arrays: Iterable[Array]) -> Array:
    return np.unique(np.concatenate([[], *arrays]))


def _are_among(values: Array, pool: Array, rounding: float) -> bool:
    """Whether each value is in the sorted ``pool``, to within this share of the largest value."""
    if not len(values) or not len(pool):
        return not len(values)
    above = np.searchsorted(pool, values).clip(0, len(pool) - 1)
    below = (above - 1).clip(0)
    distances = np.minimum(np.abs(pool[above] - values), np.abs(pool[below] - values))
    return bool((distances <= rounding * values.max()).all())


def find_parting(model: TorchModel, other: TorchModel, graphs: Sequence[Graph]) -> list[Parting]:
    """Where the model leaves the other, and the reverse, on graphs where their outputs differ."""
    epsilons = [widest_epsilon(each.binding) for each in (model, other)]
    precise = None not in epsilons
    epsilon = max(each or model.binding.own_epsilon for each in epsilons)
    mine, theirs = (_Trace(each, graphs, precise) for each in (model, other))
    rounding = max(_LEAST_ROUNDING, _ROUNDING_EPSILONS * epsilon)
    return [mine.parting_from(theirs, rounding), theirs.parting_from(mine, rounding)]
