"""Loads the teacher's code. Do this only once every sandbox of the process has been forked."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gnncheck.reference
from gnncheck.grading.assignment import FROM_LECTURES, FROM_REFERENCE, Task, is_practice
from gnncheck.grading.host import Callee, Host, Stopped
from gnncheck.grading.key import Key
from gnncheck.grading.practice import recorded_key
from gnncheck.grading.signature import Signature
from gnncheck.loading.notebooks import Program, code_cells
from gnncheck.reference.errors import InputError


def load_key(task: Task, seed: int) -> Key:
    with blaming(task):
        if is_practice(task.source):
            return recorded_key(task, seed)
        solution = find_solution(task)
        signature = Signature.of(task, solution)
        return Key(
            task, seed, signature, partial(host_of, task, solution), partial(_mistakes, task)
        )


@contextmanager
def blaming(task: Task) -> Iterator[None]:
    """Whatever goes wrong in here is a fault of the assignment."""
    try:
        yield
    except (InputError, Stopped) as error:
        raise InputError(f"the assignment's task {task.name}: {error}") from None


def find_solution(task: Task) -> Any:
    if task.source == FROM_LECTURES:
        return getattr(import_module("gnncheck.grading.lectures.solution"), task.solved_by)
    if task.source != FROM_REFERENCE:
        return _program(task.source).define(task.solved_by)
    if task.solved_by not in dir(gnncheck.reference):
        raise InputError(f"gnncheck.reference has no {task.solved_by}")
    return getattr(gnncheck.reference, task.solved_by)


def host_of(task: Task, solution: Any) -> Host:
    return _ByName(solution, task)


class _ByName(Host):
    """The solution may have options between the task's arguments, so it is called by name."""

    def __init__(self, solution: Any, task: Task) -> None:
        own = task.source not in (FROM_LECTURES, FROM_REFERENCE)
        super().__init__(solution, task.compare, *([_program(task.source).describe] if own else []))
        self._fixed = task.fixed
        self._order = list(inspect.signature(solution).parameters)

    def _invoke(self, function: Any, arguments: Mapping[str, Any], given: Sequence[Any]) -> Any:
        named = dict(zip(arguments, given, strict=True))
        if function is self._definition:
            if self._order[: len(named)] == list(named) and not inspect.isclass(function):
                return function(*given, **self._fixed)
            named.update(self._fixed)
        return function(**named)


@cache
def _program(source: str) -> Program:
    path = Path(source)
    return Program(path.name, code_cells(path.name, path.read_bytes()))


def _mistakes(task: Task) -> list[tuple[str, Callee]]:
    known: Any = {}
    if task.source == FROM_LECTURES:
        known = import_module("gnncheck.grading.lectures.mistakes").MISTAKES
    elif task.source != FROM_REFERENCE and _program(task.source).statements.binding("MISTAKES"):
        known = _program(task.source).define("MISTAKES")
    try:
        return [(str(why), Host(code, task.compare)) for why, code in known.get(task.solved_by, ())]
    except (AttributeError, TypeError, ValueError):
        raise InputError("MISTAKES must map a name to a list of (message, definition)") from None
