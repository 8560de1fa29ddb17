"""Keeps the pairs of nodes that one link predictor was trained on.

A *positive* is a pair that training takes for an edge, and a *negative* is one that it takes for no
edge. Each pair is packed into one integer, its *id*. A ``CallSite`` is a line with its callers, and
a *step* is one backward pass.
"""

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.call_edges import MessageEdges
from gnncheck.scripts.auditing.evidence.id_sets import TrainedIds
from gnncheck.scripts.auditing.evidence.pair_ids import NodeCounts
from gnncheck.scripts.auditing.evidence.pair_lists import PairList
from gnncheck.scripts.auditing.evidence.selected_pairs import SelectedPairs
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
)

#: If fewer than this share of the trained pairs are edges, the script is taken to predict links.
_ALL_EDGES = 0.9


class TrainedPairs:
    """The pairs of nodes that reached a backward pass.

    Attributes:
        sites: the lines that combined their nodes.
        positives: the ids of those that training took for edges.
        node_counts: the sizes of the graphs that those are in. Only pairs of a graph with the same
            size can be compared with them. None stands for a batch of graphs, whose nodes are
            numbered anew each time, so that the ids of its positives are not worth keeping.
        negatives: for each line, the first pairs that it trained on as no edges.
        message_edges: for each size of graph, the edges that carried messages in training.
        predicts_links: whether pairs that are no edges were trained on, unlike with ratings.
        is_zero_positive: whether the script's label for an edge is 0, and not 1.
    """

    def __init__(self) -> None:
        self.sites: dict[CallSite, None] = {}
        self.positives = TrainedIds()
        self.node_counts: set[NodeCounts | None] = set()
        self.negatives: dict[CallSite, Array] = {}
        self.message_edges: dict[NodeCounts | None, MessageEdges] = {}
        self.predicts_links = self.is_zero_positive = False
        self._lists: dict[CallSite, PairList] = {}

    @property
    def has_repeats(self) -> bool:
        """Whether one list had the same pairs many times, as events in time do."""
        return any(each.has_repeats for each in self._lists.values())

    def add(self, pairs: SelectedPairs, site: CallSite, step: int) -> None:
        listed = pairs.as_listed()
        if site not in self.sites:
            self._lists[site] = PairList(listed)
            if (edges := pairs.message_edges()) is not None:
                self.message_edges.setdefault(pairs.in_whole_graph.node_counts, edges)
        self.sites[site] = None
        self._lists[site].add(listed, step)
        if site not in self.negatives and len(negatives := pairs.negatives()):
            self.negatives[site] = negatives
        if not self.predicts_links:
            self.predicts_links = pairs.share_on_edges() < _ALL_EDGES
        positives = pairs.trained_positives(step)
        if len(positives):
            node_counts = pairs.in_whole_graph.node_counts
            self.node_counts.add(node_counts)
            if node_counts is not None:
                self.positives.add(positives, step)
