"""Finds the term that each operand of a torch operation holds, and which axes run over nodes.

A *term* is an expression in the model's equation, such as W x_j. A ``CodedArray`` is a tensor's
values with one integer *code* for each entry. A code has two pieces: an *entry id*, which names a
term and a position within that term, and the nodes that the entry belongs to. So the code of
``x[5, 2]`` says "position 2 of the term x, at node 5". The entries of a weight belong to no node.

An axis is a *row axis* if the nodes change along it, and a *feature axis* otherwise. For example,
aligning ``x[target]`` with ``x[source]``, both ``[edges, 4]``, gives the row axis 0, the feature
axis 1, and the terms x_i and x_j of shape ``(4,)``. Node i receives a message, and node j sends it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gnncheck.equations.translating.codes import (
    CodedArray,
    TermAtNodes,
    any_entry_has_a_node,
    entry_ids_of,
    nodes_of_rows,
    nodes_vary,
)
from gnncheck.equations.translating.common_nodes import on_common_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.mixed_rows import as_one_term
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Term
from gnncheck.reference.graphs.graph import Array


@dataclass
class Aligned:
    """The operands of one operation, as terms on the same axes.

    An axis that mixed rows and features has been split: ``[nodes * heads, 4]`` becomes
    ``[nodes, heads, 4]``. An axis of size 1 is neither a row axis nor a feature axis.

    Attributes:
        terms: one for each operand. A term has an axis for each feature axis, or no axes at all.
        i, j: the nodes of the rows, with size 1 on all other axes.
        shape: the shape that the operands broadcast to, after splitting.
        original_axes: for each axis of ``shape``, the operands' axis that it came from. In the
            example above, ``[0, 0, 1]``.
    """

    terms: list[Term]
    i: Array
    j: Array
    shape: tuple[int, ...]
    original_axes: list[int]
    row_axes: list[int]
    feature_axes: list[int]

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.feature_axes)

    @property
    def term(self) -> Term:
        """The operand's term, if a single operand was aligned."""
        [term] = self.terms
        return term

    @property
    def term_at_nodes(self) -> TermAtNodes:
        return TermAtNodes(self.term, self.i, self.j)

    def rows_within(self, axes: Sequence[int]) -> list[int]:
        """The row axes that came from these axes of the operands."""
        return [axis for axis in self.row_axes if self.original_axes[axis] in axes]

    def features_within(self, axes: Sequence[int]) -> list[int]:
        """The axes of the terms that came from these axes of the operands."""
        originals = [self.original_axes[axis] for axis in self.feature_axes]
        return [term_axis for term_axis, original in enumerate(originals) if original in axes]

    def place_in_tensor(self, result: Term, reduced_axes: Sequence[int] = ()) -> PlacedTerm:
        """Say where the entries of the operation's ``result`` lie in the result's tensor.

        That tensor has the operands' rows and axes, except that the ``reduced_axes`` have size 1.
        For x_i − x_j with 4 features, one row is ``(1, 4)`` and the tensor ``(edges, 4)``.
        """
        shape = tuple(1 if axis in reduced_axes else size for axis, size in enumerate(self.shape))
        kept_features = [axis for axis in self.feature_axes if axis not in reduced_axes]
        # A result that is one number has no axes at all, and so gets size 1 on every axis.
        size_of_axis = dict(zip(kept_features, result.shape, strict=False))
        one_row_shape = tuple(size_of_axis.get(axis, 1) for axis in range(len(shape)))
        return PlacedTerm(algebra.squeeze(result), one_row_shape, self.i, self.j, shape)


def placed_term_of(context: Context, tensor: CodedArray) -> PlacedTerm:
    """The term that a single tensor holds, with its position in that tensor."""
    aligned = align(context, [tensor])
    return aligned.place_in_tensor(aligned.term)


def term_of_each_row(context: Context, tensor: CodedArray) -> Term:
    """The term that each row of a ``[rows, *features]`` tensor holds, with the size of a row.

    The comments follow an ``[edges, 4]`` tensor, each of whose rows repeats one number s.
    """
    aligned = align(context, [tensor])
    placed = aligned.place_in_tensor(aligned.term)  # s, with the ``one_row_shape`` (1, 1).
    # Aligning may have split an axis, so find the axes that did not come from axis 0, the rows.
    within_row = [axis for axis, original in enumerate(aligned.original_axes) if original != 0]
    term = algebra.reshape(placed.term, [placed.one_row_shape[axis] for axis in within_row])  # (1,)
    term = algebra.broadcast(term, [aligned.shape[axis] for axis in within_row])  # (4,)
    return algebra.squeeze(term)


