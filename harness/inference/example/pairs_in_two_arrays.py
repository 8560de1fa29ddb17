"""Finds the lists of node pairs whose sources and targets are two arrays of an example.

In ``model(x, senders, receivers)``, two vectors of ``[E]`` make one ``PairList``. Other vectors of
that length, such as each edge's type, must not be mistaken for an end.

The example's call was watched, and ``index_targets`` knows what the model indexed with each vector.
If it took ``x[senders]``, the list has ``len(x)`` in its ``indexed_sizes``. An end with which
nothing was indexed has None there.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from gnncheck.inference import names
from gnncheck.inference.example.index_targets import IndexTargets, is_used_as_category
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.pair_lists import PairList


def pairs_in_two_arrays(
    indices: Sequence[Leaf], index_targets: IndexTargets, has_no_other_list: bool
) -> list[PairList]:
    """The lists that are two vectors among the ``indices``, which are integer leaves with no field.

    Two vectors belong together if they are named so, or if both index the nodes. In an example that
    has no other list, it is also enough that they come one after the other in the call, and hold
    each pair in both directions.
    """
    found: list[PairList] = []
    vectors = [leaf for leaf in indices if len(leaf.shape) == 1]
    for first, second in combinations(vectors, 2):
        is_taken = any(first in each.leaves or second in each.leaves for each in found)
        if first.shape != second.shape or is_taken:
            continue
        candidate = _as_two_ends(first, second, index_targets)
        has_a_category = is_used_as_category(first) or is_used_as_category(second)
        if any(candidate.indexed_sizes) and has_a_category:  # Such as neighbours and edge types.
            continue
        are_consecutive = vectors.index(second) == vectors.index(first) + 1
        may_go_by_values = has_no_other_list and not found and are_consecutive
        if (
            _are_named_as_ends(*candidate.leaves)
            or _are_the_only_two_into_a_set(candidate, vectors, index_targets)
            or (may_go_by_values and candidate.is_undirected)
        ):
            found.append(candidate)
    return found


def _as_two_ends(first: Leaf, second: Leaf, index_targets: IndexTargets) -> PairList:
    """The two vectors as a list. ``first`` holds the sources, unless the names say otherwise."""
    ends = (second, first) if names.are_ends(second.name, first.name) else (first, second)
    sizes = [target and target.size for target in map(index_targets.target, ends)]
    return PairList(ends, np.stack([end.array for end in ends]), sizes)


def _are_named_as_ends(source: Leaf, target: Leaf) -> bool:
    """Whether they are called like ``src, dst``, or are the two items of one list or tuple.

    Two categories, such as ``[element, charge]``, may come in one list too, and do not count.
    """
    if names.are_ends(source.name, target.name):
        return True
    has_a_category = is_used_as_category(source) or is_used_as_category(target)
    return source.forms_a_pair_with(target) and not has_a_category


def _are_the_only_two_into_a_set(
    candidate: PairList, vectors: Sequence[Leaf], index_targets: IndexTargets
) -> bool:
    """Whether both ends index one set, and no third array of their length indexes anything.

    Three such arrays are the corners of triplets, of which no two are an edge.
    """
    of_sources, of_targets = candidate.indexed_sizes
    if of_sources is None or of_sources != of_targets:
        return False
    # A vector that is as long as what it indexes has a row for each node, as `left_child` of [N]
    # and `right_child` of [N] have. Those two are not the ends of N edges.
    if of_sources == candidate.length:
        return False
    alike = [each for each in vectors if each.shape == (candidate.length,)]
    return sum(index_targets.target(each) is not None for each in alike) == 2
