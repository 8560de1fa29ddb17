"""JAX's common primitives in NumPy, by name, with XLA's rules for indices that are out of range.

XLA would compile each primitive anew for every size of graph, which is too slow for a check. A
*kernel* here takes the primitive's operands and parameters. Where it raises, XLA is asked instead.
``jax_steps`` knows the operands on which a kernel would differ from XLA, and casts each result to
the dtype that JAX gives it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array

Kernel = Callable[..., Any]


def _shift_right(operand: Array, bits: Array) -> Array:
    unsigned = f"u{operand.itemsize}"
    return np.asarray(operand.view(unsigned) >> bits.view(unsigned))


#: Primitives that are exact or correctly rounded, and so give the same result on any machine.
ELEMENTWISE: dict[str, Kernel] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "max": np.maximum,
    "min": np.minimum,
    "is_finite": np.isfinite,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_right_logical": _shift_right,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "convert_element_type": np.asarray,
}


def _elementwise(function: Kernel, *operands: Array, **_: Any) -> Any:
    return function(*operands)


def _reduce(function: Any, operand: Array, *, axes: Sequence[int], **_: Any) -> Any:
    return function.reduce(operand, axis=tuple(axes))


def _accumulate(function: Any, operand: Array, *, axis: int, reverse: bool) -> Any:
    if reverse:
        return np.flip(function.accumulate(np.flip(operand, axis), axis), axis)
    return function.accumulate(operand, axis)


def _broadcast(operand: Array, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    own_sizes = dict(zip(broadcast_dimensions, operand.shape, strict=True))
    with_new_axes = operand.reshape([own_sizes.get(axis, 1) for axis in range(len(shape))])
    return np.broadcast_to(with_new_axes, shape)


def _reshape(operand: Array, *, new_sizes: Any, dimensions: Any, **_: Any) -> Array:
    if dimensions is not None:
        operand = operand.transpose(dimensions)
    return operand.reshape(new_sizes)


def _slice(operand: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    steps = strides or [1] * operand.ndim
    return operand[tuple(map(slice, start_indices, limit_indices, steps))]


def _pad(operand: Array, value: Array, *, padding_config: Any) -> Array:
    """``lax.pad``. Negative padding removes values, so apply the positive padding and then cut."""
    shape, inside, kept = [], [], []
    for size, (before, after, between) in zip(operand.shape, padding_config, strict=True):
        start = max(before, 0)
        stop = start + size + max(size - 1, 0) * between
        shape.append(stop + max(after, 0))
        inside.append(slice(start, stop, between + 1))
        kept.append(slice(start - before, stop + after))
    padded = np.full(shape, value)
    padded[tuple(inside)] = operand
    return padded[tuple(kept)]


def _iota(*, shape: Any, dimension: int, **_: Any) -> Array:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _window(operand: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    """The slices of a dynamic window. As in XLA, one that sticks out is moved back inside."""
    firsts = np.clip(np.array(starts, np.int64), 0, np.subtract(operand.shape, sizes))
    return tuple(map(slice, firsts, firsts + sizes))


def _dynamic_slice(operand: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    return operand[_window(operand, starts, slice_sizes)]


def _dynamic_update_slice(operand: Array, update: Array, *starts: Array) -> Array:
    result = operand.copy()
    result[_window(operand, starts, update.shape)] = update
    return result


def _dot_general(left: Array, right: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    """``lax.dot_general`` as one batched matrix product. Axes are batch axes, summed or kept."""
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left_kept = _other_axes(left.ndim, [*left_summed, *left_batch])
    right_kept = _other_axes(right.ndim, [*right_summed, *right_batch])

    def as_stack(operand: Array, *groups: Sequence[int]) -> Array:
        """The operand reshaped so that each group of its axes becomes one axis."""
        sizes = [prod(operand.shape[axis] for axis in group) for group in groups]
        return operand.transpose([axis for group in groups for axis in group]).reshape(sizes)

    dtype = np.dtype(settings["preferred_element_type"] or left.dtype)
    if dtype.name in ("float16", "bfloat16"):  # XLA adds these up in float32, and rounds once.
        dtype = np.dtype("float32")
    product = np.matmul(
        as_stack(left, left_batch, left_kept, left_summed),  # [batch, rows, summed]
        as_stack(right, right_batch, right_summed, right_kept),  # [batch, summed, columns]
        dtype=dtype,
    )
    shape = [left.shape[axis] for axis in (*left_batch, *left_kept)]
    return np.asarray(product.reshape(shape + [right.shape[axis] for axis in right_kept]))


def _other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    keys = operands[:num_keys]
    order = np.lexsort(keys[::-1], axis=dimension)  # It sorts by its last key first.
    return [np.take_along_axis(each, order, dimension) for each in operands]


def _top_k(operand: Array, *, k: int, axis: int = -1, **_: Any) -> list[Array]:
    if operand.dtype.kind != "f" or np.isnan(operand).any():
        raise NotImplementedError
    # Largest first, with 0 above -0, and of equal values the earliest.
    best = np.lexsort((np.signbit(operand), -operand), axis=axis).take(range(k), axis)
    return [np.take_along_axis(operand, best, axis), best]


class _Windows(NamedTuple):
    """The windows of an operand that a gather reads or a scatter writes.

    Attributes:
        order: the operand's axes, the indexed ones first.
        places: an index that picks ``[windows, *sizes]`` from the operand, once its axes are in
            that order.
        inside: which windows lay within the operand before they were moved into it.
    """

    order: list[int]
    places: tuple[Any, ...]
    inside: Array


def _windows(
    shape: Sequence[int], indices: Array, sizes: Sequence[int], axes: Any, batching: Any
) -> _Windows:
    """Find the windows of a gather or scatter.

    Args:
        shape: the operand's shape.
        indices: ``[..., len(axes)]``, where each window starts along each of ``axes``.
        sizes: a window's size along every axis of the operand.
        axes: the operand's axes that ``indices`` refer to.
        batching: pairs of a batch axis of the operand and the matching axis of ``indices``.
    """
    starts = {axis: indices[..., place].ravel() for place, axis in enumerate(axes)}
    for axis, along in batching:
        starts[axis] = _iota(shape=indices.shape[:-1], dimension=along).ravel()
    if not starts:
        raise NotImplementedError
    index: list[Any] = []
    inside = np.ones(prod(indices.shape[:-1]), dtype=bool)  # [windows]
    for place, (axis, start) in enumerate(starts.items()):
        last_start = shape[axis] - sizes[axis]
        moved = np.minimum(np.maximum(start.astype(np.int64), 0), last_start)
        inside &= moved == start
        rows = moved[:, None] + np.arange(sizes[axis])  # [windows, size]
        # Each axis gets a dimension of its own, so that together they broadcast to a block.
        index.append(np.expand_dims(rows, _other_axes(len(starts) + 1, [0, place + 1])))
    unindexed = _other_axes(len(shape), list(starts))
    index += [slice(sizes[axis]) for axis in unindexed]
    return _Windows([*starts, *unindexed], tuple(index), inside)


def _gather(operand: Array, indices: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    """``lax.gather``: read a window at each index, then arrange the axes as XLA does."""
    numbers, sizes = dimension_numbers, settings["slice_sizes"]
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    windows = _windows(operand.shape, indices, sizes, numbers.start_index_map, batching)
    picked: Array = operand.transpose(windows.order)[windows.places]
    if settings["mode"].name == "FILL_OR_DROP":
        picked[~windows.inside] = settings["fill_value"]
    elif settings["mode"].name not in ("CLIP", "PROMISE_IN_BOUNDS"):
        raise NotImplementedError
    picked = picked.transpose(0, *(1 + np.argsort(windows.order)))  # [windows, *sizes]
    dropped_axes = [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims]
    kept_sizes = [sizes[axis] for axis in _other_axes(operand.ndim, dropped_axes)]
    picked = picked.reshape([*indices.shape[:-1], *kept_sizes])
    return np.moveaxis(picked, range(indices.ndim - 1, picked.ndim), numbers.offset_dims)


def _scatter(
    combine: Any, operand: Array, indices: Array, updates: Array, **settings: Any
) -> Array:
    """``lax.scatter`` and its kin: a copy of the operand, with an update in each indexed window.

    ``combine`` is the ufunc that merges an update with the old values, or None to overwrite them.
    """
    if combine is None and settings["update_jaxpr"] is not None:
        raise NotImplementedError
    numbers = settings["dimension_numbers"]
    sizes = _scattered_sizes(operand, updates, numbers)
    batching = zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    order, places, inside = _windows(
        operand.shape, indices, sizes, numbers.scatter_dims_to_operand_dims, batching
    )
    # Arrange the updates like the windows that `places` picks.
    last_axes = range(-len(numbers.update_window_dims), 0)
    updates = np.moveaxis(updates, numbers.update_window_dims, last_axes)
    updates = updates.reshape(len(inside), *sizes)  # [windows, *sizes]
    updates = updates.transpose(0, *(1 + axis for axis in order))
    drops_windows = settings["mode"].name != "CLIP" and not inside.all()
    if drops_windows:
        places = tuple(each if isinstance(each, slice) else each[inside] for each in places)
        updates = updates[inside]
    result = operand.copy()
    if combine is None:
        result.transpose(order)[places] = updates
    else:
        combine.at(result.transpose(order), places, updates)
    return result


def _scattered_sizes(operand: Array, updates: Array, numbers: Any) -> list[int]:
    """The size of a scatter's window along each axis of the operand."""
    single_axes = [*numbers.inserted_window_dims, *numbers.operand_batching_dims]
    spanned_axes = _other_axes(operand.ndim, single_axes)
    sizes = [1] * operand.ndim
    for axis, axis_of_updates in zip(spanned_axes, numbers.update_window_dims, strict=True):
        sizes[axis] = updates.shape[axis_of_updates]
    return sizes


