"""Sets autograd beside finite differences, for a whole model or one hand-written backward."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction, FunctionCtx

from gnncheck.containers import tensors
from gnncheck.instruments.locations import short_source
from gnncheck.properties.engine.measurements import CustomBackward, Slope
from gnncheck.properties.engine.tolerance import rounding_of_outputs, step_size
from gnncheck.properties.engine.weights import Direction
from gnncheck.torch_models.copies import autograd_nodes
from gnncheck.torch_models.gradients import cotangent, summarised_gradients

_CALLS_OF_A_FUNCTION = 3


#: Given the steps to add to its sources, gives the outputs and the sources as they were used.
Run = Callable[[Sequence[Direction]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def slope(run: Run, epsilon: float, differentiate: bool = True) -> Slope | None:
    """Along a random direction. None if there are no outputs, or they change shape on the way.

    With ``differentiate``, outputs that have no gradient at all are left out.
    """
    outputs, sources = run(())
    kept = [
        place
        for place, output in enumerate(outputs)
        if output.is_floating_point()
        and output.layout == torch.strided
        and (output.requires_grad or not differentiate)
    ]
    if not kept or not sources:
        return None
    noise = torch.Generator().manual_seed(0)
    direction = [Direction.random(source, noise) for source in sources]
    outputs = [outputs[place] for place in kept]
    centre, weights = _flat(outputs), _flat(list(map(cotangent, outputs)))
    autograd = 0.0
    if differentiate:
        parts = summarised_gradients(outputs, sources, lambda i, found: direction[i].dot(found))
        autograd = sum(float(part) for part in parts if part is not None)
    step, moved = step_size(epsilon), []
    for steps in (-1, 1, 2):
        others, _ = run([each.times(steps * step) for each in direction])
        if [others[place].shape for place in kept] != [output.shape for output in outputs]:
            return None
        moved.append(_flat([others[place] for place in kept]))
    points = torch.stack([moved[0], centre, *moved[1:]])
    finite = points.isfinite().all(0)  # Infinite entries, such as masks, have no slope.
    rises = points[:, finite].diff(dim=0) / step
    change = rises[:2].mean(0)
    bend = rises.diff(dim=0).abs().amax(0).norm()
    rounding = rounding_of_outputs(epsilon) * centre[finite].norm() / step
    measured = float(change @ weights[finite])
    return Slope(measured, autograd, float(change.norm()), float(bend + rounding))


def _flat(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.detach().to_dense().flatten().cpu().double() for part in parts])


def custom_functions(outputs: Sequence[Tensor]) -> list[Any]:
    """The subclasses of ``torch.autograd.Function`` behind these outputs."""
    nodes: list[Any] = [n for n in autograd_nodes(outputs) if isinstance(n, BackwardCFunction)]
    # One that stands for another framework's autodiff is nobody's hand-written backward.
    return [node._forward_cls for node in nodes if not hasattr(node._forward_cls, "is_autodiff")]


def custom_backwards(run: Callable[[], Sequence[Tensor]], epsilon: float) -> list[CustomBackward]:
    """Try each hand-written function behind the outputs on the arguments that it really gets."""
    calls: dict[Any, list[list[Any]]] = {function: [] for function in custom_functions(run())}
    if not calls:
        return []
    with ExitStack() as patches:
        for function, seen in calls.items():
            noting = staticmethod(_noting(function.forward, seen))
            patches.enter_context(mock.patch.object(function, "forward", noting))
        run()
    found = []
    for function, seen in calls.items():
        for arguments in seen[:_CALLS_OF_A_FUNCTION]:
            with suppress(Exception):  # Some, such as checkpoints, cannot run on their own.
                found.append(_on_its_own(function, arguments, epsilon))
    return found


def _noting(forward: Callable[..., Any], seen: list[list[Any]]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def noting(*arguments: Any) -> Any:
        seen.append([_fresh(each) for each in arguments if not isinstance(each, FunctionCtx)])
        return forward(*arguments)

    return noting


def _fresh(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def _on_its_own(function: Any, arguments: Sequence[Any], epsilon: float) -> CustomBackward:
    def run(place: int, steps: Sequence[Direction]) -> tuple[list[Tensor], list[Tensor]]:
        leaves = list(map(_fresh, arguments))
        for step in steps:
            step.move(leaves[place])
        # A leaf may not be written into, as some functions do.
        given = [each.clone() if isinstance(each, Tensor) else each for each in leaves]
        return [output for _, output in tensors(function.apply(*given), "")], [leaves[place]]

    slopes, keeps_values, passes_through = [], False, False
    for place in _differentiable(arguments):
        found = slope(functools.partial(run, place), epsilon)
        if found is None or not found.autograd:
            continue
        slopes.append(found)
        [output, *_], [source] = run(place, ())
        if output.shape == source.shape and output.requires_grad:
            [given] = torch.autograd.grad(output, source, cotangent(output), materialize_grads=True)
            keeps_values |= torch.equal(output, source)
            passes_through |= bool(((given == cotangent(output)) | (given == 0)).all())
    code = inspect.unwrap(function.backward).__code__
    last_line = max(line for _, _, line in code.co_lines() if line)
    where = short_source(code.co_filename, last_line)
    return CustomBackward(function.__name__, where, slopes, keeps_values, passes_through)


def _differentiable(arguments: Sequence[Any]) -> Iterator[int]:
    for place, each in enumerate(arguments):
        if isinstance(each, Tensor) and each.requires_grad and each.layout == torch.strided:
            yield place
