"""The parts of a reproduction that a model of another framework needs, such as a JAX function.

A check calls such a model through a ``Bridge``, a torch module around it. A script calls it
*natively*, on its framework's arrays, wherever that shows the fault. One that needs torch's
gradients, other weights, float64, padding or new random keys calls a ``Bridge`` too.

A *held* argument, such as the weights, is the same in every call, so the bridge supplies it. A call
has ``Held.ARGUMENT`` in its place.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gnncheck.encode.literals import literal
from gnncheck.frameworks import registry
from gnncheck.frameworks.jraph_padding import Padding
from gnncheck.reproduction.quoting import import_of
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.bridge import Bridge, in_torch
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.torch_model import TorchModel

#: A script calls the bridge around ``model`` by the name ``bridged_model``.
BRIDGED = "bridged_"
_MOST_WRITTEN_NUMBERS = 30_000


def bridge_of(binding: Binding) -> Bridge | None:
    """The bridge around the user's model, or None if the model needs none."""
    root = binding.template.root
    return root if isinstance(root, Bridge) else None


def can_stay_native(model: TorchModel) -> bool:
    """Whether the model is behind a bridge, and a call without it would give the same values."""
    bridge = bridge_of(model.binding)
    if bridge is None:
        return False
    bridge_alters_calls = bridge.padding is not None or bridge.rebuilds_model or bridge.takes_keys
    runs_in_float64 = model.caller.precise
    check_alters_weights = runs_in_float64 or model.setup.perturbation_seed
    compares_two_models = model.traits.has_other
    return not (bridge_alters_calls or check_alters_weights or compares_two_models)


def native_literal(name: str, value: Any, bridge: Bridge) -> str:
    """Code for an argument in the framework's own arrays."""
    if value is Held.ARGUMENT:
        return _variable(name)
    return literal(value, bridge.backend)


def wrapping_in_bridge(name: str, bridge: Bridge) -> list[str]:
    """Lines that make a torch module of the model with this name."""
    backend = f"BACKENDS[{bridge.backend.name!r}]"
    held = ", ".join(f"{argument!r}: {_variable(argument)}" for argument in bridge.held)
    arguments = f"{name}, {backend}, {{{held}}}, {bridge.fixed}, {bridge.padding}"
    return [
        *map(import_of, (Bridge, Held, Padding)),
        f"from {registry.__name__} import BACKENDS",
        f"{BRIDGED}{name} = Bridge({arguments})  # as a torch module",
    ]


def held_variables(bridge: Bridge) -> dict[str, Any]:
    """The arguments that stay the same in each call, such as weights, by their name in a script."""
    return {_variable(argument): value for argument, value in bridge.held.items()}


def defining_held(bridge: Bridge) -> list[str]:
    """Lines that define the held arguments.

    Plain containers of arrays are written out. Other or very large ones are left to the reader.
    """
    backend = bridge.backend
    lines = []
    for variable, value in held_variables(bridge).items():
        leaves, _ = backend.flatten(value)
        numbers = sum(np.size(leaf) for _, leaf in leaves)
        if numbers <= _MOST_WRITTEN_NUMBERS and _is_plain(value):
            lines.append(f"{variable} = {literal(in_torch(value, backend), backend)}")
        else:
            lines.append(f"# {variable} = ... (as in your example)")
    return lines


def _variable(argument: str) -> str:
    """A held argument's name in a script, where ``model`` and ``other`` name the models."""
    if argument.isidentifier() and argument not in ("model", "other"):
        return argument
    return "given_" + re.sub(r"\W", "", argument)


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, float | int) or hasattr(value, "dtype")
