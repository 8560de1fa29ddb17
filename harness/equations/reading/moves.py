"""Reads the operations that only move entries, by doing the same to their codes.

A *code* is an integer that says which term's entry a tensor's entry holds, and for which nodes (see
``cells``). So transposing a tensor's codes gives the codes of its transpose. A ``Held`` is a
recorded tensor, and a ``Step`` a recorded operation.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from gnncheck.equations.reading.aligning import Placed, align, on_common_rows, rows_vary
from gnncheck.equations.reading.cells import Cells, rows_of
from gnncheck.equations.reading.operands import Operands
from gnncheck.equations.reading.patchwork import as_one_term
from gnncheck.equations.reading.tape import Held, Step, Unreadable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import at, linked
from gnncheck.equations.tree.terms import ITSELF, At, Scope, Term
from gnncheck.instruments.memory import Region
from gnncheck.reference.graphs.graph import Array

_RESHAPES = {
    *("view", "unsafe_view", "reshape", "squeeze", "unsqueeze", "clone", "detach", "alias"),
    *("contiguous", "lift_fresh", "to_dense", "to_sparse", "to_sparse_csr", "to_sparse_csc"),
    *("coalesce", "to_copy"),
}
_REARRANGEMENTS = {
    *("t", "transpose", "permute", "expand", "repeat", "select", "slice", "narrow", "flip"),
    *("roll", "unbind", "split", "unsafe_split", "split_with_sizes", "diagonal", "unfold"),
    *("index", "index_select", "gather", "masked_select"),
}
#: The first argument is what they move.
MOVES: set[str] = _RESHAPES | _REARRANGEMENTS


def plain(argument: Any) -> Any:
    """The argument with a dense tensor in place of each ``Held``."""
    if isinstance(argument, list):
        return [plain(each) for each in argument]
    return argument.dense if isinstance(argument, Held) else argument


def _as_tensor(codes: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(codes))


def _results(step: Step, *codes: Array) -> list[Cells]:
    return [Cells(own, held.array) for own, held in zip(codes, step.outputs, strict=True)]


def holds_only_numbers(operands: Operands, tensors: list[Held]) -> bool:
    """Whether the step meets no feature or weight, and no entry is known to belong to a node.

    What is pieced together from such tensors, as an adjacency matrix is, is left to ``by_value``.
    """
    known = [operands.codes[each] for each in tensors if each in operands.codes]
    return not operands.meets_data and not any(rows_of(each).any() for each in known)


def move(operands: Operands, step: Step) -> list[Cells]:
    codes = operands.cells(step.args[0]).codes
    if step.name in _RESHAPES:
        return _results(step, codes.reshape(step.outputs[0].shape))
    kwargs = {name: plain(each) for name, each in step.kwargs.items()}
    moved = step.function(_as_tensor(codes), *plain(step.args[1:]), **kwargs)
    parts = moved if isinstance(moved, list | tuple) else [moved]
    return _results(step, *(part.numpy() for part in parts))


def copy(operands: Operands, step: Step) -> list[Cells]:
    """``target.copy_(source)``, whose result has the source's codes."""
    codes = operands.cells(step.args[1], as_a_row=True).codes
    return _results(step, np.broadcast_to(codes, step.outputs[0].shape))


def pad(operands: Operands, step: Step) -> list[Cells]:
    codes = _as_tensor(operands.cells(step.args[0]).codes)
    # As a fill value, a code would pass through a float and lose digits.
    fill = int(operands.cells(step.argument(2, "value", 0)).codes)
    return _results(step, step.function(codes - fill, step.args[1], 0).numpy() + fill)


def overwrite(operands: Operands, step: Step) -> list[Cells]:
    """``index_put``, ``index_copy`` or ``scatter``: one tensor's entries replace another's."""
    if holds_only_numbers(operands, step.inputs):
        raise Unreadable
    last = 2 if step.name == "index_put" else 3
    old, new = (_as_tensor(operands.cells(step.args[place]).codes) for place in (0, last))
    operation = getattr(torch.ops.aten, step.name)
    if step.name == "scatter" and not new.dim():
        new = new.expand(step.args[2].shape)
    codes = operation(old, *plain(step.args[1:last]), new).numpy()
    return [_as_matrix(operands, *_results(step, codes))]


