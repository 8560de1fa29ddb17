"""JAX's common primitives in NumPy, by name, with XLA's rules for indices that are out of range.

A kernel takes the primitive's operands and parameters. Where it raises, XLA is asked instead.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gnncheck.reference.graphs.graph import Array

Kernel = Callable[..., Any]


def _shift_right(operand: Array, bits: Array) -> Array:
    unsigned = f"u{operand.itemsize}"
    return np.asarray(operand.view(unsigned) >> bits.view(unsigned))


_ELEMENTWISE: dict[str, Kernel] = {
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "sign", "floor", "ceil", "exp", "exp2", "expm1", "log", "log1p", "sqrt"),
            *("square", "pow", "sin", "cos", "tan", "tanh", "asin", "acos", "atan", "atan2", "add"),
        )
    },
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,  # The cast back to integers rounds towards zero, as XLA does.
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    "erf": special.erf,
    "erfc": special.erfc,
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
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": lambda which, *cases: np.choose(which, cases),
    # The caller casts each result to the dtype that JAX gives it.
    **dict.fromkeys(("convert_element_type", "stop_gradient", "copy", "name"), np.asarray),
}


def _elementwise(function: Kernel, *operands: Array, **_: Any) -> Any:
    return function(*operands)


def _round(operand: Array, *, rounding_method: Any) -> Any:
    if rounding_method.name != "TO_NEAREST_EVEN":
        raise NotImplementedError
    return np.rint(operand)


def _reduce(function: Any, operand: Array, *, axes: Sequence[int], **_: Any) -> Any:
    return function.reduce(operand, axis=tuple(axes))


def _accumulate(function: Any, operand: Array, *, axis: int, reverse: bool) -> Any:
    if reverse:
        return np.flip(function.accumulate(np.flip(operand, axis), axis), axis)
    return function.accumulate(operand, axis)


def _broadcast(operand: Array, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, operand.shape, strict=True))
    return np.broadcast_to(operand.reshape([sizes.get(a, 1) for a in range(len(shape))]), shape)


def _reshape(operand: Array, *, new_sizes: Any, dimensions: Any, **_: Any) -> Array:
    return (operand if dimensions is None else operand.transpose(dimensions)).reshape(new_sizes)


def _slice(operand: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return operand[tuple(map(slice, start_indices, limit_indices, strides or [1] * operand.ndim))]


def _pad(operand: Array, value: Array, *, padding_config: Any) -> Array:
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
    firsts = np.clip(starts, 0, np.subtract(operand.shape, sizes))
    return tuple(map(slice, firsts, firsts + sizes))


def _dynamic_update_slice(operand: Array, update: Array, *starts: Array) -> Array:
    result = operand.copy()
    result[_window(operand, starts, update.shape)] = update
    return result


def _dot_general(left: Array, right: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left_free = _other_axes(left.ndim, [*left_summed, *left_batch])
    right_free = _other_axes(right.ndim, [*right_summed, *right_batch])

    def as_stack(operand: Array, *groups: Sequence[int]) -> Array:
        sizes = [prod(operand.shape[axis] for axis in group) for group in groups]
        return operand.transpose([axis for group in groups for axis in group]).reshape(sizes)

    product = np.matmul(
        as_stack(left, left_batch, left_free, left_summed),
        as_stack(right, right_batch, right_summed, right_free),
        dtype=settings["preferred_element_type"],
    )
    shape = [left.shape[axis] for axis in (*left_batch, *left_free)]
    return np.asarray(product.reshape(shape + [right.shape[axis] for axis in right_free]))


def _other_axes(rank: int, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    order = np.lexsort(operands[:num_keys][::-1], axis=dimension)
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
        order: the operand's axes, with those that are indexed first.
        places: picks ``[windows, *sizes]`` from the operand with its axes in that order.
        inside: which windows lay within the operand before they were moved into it.
    """

    order: list[int]
    places: tuple[Any, ...]
    inside: Array


def _windows(
    shape: Sequence[int], indices: Array, sizes: Sequence[int], axes: Any, batching: Any
) -> _Windows:
    """``batching`` pairs axes of the operand with the axes of the indices that run along them."""
    starts = {axis: indices[..., place].ravel() for place, axis in enumerate(axes)}
    for axis, along in batching:
        starts[axis] = _iota(shape=indices.shape[:-1], dimension=along).ravel()
    if not starts:
        raise NotImplementedError
    index: list[Any] = []
    inside = np.ones(prod(indices.shape[:-1]), dtype=bool)
    for place, (axis, start) in enumerate(starts.items()):
        moved = np.minimum(np.maximum(start.astype(np.int64), 0), shape[axis] - sizes[axis])
        inside &= moved == start
        rows = moved[:, None] + np.arange(sizes[axis])
        index.append(np.expand_dims(rows, _other_axes(len(starts) + 1, [0, place + 1])))
    rest = _other_axes(len(shape), list(starts))
    return _Windows([*starts, *rest], (*index, *(slice(sizes[axis]) for axis in rest)), inside)


