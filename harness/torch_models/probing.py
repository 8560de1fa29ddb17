"""Looks into one copy of a torch model: its slopes, its use of the edges, and its reset."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from gnncheck.containers import held_tensors
from gnncheck.encode.arguments import Encoder
from gnncheck.properties.engine.measurements import EdgeUse, Slope
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.properties.engine.weights import Direction, randomise, shifted
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models import slopes
from gnncheck.torch_models.caller import Caller, argument_tensors, was_changed
from gnncheck.torch_models.copies import ModelCopy, autograd_leaves
from gnncheck.torch_models.edge_use import EdgeWatcher


def trainable_weights(copy: ModelCopy) -> dict[str, Tensor]:
    """The registered weights that want a gradient."""
    wanted = {id(weight) for weight in copy.weights if weight.requires_grad and weight.numel()}
    return {name: each for name, each in copy.root.named_parameters() if id(each) in wanted}


def model_slope(
    caller: Caller,
    copy_for_a_call: Callable[[], ModelCopy],
    graphs: Sequence[Graph],
    names: Collection[str] | None,
    unread: Collection[str],
    epsilon: float,
) -> Slope | None:
    """See ``Model.slope``. Inputs move too if the caller gives them gradients."""

    def run(steps: Sequence[Direction]) -> tuple[list[Tensor], list[Tensor]]:
        own = copy_for_a_call()
        weights = [w for n, w in trainable_weights(own).items() if names is None or n in names]
        inputs: list[Tensor] = []

        def move_inputs(arguments: dict[str, Any]) -> None:
            if caller.input_gradients:
                inputs.extend(t for t in argument_tensors(arguments).values() if t.requires_grad)
                for each, step in zip(inputs, steps[len(weights) :], strict=False):
                    step.move(each)

        with shifted(weights, steps):
            returned = caller(own, graphs, before=move_inputs)
            # An output may be a view of a weight, which is about to be put back.
            outputs = [t.clone() for path, t in returned.tensors.items() if path not in unread]
        return outputs, weights + inputs

    try:
        return slopes.slope(run, epsilon, differentiate=names is None)
    except RuntimeError:  # Reentrant checkpoints refuse autograd.grad.
        return None


def weights_matter(
    caller: Caller,
    copy_for_a_call: Callable[[], ModelCopy],
    graphs: Sequence[Graph],
    names: Collection[str],
    epsilon: float,
) -> bool:
    """See ``Model.weights_matter``. Outputs that are not compared count too."""
    copy, noise = copy_for_a_call(), torch.Generator().manual_seed(0)
    weights = [weight for name, weight in trainable_weights(copy).items() if name in names]
    try:
        # An output may be a view of a weight.
        before = deepcopy(caller(copy_for_a_call(), graphs).arrays())
        with shifted(weights, [Direction.random(w, noise).times(3) for w in weights]):
            after = deepcopy(caller(copy, graphs).arrays())
    except (ModelError, OutsideDomain):
        return True
    return before.keys() != after.keys() or any(
        has_changed(before[path], after[path], epsilon) for path in before
    )


def training_step(caller: Caller, copy: ModelCopy, graphs: Sequence[Graph]) -> dict[str, Array]:
    """See ``Model.training_step``."""
    returned = caller(copy, graphs)
    arrays = returned.arrays()
    outputs = [
        each for each in returned.tensors.values() if each.grad_fn and each.is_floating_point()
    ]
    weights = list(trainable_weights(copy).values())
    # Some custom functions, such as reentrant checkpoints, refuse autograd.grad.
    if outputs and weights and not slopes.custom_functions(outputs):
        try:
            loss = sum(each.sum() for each in outputs)
            torch.autograd.grad(loss, weights, allow_unused=True)  # type: ignore[arg-type]
        except Exception as error:
            raise caller.blame(error, graphs, "the backward pass") from error
    return arrays


def weights_behind_side_results(
    caller: Caller, copy: ModelCopy, graphs: Sequence[Graph], unread: Collection[str]
) -> set[str]:
    """Those that a loss would train which is returned but not compared, or kept on the module."""
    returned = caller(copy, graphs).tensors
    results = [tensor for path, tensor in returned.items() if path in unread]
    results += [tensor for _, tensor in held_tensors(copy.root)]
    reached = set(map(id, autograd_leaves(results)))
    return {name for name, weight in trainable_weights(copy).items() if id(weight) in reached}


def edge_use(caller: Caller, copy: ModelCopy, graph: Graph, redrawn: Graph, cut: Graph) -> EdgeUse:
    """See ``Model.edge_use``."""

    def encoded(each: Graph) -> dict[str, Tensor]:
        encoder = Encoder(caller.spec, caller.floats, transform=caller.transform)
        return argument_tensors(encoder.arguments([each]))

    def differing(other: Mapping[str, Tensor]) -> set[str]:
        return {path for path, each in usual.items() if was_changed(other.get(path, each), each)}

    usual, watcher = encoded(graph), EdgeWatcher()
    features = differing(encoded(redrawn))
    edges = differing(encoded(cut)) - features

    def follow(arguments: dict[str, Any]) -> None:
        given = argument_tensors(arguments)
        watcher.follow([given[path] for path in edges], [given[path] for path in features])

    # Some code cannot run under a dispatch mode. What was seen until then still happened.
    with suppress(ModelError, OutsideDomain), watcher.recorder:
        replace(caller, input_gradients=False)(copy, [graph], before=follow)
    return watcher.use


def has_own_reset(module: nn.Module) -> bool:
    """A ``reset_parameters`` that is inherited cannot know the weights that a subclass adds."""
    for owner in type(module).__mro__:
        if "reset_parameters" in vars(owner):
            return True
        if "__init__" in vars(owner):
            break
    return False


def kept_by_reset(copy: ModelCopy) -> list[str]:
    """The weights and running statistics of which ``reset_parameters()`` leaves some entry."""
    root: Any = copy.root

    def learnt() -> dict[str, Tensor]:
        found = trainable_weights(copy)
        for name, buffer in root.named_buffers():
            if name.rpartition(".")[2] in ("running_mean", "running_var"):
                found[name] = buffer
        # A lazy layer that was sized by loading weights does not know its size, and resets nothing.
        lazy = tuple(f"{n}." for n, m in root.named_modules() if isinstance(m, LazyModuleMixin))
        return {name: values for name, values in found.items() if not name.startswith(lazy)}

    randomise(learnt().values(), seed=1)
    before = {name: values.detach().clone() for name, values in learnt().items()}
    try:
        root.reset_parameters()
    except Exception as error:
        raise ModelError(f"reset_parameters() raised {type(error).__name__}: {error}") from error
    # One entry of a large float32 weight may be drawn again by chance.
    return [
        name
        for name, values in learnt().items()
        if name in before and (values == before[name]).count_nonzero() > 0.01 * values.numel()
    ]
