"""What a graph must carry to be one model's input, and how such graphs are made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from zlib import crc32

import numpy as np

from gnncheck.generators import references
from gnncheck.generators.domain import Domain
from gnncheck.generators.features import ORDINARY, Feature, Style
from gnncheck.generators.node_types import IS_SEED, TYPE
from gnncheck.generators.pieces import piece, recombined
from gnncheck.generators.references import OWN_SETS, Reference
from gnncheck.generators.spec.space import Space
from gnncheck.reference.graphs.graph import Array, Graph

_MAX_SAMPLES = 16
#: A larger graph of the user's is sampled in pieces of the second size.
_WHOLE_NODES, _PIECE_NODES = 200, 24


@dataclass(frozen=True)
class Schema:
    """Turns a bare structure into an input for one model. A ``Spec`` makes it.

    A typed graph is one directed graph whose nodes and edges carry a type number. Each type's
    arrays have a row for every node or edge, of which only the rows of that type are used.
    """

    arrays: tuple[Feature | Reference, ...] = ()
    domain: Domain = field(default_factory=Domain)
    num_node_types: int = 0
    relations: tuple[tuple[int, int], ...] = ()
    has_queries: bool = False
    query_types: tuple[int, int] | None = None
    order: Mapping[str, str] = field(default_factory=dict)
    examples: Sequence[Graph] = ()
    space: Space | None = None

    @cached_property
    def features(self) -> list[Feature]:
        return [each for each in self.arrays if isinstance(each, Feature)]

    @cached_property
    def free_features(self) -> list[Feature]:
        """Those that may change alone: not the positions of atoms, nor what follows from them."""
        bound = self.space.names if self.space else set()
        return [each for each in self.features if each.name not in bound]

    @cached_property
    def references(self) -> list[Reference]:
        return [each for each in self.arrays if isinstance(each, Reference)]

    @cached_property
    def sets(self) -> list[str]:
        """The further sets, such as faces."""
        named = [each.rows for each in self.arrays] + [each.into for each in self.references]
        return [rows for rows in dict.fromkeys(named) if rows not in OWN_SETS]

    @cached_property
    def samples(self) -> list[Graph]:
        """Some of the user's graphs as inputs, large ones in pieces."""
        rng, chosen = np.random.default_rng(0), []
        for place in self._sampled(rng):
            graph = self.examples[place]
            if graph.num_nodes <= _WHOLE_NODES:
                chosen.append(graph)
            else:
                count = 4 if len(self.examples) < 4 else 1
                chosen += [piece(graph, _PIECE_NODES, rng) for _ in range(count)]
        return [self.adapt(graph, rng) for graph in chosen]

    @property
    def unsampled(self) -> list[Graph]:
        """The user's graphs that are not whole among the samples."""
        sampled = set(self._sampled(np.random.default_rng(0)))
        return [
            graph
            for place, graph in enumerate(self.examples)
            if place not in sampled or graph.num_nodes > _WHOLE_NODES
        ]

    def _sampled(self, rng: np.random.Generator) -> list[int]:
        return sorted(rng.permutation(len(self.examples))[:_MAX_SAMPLES].tolist())

    @cached_property
    def structures(self) -> list[Graph]:
        """The samples without their features, if new structure must be cut from them.

        Random triplets or parents would break rules that no example spells out. A root or a
        choice of nodes has no such rules.
        """
        tables = [each for each in self.references if each.rows != "graph"]
        choices = [r for r in tables if r.rows in self.sets and r.into == "node" and not r.shape]
        if len({each.rows for each in choices}) == len(tables):
            return []
        kept = {TYPE, *(each.name for each in tables)}
        usable = [graph for graph in self.samples if self._keeps_references(graph)]
        return [_with_only(graph, kept) for graph in usable]

    def make_input(self, graph: Graph, rng: np.random.Generator, style: Style = ORDINARY) -> Graph:
        """An input with this structure, or of this size if structure cannot be drawn."""
        if self.space is not None:
            least = max(self.domain.min_nodes, self.domain.min_degree + 1)
            graph = self.space.resized(graph, least, style, rng)
        if self.structures:
            graph = recombined(self.structures, graph.num_nodes, rng, self._repaired_piece)
        elif self.num_node_types:
            graph = self._typed(graph, rng)
        return self._completed(graph, rng, style)

    def adapt(self, given: Graph, rng: np.random.Generator) -> Graph:
        """A graph from elsewhere as an input. Arrays that it lacks are drawn."""
        if self.num_node_types and TYPE not in given.node:
            return self.make_input(given, rng)
        own = {
            name for rows in ("node", "edge", "graph", *given.sets) for name in given.arrays(rows)
        }
        graph = _with_only(given, {name for name in own if name.startswith("_")})
        if self.has_queries and given.queries is not None:
            graph = graph.with_queries(given.queries)
        for each in self.arrays:
            values = self.find(given, each)
            if values is None:
                continue
            if isinstance(each, Reference):
                graph = each.put(graph, values.reshape(graph.size(each.rows), prod(each.shape)))
            else:
                graph = each.put(
                    graph, values.astype(float) if values.dtype.kind == "f" else values
                )
        return self._completed(graph, rng, ORDINARY)

    def find(self, graph: Graph, wanted: Feature | Reference) -> Array | None:
        """The graph's array for a feature: the one of its name, or else the only one that fits."""
        leading = {"graph": (), "pair": (graph.num_nodes,) * 2}.get(wanted.rows)
        shape = *((graph.size(wanted.rows),) if leading is None else leading), *wanted.shape
        arrays = graph.arrays(wanted.rows)
        fitting = [name for name, values in arrays.items() if values.size == prod(shape)]
        named = [name for name in fitting if wanted.name in (name, name.rpartition(".")[2])]
        if not named and isinstance(wanted, Feature):
            taken = {each.name for each in self.arrays} | set(graph.refs)
            spare = [name for name in fitting if name not in taken and not name.startswith("_")]
            named = [name for name in spare if wanted.source.admits(arrays[name].reshape(shape))]
        return arrays[named[0]].reshape(shape) if len(named) == 1 else None

    def _completed(self, graph: Graph, rng: np.random.Generator, style: Style) -> Graph:
        if self.space is not None:
            graph = self.space.complete(graph, style, rng)
        if self.has_queries and (graph.queries is None or not graph.size("query")):
            graph = self._with_queries(graph, rng)
        for rows in self.sets:
            if rows not in graph.sets:
                graph = graph.with_set(rows, self._new_size(graph, rows, rng))
        for reference in self.references:
            if reference.name not in graph.arrays(reference.rows):
                graph = reference.draw(graph, rng)
        for feature in self.features:
            if feature.name not in graph.arrays(feature.rows):
                graph = feature.draw(graph, rng, style)
        return self.repair(graph)

    def _new_size(self, graph: Graph, rows: str, rng: np.random.Generator) -> int:
        own = [each for each in self.references if each.rows == rows]
        if any(each.into in OWN_SETS and not graph.size(each.into) for each in own):
            return 0
        crowded = len(own) > 1 and all(each.repeats for each in own)
        return int(rng.integers(1, 1 + graph.num_nodes * (3 if crowded else 1)))

    def _with_queries(self, graph: Graph, rng: np.random.Generator) -> Graph:
        ends = [np.arange(graph.num_nodes)] * 2
        if self.query_types is not None:
            ends = [np.flatnonzero(graph.node[TYPE] == kind) for kind in self.query_types]
        count = graph.size("query") or int(rng.integers(2, 7))
        asked = graph.with_queries([rng.choice(nodes, count) for nodes in ends])
        return asked.with_set("query", count) if "query" in graph.sets else asked

    def _typed(self, graph: Graph, rng: np.random.Generator) -> Graph:
        kinds = self.num_node_types
        n = max(graph.num_nodes, kinds)
        types = rng.permutation(np.append(np.arange(kinds), rng.integers(kinds, size=n - kinds)))
        ends = types[graph.edge_index]
        fits = np.array([(ends[0] == a) & (ends[1] == b) for a, b in self.relations], dtype=bool)
        fits = fits.reshape(len(self.relations), graph.num_edges)
        # Where several relations join the same two types, an edge takes one of them.
        luck = fits * (1 + rng.random(fits.shape))
        relation, kept = np.nonzero(fits & (luck == luck.max(axis=0, initial=0)))
        edges = graph.edge_index[:, kept]
        return Graph(n, edges, directed=True, node={TYPE: types}, edge={TYPE: relation})

    def repair(self, graph: Graph) -> Graph:
        """Restore what a deletion or a renumbering broke: references, and sorted rows."""
        if self.space is not None:
            graph = self.space.repair(graph)
        if self.references:
            graph = references.repair(graph, self.references)
        # A set that is sorted by references comes after those that they name.
        for rows in sorted(self.order, key=lambda rows: self.order[rows] in graph.refs):
            graph = graph.take(rows, np.argsort(self._sort_key(graph, rows), kind="stable"))
        return graph

    def _sort_key(self, graph: Graph, rows: str) -> Array:
        name = self.order[rows]
        if name not in graph.arrays(rows):
            return np.asarray(graph.edge_index[("source", "target").index(name)])
        values = graph.arrays(rows)[name]
        key = values.reshape(len(values), prod(values.shape[1:]))[:, 0]
        return -key if name == IS_SEED else key

    def _repaired_piece(self, graph: Graph) -> Graph | None:
        graph = references.repair(graph, [each for each in self.references if each.rows != "graph"])
        return graph if graph.num_nodes and self._keeps_references(graph) else None

    def _keeps_references(self, graph: Graph) -> bool:
        # Few edges make no triplet, but a mesh with no face is no mesh.
        may_be_empty = {each.rows for each in self.references if each.into == "edge"}
        if not all(graph.size(rows) or rows in may_be_empty for rows in self.sets):
            return False
        carried = [each for each in self.references if each.name in graph.arrays(each.rows)]
        return all(each.admits(graph) for each in carried)

    def admits(self, graph: Graph) -> bool:
        """Whether a furnished graph is in the domain, with every type, query and reference."""
        if self.has_queries and not graph.size("query"):
            return False
        if self.num_node_types and len(np.unique(graph.node[TYPE])) < self.num_node_types:
            return False
        if IS_SEED in graph.node and not graph.node[IS_SEED].any():
            return False
        if self.references and not self._keeps_references(graph):
            return False
        return self.domain.admits(graph)

    def describes(self, graph: Graph, any_edges: bool = False) -> bool:
        """Whether a graph from elsewhere has every array, in range, and edges of a known kind."""
        if bool(self.num_node_types) != (TYPE in graph.node):
            return False
        for each in self.arrays:
            values = self.find(graph, each)
            if values is None:
                return False
            if isinstance(each, Feature) and each.rows != "pair" and not each.source.admits(values):
                return False
        if self.space is not None and self.space.cell is not None:
            return True  # Periodic images make loops and repeats.
        known = self.domain.widened(self.samples)
        return any_edges or bool(self.num_node_types) or known.widened([graph]) == known

    def jitter(self, graph: Graph, seed: int, size: float) -> Graph:
        """Scale each column a little, alike in every graph, so that tied features stay tied."""
        for feature in self.free_features:
            if feature.source.continuous:
                rng = np.random.default_rng([seed, crc32(feature.name.encode())])
                # Downwards, so that values inside a range such as [0, 1] stay inside.
                factor = 1 - size * np.abs(rng.standard_normal(feature.shape))
                graph = feature.put(graph, feature.of(graph) * factor)
        if self.space is not None:
            graph = self.space.jitter(graph, np.random.default_rng(seed), size)
        return graph

    def simplify(self, graph: Graph) -> Iterator[Graph]:
        """The graph with one array made easier to read."""
        if self.space is not None:
            yield from self.space.simplify(graph)
        for feature in self.free_features:
            if feature.rows not in ("pair", "graph"):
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


def _with_only(graph: Graph, names: set[str]) -> Graph:
    def kept(rows: str) -> dict[str, Array]:
        return {name: values for name, values in graph.arrays(rows).items() if name in names}

    return Graph(
        graph.num_nodes,
        graph.edge_index,
        directed=graph.directed,
        node=kept("node"),
        edge=kept("edge"),
        whole=kept("graph"),
        sets={rows: (size, kept(rows)) for rows, (size, _) in graph.sets.items()},
        refs={name: into for name, into in graph.refs.items() if name in names},
    )
