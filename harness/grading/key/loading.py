"""Loads the teacher's code, and makes a task's *key*: its cases and the solution's answers.

A process that has loaded a key must fork no sandbox, which would inherit it.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

import gnncheck.reference
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment.tasks import FROM_LECTURES, FROM_REFERENCE, Task, is_practice
from gnncheck.grading.key.cases import task_rng
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import Key, Mistake, Solution
from gnncheck.grading.key.recorded import recorded_key
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.written_cases import WrittenCall, draw_calls
from gnncheck.grading.running import shims
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.local_executor import LocalExecutor, describe_error
from gnncheck.grading.running.programs import Program
from gnncheck.loading.notebooks import Files, code_cells
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError
from gnncheck.runner import keep_alive
from gnncheck.sandbox.errors import Exhausted, MachineFault, Stopped

#: Imported by name and only when needed, since a sandbox must not inherit it.
_LECTURES = "gnncheck.grading.lectures"
#: A key also keeps the cases that each wrong answer was shrunk to, so it is made anew now and then.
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
    """Report that the block was refused or could not run, as a fault of the assignment's task."""
    try:
        yield
    except (InputError, Stopped, MachineFault) as error:
        raise InputError(f"the assignment's task {task.name}: {error}") from None


def kept_key(task: Task, seed: int) -> Key:
    """The task's key, with all that this process has worked out for earlier submissions.

    The errors that the teacher's `compare` raised on those are forgotten.
    """
    name = repr((replace(task, file=None, seconds=None, megabytes=None), seed))
    key, uses = _kept.get(name, (None, 0))
    if key is None or uses >= _MOST_USES:
        key, uses = load_key(task, seed), 0
    _kept[name] = key, uses + 1
    key.compare_errors.clear()
    if key.solution.compare is not None and key.has_biases:
        key.without_biases().compare_errors.clear()
    return key


def solution_code(task: Task) -> Files:
    """The cells of each of the teacher's files, by its name."""
    return _cells(task.code_folder, task.code_files)


def modules_needed(task: Task, name: str | None) -> list[str]:
    """The libraries that a name in the teacher's file imports. None of its code is run."""
    if name is None or not task.code_folder or not task.teachers_file:
        return []
    return _modules_needed(task.teachers_file, name, task.code_folder, task.code_files)


@cache
def _modules_needed(source: str, name: str, folder: str, files: tuple[str, ...]) -> list[str]:
    program = Program(_cells(folder, files), Path(folder))
    return program.libraries_needed(Path(source).relative_to(folder).as_posix(), name)


def _cells(folder: str, names: Sequence[str]) -> Files:
    return {name: code_cells(name, Path(folder, name).read_bytes()) for name in names}


class _TeachersFile:
    """The file that holds a task's code. A default dtype that it sets holds for its own code only.

    Args:
        folder, files: where the teacher's code is, and the names of all its files there.
        works_in: the folder in which it runs. None is the current one.
    """

    def __init__(self, path: str, folder: str, files: Sequence[str], works_in: Path | None) -> None:
        shims.install()
        self._name = Path(path).relative_to(folder).as_posix()
        self._works_in = works_in
        self._program = Program(_cells(folder, files), works_in or Path.cwd())
        self.describe = self._program.describe
        self._dtype = torch.float32
        with self.surroundings():
            self._program.apply_settings(self._name)
            self._dtype = torch.get_default_dtype()

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """The working folder, command line and default dtype that its code would find."""
        dtype, arguments = torch.get_default_dtype(), sys.argv
        torch.set_default_dtype(self._dtype)
        sys.argv = [self._name]
        try:
            with chdir(self._works_in) if self._works_in else nullcontext():
                yield
        finally:
            torch.set_default_dtype(dtype)
            sys.argv = arguments

    def define(self, name: str) -> Any:
        with self.surroundings():
            return self._program.define(self._name, name)

    def binds(self, name: str) -> bool:
        return self._program.files[self._name].statements.statement_defining(name) is not None


_cached_file = cache(_TeachersFile)


def _file_of(task: Task) -> _TeachersFile:
    works_in = Path(task.lab_folder, task.works_in) if task.data else None
    return _cached_file(task.teachers_file, task.code_folder, task.code_files, works_in)


def _helper(task: Task, name: str) -> Any:
    """Define ``name`` from the teacher's file, such as a task's `compare` function."""
    return _file_of(task).define(name)


