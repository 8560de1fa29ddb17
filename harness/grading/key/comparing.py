"""The teacher's own function that says whether an answer is right."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from gnncheck.grading.running.answers import Answer
from gnncheck.reference.errors import InputError

#: Whether an answer is right, from the expected result, the actual one and the call's arguments.
Compare = Callable[[Any, Any, dict[str, Any]], bool]


def compare_with(function: Any, argument_names: Collection[str]) -> Compare:
    """Calls ``function`` with both results, and with those arguments that it names."""
    parameters = []
    if callable(function):
        parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2:
        raise InputError("`compare` must name a function of (expected, actual)")

    wanted: set[str] = set()
    for parameter in parameters[2:]:
        if parameter.kind == parameter.VAR_KEYWORD:
            wanted.update(argument_names)
        elif parameter.name in argument_names:
            wanted.add(parameter.name)
        elif parameter.default is parameter.empty:
            raise InputError(f"`compare` takes {parameter.name}, which is no argument of the task")

    def compare(expected: Any, actual: Any, arguments: dict[str, Any]) -> bool:
        named = {name: value for name, value in arguments.items() if name in wanted}
        return bool(function(expected, actual, **named))

    return compare


def is_right(compare: Compare, expected: Answer, actual: Answer, arguments: dict[str, Any]) -> bool:
    """What ``compare`` says of the results as they were returned, or else of dense copies."""
    try:
        return compare(expected.as_returned, actual.as_returned, arguments)
    except (TypeError, ValueError, AttributeError, NotImplementedError):
        # It may be written for arrays, and a student's matrix may be sparse all the same.
        return compare(expected.value, actual.value, arguments)
