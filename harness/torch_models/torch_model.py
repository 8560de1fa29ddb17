"""One copy of a torch module or function, as the laws see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from gnncheck.containers import held_tensors
from gnncheck.encode.results import split
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.clock import before_a_copy
from gnncheck.properties.engine.cost import Cost
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.measurements import CustomBackward, EdgeUse, Slope
from gnncheck.properties.engine.model import Call, Model, ModelError, Setup
from gnncheck.properties.engine.scales import with_finite_masks
from gnncheck.properties.engine.tolerance import jitter_size
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models import probing
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import Caller
from gnncheck.torch_models.copies import ModelCopy, autograd_leaves
from gnncheck.torch_models.counting import count_work
from gnncheck.torch_models.gradients import (
    largest_by_column,
    summarised_by_backward,
    summarised_gradients,
)
from gnncheck.torch_models.size_limits import crash_on
from gnncheck.torch_models.slopes import custom_backwards

_REMEMBERED_NODES = 12_000
#: Makes a call in the model's place, to record it: ``(model, caller, graphs, seed)``.
Intercept = Callable[["TorchModel", Caller, Sequence[Graph], int], Call]


class TorchModel(Model):
    """A user's module or function, as the laws see it.

    Attributes:
        source: what it is copied from, if not the binding's template.
        intercept: takes every call of this model, and of each that a law derives from it.
    """

    def __init__(
        self,
        binding: Binding,
        setup: Setup = Setup(),  # noqa: B008
        source: ModelCopy | None = None,
        intercept: Intercept | None = None,
    ) -> None:
        binding = binding.forms.get(setup.form, binding)
        self.binding, self.setup, self.source, self.intercept = binding, setup, source, intercept
        self.spec, self.traits = binding.caller.spec, binding.traits
        self.forms = tuple(binding.forms)
        self.takes_shortcuts = any(each.takes_shortcuts for each in binding.bridged_backends)
        precise = setup.precise and binding.precise_epsilon is not None
        self.epsilon = (binding.precise_epsilon if precise else None) or binding.own_epsilon
        self.caller = replace(
            binding.caller, precise=precise, dropout=setup.dropout and binding.caller.dropout
        )
        if setup.training:  # It may then differentiate, or add hooks, inside forward().
            self.caller = replace(self.caller, grad=True, training=True)
        if binding.solves:
            factor = 1 + jitter_size(self.epsilon) * math.sin(setup.jitter_seed)
            self.caller = replace(self.caller, solver_factor=factor)
        # Laws share their calls. The graphs are kept so that their ids stay their own.
        self._calls: dict[tuple[int, ...], tuple[Sequence[Graph], Call]] = {}
        self._remembered_nodes = 0

    @cached_property
    def own(self) -> ModelCopy:
        """The copy that this model runs, made on first use. A large one may be made again."""
        copy = self._copy_on(self.caller.device)
        copy.cpu_copy = self._copy_on(CPU) if self.binding.tries_cpu_first else None
        (self.source or self.binding.template).lent.add(self, copy.nbytes)
        return copy

    def give_back(self) -> None:
        vars(self).pop("own", None)

    def own_to_change(self) -> ModelCopy:
        """The same copy, which is now never dropped: one made again would lack the change."""
        copy = self.own
        (self.source or self.binding.template).lent.forget(self)
        return copy

    def _copy_on(self, device: torch.device) -> ModelCopy:
        before_a_copy()
        copy = (self.source or self.binding.template).copy()
        if self.setup.training:
            copy.set_mode(True)
        copy.convert(device, torch.float64 if self.caller.precise else None)
        if self.setup.perturbation_seed:
            copy.perturb(self.setup.perturbation_seed)
        if self.setup.jitter_seed:
            copy.jitter(self.setup.jitter_seed, jitter_size(self.epsilon))
        return copy

    def copy_for_a_call(self) -> ModelCopy:
        return self.own.copy() if self.setup.isolated else self.own

    def copy(self, setup: Setup | None = None) -> TorchModel:
        return TorchModel(self.binding, setup or self.setup, self.source, self.intercept)

    @contextmanager
    def without_shortcuts(self) -> Iterator[None]:
        with ExitStack() as stack:
            for backend in self.binding.bridged_backends:
                stack.enter_context(backend.without_shortcuts())
            yield

    def with_spec(self, spec: Spec) -> TorchModel:
        binding = replace(self.binding, caller=replace(self.binding.caller, spec=spec))
        model = TorchModel(binding, self.setup, self.source, self.intercept)
        model.own = self.own
        (self.source or self.binding.template).lent.add(model, self.own.nbytes)
        return model

    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        caller = self.caller if spec is None else replace(self.caller, spec=spec)
        if self.intercept is not None:
            return self._comparable(self.intercept(self, caller, graphs, seed))
        shared, key = seed == 0 and spec is None, tuple(map(id, graphs))
        if shared and key in self._calls:
            return self._calls[key][1]
        watch = not self.setup.precise
        returned = caller(self.copy_for_a_call(), graphs, seed=seed, watch=watch)
        call = split(caller.spec.outputs, returned.arrays(), caller.spec.batch(graphs))
        call = self._comparable(call._replace(changed=returned.changed))
        if shared:
            nodes = sum(graph.num_nodes for graph in graphs)
            self._remembered_nodes += nodes
            if self._remembered_nodes > _REMEMBERED_NODES:
                self._calls.clear()
                self._remembered_nodes = nodes
            self._calls[key] = tuple(graphs), call
        return call

    def _comparable(self, call: Call) -> Call:
        """Infinities that the model always gives become numbers, unless it is judged as given."""
        masked = [path for path, scale in self.traits.scales.items() if scale.masked]
        if not masked or not self.setup.precise:
            return call

        outputs = [dict(output) for output in call.outputs]
        for output in outputs:
            output.update({p: with_finite_masks(output[p]) for p in masked if p in output})
        return call._replace(outputs=list(outputs))

    def cost(self, graph: Graph, limit: float) -> Cost:
        plain = self.copy(Setup(precise=False))
        cost = count_work(partial(plain.caller, plain.own, [graph]), graph.num_nodes, limit)
        if cost.error and not (uncounted := super().cost(graph, limit)).error:
            return uncounted  # It was the counting that the model could not bear.
        return cost

    def crash_on(self, graph: Graph) -> str | None:
        plain = self.copy(replace(self.setup, precise=False))
        return crash_on(graph, plain.caller, lambda: plain.copy().own, self.binding.probes[:3])

    def _differentiating(self, inputs: bool = False) -> Caller:
        as_trained = self.binding.differentiates
        return replace(self.caller, grad=True, input_gradients=inputs, as_trained=as_trained)

    def differentiable_call(
        self, copy: ModelCopy, graphs: Sequence[Graph]
    ) -> tuple[list[torch.Tensor], list[tuple[str, torch.Tensor]]]:
        """The outputs that have a gradient, and the inputs that were made to have one."""
        returned = self._differentiating(self.binding.input_gradients)(copy, graphs)
        read = (each for path, each in returned.tensors.items() if path not in self.binding.unread)
        return [each for each in read if each.requires_grad], returned.inputs

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        try:
            return self._gradients(graphs, summarised_gradients)
        except ModelError:
            return self._gradients(graphs, summarised_by_backward)

    def _gradients(
        self, graphs: Sequence[Graph], differentiate: Callable[..., list[torch.Tensor | None]]
    ) -> Mapping[str, Array]:
        copy = self.copy_for_a_call()
        outputs, inputs = self.differentiable_call(copy, graphs)
        weights = [(name, w) for name, w in copy.named_weights() if w.requires_grad]
        sources = weights + inputs
        if not outputs or not sources:
            return {}

        def summarise(place: int, gradient: torch.Tensor) -> torch.Tensor:
            return largest_by_column(gradient) if place < len(weights) else gradient.flatten()

        try:
            found = differentiate(outputs, [tensor for _, tensor in sources], summarise)
        except Exception as error:
            raise self.caller.blame(error, graphs, "the backward pass") from error
        gradients: dict[str, list[Array]] = {}
        for (name, _), summary in zip(sources, found, strict=True):
            if summary is not None:
                gradients.setdefault(name, []).append(to_array(summary))
        return {name: np.concatenate(parts) for name, parts in gradients.items()}

    def unregistered_weights(self, graph: Graph) -> Mapping[str, bool]:
        copy = self.copy_for_a_call()
        registered, held = set(map(id, copy.root.parameters())), set(map(id, copy.tensors))

        def unregistered() -> list[torch.Tensor]:
            outputs, inputs = self.differentiable_call(copy, [graph])
            known = registered | {id(tensor) for _, tensor in inputs}
            return [leaf for leaf in autograd_leaves(outputs) if id(leaf) not in known]

        if not (leaves := unregistered()):
            return {}
        # A tensor that lasts from one call to the next is a weight, wherever it is kept.
        held |= set(map(id, unregistered()))
        stray = [leaf for leaf in leaves if id(leaf) in held or isinstance(leaf, nn.Parameter)]
        names = {id(tensor): name for name, tensor in held_tensors(copy.root)}
        found = {
            names.get(id(w), f"a {list(w.shape)} weight made outside __init__"): id(w) in names
            for w in stray
        }
        return dict(sorted(found.items()))

    def weight_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: tuple(w.shape) for name, w in probing.trainable_weights(self.own).items()}

    def weights_matter(self, graphs: Sequence[Graph], names: Collection[str]) -> bool:
        return probing.weights_matter(
            self.caller, self.copy_for_a_call, graphs, names, self.epsilon
        )

    def slope(
        self, graphs: Sequence[Graph], names: Collection[str] | None = None, inputs: bool = False
    ) -> Slope | None:
        caller = self._differentiating(inputs and self.binding.input_gradients)
        return probing.model_slope(
            caller, self.copy_for_a_call, graphs, names, self.binding.unread, self.epsilon
        )

    def custom_backwards(self, graphs: Sequence[Graph]) -> Sequence[CustomBackward]:
        return custom_backwards(
            lambda: self.differentiable_call(self.copy_for_a_call(), graphs)[0], self.epsilon
        )

    def weights_behind_side_results(self, graphs: Sequence[Graph]) -> set[str]:
        return probing.weights_behind_side_results(
            self._differentiating(), self.copy_for_a_call(), graphs, self.binding.unread
        )

    def training_step(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        if self.intercept is not None:  # Only the error that it raises is looked for.
            self(graphs)
        return probing.training_step(self._differentiating(), self.copy_for_a_call(), graphs)

    def in_eval_mode(self) -> Model:
        return self._in_eval_mode

    @cached_property
    def _in_eval_mode(self) -> TorchModel:
        return TorchModel(self.binding, replace(self.setup, training=False), self.source)

    def edge_use(self, graph: Graph, redrawn: Graph, cut: Graph) -> EdgeUse:
        return probing.edge_use(self.caller, self.copy().own, graph, redrawn, cut)

    def kept_by_reset(self) -> Sequence[str]:
        return probing.kept_by_reset(self.copy().own)

    def reloaded(self) -> Model:
        return self._reloaded if self.traits.is_module else super().reloaded()

    @cached_property
    def _reloaded(self) -> TorchModel:
        setup = replace(self.setup, perturbation_seed=0, jitter_seed=0)
        loaded = TorchModel(self.binding, setup, self.binding.rebuilt, self.intercept)
        try:
            loaded.own_to_change().root.load_state_dict(self.copy().own.root.state_dict())
        except RuntimeError as error:
            message = " ".join(str(error).split())[:300]
            raise ModelError(f"load_state_dict raised: {message}") from error
        return loaded

    def other(self) -> Model:
        return self._other or super().other()

    @cached_property
    def _other(self) -> TorchModel | None:
        other = self.binding.other
        return None if other is None else TorchModel(other, self.setup, intercept=self.intercept)
