"""Runs a JAX function on hundreds of shapes without compiling it for each.

XLA takes some tenths of a second for each new shape, and tracing a tenth of that. So JAX traces the
function and its gradient, and NumPy does the arithmetic.
"""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jax.extend.core import Primitive, primitives

from gnncheck.frameworks.jax_kernels import KERNELS
from gnncheck.frameworks.jax_programs import Program, as_numpy, by_kernel
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array

_COARSE_TENSORS = {
    name: torch.empty(0, dtype=getattr(torch, name)) for name in ("float32", "float16", "bfloat16")
}


class _Trace(NamedTuple):
    program: Program
    nesting: Any


class Interpreter:
    """Keeps the traces of one model.

    A function that cannot be traced, or whose traces differ, runs operation by operation. If NumPy
    and XLA disagree on the first call, all calls are left to XLA.
    """

    def __init__(self) -> None:
        self._traces: dict[Hashable, _Trace | None] = {}
        self._is_pure: bool | None = None
        self._is_faithful: bool | None = None

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        if self._is_faithful is False:
            return function(*map(jax.device_put, arrays))
        with np.errstate(all="ignore"):
            if (trace := self._trace(function, arrays)) is None:
                with _eagerly_in_numpy():
                    return function(*map(jax.device_put, arrays))
            results = trace.program(*map(_canonical, arrays))
        if self._is_faithful is None:
            compiled = jax.tree.leaves(jax.jit(partial(copy.deepcopy(function)))(*arrays))
            self._is_faithful = all(map(_agree, compiled, results))
            return self.run(function, arrays)
        _show_precision(trace.program.dtypes)
        return jax.tree.unflatten(trace.nesting, results)

    def depends_on_last(
        self, function: Callable[..., Any], arrays: Sequence[Array], count: int
    ) -> list[bool] | None:
        """Whether each result is computed from the last ``count`` arrays. None if untraceable."""
        trace = self._trace(function, arrays)
        return None if trace is None else trace.program.depends_on_last(count)

    def _trace(self, function: Callable[..., Any], arrays: Sequence[Array]) -> _Trace | None:
        if self._is_pure is None:
            self._is_pure = _traces_alike(copy.deepcopy(function), arrays)
        if not self._is_pure:
            return None
        key = function, *((each.shape, each.dtype) for each in arrays)
        if key not in self._traces:
            try:
                traced, result = _traced(function, arrays)
                self._traces[key] = _Trace(Program(traced), jax.tree.structure(result))
            except Exception:  # It needs values, or has an error that running it will raise.
                self._traces[key] = None
        return self._traces[key]


def _traced(function: Callable[..., Any], arrays: Sequence[Array]) -> tuple[Any, Any]:
    # A new partial each time, or JAX would keep the trace, and give the same one again.
    traced, result = jax.make_jaxpr(partial(function), return_shape=True)(*arrays)
    return traced, result


def _traces_alike(function: Callable[..., Any], arrays: Sequence[Array]) -> bool | None:
    """A trace would freeze Python's state, and NumPy's random numbers. None after an error."""
    try:
        first, _ = _traced(function, arrays)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It needs values.
        return False
    except Exception:
        return None
    try:
        second, _ = _traced(function, arrays)
        constants = [
            [as_numpy(value, jax.typeof(value)) for value in each.consts]
            for each in (first, second)
        ]
        return str(first) == str(second) and all(map(_are_equal, *constants))
    except Exception:  # It kept something of the first trace.
        return False


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray):
        return bool(first.tobytes() == second.tobytes())
    return bool((first == second).all())


def _canonical(values: Array) -> Array:
    return np.asarray(values, jax.dtypes.canonicalize_dtype(values.dtype))


def _agree(compiled: Any, interpreted: Any) -> bool:
    if not isinstance(interpreted, np.ndarray):
        return True
    both = [np.asarray(each, float) for each in (compiled, interpreted)]
    return ROUGHLY.agree(*(np.where(np.isfinite(each), each, 0) for each in both))


def _show_precision(dtypes: Any) -> None:
    """The rounding of a call is judged by the coarsest tensor that it makes."""
    for name in _COARSE_TENSORS.keys() & {each.name for each in dtypes}:
        _COARSE_TENSORS[name].clone()


@cache
def _primitives_with_kernels() -> list[Primitive]:
    found = [*vars(primitives).values(), *vars(jax.lax).values()]
    with_kernels = {each for each in found if isinstance(each, Primitive) and each.name in KERNELS}
    return [each for each in with_kernels if each is not primitives.device_put_p]


@contextmanager
def _eagerly_in_numpy() -> Iterator[None]:
    """For a while, JAX hands each primitive to its kernel, and compiles only the others."""
    originals = {each: each.impl for each in _primitives_with_kernels()}
    dtypes: set[Any] = set()

    def evaluate(primitive: Primitive, *operands: Any, **params: Any) -> Any:
        wanted, _ = primitive.abstract_eval(*map(jax.typeof, operands), **params)
        wanted = wanted if primitive.multiple_results else [wanted]
        dtypes.update(each.dtype for each in wanted)
        results = None
        if not any(each.weak_type for each in wanted):  # Only XLA can give those.
            values = [as_numpy(each, jax.typeof(each)) for each in operands]
            kernel = partial(KERNELS[primitive.name], **params)
            results = by_kernel(kernel, primitive, values, wanted)
        if results is None:
            return originals[primitive](*operands, **params)
        return jax.device_put(results if primitive.multiple_results else results[0])

    try:
        for primitive in originals:
            primitive.def_impl(partial(evaluate, primitive))
        with jax.disable_jit():
            yield
    finally:
        for primitive, original in originals.items():
            primitive.def_impl(original)
    _show_precision(dtypes)
