"""Makes the *starter*, which students start from, for an assignment of several files.

The teacher's solution is a folder, or a single file with the modules that it imports. All of its
files are in ``assignment.solution_files``, each under its *name*, which is its path within the
folder. The starter has the same layout, and ``task.file`` names the file in which a task is set.

A teacher's file may have *markers* around its answers, such as ``### BEGIN SOLUTION``. It may also
hold *grading code*: a task's cases, its known mistakes, and a function that judges answers. The
starter has blanks for the answers, and no grading code. For a file without markers, students get
only *stubs*, which are empty definitions of the tasks.

The teacher's other files, such as utils.py, are handed out only if some file has markers. Markers
show that everything outside them is meant for students to see.

Every file is held as a notebook here, even a script.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment, HandTask, Task
from gnncheck.grading.authoring.handout import has_markers, starter_notebook
from gnncheck.grading.authoring.withholding import files_used_in_grading
from gnncheck.grading.lab import data_files
from gnncheck.loading.notebooks import read_notebook

Notebook = dict[str, Any]


def starter_files(assignment: Assignment, stubs: Sequence[str]) -> dict[str, Notebook]:
    """Each file of the starter, by its name.

    ``stubs`` are the imports, and then an empty definition of each task.
    """
    imports, *definitions = stubs
    stub_of = {task.name: stub for task, stub in zip(assignment.tasks, definitions, strict=True)}
    single_file = assignment.single_solution_file  # None if the solution is a folder.

    files: dict[str, Notebook] = {}
    for name, own_tasks in tasks_by_file(assignment).items():
        source = single_file or assignment.solution_files.get(name)
        # Grading code is removed only for the tasks that are listed. A single marked file holds
        # that code for all the tasks, so all are listed for each starter file that is made from it.
        source_has_all_tasks = single_file is not None and has_markers(single_file)
        tasks = assignment.tasks if source_has_all_tasks else tuple(own_tasks)
        # The tasks that the teacher marks by hand belong to no file, and go into the first.
        by_hand = () if files else assignment.hand_marked_tasks
        its_stubs = [imports, *(stub_of[task.name] for task in tasks)]
        files[name] = _starter_file(assignment, source, tasks, by_hand, its_stubs)

    left_out = files.keys() | files_used_in_grading(assignment)
    return files | _other_files(assignment, left_out, imports)


def _starter_file(
    assignment: Assignment,
    source: Path | None,
    tasks: tuple[Task, ...],
    by_hand: tuple[HandTask, ...],
    stubs: Sequence[str],
) -> Notebook:
    """One file of the starter, made from the teacher's file ``source``, or else from the stubs."""
    # `starter_notebook` takes an assignment of one file, so present this file as one.
    of_one_file = replace(
        assignment, single_solution_file=source, tasks=tasks, hand_marked_tasks=by_hand
    )
    return starter_notebook(of_one_file, stubs)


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
            files[name] = _starter_file(assignment, path, tasks=(), by_hand=(), stubs=[imports])
        else:
            files[name] = read_notebook(name, path.read_bytes())
    return files
