"""Finds the lists of node pairs in an example: its edges, and the *queries* of a link predictor.

Three things tell such a list from other integers: its shape, its name, and what the model was seen
to index with it, which ``index_targets`` sums up. A leaf's ``declared_role`` is what the user said
that it holds, and its ``suggested_role`` is that or else what its name suggests. ``read_as`` gives
a leaf its field, and an ``unread`` leaf has none yet.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import (
    IndexTargets,
    axis_taken_apart,
    doubt_about_pairs,
    is_used_as_category,
)
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.sparse import sparse_layout, stored_entries
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, is_symmetric

#: With fewer pairs than this, a list may be symmetric by chance.
_FEWEST_PAIRS_TO_SHOW_SYMMETRY = 3


class PairList(NamedTuple):
    """Node pairs: in one array, in two with one end each, or as a sparse matrix's entries.

    Attributes:
        pairs: ``[2, K]``, the sources and then the targets.
        indexed_sizes: ``len(x)`` where the model took ``x[sources]``, and the same for the targets.
            Each is None if the model was not seen to index with that end.
        transposed: the array is ``[K, 2]``, or the matrix has the targets on its rows.
    """

    leaves: tuple[Leaf, ...]
    pairs: Array
    indexed_sizes: Sequence[int | None]
    transposed: bool = False

    @classmethod
    def of_matrix(cls, leaf: Leaf, transposed: bool = True) -> "PairList":
        """In ``matrix @ x``, as in PyG's layers, the rows are the targets."""
        pairs, sizes = stored_entries(leaf.original_tensor).indices.cpu().numpy(), leaf.shape[:2]
        if transposed:
            pairs, sizes = pairs[::-1], sizes[::-1]
        return cls((leaf,), pairs, sizes, transposed)

    @property
    def suggested_role(self) -> str | None:
        return self.leaves[0].suggested_role

    @property
    def relation(self) -> Any:
        """Its key in a dict of typed edges, such as ``("user", "buys", "item")``, or None."""
        return self.leaves[0].dict_key if isinstance(self.leaves[0].dict_key, tuple) else None

    @property
    def is_named(self) -> bool:
        """Whether its name or its key, such as ``("user", "buys", "item")``, says what it is."""
        return self.suggested_role in ("edge_index", "queries") or self.relation is not None

    @property
    def length(self) -> int:
        return int(self.pairs.shape[1])

    @property
    def fewest_nodes(self) -> int:
        return int(self.pairs.max(initial=0)) + 1

    @property
    def num_nodes_seen(self) -> int | None:
        """The number of rows of what the model indexed with it, if that was seen."""
        return next(
            (size for size in self.indexed_sizes if size and size >= self.fewest_nodes), None
        )

    @property
    def carries_messages(self) -> bool:
        return self.is_matrix or any(leaf.was_used(How.SCATTERS) for leaf in self.leaves)

    @property
    def is_matrix(self) -> bool:
        return not self.leaves[0].is_dense

    def fits(self, sources: int, targets: int) -> bool:
        """Whether it could run between sets of these sizes, by its values and by what was seen."""
        in_range = (self.pairs.max(axis=1, initial=0) < (sources, targets)).all()
        seen_sources, seen_targets = self.indexed_sizes
        is_as_seen = seen_sources in (None, sources) and seen_targets in (None, targets)
        return bool(in_range) and is_as_seen

    def read_as(self, rows: str, type: Any = None) -> None:
        """Read its leaves as the ends of each "edge" or "query". ``type`` is their relation."""
        first = self.leaves[0]
        reason = "It indexes rows of nodes" if any(self.indexed_sizes) else "By its shape and name"
        doubt = ""
        if first.shape == (2, 2) and not self.is_matrix and not shows_axis_of_ends(first):
            doubt = doubt_about_pairs(first)
        if rows == "edge" and first.was_used(How.LOOKS_UP):
            doubt = (
                f"{first.path} picks rows of a weight, so each node may have an identity of its "
                f"own. If not, say inputs={{{first.path!r}: 'edge_index'}}."
            )
        if self.is_matrix:
            entries = stored_entries(first.original_tensor)
            are_ones = len(first.shape) == 2 and (entries.values == 1).all()
            kind = SparseEdges(None if are_ones else Scalar(), self.transposed)
            settings: dict[str, Any] = {"shape": first.shape[2:], "layout": sparse_layout(first)}
            first.read_as(rows, kind, "Its entries are the edges", type=type, **settings)
        elif len(self.leaves) == 2:
            for end, leaf in enumerate(self.leaves):
                leaf.read_as(rows, Ends(end), reason, doubt, type=type)
        else:
            axes = None if self.transposed else (1,)
            first.read_as(rows, Ends(), reason, doubt, type=type, axes=axes)


