"""Lists the ways to describe a student's layer by just as many numbers as the solution has.

Weights are paired number by number, so both layers need equally many. An *entry* is one number of a
parameter, and the *unknowns* are the numbers that get paired. In the simplest case, each entry is
an unknown. But a correct layer can have more entries than the solution, or other ones:

- Some entries have no effect, as in a submodule that is never called. Those are left out.
- The student has ``lin_l`` and ``lin_r`` where the solution uses one ``lin`` twice. Then the two
  matrices must share their values.
- The student scores attention as ``x · u``, and the solution as ``(x W) · a``. Then ``u`` must be
  the product ``W a``.

Each choice of unknowns is a *parametrisation*. Biases are paired in a later step, so no
parametrisation counts them.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice

from gnncheck.compare.optional_weights import without_optional as without_biases
from gnncheck.compare.side import CannotRun, Side
from gnncheck.compare.unknowns import Unknowns
from gnncheck.grading.matching.reparametrising import with_factored_attention as factored_sides
from gnncheck.grading.matching.reparametrising import with_shared_matrices

#: At most this many choices of matrices that share their values are tried.
_MOST_WAYS_TO_SHARE = 24
#: At most this many choices of the matrix ``W`` and the vectors ``u`` are tried.
_MOST_WAYS_TO_FACTOR = 4
#: The search for entries that have an effect stops after this many calls that find no further one.
_QUICK_PATIENCE = 2
#: The same limit for the second search, which is made if some entry seems to have no effect.
_THOROUGH_PATIENCE = 12


def unknowns_in_use(side: Side, biases: Collection[str]) -> Unknowns:
    """Run the layer to find the entries that have an effect. The result includes the biases.

    A few calls can show that every entry has an effect, but not that some entry has none. So if any
    entry outside the ``biases`` seems unused, more calls are made.
    """
    unknowns = Unknowns.of(side, _QUICK_PATIENCE)
    every_entry = Unknowns.every_entry(side)
    if len(without_biases(unknowns, biases)) < len(without_biases(every_entry, biases)):
        return Unknowns.of(side, _THOROUGH_PATIENCE)
    return unknowns


class Parametrisations:
    """The ways to choose the unknowns of one layer, which ``side`` runs.

    Attributes:
        every_entry: each entry outside the biases is an unknown.
    """

    def __init__(self, side: Side, biases: Collection[str]) -> None:
        self.side = side
        self._biases = biases
        self.every_entry = self._every_entry_of(side)

    @cached_property
    def entries_in_use(self) -> Unknowns:
        """Entries with no effect are left out. Those that matter only as a sum count as one."""
        return self._entries_in_use_of(self.side)

    @cached_property
    def with_factored_attention(self) -> list[Unknowns]:
        """For each way to read the layer's score vectors ``u`` as ``W a``, the unknowns."""
        sides = islice(factored_sides(self.side, self._biases), _MOST_WAYS_TO_FACTOR)
        return [self._every_entry_of(side) for side in sides]

    def of_size(self, count: int) -> Iterator[Unknowns]:
        """The parametrisations with ``count`` unknowns. Those that need no call come first."""
        if len(self.every_entry) == count:
            yield self.every_entry
        for side in _shared_down_to(count, self.every_entry):
            yield self._every_entry_of(side)
        yield from (each for each in self.with_factored_attention if len(each) == count)

        if len(self.every_entry) <= count:  # Leaving out entries could only give too few.
            return
        has_unused_entries = len(self.entries_in_use) < len(self.every_entry)
        if not has_unused_entries:
            return
        if len(self.entries_in_use) == count:
            yield self.entries_in_use
        for side in _shared_down_to(count, self.entries_in_use):
            unknowns = self._entries_in_use_of(side)
            if len(unknowns) == count:
                yield unknowns

    def _every_entry_of(self, side: Side) -> Unknowns:
        return without_biases(Unknowns.every_entry(side), self._biases)

    def _entries_in_use_of(self, side: Side) -> Unknowns:
        try:
            return without_biases(unknowns_in_use(side, self._biases), self._biases)
        except CannotRun:
            return self._every_entry_of(side)


def _shared_down_to(count: int, unknowns: Unknowns) -> Iterator[Side]:
    """The layer with some matrices shared, in each way that leaves ``count`` of these unknowns."""
    surplus = len(unknowns) - count
    if surplus > 0:
        yield from islice(with_shared_matrices(unknowns, surplus), _MOST_WAYS_TO_SHARE)
