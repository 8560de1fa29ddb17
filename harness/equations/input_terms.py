"""Decides which of a model's arguments are inputs of its equation, and makes a term for each.

A *term* is an expression in the model's equation, such as W x_j. Node features ``x`` of shape
``[nodes, 4]`` become the ``Input`` term x, with the shape ``(4,)`` for each node. An
``edge_index``, a mask or a batch vector gets no term: in the equation, those only say which nodes a
sum runs over.

A ``Snapshot`` is a copy of a tensor, taken during the call.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gnncheck.equations.row_positions import RowLocator, RowPositions
from gnncheck.equations.translating.codes import NO_NODE, EntryNumbering, RowNodes, pack_codes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.tape import Snapshot
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Input, Scope
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import SparseArray
from gnncheck.generators.spec.matrix_kinds import Adjacency
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.reference.graphs.graph import Array

#: An argument is matched to a field by its values, which may have been rounded to half precision.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-2, 1e-4


class InputTensor(NamedTuple):
    """A tensor that is an input of the equation. ``field`` is None if the spec has none for it."""

    term: Input
    field: Field | None
    tensor: Snapshot
    rows: RowPositions

    @property
    def _positions(self) -> Array:
        """``[rows, *term.shape]``, into the flattened tensor."""
        return self.rows.positions.reshape(-1, *self.term.shape)

    def values_by_row(self) -> Array:
        """``[rows, *term.shape]``"""
        return np.asarray(self.tensor.array.ravel()[self._positions])

    def codes(self, numbering: EntryNumbering) -> Array:
        """For each entry of the tensor, an integer that names its entry of the term and its nodes.

        Entries that belong to no row are padding, and get the code of the number 0.
        """
        padding = numbering.codes(algebra.ZERO, (), NO_NODE, NO_NODE)
        codes = np.full(self.tensor.array.size, padding)
        column_shape = (-1, *[1] * len(self.term.shape))
        i, j = self.rows.nodes.i.reshape(column_shape), self.rows.nodes.j.reshape(column_shape)
        codes[self._positions] = pack_codes(numbering.entry_ids(self.term), i, j)
        return codes.reshape(self.tensor.shape)


def inputs_among(
    arguments: Mapping[str, Snapshot], spec: Spec, locator: RowLocator, context: Context
) -> Iterator[InputTensor]:
    """The inputs of the equation among the model's tensor arguments, which are given by path."""
    encoded = [(field, _dense(field.encode(locator.batch))) for field in spec.fields]
    for path, tensor in arguments.items():
        # An argument's field is the one with the same values. Among several, the name decides.
        matching = [field for field, values in encoded if _has_values(tensor, values)]
        matching.sort(key=lambda field: not path.endswith(field.name))
        field = matching[0] if matching else None

        if field is None:
            name, rows = path, _guessed_rows(tensor, context)
        elif _is_input_of_equation(field, spec):
            name, rows = field.name, locator.locate(field, tensor.shape)
        else:
            continue
        if rows is not None:
            shape = tuple(size for size in rows.positions.shape[1:] if size > 1)
            from_edges = field is not None and isinstance(field.kind, Adjacency)
            term = Input(
                operands=(), shape=shape, scope=rows.nodes.scope, name=name, from_edges=from_edges
            )
            yield InputTensor(term, field, tensor, rows)


def stored_matrix_as_input(name: str, matrix: Snapshot) -> InputTensor:
    """An input for a ``[nodes, nodes]`` matrix that the model stores, such as its adjacency."""
    i, j = np.indices(matrix.shape).reshape(2, -1)
    rows = RowPositions(np.arange(len(i)), RowNodes(i, j, Scope.PER_PAIR))
    term = Input(operands=(), shape=(), scope=Scope.PER_PAIR, name=name, from_edges=True)
    return InputTensor(term, field=None, tensor=matrix, rows=rows)


def _is_input_of_equation(field: Field, spec: Spec) -> bool:
    """True for features, and for an adjacency matrix that is normalised or is a Laplacian."""
    kind = field.kind
    if isinstance(kind, Adjacency):
        return bool(kind.scaling or kind.laplacian)
    # A kind lists the random arrays that it needs, and lists none if it follows from the edges.
    # Only the length of that list matters here, so no example graphs are given.
    has_random_values = bool(kind.features(field, spec.batch([])))
    is_index = kind.marks_graphs or isinstance(kind, Ref)  # A batch vector, or row numbers.
    return has_random_values and not is_index


def _guessed_rows(tensor: Snapshot, context: Context) -> RowPositions | None:
    """Guess from its shape the rows of an argument with no field, as when a transform added it.

    None for what looks like an edge index or a batch vector.
    """
    is_like_edge_index = tensor.shape[:1] == (2,)
    is_like_batch_vector = np.array_equal(tensor.array, context.evaluator.graph_of_node)
    if (is_like_edge_index or is_like_batch_vector) and not tensor.tensor.is_floating_point():
        return None
    for i, j, scope in context.guess_row_nodes(tensor.shape):
        # Accept only one axis of nodes, edges or graphs, and that as the first axis.
        i_is_along_first_axis = i.shape[:1] == tensor.shape[:1] == (i.size,)
        if i_is_along_first_axis and j.size in (1, i.size):
            positions = np.arange(tensor.array.size).reshape(tensor.shape)
            return RowPositions(positions, RowNodes(i.ravel(), j.ravel(), scope))
    return None


def _dense(encoded: Array | SparseArray | list[Array]) -> Array | None:
    """A field's values as one dense array. None if the field is a list of arrays."""
    if isinstance(encoded, SparseArray):
        matrix = np.zeros((*encoded.shape[:2], *encoded.values.shape[1:]))
        np.add.at(matrix, tuple(encoded.index), encoded.values)
        return matrix
    return None if isinstance(encoded, list) else encoded


def _has_values(tensor: Snapshot, values: Array | None) -> bool:
    if values is None or values.shape != tensor.shape:
        return False
    return np.allclose(
        values, tensor.array, rtol=_RELATIVE_TOLERANCE, atol=_ABSOLUTE_TOLERANCE, equal_nan=True
    )
