"""The graphs that a search tries: small ones in full, then corners, then random families."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, cycle
from zlib import crc32

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import large_graph, random_graph, small_graphs
from gnncheck.generators.features import CORNER_STYLES, ORDINARY, Style
from gnncheck.generators.pieces import piece
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Graph

# Only for laws about overflow. A mask of -1e9 is fair, and would give way at such scales.
_EXTREME_STYLES = (
    *(Style(scale=scale) for scale in (30, 100, 300, 300, 1000)),
    *(Style("tied", scale) for scale in (100, 300, 300, 1000)),
)
_SWEEP_STYLES = (
    ORDINARY,
    Style("coarse"),
    ORDINARY,
    Style("two_rows"),
    ORDINARY,
    Style("coarse"),
    ORDINARY,
)
_RANDOM_GRAPHS = 24
_ENOUGH = 130


@cache
def _small_graphs() -> tuple[Graph, ...]:
    return tuple(small_graphs(5))


def _star(leaves: int) -> Graph:
    return Graph.from_edges(leaves + 1, [(0, leaf + 1) for leaf in range(leaves)])


def _path(n: int, closed: bool = False) -> Graph:
    return Graph.from_edges(n, [(i, (i + 1) % n) for i in range(n - 1 + closed)])


def _complete(n: int) -> Graph:
    return Graph.from_adjacency(~np.eye(n, dtype=bool))


class Corpus:
    """Inputs for one spec. Every law of a check draws on the same ones.

    ``given`` are further graphs of the user's, which are tried as they are.
    """

    def __init__(self, spec: Spec, seed: int, given: Sequence[Graph] = ()) -> None:
        self._schema, self._domain, self._extent = spec.schema, spec.domain, spec.extent
        self.seed, self.given = seed, given
        self._extra: dict[int, list[Graph]] = {}

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that one use does not shift another."""
        return np.random.default_rng([self.seed, crc32(purpose.encode())])

    @cached_property
    def small(self) -> list[Graph]:
        # Each 4-node graph recurs in several numberings, so the later ones can afford ties.
        styles = chain([ORDINARY] * 40, cycle(_SWEEP_STYLES))
        return self._make_inputs(zip(_small_graphs(), styles, strict=False), self.rng("small"))

    @cached_property
    def varied(self) -> list[Graph]:
        """The user's graphs, the corners and random graphs, with the largest last."""
        rng = self.rng("varied")
        own = [*self._schema.samples, *(self._schema.adapt(graph, rng) for graph in self.given)]
        shown = [with_choices(graph, rng) for graph in own if self._schema.admits(graph)]
        graphs = [*shown, *self._make_inputs(self._corners(rng), rng)]
        wanted = max(_RANDOM_GRAPHS, _ENOUGH - len(self.small) - len(graphs))
        graphs += self._make_inputs(self._random(wanted, rng), rng)
        return sorted(graphs, key=lambda graph: graph.num_nodes > 30)

    @property
    def left_out(self) -> list[str]:
        """A note, if some of the given graphs could not be tried."""
        rng = self.rng("varied")
        count = sum(not self._schema.admits(self._schema.adapt(g, rng)) for g in self.given)
        return [f"{count} of your {len(self.given)} graphs are outside the domain"] if count else []

    @cached_property
    def extreme(self) -> list[Graph]:
        rng = self.rng("extreme")
        scaled = [(self._sized(7, rng), style) for style in _EXTREME_STYLES]
        return self._make_inputs([*scaled, (_path(70), ORDINARY), (_complete(40), ORDINARY)], rng)

    @cached_property
    def lookalikes(self) -> list[Graph]:
        """Runs of graphs that differ in one thing only, which a cache's key might leave out."""
        rng, schema = self.rng("lookalikes"), self._schema
        graphs = []
        for graph in self.ordinary[1:3]:
            graphs.append(graph)
            for feature in schema.features[:4]:
                graphs.append(feature.draw(graphs[-1], rng, ORDINARY))
            if not (schema.num_node_types or schema.references):
                moved = graphs[-1].relabel(np.roll(np.arange(graph.num_nodes), 1))
                graphs.append(moved.with_node(**graphs[-1].node))
            graphs.append(graphs[-1].without_edges(range(graph.num_edges)[:1]))
        return list(filter(self._schema.admits, map(schema.repair, graphs)))

    @cached_property
    def ordinary(self) -> list[Graph]:
        """A few graphs with nothing special about them."""
        rng = self.rng("ordinary")
        return self._make_inputs(((self._sized(n, rng), ORDINARY) for n in range(4, 16)), rng)

    def large(self, nodes: int, degree: int) -> Graph | None:
        """A sparse graph with a hub, as near to this degree as the domain allows."""
        domain, rng = self._domain, self.rng(f"large {nodes}")
        reach, matchings = max((domain.min_degree + 1) // 2, 1), 3
        if domain.max_degree is not None:
            matchings = min(matchings, max(domain.max_degree - 2 * reach - 1, 0))
            degree = min(degree, max(domain.max_degree - 2 * reach - matchings, 0))
        structure = large_graph(nodes, degree, rng, reach, matchings)
        return next(iter(self._make_inputs([(structure, ORDINARY)], rng)), None)

    @cached_property
    def unsampled(self) -> list[Graph]:
        """The user's graphs that ``varied`` lacks, or has only pieces of."""
        return [graph for graph in self._schema.unsampled if self._domain.admits(graph)]

    def part_of(self, own: Graph, nodes: int) -> Graph | None:
        """So many nodes of one of the user's graphs, as an input, if that is in the domain."""
        rng = self.rng(f"part {nodes}")
        graph = self._schema.adapt(own if nodes == own.num_nodes else piece(own, nodes, rng), rng)
        return with_choices(graph, rng) if self._schema.admits(graph) else None

    def extra(self, round_: int) -> list[Graph]:
        """More random graphs, for a law that has not yet had enough decisive cases."""
        if round_ not in self._extra:
            rng = self.rng(f"extra {round_}")
            # The shortfall may come from a model that refuses graphs unlike the user's.
            limits = self._extent if round_ % 3 else None
            self._extra[round_] = self._make_inputs(self._random(20, rng, limits), rng)
        return self._extra[round_]

    def _sized(self, n: int, rng: np.random.Generator, limits: Domain | None = None) -> Graph:
        domain = limits or self._domain
        low = max(domain.min_nodes, domain.min_degree + 1)
        high = max(domain.max_nodes or max(n, low + 30), low)
        n = n if low <= n <= high else low + n % (high - low + 1)
        return domain.repair(random_graph(n, rng), rng)

    def _corners(self, rng: np.random.Generator) -> Iterator[tuple[Graph, Style]]:
        for style in CORNER_STYLES:
            yield _path(3), style
            yield self._sized(int(rng.integers(5, 10)), rng), style
        lone, ring = Graph(1), _path(6, closed=True)
        for style in (Style("zero"), Style("negative", 10)):
            yield lone, style
            yield Graph.join([_path(2), lone]), style
        yield ring, Style("tied")
        yield from [(lone, ORDINARY)] * 3  # Batch-mates for models that take equal sizes only.
        structures = [Graph(9), Graph.join([lone, ring]), Graph.join([ring, lone]), _path(16)]
        # Twice the largest graph of a data set is far enough, and costs a dense model much less.
        sizes = [graph.num_nodes for graph in self._schema.samples]
        hub = int(np.clip(2 * max(sizes), 70, 140)) if len(sizes) > 10 else 140
        structures += [_complete(12), _path(40), _star(40), _star(hub), self._sized(70, rng)]
        structures += [self._sized(min(self._domain.max_nodes or 36, 140), rng)]
        yield from ((graph, ORDINARY) for graph in structures)

    def _random(
        self, count: int, rng: np.random.Generator, limits: Domain | None = None
    ) -> Iterator[tuple[Graph, Style]]:
        for _ in range(count):
            odd = rng.random() < 0.2
            style = CORNER_STYLES[rng.integers(len(CORNER_STYLES))] if odd else ORDINARY
            graph = self._sized(int(5 + 26 * rng.random() ** 2), rng, limits)
            yield graph.reorder_edges(rng.permutation(graph.num_edges)), style

    def _make_inputs(
        self, structures: Iterable[tuple[Graph, Style]], rng: np.random.Generator
    ) -> list[Graph]:
        domain, schema = self._domain, self._schema
        graphs = (schema.make_input(domain.vary(g, rng), rng, style) for g, style in structures)
        return [with_choices(graph, rng) for graph in graphs if self._schema.admits(graph)]
