"""Labels each entry of a recorded tensor with the part of the equation that the entry holds.

A *term* is an expression in the model's equation, such as W x_j. A term has one array for each node
i, or for each pair of a receiver i and a sender j. So three numbers say what a tensor's entry
holds: an *entry id*, which names a term and a position in the term's array, and the nodes i and j.
The three numbers are packed into one integer, the entry's *code*.

For example, take node features ``x`` of shape ``[nodes, 4]``, whose term has the entry ids 0 to 3.
The code of ``x[5, 2]`` packs entry id 2, i = 5 and no j. Indexing the codes as the model indexes
``x`` gives the codes of ``x[source]``. Every operation that only moves entries is followed so.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Scope, Term
from gnncheck.reference.graphs.graph import Array

#: Stands for i or j in an entry that has no such node, as a weight's entry has neither.
NO_NODE = -1
#: From the highest bits down, a code holds the entry id, i + 1 and j + 1. Each node takes this many
#: bits.
_NODE_BITS = 12
#: Selects the bits of one node.
_NODE_MASK = 2**_NODE_BITS - 1


class CodedArray(NamedTuple):
    """A tensor's values, with the code of each entry. Both arrays have the tensor's shape."""

    codes: Array
    values: Array

    def map(self, move: Callable[[Array], Array]) -> "CodedArray":
        """Move the entries of the codes and of the values in the same way."""
        return CodedArray(move(self.codes), move(self.values))

    def reshape(self, shape: tuple[int, ...]) -> "CodedArray":
        return self.map(lambda array: array.reshape(shape))

    def broadcast_to(self, shape: tuple[int, ...]) -> "CodedArray":
        return self.map(lambda array: np.broadcast_to(array, shape))


class RowNodes(NamedTuple):
    """The nodes that a tensor's rows belong to.

    Attributes:
        i, j: each has as many axes as the tensor, with size 1 on the axes of features. For node
            features of shape ``[nodes, 4]``, ``i`` is ``[nodes, 1]`` and ``j`` is ``NO_NODE``.
        scope: whether a row stands for a graph, a node or a pair of nodes.
    """

    i: Array
    j: Array
    scope: Scope


class TermAtNodes(NamedTuple):
    """The term that a tensor holds, and the nodes i and j of its rows, as in ``RowNodes``."""

    term: Term
    i: Array
    j: Array


def entry_ids_of(codes: Array) -> Array:
    return np.asarray(codes >> 2 * _NODE_BITS)


def nodes_of(codes: Array) -> tuple[Array, Array]:
    """The nodes i and j of each code."""
    i = ((codes >> _NODE_BITS) & _NODE_MASK) - 1
    j = (codes & _NODE_MASK) - 1
    return np.asarray(i), np.asarray(j)


def _without_entry_ids(codes: Array) -> Array:
    """Only the bits of i and j. The result is 0 for an entry with neither node."""
    return np.asarray(codes & (2 ** (2 * _NODE_BITS) - 1))


def nodes_of_rows(codes: Array, feature_axes: Sequence[int]) -> tuple[Array, Array]:
    """The nodes i and j of each row, in arrays that have size 1 on the ``feature_axes``."""
    # A row such as [x_i ‖ b] also has entries of no node. Those are 0, so the max skips them.
    return nodes_of(_without_entry_ids(codes).max(tuple(feature_axes), keepdims=True))


def any_entry_has_a_node(codes: Array) -> bool:
    """True for the codes of features or degrees, and false for those of weights or numbers."""
    return bool(_without_entry_ids(codes).any())


def all_entries_have_same_nodes(codes: Array) -> bool:
    """True for the codes of ``x[5]``, and false for those of ``x[5:7]``."""
    nodes = _without_entry_ids(codes)
    return bool((nodes == nodes.flat[0]).all())


def nodes_vary(codes: Array, axis: int) -> bool:
    """Whether the nodes change along an axis. Entries of no node, such as padding, are ignored."""
    if codes.shape[axis] == 1:
        return False
    nodes = _without_entry_ids(codes)
    highest = nodes.max(axis, keepdims=True)
    return bool(((nodes != highest) & (nodes != 0)).any())


def pack_codes(entry_ids: Array, i: Array | int, j: Array | int) -> Array:
    return np.asarray((entry_ids << 2 * _NODE_BITS) | ((i + 1) << _NODE_BITS) | (j + 1))


def no_nodes(rank: int) -> Array:
    """``NO_NODE`` in an array with ``rank`` axes of size 1, which broadcasts against any rows."""
    return np.full((1,) * rank, NO_NODE)


class EntryNumbering:
    """Hands out entry ids: each new term gets the next ``term.size`` integers."""

    def __init__(self) -> None:
        self._terms: list[Term] = []
        #: The first id of each of ``_terms``, followed by the next free id.
        self._starts = [0]
        self._start_of: dict[Term, int] = {}

    def entry_ids(self, term: Term) -> Array:
        """The ids of a term's entries, in the term's shape."""
        if term not in self._start_of:
            self._start_of[term] = self._starts[-1]
            self._terms.append(term)
            self._starts.append(self._starts[-1] + term.size)
        return np.asarray(self._start_of[term] + algebra.positions_in(term))

    def codes(self, term: Term, shape: tuple[int, ...], i: Array | int, j: Array | int) -> Array:
        """The codes of a term's entries, reshaped to ``shape`` and broadcast against i and j."""
        if term.scope is Scope.CONSTANT:  # A weight is the same at every node.
            i = NO_NODE
        if term.scope is not Scope.PER_PAIR:
            j = NO_NODE
        return pack_codes(self.entry_ids(term).reshape(shape), i, j)

    def terms_in(self, entry_ids: Array) -> list[Term]:
        """The terms that these ids belong to, each once, in the order of appearance."""
        if not entry_ids.size:
            return []
        lowest = bisect_right(self._starts, entry_ids.min()) - 1
        highest = bisect_right(self._starts, entry_ids.max()) - 1
        if lowest == highest:  # The usual case, which needs no search for each entry.
            return [self._terms[lowest]]
        indices = self._term_indices(entry_ids.ravel())
        return [self._terms[index] for index in dict.fromkeys(indices.tolist())]

    def _term_indices(self, entry_ids: Array) -> Array:
        """For each id, the index in ``_terms`` of the term that the id belongs to."""
        return np.asarray(np.searchsorted(self._starts, entry_ids, side="right") - 1)

    def term_of(self, entry_ids: Array) -> Term | None:
        """Build a term whose array holds just these entries, by indexing and joining known terms.

        The ids of a followed by the ids of b give the concatenation [a ‖ b], for example. Returns
        None if the terms cannot be joined.
        """
        entry_ids = np.asarray(entry_ids)
        terms = self.terms_in(entry_ids)
        if len(terms) == 1:
            return algebra.pick(terms[0], entry_ids - self._start_of[terms[0]])

        # Cut the array along the first axis on which one term gives way to another.
        term_indices = self._term_indices(entry_ids)
        for axis, length in enumerate(entry_ids.shape):
            slices = np.moveaxis(term_indices, axis, 0).reshape(length, -1)
            differs_from_previous = (slices[1:] != slices[:-1]).any(axis=1)
            cuts = 1 + np.flatnonzero(differs_from_previous)
            if not len(cuts):
                continue
            # Terms that lie end to end have fewer cuts than terms. a₀ b₀ a₁ b₁ a₂ b₂ has many more.
            terms_alternate = len(cuts) >= 2 * len(terms)
            if terms_alternate and entry_ids.size == sum(term.size for term in terms):
                return self._interleaved(terms, entry_ids)
            pieces = [self.term_of(piece) for piece in np.split(entry_ids, cuts, axis)]
            found = [piece for piece in pieces if piece is not None]
            if len(found) < len(pieces) or not _can_be_joined(found):
                return None
            return algebra.concat(found, axis)
        return None

    def _interleaved(self, terms: list[Term], entry_ids: Array) -> Term | None:
        """Join the whole terms end to end, and then reorder the result to match ``entry_ids``."""
        joined_ids = np.concatenate([self.entry_ids(term).ravel() for term in terms])
        if not _can_be_joined(terms):
            return None
        joined = algebra.concat([algebra.reshape(term, [term.size]) for term in terms], 0)
        # Find the position of each id in joined_ids. The binary search needs those ids sorted.
        order = np.argsort(joined_ids)
        positions = order[np.searchsorted(joined_ids[order], entry_ids)]
        return algebra.pick(joined, positions)


def _can_be_joined(terms: list[Term]) -> bool:
    """A per-node term x cannot stand beside a per-pair term, since x might mean x_i or x_j."""
    scopes = {term.scope for term in terms}
    return not (Scope.PER_NODE in scopes and Scope.PER_PAIR in scopes)
