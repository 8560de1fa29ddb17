"""The teacher's own function that says whether an answer is right."""

import inspect
from collections.abc import Collection
from typing import Any

from gnncheck.grading.key.key import Compare
from gnncheck.reference.errors import InputError


def compare_with(function: Any, argument_names: Collection[str]) -> Compare:
    """Calls ``function`` with both results, and with those arguments that it names."""
    parameters = list(inspect.signature(function).parameters.values()) if callable(function) else []
    if len(parameters) < 2:
        raise InputError("`compare` must name a function of (expected, actual)")
    takes_all = parameters[-1].kind == inspect.Parameter.VAR_KEYWORD
    further = [each for each in parameters[2:] if each.kind != each.VAR_KEYWORD]
    for each in further:
        if each.name not in argument_names and each.default is each.empty:
            raise InputError(f"`compare` takes {each.name}, which is no argument of the task")
    wanted = argument_names if takes_all else [each.name for each in further]

    def compare(expected: Any, actual: Any, arguments: dict[str, Any]) -> bool:
        named = {name: value for name, value in arguments.items() if name in wanted}
        return bool(function(expected, actual, **named))

    return compare
