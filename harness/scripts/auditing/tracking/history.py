"""What an audit knows of how one tensor of a training script was computed: its ``History``.

    out = model(x, edge_index)            # Its history has the features, edges and any dropout.
    correct = out.argmax(1) == y          # A `LabelComparison` of all the nodes.
    correct[test_mask].sum().item()       # A `Selection` of the test nodes is scored.

In link prediction, ``z[src] * z[dst]`` makes ``NodePairs``, which are followed in the same way.
An *item* is one row of either: a labelled node or graph, or a pair. A tensor is *learned* if a
weight went into it, and is *data* otherwise. An ``Origin`` says which entries of the script's
arrays a tensor of data holds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnncheck.instruments.locations import StackFrame, users_stack
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import rows_picked_by
from gnncheck.scripts.auditing.tracking.features import Features
from gnncheck.scripts.auditing.tracking.last_ops import LastOp
from gnncheck.scripts.auditing.tracking.origins import BatchSlice, Origin

#: The ``run_number`` of weights that no backward pass has reached.
UNTRAINED = -1
#: A running total outlives many calls, so a history keeps at most this many edges, inputs, etc.
_MOST_KEPT = 512


class CallSite(tuple[StackFrame, ...]):
    """A place in the user's code, followed by the places that called it."""

    __slots__ = ()

    @classmethod
    def now(cls) -> "CallSite":
        return cls(users_stack())

    @property
    def innermost(self) -> "CallSite":
        return CallSite(self[:1])

    @property
    def callers(self) -> "CallSite":
        return CallSite(self[1:])


@dataclass(frozen=True, eq=False, slots=True)
class Gather:
    """Says that a tensor's rows are ``source[index]``, for a source of ``size`` rows.

    Gathers form a chain. In ``model(x[n_id], edges)[seeds]``, that of ``seeds`` comes after message
    passing, and its parent, that of ``n_id``, comes before.

    Attributes:
        origin: that of the index, if it is a tensor of data.
        parent: the gather that picked the source's own rows, if any.
        after_messages: whether message passing went into the source.
    """

    size: int
    index: Any
    origin: Origin | None
    parent: "Gather | None"
    after_messages: bool

    def rows(self) -> Array:
        return rows_picked_by(self.index, self.size)

    def in_subgraph(self) -> tuple[Array, "Gather"]:
        """The picked rows as nodes of the graph that the model was called on.

        So ``out[mask][:10]`` gives ten rows of ``out``. It also returns the first gather that was
        applied to ``out``, whose ``size`` is that graph's number of nodes.
        """
        rows, gather = self.rows(), self
        while gather.parent is not None and gather.parent.after_messages:
            gather = gather.parent
            rows = gather.rows()[rows]
        return rows, gather

    def in_whole_graph(self) -> tuple[Array, int]:
        """The picked rows as nodes of the graph that was sampled from, and that graph's size."""
        rows, gather = self.in_subgraph()
        while gather.parent is not None:
            nodes = gather.parent.rows()
            if len(np.unique(nodes)) < len(nodes):  # As in `embedding(atom_type)`: not nodes.
                break
            rows, gather = nodes[rows], gather.parent
        return rows, gather.size


@dataclass(eq=False)
class Edges:
    """Edges that carried messages, from ``sizes[0]`` nodes to ``sizes[1]`` nodes.

    ``ends()`` computes their sources and their targets.
    """

    sizes: tuple[int, int]
    ends: Callable[[], tuple[Array, Array]]
    site: CallSite

    @property
    def is_block(self) -> bool:
        """Whether it is like a sampled block, which sends from more nodes than it reaches."""
        return self.sizes[0] > self.sizes[1]


class Pooling(NamedTuple):
    """A scatter that may have pooled the nodes of a batch into ``graph_count`` graphs."""

    graph_of_node: Tensor
    graph_count: int


@dataclass(eq=False)
class ForwardPass:
    """One call of a model with gradients on. All tensors that the call computes share it."""

    was_trained_on: bool = False


