"""Ways to run a definition that show more than its result. They run beside the student's code."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gnncheck.backends.copies import autograd_leaves
from gnncheck.containers import tensors
from gnncheck.grading.running.answers import FLOATS, Answer
from gnncheck.reference.graphs.graph import Array

_DROPOUTS = {
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.alpha_dropout),
    *(torch.dropout, torch.dropout_),
}
_MATRIX_PRODUCTS = {torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__}
_NUMBERS_IN_A_DRAW = 64


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fixes what Python, NumPy and torch draw, and leaves their generators as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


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


class WithoutDropout(TorchFunctionMode):
    """Makes torch's dropout do nothing, whatever it is told."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS and args:
            return args[0]
        return func(*args, **(kwargs or {}))


class WeightInputs(WithoutDropout):
    """Notes what each parameter is applied to.

    Attributes:
        uses: for each operation, its parameters' names, the axis of the first that meets the
            input's columns if it is a matrix product, and a weighted sum of each of those columns.
    """

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names = {id(parameter): name for name, parameter in parameters.items()}
        self.uses: list[tuple[list[str], int | None, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        others = [*args[1:], *(kwargs or {}).values()]
        names = [self._names[id(other)] for other in others if id(other) in self._names]
        given = args[0] if names and args else None
        if isinstance(given, Tensor) and given.layout == torch.strided and given.dim():
            axis = None
            if func is functional.linear:
                axis = 1
            elif func in _MATRIX_PRODUCTS:
                axis = 0
            rows = given.flatten(0, -2) if given.dim() > 1 else given[:, None]
            self.uses.append((names, axis, _ripple(len(rows)) @ rows.double()))
        return super().__torch_function__(func, types, args, kwargs)


def _ripple(count: int) -> Tensor:
    """Fixed factors that all differ, so that a weighted sum notices any exchange of terms."""
    return torch.arange(count, dtype=torch.float64).add(1).square().mul(0.7).cos() + 0.3


def draws(call: Callable[[], Any], count: int) -> Array:
    """A row for each of ``count`` calls, with some of the numbers that it gave."""
    rows = []
    for _ in range(count):
        numbers = np.concatenate([[], *(a.ravel() for a in Answer.of(call()).arrays)])
        rows.append(numbers[:: len(numbers) // _NUMBERS_IN_A_DRAW + 1])
    return np.array(rows, np.float32)


def gradients(call: Callable[[], Any], given: Sequence[Any], layer: Any) -> dict[str, Any]:
    """What the backward pass shows.

    That is the gradient in the `inputs`, the names of parameters that are `cut_off` from autograd,
    and how many weights it reaches that are `unregistered`.
    """
    parameters = dict(layer.named_parameters()) if isinstance(layer, nn.Module) else {}
    inputs = [tensor for _, tensor in tensors(given, "") if _is_continuous(tensor)]
    # The gradient is taken in these. They also move the inputs off any tie or kink, where right
    # code may have any of several gradients.
    shifts = [(1e-3 * _ripple(t.numel())).view(t.shape).to(t).requires_grad_() for t in inputs]

    def outputs() -> Tensor:
        with seeded(0):
            found = sorted(tensors(call(), ""), key=lambda pair: pair[0])
        parts = [tensor.to_dense().flatten().double() for _, tensor in found]
        return torch.cat([torch.zeros(0), *parts])

    trained = {name: weight for name, weight in parameters.items() if weight.requires_grad}
    wanted = [*shifts, *trained.values()]
    slopes: Sequence[Tensor | None] = [None] * len(wanted)
    with torch.enable_grad():
        for tensor, shift in zip(inputs, shifts, strict=True):
            tensor.add_(shift)
        result = outputs()
        if result.requires_grad and wanted:
            slopes = torch.autograd.grad(result, wanted, _ripple(len(result)), allow_unused=True)
    reached = {id(each) for each, slope in zip(wanted, slopes, strict=True) if slope is not None}

    def matters(weight: Tensor) -> bool:
        before = weight.data
        weight.data = before + 0.5 * _ripple(before.numel()).view(before.shape).to(before)
        try:
            changed = outputs()
        finally:
            weight.data = before
        return not FLOATS.agree(result.detach().numpy(), changed.detach().numpy())

    # What is no module has no parameters() that a weight could be missing from.
    leaves = []
    if isinstance(layer, nn.Module) and result.requires_grad:
        leaves = autograd_leaves([result])
    # One frozen number is a setting, such as GIN's eps.
    weights = {n: w for n, w in parameters.items() if w.requires_grad or w.numel() > 1}
    return {
        "inputs": [
            torch.zeros_like(tensor) if slope is None else slope
            for tensor, slope in zip(inputs, slopes, strict=False)
        ],
        "unregistered": sum(isinstance(w, nn.Parameter) and id(w) not in reached for w in leaves),
        "cut_off": [n for n, w in weights.items() if id(w) not in reached and matters(w)],
    }


def _is_continuous(tensor: Tensor) -> bool:
    """Whether it holds features, and no structure such as labels or a matrix of edges."""
    if tensor.layout != torch.strided or not tensor.is_floating_point() or not tensor.dim():
        return False
    if tensor.requires_grad:  # Autograd would refuse to let it be shifted.
        return False
    return bool((tensor != tensor.round()).sum() > 0.9 * tensor.numel())
