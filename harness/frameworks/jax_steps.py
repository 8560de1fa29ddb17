"""Computes one primitive as XLA would: in NumPy where the two agree, and otherwise on XLA.

A *primitive* is one of JAX's basic operations, and a *kernel* is a primitive written in NumPy.
Those in ``MOVING`` only move values about, and so always agree with XLA. Otherwise NumPy and XLA
differ in these ways, which ``test_jax_arithmetic.py`` looks for in every kernel:

- XLA takes subnormal numbers for zero, among both the operands and the results.
- It has its own approximations of ``exp``, ``tanh`` and the like, which saturate at other inputs.
- It has its own results for a cast to an integer out of range, and for an integer divided by 0.
- It adds up floats of 16 bits in its own order and width.
- It ranks 0 above -0.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import ceil
from typing import Any

import jax
import numpy as np

from gnncheck.frameworks.jax_kernels import ELEMENTWISE, KERNELS, MOVING
from gnncheck.reference.graphs.graph import Array

#: From a primitive's operands to its results, or to None if XLA must be asked for them.
Shortcut = Callable[..., list[Any] | None]

#: Elementwise primitives that have no kernel, since NumPy's would differ on ordinary operands.
ELEMENTWISE_ON_XLA = frozenset(
    {
        *("exp", "exp2", "expm1", "log", "log1p", "logistic", "pow", "integer_pow", "rsqrt"),
        *("cbrt", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
        *("asinh", "acosh", "atanh", "erf", "erfc", "erf_inv", "lgamma", "digamma", "rem"),
        *("sign", "round", "clamp", "one_minus_square", "nextafter"),
    }
)
_EXTREMES = frozenset(
    {"max", "min", "reduce_max", "reduce_min", "cummax", "cummin", "scatter-max", "scatter-min"}
)
#: XLA gets an elementwise primitive's operands in pieces of this length, and so compiles it once.
_PIECE = 4096
_WIDE_FLOATS = (np.dtype("float32"), np.dtype("float64"))
_NARROW_FLOATS = (np.dtype("float16"), np.dtype(jax.numpy.bfloat16))
#: The exponent that ``np.frexp`` gives the smallest normal number, for each supported float dtype.
_LEAST_NORMAL_EXPONENT = {
    dtype: jax.numpy.finfo(dtype).minexp + 1 for dtype in (*_WIDE_FLOATS, *_NARROW_FLOATS)
}
#: The kernels that round narrow floats as XLA does. A layer of message passing needs no others.
_FIT_FOR_NARROW_FLOATS = ("dot_general", "scatter-add")


def shortcut_for(
    primitive: Any, params: dict[str, Any], in_avals: Sequence[Any], out_avals: Sequence[Any]
) -> Shortcut | None:
    """A function that computes a primitive without compiling for its shapes, if there is one.

    Args:
        in_avals, out_avals: the abstract values (shape and dtype) of its operands and results.
    """
    name = primitive.name
    dtypes = [each.dtype for each in (*in_avals, *out_avals)]
    if not all(isinstance(each, np.dtype) for each in dtypes):  # NumPy has no typed PRNG keys.
        return None
    by_numpy = None
    if name in KERNELS and not _differs_by_dtype(name, dtypes):
        kernel = partial(KERNELS[name], **params)
        by_numpy = partial(by_kernel, kernel, primitive, out_avals)
        if name not in MOVING:
            by_numpy = partial(_on_ordinary_numbers, name, by_numpy)
    if name in ELEMENTWISE or name in ELEMENTWISE_ON_XLA:
        return partial(_elementwise, by_numpy, primitive, params, out_avals[0])
    return by_numpy


def by_kernel(
    kernel: Callable[..., Any], primitive: Any, out_avals: Sequence[Any], *operands: Any
) -> list[Any] | None:
    """The kernel's results, or None if it raises or gives other shapes than ``out_avals``."""
    try:
        found = kernel(*operands)
        values = found if primitive.multiple_results else [found]
        results = [
            np.asarray(value, like.dtype) for value, like in zip(values, out_avals, strict=True)
        ]
    except Exception:  # Such as a parameter of a later JAX, or a reduction over nothing.
        return None
    fits = all(result.shape == like.shape for result, like in zip(results, out_avals, strict=True))
    return results if fits else None


