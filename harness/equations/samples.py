"""Chooses the graphs on which a model's equation is derived, and those on which it is tested.

The equation is derived by *translating* the recorded torch operations of one call. That needs each
tensor axis to be recognisable by its length. So an ordinary graph has a prime number of nodes,
which divides none of the model's feature widths. The graphs of the other calls differ as far as
they can in all that code may measure: the numbers of nodes, edges and graphs, and the degrees.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gnncheck.generators.families import large_graph
from gnncheck.generators.features import ORDINARY, Style
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.reference.graphs.basic import complete
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric

#: Primes, from which ordinary graphs take their numbers of nodes.
_SIZES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
#: The least size of the graph with a *hub*, which is a node that all others send to.
_HUB_NODES = 29
#: A random graph has about this degree.
_MEAN_DEGREE = 2.2
#: The largest share of its pairs that a random graph links.
_MOST_LINKED = 0.5
#: The sizes to choose from for a complete graph. They are even, since the primes above are odd.
_COMPLETE_SIZES = range(10, 40, 2)
#: The number of graphs in the batch that is translated.
_GRAPHS_TRANSLATED = 2
#: The number of graphs in the first batch that the equation is tested on.
_MORE_GRAPHS = 3
#: The number of graphs in a large batch. It is just past 64, which is a common limit in code.
_MANY_GRAPHS = 66
#: How often graphs are redrawn because their number of edges equals some other axis's length.
_MOST_DRAWS = 22
#: Four nodes are special in every graph of seven or more. The first may be a hub. If isolated nodes
#: are allowed, the second only sends, the third only receives, and the fourth has no edges.
_HUB, _SENDER, _RECEIVER, _LONE = 0, 1, 2, 3
#: As (source, target). They give node 4 more edges in than out, and one neighbour both ways.
_FIXED_EDGES = ((_SENDER, 4), (6, 4), (4, _RECEIVER), (4, 5), (5, 4))
#: Unusual features, which may take the code down another branch.
_OTHER_VALUES = (Style(scale=1e4), Style(scale=1e-4), Style("positive"), Style("zero"))


class Purpose(Enum):
    """Why a call is made. That decides what it means if the equation fails there."""

    ORDINARY = auto()
    OTHER_VALUES = auto()  # An ordinary graph, with features that are huge, tiny or all positive.
    UNEVEN = auto()  # A batch of graphs of different sizes.
    ONE_NODE = auto()
    OTHER_SIZES = auto()  # Very few or very many nodes, edges or graphs.

    @property
    def has_unambiguous_axes(self) -> bool:
        """Whether the lengths of a tensor's axes tell nodes, edges and features apart."""
        return self not in (Purpose.ONE_NODE, Purpose.OTHER_SIZES)


class Sample(NamedTuple):
    """The graphs of one call."""

    graphs: Sequence[Graph]
    purpose: Purpose


class GraphClass(NamedTuple):
    """A class of graphs: directed or not, and with or without nodes that receive no edge."""

    directed: bool
    isolated: bool

    @classmethod
    def shown_by(cls, graphs: Sequence[Graph]) -> "GraphClass":
        """The class of these graphs. One graph with a one-way edge makes the class directed."""
        directed = isolated = False
        for graph in graphs:
            source, target = graph.edge_index
            directed |= not is_symmetric(graph.edge_index, graph.num_nodes)
            isolated |= len(np.unique(target[source != target])) < graph.num_nodes
        return cls(directed, isolated)

    def describe(self) -> str:
        way = "directed" if self.directed else "undirected"
        return f"{way} graphs with{'' if self.isolated else 'out'} isolated nodes"

    def is_shown_by(self, graphs: Sequence[Graph]) -> bool:
        """Whether these graphs have the one-way edges and isolated nodes that the class needs."""
        if not any(graph.num_edges for graph in graphs):  # A model of sets has no edges.
            return True
        shown = GraphClass.shown_by(graphs)
        lacks_direction = self.directed and not shown.directed
        lacks_isolated = self.isolated and not shown.isolated
        return not lacks_direction and not lacks_isolated


#: In order of preference: the first tells the most formulas apart. A model need not run on all.
GRAPH_CLASSES = (
    GraphClass(directed=True, isolated=True),
    GraphClass(directed=True, isolated=False),
    GraphClass(directed=False, isolated=True),
    GraphClass(directed=False, isolated=False),
)


