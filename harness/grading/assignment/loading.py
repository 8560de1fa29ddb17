"""Reads an ``Assignment`` from its file, without running any code.

The teacher writes a TOML file, with a ``[tasks.NAME]`` table for each task. Students get a
*practice file*, which is JSON. It holds the same tasks, with recorded answers in place of the
teacher's solution.
"""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec

from gnncheck.grading.assignment.places import (
    data_digests,
    solution_path,
    with_handout_digests,
    with_paths,
)
from gnncheck.grading.assignment.tasks import (
    BUILT_IN,
    FORMAT,
    FROM_LECTURES,
    FROM_REFERENCE,
    LECTURES,
    Assignment,
    HandTask,
    Task,
    file_digest,
    is_practice,
    unreadable_practice,
)
from gnncheck.grading.assignment.toml_keys import (
    HAND_TASK_KEYS,
    TASK_KEYS,
    TOP_KEYS,
    problem_with,
    with_checked_types,
)
from gnncheck.grading.lab import solution_files
from gnncheck.reference.errors import InputError

#: The keys of a task that change which arguments its function or layer gets.
_SIGNATURE_KEYS = {"choices", "shapes", "inputs", "fixed", "cases"}


def load_assignment(name: str) -> Assignment:
    """The built-in ``lectures``, a TOML file, a folder with one, or a practice file."""
    if name == BUILT_IN:
        return _read_toml(LECTURES / "assignment.toml", is_built_in=True)
    path = Path(name, "assignment.toml") if Path(name).is_dir() else Path(name)
    if not path.is_file():
        raise InputError(f"there is no assignment {path}: give a TOML file, or `{BUILT_IN}`")
    if is_practice(name):
        return _read_practice(path.resolve())
    return _read_toml(path, is_built_in=False)


class _PracticeHeader(msgspec.Struct):
    """A practice file without its recorded answers."""

    title: str
    seed: int
    tasks: list[dict[str, Any]]


def _read_practice(path: Path) -> Assignment:
    try:
        stored = msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
        _require_format(path, stored)
        header = msgspec.convert(stored, _PracticeHeader)
        # A practice file stores no path of the teacher's. The `lab_folder` is where a task's data
        # files are looked for, so that becomes the folder of the practice file.
        paths = {"source": str(path), "lab_folder": str(path.parent)}
        tasks = [msgspec.convert({**paths, **each}, Task) for each in header.tasks]
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise unreadable_practice(path, error) from None
    files = {path: file_digest(path)}
    return Assignment(
        header.title,
        tuple(tasks),
        header.seed,
        file_digests=files,
        data_digests=data_digests(tasks),
    )


def _require_format(path: Path, stored: Mapping[str, Any]) -> None:
    if stored.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has format {stored['format']!r}; this gnncheck reads {FORMAT}")


def _read_toml(path: Path, is_built_in: bool) -> Assignment:
    """The assignment in a TOML file."""
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no TOML file in UTF-8: {error}") from None
    _require_format(path, stored)
    stored = with_checked_types(stored, TOP_KEYS, str(path))
    if not stored.get("tasks"):
        raise InputError(f"{path} has no tasks: add a table such as [tasks.gat]")

    solution = None  # The teacher's file or folder.
    solution_source = None  # What each task's `source` will be, unless it names a `reference`.
    if is_built_in:
        solution_source = FROM_LECTURES
    elif "solution" in stored:  # Otherwise each task names a `reference`.
        solution = solution_path(path, stored["solution"])
        solution_source = str(solution)
    code_files = solution_files(solution) if solution else {}

    hand_marked_tasks = _pop_hand_tasks(stored["tasks"], str(path))
    tasks = []
    for name, table in stored["tasks"].items():
        where = f"{path}, task {name}"
        task = _task(name, table, solution_source, where)
        if not is_built_in:
            try:
                task = with_paths(task, path.resolve(), solution, code_files)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
        tasks.append(with_handout_digests(task, path))
    _require_distinct(tasks, path)

    files = [] if is_built_in else [path.resolve(), *code_files.values()]
    files += [(path.parent / task.handout).resolve() for task in tasks if task.handout]
    return Assignment(
        title=stored.get("title", path.stem),
        tasks=tuple(tasks),
        seed=stored.get("seed", 0),
        file_digests={file: file_digest(file) for file in files},
        hand_marked_tasks=hand_marked_tasks,
        solution_files=code_files,
        single_solution_file=solution if solution and solution.is_file() else None,
        data_digests=data_digests(tasks),
    )


def _require_distinct(tasks: Sequence[Task], toml: Path) -> None:
    """Raise InputError if two tasks ask students to define the same name in the same file."""
    for one, other in combinations(tasks, 2):
        are_in_different_files = one.file and other.file and one.file != other.file
        if one.defines == other.defines and not are_in_different_files:
            raise InputError(f"{toml}: two tasks define the same name. Give each its own `file`")


def _pop_hand_tasks(tables: dict[str, Any], where: str) -> tuple[HandTask, ...]:
    """Remove the tasks that are marked by hand from an assignment's tables, and give them."""
    tasks = []
    for name, table in list(tables.items()):
        if not isinstance(table, dict):  # `_task` will report that.
            continue
        try:
            is_by_hand = msgspec.convert(table.pop("by_hand", False), bool)
            if is_by_hand:
                del tables[name]
                of_task = f"{where}, task {name}, which is marked by hand"
                with_checked_types(table, HAND_TASK_KEYS, of_task)  # Raises on any other key.
                tasks.append(msgspec.convert({**table, "name": name}, HandTask))
        except msgspec.ValidationError as error:
            raise InputError(
                f"{where}, task {name}: `by_hand` is true or false, and goes with `points`, "
                f"`description` and `defines` only. {error}"
            ) from None
    return tuple(tasks)


def _task(name: str, table: Any, source: str | None, where: str) -> Task:
    """The task in one ``[tasks.NAME]`` table.

    ``source`` says where the assignment's solution is, if it has one. ``where`` starts each error
    message. A task's `reference` key names a part of ``gnncheck.reference`` as its solution.
    """
    if not isinstance(table, dict):
        raise InputError(f"{where}: expected a table, such as [tasks.{name}]")
    table = with_checked_types(table, TASK_KEYS, where)
    component = table.pop("reference", None)
    defines = str(table.setdefault("defines", component or name))
    if component:
        base = _task_on_component(name, defines, component, table)
    elif source is None:
        raise InputError(f"{where}: give it a `reference`, or give the assignment a `solution`")
    else:
        base = Task(name, defines, source, solved_by=defines)
    # `source` holds the task's solution, and `teachers_file` its cases and known mistakes.
    # They are one file, unless the solution is a `reference`.
    task = replace(base, name=name, teachers_file=source or "", **table)
    if problem := problem_with(task, given_keys=table):
        raise InputError(f"{where}: {problem}")
    return task


def _task_on_component(name: str, defines: str, component: str, table: Mapping[str, Any]) -> Task:
    """The defaults for a task whose solution is a function or layer of ``gnncheck.reference``.

    If the built-in assignment has a task on the same component, and the table does not change the
    arguments, that task is reused with its description and its known mistakes. What students may
    not call is left to the teacher.
    """
    if _SIGNATURE_KEYS.isdisjoint(table):
        for task in load_assignment(BUILT_IN).tasks:
            if task.defines == component:
                return replace(task, forbid=())
    return Task(name, defines, FROM_REFERENCE, solved_by=component)
