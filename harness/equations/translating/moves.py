"""Translates the torch operations that only move entries, such as transposing or indexing.

A *term* is an expression in the model's equation, such as W x_j. Each entry of a translated tensor
has a *code*: an integer that says which entry of which term that is, and at which nodes. So running
the operation on the codes translates it. If ``x`` has the codes ``c``, then ``x[source]`` has the
codes ``c[source]``.

Each public function is a *rule*. It takes a recorded operation, the ``Step``, and gets the codes of
the step's arguments from the ``TensorStore``. It returns a ``CodedArray``, the codes with the
values, for each result. Raising ``Untranslatable`` leaves the result without a term. A rule that
builds a new term wraps it in a ``PlacedTerm``, which turns the term into the codes of a tensor.
"""

from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.mixed_rows import as_one_term
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import at_end, is_neighbour
from gnncheck.equations.tree.terms import ITSELF, Scope
from gnncheck.instruments.memory import Region
from gnncheck.reference.graphs.graph import Array

#: These keep the entries in their order. A sparse tensor is treated as its dense equivalent.
_RESHAPES = {
    *("view", "unsafe_view", "reshape", "squeeze", "unsqueeze", "clone", "detach", "alias"),
    *("contiguous", "lift_fresh", "to_dense", "to_sparse", "to_sparse_csr", "to_sparse_csc"),
    *("coalesce", "to_copy"),
}
#: These select, repeat or reorder entries.
_REARRANGEMENTS = {
    *("t", "transpose", "permute", "expand", "repeat", "select", "slice", "narrow", "flip"),
    *("roll", "unbind", "split", "unsafe_split", "split_with_sizes", "diagonal", "unfold"),
    *("index", "index_select", "gather", "masked_select"),
}
#: The operations that ``move`` translates. Each moves the entries of its first argument.
MOVES: set[str] = _RESHAPES | _REARRANGEMENTS


def _with_tensors(argument: Any) -> Any:
    """The argument, with a dense tensor in place of each recorded ``Snapshot``."""
    if isinstance(argument, list):
        return [_with_tensors(each) for each in argument]
    return argument.dense if isinstance(argument, Snapshot) else argument


def _as_tensor(codes: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(codes))


def _results(step: Step, *all_codes: Array) -> list[CodedArray]:
    """Pair the codes of each result with the values that were recorded for it."""
    return [
        CodedArray(codes, output.array)
        for codes, output in zip(all_codes, step.outputs, strict=True)
    ]


def move(store: TensorStore, step: Step) -> list[CodedArray]:
    """Run the recorded torch operation on the codes of its first argument."""
    codes = store.coded(step.args[0]).codes
    if step.name in _RESHAPES:
        return _results(step, codes.reshape(step.outputs[0].shape))
    kwargs = {name: _with_tensors(each) for name, each in step.kwargs.items()}
    moved = step.function(_as_tensor(codes), *_with_tensors(step.args[1:]), **kwargs)
    parts = moved if isinstance(moved, list | tuple) else [moved]
    return _results(step, *(part.numpy() for part in parts))


def copy(store: TensorStore, step: Step) -> list[CodedArray]:
    """``target.copy_(source)``, whose result has the source's codes."""
    # The source may have no axis of nodes, as in ``out[node] = row``.
    codes = store.coded(step.args[1], may_lack_node_axis=True).codes
    return _results(step, np.broadcast_to(codes, step.outputs[0].shape))


def pad(store: TensorStore, step: Step) -> list[CodedArray]:
    codes = _as_tensor(store.coded(step.args[0]).codes)
    fill_code = int(store.coded(step.argument(2, "value", 0)).codes)
    # torch passes a fill value through a float, which would lose digits of a code. So the codes are
    # shifted to make the fill 0, padded, and shifted back.
    padded = step.function(codes - fill_code, step.args[1], 0).numpy() + fill_code
    return _results(step, padded)


def overwrite(store: TensorStore, step: Step) -> list[CodedArray]:
    """``index_put``, ``index_copy`` or ``scatter``: one tensor's entries replace another's."""
    if store.should_guess_result_from_values(step.inputs):
        raise Untranslatable  # As when ones are written into zeros, to make an adjacency matrix.
    # The arguments are (target, indices, source) or (target, dim, index, source).
    source_position = 2 if step.name == "index_put" else 3
    target = _as_tensor(store.coded(step.args[0]).codes)
    source = _as_tensor(store.coded(step.args[source_position]).codes)
    if step.name == "scatter" and not source.dim():  # A number is written at every index.
        source = source.expand(step.args[2].shape)
    operation = getattr(torch.ops.aten, step.name)
    codes = operation(target, *_with_tensors(step.args[1:source_position]), source).numpy()
    [result] = _results(step, codes)
    return [_as_one_term_if_dense_matrix(store, result)]


