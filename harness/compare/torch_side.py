"""A bound model as one side of a match."""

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
from gnncheck.compare.side import CannotRun, Role, Run, Weight, by_name, cotangent, gap_between
from gnncheck.compare.state import roles_in, state_of
from gnncheck.compare.unknowns import Leaning, random_entries
from gnncheck.compare.weight_norm import DirectionAsWeight, normed_weights
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import Caller, Returned
from gnncheck.torch_models.measuring import widest_epsilon

#: Two calls of one model on one graph round alike, to within so many epsilons.
_REPEATABLE_EPSILONS = 1e3


class Input(NamedTuple):
    """A graph, and the form of the call that takes it."""

    graph: Graph
    form: str = ""


def finest_caller(binding: Binding, precise: bool) -> Caller:
    """Runs the code as it is written, without dropout. If ``precise``, in float64 throughout."""
    return replace(
        binding.caller, precise=precise, widened=True, dropout=False, lines=None, compilations=None
    )


class TorchSide:
    """Runs a private copy on the inputs in turn.

    Args:
        with_constants: also count as weights the buffers that hold several floats.
        mode: changes the torch functions that the model calls.
    """

    def __init__(
        self,
        binding: Binding,
        inputs: Sequence[Input],
        with_constants: bool = False,
        mode: TorchFunctionMode | None = None,
    ) -> None:
        self._binding, self._inputs = binding, inputs
        self.weights = weights_of(binding, with_constants)
        widest = widest_epsilon(binding)
        self._precise = widest is not None
        self.epsilon = widest or binding.own_epsilon
        self._modes = [] if mode is None else [mode]
        if any(weight.role is not Role.LEARNT for weight in self.weights):
            self._modes.append(DifferentiableStatistics())
        if normed_weights(binding):
            self._modes.append(DirectionAsWeight())
        #: Whether each call needs a new copy, as it does if the model keeps a cache.
        self.keeps_state = False
        self._renew_copy()
        rng = np.random.default_rng(0)
        self._undo_detaching_if_possible(random_entries(self, rng, Leaning.SLIGHT))
        self.keeps_state = self._earlier_call_matters(random_entries(self, rng, Leaning.SLIGHT))

    def on(self, inputs: Sequence[Input]) -> "TorchSide":
        """The same side on other inputs. It spares finding out again how the model must be run."""
        side = shallow_copy(self)
        side._inputs = inputs
        return side

    def _undo_detaching_if_possible(self, values: Array) -> None:
        """Lets gradients through ``detach()`` if the model still runs. Ends by calling trial 0."""
        self._modes.append(NeverDetached())
        try:
            self.run(values, trial=0, gradient=True)
        except CannotRun:  # It needs detached tensors, to write into them or to hand them to NumPy.
            self._modes.pop()
            self._renew_copy()
            with suppress(CannotRun):
                self.run(values, trial=0, gradient=True)

    def _earlier_call_matters(self, values: Array) -> bool:
        """Whether the copy, which has been called once, now gives other outputs than a new one."""
        try:
            later = self.run(values, trial=1, gradient=True).outputs
        except CannotRun:
            later = None
        self._renew_copy()
        try:
            fresh = self.run(values, trial=1, gradient=False).outputs
        except CannotRun:
            return False
        if later is None:  # Only the used copy raised.
            return True
        return (gap_between(later, fresh) or 0) > _REPEATABLE_EPSILONS * self.epsilon

    def _renew_copy(self) -> None:
        self._copy = self._binding.template.copy()
        self._copy.convert(self._binding.caller.device, torch.float64 if self._precise else None)
        state = state_of(self._copy)
        self._tensors = [state[weight.name].requires_grad_() for weight in self.weights]

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        if self.keeps_state:
            self._renew_copy()
        for tensor, part in zip(self._tensors, by_name(self.weights, values).values(), strict=True):
            tensor.data.copy_(torch.from_numpy(part))
        graph, form = self._inputs[trial % len(self._inputs)]
        binding = self._binding.forms.get(form, self._binding)
        caller = replace(
            finest_caller(binding, self._precise), grad=True, as_trained=binding.differentiates
        )
        with torch.enable_grad():
            try:
                with ExitStack() as modes:
                    for mode in self._modes:
                        modes.enter_context(mode)
                    returned = caller(self._copy, [graph])
                outputs = _in_shared_order(binding, returned, graph)
            except (ModelError, OutsideDomain) as error:
                raise CannotRun(f"{binding.name}: {error}") from error
        found = self._gradient(outputs, trial) if gradient else None
        return Run(outputs.detach().numpy(), found)

    def _gradient(self, outputs: Tensor, trial: int) -> Array:
        gradient = np.zeros(sum(weight.size for weight in self.weights))
        if not (outputs.requires_grad and self._tensors):
            return gradient
        factors = torch.from_numpy(cotangent(len(outputs), trial))
        try:
            outputs.backward(factors * outputs.detach().isfinite())
        except Exception as error:
            raise CannotRun(f"{self._binding.name}: the backward pass raised {error!r}") from error
        for tensor, part in zip(
            self._tensors, by_name(self.weights, gradient).values(), strict=True
        ):
            if tensor.grad is not None:
                torch.from_numpy(part).copy_(tensor.grad.to_dense())
                tensor.grad = None
        return gradient


def weights_of(binding: Binding, with_constants: bool = False) -> list[Weight]:
    """The arrays to be matched. Under ``weight_norm`` the direction stands for the whole weight."""
    copy = binding.template
    roles = roles_in(copy)
    lengths = {each.length for each in normed_weights(binding)}
    weights: dict[int, Weight] = {}  # By the tensor, so that a tied one counts once.
    for name, tensor in state_of(copy).items():
        is_table = with_constants and tensor.is_floating_point() and tensor.numel() > 1
        if tensor.numel() and name not in lengths and (name in roles or is_table):
            role = roles.get(name, Role.LEARNT)
            scale = float(
                tensor.detach().float().square().mean().sqrt().nan_to_num(nan=1, posinf=1)
            )
            weights.setdefault(id(tensor), Weight(name, tuple(tensor.shape), role, scale))
    return list(weights.values())


def _in_shared_order(binding: Binding, returned: Returned, graph: Graph) -> Tensor:
    """All the outputs as one vector, ordered as laws see them, whatever their layout."""
    spec, arrays = binding.caller.spec, returned.arrays()
    batch = spec.batch([graph])
    split(spec.outputs, arrays, batch)  # It raises for an output that is missing or misshapen.
    parts = []
    for path in binding.output_names or spec.outputs:
        field, item = spec.outputs[path], path.replace("[*]", "[0]")
        tensor = returned.tensors[item].to_dense()
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        entries = tensor.flatten().double().cpu()
        if field.rows in (Level.UNKNOWN, Level.POOLED):  # Such rows have no order to share.
            parts.append(entries.sort().values)
            continue
        # Number the entries, and see where each number lands. A row of another type has a 0.
        numbers = 1 + np.arange(len(entries)).reshape(tensor.shape)
        [output] = split({path: field}, {item: numbers}, batch).outputs
        places = output[path].values.ravel().astype(int)
        parts.append(entries[torch.from_numpy(places[places > 0] - 1)])
    return torch.cat(parts)
