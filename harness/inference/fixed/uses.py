"""Records what one call of a model does with each array, as evidence of which axes are the nodes'.

Before the call, each array is labelled with its path, such as ``edge_index`` or ``self.table``.
A ``Recorder`` then shows ``ArrayUses.note`` every torch operation that runs. Each ``Operand`` of an
operation has a ``tensor`` and a ``value``. A ``Value`` holds no numbers: it is the recorder's
identity for what the tensor held at that moment. The ``sources`` of a value, or of an operation,
are the paths of all the arrays that it was computed from.

A *held* array is one that the model stores, as opposed to an argument. *Weights* are the held
arrays that are trained.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gnncheck.instruments.memory import Value
from gnncheck.instruments.recorder import OUTSIDE, Operand, Operation

#: Operations that multiply two arrays and sum over an axis that the two share.
_PRODUCTS = frozenset({"mm", "addmm", "bmm", "mv", "addmv", "dot", "convolution"})
#: Operations that accumulate rows at the positions that an index gives.
_SCATTERS = frozenset({"index_add", "scatter_add", "scatter_reduce"})
#: Operations whose first three arguments are a tensor, an axis and an index.
_INDEXING_ALONG_AN_AXIS = _SCATTERS | {"index_select", "gather"}
#: Operations that sum an axis away.
_SUMS = frozenset({"sum", "mean"})


class Piece(NamedTuple):
    """One of the matrices that ``torch.cat`` joined: its number of rows, and its sources."""

    length: int
    sources: Collection[str]


class _ShapeChange(NamedTuple):
    """What one operation did to the axes of a held array.

    For ``w @ h``, with a held ``w`` of [N] and ``h`` of [N, F], ``before`` is (N,) and ``after`` is
    (F,). So the axis of length N was summed away.
    """

    before: tuple[int, ...]
    after: tuple[int, ...]

    def keeps_axis(self, length: int) -> bool:
        """Whether the array's axis of this length is still there after the operation."""
        if length in self.before:
            return length in self.after
        # The array had already been reshaped, say from [N, C] to [N * C]. So look for a multiple.
        return any(each % length == 0 for each in self.after)


