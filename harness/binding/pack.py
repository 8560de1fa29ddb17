"""The graphs of one call, seen as one disjoint union."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from gnncheck.generators.schema import TYPE
from gnncheck.properties.engine.subject import Form
from gnncheck.reference.graphs.graph import Array, Graph

#: Names a size that varies from call to call, such as ``("node", None)``, with a type or None.
Count = tuple[str, int | None]


@dataclass
class Pack:
    """
    Attributes:
        floats: the dtype of floats that have none of their own. With ``precise``, of all floats.
        tracked: if a list, inputs that can have a gradient are made to, and listed here.
        edges_moved: set when a transform has changed the edge list.
    """

    graphs: Sequence[Graph]
    floats: torch.dtype
    precise: bool
    device: torch.device
    form: Form = "usual"
    tracked: list[tuple[str, torch.Tensor]] | None = None
    edges_moved: bool = False
    built: dict[Hashable, Any] = field(default_factory=dict)

    def dtype(self, own: torch.dtype | None) -> torch.dtype:
        """What to use in place of a dtype seen in the user's example."""
        return self.floats if own is None or (self.precise and own.is_floating_point) else own

    def tensor(self, array: Array, dtype: torch.dtype | None = None) -> torch.Tensor:
        """A tensor with memory of its own, which the model may write into or even free."""
        wanted = self.dtype(dtype) if dtype is not None or array.dtype.kind == "f" else None
        return torch.tensor(np.asarray(array, order="C"), dtype=wanted, device=self.device)

    def sizes(self, group: str) -> list[int]:
        """How many nodes, edges or queries each graph has."""
        if group == "node":
            return [graph.num_nodes for graph in self.graphs]
        if group == "edge":
            return [graph.num_edges for graph in self.graphs]
        return [0 if graph.queries is None else graph.queries.shape[1] for graph in self.graphs]

    def starts(self, group: str) -> list[int]:
        return [0, *accumulate(self.sizes(group))]

    def array(self, group: str, name: str) -> Array:
        arrays: list[Array] = [getattr(graph, group)[name] for graph in self.graphs]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def pairs(self, name: str) -> Array:
        """The union's ``edge_index`` or ``queries``."""
        arrays: list[Array] = [getattr(graph, name) for graph in self.graphs]
        if len(arrays) == 1:
            return arrays[0]
        offsets = np.repeat(self.starts("node")[:-1], [array.shape[1] for array in arrays])
        joined: Array = np.concatenate(arrays, axis=1) + offsets
        return joined

    def of_type(self, group: str, kind: int | None) -> Array | slice:
        return slice(None) if kind is None else self.array(group, TYPE) == kind

    def within_type(self, nodes: Array) -> Array:
        """Each node's number among the nodes of its own type."""
        if TYPE not in self.graphs[0].node:
            return nodes
        types = self.array("node", TYPE)
        place = np.empty(len(types), dtype=np.int64)
        for kind in np.unique(types):
            place[types == kind] = np.arange((types == kind).sum())
        return place[nodes]

    @cached_property
    def owner(self) -> Array:
        return np.repeat(np.arange(len(self.graphs)), self.sizes("node"))

    @cached_property
    def mask(self) -> Array:
        """``[graphs, widest]``, True for real nodes."""
        sizes = self.sizes("node")
        return np.arange(max(sizes)) < np.array(sizes)[:, None]

    def count(self, count: Count) -> int:
        group, kind = count
        if group == "graph":
            return len(self.graphs)
        if group == "widest":
            return max(self.sizes("node"))
        return (
            sum(self.sizes(group)) if kind is None else int((self.array(group, TYPE) == kind).sum())
        )
