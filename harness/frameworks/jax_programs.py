"""Runs a jaxpr, JAX's trace of a function, step by step and without compiling it for its shapes.

A step first tries its *shortcut*, a function that computes the primitive without such compiling.
If there is none, or it gives None, XLA runs the step. ``by_kernel`` makes a shortcut of a plain
function, or *kernel*: it gives None if the kernel raises, or returns the wrong shapes.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from gnncheck.frameworks.jax_steps import Shortcut, by_kernel, shortcut_for

#: Primitives that only call the jaxpr which they hold.
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
#: Random bits are drawn in lengths that are powers of two above this, so XLA compiles few sizes.
_SHORTEST_STREAM = 1024


class _Step(NamedTuple):
    """One equation of a jaxpr. ``inputs`` and ``outputs`` index the program's list of values."""

    equation: Any
    shortcut: Shortcut | None
    inputs: list[int]
    outputs: list[int]


class Program:
    """A jaxpr with its inner calls inlined, and without the steps that no output needs.

    Every input, constant and intermediate value has a *place*, which is its index in one list.

    Attributes:
        dtypes: the dtypes of all the values that it computes.
    """

    def __init__(self, traced: ClosedJaxpr) -> None:
        self._num_inputs = len(traced.jaxpr.invars)
        #: The constants at their places, and None for whatever a call fills in.
        self._values: list[Any] = [None] * self._num_inputs
        self._steps: list[_Step] = []
        self._outputs = self._inline(traced, range(self._num_inputs))
        self._steps = _needed_steps(self._steps, self._outputs)
        self.dtypes = {each.aval.dtype for step in self._steps for each in step.equation.outvars}

    def _new_place(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _inline(self, traced: Any, inputs: Iterable[int]) -> list[int]:
        """Add the steps of a jaxpr, closed or not. Gives the places of its outputs."""
        jaxpr = getattr(traced, "jaxpr", traced)
        constants = getattr(traced, "consts", ())
        places = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            places[variable] = self._new_place(as_numpy(value, variable.aval))

        def place_of(atom: Any) -> int:
            if isinstance(atom, Literal):
                return self._new_place(as_numpy(atom.val, atom.aval))
            return places[atom]

        for equation in jaxpr.eqns:
            operands = list(map(place_of, equation.invars))
            if equation.primitive.name in _CALLS:
                called = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                outputs = self._inline(called, operands)
            else:
                outputs = [self._new_place() for _ in equation.outvars]
                self._steps.append(_Step(equation, _shortcut(equation), operands, outputs))
            places.update(zip(equation.outvars, outputs, strict=True))
        return list(map(place_of, jaxpr.outvars))

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [*inputs, *self._values[self._num_inputs :]]
        for step in self._steps:
            operands = [values[place] for place in step.inputs]
            results = None if step.shortcut is None else step.shortcut(*operands)
            if results is None:
                results = _by_xla(step.equation, operands)
            for place, result in zip(step.outputs, results, strict=True):
                values[place] = result
        return [values[place] for place in self._outputs]

    def depends_on_last(self, count: int) -> list[bool]:
        """For each output, whether it is computed from any of the last ``count`` inputs."""
        reached = set(range(self._num_inputs - count, self._num_inputs))
        for step in self._steps:
            if not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return [place in reached for place in self._outputs]


def _needed_steps(steps: Sequence[_Step], outputs: Iterable[int]) -> list[_Step]:
    needed_places = set(outputs)
    kept = []
    for step in reversed(steps):
        if not needed_places.isdisjoint(step.outputs):
            needed_places.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def as_numpy(value: Any, like: Any) -> Any:
    """The value in NumPy, with the dtype of the abstract value ``like``. A typed PRNG key stays."""
    return np.asarray(value, like.dtype) if isinstance(like.dtype, np.dtype) else value


def _by_xla(equation: Any, operands: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        found = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    results = found if primitive.multiple_results else [found]
    pairs = zip(results, equation.outvars, strict=True)
    return [as_numpy(result, variable.aval) for result, variable in pairs]


def _shortcut(equation: Any) -> Shortcut | None:
    out_avals = [each.aval for each in equation.outvars]
    if (kernel := _special_kernel(equation)) is not None:
        return partial(by_kernel, kernel, equation.primitive, out_avals)
    in_avals = [each.aval for each in equation.invars]
    return shortcut_for(equation.primitive, equation.params, in_avals, out_avals)


def _special_kernel(equation: Any) -> Callable[..., Any] | None:
    """The kernel for control flow, whose bodies become programs, or for random bits. Else None."""
    name, params = equation.primitive.name, equation.params
    if name == "random_bits" and jax.config.jax_threefry_partitionable:
        return partial(_random_bits, equation.primitive, params)
    if name == "cond":
        return partial(_cond, list(map(Program, params["branches"])))
    if name == "scan":
        body = params["jaxpr"]
        # The operands that the body sees whole are the fixed ones and the carried ones. The
        # results that it gives whole are just the carried ones.
        num_carried = _count_whole(equation.outvars, body.out_avals)
        num_fixed = _count_whole(equation.invars, body.in_avals) - num_carried
        rows = range(params["length"])
        if params["reverse"]:
            rows = rows[::-1]
        return partial(_scan, Program(body), num_fixed, num_carried, rows)
    if name == "while":
        condition, body = Program(params["cond_jaxpr"]), Program(params["body_jaxpr"])
        return partial(_while, condition, body, params["cond_nconsts"], params["body_nconsts"])
    return None


def _random_bits(primitive: Any, params: dict[str, Any], key: Any) -> Any:
    """Draw random bits as a flat stream of a rounded length, and cut that to the wanted shape.

    Partitionable Threefry gives the start of the same stream for every shape.
    """
    if key.shape or jax.random.key_impl(key) != "threefry2x32":
        raise NotImplementedError  # So XLA runs this step.
    size = prod(params["shape"])
    length = 2 ** max(size, _SHORTEST_STREAM).bit_length()
    stream = primitive.bind(key, **{**params, "shape": (length,)})
    return np.asarray(stream)[:size].reshape(params["shape"])


def _cond(branches: Sequence[Program], which: Any, *operands: Any) -> list[Any]:
    return branches[int(which)](*operands)


def _count_whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """How many of a scan's values its body sees whole, and not a row at a time."""
    pairs = zip(outside, inside, strict=True)
    return sum(variable.aval.ndim == seen.ndim for variable, seen in pairs)


def _scan(
    body: Program, num_fixed: int, num_carried: int, rows: range, *operands: Any
) -> list[Any]:
    """``lax.scan``. The operands are the constants, then the carry, then the scanned arrays."""
    fixed = operands[:num_fixed]
    carried = list(operands[num_fixed : num_fixed + num_carried])
    scanned = operands[num_fixed + num_carried :]
    outputs_by_row = {}
    for row in rows:
        results = body(*fixed, *carried, *(np.asarray(each[row]) for each in scanned))
        carried = results[:num_carried]
        outputs_by_row[row] = results[num_carried:]
    in_order = [outputs_by_row[row] for row in sorted(rows)]
    stacked = [np.stack(output) for output in zip(*in_order, strict=True)]
    return [*carried, *stacked]


def _while(
    condition: Program,
    body: Program,
    num_for_condition: int,
    num_for_body: int,
    *operands: Any,
) -> list[Any]:
    """``lax.while_loop``. The operands are the condition's constants, the body's, and the carry."""
    num_fixed = num_for_condition + num_for_body
    for_condition = operands[:num_for_condition]
    for_body = operands[num_for_condition:num_fixed]
    carried = list(operands[num_fixed:])
    while condition(*for_condition, *carried)[0]:
        carried = body(*for_body, *carried)
    return carried
