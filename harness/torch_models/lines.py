"""Finds the lines of the user's own ``forward`` methods that no call ran."""

import ast
import inspect
import linecache
import os
import sys
import textwrap
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torch.fx import GraphModule

import gnncheck
from gnncheck.installed import INSTALLED
from gnncheck.instruments.locations import short_path
from gnncheck.reference.errors import listing
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.signature import code_of

_NOT_THE_USERS = (*INSTALLED, str(Path(gnncheck.__file__).parent) + os.sep)
#: Statements that need not be reported: they compute nothing, or a valid call never reaches them.
_UNINTERESTING = (ast.Raise, ast.Assert, ast.Pass, ast.Global, ast.Nonlocal, ast.FunctionDef)
_SHOWN_RANGES = 8


class LineCoverage:
    """Records which lines run. It stops tracing once every line has run."""

    def __init__(self, copy: ModelCopy) -> None:
        #: For each method: its statements that have not run, by each line that they span.
        self._waiting: dict[CodeType, dict[int, range]] = {}
        for part in (copy.model, *copy.root.modules()):
            if isinstance(part, GraphModule):  # Its code was generated, and nobody can edit it.
                continue
            code = code_of(part)
            is_users = code is not None and not code.co_filename.startswith(_NOT_THE_USERS)
            if is_users and code not in self._waiting:
                self._waiting[code] = _statements(code)
        self._entered: set[CodeType] = set()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Trace the calls made inside, unless a debugger or a coverage tool is already tracing."""
        if sys.gettrace() is not None or not any(self._waiting.values()):
            yield
            return
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename.startswith(_NOT_THE_USERS):  # Faster than hashing the code.
            return None
        if not self._waiting.get(frame.f_code):
            return None
        self._entered.add(frame.f_code)
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Strike the statement at this line off the waiting list, with all the lines it spans."""
        waiting = self._waiting[frame.f_code]
        for line in waiting.get(frame.f_lineno, ()):
            waiting.pop(line, None)
        return self._on_line

    def never_ran(self) -> list[str]:
        """The lines that never ran, as ``file:3, 7-9`` for each file.

        A method that was never seen to start is left out, since tracing may have been off.
        """
        by_file: dict[str, set[int]] = {}
        for code in self._entered:
            if self._waiting[code]:
                by_file.setdefault(code.co_filename, set()).update(self._waiting[code])
        return [f"{short_path(file)}:{_as_ranges(by_file[file])}" for file in sorted(by_file)]


def _as_ranges(lines: set[int]) -> str:
    firsts = sorted(line for line in lines if line - 1 not in lines)
    lasts = sorted(line for line in lines if line + 1 not in lines)
    ranges = []
    for first, last in zip(firsts, lasts, strict=True):
        ranges.append(str(first) if first == last else f"{first}-{last}")
    return listing(ranges, _SHOWN_RANGES)


def _statements(code: CodeType) -> dict[int, range]:
    """For each line of a simple statement in a function, all the lines of that statement."""
    first_line = code.co_firstlineno
    # `inspect.getsourcelines` would first search every loaded module for the file.
    linecache.checkcache(code.co_filename)
    from_there = linecache.getlines(code.co_filename)[first_line - 1 :]
    try:
        source = inspect.getblock(from_there)
        [function] = ast.parse(textwrap.dedent("".join(source))).body
    except (
        SyntaxError,
        ValueError,
        tokenize.TokenError,
    ):  # It has no file, or is a lambda inside a line.
        return {}
    if not isinstance(function, ast.FunctionDef):
        return {}

    runnable = {line for _, _, line in code.co_lines()}
    offset = first_line - 1  # The tree counts from the function's first line.
    spans = {}
    for node in ast.walk(function):
        if not isinstance(node, ast.stmt) or isinstance(node, _UNINTERESTING):
            continue
        if hasattr(node, "body"):  # An `if` or a loop is judged by the statements inside it.
            continue
        last = node.end_lineno or node.lineno
        span = range(offset + node.lineno, offset + last + 1)
        if runnable.intersection(span):
            for line in span:
                spans[line] = span
    return spans
