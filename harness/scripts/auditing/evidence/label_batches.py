"""Records which labels one call trained on or scored, as a *batch* of plain integer ids.

    F.cross_entropy(out[train_idx], y[train_idx])

That call is a ``LabelComparison``. A ``Selection`` says which of its rows went on to the backward
pass or the score, as all do here. With several labels in each row, a selection may list single
``entries`` instead. The ``History`` of the predictions says how they were computed.

The items are identified in up to three ways, since any may fail. A label has the id of its entry
in ``y``, and a node has the id of its row in ``x``. If those arrays are made anew, as from NumPy,
an item still has a hash of its inputs, which is its *fingerprint*.

A tensor of labels or features has an ``Origin``, which gives the id of each of its entries. The
origin's ``sources`` are the script's own arrays that those entries are in, such as ``y``. A history
has a *gather* for each index that picked the predictions' rows, such as ``train_idx``.
"""

from dataclasses import dataclass, field

import numpy as np
import torch

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.fingerprints import Fingerprints, fingerprints_of
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, Entries, are_in
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    ForwardPass,
    History,
    LabelComparison,
    LoaderPass,
    Selection,
    TrainModeOp,
)
from gnncheck.scripts.auditing.tracking.origins import (
    NO_ID,
    BatchSlice,
    Origin,
    SourceArray,
    ids_at,
)

#: The ``function`` of a comparison that is made after the predictions have left torch.
OUTSIDE_TORCH = "outside torch"


@dataclass(kw_only=True)
class Batch:
    """What a batch of labels has in common with a batch of pairs of nodes in link prediction.

    Attributes:
        function: the name of the torch function that compared them, "pairs" or ``OUTSIDE_TORCH``.
        length: how many rows it had, before any were masked.
        first_layer_node_counts: from how many nodes the first layer sent messages, and to how many.
            These differ from one mini-batch to the next.
        train_mode_op: the dropout or batch statistics that were on, if any.
        is_uncertain: whether some of its items may have been dropped in a way that was not seen.
        forward_pass: the model's call, if that had gradients on. It knows if it was trained on.
        key: equal for two batches of the same items in the same order.
        metric: the name of the function of scikit-learn's that was given them, if it was seen.
        batch_slice: where the items lie in a longer list, if they were sliced from one.
        weights_version: how many times weights had been trained or loaded when it was scored.
    """

    site: CallSite
    function: str
    length: int
    first_layer_node_counts: tuple[int, int] | None
    train_mode_op: TrainModeOp | None
    is_uncertain: bool
    forward_pass: ForwardPass | None
    key: tuple[int, ...]
    metric: str = ""
    loader: LoaderPass | None = None
    batch_slice: BatchSlice | None = None
    weights_version: int = 0


@dataclass(kw_only=True)
class LabelBatch(Batch):
    """A batch of labels.

    Attributes:
        is_whole_output: whether no rows of the model's output were left out.
        is_of_pairs: whether the labels are those of pairs of nodes, such as ratings.
        among_inputs: the ids of those labels that the predictions were also computed from.
    """

    labels: Entries | None
    nodes: Entries | None
    is_whole_output: bool
    is_of_pairs: bool
    fingerprints: Fingerprints | None = None
    among_inputs: Array = field(default_factory=lambda: NO_IDS)

    @property
    def graph_ids_of_loader(self) -> Array | None:
        """The ids of all the graphs that its loader offers, if the labels are those of graphs.

        Labels of nodes would outnumber the graphs. So the labels are taken for those of graphs if
        their number is at most the batch size, or equals the size of the loader's data set.
        """
        loader = self.loader
        if loader is None or not self.is_whole_output or self.is_of_pairs:
            return None
        is_one_batch = self.length <= (loader.batch_size or 0)
        is_all_batches = self.length == loader.size
        return loader.graph_ids if is_one_batch or is_all_batches else None


def label_batch(selection: Selection, comparison: LabelComparison) -> LabelBatch:
    """The batch of the selected labels, without its fingerprints, which take more time."""
    history = comparison.history
    labels = None
    if comparison.labels is not None:
        ids = _selected_label_ids(selection, comparison, comparison.labels)
        labels = Entries.of(ids, comparison.labels.sources)
    nodes = None if comparison.is_of_pairs else _node_entries(selection, comparison)
    known = labels or nodes
    # A gather after message passing picks rows of the output, and one before it picks inputs.
    picks_from_output = any(each.after_messages for each in history.gathers)
    return LabelBatch(
        site=comparison.site,
        function=comparison.function,
        length=comparison.length,
        first_layer_node_counts=history.edges[0].sizes if history.edges else None,
        train_mode_op=history.train_mode_op,
        is_uncertain=selection.is_uncertain,
        forward_pass=history.forward_pass,
        key=checksum(NO_IDS if known is None else known.ids),
        loader=comparison.loader,
        labels=labels,
        nodes=nodes,
        is_whole_output=selection.rows is None and not picks_from_output,
        is_of_pairs=comparison.is_of_pairs,
    )


