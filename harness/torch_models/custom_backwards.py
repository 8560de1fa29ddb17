"""Tests each hand-written backward pass in a model against finite differences.

A hand-written backward pass is the ``backward`` of a subclass of ``torch.autograd.Function``. The
model is run to record the arguments of each such function, which is then run alone on those.
"""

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
from gnncheck.properties.engine.measurements import CustomBackward
from gnncheck.properties.engine.weights import Direction
from gnncheck.torch_models.copies import autograd_nodes
from gnncheck.torch_models.gradients import cotangent
from gnncheck.torch_models.slopes import slope

#: How many of a function's calls are tried.
_CALLS_OF_A_FUNCTION = 3


def custom_functions(outputs: Sequence[Tensor]) -> list[Any]:
    """The subclasses of ``torch.autograd.Function`` behind these outputs."""
    nodes: list[Any] = [
        node for node in autograd_nodes(outputs) if isinstance(node, BackwardCFunction)
    ]
    functions = [node._forward_cls for node in nodes]
    # One that stands for another framework's autodiff is nobody's hand-written backward.
    return [function for function in functions if not hasattr(function, "is_autodiff")]


def custom_backwards(run: Callable[[], Sequence[Tensor]], epsilon: float) -> list[CustomBackward]:
    """Try each hand-written function behind the outputs of ``run``."""
    calls: dict[Any, list[list[Any]]] = {function: [] for function in custom_functions(run())}
    if not calls:
        return []

    # A second run notes the arguments of each function's calls.
    with ExitStack() as patches:
        for function, its_calls in calls.items():
            forward = staticmethod(_noting_arguments(function.forward, its_calls))
            patches.enter_context(mock.patch.object(function, "forward", forward))
        run()

    found = []
    for function, its_calls in calls.items():
        for arguments in its_calls[:_CALLS_OF_A_FUNCTION]:
            with suppress(Exception):  # Some, such as checkpoints, cannot run on their own.
                found.append(_try_alone(function, arguments, epsilon))
    return found


def _noting_arguments(forward: Callable[..., Any], calls: list[list[Any]]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def noting(*arguments: Any) -> Any:
        calls.append([_as_leaf(each) for each in arguments if not isinstance(each, FunctionCtx)])
        return forward(*arguments)

    return noting


def _as_leaf(value: Any) -> Any:
    """A tensor's copy with no history. Any other value is given back."""
    if not isinstance(value, Tensor):
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def _try_alone(function: Any, arguments: Sequence[Any], epsilon: float) -> CustomBackward:
    """Measure the function's slope along each of its arguments in turn.

    Each ``Slope`` holds one directional derivative twice: by finite differences, and by autograd.
    """

    def run(place: int, steps: Sequence[Direction]) -> tuple[list[Tensor], list[Tensor]]:
        """Add the steps to a copy of the argument at this place. Give the outputs and that copy."""
        leaves = [_as_leaf(each) for each in arguments]
        for step in steps:
            step.move(leaves[place])
        # Some functions write into an argument, which autograd forbids for a leaf.
        given = [each.clone() if isinstance(each, Tensor) else each for each in leaves]
        outputs = [output for _, output in tensors(function.apply(*given), "")]
        return outputs, [leaves[place]]

    slopes = []
    keeps_values = False
    passes_through = False
    for place in _places_with_a_gradient(arguments):
        found = slope(functools.partial(run, place), epsilon)
        # A backward may rightly give an argument no gradient. If a weight then gets none at all,
        # the law reports that weight.
        if found is None or found.autograd == 0:
            continue
        slopes.append(found)

        # Two kinds of backward pass differ from the true slope by design. A gradient reversal
        # layer returns its input unchanged, and a straight-through estimator passes the incoming
        # gradient on unchanged. Record whether this function does either.
        [output, *_], [source] = run(place, steps=())
        if output.shape == source.shape and output.requires_grad:
            incoming = cotangent(output)
            [outgoing] = torch.autograd.grad(output, source, incoming, materialize_grads=True)
            keeps_values |= torch.equal(output, source)
            passed_or_dropped = (outgoing == incoming) | (outgoing == 0)
            passes_through |= bool(passed_or_dropped.all())

    where = _last_line_of(function.backward)  # That is usually its `return`.
    return CustomBackward(function.__name__, where, slopes, keeps_values, passes_through)


def _places_with_a_gradient(arguments: Sequence[Any]) -> Iterator[int]:
    for place, each in enumerate(arguments):
        if isinstance(each, Tensor) and each.requires_grad and each.layout == torch.strided:
            yield place


def _last_line_of(function: Callable[..., Any]) -> str | None:
    code = inspect.unwrap(function).__code__
    last_line = max(line for _, _, line in code.co_lines() if line)
    return short_source(code.co_filename, last_line)
