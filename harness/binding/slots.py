"""A slot builds one argument, or one part of it, from the graphs of a call."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from gnncheck.binding.pack import Count, Pack
from gnncheck.reference.graphs.graph import Array, Graph


class Slot:
    def build(self, pack: Pack) -> Any:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError

    def parts(self) -> Sequence["Slot"]:
        return ()

    def walk(self) -> Iterator["Slot"]:
        yield self
        for part in self.parts():
            yield from part.walk()


@dataclass(eq=False)
class Constant(Slot):
    value: Any

    def build(self, pack: Pack) -> Any:
        if not isinstance(self.value, torch.Tensor):
            return copy.copy(self.value)
        return self.value.detach().to(pack.device, pack.dtype(self.value.dtype), copy=True)

    def describe(self) -> str:
        return "as given"


@dataclass(eq=False)
class Values(Slot):
    """One of the graphs' arrays, padded to ``[graphs, widest, ...]`` if ``pad`` is set."""

    group: str
    name: str
    shape: tuple[int, ...]
    kind: int | None = None
    dtype: torch.dtype | None = None
    pad: Array | float | None = None
    differentiable: bool = False
    needs_grad: bool = False
    layout: torch.layout = torch.strided

    def build(self, pack: Pack) -> torch.Tensor | None:
        if pack.form == "sparse" and self.name == "edge_weight":
            return None  # The sparse matrix holds them.
        values = pack.array(self.group, self.name)[pack.of_type(self.group, self.kind)]
        if self.pad is not None:
            padded = np.full((*pack.mask.shape, *values.shape[1:]), self.pad, values.dtype)
            padded[pack.mask] = values
            values = padded
        tensor = pack.tensor(values, self.dtype)
        if self.layout != torch.strided:
            return tensor.to_sparse(layout=self.layout)
        if self.differentiable and pack.tracked is not None:
            pack.tracked.append((self.name, tensor.requires_grad_()))
            return tensor if self.needs_grad else tensor.clone()  # A leaf forbids writes.
        return tensor.requires_grad_() if self.needs_grad else tensor

    def describe(self) -> str:
        group = "graph" if self.group == "whole" else self.group
        shape = self.shape[self.group == "whole" :]
        width = f" {list(shape)}" if shape else ""
        return "padded " * (self.pad is not None) + f"{group} values{width}"


@dataclass(eq=False)
class NodePairs(Slot):
    """The edge list or the queries: as ``[2, E]``, as ``[E, 2]``, or one row of them."""

    name: Literal["edge_index", "queries"] = "edge_index"
    layout: Literal["rows", "columns", 0, 1] = "rows"
    kind: int | None = None
    dtype: torch.dtype = torch.long

    def build(self, pack: Pack) -> torch.Tensor:
        pairs = pack.within_type(pack.pairs(self.name))[:, pack.of_type("edge", self.kind)]
        if pack.form == "sparse" and self.name == "edge_index":
            weighted = "edge_weight" in pack.graphs[0].edge
            weights = pack.array("edge", "edge_weight") if weighted else np.ones(pairs.shape[1])
            size = (pack.count(("node", None)),) * 2
            # Targets index the rows, as in PyG's adj_t.
            matrix = torch.sparse_coo_tensor(
                pack.tensor(pairs[::-1].copy()), pack.tensor(weights), size
            )
            return matrix.coalesce().to_sparse_csr()
        if self.layout != "rows":
            pairs = pairs.T if self.layout == "columns" else pairs[self.layout]
        return pack.tensor(pairs, self.dtype)

    def describe(self) -> str:
        return "edges" if self.name == "edge_index" else "queried nodes"


@dataclass(eq=False)
class Derived(Slot):
    """A tensor that follows from the structure. ``marks_graphs`` if it shows where each ends."""

    description: str
    compute: Callable[[Pack], Array]
    dtype: torch.dtype | None = torch.long
    marks_graphs: bool = True

    def build(self, pack: Pack) -> torch.Tensor:
        return pack.tensor(self.compute(pack), pack.dtype(self.dtype))

    def describe(self) -> str:
        return self.description


def batch_vector(kind: int | None = None, dtype: torch.dtype = torch.long) -> Derived:
    return Derived("graph of each node", lambda pack: pack.owner[pack.of_type("node", kind)], dtype)


def boundaries(dtype: torch.dtype = torch.long) -> Derived:
    return Derived("where each graph starts", lambda pack: np.array(pack.starts("node")), dtype)


def graph_sizes(dtype: torch.dtype = torch.long) -> Derived:
    return Derived("size of each graph", lambda pack: np.array(pack.sizes("node")), dtype)


def reverse_edges(dtype: torch.dtype) -> Derived:
    def compute(pack: Pack) -> Array:
        return Graph.join(pack.graphs).reverse_edges()

    return Derived("reverse of each edge", compute, dtype, marks_graphs=False)


@dataclass(eq=False)
class Number(Slot):
    count: Count

    def build(self, pack: Pack) -> int:
        return pack.count(self.count)

    def describe(self) -> str:
        return "largest size" if self.count[0] == "widest" else f"number of {self.count[0]}s"


@dataclass(eq=False)
class Container(Slot):
    """A list, tuple, dict or record. The keys of a ``typed`` one are node or edge types."""

    make: Callable[[dict[Any, Any]], Any]
    items: Mapping[Any, Slot]
    typed: bool = False

    def build(self, pack: Pack) -> Any:
        keys = in_order(list(self.items), pack) if self.typed else self.items
        return self.make({key: self.items[key].build(pack) for key in keys})

    def describe(self) -> str:
        return (
            "{" + ", ".join(f"{key}: {slot.describe()}" for key, slot in self.items.items()) + "}"
        )

    def parts(self) -> Sequence[Slot]:
        return list(self.items.values())


def in_order(keys: list[Any], pack: Pack) -> list[Any]:
    if pack.form == "keys_reversed":
        return keys[::-1]
    return keys[1:] + keys[:1] if pack.form == "keys_rotated" else keys
