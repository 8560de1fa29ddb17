"""What an audit keeps of the pairs of nodes that one call of a link predictor scored.

Each pair is packed into one integer, its *id*. A *positive* is a pair that the script labels as an
edge, and a *negative* is one that it labels as no edge. A held-out positive has leaked if it is
also an edge that carried messages in the same call.
"""

from dataclasses import dataclass, field

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS
from gnncheck.scripts.auditing.evidence.label_batches import Batch
from gnncheck.scripts.auditing.evidence.pair_ids import NodeCounts
from gnncheck.scripts.auditing.tracking.history import CallSite


@dataclass(kw_only=True)
class PairBatch(Batch):
    """The pairs that one call scored.

    Attributes:
        pairs: the ids of the positives, or of all pairs if no labels were seen.
        negatives: the ids of those that are labelled as no edge.
        node_counts: None if the call had a batch of graphs, whose nodes are numbered anew.
        has_relations: whether each pair has a relation too, as in a knowledge graph.
        has_labels: whether it was seen which pairs are positives.
        on_edges: those of ``pairs`` that carried messages, in either direction.
        forward_count: how many of ``pairs`` carried messages from their first node to their second.
        count_by_chance: how many of ``pairs`` would be edges if the second nodes were shuffled.
        false_negatives: those of the negatives that carried messages.
        edges_site: where messages were passed, or None if no edges between such nodes were seen.
        is_ranking: whether one node is paired with many candidates, of which one may be right.
        begins_with_edge: whether the first pair carried messages. In a ranking, the right
            candidate usually comes first.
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
