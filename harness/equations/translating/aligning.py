"""Lines up the operands of an operation: which axes count rows, and which term each one holds.

An axis counts *rows* if the nodes change along it, and *features* otherwise. Operands whose rows
belong to two different nodes, such as ``x[source]`` and ``x[target]``, meet in a term of pairs.

An operand comes as ``CodedArray``, with one integer *code* for each entry. ``entry_ids_of`` a code
says
which entry of which term it holds. ``packed_nodes_of`` it says for which nodes, and is 0 for none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gnncheck.equations.translating.codes import (
    NO_NODE,
    CodedArray,
    entry_ids_of,
    nodes_of,
    packed_nodes_of,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.patchwork import as_one_term
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import at_end, diagonal, swapped
from gnncheck.equations.tree.terms import Scope, Term
from gnncheck.reference.graphs.graph import Array


@dataclass
class Aligned:
    """Operands in one frame of axes. An axis that mixed rows and features has been split.

    Attributes:
        terms: each has an axis for every one of ``feature_axes``, or none at all.
        i, j: the nodes of the rows, with size 1 on all other axes.
        original_axes: for each axis, the tensors' own axis that it is a part of.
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
        """Of the feature axes."""
        return tuple(self.shape[axis] for axis in self.feature_axes)

    def rows_within(self, axes: Sequence[int]) -> list[int]:
        """The row axes that are parts of these axes of the tensors."""
        return [axis for axis in self.row_axes if self.original_axes[axis] in axes]

    def features_within(self, axes: Sequence[int]) -> list[int]:
        """The axes of the terms that are parts of these axes of the tensors."""
        original_axes = [self.original_axes[axis] for axis in self.feature_axes]
        return [place for place, origin in enumerate(original_axes) if origin in axes]


@dataclass
class PlacedTerm:
    """A term, with the place of its entries in a tensor: what a rule makes of an operation.

    Attributes:
        one_row_shape: the term's shape, with a 1 for each axis of rows.
        shape: what ``one_row_shape``, ``i`` and ``j`` broadcast to. The tensor is a reshape of
            that.
    """

    term: Term
    one_row_shape: tuple[int, ...]
    i: Array
    j: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, term: Term, aligned: Aligned, without: Sequence[int] = ()) -> "PlacedTerm":
        """A result in the frame of its operands. The axes ``without`` have been summed away."""
        shape = tuple(1 if axis in without else size for axis, size in enumerate(aligned.shape))
        kept = [axis for axis in aligned.feature_axes if axis not in without]
        sizes = dict(zip(kept, term.shape, strict=False))
        one_row_shape = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
        return cls(algebra.squeeze(term), one_row_shape, aligned.i, aligned.j, shape)

    def coded(self, context: Context) -> CodedArray:
        """The tensor's codes, and the values that the term has on this call's graphs."""
        codes = context.numbering.codes(self.term, self.one_row_shape, self.i, self.j)
        n = context.evaluator.num_nodes
        by_pair = np.broadcast_to(context.evaluator.value(self.term), (n, n, *self.term.shape))
        positions = np.arange(self.term.size).reshape(self.one_row_shape)
        where = np.unravel_index(positions, self.term.shape) if self.term.shape else ()
        values = by_pair[self.i, self.j, *where]
        return CodedArray(np.broadcast_to(codes, self.shape), np.broadcast_to(values, self.shape))


def align(context: Context, operands: Sequence[CodedArray]) -> Aligned:
    """Sort the axes into rows and features, and give each operand as a term on common rows.

    The operands must broadcast against each other.
    """
    whole = np.broadcast_shapes(*(each.codes.shape for each in operands))
    if not prod(whole):
        raise Untranslatable
    operands = [
        each.reshape((1,) * (len(whole) - each.codes.ndim) + each.codes.shape) for each in operands
    ]
    with_nodes = [each for each in operands if packed_nodes_of(each.codes).any()]
    parts = [_split(with_nodes, operands, axis, size) for axis, size in enumerate(whole)]
    operands = [each.reshape(_split_shape(each.codes.shape, parts)) for each in operands]
    shape = _split_shape(whole, parts)
    original_axes = [axis for axis, sizes in enumerate(parts) for _ in sizes]

    with_nodes = [each for each in operands if packed_nodes_of(each.codes).any()]
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    row_axes = [
        axis for axis in long_axes if any(nodes_vary(each.codes, axis) for each in with_nodes)
    ]
    feature_axes = [axis for axis in long_axes if axis not in row_axes]
    parsed = [_term_and_nodes(context, each, row_axes, feature_axes) for each in operands]
    terms, i, j = on_common_rows(context, parsed, len(shape))
    return Aligned(terms, i, j, shape, original_axes, row_axes, feature_axes)


def nodes_vary(codes: Array, axis: int) -> bool:
    """Whether the nodes change along an axis. Entries of no node, such as padding, are ignored."""
    if codes.shape[axis] == 1:
        return False
    rows = packed_nodes_of(codes)
    highest = rows.max(axis, keepdims=True)
    return bool(((rows != highest) & (rows != 0)).any())


def _entries_vary(codes: Array, axis: int) -> bool:
    if codes.shape[axis] == 1:
        return False
    entries = entry_ids_of(codes)
    return bool((entries != entries.take([0], axis)).any())


