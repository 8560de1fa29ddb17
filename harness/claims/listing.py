"""The source code of a claim's test, as its page shows it."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

_CLAIMS = "gnncheck.properties.claims."


def code_of(test: Callable[..., Any]) -> tuple[str, ...]:
    """The test without its decorator and docstring, then each helper of the claims that it uses."""
    functions = [test]
    for function in functions:  # The list grows as helpers are found.
        functions += [helper for helper in _helpers(function) if helper not in functions]
    lines, definition = _parsed(test)
    header, body = lines[definition.lineno - 1 :], []
    if ast.get_docstring(definition):
        docstring = definition.body[0]
        header, body = (
            lines[definition.lineno - 1 : docstring.lineno - 1],
            lines[docstring.end_lineno :],
        )
    return "".join(header + body), *("".join(_parsed(helper)[0]) for helper in functions[1:])


@cache
def _parsed(function: Callable[..., Any]) -> tuple[list[str], ast.FunctionDef]:
    lines, _ = inspect.getsourcelines(function)
    (definition,) = ast.parse("".join(lines)).body
    assert isinstance(definition, ast.FunctionDef)
    return lines, definition


def _helpers(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    nodes = (node for statement in _parsed(function)[1].body for node in ast.walk(statement))
    names = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
    values = map(function.__globals__.get, names)
    return [one for one in values if inspect.isfunction(one) and one.__module__.startswith(_CLAIMS)]