def _as_matrix(operands: Operands, cells: Cells) -> Cells:
    """Recode a nodes × nodes matrix as one term of pairs, if it can be. Others stay as they are."""
    context, shape = operands.context, cells.codes.shape
    rows = next(context.layouts(shape), None)
    if rows is None or rows.scope is not Scope.PAIR or rows.i.shape == rows.j.shape:
        return cells
    of_rows = np.broadcast_shapes(rows.i.shape, rows.j.shape)
    features = [axis for axis, size in enumerate(shape) if size > of_rows[axis]]
    owners = rows_of(cells.codes).max(tuple(features), keepdims=True)
    try:
        term, i, j = as_one_term(context, cells, owners, features)
    except Unreadable:  # A loop may still be filling it.
        return cells
    sizes = [shape[axis] for axis in features]
    spread = tuple(size if axis in features else 1 for axis, size in enumerate(shape))
    return Placed(algebra.broadcast(term, sizes), spread, i, j, shape).cells(context)


def sparse_matrix(operands: Operands, step: Step) -> list[Cells]:
    """A sparse matrix is read as the dense one that it stands for."""
    if not operands.meets_data:
        raise Unreadable
    values = step.inputs[-1]
    places = _sparse_places(step.outputs[0].tensor)
    stores_a_place_twice = len(np.unique(np.stack(places), axis=1).T) < len(places[0])
    if stores_a_place_twice:
        raise Unreadable
    codes = np.full(step.outputs[0].shape, operands.cells(0).codes)
    codes[places] = operands.cells(values).codes
    return [_as_matrix(operands, *_results(step, codes))]


def sparse_values(operands: Operands, step: Step) -> list[Cells]:
    [matrix] = step.inputs
    return _results(step, operands.cells(matrix).codes[_sparse_places(matrix.tensor)])


def _sparse_places(matrix: torch.Tensor) -> tuple[Array, ...]:
    """Where the stored values lie, in the order in which they are stored."""
    if matrix.layout == torch.sparse_coo:
        return tuple(matrix._indices().numpy())
    if matrix.layout == torch.sparse_csc:
        return _sparse_places(matrix.t())[::-1]
    counts = np.diff(matrix.crow_indices().numpy())
    return np.repeat(np.arange(len(counts)), counts), matrix.col_indices().numpy()


def assemble(operands: Operands, step: Step) -> list[Cells]:
    """A tensor after writes through views of it: replay them on a storage of codes."""
    [result] = step.outputs
    regions = [each.value.region for each in (*step.inputs, result)]
    storage = np.zeros(max(map(_end_of, regions)), np.int64)
    for part in step.inputs:
        view = _view_of(storage, part.value.region)
        if view.shape != part.shape:
            raise Unreadable
        view[...] = operands.cells(part, as_a_row=True).codes
    return _results(step, _view_of(storage, result.value.region).copy())


def _end_of(region: Region) -> int:
    """How many entries a storage needs for this region, whose last axis is one entry's bytes."""
    steps = zip(region.shape[:-1], region.strides, strict=False)
    last_byte = region.offset + sum(max(size - 1, 0) * stride for size, stride in steps)
    return last_byte // region.shape[-1] + 1


