"""Runs a model on one case of a *record*, which is a file of weights, graphs and outputs.

Making a record and comparing a later model with it both use this file, so that both run a model
alike. A ``Way`` holds the settings of a case, such as whether noise is added to the weights.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.compare.gradients import loss_of
from gnncheck.compare.records.record import Way
from gnncheck.compare.records.weights import Loading, tensors_of
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.instruments.submodules import SubmoduleVisits
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.tolerance import jitter_size
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import as_arrays
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.torch_model import TorchModel

#: A gradient is stored as an output, whose path is one of these followed by a name.
OF_WEIGHT, OF_INPUT = "the gradient of the weight ", "the gradient of the input "


class CallResult(NamedTuple):
    """What one call gave.

    Attributes:
        layers: the names of the submodules that ran, if the call was made ``with_layers``.
        fingerprints: [layers, 2, 2], the ``_fingerprint`` of each one's inputs and of its outputs.
    """

    outputs: list[Output]
    layers: list[str]
    fingerprints: Array


class Runner:
    """One copy of a model, with the weights for one way to run it.

    Args:
        jitter_seed: changes the weights and the graphs just enough to change the rounding, and
            seeds the call, to show what in an output is not repeatable.
    """

    def __init__(self, binding: Binding, way: Way, loading: Loading, jitter_seed: int = 0) -> None:
        self._way, self._loading, self._jitter_seed = way, loading, jitter_seed
        # A perturbed case runs in float64, which shows smaller faults. The others run the model
        # just as the user does.
        setup = Setup(precise=way.perturbed, dropout=False, training=way.training, form=way.form)
        self.model = TorchModel(binding, setup)
        self._copy = self.model.own_to_change()
        loading.load_into(self._copy, way.perturbed)
        if jitter_seed:
            self._copy.jitter(jitter_seed, jitter_size(self.model.epsilon))

    def __call__(self, graphs: Sequence[Graph], *, with_layers: bool = False) -> CallResult:
        """Raises ModelError or OutsideDomain, as a model does."""
        spec, seed = self.model.spec, self._jitter_seed
        if seed:
            size = jitter_size(self.model.epsilon)
            graphs = [spec.schema.jitter(graph, seed, size) for graph in graphs]
        # These calls would change the copy: an `isolated` model keeps state, training moves the
        # running statistics, and a backward pass leaves gradients behind.
        leaves_traces = self._loading.record.isolated or self._way.training or self._way.gradients
        copy = self._copy.copy() if leaves_traces else self._copy
        if self._way.gradients:
            return CallResult(
                [self._gradients(copy, graphs)], layers=[], fingerprints=np.zeros((0, 2, 2))
            )

        visits = SubmoduleVisits()
        with visits.following(copy.root) if with_layers else nullcontext():
            returned = self.model.caller(copy, graphs, seed=seed)
        outputs = split(spec.outputs, returned.arrays(), spec.batch(graphs)).outputs
        layers = [visit.name for visit in visits.finished]
        fingerprints = [
            (_fingerprint(visit.inputs), _fingerprint(visit.outputs)) for visit in visits.finished
        ]
        return CallResult(outputs, layers, np.array(fingerprints).reshape(-1, 2, 2))

    def _gradients(self, copy: ModelCopy, graphs: Sequence[Graph]) -> Output:
        """The gradient of each input in full, and a summary of each weight's gradient."""
        outputs, inputs = self.model.differentiable_call(copy, graphs)
        try:
            with torch.enable_grad():
                if outputs:
                    torch.autograd.backward(loss_of(*outputs))
        except Exception as error:
            raise self.model.caller.blame(error, graphs, in_backward=True) from error

        by_path: dict[str, list[Array]] = {}
        for name, tensor in inputs:  # Several tensors may have one name, as in a list.
            by_path.setdefault(OF_INPUT + name, []).append(to_array(_gradient(tensor)).ravel())
        for name, summary in self._weight_gradient_summaries(copy).items():
            by_path[OF_WEIGHT + name] = [summary]
        return {
            path: Part(Level.BATCH, np.concatenate(parts)[None]) for path, parts in by_path.items()
        }

    def _weight_gradient_summaries(self, copy: ModelCopy) -> dict[str, Array]:
        """Two numbers for each recorded weight's gradient, which keeps a record small.

        They are its norm, and its dot product with the noise that perturbs the weight.
        """
        floats = {name: each for name, each in tensors_of(copy).items() if each.is_floating_point()}
        of_model = {name: _gradient(tensor) for name, tensor in floats.items()}
        of_record = self._loading.gradients_in_recorded_layout(of_model)
        record = self._loading.record
        summaries = {}
        for weight in record.weights:
            if weight.name in of_record:
                gradient = to_array(of_record[weight.name])
                along_noise = np.vdot(gradient, weight.direction(record.noise))
                summaries[weight.name] = np.array([np.linalg.norm(gradient), along_noise])
        return summaries


def _gradient(tensor: Tensor) -> Tensor:
    gradient = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad.to_dense()
    return gradient.cpu()


def _fingerprint(tensors: Sequence[Tensor]) -> tuple[float, float]:
    """The sum of the absolute values, and of the positive values. Neither depends on order."""
    floats = {str(place): each for place, each in enumerate(tensors) if each.is_floating_point()}
    entries = np.concatenate([np.zeros(0), *(each.ravel() for each in as_arrays(floats).values())])
    entries = entries[np.isfinite(entries)]
    return float(np.abs(entries).sum()), float(entries.clip(min=0).sum())