def _solution(task: Task, seed: int) -> Solution:
    """The task's solution as code, with its written cases, known mistakes and other solutions."""
    definition = _definition(task)
    calls = _written_calls(task, seed)
    written = {name for call in calls or () for name in call}
    signature = Signature.of(task, definition, written)
    compare = None
    if task.has_own_compare:
        compare = compare_with(_helper(task, task.compare), signature.argument_names)
        compare = _file_of(task).surroundings()(compare)
    solution = Solution(
        signature,
        executor=partial(_MainSolutionExecutor, definition, task),
        definition=partial(definition, **task.fixed),
        calls=calls,
        infer=partial(_infer_spec, task, definition),
        compare=compare,
    )

    others = []
    for name in task.also:
        other = _helper(task, name)
        executor = partial(_SolutionExecutor, other, task)
        others.append(replace(solution, executor=executor, definition=other))
    return replace(solution, mistakes=partial(_mistakes, task), others=others)


def _definition(task: Task) -> Any:
    if task.source == FROM_LECTURES:
        return getattr(import_module(f"{_LECTURES}.solution"), task.solved_by)
    if task.source == FROM_REFERENCE:
        if task.solved_by not in dir(gnncheck.reference):
            raise InputError(f"gnncheck.reference has no {task.solved_by}")
        return getattr(gnncheck.reference, task.solved_by)
    return _helper(task, task.solved_by)


def _written_calls(task: Task, seed: int) -> list[WrittenCall] | None:
    """The cases that the teacher's `cases` gives. None if the task's cases are generated."""
    if task.cases is None:
        return None
    file = _file_of(task)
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
    """The solution's spec: the one that `cases` names, or else one inferred from this call."""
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
            mistake = Mistake(str(why), _MistakeExecutor(definition, task), *points)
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
    return _helper(task, "MISTAKES") if _file_of(task).binds("MISTAKES") else {}


class _SolutionExecutor(LocalExecutor):
    """Runs a solution in this process.

    If the task is ``random`` or has its own ``compare``, the solution may be random. Its calls
    are then seeded, so that its answers repeat.
    """

    def __init__(self, definition: Any, task: Task) -> None:
        self._task = task
        self._surroundings: Callable[[], AbstractContextManager[None]] = nullcontext
        describe = describe_error
        if not task.is_built_in:
            self._surroundings = _file_of(task).surroundings
            describe = _file_of(task).describe
        super().__init__(definition, task.compare, describe)

    def invoke(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        keep_alive()
        # The search for a student's weights runs in float64, which the file's dtype must not undo.
        is_float64_for_matching = torch.get_default_dtype() is torch.float64
        with self._surroundings():
            if is_float64_for_matching:
                torch.set_default_dtype(torch.float64)
            return super().invoke(function, given, solution_parameters)

    def _construct(self, arguments: Mapping[str, Any]) -> tuple[Any, set[int]]:
        with self._surroundings():  # A network that it is given is made in its dtype too.
            return super()._construct(arguments)

    def _explain(self, error: BaseException) -> str:
        try:
            return super()._explain(error)
        except Exhausted:
            raise MachineFault("the machine had no memory left for the solution") from None

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        if not (self._task.has_own_compare or self._task.random):
            return super().call(layer_id, arguments, mode)
        with seeded(0):
            return super().call(layer_id, arguments, mode)


class _MistakeExecutor(_SolutionExecutor):
    """Runs a known mistake.

    A layer may keep something from its first call. So that call is always the same one, and does
    not depend on which student's work was marked first.
    """

    def __init__(self, definition: Any, task: Task) -> None:
        super().__init__(definition, task)
        self._first_calls: dict[int, Mapping[str, Any]] = {}

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        super().build(layer_id, arguments, first_call)
        self._first_calls[layer_id] = first_call

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        if layer_id in self._first_calls:
            super().call(layer_id, self._first_calls.pop(layer_id))
        return super().call(layer_id, arguments, mode)


class _MainSolutionExecutor(_SolutionExecutor):
    """Runs the main solution, whose parameters name the arguments, with the task's `fixed` ones."""

    def _pass(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        if function is not self.definition:  # A layer got the fixed values when it was built.
            return function(**given)
        # A function's parameters may be positional only.
        are_first_parameters = list(solution_parameters[: len(given)]) == list(given)
        if are_first_parameters and not inspect.isclass(function):
            return function(*given.values(), **self._task.fixed)
        return function(**given, **self._task.fixed)
