"""Finds the nodes and edges of an example that has several types of node, or two sets of nodes.

The result is a ``Structure``: the number of nodes of each type, the edges of each relation, and
where each graph ends. A ``PairList`` is a list of node pairs that was found among the leaves. A
leaf is *filed* under a node type or a relation when that is its ``dict_key``, as ``x_dict['user']``
is under ``'user'``. The edge lists and batch vectors get their fields along the way.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import Rows
from gnncheck.generators.spec.structure_kinds import Owner
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.node_counts import count_nodes
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.structure import Structure, structure_of
from gnncheck.reference.errors import InputError

#: The two node types of a bipartite graph. As a pair, they also name the relation between them.
_TWO_TYPES = ("source", "target")


def typed_structure(leaves: Sequence[Leaf], lists: Sequence[PairList]) -> Structure:
    """The structure of a ``HeteroData``, or of dicts that are keyed by node type and by relation.

    ``lists`` has the edge list of each relation.
    """
    linked = [node_type for each in lists for node_type in (each.relation[0], each.relation[-1])]
    # A type that no relation names is known by sharing a dictionary with one that is named.
    dicts_by_type = {_path_of_dict(leaf) for leaf in leaves if leaf.dict_key in linked}
    filed = [
        leaf.dict_key
        for leaf in leaves
        if isinstance(leaf.dict_key, str) and _path_of_dict(leaf) in dicts_by_type
    ]
    node_types = dict.fromkeys([*filed, *linked])
    sizes = {node_type: _count_of_type(node_type, leaves, lists) for node_type in node_types}
    return _read_structure(leaves, {each.relation: each for each in lists}, sizes)


def _count_of_type(node_type: str, leaves: Sequence[Leaf], lists: Sequence[PairList]) -> int:
    """How many nodes of this type there are, by the edges and by the leaves filed under it."""
    least = 1
    for each in lists:
        types_at_ends = each.relation[0], each.relation[-1]
        for end_type, nodes in zip(types_at_ends, each.pairs, strict=True):
            if end_type == node_type:
                least = max(least, int(nodes.max(initial=0)) + 1)

    filed = [leaf for leaf in leaves if leaf.dict_key == node_type and leaf.name != "ptr"]
    count = count_nodes(filed, least)
    arrays = [leaf for leaf in filed if leaf.shape]
    if arrays and all(leaf.shape[0] < count for leaf in arrays):
        raise InputError(
            f"the edges name {node_type} {least - 1}, but {arrays[0].path} has fewer rows"
        )
    return count


def _path_of_dict(leaf: Leaf) -> str:
    """The path of the dict that files the leaf.

    That is ``x_dict`` for ``x_dict['user']``, and ``data`` for ``data['user'].x``.
    """
    path = leaf.path.removesuffix(f".{leaf.dict_key}").removesuffix(f".{leaf.name}")
    return path.rpartition("[")[0]


def bipartite_structure(leaves: Sequence[Leaf], lists: Sequence[PairList]) -> Structure | None:
    """The structure with edges from one set of nodes to another, or None if there are no two sets.

    The call ``conv((x_source, x_target), edge_index)`` has two.
    """
    for sizes in _pairs_of_sizes(leaves):
        edges = _between(sizes, leaves, lists)
        if not edges:
            continue
        _file_under_two_types(leaves, sizes)
        relations: dict[Any, PairList] = {_TWO_TYPES: edges[0]}
        for each in edges[1:]:  # Each further list is a relation, which is named by its path.
            relations[_TWO_TYPES[0], each.leaves[0].path, _TWO_TYPES[1]] = each
        return _read_structure(leaves, relations, dict(zip(_TWO_TYPES, sizes, strict=True)))
    return None


def _pairs_of_sizes(leaves: Sequence[Leaf]) -> Iterator[tuple[int, int]]:
    """The possible numbers of sources and of targets.

    They come from ``([4, F], [2, F])``, from ``size=(4, 2)``, or from ``([4, F], None)`` and a
    matrix.
    """
    for first, second in pairwise(leaves):
        are_one_pair = first.forms_a_pair_with(second)  # As x[0] and x[1] are.
        if are_one_pair and _length(first) != _length(second):
            yield _length(first), _length(second)
    first_items = [leaf for leaf in leaves if leaf.path.endswith("[0]") and leaf.shape]
    for matrix in leaves:
        if matrix.is_sparse_matrix:
            targets, sources = matrix.shape[:2]
            if sources != targets and sources in map(_length, first_items):
                yield sources, targets


def _length(leaf: Leaf) -> int:
    """The rows of an array, or the value of a number such as the 4 in ``size=(4, 2)``."""
    return leaf.shape[0] if leaf.shape else int(leaf.original_tensor)


def _between(
    sizes: tuple[int, int], leaves: Sequence[Leaf], lists: Sequence[PairList]
) -> list[PairList]:
    """The lists and sparse matrices whose edges run between sets of nodes of these two sizes."""
    found = []
    for place, each in enumerate(lists):
        # Two arrays in a tuple may also be node and edge features, ([N, F], [E, F]). But they
        # are two sets of nodes if the model indexed something with the list's targets.
        _, size_indexed_by_targets = each.indexed_sizes
        may_be_edge_features = each.length in sizes and not size_indexed_by_targets
        # The first list is the likeliest to be edges. A later one along which no messages are
        # sent holds the pairs that a link predictor scores.
        is_edges = each.suggested_role != "queries" and (place == 0 or each.carries_messages)
        if is_edges and each.fits(*sizes) and not may_be_edge_features:
            found.append(each)
    for leaf in unassigned(leaves):
        has_those_sizes = leaf.shape[:2] in (sizes, sizes[::-1])
        if leaf.is_sparse_matrix and has_those_sizes and not leaf.is_declared:
            found.append(PairList.of_matrix(leaf, transposed=leaf.shape[:2] != sizes))

    # A sparse matrix that is left over, and holds no features, means that there are more than two
    # sets, such as nodes, edges and faces. The rule for incidence matrices reads those.
    matrices = [leaf for leaf in leaves if leaf.is_sparse_matrix and leaf.suggested_role != "node"]
    return found if len(matrices) <= len(found) else []


def _file_under_two_types(leaves: Sequence[Leaf], sizes: tuple[int, int]) -> None:
    """File the two items of each tuple, such as ``(x_source, x_target)``, under those node types.

    If the targets' features repeat the sources' first rows, as in a sampled block, the user is told
    of that doubt.
    """
    for leaf in unassigned(leaves):
        for place, node_type in enumerate(_TWO_TYPES):
            if leaf.path.endswith(f"[{place}]") and _length(leaf) == sizes[place]:
                leaf.dict_key = node_type
    for first, second in pairwise(leaves):
        if not first.forms_a_pair_with(second):
            continue
        are_features = len(first.shape) == len(second.shape) == 2
        if are_features and np.array_equal(first.array[: sizes[1]], second.array):
            second.pending_doubt = (
                f"{second.path} repeats the first rows of {first.path}, so the targets may "
                f"be among the sources. If not, say inputs={{{second.path!r}: 'node'}}."
            )


def _read_structure(
    leaves: Sequence[Leaf], lists: dict[Any, PairList], sizes: dict[Any, int]
) -> Structure:
    """Read the edge lists and batch vectors, and build the structure from them.

    ``lists`` is by relation, and ``sizes`` has the number of nodes of each type.
    """
    for relation, each in lists.items():
        each.read_as("edge", relation)
    for leaf in unassigned(leaves):
        name = leaf.name if leaf.in_pyg_data else leaf.path.partition("[")[0].removesuffix("_dict")
        if leaf.dict_key in sizes and leaf.holds_integers and name == "batch":
            leaf.read_as("node", Owner(), "By its name", type=leaf.dict_key)
    known = {Rows("node", node_type): size for node_type, size in sizes.items()}
    return structure_of(leaves, tuple(sizes), tuple(lists), known)
