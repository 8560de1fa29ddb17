"""Many graphs in a few flat arrays, the form in which the exact tests work."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import graph6
from gnncheck.reference.graphs.arrays import (
    Array,
    compressed_rows,
    is_symmetric,
    ranges,
    run_starts,
)
from gnncheck.reference.graphs.convert import as_graph, is_plain_networkx
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.graphs.palette import number_rows
from gnncheck.reference.limits import MAX_MEMORY

#: The node attributes that serve as labels when none is named, in order of preference.
LABEL_NAMES = ("x", "label")
#: A file whose graphs would take more than this stays text.
_MOST_DECODED_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Collection:
    """The disjoint union of some graphs, as compressed sparse rows.

    Attributes:
        sizes: how many nodes each graph has.
        row_starts: node v hears from ``sources[row_starts[v]:row_starts[v + 1]]``.
        sources: nodes, numbered across the union.
        labels: a number for each node's label, from one palette, or None.
    """

    sizes: Array
    row_starts: Array
    sources: Array
    labels: Array | None = None

    @classmethod
    def of(cls, graphs: Iterable[Any], labels: str | bool = True) -> Collection:
        """Pack Graphs, networkx graphs, PyG ``Data``, graph6 strings, or one SciPy matrix.

        Row v of a sparse matrix holds the nodes that v hears from, as in x' = Sx.
        ``labels`` names the node attribute to keep. True takes ``x`` or else ``label``, if any.
        """
        if isinstance(graphs, Collection):
            return graphs if labels else replace(graphs, labels=None)
        if isinstance(graphs, EncodedCollection):
            return cls(*graph6.decode_lines(graphs.lines, graphs.max_memory))
        graphs = list(graphs)
        names = (labels,) if isinstance(labels, str) else LABEL_NAMES if labels else ()
        if graphs and all(map(is_plain_networkx, graphs)):
            packed, found = _pack_networkx(graphs, names)
        elif graphs and all(isinstance(graph, str | bytes) for graph in graphs):
            packed, found = cls(*graph6.decode_all(graphs)), None
        elif len(graphs) == 1 and hasattr(graphs[0], "tocsr"):
            packed, found = _pack_matrix(graphs[0]), None
        else:
            packed, found = _pack_graphs(list(map(as_graph, graphs)), names)
        if found is None and isinstance(labels, str) and packed.num_nodes:
            raise InputError(f"the nodes have no attribute {labels!r}")
        return packed if found is None else replace(packed, labels=number_rows(found))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Graph:
        """One graph, with the numbers of its labels as ``label``."""
        one = self.take(np.array([range(len(self))[index]]))
        edges = np.array([one.sources, one.targets()])
        node = {} if one.labels is None else {"label": one.labels}
        directed = not is_symmetric(edges, one.num_nodes)
        return Graph(one.num_nodes, edges, directed=directed, node=node)

    def __iter__(self) -> Iterator[Graph]:
        return (self[index] for index in range(len(self)))

    @property
    def num_nodes(self) -> int:
        return len(self.row_starts) - 1

    @cached_property
    def node_starts(self) -> Array:
        """Graph g has the nodes from ``node_starts[g]`` up to ``node_starts[g + 1]``."""
        return run_starts(self.sizes)

    def degrees(self) -> Array:
        return self.row_starts[1:] - self.row_starts[:-1]

    def edge_counts(self) -> Array:
        """For each graph, with both directions of an undirected edge."""
        return np.diff(self.row_starts[self.node_starts])

    def targets(self) -> Array:
        return np.repeat(np.arange(self.num_nodes), self.degrees())

    def joined(self) -> Collection:
        """The union as a single graph."""
        return replace(self, sizes=np.array([self.num_nodes]))

    def take(self, which: Array) -> Collection:
        """The graphs at these positions."""
        sizes, first, last = self.sizes[which], self.node_starts[which], self.node_starts[which + 1]
        nodes: slice | Array
        if len(which) and (first[1:] == last[:-1]).all():
            nodes = slice(first[0], last[-1])
            rows = self.row_starts[first[0] : last[-1] + 1]
            sources, rows = self.sources[rows[0] : rows[-1]] - first[0], rows - rows[0]
        else:
            nodes = ranges(first, sizes)
            counts = self.row_starts[last] - self.row_starts[first]
            sources = self.sources[ranges(self.row_starts[first], counts)]
            sources = sources - np.repeat(first - run_starts(sizes)[:-1], counts)
            rows = run_starts(self.row_starts[nodes + 1] - self.row_starts[nodes])
        return Collection(sizes, rows, sources, None if self.labels is None else self.labels[nodes])

    def adjacency(self) -> Array:
        """For graphs of one size: ``[G, n, n]``, counting the edges u → v at ``[g, u, v]``."""
        n = int(self.sizes[0])
        columns = np.repeat(np.tile(np.arange(n), len(self)), self.degrees())
        counts = np.bincount(self.sources * np.int64(n) + columns, minlength=self.num_nodes * n)
        return counts.reshape(len(self), n, n)


@dataclass(frozen=True, eq=False)
class EncodedCollection:
    """The graphs of a large file, kept as text. ``Collection.of`` decodes them, or a part."""

    lines: graph6.Lines
    max_memory: float
    labels: None = None

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Graph:
        return Collection.of(self.take(np.array([range(len(self))[index]])))[0]

    def __iter__(self) -> Iterator[Graph]:
        return (self[index] for index in range(len(self)))

    @property
    def sizes(self) -> Array:
        return self.lines.sizes

    def edge_counts(self) -> Array:
        """For each graph, as far as its text shows: enough to find the smallest."""
        return self.lines.most_edges

    def take(self, which: Array) -> EncodedCollection:
        """The graphs at these positions."""
        return replace(self, lines=self.lines.take(which))


Packed: TypeAlias = Collection | EncodedCollection


def pack(graphs: Iterable[Any], labels: str | bool = True) -> Packed:
    """As ``Collection.of``, for those who work on a few graphs at a time: text stays text."""
    return graphs if isinstance(graphs, EncodedCollection) else Collection.of(graphs, labels)


def read_graphs(path: str | PathLike[str], max_memory: float = MAX_MEMORY) -> Packed:
    """The graphs in a graph6 or sparse6 file, one a line. The file may be gzipped.

    A large file stays text, and is decoded as it is used. It is refused if even so it would take
    more than ``max_memory`` gigabytes.
    """
    encoded = EncodedCollection(graph6.read_lines(path, max_memory), max_memory)
    if encoded.lines.decoded_bytes() > min(_MOST_DECODED_BYTES, max_memory * 1e9):
        return encoded
    return Collection.of(encoded)


def _pack_graphs(graphs: Sequence[Graph], names: Sequence[str]) -> tuple[Collection, Array | None]:
    sizes = np.array([graph.num_nodes for graph in graphs], np.int64)
    edges = np.concatenate([np.empty((2, 0), np.int64), *(g.edge_index for g in graphs)], axis=1)
    edges += np.repeat(run_starts(sizes)[:-1], [graph.num_edges for graph in graphs])
    packed = Collection(sizes, *compressed_rows(int(sizes.sum()), *edges))
    filled = [graph for graph in graphs if graph.num_nodes]
    name = next((name for name in names if any(name in graph.node for graph in filled)), None)
    if name is None:
        return packed, None
    if not all(name in graph.node for graph in filled):
        raise InputError(f"only some of the graphs have the node attribute {name!r}")
    rows = [graph.node[name].reshape(graph.num_nodes, -1) for graph in filled]
    if len({(part.dtype, part.shape[1]) for part in rows}) == 1:
        return packed, np.concatenate(rows)
    # NumPy would round large integers to floats, or turn numbers into text.
    return packed, np.fromiter(chain.from_iterable(rows), object)


def _pack_networkx(graphs: Sequence[Any], names: Sequence[str]) -> tuple[Collection, Array | None]:
    """Straight from the adjacency dictionaries, which is many times faster than through Graph."""
    heard = [graph._pred if graph.is_directed() else graph._adj for graph in graphs]
    rows = list(chain.from_iterable(own.values() for own in heard))
    sizes = np.fromiter(map(len, heard), np.int64, len(heard))
    row_starts = run_starts(np.fromiter(map(len, rows), np.int64, len(rows)))
    packed = Collection(sizes, row_starts, _neighbour_numbers(heard, rows, sizes, row_starts))
    attributes = filter(None, chain.from_iterable(graph._node.values() for graph in graphs))
    present = set(chain.from_iterable(attributes))
    name = next((name for name in names if name in present), None)
    if name is None:
        return packed, None
    found = (g._node[v].get(name) for g, own in zip(graphs, heard, strict=True) for v in own)
    return packed, np.fromiter(found, object)


def _neighbour_numbers(heard: list[Any], rows: list[Any], sizes: Array, row_starts: Array) -> Array:
    nodes, firsts = list(chain.from_iterable(heard)), run_starts(sizes)
    with suppress(TypeError, OverflowError):  # Nodes named 0 to n - 1 need no dictionary.
        names = np.asarray(array("Q", nodes))
        if (names < np.repeat(sizes, sizes)).all():
            place = np.empty(len(nodes), np.int64)
            place[names.view(np.int64) + np.repeat(firsts[:-1], sizes)] = np.arange(len(nodes))
            named = np.fromiter(chain.from_iterable(rows), np.int64, row_starts[-1])
            named += np.repeat(firsts[:-1], np.diff(row_starts[firsts]))
            return place[named]
    numbers: list[int] = []
    for own, first in zip(heard, firsts.tolist(), strict=False):
        number = {node: place for place, node in enumerate(own, first)}
        numbers.extend(map(number.__getitem__, chain.from_iterable(own.values())))
    return np.fromiter(numbers, np.int64)


def _pack_matrix(matrix: Any) -> Collection:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"an adjacency matrix must be square, got shape {matrix.shape}")
    rows = matrix.tocsr()
    rows = rows if rows.data.all() else rows != 0
    return Collection(np.array(matrix.shape[:1]), rows.indptr, rows.indices)
