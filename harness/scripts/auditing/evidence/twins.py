"""Finds arrays of labels that have the same values, as when a data set is loaded twice."""

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import Meeting, as_array, digest
from gnncheck.scripts.auditing.following.lineage import ROOT_SHIFT

#: Shorter arrays may be equal by chance.
_SHORTEST = 32
_MOST_ARRAYS = 32


class Twins:
    def __init__(self) -> None:
        self._first_with: dict[tuple[int, ...], int] = {}
        #: For the number of each root, that of the first root with its values.
        self._original: dict[int, int] = {}

    def look_at(self, meeting: Meeting) -> None:
        """Only an array that the labels were picked out of can hold other labels as well."""
        if meeting.labels is None or len(self._original) >= _MOST_ARRAYS:
            return
        for root in meeting.labels.roots:
            array = root.array()
            is_larger = root.length > max(meeting.length, _SHORTEST)
            if is_larger and array is not None and root.number not in self._original:
                first = self._first_with.setdefault(digest(as_array(array)), root.number)
                self._original[root.number] = first

    def as_originals(self, labels: Array) -> Array:
        """The numbers that these labels have in the first array with the same values."""
        renumbered = labels.copy()
        for root, original in self._original.items():
            renumbered[labels >> ROOT_SHIFT == root] += (original - root) << ROOT_SHIFT
        return renumbered