def _selected_label_ids(selection: Selection, comparison: LabelComparison, labels: Origin) -> Array:
    """The ids of the selected labels, flat, with ``NO_ID`` for any that the loss ignores."""
    ids = labels.ids().numpy()
    if comparison.ignored is not None:
        ids = np.where(comparison.ignored, NO_ID, ids)
    if selection.entries is not None:
        ids = ids.ravel()[selection.entries]
    elif selection.rows is not None:
        ids = ids.reshape(comparison.length, -1)[selection.rows]
    return ids.ravel()


def _used_rows(selection: Selection, comparison: LabelComparison) -> Array | None:
    """The selected rows that the loss does not ignore. None if a mask hid parts of rows."""
    is_score_masked = selection.entries is not None  # As in `losses[~y.isnan()]`, for a 2-D `y`.
    are_labels_masked = comparison.labels and comparison.labels.hides_entries  # As in `y * mask`.
    if is_score_masked or are_labels_masked:
        return None
    rows = np.arange(comparison.length) if selection.rows is None else selection.rows
    if comparison.ignored is not None:
        is_ignored = np.asarray(comparison.ignored.reshape(comparison.length, -1).all(1))
        rows = rows[~is_ignored[rows]]
    return rows


def _node_entries(selection: Selection, comparison: LabelComparison) -> Entries | None:
    """The ids of the predictions' nodes, as rows of the whole graph's features."""
    history, used = comparison.history, _used_rows(selection, comparison)
    nodes, node_count = np.arange(comparison.length), comparison.length
    if history.node_gather is not None:
        nodes, node_count = history.node_gather.in_whole_graph()
    elif history.edges and not any(node_count in edges.sizes for edges in history.edges):
        return None  # Each row is a graph.
    features = _array_of_node_features(history, node_count)
    if used is None or features is None or len(nodes) != comparison.length:
        return None
    return Entries.of(ids_at(features.number, nodes[used]), [features])


def _array_of_node_features(history: History, node_count: int) -> SourceArray | None:
    """The first array that the model was given with a row for each node."""
    for origin in (*(each.origin for each in history.features), *history.inputs):
        if origin is None or origin.joins_rows:  # A batch of graphs numbers its nodes anew.
            continue
        if len(origin.sources) == 1:
            [source] = origin.sources
            if source.length == node_count:
                return source
    return None


def selected_fingerprints(selection: Selection, comparison: LabelComparison) -> Fingerprints | None:
    """The fingerprints of the selected items, or None if they are not known."""
    of_all_rows = fingerprints_of(comparison.history, comparison.length)
    if of_all_rows is None:
        return None
    # Fingerprints `are_exact` if they were matched one to one with the rows of the predictions. If
    # those rows are pairs, there happened to be as many pairs as nodes, and each pair was mistaken
    # for a node. Other fingerprints only say which graphs the batch had, as is true of pairs too.
    if comparison.is_of_pairs and of_all_rows.are_exact:
        return None
    used = _used_rows(selection, comparison)
    if used is None and comparison.labels is not None:  # Take the rows that keep some label.
        all_ids = comparison.labels.ids().numpy().reshape(comparison.length, -1)
        is_used = np.isin(all_ids, _selected_label_ids(selection, comparison, comparison.labels))
        used = np.flatnonzero((is_used & (all_ids != NO_ID)).any(1))
    return None if used is None else of_all_rows.picked(used)


def labels_among_inputs(label_ids: Array, labels: Origin, inputs: tuple[Origin, ...]) -> Array:
    """Those of the ids, of labels with this origin, that are also entries of a model's inputs."""
    are_measurements = all(source.dtype.is_floating_point for source in labels.sources)
    found = []
    for each in inputs:
        ids = each.ids_from(labels.sources)
        # An input that is mostly from the targets' own array is being reconstructed or forecast.
        is_the_signal_itself = are_measurements and 2 * len(ids) > each.shape.numel()
        if len(ids) and not is_the_signal_itself:
            found.append(ids)
    if not found:
        return NO_IDS
    return label_ids[are_in(label_ids, np.sort(np.concatenate(found)))]


def array_types(labels: Origin) -> set[tuple[torch.dtype, int]]:
    """The dtype and the number of axes of each array that the labels came from."""
    return {(source.dtype, source.axes) for source in labels.sources}
