"""Reads incidence matrices, such as the ``[N, hyperedges]`` of a hypergraph.

A *set* is anything that arrays have a row for, such as the nodes, edges or faces. An incidence
matrix has one set along each axis. The difficulty is to tell it from ``[N, F]`` features with many
zeros. Its name may show that, or another array with a row for each of its columns. Failing that,
the model is tried with one column more.

``structure`` has the sets that are known so far, and ``leaf.read_as`` gives a leaf its field.
"""

from collections.abc import Sequence

import torch

from gnncheck.containers import tensors
from gnncheck.generators.spec.batch import EDGES, NODES, Rows
from gnncheck.generators.spec.layouts import Joined
from gnncheck.generators.spec.matrix_kinds import Incidence
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.structure import Structure
from gnncheck.inference.example.watching import Watcher
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.torch_models.caller import as_arrays

#: A larger matrix is not made dense to look at its zeros.
_MOST_ENTRIES = 10**7
#: With more of its entries set than this, a dense matrix is taken for features.
_MOST_FILLED = 0.8


def read_incidences(leaves: Sequence[Leaf], structure: Structure, watch: Watcher) -> None:
    """Read each unassigned leaf that is an incidence matrix, and add any new set to ``structure``.

    A new set may explain a further matrix, as with ``[N, edges]`` and then ``[edges, faces]``, so
    this repeats until no more are found.
    """
    if structure.node_types or structure.is_padded:  # The rule is only for plain, joined graphs.
        return
    known = {structure.num_nodes: NODES}
    while True:
        matrices = [leaf for leaf in unassigned(leaves) if _is_unclaimed_matrix(leaf)]
        if any(_read_incidence(leaf, known, leaves, structure, watch) for leaf in matrices):
            continue
        size = _size_of_an_unlinked_set(matrices, leaves, structure, watch)
        if size is None:
            return
        known[size] = structure.new_set("hyperedge", size)


def _size_of_an_unlinked_set(
    matrices: Sequence[Leaf], leaves: Sequence[Leaf], structure: Structure, watch: Watcher
) -> int | None:
    """The size of a further set that no matrix links to the nodes, or None if none is seen.

    ``[faces, edges]`` beside ``[edges, F]`` shows such a set.
    """
    known_sizes = {structure.num_nodes, structure.num_graphs, *structure.sizes.values()}
    for leaf in matrices:
        if not known_sizes.isdisjoint(leaf.shape):
            continue
        with_features = [
            axis for axis in (0, 1) if _is_sparse_with_features_along(leaf, axis, leaves)
        ]
        if not with_features:
            continue
        axis = with_features[0]
        is_evident = len(with_features) == 2 or _is_named(leaf)
        if is_evident or _takes_a_column_more(leaf, 1 - axis, watch):
            return leaf.shape[axis]
    return None


def _is_named(leaf: Leaf) -> bool:
    return bool(leaf.declared_role) or names.says(leaf.name, names.INCIDENCE_WORDS)


def _is_unclaimed_matrix(leaf: Leaf) -> bool:
    """Whether the leaf has two axes, holds no integers, and is not known to be something else."""
    if leaf.declared_role not in ("", "incidence"):
        return False
    # An earlier rule may have cut it into columns or transposed it, and so knows it as features.
    was_cut_or_transposed = bool(leaf.slices) or leaf.moved_axis is not None
    return not was_cut_or_transposed and len(leaf.shape) == 2 and not leaf.holds_integers