def _differs_by_dtype(name: str, dtypes: Sequence[np.dtype[Any]]) -> bool:
    """Whether the kernel may differ from XLA on these dtypes: the operands', then the results'."""
    if name in MOVING:
        return False
    floats = {dtype for dtype in dtypes if dtype.kind not in "biu"}
    if not floats <= _LEAST_NORMAL_EXPONENT.keys():  # Complex numbers, or floats of 8 bits.
        return True
    if not floats.isdisjoint(_NARROW_FLOATS):
        return name not in _FIT_FOR_NARROW_FLOATS
    gives_integers = dtypes[-1].kind in "iu"
    if name == "convert_element_type":
        return gives_integers and dtypes[0].kind == "f"
    return name == "div" and gives_integers


def _on_ordinary_numbers(name: str, by_numpy: Shortcut, *operands: Array) -> list[Any] | None:
    """NumPy's results, or None if they involve subnormals, or a choice between 0 and -0."""
    if any(map(_has_subnormals, operands)):
        return None
    if name in _EXTREMES and _have_both_zeros(operands):
        return None
    results = by_numpy(*operands)
    if results is None or any(map(_has_subnormals, results)):
        return None
    return results


def _has_subnormals(values: Array) -> bool:
    if values.dtype not in _LEAST_NORMAL_EXPONENT:
        return False
    _, exponents = np.frexp(values)  # 0 for zeros, infinities and NaN.
    return bool(exponents.min(initial=0) < _LEAST_NORMAL_EXPONENT[values.dtype])


def _have_both_zeros(operands: Sequence[Array]) -> bool:
    zeros = [each[each == 0] for each in operands if each.dtype.kind == "f"]
    if not zeros:
        return False
    is_negative = np.signbit(np.concatenate(zeros))
    return bool(is_negative.any() and not is_negative.all())


def _elementwise(
    by_numpy: Shortcut | None, primitive: Any, params: dict[str, Any], like: Any, *operands: Array
) -> list[Any]:
    """An elementwise primitive's result: from NumPy if possible, or else from XLA, in pieces."""
    if by_numpy is not None and (results := by_numpy(*operands)) is not None:
        return results
    dtypes = tuple(each.dtype for each in operands)
    on_xla = _compiled_for_a_piece(primitive, tuple(params.items()), dtypes)
    num_pieces = ceil(like.size / _PIECE)
    pieces = [_in_pieces(each, like.shape, num_pieces) for each in operands]
    result = np.empty((num_pieces, _PIECE), like.dtype)
    with jax.disable_jit(False):  # It is off while a function runs operation by operation.
        for place, piece_of_each in enumerate(zip(*pieces, strict=True)):
            result[place] = on_xla(*piece_of_each)
    return [result.ravel()[: like.size].reshape(like.shape).copy()]


def _in_pieces(operand: Array, shape: Sequence[int], num_pieces: int) -> Array:
    """``[num_pieces, _PIECE]``, with zeros after the last value."""
    values = np.broadcast_to(operand, shape).ravel()
    padded = np.zeros(num_pieces * _PIECE, operand.dtype)
    padded[: values.size] = values
    return padded.reshape(num_pieces, _PIECE)


@cache
def _compiled_for_a_piece(primitive: Any, params: Any, dtypes: Any) -> Callable[..., Any]:
    pieces = [jax.ShapeDtypeStruct((_PIECE,), dtype) for dtype in dtypes]
    with jax.disable_jit(False):
        function = jax.jit(partial(primitive.bind, **dict(params)))
        compiled: Callable[..., Any] = function.lower(*pieces).compile()
    return compiled
