"""Keeps the labels that one model was trained on.

    F.cross_entropy(out[train_idx], y[train_idx]).backward()

That loss is a ``LabelComparison``, and a ``Selection`` says which of its rows reached the backward
pass. A ``LabelBatch`` has the integer ids of those labels, which say where they lie in ``y``.
Labels are *lost* if the script makes a new array of them for each batch, since their ids then say
nothing.

A ``CallSite`` is a line with its callers, and a *step* is one backward pass.
"""

import torch

from gnncheck.scripts.auditing.evidence.fingerprints import Fingerprints
from gnncheck.scripts.auditing.evidence.id_sets import TrainedEntries, TrainedIds
from gnncheck.scripts.auditing.evidence.label_batches import (
    LabelBatch,
    array_types,
    selected_fingerprints,
)
from gnncheck.scripts.auditing.evidence.trained_fingerprints import TrainedFingerprints
from gnncheck.scripts.auditing.tracking.arrays import checksum
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    LabelComparison,
    Selection,
)


class TrainedLabels:
    """The labels that reached a backward pass. They are known in several ways, as any may fail.

    Attributes:
        sites: the lines of the losses.
        labels: their entries in the script's arrays of labels.
        nodes: the rows of their nodes in the script's array of features.
        graphs: the ids of the graphs that the loaders of training offered.
        loader_sizes, dataset_ids: the sizes of those loaders, and the data sets that they split.
        fingerprints: the hashes of their items' inputs.
        has_real_labels: whether any were the data set's, and not made up for a contrastive loss.
        is_uncertain: whether some may have been left out of the loss in a way that was not seen.
    """

    def __init__(self) -> None:
        self.sites: dict[CallSite, None] = {}
        self.labels, self.nodes = TrainedEntries(), TrainedEntries()
        self.graphs = TrainedIds()
        self.loader_sizes: set[int] = set()
        self.dataset_ids: set[int] = set()
        self.fingerprints = TrainedFingerprints()
        self.has_real_labels = self.is_uncertain = False
        self._array_types: set[tuple[torch.dtype, int]] = set()
        self._highest_class = 0

    def add(
        self, batch: LabelBatch, selection: Selection, comparison: LabelComparison, step: int
    ) -> None:
        """Record the batch, which was made of the selected rows of the comparison."""
        self.sites[batch.site] = None
        self.is_uncertain |= batch.is_uncertain
        loader, graphs = batch.loader, batch.graph_ids_of_loader
        # `batch.loader` is merely the loader that the script iterated most recently. If that loader
        # was scored, it is a validation loader, and this training batch did not come from it.
        if loader is not None and graphs is not None and not loader.was_scored:
            self.graphs.add(graphs, step)
            self.loader_sizes.add(len(graphs))
            if loader.dataset_id is not None:
                self.dataset_ids.add(loader.dataset_id)
        if comparison.has_artificial_labels:
            # They seem made up, as `arange(n)` is. In case they are real labels in sorted order,
            # their ids are kept. With `site=None`, they are not marked as lost if their array is
            # freed, as made-up labels soon are.
            self.labels.add(batch.labels, step, site=None)
            return
        self.has_real_labels = True
        self.labels.add(batch.labels, step, batch.site)
        self.nodes.add(batch.nodes, step, batch.site)
        if comparison.labels is not None:
            self._array_types |= array_types(comparison.labels)
        self._highest_class = max(self._highest_class, comparison.highest_class or 0)

        # A batch that comes again need not be hashed again. Its nodes identify it better than its
        # labels do, since the labels may be made anew each time.
        key = checksum(batch.nodes.ids) if batch.nodes else batch.key
        if self.fingerprints.needs(key):
            self._add_fingerprints(batch, selected_fingerprints(selection, comparison), step)

    def _add_fingerprints(
        self, batch: LabelBatch, fingerprints: Fingerprints | None, step: int
    ) -> None:
        if fingerprints is None:
            self.fingerprints.add_missing(batch.length)
            return
        label_count = len(batch.labels.ids) if batch.labels else 0
        loader_size = batch.loader.size if batch.loader and not batch.loader.was_scored else None
        sets = self.fingerprints.sets_for(fingerprints)
        sets.add(fingerprints, step, label_count, loader_size or 0)

    def could_be_labels(self, comparison: LabelComparison) -> bool:
        """Whether predictions were compared with labels, judging by the labels of training.

        ``predictions == y`` is a score. ``predictions * mask`` and ``predictions - index`` are not.
        """
        if comparison.labels is None:  # The labels stayed in NumPy, so nothing speaks against them.
            return True
        if comparison.is_torch_loss or comparison.is_of_pairs:  # These are scores in any case.
            return True
        if not self._array_types:  # Training has had no labels to judge by.
            return not comparison.labels.is_mask
        # A test set may have a few classes that training lacked, but an index goes far higher.
        highest_plausible = 2 * (self._highest_class + 1)
        is_index = self._highest_class > 0 and (comparison.highest_class or 0) > highest_plausible
        has_same_type = not array_types(comparison.labels).isdisjoint(self._array_types)
        return (has_same_type or self.labels.is_lost) and not is_index
