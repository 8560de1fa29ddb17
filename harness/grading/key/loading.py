"""Loads the teacher's code, and makes a task's *key*: its cases and the solution's answers.

A forked sandbox inherits this process's memory, so load a key only after forking every sandbox.
"""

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
from gnncheck.grading.key.cases import task_rng
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import Key, Mistake, Solution
from gnncheck.grading.key.recorded import recorded_key
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.written_cases import WrittenCall, draw_calls
from gnncheck.grading.running import shims
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.callee import Mode
from gnncheck.grading.running.host import Host, describe_error
from gnncheck.loading.notebooks import ParsedCode, code_cells
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import Stopped

#: Imported by name and only when needed, since a sandbox must not inherit it.
_LECTURES = "gnncheck.grading.lectures"


def load_key(task: Task, seed: int) -> Key:
    """The task's key, from the solution's code or from a practice file."""
    with blaming(task):
        if is_practice(task.source):
            return recorded_key(task, seed)
        return Key(task, seed, _solution(task, seed))


@contextmanager
def blaming(task: Task) -> Iterator[None]:
    """Report an InputError or Stopped in the block as a fault of the assignment's task."""
    try:
        yield
    except (InputError, Stopped) as error:
        raise InputError(f"the assignment's task {task.name}: {error}") from None


def read_program(source: str) -> ParsedCode:
    """The teacher's file, none of which has been run."""
    path = Path(source)
    return ParsedCode(path.name, code_cells(path.name, path.read_bytes()))


@cache
def _program(source: str) -> ParsedCode:
    shims.install()
    return read_program(source)


def _helper(task: Task, name: str) -> Any:
    """Define ``name`` from the teacher's file of helpers, such as a task's `compare` function."""
    return _program(task.helpers).define(name)


def _solution(task: Task, seed: int) -> Solution:
    definition = _definition(task)
    calls = _written_calls(task, seed)
    written = {name for call in calls or () for name in call}
    signature = Signature.of(task, definition, written)
    compare = None
    if task.has_own_compare:
        compare = compare_with(_helper(task, task.compare), signature.argument_names)
    solution = Solution(
        signature,
        callee=partial(_MainSolutionHost, definition, task),
        definition=partial(definition, **task.fixed),
        calls=calls,
        infer=partial(_infer_spec, task, definition),
        compare=compare,
    )

    others = []
    for name in task.also:
        other = _helper(task, name)
        callee = partial(_SolutionHost, other, task)
        others.append(replace(solution, callee=callee, definition=other))
    return replace(solution, mistakes=partial(_mistakes, task), others=others)


def _definition(task: Task) -> Any:
    if task.source == FROM_LECTURES:
        return getattr(import_module(f"{_LECTURES}.solution"), task.solved_by)
    if task.source == FROM_REFERENCE:
        if task.solved_by not in dir(gnncheck.reference):
            raise InputError(f"gnncheck.reference has no {task.solved_by}")
        return getattr(gnncheck.reference, task.solved_by)
    return _program(task.source).define(task.solved_by)


def _written_calls(task: Task, seed: int) -> list[WrittenCall] | None:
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


def _infer_spec(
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


def _mistakes(task: Task) -> list[Mistake]:
    table = _table_of_mistakes(task)
    mistakes = []
    try:
        for why, definition, *points in table.get(task.solved_by, ()):
            mistake = Mistake(str(why), Host(definition, task.compare), *points)
            if mistake.points is not None and not 0 <= mistake.points <= task.points:
                raise InputError(f"the mark for {mistake.why!r} must be from 0 to {task.points:g}")
            mistakes.append(mistake)
    except InputError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "MISTAKES must map a name to a list of (message, definition) "
            "or (message, definition, points)"
        ) from None
    return mistakes


def _table_of_mistakes(task: Task) -> Any:
    if task.source == FROM_LECTURES:
        return import_module(f"{_LECTURES}.mistakes").MISTAKES
    if task.source == FROM_REFERENCE:
        return {}
    program = _program(task.source)
    return program.define("MISTAKES") if program.statements.binding("MISTAKES") else {}


class _SolutionHost(Host):
    """Runs a solution in this process.

    If the task is ``random`` or has its own ``compare``, the solution may be random. Its calls
    are then seeded, so that its answers repeat.
    """

    def __init__(self, definition: Any, task: Task) -> None:
        describe = describe_error if task.is_built_in else _program(task.source).describe
        super().__init__(definition, task.compare, describe)
        self._task = task

    def call(self, layer: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        if not (self._task.has_own_compare or self._task.random):
            return super().call(layer, arguments, mode)
        with seeded(0):
            return super().call(layer, arguments, mode)


class _MainSolutionHost(_SolutionHost):
    """Runs the main solution, whose parameters name the arguments, with the task's `fixed` ones."""

    def invoke(self, function: Any, given: Mapping[str, Any], in_solution: Sequence[str]) -> Any:
        if function is not self.definition:  # A layer got the fixed values when it was built.
            return function(**given)
        # A function's parameters may be positional only.
        are_first_parameters = list(in_solution[: len(given)]) == list(given)
        if are_first_parameters and not inspect.isclass(function):
            return function(*given.values(), **self._task.fixed)
        return function(**given, **self._task.fixed)
