"""Turns bare nodes and edges into a complete input for one model, and keeps that input valid.

The schema lists the arrays that the model needs. A *feature* is an array of values, and a
*reference* is an array of indices, such as the corners of each face. Besides nodes and edges, a
graph may have further *sets* of rows, such as those faces, and *queries*: pairs of nodes that the
model is asked about.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from zlib import crc32

import numpy as np

from gnncheck.generators import references
from gnncheck.generators.domain import Domain
from gnncheck.generators.edge_orders import EDGE_ORDERS
from gnncheck.generators.families import random_graph
from gnncheck.generators.features import ORDINARY, Feature, Style
from gnncheck.generators.fixed_graph import Variations
from gnncheck.generators.node_types import IS_SEED, TYPE
from gnncheck.generators.pieces import piece, recombined
from gnncheck.generators.references import OWN_SETS, Reference
from gnncheck.generators.spec.never_all import NeverAll
from gnncheck.generators.spec.space import Space
from gnncheck.reference.graphs.graph import Array, Graph

_MAX_SAMPLES = 16
#: A graph of the user's is tried whole up to this size, and in pieces beyond it.
_WHOLE_NODES = 200
_PIECE_NODES = 24


@dataclass(frozen=True)
class Schema:
    """What a graph must carry to be an input for one model. A ``Spec`` makes it.

    A typed graph is one directed graph whose nodes and edges carry a type number. Each type's
    arrays have a row for every node or edge, of which only the rows of that type are used.

    Attributes:
        relations: for each type of edge, the types of its source and of its target.
        query_types: the types of the two nodes of a query, in a typed graph.
        order: for a set whose rows must be sorted, the array to sort by.
        never_all: the rules that keep masks and weights from being all of one value.
        examples: the user's own graphs.
        space: keeps positions and what follows from them consistent, if nodes have positions.
        variations: all that the graphs may be, if the model is made for one graph.
    """

    arrays: tuple[Feature | Reference, ...] = ()
    domain: Domain = field(default_factory=Domain)
    num_node_types: int = 0
    relations: tuple[tuple[int, int], ...] = ()
    has_queries: bool = False
    query_types: tuple[int, int] | None = None
    order: Mapping[str, str] = field(default_factory=dict)
    never_all: Sequence[NeverAll] = ()
    examples: Sequence[Graph] = ()
    space: Space | None = None
    variations: Variations | None = None

    @cached_property
    def features(self) -> list[Feature]:
        return [each for each in self.arrays if isinstance(each, Feature)]

    @cached_property
    def free_features(self) -> list[Feature]:
        """The features that may change alone, unlike atoms' positions and edges' lengths."""
        bound = self.space.names if self.space else set()
        return [each for each in self.features if each.name not in bound]

    @cached_property
    def references(self) -> list[Reference]:
        return [each for each in self.arrays if isinstance(each, Reference)]

    @cached_property
    def sets(self) -> list[str]:
        """The further sets, such as faces."""
        named = [each.rows for each in self.arrays]
        named += [each.into for each in self.references]
        return [rows for rows in dict.fromkeys(named) if rows not in OWN_SETS]

    @property
    def has_one_input(self) -> bool:
        """Whether only the numbering varies: one fixed graph, with no features or edges to draw."""
        if self.variations is None:
            return False
        return not self.features and not self.variations.can_drop_edges

    @cached_property
    def samples(self) -> list[Graph]:
        """Some of the user's graphs, as inputs. A large one is replaced by small subgraphs."""
        rng = np.random.default_rng(0)
        chosen = []
        for place in self._sampled(rng):
            graph = self.examples[place]
            if self._is_tried_whole(graph):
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
            if place not in sampled or not self._is_tried_whole(graph)
        ]

    def _is_tried_whole(self, graph: Graph) -> bool:
        return graph.num_nodes <= _WHOLE_NODES or self.variations is not None

    def _sampled(self, rng: np.random.Generator) -> list[int]:
        """The places, among the examples, of those that become samples."""
        places = rng.permutation(len(self.examples))[:_MAX_SAMPLES]
        return sorted(places.tolist())

    @cached_property
    def structures(self) -> list[Graph]:
        """The samples without their features, if new graphs must be cut from them. Else empty.

        An index such as triplets or parents keeps rules that we cannot know, and random ones would
        break them. A graph's root, or a plain list of chosen nodes, has no such rules and can be
        drawn.
        """
        tables = [each for each in self.references if each.rows != "graph"]
        are_all_plain_lists = all(map(self._lists_nodes, tables))
        # Two lists with the same rows are the ends of pairs, which may keep rules.
        share_rows = len({each.rows for each in tables}) < len(tables)
        if are_all_plain_lists and not share_rows:
            return []
        kept = {TYPE, *(each.name for each in tables)}
        usable = [graph for graph in self.samples if self._keeps_references(graph)]
        return [_with_only(graph, kept) for graph in usable]

    def _lists_nodes(self, reference: Reference) -> bool:
        """Whether it names a single node for each row of a further set."""
        return reference.rows in self.sets and reference.into == "node" and not reference.shape

    def ordinary_graph(
        self,
        size: int,
        rng: np.random.Generator,
        *,
        connected: bool = False,
        edges_as_in: Domain | None = None,
    ) -> Graph:
        """A random input of about this size, with nothing special about its edges or values.

        It has the one-way edges, loops and repeats that the domain allows, or else those that
        ``edges_as_in`` allows.
        """
        if self.variations is not None:  # The model's one graph gives the structure.
            return self.make_input(self.variations.own, rng)
        structure = random_graph(size, rng)
        if connected:
            path_through_all = np.eye(size, k=1, dtype=bool)
            linked = (structure.adjacency() > 0) | path_through_all  # [N, N]
            structure = Graph.from_adjacency(linked | linked.T)
        structure = self.domain.repair(structure, rng)
        structure = (edges_as_in or self.domain).vary(structure, rng)
        return self.make_input(structure, rng)

    def make_input(self, graph: Graph, rng: np.random.Generator, style: Style = ORDINARY) -> Graph:
        """An input with this graph's nodes and edges, and newly drawn arrays.

        If the model's graphs must be cut from the user's, only the size of ``graph`` is used.
        """
        if self.space is not None:
            graph = self.space.resized(graph, self.domain.fewest_nodes, style, rng)
        if self.variations is not None:
            graph = self.variations.draw(rng)
        elif self.structures:
            graph = recombined(self.structures, graph.num_nodes, rng, self._repaired_piece)
        elif self.num_node_types:
            graph = self._typed(graph, rng)
        return self._completed(graph, rng, style)

    def adapt(self, given: Graph, rng: np.random.Generator) -> Graph:
        """A graph from elsewhere as an input. Arrays that it lacks are drawn."""
        if self.num_node_types and TYPE not in given.node:
            return self.make_input(given, rng)
        if self.variations is not None and not self.variations.admits(given):
            return given  # No other graph can be made into an input.
        # Keep gnncheck's own arrays, whose names start with "_". Then copy those that are needed.
        names = [
            name for rows in ("node", "edge", "graph", *given.sets) for name in given.arrays(rows)
        ]
        graph = _with_only(given, {name for name in names if name.startswith("_")})
        if self.has_queries and given.queries is not None:
            graph = graph.with_queries(given.queries)
        for wanted in self.arrays:
            values = self.find(given, wanted)
            if values is None:
                continue
            if isinstance(wanted, Reference):
                values = values.reshape(graph.size(wanted.rows), prod(wanted.shape))
            elif values.dtype.kind == "f":
                values = values.astype(float)
            graph = wanted.put(graph, values)
        return self._completed(graph, rng, ORDINARY)

    def find(self, graph: Graph, wanted: Feature | Reference) -> Array | None:
        """The graph's array for a feature: the one of its name, or else the only one that fits."""
        shape = (*_leading_shape(graph, wanted.rows), *wanted.shape)
        arrays = graph.arrays(wanted.rows)
        right_size = [name for name, values in arrays.items() if values.size == prod(shape)]
        # An array that is called "data.x" also answers to "x".
        matches = [name for name in right_size if wanted.name in (name, name.rpartition(".")[2])]
        if not matches and isinstance(wanted, Feature):
            taken = {each.name for each in self.arrays} | set(graph.refs)
            spare = [name for name in right_size if name not in taken and not name.startswith("_")]
            matches = [name for name in spare if wanted.source.admits(arrays[name].reshape(shape))]
        if len(matches) != 1:
            return None
        return arrays[matches[0]].reshape(shape)

    def _completed(self, graph: Graph, rng: np.random.Generator, style: Style) -> Graph:
        """Draw whatever the graph still lacks. Sets come before the arrays that count them."""
        if self.space is not None:
            graph = self.space.complete(graph, style, rng)
        lacks_queries = graph.queries is None or not graph.size("query")
        if self.has_queries and lacks_queries:
            graph = self._with_queries(graph, rng)
        for rows in self.sets:
            if rows not in graph.sets:
                graph = graph.with_set(rows, self._new_size(graph, rows, rng))
        for reference in self.references:
            if reference.name not in graph.arrays(reference.rows):
                graph = reference.draw(graph, rng)
        for feature in self.features:
            if feature.name not in graph.arrays(feature.rows):
                graph = self._with_drawn(feature, graph, rng, style)
        return self.repair(graph)

    def _with_drawn(
        self, feature: Feature, graph: Graph, rng: np.random.Generator, style: Style
    ) -> Graph:
        graph = feature.draw(graph, rng, style)
        for rule in self.never_all:
            if rule.feature is feature:
                graph = rule.mended(graph, rng)
        return graph

    def _new_size(self, graph: Graph, rows: str, rng: np.random.Generator) -> int:
        """A random number of rows for a further set."""
        own = [each for each in self.references if each.rows == rows]
        has_nothing_to_name = any(
            each.into in OWN_SETS and not graph.size(each.into) for each in own
        )
        if has_nothing_to_name:
            return 0
        # Rows that pair things up, as the entries of an incidence matrix do, outnumber the nodes.
        pairs_things_up = len(own) > 1 and all(each.repeats for each in own)
        most = 3 * graph.num_nodes if pairs_things_up else graph.num_nodes
        return int(rng.integers(1, most + 1))

    def _with_queries(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """The graph with a few random pairs of nodes to ask about."""
        sources = targets = np.arange(graph.num_nodes)
        if self.query_types is not None:
            source_type, target_type = self.query_types
            sources = np.flatnonzero(graph.node[TYPE] == source_type)
            targets = np.flatnonzero(graph.node[TYPE] == target_type)
        count = graph.size("query") or int(rng.integers(2, 7))
        asked = graph.with_queries([rng.choice(sources, count), rng.choice(targets, count)])
        return asked.with_set("query", count) if "query" in graph.sets else asked

    def _typed(self, graph: Graph, rng: np.random.Generator) -> Graph:
        """Give each node a random type, and keep the edges that some relation allows."""
        num_types = self.num_node_types
        n = max(graph.num_nodes, num_types)
        each_type_once = np.arange(num_types)
        further_types = rng.integers(num_types, size=n - num_types)
        types = rng.permutation(np.append(each_type_once, further_types))  # [n]

        source_types, target_types = types[graph.edge_index]
        fits = np.zeros((len(self.relations), graph.num_edges), dtype=bool)
        for number, (source_type, target_type) in enumerate(self.relations):
            fits[number] = (source_types == source_type) & (target_types == target_type)

        # Where several relations fit an edge, it takes the one with the highest random score.
        scores = fits * (1 + rng.random(fits.shape))
        is_best = scores == scores.max(axis=0, initial=0)
        relation, kept = np.nonzero(fits & is_best)
        edges = graph.edge_index[:, kept]
        return Graph(n, edges, directed=True, node={TYPE: types}, edge={TYPE: relation})

    def repair(self, graph: Graph) -> Graph:
        """Restore what a deletion or a renumbering broke: references, and sorted rows."""
        if self.space is not None:
            graph = self.space.repair(graph)
        if self.references:
            graph = references.repair(graph, self.references)
        # Sorting the nodes changes the numbers in an index. So a set that is sorted by an index,
        # as faces may be by their first corner, is sorted last.
        for rows in sorted(self.order, key=lambda rows: self.order[rows] in graph.refs):
            if rows == "edge" and self.order[rows] in EDGE_ORDERS:
                graph = EDGE_ORDERS[self.order[rows]].arranged(graph)
            else:
                order = np.argsort(self._sort_key(graph, rows), kind="stable")
                graph = graph.take(rows, order)
        return graph

    def _sort_key(self, graph: Graph, rows: str) -> Array:
        name = self.order[rows]
        if name not in graph.arrays(rows):  # Then it is one end of the edges, or both.
            key = np.zeros(graph.num_edges, dtype=np.int64)
            for end in name.split(", "):
                key = key * graph.num_nodes + graph.edge_index[("source", "target").index(end)]
            return key
        values = graph.arrays(rows)[name]
        first_column = values.reshape(len(values), prod(values.shape[1:]))[:, 0]
        # A sampled subgraph lists its seed nodes first.
        return -first_column if name == IS_SEED else first_column

    def _repaired_piece(self, graph: Graph) -> Graph | None:
        """A piece of an example with its references repaired, or None if that cannot be done."""
        tables = [each for each in self.references if each.rows != "graph"]
        graph = references.repair(graph, tables)
        return graph if graph.num_nodes and self._keeps_references(graph) else None

    def _keeps_references(self, graph: Graph) -> bool:
        """Whether each index keeps its rules, and no further set is empty."""
        # A graph with few edges may have no triplet of them, whereas a mesh needs a face.
        may_be_empty = {each.rows for each in self.references if each.into == "edge"}
        for rows in self.sets:
            if not graph.size(rows) and rows not in may_be_empty:
                return False
        carried = [each for each in self.references if each.name in graph.arrays(each.rows)]
        return all(each.admits(graph) for each in carried)

    def admits(self, graph: Graph) -> bool:
        """Whether an input is in the domain, and still has every type, query and reference."""
        if self.variations is not None and not self.variations.admits(graph):
            return False
        if self.has_queries and not graph.size("query"):
            return False
        if self.num_node_types and len(np.unique(graph.node[TYPE])) < self.num_node_types:
            return False
        if IS_SEED in graph.node and not graph.node[IS_SEED].any():
            return False
        if not all(feature.admits(graph) for feature in self.features):
            return False
        if not all(rule.admits(graph) for rule in self.never_all):
            return False
        if self.references and not self._keeps_references(graph):
            return False
        return self.domain.admits(graph)

    def describes(self, graph: Graph, any_edges: bool = False) -> bool:
        """Whether a graph from elsewhere, such as a stored counterexample, fits as it is.

        It must have every array, with values in range. Unless ``any_edges``, it must have no
        one-way edges, loops or repeats that both the domain and the user's graphs lack.
        """
        if bool(self.num_node_types) != (TYPE in graph.node):
            return False
        for each in self.arrays:
            values = self.find(graph, each)
            if values is None:
                return False
            # The diagonal of an array of pairs has a range of its own, so those are not judged.
            if isinstance(each, Reference) or each.rows == "pair":
                continue
            if not each.source.admits(values):
                return False
        if self.space is not None and self.space.cell is not None:
            return True  # Periodic images make loops and repeats.
        if any_edges or self.num_node_types:
            return True
        known = self.domain.widened(self.samples)
        return known.widened([graph]) == known

    def jitter(self, graph: Graph, seed: int, size: float) -> Graph:
        """Scale each column of features a little, to change how the model rounds.

        The factors depend only on the seed, so values that were equal, in any graphs, stay equal.
        """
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
            if feature.rows in ("pair", "graph"):
                continue
            values = feature.of(graph)
            for simpler in feature.source.simplify(values):
                if np.array_equal(simpler, values):
                    break  # The simplest come first, so the rest would be a step back.
                yield feature.put(graph, simpler)

    def unusual_scale(self, graph: Graph) -> float | None:
        """The largest feature, if any is far outside the ordinary range."""
        unusual = []
        for feature in self.features:
            if feature.source.continuous:
                largest = np.abs(feature.of(graph)).max(initial=0)
                if largest > feature.source.ordinary:
                    unusual.append(float(largest))
        return max(unusual, default=None)


def _leading_shape(graph: Graph, rows: str) -> tuple[int, ...]:
    """The axes that count rows, in one of the graph's arrays."""
    if rows == "graph":
        return ()
    if rows == "pair":
        return graph.num_nodes, graph.num_nodes
    return (graph.size(rows),)


def _with_only(graph: Graph, names: set[str]) -> Graph:
    """The same nodes, edges and sets, with only the arrays of these names."""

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
