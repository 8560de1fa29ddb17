"""Finds the integer arrays that may be a graph's list of edges.

An edge list is described by its *slices*, each of which has one value for every edge. An
``edge_index`` of ``[2, E]`` has two slices, its rows. Triples of ``[E, 3]`` have three: the heads,
the relations and the tails. Two vectors, such as ``self.src`` and ``self.dst``, may be slices too.

An array is *held* if the model stores it, as opposed to taking it as an argument.
"""

from collections.abc import Iterable, Mapping
from itertools import combinations

import torch
from torch import Tensor

from gnncheck.inference.fixed.array_types import FEWEST_NODES, is_index
from gnncheck.inference.fixed.holdings import is_held
from gnncheck.inference.symmetry.places import IndexValues, index_slices

#: The slices of one edge list. Each says which array it is in, and which row or column it is.
EdgeList = tuple[IndexValues, ...]


def possible_edge_lists(arrays: Mapping[str, Tensor]) -> list[EdgeList]:
    """The lists of pairs or triples that may be edges, the likeliest first."""
    indices = {path: array for path, array in arrays.items() if is_index(array)}
    sliced = [tuple(index_slices(path, array)) for path, array in indices.items()]
    candidates = [slices for slices in sliced if len(slices) > 1]
    candidates += _pairs_of_held_vectors(indices)

    def could_hold_node_ids(edge_list: EdgeList) -> bool:
        values = stacked_values(edge_list, arrays)
        return bool(values.min() >= 0 and values.max() + 1 >= FEWEST_NODES)

    def rank(edge_list: EdgeList) -> tuple[bool, int]:
        """Lists that may be categories come last. Otherwise the longest comes first."""
        num_edges = stacked_values(edge_list, arrays).shape[1]
        return may_be_categories(edge_list), -num_edges

    return sorted(filter(could_hold_node_ids, candidates), key=rank)


def _pairs_of_held_vectors(indices: Mapping[str, Tensor]) -> list[EdgeList]:
    """The pairs of vectors, stored in the model, that may be the sources and the targets.

    Two vectors among the arguments are more likely the pairs that the model is asked to score.
    """
    vectors = [path for path, index in indices.items() if is_held(path) and index.dim() == 1]
    pairs: list[EdgeList] = []
    for first, second in combinations(vectors, 2):
        sources, targets = indices[first], indices[second]
        if len(sources) != len(targets):
            continue
        # This rules out a permutation of the nodes, and a list of some of the nodes.
        has_more_edges_than_nodes = len(sources) > sources.max() + 1
        if has_more_edges_than_nodes:
            pairs.append((IndexValues(first), IndexValues(second)))
    return pairs


def may_be_categories(edge_list: EdgeList) -> bool:
    """Whether the list may really be integer features, as the bond types of ``[E, 3]`` are.

    That goes for any argument whose shape is not ``[2, E]``.
    """
    is_two_rows = len(edge_list) == 2 and edge_list[0].axis == 0
    return not is_two_rows and not is_held(edge_list[0].path)


def stacked_values(slices: Iterable[IndexValues], arrays: Mapping[str, Tensor]) -> Tensor:
    """The values of the slices as one array of ``[slices, E]``."""
    return torch.stack([each.of(arrays[each.path]) for each in slices])
