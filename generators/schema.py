"""The arrays, types and queries that a model's graphs carry."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from zlib import crc32

import numpy as np

from gnncheck.generators.features import Source, Style
from gnncheck.reference.graphs.graph import Array, Graph

#: The node array and the edge array that hold a typed graph's types, as numbers.
TYPE = "_type"
Group = Literal["node", "edge", "pair", "whole"]


def is_label(name: str) -> bool:
    """Whether an array is by its name a target or a split, which a model has no need to read."""
    return bool(re.search(r"(^|\.)(y|idx|\w*label|(train|val|test)_mask)$", name))


@dataclass(frozen=True)
class Feature:
    """One named array. On undirected graphs a ``mirrored`` one is equal in both directions."""

    group: Group
    name: str
    source: Source
    mirrored: bool = True
    diagonal: Source | None = None

    def of(self, graph: Graph) -> Array:
        values: Array = getattr(graph, self.group)[self.name]
        return values

    def put(self, graph: Graph, values: Array) -> Graph:
        changed: Graph = getattr(graph, f"with_{self.group}")(**{self.name: values})
        return changed

    def draw(self, graph: Graph, rng: np.random.Generator, style: Style) -> Graph:
        n = graph.num_nodes
        count = {"node": n, "edge": graph.num_edges, "pair": n * n, "whole": 1}[self.group]
        values = self.source.draw(count, rng, style)
        if self.group == "whole":
            values = values[0]
        elif self.group == "edge" and self.mirrored and not graph.directed:
            values = values[np.minimum(np.arange(count), graph.reverse_edges())]
        elif self.group == "pair":
            place = np.arange(count).reshape(n, n)
            values = values[np.minimum(place, place.T) if self.mirrored else place]
            if self.diagonal is not None:
                values[np.diag_indices(n)] = self.diagonal.draw(n, rng, style)
        return self.put(graph, values)


@dataclass(frozen=True)
class Queries:
    """Node pairs to ask about: a few, or exactly one, and between these types if there are any."""

    single: bool = False
    types: tuple[int, int] | None = None


@dataclass(frozen=True)
class Schema:
    """Turns a bare structure into an input for one model.

    A typed graph is one directed graph whose nodes and edges carry a type number. Each type's
    arrays have a row for every node or edge, of which only the rows of that type are used.
    """

    features: tuple[Feature, ...] = ()
    node_types: tuple[str, ...] = ()
    relations: tuple[tuple[int, int], ...] = ()
    queries: Queries | None = None

    def furnish(self, graph: Graph, rng: np.random.Generator, style: Style = Style()) -> Graph:  # noqa: B008
        if self.node_types:
            graph = self._typed(graph, rng)
        for feature in self.features:
            graph = feature.draw(graph, rng, style)
        return self.ask(graph, rng)

    def ask(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Give the graph new queries, if the model takes any."""
        if self.queries is None:
            return graph
        count = 1 if self.queries.single else rng.integers(2, 7)
        ends = [np.arange(graph.num_nodes)] * 2
        if self.queries.types is not None:
            ends = [np.flatnonzero(graph.node[TYPE] == kind) for kind in self.queries.types]
        return graph.with_queries([rng.choice(nodes, count) for nodes in ends])

    def _typed(self, graph: Graph, rng: np.random.Generator) -> Graph:
        kinds = len(self.node_types)
        n = max(graph.num_nodes, kinds)
        types = rng.permutation(
            np.concatenate([np.arange(kinds), rng.integers(kinds, size=n - kinds)])
        )
        ends = types[graph.edge_index]
        fits = np.array([(ends[0] == a) & (ends[1] == b) for a, b in self.relations], dtype=bool)
        fits = fits.reshape(len(self.relations), graph.num_edges)
        # Where several relations join the same two types, an edge takes one of them.
        luck = fits * (1 + rng.random(fits.shape))
        relation, kept = np.nonzero(fits & (luck == luck.max(axis=0, initial=0)))
        edges = graph.edge_index[:, kept]
        return Graph(n, edges, directed=True, node={TYPE: types}, edge={TYPE: relation})

    def admits(self, graph: Graph) -> bool:
        """Whether every node type is present, and something is asked where something must be."""
        if self.queries is not None and (graph.queries is None or not graph.queries.size):
            return False
        return not self.node_types or len(np.unique(graph.node[TYPE])) == len(self.node_types)

    def describes(self, graph: Graph) -> bool:
        """Whether a graph saved by an earlier run still has the arrays that are needed."""
        for feature in self.features:
            values = getattr(graph, feature.group).get(feature.name)
            leading = {"whole": 0, "pair": 2}.get(feature.group, 1)
            if values is None or values.shape[leading:] != feature.source.shape:
                return False
            if feature.group != "pair" and not feature.source.admits(values):
                return False
        return bool(self.node_types) == (TYPE in graph.node)

    def jitter(self, graph: Graph, seed: int, size: float) -> Graph:
        """Scale each column a little, alike in every graph, so that tied features stay tied."""
        for feature in self.features:
            if feature.source.continuous:
                rng = np.random.default_rng([seed, crc32(feature.name.encode())])
                # Downwards, so that values inside a range such as [0, 1] stay inside.
                factor = 1 - size * np.abs(rng.standard_normal(feature.source.shape))
                graph = feature.put(graph, feature.of(graph) * factor)
        return graph

    def simplify(self, graph: Graph) -> Iterator[Graph]:
        """The graph with one array made easier to read."""
        for feature in self.features:
            if feature.group in ("node", "edge"):
                values = feature.of(graph)
                for simpler in feature.source.simplify(values):
                    if np.array_equal(simpler, values):
                        break
                    yield feature.put(graph, simpler)

    def unusual_scale(self, graph: Graph) -> float | None:
        """The largest feature, if any is far outside the ordinary range."""
        sizes = [
            (np.abs(f.of(graph)).max(initial=0), f) for f in self.features if f.source.continuous
        ]
        return max((float(size) for size, f in sizes if size > f.source.ordinary), default=None)
