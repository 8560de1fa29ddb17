"""Prepares a model and an example of another framework, so that torch code can call them.

A *backend* is what gnncheck knows of one framework. A JAX function is wrapped in a *bridge*, a
torch module whose gradients are JAX's own. Any other model, such as a NumPy function, is called
directly.

A function takes its weights as arguments, as in ``apply(params, x, adj)``. Such an argument is
*held*: gnncheck takes ``params`` from the example, and makes up only ``x`` and ``adj``. With a
bridge, the bridge passes the held arguments. Without a bridge, they are declared to be constants.
"""

import inspect
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from gnncheck.containers import leaves
from gnncheck.frameworks.protocol import Backend, has_gradients
from gnncheck.frameworks.registry import BACKENDS, as_graph
from gnncheck.inference.example.leaves import Example, as_arguments, further_calls
from gnncheck.inference.held import held_arguments
from gnncheck.inference.padded_examples import unpadded
from gnncheck.inference.wrapped_functions import function_and_parameters
from gnncheck.options import Options, RealCall, RealCalls
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.bridge import Bridge, in_torch, taken_apart
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.signature import parameters
from gnncheck.unimported import is_imported, stand_in

#: Stand-ins for Flax's and Haiku's classes, which ``isinstance`` accepts without an import.
_Linen = stand_in("flax.linen", "Module")
_TRANSFORMED = stand_in("haiku", "Transformed"), stand_in("haiku", "TransformedWithState")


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

    The framework is detected from the arrays in the model or in the example. If there are no such
    arrays, the model is first called directly. The framework then shows in what the model returns,
    or in the error that the model raises.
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
    own_backend = backend.for_one_model()  # It has caches that no other model shares.
    return bind(*_bridged(model, options, own_backend))


def _has_no_weights_yet(model: Any) -> bool:
    """Whether the model is a Haiku or Flax definition, whose weights are passed to ``apply``."""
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

    Otherwise a weight of ``[7, 4]`` beside a graph of 7 nodes could be read as node features.
    """
    declared = options.get("inputs") or {}
    inputs = {name: "constant" if role == "weights" else role for name, role in declared.items()}
    if "example" in options:
        calls, positional = _calls(options["example"], parameters(model))
        # `as_graph` wraps a list of DGL's sampled blocks as one graph, and leaves all else alone.
        converted = [{name: as_graph(value) for name, value in call.items()} for call in calls]
        options = {**options, "example": _as_example(converted, positional)}
        if "spec" not in options:
            inputs |= dict.fromkeys(_paths_of_held_arrays(calls[0], declared), "constant")
    return {**options, "inputs": inputs} if inputs else options


def _paths_of_held_arrays(call: Mapping[str, Any], declared: Mapping[str, Any]) -> list[str]:
    """The paths of the weights that a model without a bridge is passed, such as ``params['w']``."""
    # A NumPy function gets its weights as arguments. Any other model is taken to keep its own
    # weights, unless the user has declared some argument as "weights".
    has_numpy_arrays = any(isinstance(leaf, np.ndarray) for _, leaf in leaves(call, "example"))
    if not has_numpy_arrays and "weights" not in declared.values():
        return []
    held = held_arguments(call, declared, BACKENDS["numpy"])
    arrays = Example({name: call[name] for name in held.names}, declared={}).leaves
    return [leaf.path for leaf in arrays]


def _backend_with_gradients(model: Any, example: Any) -> Backend | None:
    """The framework with gradients whose arrays the model or the example holds, if any."""
    for backend in _differentiating_backends():
        # A backend may fail to flatten a value, such as a dict with keys of several types. That
        # value then does not belong to the backend's framework.
        with suppress(ValueError, TypeError, RecursionError):
            # `taken_apart` exposes what is bound to the model, such as the arguments of a partial.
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
    users_function, accepted = function_and_parameters(model)
    calls, positional = _calls(options["example"], accepted) if "example" in options else ([{}], 0)
    declared = options.get("inputs") or {}
    held = held_arguments(calls[0], declared, backend)
    held_values = {name: calls[0][name] for name in held.names}
    bridge = Bridge(model, backend, held_values, held.untrained)
    # For Flax, `accepted` has the parameters of `apply` and then those of the module. Python would
    # refuse that order, in which required parameters follow optional parameters.
    bridge.signature = inspect.Signature(accepted, __validate_parameters__=False)
    bridge.as_written = users_function
    if "example" not in options:
        return bridge, options

    def converted(name: str, value: Any) -> Any:
        """The argument with tensors for arrays, or the mark that the bridge will fill it in."""
        return Held.ARGUMENT if name in held.names else in_torch(value, backend)

    calls = [{name: converted(name, value) for name, value in call.items()} for call in calls]
    # If the example has jraph's padding, remove it. The bridge then pads each call itself.
    calls = unpadded(bridge, calls, positional)
    inputs = {name: role for name, role in declared.items() if name not in held.names}
    return bridge, {**options, "inputs": inputs, "example": _as_example(calls, positional)}
