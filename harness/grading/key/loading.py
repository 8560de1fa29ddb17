"""Loads the teacher's code, and makes a task's *key*: its cases and the solution's answers.

Beside the solution, the teacher's file may hold further accepted solutions, written cases, a
`compare` function that judges answers, and a table MISTAKES of known wrong definitions. The key
runs each definition through an *executor*, which builds and calls it. A student's *practice file*
holds recorded answers in place of all that code.

A process that has loaded a key must fork no sandbox for a student, which would inherit the key.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import gnncheck.reference
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment.tasks import FROM_LECTURES, FROM_REFERENCE, Task, is_practice
from gnncheck.grading.key.cases import task_rng
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import Key, Mistake, Solution
from gnncheck.grading.key.recorded import recorded_key
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.solution_executors import (
    MainSolutionExecutor,
    MistakeExecutor,
    SolutionExecutor,
)
from gnncheck.grading.key.teachers_file import teachers_file_of
from gnncheck.grading.key.written_cases import WrittenCall, draw_calls
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import MachineFault, Stopped

#: The built-in assignment. It is imported only when needed, since a sandbox must not inherit it.
_LECTURES = "gnncheck.grading.lectures"
#: A key's caches grow with each student's shrunk cases. So it is made anew after this many uses.
_MOST_USES = 100

#: The keys that this process keeps, each with the number of times that it has been used.
_kept: dict[str, tuple[Key, int]] = {}


def load_key(task: Task, seed: int) -> Key:
    """The task's key, from the solution's code or from a practice file."""
    with errors_attributed_to(task):
        if is_practice(task.source):
            return recorded_key(task, seed)
        return Key(task, seed, _solution(task, seed))


@contextmanager
def errors_attributed_to(task: Task) -> Iterator[None]:
    """Turn a failure in the block into an InputError that names the assignment's task."""
    try:
        yield
    except (InputError, Stopped, MachineFault) as error:
        raise InputError(f"the assignment's task {task.name}: {error}") from None


def kept_key(task: Task, seed: int) -> Key:
    """The task's key, with all that this process has worked out for earlier submissions.

    The errors that the teacher's `compare` raised on those submissions are forgotten.
    """
    # The student's file name and the limits do not affect the key, so the cache ignores them.
    name = repr((replace(task, file=None, seconds=None, megabytes=None), seed))
    key, uses = _kept.get(name, (None, 0))
    if key is None or uses >= _MOST_USES:
        key, uses = load_key(task, seed), 0
    _kept[name] = key, uses + 1
    key.compare_errors.clear()
    if key.solution.compare is not None and key.has_biases:
        # The key holds a second key, by which a student's layer without biases is marked.
        key.without_biases().compare_errors.clear()
    return key


def _defined_by_teacher(task: Task, name: str) -> Any:
    """Define ``name`` from the teacher's file, such as a task's `compare` function."""
    return teachers_file_of(task).define(name)


def _solution(task: Task, seed: int) -> Solution:
    """The task's solution as code, with its written cases, known mistakes and other solutions."""
    definition = _definition(task)
    calls = _written_calls(task, seed)
    written = {name for call in calls or () for name in call}
    signature = Signature.of(task, definition, written)
    compare = None
    if task.has_own_compare:
        compare = compare_with(_defined_by_teacher(task, task.compare), signature.argument_names)
        # Used as a decorator, this runs `compare` in the working folder and dtype of its file.
        compare = teachers_file_of(task).surroundings()(compare)
    solution = Solution(
        signature,
        executor=partial(MainSolutionExecutor, definition, task),
        definition=partial(definition, **task.fixed),  # Arguments that only the solution gets.
        calls=calls,
        infer=partial(_infer_spec, task, definition),
        compare=compare,
    )

    others = []
    for name in task.also:  # The further solutions that the task accepts.
        other = _defined_by_teacher(task, name)
        executor = partial(SolutionExecutor, other, task)
        others.append(replace(solution, executor=executor, definition=other))
    return replace(solution, mistakes=partial(_mistakes, task), others=others)


def _definition(task: Task) -> Any:
    """The solution's function or class."""
    if task.source == FROM_LECTURES:
        return getattr(import_module(f"{_LECTURES}.solution"), task.solved_by)
    if task.source == FROM_REFERENCE:
        if task.solved_by not in dir(gnncheck.reference):
            raise InputError(f"gnncheck.reference has no {task.solved_by}")
        return getattr(gnncheck.reference, task.solved_by)
    return _defined_by_teacher(task, task.solved_by)


def _written_calls(task: Task, seed: int) -> list[WrittenCall] | None:
    """The cases that the teacher's `cases` gives. None if the task's cases are generated."""
    if task.cases is None:
        return None
    file = teachers_file_of(task)
    try:
        with seeded(abs(seed)):  # A list of cases may draw its values as it is defined.
            source = file.define(task.cases)
        with file.surroundings():
            return draw_calls(source, task_rng(task, seed))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{task.cases} fails: {file.describe(error)}") from None


def _infer_spec(
    task: Task, definition: Any, constructor: dict[str, Any], call: dict[str, Any]
) -> Spec:
    """The solution's spec, for a task whose cases the teacher wrote.

    The teacher may have given a ``Spec`` as those cases. Otherwise it is inferred from this call.
    """
    # Few tasks get here, and inference takes a while to import.
    from gnncheck.inference.binding import bind

    model = partial(definition, **task.fixed) if task.fixed else definition
    if inspect.isclass(definition):
        model = model(**constructor)
    source = _defined_by_teacher(task, task.cases or "")
    if isinstance(source, Spec):
        return bind(model, {"spec": source}).spec
    return bind(model, {"example": call}).spec


def _mistakes(task: Task) -> list[Mistake]:
    """The task's known mistakes. Each may come with the points that the teacher gives for it."""
    table = _table_of_mistakes(task)
    mistakes = []
    try:
        for why, definition, *points in table.get(task.solved_by, ()):
            mistake = Mistake(str(why), MistakeExecutor(definition, task), *points)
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
    return (
        _defined_by_teacher(task, "MISTAKES") if teachers_file_of(task).defines("MISTAKES") else {}
    )
