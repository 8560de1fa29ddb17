"""The corpora of the default and the quick profile, which have fewer graphs than the thorough one.

Most faults show on almost any graph. The others need a *corner*: a certain count of nodes or edges,
odd features, tied scores, a hub or a large size. ``benchmarks/corpus.py`` measures which. So here
one graph has several corners at once, and no corner is repeated in other numberings. Shrinking
later shows which of them a fault needs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.corpus import Corpus, Recipe, allowed_size
from gnncheck.generators.features import CORNER_STYLES, ORDINARY, Style
from gnncheck.reference.graphs import basic
from gnncheck.reference.graphs.graph import Graph

_MOST_SMALL_NODES = 5
#: So many pairs of a node count and an edge count have up to three nodes, and up to five.
_UP_TO_THREE_NODES, _UP_TO_FIVE_NODES = 7, 25
#: The first small graphs always get ordinary features: a lone node, two lone nodes, one edge.
_TINIEST = 3
_EXTREME_STYLES = (Style(scale=300), Style(scale=1000), Style("tied", 300), Style("tied", 1000))
#: The size of the largest random graph if the domain has no limit, and the most that it may be.
_LARGE_NODES, _MOST_NODES = 70, 140
#: The quick profile has no generated graph larger than this.
_MOST_QUICK_NODES = 40


class DefaultCorpus(Corpus):
    """About 70 graphs, of which half only ever share a call."""

    profile = "default"

    @cached_property
    def thorough(self) -> Corpus:
        return Corpus(self._spec, self.seed, self.given)

    @cached_property
    def small(self) -> list[Graph]:
        """A graph for each count of up to five nodes and of edges, and for each odd style."""
        rng = self.rng("small")
        structures = [each for each in _one_for_each_count(rng) if self._has_room_for(each)]
        for place in range(_UP_TO_FIVE_NODES - len(structures)):  # The domain ruled these out.
            size = self._domain.fewest_nodes + place // 2
            structures.append(self._random_structure(size, rng))

        # Odd features go to the graphs with most edges, along which they can do harm.
        later = range(_TINIEST, len(structures))
        by_edges = sorted(later, key=lambda place: structures[place].num_edges)
        places = rng.permutation(by_edges[-len(CORNER_STYLES) :]).tolist()
        styles = dict(zip(places, CORNER_STYLES, strict=True))
        recipes = [(each, styles.get(place, ORDINARY)) for place, each in enumerate(structures)]
        return self._make_inputs(recipes, rng)

    def _has_room_for(self, structure: Graph) -> bool:
        """Whether the domain admits it, once it has any loops that are demanded."""
        return replace(self._domain, self_loops=False).admits(structure)

    @property
    def few_small(self) -> list[Graph]:
        """The tiniest graphs, and one in seven of the others."""
        return [*self.tiniest, *self.small[_TINIEST + 2 :: 7]]

    @property
    def thinned_small(self) -> list[Graph]:
        """All graphs of up to three nodes, and one in three of the others."""
        return [*self.small[:_UP_TO_THREE_NODES], *self.small[_UP_TO_THREE_NODES + 2 :: 3]]

    @property
    def unlike_small(self) -> list[Graph]:
        """The graphs of three nodes, which have ordinary features."""
        return self.small[_TINIEST:_UP_TO_THREE_NODES]

    @cached_property
    def varied(self) -> list[Graph]:
        """The user's graphs, and a few odd or large ones, with the largest last."""
        rng = self.rng("varied")
        graphs = self._own_graphs(rng) + self._make_inputs(self._odd_graphs(rng), rng)
        return sorted(graphs, key=lambda graph: graph.num_nodes > 30)

    @property
    def brief(self) -> list[Graph]:
        return [*self.few_small, *self.some_varied(one_in=4), *self.with_ties[:4]]

    def _odd_graphs(self, rng: np.random.Generator) -> Iterator[Recipe]:
        lone = Graph(1)
        clique_and_long_path = Graph.join([basic.complete(12), basic.path(24)])
        largest = min(self._domain.max_nodes or _LARGE_NODES, _MOST_NODES)
        # A brief search gets one in four of these, starting with the first.
        recipes = [
            (self._shuffled_structure(int(rng.integers(8, 16)), rng), ORDINARY),
            (lone, Style("zero")),
            (Graph.join([basic.path(2), lone]), Style("negative", 10)),
            (Graph(9), ORDINARY),
            (Graph.join([lone, basic.cycle(6), lone]), Style("two_rows")),
            (basic.cycle(6), Style("tied")),
            (self._shuffled_structure(int(rng.integers(16, 30)), rng), Style("coarse")),
            (self._shuffled_structure(largest, rng), ORDINARY),
            (clique_and_long_path, ORDINARY),
            (basic.star(1 + self._hub_degree()), ORDINARY),
        ]
        for structure, style in recipes:
            yield self._fitted(structure, rng), style

    def _fitted(self, structure: Graph, rng: np.random.Generator) -> Graph:
        """The structure, cut and joined up to fit the domain, so that its other corners stay."""
        most = self._domain.max_nodes
        if most is not None and structure.num_nodes > most:
            structure = structure.subgraph(np.arange(most))
        return self._domain.repair(structure, rng)

    @cached_property
    def extreme(self) -> list[Graph]:
        rng = self.rng("extreme")
        recipes = [(self._random_structure(7, rng), style) for style in _EXTREME_STYLES]
        dense_and_long = Graph.join([basic.complete(40), basic.path(70)])
        recipes.append((self._fitted(dense_and_long, rng), ORDINARY))
        return self._make_inputs(recipes, rng)

    @property
    def _starts_of_lookalikes(self) -> Sequence[Graph]:
        rng = self.rng("start of lookalikes")
        graph = self._schema.ordinary_graph(allowed_size(6, self._domain), rng, connected=True)
        return [with_choices(graph, rng)]


class QuickCorpus(DefaultCorpus):
    """About 30 graphs, none of them large."""

    profile = "quick"

    @cached_property
    def varied(self) -> list[Graph]:
        rng = self.rng("varied")
        odd = [each for each in self._odd_graphs(rng) if each[0].num_nodes <= _MOST_QUICK_NODES]
        return self._own_graphs(rng) + self._make_inputs(odd[::2], rng)

    @property
    def thinned_small(self) -> list[Graph]:
        return self.few_small

    @cached_property
    def with_ties(self) -> list[Graph]:
        return []


def _one_for_each_count(rng: np.random.Generator) -> Iterator[Graph]:
    """For each count of nodes and of edges, a random graph with its edges in a random order."""
    for nodes in range(1, _MOST_SMALL_NODES + 1):
        pairs = np.array(list(combinations(range(nodes), 2)), dtype=np.int64).reshape(-1, 2)
        for edges in range(len(pairs) + 1):
            yield Graph.from_edges(nodes, rng.permutation(pairs)[:edges])


#: The corpus of each profile, by its name.
PROFILES: dict[str, type[Corpus]] = {
    kind.profile: kind for kind in (QuickCorpus, DefaultCorpus, Corpus)
}
