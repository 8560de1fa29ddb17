"""Says of each entry of a tensor which entry of which term it holds, and for which nodes.

All three go into one integer, the entry's *code*. An operation that only moves entries, from a
transpose to a gather along the edges, is then read by running it on the codes.

From the highest bits down, a code holds the ``EntryNumbering``'s number for the term's entry, then
i + 1,
then j + 1.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Scope, Term
from gnncheck.reference.graphs.graph import Array

#: In place of a node, for an entry that belongs to none.
NO_NODE = -1
_NODE_BITS = 12
_NODE_MASK = 2**_NODE_BITS - 1


class CodedArray(NamedTuple):
    """A tensor that has been read. Both arrays have its shape."""

    codes: Array
    values: Array

    def reshape(self, shape: tuple[int, ...]) -> "CodedArray":
        return CodedArray(self.codes.reshape(shape), self.values.reshape(shape))


class RowNodes(NamedTuple):
    """The nodes that a tensor's rows belong to.

    Both arrays have as many axes as the tensor, with size 1 on those that count features.
    """

    i: Array
    j: Array
    scope: Scope


def entry_ids_of(codes: Array) -> Array:
    return np.asarray(codes >> 2 * _NODE_BITS)


def packed_nodes_of(codes: Array) -> Array:
    """One number for both nodes, which is 0 for an entry that has none."""
    return np.asarray(codes & (2 ** (2 * _NODE_BITS) - 1))


def nodes_of(codes: Array) -> tuple[Array, Array]:
    return np.asarray((codes >> _NODE_BITS & _NODE_MASK) - 1), np.asarray((codes & _NODE_MASK) - 1)


def pack_codes(entries: Array, i: Array | int, j: Array | int) -> Array:
    return np.asarray(entries << 2 * _NODE_BITS | (i + 1) << _NODE_BITS | (j + 1))


class EntryNumbering:
    """Gives each entry of each term a number."""

    def __init__(self) -> None:
        self._terms: list[Term] = []
        self._starts = [0]
        self._start_of: dict[Term, int] = {}

    def entries(self, term: Term) -> Array:
        """The numbers of a term's entries, in its shape."""
        if term not in self._start_of:
            self._start_of[term] = self._starts[-1]
            self._terms.append(term)
            self._starts.append(self._starts[-1] + term.size)
        return np.asarray(self._start_of[term] + algebra.positions_in(term))

    def codes(self, term: Term, shape: tuple[int, ...], i: Array | int, j: Array | int) -> Array:
        """The codes of a term whose entries are laid out in ``shape``, at these nodes."""
        i = i if term.scope > Scope.CONSTANT else NO_NODE
        j = j if term.scope is Scope.PER_PAIR else NO_NODE
        return pack_codes(self.entries(term).reshape(shape), i, j)

    def terms_in(self, entries: Array) -> list[Term]:
        """The terms that these entries belong to, each once, in the order of appearance."""
        if not entries.size:
            return []
        first, last = (bisect_right(self._starts, each) for each in (entries.min(), entries.max()))
        if first == last:
            return [self._terms[first - 1]]
        places = np.searchsorted(self._starts, entries.ravel(), side="right") - 1
        return [self._terms[place] for place in dict.fromkeys(places.tolist())]

    def term_of(self, entries: Array) -> Term | None:
        """The term that has just these entries in this shape, or None if they are a jumble."""
        entries = np.asarray(entries)
        terms = self.terms_in(entries)
        if len(terms) == 1:
            return algebra.pick(terms[0], entries - self._start_of[terms[0]])

        owners = np.searchsorted(self._starts, entries, side="right")
        for axis in range(entries.ndim):
            slices = np.moveaxis(owners, axis, 0).reshape(entries.shape[axis], -1)
            cuts = 1 + np.flatnonzero((slices[1:] != slices[:-1]).any(1))
            # The terms change at each cut. Many cuts mean that they alternate.
            if len(cuts) >= 2 * len(terms) and entries.size == sum(each.size for each in terms):
                return self._interleaved(terms, entries)
            if len(cuts):
                parts = [self.term_of(part) for part in np.split(entries, cuts, axis)]
                found = [part for part in parts if part is not None]
                scopes = {part.scope for part in found}
                if len(found) < len(parts) or {Scope.PER_NODE, Scope.PER_PAIR} <= scopes:
                    return None
                return algebra.concat(found, axis)
        return None

    def _interleaved(self, terms: list[Term], entries: Array) -> Term | None:
        """These entries as a reordering of the whole terms, joined end to end."""
        in_order = np.concatenate([self.entries(each).ravel() for each in terms])
        if {Scope.PER_NODE, Scope.PER_PAIR} <= {each.scope for each in terms}:
            return None
        joined = algebra.concat([algebra.reshape(each, [each.size]) for each in terms], 0)
        ascending = np.argsort(in_order)
        return algebra.pick(joined, ascending[np.searchsorted(in_order[ascending], entries)])