class Sampler:
    """Draws graphs for one model. ``widths`` are the lengths of its weights' and inputs' axes."""

    def __init__(self, spec: Spec, widths: set[int], seed: int) -> None:
        self._spec, self._widths = spec, widths
        self._rng = np.random.default_rng(seed)
        self._takes_batches = spec.batching in (Batching.EQUAL_SIZES, Batching.ANY_SIZES)
        unambiguous = [size for size in _SIZES if all(width % size for width in widths)]
        # A model that takes no batches gets one graph of the second size, such as 11 nodes in place
        # of 7 + 7. Its call then shows nearly as many different neighbourhoods.
        self._sizes = unambiguous if self._takes_batches else unambiguous[1:]

    def graphs_to_translate(self, graph_class: GraphClass) -> list[Graph]:
        """One graph, or two of equal size if the model takes batches."""
        count = _GRAPHS_TRANSLATED if self._takes_batches else 1
        return self._graphs(graph_class, [self._sizes[0]] * count)

    def ordinary(self, graph_class: GraphClass) -> Iterator[Sample]:
        """A larger call, an undirected one, one with a hub, and one with graphs of two sizes."""
        small, larger = self._sizes[:2]
        count = _MORE_GRAPHS if self._takes_batches else 1
        yield Sample(self._graphs(graph_class, [larger] * count), Purpose.ORDINARY)
        yield Sample(self._graphs(graph_class._replace(directed=False), [small]), Purpose.ORDINARY)
        hub = next(size for size in self._sizes if size >= _HUB_NODES)
        yield Sample(self._graphs(graph_class, [hub], has_hub=True), Purpose.ORDINARY)
        if self._spec.batching is Batching.JOINED:
            yield Sample([Graph.join(self._graphs(graph_class, [small, larger]))], Purpose.UNEVEN)
        elif self._spec.batching is Batching.ANY_SIZES:
            yield Sample(self._graphs(graph_class, [larger, small]), Purpose.UNEVEN)

    def other_values(self, graph_class: GraphClass) -> Iterator[Sample]:
        for style in _OTHER_VALUES:
            graph = self._graph(graph_class, self._sizes[0], has_hub=False, style=style)
            yield Sample([graph], Purpose.OTHER_VALUES)

    def other_sizes(self, graph_class: GraphClass) -> Iterator[Sample]:
        """One node, two nodes, a complete graph and many graphs, as far as the domain has them."""
        if graph_class.isolated and (lone := self._input(Graph(1))):
            yield Sample([lone], Purpose.ONE_NODE)
        pair = self._input(complete(2))
        if pair:
            yield Sample([pair], Purpose.OTHER_SIZES)
        no_widths = (each for each in _COMPLETE_SIZES if each not in self._widths)
        size = next(no_widths, _COMPLETE_SIZES[0])
        if dense := self._input(complete(size)):
            yield Sample([dense], Purpose.OTHER_SIZES)
        if self._takes_batches and pair:
            yield Sample([pair] * _MANY_GRAPHS, Purpose.OTHER_SIZES)

    def large(self, nodes: int) -> Sample | None:
        """A large graph with a hub if the domain allows one, and else without.

        None if neither fits.
        """
        nodes = min(nodes, self._spec.domain.max_nodes or nodes)
        if nodes <= _HUB_NODES:
            return None
        for hub_degree in (nodes - 1, 0):
            if graph := self._input(large_graph(nodes, hub_degree, self._rng)):
                return Sample([graph], Purpose.OTHER_SIZES)
        return None

    def _input(self, structure: Graph) -> Graph | None:
        """An input with these edges, or None if the model is not meant for such a graph."""
        schema, domain = self._spec.schema, self._spec.domain
        if domain.self_loops == "all":
            loops = np.tile(np.arange(structure.num_nodes), (2, 1))
            structure = Graph(structure.num_nodes, np.hstack([structure.edge_index, loops]))
        is_made_for_one_graph = schema.variations is not None
        if is_made_for_one_graph or not domain.admits(structure):
            return None
        return schema.make_input(structure, self._rng)

    def _graphs(
        self, graph_class: GraphClass, sizes: Sequence[int], has_hub: bool = False
    ) -> list[Graph]:
        """Draw graphs, and retry if an axis of edges could be taken for nodes or features."""
        for _ in range(_MOST_DRAWS):
            graphs = [self._graph(graph_class, size, has_hub) for size in sizes]
            nodes = sum(graph.num_nodes for graph in graphs)
            edges = sum(graph.num_edges for graph in graphs)
            is_unambiguous = edges != nodes and self._widths.isdisjoint({edges, edges + nodes})
            if is_unambiguous:
                break
        return graphs

    def _graph(
        self, graph_class: GraphClass, size: int, has_hub: bool, style: Style = ORDINARY
    ) -> Graph:
        """A random graph with some fixed edges, or an ordinary one if the domain rejects that."""
        schema, domain, rng = self._spec.schema, self._spec.domain, self._rng
        size = max(size, domain.fewest_nodes)
        if domain.max_nodes:
            size = min(size, domain.max_nodes)
        linked = _random_links(graph_class, size, has_hub, rng)
        np.fill_diagonal(linked, domain.self_loops == "all")
        edges = rng.permutation(np.argwhere(linked)).T
        structure = Graph(size, edges, directed=graph_class.directed)
        if not domain.admits(structure):
            # An equation has one value for each pair of nodes, so no edge may be there twice.
            without_repeats = replace(domain, parallel_edges=False)
            ordinary = schema.ordinary_graph(size, rng, edges_as_in=without_repeats)
            if style == ORDINARY:
                return ordinary
            structure = Graph(ordinary.num_nodes, ordinary.edge_index, directed=ordinary.directed)
        return schema.make_input(structure, rng, style)


def _random_links(
    graph_class: GraphClass, size: int, has_hub: bool, rng: np.random.Generator
) -> Array:
    """``[size, size]``, true at (source, target) for each edge."""
    linked = rng.random((size, size)) < min(_MEAN_DEGREE / size, _MOST_LINKED)
    has_room_for_fixed_edges = size >= _SIZES[0]
    if has_room_for_fixed_edges:
        for source, target in _FIXED_EDGES:
            linked[source, target] = True
        linked[size - 2, size - 1] = True  # Code may count the nodes by the last that has an edge.
        linked[:, _HUB] |= has_hub
        if graph_class.isolated:
            linked[:, [_SENDER, _LONE]] = False
            linked[[_RECEIVER, _LONE], :] = False
    if not graph_class.isolated:  # A ring reaches every node.
        linked |= np.roll(np.eye(size, dtype=bool), 1, axis=1)
    if not graph_class.directed:
        linked |= linked.T
    return linked
