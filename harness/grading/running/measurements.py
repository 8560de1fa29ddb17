"""Measures what a student's or a teacher's code does in training mode, and in a backward pass.

Throughout, ``call`` runs that code on one fixed input. A *draw* is the result of one such call,
which may be random.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.containers import tensors
from gnncheck.grading.running.answers import Answer
from gnncheck.instruments.recorder import Operation, Recorder
from gnncheck.properties.engine.seeding import seeded
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.engine.weights import Direction, shifted
from gnncheck.reference.graphs.graph import Array
from gnncheck.torch_models.copies import autograd_leaves

#: A draw keeps at most this many of a result's numbers, evenly spaced.
_NUMBERS_IN_A_DRAW = 64
#: A tensor counts as features if more than this share of its values are not whole numbers.
_MOSTLY_FRACTIONS = 0.9


@contextmanager
def in_training(layer: Any) -> Iterator[None]:
    """Training mode, after which a norm's running statistics are put back."""
    if not isinstance(layer, nn.Module):
        yield
        return
    saved = [(buffer, buffer.clone()) for buffer in layer.buffers()]
    layer.train()
    try:
        yield
    finally:
        layer.eval()
        for buffer, values in saved:
            buffer.data = values


def draws(call: Callable[[], Any], count: int) -> Array:
    """``[count, numbers]``: for each of ``count`` calls, some of the numbers that it gave."""
    rows = []
    for _ in range(count):
        numbers = Answer.of(call()).numbers
        stride = len(numbers) // _NUMBERS_IN_A_DRAW + 1
        rows.append(numbers[::stride])
    return np.array(rows, np.float32)


def gradients(call: Callable[[], Any], layer: Any, inputs: Sequence[Tensor]) -> dict[str, Any]:
    """Run a backward pass, and return a dict of what it shows.

    - "inputs": the gradient with respect to each input that holds features.
    - "cut_off": the names of the parameters that change the result, but get no gradient.
    - "unregistered": how many weights autograd reaches that are missing from ``parameters()``.

    ``inputs`` must be the tensors that ``call`` reads. Those with features are changed in place.
    """
    is_module = isinstance(layer, nn.Module)
    parameters = dict(layer.named_parameters()) if is_module else {}
    features = [tensor for tensor in inputs if _holds_features(tensor)]

    with torch.enable_grad():
        offsets = [_add_offset(tensor) for tensor in features]
        result = _all_outputs(call)
        trainable = [weight for weight in parameters.values() if weight.requires_grad]
        slopes = _gradients_by_id(result, [*offsets, *trainable])

    cut_off = []
    for name, weight in parameters.items():
        is_setting = not weight.requires_grad and weight.numel() <= 1  # Such as GIN's eps.
        if id(weight) not in slopes and not is_setting and _matters(weight, call, result):
            cut_off.append(name)

    unregistered = 0
    if is_module:  # Anything else has no parameters() that a weight could be missing from.
        for leaf in autograd_leaves([result]):
            if isinstance(leaf, nn.Parameter) and id(leaf) not in slopes:
                unregistered += 1

    input_slopes = [slopes.get(id(offset), torch.zeros_like(offset)) for offset in offsets]
    return {"inputs": input_slopes, "unregistered": unregistered, "cut_off": cut_off}


def transforms_weights(call: Callable[[], Any], parameters: Mapping[str, Tensor]) -> bool:
    """Whether the call applies a pointwise function to its weights, as in ``x @ w.tanh()``."""
    transforms = []

    def note(operation: Operation) -> None:
        # The sources are the names of the marked tensors that the result was computed from.
        is_of_weights = bool(operation.sources) and operation.sources <= parameters.keys()
        is_pointwise = torch.Tag.pointwise in getattr(operation.function, "tags", ())
        # A copy changes nothing, and a sum of weights, as of two biases, is again a plain weight.
        is_harmless = operation.name in ("add", "clone")
        if is_of_weights and is_pointwise and not is_harmless:
            transforms.append(operation.name)

    with Recorder(note) as recorder:
        for name, weight in parameters.items():
            recorder.mark(weight, name)
        call()
    return bool(transforms)


def _distinct_factors(count: int) -> Tensor:
    """Fixed factors that all differ, so that a weighted sum notices any exchange of terms.

    Do not change them: practice files, which store the solution's answers for students, hold
    gradients that were weighted with these.
    """
    places = torch.arange(1, count + 1, dtype=torch.float64)
    return torch.cos(0.7 * places.square()) + 0.3


def _holds_features(tensor: Tensor) -> bool:
    """Whether it holds continuous values, and no structure such as labels or a matrix of edges."""
    if tensor.layout != torch.strided or not tensor.is_floating_point() or not tensor.dim():
        return False
    if tensor.requires_grad:  # Autograd would refuse to let an offset be added in place.
        return False
    fractions = (tensor != tensor.round()).sum()
    return bool(fractions > _MOSTLY_FRACTIONS * tensor.numel())


def _add_offset(tensor: Tensor) -> Tensor:
    """Add a small offset to the tensor in place, and return it. Its gradient is the tensor's.

    It also moves the tensor off any tie or kink, where right code may have several gradients.
    """
    offset = 1e-3 * _distinct_factors(tensor.numel()).view(tensor.shape)
    offset = offset.to(tensor).requires_grad_()
    tensor.add_(offset)
    return offset


def _all_outputs(call: Callable[[], Any]) -> Tensor:
    with seeded(0):
        return flat_outputs(call())


def flat_outputs(result: Any) -> Tensor:
    """The numbers in all the tensors of a result, in one vector."""
    by_path = dict(tensors(result, root=""))
    parts = [by_path[path].to_dense().flatten().double() for path in sorted(by_path)]
    return torch.cat([torch.zeros(0), *parts])


def _gradients_by_id(result: Tensor, sources: Sequence[Tensor]) -> dict[int, Tensor]:
    """The gradient of a weighted sum of the result, by the id of each source that it reaches."""
    if not result.requires_grad or not sources:
        return {}
    found = torch.autograd.grad(result, sources, _distinct_factors(len(result)), allow_unused=True)
    return {
        id(source): slope for source, slope in zip(sources, found, strict=True) if slope is not None
    }


def _matters(weight: Tensor, call: Callable[[], Any], result: Tensor) -> bool:
    """Whether a random change of this weight changes the call's ``result``."""
    step = Direction.random(weight.data, torch.Generator().manual_seed(0))
    with shifted([weight], [step]):
        changed = _all_outputs(call)
    return not ROUGHLY.agree(result.detach().numpy(), changed.detach().numpy())