def _as_one_term_if_dense_matrix(store: TensorStore, tensor: CodedArray) -> CodedArray:
    """Give a ``[nodes, nodes, ...]`` tensor the codes of a single term. Other tensors are kept.

    After edge weights w are written into zeros, some entries hold the term w and others the term 0.
    The single term is then "w_ij if j is a neighbour of i, else 0".
    """
    context, shape = store.context, tensor.codes.shape
    rows = next(context.guess_row_nodes(shape), None)
    if rows is None or rows.scope is not Scope.PER_PAIR:
        return tensor
    is_edge_list = rows.i.shape == rows.j.shape  # In a matrix, i and j lie along different axes.
    if is_edge_list:
        return tensor

    pairs_shape = np.broadcast_shapes(rows.i.shape, rows.j.shape)  # [nodes, nodes, 1, ...]
    feature_axes = [axis for axis, size in enumerate(shape) if size > pairs_shape[axis]]
    try:
        term, i, j = as_one_term(context, tensor, feature_axes)
    except Untranslatable:  # A Python loop may still be filling the matrix.
        return tensor
    term = algebra.broadcast(term, [shape[axis] for axis in feature_axes])
    one_row_shape = tuple(size if axis in feature_axes else 1 for axis, size in enumerate(shape))
    return PlacedTerm(term, one_row_shape, i, j, shape).coded(context)


def sparse_matrix(store: TensorStore, step: Step) -> list[CodedArray]:
    """A constructor of a sparse matrix. The codes are those of the equal dense matrix."""
    if not store.step_has_features_or_weights:
        raise Untranslatable  # With no features or weights, it is recognised from its values.
    values = step.inputs[-1]
    indices = _sparse_indices(step.outputs[0].tensor)
    distinct_count = np.unique(np.stack(indices), axis=1).shape[1]
    if distinct_count < len(indices[0]):  # Values at a repeated index are added, and not moved.
        raise Untranslatable
    codes = np.full(step.outputs[0].shape, store.coded(0).codes)
    codes[indices] = store.coded(values).codes
    [result] = _results(step, codes)
    return [_as_one_term_if_dense_matrix(store, result)]


def sparse_values(store: TensorStore, step: Step) -> list[CodedArray]:
    [matrix] = step.inputs
    return _results(step, store.coded(matrix).codes[_sparse_indices(matrix.tensor)])


def _sparse_indices(matrix: torch.Tensor) -> tuple[Array, ...]:
    """The index of each stored value along each axis, in the order of storage."""
    if matrix.layout == torch.sparse_coo:
        return tuple(matrix._indices().numpy())
    if matrix.layout == torch.sparse_csc:
        return _sparse_indices(matrix.t())[::-1]
    counts = np.diff(matrix.crow_indices().numpy())
    return np.repeat(np.arange(len(counts)), counts), matrix.col_indices().numpy()


def assemble(store: TensorStore, step: Step) -> list[CodedArray]:
    """A tensor that is used after writes through views of it, such as ``out[3] = row``.

    The step's inputs are the pieces that were written. Each has a ``Region``, which says where the
    piece lies in memory. The same writes are replayed on a flat array of codes.
    """
    [result] = step.outputs
    regions = [each.value.region for each in (*step.inputs, result)]
    storage = np.zeros(max(map(_end_of, regions)), np.int64)
    for piece in step.inputs:
        view = _view_of(storage, piece.value.region)
        if view.shape != piece.shape:
            raise Untranslatable
        view[...] = store.coded(piece, may_lack_node_axis=True).codes
    return _results(step, _view_of(storage, result.value.region).copy())


def _end_of(region: Region) -> int:
    """How many entries a storage needs to contain this region.

    A region is measured in bytes, and has an extra last axis for the bytes of one entry.
    """
    steps = zip(region.shape[:-1], region.strides, strict=False)
    last_byte = region.offset + sum(max(size - 1, 0) * stride for size, stride in steps)
    return last_byte // region.shape[-1] + 1


def _view_of(storage: Array, region: Region) -> Array:
    """The view of a storage of codes that lies where the region lies in the tensor's storage."""
    entry_bytes = region.shape[-1]
    strides = [stride // entry_bytes * storage.itemsize for stride in region.strides[:-1]]
    return as_strided(storage[region.offset // entry_bytes :], region.shape[:-1], strides)


def embedding_by_position(store: TensorStore, step: Step) -> list[CodedArray]:
    """``embedding`` with an index that is not an input feature, as for a virtual node."""
    table, index = step.args[:2]
    return _results(step, store.coded(table).codes[index.array])


def diagonal_matrix(store: TensorStore, step: Step) -> list[CodedArray]:
    """``diag_embed`` of one number s for each node: the term "s_i if j = i, else 0"."""
    vector = store.coded(step.args[0])
    aligned = align(store.context, [vector])
    [term] = aligned.terms
    is_one_number_per_node = term.scope is Scope.PER_NODE and not aligned.feature_axes
    keeps_its_axes = len(aligned.shape) == vector.codes.ndim  # ``align`` may split an axis.
    if not (is_one_number_per_node and keeps_its_axes):
        raise Untranslatable
    matrix = algebra.apply("where", is_neighbour(ITSELF), at_end(term, "i"), algebra.ZERO)
    shape = step.outputs[0].shape
    i, j = aligned.i[..., :, None], aligned.i[..., None, :]
    placed = PlacedTerm(matrix, one_row_shape=(1,) * len(shape), i=i, j=j, shape=shape)
    return [placed.coded(store.context)]
