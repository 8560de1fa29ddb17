"""Makes the *starter*, which students start from, for an assignment of several files.

The starter has the same layout as the teacher's folder. A teacher's file may have *markers* around
its answers, such as ``### BEGIN SOLUTION``. It may also hold *grading code*: a task's cases, its
known mistakes, and a function that judges answers.

``starter_notebook`` makes the starter for an assignment of one file. It replaces the marked answers
with blanks, and removes the grading code of that assignment's tasks. For a file without markers it
writes *stubs*, which are empty definitions of the tasks. This module calls it once for each file.

The teacher's other files, such as utils.py, are handed out only if some file has markers. Markers
show that everything outside them is meant for students to see.

Every file is held as a notebook here, even a script, and is named by its path within the folder.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment, Task
from gnncheck.grading.authoring.handout import (
    has_markers,
    names_used_only_in_grading,
    starter_notebook,
)
from gnncheck.grading.lab import data_files, imports_in, parsed
from gnncheck.loading.notebooks import read_notebook

Notebook = dict[str, Any]


def starter_files(assignment: Assignment, stubs: Sequence[str]) -> dict[str, Notebook]:
    """Each file of the starter, by its name.

    ``stubs`` are the imports, and then an empty definition of each task.
    """
    imports, *definitions = stubs
    stub_of = {task.name: stub for task, stub in zip(assignment.tasks, definitions, strict=True)}
    # The solution may be a single file although the tasks go into several. If that file has
    # markers, each starter file is a copy of all of it. So each copy is given all the tasks, or the
    # grading code of the other tasks would not be removed from it.
    single_file = assignment.single_solution_file
    copies_single_file = single_file is not None and has_markers(single_file)

    files: dict[str, Notebook] = {}
    for name, tasks in tasks_by_file(assignment).items():
        tasks_in_file = assignment.tasks if copies_single_file else tuple(tasks)
        is_first_file = not files
        # `starter_notebook` takes an assignment of one file, so present this file as one.
        assignment_of_file = replace(
            assignment,
            tasks=tasks_in_file,
            single_solution_file=single_file or assignment.solution_files.get(name),
            # The tasks that the teacher marks by hand belong to no file, and go into the first.
            hand_marked_tasks=assignment.hand_marked_tasks if is_first_file else (),
        )
        stubs_in_file = [imports, *(stub_of[task.name] for task in tasks_in_file)]
        files[name] = starter_notebook(assignment_of_file, stubs_in_file)

    left_out = files.keys() | _withheld_files(assignment)
    return files | _other_files(assignment, left_out, imports)


def tasks_by_file(assignment: Assignment) -> dict[str, list[Task]]:
    """The tasks in each file of the starter."""
    suffix = assignment.single_solution_file.suffix if assignment.single_solution_file else ".py"
    unnamed = f"starter{suffix}"  # The file for the tasks that name none.
    tasks = defaultdict(list)
    for task in assignment.tasks:
        tasks[task.file or unnamed].append(task)
    return dict(tasks) or {unnamed: []}


def all_data_files(assignment: Assignment) -> dict[str, Path]:
    """The files that any task's `data` lets students read, by their paths within the folder."""
    files: dict[str, Path] = {}
    for task in assignment.tasks:
        files |= data_files(Path(task.lab_folder), task.data)
    return files


def _other_files(assignment: Assignment, left_out: set[str], imports: str) -> dict[str, Notebook]:
    """The solution's files that hold no task, with blanks. Empty if no file has markers."""
    if not any(map(has_markers, assignment.solution_files.values())):
        return {}
    files = {}
    for name, path in assignment.solution_files.items():
        if name in left_out or path == assignment.single_solution_file:
            continue
        if has_markers(path):
            # An assignment of just this file, with no tasks, gets its answers blanked and no stubs.
            without_tasks = replace(
                assignment, tasks=(), single_solution_file=path, hand_marked_tasks=()
            )
            files[name] = starter_notebook(without_tasks, [imports])
        else:
            files[name] = read_notebook(name, path.read_bytes())
    return files


def _withheld_files(assignment: Assignment) -> set[str]:
    """The files that students must not get as they are, since grading uses them.

    Those are each file with a task's solution, and the modules that only its grading code imports.
    """
    teachers_files = {task.teachers_file for task in assignment.tasks}
    files = set()
    modules: set[str] = set()  # The dotted names that the grading code imports.
    for teachers_file in teachers_files:
        if not Path(teachers_file).is_file():  # The task is built in.
            continue
        files.add(Path(teachers_file))
        tasks = [task for task in assignment.tasks if task.teachers_file == teachers_file]
        # `take_needed_by` gives the statements that a name depends on, and gives each only once.
        # So once the solutions have taken theirs, it gives only what the solutions do not need.
        statements = parsed(Path(teachers_file)).statements
        for task in tasks:
            statements.take_needed_by(task.solved_by)
        for name in names_used_only_in_grading(tasks):
            for statement in statements.take_needed_by(name):
                modules.update(module for module, _ in imports_in(statement))
    stems = {module.rpartition(".")[2] for module in modules}
    return {
        name
        for name, path in assignment.solution_files.items()
        if path in files or PurePosixPath(name).stem in stems
    }
