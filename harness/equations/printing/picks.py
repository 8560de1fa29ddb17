"""Says in a paper's words which entries a ``Pick`` takes: a slice, a transpose, or all of them.

A *term* is an expression in the model's equation, such as W x_j. A ``Pick`` is a term that indexes
its operand: ``operand.ravel()[positions]``.
"""

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import (
    Aggregate,
    Apply,
    Pick,
    Pool,
    Product,
    Softmax,
    Sum,
    Term,
    Weight,
)
from gnncheck.reference.graphs.graph import Array


def is_weight(term: Term) -> bool:
    """Whether the term is a weight, or some entries of a weight."""
    return isinstance(term.operand if isinstance(term, Pick) else term, Weight)


def without_repeats(term: Pick) -> Array:
    """The pick's positions, with no axis that only repeats them or has size 1."""
    positions = term.positions.array
    for axis in range(positions.ndim):
        first = positions.take([0], axis)
        if (positions == first).all():
            positions = first
    return np.squeeze(positions)


def is_in_order(term: Pick) -> bool:
    """Whether the pick has all entries in their order, though perhaps reshaped or broadcast."""
    return np.array_equal(without_repeats(term).ravel(), np.arange(term.operand.size))


def is_transpose(term: Pick) -> bool:
    positions = without_repeats(term)
    return positions.ndim == 2 and np.array_equal(positions.T.ravel(), np.arange(term.operand.size))


def copies_along(term: Term, axis: int) -> list[Term]:
    """The copies, if the term is one value several times over, end to end. Otherwise ``[term]``."""
    if not isinstance(term, Pick) or term.operand.size == 1:
        return [term]
    count = term.size // term.operand.size
    if count < 2 or term.shape[axis] % count:
        return [term]
    first, *others = np.split(term.positions.array, count, axis)
    if not all(np.array_equal(first, each) for each in others):
        return [term]
    return [algebra.pick(term.operand, first)] * count


def head_axes(term: Term) -> set[int]:
    """The axes of a term that count the heads of an attention inside it.

    A term's shape leaves out the nodes and edges. So attention weights have the shape ``(heads,)``,
    and the messages that they scale have ``(heads, features)``.
    """
    if isinstance(term, Softmax):
        return set(range(len(term.shape)))
    if isinstance(term, Pick):
        moved = [_axes_that_run_along(term, each) for each in head_axes(term.operand)]
        # If the heads are spread over several axes, no single axis counts the heads.
        return {axes[0] for axes in moved if len(axes) == 1}
    # These keep their operands' axes. If only one is left, the heads may have been joined into it.
    if len(term.shape) > 1 and isinstance(term, Product | Aggregate | Pool | Apply | Sum):
        return set().union(*(head_axes(each) for each in term.operands))
    if isinstance(term, Apply) and term.function == "dropout":  # Of attention weights.
        return head_axes(term.operand)
    return set()


def _axes_that_run_along(term: Pick, operand_axis: int) -> list[int]:
    """The term's axes along which the index into this axis of its operand changes."""
    index = np.unravel_index(term.positions.array, term.operand.shape)[operand_axis]
    return [axis for axis in range(index.ndim) if np.diff(index, axis=axis).any()]


def slice_text(positions: Array, shape: tuple[int, ...]) -> str | None:
    """Such as ``0:4, :``, if the positions fill a block of an array of this shape."""
    indices = np.unravel_index(np.unique(positions), shape)
    bounds = [(int(each.min()), int(each.max()) + 1) for each in indices]
    if np.prod([stop - start for start, stop in bounds]) != len(indices[0]):
        return None
    parts = []
    for (start, stop), size in zip(bounds, shape, strict=True):
        if stop - start == size:
            parts.append(":")
        else:
            parts.append(str(start) if stop == start + 1 else f"{start}:{stop}")
    return ", ".join(parts)
