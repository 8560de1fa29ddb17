"""Reads the operations that only move entries, by doing the same to their codes.

A *code* is an integer that says which term's entry a tensor's entry holds, and for which nodes (see
``coded``). So transposing a tensor's codes gives the codes of its transpose. A ``Snapshot`` is a
recorded tensor, and a ``Step`` a recorded operation.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from gnncheck.equations.translating.aligning import PlacedTerm, align, nodes_vary, on_common_rows
from gnncheck.equations.translating.codes import CodedArray, packed_nodes_of
from gnncheck.equations.translating.patchwork import as_one_term
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import at_end, is_neighbour
from gnncheck.equations.tree.terms import ITSELF, AtEnd, Scope, Term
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
    """The argument with a dense tensor in place of each ``Snapshot``."""
    if isinstance(argument, list):
        return [plain(each) for each in argument]
    return argument.dense if isinstance(argument, Snapshot) else argument


def _as_tensor(codes: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(codes))


def _results(step: Step, *codes: Array) -> list[CodedArray]:
    return [
        CodedArray(own, snapshot.array) for own, snapshot in zip(codes, step.outputs, strict=True)
    ]


def holds_only_numbers(store: TensorStore, tensors: list[Snapshot]) -> bool:
    """Whether the step meets no feature or weight, and no entry is known to belong to a node.

    What is pieced together from such tensors, as an adjacency matrix is, is left to ``by_value``.
    """
    known = [store.codes[each] for each in tensors if each in store.codes]
    return not store.step_uses_data and not any(packed_nodes_of(each).any() for each in known)


def move(store: TensorStore, step: Step) -> list[CodedArray]:
    codes = store.coded(step.args[0]).codes
    if step.name in _RESHAPES:
        return _results(step, codes.reshape(step.outputs[0].shape))
    kwargs = {name: plain(each) for name, each in step.kwargs.items()}
    moved = step.function(_as_tensor(codes), *plain(step.args[1:]), **kwargs)
    parts = moved if isinstance(moved, list | tuple) else [moved]
    return _results(step, *(part.numpy() for part in parts))


def copy(store: TensorStore, step: Step) -> list[CodedArray]:
    """``target.copy_(source)``, whose result has the source's codes."""
    codes = store.coded(step.args[1], allow_single_row=True).codes
    return _results(step, np.broadcast_to(codes, step.outputs[0].shape))


def pad(store: TensorStore, step: Step) -> list[CodedArray]:
    codes = _as_tensor(store.coded(step.args[0]).codes)
    # As a fill value, a code would pass through a float and lose digits.
    fill = int(store.coded(step.argument(2, "value", 0)).codes)
    return _results(step, step.function(codes - fill, step.args[1], 0).numpy() + fill)


def overwrite(store: TensorStore, step: Step) -> list[CodedArray]:
    """``index_put``, ``index_copy`` or ``scatter``: one tensor's entries replace another's."""
    if holds_only_numbers(store, step.inputs):
        raise Untranslatable
    last = 2 if step.name == "index_put" else 3
    old, new = (_as_tensor(store.coded(step.args[place]).codes) for place in (0, last))
    operation = getattr(torch.ops.aten, step.name)
    if step.name == "scatter" and not new.dim():
        new = new.expand(step.args[2].shape)
    codes = operation(old, *plain(step.args[1:last]), new).numpy()
    return [_as_matrix(store, *_results(step, codes))]


def _as_matrix(store: TensorStore, coded: CodedArray) -> CodedArray:
    """Recode a nodes × nodes matrix as one term of pairs, if it can be. Others stay as they are."""
    context, shape = store.context, coded.codes.shape
    rows = next(context.guess_row_nodes(shape), None)
    if rows is None or rows.scope is not Scope.PER_PAIR or rows.i.shape == rows.j.shape:
        return coded
    of_rows = np.broadcast_shapes(rows.i.shape, rows.j.shape)
    features = [axis for axis, size in enumerate(shape) if size > of_rows[axis]]
    owners = packed_nodes_of(coded.codes).max(tuple(features), keepdims=True)
    try:
        term, i, j = as_one_term(context, coded, owners, features)
    except Untranslatable:  # A loop may still be filling it.
        return coded
    sizes = [shape[axis] for axis in features]
    one_row_shape = tuple(size if axis in features else 1 for axis, size in enumerate(shape))
    return PlacedTerm(algebra.broadcast(term, sizes), one_row_shape, i, j, shape).coded(context)


def sparse_matrix(store: TensorStore, step: Step) -> list[CodedArray]:
    """A sparse matrix is read as the dense one that it stands for."""
    if not store.step_uses_data:
        raise Untranslatable
    values = step.inputs[-1]
    places = _sparse_places(step.outputs[0].tensor)
    stores_a_place_twice = len(np.unique(np.stack(places), axis=1).T) < len(places[0])
    if stores_a_place_twice:
        raise Untranslatable
    codes = np.full(step.outputs[0].shape, store.coded(0).codes)
    codes[places] = store.coded(values).codes
    return [_as_matrix(store, *_results(step, codes))]


def sparse_values(store: TensorStore, step: Step) -> list[CodedArray]:
    [matrix] = step.inputs
    return _results(step, store.coded(matrix).codes[_sparse_places(matrix.tensor)])


def _sparse_places(matrix: torch.Tensor) -> tuple[Array, ...]:
    """Where the stored values lie, in the order in which they are stored."""
    if matrix.layout == torch.sparse_coo:
        return tuple(matrix._indices().numpy())
    if matrix.layout == torch.sparse_csc:
        return _sparse_places(matrix.t())[::-1]
    counts = np.diff(matrix.crow_indices().numpy())
    return np.repeat(np.arange(len(counts)), counts), matrix.col_indices().numpy()


