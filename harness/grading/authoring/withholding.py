"""Finds the teacher's files that students must not get as they are, since grading uses them.

Each task has a ``teachers_file``, such as solution.py. That file holds the task's solution and its
*grading code*: its cases, its known mistakes, and a function that judges answers. If only the
grading code has ``import secret_cases``, then secret_cases.py must be withheld too.
"""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gnncheck.grading.assignment.tasks import Assignment, Task
from gnncheck.grading.authoring.handout import names_used_only_in_grading
from gnncheck.grading.lab import imports_in, parsed


def files_used_in_grading(assignment: Assignment) -> set[str]:
    """The names of those files. ``assignment.solution_files`` has each file's path by its name."""
    paths = set()
    module_names: set[str] = set()
    for teachers_file in {task.teachers_file for task in assignment.tasks}:
        path = Path(teachers_file)
        if not path.is_file():  # The task is built into gnncheck.
            continue
        paths.add(path)
        tasks = [task for task in assignment.tasks if task.teachers_file == teachers_file]
        module_names |= _imported_only_for_grading(path, tasks)
    return {
        name
        for name, path in assignment.solution_files.items()
        if path in paths or PurePosixPath(name).stem in module_names
    }


def _imported_only_for_grading(path: Path, tasks: Sequence[Task]) -> set[str]:
    """The modules that this file's grading code imports, as "cases" for ``import hw.cases``."""
    # `take_needed_by` gives the statements that a name depends on, and gives each only once. So
    # once the solutions have taken theirs, it gives only what the solutions do not need.
    statements = parsed(path).statements
    for task in tasks:
        statements.take_needed_by(task.solved_by)
    modules: set[str] = set()
    for name in names_used_only_in_grading(tasks):
        for statement in statements.take_needed_by(name):
            modules.update(module for module, _ in imports_in(statement))
    return {module.rpartition(".")[2] for module in modules}
