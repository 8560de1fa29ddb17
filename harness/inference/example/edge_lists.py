"""Finds all the lists of node pairs in an example, and chooses the list that holds its edges.

In ``model(x, edge_index, pairs)``, both ``edge_index`` of ``[2, E]`` and ``pairs`` of ``[2, K]``
are a ``PairList``. The first holds the edges, and the second holds the queries of a link predictor.

A leaf's ``declared_role`` is what the user said that it holds, and its ``suggested_role`` is that
or else what its name suggests. An ``unassigned`` leaf has no field yet. A list's ``indexed_sizes``
has ``len(x)`` for each end with which the model indexed some ``x``, when the example's call was
watched.
"""

from collections.abc import Sequence

from gnncheck.inference.example.index_targets import IndexTargets
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.pairs_in_one_array import pairs_in_one_array
from gnncheck.inference.example.pairs_in_two_arrays import pairs_in_two_arrays
from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError


def find_pair_lists(leaves: Sequence[Leaf], index_targets: IndexTargets) -> list[PairList]:
    """All the lists of node pairs among the unassigned leaves, the likeliest edge list first."""
    possible_roles = ("", "edge_index", "queries")  # An undeclared leaf has the empty role.
    indices = [
        leaf
        for leaf in unassigned(leaves)
        if leaf.holds_integers and leaf.declared_role in possible_roles
    ]
    found = pairs_in_one_array(indices, leaves, index_targets)
    found += pairs_in_two_arrays(indices, index_targets, has_no_other_list=not found)
    found = [each for each in found if not _points_into_a_list(each, found, leaves)]
    for each in found:
        if each.pairs.min(initial=0) < 0:
            path = each.leaves[0].path
            raise InputError(
                f"{path} looks like edges, but has negative entries. {ADVICE_TO_USE_CALL}"
            )
    # Those named as edges come first, and those named as queries last.
    ranks: dict[str | None, int] = {"edge_index": 0, "queries": 2}
    found.sort(key=lambda each: ranks.get(each.suggested_role, 1))
    matrices = [leaf for leaf in unassigned(leaves) if _stands_for_edge_list(leaf, leaves)]
    return [*map(PairList.of_matrix, matrices), *found]


def _stands_for_edge_list(matrix: Leaf, leaves: Sequence[Leaf]) -> bool:
    """Whether a sparse matrix is read as a list of edges, and not as a plain adjacency.

    That is so in three cases:

    - it is one relation of a typed graph;
    - it has E entries, and another array of ``[E, F]`` holds their features;
    - it has features in its entries, and so is ``[N, N, F]``.
    """
    if not matrix.is_sparse_matrix or matrix.declared_role in ("node", "incidence"):
        return False
    if isinstance(matrix.dict_key, tuple):  # {("user", "buys", "item"): [items, users]}
        return True
    n, columns, *features = matrix.shape
    if n != columns:
        return False
    num_entries = len(stored_entries(matrix.original_tensor).values)
    if any(_holds_edge_features(other, num_entries, n) for other in unassigned(leaves)):
        matrices = [leaf for leaf in leaves if not leaf.is_dense and leaf.shape[:2] == (n, n)]
        return len(matrices) == 1  # Among several, nothing says whose features they are.
    return bool(features)  # [N, N, F]


def _holds_edge_features(leaf: Leaf, num_edges: int, num_nodes: int) -> bool:
    """Whether the leaf is like ``[E, F]``, and is neither node features nor an index."""
    has_a_row_for_each_edge = leaf.is_dense and leaf.shape[:1] == (num_edges,)
    # With as many edges as nodes, the shape alone cannot say which of them the rows are.
    rows_are_not_nodes = (
        num_edges != num_nodes or leaf.suggests_edge_rows or leaf.is_known_to_have_no_node_axis
    )
    is_an_index = leaf.was_used(How.GATHERS)  # The model took x[leaf].
    return has_a_row_for_each_edge and rows_are_not_nodes and not is_an_index


def _points_into_a_list(pairs: PairList, lists: Sequence[PairList], leaves: Sequence[Leaf]) -> bool:
    """Whether the pairs name rows of another list and not nodes, as ``[2, triplets]`` names edges.

    They do if the model indexed something with them that is as long as another list, and is not as
    long as the node features.
    """
    if pairs.is_named:  # Its name or its key says that it holds edges or queries.
        return False
    node_counts = {leaf.shape[0] for leaf in leaves if leaf.suggested_role == "node" and leaf.shape}
    other_lengths = {other.length for other in lists if other.leaves != pairs.leaves}
    return any(size in other_lengths - node_counts for size in pairs.indexed_sizes)


def choose_edges(lists: Sequence[PairList], leaves: Sequence[Leaf]) -> PairList | None:
    """The first of the lists, unless it holds queries. None if no list holds the edges.

    In ``model(x, adj, pairs)`` the adjacency has the edges, and the only list holds queries.
    """
    if not lists or lists[0].leaves[0].declared_role == "queries":
        return None
    first = lists[0]
    if first.suggested_role == "edge_index" or first.is_matrix:
        return first
    squares = [leaf for leaf in leaves if len(leaf.shape) == 2 and leaf.shape[0] == leaf.shape[1]]
    if squares and first.suggested_role == "queries":  # A square may hold the edges.
        return None
    # If the list indexes N rows, and an adjacency of [N, N] is there too, that has the edges.
    adjacencies = [leaf for leaf in squares if leaf.is_like_adjacency(rank=2)]
    is_beside_its_adjacency = any(leaf.shape[0] in first.indexed_sizes for leaf in adjacencies)
    return None if is_beside_its_adjacency else first
