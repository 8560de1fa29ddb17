"""The parts of a reproduction that a model behind a bridge needs, such as a JAX function.

A script calls such a model natively, on its framework's arrays, wherever that shows the fault.
One that needs torch's gradients, other weights, float64, padding or new keys calls a ``Bridge``.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnncheck.backends.binding import Binding
from gnncheck.backends.bridge import Bridge, in_torch
from gnncheck.backends.flat_calls import Held
from gnncheck.backends.torch_model import TorchModel
from gnncheck.encode.literals import literal

_BRIDGED = "bridged_"
_IMPORTS = [
    "from gnncheck.backends.bridge import Bridge",
    "from gnncheck.backends.flat_calls import Held",
    "from gnncheck.frameworks.jraph_padding import Padding",
    "from gnncheck.frameworks.registry import BACKENDS",
]
_MOST_WRITTEN_NUMBERS = 30_000


def bridge_of(binding: Binding) -> Bridge | None:
    root = binding.template.root
    return root if isinstance(root, Bridge) else None


def can_stay_native(model: TorchModel) -> bool:
    bridge = bridge_of(model.binding)
    if bridge is None or bridge.padding is not None or bridge.rebuilds_model or bridge.takes_keys:
        return False
    return not (model.caller.precise or model.setup.perturbation_seed or model.traits.has_other)


def name_in_script(name: str, binding: Binding, is_native: bool) -> str:
    """What a script calls, for the model that the user knows by this name."""
    return name if is_native or bridge_of(binding) is None else _BRIDGED + name


def arguments_code(model: TorchModel, given: Mapping[str, Any], is_native: bool) -> dict[str, str]:
    bridge = bridge_of(model.binding)
    if bridge is None or not is_native:
        return {name: literal(value) for name, value in given.items()}
    return {
        name: _variable(name) if value is Held.ARGUMENT else literal(value, bridge.backend)
        for name, value in given.items()
    }


def with_bridges(binding: Binding, preparation: Sequence[str], body: Sequence[str]) -> list[str]:
    """All that goes before a script's body. ``preparation`` is what a torch module would need."""
    bindings = {"model": binding, "other": binding.other}
    found = {name: bridge_of(each) for name, each in bindings.items() if each is not None}
    bridges = {name: bridge for name, bridge in found.items() if bridge is not None}
    if not bridges:
        return list(preparation)
    # Two models are given the same example.
    lines = _held_code(next(iter(bridges.values())))
    if not any(_BRIDGED in line for line in body):
        return lines
    lines += _IMPORTS
    for name, bridge in bridges.items():
        held = ", ".join(f"{each!r}: {_variable(each)}" for each in bridge.held)
        settings = (
            f"BACKENDS[{bridge.backend.name!r}], {{{held}}}, {bridge.fixed}, {bridge.padding}"
        )
        lines.append(f"{_BRIDGED}{name} = Bridge({name}, {settings})  # as a torch module")
    return [*lines, *preparation]


def _variable(name: str) -> str:
    is_free = name.isidentifier() and name not in ("model", "other")
    return name if is_free else "given_" + re.sub(r"\W", "", name)


def _held_code(bridge: Bridge) -> list[str]:
    """Weights in dicts, lists and tuples are written out, unless there are very many."""
    lines, backend = [], bridge.backend
    for name, value in bridge.held.items():
        found = [leaf for _, leaf in backend.flatten(value)[0]]
        is_small = sum(np.size(leaf) for leaf in found) <= _MOST_WRITTEN_NUMBERS
        if is_small and _is_plain(value):
            lines.append(f"{_variable(name)} = {literal(in_torch(value, backend), backend)}")
        else:
            lines.append(f"# {_variable(name)} = ... (as in your example)")
    return lines


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, float | int) or hasattr(value, "dtype")
