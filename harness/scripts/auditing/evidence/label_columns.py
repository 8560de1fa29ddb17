"""Finds columns of the node features that give the scored labels away, by comparing values.

    x = torch.from_numpy(np.hstack([features, np.eye(classes)[y]]))

An audit traces labels through torch's own calls. This catches those that were put among the
features where it cannot see, such as in NumPy or in a file.
"""

import numpy as np
import torch

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import Entries
from gnncheck.scripts.auditing.tracking.arrays import as_array
from gnncheck.scripts.auditing.tracking.history import LabelComparison, Selection
from gnncheck.scripts.auditing.tracking.origins import positions_of

#: With fewer nodes than this, a column could agree with the labels by chance.
_FEWEST_NODES = 40
#: The same holds with fewer nodes than this in each class.
_FEWEST_IN_A_CLASS = 4
#: To save time, only this many nodes are compared.
_MOST_NODES = 500


def label_columns(nodes: Entries, selection: Selection, comparison: LabelComparison) -> list[int]:
    """The columns of the features that are the labels of these nodes, or a one-hot code of them.

    Args:
        nodes: the scored nodes, as rows of one array of features.
        selection: which rows of the comparison were scored.
        comparison: the call that compared predictions with labels. Its history has the ``inputs``
            that the model was given.
    """
    sources, values = nodes.live_sources(), comparison.label_values
    if not sources or values is None:
        return []
    has_one_label_for_each_node = (
        values.numel() == comparison.length and len(nodes.ids) == selection.length
    )
    if not has_one_label_for_each_node or len(nodes.ids) < _FEWEST_NODES:
        return []
    labels = as_array(values).ravel()
    if selection.rows is not None:
        labels = labels[selection.rows]
    labels, rows = labels[:_MOST_NODES], torch.from_numpy(positions_of(nodes.ids[:_MOST_NODES]))

    node_count = sources[0].length
    # Search every array of the script's that went into the model in full, at any layer.
    features = [each.origin for each in comparison.history.features if each.origin]
    for origin in (*features, *comparison.history.inputs):
        for table in origin.whole_sources():
            has_row_for_each_node = table.dim() == 2 and len(table) == node_count
            if has_row_for_each_node and (columns := _columns(as_array(table[rows]), labels)):
                return columns
    return []


def _columns(features: Array, labels: Array) -> list[int]:
    """The columns that equal the labels, or else one column for each class that marks just it."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(labels) - counts.max() < _FEWEST_IN_A_CLASS:  # The labels are nearly all alike.
        return []
    copies = np.flatnonzero((features == labels[:, None]).all(0))
    if len(copies) or len(classes) * _FEWEST_IN_A_CLASS > len(labels):
        return [int(each) for each in copies]
    # Rows are often normalised, so only whether an entry is zero counts.
    is_set = features != 0
    codes = [np.flatnonzero((is_set == (labels == each)[:, None]).all(0)) for each in classes]
    return [int(each[0]) for each in codes] if all(map(len, codes)) else []
