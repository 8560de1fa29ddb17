"""Reads the pairs of nodes that a script scores, and looks them up among its graph's edges.

Pairs are looked up in the numbering of their own call, which may be a subgraph's. They are kept in
that of the whole graph, so that those of different calls can be compared. Each pair is packed into
one integer, its *number*. Its *sign* says whether the script labels it as an edge.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.items import NO_ITEMS, are_in, as_set, union
from gnncheck.scripts.auditing.evidence.readings import Reading
from gnncheck.scripts.auditing.following.flows import Edges, Pairing, Site, Track, digest

#: A pair's number is its first node's, shifted by this, plus its second node's.
_SHIFT = 31
#: Spreads the relations of facts over the numbers, so that two facts about one pair differ.
_RELATION_STRIDE = 0x1E3779B97F4A7C1
#: Of many pairs, so many show well enough what share are edges.
_SAMPLE = 2000
#: Drawn at random, hardly any pairs are edges. From this share on, the edges were put there.
_PLANTED_SHARE = 0.2
#: A node that is paired with more candidates than this is taken to be ranking them.
_FEWEST_RANKED = 8


@dataclass(kw_only=True)
class PairReading(Reading):
    """Scored pairs. Those that are labelled as no edge are in ``negatives``, and not in ``pairs``.

    Attributes:
        space: how many nodes each end is one of, or None if each call numbers its own.
        on_edges: those of the pairs that carried messages, either way. ``direct``: how many of
            them did so from their first node to their second.
        by_chance: how many did when their second nodes were swapped around.
        edges_site: where messages were passed, or None if no edges of their kind were seen.
        is_ranking: whether one node is paired with many candidates, of which one may be right.
        false_negatives: those of the negatives that carried messages.
        is_typed: whether each pair comes with a relation, as a knowledge graph's facts do.
    """

    pairs: Array
    negatives: Array
    space: tuple[int, int] | None
    is_typed: bool
    has_signs: bool
    on_edges: Array = field(default_factory=lambda: NO_ITEMS)
    false_negatives: Array = field(default_factory=lambda: NO_ITEMS)
    is_ranking: bool = False
    begins_with_edge: bool = False
    direct: int = 0
    by_chance: int = 0
    edges_site: Site | None = None
    examples: tuple[str, ...] = ()


class Messages(NamedTuple):
    """The edges that carried messages in one call, numbered as scored pairs are."""

    pairs: Array
    site: Site


def is_above_chance(found: int, by_chance: float) -> bool:
    """Whether a count exceeds twice what chance gives, by three standard deviations."""
    return found > 2 * by_chance + 3 * sqrt(by_chance + 1)


def pair_text(number: int) -> str:
    """An untyped pair, such as ``(3, 17)``."""
    return f"({number >> _SHIFT}, {number & ((1 << _SHIFT) - 1)})"


class EdgeSets:
    """Sorted edges by their content, so that a graph that comes each epoch is sorted once."""

    def __init__(self) -> None:
        self._by_object: WeakKeyDictionary[Edges, tuple[int, ...]] = WeakKeyDictionary()
        self._recent: dict[tuple[tuple[int, ...], ...], Array] = {}

    def of(self, graphs: list[Edges]) -> Array:
        """All the edges of these graphs, as numbers of pairs."""
        for edges in graphs:
            if edges not in self._by_object:
                self._by_object[edges] = digest(*edges.ends())
        distinct = {self._by_object[edges]: edges for edges in graphs}
        key = tuple(distinct)
        found = self._recent.pop(key, None)
        if found is None:
            found = union([_numbers(*edges.ends()) for edges in distinct.values()])
        # Training and scoring each have a graph, which may be looked at in both directions.
        self._recent = {**dict(list(self._recent.items())[-3:]), key: found}
        return found


def _numbers(first: Array, second: Array) -> Array:
    numbers: Array = (first.astype(np.int64, copy=False) << _SHIFT) | second
    return numbers


def _unordered(first: Array, second: Array) -> Array:
    """Numbers under which a pair and its reverse are one item."""
    return _numbers(np.minimum(first, second), np.maximum(first, second))


def _ends(numbers: Array) -> tuple[Array, Array]:
    return numbers >> _SHIFT, numbers & ((1 << _SHIFT) - 1)


class Pairs:
    """The pairs of one track: those of a ``Pairing`` that reached a loss or a score.

    ``labels_edges_zero`` says that the script's label for an edge is 0, so the signs are flipped.
    """

    def __init__(
        self, track: Track, pairing: Pairing, edge_sets: EdgeSets, labels_edges_zero: bool
    ) -> None:
        self._track, self._pairing, self._edge_sets = track, pairing, edge_sets
        first, first_source = pairing.first.in_subgraph()
        second, second_source = pairing.second.in_subgraph()
        self._first, self._second = self._on_track(first), self._on_track(second)
        self._sizes = (first_source.size, second_source.size)
        self.signs = track.signs
        if labels_edges_zero and track.signs is not None:
            self.signs = ~track.signs

    def labels_edges_zero(self) -> bool:
        """Whether those that are labelled 0 are the graph's edges, and those labelled 1 are not."""
        signs = self._track.signs
        if signs is None or signs.all() or not signs.any():
            return False
        is_edge = np.logical_or(*self._look_up(self._first, self._second))
        return bool(is_edge[signs].mean() < _PLANTED_SHARE and is_edge[~signs].mean() > 0.5)

    def _on_track(self, values: Array) -> Array:
        """Of values for all the pairing's pairs, those of the pairs that the track has kept."""
        return values if self._track.rows is None else values[self._track.rows]

    @cached_property
    def key(self) -> tuple[int, ...]:
        """Equal for the same pairs in the same order."""
        return digest(self._first, self._second)

    @cached_property
    def numbered(self) -> tuple[Array, tuple[int, int] | None]:
        """Each pair's number in the whole graph, and how many nodes each end is one of.

        The latter is None for a batch of graphs, whose nodes are numbered anew in each call.
        """
        pairing = self._pairing
        first, first_size = pairing.first.in_whole_graph()
        second, second_size = pairing.second.in_whole_graph()
        first, second = self._on_track(first), self._on_track(second)
        if pairing.relation is not None:
            relations = self._on_track(pairing.relation.positions())
            numbers = _numbers(first, second) + relations * _RELATION_STRIDE
        elif first_size == second_size:
            numbers = _unordered(first, second)
        else:
            numbers = _numbers(first, second)
        is_batch = any(
            each.joins_rows and each.shape[0] == first_size and len(each.roots) > 1
            for each in pairing.flow.inputs
        )
        return numbers, None if is_batch else (first_size, second_size)

    def messages(self) -> Messages | None:
        """The edges behind these pairs, if the call had the whole graph and plain pairs."""
        forward, backward = self._graphs(self._sizes), self._graphs(self._sizes[::-1])
        is_whole_graph = self.numbered[1] == self._sizes
        if not is_whole_graph or self._pairing.relation is not None or not (forward or backward):
            return None
        sources, targets = _ends(self._edge_sets.of(forward))
        if self._sizes[0] == self._sizes[1]:
            pairs = [_unordered(sources, targets)[sources != targets]]
        else:
            seconds, firsts = _ends(self._edge_sets.of(backward))
            pairs = [_numbers(sources, targets), _numbers(firsts, seconds)]
        return Messages(union(pairs), [*forward, *backward][0].site)

    def share_on_edges(self) -> float:
        """The share of the pairs that are edges, either way, or self-loops. It is from a sample."""
        sample = slice(None, None, max(1, len(self._first) // _SAMPLE))
        first, second = self._first[sample], self._second[sample]
        forward, backward = self._look_up(first, second)
        return float((forward | backward | (first == second)).mean())

    def _are_partly_edges(self) -> bool:
        """Whether many more are edges than when their second nodes are swapped around."""
        sample = slice(None, None, max(1, len(self._first) // _SAMPLE))
        first, second = self._first[sample], self._second[sample]
        found, by_chance = self._count_edges(first, second), self._by_chance(first, second)
        return found >= _PLANTED_SHARE * len(first) and is_above_chance(found, by_chance)

    def _count_edges(self, first: Array, second: Array) -> int:
        return int(np.logical_or(*self._look_up(first, second)).sum())

    def _by_chance(self, first: Array, second: Array) -> int:
        """How many are edges once the second nodes are rotated among the pairs."""
        # Lists often hold their reverses in their second half, so that is no shift to take.
        return self._count_edges(first, np.roll(second, len(second) // 3 + 1))

    def positives(self, step: int) -> Array:
        """The numbers of those that training takes for edges. Random negatives are left out.

        Without signs, a list that is older than this step is taken to be the data set's edges. Of
        any other list, those count that are edges, if more are than by chance.
        """
        if self.signs is not None:
            return self.numbered[0][self.signs]
        first, second = self._pairing.first.lineage, self._pairing.second.lineage
        is_one_list = first is not None and second is not None and first.roots == second.roots
        if first is not None and is_one_list and all(root.born < step for root in first.roots):
            return self.numbered[0]
        if not self._are_partly_edges():
            return NO_ITEMS
        forward, backward = self._look_up(self._first, self._second)
        return self.numbered[0][forward | backward]

    def negatives(self) -> Array:
        """The numbers of those that are labelled as no edge."""
        if self.signs is None or self.numbered[1] is None:
            return NO_ITEMS
        return self.numbered[0][~self.signs]

    def has_repeats(self) -> bool:
        """Whether the list has the same pair many times, as one of events in time does."""
        numbers = _numbers(self._first, self._second)
        numbers = numbers if self.signs is None else numbers[self.signs]
        return self._pairing.relation is None and len(as_set(numbers)) < 0.9 * len(numbers)

    def as_scored(self) -> PairReading:
        """The record of these pairs as scored ones, with which of them carried messages."""
        pairing, (numbers, space) = self._pairing, self.numbered
        is_positive = np.ones(len(numbers), bool) if self.signs is None else self.signs
        forward, backward = self._look_up(self._first, self._second)
        is_edge = forward if pairing.relation is not None else forward | backward
        graphs = [*self._graphs(self._sizes), *self._graphs(self._sizes[::-1])]
        reading = PairReading(
            site=pairing.site,
            how="pairs",
            length=pairing.length,
            graph=pairing.flow.graphs[0].sizes if pairing.flow.graphs else None,
            noise=pairing.flow.noise,
            is_doubtful=self._track.is_doubtful,
            tape=pairing.flow.tape,
            key=self.key,
            metric=pairing.metric,
            loader=pairing.loader,
            portion=pairing.portion,
            pairs=numbers[is_positive],
            negatives=numbers[~is_positive],
            space=space,
            is_typed=pairing.relation is not None,
            has_signs=self.signs is not None,
            on_edges=numbers[is_edge & is_positive],
            false_negatives=numbers[is_edge & ~is_positive],
            direct=int((forward & is_positive).sum()),
            edges_site=graphs[0].site if graphs else None,
        )
        has_one_node = any((end == end[0]).all() for end in (self._first, self._second))
        reading.is_ranking = has_one_node and self.signs is None and len(numbers) > _FEWEST_RANKED
        reading.begins_with_edge = bool(is_edge[0])
        if len(reading.on_edges):
            shown = np.flatnonzero(is_edge & is_positive)[:3]
            reading.examples = tuple(f"({self._first[i]}, {self._second[i]})" for i in shown)
            if self.signs is None:
                reading.by_chance = self._by_chance(self._first, self._second)
        return reading

    def _look_up(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Whether each pair is an edge, and whether its reverse is. Self-loops do not count."""
        is_loop = (first == second) & (self._sizes[0] == self._sizes[1])
        found = []
        for sizes, ends in ((self._sizes, (first, second)), (self._sizes[::-1], (second, first))):
            graphs = self._graphs(sizes)
            edges = self._edge_sets.of(graphs) if graphs else NO_ITEMS
            found.append(are_in(_numbers(*ends), edges) & ~is_loop)
        return found[0], found[1]

    def _graphs(self, sizes: tuple[int, int]) -> list[Edges]:
        """The graphs whose edges join the same two sets of nodes as pairs of these sizes."""
        graphs = self._pairing.flow.graphs
        same = [each for each in graphs if each.sizes == sizes]
        if same or sizes[0] != sizes[1]:
            return same
        # A sampled block sends from more nodes than it reaches, and those reached come first.
        return [each for each in graphs if each.is_block and each.sizes[1] == sizes[1]]
