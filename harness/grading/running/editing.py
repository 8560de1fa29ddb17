"""Runs a student's function or layer with one small edit of its code at a time.

The aim is to find the one mistake behind wrong answers: if changing ``mean`` to ``sum`` makes every
answer right, then the feedback can name that line. This module only makes the edits and gives back
the answers. They are judged in another process, so nothing here learns what the solution gives.

The three public classes are *examinations*. Each is sent to the process of the student's code, and
is called there on a ``Subject``, which holds that code and the arguments of one call.

Only the student's *own* functions are edited, and no library's. An edit is known by its number in
the list of all their edits. Two edits are combined by passing the number of the first as
``earlier_edit``. The other numbers then refer to the edits of the code with that first edit made.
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

#: An unused id, under which the layer is built again after its constructor has been edited.
_REBUILT_LAYER = 2_000_000
#: An edit may make a loop endless. So if the unedited code runs n lines, the edited code is stopped
#: after `_MOST_GROWTH * n + _EXTRA_LINES` lines.
_MOST_GROWTH = 3
#: This margin matters for very short code.
_EXTRA_LINES = 200
#: Processor time after which one request tries no further edit.
_MOST_SECONDS = 1.0
#: The answers in one reply may take this many characters of JSON. Any that do not fit are left out.
_MOST_CHARACTERS = 1_000_000
#: A function of more lines than this is not edited.
_MOST_LINES = 150


class _Change(NamedTuple):
    """An edit, with the function that it applies to.

    Attributes:
        own: the function. ``own.text`` is its code below one added line, which lets even an
            indented method be compiled alone.
        line_in_text: the edited line in ``own.text``. The added line is number 0.
        earlier: an edit that is made first. If that edits the same function, then ``own.text``
            already includes it.
    """

    own: OwnFunction
    edit: Edit
    line_in_text: int
    earlier: "_Change | None" = None

    @property
    def steps(self) -> list["_Change"]:
        """The edits to make, in order: the earlier one, if any, and then this."""
        return [self] if self.earlier is None else [self.earlier, self]

    @property
    def needs_new_layer(self) -> bool:
        """Whether the layer must be built again for the edit to take effect.

        That is so for an edit of a constructor. It is also so for a renamed parameter, since PyG
        reads the signature of ``message`` when a layer is built.
        """
        return any(
            each.own.code.co_name == "__init__" or each.edit.renames_parameter
            for each in self.steps
        )

    @property
    def place(self) -> str:
        """Where the edit is in words, such as "code cell 3, line 2"."""
        return self.own.place(self.line)

    @property
    def edited_text(self) -> bytes:
        return self.edit.applied_to(self.own.text.encode())

    @property
    def line(self) -> int:
        """The number of the edited line in the student's file."""
        # The function's first line is `co_firstlineno` in the file, and line 1 in `own.text`.
        return self.own.code.co_firstlineno + self.line_in_text - 1


class _TooLong(BaseException):
    """Stops edited code that runs too many lines. No student's ``except Exception`` catches it."""


@dataclass(frozen=True)
class EditsInOrder:
    """Gives the numbers of all edits. Those of the lines at ``first_places`` come first."""

    first_places: Sequence[str]
    earlier_edit: int | None = None

    def __call__(self, subject: Subject) -> list[int]:
        places = [change.place for change in _changes_of(subject.definition, self.earlier_edit)]
        return sorted(range(len(places)), key=lambda each: places[each] not in self.first_places)


@dataclass(frozen=True)
class AnswersUnderEdits:
    """Tries each of these edits, and gives a dict with two entries.

    "answers" lists each edit's number with its answer as JSON, unless that answer is an error.
    "finished" says whether there was time to try all the edits.

    Attributes:
        weights: the values of the layer's parameters, in case the layer must be built again.
    """

    numbers: Sequence[int]
    weights: Mapping[str, Array] = field(default_factory=dict)
    earlier_edit: int | None = None

    def __call__(self, subject: Subject) -> dict[str, Any]:
        deadline = time.process_time() + _MOST_SECONDS
        changes = _changes_of(subject.definition, self.earlier_edit)
        # The unedited code runs first, to see which lines it reaches and how long it is. The layer
        # is built anew, so that the lines of its constructor count too.
        files = {change.own.code.co_filename for change in changes}
        with _counting_lines(files, limit=sys.maxsize) as visited:
            unedited = self._answer(subject, builds=True)
        limit = _MOST_GROWTH * len(visited) + _EXTRA_LINES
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
        executor = subject.executor
        layer_id, arguments, mode = subject.request
        is_layer = subject.instance is not subject.definition  # A function is its own instance.
        if builds and is_layer:
            try:
                executor.build_again(layer_id, _REBUILT_LAYER, perturbation_seed=0)
                executor.assign(_REBUILT_LAYER, self.weights)
            except (Exception, _TooLong):
                return Answer(error="it could not be built")
            layer_id = _REBUILT_LAYER
            executor.examine(CallRequest(layer_id, arguments, mode), _use_general_propagate)
        return executor.call(layer_id, arguments, mode)


