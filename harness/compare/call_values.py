"""Collects the numbers that a model computes during one call, to look for them in another model.

A *step* is one tensor that a torch operation gave. Two equal models may store that tensor in
different shapes and orders, so a step is reduced to its *values*: a sorted vector of the distinct
absolute values in it. The tensor ``[[0.5, -0.2], [0.2, 3.0]]`` has the values ``[0.2, 0.5]``, since
whole numbers are left out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from gnncheck.compare.foreign_steps import HistoryWithForeignSteps
from gnncheck.compare.torch_side import exact_caller
from gnncheck.instruments.history import StepKey
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import argument_tensors, as_arrays
from gnncheck.torch_models.torch_model import TorchModel


class CallValues:
    """Calls the model on the graphs, in float64 if ``precise``, and keeps the values of each step.

    Attributes:
        history: the steps, in the order in which they ran.
        output_steps: the steps that made the model's outputs.
        of_step: the values of each step.
        everything: the values of all steps, arguments and weights together.
        computing_steps: the steps that made new values, as a product does. The other steps only
            move or drop values, as a transpose, an index or a ReLU does.
        computed: the values of all the computing steps together.
        left_by_zeroing: the values of each step that only zeroes some entries, as a ReLU does. Such
            a step computes nothing new, so only these values show if one model lacks a ReLU.
    """

    def __init__(self, model: TorchModel, graphs: Sequence[Graph], precise: bool) -> None:
        self.num_nodes = sum(graph.num_nodes for graph in graphs)
        copy = model.copy().own
        if precise:
            copy.convert(model.caller.device, torch.float64)
        caller = replace(
            exact_caller(model.binding, precise),
            training=model.caller.training,
            grad=model.caller.grad,
        )
        arguments: list[Array] = []

        def keep_arguments(by_name: dict[str, object]) -> None:
            # Copy them before the call, since the model may write into its arguments.
            arguments.extend(each.copy() for each in as_arrays(argument_tensors(by_name)).values())

        with HistoryWithForeignSteps(copy.root) as history:
            returned = caller(copy, graphs, before=keep_arguments)
        self.history = history
        self.output_steps = history.makers(returned.tensors.values())
        self.of_step = {key: _values(_as_array(step.tensor)) for key, step in history.steps.items()}

        weights = map(_as_array, copy.weights)
        given = union(_values(array) for array in [*arguments, *weights])
        self.everything = union([given, *self.of_step.values()])
        self.computing_steps = {key for key in history.steps if self._makes_new_values(key, given)}
        self.computed = union(self.of_step[key] for key in self.computing_steps)
        self.left_by_zeroing = [self.of_step[key] for key in history.steps if self.only_zeroes(key)]

    def _makes_new_values(self, key: StepKey, given: Array) -> bool:
        """Whether the step has a value that is neither in its input steps nor in ``given``."""
        of_inputs = union(self.of_step[each] for each in self.history.steps[key].inputs)
        not_from_inputs = np.setdiff1d(self.of_step[key], of_inputs, assume_unique=True)
        return not are_among(not_from_inputs, given, tolerance=0)

    def only_zeroes(self, key: StepKey) -> bool:
        """Whether the step is one of its inputs with some values gone, as after a ReLU."""
        if key in self.computing_steps:
            return False
        steps = self.history.steps
        return any(
            steps[each].tensor.shape == steps[key].tensor.shape
            and len(self.of_step[each]) > len(self.of_step[key])
            for each in steps[key].inputs
        )


def _as_array(tensor: torch.Tensor) -> Array:
    [array] = as_arrays({"tensor": tensor}).values()
    return array


def _values(array: Array) -> Array:
    """The distinct finite values, sorted. Signs are dropped, since a rewrite may reverse them.

    Whole numbers are left out: any call has plenty, as degrees, indices and masks.
    """
    sizes = np.abs(array.astype(float)).ravel()
    return np.unique(sizes[np.isfinite(sizes) & (sizes != sizes.round())])


def union(vectors: Iterable[Array]) -> Array:
    """The distinct numbers in all the vectors, sorted."""
    return np.unique(np.concatenate([[], *vectors]))


def are_among(values: Array, candidates: Array, tolerance: float) -> bool:
    """Whether each value is near one of the sorted ``candidates``.

    ``tolerance`` is the distance allowed, as a share of the largest of the ``values``.
    """
    if not len(values):
        return True
    if not len(candidates):
        return False
    above = np.searchsorted(candidates, values).clip(0, len(candidates) - 1)
    below = (above - 1).clip(0)
    distances = np.minimum(np.abs(candidates[above] - values), np.abs(candidates[below] - values))
    return bool((distances <= tolerance * values.max()).all())
