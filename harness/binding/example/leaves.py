"""Takes the arguments of an example apart, down to tensors and numbers whose role is still open."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData

from gnncheck.binding.data_slots import DataSlot, Key
from gnncheck.binding.example.arrays import Restore, as_tensor, is_array
from gnncheck.binding.pack import Pack
from gnncheck.binding.roles import role_of
from gnncheck.binding.slots import Constant, Container, Slot
from gnncheck.containers import fields_of, require_shallow
from gnncheck.options import Options
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array

_MAX_LEAVES = 2000
_PLAIN = (type(None), str, bytes, bool, float, Enum, torch.dtype, torch.device)
WAY_OUT = "Give data= (PyG Data objects) and call= to build the arguments yourself."


@dataclass(eq=False)
class Leaf(Slot):
    """A tensor or integer of the example. It builds what ``slot`` does, once that is known.

    Attributes:
        name: the nearest name above it, as a hint.
        kind: the node type or relation that it is filed under, if any.
        in_data: whether it is an attribute of a ``Data``, and so may be left out.
        restore: turns a built tensor back into the kind of thing that the user gave.
        declared: the role that the user gave it, if any.
    """

    path: str
    name: str
    value: Any
    kind: Any = None
    in_data: bool = False
    restore: Restore = lambda tensor: tensor
    declared: str = ""
    slot: Slot | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.value, "shape", ()))

    @property
    def is_dense(self) -> bool:
        return isinstance(self.value, torch.Tensor) and self.value.layout == torch.strided

    @property
    def is_index(self) -> bool:
        return self.is_dense and self.value.dtype in (torch.int64, torch.int32)

    @property
    def hint(self) -> str | None:
        return self.declared or role_of(self.name)

    @property
    def hints_at_edges(self) -> bool:
        if self.hint is None:
            return "edge" in self.name or "bond" in self.name
        return self.hint.startswith("edge") or self.hint == "queries"

    @cached_property
    def array(self) -> Array:
        return to_array(self.value.to_dense())

    def is_square(self, rank: int) -> bool:
        """Whether it is one matrix, or a stack, that more likely holds edges than features."""
        if len(self.shape) != rank or self.shape[-1] != self.shape[-2]:
            return False
        return (
            self.hint == "adjacency"
            or not self.is_dense
            or (self.hint is None and bool((self.value == 0).any()))
        )

    def move_axis(self, source: int, destination: int) -> None:
        """Read it with an axis moved. The model still gets it as it was."""
        restore = self.restore
        self.restore = lambda tensor: restore(tensor.movedim(destination, source).contiguous())
        self.value = self.value.movedim(source, destination)
        vars(self).pop("array", None)

    def comes_with(self, second: "Leaf") -> bool:
        """Whether the two are the first and second items of one list."""
        return self.path.endswith("[0]") and second.path == self.path[:-3] + "[1]"

    def build(self, pack: Pack) -> Any:
        assert self.slot is not None
        return self.restore(self.slot.build(pack))

    def describe(self) -> str:
        return "left out" if self.slot is None else self.slot.describe()

    def parts(self) -> Sequence[Slot]:
        return [] if self.slot is None else [self.slot]


class Mirror:
    """Copies the nesting of an example in slots, and lists its leaves."""

    def __init__(self, options: Options) -> None:
        self.leaves: list[Leaf] = []
        self.dicts: list[Container] = []
        self.datas: list[DataSlot] = []
        self._transform, self._declared = options.transform, dict(options.inputs)
        if options.positions is not None:
            self._declared.setdefault(options.positions, "positions")

    def of(self, value: Any, path: str, name: str, kind: Any = None, depth: int = 0) -> Slot:
        require_shallow(path, depth)
        if isinstance(value, _PLAIN):
            return Constant(value)
        if isinstance(value, int) or is_array(value):
            return self._leaf(value, path, name, kind)
        if isinstance(value, BaseData):
            return self.of_data(value, path)
        if isinstance(value, list | tuple) and value and isinstance(value[0], BaseData):
            slot = self.of_data(Batch.from_data_list(list(value)), path)
            slot.given_as = "list"
            return slot
        if isinstance(value, list | tuple):
            if len(value) > 2 and all(
                isinstance(item, list | tuple | set) and all(type(each) is int for each in item)
                for item in value
            ):
                raise InputError(
                    f"cannot understand {path}: it looks like lists of neighbours. {WAY_OUT}"
                )
            items = {
                i: self.of(v, f"{path}[{i}]", name, kind, depth + 1) for i, v in enumerate(value)
            }
            make = getattr(type(value), "_make", type(value))
            return Container(lambda built: make(built.values()), items)
        if isinstance(value, Mapping):
            slots = {}
            for key, item in value.items():
                label = key if isinstance(key, str) else name
                filed = kind if isinstance(kind, tuple) else key
                slots[key] = self.of(item, f"{path}[{key!r}]", label, filed, depth + 1)
            self.dicts.append(Container(dict, slots))
            return self.dicts[-1]
        if (fields := fields_of(value)) is not None:
            slots = {k: self.of(v, f"{path}.{k}", k, kind, depth + 1) for k, v in fields.items()}
            return Container(lambda built: _with_fields(value, built), slots)
        if callable(value):
            return Constant(value)
        raise InputError(
            f"cannot understand {path} in the example, a {type(value).__name__}. {WAY_OUT}"
        )

    def _leaf(self, value: Any, path: str, name: str, kind: Any, in_data: bool = False) -> Leaf:
        if len(self.leaves) == _MAX_LEAVES:
            raise InputError(f"the example has over {_MAX_LEAVES} parts, at {path}. {WAY_OUT}")
        try:
            value, restore = as_tensor(value)
        except TypeError as error:
            raise InputError(f"{path} in the example does not hold numbers. {WAY_OUT}") from error
        role = (self._declared.get(path) or self._declared.get(name) or "").partition(":")[0]
        slot = Constant(value) if role == "constant" else None
        self.leaves.append(Leaf(path, name, value, kind, in_data, restore, role, slot))
        return self.leaves[-1]

    def of_data(self, data: Any, path: str) -> DataSlot:
        is_batch = isinstance(data, Batch)
        template = copy.copy(data[0] if is_batch and hasattr(data, "_slice_dict") else data)
        attributes: dict[Key, Slot] = {}
        for store in data.stores:
            kind = getattr(store, "_key", None)
            prefix = f"{path}[{kind!r}]" if kind is not None else path
            for name, value in store.items():
                if isinstance(value, torch.Tensor) or name == "num_nodes":
                    leaf = self._leaf(
                        value, f"{prefix}.{name}".lstrip("."), name, kind, in_data=True
                    )
                    if not (is_batch and name in ("batch", "ptr")):  # Collating makes these.
                        attributes[kind, name] = leaf
        for key in (
            [*template.node_types, *template.edge_types] if isinstance(data, HeteroData) else ()
        ):
            del template[key]
        for store in template.stores:
            for name in [name for name, value in store.items() if isinstance(value, torch.Tensor)]:
                del store[name]
        self.datas.append(
            DataSlot(template, attributes, "batch" if is_batch else "data", self._transform)
        )
        return self.datas[-1]


def _with_fields(record: Any, fields: Mapping[str, Any]) -> Any:
    record = copy.copy(record)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record
