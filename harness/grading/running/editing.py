"""Runs a student's definition with one small edit at a time, and gives the answers back.

The public classes are *examinations*: they are sent to the process where the student's code runs,
and are called there. Which answer is right is decided outside, so nothing here learns what the
solution gives.

Each edit is known by its number among all edits of the student's *own* functions, as opposed to a
library's. With ``after``, an examination starts from the code under that edit, and numbers its
edits afresh.

An edit may add a call such as ``relu(...)``. Those functions are ``STEPS``, and the edited code
finds them in the global ``VARIABLE`` for as long as it runs.
"""

import ast
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import nn

from gnncheck.grading.running.added_steps import PREFIX, STEPS, VARIABLE
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.edits import Edit, Editor
from gnncheck.grading.running.executor import CallRequest, Subject
from gnncheck.grading.running.own_code import OwnFunction, definition_in, own_functions
from gnncheck.reference.graphs.graph import Array

#: The executor keeps its layers under numbers. This one is free for that of an edited constructor.
_SPARE_LAYER = 2_000_000
#: An edit may turn a loop into an endless one. So it may run only this many times as many lines.
_MOST_GROWTH = 3
_SPARE_LINES = 200
#: Processor time after which one request tries no further edit.
_MOST_SECONDS = 1.0
_MOST_CHARACTERS = 1_000_000
_MOST_LINES = 150


class _Change(NamedTuple):
    """An edit of one function. ``row`` is its line in that function's text, counted from 0.

    ``earlier`` is an edit that is made first. If it is of this function, ``own`` has it already.
    """

    own: OwnFunction
    edit: Edit
    row: int
    earlier: "_Change | None" = None

    @property
    def steps(self) -> list["_Change"]:
        """The edits to make, in order: the earlier one, if any, and then this."""
        return [self] if self.earlier is None else [self.earlier, self]

    @property
    def needs_new_layer(self) -> bool:
        """Whether it edits a constructor, or a signature, which PyG's constructor reads."""
        return any(
            each.own.code.co_name == "__init__" or each.edit.renames_parameter
            for each in self.steps
        )

    @property
    def place(self) -> str:
        return self.own.place(self.line)

    @property
    def edited_text(self) -> bytes:
        return self.edit.applied_to(self.own.text.encode())

    @property
    def line(self) -> int:
        """In the student's file. The text has one line before the function's own."""
        return self.own.code.co_firstlineno + self.row - 1


class _TooLong(BaseException):
    """Stops edited code that runs too many lines. No student's ``except Exception`` catches it."""


@dataclass(frozen=True)
class EditsInOrder:
    """An examination: the numbers of all edits, with those of the lines at these places first."""

    first_places: Sequence[str]
    after: int | None = None

    def __call__(self, subject: Subject) -> list[int]:
        places = [change.place for change in _changes_of(subject.definition, self.after)]
        return sorted(range(len(places)), key=lambda each: places[each] not in self.first_places)


@dataclass(frozen=True)
class AnswersUnderEdits:
    """An examination: the `answers` that these edits give, each as its number and JSON.

    An edit that ends in an error is left out. It also says whether it `finished` in time.

    Attributes:
        weights: the values of the layer's parameters, for one that must be built again.
    """

    numbers: Sequence[int]
    weights: Mapping[str, Array] = field(default_factory=dict)
    after: int | None = None

    def __call__(self, subject: Subject) -> dict[str, Any]:
        deadline = time.process_time() + _MOST_SECONDS
        changes = _changes_of(subject.definition, self.after)
        files = {change.own.code.co_filename for change in changes}
        with _counting_lines(files, limit=sys.maxsize) as visited:
            unedited = self._answer(subject, builds=True)
        limit = _MOST_GROWTH * len(visited) + _SPARE_LINES
        reached = set(visited)

        answers: list[list[Any]] = []
        room = _MOST_CHARACTERS
        for number in self.numbers:
            if time.process_time() > deadline:
                return {"answers": answers, "finished": False}
            change = changes[number]
            answer = unedited  # An edit of a line that never runs changes nothing.
            if _is_reached(change, reached):
                with _edited(change) as is_valid, _counting_lines(files, limit):
                    builds = change.needs_new_layer
                    answer = self._answer(subject, builds) if is_valid else Answer(error="invalid")
            text = json.dumps(answer.to_json())
            if not answer.error and len(text) <= room:
                room -= len(text)
                answers.append([number, text])
        return {"answers": answers, "finished": True}

    def _answer(self, subject: Subject, builds: bool) -> Answer:
        """The answer of the code as it now is. With ``builds``, a layer is constructed anew."""
        executor, (layer, arguments, mode) = subject.executor, subject.request
        is_layer = subject.instance is not subject.definition  # A function is its own instance.
        if builds and is_layer:
            try:
                executor.build_again(layer, _SPARE_LAYER, perturbation_seed=0)
                executor.assign(_SPARE_LAYER, self.weights)
            except (Exception, _TooLong):
                return Answer(error="it could not be built")
            layer = _SPARE_LAYER
            executor.examine(CallRequest(layer, arguments, mode), _use_general_propagate)
        return executor.call(layer, arguments, mode)