def shows_axis_of_ends(pairs: Leaf) -> bool:
    """Whether the model or the name shows which axis has the two ends, where the shape cannot."""
    return axis_taken_apart(pairs) is not None or is_named_as_in_pyg(pairs)


def is_named_as_in_pyg(pairs: Leaf) -> bool:
    """Whether its name is like ``edge_index`` or ``neg_edge_index``, which PyG gives ``[2, K]``."""
    is_named_as_pairs = pairs.suggested_role in ("edge_index", "queries")
    return is_named_as_pairs and names.says(pairs.name, names.INDEX_WORDS)


def find_pair_lists(leaves: Sequence[Leaf], index_targets: IndexTargets) -> list[PairList]:
    """All the lists of node pairs among the unread leaves, the likeliest edge list first."""
    open_roles = ("", "edge_index", "queries")
    indices = [
        leaf for leaf in unread(leaves) if leaf.holds_integers and leaf.declared_role in open_roles
    ]
    found = _in_one_array(indices, leaves, index_targets)
    found += _in_two_arrays(indices, index_targets, is_first=not found)
    found = [each for each in found if not _points_into_a_list(each, found, leaves)]
    for each in found:
        if each.pairs.min(initial=0) < 0:
            path = each.leaves[0].path
            raise InputError(
                f"{path} looks like edges, but has negative entries. {ADVICE_TO_USE_CALL}"
            )
    # Those named as edges come first, and those named as queries last.
    found.sort(
        key=lambda each: (each.suggested_role != "edge_index", each.suggested_role == "queries")
    )
    matrices = [leaf for leaf in unread(leaves) if _stands_for_edge_list(leaf, leaves)]
    return [*map(PairList.of_matrix, matrices), *found]


def _stands_for_edge_list(matrix: Leaf, leaves: Sequence[Leaf]) -> bool:
    """Whether a sparse matrix stands for an edge list, whose entries other arrays have a row for.

    That is so for a relation's matrix, beside ``[E, F]`` features, or with features in its entries.
    Any other square one is a plain adjacency.
    """
    if not matrix.is_sparse_matrix or matrix.declared_role in ("node", "incidence"):
        return False
    if isinstance(matrix.dict_key, tuple):  # {("user", "buys", "item"): [items, users]}
        return True
    n, columns, *features = matrix.shape
    if n != columns:
        return False
    num_entries = len(stored_entries(matrix.original_tensor).values)
    if any(_holds_edge_features(other, num_entries, n) for other in unread(leaves)):
        matrices = [leaf for leaf in leaves if not leaf.is_dense and leaf.shape[:2] == (n, n)]
        return len(matrices) == 1  # Among several, nothing says whose features they are.
    return bool(features)  # [N, N, F]


def _holds_edge_features(leaf: Leaf, num_edges: int, num_nodes: int) -> bool:
    """``[E, F]``, which is no index, and whose rows cannot as well be nodes."""
    has_a_row_for_each = leaf.is_dense and leaf.shape[:1] == (num_edges,)
    has_no_node_rows = (
        num_edges != num_nodes or leaf.suggests_edge_rows or leaf.is_known_to_have_no_node_axis
    )
    return has_a_row_for_each and has_no_node_rows and not leaf.was_used(How.GATHERS)


def _points_into_a_list(pairs: PairList, lists: Sequence[PairList], leaves: Sequence[Leaf]) -> bool:
    """Whether it names rows of another list and not nodes, as ``[2, triplets]`` names edges."""
    if pairs.is_named:
        return False
    node_counts = {leaf.shape[0] for leaf in leaves if leaf.suggested_role == "node" and leaf.shape}
    lengths = {other.length for other in lists if other.leaves != pairs.leaves}
    return any(size in lengths - node_counts for size in pairs.indexed_sizes)


def _in_one_array(
    indices: Sequence[Leaf], leaves: Sequence[Leaf], index_targets: IndexTargets
) -> list[PairList]:
    """The lists that are one array of ``[2, E]`` or ``[E, 2]``."""
    found = []
    for leaf in indices:
        if len(leaf.shape) != 2 or 2 not in leaf.shape:
            continue
        axis = leaf.shape.index(2)
        if leaf.shape == (2, 2) and axis_taken_apart(leaf) == 1:
            axis = 1
        pairs, sizes = np.moveaxis(leaf.array, axis, 0), index_targets.sizes_by_slice(leaf, axis)
        candidate = PairList((leaf,), pairs, sizes, transposed=axis == 1)
        rule = _has_a_pair_in_each_row if axis else _has_a_pair_in_each_column
        if candidate.is_named or rule(candidate, leaves):
            found.append(candidate)
    return found


