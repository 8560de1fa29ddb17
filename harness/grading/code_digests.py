"""Gives each function a digest, by which to tell whether a student has changed the starter code.

A digest does not depend on the function's layout, comments or docstring. No code is run.
"""

import ast
import hashlib
from collections.abc import Iterable


def function_digests(statements: Iterable[ast.AST]) -> set[str]:
    """A digest of each function and method in these statements."""
    digests = set()
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef):
                code = [node.name, ast.unparse(node.args), *map(ast.unparse, _steps(node))]
                digests.add(hashlib.sha256("\n".join(code).encode()).hexdigest()[:16])
    return digests


def _steps(function: ast.FunctionDef) -> list[ast.stmt]:
    has_docstring = ast.get_docstring(function) is not None
    return function.body[1:] if has_docstring else function.body