def _split(operand: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    return np.split(operand, np.cumsum(sizes)[:-1], axis)


def _unchanged(operand: Array, **_: Any) -> Array:
    return operand


#: These only move values about, so they agree with XLA whatever the values are.
MOVING: dict[str, Kernel] = {
    "gather": _gather,
    "scatter": partial(_scatter, None),
    "select_n": lambda which, *cases: np.choose(which, cases),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda operand, *, dimensions: operand.squeeze(tuple(dimensions)),
    "transpose": lambda operand, *, permutation: operand.transpose(permutation),
    "rev": lambda operand, *, dimensions: np.flip(operand, dimensions),
    "concatenate": lambda *operands, dimension: np.concatenate(operands, dimension),
    "split": _split,
    "stack": lambda *operands, axis: np.stack(operands, axis),
    "unstack": lambda operand, *, axis: np.unstack(operand, axis=axis),
    "tile": lambda operand, *, reps: np.tile(operand, reps),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "bitcast_convert_type": lambda operand, *, new_dtype: operand.view(new_dtype),
    "device_put": lambda *operands, **_: operands,
    "stop_gradient": _unchanged,
    "copy": _unchanged,
    "name": _unchanged,
}

#: These combine or rank several values of an operand.
COMBINING: dict[str, Kernel] = {
    "reduce_sum": partial(_reduce, np.add),
    "reduce_prod": partial(_reduce, np.multiply),
    "reduce_max": partial(_reduce, np.maximum),
    "reduce_min": partial(_reduce, np.minimum),
    "reduce_and": partial(_reduce, np.bitwise_and),
    "reduce_or": partial(_reduce, np.bitwise_or),
    "cumsum": partial(_accumulate, np.add),
    "cumprod": partial(_accumulate, np.multiply),
    "cummax": partial(_accumulate, np.maximum),
    "cummin": partial(_accumulate, np.minimum),
    "scatter-add": partial(_scatter, np.add),
    "scatter-sub": partial(_scatter, np.subtract),
    "scatter-mul": partial(_scatter, np.multiply),
    "scatter-max": partial(_scatter, np.maximum),
    "scatter-min": partial(_scatter, np.minimum),
    "argmax": lambda operand, *, axes, **_: operand.argmax(*axes),
    "argmin": lambda operand, *, axes, **_: operand.argmin(*axes),
    "dot_general": _dot_general,
    "sort": _sort,
    "top_k": _top_k,
}

KERNELS: dict[str, Kernel] = {
    **{name: partial(_elementwise, function) for name, function in ELEMENTWISE.items()},
    **MOVING,
    **COMBINING,
}
