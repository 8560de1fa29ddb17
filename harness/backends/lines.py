"""Finds the lines of the user's own ``forward`` methods that no call ran."""

import ast
import inspect
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import gnncheck
from gnncheck.backends.copies import ModelCopy
from gnncheck.backends.signature import code_of
from gnncheck.installed import INSTALLED
from gnncheck.instruments.locations import short_path
from gnncheck.reference.errors import listing

_NOT_THE_USERS = (*INSTALLED, str(Path(gnncheck.__file__).parent) + os.sep)
#: Statements that show nothing by running, or that no right call reaches.
_UNINTERESTING = (ast.Raise, ast.Assert, ast.Pass, ast.Global, ast.Nonlocal, ast.FunctionDef)


class Lines:
    """Traces calls for as long as some line is still to be seen."""

    def __init__(self, copy: ModelCopy) -> None:
        codes = map(code_of, [copy.model, *copy.root.modules()])
        own = [code for code in codes if code and not code.co_filename.startswith(_NOT_THE_USERS)]
        #: For each method: its statements that have not run, by each line that they span.
        self._waiting = {code: _statements(code) for code in dict.fromkeys(own)}
        self._entered: set[CodeType] = set()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """A debugger or a coverage tool that is already tracing is left to do so."""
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
        waiting = self._waiting[frame.f_code]
        for line in waiting.get(frame.f_lineno, ()):
            waiting.pop(line, None)
        return self._on_line

    def never_ran(self) -> list[str]:
        """For each file, as ``file:3, 7-9``. Methods never seen to start are left out."""
        lines: dict[str, set[int]] = {}
        for code in self._entered:
            lines.setdefault(code.co_filename, set()).update(self._waiting[code])
        return [f"{short_path(file)}:{_runs(lines[file])}" for file in sorted(lines) if lines[file]]


def _runs(lines: set[int]) -> str:
    firsts = sorted(line for line in lines if line - 1 not in lines)
    lasts = sorted(line for line in lines if line + 1 not in lines)
    runs = zip(firsts, lasts, strict=True)
    return listing([f"{a}-{b}" if a < b else str(a) for a, b in runs], 8)


def _statements(code: CodeType) -> dict[int, range]:
    try:
        source, first = inspect.getsourcelines(code)
        [function] = ast.parse(textwrap.dedent("".join(source))).body
    except (OSError, SyntaxError, ValueError):  # It has no file, or is a lambda inside a line.
        return {}
    runnable = {line for _, _, line in code.co_lines()}
    spans = {}
    if isinstance(function, ast.FunctionDef):
        for node in ast.walk(function):
            is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
            if is_simple and isinstance(node, ast.stmt) and not isinstance(node, _UNINTERESTING):
                span = range(first + node.lineno - 1, first + (node.end_lineno or node.lineno))
                if runnable.intersection(span):
                    spans.update(dict.fromkeys(span, span))
    return spans
