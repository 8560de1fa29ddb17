"""Takes the arguments of an example apart, down to its *leaves*: arrays and integers.

Anything else is the same in every call. It becomes a ``Constant`` if it can be written out in a
printed spec, as a string can, and else a ``Given``, which is taken from the example.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Any

import torch

from gnncheck.containers import fields_of
from gnncheck.encode.arguments import container_like
from gnncheck.encode.tensors import as_tensor, is_array
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import (
    Constant,
    Given,
    PerGraph,
    PygData,
    Record,
    data_step,
    require_shallow,
)
from gnncheck.inference import names
from gnncheck.inference.example.integer_lists import (
    are_integer_lists,
    is_ragged,
    lists_nodes_by_graph,
)
from gnncheck.inference.example.leaf import Leaf
from gnncheck.options import RealCalls
from gnncheck.reference.errors import InputError
from gnncheck.unimported import BaseData, Batch

_MAX_LEAVES = 2000
#: The dtypes that torch can store, but barely compute in.
_STORAGE_ONLY = (torch.uint16, torch.uint32, torch.uint64)
#: Ends a message about an example that cannot be understood.
ADVICE_TO_USE_CALL = "Give data= (PyG Data objects) and call= to build the arguments yourself."
#: Calls a new copy of the model on arguments by name.
RunModel = Callable[[Mapping[str, Any]], Any]


def as_arguments(example: Any, found: Sequence[inspect.Parameter]) -> tuple[dict[str, Any], int]:
    """The example's arguments by name, and how many of them go by position.

    ``found`` are the parameters of the model. An example is a tuple of positional arguments, a dict
    of keywords, one bare argument, or ``RealCalls``, of which this takes the first.
    """
    known = [parameter.name for parameter in found]
    if isinstance(example, RealCalls):
        args, kwargs = example.calls[0]
        return {**as_arguments(args, found)[0], **kwargs}, len(args)
    if isinstance(example, Mapping) and example and all(key in known for key in example):
        return dict(example), 0
    is_several = type(example) is tuple or (type(example) is list and len(known) > 1)
    values: Sequence[Any] = example if is_several else [example]
    labels = [*known, *(f"args[{place}]" for place in range(len(known), len(values)))]
    return dict(zip(labels, values, strict=False)), len(values)


def further_calls(example: Any, found: Sequence[inspect.Parameter]) -> list[dict[str, Any]]:
    """The arguments of each call in the example after the first."""
    if not isinstance(example, RealCalls):
        return []
    return [as_arguments(RealCalls([call]), found)[0] for call in example.calls[1:]]


class Example:
    """One call, in its own containers, with each array and integer replaced by a ``Leaf``.

    For ``model(x, {"edges": edges}, "mean")``, ``inputs`` holds a leaf, a dict with a leaf, and
    ``Constant("mean")``. Once the leaves are replaced by fields, those are the inputs of a spec.

    Args:
        declared: the user's role or field for some paths or names.
        graph_lists: the lists among the arguments that have an item for each graph.
        pick: which item of those lists to take. The others are left out.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        declared: Mapping[str, Any],
        graph_lists: Sequence[Any] = (),
        pick: int = 0,
    ) -> None:
        self.leaves: list[Leaf] = []
        self._declared, self._lists, self._pick = declared, graph_lists, pick
        self._in_graph_list = False
        self.inputs = {name: self._part(value, name, name) for name, value in arguments.items()}

    def arguments(self, values: Mapping[Leaf, Any]) -> dict[str, Any]:
        """The call again, with these values for its leaves."""

        def build(part: Any) -> Any:
            if isinstance(part, Leaf):
                return values[part]
            if isinstance(part, Constant | Given):
                return part.value if callable(part.value) else copy.copy(part.value)
            return [build(part.item)] if isinstance(part, PerGraph) else container_like(part, build)

        return {name: build(part) for name, part in self.inputs.items()}

    def parts_by_path(self) -> dict[str, Any]:
        """What each leaf is read as so far, or None. A table that was cut up gives its columns."""
        return {each.path: each.part for leaf in self.leaves for each in leaf.slices or [leaf]}

    def _part(self, value: Any, path: str, name: str, key: Any = None, depth: int = 0) -> Any:
        """The value with a ``Leaf`` for each array or integer in it. These are added to ``leaves``.

        ``name`` is the innermost name on the way to the value, and ``key`` the innermost key of a
        dict. Both are clues to what a leaf holds.
        """
        require_shallow(path, depth)
        role = self._declared.get(name) or names.role_of(name)
        if role == "periodic" and _are_three_flags(value):  # pbc=(True, True, False)
            return self._leaf(value, path, name, key)
        if isinstance(value, bytes | Enum | torch.dtype | torch.device):
            return Given(value)
        if value is None or isinstance(value, str | bool | float):
            return Constant(value)
        if any(value is each for each in self._lists):
            self._in_graph_list = True
            item = self._part(value[self._pick], f"{path}[*]", name, key, depth + 1)
            self._in_graph_list = False
            return PerGraph(item)
        if isinstance(value, int) or is_array(value) or are_integer_lists(value):
            return self._leaf(value, path, name, key)
        if isinstance(value, BaseData):
            return self._data(value, path)
        return self._container(value, path, name, key, depth + 1)

    def _container(self, value: Any, path: str, name: str, key: Any, depth: int) -> Any:
        """A list, a tuple, a dict or an object with fields. ``depth`` is that of its items."""
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
        if isinstance(value, list | tuple) and not is_named_tuple:
            parts = [
                self._part(item, f"{path}[{place}]", name, key, depth)
                for place, item in enumerate(value)
            ]
            return parts if isinstance(value, list) else tuple(parts)

        items = {}
        if type(value) in (dict, defaultdict):
            for label, item in value.items():
                inner_name = label if isinstance(label, str) else name
                # In edges[("user", "buys", "item")]["index"], the relation is the key to keep.
                is_under_a_relation = isinstance(key, tuple)
                inner_key = key if is_under_a_relation else label
                items[label] = self._part(item, f"{path}[{label!r}]", inner_name, inner_key, depth)
            return items

        if is_named_tuple:
            fields = value._asdict()
        else:
            fields = value if isinstance(value, Mapping) else fields_of(value)
        if fields is not None:
            for label, item in fields.items():
                inner_key = label if isinstance(value, Mapping) else key
                items[label] = self._part(item, f"{path}.{label}", str(label), inner_key, depth)
            # A `Record` describes an object with named fields, and can build another like it.
            return Record(items, class_name(type(value)), type(value))
        if callable(value):
            return Given(value)
        raise InputError(
            f"cannot understand {path} in the example, a {type(value).__name__}. "
            f"{ADVICE_TO_USE_CALL}"
        )

    def _leaf(self, value: Any, path: str, name: str, key: Any, in_pyg_data: bool = False) -> Leaf:
        """A new leaf, which is added to ``leaves``."""
        if len(self.leaves) == _MAX_LEAVES:
            raise InputError(
                f"the example has over {_MAX_LEAVES} parts, at {path}. {ADVICE_TO_USE_CALL}"
            )
        is_beside_graph_lists = self._lists and not self._in_graph_list
        if is_beside_graph_lists and getattr(value, "shape", ())[:1] == (len(self._lists[0]),):
            # It has a row for each graph, as labels do. Take the row of the picked graph.
            value = value[self._pick : self._pick + 1]
        try:
            if lists_nodes_by_graph(value):  # [[0, 1, 2], [3, 4]] is laid end to end.
                tensor, form = torch.arange(sum(map(len, value))), as_tensor(value[0])[1]
            elif is_ragged(value):  # So are each node's neighbours, as in [[1, 2], [0], [0]].
                tensor = torch.tensor([each for item in value for each in item], dtype=torch.int64)
                form = "sets" if isinstance(value[0], set) else "python"
            else:
                tensor, form = as_tensor(value)
        except TypeError as error:
            raise InputError(
                f"{path} in the example does not hold numbers. {ADVICE_TO_USE_CALL}"
            ) from error
        given = tensor.long() if tensor.dtype in _STORAGE_ONLY else tensor
        leaf = Leaf(
            path,
            name,
            value,
            given,
            form,
            tensor.dtype,
            key,
            in_pyg_data=in_pyg_data,
            in_graph_list=self._in_graph_list,
        )
        declared = self._declared.get(path) or self._declared.get(name) or ""
        if isinstance(declared, Field):
            leaf.part = declared
        else:
            leaf.declaration = declared
        if declared == "constant":
            leaf.read_as_constant()
        self.leaves.append(leaf)
        return leaf

    def _data(self, data: Any, path: str) -> PygData:
        """A PyG graph, with a leaf for each tensor and integer in it."""
        items: dict[Any, Any] = {}
        for store in data.stores:
            store_type = getattr(store, "_key", None)  # In a HeteroData, a node type or a relation.
            for name, value in store.items():
                key = name if store_type is None else (store_type, name)
                if isinstance(value, torch.Tensor) or type(value) is int:
                    items[key] = self._leaf(
                        value, path + data_step(key), name, store_type, in_pyg_data=True
                    )
                elif not isinstance(data, Batch):
                    items[key] = Constant(value) if isinstance(value, str | float) else Given(value)
                elif isinstance(value, list) and len(value) == data.num_graphs:
                    items[key] = Given(value[0])  # PyG collates such values into a list.
        return PygData(items, class_name(type(data)), type(data))


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _are_three_flags(value: Any) -> bool:
    return isinstance(value, list | tuple) and list(map(type, value)) == [bool] * 3