class TrainModeOp(NamedTuple):
    """An operation that ran in training mode. ``name`` is "dropout" or "batch statistics"."""

    name: str
    site: CallSite


@dataclass(eq=False)
class LoaderPass:
    """One pass over a ``DataLoader``.

    Attributes:
        size: how many items it offers, if that is known.
        graph_ids: an integer for each of those, which is the same in any loader, if that is known.
        dataset_id: the address of the data set that they were split from, if there is one.
        was_scored: whether its labels were compared with predictions while gradients were off.
    """

    size: int | None
    batch_size: int | None
    graph_ids: Array | None = None
    dataset_id: int | None = None
    was_scored: bool = False


@dataclass(eq=False)
class LabelComparison:
    """Predictions that are compared with labels, as in ``cross_entropy(out, y)`` or ``pred == y``.

    Attributes:
        history: that of the predictions, which have ``length`` rows.
        labels: the origin of the labels, or None if predictions left torch with no labels in sight.
        function: the name of the torch function that compares them.
        is_torch_loss: whether that function is one of torch's losses. If it is not, as in
            ``h - x``, the call may yet turn out to be inside the model, and no comparison at all.
        label_values: the labels themselves.
        highest_class: the largest label, if they are integers.
        ignored: a mask of the labels that the loss leaves out.
        misuse: what is wrong with it, such as a broadcast, or "".
        is_of_pairs: whether each row is a pair of nodes.
        has_artificial_labels: whether the script seems to have made the labels up for a contrastive
            loss, as ``arange(n)`` or as ones followed by zeros.
        loader: the pass over a loader that was under way.
        is_trained_in_full: whether all its rows were trained on. Printing them is then no score.
    """

    history: "History"
    length: int
    labels: Origin | None
    function: str
    site: CallSite
    is_torch_loss: bool = False
    label_values: Tensor | None = None
    highest_class: int | None = None
    ignored: Array | None = None
    misuse: str = ""
    is_of_pairs: bool = False
    has_artificial_labels: bool = False
    loader: LoaderPass | None = None
    is_trained_in_full: bool = False


@dataclass(eq=False)
class NodePairs:
    """``length`` pairs of nodes whose rows are combined, as in ``z[first] * z[second]``.

    Attributes:
        history: that of the nodes' rows.
        relation: in a knowledge graph, the gather of each pair's relation embedding.
        are_messages: whether the result was summed into nodes, as attention scores are. Such pairs
            are a part of the model, and no prediction.
        metric: the name of scikit-learn's function, if they were paired in NumPy for that.
        loader, is_trained_in_full: as for a ``LabelComparison``.
    """

    history: "History"
    length: int
    first: Gather
    second: Gather
    site: CallSite
    relation: Gather | None = None
    are_messages: bool = False
    metric: str = ""
    loader: LoaderPass | None = None
    is_trained_in_full: bool = False

    @property
    def batch_slice(self) -> BatchSlice | None:
        """Which slice of a longer list the pairs are. Either end can tell, if it has an origin."""
        origin = self.second.origin or self.first.origin
        return None if origin is None else origin.batch_slice


