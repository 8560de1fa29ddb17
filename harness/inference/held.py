"""Finds the arguments of an example that are no part of the graph: weights, state and PRNG keys."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gnncheck.frameworks.protocol import Backend
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.inference import names
from gnncheck.reference.graphs.graph import Array


class HeldArguments(NamedTuple):
    """Their names in the order of the call, and those of them that are not trained."""

    names: list[str]
    fixed: list[str]


class _Argument(NamedTuple):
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
    """An argument that the user gave a role is one of them only if that role is ``weights``."""
    every = [_Argument(name, value, _arrays(value, backend)) for name, value in arguments.items()]
    held, fixed = [], []
    for each in every:
        others = [other for other in every if other is not each]
        if each.name in declared:
            if declared[each.name] == "weights":
                held.append(each.name)
        elif _is_fixed(each, backend) or _is_structure_only(each.value, backend):
            held.append(each.name)
            fixed.append(each.name)
        elif _is_weights(each, others, is_first=each is every[0]):
            held.append(each.name)
    return HeldArguments(held, fixed)


def _arrays(value: Any, backend: Backend) -> dict[str, Array]:
    leaves = backend.flatten(value)[0]
    kinds = (np.ndarray, backend.array_type)
    return {path: backend.to_numpy(leaf) for path, leaf in leaves if isinstance(leaf, kinds)}


def _is_fixed(argument: _Argument, backend: Backend) -> bool:
    """Whether it is the model's untrained state, or PRNG keys."""
    is_state = names.is_state(argument.name) and not argument.is_bare and not argument.is_graph
    return is_state or _holds_only_keys(argument, backend)


def _holds_only_keys(argument: _Argument, backend: Backend) -> bool:
    arrays = argument.arrays.values()
    if not arrays:
        return False
    if len(backend.key_places(argument.value)) == len(arrays):
        return all(each.ndim == 1 for each in arrays)  # More axes may be a key for each node.
    look_like_keys = all(each.ndim == 1 and backend.may_be_key(each) for each in arrays)
    return look_like_keys and names.role_of(argument.name) is None


def _is_structure_only(value: Any, backend: Backend) -> bool:
    """An object that the framework flattens to nothing, such as the ``GraphDef`` of NNX."""
    return not isinstance(value, dict | list | tuple | None) and not backend.flatten(value)[0]


def _is_weights(argument: _Argument, others: list[_Argument], is_first: bool) -> bool:
    """Whether it holds trained weights: by its name, the names inside it, or else its sizes."""
    floats = [each for each in argument.arrays.values() if each.dtype.kind == "f"]
    rest = [array for other in others for array in other.arrays.values()]
    if not floats or argument.is_graph or not rest:
        return False
    if argument.is_bare:
        return names.is_weight(argument.name) and not _may_weigh_edges(floats[0], others)
    if names.is_weight(argument.name) or callable(argument.value):
        return True
    words = [names.last_word(path) for path in argument.arrays]
    if len(floats) < len(argument.arrays) or names.role_of(argument.name.removesuffix("_dict")):
        return False
    if any(map(names.is_weight, words)):
        return not any(names.role_of(word) == "node" for word in words)
    # Features have a row for each node or edge, as some other argument has.
    lengths = {array.shape[:1] for array in rest}
    has_own_sizes = any(each.shape[:1] not in lengths for each in floats)
    has_features = any(array.dtype.kind == "f" for array in rest)
    return is_first and has_own_sizes and has_features and not any(map(names.role_of, words))


def _may_weigh_edges(values: Array, others: list[_Argument]) -> bool:
    """``w`` may also be a weight for each edge, and ``W`` a matrix of them."""
    rest = [array for other in others for array in other.arrays.values()]
    edge_lists = [array for array in rest if array.dtype.kind in "iu"]
    if values.ndim and values.size == len(values):
        return any(len(values) in array.shape for array in edge_lists)
    is_square = values.ndim == 2 and values.shape[0] == values.shape[1]
    squares = [array for array in rest if array.ndim > 1 and array.shape[-1] == array.shape[-2]]
    has_its_rows = any(array.shape[:1] == values.shape[:1] for array in rest)
    return is_square and has_its_rows and not edge_lists and not squares
