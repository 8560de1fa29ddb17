"""Reads the matrices between two sets, as hypergraphs and simplicial complexes have."""

from collections.abc import Sequence

import torch

from gnncheck.containers import tensors
from gnncheck.generators.spec.batch import EDGES, NODES, Rows
from gnncheck.generators.spec.layouts import Joined
from gnncheck.generators.spec.matrix_kinds import Incidence
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.frame import Frame
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.watching import Watcher
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.torch_models.caller import as_arrays

#: A larger matrix is not made dense to look at its zeros.
_MOST_ENTRIES = 10**7
#: With more of its entries set than this, a dense matrix is taken for features.
_MOST_FILLED = 0.8


def read_incidences(leaves: Sequence[Leaf], frame: Frame, watch: Watcher) -> None:
    """Read each unread leaf that is an incidence matrix, adding any new set to ``frame``.

    A new set may explain a further matrix, as with ``[N, edges]`` and then ``[edges, faces]``, so
    this repeats until no more are found.
    """
    if frame.node_types or frame.mask is not None:
        return
    known = {frame.num_nodes: NODES}
    while True:
        matrices = [leaf for leaf in unread(leaves) if _may_be_incidence(leaf)]
        if any(_read_incidence(leaf, known, leaves, frame, watch) for leaf in matrices):
            continue
        size = _size_of_an_unlinked_set(matrices, leaves, frame, watch)
        if size is None:
            return
        known[size] = frame.new_set("hyperedge", size)


def _size_of_an_unlinked_set(
    matrices: Sequence[Leaf], leaves: Sequence[Leaf], frame: Frame, watch: Watcher
) -> int | None:
    """``[faces, edges]`` beside ``[edges, F]`` shows a set that no matrix links to the nodes."""
    known_sizes = {frame.num_nodes, frame.num_graphs, *frame.sizes.values()}
    for leaf in matrices:
        if not known_sizes.isdisjoint(leaf.shape):
            continue
        with_features = [axis for axis in (0, 1) if _joins_two_sets(leaf, axis, {}, leaves)]
        if not with_features:
            continue
        axis = with_features[0]
        is_plain = len(with_features) == 2 or _is_named(leaf)
        if is_plain or _takes_a_column_more(leaf, 1 - axis, watch):
            return leaf.shape[axis]
    return None


def _is_named(leaf: Leaf) -> bool:
    return bool(leaf.role) or names.says(leaf.name, names.INCIDENCE_WORDS)


def _may_be_incidence(leaf: Leaf) -> bool:
    is_unclaimed = leaf.role in ("", "incidence") and not leaf.lines and not leaf.moved
    return is_unclaimed and len(leaf.shape) == 2 and not leaf.is_index


def _read_incidence(
    leaf: Leaf, known: dict[int, Rows], leaves: Sequence[Leaf], frame: Frame, watch: Watcher
) -> bool:
    """Whether it was read. ``known`` has the sets by their sizes, and gets any new one."""
    row_axis = next((axis for axis in (0, 1) if leaf.shape[axis] in known), None)
    if row_axis is None:
        return False
    column_axis = 1 - row_axis
    rows, size = known[leaf.shape[row_axis]], leaf.shape[column_axis]

    doubt = ""
    is_plain = _is_named(leaf) or _joins_two_sets(leaf, column_axis, known, leaves)
    if not is_plain:  # Only a trial tells it from features with many zeros.
        if not (
            _is_a_pattern(leaf, column_axis) and _takes_a_column_more(leaf, column_axis, watch)
        ):
            return False
        has_the_shape_of_features = rows == NODES or row_axis == 0
        if has_the_shape_of_features:
            doubt = (
                f"{leaf.path} was read as a matrix of {rows.name}s by hyperedges. Say "
                f"inputs={{{leaf.path!r}: 'incidence'}} if so, and 'node' if it holds features."
            )

    columns = known.get(size)
    if columns is None or columns == rows == NODES:
        columns = EDGES if frame.sizes.get(EDGES) == size else frame.new_set("hyperedge", size)
        known.setdefault(size, columns)
    leaf.read_as(
        "pair",
        Incidence(columns.name, Scalar(), rows=rows.name),
        "Its columns are rows of another set",
        doubt,
        layout=Joined() if leaf.is_dense else sparse_layout(leaf),
        axes=(1, 0) if row_axis else None,
    )
    return True


def _joins_two_sets(leaf: Leaf, axis: int, known: dict[int, Rows], leaves: Sequence[Leaf]) -> bool:
    """``[N, edges]`` beside ``[edges, F]``, or ``[edges, edges]`` once the edges are known."""
    size = leaf.shape[axis]
    if leaf.hint == "node" or (leaf.is_dense and not _is_a_pattern(leaf, axis)):
        return False
    if size in known:
        return known[size] != NODES or leaf.shape[0] != leaf.shape[1]
    return any(other is not leaf and other.shape[:1] == (size,) for other in unread(leaves))


def _is_a_pattern(leaf: Leaf, axis: int) -> bool:
    """Whether it has many zeros, and something in each column."""
    if leaf.form != "torch" or leaf.shape[axis] < 2 or leaf.given.numel() > _MOST_ENTRIES:
        return False
    present = leaf.array != 0
    return bool(present.mean() < _MOST_FILLED and present.any(axis=1 - axis).all())


def _takes_a_column_more(leaf: Leaf, axis: int, watch: Watcher) -> bool:
    """Whether the model accepts an extra column, and changes its outputs but not their widths.

    Features would fail this, since a model has a weight or an output for each of their columns.
    """
    matrix = leaf.given.detach().to_dense()
    wider = torch.cat([matrix, matrix.narrow(axis, 0, 1)], axis)
    after = watch({leaf: wider if leaf.is_dense else wider.to_sparse(layout=leaf.given.layout)})
    if after.result is None or (before := watch()).result is None:
        return False
    old, new = (as_arrays(dict(tensors(each.result, ""))) for each in (before, after))
    if not all(path in new and new[path].shape[1:] == old[path].shape[1:] for path in old):
        return False
    return not all(ROUGHLY.agree(old[path], new[path]) for path in old)
