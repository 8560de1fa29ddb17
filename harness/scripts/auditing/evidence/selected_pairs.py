"""Works out which pairs of nodes a link predictor has trained on or scored, in one call.

    z = model(x[n_id], sampled_edges)
    scores = (z[src] * z[dst]).sum(1)

The second line makes ``NodePairs``, and a ``Selection`` says which of them went on to a loss or a
score. Each pair is packed into one integer, its *id*. Pairs are looked up among the edges by the
node numbers of their own call, which here are a subgraph's. They are recorded by the numbers of the
whole graph, so that the pairs of different calls can be compared.

A *positive* is a pair that is labelled as an edge. In a knowledge graph, a pair has a relation.
A *step* is one backward pass. An *origin* says which of the script's arrays a tensor was taken
from, and those arrays are its ``sources``.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.call_edges import CallEdges, MessageEdges, SortedEdgeCache
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS
from gnncheck.scripts.auditing.evidence.pair_batches import PairBatch
from gnncheck.scripts.auditing.evidence.pair_ids import (
    NodeCounts,
    is_above_chance,
    pair_ids,
    undirected_pair_ids,
)
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import NodePairs, Selection

#: A pair's relation is multiplied by this and added to its id, so that two relations differ.
#: Any large odd number would do. The product may wrap round, as in a hash.
_RELATION_STRIDE = 0x1E3779B97F4A7C1
#: A sample of this many pairs shows well enough what share of a long list are edges.
_SAMPLE_SIZE = 2000
#: Hardly any random pairs are edges. A list with this share of edges was given them on purpose.
_DELIBERATE_SHARE = 0.2
#: A node that is paired with more candidates than this is taken to be ranking them.
_FEWEST_RANKED = 8


class WholeGraphIds(NamedTuple):
    """The ids of some pairs in the whole graph. In a batch of graphs, ``node_counts`` is None."""

    ids: Array
    node_counts: NodeCounts | None


class ListedPairs(NamedTuple):
    """Some pairs, by ids that keep their direction, and where they are in the script's lists.

    ``entries`` has the id of the entry that holds each pair's first node, or is None if unknown.
    """

    ids: Array
    entries: Array | None


class SelectedPairs:
    """Answers questions about the pairs that reached a loss or a score.

    ``is_zero_positive`` says that the script's label for an edge is 0, and not 1.
    """

    def __init__(
        self, selection: Selection, pairs: NodePairs, cache: SortedEdgeCache, is_zero_positive: bool
    ) -> None:
        self._selection, self._pairs = selection, pairs
        # Each end of the pairs is a gather: an index, with the `size` of the tensor it picks from.
        first, first_gather = pairs.first.in_subgraph()
        second, second_gather = pairs.second.in_subgraph()
        self._first, self._second = self._selected(first), self._selected(second)
        self._node_counts_in_call = (first_gather.size, second_gather.size)
        self._edges = CallEdges(pairs.history.edges, self._node_counts_in_call, cache)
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
        is_edge = self._edges.are_edges(self._first, self._second)
        return bool(is_edge[is_one].mean() < _DELIBERATE_SHARE and is_edge[~is_one].mean() > 0.5)

    @cached_property
    def key(self) -> tuple[int, ...]:
        """Equal for the same pairs in the same order."""
        return checksum(self._first, self._second)

    @cached_property
    def in_whole_graph(self) -> WholeGraphIds:
        """The ids of the pairs, by the node numbers of the graph that was sampled from."""
        pairs = self._pairs
        first, first_count = pairs.first.in_whole_graph()
        second, second_count = pairs.second.in_whole_graph()
        first, second = self._selected(first), self._selected(second)
        is_bipartite = first_count != second_count
        if pairs.relation is not None:  # A relation has a direction.
            relations = self._selected(pairs.relation.rows())
            ids = pair_ids(first, second) + relations * _RELATION_STRIDE
        elif is_bipartite:  # The pairs (user 1, item 2) and (user 2, item 1) differ.
            ids = pair_ids(first, second)
        else:
            ids = undirected_pair_ids(first, second)
        if self._is_batch_of_graphs(first_count):
            return WholeGraphIds(ids, node_counts=None)
        return WholeGraphIds(ids, (first_count, second_count))

    def _is_batch_of_graphs(self, node_count: int) -> bool:
        """Whether the model's node features were joined from the arrays of several graphs."""
        return any(
            origin.shape[0] == node_count and origin.joins_rows and len(origin.sources) > 1
            for origin in self._pairs.history.inputs
        )

    @property
    def _is_whole_graph(self) -> bool:
        return self.in_whole_graph.node_counts == self._node_counts_in_call

    def message_edges(self) -> MessageEdges | None:
        """The edges of this call, if it had the whole graph and its pairs have no relations."""
        if not self._is_whole_graph or self._pairs.relation is not None:
            return None
        return self._edges.as_pairs()

    def share_on_edges(self) -> float:
        """About what share of the pairs are edges, in either direction, or are self-loops."""
        first, second = self._sample()
        return float((self._edges.are_edges(first, second) | (first == second)).mean())

    def trained_positives(self, step: int) -> Array:
        """The ids of the pairs that this step of training takes for edges.

        A loss such as ``-log(sigmoid(pos - neg))`` has no labels. There, a list that is older than
        this step is taken for the data set's edges, since negatives are drawn anew. Of any other
        list, the pairs that are edges count, if clearly more are than by chance.
        """
        ids = self.in_whole_graph.ids
        if self._is_positive is not None:
            return ids[self._is_positive]
        if self._is_list_older_than(step):
            return ids
        if self._are_many_edges():
            return ids[self._edges.are_edges(self._first, self._second)]
        return NO_IDS

    def _is_list_older_than(self, step: int) -> bool:
        """Whether both ends of the pairs come from one array, which was there before this step."""
        first_origin, second_origin = self._pairs.first.origin, self._pairs.second.origin
        if first_origin is None or second_origin is None:
            return False
        is_one_list = first_origin.sources == second_origin.sources
        return is_one_list and all(source.first_step < step for source in first_origin.sources)

    def negatives(self) -> Array:
        """The ids of the pairs that are labelled as no edge."""
        if self._is_positive is None or self.in_whole_graph.node_counts is None:
            return NO_IDS
        return self.in_whole_graph.ids[~self._is_positive]

    def as_listed(self) -> ListedPairs:
        """The pairs that are not labelled as no edge. In a knowledge graph, none are given."""
        if self._pairs.relation is not None:  # Two relations may join the same nodes.
            return ListedPairs(NO_IDS, None)
        kept = slice(None) if self._is_positive is None else self._is_positive
        ids, origin = pair_ids(self._first, self._second)[kept], self._pairs.first.origin
        if origin is None or origin.shape != (self._pairs.length,) or not self._is_whole_graph:
            return ListedPairs(ids, None)
        return ListedPairs(ids, self._selected(origin.ids().numpy())[kept])

    def as_scored_batch(self) -> PairBatch:
        """Record these pairs as scored, with which of them carried messages."""
        pairs, history = self._pairs, self._pairs.history
        ids, node_counts = self.in_whole_graph
        has_labels = self._is_positive is not None
        is_positive = np.ones(len(ids), bool) if self._is_positive is None else self._is_positive
        is_forward, is_backward = self._edges.look_up(self._first, self._second)
        is_edge = is_forward if pairs.relation is not None else is_forward | is_backward
        has_a_fixed_end = any((end == end[0]).all() for end in (self._first, self._second))
        batch = PairBatch(
            site=pairs.site,
            function="pairs",
            length=pairs.length,
            first_layer_node_counts=history.edges[0].sizes if history.edges else None,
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
            edges_site=self._edges.site,
            is_ranking=has_a_fixed_end and not has_labels and len(ids) > _FEWEST_RANKED,
            begins_with_edge=bool(is_edge[0]),
        )
        if len(batch.on_edges):
            shown = np.flatnonzero(is_edge & is_positive)[:3]
            batch.examples = tuple(f"({self._first[i]}, {self._second[i]})" for i in shown)
            if not has_labels:
                batch.count_by_chance = self._edges.count_by_chance(self._first, self._second)
        return batch

    def _sample(self) -> tuple[Array, Array]:
        stride = max(1, len(self._first) // _SAMPLE_SIZE)
        return self._first[::stride], self._second[::stride]

    def _are_many_edges(self) -> bool:
        first, second = self._sample()
        found = int(self._edges.are_edges(first, second).sum())
        is_deliberate = found >= _DELIBERATE_SHARE * len(first)
        return is_deliberate and is_above_chance(found, self._edges.count_by_chance(first, second))