def _gather(operand: Array, indices: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    numbers, sizes = dimension_numbers, settings["slice_sizes"]
    batching = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    windows = _windows(operand.shape, indices, sizes, numbers.start_index_map, batching)
    picked: Array = operand.transpose(windows.order)[windows.places]
    if settings["mode"].name == "FILL_OR_DROP":
        picked[~windows.inside] = settings["fill_value"]
    elif settings["mode"].name not in ("CLIP", "PROMISE_IN_BOUNDS"):
        raise NotImplementedError
    kept = _other_axes(
        operand.ndim, [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims]
    )
    picked = picked.transpose(0, *(1 + np.argsort(windows.order)))
    picked = picked.reshape([*indices.shape[:-1], *(sizes[axis] for axis in kept)])
    return np.moveaxis(picked, range(indices.ndim - 1, picked.ndim), numbers.offset_dims)


def _scatter(
    combine: Any, operand: Array, indices: Array, updates: Array, **settings: Any
) -> Array:
    numbers = settings["dimension_numbers"]
    if combine is None and settings["update_jaxpr"] is not None:
        raise NotImplementedError
    spanned = _other_axes(
        operand.ndim, [*numbers.inserted_window_dims, *numbers.operand_batching_dims]
    )
    spans = dict(zip(spanned, (updates.shape[a] for a in numbers.update_window_dims), strict=True))
    sizes = [spans.get(axis, 1) for axis in range(operand.ndim)]
    batching = zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    )
    order, index, inside = _windows(
        operand.shape, indices, sizes, numbers.scatter_dims_to_operand_dims, batching
    )
    updates = np.moveaxis(updates, numbers.update_window_dims, range(-len(spanned), 0))
    updates = updates.reshape(len(inside), *sizes).transpose(0, *(1 + axis for axis in order))
    if settings["mode"].name != "CLIP" and not inside.all():
        index = tuple(each if isinstance(each, slice) else each[inside] for each in index)
        updates = updates[inside]
    result = operand.copy()
    if combine is None:
        result.transpose(order)[index] = updates
    else:
        combine.at(result.transpose(order), index, updates)
    return result


_COMBINING = {"max": np.maximum, "min": np.minimum}
_FOLDING = {"sum": np.add, "prod": np.multiply, **_COMBINING}
_LOGICAL = {"and": np.bitwise_and, "or": np.bitwise_or}
_SCATTERING = {"add": np.add, "sub": np.subtract, "mul": np.multiply, **_COMBINING}

KERNELS: dict[str, Kernel] = {
    **{name: partial(_elementwise, each) for name, each in _ELEMENTWISE.items()},
    **{f"reduce_{name}": partial(_reduce, each) for name, each in (_FOLDING | _LOGICAL).items()},
    **{f"cum{name}": partial(_accumulate, each) for name, each in _FOLDING.items()},
    **{f"scatter-{name}": partial(_scatter, each) for name, each in _SCATTERING.items()},
    "scatter": partial(_scatter, None),
    "gather": _gather,
    "round": _round,
    "integer_pow": lambda operand, *, y: operand**y,
    "argmax": lambda operand, *, axes, **_: operand.argmax(*axes),
    "argmin": lambda operand, *, axes, **_: operand.argmin(*axes),
    "dot_general": _dot_general,
    "sort": _sort,
    "top_k": _top_k,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda operand, *, dimensions: operand.squeeze(tuple(dimensions)),
    "transpose": lambda operand, *, permutation: operand.transpose(permutation),
    "rev": lambda operand, *, dimensions: np.flip(operand, dimensions),
    "concatenate": lambda *operands, dimension: np.concatenate(operands, dimension),
    "split": lambda operand, *, sizes, axis: np.split(operand, np.cumsum(sizes)[:-1], axis),
    "stack": lambda *operands, axis: np.stack(operands, axis),
    "unstack": lambda operand, *, axis: np.unstack(operand, axis=axis),
    "tile": lambda operand, *, reps: np.tile(operand, reps),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _dynamic_update_slice,
    "bitcast_convert_type": lambda operand, *, new_dtype: operand.view(new_dtype),
    "device_put": lambda *operands, **_: operands,
}