def align(context: Context, operands: Sequence[CodedArray]) -> Aligned:
    """Sort the axes into rows and features, and give each operand as a term on common rows.

    The operands must broadcast against each other. Raises Untranslatable if they are empty, or if
    an operand holds no single term.
    """
    joint_shape = np.broadcast_shapes(*(each.codes.shape for each in operands))
    if not prod(joint_shape):
        raise Untranslatable
    operands = [_with_leading_axes(each, rank=len(joint_shape)) for each in operands]

    # Split each axis that mixes rows and features.
    with_nodes = _codes_with_nodes(operands)
    all_codes = [each.codes for each in operands]
    splits = [_split(axis, size, all_codes, with_nodes) for axis, size in enumerate(joint_shape)]
    operands = [each.reshape(_split_shape(each.codes.shape, splits)) for each in operands]
    shape = _split_shape(joint_shape, splits)
    original_axes = [axis for axis, sizes in enumerate(splits) for _ in sizes]

    with_nodes = _codes_with_nodes(operands)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    row_axes = [axis for axis in long_axes if any(nodes_vary(codes, axis) for codes in with_nodes)]
    feature_axes = [axis for axis in long_axes if axis not in row_axes]

    found = [_term_at_nodes(context, each, row_axes, feature_axes) for each in operands]
    terms, i, j = on_common_nodes(context, found, len(shape))
    return Aligned(terms, i, j, shape, original_axes, row_axes, feature_axes)


def _with_leading_axes(tensor: CodedArray, rank: int) -> CodedArray:
    shape = tensor.codes.shape
    return tensor.reshape((1,) * (rank - len(shape)) + shape)


def _codes_with_nodes(operands: Sequence[CodedArray]) -> list[Array]:
    """The codes of the operands in which some entry belongs to a node. Weights are left out."""
    return [each.codes for each in operands if any_entry_has_a_node(each.codes)]


def _entries_vary(codes: Array, axis: int) -> bool:
    """Whether the term, or the position within the term, changes along an axis."""
    if codes.shape[axis] == 1:
        return False
    entry_ids = entry_ids_of(codes)
    return bool((entry_ids != entry_ids.take([0], axis)).any())


def _split(axis: int, size: int, all_codes: list[Array], with_nodes: list[Array]) -> list[int]:
    """Factor an axis, such as ``nodes * heads``, so that no new axis mixes rows and features.

    Returns the sizes of the new axes, or ``[size]`` if no factoring does that.
    """

    def reshaped(codes: Array, sizes: list[int]) -> Array:
        new_axes = sizes if codes.shape[axis] > 1 else [1] * len(sizes)
        return codes.reshape(*codes.shape[:axis], *new_axes, *codes.shape[axis + 1 :])

    def is_mixed(new_axis: int, sizes: list[int]) -> bool:
        has_rows = any(nodes_vary(reshaped(codes, sizes), new_axis) for codes in with_nodes)
        return has_rows and any(
            _entries_vary(reshaped(codes, sizes), new_axis) for codes in all_codes
        )

    for sizes in _factorings(size):
        if not any(is_mixed(new_axis, sizes) for new_axis in range(axis, axis + len(sizes))):
            return sizes
    return [size]


def _factorings(size: int) -> Iterator[list[int]]:
    """The ways to write a size as one, two or three factors: [8], [2, 4], [4, 2], [2, 2, 2]."""
    yield [size]
    divisors = [each for each in range(2, size) if size % each == 0]
    for outer in divisors:
        yield [outer, size // outer]
    for outer in divisors:
        for inner in divisors:
            if size % (outer * inner) == 0 and outer * inner < size:
                yield [outer, size // (outer * inner), inner]


def _split_shape(shape: Sequence[int], splits: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Replace each axis by the sizes in its split. An axis of size 1 splits into axes of size 1."""
    new_shape: list[int] = []
    for size, sizes in zip(shape, splits, strict=True):
        new_shape += sizes if size > 1 else [1] * len(sizes)
    return tuple(new_shape)


def _term_at_nodes(
    context: Context, tensor: CodedArray, row_axes: list[int], feature_axes: list[int]
) -> TermAtNodes:
    """One operand as a term, with the nodes i and j of its rows."""
    codes = tensor.codes
    rows_hold_different_terms = any(_entries_vary(codes, axis) for axis in row_axes)
    if rows_hold_different_terms:  # As when the rows of self-loops were appended to the edges'.
        return as_one_term(context, tensor, feature_axes)

    term = context.numbering.term_of(_entry_ids_of_one_row(codes, feature_axes))
    if term is None:
        raise Untranslatable
    i, j = nodes_of_rows(codes, feature_axes)
    return TermAtNodes(term, i, j)


def _entry_ids_of_one_row(codes: Array, feature_axes: list[int]) -> Array:
    """The entry ids of the first row, in the shape that the row's term should have.

    Take codes of shape ``[edges, heads, 4]``. The result is ``[heads, 4]`` for messages, and
    ``[heads, 1]`` for attention weights that were only expanded to 4 features.
    """
    index: list[slice | int] = []
    for axis in range(codes.ndim):
        if axis not in feature_axes:
            index.append(0)  # Take the first row, and drop the axis.
        elif _entries_vary(codes, axis):
            index.append(slice(None))
        else:
            index.append(slice(1))  # The operand was only expanded along this axis.
    entry_ids = entry_ids_of(np.asarray(codes[tuple(index)]))
    if entry_ids.size == 1:  # A term that is one number has no axes.
        return entry_ids.reshape(())
    return entry_ids
