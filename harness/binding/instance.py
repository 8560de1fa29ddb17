"""One copy of a bound model, as the laws see it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn

from gnncheck.binding.layout import split
from gnncheck.binding.replica import Replica, autograd_leaves
from gnncheck.containers import MAX_DEPTH, children
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.judge import jitter_size
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.subject import Form, ModelError, OutsideDomain, Setup
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array, Graph

if TYPE_CHECKING:
    from gnncheck.binding.subject import BoundModel

_REMEMBERED_CALLS = 400
_Tensors = Sequence[torch.Tensor]
_Pass = Callable[[_Tensors, _Tensors], Sequence[torch.Tensor | None]]


class Result(NamedTuple):
    outputs: list[Output]
    shape_fault: str | None
    changed: list[str]


class Instance:
    def __init__(self, subject: BoundModel, setup: Setup, source: Replica | None = None) -> None:
        self.subject, self.setup, self._source = subject, setup, source
        precise = setup.precise and subject.precise_epsilon is not None
        self.epsilon = (subject.precise_epsilon if precise else None) or subject.own_epsilon
        dropout = setup.dropout and subject.caller.dropout
        factor = 1 + subject.solves * jitter_size(self.epsilon) * math.sin(setup.jitter)
        self.caller = replace(
            subject.caller, precise=precise, dropout=dropout, solver_factor=factor
        )
        # Laws share the calls on single graphs. The graph is kept so that its id stays its own.
        self._calls: dict[int, tuple[Graph, Result]] = {}

    @cached_property
    def replica(self) -> Replica:
        replica = self._copy_on(self.caller.device)
        replica.scout = self._copy_on(CPU) if self.subject.scouted else None
        return replica

    def _copy_on(self, device: torch.device) -> Replica:
        replica = (self._source or self.subject.master).copy()
        replica.convert(device, torch.float64 if self.caller.precise else None)
        if self.setup.weights:
            replica.perturb(self.setup.weights)
        if self.setup.jitter:
            replica.jitter(self.setup.jitter, jitter_size(self.epsilon))
        return replica

    def replica_for_a_call(self) -> Replica:
        return self.replica.copy() if self.setup.isolated else self.replica

    def __call__(
        self, graphs: Sequence[Graph], *, seed: int = 0, form: Form = "usual"
    ) -> list[Output]:
        return self.result(graphs, seed, form).outputs

    def shape_fault(self, graph: Graph) -> str | None:
        return self.result([graph]).shape_fault

    def changed_arguments(self, graph: Graph) -> list[str]:
        return self.result([graph]).changed

    def result(self, graphs: Sequence[Graph], seed: int = 0, form: Form = "usual") -> Result:
        shared = len(graphs) == 1 and seed == 0 and form == "usual"
        if shared and id(graphs[0]) in self._calls:
            return self._calls[id(graphs[0])][1]
        pack = self.caller.pack(graphs, form)
        call = self.caller(self.replica_for_a_call(), pack, seed=seed, watch=not self.setup.precise)
        result = Result(*split(self.subject.layouts, call.arrays(), call.pack), call.changed)
        if shared:
            if len(self._calls) == _REMEMBERED_CALLS:
                self._calls.clear()
            self._calls[id(graphs[0])] = graphs[0], result
        return result

    def differentiable_call(
        self, replica: Replica, graphs: Sequence[Graph]
    ) -> tuple[list[torch.Tensor], list[tuple[str, torch.Tensor]]]:
        """The outputs that have a gradient, and the inputs that were made to have one."""
        pack = self.caller.pack(graphs)
        pack.tracked = [] if self.subject.input_gradients else None
        outputs = self.caller(replica, pack, grad=True).outputs
        wanted = [
            t for path, t in outputs.items() if path in self.subject.layouts and t.requires_grad
        ]
        return wanted, pack.tracked or []

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        try:
            return self._gradients(graphs, _by_grad)
        except ModelError:
            # Reentrant checkpoints allow only backward(), which also writes into shared weights.
            return self._gradients(graphs, _by_backward)

    def _gradients(self, graphs: Sequence[Graph], differentiate: _Pass) -> Mapping[str, Array]:
        replica = self.replica_for_a_call()
        outputs, inputs = self.differentiable_call(replica, graphs)
        sources = [(name, w) for name, w in named_weights(replica) if w.requires_grad] + inputs
        if not outputs or not sources:
            return {}
        try:
            found = differentiate(outputs, [tensor for _, tensor in sources])
        except Exception as error:
            raise self.caller.blame(error, graphs, "the backward pass") from error
        gradients: dict[str, list[torch.Tensor]] = {}
        for (name, _), gradient in zip(sources, found, strict=True):
            if gradient is not None:
                gradients.setdefault(name, []).append(gradient.to_dense().flatten())
        return {name: to_array(torch.cat(parts)) for name, parts in gradients.items()}

    def stray_weights(self, graph: Graph) -> list[str]:
        replica = self.replica_for_a_call()
        registered, held = set(map(id, replica.root.parameters())), set(map(id, replica.tensors))

        def unregistered() -> list[torch.Tensor]:
            outputs, inputs = self.differentiable_call(replica, [graph])
            known = registered | {id(tensor) for _, tensor in inputs}
            return [leaf for leaf in autograd_leaves(outputs) if id(leaf) not in known]

        leaves = unregistered()
        # A tensor that lasts from one call to the next is a weight, wherever it is kept.
        held |= set(map(id, unregistered())) if leaves else set()
        stray = [leaf for leaf in leaves if id(leaf) in held or isinstance(leaf, nn.Parameter)]
        names = {id(t): name for name, t in _held(replica.root, "", set())} if stray else {}
        return sorted(
            {names.get(id(w), f"a {list(w.shape)} weight made outside __init__") for w in stray}
        )

    def sibling(self, subject: BoundModel, setup: Setup, source: Replica | None = None) -> Instance:
        """Every other copy that a law asks for is made here, so a subclass can follow them all."""
        return Instance(subject, setup, source)

    def fresh(self) -> Instance:
        return self.sibling(self.subject, self.setup, self._source)

    def reloaded(self) -> Instance:
        return self._reloaded

    @cached_property
    def _reloaded(self) -> Instance:
        setup = Setup(
            precise=self.setup.precise, isolated=self.setup.isolated, dropout=self.setup.dropout
        )
        loaded = self.sibling(self.subject, setup, self.subject.rebuilt)
        try:
            loaded.replica.root.load_state_dict(self.fresh().replica.root.state_dict())
        except RuntimeError as error:
            raise ModelError(
                f"load_state_dict raised: {' '.join(str(error).split())[:300]}"
            ) from error
        return loaded

    def rival(self) -> Instance:
        return self._rival

    @cached_property
    def _rival(self) -> Instance:
        if self.subject.rival is None:
            raise OutsideDomain("there is no second model")
        return self.sibling(self.subject.rival, self.setup)


def _by_grad(outputs: _Tensors, sources: _Tensors) -> Sequence[torch.Tensor | None]:
    return torch.autograd.grad(outputs, sources, list(map(cotangent, outputs)), allow_unused=True)


def _by_backward(outputs: _Tensors, sources: _Tensors) -> Sequence[torch.Tensor | None]:
    for source in sources:
        source.grad = None
    torch.autograd.backward(outputs, list(map(cotangent, outputs)))
    return [source.grad for source in sources]


def cotangent(output: torch.Tensor) -> torch.Tensor:
    """Uneven weights for the outputs: a plain sum has no gradient after a softmax or a norm."""
    uneven = torch.arange(output.numel(), device=output.device).cos()
    return uneven.to(output.dtype).reshape(output.shape)


def named_weights(replica: Replica) -> list[tuple[str, torch.Tensor]]:
    names = {id(weight): name for name, weight in replica.root.named_parameters()}
    return [(names.get(id(w), f"a {list(w.shape)} weight"), w) for w in replica.weights]


def _held(
    value: Any, path: str, seen: set[int], depth: int = 0
) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor that a module holds, registered or not, with the code that reaches it."""
    if isinstance(value, torch.Tensor):
        yield path.lstrip("."), value
    elif id(value) not in seen and depth < MAX_DEPTH:
        seen.add(id(value))
        items = children(value) or []
        if isinstance(value, nn.Module):
            own = {
                name: item
                for name, item in vars(value).items()
                if name not in ("_parameters", "_buffers", "_modules")
            }
            named = {**value._parameters, **value._buffers, **value._modules, **own}
            items = [(f".{name}", item) for name, item in named.items()]
        for step, item in items:
            yield from _held(item, path + step, seen, depth + 1)