def _read_incidence(
    leaf: Leaf, known: dict[int, Rows], leaves: Sequence[Leaf], structure: Structure, watch: Watcher
) -> bool:
    """Whether it was read. ``known`` has the sets by their sizes, and gets any new one."""
    row_axis = next((axis for axis in (0, 1) if leaf.shape[axis] in known), None)
    if row_axis is None:
        return False
    column_axis = 1 - row_axis
    rows, size = known[leaf.shape[row_axis]], leaf.shape[column_axis]

    doubt = ""
    is_evident = _is_named(leaf) or _other_axis_counts_a_set(leaf, column_axis, known, leaves)
    if not is_evident:  # Only a trial tells it from features with many zeros.
        if not _has_zeros_but_no_empty_column(leaf, column_axis):
            return False
        if not _takes_a_column_more(leaf, column_axis, watch):
            return False
        # Even so it may be features, if it is laid out as they are: [rows, F], or for nodes [F, N].
        could_be_features = row_axis == 0 or rows == NODES
        if could_be_features:
            doubt = (
                f"{leaf.path} was read as a matrix of {rows.name}s by hyperedges. Say "
                f"inputs={{{leaf.path!r}: 'incidence'}} if so, and 'node' if it holds features."
            )

    columns = _set_of_the_columns(size, rows, known, structure)
    leaf.read_as(
        rows="pair",
        kind=Incidence(columns.name, entries=Scalar(), rows=rows.name),
        reason="Its columns are rows of another set",
        doubt=doubt,
        layout=Joined() if leaf.is_dense else sparse_layout(leaf),
        axes=(1, 0) if row_axis else None,
    )
    return True


def _set_of_the_columns(
    size: int, rows: Rows, known: dict[int, Rows], structure: Structure
) -> Rows:
    """The known set of that size, or else the edges, or else a new set."""
    # A matrix of nodes by nodes is an adjacency, which an earlier rule would have read. So if this
    # matrix is [N, N], there just happen to be as many hyperedges as nodes.
    is_square_by_chance = rows == NODES and known.get(size) == NODES
    if size in known and not is_square_by_chance:
        return known[size]
    columns = EDGES if structure.sizes.get(EDGES) == size else structure.new_set("hyperedge", size)
    if not is_square_by_chance:  # In later matrices, that size still means the nodes.
        known[size] = columns
    return columns


def _other_axis_counts_a_set(
    leaf: Leaf, axis: int, known: dict[int, Rows], leaves: Sequence[Leaf]
) -> bool:
    """Whether ``axis`` counts a set too, in a matrix whose first set is known."""
    size = leaf.shape[axis]
    if size not in known:
        return _is_sparse_with_features_along(leaf, axis, leaves)
    is_adjacency = known[size] == NODES and leaf.shape[0] == leaf.shape[1]
    return _has_sparse_entries(leaf, axis) and not is_adjacency


def _is_sparse_with_features_along(leaf: Leaf, axis: int, leaves: Sequence[Leaf]) -> bool:
    """Whether the leaf's entries are sparse, and another leaf has a row for each place on ``axis``.

    For ``[N, edges]`` beside ``[edges, F]``, that is so on axis 1.
    """
    others = (other for other in unassigned(leaves) if other is not leaf)
    has_features = any(other.shape[:1] == (leaf.shape[axis],) for other in others)
    return has_features and _has_sparse_entries(leaf, axis)


def _has_sparse_entries(leaf: Leaf, axis: int) -> bool:
    """Whether it is sparse or has many zeros, and is not named as node features."""
    if leaf.suggested_role == "node":
        return False
    return not leaf.is_dense or _has_zeros_but_no_empty_column(leaf, axis)


def _has_zeros_but_no_empty_column(leaf: Leaf, axis: int) -> bool:
    """Whether it has many zeros, and some entry at each place on ``axis``, as hyperedges have."""
    if leaf.form != "torch" or leaf.shape[axis] < 2 or leaf.original_tensor.numel() > _MOST_ENTRIES:
        return False
    present = leaf.array != 0
    return bool(present.mean() < _MOST_FILLED and present.any(axis=1 - axis).all())


def _takes_a_column_more(leaf: Leaf, axis: int, watch: Watcher) -> bool:
    """Whether the model accepts an extra column, and changes its outputs but not their widths.

    Features would fail this, since a model has a weight or an output for each of their columns.
    """
    matrix = leaf.original_tensor.detach().to_dense()
    wider = torch.cat([matrix, matrix.narrow(axis, 0, 1)], axis)
    after = watch(
        {leaf: wider if leaf.is_dense else wider.to_sparse(layout=leaf.original_tensor.layout)}
    )
    if after.result is None or (before := watch()).result is None:
        return False
    old, new = (as_arrays(dict(tensors(each.result, ""))) for each in (before, after))
    if not all(path in new and new[path].shape[1:] == old[path].shape[1:] for path in old):
        return False
    return not all(ROUGHLY.agree(old[path], new[path]) for path in old)
