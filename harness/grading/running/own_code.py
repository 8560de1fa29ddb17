"""Finds the code that a student wrote for a definition: its *own* functions, and no library's.

It follows the names that the definition uses, so it works in a sandbox and in a notebook alike.
"""

import ast
import inspect
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gnncheck.grading.code_digests import function_digests
from gnncheck.grading.running.executor import Subject
from gnncheck.installed import INSTALLED
from gnncheck.loading.notebooks import line_in_words

#: The search stops once it has found this many functions.
_MOST_FUNCTIONS = 60
#: gnncheck's own folder, whose code is no student's.
_OUR_FOLDER = str(Path(__file__).parents[2])


class OwnFunction(NamedTuple):
    """A function or a method, with the lines that define it."""

    function: Any
    lines: tuple[str, ...]

    @property
    def code(self) -> CodeType:
        code: CodeType = self.function.__code__
        return code

    @property
    def text(self) -> str:
        """The function's code below one added line, so that it can be compiled alone.

        For an indented method, the added line opens an enclosing function. Otherwise it is empty.
        """
        if not self.lines[0][0].isspace():  # It is not indented.
            return "".join(["\n", *self.lines])
        # It must find the same variables outside itself, such as the class behind super().
        return "".join([f"def enclosing({', '.join(self.code.co_freevars)}):\n", *self.lines])

    def place(self, line: int) -> str:
        """A line of its file, as the student's editor shows it."""
        return line_in_words(self.code.co_filename, line)


def own_functions(definition: Any) -> list[OwnFunction]:
    """The definition's functions, and all of the student's that they name, in a fixed order."""
    found: dict[CodeType, OwnFunction] = {}
    waiting, seen = [definition], {id(definition)}
    while waiting and len(found) < _MOST_FUNCTIONS:
        for function in _functions_of(waiting.pop(0)):
            lines = _lines_of(function.__code__, function.__code__.co_filename)
            if not lines:
                continue
            own = found.setdefault(function.__code__, OwnFunction(function, lines))
            for used in _values_named_in(own):
                if id(used) not in seen:
                    seen.add(id(used))
                    waiting.append(used)
    return list(found.values())


def written_code(subject: Subject) -> dict[str, Any]:
    """The `text` of the subject's own functions, and a digest of each under `digests`."""
    functions = own_functions(subject.definition)
    functions.sort(key=lambda each: (each.code.co_filename, each.code.co_firstlineno))
    parts, last_heading = [], ""
    digests: set[str] = set()
    for each in functions:
        heading = _class_heading(each)
        parts.append("".join([heading if heading != last_heading else "", *each.lines]))
        last_heading = heading
        digests |= function_digests([definition_in(ast.parse(each.text), each)])
    return {"text": "\n".join(parts), "digests": sorted(digests)}


def definition_in(tree: ast.Module, own: OwnFunction) -> ast.FunctionDef:
    """The function itself, in the tree of its ``text``."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return next(node for node in functions if node.name == own.code.co_name)


def _class_heading(own: OwnFunction) -> str:
    """The line that opens a method's class, or "" for a function."""
    if not own.lines[0][0].isspace():
        return ""
    earlier = linecache.getlines(own.code.co_filename)[: own.code.co_firstlineno]
    return next((line for line in reversed(earlier) if line.startswith("class ")), "")


def _functions_of(value: Any) -> Iterator[FunctionType]:
    """A function itself, or a class's methods with those that it inherits."""
    members = [value]
    if isinstance(value, type):
        classes = [each for each in value.__mro__ if not each.__module__.startswith("torch")]
        members = [member for each in classes for member in vars(each).values()]
    for member in members:
        if isinstance(member, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(member)  # type: ignore[arg-type]
            if isinstance(function, FunctionType):
                yield function


@lru_cache(maxsize=256)
def _lines_of(code: CodeType, file: str) -> tuple[str, ...]:
    """The lines of an own function. There are none for a library's, or if the source is lost."""
    if file.startswith((*INSTALLED, _OUR_FOLDER)) or code.co_name == "<lambda>":
        return ()
    lines = linecache.getlines(file)[code.co_firstlineno - 1 :]
    return tuple(inspect.getblock(lines)) if lines and lines[0].strip() else ()


def _values_named_in(own: OwnFunction) -> Iterator[Any]:
    """The global variables that it reads, and what it takes from the student's other modules."""
    variables = own.function.__globals__
    yield from map(variables.get, _names_in(own.code))
    # A student's module defines each name only when that name is first read, which may fail.
    with suppress(Exception):
        for node in ast.walk(ast.parse(own.text)):
            match node:
                case ast.Attribute(ast.Name(module), name) if _is_own_module(variables.get(module)):
                    yield getattr(variables[module], name, None)


def _is_own_module(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    file = vars(value).get("__file__") or ""
    return not file.startswith((*INSTALLED, _OUR_FOLDER))


def _names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code names, also in nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