@dataclass(eq=False)
class Selection:
    """Those items of a comparison or of pairs that went into a tensor, as after ``loss[mask]``.

    Attributes:
        taken_from: it is set to None once the items are recorded as trained on or as scored. So
            they count once, and a loss that the script keeps for a plot keeps nothing alive.
        offset: the tensor's rows from this one on are the ``length`` items, in order. It is None
            if rows and items no longer correspond, as after a sum.
        rows: which rows of ``taken_from`` they are, or None for all.
        entries: which of its labels they are, if a mask with the labels' shape picked them.
        is_positive: for pairs, whether the script labels each as an edge, if that was seen.
        is_uncertain: whether some of the items may have been dropped in a way that was not seen.
    """

    taken_from: LabelComparison | NodePairs | None
    length: int
    offset: int | None = 0
    rows: Array | None = None
    entries: Array | None = None
    is_positive: Array | None = None
    is_uncertain: bool = False
    _without_offset: "Selection | None" = field(default=None, init=False)

    @property
    def is_everything(self) -> bool:
        return self.rows is None and self.entries is None

    @property
    def is_recorded(self) -> bool:
        """Whether the items have been recorded as trained on or as scored, and so are used up."""
        return self.taken_from is None

    def take_items(self) -> LabelComparison | NodePairs | None:
        """What the items were taken from, for recording them. Any later call returns None."""
        items, self.taken_from = self.taken_from, None
        return items

    def picked(self, positions: Array) -> "Selection":
        """What is left of it in ``tensor[positions]``."""
        if self.offset is None:
            return replace(self, is_uncertain=True)
        kept = positions - self.offset
        kept = kept[(kept >= 0) & (kept < self.length)]
        return replace(
            self,
            length=len(kept),
            offset=0 if len(kept) == len(positions) else None,
            rows=kept if self.rows is None else self.rows[kept],
            is_positive=None if self.is_positive is None else self.is_positive[kept],
        )

    def without_offset(self) -> "Selection":
        """The same items after a sum. The copy is cached, so two sums count the items once."""
        if self.offset is None:
            return self
        if self._without_offset is None:
            self._without_offset = replace(self, offset=None)
        return self._without_offset

    def mark_positives(self, is_positive: Array) -> None:
        self.is_positive = is_positive
        self._without_offset = None  # That copy was made without them.


class ScoreMatrix(NamedTuple):
    """Says that a tensor is like ``z[users] @ z.T``: each entry scores one pair of nodes."""

    rows: int
    columns: int
    row_gather: Gather | None
    column_gather: Gather | None

    @classmethod
    def placeholder(cls, columns: int, column_gather: Gather | None) -> "ScoreMatrix":
        """For ``z[items].T``, which is no score matrix yet, but knows the columns of one."""
        return cls(rows=0, columns=columns, row_gather=None, column_gather=column_gather)

    @property
    def is_placeholder(self) -> bool:
        return self.rows == 0


class JoinedOutput(NamedTuple):
    """One piece of ``cat([model(batch) for batch in loader])``, which has ``length`` rows."""

    history: "History"
    length: int


class History(NamedTuple):
    """How a tensor was computed.

    Attributes:
        is_learned: whether a weight went into it.
        is_weight: whether nothing but weights went into it.
        run_number: the latest training run that trained one of those weights. Each new model of
            the script, as for a fold or a seed, starts a training run.
        step: how many backward passes had run when a weight last went into it.
        features: the data that the model began from.
        inputs: all data that went through a layer or through message passing on the way.
        possible_inputs: data that went in since the last layer. It may be the labels of a loss, so
            it becomes an input only if a layer follows.
        edges: the edges that carried messages on the way.
        pooling: the scatter on the way that is likeliest to have pooled nodes into graphs.
        train_mode_op: dropout or a batch norm on the way that ran in training mode.
        has_eval_mode_op: whether one ran in evaluation mode.
        gathers: how its rows were picked out of other tensors.
        joined_outputs: if it is a ``cat`` of the model's outputs, those outputs.
        selections: the labelled items and the pairs that went into it.
        last_op: the function that gave its values, where that matters, such as a softmax.
        forward_pass: the call of the model that gave it, if that had gradients on.
    """

    is_learned: bool = False
    is_weight: bool = False
    run_number: int = UNTRAINED
    step: int = 0
    features: tuple[Features, ...] = ()
    inputs: tuple[Origin, ...] = ()
    possible_inputs: tuple[Origin, ...] = ()
    edges: tuple[Edges, ...] = ()
    pooling: Pooling | None = None
    train_mode_op: TrainModeOp | None = None
    has_eval_mode_op: bool = False
    gathers: tuple[Gather, ...] = ()
    joined_outputs: tuple[JoinedOutput, ...] = ()
    selections: tuple[Selection, ...] = ()
    score_matrix: ScoreMatrix | None = None
    last_op: LastOp = LastOp.OTHER
    forward_pass: ForwardPass | None = None

    @property
    def is_differentiable(self) -> bool:
        return self.forward_pass is not None

    @property
    def node_gather(self) -> Gather | None:
        """The gather that is likeliest to say which node each row is."""
        if not self.gathers:
            return None
        return max(self.gathers, key=lambda each: (each.after_messages, each.size))

    def without_selections(self) -> "History":
        """What a comparison or pairs keep of it, since selections would keep older ones alive."""
        return self._replace(selections=())

    def without_row_tracking(self) -> "History":
        """The history of a result, such as a sum, whose rows are not this tensor's rows."""
        if not self.gathers and not self.selections:
            return self
        selections = tuple(each.without_offset() for each in self.selections)
        return self._replace(gathers=(), selections=selections)

    def after_layer(self) -> "History":
        """The history after a layer, which shows that all so far was inside the model.

        So the pending data were inputs, and a difference such as ``h - x`` was not a loss.
        """
        if not self.possible_inputs and not self.selections and self.score_matrix is None:
            return self
        selections = tuple(
            each
            for each in self.selections
            if not isinstance(each.taken_from, LabelComparison) or each.taken_from.is_torch_loss
        )
        inputs = without_repeats(self.inputs, self.possible_inputs)
        return self._replace(
            inputs=inputs, possible_inputs=(), selections=selections, score_matrix=None
        )


