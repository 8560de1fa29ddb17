"""Finds arrays of labels that have the same values, as when a data set is loaded twice.

Each array of the script's that labels are picked out of is a *root*, and has a number. A label is
known by an id: its root's number, shifted by ``ROOT_SHIFT``, plus its place in the root.
"""

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import Meeting, as_array, digest
from gnncheck.scripts.auditing.following.lineage import ROOT_SHIFT

#: Shorter arrays may be equal by chance.
_SHORTEST = 32
#: Each array is hashed in full, so only so many are looked at.
_MOST_ARRAYS = 32


class Twins:
    """Maps each array to the first with its values, so that a copy cannot hide a leak."""

    def __init__(self) -> None:
        self._first_with: dict[tuple[int, ...], int] = {}
        #: For the number of each root, that of the first root with its values.
        self._original: dict[int, int] = {}

    def look_at(self, meeting: Meeting) -> None:
        """Record the arrays that the labels of this comparison with predictions came from."""
        if meeting.labels is None or len(self._original) >= _MOST_ARRAYS:
            return
        for root in meeting.labels.roots:
            array = root.array()
            # Only an array that is larger than these labels can hold other labels as well.
            is_larger = root.length > max(meeting.length, _SHORTEST)
            if is_larger and array is not None and root.number not in self._original:
                first = self._first_with.setdefault(digest(as_array(array)), root.number)
                self._original[root.number] = first

    def as_originals(self, label_ids: Array) -> Array:
        """The ids that these labels have in the first array with the same values."""
        renumbered = label_ids.copy()
        for root, original in self._original.items():
            renumbered[label_ids >> ROOT_SHIFT == root] += (original - root) << ROOT_SHIFT
        return renumbered
