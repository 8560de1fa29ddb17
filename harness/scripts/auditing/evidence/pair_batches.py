"""Records the pairs of nodes that a link predictor scores, and looks them up among its edges.

    z = model(x[n_id], sampled_edges)
    scores = (z[src] * z[dst]).sum(1)

The second line makes ``NodePairs``, and a ``Selection`` says which of them went on to a loss or a
score. Each pair is packed into one integer, its *id*. Pairs are looked up by the node numbers of
their own call, which here are a subgraph's. They are recorded by those of the whole graph, so that
the pairs of different calls can be compared. A *positive* is a pair that is labelled as an edge.
In a knowledge graph, each pair also has a relation.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import sqrt
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, are_in, as_set, union
from gnncheck.scripts.auditing.evidence.label_batches import Batch
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import CallSite, Edges, NodePairs, Selection

#: How many nodes there are for the first end of a pair, and for the second, as users and items.
NodeCounts = tuple[int, int]

#: A pair's id has its second node in this many low bits, and its first node above them.
_NODE_BITS = 31
#: A pair's relation is multiplied by this and added to its id, so that two relations differ.
_RELATION_STRIDE = 0x1E3779B97F4A7C1
#: A sample of this many pairs shows well enough what share of a long list are edges.
_SAMPLE_SIZE = 2000
#: Hardly any random pairs are edges. A list with this share of edges was given them on purpose.
_DELIBERATE_SHARE = 0.2
#: A node that is paired with more candidates than this is taken to be ranking them.
_FEWEST_RANKED = 8
#: A list in which fewer than this share of the pairs are distinct repeats them on purpose.
_DISTINCT_SHARE = 0.9
#: Training and scoring each have a graph, and each graph may be looked up in both directions.
_CACHED_GRAPHS = 4


@dataclass(kw_only=True)
class PairBatch(Batch):
    """The pairs that one call scored.

    Attributes:
        pairs: the ids of the positives, or of all pairs if no labels were seen.
        negatives: the ids of those that are labelled as no edge.
        node_counts: None if the call had a batch of graphs, whose nodes are numbered anew.
        has_labels: whether it was seen which pairs are positives.
        on_edges: those of ``pairs`` that carried messages, in either direction.
        forward_count: how many of them did so from their first node to their second.
        count_by_chance: how many did after their second nodes were swapped among the pairs.
        false_negatives: those of the negatives that carried messages.
        edges_site: where messages were passed, or None if no edges between such nodes were seen.
        is_ranking: whether one node is paired with many candidates, of which one may be right.
        begins_with_edge: whether the first pair carried messages.
        examples: a few of ``on_edges``, as text.
    """

    pairs: Array
    negatives: Array
    node_counts: NodeCounts | None
    has_relations: bool
    has_labels: bool
    on_edges: Array = field(default_factory=lambda: NO_IDS)
    forward_count: int = 0
    count_by_chance: int = 0
    false_negatives: Array = field(default_factory=lambda: NO_IDS)
    edges_site: CallSite | None = None
    is_ranking: bool = False
    begins_with_edge: bool = False
    examples: tuple[str, ...] = ()


class MessageEdges(NamedTuple):
    """The edges that carried messages in one call, with the ids that scored pairs would have."""

    ids: Array
    site: CallSite


class WholeGraphIds(NamedTuple):
    """The ids of some pairs in the whole graph. In a batch of graphs, ``node_counts`` is None."""

    ids: Array
    node_counts: NodeCounts | None


def is_above_chance(found: int, by_chance: float) -> bool:
    """Whether a count exceeds twice what chance gives, by three standard deviations."""
    return found > 2 * by_chance + 3 * sqrt(by_chance + 1)


def chance_of_being_among(pair_count: int, node_counts: NodeCounts) -> float:
    """The chance that a random pair, or its reverse, is one of ``pair_count`` given pairs."""
    return 2 * pair_count / (node_counts[0] * node_counts[1])


def pair_text(pair_id: int) -> str:
    """A pair without a relation, such as ``(3, 17)``."""
    return f"({pair_id >> _NODE_BITS}, {pair_id & ((1 << _NODE_BITS) - 1)})"


def _ids(first: Array, second: Array) -> Array:
    ids: Array = (first.astype(np.int64, copy=False) << _NODE_BITS) | second
    return ids


def _undirected_ids(first: Array, second: Array) -> Array:
    """Ids under which a pair and its reverse are the same."""
    return _ids(np.minimum(first, second), np.maximum(first, second))


def _ends(ids: Array) -> tuple[Array, Array]:
    return ids >> _NODE_BITS, ids & ((1 << _NODE_BITS) - 1)


class SortedEdgeCache:
    """Keeps sorted edges by their contents, so that the graph of every epoch is sorted once."""

    def __init__(self) -> None:
        self._checksums: WeakKeyDictionary[Edges, tuple[int, ...]] = WeakKeyDictionary()
        #: The least recently used comes first.
        self._sorted: dict[tuple[tuple[int, ...], ...], Array] = {}

    def ids_of(self, graphs: list[Edges]) -> Array:
        """The set of all the edges of these graphs."""
        for edges in graphs:
            if edges not in self._checksums:
                self._checksums[edges] = checksum(*edges.ends())
        distinct = {self._checksums[edges]: edges for edges in graphs}
        key = tuple(distinct)
        ids = self._sorted.pop(key, None)
        if ids is None:
            ids = union([_ids(*edges.ends()) for edges in distinct.values()])
        self._sorted[key] = ids
        if len(self._sorted) > _CACHED_GRAPHS:
            del self._sorted[next(iter(self._sorted))]
        return ids


class SelectedPairs:
    """Answers questions about the pairs that reached a loss or a score.

    ``is_zero_positive`` says that the script's label for an edge is 0, and not 1.
    """

    def __init__(
        self, selection: Selection, pairs: NodePairs, cache: SortedEdgeCache, is_zero_positive: bool
    ) -> None:
        self._selection, self._pairs, self._cache = selection, pairs, cache
        first, first_gather = pairs.first.in_subgraph()
        second, second_gather = pairs.second.in_subgraph()
        self._first, self._second = self._selected(first), self._selected(second)
        self._sizes = (first_gather.size, second_gather.size)
        self._is_positive = selection.is_positive
        if is_zero_positive and selection.is_positive is not None:
            self._is_positive = ~selection.is_positive

    def _selected(self, values: Array) -> Array:
        return values if self._selection.rows is None else values[self._selection.rows]

    def is_zero_positive(self) -> bool:
        """Whether the pairs labelled 0 are mostly edges, and those labelled 1 are not."""
        is_one = self._selection.is_positive
        if is_one is None or is_one.all() or not is_one.any():
            return False
        is_edge = self._are_edges(self._first, self._second)
        return bool(is_edge[is_one].mean() < _DELIBERATE_SHARE and is_edge[~is_one].mean() > 0.5)

    @cached_property
    def key(self) -> tuple[int, ...]:
        """Equal for the same pairs in the same order."""
        return checksum(self._first, self._second)

    @cached_property
    def in_whole_graph(self) -> WholeGraphIds:
        pairs = self._pairs
        first, first_count = pairs.first.in_whole_graph()
        second, second_count = pairs.second.in_whole_graph()
        first, second = self._selected(first), self._selected(second)
        if pairs.relation is not None:
            ids = _ids(first, second) + self._selected(pairs.relation.rows()) * _RELATION_STRIDE
        elif first_count == second_count:
            ids = _undirected_ids(first, second)
        else:
            ids = _ids(first, second)
        # The features of a batch of graphs have a row for each node, joined from several arrays.
        is_batch_of_graphs = any(
            each.shape[0] == first_count and each.joins_rows and len(each.sources) > 1
            for each in pairs.history.inputs
        )
        return WholeGraphIds(ids, None if is_batch_of_graphs else (first_count, second_count))

    def message_edges(self) -> MessageEdges | None:
        """The edges of this call, if it had the whole graph and its pairs have no relations."""
        forward, backward = self._graphs(self._sizes), self._graphs(self._sizes[::-1])
        is_whole_graph = self.in_whole_graph.node_counts == self._sizes
        if not is_whole_graph or self._pairs.relation is not None or not (forward or backward):
            return None
        sources, targets = _ends(self._cache.ids_of(forward))
        if self._sizes[0] == self._sizes[1]:
            ids = [_undirected_ids(sources, targets)[sources != targets]]
        else:
            seconds, firsts = _ends(self._cache.ids_of(backward))
            ids = [_ids(sources, targets), _ids(firsts, seconds)]
        return MessageEdges(union(ids), [*forward, *backward][0].site)

    def share_on_edges(self) -> float:
        """About what share of the pairs are edges, in either direction, or are self-loops."""
        first, second = self._sample()
        return float((self._are_edges(first, second) | (first == second)).mean())

    def trained_positives(self, step: int) -> Array:
        """The ids of the pairs that this step of training takes for edges.

        A loss such as ``-log(sigmoid(pos - neg))`` has no labels. There, a list that is older than
        this step is taken for the data set's edges, since negatives are drawn anew. Of any other
        list, the pairs that are edges count, if clearly more are than by chance.
        """
        ids = self.in_whole_graph.ids
        if self._is_positive is not None:
            return ids[self._is_positive]
        first, second = self._pairs.first.origin, self._pairs.second.origin
        is_one_list = first is not None and second is not None and first.sources == second.sources
        if first and is_one_list and all(source.first_step < step for source in first.sources):
            return ids
        if self._are_many_edges():
            return ids[self._are_edges(self._first, self._second)]
        return NO_IDS

    def negatives(self) -> Array:
        """The ids of the pairs that are labelled as no edge."""
        if self._is_positive is None or self.in_whole_graph.node_counts is None:
            return NO_IDS
        return self.in_whole_graph.ids[~self._is_positive]

    def has_repeats(self) -> bool:
        """Whether the list has the same pair many times, as a list of events in time does."""
        ids = _ids(self._first, self._second)
        if self._is_positive is not None:
            ids = ids[self._is_positive]
        return self._pairs.relation is None and len(as_set(ids)) < _DISTINCT_SHARE * len(ids)

    def as_scored_batch(self) -> PairBatch:
        """Record these pairs as scored, with which of them carried messages."""
        pairs, history = self._pairs, self._pairs.history
        ids, node_counts = self.in_whole_graph
        has_labels = self._is_positive is not None
        is_positive = np.ones(len(ids), bool) if self._is_positive is None else self._is_positive
        is_forward, is_backward = self._look_up(self._first, self._second)
        is_edge = is_forward if pairs.relation is not None else is_forward | is_backward
        graphs = [*self._graphs(self._sizes), *self._graphs(self._sizes[::-1])]
        has_one_node = any((end == end[0]).all() for end in (self._first, self._second))
        batch = PairBatch(
            site=pairs.site,
            function="pairs",
            length=pairs.length,
            graph_size=history.edges[0].sizes if history.edges else None,
            train_mode_op=history.train_mode_op,
            is_uncertain=self._selection.is_uncertain,
            forward_pass=history.forward_pass,
            key=self.key,
            metric=pairs.metric,
            loader=pairs.loader,
            batch_slice=pairs.batch_slice,
            pairs=ids[is_positive],
            negatives=ids[~is_positive],
            node_counts=node_counts,
            has_relations=pairs.relation is not None,
            has_labels=has_labels,
            on_edges=ids[is_edge & is_positive],
            forward_count=int((is_forward & is_positive).sum()),
            false_negatives=ids[is_edge & ~is_positive],
            edges_site=graphs[0].site if graphs else None,
            is_ranking=has_one_node and not has_labels and len(ids) > _FEWEST_RANKED,
            begins_with_edge=bool(is_edge[0]),
        )
        if len(batch.on_edges):
            shown = np.flatnonzero(is_edge & is_positive)[:3]
            batch.examples = tuple(f"({self._first[i]}, {self._second[i]})" for i in shown)
            if not has_labels:
                batch.count_by_chance = self._count_by_chance(self._first, self._second)
        return batch

    def _sample(self) -> tuple[Array, Array]:
        stride = max(1, len(self._first) // _SAMPLE_SIZE)
        return self._first[::stride], self._second[::stride]

    def _are_many_edges(self) -> bool:
        first, second = self._sample()
        found = int(self._are_edges(first, second).sum())
        is_deliberate = found >= _DELIBERATE_SHARE * len(first)
        return is_deliberate and is_above_chance(found, self._count_by_chance(first, second))

    def _count_by_chance(self, first: Array, second: Array) -> int:
        """How many are edges once the second nodes are rotated among the pairs."""
        # Rotate by a third. A list often has its reverses in its second half, which a rotation by
        # half would line up.
        return int(self._are_edges(first, np.roll(second, len(second) // 3 + 1)).sum())

    def _are_edges(self, first: Array, second: Array) -> Array:
        is_forward, is_backward = self._look_up(first, second)
        return is_forward | is_backward

    def _look_up(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Whether each pair is an edge, and whether its reverse is. Self-loops do not count."""
        is_loop = (first == second) & (self._sizes[0] == self._sizes[1])
        found = []
        for sizes, ends in ((self._sizes, (first, second)), (self._sizes[::-1], (second, first))):
            graphs = self._graphs(sizes)
            edges = self._cache.ids_of(graphs) if graphs else NO_IDS
            found.append(are_in(_ids(*ends), edges) & ~is_loop)
        return found[0], found[1]

    def _graphs(self, sizes: NodeCounts) -> list[Edges]:
        """The edges of this call that go from ``sizes[0]`` nodes to ``sizes[1]`` nodes."""
        graphs = self._pairs.history.edges
        same = [each for each in graphs if each.sizes == sizes]
        if same or sizes[0] != sizes[1]:
            return same
        # A sampled block sends from more nodes than it reaches, and those reached come first.
        return [each for each in graphs if each.is_block and each.sizes[1] == sizes[1]]
