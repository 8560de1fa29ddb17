"""The immutable graph value that every other part of gnncheck passes around."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import graph6, libraries
from gnncheck.reference.graphs.arrays import Array as Array
from gnncheck.reference.graphs.arrays import Arrays as Arrays
from gnncheck.reference.graphs.arrays import is_symmetric as is_symmetric

if TYPE_CHECKING:
    import networkx as nx
    import torch

#: The groups of named arrays in a graph.
GROUPS = ("node", "edge", "pair", "whole")
_NO_ARRAYS: Arrays = MappingProxyType({})


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Graph:
    """Nodes ``0..num_nodes-1``, an ordered edge list, and arrays that travel with them.

    Attributes:
        edge_index: ``[2, E]``, sources then targets. An undirected graph lists each edge in both
            directions, and each self-loop once.
        node: arrays of shape ``[n, ...]``, such as ``x``.
        edge: arrays of shape ``[E, ...]``, such as ``edge_attr``.
        pair: arrays of shape ``[n, n, ...]``, such as distances.
        whole: arrays that describe the whole graph, such as ``y``.
        queries: ``[2, Q]``, the node pairs that a link predictor is asked about, or None.
    """

    num_nodes: int
    edge_index: Array
    directed: bool
    node: Arrays
    edge: Arrays
    pair: Arrays
    whole: Arrays
    queries: Array | None

    def __init__(
        self,
        num_nodes: int,
        edge_index: ArrayLike = ((), ()),
        *,
        directed: bool = False,
        node: Mapping[str, ArrayLike] = _NO_ARRAYS,
        edge: Mapping[str, ArrayLike] = _NO_ARRAYS,
        pair: Mapping[str, ArrayLike] = _NO_ARRAYS,
        whole: Mapping[str, ArrayLike] = _NO_ARRAYS,
        queries: ArrayLike | None = None,
    ) -> None:
        if num_nodes < 0:
            raise InputError(f"num_nodes must not be negative, got {num_nodes}")
        edges = _node_pairs("edge_index", edge_index, num_nodes)
        if not directed and not is_symmetric(edges, num_nodes):
            raise InputError(
                "an undirected graph lists each edge in both directions: "
                "use Graph.from_edges, or pass directed=True"
            )
        self._fill(
            num_nodes=int(num_nodes),
            edge_index=edges,
            directed=directed,
            node=_checked("node", node, (num_nodes,)),
            edge=_checked("edge", edge, (edges.shape[1],)),
            pair=_checked("pair", pair, (num_nodes, num_nodes)),
            whole=_checked("whole", whole, ()),
            queries=None if queries is None else _node_pairs("queries", queries, num_nodes),
        )

    def _fill(self, **fields: Any) -> None:
        for name, value in fields.items():
            if type(value) is dict:
                for array in value.values():
                    array.setflags(write=False)
                fields[name] = MappingProxyType(value)
            elif type(value) is np.ndarray:
                value.setflags(write=False)
        self.__dict__.update(fields)

    def _derive(self, **changes: Any) -> Graph:
        """A copy with other fields, unchecked: for operations that keep a valid graph valid."""
        graph = object.__new__(Graph)
        graph.__dict__.update(self.__dict__)
        graph._fill(**changes)
        return graph

    @classmethod
    def from_edges(
        cls, num_nodes: int, edges: Iterable[Sequence[int]] | Array, *, directed: bool = False
    ) -> Graph:
        """Build from ``(u, v)`` pairs, each undirected edge given once."""
        pairs = np.asarray(edges if isinstance(edges, np.ndarray) else list(edges))
        index = _node_pairs("edges", pairs.T if len(pairs) else ((), ()), num_nodes)
        if not directed:
            index = np.concatenate([index, index[::-1, index[0] != index[1]]], axis=1)
        return _EMPTY._derive(num_nodes=int(num_nodes), edge_index=index, directed=directed)

    @classmethod
    def from_adjacency(cls, matrix: ArrayLike, *, directed: bool = False) -> Graph:
        """Build from a square matrix, with an edge u → v wherever ``matrix[u, v]`` is not zero."""
        linked = np.asarray(matrix) != 0
        if linked.ndim != 2 or linked.shape[0] != linked.shape[1]:
            raise InputError(f"an adjacency matrix must be square, got shape {linked.shape}")
        if not directed and (linked != linked.T).any():
            raise InputError("the adjacency matrix is not symmetric: pass directed=True")
        edges = np.array(linked.nonzero(), dtype=np.int64)
        return _EMPTY._derive(num_nodes=len(linked), edge_index=edges, directed=directed)

    @classmethod
    def from_graph6(cls, text: str | bytes) -> Graph:
        """Read one graph in graph6 notation."""
        return cls.from_edges(*graph6.decode(text))

    def to_graph6(self) -> str:
        """The structure of a simple undirected graph, in graph6 notation."""
        return graph6.encode(self.adjacency(), self.directed)

    @classmethod
    def from_networkx(cls, graph: nx.Graph[Any]) -> Graph:
        """Number the nodes in their order, and keep attributes that all nodes or edges have."""
        return cls(**libraries.from_networkx(graph))

    def to_networkx(self) -> nx.Graph[int]:
        """A networkx graph of the matching kind, with the arrays as attributes."""
        return libraries.to_networkx(
            self.num_nodes, self.edge_index, self.directed, self.node, self.edge
        )

    @classmethod
    def from_pyg(cls, data: Any) -> Graph:
        """Read a PyG ``Data``. It counts as undirected when every edge has its reverse."""
        return cls(**libraries.from_pyg(data))

    def to_pyg(self, dtype: torch.dtype | None = None, device: torch.device | str = "cpu") -> Any:
        """A PyG ``Data``, its floats in ``dtype`` or else torch's default."""
        arrays = {"edge_index": self.edge_index}
        for group in GROUPS:
            arrays.update(getattr(self, group))
        if self.queries is not None:
            arrays[libraries.QUERIES] = self.queries
        return libraries.to_pyg(self.num_nodes, arrays, dtype, device)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Graph:
        """The inverse of :meth:`to_dict`."""
        groups = {
            group: {
                name: np.array(array["values"], array["dtype"]).reshape(array["shape"])
                for name, array in stored.get(group, {}).items()
            }
            for group in GROUPS
        }
        return cls(
            stored["num_nodes"],
            stored["edge_index"],
            directed=stored["directed"],
            queries=stored.get("queries"),
            **groups,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, from which the graph is rebuilt exactly."""
        stored: dict[str, Any] = {
            "num_nodes": self.num_nodes,
            "edge_index": self.edge_index.tolist(),
            "directed": self.directed,
        }
        for group in GROUPS:
            if arrays := getattr(self, group):
                stored[group] = {
                    name: {"dtype": a.dtype.str, "shape": list(a.shape), "values": a.tolist()}
                    for name, a in arrays.items()
                }
        if self.queries is not None:
            stored["queries"] = self.queries.tolist()
        return stored

    @property
    def num_edges(self) -> int:
        """The length of the edge list. As in PyG, an undirected edge counts twice."""
        return int(self.edge_index.shape[1])

    @property
    def x(self) -> Array | None:
        """The node features, if any."""
        return self.node.get("x")

    @property
    def edge_attr(self) -> Array | None:
        """The edge features, if any."""
        return self.edge.get("edge_attr")

    def edges(self) -> list[tuple[int, int]]:
        """The edges as pairs, each undirected edge once."""
        return [(u, v) for u, v in self.edge_index.T.tolist() if self.directed or u <= v]

    def degrees(self) -> Array:
        """How many edges arrive at each node."""
        return np.bincount(self.edge_index[1], minlength=self.num_nodes)

    def adjacency(self) -> Array:
        """The ``[n, n]`` integer matrix that counts the edges u → v at ``[u, v]``."""
        n = self.num_nodes
        return np.bincount(self._edge_keys(), minlength=n * n).reshape(n, n)

    def _edge_keys(self) -> Array:
        keys: Array = self.edge_index[0] * self.num_nodes + self.edge_index[1]
        return keys

    def reverse_edges(self) -> Array:
        """For each edge of an undirected graph, the position of its other direction."""
        source, target = self.edge_index
        reverse = np.empty(self.num_edges, dtype=np.int64)
        backwards = np.argsort(target * self.num_nodes + source, kind="stable")
        reverse[np.argsort(self._edge_keys(), kind="stable")] = backwards
        return reverse

    def with_node(self, **arrays: ArrayLike) -> Graph:
        """Add or replace node arrays."""
        return self._derive(node={**self.node, **_checked("node", arrays, (self.num_nodes,))})

    def with_edge(self, **arrays: ArrayLike) -> Graph:
        """Add or replace edge arrays."""
        return self._derive(edge={**self.edge, **_checked("edge", arrays, (self.num_edges,))})

    def with_pair(self, **arrays: ArrayLike) -> Graph:
        """Add or replace node-pair arrays."""
        return self._derive(pair={**self.pair, **_checked("pair", arrays, (self.num_nodes,) * 2)})

    def with_whole(self, **arrays: ArrayLike) -> Graph:
        """Add or replace arrays that describe the whole graph."""
        return self._derive(whole={**self.whole, **_checked("whole", arrays, ())})

    def with_queries(self, queries: ArrayLike) -> Graph:
        """Set the queried node pairs."""
        return self._derive(queries=_node_pairs("queries", queries, self.num_nodes))

    def relabel(self, permutation: ArrayLike) -> Graph:
        """Node ``i`` becomes node ``permutation[i]``. The edge list keeps its order."""
        new = np.asarray(permutation, dtype=np.int64)
        old = np.argsort(new)
        if new.shape != (self.num_nodes,) or (new[old] != np.arange(self.num_nodes)).any():
            raise InputError(f"{new.tolist()} is no permutation of {self.num_nodes} nodes")
        return self._renumber(old, new)

    def subgraph(self, nodes: ArrayLike) -> Graph:
        """The graph induced on distinct ``nodes``, numbered in the order given."""
        old = np.asarray(nodes, dtype=np.int64)
        new = np.full(self.num_nodes, -1)
        new[old] = np.arange(len(old))
        if (new >= 0).sum() != len(old):
            raise InputError("the nodes of a subgraph must be distinct")
        graph = self._take_edges(np.flatnonzero((new >= 0)[self.edge_index].all(axis=0)))
        if self.queries is not None:
            graph = graph._derive(queries=self.queries[:, (new >= 0)[self.queries].all(axis=0)])
        return graph._renumber(old, new)

    def _renumber(self, old: Array, new: Array) -> Graph:
        return self._derive(
            num_nodes=len(old),
            edge_index=new[self.edge_index],
            node=_each(self.node, lambda array: array[old]),
            pair=_each(self.pair, lambda array: array[old][:, old]),
            queries=None if self.queries is None else new[self.queries],
        )

    def without_nodes(self, nodes: ArrayLike) -> Graph:
        """Delete nodes with their edges. The others keep their order."""
        return self.subgraph(np.delete(np.arange(self.num_nodes), np.asarray(nodes, np.int64)))

    def without_edges(self, positions: ArrayLike) -> Graph:
        """Delete the edges at these places in the list, an undirected one in both directions."""
        keep = np.ones(self.num_edges, dtype=bool)
        keep[np.asarray(positions, dtype=np.int64)] = False
        return self._take_edges(keep if self.directed else keep & keep[self.reverse_edges()])

    def reorder_edges(self, order: ArrayLike) -> Graph:
        """List the same edges in another order: place ``k`` gets the edge at ``order[k]``."""
        places = np.asarray(order, dtype=np.int64)
        if not np.array_equal(np.sort(places), np.arange(self.num_edges)):
            raise InputError(f"{places.tolist()} is no order of {self.num_edges} edges")
        return self._take_edges(places)

    def _take_edges(self, which: Array) -> Graph:
        edge = _each(self.edge, lambda array: array[which])
        return self._derive(edge_index=self.edge_index[:, which], edge=edge)

    @staticmethod
    def join(graphs: Sequence[Graph]) -> Graph:
        """The disjoint union, with the node and edge arrays and queries of its parts."""
        if len(graphs) < 2:
            return graphs[0] if graphs else _EMPTY
        first = graphs[0]
        if any(g.node.keys() != first.node.keys() or g.edge.keys() != first.edge.keys()
               for g in graphs):  # fmt: skip
            raise InputError("graphs to be joined must have the same node and edge arrays")
        starts = np.cumsum([0, *(g.num_nodes for g in graphs)]).tolist()
        placed = list(zip(graphs, starts, strict=False))
        queries = [g.queries + start for g, start in placed if g.queries is not None]
        return _EMPTY._derive(
            num_nodes=starts[-1],
            edge_index=np.concatenate([g.edge_index + start for g, start in placed], axis=1),
            directed=any(g.directed for g in graphs),
            node={name: np.concatenate([g.node[name] for g in graphs]) for name in first.node},
            edge={name: np.concatenate([g.edge[name] for g in graphs]) for name in first.edge},
            queries=np.concatenate(queries, axis=1) if queries else None,
        )

    def __eq__(self, other: object) -> bool:
        """Equal numbering, edge order and arrays. This is not isomorphism."""
        if not isinstance(other, Graph):
            return NotImplemented
        mine, theirs = self._contents(), other._contents()
        return mine.keys() == theirs.keys() and all(
            np.array_equal(value, theirs[key]) for key, value in mine.items()
        )

    def __hash__(self) -> int:
        return hash((self.num_nodes, self.directed, self.edge_index.tobytes()))

    def _contents(self) -> dict[tuple[str, str], Any]:
        plain = {("", name): value for name, value in vars(self).items() if name not in GROUPS}
        named = {(g, name): array for g in GROUPS for name, array in getattr(self, g).items()}
        return {**plain, **named}

    def __reduce__(self) -> tuple[Any, ...]:
        fields: dict[str, Any] = {
            name: dict(v) if name in GROUPS else v for name, v in vars(self).items()
        }
        return partial(Graph, **fields), ()

    def __repr__(self) -> str:
        """Code that rebuilds the graph, so that Hypothesis prints a usable example."""
        parts = [str(self.num_nodes), str(self.edge_index.tolist())]
        if self.directed:
            parts.append("directed=True")
        for group in GROUPS:
            if arrays := getattr(self, group):
                parts.append(f"{group}={ {name: a.tolist() for name, a in arrays.items()} }")
        if self.queries is not None:
            parts.append(f"queries={self.queries.tolist()}")
        return f"Graph({', '.join(parts)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _each(arrays: Arrays, change: Callable[[Array], Array]) -> Arrays:
    return {name: change(array) for name, array in arrays.items()} if arrays else _NO_ARRAYS


def _node_pairs(name: str, pairs: ArrayLike, num_nodes: int) -> Array:
    array = np.asarray(pairs)
    if array.ndim != 2 or len(array) != 2:
        raise InputError(f"{name} must hold pairs of nodes, as [2, E]; got {list(array.shape)}")
    if array.size:
        if array.dtype.kind not in "iu":
            raise InputError(f"{name} must hold integers, got {array.dtype}")
        if array.min() < 0 or array.max() >= num_nodes:
            stray = array.min() if array.min() < 0 else array.max()
            raise InputError(f"{name} names node {stray}, but the graph has {num_nodes} nodes")
    return np.array(array, dtype=np.int64, order="C")


def _checked(group: str, arrays: Mapping[str, ArrayLike], leading: tuple[int, ...]) -> Arrays:
    copies = {name: np.asarray(values).copy() for name, values in arrays.items()}
    for name, array in copies.items():
        if array.shape[: len(leading)] != leading:
            raise InputError(
                f"{group} array {name!r} has shape {list(array.shape)}, "
                f"which must start with {list(leading)}"
            )
    return copies


_EMPTY = Graph(0)
