"""A user's torch module or function, behind the ``Model`` interface that the laws are written to.

A law only asks a ``Model`` for outputs, gradients and the like, and never sees torch. A
``TorchModel`` gets them by running a private copy of the user's model. Its ``setup`` says which
copy: in float64 or not, with noise on the weights or not, and so on. Its ``binding`` holds what
all copies share, such as the way to call them, and the *template* from which they are copied.
``Model`` has the full description of each method.

In a check that compares two models, the user's is the *first*, and ``other()`` gives the second.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import nn

from gnncheck.containers import held_tensors
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Spec
from gnncheck.instruments.dropout import DropoutRates
from gnncheck.instruments.rectifiers import LeakyRectifiers
from gnncheck.properties.engine.clock import before_a_copy
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.measurements import Cost, CustomBackward, EdgeUse, Slope
from gnncheck.properties.engine.model import Call, Model, ModelError, Setup
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.scales import with_finite_masks
from gnncheck.properties.engine.tolerance import jitter_size
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models import probing
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.caller import Caller
from gnncheck.torch_models.copies import ModelCopy, autograd_leaves
from gnncheck.torch_models.counting import count_work
from gnncheck.torch_models.custom_backwards import custom_backwards
from gnncheck.torch_models.gradients import (
    Differentiate,
    largest_by_column,
    summarised_by_backward,
    summarised_gradients,
)
from gnncheck.torch_models.size_limits import crash_on

#: The outputs of earlier calls are kept until their graphs have this many nodes in all.
_REMEMBERED_NODES = 12_000
#: Makes a call in the model's place, to record it: ``(model, caller, graphs, seed)``.
Intercept = Callable[["TorchModel", Caller, Sequence[Graph], int], Call]
Result = TypeVar("Result")


class _CallCache(Generic[Result]):
    """What earlier calls gave, by the identity of their graphs. Many laws make the same calls."""

    def __init__(self) -> None:
        # The graphs are kept too, so that no new graph can be given one of their ids.
        self._results: dict[tuple[int, ...], tuple[Sequence[Graph], Result]] = {}
        self._nodes = 0

    def get(self, graphs: Sequence[Graph], compute: Callable[[Sequence[Graph]], Result]) -> Result:
        """The earlier result on these graphs, or else that of ``compute``, which is then kept."""
        key = tuple(map(id, graphs))
        if key not in self._results:
            result = compute(graphs)
            self._make_room(sum(graph.num_nodes for graph in graphs))
            self._results[key] = (tuple(graphs), result)
        _, result = self._results[key]
        return result

    def _make_room(self, nodes: int) -> None:
        if self._nodes + nodes > _REMEMBERED_NODES:
            self._results.clear()
            self._nodes = 0
        self._nodes += nodes


class TorchModel(Model):
    """One copy of a user's module or function.

    Attributes:
        caller: turns graphs into arguments, and calls a copy in the way that the setup asks.
        source: the copy to make this model's copy from, in place of the binding's template.
        intercept: if given, it makes every call in place of this model, and of the models that a
            law derives from this one. The only exception is ``in_eval_mode()``.
    """

    def __init__(
        self,
        binding: Binding,
        setup: Setup = Setup(),  # noqa: B008
        source: ModelCopy | None = None,
        intercept: Intercept | None = None,
    ) -> None:
        # A form, such as "with edge_weight", is another way to call it, with a binding of its own.
        binding = binding.forms.get(setup.form, binding)
        self.binding = binding
        self.setup = setup
        self.source = source
        self.intercept = intercept
        self.spec = binding.caller.spec
        self.traits = binding.traits
        self.forms = tuple(binding.forms)
        # A *shortcut* is a quicker stand-in for another framework, such as our interpreter for JAX.
        self.takes_shortcuts = any(each.takes_shortcuts for each in binding.bridged_backends)
        self._calls = _CallCache[Call]()
        self._backward_passes = _CallCache[Mapping[str, Array]]()

        precise = False
        self.epsilon = binding.own_epsilon
        if setup.precise and binding.precise_epsilon is not None:  # Not every model allows it.
            precise = True
            self.epsilon = binding.precise_epsilon

        dropout = setup.dropout and binding.caller.dropout
        self.caller = replace(binding.caller, precise=precise, dropout=dropout)
        if setup.training:  # It may then differentiate, or add hooks, inside forward().
            self.caller = replace(self.caller, grad=True, training=True)
        if binding.solves:
            # The model decomposes or inverts a matrix, such as a Laplacian. Jitter on the weights
            # would not change how that rounds, so the matrix is multiplied by a factor near 1.
            # The sine turns the seed into a number from -1 to 1, which is 0 without jitter.
            factor = 1 + jitter_size(self.epsilon) * math.sin(setup.jitter_seed)
            self.caller = replace(self.caller, solver_factor=factor)

    # Copies. To limit memory, the template may make a model drop its copy: see ``Loans``.

    @property
    def _template(self) -> ModelCopy:
        return self.source or self.binding.template

    @cached_property
    def own(self) -> ModelCopy:
        """The copy that this model runs. It is made on first use, and again if it was dropped."""
        copy = self._copy_on(self.caller.device)
        # A fault can leave a GPU unusable, so a second copy makes each call on the CPU first.
        copy.cpu_copy = self._copy_on(CPU) if self.binding.tries_cpu_first else None
        self._template.lent.add(self, copy.nbytes)
        return copy

    def give_back(self) -> None:
        """Drop the cached ``own``, to free its memory."""
        vars(self).pop("own", None)

    def own_to_change(self) -> ModelCopy:
        """``own``, for a caller that will change it. It is never dropped, so the change lasts."""
        copy = self.own
        self._template.lent.forget(self)
        return copy

    def _copy_on(self, device: torch.device) -> ModelCopy:
        """A new copy of the template, with the mode, dtype and weights that the setup asks for."""
        before_a_copy()
        copy = self._template.copy()
        if self.setup.training:
            copy.set_mode(True)
        copy.convert(device, torch.float64 if self.caller.precise else None)
        if self.setup.paired and (shared := self.binding.shared_weights) is not None:
            is_second = self.binding.other is None  # Only the first model's binding has an other.
            shared.give_weights(copy, self.setup.perturbation_seed, is_other=is_second)
        elif self.setup.perturbation_seed:
            copy.perturb(self.setup.perturbation_seed)
        if self.setup.jitter_seed:
            copy.jitter(self.setup.jitter_seed, jitter_size(self.epsilon))
        return copy

    def copy_for_a_call(self) -> ModelCopy:
        """The copy to call: ``own``, or a new one if the setup keeps calls from sharing state."""
        return self.own.copy() if self.setup.isolated else self.own

    def copy(self, setup: Setup | None = None) -> TorchModel:
        return TorchModel(self.binding, setup or self.setup, self.source, self.intercept)

    @contextmanager
    def without_shortcuts(self) -> Iterator[None]:
        """Inside this, the model's own framework runs it."""
        with ExitStack() as stack:
            for backend in self.binding.bridged_backends:
                stack.enter_context(backend.without_shortcuts())
            yield

    def with_spec(self, spec: Spec) -> TorchModel:
        """The same model under another spec. The two share one copy, but not their cached calls."""
        binding = replace(self.binding, caller=replace(self.binding.caller, spec=spec))
        model = TorchModel(binding, self.setup, self.source, self.intercept)
        model.own = self.own
        self._template.lent.add(model, self.own.nbytes)
        return model

    # Calls.

    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        caller = self.caller if spec is None else replace(self.caller, spec=spec)
        if self.intercept is not None:
            call = self.intercept(self, caller, graphs, seed)
            return self._with_first_models_paths(self._with_finite_masks(call))

        # The cache's key is the graphs alone, so it serves only the default seed and spec.
        if seed == 0 and spec is None:
            return self._calls.get(graphs, partial(self._new_call, caller))
        return self._new_call(caller, graphs, seed)

    def _new_call(self, caller: Caller, graphs: Sequence[Graph], seed: int = 0) -> Call:
        # Looking for writes into the arguments costs a copy of each. The law that reads `changed`
        # runs in the model's own dtype, so calls in float64 skip that work.
        finds_writes = not self.setup.precise
        returned = caller(self.copy_for_a_call(), graphs, seed=seed, watch=finds_writes)
        call = split(caller.spec.outputs, returned.arrays(), caller.spec.batch(graphs))
        call = call._replace(changed=returned.changed)
        return self._with_first_models_paths(self._with_finite_masks(call))

    def _with_finite_masks(self, call: Call) -> Call:
        """The call with finite numbers in place of the infinities that the model uses as masks.

        A model that runs in its own dtype is judged as it was given, so its outputs are kept.
        """
        masked = [path for path, scale in self.traits.scales.items() if scale.masked]
        if not masked or not self.setup.precise:
            return call

        outputs = [dict(output) for output in call.outputs]
        for output in outputs:
            for path in output.keys() & masked:
                output[path] = with_finite_masks(output[path])
        return call._replace(outputs=list(outputs))

    def _with_first_models_paths(self, call: Call) -> Call:
        """For the second of two models, the call with its outputs named and shaped as the first's.

        Any other model's call is returned as it is.
        """
        names, shapes = self.binding.output_names, self.binding.output_shapes
        if not names:
            return call

        def reshaped(path: str, part: Part) -> Part:
            # The leading axes count rows, as [nodes] or [nodes, nodes], and are left alone.
            counting_axes = 2 if part.level == Level.PAIR else 1
            shape = (*part.values.shape[:counting_axes], *shapes.get(path, ()))
            fits = path in shapes and math.prod(shape) == part.values.size
            return Part(part.level, part.values.reshape(shape)) if fits else part

        outputs: list[Output] = [
            {names.get(path, path): reshaped(path, part) for path, part in output.items()}
            for output in call.outputs
        ]
        return call._replace(outputs=outputs)

    def cost(self, graph: Graph, limit: float) -> Cost:
        """The cost of a call. If two models are compared, it is that of the slower.

        A reference that loops over the nodes in Python may cost far more than the first model.
        """
        own = self._own_cost(graph, limit)
        if self._other is None or own.error:
            return own
        of_other = self._other._own_cost(graph, limit)
        return of_other if of_other.work > own.work and not of_other.error else own

    def _own_cost(self, graph: Graph, limit: float) -> Cost:
        # A copy that has been called might answer from a cache, which would hide the cost. So reuse
        # a copy only if calls are known not to change it. That can be known only of a plain torch
        # module.
        is_torch_module = self.traits.is_module and not self.binding.bridged_backends
        can_reuse = is_torch_module and not self.traits.changes_itself
        plain = self._as_given if can_reuse else self.copy(Setup(precise=False))
        counted = count_work(partial(plain.caller, plain.own, [graph]), graph.num_nodes, limit)
        if not counted.error:
            return counted
        # Some models fail only under the counting. If this one runs without it, use an estimate.
        guessed = super().cost(graph, limit)
        return counted if guessed.error else guessed

    @cached_property
    def _as_given(self) -> TorchModel:
        return self.copy(Setup(precise=False))

    def crash_on(self, graph: Graph) -> str | None:
        plain = self.copy(replace(self.setup, precise=False))
        # The probes show which indexed arrays are tables, whose length is the same on every graph.
        # Each probe costs a new copy and a call, so only a few are used.
        probes = self.binding.probes[:3]
        return crash_on(graph, plain.caller, lambda: plain.copy().own, probes)

    # Gradients and weights.

    def _differentiating(self, inputs: bool = False) -> Caller:
        """The caller with autograd on, for the weights and, if asked, for the inputs."""
        # A model that runs autograd inside forward(), as for forces, often lets those be
        # differentiated only while its ``training`` flag is set. ``as_trained`` sets that flag.
        runs_autograd = self.binding.differentiates
        return replace(self.caller, grad=True, input_gradients=inputs, as_trained=runs_autograd)

    def differentiable_call(
        self, copy: ModelCopy, graphs: Sequence[Graph]
    ) -> tuple[list[torch.Tensor], list[tuple[str, torch.Tensor]]]:
        """The outputs that have a gradient, and the inputs that were made to have one."""
        returned = self._differentiating(self.binding.input_gradients)(copy, graphs)
        not_compared = self.binding.unread  # Paths of outputs that no law looks at.
        outputs = [
            tensor
            for path, tensor in returned.tensors.items()
            if tensor.requires_grad and path not in not_compared
        ]
        return outputs, returned.inputs

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        return self._backward_passes.get(graphs, self._new_gradients)

    def _new_gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        try:
            return self._gradients(graphs, summarised_gradients)
        except ModelError:  # Reentrant checkpoints refuse autograd.grad, and allow only backward.
            return self._gradients(graphs, summarised_by_backward)

    def gradients_past_rectifiers(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        modules = self.binding.template.root.modules()
        is_scripted = any(isinstance(module, torch.jit.ScriptModule) for module in modules)
        runs_outside_torch = bool(self.binding.bridged_backends)
        if is_scripted or runs_outside_torch:  # LeakyRectifiers cannot reach their operations.
            return super().gradients_past_rectifiers(graphs)
        with LeakyRectifiers():
            return self._new_gradients(graphs)

    def weights_seen_trained(self) -> Collection[str]:
        return getattr(self.binding.template.root, probing.TRAINED_BY_SCRIPT, ())

    def _gradients(
        self, graphs: Sequence[Graph], differentiate: Differentiate
    ) -> Mapping[str, Array]:
        """Gradients by name: a weight's largest in each column, and an input's in full."""
        copy = self.copy_for_a_call()
        outputs, inputs = self.differentiable_call(copy, graphs)
        weights = [(name, weight) for name, weight in copy.named_weights() if weight.requires_grad]
        sources = weights + inputs
        if not outputs or not sources:
            return {}

        def summarise(place: int, gradient: torch.Tensor) -> torch.Tensor:
            is_weight = place < len(weights)
            return largest_by_column(gradient) if is_weight else gradient.flatten()

        try:
            summaries = differentiate(outputs, [tensor for _, tensor in sources], summarise)
        except Exception as error:
            raise self.caller.blame(error, graphs, in_backward=True) from error

        # Several tensors may have one name, as when an input is given as a list.
        by_name: dict[str, list[Array]] = {}
        for (name, _), summary in zip(sources, summaries, strict=True):
            if summary is not None:
                by_name.setdefault(name, []).append(to_array(summary))
        return {name: np.concatenate(parts) for name, parts in by_name.items()}

    def unregistered_weights(self, graphs: Sequence[Graph]) -> Mapping[str, bool]:
        copy = self.copy_for_a_call()
        registered = set(map(id, copy.root.parameters()))
        lasting = set(map(id, copy.tensors))

        def unregistered_leaves_of_a_call() -> list[torch.Tensor]:
            outputs, inputs = self.differentiable_call(copy, graphs)
            known = registered | {id(tensor) for _, tensor in inputs}
            return [leaf for leaf in autograd_leaves(outputs) if id(leaf) not in known]

        leaves = unregistered_leaves_of_a_call()
        if not leaves:
            return {}
        # A tensor that lasts from one call to the next is a weight, wherever it is kept. So is a
        # Parameter, even one that forward() makes anew in each call.
        lasting |= set(map(id, unregistered_leaves_of_a_call()))
        weights = [leaf for leaf in leaves if id(leaf) in lasting or isinstance(leaf, nn.Parameter)]
        if not weights:
            return {}

        names = {id(tensor): name for name, tensor in held_tensors(copy.root)}
        # For each weight's name: whether that is a real attribute path, or only a description.
        name_is_code = {}
        for weight in weights:
            if id(weight) in names:
                name_is_code[names[id(weight)]] = True
            else:
                name_is_code[f"a {list(weight.shape)} weight made outside __init__"] = False
        return dict(sorted(name_is_code.items()))

    def weight_shapes(self) -> Mapping[str, tuple[int, ...]]:
        weights = probing.trainable_weights(self.own)
        return {name: tuple(weight.shape) for name, weight in weights.items()}

    def biases(self, graphs: Sequence[Graph]) -> Collection[str]:
        return probing.biases_of(self._differentiating(), self.copy_for_a_call(), graphs)

    def weights_matter(self, graphs: Sequence[Graph], names: Collection[str]) -> bool:
        return probing.weights_matter(
            self.caller, self.copy_for_a_call, graphs, names, self.epsilon
        )

    def slope(
        self, graphs: Sequence[Graph], names: Collection[str] | None = None, inputs: bool = False
    ) -> Slope | None:
        """How the outputs change along a random step of the weights, and of the inputs if asked."""
        caller = self._differentiating(inputs and self.binding.input_gradients)
        return probing.model_slope(
            caller, self.copy_for_a_call, graphs, names, self.binding.unread, self.epsilon
        )

    def custom_backwards(self, graphs: Sequence[Graph]) -> Sequence[CustomBackward]:
        def run() -> list[torch.Tensor]:
            outputs, _ = self.differentiable_call(self.copy_for_a_call(), graphs)
            return outputs

        return custom_backwards(run, self.epsilon)

    def weights_behind_side_results(self, graphs: Sequence[Graph]) -> set[str]:
        """The weights that feed a tensor which the model stores, or returns but no law compares."""
        return probing.weights_behind_side_results(
            self._differentiating(), self.copy_for_a_call(), graphs, self.binding.unread
        )

    def training_step(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        if self.intercept is not None:  # The intercept must see a call, to locate any error.
            self(graphs)
        return probing.training_step(self._differentiating(), self.copy_for_a_call(), graphs)

    def edge_use(self, graph: Graph, redrawn: Graph, cut: Graph) -> EdgeUse:
        """What a call does with the edges. ``redrawn`` has new features, and ``cut`` no edges."""
        return probing.edge_use(self.caller, self.copy().own, graph, redrawn, cut)

    def kept_by_reset(self) -> Sequence[str]:
        """The weights that ``reset_parameters()`` leaves unchanged."""
        return probing.kept_by_reset(self.copy().own)

    # Related models. Each is made once, so that its calls are shared too.

    def in_eval_mode(self) -> Model:
        return self._in_eval_mode

    @cached_property
    def _in_eval_mode(self) -> TorchModel:
        # This copy gets no intercept. A law calls it only as a control, to see whether eval mode
        # fails too. Those calls are no part of the failure that an intercept records or locates.
        return TorchModel(self.binding, replace(self.setup, training=False), self.source)

    def reloaded(self) -> Model:
        return self._reloaded if self.traits.is_module else super().reloaded()

    @cached_property
    def _reloaded(self) -> TorchModel:
        # Any noise on the weights arrives with the state dict.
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
        if other is None:
            return None
        setup = replace(self.setup, isolated=self.setup.isolated or other.keeps_state)
        return TorchModel(other, setup, intercept=self.intercept)

    def gradients_of_both(self, graphs: Sequence[Graph]) -> tuple[Output, Output]:
        if self.binding.compare_gradients is None:
            return super().gradients_of_both(graphs)
        return self.binding.compare_gradients(self, self.other(), graphs)

    def dropout_rates(self, graphs: Sequence[Graph]) -> list[float]:
        # Compiled code would hide its calls of dropout, so the model runs as it was written.
        uncompiled = replace(self.caller, dropout=True, compilations=None)
        with DropoutRates() as seen:
            uncompiled(self.copy_for_a_call(), graphs)
        return sorted(seen.rates)
