"""Runs a torch model with any values in its weights, so that the weights can be matched.

To *match* the weights of two models is to find which number of one model stands for which number of
the other. Matching calls both models many times with weights of its own choosing, and pairs the
numbers whose gradients are equal. ``TorchSide`` provides those calls. It takes all the weights as
one vector, the *flat weights*, and returns the outputs and the gradient as vectors too.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from copy import copy as shallow_copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnncheck.compare.modes import DifferentiableStatistics, NeverDetached
from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.side import (
    CannotRun,
    Run,
    Weight,
    WeightType,
    by_name,
    cotangent,
    gap_between,
    num_entries,
)
from gnncheck.compare.state import state_of, weight_types
from gnncheck.compare.weight_norm import DirectionAsWeight, normed_weights
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import Caller, Returned
from gnncheck.torch_models.measuring import widest_epsilon

#: Two calls of one model on one graph agree to within this many machine epsilons.
_REPEATABLE_EPSILONS = 1e3


class Input(NamedTuple):
    """A graph, and the name of the form in which the model is called. The usual form is ""."""

    graph: Graph
    form: str = ""


def exact_caller(binding: Binding, precise: bool) -> Caller:
    """A caller for comparing values as exactly as possible. If ``precise``, it runs in float64."""
    return replace(
        binding.caller,
        precise=precise,
        widened=True,  # A precise call uses float64 even where the model's code asks for float32.
        dropout=False,
        lines=None,  # These calls do not count towards the coverage of the user's lines.
        compilations=None,  # Compiled code runs as it was written.
    )


class TorchSide:
    """A private copy of a model, which is run on the ``inputs`` in turn.

    Args:
        with_constants: also treat as weights the buffers that hold several floats.
        mode: changes the torch functions that the model calls.

    Attributes:
        keeps_state: whether each call needs a new copy, as it does if the model keeps a cache.
    """

    def __init__(
        self,
        binding: Binding,
        inputs: Sequence[Input],
        with_constants: bool = False,
        mode: TorchFunctionMode | None = None,
    ) -> None:
        self._binding = binding
        self._inputs = inputs
        self.weights = weights_of(binding, with_constants)
        epsilon_in_float64 = widest_epsilon(binding)  # None if the model cannot run in float64.
        self._precise = epsilon_in_float64 is not None
        self.epsilon = epsilon_in_float64 or binding.own_epsilon

        self._modes = [] if mode is None else [mode]
        if any(weight.type is not WeightType.LEARNT for weight in self.weights):
            self._modes.append(DifferentiableStatistics())  # Running statistics then get gradients.
        if normed_weights(binding):
            self._modes.append(DirectionAsWeight())  # Makes `weight_norm` ignore its magnitude.

        self.keeps_state = False
        self._renew_copy()
        rng = np.random.default_rng(0)
        first, second = (
            random_weights(self.weights, rng, Distribution.SLIGHTLY_POSITIVE) for _ in range(2)
        )
        self._disable_detach_if_possible(first)
        self.keeps_state = self._earlier_call_matters(second)

    def with_inputs(self, inputs: Sequence[Input]) -> "TorchSide":
        """The same side on other inputs. This spares the constructor's calls of the model."""
        side = shallow_copy(self)
        side._inputs = inputs
        return side

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        """Load the weights, and call the model on the input that ``call_number`` selects."""
        if self.keeps_state:
            self._renew_copy()
        for name, values in by_name(self.weights, flat_weights).items():
            self._tensors[name].data.copy_(torch.from_numpy(values))
        graph, form = self._inputs[call_number % len(self._inputs)]
        binding = self._binding.forms.get(form, self._binding)
        # A model that calls autograd itself, as for forces, often makes its outputs differentiable
        # only if its `training` flags are set. `as_trained` sets those flags and nothing more.
        caller = replace(
            exact_caller(binding, self._precise), grad=True, as_trained=binding.differentiates
        )
        with torch.enable_grad():
            try:
                with ExitStack() as modes:
                    for mode in self._modes:
                        modes.enter_context(mode)
                    returned = caller(self._copy, [graph])
                outputs = _as_one_vector(binding, returned, graph)
            except (ModelError, OutsideDomain) as error:
                raise CannotRun(f"{binding.name}: {error}") from error
        flat_gradient = self._gradient(outputs, call_number) if gradient else None
        return Run(outputs.detach().numpy(), flat_gradient)

    def _gradient(self, outputs: Tensor, call_number: int) -> Array:
        """The gradient of a randomly weighted sum of the finite outputs, for the flat weights."""
        gradient = np.zeros(num_entries(self.weights))
        if not (outputs.requires_grad and self._tensors):
            return gradient
        factors = torch.from_numpy(cotangent(len(outputs), call_number))
        try:
            outputs.backward(factors * outputs.detach().isfinite())
        except Exception as error:
            raise CannotRun(f"{self._binding.name}: the backward pass raised {error!r}") from error
        for name, view in by_name(self.weights, gradient).items():
            tensor = self._tensors[name]
            if tensor.grad is not None:
                torch.from_numpy(view).copy_(tensor.grad.to_dense())  # This writes into `gradient`.
                tensor.grad = None
        return gradient

    def _renew_copy(self) -> None:
        self._copy = self._binding.template.copy()
        self._copy.convert(self._binding.caller.device, torch.float64 if self._precise else None)
        state = state_of(self._copy)
        self._tensors = {each.name: state[each.name].requires_grad_() for each in self.weights}

    def _disable_detach_if_possible(self, flat_weights: Array) -> None:
        """Let gradients pass through ``detach()``, since a weight needs a gradient to be matched.

        Either way, the copy has been called once on the first input when this returns.
        """
        self._modes.append(NeverDetached())
        try:
            self.run(flat_weights, call_number=0, gradient=True)
        except CannotRun:
            # The model needs detached tensors, to write into them or to hand them to NumPy.
            self._modes.pop()
            self._renew_copy()
            with suppress(CannotRun):
                self.run(flat_weights, call_number=0, gradient=True)

    def _earlier_call_matters(self, flat_weights: Array) -> bool:
        """Whether the copy, which has been called once, now gives other outputs than a new copy."""
        try:
            of_used_copy = self.run(flat_weights, call_number=1, gradient=True).outputs
        except CannotRun:
            of_used_copy = None
        self._renew_copy()
        try:
            of_new_copy = self.run(flat_weights, call_number=1, gradient=False).outputs
        except CannotRun:
            return False
        if of_used_copy is None:  # Only the used copy raised.
            return True
        gap = gap_between(of_used_copy, of_new_copy)
        return gap is not None and gap > _REPEATABLE_EPSILONS * self.epsilon


