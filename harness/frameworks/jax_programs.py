"""A jaxpr as a flat list of steps, which NumPy runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from gnncheck.frameworks.jax_kernels import KERNELS

#: Primitives that only call the jaxpr which they hold.
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


class _Step(NamedTuple):
    """``inputs`` and ``outputs`` are places in a program's list of values."""

    equation: Any
    kernel: Callable[..., Any] | None
    inputs: list[int]
    outputs: list[int]


class Program:
    """Only the steps that an output needs are kept.

    Attributes:
        dtypes: of all that it computes.
    """

    def __init__(self, traced: ClosedJaxpr) -> None:
        self._values: list[Any] = [None] * len(traced.jaxpr.invars)
        self._num_inputs = len(self._values)
        self._steps: list[_Step] = []
        self._outputs = self._inline(traced, range(self._num_inputs))
        needed, kept = set(self._outputs), []
        for step in reversed(self._steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        self._steps = kept[::-1]
        self.dtypes = {each.aval.dtype for step in kept for each in step.equation.outvars}

    def _add(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _inline(self, traced: Any, inputs: Iterable[int]) -> list[int]:
        jaxpr = getattr(traced, "jaxpr", traced)
        places = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True):
            places[variable] = self._add(as_numpy(value, variable.aval))

        def place_of(atom: Any) -> int:
            is_literal = isinstance(atom, Literal)
            return self._add(as_numpy(atom.val, atom.aval)) if is_literal else places[atom]

        for equation in jaxpr.eqns:
            operands = list(map(place_of, equation.invars))
            if equation.primitive.name in _CALLS:
                held = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = self._inline(held, operands)
            else:
                outputs = [self._add() for _ in equation.outvars]
                self._steps.append(_Step(equation, _kernel_of(equation), operands, outputs))
            places.update(zip(equation.outvars, outputs, strict=True))
        return list(map(place_of, jaxpr.outvars))

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [*inputs, *self._values[self._num_inputs :]]
        for equation, kernel, taken, given in self._steps:
            operands = [values[place] for place in taken]
            wanted = [each.aval for each in equation.outvars]
            results = by_kernel(kernel, equation.primitive, operands, wanted)
            if results is None:
                results = _by_xla(equation, operands)
            for place, result in zip(given, results, strict=True):
                values[place] = result
        return [values[place] for place in self._outputs]

    def depends_on_last(self, count: int) -> list[bool]:
        """For each output, whether it is computed from any of the last ``count`` inputs."""
        reached = set(range(self._num_inputs - count, self._num_inputs))
        for step in self._steps:
            if not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return [place in reached for place in self._outputs]


def as_numpy(value: Any, wanted: Any) -> Any:
    """In the dtype of the abstract value ``wanted``. NumPy has none for a typed PRNG key."""
    return np.asarray(value, wanted.dtype) if isinstance(wanted.dtype, np.dtype) else value


def by_kernel(
    kernel: Callable[..., Any] | None, primitive: Any, operands: Sequence[Any], wanted: Any
) -> list[Any] | None:
    """The results, or None if NumPy cannot give ones like the abstract values ``wanted``."""
    if kernel is None:
        return None
    try:
        found = kernel(*operands)
        pairs = zip(found if primitive.multiple_results else [found], wanted, strict=True)
        results = [np.asarray(value, like.dtype) for value, like in pairs]
    except Exception:  # Such as a parameter of a later JAX, or a reduction over nothing.
        return None
    fits = all(value.shape == like.shape for value, like in zip(results, wanted, strict=True))
    return results if fits else None


def _by_xla(equation: Any, operands: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        found = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    pairs = zip(found if primitive.multiple_results else [found], equation.outvars, strict=True)
    return [as_numpy(value, variable.aval) for value, variable in pairs]


def _kernel_of(equation: Any) -> Callable[..., Any] | None:
    name, params = equation.primitive.name, equation.params
    if name in KERNELS:
        return partial(KERNELS[name], **params)
    with suppress(KeyError):
        if name == "random_bits" and jax.config.jax_threefry_partitionable:
            return partial(_random_bits, equation.primitive, params)
        if name == "cond":
            return partial(_cond, list(map(Program, params["branches"])))
        if name == "scan":
            body = params["jaxpr"]
            num_carried = _count_whole(equation.outvars, body.out_avals)
            counts = _count_whole(equation.invars, body.in_avals) - num_carried, num_carried
            steps = range(params["length"])[:: -1 if params["reverse"] else 1]
            return partial(_scan, Program(body), *counts, steps)
        if name == "while":
            programs = Program(params["cond_jaxpr"]), Program(params["body_jaxpr"])
            return partial(_while, *programs, params["cond_nconsts"], params["body_nconsts"])
    return None


def _random_bits(primitive: Any, params: dict[str, Any], key: Any) -> Any:
    """Threefry's bits for any shape are the first of one stream, so XLA need draw few lengths."""
    if key.shape or jax.random.key_impl(key) != "threefry2x32":
        raise NotImplementedError
    size = prod(params["shape"])
    stream = primitive.bind(key, **{**params, "shape": (2 ** max(size, 1024).bit_length(),)})
    return np.asarray(stream)[:size].reshape(params["shape"])


def _cond(branches: Sequence[Program], which: Any, *operands: Any) -> list[Any]:
    return branches[int(which)](*operands)


def _count_whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """How many of a scan's values its body sees whole, and not a row at a time."""
    return sum(a.aval.ndim == b.ndim for a, b in zip(outside, inside, strict=True))


def _scan(body: Program, num_fixed: int, num_carried: int, steps: range, *given: Any) -> list[Any]:
    fixed, scanned = given[:num_fixed], given[num_fixed + num_carried :]
    carried, rows = list(given[num_fixed : num_fixed + num_carried]), {}
    for step in steps:
        results = body(*fixed, *carried, *(np.asarray(each[step]) for each in scanned))
        carried, rows[step] = results[:num_carried], results[num_carried:]
    return [*carried, *map(np.stack, zip(*(rows[step] for step in sorted(rows)), strict=True))]


def _while(
    condition: Program, body: Program, for_condition: int, for_body: int, *given: Any
) -> list[Any]:
    num_fixed = for_condition + for_body
    carried = list(given[num_fixed:])
    while condition(*given[:for_condition], *carried)[0]:
        carried = body(*given[for_condition:num_fixed], *carried)
    return carried
