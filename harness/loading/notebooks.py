"""Takes one definition from a notebook or script, running only the statements that it needs."""

import __future__

import ast
import codecs
import copy
import io
import json
import linecache
import re
import sys
import tokenize
import traceback
import warnings
from bisect import bisect_right
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from gnncheck.loading.slicing import Statements, as_last_resort
from gnncheck.reference.errors import InputError
from gnncheck.reference.placeholders import refuse_placeholder

#: The code cells of several files, by their paths.
Files = Mapping[str, Sequence[str]]

#: How the name of each ``ParsedCode``'s module starts.
LOADED_MODULE = "gnncheck_loaded_"
MAX_FILE_BYTES = 64 << 20
MAX_CODE_CHARACTERS = 2_000_000
NEEDS_IPYTHON = "notebook syntax needs IPython: install the `grading` extra"
#: The parser skips at most this many statements with syntax errors in one cell.
_MAX_BROKEN_BLOCKS = 30
#: For each file that has run, by its name as in linecache, the index of each cell's first line.
_CELL_STARTS: dict[str, list[int]] = {}
#: The compiler flag of ``from __future__ import annotations``.
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
#: Cell magics whose body is ordinary Python.
_WRAPPING_MAGIC = re.compile(r"\A(\s*)%%((time|capture|prun)\b|(writefile|file) .*\.py\b).*")
#: The same for a line, as in `%time k = 1` and `k = %time f()`.
_WRAPPING_LINE_MAGIC = re.compile(r"^([ \t]*|[\w, \t]+= *)%(time|prun) +(?!-)", re.MULTILINE)
#: A line that starts a top-level statement: it is not indented, and does not continue another.
_BLOCK_START = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#)\]}]")


