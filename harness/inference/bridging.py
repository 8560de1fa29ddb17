"""Turns a model and an example of another framework into ones that torch can call.

A bridge is a torch module that runs the foreign model, and a backend is what gnncheck knows of one
framework. Held arguments, such as Flax's ``params``, are those that the bridge supplies itself.
"""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from gnncheck.containers import leaves
from gnncheck.frameworks.jraph_padding import Padding, without_padding
from gnncheck.frameworks.protocol import Backend, has_gradients
from gnncheck.frameworks.registry import BACKENDS, as_graph
from gnncheck.inference.example.leaves import Example, as_arguments, further_calls
from gnncheck.inference.held import held_arguments
from gnncheck.installed import INSTALLED
from gnncheck.options import Options, RealCall, RealCalls
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.bridge import Bridge, in_torch, taken_apart
from gnncheck.torch_models.caller import invoke
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.signature import parameters
from gnncheck.unimported import is_imported, stand_in

_Linen = stand_in("flax.linen", "Module")
_TRANSFORMED = stand_in("haiku", "Transformed"), stand_in("haiku", "TransformedWithState")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _NeedsBridge(BaseException):
    """Raised from a trial call to make ``in_any_framework`` start again with a bridge.

    It is no ``Exception``, so that the handlers of a model's errors let it through.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend


def in_any_framework(
    bind: Callable[[Any, Options], Binding], model: Any, options: Options
) -> Binding:
    """Call ``bind`` on the model, or on a bridge to it if its framework has gradients, as JAX has.

    The framework is detected from the arrays that the model or the example holds. If they hold none
    of its arrays, the model is first tried directly. The framework then shows in what the model
    returns, or in the error that it raises.
    """
    if "call" not in options and _has_no_weights_yet(model):
        raise InputError(
            f"a {type(model).__name__} holds no weights: check its apply, as in "
            "check(net.apply, example=(params, graph))"
        )
    if "call" in options or not callable(model):
        return bind(model, options)
    if isinstance(getattr(model, "__self__", model), torch.nn.Module):
        return bind(model, _without_bridge(model, options))
    backend = _backend_with_gradients(model, options.get("example"))
    if backend is None:
        try:
            return bind(model, _without_bridge(model, options))
        except _NeedsBridge as need:
            backend = need.backend
        except InputError as error:
            if (backend := _backend_that_raised(error.__cause__)) is None:
                raise
    return bind(*_bridged(model, options, backend.for_one_model()))


def _has_no_weights_yet(model: Any) -> bool:
    return isinstance(model, _TRANSFORMED) or (isinstance(model, _Linen) and model.scope is None)


def ask_for_bridge(result: Any) -> None:
    """Abandon the direct trial calls, if the model returned arrays of a framework such as JAX."""
    for backend in _differentiating_backends():
        if any(isinstance(leaf, backend.array_type) for _, leaf in leaves(result, "output")):
            raise _NeedsBridge(backend)


def _backend_that_raised(error: BaseException | None) -> Backend | None:
    """The framework that an error came from, going by its traceback or its text.

    The text counts because JAX takes its frames out of a traceback, and says so in a note.
    """
    if error is None:
        return None
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    text = "".join(traceback.format_exception_only(error)).lower()
    named = (
        each for each in _differentiating_backends() if each.name in packages or each.name in text
    )
    return next(named, None)


def _without_bridge(model: Any, options: Options) -> Options:
    """The options for a model that is called directly, with its weights declared constant.

    Otherwise a weight whose size matches the graph's could be read as features.
    """
    declared = options.get("inputs") or {}
    inputs = {name: "constant" if role == "weights" else role for name, role in declared.items()}
    if "example" in options:
        calls, positional = _calls(options["example"], parameters(model))
        graphs = [{name: as_graph(value) for name, value in call.items()} for call in calls]
        options = {**options, "example": _as_example(graphs, positional)}
        has_numpy = any(isinstance(leaf, np.ndarray) for _, leaf in leaves(calls[0], "example"))
        if "spec" not in options and (has_numpy or "weights" in declared.values()):
            held = held_arguments(calls[0], declared, BACKENDS["numpy"]).names
            constants = Example({name: calls[0][name] for name in held}, {}).leaves
            inputs |= {leaf.path: "constant" for leaf in constants}
    return {**options, "inputs": inputs} if inputs else options


def _backend_with_gradients(model: Any, example: Any) -> Backend | None:
    """The framework with gradients whose arrays the model or the example holds, if any."""
    for backend in _differentiating_backends():
        # What it cannot flatten, such as a dict with keys of several types, is not its own.
        with suppress(ValueError, TypeError, RecursionError):
            found = backend.flatten((taken_apart(model, backend), example))[0]
            if any(isinstance(leaf, backend.array_type) for _, leaf in found):
                return backend
    return None


def _differentiating_backends() -> list[Backend]:
    every = BACKENDS.values()
    return [each for each in every if has_gradients(each) and is_imported(each.array_type)]


def _calls(example: Any, accepted: list[inspect.Parameter]) -> tuple[list[dict[str, Any]], int]:
    """Each of the example's calls as arguments by name, and how many are passed by position."""
    first, positional = as_arguments(example, accepted)
    return [first, *further_calls(example, accepted)], positional


