"""Finds the values that a callable uses from outside its arguments, and replaces them.

A function *captures* its closure, its globals and its defaults, and a ``partial`` its arguments.
An object, or a method of one, captures its attributes. A torch module captures nothing.
"""

import copy
import dis
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from torch import nn

from gnncheck.torch_models.calculators import is_calculator
from gnncheck.torch_models.deep_copy import function_like


def captured_by(callee: Any) -> dict[str, Any]:
    """The captured values by name."""
    if isinstance(callee, FunctionType):
        found = _globals_of(callee) | _closure_of(callee) | _defaults_of(callee)
        # The caller searches these values for a graph that the model is made for. An ASE calculator
        # takes any structure, so one that it happens to hold is not such a graph.
        return {name: value for name, value in found.items() if not is_calculator(value)}
    if isinstance(callee, partial):
        return {"func": callee.func, "args": callee.args, **callee.keywords}
    owner = callee.__self__ if isinstance(callee, MethodType) else callee
    if isinstance(owner, nn.Module | type):
        return {}
    return dict(getattr(owner, "__dict__", {}))


def with_captured(callee: Any, values: Mapping[str, Any]) -> Any:
    """A new callable that captures these values. ``callee`` itself is left as it is."""
    if isinstance(callee, FunctionType):
        return _function_with(callee, values)
    if isinstance(callee, partial):
        keywords = {name: values[name] for name in callee.keywords}
        return partial(values["func"], *values["args"], **keywords)
    if isinstance(callee, MethodType):
        return MethodType(callee.__func__, with_captured(callee.__self__, values))
    other = copy.copy(callee)
    vars(other).update(values)
    return other


def _function_with(function: FunctionType, values: Mapping[str, Any]) -> FunctionType:
    """Variables that keep their value stay shared, so that what the function stores there lasts."""
    before = captured_by(function)
    changed = {name: value for name, value in values.items() if value is not before[name]}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(changed[name]) if name in changed else cell for name, cell in cells)
    scope = function.__globals__
    if changed.keys() & _globals_of(function):
        scope = scope | changed

    new = function_like(function, scope, closure)
    defaults = _defaults_of(function) | changed
    new.__defaults__ = tuple(defaults[name] for name in _positional_defaults(function))
    new.__kwdefaults__ = {name: defaults[name] for name in function.__kwdefaults__ or {}}
    return new


def _closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell.
            found[name] = cell.cell_contents
    return found


def _globals_of(function: FunctionType) -> dict[str, Any]:
    """Those that it reads, except functions that were imported from elsewhere."""
    scope = function.__globals__
    read = {name: scope[name] for name in _global_names(function.__code__) if name in scope}
    return {
        name: value
        for name, value in read.items()
        if not isinstance(value, FunctionType) or value.__module__ == function.__module__
    }


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> tuple[str, ...]:
    """Those of the functions and comprehensions inside it too."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += _global_names(constant)
    return tuple(names)


def _defaults_of(function: FunctionType) -> dict[str, Any]:
    return _positional_defaults(function) | (function.__kwdefaults__ or {})


def _positional_defaults(function: FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=False))