@dataclass(frozen=True)
class EditInWords:
    """Describes one edit: where it is, its line's old and new code, and the mistake it undoes."""

    number: int
    earlier_edit: int | None = None

    def __call__(self, subject: Subject) -> dict[str, str | bool]:
        change = _changes_of(subject.definition, self.earlier_edit)[self.number]
        text, edit = change.own.text.encode(), change.edit
        start, end = edit.start, edit.end
        # The rest of the line on both sides of the edit, without its comment.
        head = text[text.rfind(b"\n", 0, start) + 1 : start].decode()
        tail = text[end:].decode().partition("\n")[0].partition("  #")[0]
        old_line = head + text[start:end].decode() + tail
        # An added call, such as relu(...), is shown without the PREFIX by which the code finds it.
        new_line = head + edit.new.replace(PREFIX, "") + tail
        if edit.renames_parameter:  # It spans the whole function, whose first line is enough.
            old_line, new_line = old_line.splitlines()[0], new_line.splitlines()[0]
        return {
            "place": change.place,
            "mistake": edit.slip,  # In words, such as "`row` is the wrong variable".
            "old_line": _on_one_line(old_line),
            "new_line": _on_one_line(new_line),
            "is_exchange": edit.is_exchange,  # Whether the edit only swaps two things.
        }


def _use_general_propagate(subject: Subject) -> None:
    """Make each PyG layer use the ``propagate`` that works for any signature of ``message``.

    PyG generates a faster one once for each class, which fits only the unedited signatures.
    """
    if isinstance(subject.instance, nn.Module):
        for module in subject.instance.modules():
            if hasattr(module, "_orig_propagate"):
                vars(module)["propagate"] = module._orig_propagate


def _on_one_line(code: str) -> str:
    """The code on one line, with semicolons between its statements."""
    joined = ""
    depth = 0  # How many brackets are open. Inside one, the next line continues the statement.
    for line in filter(None, map(str.strip, code.splitlines())):
        if line.startswith("#"):
            continue
        if joined:
            joined += " " if depth else "; "
        joined += line
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
    return joined


def _changes_of(definition: Any, earlier_edit: int | None) -> list[_Change]:
    """The edits of all own functions, once ``earlier_edit`` is made if it is given."""
    functions = [own for own in own_functions(definition) if len(own.lines) <= _MOST_LINES]
    return _changes_in(tuple(functions), earlier_edit)


@lru_cache(maxsize=8)
def _changes_in(functions: tuple[OwnFunction, ...], earlier_edit: int | None) -> list[_Change]:
    if earlier_edit is None:
        return _likeliest_first(functions)
    first = _changes_in(functions, None)[earlier_edit]
    _added_line, *edited_lines = first.edited_text.decode().splitlines(keepends=True)
    lines = tuple(edited_lines)
    if len(lines) != len(first.own.lines):  # Feedback would give later lines the wrong numbers.
        return []
    edited = [own._replace(lines=lines) if own == first.own else own for own in functions]
    return [change._replace(earlier=first) for change in _likeliest_first(edited)]


def _likeliest_first(functions: Sequence[OwnFunction]) -> list[_Change]:
    """The edits of all the functions, with the sorts of edit that most often help coming first.

    So every change of a constant, in any function, comes before every exchange of two operands.
    """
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
        changes = []
        for edit in dict.fromkeys(edits):
            if edit.applied_to(text) != text:
                line_in_text = text.count(b"\n", 0, edit.start)
                changes.append(_Change(own, edit, line_in_text))
        kinds.append(changes)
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
        function.__globals__[VARIABLE] = STEPS  # The functions, such as relu, that edits may add.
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
