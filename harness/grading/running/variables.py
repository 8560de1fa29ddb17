"""Records the values that each line of a function or layer computes, in NumPy, networkx or torch.

Comparing a student's values with the solution's shows at which line they first go wrong.

An *assignment* is a line that sets or changes one variable, or that returns a value. A return sets
the variable that is named like its function, so that a call of that function reads it. *Own* code
is the student's or the teacher's, as opposed to a library's.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.own_code import OwnFunction, definition_in, own_functions
from gnncheck.reference.graphs.graph import Array

#: At most this many assignments are recorded.
_MOST_ASSIGNMENTS = 60
#: A value of more numbers than this is not recorded.
_MOST_NUMBERS = 3000


class _Assignment(NamedTuple):
    """One line, with the names that it reads. ``code`` is empty if it only copies a variable."""

    variable: str
    reads: tuple[str, ...]
    place: str
    code: str
    is_return: bool


def assigned_values(subject: Subject) -> list[list[Any]]:
    """Call the subject once, and list its assignments in the order in which they finished.

    Each is a list of its variable, the variables that it reads, its place, its code, and its
    values: the sorted numbers that it first gave, and those that the variable ended with.
    """
    watcher = _Watcher(own_functions(subject.definition))
    before = sys.gettrace()
    sys.settrace(watcher.trace)
    try:
        subject.invoke(subject.instance, unpack_all(subject.request.arguments))
    finally:
        sys.settrace(before)
    return [
        [each.variable, [*each.reads, *watcher.calls[each]], each.place, each.code, values]
        for each, values in watcher.values.items()
    ]


class _Watcher:
    """Records what each assignment first gives. A function is watched until it first returns."""

    def __init__(self, functions: list[OwnFunction]) -> None:
        self._lines = {own.code: dict(_assignments_by_line(own)) for own in functions}
        #: The assignment that each frame is in the middle of, if any.
        self._running: dict[FrameType, _Assignment | None] = {}
        self._ended: set[CodeType] = set()
        self.values: dict[_Assignment, list[Array]] = {}
        #: The own functions that each line ran, even through a library, as with ``propagate``.
        self.calls: dict[_Assignment | None, list[str]] = defaultdict(list)

    def trace(self, frame: FrameType, event: str, result: Any) -> Callable[..., Any] | None:
        """The hook for ``sys.settrace``.

        A line's event comes before it runs, so its value is read once the frame has moved on.
        """
        lines = self._lines.get(frame.f_code)
        if lines is None or frame.f_code in self._ended:
            return None
        if event == "call":
            for running in self._running.values():
                self.calls[running].append(frame.f_code.co_name)
        last = self._running.get(frame)
        current = lines.get(frame.f_lineno) if event == "line" else None
        self._running[frame] = current
        is_new = last not in self.values and len(self.values) < _MOST_ASSIGNMENTS
        if last is not None and last != current and is_new:
            value = result if last.is_return else frame.f_locals.get(last.variable)
            self.values[last] = _numbers_in(value)
        if event == "return":
            self._ended.add(frame.f_code)
            self._add_final_values(frame)
        return self.trace

    def _add_final_values(self, frame: FrameType) -> None:
        """Add each variable's final value to its last assignment.

        A sum that grows in a loop has the solution's value only at the end.
        """
        own = set(self._lines[frame.f_code].values())
        latest = {each.variable: each for each in self.values if each in own}
        for variable, assignment in latest.items():
            if not assignment.is_return:
                self.values[assignment] += _numbers_in(frame.f_locals.get(variable))


def _numbers_in(value: Any) -> list[Array]:
    """One sorted array, so that the layout does not count, or none if it holds no numbers."""
    if isinstance(value, Iterator):  # Reading it would use it up.
        return []
    with suppress(Exception):
        numbers = Answer.of(value).numbers
        if 0 < len(numbers) <= _MOST_NUMBERS:
            return [np.sort(numbers)]
    return []


def _assignments_by_line(own: OwnFunction) -> Iterator[tuple[int, _Assignment]]:
    """Each line number in the file that is part of an assignment, with that assignment."""
    function = definition_in(ast.parse(own.text), own)
    offset = own.code.co_firstlineno - 2  # In `own.text`, the function starts on line 2.
    for node in ast.walk(function):
        variable = function.name if isinstance(node, ast.Return) else _variable_set_by(node)
        if variable is None or not isinstance(node, ast.stmt):
            continue
        names = [each.id for each in ast.walk(node) if _is_read(each, node)]
        names += [each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)]
        hands_on = isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.Name)
        assignment = _Assignment(
            variable,
            reads=tuple(names),
            place=own.place(node.lineno + offset),
            code="" if hands_on else ast.unparse(node),
            is_return=isinstance(node, ast.Return),
        )
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1):
            yield line + offset, assignment


def _is_read(node: ast.AST, statement: ast.stmt) -> TypeGuard[ast.Name]:
    """Whether it is a variable whose earlier value counts, as ``a`` does in ``a += b``."""
    if not isinstance(node, ast.Name):
        return False
    return isinstance(node.ctx, ast.Load) or isinstance(statement, ast.AugAssign)


def _variable_set_by(node: ast.AST) -> str | None:
    """``a`` for each of ``a = b``, ``a[i] += b`` and ``a.append(b)``."""
    match node:
        case (
            ast.Assign([target]) | ast.AugAssign(target) | ast.Expr(ast.Call(ast.Attribute(target)))
        ):
            while isinstance(target, ast.Subscript):
                target = target.value
            return target.id if isinstance(target, ast.Name) else None
    return None
