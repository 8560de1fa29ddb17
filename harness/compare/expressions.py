"""Writes torch code that builds one tensor out of the weights in a state dict.

All numbers in the weights are counted through, weight after weight. The tensor to build is given by
two arrays of its own shape. ``sources`` says which number each element is copied from, and
``factors`` says what that number is multiplied by.

Take the weights ``a`` and ``b``, both of shape [2], so that ``a`` has the numbers 0 and 1. The
sources [2, 3, 0, 1] with the factors [1, 1, -1, -1] give ``torch.cat([state['b'], -state['a']])``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.compare.entry_map import NO_SOURCE
from gnncheck.compare.side import Weight, starts_of, weight_holding
from gnncheck.compare.views import TensorCode, as_shuffled_view, as_view, first_line_along
from gnncheck.reference.graphs.graph import Array

#: A ``cat`` of more pieces of one weight than this is a sign of cutting along the wrong axis.
_MOST_PIECES = 64
#: Up to this many pieces, a ``cat`` reads better than a list of indices.
_FEW_PIECES = 4


class _Cut(NamedTuple):
    """A way to cut an array into pieces, as ``np.split(array, indices, axis)`` does."""

    axis: int
    indices: list[int]

    @property
    def num_pieces(self) -> int:
        return len(self.indices) + 1


class ExpressionWriter:
    """Writes code that reads the ``weights`` from a dict called ``state``."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self._weights = weights
        self._starts = starts_of(weights)

    def write(self, sources: Array, factors: Array) -> str:
        """Code for the tensor. An element whose source is ``NO_SOURCE`` is zero."""
        is_zero = sources == NO_SOURCE
        if is_zero.all():
            return f"torch.zeros({tuple(sources.shape)})"
        # An element's *origin* is the index of its weight, with its factor.
        weight_indices = weight_holding(self._weights, sources)
        origins = np.stack([weight_indices, np.where(is_zero, 0, factors)], axis=-1)  # [..., 2]
        first_origin = origins.reshape(-1, 2)[0]
        if (origins != first_origin).any():
            return self._from_several_origins(sources, factors, origins)
        return self._from_one_weight(sources, factors, int(weight_indices.flat[0]))

    def _from_one_weight(self, sources: Array, factors: Array, weight_index: int) -> str:
        """The plainest code for numbers that all come from one weight, with one factor."""
        weight = self._weights[weight_index]
        tensor = TensorCode(f"state[{weight.name!r}]", weight.shape)
        positions = sources - self._starts[weight_index]  # Row-major indices into that weight.
        factor = float(factors.flat[0])
        if view := as_view(tensor, positions):
            return _times(factor, view)

        # To reorder rows, `w[[2, 3, 0, 1]]` lists every index. `torch.cat([w[2:], w[:2]])` is
        # plainer, so long as it has few pieces.
        shuffled = as_shuffled_view(tensor, positions)
        cut = _cut_into_even_runs(positions)
        if cut is not None and (shuffled is None or cut.num_pieces <= _FEW_PIECES):
            return self._joined(sources, factors, cut)
        if shuffled is not None:
            return _times(factor, shuffled)
        # The last resort is to list the index of every element.
        listed = f"{tensor.code}.flatten()[{positions.ravel().tolist()}]"
        return _times(factor, TensorCode(listed, (positions.size,)).reshaped(positions.shape).code)

    def _from_several_origins(self, sources: Array, factors: Array, origins: Array) -> str:
        """Cut the tensor where the origin changes, along the axis that gives the fewest pieces."""
        cuts = []
        for axis in range(sources.ndim):
            rows = _as_rows(origins, axis)
            changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
            if len(changes):
                cuts.append(_Cut(axis, changes.tolist()))
        cut = min(cuts, key=lambda cut: cut.num_pieces)

        # The origins may repeat, as in the query, key and value of one head after another. Giving
        # the repeats an axis of their own then needs only one piece for each origin.
        axis, length = cut.axis, sources.shape[cut.axis]
        period = _period(_as_rows(origins, axis))
        if period < length:
            shape = (*sources.shape[:axis], length // period, period, *sources.shape[axis + 1 :])
            code = self.write(sources.reshape(shape), factors.reshape(shape))
            return f"{code}.flatten({axis}, {axis + 1})"
        return self._joined(sources, factors, cut)

    def _joined(self, sources: Array, factors: Array, cut: _Cut) -> str:
        """Code that builds each piece of the cut, and joins the pieces."""
        axis = cut.axis
        source_pieces = np.split(sources, cut.indices, axis)
        factor_pieces = np.split(factors, cut.indices, axis)
        function = "cat"
        is_each_one_row = cut.num_pieces == sources.shape[axis] and sources.ndim > 1
        if is_each_one_row:
            function = "stack"
            source_pieces = [piece.squeeze(axis) for piece in source_pieces]
            factor_pieces = [piece.squeeze(axis) for piece in factor_pieces]
        pieces = ", ".join(map(self.write, source_pieces, factor_pieces))
        dim = f", dim={axis}" if axis else ""
        return f"torch.{function}([{pieces}]{dim})"


def _times(factor: float, code: str) -> str:
    if factor == 1:
        return code
    if factor == -1:
        return f"-{code}"
    if abs(factor) < 1:
        return f"{code} / {1 / factor:.15g}"
    return f"{code} * {factor:.15g}"


def _as_rows(array: Array, axis: int) -> Array:
    """A matrix with one row for each index along this axis of the array."""
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def _period(rows: Array) -> int:
    """The number of rows after which the rows repeat, or the number of all rows if they do not."""
    count = len(rows)
    for period in range(2, count // 2 + 1):
        could_repeat = count % period == 0 and np.array_equal(rows[period], rows[0])
        if could_repeat and np.array_equal(rows[period:], rows[:-period]):
            return period
    return count


def _cut_into_even_runs(positions: Array) -> _Cut | None:
    """The cut into the fewest pieces in which the positions rise evenly, if any cut is useful.

    The positions [3, 4, 5, 0, 1, 2] are cut at index 3, into two slices.
    """
    cuts = []
    for axis, length in enumerate(positions.shape):
        if length < 2:
            continue
        # One line is enough to choose a cut, since `write` examines each piece again in full.
        strides = np.diff(first_line_along(positions, axis))
        values, counts = np.unique(strides, return_counts=True)
        counts[values <= 0] = 0  # A slice in torch cannot run backwards.
        usual_stride = values[np.argmax(counts)]
        breaks = np.flatnonzero((strides != usual_stride) | (strides <= 0)) + 1
        cut = _Cut(axis, breaks.tolist())

        # Many pieces of one or two elements are no plainer than a list of indices.
        is_plain = length <= _FEW_PIECES or 2 * len(breaks) < length
        if is_plain and 1 < cut.num_pieces <= _MOST_PIECES:
            cuts.append(cut)
    return min(cuts, key=lambda cut: cut.num_pieces, default=None)


def literal(values: Array, dtype: str = "") -> str:
    """Code for a tensor with these values. An axis along which they repeat is written once."""
    shape = tuple(values.shape)
    keyword = f", dtype=torch.{dtype}" if dtype else ""
    if not values.size:
        return f"torch.zeros({shape}{keyword})"
    if (values == values.flat[0]).all():
        return f"torch.full({shape}, {_numbers(values.flat[0].item())}{keyword})"
    for axis in range(values.ndim):
        first = np.take(values, [0], axis)
        if (values == first).all():
            values = first
    code = f"torch.tensor({_numbers(values.tolist())}{keyword})"
    return code if values.shape == shape else f"{code}.expand({shape})"


def _numbers(values: object) -> str:
    return repr(values).replace("inf", "torch.inf").replace("nan", "torch.nan")