def _has_a_pair_in_each_column(candidate: PairList, leaves: Sequence[Leaf]) -> bool:
    """``[2, E]``, unless it is one value for each node of two stacked graphs."""
    [leaf] = candidate.leaves
    if names.says(leaf.name, names.INDEX_WORDS):
        return True
    if stacks := list(filter(_is_stack_of_two, leaves)):
        has_a_value_for_each_node = any(candidate.length in each.shape[1:] for each in stacks)
        is_like_edges = candidate.carries_messages or _is_undirected(candidate.pairs)
        if has_a_value_for_each_node or not is_like_edges:
            return False
    was_seen_to_index = any(candidate.indexed_sizes)
    # A Data names its edges, and a Batch of two graphs has many other arrays of [2, K].
    may_be_values = leaf.in_pyg_data or is_used_as_category(leaf)
    return was_seen_to_index or not may_be_values


def _is_stack_of_two(leaf: Leaf) -> bool:
    """``[2, N, F]``, or a mask of ``[2, N]``."""
    is_stacked = len(leaf.shape) > 2 or (len(leaf.shape) == 2 and leaf.suggested_role == "mask")
    return is_stacked and leaf.shape[0] == 2


def _has_a_pair_in_each_row(candidate: PairList, leaves: Sequence[Leaf]) -> bool:
    """``[E, 2]``, unless it is a table with two neighbours or categories for each node."""
    [leaf] = candidate.leaves
    if any(candidate.indexed_sizes):  # A table of neighbours is as long as what it indexes.
        return candidate.length not in candidate.indexed_sizes
    # Integers with as many rows as some features are more features.
    if any(other.shape[:1] == (candidate.length,) and not other.holds_integers for other in leaves):
        return False
    return names.says(leaf.name, names.INDEX_WORDS) or _is_undirected(candidate.pairs)


def _in_two_arrays(
    indices: Sequence[Leaf], index_targets: IndexTargets, is_first: bool
) -> list[PairList]:
    """The lists whose sources and targets are two arrays of ``[E]``.

    Two arrays belong together by their names, or because both index the nodes. If there is no other
    list, which ``is_first`` says, it is also enough that each pair comes in both directions.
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
        are_adjacent = vectors.index(second) == vectors.index(first) + 1
        may_go_by_values = is_first and not found and are_adjacent
        if (
            _are_named_as_ends(*candidate.leaves)
            or _are_the_only_two_into_a_set(candidate, vectors, index_targets)
            or (may_go_by_values and _is_undirected(candidate.pairs))
        ):
            found.append(candidate)
    return found


def _as_two_ends(first: Leaf, second: Leaf, index_targets: IndexTargets) -> PairList:
    """The sources come first, unless the names say otherwise."""
    ends = (second, first) if names.are_ends(second.name, first.name) else (first, second)
    sizes = [target and target.size for target in map(index_targets.target, ends)]
    return PairList(ends, np.stack([end.array for end in ends]), sizes)


def _are_named_as_ends(source: Leaf, target: Leaf) -> bool:
    """Whether they are called like ``src, dst``, or are the two items of one list or tuple.

    Two categories, such as ``[element, charge]``, may come in one list too.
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
    if of_sources != of_targets or of_sources in (None, candidate.length):
        return False
    alike = [each for each in vectors if each.shape == (candidate.length,)]
    return sum(index_targets.target(each) is not None for each in alike) == 2


def choose_edges(lists: Sequence[PairList], leaves: Sequence[Leaf]) -> PairList | None:
    """The list that holds the graph's edges, which is the first. None if no list does.

    In ``model(x, adj, pairs)`` the adjacency has the edges, and the only list holds queries.
    """
    if not lists or lists[0].leaves[0].declared_role == "queries":
        return None
    first = lists[0]
    if first.suggested_role == "edge_index" or first.is_matrix:
        return first
    squares = [leaf for leaf in leaves if len(leaf.shape) == 2 and leaf.shape[0] == leaf.shape[1]]
    if squares and first.suggested_role == "queries":
        return None
    adjacencies = [leaf for leaf in squares if leaf.is_like_adjacency(rank=2)]
    is_beside_its_adjacency = any(leaf.shape[0] in first.indexed_sizes for leaf in adjacencies)
    return None if is_beside_its_adjacency else first


def _is_undirected(pairs: Array) -> bool:
    """Whether each pair comes in both directions, as categories would not."""
    are_all_loops = (pairs[0] == pairs[1]).all()
    if pairs.shape[1] < _FEWEST_PAIRS_TO_SHOW_SYMMETRY or pairs.min() < 0 or are_all_loops:
        return False
    return is_symmetric(pairs.astype(np.int64), int(pairs.max()) + 1)
