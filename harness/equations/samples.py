"""Chooses the graphs on which an equation is read and checked.

Their sizes are ones that no width of the model has, so that an axis is known by its length.

A *call* is the list of graphs that the model is given at once. The equation is *read* from the
recorded operations of one call, and checked on others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.reference.graphs.graph import Graph

_SIZES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
_HUB_NODES = 29
_MEAN_DEGREE = 2.2


class Kind(NamedTuple):
    """A kind of graph. A model need not run on all."""

    directed: bool
    isolated: bool

    def describe(self) -> str:
        way = "directed" if self.directed else "undirected"
        return f"{way} graphs with{'' if self.isolated else 'out'} isolated nodes"

    def is_shown_by(self, graphs: Sequence[Graph]) -> bool:
        """A model's domain may rule out what was asked for. A model of sets has no edges to ask."""
        if not any(graph.num_edges for graph in graphs):
            return True
        matrices = [graph.adjacency() > 0 for graph in graphs]  # At (source, target).
        for linked in matrices:
            np.fill_diagonal(linked, False)
        has_one_way_edge = any((linked != linked.T).any() for linked in matrices)
        has_unreached_node = not all(linked.any(axis=0).all() for linked in matrices)
        return (has_one_way_edge or not self.directed) and (has_unreached_node or not self.isolated)


#: In order of preference: the first tells the most formulas apart.
KINDS = (
    Kind(directed=True, isolated=True),
    Kind(directed=True, isolated=False),
    Kind(directed=False, isolated=True),
    Kind(directed=False, isolated=False),
)


class Sampler:
    """Draws calls for one model. ``widths`` are the lengths of its weights' and inputs' axes."""

    def __init__(self, spec: Spec, widths: set[int], seed: int) -> None:
        self._spec, self._widths = spec, widths
        self._rng = np.random.default_rng(seed)
        self._takes_batches = spec.batching in (Batching.EQUAL_SIZES, Batching.ANY_SIZES)
        unambiguous = [size for size in _SIZES if all(width % size for width in widths)]
        self._sizes = unambiguous if self._takes_batches else unambiguous[1:]

    def to_read(self, kind: Kind) -> list[Graph]:
        """The call to read: one graph, or two of equal size if the model takes batches."""
        return self._call(kind, [self._sizes[0]] * (2 if self._takes_batches else 1))

    def to_check(self, kind: Kind) -> Iterator[list[Graph]]:
        """Three calls to check on: a larger one, an undirected one, and one with a hub."""
        small, larger = self._sizes[:2]
        yield self._call(kind, [larger] * (3 if self._takes_batches else 1))
        yield self._call(kind._replace(directed=False), [small])
        hub = next(size for size in self._sizes if size >= _HUB_NODES)
        yield self._call(kind, [hub], has_hub=True)

    def uneven_batch(self, kind: Kind) -> list[Graph] | None:
        """A call with two graphs of different sizes, or None if the model takes no such call."""
        if self._spec.batching is Batching.JOINED:
            return [Graph.join(self._call(kind, self._sizes[:2]))]
        return (
            self._call(kind, self._sizes[1::-1])
            if self._spec.batching is Batching.ANY_SIZES
            else None
        )

    def _call(self, kind: Kind, sizes: Sequence[int], has_hub: bool = False) -> list[Graph]:
        """Draw graphs, and retry if an axis of edges could be taken for nodes or features."""
        for attempt in count():
            graphs = [self._graph(kind, size, has_hub) for size in sizes]
            nodes = sum(graph.num_nodes for graph in graphs)
            edges = sum(graph.num_edges for graph in graphs)
            is_unambiguous = edges != nodes and self._widths.isdisjoint({edges, edges + nodes})
            if is_unambiguous or attempt > 20:
                break
        return graphs

    def _graph(self, kind: Kind, size: int, has_hub: bool) -> Graph:
        """A random graph with some fixed edges, or an ordinary one if the domain rejects that."""
        schema, domain, rng = self._spec.schema, self._spec.domain, self._rng
        size = min(max(size, domain.fewest_nodes), domain.max_nodes or size + domain.fewest_nodes)
        linked = rng.random((size, size)) < min(_MEAN_DEGREE / size, 0.5)  # At (source, target).
        if size >= _SIZES[0]:
            linked[[1, 4, 5, 6, 4], [4, 5, 4, 4, 2]] = True  # With a pair that is linked both ways.
            linked[size - 2, size - 1] = True
            linked[:, 0] |= has_hub
            if kind.isolated:  # 1 only sends, 2 only receives, and 3 does neither.
                linked[:, 1] = linked[2] = linked[3] = linked[:, 3] = False
        if not kind.isolated:
            linked |= np.roll(np.eye(size, dtype=bool), 1, axis=1)
        if not kind.directed:
            linked |= linked.T
        np.fill_diagonal(linked, domain.self_loops == "all")
        edges = rng.permutation(np.argwhere(linked)).T
        structure = Graph(size, edges, directed=kind.directed)
        if not domain.admits(structure):
            return schema.ordinary_graph(
                size, rng, edges_as_in=replace(domain, parallel_edges=False)
            )
        return schema.make_input(structure, rng)
