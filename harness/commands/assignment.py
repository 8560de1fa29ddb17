"""``gnncheck assignment``: starts an assignment, and writes the files that a teacher hands out.

The *starter* is what students start from: the teacher's solution without its answers. A *lab* is an
assignment of several files. A *practice file* holds the solution's answers to some cases, so that
students can check their work without seeing the solution's code.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import App

from gnncheck.files import require_writable, write_file
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

if TYPE_CHECKING:
    from gnncheck.grading.assignment.tasks import Assignment

assignment = App(name="assignment", help="Set an assignment, and make the files that go with it.")


@assignment.command
def new(folder: Path, /) -> Exit:
    """Start an assignment from a working example.

    Args:
        folder: Where to write assignment.toml and solution.py.
    """
    from gnncheck.grading.authoring.bundle import TEMPLATES

    templates = {
        folder / "assignment.toml": "assignment.toml",
        folder / "solution.py": "solution.py.jinja",
    }
    _require_new(*templates)
    for path, template in templates.items():
        write_file(path, (TEMPLATES / template).read_bytes())
    return _wrote(*templates)


@assignment.command
def starter(assignment: str, file: Path, /) -> Exit:
    """Write what students start from: your notebook or your lab without its answers.

    Args:
        assignment: `lectures`, or an assignment's TOML file or folder.
        file: A new .py or .ipynb file, or a new folder for a lab of several files. A notebook gets
            check cells, and a practice file beside it.
    """
    from gnncheck.grading.assignment.loading import load_assignment

    if file.suffix not in (".py", ".ipynb", ""):
        raise InputError(f"{file} must end in .py or .ipynb, or be a folder's name with no dot")
    _require_new(file)
    chosen = load_assignment(assignment)
    if not file.suffix:
        return _write_lab(_rehearsed(chosen, file), file)
    solution_is_a_folder = bool(chosen.solution_files) and chosen.single_solution_file is None
    if solution_is_a_folder or len({task.file for task in chosen.tasks if task.file}) > 1:
        raise InputError(f"this lab has several files, so give a folder: {file.with_suffix('')}")
    chosen = _rehearsed(chosen, file)
    notebook = _run_job("starter", chosen)
    return _wrote(*_write_starter(chosen, notebook, file))


@assignment.command
def practice(assignment: str, file: Path, /) -> Exit:
    """Write a file with which students run the checks, without seeing the solution.

    Args:
        assignment: An assignment's TOML file or folder.
        file: A .json file, which `gnncheck grade` takes in place of the assignment.
    """
    from gnncheck.grading.assignment.loading import load_assignment

    if file.suffix != ".json":
        raise InputError(f"{file} must end in .json")
    chosen = _rehearsed(load_assignment(assignment), file)
    write_file(file, json.dumps(_run_job("practice_file", chosen)))
    return _wrote(file)


@assignment.command
def gradescope(assignment: str, file: Path, /) -> Exit:
    """Write an autograder zip for Gradescope.

    Args:
        assignment: `lectures`, or an assignment's TOML file or folder.
        file: The zip to write. It holds the solution.
    """
    from gnncheck.grading.assignment.loading import load_assignment
    from gnncheck.grading.authoring.bundle import MEGABYTES, gradescope_zip, require_packable

    chosen = load_assignment(assignment)
    require_packable(chosen)
    chosen = _rehearsed(chosen, file, MEGABYTES)
    write_file(file, gradescope_zip(chosen))
    for task in chosen.tasks:
        if task.megabytes != MEGABYTES:
            print(f"{task.name} gets {task.megabytes} MB, so raise Gradescope's limit on memory")
    return _wrote(file)


def _write_lab(chosen: "Assignment", folder: Path) -> Exit:
    """Write a starter of several files, with a copy of each file that a task's `data` lists."""
    from gnncheck.grading.authoring.lab_starter import all_data_files, tasks_by_file

    notebooks = _run_job("starter_of_lab", chosen)
    data_files = all_data_files(chosen)
    tasks = tasks_by_file(chosen)
    written = []
    for name, notebook in notebooks.items():
        if name not in data_files:
            part = replace(chosen, tasks=tuple(tasks.get(name, ())))
            written += _write_starter(part, notebook, folder / name)
    for name, path in data_files.items():
        write_file(folder / name, path.read_bytes())
    for name, path in chosen.solution_files.items():
        if name not in notebooks and name not in data_files and path != chosen.single_solution_file:
            print(f"left out {name}. To hand it out as it is, list it in a task's `data`")
    if data_files:
        print(f"copied what `data` lists into {folder}")
    return _wrote(*written)


def _write_starter(chosen: "Assignment", notebook: dict[str, Any], file: Path) -> list[Path]:
    """Write one file of a starter, and the practice file for its check cells. Gives their paths."""
    from gnncheck.grading.assignment.tasks import BUILT_IN
    from gnncheck.grading.authoring.handout import as_notebook_file, as_script, with_checks

    if file.suffix == ".py":
        write_file(file, as_script(notebook))
        return [file]
    is_built_in = not chosen.file_digests  # The built-in assignment has no files of a teacher's.
    if is_built_in or not chosen.tasks:  # Then no check needs a practice file.
        write_file(file, as_notebook_file(with_checks(notebook, chosen.tasks, BUILT_IN)))
        return [file]
    practice_file = file.with_suffix(".practice.json")
    _require_free(chosen, practice_file)
    recorded, refusals = _run_job("practice_where_possible", chosen)
    for why in refusals.values():
        print(f"no check cell for {why}")
    checked = [task for task in chosen.tasks if task.name not in refusals]
    write_file(practice_file, json.dumps(recorded))
    write_file(file, as_notebook_file(with_checks(notebook, checked, practice_file.name)))
    return [file, practice_file]


def _rehearsed(
    chosen: "Assignment", destination: Path, megabytes: int | None = None
) -> "Assignment":
    """The assignment with its limits, once its solution has got full marks and its starter none.

    That may be slow, so this first checks that ``destination`` can safely be written.
    ``megabytes`` is each task's memory limit, unless its solution needs more.
    """
    from gnncheck.grading.classroom import make_runner, run_job
    from gnncheck.sandbox.homes import scratch_folder
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    _require_free(chosen, destination)
    with scratch_folder() as scratch:
        # Only the teacher's own code is run, so it may run where it cannot be confined.
        policy = Policy(
            secrets=tuple(chosen.file_digests), trust=True, forks=can_fork(), scratch=scratch
        )
        policy = policy.with_limits(seconds=None, megabytes=megabytes)
        rehearsed: Assignment = run_job(make_runner(policy), "rehearse", chosen, policy)
    return rehearsed


def _run_job(job: str, chosen: "Assignment") -> Any:
    """Run the named function of ``grading/jobs.py`` on the assignment, and return its result."""
    from gnncheck.grading.classroom import make_runner, run_job
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    return run_job(make_runner(Policy(forks=can_fork())), job, chosen)


def _require_free(chosen: "Assignment", destination: Path) -> None:
    """Raise InputError if the path cannot be written, or is one of the assignment's own files."""
    require_writable(destination)
    if destination.resolve() in [*chosen.file_digests, *chosen.data_digests]:
        raise InputError(f"{destination} is part of the assignment, and would be overwritten")


def _require_new(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already, and may hold somebody's work")


def _wrote(*paths: Path) -> Exit:
    print(f"wrote {' and '.join(map(str, paths))}")
    return Exit.OK