def _as_example(calls: list[dict[str, Any]], positional: int) -> RealCalls:
    """The inverse of ``_calls``."""
    real_calls = []
    for call in calls:
        args = tuple(call.values())[:positional]
        kwargs = dict(list(call.items())[positional:])
        real_calls.append(RealCall(args, kwargs))
    return RealCalls(real_calls)


def _bridged(model: Any, options: Options, backend: Backend) -> tuple[Bridge, Options]:
    """A bridge around the model, and the options with the example's arrays as tensors."""
    as_written, found = _as_written(model)
    calls, positional = _calls(options["example"], found) if "example" in options else ([{}], 0)
    declared = options.get("inputs") or {}
    held = held_arguments(calls[0], declared, backend)
    bridge = Bridge(model, backend, {name: calls[0][name] for name in held.names}, held.fixed)
    # For Flax, these are the parameters of `apply` and then those of the module. Python would
    # refuse their order, with required ones after optional ones.
    bridge.signature = inspect.Signature(found, __validate_parameters__=False)
    bridge.as_written = as_written
    if "example" not in options:
        return bridge, options

    def converted(name: str, value: Any) -> Any:
        return Held.ARGUMENT if name in held.names else in_torch(value, backend)

    calls = [{name: converted(name, value) for name, value in call.items()} for call in calls]
    calls = _unpadded(bridge, calls, positional)
    inputs = {name: role for name, role in declared.items() if name not in held.names}
    return bridge, {**options, "inputs": inputs, "example": _as_example(calls, positional)}


def _unpadded(bridge: Bridge, calls: list[dict[str, Any]], positional: int) -> list[dict[str, Any]]:
    """The calls without jraph's padding, so that only the real graphs are read.

    If they had any, this sets ``bridge.padding``, and the bridge then pads each call itself. A
    model with a constant ``num_segments`` runs only on the example's padded sizes, so for it those
    are *fixed*. Any other gets as much padding as each batch needs.
    """
    graph_type = BACKENDS["jax"].graph_type
    graphs = [name for name, value in calls[0].items() if isinstance(value, graph_type)]
    if len(graphs) != 1 or without_padding(calls[0][graphs[0]]) is None:
        return calls
    [name] = graphs
    padding = Padding.of(calls[0][name])
    for other, value in calls[0].items():
        if other != name and _lengths(value) & {padding.nodes, padding.edges, padding.graphs}:
            raise InputError(
                f"{name} is padded, and {other} seems to be too: give an example without padding"
            )
    calls = [{**call, name: without_padding(call[name]) or call[name]} for call in calls]

    more = Padding(padding.nodes + 1, padding.edges + 1, padding.graphs + 1)
    shapes = _output_shapes(bridge, calls[0], positional, padding)
    shapes_with_more = _output_shapes(bridge, calls[0], positional, more)
    takes_other_padding = shapes is not None and shapes == shapes_with_more
    bridge.padding = padding if takes_other_padding else padding.fixed()
    return calls


def _lengths(value: Any) -> set[int]:
    return {len(x) for _, x in leaves(value, "") if isinstance(x, torch.Tensor) and x.dim()}


def _output_shapes(
    bridge: Bridge, call: Mapping[str, Any], positional: int, padding: Padding
) -> list[Any] | None:
    """The shapes of the real outputs, with the bridge set to this padding. None if it raises."""
    bridge.padding = padding.fixed()
    with suppress(Exception), torch.no_grad():
        result = invoke(ModelCopy(bridge).model, call, positional, None)
        return [getattr(leaf, "shape", None) for _, leaf in leaves(result, "")]
    return None


def _as_written(model: Any) -> tuple[Any, list[inspect.Parameter]]:
    """The function that the user wrote for a model, and the parameters that calling the model has.

    Flax's ``module.apply(variables, *args)`` hands ``args`` on to ``module.__call__(x, adj)``. That
    gives ``__call__``, and the parameters ``variables, x, adj``.
    """
    function = _unwrapped(model)
    try:
        declared = list(inspect.signature(model).parameters.values())
    except (TypeError, ValueError):
        return function, []
    takes_args = any(each.kind is each.VAR_POSITIONAL for each in declared)
    if not takes_args:
        return function, [each for each in declared if each.kind is not each.VAR_KEYWORD]

    before_args = [each for each in declared if each.kind in _POSITIONAL]
    module = _module_behind(function)
    if module is None:
        return function, before_args
    users_function, in_args = _as_written(module)
    taken = {each.name for each in before_args}
    return users_function, before_args + [each for each in in_args if each.name not in taken]


def _unwrapped(model: Any) -> Any:
    """The function or method inside a partial, a decorator or a callable object."""
    if isinstance(model, partial):
        model = model.func
    model = inspect.unwrap(model, stop=inspect.ismethod)
    model = getattr(model, "_original_fn", model)  # Haiku keeps it here.
    return model if inspect.isroutine(model) else model.__call__


def _module_behind(method: Any) -> Any:
    """The callable object that a library's method, such as Flax's ``apply``, is of. Else None."""
    owner, code = getattr(method, "__self__", None), getattr(method, "__code__", None)
    is_from_a_library = code is not None and code.co_filename.startswith(INSTALLED)
    return owner if is_from_a_library and callable(owner) else None
