"""Runs a JAX function on hundreds of shapes without compiling it for each.

XLA takes some tenths of a second for each new shape, and tracing a tenth of that. So JAX traces the
function and its gradient, and NumPy does the arithmetic wherever it agrees with XLA.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive, primitives

from gnncheck.frameworks.jax_kernels import KERNELS
from gnncheck.frameworks.jax_programs import Program, as_numpy
from gnncheck.frameworks.jax_steps import ELEMENTWISE_ON_XLA, shortcut_for
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Array


class _Traced(NamedTuple):
    """A function as traced for one set of input shapes. XLA compiles ``compiled`` on first use."""

    program: Program
    compiled: Callable[..., Any]
    nesting: Any

    def on_numpy(self, arrays: Sequence[Array]) -> Any:
        """The results as a flat sequence, which ``nesting`` puts back into their containers."""
        with np.errstate(all="ignore"):
            return self.program(*map(_canonical, arrays))


class Interpreter:
    """Runs the functions of one model, and caches their traces.

    A function that cannot be traced, or that gives a different trace each time, runs operation by
    operation. If NumPy and XLA disagree on the first call, all calls are left to XLA.

    Attributes:
        epsilon: the machine epsilon of the least precise floats in the last call, or 0 if unknown.
    """

    def __init__(self) -> None:
        self.epsilon = 0.0
        self._traces: dict[Hashable, _Traced | None] = {}
        # Each is None until a call has shown it.
        self._is_pure: bool | None = None
        self._agrees_with_xla: bool | None = None

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """The function's result, from NumPy where that is possible. This also sets ``epsilon``."""
        traced = self._trace(function, arrays)
        if traced is not None:
            self.epsilon = _coarsest_epsilon(traced.program.dtypes)
        if self._agrees_with_xla is False:
            return function(*map(jax.device_put, arrays))
        if traced is None:
            return self._run_eagerly(function, arrays)
        results = traced.on_numpy(arrays)
        if self._agrees_with_xla is None:  # This is the first call: compare, and start again.
            # A copy keeps this extra call from changing the function's state, and a new partial
            # keeps JAX from using a trace that it has cached.
            compiled = jax.jit(partial(copy.deepcopy(function)))
            expected = jax.tree.leaves(compiled(*arrays))
            self._agrees_with_xla = all(map(_agree, expected, results))
            return self.run(function, arrays)
        return jax.tree.unflatten(traced.nesting, results)

    def run_on_xla(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """The function's result as XLA computes it.

        Compiling the whole function is far quicker than compiling each operation alone. But XLA
        may then simplify a fault away, as in ``log(exp(x))``. So if the compiled result differs
        from the interpreted one, the function runs again just as it was given.
        """
        traced = self._trace(function, arrays)
        if traced is not None:
            interpreted = traced.on_numpy(arrays)
            result = traced.compiled(*arrays)
            if all(map(_agree, jax.tree.leaves(result), interpreted)):
                return result
        return function(*map(jax.device_put, arrays))

    def _run_eagerly(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        with np.errstate(all="ignore"), _primitives_patched() as dtypes:
            result = function(*map(jax.device_put, arrays))
        self.epsilon = _coarsest_epsilon(dtypes)
        return result

    def depends_on_last(
        self, function: Callable[..., Any], arrays: Sequence[Array], count: int
    ) -> list[bool] | None:
        """Whether each result is computed from the last ``count`` arrays. None if untraceable."""
        traced = self._trace(function, arrays)
        return None if traced is None else traced.program.depends_on_last(count)

    def _trace(self, function: Callable[..., Any], arrays: Sequence[Array]) -> _Traced | None:
        """The trace for these shapes, or None if no trace can stand in for the function."""
        if self._is_pure is None:
            self._is_pure = _traces_alike(copy.deepcopy(function), arrays)
        if not self._is_pure:
            return None
        signature = function, *((each.shape, each.dtype) for each in arrays)
        if signature not in self._traces:
            try:
                jaxpr, result = _make_jaxpr(function, arrays)
                compiled, nesting = jax.jit(partial(function)), jax.tree.structure(result)
                self._traces[signature] = _Traced(Program(jaxpr), compiled, nesting)
            except Exception:  # It needs values, or has an error that running it will raise.
                self._traces[signature] = None
        return self._traces[signature]


def _make_jaxpr(function: Callable[..., Any], arrays: Sequence[Array]) -> tuple[Any, Any]:
    # A new partial each time, or JAX would keep the trace, and give the same one again.
    jaxpr, result = jax.make_jaxpr(partial(function), return_shape=True)(*arrays)
    return jaxpr, result


def _traces_alike(function: Callable[..., Any], arrays: Sequence[Array]) -> bool | None:
    """Whether tracing twice gives the same trace. None if the function raises on these arrays.

    Traces differ if the function keeps state in Python or draws NumPy's random numbers. A cached
    trace would freeze those, and so hide the very behaviour that is being checked.
    """
    try:
        first, _ = _make_jaxpr(function, arrays)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # It needs values.
        return False
    except Exception:
        return None
    try:
        second, _ = _make_jaxpr(function, arrays)
        return str(first) == str(second) and all(map(_are_equal, first.consts, second.consts))
    except Exception:  # The function kept a tracer from the first trace, so it has state.
        return False


def _are_equal(first: Any, second: Any) -> bool:
    first = as_numpy(first, jax.typeof(first))
    second = as_numpy(second, jax.typeof(second))
    if isinstance(first, np.ndarray):
        return bool(first.tobytes() == second.tobytes())  # So that NaN equals NaN.
    return bool((first == second).all())


def _canonical(values: Array) -> Array:
    """The values narrowed to 32 bits, unless JAX has 64-bit numbers switched on."""
    return np.asarray(values, jax.dtypes.canonicalize_dtype(values.dtype))


def _agree(compiled: Any, interpreted: Any) -> bool:
    if not isinstance(interpreted, np.ndarray):  # A typed PRNG key, which XLA made.
        return True
    expected, found = np.asarray(compiled, float), np.asarray(interpreted, float)
    is_finite = np.isfinite(expected)
    if not np.array_equal(is_finite, np.isfinite(found)):
        return False
    return ROUGHLY.agree(np.where(is_finite, expected, 0), np.where(is_finite, found, 0))


def _coarsest_epsilon(dtypes: Iterable[Any]) -> float:
    return max(map(_epsilon, dtypes), default=0.0)


@cache
def _epsilon(dtype: Any) -> float:
    is_float = jax.dtypes.issubdtype(dtype, np.floating)
    return float(jax.numpy.finfo(dtype).eps) if is_float else 0.0


@cache
def _primitives_with_shortcuts() -> set[Primitive]:
    # device_put is left alone, since the patched primitives call it themselves.
    names = (KERNELS.keys() | ELEMENTWISE_ON_XLA) - {"device_put"}
    exported = [*vars(primitives).values(), *vars(jax.lax).values()]
    return {each for each in exported if isinstance(each, Primitive) and each.name in names}


@contextmanager
def _primitives_patched() -> Iterator[set[Any]]:
    """A context in which JAX computes each primitive by its NumPy kernel, without compiling.

    Yields a set, which collects the dtypes of the primitives' results.
    """
    originals = {each: each.impl for each in _primitives_with_shortcuts()}
    dtypes: set[Any] = set()

    def evaluate(primitive: Primitive, *operands: Any, **params: Any) -> Any:
        in_avals = list(map(jax.typeof, operands))
        abstract, _ = primitive.abstract_eval(*in_avals, **params)
        out_avals = abstract if primitive.multiple_results else [abstract]
        dtypes.update(each.dtype for each in out_avals)
        shortcut = shortcut_for(primitive, params, in_avals, out_avals)
        # Only JAX itself can give weakly typed results.
        has_weak_types = any(each.weak_type for each in out_avals)
        results = None
        if shortcut is not None and not has_weak_types:
            results = shortcut(*map(as_numpy, operands, in_avals))
        if results is None:
            return originals[primitive](*operands, **params)
        return jax.device_put(results if primitive.multiple_results else results[0])

    try:
        for primitive in originals:
            primitive.def_impl(partial(evaluate, primitive))
        with jax.disable_jit():
            yield dtypes
    finally:
        for primitive, original in originals.items():
            primitive.def_impl(original)