def weights_of(binding: Binding, with_constants: bool = False) -> list[Weight]:
    """The model's arrays that are to be matched."""
    types = weight_types(binding.template)
    # `weight_norm` stores a weight as a direction and a magnitude. A `TorchSide` makes the
    # direction act as the whole weight, so the magnitude is left out.
    names_of_magnitudes = {each.magnitude for each in normed_weights(binding)}
    weights: dict[int, Weight] = {}  # By the tensor's id, so that a shared tensor counts once.
    for name, tensor in state_of(binding.template).items():
        is_table_of_floats = tensor.is_floating_point() and tensor.numel() > 1
        is_wanted = name in types or (with_constants and is_table_of_floats)
        if is_wanted and tensor.numel() and name not in names_of_magnitudes:
            root_mean_square = tensor.detach().float().square().mean().sqrt()
            scale = float(root_mean_square.nan_to_num(nan=1, posinf=1))
            weight = Weight(name, tuple(tensor.shape), types.get(name, WeightType.LEARNT), scale)
            weights.setdefault(id(tensor), weight)
    return list(weights.values())


def _as_one_vector(binding: Binding, returned: Returned, graph: Graph) -> Tensor:
    """All the outputs as one differentiable vector, in an order that no padding or layout changes.

    ``split`` puts a model's outputs into the standard order of rows, but it works on NumPy arrays
    and so would lose the gradient. It is therefore given the elements' numbers in place of their
    values, and its result is used as an index into the tensor.
    """
    spec = binding.caller.spec
    batch = spec.batch([graph])
    split(spec.outputs, returned.arrays(), batch)  # This raises for a missing or misshapen output.
    vectors = []
    for path in binding.output_names or spec.outputs:
        field = spec.outputs[path]
        # The call had one graph, so a list with a tensor for each graph has only item 0.
        tensor_path = path.replace("[*]", "[0]")
        tensor = returned.tensors[tensor_path].to_dense()
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        elements = tensor.flatten().double().cpu()
        if field.rows in (Level.UNKNOWN, Level.POOLED):  # Such rows have no standard order.
            vectors.append(elements.sort().values)
            continue
        # Numbering starts at 1. If an output covers only one type of node or edge, `split` fills
        # the rows of the other types with 0.
        numbers = 1 + np.arange(len(elements)).reshape(tensor.shape)
        [output] = split({path: field}, {tensor_path: numbers}, batch).outputs
        in_order = output[path].values.ravel().astype(int)
        vectors.append(elements[torch.from_numpy(in_order[in_order > 0] - 1)])
    return torch.cat(vectors)
