"""Finds the arguments of an example that are no part of the graph: weights, state and PRNG keys.

A JAX or NumPy function has no attributes, and takes these in each call: ``apply(params, x, adj)``.
They are *held*: gnncheck supplies them itself, and draws only the other arguments.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gnncheck.frameworks.protocol import Backend
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.inference import names
from gnncheck.reference.graphs.graph import Array


class HeldArguments(NamedTuple):
    """The names of the held arguments in the order of the call, and of the untrained among them."""

    names: list[str]
    untrained: list[str]


class _Argument(NamedTuple):
    """One argument of the call, with the arrays inside it by their paths."""

    name: str
    value: Any
    arrays: Mapping[str, Array]

    @property
    def is_bare(self) -> bool:
        """Whether it is one array, in no container."""
        return list(self.arrays) == [""] and hasattr(self.value, "shape")

    @property
    def is_graph(self) -> bool:
        return backend_of_graphs(type(self.value)) is not None


def held_arguments(
    arguments: Mapping[str, Any], declared: Mapping[str, Any], backend: Backend
) -> HeldArguments:
    """Which of the call's arguments are held.

    An argument that the user gave a role is one of them only if that role is ``weights``.
    """
    every = [_Argument(name, value, _arrays(value, backend)) for name, value in arguments.items()]
    held, untrained = [], []
    for each in every:
        if each.name in declared:
            if declared[each.name] == "weights":
                held.append(each.name)
        elif _is_held_but_untrained(each, backend):
            held.append(each.name)
            untrained.append(each.name)
        elif _is_weights(each, every):
            held.append(each.name)
    return HeldArguments(held, untrained)


def _arrays(value: Any, backend: Backend) -> dict[str, Array]:
    leaves = backend.flatten(value)[0]
    kinds = (np.ndarray, backend.array_type)
    return {path: backend.to_numpy(leaf) for path, leaf in leaves if isinstance(leaf, kinds)}


def _is_held_but_untrained(argument: _Argument, backend: Backend) -> bool:
    """Whether it is held but not trained: the model's state, PRNG keys, or a module's structure."""
    is_state = names.is_state(argument.name) and not argument.is_bare and not argument.is_graph
    return (
        is_state
        or _holds_only_keys(argument, backend)
        or _is_structure_only(argument.value, backend)
    )


def _holds_only_keys(argument: _Argument, backend: Backend) -> bool:
    arrays = argument.arrays.values()
    if not arrays:
        return False
    are_typed_as_keys = len(backend.key_places(argument.value)) == len(arrays)
    if are_typed_as_keys:
        return all(each.ndim == 1 for each in arrays)  # More axes may be a key for each node.
    look_like_keys = all(each.ndim == 1 and backend.may_be_key(each) for each in arrays)
    return look_like_keys and names.role_of(argument.name) is None


def _is_structure_only(value: Any, backend: Backend) -> bool:
    """An object that the framework flattens to nothing, such as the ``GraphDef`` of NNX."""
    return not isinstance(value, dict | list | tuple | None) and not backend.flatten(value)[0]


def _is_weights(argument: _Argument, every: list[_Argument]) -> bool:
    """Whether it holds trained weights: by its name, the names inside it, or else its sizes."""
    own = list(argument.arrays.values())
    others = [array for each in every if each is not argument for array in each.arrays.values()]
    could_be_weights = any(map(_holds_floats, own)) and not argument.is_graph
    if not could_be_weights or not others:  # Some other argument must hold the graph.
        return False

    if argument.is_bare:
        return names.is_weight(argument.name) and not _may_weigh_edges(own[0], others)
    if names.is_weight(argument.name) or callable(argument.value):
        return True
    is_named_as_data = names.role_of(argument.name.removesuffix("_dict")) is not None
    if is_named_as_data or not all(map(_holds_floats, own)):
        return False

    inner_names = [names.last_word(path) for path in argument.arrays]
    inner_roles = [names.role_of(name) for name in inner_names]
    if any(map(names.is_weight, inner_names)):  # {"w": ..., "b": ...}
        return "node" not in inner_roles
    comes_first = argument is every[0]  # As weights do, in apply(params, x, adj).
    return comes_first and not any(inner_roles) and _has_sizes_of_its_own(own, others)


def _has_sizes_of_its_own(own: list[Array], others: list[Array]) -> bool:
    """Whether some array here has a length that no other argument has, and so is no features.

    The other arguments must then hold floats, which can be the features.
    """
    lengths = {array.shape[:1] for array in others}
    has_other_length = any(array.shape[:1] not in lengths for array in own)
    return has_other_length and any(map(_holds_floats, others))


def _holds_floats(array: Array) -> bool:
    return array.dtype.kind == "f"


def _may_weigh_edges(values: Array, others: list[Array]) -> bool:
    """Whether a ``w`` may be a weight for each edge, or a ``W`` the graph's only matrix."""
    edge_lists = [array for array in others if array.dtype.kind in "iu"]
    is_one_column = values.ndim > 0 and values.size == len(values)
    if is_one_column:
        return any(len(values) in array.shape for array in edge_lists)
    has_other_graph = bool(edge_lists) or any(map(_is_square, others))
    has_node_rows = any(array.shape[:1] == values.shape[:1] for array in others)
    return values.ndim == 2 and _is_square(values) and has_node_rows and not has_other_graph


def _is_square(array: Array) -> bool:
    return array.ndim > 1 and array.shape[-1] == array.shape[-2]
