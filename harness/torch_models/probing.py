"""Experiments on one copy of a torch model, for the laws that need more than its outputs.

Each implements one method of the laws' ``Model``, such as whether some weights matter, or what
``reset_parameters()`` leaves. Throughout, ``caller(copy, graphs)`` runs a copy on some graphs, and
``unread`` has the paths of the returned tensors that the laws do not compare.
``copy_for_a_call()`` gives the copy on which to make the next call, and ``epsilon`` is the machine
epsilon by which rounding is told from a real change.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from gnncheck.containers import held_tensors
from gnncheck.encode.arguments import Encoder
from gnncheck.instruments.biases import biases, is_vector
from gnncheck.properties.engine.measurements import EdgeUse, Slope
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.properties.engine.weights import Direction, randomise, shifted
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models import slopes
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.caller import Caller, argument_tensors, was_changed
from gnncheck.torch_models.copies import ModelCopy, autograd_leaves
from gnncheck.torch_models.custom_backwards import custom_functions
from gnncheck.torch_models.edge_use import EdgeWatcher

#: A weight counts as not reset if more than this share of its entries is unchanged. A few entries
#: may be redrawn to the same value by chance.
_KEPT_BY_CHANCE = 0.01

#: The attribute in which ``watch`` leaves, on its copy, the names of the weights that were trained.
TRAINED_BY_SCRIPT = "gnncheck_trained"


def trainable_weights(copy: ModelCopy) -> dict[str, Tensor]:
    """The registered weights that want a gradient."""
    wanted = {id(weight) for weight in copy.weights if weight.requires_grad and weight.numel()}
    return {name: each for name, each in copy.root.named_parameters() if id(each) in wanted}


def biases_of(caller: Caller, copy: ModelCopy, graphs: Sequence[Graph]) -> list[str]:
    """The names of the trainable vectors that a call only adds."""
    weights = trainable_weights(copy)
    vectors = {name: weight for name, weight in weights.items() if is_vector(weight.shape)}
    # The operations of another framework cannot be recorded, so any vector may be a bias.
    if not vectors or isinstance(copy.root, Bridge):
        return list(vectors)
    return biases(lambda: caller(copy, graphs), vectors, inputs=[])


def model_slope(
    caller: Caller,
    copy_for_a_call: Callable[[], ModelCopy],
    graphs: Sequence[Graph],
    names: Collection[str] | None,
    unread: Collection[str],
    epsilon: float,
) -> Slope | None:
    """The slope of a random sum of the outputs, as the named weights move in a random direction.

    If ``names`` is None, all weights move, and autograd's slope is taken as well as the one by
    finite differences. The inputs move too if the caller gives them gradients. Returns None if the
    slope cannot be measured.
    """

    def run(steps: Sequence[Direction]) -> tuple[list[Tensor], list[Tensor]]:
        """Return the outputs after taking ``steps``, and the weights and inputs that can move.

        ``steps`` is empty, or has one for each weight and then one for each input.
        """
        copy = copy_for_a_call()
        weights = [
            weight
            for name, weight in trainable_weights(copy).items()
            if names is None or name in names
        ]
        input_steps = steps[len(weights) :]
        inputs: list[Tensor] = []

        def move_inputs(arguments: dict[str, Any]) -> None:
            if not caller.input_gradients:
                return
            given = argument_tensors(arguments).values()
            inputs.extend(tensor for tensor in given if tensor.requires_grad)
            for tensor, step in zip(inputs, input_steps, strict=False):
                step.move(tensor)

        with shifted(weights, steps):
            returned = caller(copy, graphs, before=move_inputs).tensors
            # An output may be a view of a weight, which is about to be put back.
            outputs = [tensor.clone() for path, tensor in returned.items() if path not in unread]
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
    """Whether a large change to the named weights alters anything that the model returns."""
    copy = copy_for_a_call()
    weights = [weight for name, weight in trainable_weights(copy).items() if name in names]
    noise = torch.Generator().manual_seed(0)
    try:
        # The outputs are copied, since one may be a view of a weight.
        before = deepcopy(caller(copy_for_a_call(), graphs).arrays())
        steps = [Direction.random(weight, noise).times(3) for weight in weights]
        with shifted(weights, steps):
            after = deepcopy(caller(copy, graphs).arrays())
    except (ModelError, OutsideDomain):
        return True
    if before.keys() != after.keys():
        return True
    return any(has_changed(before[path], after[path], epsilon) for path in before)


def training_step(caller: Caller, copy: ModelCopy, graphs: Sequence[Graph]) -> dict[str, Array]:
    """Run a forward pass, and give all that it returned. A backward pass must not raise either."""
    returned = caller(copy, graphs)
    arrays = returned.arrays()
    outputs = [
        each for each in returned.tensors.values() if each.grad_fn and each.is_floating_point()
    ]
    weights = list(trainable_weights(copy).values())
    # Some custom functions, such as reentrant checkpoints, refuse autograd.grad.
    if outputs and weights and not custom_functions(outputs):
        try:
            loss = sum(each.sum() for each in outputs)
            torch.autograd.grad(loss, weights, allow_unused=True)  # type: ignore[arg-type]
        except Exception as error:
            raise caller.blame(error, graphs, in_backward=True) from error
    return arrays


def weights_behind_side_results(
    caller: Caller, copy: ModelCopy, graphs: Sequence[Graph], unread: Collection[str]
) -> set[str]:
    """The weights that lead to a side result, which the user's loss may well train.

    A side result is a tensor that is returned but not compared, or one that the module keeps.
    """
    returned = caller(copy, graphs).tensors
    results = [tensor for path, tensor in returned.items() if path in unread]
    results += [tensor for _, tensor in held_tensors(copy.root)]
    reached = set(map(id, autograd_leaves(results)))
    return {name for name, weight in trainable_weights(copy).items() if id(weight) in reached}


def edge_use(caller: Caller, copy: ModelCopy, graph: Graph, redrawn: Graph, cut: Graph) -> EdgeUse:
    """What the operations of a call on ``graph`` do with its edges.

    ``redrawn`` is that graph with new node features, and ``cut`` is that graph with no edges. The
    arguments that differ for them are the ones that hold the features and the edges.
    """

    def encoded(each: Graph) -> dict[str, Tensor]:
        encoder = Encoder(caller.spec, caller.floats, transform=caller.transform)
        return argument_tensors(encoder.arguments([each]))

    usual = encoded(graph)

    def arguments_that_differ(other_graph: Graph) -> set[str]:
        other = encoded(other_graph)
        return {path for path in usual.keys() & other if was_changed(other[path], usual[path])}

    features = arguments_that_differ(redrawn)
    edges = arguments_that_differ(cut) - features
    watcher = EdgeWatcher()

    def follow(arguments: dict[str, Any]) -> None:
        given = argument_tensors(arguments)
        watcher.follow([given[path] for path in edges], [given[path] for path in features])

    # Some code cannot run under a dispatch mode. What was seen until then still happened.
    with suppress(ModelError, OutsideDomain), watcher.recorder:
        replace(caller, input_gradients=False)(copy, [graph], before=follow)
    return watcher.use


def has_own_reset(module: nn.Module) -> bool:
    """Whether the class that defines the module's ``__init__``, or a subclass, defines its reset.

    An inherited ``reset_parameters`` cannot know of the weights that a subclass adds.
    """
    for owner in type(module).__mro__:
        if "reset_parameters" in vars(owner):
            return True
        if "__init__" in vars(owner):
            break
    return False


def kept_by_reset(copy: ModelCopy) -> list[str]:
    """The names of the weights and running statistics that ``reset_parameters()`` fails to reset.

    All of them are randomised first, so that any value which survives the reset was left alone.
    """
    root: Any = copy.root
    randomise(_learnt_tensors(copy).values(), seed=1)
    before = {name: values.detach().clone() for name, values in _learnt_tensors(copy).items()}
    try:
        root.reset_parameters()
    except Exception as error:
        raise ModelError(f"reset_parameters() raised {type(error).__name__}: {error}") from error

    kept = []
    for name, values in _learnt_tensors(copy).items():  # A reset may replace the tensors.
        if name in before:
            unchanged = (values == before[name]).count_nonzero()
            if unchanged > _KEPT_BY_CHANCE * values.numel():
                kept.append(name)
    return kept


def _learnt_tensors(copy: ModelCopy) -> dict[str, Tensor]:
    """The trainable weights, and the running statistics of norms."""
    found = trainable_weights(copy)
    for name, buffer in copy.root.named_buffers():
        if name.rpartition(".")[2] in ("running_mean", "running_var"):
            found[name] = buffer
    # A lazy layer that was sized by loading weights does not know its size, and resets nothing.
    submodules = copy.root.named_modules()
    lazy = [name for name, each in submodules if isinstance(each, LazyModuleMixin)]
    prefixes = tuple(f"{name}." if name else "" for name in lazy)  # The root's name is empty.
    return {name: values for name, values in found.items() if not name.startswith(prefixes)}
