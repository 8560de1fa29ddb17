"""Decides what each integer array of an example indexes, from what the model did with it.

``leaf.uses`` lists the indexing that was seen in one call. If the model took ``x[leaf]``, and ``x``
has as many rows as some array of the example, the leaf points into a *set* of that size, such as
the nodes. Sets are told apart here only by their sizes. A *slice* of a leaf is one of its rows or
columns, such as the sources in ``edge_index``. For each short axis of the leaf, ``use.slices`` has
the slices that took part in a use: ``x[edge_index[1]]`` gives ``{0: {1}}``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.watching import MAX_SLICES, How, Use, Watcher

#: The index that picks all of a leaf, and not one of its slices.
_WHOLE = ...


class IndexedSet(NamedTuple):
    """The set of rows that a leaf points into.

    Attributes:
        size: its number of rows.
        shifted: the model adds to the numbers before it uses them.
        has_spare_row: the indexed tensor has one row more, whose number stands for "no row".
    """

    size: int
    shifted: bool = False
    has_spare_row: bool = False


class IndexTargets:
    """What each integer leaf indexes, judged against the numbers of rows in the example."""

    def __init__(self, leaves: Sequence[Leaf], watch: Watcher) -> None:
        #: Every number that may be the size of a set of rows.
        self._sizes = {size for leaf in leaves for size in _possible_row_counts(leaf)}
        batch_vectors = filter(_may_be_batch_vector, leaves)
        self._sizes |= {int(leaf.array[-1]) + 1 for leaf in batch_vectors}
        #: The leaves whose own values define a set, as cluster numbers do.
        self._cluster_vectors: set[Leaf] = set()
        for leaf in leaves:
            if leaf.uses and leaf.array.size and not is_used_as_category(leaf):
                self._note_new_set(leaf, watch)
        self._sizes |= {int(leaf.array.max()) + 1 for leaf in self._cluster_vectors}

    def _note_new_set(self, leaf: Leaf, watch: Watcher) -> None:
        """Record a set that no array has rows for, if the leaf's values define one.

        Clusters show in two ways. The model may compare the numbers with each other, as in
        ``cluster[:, None] == cluster``. Or it may scatter into ``cluster.max() + 1`` rows.
        """
        if leaf.was_used(How.GROUPS):
            if self.target(leaf) is None:
                self._cluster_vectors.add(leaf)
            return
        for place in _whole_or_each_end(leaf):
            size = int(leaf.array[place].max()) + 1
            is_new = size not in self._sizes and size in _scattered_sizes(leaf.uses)
            if is_new and not _is_fixed_size(size, leaf, place, watch):
                self._sizes.add(size)
                # In [2, K] pairs of a node and a hyperedge, only one end names the new set.
                if place is _WHOLE:
                    self._cluster_vectors.add(leaf)
                return

    def target(self, leaf: Leaf, axis: int | None = None, place: int = 0) -> IndexedSet | None:
        """The set that the leaf points into. With ``axis``, only its slice at ``place`` counts."""
        values, uses = leaf.original_tensor, leaf.uses
        if axis is not None:
            values = values.select(axis, place)
            uses = [use for use in uses if axis not in use.slices or place in use.slices[axis]]
        if not values.numel() or any(use.how is How.LOOKS_UP for use in uses):
            return None
        highest = int(values.max())
        for use in uses:
            if use.how not in (How.GATHERS, How.SCATTERS) or highest >= use.axis_length:
                continue
            if use.axis_length in self._sizes:
                return IndexedSet(use.axis_length, use.shifted)
            last_row = use.axis_length - 1  # The model may have appended it, for "no row".
            if last_row in self._sizes and (leaf.original_tensor == last_row).any():
                return IndexedSet(last_row, use.shifted, has_spare_row=True)
        if leaf in self._cluster_vectors:
            return IndexedSet(highest + 1)
        return None

    def sizes_by_slice(self, leaf: Leaf, axis: int) -> list[int | None]:
        """For each slice along this axis, the size of the set that it points into, or None."""
        places = range(leaf.original_tensor.shape[axis])
        targets = (self.target(leaf, axis, place) for place in places)
        return [target and target.size for target in targets]

    def axis_of_unlike_slices(self, leaf: Leaf) -> int | None:
        """The axis along which a table's slices mean different things, or None if they do not.

        It is 1 for ``[K, 3]`` triples of (head, relation, tail), of which only two index the nodes.
        """
        if leaf.original_tensor.dim() != 2:
            return None
        axis = _shorter_axis(leaf)
        if not 1 < leaf.original_tensor.shape[axis] <= MAX_SLICES:
            return None
        sizes = self.sizes_by_slice(leaf, axis)
        if len(sizes) == 2:  # If the model uses only one end of the edges, they are still edges.
            used = {place for use in leaf.uses for place in use.slices.get(axis, ())}
            sizes = [size for place, size in enumerate(sizes) if place in used]
        return axis if len(set(sizes)) > 1 else None


def _may_be_batch_vector(leaf: Leaf) -> bool:
    """Whether it may be a batch vector, such as ``[0, 0, 1, 1, 2]``.

    A leaf that only gathers rows counts only if its name or declared role says that it is one.
    """
    if leaf.was_only_used(How.GATHERS) and leaf.suggested_role != "batch":
        return False
    return leaf.holds_integers and leaf.is_like_batch_vector and not is_used_as_category(leaf)


def is_used_as_category(leaf: Leaf) -> bool:
    """Whether the leaf goes into an embedding, or is made one-hot.

    In a table with few columns, every column must do so. (head, relation, tail) is no category just
    because its relation is looked up.
    """
    lookups = [use for use in leaf.uses if use.how in (How.LOOKS_UP, How.IS_MADE_ONE_HOT)]
    shape = leaf.original_tensor.shape
    if len(shape) != 2 or min(shape) > MAX_SLICES:
        return bool(lookups)
    axis = _shorter_axis(leaf)
    looked_up = {place for use in lookups for place in use.slices.get(axis, ())}
    return len(looked_up) == shape[axis]


def axis_taken_apart(table: Leaf) -> int | None:
    """The axis along which the model takes a table apart before it indexes with it, if seen.

    It is 0 for ``h[pairs[0]] * h[pairs[1]]``, and 1 for ``h[pairs[:, 0]] * h[pairs[:, 1]]``. It is
    None for ``h[pairs]``.
    """
    uses = [use for use in table.uses if use.how in (How.GATHERS, How.SCATTERS)]
    for axis in (0, 1):
        if uses and all(len(use.slices.get(axis, ())) == 1 for use in uses):
            return axis
    return None


def doubt_about_pairs(leaf: Leaf) -> str:
    """The doubt on an index of ``[2, K]`` whose pairs may lie in its rows or in its columns."""
    return (
        f"With shape {list(leaf.shape)}, the first axis of {leaf.path} may count two rows, or the "
        "two ends of each pair. Give an example with more than two rows, or edit the spec."
    )


def could_not_be_watched(leaf: Leaf) -> bool:
    """Whether some of its uses are hidden, as after ``tolist()``, and none shows a category."""
    return not is_used_as_category(leaf) and leaf.was_used(How.ESCAPES)


def _shorter_axis(table: Leaf) -> int:
    return 1 if table.original_tensor.shape[1] <= table.original_tensor.shape[0] else 0


def _scattered_sizes(uses: Sequence[Use]) -> set[int]:
    return {use.axis_length for use in uses if use.how is How.SCATTERS}


def _is_fixed_size(size: int, leaf: Leaf, place: Any, watch: Watcher) -> bool:
    """Whether the model scatters into ``size`` rows even if ``leaf[place]`` never names the last.

    The model is run again with the last number merged into the first: [0, 1, 2] becomes [0, 1, 0].
    Clusters then get one row fewer, while categories keep their number.
    """
    merged = leaf.original.clone()
    merged[place] = merged[place] % max(size - 1, 1)
    return size > 1 and size in _scattered_sizes(watch({leaf: merged}).uses[leaf])


def _whole_or_each_end(leaf: Leaf) -> list[Any]:
    """Indices that pick the whole leaf, or for ``[2, K]`` and ``[K, 2]`` each end of the pairs."""
    if not isinstance(leaf.original, torch.Tensor):  # Only torch's operations are watched.
        return []
    if len(leaf.shape) != 2 or 2 not in leaf.shape:
        return [_WHOLE]
    return [0, 1] if leaf.shape[0] == 2 else [(..., 0), (..., 1)]


def _possible_row_counts(leaf: Leaf) -> set[int]:
    """The sizes that could be a number of rows, going by this leaf alone."""
    shape = leaf.shape
    if leaf.is_sparse_matrix and leaf.suggested_role != "node":
        return set(shape[:2])
    if not shape:
        return {int(leaf.original_tensor)} if leaf.is_python_int else set()
    if leaf.holds_integers and len(shape) == 2 and shape[0] <= 3 < shape[1]:  # [2, E] or [3, faces]
        return {shape[1]}
    if len(shape) <= 2:
        return {shape[0]}
    return {*shape[:-1], shape[0] * shape[1]}  # A padded batch is often flattened.
