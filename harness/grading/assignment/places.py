"""Works out where the teacher's code and a task's data are, and fills those paths into the task.

The *lab folder* is the folder whose layout students get. A task's `file` and `data` are paths
within it. The assignment's `solution` key names either one file or a folder. For a TOML file in the
folder hw, that gives:

    `solution`           "solution.py"    "solution"                    Holds
    task.lab_folder      hw               hw/solution                   the data files
    task.code_folder     hw               hw/solution                   the teacher's code
    task.source          hw/solution.py   hw/solution/part1/models.py   the task's solution
    task.teachers_file   hw/solution.py   hw/solution/part1/models.py   its cases and mistakes
    task.works_in        ""               "part1"                       (the working directory)

The two folders differ only for a solution such as "src/solution.py", whose code folder is hw/src.
The two files differ only for a *built-in* task, whose solution is part of gnncheck.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gnncheck.grading.assignment.tasks import Task, file_digest
from gnncheck.grading.code_digests import function_digests
from gnncheck.grading.lab import data_files, file_that_defines, parsed, require_inside_the_lab
from gnncheck.reference.errors import InputError


def solution_path(toml: Path, name: str) -> Path:
    """The file or folder that the `solution` key names."""
    solution = (toml.parent / name).resolve()
    if not solution.exists():
        raise InputError(f"{toml}: the solution {solution} does not exist")
    if solution in toml.resolve().parents:
        raise InputError(f"{toml}: give the solution a folder of its own, such as 'solution'")
    return solution


def with_paths(
    task: Task, toml: Path, solution: Path | None, solution_files: Mapping[str, Path]
) -> Task:
    """The task with the paths of its code filled in. Raises InputError if a path is invalid.

    Args:
        toml: the assignment's file.
        solution: the solution's file or folder, or None if the assignment has no `solution`.
        solution_files: the solution's files of code, by their paths within the lab folder.
    """
    task = replace(task, lab_folder=str(toml.parent), code_files=tuple(solution_files))
    if task.file is not None:
        require_inside_the_lab("file", task.file)
        task = replace(task, file=PurePosixPath(task.file).as_posix())
        if not str(task.file).endswith((".py", ".ipynb")):
            raise InputError(f"`file` must end in .py or .ipynb, got {task.file!r}")
    if solution is not None and solution.is_dir():
        task = _with_paths_in_folder(task, solution, solution_files)
    elif solution is not None:
        task = replace(task, code_folder=str(solution.parent))
    for name in task.data:
        require_inside_the_lab("data", name)
        if not Path(task.lab_folder, name).exists():
            raise InputError(f"the data {Path(task.lab_folder, name)} does not exist")
    if toml in data_files(Path(task.lab_folder), task.data).values():
        raise InputError(f"`data` would show students {toml.name}")
    return task


def _with_paths_in_folder(task: Task, folder: Path, solution_files: Mapping[str, Path]) -> Task:
    """The task with its paths, where the solution is a folder of several files."""
    task = replace(task, lab_folder=str(folder), code_folder=str(folder))
    name = _name_defined_by_the_teacher(task)
    if name is None:
        return task

    # All the code that a task names must be in one file, so any one name finds that file.
    file = file_that_defines(name, task.file, solution_files)
    path = str(solution_files[file])
    task = replace(task, teachers_file=path, works_in=PurePosixPath(file).parent.as_posix())
    if task.is_built_in:
        return task
    return replace(task, source=path, file=file)


def _name_defined_by_the_teacher(task: Task) -> str | None:
    """A name that the task takes from the teacher's code, or None if it takes none."""
    if not task.is_built_in:
        return task.solved_by
    # The solution is part of gnncheck. But the teacher may have written the calls to try, further
    # solutions, or a function that judges answers.
    if task.cases:
        return task.cases
    if task.also:
        return task.also[0]
    if task.has_own_compare:
        return task.compare
    return None


def data_digests(tasks: Sequence[Task]) -> dict[Path, str]:
    """A digest of each file that `data` lets students read. No such file may hold a solution."""
    paths = {
        path for task in tasks for path in data_files(Path(task.lab_folder), task.data).values()
    }
    for task in tasks:
        for secret in (task.source, task.teachers_file):
            if secret and Path(secret).resolve() in paths:
                raise InputError(f"`data` would show students the solution {secret}")
    return {path: file_digest(path) for path in sorted(paths)}


def with_handout_digests(task: Task, toml: Path) -> Task:
    """The task with a digest of each function in its `handout`, which is the starter code.

    Marking uses the digests to recognise work that a student has not changed.
    """
    if task.handout is None:
        return task
    path = toml.parent / task.handout
    if not path.is_file():
        raise InputError(f"{toml}, task {task.name}: the handout {path} does not exist")
    statements = parsed(path).statements
    digests = function_digests(statements.take_needed_by(task.defines))
    if not digests:
        raise InputError(f"{toml}, task {task.name}: {path} does not define {task.defines}")
    return replace(task, handed_out=tuple(sorted(digests)))
