"""``@gnncheck.law``: a law from a plain function of a model and one graph."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.findings import HOLDS, Comparison, Finding, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.tolerance import Verdict, magnitude
from gnncheck.properties.laws.registry import register
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph

Statement = Callable[[Any, Graph], Any]


@overload
def law(function: Statement, /) -> Law: ...
@overload
def law(*, cause: str = "", default: bool = False) -> Callable[[Statement], Law]: ...
def law(function: Statement | None = None, /, *, cause: str = "", default: bool = False) -> Any:
    """Register ``function(model, graph)`` as a law, with its docstring as the statement.

    ``model(graph)`` gives the output as a NumPy array, or a dict of them if there are several.
    Return two values that should agree up to rounding, or a bool, or None to pass over a graph.

    ``cause`` is the usual reason for a failure, which the report shows. With ``default``, the law
    is checked even when it is not asked for.
    """

    def define(function: Statement) -> Law:
        new = Law(
            name=function.__name__,
            statement=" ".join((inspect.getdoc(function) or function.__name__).split()),
            check=lambda model, graphs: [_run(function, model, graphs)],
            cause=cause,
            default=default,
            culprit=None,
            reproduction=None,
        )
        register(new)
        return new

    return define if function is None else define(function)


def _run(function: Statement, model: Model, graphs: Sequence[Graph]) -> Finding:
    """Call the user's function on one graph, and turn what it returns into a finding."""
    largest = 0.0  # The largest output that the model has given to the function.

    def call(graph: Graph, *more: Any) -> Any:
        nonlocal largest
        if more or not isinstance(graph, Graph):
            raise TypeError("in a law the model takes one Graph, as in model(graph)")
        [output] = model([graph])
        arrays = {path: part.values.copy() for path, part in output.items()}
        largest = max(largest, *map(magnitude, arrays.values()))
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
    # A sum that should be zero keeps the rounding of the outputs that it adds up. So the tolerance
    # is a share of the largest output, and not of the two values.
    return Comparison(_as_output(result[0]), _as_output(result[1]), scale=largest)


def _as_output(value: Any) -> Output:
    arrays = value if isinstance(value, dict) else {"value": value}
    return {
        name: Part(Level.UNKNOWN, np.atleast_2d(np.asarray(array, dtype=float)))
        for name, array in arrays.items()
    }
