"""Loads the teacher's code. Do this only once every sandbox of the process has been forked."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gnncheck.reference
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment import FROM_LECTURES, FROM_REFERENCE, Task, is_practice
from gnncheck.grading.authoring.practice import recorded_key
from gnncheck.grading.key.cases import task_rng
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import Key, Mistake, Solution
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.written_cases import Calls, draw_calls
from gnncheck.grading.running import shims
from gnncheck.grading.running.host import Host, Mode
from gnncheck.grading.running.instruments import seeded
from gnncheck.loading.notebooks import Program, code_cells
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import Stopped


def load_key(task: Task, seed: int) -> Key:
    """The task's key, from the solution's code or from a practice file."""
    with blaming(task):
        if is_practice(task.source):
            return recorded_key(task, seed)
        return Key(task, seed, _solution(task, seed))


@contextmanager
def blaming(task: Task) -> Iterator[None]:
    """Whatever goes wrong in here is a fault of the assignment."""
    try:
        yield
    except (InputError, Stopped) as error:
        raise InputError(f"the assignment's task {task.name}: {error}") from None


def _solution(task: Task, seed: int) -> Solution:
    definition = _definition(task)
    calls = _calls(task, seed)
    signature = Signature.of(task, definition, {name for call in calls or () for name in call})
    solution = Solution(
        signature,
        partial(_ByName, definition, task),
        definition=partial(definition, **task.fixed),
        calls=calls,
        infer=partial(_inferred, task, definition),
    )
    if task.has_own_compare:
        names = [*(signature.constructor or ()), *signature.call]
        solution = replace(solution, compare=compare_with(_helper(task, task.compare), names))
    others = [
        replace(solution, callee=partial(_Teachers, other, task), definition=other)
        for other in (_helper(task, name) for name in task.also)
    ]
    return replace(solution, mistakes=partial(_mistakes, task), others=others)


def _inferred(
    task: Task, definition: Any, constructor: dict[str, Any], call: dict[str, Any]
) -> Spec:
    # Few tasks get here, and inference takes a while to import.
    from gnncheck.inference.binding import bind

    model = partial(definition, **task.fixed) if task.fixed else definition
    if inspect.isclass(definition):
        model = model(**constructor)
    source = _helper(task, task.cases or "")
    if isinstance(source, Spec):
        return bind(model, {"spec": source}).spec
    return bind(model, {"example": call}).spec


def _definition(task: Task) -> Any:
    if task.source == FROM_LECTURES:
        return getattr(import_module("gnncheck.grading.lectures.solution"), task.solved_by)
    if task.source != FROM_REFERENCE:
        return _program(task.source).define(task.solved_by)
    if task.solved_by not in dir(gnncheck.reference):
        raise InputError(f"gnncheck.reference has no {task.solved_by}")
    return getattr(gnncheck.reference, task.solved_by)


def _helper(task: Task, name: str) -> Any:
    return _program(task.helpers).define(name)


def _calls(task: Task, seed: int) -> Calls | None:
    if task.cases is None:
        return None
    program = _program(task.helpers)
    try:
        with seeded(abs(seed)):  # A list of cases may draw its values as it is defined.
            source = program.define(task.cases)
        return draw_calls(source, task_rng(task, seed), program.module.__name__)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{task.cases} fails: {program.describe(error)}") from None


class _Teachers(Host):
    """A solution. If any right answer will do, it may be random, and must still repeat."""

    def __init__(self, definition: Any, task: Task) -> None:
        super().__init__(definition, task.compare)
        if task.source not in (FROM_LECTURES, FROM_REFERENCE):
            self._describe = _program(task.source).describe
        self._task = task

    def _result(self, setup: int, given: Mapping[str, Any], mode: Mode) -> Any:
        if not self._task.has_own_compare:
            return super()._result(setup, given, mode)
        with seeded(0):
            return super()._result(setup, given, mode)


class _ByName(_Teachers):
    """The solution whose names the arguments have. It also gets the task's fixed values."""

    def _invoke(self, function: Any, given: Mapping[str, Any], in_solution: Sequence[str]) -> Any:
        if function is not self._definition:
            return function(**given)
        if not inspect.isclass(function) and list(in_solution[: len(given)]) == list(given):
            return function(*given.values(), **self._task.fixed)
        return function(**given, **self._task.fixed)


@cache
def _program(source: str) -> Program:
    shims.install()
    return fresh_program(source)


def fresh_program(source: str) -> Program:
    """The teacher's file, none of which has been run."""
    path = Path(source)
    return Program(path.name, code_cells(path.name, path.read_bytes()))


def _mistakes(task: Task) -> list[Mistake]:
    known: Any = {}
    if task.source == FROM_LECTURES:
        known = import_module("gnncheck.grading.lectures.mistakes").MISTAKES
    elif task.source != FROM_REFERENCE and _program(task.source).statements.binding("MISTAKES"):
        known = _program(task.source).define("MISTAKES")
    try:
        mistakes = [
            Mistake(str(why), Host(code, task.compare), *points)
            for why, code, *points in known.get(task.solved_by, ())
        ]
        for mistake in mistakes:
            if mistake.points is not None and not 0 <= mistake.points <= task.points:
                raise InputError(f"the mark for {mistake.why!r} must be from 0 to {task.points:g}")
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "MISTAKES must map a name to a list of (message, definition) "
            "or (message, definition, points)"
        ) from None
    return mistakes
