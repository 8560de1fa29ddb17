"""Decides from what the model did with an integer leaf whether it points into a set of rows.

A *leaf* is a tensor or integer of the user's example, and its ``uses`` are what the model was seen
to index with it. A *line* is one row or column of a table, such as the sources in ``edge_index``.
Sets of rows are told apart here only by their sizes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.watching import MAX_SLICES, How, Use, Watcher
from gnncheck.reference.graphs.graph import Array

#: The index that picks all of a leaf, and not one of its lines.
_WHOLE = ...


class IndexedSet(NamedTuple):
    """The set of rows that a leaf points into.

    Attributes:
        size: its number of rows.
        shifted: the model adds to the numbers before it uses them.
        has_spare_row: it indexes one row more, which stands for none.
    """

    size: int
    shifted: bool = False
    has_spare_row: bool = False


class IndexTargets:
    """What each integer leaf indexes, judged against the numbers of rows in the example."""

    def __init__(self, leaves: Sequence[Leaf], watch: Watcher) -> None:
        #: Every number that may be the size of a set of rows.
        self._sizes = {size for leaf in leaves for size in _row_counts(leaf)}
        self._sizes |= {int(leaf.array[-1]) + 1 for leaf in leaves if _may_count_graphs(leaf)}
        #: The leaves whose own values define a set, as cluster numbers do.
        self._groups: set[Leaf] = set()
        for leaf in leaves:
            if leaf.uses and leaf.array.size and not is_used_as_category(leaf):
                self._note_new_set(leaf, watch)
        self._sizes |= {int(leaf.array.max()) + 1 for leaf in self._groups}

    def _note_new_set(self, leaf: Leaf, watch: Watcher) -> None:
        """Record a set that no shape shows, if the leaf's values define one, as clusters do."""
        if leaf.was_used(How.GROUPS):
            if self.target(leaf) is None:
                self._groups.add(leaf)
            return
        for place, values in _lines_of(leaf):
            size = int(values.max()) + 1
            is_new = size not in self._sizes and size in _scattered_sizes(leaf.uses)
            if is_new and not _is_fixed_size(size, leaf, place, watch):
                self._sizes.add(size)
                if place is _WHOLE:  # One end of a list of pairs gives only a size.
                    self._groups.add(leaf)
                return

    def target(self, leaf: Leaf, axis: int | None = None, line: int = 0) -> IndexedSet | None:
        """The set that the leaf points into, or one ``line`` of it along ``axis``."""
        values = leaf.original_tensor if axis is None else leaf.original_tensor.select(axis, line)
        uses = [use for use in leaf.uses if axis is None or line in use.slices.get(axis, [line])]
        if not values.numel() or any(use.how is How.LOOKS_UP for use in uses):
            return None
        highest = int(values.max())
        for use in uses:
            if use.how in (How.GATHERS, How.SCATTERS) and highest < use.axis_length:
                if use.axis_length in self._sizes:
                    return IndexedSet(use.axis_length, use.shifted)
                if (
                    use.axis_length - 1 in self._sizes
                    and (leaf.original_tensor == use.axis_length - 1).any()
                ):
                    return IndexedSet(use.axis_length - 1, use.shifted, has_spare_row=True)
        if leaf in self._groups:
            return IndexedSet(highest + 1)
        return None

    def sizes_by_slice(self, leaf: Leaf, axis: int) -> list[int | None]:
        """For each line along this axis, the size of the set that it points into, or None."""
        targets = (
            self.target(leaf, axis, line) for line in range(leaf.original_tensor.shape[axis])
        )
        return [target and target.size for target in targets]

    def axis_of_unlike_slices(self, leaf: Leaf) -> int | None:
        """The axis along which a table's lines point into different sets, or only some point."""
        if leaf.original_tensor.dim() != 2:
            return None
        axis = _shorter_axis(leaf)
        if not 1 < leaf.original_tensor.shape[axis] <= MAX_SLICES:
            return None
        sizes = self.sizes_by_slice(leaf, axis)
        # A line of a pair that the model leaves alone is taken to be like the other.
        used = {line for use in leaf.uses for line in use.slices.get(axis, ())}
        if len(sizes) == 2:
            sizes = [size for line, size in enumerate(sizes) if line in used]
        return axis if len(set(sizes)) > 1 else None


def _may_count_graphs(leaf: Leaf) -> bool:
    """Whether it may be a batch vector, such as ``[0, 0, 1, 1, 2]``.

    A leaf that only gathers rows counts only if its name or declared role says that it is one.
    """
    if leaf.was_only_used(How.GATHERS) and leaf.suggested_role != "batch":
        return False
    return leaf.holds_integers and leaf.is_like_batch_vector and not is_used_as_category(leaf)


def is_used_as_category(leaf: Leaf) -> bool:
    """Whether all of it picks rows of weights or is made one-hot."""
    lookups = [use for use in leaf.uses if use.how in (How.LOOKS_UP, How.IS_MADE_ONE_HOT)]
    if leaf.original_tensor.dim() != 2 or min(leaf.original_tensor.shape) > MAX_SLICES:
        return bool(lookups)
    axis = _shorter_axis(leaf)
    looked_up = {line for use in lookups for line in use.slices.get(axis, ())}
    return len(looked_up) == leaf.original_tensor.shape[axis]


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
    """Whether it went where its uses cannot be seen, and is not known to be a category."""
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


def _lines_of(leaf: Leaf) -> list[tuple[Any, Array]]:
    """The whole leaf, or for a list of pairs each end, with the index that picks it."""
    if not hasattr(leaf.original, "clone"):
        return []
    places: list[Any] = [_WHOLE]
    if leaf.original_tensor.dim() == 2 and 2 in leaf.shape:
        places = [0, 1] if leaf.shape[0] == 2 else [(..., 0), (..., 1)]
    return [(place, leaf.array[place]) for place in places]


def _row_counts(leaf: Leaf) -> set[int]:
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
