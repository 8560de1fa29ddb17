"""The laws by name, and the decorator with which users add theirs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gnncheck.properties.engine.law import HOLDS, Comparison, Finding, Law, Observation, Verdict
from gnncheck.properties.engine.outputs import Level, Output, Part
from gnncheck.properties.engine.subject import Model, ModelError, OutsideDomain
from gnncheck.properties.laws import geometry, purity, robustness, symmetry
from gnncheck.reference.errors import InputError, did_you_mean
from gnncheck.reference.graphs.graph import Graph

LAWS: dict[str, Law] = {}


def register(*laws: Law) -> None:
    """Make laws known by name. A law of yours may be redefined, a built-in one may not."""
    for new in laws:
        if new.name in _BUILT_IN:
            raise InputError(f"{new.name!r} is a built-in law: choose another name")
        LAWS[new.name] = new


def find_law(name: str | Law) -> Law:
    if isinstance(name, Law):
        return name
    if not isinstance(name, str):
        raise InputError(f"{getattr(name, '__name__', name)} is no law: add @gnncheck.law to it")
    if name not in LAWS:
        guess = did_you_mean(name, LAWS)
        raise InputError(f"unknown law {name!r}.{guess} The laws are: {', '.join(LAWS)}")
    return LAWS[name]


def law(
    function: Callable[[Any, Graph], Any] | None = None,
    /,
    *,
    cause: str = "",
    default: bool = False,
) -> Any:
    """Register ``function(model, graph)`` as a law, with its docstring as the statement.

    ``model(graph)`` gives the output as a NumPy array, or a dict of them if there are several.
    Return two values that should agree up to rounding, or a bool, or None to pass over a graph.
    """

    def define(function: Callable[[Any, Graph], Any]) -> Law:
        new = Law(
            name=function.__name__,
            statement=" ".join((inspect.getdoc(function) or function.__name__).split()),
            check=lambda model, graphs: [_run_user_law(function, model, graphs)],
            cause=cause,
            default=default,
            traceable=False,
        )
        register(new)
        return new

    return define if function is None else define(function)


def _run_user_law(
    function: Callable[[Any, Graph], Any], model: Model, graphs: Sequence[Graph]
) -> Finding:
    def call(graph: Graph, *more: Any) -> Any:
        if more or not isinstance(graph, Graph):
            raise TypeError("in a law the model takes one Graph, as in model(graph)")
        arrays = {path: part.values.copy() for path, part in model([graph])[0].items()}
        return next(iter(arrays.values())) if len(arrays) == 1 else arrays

    try:
        result = function(call, graphs[0])
    except AssertionError as error:
        return Observation(Verdict.BROKEN, str(error) or "an assertion failed")
    except (ModelError, OutsideDomain):
        raise
    except Exception as error:
        message = f"the law {function.__name__} raised {type(error).__name__}: {error}"
        raise InputError(message) from error
    if result is None:
        return Observation(Verdict.VACUOUS, "the law returned None: return True where it holds")
    if isinstance(result, bool | np.bool_):
        return HOLDS if result else Observation(Verdict.BROKEN, "the law returned False")
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(f"the law {function.__name__} must return two values, a bool or None")
    return Comparison(_as_output(result[0]), _as_output(result[1]))


def _as_output(value: Any) -> Output:
    arrays = value if isinstance(value, dict) else {"value": value}
    return {
        name: Part(Level.UNKNOWN, np.atleast_2d(np.asarray(array, dtype=float)))
        for name, array in arrays.items()
    }


_BUILT_IN: set[str] = set()
register(
    symmetry.PERMUTATION,
    symmetry.EDGE_ORDER,
    symmetry.BATCHING,
    robustness.ANY_GRAPH,
    robustness.FINITE,
    robustness.GRADIENTS,
    purity.DETERMINISTIC,
    purity.STATELESS,
    purity.INPUTS_UNCHANGED,
    robustness.TRAINABLE,
    symmetry.KEY_ORDER,
    geometry.ROTATION,
    geometry.REFLECTION,
    geometry.TRANSLATION,
    symmetry.SPARSE_FORMAT,
    purity.RELOAD,
    geometry.LOCALITY,
    purity.SAME,
)
_BUILT_IN.update(LAWS)
