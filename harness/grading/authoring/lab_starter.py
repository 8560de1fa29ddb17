"""The *starter*, which students start from, for a lab of several files in the lab's own layout.

Each file with a task is made as a single starter is. The solution's other files are handed out only
if the teacher has marked answers somewhere, which says that the rest is for students to see.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment, Task
from gnncheck.grading.authoring.handout import has_markers, marking_names, starter_notebook
from gnncheck.grading.lab import data_files, imports_in, parsed
from gnncheck.loading.notebooks import read_notebook

Notebook = dict[str, Any]


def starter_files(assignment: Assignment, stubs: Sequence[str]) -> dict[str, Notebook]:
    """Each file of the starter, by its name.

    ``stubs`` are the imports, and then an empty definition of each task.
    """
    imports, *definitions = stubs
    stub_of = {task.name: stub for task, stub in zip(assignment.tasks, definitions, strict=True)}
    # A single file with marked answers is copied, so every task's marking code must be taken out.
    is_copied_whole = assignment.single_solution_file is not None and has_markers(
        assignment.single_solution_file
    )
    files: dict[str, Notebook] = {}
    for name, tasks in tasks_by_file(assignment).items():
        path = assignment.single_solution_file or assignment.solution_files.get(name)
        in_file = assignment.tasks if is_copied_whole else tasks
        by_hand = (
            () if files else assignment.hand_marked_tasks
        )  # Only the first file gets these tasks.
        part = replace(
            assignment, tasks=tuple(in_file), single_solution_file=path, hand_marked_tasks=by_hand
        )
        files[name] = starter_notebook(part, [imports, *(stub_of[task.name] for task in in_file)])
    return files | _other_files(assignment, files.keys() | _used_in_marking(assignment), imports)


def tasks_by_file(assignment: Assignment) -> dict[str, list[Task]]:
    """The tasks in each file of the starter."""
    suffix = assignment.single_solution_file.suffix if assignment.single_solution_file else ".py"
    unnamed = f"starter{suffix}"
    tasks = defaultdict(list)
    for task in assignment.tasks:
        tasks[task.file or unnamed].append(task)
    return dict(tasks) or {unnamed: []}


def all_data_files(assignment: Assignment) -> dict[str, Path]:
    """What the tasks' `data` lists, by the names in the lab."""
    files: dict[str, Path] = {}
    for task in assignment.tasks:
        files |= data_files(Path(task.lab_folder), task.data)
    return files


def _other_files(assignment: Assignment, left_out: set[str], imports: str) -> dict[str, Notebook]:
    """The solution's files that hold no task, without their answers. Empty if none is marked."""
    if not any(map(has_markers, assignment.solution_files.values())):
        return {}
    files = {}
    for name, path in assignment.solution_files.items():
        if name in left_out or path == assignment.single_solution_file:
            continue
        if has_markers(path):
            without_tasks = replace(
                assignment, tasks=(), single_solution_file=path, hand_marked_tasks=()
            )
            files[name] = starter_notebook(without_tasks, [imports])
        else:
            files[name] = read_notebook(name, path.read_bytes())
    return files


def _used_in_marking(assignment: Assignment) -> set[str]:
    """The files that hold cases, tests or known mistakes, and those that only these import."""
    files = set()
    modules: set[str] = set()
    for helpers in {
        task.teachers_file for task in assignment.tasks if Path(task.teachers_file).is_file()
    }:
        tasks = [task for task in assignment.tasks if task.teachers_file == helpers]
        files.add(Path(helpers))
        statements = parsed(Path(helpers)).statements
        for task in tasks:
            statements.take_needed_by(
                task.solved_by
            )  # Taking these first keeps them out of what follows.
        for name in marking_names(tasks):
            for statement in statements.take_needed_by(name):
                modules.update(module for module, _ in imports_in(statement))
    stems = {module.rpartition(".")[2] for module in modules}
    return {
        name
        for name, path in assignment.solution_files.items()
        if path in files or PurePosixPath(name).stem in stems
    }