def _view_of(storage: Array, region: Region) -> Array:
    """The view of a storage of codes that lies where the region lies in the tensor's storage."""
    entry_bytes = region.shape[-1]
    strides = [stride // entry_bytes * storage.itemsize for stride in region.strides[:-1]]
    return as_strided(storage[region.offset // entry_bytes :], region.shape[:-1], strides)


def join(operands: Operands, step: Step) -> list[Cells]:
    """``cat`` and ``stack``, of rows or of features."""
    tensors = [each for each in step.args[0] if each.array.size]
    axis = step.argument(1, "dim", 0) % len(step.outputs[0].shape)
    known = [operands.codes[each] for each in tensors if each in operands.codes]
    has_rows = any(rows_vary(codes, each) for codes in known for each in range(codes.ndim))
    parts = [operands.cells(each, as_a_row=not has_rows) for each in tensors]
    if step.name == "stack":
        parts = [Cells(*(np.expand_dims(array, axis) for array in each)) for each in parts]

    owners = {int(rows_of(each.codes).max()) for each in parts} - {0}
    are_single_rows = not has_rows and all(each.codes.shape[axis] == 1 for each in parts)
    joins_rows = are_single_rows or any(rows_vary(each.codes, axis) for each in parts)
    if owners and not joins_rows:
        parts = _side_by_side(operands, parts)
    return _results(step, np.concatenate([each.codes for each in parts], axis))


def _side_by_side(operands: Operands, parts: list[Cells]) -> list[Cells]:
    """Put the parts on common rows. Those of ``[x[target], x[source]]`` become x_i and x_j."""
    context = operands.context
    frames = [align(context, [each]) for each in parts]
    rank = parts[0].codes.ndim
    if any(len(frame.shape) != rank for frame in frames):
        return parts
    terms, i, j = on_common_rows(
        context, [(each.terms[0], each.i, each.j) for each in frames], rank
    )
    placed = [
        Placed.of(term, replace(frame, i=i, j=j)) for term, frame in zip(terms, frames, strict=True)
    ]
    if max(term.scope for term in terms) is Scope.PAIR:
        # All must have the rows of pairs, also a part that belongs to the whole graph.
        placed = [replace(each, term=_as_pairs(each.term)) for each in placed]
    return [each.cells(context) for each in placed]


def _as_pairs(term: Term) -> Term:
    if term.scope is not Scope.GRAPH:
        return term
    return At((term,), term.shape, Scope.PAIR, "i")


def look_up(operands: Operands, table: Held, index: Held) -> list[Cells]:
    """Rows of a table of weights, by numbers that are features or degrees."""
    context = operands.context
    frame = align(context, [operands.cells(index)])
    rows = Placed.of(frame.terms[0], frame)
    cells = operands.cells(table)
    whole = align(context, [cells]).terms[0]
    entry = tuple(size for size in table.shape[1:] if size > 1)
    term = algebra.lookup(algebra.reshape(whole, (table.shape[0], *entry)), rows.term)
    ones = (1,) * len(table.shape[1:])
    i, j = (each.reshape(*each.shape, *ones) for each in (rows.i, rows.j))
    placed = Placed(term, rows.spread + table.shape[1:], i, j, rows.shape + table.shape[1:])
    return [placed.cells(context)]


def one_hot(operands: Operands, index: Held, count: int) -> Cells:
    """The index has a last axis of size 1, which becomes one of size ``count``."""
    frame = align(operands.context, [operands.cells(index)])
    rows = Placed.of(frame.terms[0], frame)
    term = algebra.one_hot(rows.term, count)
    placed = Placed(term, (*rows.spread[:-1], count), rows.i, rows.j, (*rows.shape[:-1], count))
    return placed.cells(operands.context).reshape((*index.shape[:-1], count))


def chooses_a_feature(operands: Operands, tensor: Held, axis: int, index: Held) -> bool:
    """Whether a ``gather`` or ``scatter`` takes one entry of each row, by an input."""
    is_last = axis % len(tensor.shape) == len(tensor.shape) - 1
    is_one_each = index.shape == (*tensor.shape[:-1], 1) and len(index.shape) > 1
    return is_last and is_one_each and index in operands.codes and operands.is_data(index)


def rows_of_table(operands: Operands, step: Step) -> list[Cells]:
    """``embedding`` with an index that is not of features, such as that of a virtual node."""
    table, index = step.args[:2]
    return _results(step, operands.cells(table).codes[index.array])


def diagonal_matrix(operands: Operands, step: Step) -> list[Cells]:
    """``diag_embed`` of one number for each node: that number where j = i, and 0 elsewhere."""
    context, vector = operands.context, operands.cells(step.args[0])
    frame = align(context, [vector])
    [term] = frame.terms
    if term.scope is not Scope.NODE or frame.feature_axes or len(frame.shape) != vector.codes.ndim:
        raise Unreadable
    matrix = algebra.apply("where", linked(ITSELF), at(term, "i"), algebra.ZERO)
    shape = step.outputs[0].shape
    i, j = frame.i[..., :, None], frame.i[..., None, :]
    return [Placed(matrix, (1,) * len(shape), i, j, shape).cells(context)]