def load_definition(path: Path, name: str) -> object:
    """The object called ``name`` in a ``.ipynb`` or ``.py`` file.

    Downloads, training loops, magics and cells that do not parse are skipped. A needed statement
    that fails gives a warning, or an InputError if ``name`` is then left undefined.
    """
    try:
        with path.open("rb") as file:
            cells = code_cells(path.name, file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    program = ParsedCode(str(path), cells)
    found = program.define(name)
    for problem in program.failures.values():
        warnings.warn(problem, stacklevel=2)
    return found


def code_cells(file_name: str, content: bytes) -> tuple[str, ...]:
    """The code in a file. A script is one cell."""
    notebook = read_notebook(file_name, content)["cells"]
    cells = tuple(cell["source"] for cell in notebook if cell["cell_type"] == "code")
    if sum(map(len, cells)) > MAX_CODE_CHARACTERS:
        raise InputError(f"{file_name} has over {MAX_CODE_CHARACTERS:,} characters of code")
    return cells


def read_notebook(file_name: str, content: bytes) -> dict[str, Any]:
    """A notebook with each cell's source as one string. A script is a notebook of one cell."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{file_name} is over the limit of {MAX_FILE_BYTES >> 20} MB")
    refuse_placeholder(file_name, content)
    if not _is_notebook(file_name):
        return {"cells": [{"cell_type": "code", "source": _script_text(file_name, content)}]}
    try:
        notebook = json.loads(content)
        cells = [
            {**cell, "cell_type": cell["cell_type"], "source": "".join(cell.get("source", ""))}
            for cell in notebook["cells"]
        ]
        return {**notebook, "cells": cells}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{file_name} is no notebook of format 4: {error}") from None


def _script_text(file_name: str, content: bytes) -> str:
    """The script's text, in the encoding that it declares. Invalid bytes are replaced."""
    if b"\0" in content:
        raise InputError(f"{file_name} is not UTF-8 text")
    # detect_encoding reads only the first two lines, and would refuse other bytes than UTF-8 there.
    first_lines = io.BytesIO(content[:1000].decode("ascii", "ignore").encode())
    try:
        encoding, _ = tokenize.detect_encoding(first_lines.readline)
        unmarked = io.BytesIO(content.removeprefix(codecs.BOM_UTF8))
        return io.TextIOWrapper(unmarked, encoding, "replace").read()
    except (SyntaxError, LookupError, ValueError) as error:
        raise InputError(f"{file_name} declares an encoding that cannot be read: {error}") from None


class ParsedCode:
    """The code of one file, and a module that is filled with definitions as they are asked for.

    Attributes:
        unparsed: for the text of each cell or block that does not parse, where and why.
        failures: for each name that a needed statement failed to bind, where and why.
    """

    def __init__(self, file_name: str, cells: Sequence[str]) -> None:
        self.file_name = file_name
        self.unparsed: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        self.module = ModuleType(f"{LOADED_MODULE}{uuid4().hex}")
        self.module.__file__ = file_name
        #: The lines of all cells, end to end, and the index at which each cell starts.
        self._lines: list[str] = []
        self._cell_starts: list[int] = []
        body: list[ast.stmt] = []
        for cell in cells:
            self._cell_starts.append(len(self._lines))
            body += self._parse(cell)
        #: Its ``take_needed_by(name)`` gives the statements that a name needs, each only once.
        self.statements = Statements(body)
        #: The source as inspect and tracebacks see it: blank, but for the statements that have run.
        self._shown = ["\n"] * len(self._lines)

    def define(self, name: str) -> object:
        """Run what ``name`` needs, and give its value."""
        self.run(self.statements.take_needed_by(name))
        if name not in vars(self.module):
            raise InputError(self.why_missing(name) or f"{self.file_name} does not define {name}")
        return vars(self.module)[name]

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """Run some of its statements. One that fails is recorded in ``failures``."""
        sys.modules.setdefault(self.module.__name__, self.module)
        # If all the source were shown, inspect might find an earlier class of the same name.
        for statement in statements:
            for line in _span(statement):
                self._shown[line] = self._lines[line]
        # An entry is (size, time of change, lines, path). With no time, it is never read afresh.
        linecache.cache[self.file_name] = (0, None, self._shown, self.file_name)
        _CELL_STARTS[self.file_name] = self._cell_starts
        self._run_all(statements)

    def lines_of(self, statements: Iterable[ast.stmt]) -> list[tuple[int, int]]:
        """Each line of these statements, as the number of its cell and its number there, from 0."""
        places = []
        for statement in statements:
            for line in _span(statement):
                cell = bisect_right(self._cell_starts, line) - 1
                places.append((cell, line - self._cell_starts[cell]))
        return list(dict.fromkeys(places))

    def source(self, name: str) -> str:
        """The code that ``name`` needs, for reading. None of it is run.

        Statements that an earlier call here or to ``define`` took are left out, and these ones
        will be left out of later calls.
        """
        spans = dict.fromkeys(map(_span, self.statements.take_needed_by(name)))
        return "".join(self._lines[line] for span in spans for line in span)

    def why_missing(self, name: str) -> str | None:
        """The failure or syntax error that kept ``name`` from being defined, if one did."""
        mention = re.compile(rf"\b{re.escape(name)}\b")
        broken = (why for text, why in self.unparsed.items() if mention.search(text))
        return self.failures.get(name) or next(broken, None)

    def describe(self, error: BaseException) -> str:
        """An exception, with the last line of this file that it passed through."""
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
        if isinstance(error, NameError) and (cause := self.why_missing(error.name or "?")):
            text += f", because of {cause}"
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_code.co_filename == self.file_name:
                return f"{text} ({self._place(line)})"
        return text

    def _place(self, line: int) -> str:
        """A line, counted from 1 over all cells, as in "lab.ipynb, code cell 3, line 2"."""
        return f"{self.file_name}, {_line_in_words(self.file_name, line, self._cell_starts)}"

    def _run_all(self, statements: Iterable[ast.stmt]) -> None:
        lacking_a_name = []
        for statement in statements:
            if isinstance(self._run(statement), NameError):
                lacking_a_name.append(statement)
        # Try these again, since the name that they lacked may have come from a later cell.
        for statement in lacking_a_name:
            names = self.statements.names_bound_by(statement)
            is_still_undefined = names.isdisjoint(vars(self.module))
            if is_still_undefined and self._run(statement) is None:
                for name in names:
                    self.failures.pop(name, None)

    def _run(self, statement: ast.stmt) -> BaseException | None:
        """Run one statement. If it fails, record why in ``failures``, and return the error."""
        flags = _LAZY_ANNOTATIONS if self.statements.lazy_annotations else 0
        try:
            try:
                self._execute(statement, flags)
            except NameError:
                if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
                    raise
                # An annotation or a default may name a missing package, or a data set that was not
                # loaded. Neither is needed, so define the function or class without them.
                self._execute(_without_defaults(statement, self.failures), _LAZY_ANNOTATIONS)
        except (Exception, SystemExit) as error:
            why = self.describe(error)
            self.failures.update(dict.fromkeys(self.statements.names_bound_by(statement), why))
            return error
        return None

    def _execute(self, statement: ast.stmt, flags: int) -> None:
        tree = ast.Module([statement], type_ignores=[])
        code = compile(tree, self.file_name, "exec", flags, dont_inherit=True)
        exec(code, vars(self.module))

    def _parse(self, cell: str) -> list[ast.stmt]:
        """The cell's statements. This also adds its lines to ``_lines``.

        A top-level statement with a syntax error is blanked out, and recorded in ``unparsed``.
        """
        start = len(self._lines)
        text = _WRAPPING_MAGIC.sub(r"\1", cell)
        tree = _parsed(text)  # It gives a syntax error back, in place of a tree.
        if isinstance(tree, SyntaxError):
            text = _without_magics(_WRAPPING_LINE_MAGIC.sub(r"\1", text))
            tree = _parsed(text)
        lines = io.StringIO(text.removesuffix("\n") + "\n", newline=None).readlines()
        broken_cell = isinstance(tree, SyntaxError) and _is_notebook(self.file_name)
        for _ in range(_MAX_BROKEN_BLOCKS):
            if not isinstance(tree, SyntaxError):
                break
            self._blank_out_statement(tree, lines, start)
            tree = _parsed("".join(lines))
        self._lines += lines
        if isinstance(tree, SyntaxError):
            return []
        body = ast.increment_lineno(tree, start).body
        # Jupyter cannot run a cell with a syntax error, but its other statements may have run
        # before the last edit. So they count only for names that no other cell defines.
        if broken_cell:
            for statement in body:
                as_last_resort(statement)
        return body

    def _blank_out_statement(self, error: SyntaxError, lines: list[str], cell_start: int) -> None:
        """Move the top-level statement that has this error from a cell's lines to ``unparsed``."""
        line = min(error.lineno or 1, len(lines))
        skipped = _block(lines, line - 1)
        why = f"{type(error).__name__}: {error.msg} ({self._place(cell_start + line)})"
        self.unparsed["".join(lines[skipped])] = why
        lines[skipped] = ["\n"] * len(lines[skipped])


def line_in_words(file_name: str, line: int) -> str:
    """A line of code that has run, as its editor shows it: "line 7", or "code cell 3, line 2"."""
    return _line_in_words(file_name, line, _CELL_STARTS.get(file_name, [0]))


def _line_in_words(file_name: str, line: int, cell_starts: Sequence[int]) -> str:
    cell = bisect_right(cell_starts, line - 1)
    within = f"code cell {cell}, " if _is_notebook(file_name) else ""
    return f"{within}line {line - cell_starts[cell - 1]}"


def _span(statement: ast.stmt) -> range:
    """Its lines, counted from 0, with its decorators."""
    decorators = getattr(statement, "decorator_list", [])
    first = min(node.lineno for node in [statement, *decorators])
    return range(first - 1, statement.end_lineno or first)


def _without_defaults(definition: ast.stmt, missing: Container[str]) -> ast.stmt:
    """A copy in which each default that reads a missing name is None."""

    def usable(default: Any) -> Any:
        if default is None:  # A keyword-only parameter with no default.
            return None
        names = [node.id for node in ast.walk(default) if isinstance(node, ast.Name)]
        if any(name in missing for name in names):
            return ast.copy_location(ast.Constant(None), default)
        return default

    definition = copy.deepcopy(definition)
    for node in ast.walk(definition):
        if isinstance(node, ast.arguments):
            node.defaults = list(map(usable, node.defaults))
            node.kw_defaults = list(map(usable, node.kw_defaults))
    return definition


def _is_notebook(file_name: str) -> bool:
    return file_name.lower().endswith(".ipynb")


def _parsed(text: str) -> ast.Module | SyntaxError:
    """The syntax tree, or the error if there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def _without_magics(text: str) -> str:
    """The text with IPython's own syntax turned into Python, or as it is if that fails."""
    try:
        from IPython.core.inputtransformer2 import TransformerManager
    except ImportError:
        raise InputError(NEEDS_IPYTHON) from None
    # IPython drops leading blank lines, which would shift line numbers.
    leading_space = text.removesuffix(text.lstrip())
    blank = "\n" * leading_space.count("\n")
    try:
        return blank + str(TransformerManager().transform_cell(text))
    except (SyntaxError, RuntimeError, ValueError, IndexError):
        return text


def _block(lines: Sequence[str], index: int) -> slice:
    """The lines of the top-level statement that this line is in, with its decorators."""
    starts = []
    for number, line in enumerate(lines):
        follows_decorator = number > 0 and lines[number - 1].startswith("@")
        if _BLOCK_START.match(line) and not follows_decorator:
            starts.append(number)
    start = max((number for number in starts if number <= index), default=0)
    stop = min((number for number in starts if number > index), default=None)
    return slice(start, stop)
