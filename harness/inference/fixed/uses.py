"""Records what one call does with each array, as evidence of which axes count the nodes.

Arrays go by their paths, and the ``sources`` of a value are the paths that it was computed from. A
held array is one that the model stores, as opposed to an argument.
"""

from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from gnncheck.instruments.memory import Value
from gnncheck.instruments.recorder import OUTSIDE, Operand, Operation

Shape = tuple[int, ...]
_PRODUCTS = frozenset({"mm", "addmm", "bmm", "mv", "addmv", "dot", "convolution"})
_SCATTERS = frozenset({"index_add", "scatter_add", "scatter_reduce"})
#: These take a tensor, an axis and an index.
_ALONG_AN_AXIS = _SCATTERS | {"index_select", "gather"}
_SUMS = frozenset({"sum", "mean"})


class Uses:
    """A listener for a ``Recorder``, whose marks are the paths. ``weights`` are trained.

    Attributes:
        picked: for each index, the lengths of the axes that it picked or summed rows along.
        routes: the indices that did more than look up rows of a weight, as edges do.
        layers: the weights and biases of linear layers and convolutions.
        joins: for each concatenation of rows, the length and the sources of each part.
        learnt_squares: the sides of square products of tables alone, as a learnt graph is.
        touched: the arrays that some operation read.
        unseen: the axis lengths of arrays that came from elsewhere, such as a global variable.
    """

    def __init__(self, held: Collection[str], weights: Collection[str]) -> None:
        self.picked: dict[str, set[int]] = {}
        self.routes: set[str] = set()
        self.layers: set[str] = set()
        self.joins: list[list[tuple[int, Collection[str]]]] = []
        self.learnt_squares: set[int] = set()
        self.unseen: set[int] = set()
        self.touched: set[object] = set()
        self._held, self._weights = set(held), set(weights)
        #: For each held array, wherever it met other data: its shape then, and what was left.
        self._results: dict[str, list[tuple[Shape, Shape]]] = defaultdict(list)
        #: IndexValues that a weight has scaled entry by entry, and that may be summed next.
        self._scaled: dict[Value, str] = {}

    def is_summed_over(self, path: str, size: int) -> bool:
        """Whether every use of a held array sums its axis of this size away, as in a readout."""

        def is_left(before: Shape, after: Shape) -> bool:
            if size in before:
                return size in after
            return any(length % size == 0 for length in after)  # It was flattened or repeated.

        results = self._results[path]
        return bool(results) and not any(is_left(*shapes) for shapes in results)

    def note(self, operation: Operation) -> None:
        """Update the attributes with one operation of the call."""
        if not operation.outputs:
            return
        self.touched |= operation.sources
        self._note_picks(operation)
        for operand in operation.inputs:
            is_table = operand.tensor.is_floating_point() or operand.tensor.dim() > 1
            if is_table and operand.value.sources == {OUTSIDE}:
                self.unseen.update(operand.tensor.shape)
            self._note_held(operation, operand)

        shape = operation.outputs[0].tensor.shape
        if len(shape) != 2:
            return
        rows, columns = shape
        if operation.name == "mm" and rows == columns and self._is_of_tables(operation):
            self.learnt_squares.add(rows)
        if operation.name == "cat":
            self._note_join(operation, rows)

    def _is_of_tables(self, operation: Operation) -> bool:
        """Whether it reads held arrays, and nothing else but the indices that pick their rows."""
        reads_held = bool(operation.sources & self._held)
        return reads_held and all(each in self.picked for each in operation.sources - self._held)

    def _note_join(self, cat: Operation, rows: int) -> None:
        parts = [(len(each.tensor), set(map(str, each.value.sources))) for each in cat.inputs]
        joins_rows = sum(length for length, _ in parts) == rows
        if joins_rows:
            self.joins.append(list(parts))

    def _note_picks(self, operation: Operation) -> None:
        """Update ``picked`` and ``routes``, if the operation indexes something."""
        name, args = operation.name.rstrip("_"), operation.args
        if name == "embedding":
            table, index = args[:2]
            picks = [(index, len(table))]
        elif name in _ALONG_AN_AXIS:
            table, axis, index = args[:3]
            picks = [(index, table.shape[axis])]
        elif name == "index":
            table, indices = args[:2]
            picks = list(zip(indices, table.shape, strict=False))
        else:
            return

        is_lookup = name not in _SCATTERS and self._is_one_weight(operation.value_of(table))
        for index, length in picks:
            if (value := operation.value_of(index)) is None:
                continue
            for source in map(str, value.sources):
                self.picked.setdefault(source, set()).add(length)
                if not is_lookup:
                    self.routes.add(source)

    def _is_one_weight(self, value: Value | None) -> bool:
        return value is not None and len(value.sources) == 1 and value.sources <= self._weights

    def _note_held(self, operation: Operation, operand: Operand) -> None:
        """If the operand is a held array that meets other data, note which of its axes survive."""
        result, shape = operation.outputs[0], operand.tensor.shape
        # In (w * h).sum(0), only the operation after the product shows which axes of w survive.
        if (scaling := self._scaled.get(operand.value)) is not None:
            kept = result if operation.name in _SUMS else operand
            self._results[scaling].append((shape, kept.tensor.shape))

        sources = operand.value.sources
        is_one_held_array = len(sources) == 1 and sources <= self._held
        meets_other_data = operation.sources != sources
        if not (is_one_held_array and meets_other_data):
            return
        [path] = map(str, sources)
        is_layer = path in self._weights and _is_layers_own(operation, operand.tensor)
        if is_layer:
            self.layers.add(path)

        is_along_edges = any(each.tensor.layout != torch.strided for each in operation.inputs)
        if operation.name == "mul":
            self._scaled[result.value] = path
        elif is_layer and shape[1:] == shape[:1]:
            # Linear(N, N) sums over the axis that it takes.
            self._results[path].append((shape, ()))
        elif operation.name in _PRODUCTS and not is_along_edges:
            self._results[path].append((shape, result.tensor.shape))
        else:
            self._results[path].append((shape, shape))


def _is_layers_own(operation: Operation, operand: Tensor) -> bool:
    """Whether it is a layer's weight or bias, and not what the layer is applied to."""
    if operation.name == "convolution":
        return operand is not operation.args[0]
    applied_to = operation.args[1] if operation.name == "addmm" else operation.args[0]
    return operation.within is functional.linear and operand is not applied_to