class ArrayUses:
    """What a call did with its arrays. ``held`` and ``weights`` are the paths of those arrays.

    Attributes:
        indexed_lengths: for the path of each index, the lengths of the axes that it indexed.
            After ``x[edge_index[0]]`` with ``x`` of ``[N, F]``, ``edge_index`` has ``{N}``.
        message_indices: the paths of the indices that gathered or scattered computed rows, as edges
            do. An index that only looked up rows of a weight is not among them.
        layer_weights: the paths of the weights and biases of linear layers and convolutions.
        concatenations: for each ``torch.cat`` of matrices along their rows, its pieces. These show
            the sets of nodes, as in ``torch.cat([users, items])``.
        learnt_graph_sizes: each N for which an ``[N, N]`` was computed as a product of held arrays,
            as in ``E @ E.T``.
        read_paths: the paths of the arrays that some operation read.
        outside_lengths: the axis lengths of arrays that have no path, such as a global variable.
            Such an array cannot be renumbered, which matters if it has a row for each node.
    """

    def __init__(self, held: Collection[str], weights: Collection[str]) -> None:
        self.indexed_lengths: dict[str, set[int]] = {}
        self.message_indices: set[str] = set()
        self.layer_weights: set[str] = set()
        self.concatenations: list[list[Piece]] = []
        self.learnt_graph_sizes: set[int] = set()
        self.read_paths: set[object] = set()
        self.outside_lengths: set[int] = set()
        self._held, self._weights = set(held), set(weights)
        #: For each held array, what happened to its shape wherever it met other data.
        self._shape_changes: dict[str, list[_ShapeChange]] = defaultdict(list)
        #: For each entrywise product such as ``w * h``, the path of the held array ``w``.
        self._held_factors: dict[Value, str] = {}

    def is_summed_over(self, path: str, length: int) -> bool:
        """Whether every use of a held array sums its axis of this length away, as in a readout."""
        changes = self._shape_changes[path]
        return bool(changes) and not any(change.keeps_axis(length) for change in changes)

    def note(self, operation: Operation) -> None:
        """Update the attributes with one operation of the call."""
        if not operation.outputs:
            return
        self.read_paths |= operation.sources
        self._note_indexing(operation)
        for operand in operation.inputs:
            self._note_if_from_outside(operand)
            self._note_if_entrywise_product(operation, operand)
            self._note_if_held(operation, operand)

        result_shape = operation.outputs[0].tensor.shape
        if len(result_shape) != 2:
            return
        rows, columns = result_shape
        if operation.name == "mm" and rows == columns and self._reads_only_held_rows(operation):
            self.learnt_graph_sizes.add(rows)
        if operation.name == "cat":
            self._note_concatenation(operation, rows)

    def _reads_only_held_rows(self, operation: Operation) -> bool:
        """Whether its sources are held arrays, and perhaps indices that choose rows of them."""
        reads_held = bool(operation.sources & self._held)
        other_sources = operation.sources - self._held
        return reads_held and all(source in self.indexed_lengths for source in other_sources)

    def _note_concatenation(self, cat: Operation, result_rows: int) -> None:
        pieces = [Piece(len(each.tensor), set(map(str, each.value.sources))) for each in cat.inputs]
        is_along_rows = sum(piece.length for piece in pieces) == result_rows
        if is_along_rows:
            self.concatenations.append(pieces)

    def _note_indexing(self, operation: Operation) -> None:
        """Update ``indexed_lengths`` and ``message_indices``, if the operation takes an index."""
        name, args = operation.name.rstrip("_"), operation.args
        if name == "embedding":
            indexed, index = args[:2]
            indices_and_lengths = [(index, len(indexed))]
        elif name in _INDEXING_ALONG_AN_AXIS:
            indexed, axis, index = args[:3]
            indices_and_lengths = [(index, indexed.shape[axis])]
        elif name == "index":  # As in x[i, j], with one index or None for each leading axis.
            indexed, indices = args[:2]
            indices_and_lengths = list(zip(indices, indexed.shape, strict=False))
        else:
            return

        is_lookup = name not in _SCATTERS and self._is_one_weight(operation.value_of(indexed))
        for index, length in indices_and_lengths:
            index_value = operation.value_of(index)
            if index_value is None:
                continue
            for path in map(str, index_value.sources):
                self.indexed_lengths.setdefault(path, set()).add(length)
                if not is_lookup:
                    self.message_indices.add(path)

    def _is_one_weight(self, value: Value | None) -> bool:
        return value is not None and len(value.sources) == 1 and value.sources <= self._weights

    def _note_if_from_outside(self, operand: Operand) -> None:
        """Update ``outside_lengths``. A vector of integers is left out, as a likely index."""
        may_be_features = operand.tensor.is_floating_point() or operand.tensor.dim() > 1
        if may_be_features and operand.value.sources == {OUTSIDE}:
            self.outside_lengths.update(operand.tensor.shape)

    def _note_if_held(self, operation: Operation, operand: Operand) -> None:
        """If the operand is a held array that meets other data, note which of its axes are left."""
        sources = operand.value.sources
        is_one_held_array = len(sources) == 1 and sources <= self._held
        meets_other_data = operation.sources != sources
        if not (is_one_held_array and meets_other_data):
            return
        [path] = map(str, sources)
        is_layer_weight = path in self._weights and _is_layer_weight(operation, operand.tensor)
        if is_layer_weight:
            self.layer_weights.add(path)

        if operation.name == "mul":  # The next method notes what then happens to the product.
            self._held_factors[operation.outputs[0].value] = path
        else:
            shape = operand.tensor.shape
            after = _shape_left_by(operation, shape, is_layer_weight)
            self._shape_changes[path].append(_ShapeChange(shape, after))

    def _note_if_entrywise_product(self, operation: Operation, operand: Operand) -> None:
        """If the operand is ``w * h`` for a held ``w``, note which axes the operation leaves.

        In ``(w * h).sum(0)``, only the operation after the product shows that ``w`` is summed over.
        """
        path = self._held_factors.get(operand.value)
        if path is None:
            return
        before = operand.tensor.shape
        after = operation.outputs[0].tensor.shape if operation.name in _SUMS else before
        self._shape_changes[path].append(_ShapeChange(before, after))


def _shape_left_by(
    operation: Operation, shape: tuple[int, ...], is_layer_weight: bool
) -> tuple[int, ...]:
    """The axis lengths that are left once the operation has used a held array of this shape."""
    is_square = shape[1:] == shape[:1]
    if is_layer_weight and is_square:
        # Linear(N, N) sums over an axis of length N. Its output is N long too, and would look as if
        # that axis had been kept. So say that no axis is left.
        return ()
    # A product with a sparse matrix passes messages. It sums over each node's neighbours only, and
    # so is no readout, even if it turns a row for each item into a row for each user.
    passes_messages = any(each.tensor.layout != torch.strided for each in operation.inputs)
    if operation.name in _PRODUCTS and not passes_messages:
        return operation.outputs[0].tensor.shape
    return shape


def _is_layer_weight(operation: Operation, operand: Tensor) -> bool:
    """Whether the operand is a layer's weight or bias, and not what the layer is applied to."""
    if operation.name == "convolution":
        return operand is not operation.args[0]
    # A linear layer runs as addmm(bias, input, weight), or else with the input first.
    applied_to = operation.args[1] if operation.name == "addmm" else operation.args[0]
    return operation.within is functional.linear and operand is not applied_to
