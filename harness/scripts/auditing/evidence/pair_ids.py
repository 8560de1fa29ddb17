"""Packs each pair of nodes into one integer, its *id*, so that sets of pairs are quick to compare.

Two lists of pairs may share some by chance. This file also says how many to expect.
"""

from math import sqrt

import numpy as np

from gnncheck.reference.graphs.graph import Array

#: How many nodes there are for the first end of a pair, and for the second, as users and items.
NodeCounts = tuple[int, int]

#: A pair's id has its second node in this many low bits, and its first node above them.
_NODE_BITS = 31


def is_above_chance(found: int, by_chance: float) -> bool:
    """Whether a count exceeds twice what chance gives, by three standard deviations."""
    return found > 2 * by_chance + 3 * sqrt(by_chance + 1)


def chance_of_being_among(pair_count: int, node_counts: NodeCounts) -> float:
    """The chance that a random pair, or its reverse, is one of ``pair_count`` given pairs."""
    return 2 * pair_count / (node_counts[0] * node_counts[1])


def pair_text(pair_id: int) -> str:
    """A pair without a relation, such as ``(3, 17)``."""
    return f"({pair_id >> _NODE_BITS}, {pair_id & ((1 << _NODE_BITS) - 1)})"


def pair_ids(first: Array, second: Array) -> Array:
    ids: Array = (first.astype(np.int64, copy=False) << _NODE_BITS) | second
    return ids


def undirected_pair_ids(first: Array, second: Array) -> Array:
    """Ids under which a pair and its reverse are the same."""
    return pair_ids(np.minimum(first, second), np.maximum(first, second))


def ends_of(ids: Array) -> tuple[Array, Array]:
    """The first nodes and the second nodes of the pairs with these ids."""
    return ids >> _NODE_BITS, ids & ((1 << _NODE_BITS) - 1)