@dataclass(frozen=True)
class EditInWords:
    """An examination that gives an edit's place, and its line of code before and after.

    `slip` words the mistake that the edit undoes. `is_exchange` says that it only swaps two things.
    """

    number: int
    after: int | None = None

    def __call__(self, subject: Subject) -> dict[str, str | bool]:
        change = _changes_of(subject.definition, self.after)[self.number]
        text, edit = change.own.text.encode(), change.edit
        start, end = edit.start, edit.end
        # The rest of the line on both sides of the edit, without its comment.
        head = text[text.rfind(b"\n", 0, start) + 1 : start].decode()
        tail = text[end:].decode().partition("\n")[0].partition("  #")[0]
        before = head + text[start:end].decode() + tail
        after = head + edit.new.replace(PREFIX, "") + tail
        if edit.renames_parameter:  # It spans the whole function, whose first line is enough.
            before, after = before.splitlines()[0], after.splitlines()[0]
        return {
            "place": change.place,
            "slip": edit.slip,
            "before": _on_one_line(before),
            "after": _on_one_line(after),
            "is_exchange": edit.is_exchange,
        }


def _use_general_propagate(subject: Subject) -> None:
    """PyG generates a class's ``propagate`` once, for the signatures from before any edit."""
    if isinstance(subject.instance, nn.Module):
        for module in subject.instance.modules():
            if hasattr(module, "_orig_propagate"):
                vars(module)["propagate"] = module._orig_propagate


def _on_one_line(code: str) -> str:
    """Statements are parted by semicolons, and the lines of one statement are joined."""
    joined, depth = "", 0
    for line in filter(None, map(str.strip, code.splitlines())):
        if line.startswith("#"):
            continue
        if joined:
            joined += " " if depth else "; "
        joined += line
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
    return joined


def _changes_of(definition: Any, after: int | None) -> list[_Change]:
    """The edits of all own functions, as they are or ``after`` one of those edits."""
    functions = [own for own in own_functions(definition) if len(own.lines) <= _MOST_LINES]
    return _changes_in(tuple(functions), after)


@lru_cache(maxsize=8)
def _changes_in(functions: tuple[OwnFunction, ...], after: int | None) -> list[_Change]:
    if after is None:
        return _likeliest_first(functions)
    first = _changes_in(functions, None)[after]
    lines = tuple(first.edited_text.decode().splitlines(keepends=True)[1:])
    if len(lines) != len(first.own.lines):  # Later lines would be told by the wrong numbers.
        return []
    edited = [own._replace(lines=lines) if own == first.own else own for own in functions]
    return [change._replace(earlier=first) for change in _likeliest_first(edited)]


def _likeliest_first(functions: Sequence[OwnFunction]) -> list[_Change]:
    """The edits of the likeliest kind in all the functions, then those of the next, and so on."""
    changes: list[_Change] = []
    for kind in zip_longest(*map(_changes_by_kind, functions), fillvalue=()):
        for of_one_function in kind:
            changes += of_one_function
    return changes


@lru_cache(maxsize=64)
def _changes_by_kind(own: OwnFunction) -> list[Sequence[_Change]]:
    """A list for each kind of edit, with the distinct ones that change the function's text."""
    text = own.text.encode()
    editor = Editor(text, definition_in(ast.parse(text), own))
    kinds: list[Sequence[_Change]] = []
    for edits in editor.by_likelihood():
        real = [each for each in dict.fromkeys(edits) if each.applied_to(text) != text]
        kinds.append([_Change(own, each, text.count(b"\n", 0, each.start)) for each in real])
    return kinds


def _is_reached(change: _Change, reached: set[tuple[str, int]]) -> bool:
    return (change.own.code.co_filename, change.line) in reached


@contextmanager
def _edited(change: _Change) -> Iterator[bool]:
    """Swap the edited code into the functions for the block. Gives False if it does not compile."""
    originals = {each.own.function: each.own.code for each in change.steps}
    try:
        edited = {each.own.function: _compiled(each) for each in change.steps}
    except (SyntaxError, ValueError, StopIteration):
        yield False
        return
    for function, code in edited.items():
        function.__code__ = code
        function.__globals__[VARIABLE] = STEPS
    try:
        with warnings.catch_warnings(action="ignore"):
            yield True
    finally:
        for function, code in originals.items():
            function.__code__ = code
            function.__globals__.pop(VARIABLE, None)


def _compiled(change: _Change) -> CodeType:
    """The edited function's code object."""
    original = change.own.code
    with warnings.catch_warnings(action="ignore"):
        module = compile(change.edited_text, original.co_filename, "exec", dont_inherit=True)
    return next(code for code in _codes_in(module) if code.co_name == original.co_name)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes_in(constant)


@contextmanager
def _counting_lines(files: set[str], limit: int) -> Iterator[list[tuple[str, int]]]:
    """Gives the file and line of each step that runs in these files, and stops at the limit."""
    visited: list[tuple[str, int]] = []

    def trace(frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        file = frame.f_code.co_filename
        if file not in files:
            return None
        visited.append((file, frame.f_lineno))
        if len(visited) > limit:
            raise _TooLong
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield visited
    finally:
        sys.settrace(before)
