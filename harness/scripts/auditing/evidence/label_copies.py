"""Finds arrays of labels that have the same values, as when a data set is loaded twice.

This shows an overlap even if the two loadings prepare their features in different ways.

Each array of the script's that labels are taken from is a ``SourceArray``, and has a number. The id
of a label is made of that number and of its position in the array.
"""

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, checksum
from gnncheck.scripts.auditing.tracking.history import LabelComparison
from gnncheck.scripts.auditing.tracking.origins import ids_at, positions_of, source_numbers_of

#: Shorter arrays may be equal by chance.
_SHORTEST = 32
#: Each array is hashed in full, so only this many are looked at.
_MOST_ARRAYS = 32


class LabelCopies:
    """Maps each array to the first with its values, so that a copy cannot hide a leak."""

    def __init__(self) -> None:
        self._first_with_checksum: dict[tuple[int, ...], int] = {}
        #: For the number of each array, that of the first array with its values.
        self._originals: dict[int, int] = {}

    def add_arrays_of(self, comparison: LabelComparison) -> None:
        """Record the arrays that the labels of this comparison with predictions came from."""
        if comparison.labels is None or len(self._originals) >= _MOST_ARRAYS:
            return
        for source in comparison.labels.sources:
            tensor = source.tensor()
            # Only an array that is larger than these labels can hold other labels as well.
            is_larger = source.length > max(comparison.length, _SHORTEST)
            if is_larger and tensor is not None and source.number not in self._originals:
                self._originals[source.number] = self._first_like(as_array(tensor), source.number)

    def _first_like(self, labels: Array, number: int) -> int:
        """The number of the first array with these labels, which may be this array's own."""
        if _are_sorted_or_in_turn(labels.ravel()):  # Any two balanced sets may have such labels.
            return number
        return self._first_with_checksum.setdefault(checksum(labels), number)

    def as_originals(self, label_ids: Array) -> Array:
        """The ids that these labels have in the first array with the same values."""
        renumbered = label_ids.copy()
        for number, original in self._originals.items():
            is_in_array = source_numbers_of(label_ids) == number
            renumbered[is_in_array] = ids_at(original, positions_of(label_ids[is_in_array]))
        return renumbered


def _are_sorted_or_in_turn(labels: Array) -> bool:
    """Whether they are like ``[0, 0, 1, 1, 2, 2]`` or like ``[0, 1, 2, 0, 1, 2]``."""
    classes = len(np.unique(labels))
    are_in_turn = classes < len(labels) and np.array_equal(labels[classes:], labels[:-classes])
    return are_in_turn or np.array_equal(labels, np.sort(labels))