def assemble(store: TensorStore, step: Step) -> list[CodedArray]:
    """A tensor after writes through views of it: replay them on a storage of codes."""
    [result] = step.outputs
    regions = [each.value.region for each in (*step.inputs, result)]
    storage = np.zeros(max(map(_end_of, regions)), np.int64)
    for part in step.inputs:
        view = _view_of(storage, part.value.region)
        if view.shape != part.shape:
            raise Untranslatable
        view[...] = store.coded(part, allow_single_row=True).codes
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


def join(store: TensorStore, step: Step) -> list[CodedArray]:
    """``cat`` and ``stack``, of rows or of features."""
    tensors = [each for each in step.args[0] if each.array.size]
    axis = step.argument(1, "dim", 0) % len(step.outputs[0].shape)
    known = [store.codes[each] for each in tensors if each in store.codes]
    has_rows = any(nodes_vary(codes, each) for codes in known for each in range(codes.ndim))
    parts = [store.coded(each, allow_single_row=not has_rows) for each in tensors]
    if step.name == "stack":
        parts = [CodedArray(*(np.expand_dims(array, axis) for array in each)) for each in parts]

    owners = {int(packed_nodes_of(each.codes).max()) for each in parts} - {0}
    are_single_rows = not has_rows and all(each.codes.shape[axis] == 1 for each in parts)
    joins_rows = are_single_rows or any(nodes_vary(each.codes, axis) for each in parts)
    if owners and not joins_rows:
        parts = _side_by_side(store, parts)
    return _results(step, np.concatenate([each.codes for each in parts], axis))


def _side_by_side(store: TensorStore, parts: list[CodedArray]) -> list[CodedArray]:
    """Put the parts on common rows. Those of ``[x[target], x[source]]`` become x_i and x_j."""
    context = store.context
    frames = [align(context, [each]) for each in parts]
    rank = parts[0].codes.ndim
    if any(len(aligned.shape) != rank for aligned in frames):
        return parts
    terms, i, j = on_common_rows(
        context, [(each.terms[0], each.i, each.j) for each in frames], rank
    )
    placed = [
        PlacedTerm.of(term, replace(aligned, i=i, j=j))
        for term, aligned in zip(terms, frames, strict=True)
    ]
    if max(term.scope for term in terms) is Scope.PER_PAIR:
        # All must have the rows of pairs, also a part that belongs to the whole graph.
        placed = [replace(each, term=_as_pairs(each.term)) for each in placed]
    return [each.coded(context) for each in placed]


def _as_pairs(term: Term) -> Term:
    if term.scope is not Scope.PER_GRAPH:
        return term
    return AtEnd((term,), term.shape, Scope.PER_PAIR, "i")


def look_up(store: TensorStore, table: Snapshot, index: Snapshot) -> list[CodedArray]:
    """Rows of a table of weights, by numbers that are features or degrees."""
    context = store.context
    aligned = align(context, [store.coded(index)])
    rows = PlacedTerm.of(aligned.terms[0], aligned)
    coded = store.coded(table)
    whole = align(context, [coded]).terms[0]
    entry = tuple(size for size in table.shape[1:] if size > 1)
    term = algebra.lookup(algebra.reshape(whole, (table.shape[0], *entry)), rows.term)
    ones = (1,) * len(table.shape[1:])
    i, j = (each.reshape(*each.shape, *ones) for each in (rows.i, rows.j))
    placed = PlacedTerm(
        term, rows.one_row_shape + table.shape[1:], i, j, rows.shape + table.shape[1:]
    )
    return [placed.coded(context)]


def one_hot(store: TensorStore, index: Snapshot, count: int) -> CodedArray:
    """The index has a last axis of size 1, which becomes one of size ``count``."""
    aligned = align(store.context, [store.coded(index)])
    rows = PlacedTerm.of(aligned.terms[0], aligned)
    term = algebra.one_hot(rows.term, count)
    placed = PlacedTerm(
        term, (*rows.one_row_shape[:-1], count), rows.i, rows.j, (*rows.shape[:-1], count)
    )
    return placed.coded(store.context).reshape((*index.shape[:-1], count))


def chooses_a_feature(store: TensorStore, tensor: Snapshot, axis: int, index: Snapshot) -> bool:
    """Whether a ``gather`` or ``scatter`` takes one entry of each row, by an input."""
    is_last = axis % len(tensor.shape) == len(tensor.shape) - 1
    is_one_each = index.shape == (*tensor.shape[:-1], 1) and len(index.shape) > 1
    return is_last and is_one_each and index in store.codes and store.depends_on_data(index)


def rows_of_table(store: TensorStore, step: Step) -> list[CodedArray]:
    """``embedding`` with an index that is not of features, such as that of a virtual node."""
    table, index = step.args[:2]
    return _results(step, store.coded(table).codes[index.array])


def diagonal_matrix(store: TensorStore, step: Step) -> list[CodedArray]:
    """``diag_embed`` of one number for each node: that number where j = i, and 0 elsewhere."""
    context, vector = store.context, store.coded(step.args[0])
    aligned = align(context, [vector])
    [term] = aligned.terms
    if (
        term.scope is not Scope.PER_NODE
        or aligned.feature_axes
        or len(aligned.shape) != vector.codes.ndim
    ):
        raise Untranslatable
    matrix = algebra.apply("where", is_neighbour(ITSELF), at_end(term, "i"), algebra.ZERO)
    shape = step.outputs[0].shape
    i, j = aligned.i[..., :, None], aligned.i[..., None, :]
    return [PlacedTerm(matrix, (1,) * len(shape), i, j, shape).coded(context)]
