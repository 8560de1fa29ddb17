"""The immutable graph value that every other part of gnncheck passes around."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import graph6, libraries, named_arrays
from gnncheck.reference.graphs.arrays import Array as Array
from gnncheck.reference.graphs.arrays import Arrays as Arrays
from gnncheck.reference.graphs.arrays import is_symmetric as is_symmetric
from gnncheck.reference.graphs.named_arrays import NO_ARRAYS, RowSet, as_lists, checked, each

if TYPE_CHECKING:
    import networkx as nx
    import torch

#: The groups of named arrays in a graph.
GROUPS = ("node", "edge", "pair", "whole")
#: What a reference holds where it names no row.
NO_ROW = -1
_GROUP_OF = {"node": "node", "edge": "edge", "pair": "pair", "graph": "whole"}
_PLAIN_FIELDS = ("num_nodes", "edge_index", "directed", "queries")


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
        sets: further sets of rows, by name.
        refs: for each array that holds row numbers, the set that they count in: ``"node"``,
            ``"edge"`` or one of ``sets``. They follow their rows through every operation.
    """

    num_nodes: int
    edge_index: Array
    directed: bool
    node: Arrays
    edge: Arrays
    pair: Arrays
    whole: Arrays
    queries: Array | None
    sets: Mapping[str, RowSet]
    refs: Mapping[str, str]

    def __init__(
        self,
        num_nodes: int,
        edge_index: ArrayLike = ((), ()),
        *,
        directed: bool = False,
        node: Mapping[str, ArrayLike] = NO_ARRAYS,
        edge: Mapping[str, ArrayLike] = NO_ARRAYS,
        pair: Mapping[str, ArrayLike] = NO_ARRAYS,
        whole: Mapping[str, ArrayLike] = NO_ARRAYS,
        queries: ArrayLike | None = None,
        sets: Mapping[str, tuple[int, Mapping[str, ArrayLike]]] = NO_ARRAYS,
        refs: Mapping[str, str] = NO_ARRAYS,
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
            node=checked("node", node, (num_nodes,)),
            edge=checked("edge", edge, (edges.shape[1],)),
            pair=checked("pair", pair, (num_nodes, num_nodes)),
            whole=checked("whole", whole, ()),
            queries=None if queries is None else _node_pairs("queries", queries, num_nodes),
            sets=MappingProxyType({rows: RowSet.of(rows, *one) for rows, one in sets.items()}),
            refs=MappingProxyType(dict(refs)),
        )
        for _, name, values in self._references():
            into = self.refs[name]
            if values.size and not NO_ROW <= values.min() <= values.max() < self.size(into):
                raise InputError(f"{name} names a {into} that the graph does not have")

    def _fill(self, **fields: Any) -> None:
        for name, value in fields.items():
            if type(value) is dict:
                fields[name] = named_arrays.frozen(value)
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
        groups = {group: named_arrays.from_stored(stored.get(group, {})) for group in GROUPS}
        sets = {
            rows: (one["size"], named_arrays.from_stored(one["arrays"]))
            for rows, one in stored.get("sets", {}).items()
        }
        return cls(
            stored["num_nodes"],
            stored["edge_index"],
            directed=stored["directed"],
            queries=stored.get("queries"),
            sets=sets,
            refs=stored.get("refs", {}),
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
                stored[group] = named_arrays.to_stored(arrays)
        if self.queries is not None:
            stored["queries"] = self.queries.tolist()
        if self.sets:
            stored["sets"] = {
                rows: {"size": size, "arrays": named_arrays.to_stored(arrays)}
                for rows, (size, arrays) in self.sets.items()
            }
        if self.refs:
            stored["refs"] = dict(self.refs)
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
        # Sorted by (source, target) and by (target, source), each edge faces its reverse.
        forwards = np.argsort(self._edge_keys(), kind="stable")
        backwards = np.argsort(target * self.num_nodes + source, kind="stable")
        reverse[forwards] = backwards
        return reverse

    def with_node(self, **arrays: ArrayLike) -> Graph:
        """Add or replace node arrays."""
        return self._derive(node={**self.node, **checked("node", arrays, (self.num_nodes,))})

    def with_edge(self, **arrays: ArrayLike) -> Graph:
        """Add or replace edge arrays."""
        return self._derive(edge={**self.edge, **checked("edge", arrays, (self.num_edges,))})

    def with_edge_list(self, edge_index: ArrayLike, arrays: Mapping[str, ArrayLike]) -> Graph:
        """Replace the edges and all their arrays. It stays as directed as it was."""
        edges = _node_pairs("edge_index", edge_index, self.num_nodes)
        return self._derive(edge_index=edges, edge=checked("edge", arrays, (edges.shape[1],)))

    def with_pair(self, **arrays: ArrayLike) -> Graph:
        """Add or replace node-pair arrays."""
        return self._derive(pair={**self.pair, **checked("pair", arrays, (self.num_nodes,) * 2)})

    def with_whole(self, **arrays: ArrayLike) -> Graph:
        """Add or replace arrays that describe the whole graph."""
        return self._derive(whole={**self.whole, **checked("whole", arrays, ())})

    def with_queries(self, queries: ArrayLike) -> Graph:
        """Set the queried node pairs."""
        return self._derive(queries=_node_pairs("queries", queries, self.num_nodes))

    def size(self, rows: str) -> int:
        """How many rows a set has: ``"node"``, ``"edge"``, ``"graph"``, ``"query"`` or another."""
        if rows == "node":
            return self.num_nodes
        if rows == "edge":
            return self.num_edges
        if rows == "graph":
            return 1
        if rows == "query" and self.queries is not None:
            return int(self.queries.shape[1])
        return self.sets[rows].size if rows in self.sets else 0

    def arrays(self, rows: str) -> Arrays:
        """The arrays of a set, or of ``"pair"``. Those of ``"graph"`` have no axis for rows."""
        if rows in _GROUP_OF:
            arrays: Arrays = getattr(self, _GROUP_OF[rows])
            return arrays
        return self.sets[rows].arrays if rows in self.sets else NO_ARRAYS

    def with_arrays(self, rows: str, arrays: Mapping[str, ArrayLike]) -> Graph:
        """Add or replace arrays of a set."""
        if rows not in _GROUP_OF:
            return self.with_set(rows, self.size(rows), {**self.arrays(rows), **arrays})
        changed: Graph = getattr(self, f"with_{_GROUP_OF[rows]}")(**arrays)
        return changed

    def with_set(self, rows: str, size: int, arrays: Mapping[str, ArrayLike] = NO_ARRAYS) -> Graph:
        """Add or replace a further set."""
        sets = {**self.sets, rows: RowSet.of(rows, size, arrays)}
        return self._derive(sets=MappingProxyType(sets))

    def with_refs(self, refs: Mapping[str, str]) -> Graph:
        """Say which arrays hold row numbers, and of which set."""
        return self._derive(refs=MappingProxyType({**self.refs, **refs}))

    def take(self, rows: str, kept: ArrayLike) -> Graph:
        """Keep these distinct rows of a set, in this order.

        A row of a further set goes with any row that it names. Other references to a deleted row
        become ``NO_ROW``.
        """
        old = np.asarray(kept, dtype=np.int64)
        if rows == "node":
            return self.subgraph(old)
        if rows == "edge":
            return self._take_edges(old)
        graph = self
        if rows == "query" and self.queries is not None:
            graph = graph._derive(queries=self.queries[:, old])
        if rows in self.sets:
            graph = graph.with_set(rows, len(old), each(self.arrays(rows), lambda a: a[old]))
        return graph._following(rows, old, self.size(rows))

    def _references(self) -> list[tuple[str, str, Array]]:
        """The set, the name and the values of each array that holds row numbers."""
        return [
            (rows, name, values)
            for rows in ("node", "edge", "graph", *self.sets)
            for name, values in self.arrays(rows).items()
            if name in self.refs
        ]

    def _following(self, into: str, old: Array, size_before: int) -> Graph:
        """Update the references into a set, of which the rows ``old`` were taken."""
        if into not in self.refs.values():
            return self
        new = np.full(size_before + 1, NO_ROW)  # The spare last entry keeps NO_ROW as it is.
        new[old] = np.arange(len(old))
        graph = self
        orphans: dict[str, Array] = {}  # For each further set, the rows that named a deleted one.
        for rows, name, values in self._references():
            if self.refs[name] != into:
                continue
            renumbered = new[values]
            graph = graph.with_arrays(rows, {name: renumbered})
            lost = (renumbered == NO_ROW) & (values != NO_ROW)
            if rows in self.sets and lost.any():
                is_orphan = lost.reshape(len(lost), -1).any(axis=1)
                orphans[rows] = is_orphan | orphans.get(rows, False)
        # A set that others name is cut last, since cutting it shortens them.
        for rows in sorted(orphans, key=lambda rows: rows in self.refs.values()):
            graph = graph.take(rows, np.flatnonzero(~orphans[rows]))
        return graph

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
        is_kept = new >= 0
        if is_kept.sum() != len(old):
            raise InputError("the nodes of a subgraph must be distinct")
        graph = self._take_edges(np.flatnonzero(is_kept[self.edge_index].all(axis=0)))
        if self.queries is not None:
            graph = graph.take("query", np.flatnonzero(is_kept[self.queries].all(axis=0)))
        return graph._renumber(old, new)

    def _renumber(self, old: Array, new: Array) -> Graph:
        """``old`` has the former number of each node, and ``new`` the reverse."""
        graph = self._derive(
            num_nodes=len(old),
            edge_index=new[self.edge_index],
            node=each(self.node, lambda array: array[old]),
            pair=each(self.pair, lambda array: array[old][:, old]),
            queries=None if self.queries is None else new[self.queries],
        )
        return graph._following("node", old, self.num_nodes)

    def without_nodes(self, nodes: ArrayLike) -> Graph:
        """Delete nodes with their edges. The others keep their order."""
        return self.subgraph(np.delete(np.arange(self.num_nodes), np.asarray(nodes, np.int64)))

    def without_edges(self, positions: ArrayLike) -> Graph:
        """Delete the edges at these places in the list, an undirected one in both directions."""
        keep = np.ones(self.num_edges, dtype=bool)
        keep[np.asarray(positions, dtype=np.int64)] = False
        if not self.directed:
            keep &= keep[self.reverse_edges()]
        return self._take_edges(np.flatnonzero(keep))

    def reorder_edges(self, order: ArrayLike) -> Graph:
        """List the same edges in another order: place ``k`` gets the edge at ``order[k]``."""
        places = np.asarray(order, dtype=np.int64)
        if not np.array_equal(np.sort(places), np.arange(self.num_edges)):
            raise InputError(f"{places.tolist()} is no order of {self.num_edges} edges")
        return self._take_edges(places)

    def _take_edges(self, which: Array) -> Graph:
        edge = each(self.edge, lambda array: array[which])
        graph = self._derive(edge_index=self.edge_index[:, which], edge=edge)
        return graph._following("edge", which, self.num_edges)

    @staticmethod
    def join(graphs: Sequence[Graph]) -> Graph:
        """The disjoint union, with all that its parts have but pair and whole arrays."""
        if len(graphs) < 2:
            return graphs[0] if graphs else _EMPTY
        first, joined = graphs[0], {}
        for rows in ("node", "edge", *first.sets):
            if any(graph.arrays(rows).keys() != first.arrays(rows).keys() for graph in graphs):
                raise InputError("graphs to be joined must have the same node and edge arrays")
            joined[rows] = {name: join_array(graphs, rows, name) for name in first.arrays(rows)}
        starts = np.cumsum([0, *(g.num_nodes for g in graphs)]).tolist()
        placed = list(zip(graphs, starts, strict=False))
        queries = [g.queries + start for g, start in placed if g.queries is not None]
        union = _EMPTY._derive(
            num_nodes=starts[-1],
            edge_index=np.concatenate([g.edge_index + start for g, start in placed], axis=1),
            directed=any(g.directed for g in graphs),
            node=joined["node"],
            edge=joined["edge"],
            queries=np.concatenate(queries, axis=1) if queries else None,
            refs=first.refs,
        )
        for rows in first.sets:
            union = union.with_set(rows, sum(graph.size(rows) for graph in graphs), joined[rows])
        return union

    def __eq__(self, other: object) -> bool:
        """Equal numbering, edge order and arrays. This is not isomorphism."""
        if not isinstance(other, Graph):
            return NotImplemented
        mine, theirs = self._contents(), other._contents()
        return mine.keys() == theirs.keys() and all(
            named_arrays.equal(value, theirs[key]) for key, value in mine.items()
        )

    def __hash__(self) -> int:
        # Shrinking keeps a set of many graphs that differ only in their features.
        features = named_arrays.hash_of(self.node)
        return hash((self.num_nodes, self.directed, self.edge_index.tobytes(), features))

    def _contents(self) -> dict[tuple[str, str], Any]:
        contents = {("", name): getattr(self, name) for name in _PLAIN_FIELDS}
        for rows in (*_GROUP_OF, *self.sets):
            contents["size", rows] = self.size(rows)
            contents.update({(rows, name): array for name, array in self.arrays(rows).items()})
        return contents

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        fields.update({group: dict(getattr(self, group)) for group in (*GROUPS, "refs")})
        sets = {rows: (size, dict(arrays)) for rows, (size, arrays) in self.sets.items()}
        return partial(Graph, **fields, sets=sets), ()

    def __repr__(self) -> str:
        """Code that rebuilds the graph, so that Hypothesis prints a usable example."""
        parts = [str(self.num_nodes), str(self.edge_index.tolist())]
        if self.directed:
            parts.append("directed=True")
        for group in GROUPS:
            if arrays := getattr(self, group):
                parts.append(f"{group}={as_lists(arrays)}")
        if self.queries is not None:
            parts.append(f"queries={self.queries.tolist()}")
        if self.sets:
            sets = {rows: (size, as_lists(arrays)) for rows, (size, arrays) in self.sets.items()}
            parts.append(f"sets={sets}")
        if self.refs:
            parts.append(f"refs={dict(self.refs)}")
        return f"Graph({', '.join(parts)})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def join_array(graphs: Sequence[Graph], rows: str, name: str) -> Array:
    """One array of several graphs, end to end, with references counting in their union."""
    parts = [graph.arrays(rows)[name] for graph in graphs]
    if rows == "graph":
        parts = [part[None] for part in parts]
    if len(parts) == 1:
        return parts[0]
    if into := graphs[0].refs.get(name):
        starts = np.cumsum([0, *(graph.size(into) for graph in graphs)])
        placed = zip(parts, starts, strict=False)
        parts = [np.where(part == NO_ROW, NO_ROW, part + start) for part, start in placed]
    return np.concatenate(parts)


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


_EMPTY = Graph(0)
