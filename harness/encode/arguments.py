"""Builds a model's arguments for some graphs."""

import copy
from collections import namedtuple
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import torch

from gnncheck.encode.tensors import as_array_of, dtype_named, new_sparse_tensor, new_tensor
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.generators.spec.batch import GraphBatch, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Sparse, SparseArray
from gnncheck.generators.spec.nesting import (
    Attribute,
    Columns,
    Constant,
    Given,
    PerGraph,
    PygData,
    Record,
)
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.unimported import Data

_REMEMBERED = 500
_SMALL_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.uint16)


class Transform:
    """The user's ``transform=``. Each graph gets it once, as its randomness is not the model's."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._recent: dict[Hashable, Any] = {}
        #: Whether it was ever seen to change the edge list, so that edge rows are its own.
        self.moves_edges = False

    def __call__(self, data: Any) -> Any:
        before = data.get("edge_index") if isinstance(data, Data) else None
        seed_all(0, CPU)
        try:
            data = self._function(data)
        except Exception as error:
            raise OutsideDomain(f"the transform raised {type(error).__name__}: {error}") from error
        if data is None:
            raise OutsideDomain("the transform returned None, and not the Data")
        after = getattr(data, "edge_index", None) if before is not None else None
        self.moves_edges |= before is None or after is None or not torch.equal(before, after)
        return data

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        data = self._recent.pop(key, None)
        self._recent[key] = self(build()) if data is None else data
        if len(self._recent) > _REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return self._recent[key].clone()


@dataclass
class Encoder:
    """Turns a graph into the arguments that a spec describes.

    Attributes:
        floats: the dtype of floats that have none of their own. With ``precise``, of all floats.
        tracked: if a list, inputs that can have a gradient are made to, and listed here by name.
    """

    spec: Spec
    floats: torch.dtype
    precise: bool = False
    device: torch.device = CPU
    transform: Transform | None = None
    tracked: list[tuple[str, torch.Tensor]] | None = None
    _data: Any = field(default=None, init=False)

    def arguments(self, graphs: Sequence[Graph]) -> dict[str, Any]:
        """By the name of the argument."""
        batch = self.spec.batch(graphs)
        self._data = self.spec.data and self._build(self.spec.data, batch)
        return {name: self._build(part, batch) for name, part in self.spec.inputs.items()}

    def _build(self, part: Any, batch: GraphBatch) -> Any:
        if isinstance(part, Field):
            return self._array(part, batch)
        if isinstance(part, Constant | Given):
            return self._constant(part)
        if isinstance(part, Attribute):
            return getattr(self._data, part.name)
        if isinstance(part, Columns):
            return self._columns(part, batch)
        if isinstance(part, PerGraph):
            return [self._build(part.item, self.spec.batch([graph])) for graph in batch.graphs]
        if isinstance(part, PygData):
            if not part.batched:
                return self._one_data(part, batch)
            alone = (self.spec.batch([graph]) for graph in batch.graphs)
            return _collated([self._one_data(part, each) for each in alone])
        return container_like(part, lambda item: self._build(item, batch))

    def _columns(self, part: Columns, batch: GraphBatch) -> Any:
        runs = []
        for each in part.items:
            tensor = self._array(replace(each, array="torch"), batch)
            runs.append(tensor if each.row_shape else tensor.unsqueeze(part.axis))
        return as_array_of(part.items[0].array, torch.cat(runs, part.axis))

    def _one_data(self, part: PygData, batch: GraphBatch) -> Any:
        if self.transform is None:
            return container_like(part, lambda item: self._build(item, batch))
        on_cpu = replace(self, device=CPU, transform=None)  # As in a data loader.
        if self.tracked is None:
            key = *batch.graphs, *part.items, self.floats, self.precise
            data = self.transform.once(key, lambda: on_cpu._one_data(part, batch))
        else:
            data = self.transform(on_cpu._one_data(part, batch))
        return data.apply(self._moved)

    def _moved(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self._dtype(value.dtype))

    def _dtype(self, own: torch.dtype) -> torch.dtype:
        return self.floats if self.precise and own.is_floating_point else own

    def _constant(self, part: Constant | Given) -> Any:
        if isinstance(part, Constant) and part.dtype is not None:
            return self._moved(torch.tensor(part.value, dtype=dtype_named(part.dtype)))
        if isinstance(part.value, torch.Tensor):
            return self._moved(part.value.detach().clone())
        return part.value if callable(part.value) else copy.copy(part.value)

    def _array(self, field: Field, batch: GraphBatch) -> Any:
        values = field.encode(batch)
        if isinstance(values, list):
            return [as_array_of(field.array, self._tensor(field, each)) for each in values]
        if isinstance(values, SparseArray):
            assert isinstance(field.layout, Sparse)
            dtype = self._dtype_for(field, values.values)
            matrix = new_sparse_tensor(values, field.layout.format, dtype, self.device)
            return as_array_of(field.array, matrix)
        tensor = self._tensor(field, values)
        if field.array == "EdgeIndex":
            return self._edge_index(field, tensor, batch)
        if field.requires_grad:
            tensor.requires_grad_()
        if self.tracked is not None and _has_gradient(field, tensor):
            self.tracked.append((field.name, tensor.requires_grad_()))
            return tensor if field.requires_grad else tensor.clone()  # A leaf forbids writes.
        return as_array_of(field.array, tensor)

    def _dtype_for(self, field: Field, values: Array) -> torch.dtype | None:
        if field.dtype is not None:
            return self._dtype(dtype_named(field.dtype))
        return self.floats if values.dtype.kind == "f" else None

    def _tensor(self, field: Field, values: Array) -> torch.Tensor:
        dtype = self._dtype_for(field, values)
        if dtype in _SMALL_INTEGERS and values.size and values.max() > torch.iinfo(dtype).max:
            raise OutsideDomain(f"{field.name} is {field.dtype}, too narrow for a graph this large")
        return new_tensor(values, dtype, self.device)

    def _edge_index(self, field: Field, tensor: torch.Tensor, batch: GraphBatch) -> Any:
        from torch_geometric import EdgeIndex

        types = (None, None) if field.type is None else (field.type[0], field.type[-1])
        size = tuple(batch.count(Rows("node", each)) for each in types)
        order = {"source": "row", "target": "col"}.get(self.spec.order.get(field.rows, ""))
        return EdgeIndex(tensor, sparse_size=size, sort_order=order)


def _collated(items: list[Any]) -> Any:
    from torch_geometric.data import Batch

    try:
        return Batch.from_data_list(items)
    except RuntimeError as error:  # A transform may add a matrix as large as the graph.
        raise OutsideDomain(f"PyG cannot put these graphs in one batch: {error}") from error


def _has_gradient(field: Field, tensor: torch.Tensor) -> bool:
    is_input = isinstance(field.kind, Drawn) and field.array == "torch"
    return is_input and tensor.is_floating_point() and field.is_differentiable


def container_like(part: Any, build: Callable[[Any], Any]) -> Any:
    """The container that a part of a spec stands for, holding what ``build`` makes of its items."""
    if isinstance(part, list | tuple):
        return type(part)(map(build, part))
    if isinstance(part, Mapping):
        return {key: build(item) for key, item in part.items()}
    assert isinstance(part, Record)
    items, kind = {key: build(item) for key, item in part.items.items()}, part.find_class()
    if isinstance(part, PygData):
        return _new_data(kind, items)
    if kind is None:
        return namedtuple("Record", items, rename=True)(*items.values())
    if (backend := backend_of_graphs(kind)) is not None:
        return backend.pack(**items)
    if issubclass(kind, Mapping):
        return kind(items)
    if issubclass(kind, tuple | SimpleNamespace):
        return kind(**items)
    record = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(record, name, value)
    return record


def _new_data(kind: Any, items: Mapping[Any, Any]) -> Any:
    """A subclass's own constructor may need anything, so only PyG's is run."""
    from torch_geometric.data import Data, HeteroData, TemporalData

    is_typed = any(isinstance(key, tuple) for key in items)
    base = HeteroData if is_typed else Data
    if kind is not None:
        base = next((each for each in (HeteroData, TemporalData) if issubclass(kind, each)), Data)
    data: Any = object.__new__(kind if kind is not None and issubclass(kind, base) else base)
    base.__init__(data)
    for key, value in items.items():
        owner, name = (data[key[0]], key[1]) if isinstance(key, tuple) else (data, key)
        setattr(owner, name, value)
    return data
