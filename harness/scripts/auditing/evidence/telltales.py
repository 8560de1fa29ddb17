"""Finds labels among the features by their values, if they were put there outside torch."""

import numpy as np
import torch

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.readings import LabelReading
from gnncheck.scripts.auditing.following.flows import Meeting, Track, as_array
from gnncheck.scripts.auditing.following.lineage import ROOT_SHIFT, Root

#: With fewer nodes than this, or than so many for each class, a column could agree by chance.
_FEWEST, _FEWEST_FOR_A_CLASS = 40, 4
_MOST_NODES = 500


def telltale_columns(reading: LabelReading, track: Track, meeting: Meeting) -> list[int]:
    """The columns of the features that are these nodes' labels, or a one-hot code of them.

    ``reading`` says which nodes were scored. ``meeting`` is the comparison of predictions with
    labels, and ``track`` says which of its rows were kept.
    """
    nodes, values = reading.nodes, meeting.values
    features_root = nodes.roots[0]() if nodes and nodes.roots else None
    if nodes is None or not isinstance(features_root, Root) or values is None:
        return []
    if values.numel() != meeting.length or len(nodes.numbers) != track.length:
        return []
    labels = as_array(values).ravel()
    labels = (labels if track.rows is None else labels[track.rows])[:_MOST_NODES]
    # The low bits of a node's number are its row in the features.
    rows = torch.from_numpy(nodes.numbers[:_MOST_NODES] & ((1 << ROOT_SHIFT) - 1))
    if len(labels) < _FEWEST:
        return []
    for lineage in meeting.flow.inputs:
        for array in lineage.whole_arrays():
            is_features = array.dim() == 2 and len(array) == features_root.length
            if is_features and (columns := _columns_that_tell(as_array(array[rows]), labels)):
                return columns
    return []


def _columns_that_tell(features: Array, labels: Array) -> list[int]:
    """The columns that equal the labels, or else one column for each class that marks just it."""
    classes, counts = np.unique(labels, return_counts=True)
    if len(labels) - counts.max() < _FEWEST_FOR_A_CLASS:  # They are nearly all alike.
        return []
    copies = np.flatnonzero((features == labels[:, None]).all(0))
    if len(copies) or len(classes) * _FEWEST_FOR_A_CLASS > len(labels):
        return [int(each) for each in copies]
    # Rows are often normalised, so only whether an entry is zero counts.
    is_set = features != 0
    codes = [np.flatnonzero((is_set == (labels == each)[:, None]).all(0)) for each in classes]
    return [int(each[0]) for each in codes] if all(map(len, codes)) else []
