"""Writes torch code that picks some numbers out of one tensor, by slicing, reshaping and permuting.

The numbers are given as *positions*: an array in the shape of the wanted result, which has for each
number its row-major index in the tensor. For a tensor ``w`` of shape [2, 3]:

=============================  ===================
Positions                      Code
=============================  ===================
``[[0, 3], [1, 4], [2, 5]]``   ``w.T``
``[1, 4]``                     ``w[:, 1]``
``[[2, 0, 1], [5, 3, 4]]``     ``w[:, [2, 0, 1]]``
=============================  ===================
"""

from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array


class TensorCode(NamedTuple):
    """An expression for a tensor, such as ``w[:2]``, and the shape of that tensor."""

    code: str
    shape: tuple[int, ...]

    def reshaped(self, shape: tuple[int, ...]) -> "TensorCode":
        if shape == self.shape:
            return self
        lengths = ", ".join(map(str, shape)) or "()"
        return TensorCode(f"{self.code}.reshape({lengths})", shape)


class _Axis(NamedTuple):
    """One axis of a strided view. The stride is how far apart the positions along it are."""

    length: int
    stride: int


def as_view(tensor: TensorCode, positions: Array) -> str | None:
    """Code that slices the tensor and reorders its axes, if that can give the positions."""
    sliced = _as_slice(tensor, positions)
    if sliced is None:
        # The positions may be a slice only after a reshape, as one head of a flattened vector is.
        finer_shape = _shape_with_their_strides(prod(tensor.shape), positions)
        if finer_shape is not None:
            sliced = _as_slice(tensor.reshaped(finer_shape), positions)
    if sliced is None:
        return None
    view, positions_in_view = sliced
    axes = _strided_axes(positions_in_view)
    if axes is None:
        return None

    if len(axes) > 1:
        # In memory, the axis with the largest stride comes first.
        stored_axes = sorted(axes, key=lambda axis: -axis.stride)
        stored = view.reshaped(tuple(axis.length for axis in stored_axes))
        order = ", ".join(str(stored_axes.index(axis)) for axis in axes)
        # Two axes in their stored order would have been merged into one, so two are always swapped.
        permutation = ".T" if len(axes) == 2 else f".permute({order})"
        view = TensorCode(stored.code + permutation, tuple(axis.length for axis in axes))
    return view.reshaped(positions.shape).code


def as_shuffled_view(tensor: TensorCode, positions: Array) -> str | None:
    """Code for a view whose rows or columns are then reordered by lists of indices. Else None."""
    unshuffled = positions
    index_code = ""
    for axis, length in enumerate(positions.shape):
        order = np.argsort(first_line_along(positions, axis))
        if (order != np.arange(length)).any():
            unshuffled = np.take(unshuffled, order, axis)
            inverse_order = np.argsort(order).tolist()
            index_code += f"[{':, ' * axis}{inverse_order}]"
    view = as_view(tensor, unshuffled)
    return None if view is None else view + index_code


def first_line_along(positions: Array, axis: int) -> Array:
    """The first column of a matrix for axis 0, and its first row for axis 1."""
    return np.asarray(np.moveaxis(positions, axis, -1).reshape(-1, positions.shape[axis])[0])


def _strided_axes(positions: Array) -> list[_Axis] | None:
    """The axes of a view that visits the positions in their order, or None if no view does.

    The positions [0, 3, 1, 4, 2, 5] give an outer axis of length 3 and stride 1, and an inner axis
    of length 2 and stride 3.
    """
    axes: list[_Axis] = []
    remaining = positions.ravel()
    while len(remaining) > 1:
        # The innermost axis lasts for as long as the positions keep their first stride.
        strides = np.diff(remaining)
        stride = int(strides[0])
        changes = np.flatnonzero(strides != stride)
        length = int(changes[0]) + 1 if len(changes) else len(remaining)
        if stride <= 0 or len(remaining) % length:
            return None
        if (np.diff(remaining.reshape(-1, length)) != stride).any():
            return None
        axes.insert(0, _Axis(length, stride))
        remaining = remaining[::length]
    return axes


def _shape_with_their_strides(size: int, positions: Array) -> tuple[int, ...] | None:
    """A shape for a tensor of ``size`` numbers, with an axis for each stride of the positions.

    The positions [0, 3, 6, 9] among 12 numbers give (4, 3), of which they are the first column.
    """
    axes = _strided_axes(positions)
    if axes is None:
        return None
    strides = sorted({size, *(axis.stride for axis in axes), 1}, reverse=True)
    if any(outer % inner for outer, inner in pairwise(strides)):
        return None
    return tuple(outer // inner for outer, inner in pairwise(strides))


def _as_slice(tensor: TensorCode, positions: Array) -> tuple[TensorCode, Array] | None:
    """The slice that holds just these positions, in any order, and their positions within it.

    The result is None if the positions do not fill a rectangular slice of the tensor.
    """
    if positions.size == prod(tensor.shape):
        return tensor, positions
    coordinates = np.unravel_index(positions, tensor.shape)  # One array for each axis.
    starts = [int(each.min()) for each in coordinates]
    stops = [int(each.max()) + 1 for each in coordinates]
    lengths = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
    if prod(lengths) != positions.size:
        return None

    # `w[3]` is plainer than `w[3:4]`, unless the result is meant to keep that axis of length 1.
    keeps_every_axis = lengths == positions.shape
    subscripts, shape = [], []
    for start, stop, whole_length in zip(starts, stops, tensor.shape, strict=True):
        if stop - start == 1 and not keeps_every_axis:
            subscripts.append(str(start))
        else:
            subscripts.append(f"{start or ''}:{stop if stop < whole_length else ''}")
            shape.append(stop - start)
    while subscripts[-1] == ":":
        subscripts.pop()

    shifted = [each - start for each, start in zip(coordinates, starts, strict=True)]
    positions_in_slice = np.asarray(np.ravel_multi_index(shifted, lengths))
    return TensorCode(f"{tensor.code}[{', '.join(subscripts)}]", tuple(shape)), positions_in_slice
