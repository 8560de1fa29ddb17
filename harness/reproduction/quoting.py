"""Puts gnncheck's own code into a script, so that the script does just what the check did."""

import ast
import inspect
import sys
from functools import cache
from typing import Any


def import_of(definition: Any) -> str:
    """The line that imports a class or function."""
    return f"from {definition.__module__} import {definition.__name__}"


@cache
def source_of(definition: Any) -> str:
    """The source of a class or function, with the definitions and imports that it needs.

    Only functions, classes, imports and plain assignments at the top of its module are found. So
    quoted code must not use a constant that has a type annotation.
    """
    module = ast.parse(inspect.getsource(sys.modules[definition.__module__]))
    needed = {definition.__name__}
    while True:  # What is needed may use further names.
        statements = [each for each in module.body if _names_defined(each) & needed]
        used = set().union(*map(_names_used, statements))
        if used <= needed:
            break
        needed |= used

    for statement in statements:
        _drop_docstring(statement)
    return "\n".join(map(ast.unparse, statements)) + "\n"


def _names_defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in statement.names}
    if isinstance(statement, ast.Assign):
        return {ast.unparse(target) for target in statement.targets}
    return set()


def _names_used(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _drop_docstring(statement: ast.stmt) -> None:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(statement):
        del statement.body[0]