def _split(
    with_nodes: Sequence[CodedArray], operands: Sequence[CodedArray], axis: int, size: int
) -> list[int]:
    """Factor an axis, such as ``nodes * heads``, so that no part mixes rows and features.

    Returns the parts' sizes, or ``[size]`` if no factoring does that.
    """

    def is_pure(sizes: list[int]) -> bool:
        def split(each: CodedArray) -> Array:
            shape = each.codes.shape
            own = sizes if shape[axis] > 1 else [1] * len(sizes)
            return each.codes.reshape(*shape[:axis], *own, *shape[axis + 1 :])

        for part in range(axis, axis + len(sizes)):
            has_rows = any(nodes_vary(split(each), part) for each in with_nodes)
            if has_rows and any(_entries_vary(split(each), part) for each in operands):
                return False
        return True

    return next(filter(is_pure, _factorings(size)), [size])


def _factorings(size: int) -> Iterator[list[int]]:
    """Into one, two and then three factors. 8 gives [8], [2, 4], [4, 2] and [2, 2, 2]."""
    yield [size]
    divisors = [each for each in range(2, size) if size % each == 0]
    for outer in divisors:
        yield [outer, size // outer]
    for outer in divisors:
        for inner in divisors:
            if size % (outer * inner) == 0 and outer * inner < size:
                yield [outer, size // (outer * inner), inner]


def _split_shape(shape: Sequence[int], parts: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The shape with each axis split into its ``parts``. An axis of size 1 splits into ones."""
    pairs = zip(shape, parts, strict=True)
    return tuple(part if size > 1 else 1 for size, sizes in pairs for part in sizes)


def _term_and_nodes(
    context: Context, coded: CodedArray, row_axes: list[int], feature_axes: list[int]
) -> tuple[Term, Array, Array]:
    """One operand as a term, and the nodes i and j of its rows."""
    codes = coded.codes
    rows = packed_nodes_of(codes).max(tuple(feature_axes), keepdims=True)
    if any(_entries_vary(codes, axis) for axis in row_axes):
        return as_one_term(context, coded, rows, feature_axes)

    # An axis along which nothing changes is one that the operand was only expanded along.
    kept = [slice(None) if _entries_vary(codes, axis) else slice(1) for axis in feature_axes]
    one_row = tuple(slice(None) if axis in feature_axes else 0 for axis in range(codes.ndim))
    entries = entry_ids_of(np.asarray(codes[one_row])[tuple(kept)])
    term = context.numbering.term_of(entries if entries.size > 1 else entries.reshape(()))
    if term is None:
        raise Untranslatable
    return term, *nodes_of(rows)


def on_common_rows(
    context: Context, parsed: Sequence[tuple[Term, Array, Array]], rank: int
) -> tuple[list[Term], Array, Array]:
    """Rewrite operands, each given as (term, i, j), to share one i and j, and return all three.

    So ``x[target]`` and ``x[source]`` become x_i and x_j. The operands' rows may name at most two
    nodes. ``rank`` is the number of axes of i and j.
    """
    no_node = np.full((1,) * rank, NO_NODE)
    # The deepest term of pairs keeps its own i and j, since swapping them means rewriting it.
    pairs = sorted(
        (each for each in parsed if each[0].scope is Scope.PER_PAIR),
        key=lambda each: -each[0].depth,
    )
    named = [nodes for _, i, j in pairs for nodes in (i, j)]
    named += [i for term, i, _ in parsed if term.scope is Scope.PER_NODE]
    distinct: list[Array] = []
    for nodes in named:
        if not any((nodes == each).all() for each in distinct):
            distinct.append(nodes)
    if len(distinct) > 2 or any((each == NO_NODE).any() for each in distinct):
        raise Untranslatable

    graphs = [i for term, i, _ in parsed if term.scope is Scope.PER_GRAPH and (i != NO_NODE).all()]
    first = next(iter(distinct + graphs), no_node)  # The node that stands for each row.
    graph_of_node = context.evaluator.graph_of_node
    if any((graph_of_node[each] != graph_of_node[first]).any() for each in graphs):
        raise Untranslatable
    if len(distinct) < 2:
        return [diagonal(term) for term, _, _ in parsed], first, no_node

    i, j = distinct if pairs else _receiver_first(context, *distinct)
    return [_as_term_of_pair(*operand, common_i=i) for operand in parsed], i, j


def _as_term_of_pair(term: Term, own_i: Array, own_j: Array, common_i: Array) -> Term:
    """Rewrite a term whose rows are (own_i, own_j) for the pair that all operands share."""
    is_at_i = (own_i == common_i).all()
    if term.scope is not Scope.PER_PAIR:
        return at_end(term, "i" if is_at_i else "j")
    if (own_i == own_j).all():
        return at_end(diagonal(term), "i" if is_at_i else "j")
    return term if is_at_i else swapped(term)


def _receiver_first(context: Context, first: Array, second: Array) -> tuple[Array, Array]:
    """Order two arrays of nodes as (i, j): i receives the edges, or indexes a matrix's rows."""
    is_loop = first == second
    linked = context.evaluator.adjacency
    forwards = (linked[first, second] | is_loop).all()
    backwards = (linked[second, first] | is_loop).all()
    if forwards != backwards:
        return (first, second) if forwards else (second, first)
    is_source = any(np.array_equal(first.ravel(), j) for _, j in context.edge_lists[:1])
    runs_along_later_axis = first.shape < second.shape  # As (1, n) does, against (n, 1).
    if is_source or runs_along_later_axis:
        return second, first
    return first, second
