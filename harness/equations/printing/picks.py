"""Says in a paper's terms which entries a ``Pick`` takes.

A ``Pick`` is a term that indexes its operand: ``operand.ravel()[positions]``.
"""

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Aggregate, Apply, Pick, Pool, Product, Softmax, Sum, Term
from gnncheck.reference.graphs.graph import Array


def without_repeats(term: Pick) -> Array:
    """Its positions, with no axis that only repeats them or has size 1."""
    positions = term.positions.values
    for axis in range(positions.ndim):
        first = positions.take([0], axis)
        if (positions == first).all():
            positions = first
    return np.squeeze(positions)


def is_in_order(term: Pick) -> bool:
    """Whether it has all entries in their order, though perhaps reshaped or broadcast."""
    return np.array_equal(without_repeats(term).ravel(), np.arange(term.operand.size))


def is_transpose(term: Pick) -> bool:
    positions = without_repeats(term)
    return positions.ndim == 2 and np.array_equal(positions.T.ravel(), np.arange(term.operand.size))


def copies_along(term: Term, axis: int) -> list[Term]:
    """The parts of a term that is one value several times over, end to end. Any other is whole."""
    if not isinstance(term, Pick) or term.operand.size == 1:
        return [term]
    count = term.size // term.operand.size
    if count < 2 or term.shape[axis] % count:
        return [term]
    first, *others = np.split(term.positions.values, count, axis)
    if not all(np.array_equal(first, each) for each in others):
        return [term]
    return [algebra.pick(term.operand, first)] * count


def head_axes(term: Term) -> set[int]:
    """The axes of a term that count the heads of an attention inside it."""
    if isinstance(term, Softmax):
        return set(range(len(term.shape)))
    if isinstance(term, Pick):
        operand, positions = term.operand, term.positions.values
        indices = np.unravel_index(positions, operand.shape) if operand.shape else ()
        varying = [
            [axis for axis in range(positions.ndim) if np.diff(indices[each], axis=axis).any()]
            for each in head_axes(operand)
        ]
        return {axes[0] for axes in varying if len(axes) == 1}
    if len(term.shape) > 1 and isinstance(term, Product | Aggregate | Pool | Apply | Sum):
        return set().union(*(head_axes(each) for each in term.operands))
    if isinstance(term, Apply) and term.function == "dropout":
        return head_axes(term.operand)
    return set()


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