NO_HISTORY = History()


def without_repeats(first: tuple[Any, ...], second: Sequence[Any]) -> tuple[Any, ...]:
    """The members of both, each once, and at most the last ``_MOST_KEPT`` of them."""
    if not second or first is second:
        return first
    return tuple(dict.fromkeys((*first, *second)))[-_MOST_KEPT:]


def merged(first: History, second: History) -> History:
    """The history of a result of two tensors. Each history must already fit the result's rows."""
    if first is second:
        return first
    selections = first.selections
    if second.selections:
        both = dict.fromkeys((*selections, *second.selections))
        selections = tuple(each for each in both if not each.is_recorded)
    run_number = max(first.run_number, second.run_number)
    gathers = without_repeats(first.gathers, second.gathers)
    score_matrix = first.score_matrix or second.score_matrix

    if first.is_learned and second.is_learned and first.step != second.step:
        # State from an earlier step, such as a memory, says nothing of how this call runs.
        older, newer = sorted((first, second), key=lambda history: history.step)
        if not older.is_weight:
            return newer._replace(
                is_weight=False,
                run_number=run_number,
                edges=newer.edges or older.edges,  # A head may score embeddings made earlier.
                gathers=gathers,
                selections=selections,
                score_matrix=score_matrix,
                last_op=LastOp.OTHER,
            )
    return History(
        is_learned=first.is_learned or second.is_learned,
        is_weight=first.is_weight and second.is_weight,
        run_number=run_number,
        step=max(first.step, second.step),
        features=without_repeats(first.features, second.features),
        inputs=without_repeats(first.inputs, second.inputs),
        possible_inputs=without_repeats(first.possible_inputs, second.possible_inputs),
        edges=without_repeats(first.edges, second.edges),
        pooling=coarser(first.pooling, second.pooling),
        train_mode_op=first.train_mode_op or second.train_mode_op,
        has_eval_mode_op=first.has_eval_mode_op or second.has_eval_mode_op,
        gathers=gathers,
        joined_outputs=first.joined_outputs or second.joined_outputs,
        selections=selections,
        score_matrix=score_matrix,
        forward_pass=first.forward_pass or second.forward_pass,
    )


def coarser(first: Pooling | None, second: Pooling | None) -> Pooling | None:
    """The scatter with fewer rows in its result, since a batch has fewer graphs than nodes."""
    if first is None or second is None:
        return first or second
    return second if second.graph_count < first.graph_count else first
