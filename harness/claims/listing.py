"""Gets the source code of a claim's test and of its helpers, which the claims page shows."""

import ast
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

_CLAIMS = "gnncheck.properties.claims."
#: How the names of helpers start that only draw, and so are no part of a test.
_DRAWS = "show_"


def code_of(test: Callable[..., Any]) -> tuple[str, ...]:
    """The test without its decorator and docstring, then each helper of the claims that it uses."""
    functions = [test]
    for function in functions:  # The list grows as helpers are found.
        functions += [helper for helper in _helpers(function) if helper not in functions]

    helpers = functions[1:]
    return _bare_source(test), *map(inspect.getsource, helpers)


def _bare_source(test: Callable[..., Any]) -> str:
    """The test's source without its decorator and docstring, which the page shows as prose."""
    lines, definition = _parsed(test)
    def_line = definition.lineno - 1  # The parser counts from 1.
    if not ast.get_docstring(definition):
        return "".join(lines[def_line:])

    docstring = definition.body[0]
    signature = lines[def_line : docstring.lineno - 1]
    body = lines[docstring.end_lineno :]
    return "".join(signature + body)


@cache
def _parsed(function: Callable[..., Any]) -> tuple[list[str], ast.FunctionDef]:
    lines, _ = inspect.getsourcelines(function)
    (definition,) = ast.parse("".join(lines)).body
    assert isinstance(definition, ast.FunctionDef)
    return lines, definition


def _helpers(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The functions of the claims' own package that this one's body names."""
    _, definition = _parsed(function)
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    names = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))

    helpers: list[Callable[..., Any]] = []
    for name in names:
        if name.startswith(_DRAWS):
            continue
        value = function.__globals__.get(name)
        if inspect.isfunction(value) and value.__module__.startswith(_CLAIMS):
            helpers.append(value)
    return helpers
