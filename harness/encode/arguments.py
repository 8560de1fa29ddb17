"""Builds the arguments with which a model is called on some graphs.

The model's spec describes each argument as a tree of *parts*: fields, which stand for arrays,
constants, and containers such as a PyG ``Data``. The ``Encoder`` walks that tree, and makes the
real tensor or container for each part.
"""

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

#: How many transformed graphs are kept.
_REMEMBERED = 500
#: PyG's words for an edge list that is sorted by one of its ends.
_SORT_ORDERS = {"source": "row", "target": "col"}
_SMALL_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.uint16)


class Transform:
    """Wraps the user's ``transform=``, and caches its results.

    A transform may be random. It is seeded and applied once to each graph, so that its randomness
    is not blamed on the model.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._recent: dict[Hashable, Any] = {}
        #: Whether it was ever seen to change the edge list. If so, an output's rows for edges no
        #: longer line up with the edges of the graph that gnncheck drew.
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
        after = None if before is None else getattr(data, "edge_index", None)
        kept_edges = before is not None and after is not None and torch.equal(before, after)
        if not kept_edges:
            self.moves_edges = True
        return data

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """A copy of the transformed ``build()``, which is computed only if ``key`` is new."""
        # A dict keeps its order, so taking a key out and putting it back marks it as the newest.
        data = self._recent.pop(key, None)
        if data is None:
            data = self(build())
        self._recent[key] = data
        if len(self._recent) > _REMEMBERED:
            oldest = next(iter(self._recent))
            del self._recent[oldest]
        return data.clone()


@dataclass
class Encoder:
    """Turns a graph into the arguments that a spec describes.

    Attributes:
        floats: the dtype of floats that have none of their own. With ``precise``, of all floats.
        tracked: if this is a list, each differentiable input is made to require a gradient, and
            is appended to the list with its name.
    """

    spec: Spec
    floats: torch.dtype
    precise: bool = False
    device: torch.device = CPU
    transform: Transform | None = None
    tracked: list[tuple[str, torch.Tensor]] | None = None
    _data: Any = field(default=None, init=False)

    def arguments(self, graphs: Sequence[Graph]) -> dict[str, Any]:
        """The arguments for one call on these graphs, by name."""
        batch = self.spec.batch(graphs)
        if self.spec.data is not None:  # `Attribute` arguments are read from this.
            self._data = self._build(self.spec.data, batch)
        return {name: self._build(part, batch) for name, part in self.spec.inputs.items()}

    def _build(self, part: Any, batch: GraphBatch) -> Any:
        """The real value that a part of the spec stands for, on this batch."""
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
        """One array, joined from fields that each give one column or several."""
        blocks = []
        for item in part.items:
            tensor = self._array(replace(item, array="torch"), batch)
            if not item.row_shape:
                tensor = tensor.unsqueeze(part.axis)
            blocks.append(tensor)
        return as_array_of(part.items[0].array, torch.cat(blocks, part.axis))

    def _one_data(self, part: PygData, batch: GraphBatch) -> Any:
        """A PyG ``Data``, after the user's transform if there is one."""
        if self.transform is None:
            return container_like(part, lambda item: self._build(item, batch))
        on_cpu = replace(self, device=CPU, transform=None)  # As in a data loader.
        if self.tracked is None:
            key = *batch.graphs, *part.items, self.floats, self.precise
            data = self.transform.once(key, lambda: on_cpu._one_data(part, batch))
        else:  # Gradients must reach this very call's inputs, so nothing remembered will do.
            data = self.transform(on_cpu._one_data(part, batch))
        return data.apply(self._moved)

    def _moved(self, value: Any) -> Any:
        """A tensor on the model's device and in its precision. Anything else stays as it is."""
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, self._dtype(value.dtype))

    def _dtype(self, declared: torch.dtype) -> torch.dtype:
        return self.floats if self.precise and declared.is_floating_point else declared

    def _constant(self, part: Constant | Given) -> Any:
        """A constant argument's value, copied since the model may write into its arguments."""
        if isinstance(part, Constant) and part.dtype is not None:
            return self._moved(torch.tensor(part.value, dtype=dtype_named(part.dtype)))
        if isinstance(part.value, torch.Tensor):
            return self._moved(part.value.detach().clone())
        return part.value if callable(part.value) else copy.copy(part.value)

    def _array(self, field: Field, batch: GraphBatch) -> Any:
        """A field's values, in the type that ``field.array`` names, such as "torch" or "numpy".

        A differentiable input is also appended to ``tracked``, if that is a list.
        """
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
            # A leaf of autograd forbids writes, and a model may write into an ordinary input.
            return tensor if field.requires_grad else tensor.clone()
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
        """PyG's ``EdgeIndex``, which also knows its numbers of nodes and how it is sorted."""
        from torch_geometric import EdgeIndex

        source_type = target_type = None
        if field.type is not None:
            source_type, target_type = field.type[0], field.type[-1]
        size = batch.count(Rows("node", source_type)), batch.count(Rows("node", target_type))
        sorted_by = self.spec.order.get(field.rows, "")
        return EdgeIndex(tensor, sparse_size=size, sort_order=_SORT_ORDERS.get(sorted_by))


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
    items = {key: build(item) for key, item in part.items.items()}
    kind = part.find_class()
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
    # Any other class: its constructor may need anything, and its instances may be frozen.
    record = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(record, name, value)
    return record


def _new_data(kind: Any, items: Mapping[Any, Any]) -> Any:
    """A PyG graph of this class, or of PyG's own if it is None, that holds these items."""
    from torch_geometric.data import Data, HeteroData, TemporalData

    base: Any = Data
    if kind is None:
        if any(isinstance(key, tuple) for key in items):
            base = HeteroData
    elif issubclass(kind, HeteroData):
        base = HeteroData
    elif issubclass(kind, TemporalData):
        base = TemporalData
    if kind is None or not issubclass(kind, base):
        kind = base

    # A subclass's own constructor may need anything, so only PyG's is run.
    data: Any = object.__new__(kind)
    base.__init__(data)
    for key, value in items.items():
        if isinstance(key, tuple):
            node_or_edge_type, name = key
            setattr(data[node_or_edge_type], name, value)
        else:
            setattr(data, key, value)
    return data
