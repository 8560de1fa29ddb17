"""The corpus: all the graphs on which one check tries a model.

Each is a complete input, with every array that the model takes. They come in named groups, such
as ``small`` and ``varied``. A group is built when it is first asked for, and depends only on the
seed and on the spec, which is the description of the model's inputs.

This is the corpus of the thorough profile. ``short_corpus.py`` has those of the other two.
Grading's cases are drawn from it, so ``small``, ``varied`` and ``ordinary`` must stay as they are.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, cycle, islice
from zlib import crc32

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import large_graph, random_graph, small_graphs
from gnncheck.generators.features import CORNER_STYLES, ORDINARY, Style
from gnncheck.generators.pieces import piece
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs import basic
from gnncheck.reference.graphs.graph import Graph

#: Nodes and edges with no arrays yet, and the style in which to draw those arrays.
Recipe = tuple[Graph, Style]

# Only for laws about overflow. A mask of -1e9 is fair, and would give way at such scales.
_EXTREME_STYLES = (
    *(Style(scale=scale) for scale in (30, 100, 300, 300, 1000)),
    *(Style("tied", scale) for scale in (100, 300, 300, 1000)),
)
#: The later small graphs take these styles in turn.
_SWEEP_STYLES = (
    ORDINARY,
    Style("coarse"),
    ORDINARY,
    Style("two_rows"),
    ORDINARY,
    Style("coarse"),
    ORDINARY,
)
#: Under these, nodes that differ often get equal scores: by equal values, or by saturation.
_TYING_STYLES = (Style(scale=100), Style("coarse"), Style(scale=30), Style("two_rows"))
_GRAPHS_WITH_TIES = 24
#: How many numbered graphs there are of up to two nodes, and of up to three.
_UP_TO_TWO_NODES, _UP_TO_THREE_NODES = 3, 11
#: So many of the small graphs get ordinary features before the sweep of styles starts.
_ORDINARY_SMALL = 40
_FEWEST_RANDOM_GRAPHS = 24
#: Where the domain rules out many graphs, random ones fill ``small`` and ``varied`` up to this.
_FEWEST_GRAPHS = 130
#: The bounds on the degree of the largest hub in ``varied``.
_LEAST_HUB, _MOST_HUB = 70, 140


@cache
def _small_graphs() -> tuple[Graph, ...]:
    return tuple(small_graphs(5))


class Corpus:
    """Inputs for one spec. Every law of a check draws on the same ones.

    Graphs outside the spec's domain are left out, so a group may be shorter than it says.
    ``given`` are further graphs of the user's, which are tried as they are.
    """

    profile = "thorough"

    def __init__(self, spec: Spec, seed: int, given: Sequence[Graph] = ()) -> None:
        self.seed = seed
        self.given = given
        self._spec = spec
        self._schema = spec.schema
        self._domain = spec.domain
        self._extent = spec.extent
        self._extra: dict[int, list[Graph]] = {}

    @cached_property
    def thorough(self) -> "Corpus":
        """The thorough profile's corpus, for a fault that only many calls can show."""
        return self

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that one use does not shift another."""
        return np.random.default_rng([self.seed, crc32(purpose.encode())])

    @cached_property
    def small(self) -> list[Graph]:
        """Every graph of up to 4 nodes in every numbering, then each 5-node graph once."""
        # Each 4-node graph recurs in several numberings, so the later ones can afford ties.
        styles = chain([ORDINARY] * _ORDINARY_SMALL, cycle(_SWEEP_STYLES))
        recipes = zip(_small_graphs(), styles, strict=False)
        return self._make_inputs(recipes, self.rng("small"))

    @property
    def tiniest(self) -> list[Graph]:
        """The first three small graphs: a lone node, two lone nodes, and one edge."""
        return self.small[:_UP_TO_TWO_NODES]

    @property
    def few_small(self) -> list[Graph]:
        """The tiniest graphs, half of those of three nodes, and the first of four nodes."""
        return [*self.tiniest, *self.small[_UP_TO_TWO_NODES : _UP_TO_THREE_NODES + 1 : 2]]

    @property
    def thinned_small(self) -> list[Graph]:
        """All graphs of up to three nodes, and every other one of the larger small graphs."""
        return [*self.small[:_UP_TO_THREE_NODES], *self.small[_UP_TO_THREE_NODES::2]]

    @property
    def half_of_small(self) -> list[Graph]:
        """Every other small graph, without the tiniest."""
        return self.small[_UP_TO_TWO_NODES::2]

    @property
    def unlike_small(self) -> list[Graph]:
        """Five small graphs with ordinary features, to which a model should give five answers."""
        return self.small[_UP_TO_TWO_NODES : _ORDINARY_SMALL + 1 : 8]

    @cached_property
    def varied(self) -> list[Graph]:
        """The user's graphs, corner cases and random graphs, with the largest last."""
        rng = self.rng("varied")
        graphs = self._own_graphs(rng) + self._make_inputs(self._corner_cases(rng), rng)

        shortfall = _FEWEST_GRAPHS - len(self.small) - len(graphs)
        count = max(_FEWEST_RANDOM_GRAPHS, shortfall)
        graphs += self._make_inputs(self._random_recipes(count, rng), rng)
        return sorted(graphs, key=lambda graph: graph.num_nodes > 30)

    def _own_graphs(self, rng: np.random.Generator) -> list[Graph]:
        given = [self._schema.adapt(graph, rng) for graph in self.given]
        own = [*self._schema.samples, *given]
        return [with_choices(graph, rng) for graph in own if self._schema.admits(graph)]

    @cached_property
    def with_ties(self) -> list[Graph]:
        """Graphs of 4 to 9 nodes, on which a choice of the best nodes may go by their order."""
        rng = self.rng("ties")
        styles = islice(cycle(_TYING_STYLES), _GRAPHS_WITH_TIES)
        recipes = [(self._shuffled_structure(int(rng.integers(4, 10)), rng), s) for s in styles]
        return self._make_inputs(recipes, rng)

    def some_varied(self, *, one_in: int) -> list[Graph]:
        """An evenly spread share of the varied graphs."""
        return self.varied[::one_in]

    @property
    def brief(self) -> list[Graph]:
        """The graphs of a brief search."""
        return [*self.tiniest, *self.some_varied(one_in=4)]

    @property
    def left_out(self) -> list[str]:
        """A note for the report, if some of the given graphs could not be tried."""
        rng = self.rng("varied")
        inputs = [self._schema.adapt(graph, rng) for graph in self.given]
        outside = [graph for graph in inputs if not self._schema.admits(graph)]
        if not outside:
            return []
        return [f"{len(outside)} of your {len(self.given)} graphs are outside the domain"]

    @cached_property
    def extreme(self) -> list[Graph]:
        """Huge features, a long path and a dense graph, on which numbers may overflow."""
        rng = self.rng("extreme")
        recipes = [(self._random_structure(7, rng), style) for style in _EXTREME_STYLES]
        recipes += [(basic.path(70), ORDINARY), (basic.complete(40), ORDINARY)]
        return self._make_inputs(recipes, rng)

    @cached_property
    def lookalikes(self) -> list[Graph]:
        """Runs of graphs that differ in one thing only, which a cache's key might leave out."""
        rng = self.rng("lookalikes")
        graphs: list[Graph] = []
        for start in self._starts_of_lookalikes:
            graphs += self._one_change_at_a_time(start, rng)
        repaired = [self._schema.repair(graph) for graph in graphs]
        return [graph for graph in repaired if self._schema.admits(graph)]

    @property
    def _starts_of_lookalikes(self) -> Sequence[Graph]:
        return self.ordinary[1:3]

    def _one_change_at_a_time(self, graph: Graph, rng: np.random.Generator) -> Iterator[Graph]:
        """The graph, then with other features, then with other edges, then with one edge less."""
        schema = self._schema
        yield graph
        for feature in schema.features[:4]:
            graph = feature.draw(graph, rng, ORDINARY)
            yield graph
        # Node types and references would no longer fit edges that have moved.
        if not schema.num_node_types and not schema.references:
            renumbered = graph.relabel(np.roll(np.arange(graph.num_nodes), 1))
            graph = renumbered.with_node(**graph.node)
            yield graph
        yield graph.without_edges([0] if graph.num_edges else [])

    @cached_property
    def ordinary(self) -> list[Graph]:
        """Random graphs of 4 to 15 nodes, with nothing special about them."""
        rng = self.rng("ordinary")
        graphs = []
        for size in range(4, 16):
            graph = self._schema.ordinary_graph(allowed_size(size, self._domain), rng)
            if self._schema.admits(graph):
                graphs.append(with_choices(graph, rng))
        return graphs

    def large(self, nodes: int, degree: int) -> Graph | None:
        """A sparse graph with a hub, as near to this degree as the domain allows."""
        rng = self.rng(f"large {nodes}")
        # A ring gives each node 2 * reach neighbours, and each matching at most one more.
        reach = max((self._domain.min_degree + 1) // 2, 1)
        matchings = 3
        if self._domain.max_degree is not None:
            spare_degree = self._domain.max_degree - 2 * reach
            matchings = min(matchings, max(spare_degree - 1, 0))  # One is kept for the hub's edge.
            degree = min(degree, max(spare_degree - matchings, 0))
        structure = large_graph(nodes, degree, rng, reach, matchings)
        inputs = self._make_inputs([(structure, ORDINARY)], rng)
        return inputs[0] if inputs else None

    @cached_property
    def unsampled(self) -> list[Graph]:
        """The user's graphs that ``varied`` lacks, or has only pieces of."""
        return [graph for graph in self._schema.unsampled if self._domain.admits(graph)]

    def part_of(self, own: Graph, nodes: int) -> Graph | None:
        """So many nodes of one of the user's graphs, as an input, if that is in the domain."""
        rng = self.rng(f"part {nodes}")
        part = own if nodes == own.num_nodes else piece(own, nodes, rng)
        graph = self._schema.adapt(part, rng)
        return with_choices(graph, rng) if self._schema.admits(graph) else None

    def for_spec(self, spec: Spec) -> "Corpus":
        """The corpus of the same profile and seed for another way to call the model."""
        return type(self)(spec, self.seed, self.given)

    def extra(self, round_: int) -> list[Graph]:
        """More random graphs, for a law on which too few cases have so far decided anything."""
        if round_ not in self._extra:
            rng = self.rng(f"extra {round_}")
            # The model may be refusing graphs unlike the user's, so two rounds in three keep to
            # the sizes and degrees of the user's examples.
            limits = None if round_ % 3 == 0 else self._extent
            self._extra[round_] = self._make_inputs(self._random_recipes(20, rng, limits), rng)
        return self._extra[round_]

    def _random_structure(
        self, size: int, rng: np.random.Generator, limits: Domain | None = None
    ) -> Graph:
        """A random graph with no arrays."""
        domain = limits or self._domain
        return domain.repair(random_graph(allowed_size(size, domain), rng), rng)

    def _shuffled_structure(
        self, size: int, rng: np.random.Generator, limits: Domain | None = None
    ) -> Graph:
        """A random graph with no arrays, and with its edges in a random order."""
        graph = self._random_structure(size, rng, limits)
        return graph.reorder_edges(rng.permutation(graph.num_edges))

    def _corner_cases(self, rng: np.random.Generator) -> Iterator[Recipe]:
        """Odd features on plain graphs, and then plain features on odd graphs."""
        for style in CORNER_STYLES:
            yield basic.path(3), style
            size = int(rng.integers(5, 10))
            yield self._random_structure(size, rng), style

        lone, ring = Graph(1), basic.cycle(6)
        for style in (Style("zero"), Style("negative", 10)):
            yield lone, style
            yield Graph.join([basic.path(2), lone]), style
        yield ring, Style("tied")
        for _ in range(3):  # Batch-mates for models that take equal sizes only.
            yield lone, ORDINARY

        largest = min(self._domain.max_nodes or 36, 140)
        structures = [
            Graph(9),
            Graph.join([lone, ring]),
            Graph.join([ring, lone]),
            basic.path(16),
            basic.complete(12),
            basic.path(40),
            basic.star(1 + 40),
            basic.star(1 + self._hub_degree()),
            self._random_structure(70, rng),
            self._random_structure(largest, rng),
        ]
        for structure in structures:
            yield structure, ORDINARY

    def _hub_degree(self) -> int:
        sizes = [graph.num_nodes for graph in self._schema.samples]
        is_data_set = len(sizes) > 10
        if not is_data_set:
            return _MOST_HUB
        # Twice the largest graph of a data set is far enough, and costs a dense model much less.
        return int(np.clip(2 * max(sizes), _LEAST_HUB, _MOST_HUB))

    def _random_recipes(
        self, count: int, rng: np.random.Generator, limits: Domain | None = None
    ) -> Iterator[Recipe]:
        """Graphs of 5 to 30 nodes with shuffled edges. One in five gets odd features."""
        for _ in range(count):
            style = ORDINARY
            if rng.random() < 0.2:
                style = CORNER_STYLES[rng.integers(len(CORNER_STYLES))]
            size = int(5 + 26 * rng.random() ** 2)  # The square favours small sizes.
            yield self._shuffled_structure(size, rng, limits), style

    def _make_inputs(self, recipes: Iterable[Recipe], rng: np.random.Generator) -> list[Graph]:
        """Draw the arrays for each structure, and keep the graphs that are valid inputs."""
        inputs = []
        for structure, style in recipes:
            varied = self._domain.vary(structure, rng)
            graph = self._schema.make_input(varied, rng, style)
            if self._schema.admits(graph):
                inputs.append(with_choices(graph, rng))
        return inputs


def allowed_size(size: int, domain: Domain) -> int:
    """The size itself if the domain allows it. Any other wraps round into range."""
    fewest = domain.fewest_nodes
    most = domain.max_nodes or max(size, fewest + 30)
    most = max(most, fewest)
    if fewest <= size <= most:
        return size
    return fewest + size % (most - fewest + 1)
