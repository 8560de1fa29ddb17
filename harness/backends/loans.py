"""Bounds the memory that the copies of one model take."""

import gc
from typing import Protocol
from weakref import WeakKeyDictionary

#: Older copies are dropped once all of them would take more than this.
_MOST_BYTES = 2**29


class Borrower(Protocol):
    def give_back(self) -> None:
        """Drop the copy. It can be made again when it is next needed."""


class Loans:
    """Who holds a copy, and of how many bytes."""

    def __init__(self) -> None:
        self._held = WeakKeyDictionary[Borrower, int]()

    def add(self, borrower: Borrower, nbytes: int) -> None:
        self._held[borrower] = nbytes

    def forget(self, borrower: Borrower) -> None:
        self._held.pop(borrower, None)

    def make_room(self, nbytes: int) -> None:
        """For one more copy, which may be in float64. The oldest go first."""
        is_large = 16 * nbytes > _MOST_BYTES
        for borrower in list(self._held):
            if sum(self._held.values()) + 2 * nbytes > _MOST_BYTES:
                del self._held[borrower]
                borrower.give_back()
        if is_large:  # Modules refer to themselves, so dropping one does not free it.
            gc.collect()
