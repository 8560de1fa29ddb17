"""``gnncheck assignment``: starts an assignment, and writes the files that a teacher hands out."""

import json
from pathlib import Path
from typing import Any

from cyclopts import App

from gnncheck.files import require_writable, write_file
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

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
    """Write the file that students start from: your notebook without its answers.

    Args:
        assignment: `lectures`, or an assignment's TOML file or folder.
        file: A new .py or .ipynb file. A notebook gets check cells, and a practice file beside it.
    """
    from gnncheck.grading.assignment import BUILT_IN, load_assignment
    from gnncheck.grading.authoring.handout import as_notebook_file, as_script, with_checks

    if file.suffix not in (".py", ".ipynb"):
        raise InputError(f"{file} must end in .py or .ipynb")
    _require_new(file)
    notebook = _run_job("starter", assignment, file)
    if file.suffix == ".py":
        write_file(file, as_script(notebook))
        return _wrote(file)
    tasks = load_assignment(assignment).tasks
    if assignment == BUILT_IN or not tasks:  # Then no check needs a practice file.
        write_file(file, as_notebook_file(with_checks(notebook, tasks, BUILT_IN)))
        return _wrote(file)
    practice_file = file.with_suffix(".practice.json")
    recorded, refusals = _run_job("practice_where_possible", assignment, practice_file)
    for why in refusals.values():
        print(f"no check cell for {why}")
    checked = [task for task in tasks if task.name not in refusals]
    write_file(practice_file, json.dumps(recorded))
    write_file(file, as_notebook_file(with_checks(notebook, checked, practice_file.name)))
    return _wrote(file, practice_file)


@assignment.command
def practice(assignment: str, file: Path, /) -> Exit:
    """Write a file with which students run the checks, without seeing the solution.

    Args:
        assignment: An assignment's TOML file or folder.
        file: A .json file, which `gnncheck grade` takes in place of the assignment.
    """
    if file.suffix != ".json":
        raise InputError(f"{file} must end in .json")
    write_file(file, json.dumps(_run_job("practice_file", assignment, file)))
    return _wrote(file)


@assignment.command
def gradescope(assignment: str, file: Path, /) -> Exit:
    """Write an autograder zip for Gradescope.

    Args:
        assignment: `lectures`, or an assignment's TOML file or folder.
        file: The zip to write. It holds the solution.
    """
    from gnncheck.grading.assignment import load_assignment
    from gnncheck.grading.authoring.bundle import gradescope_zip

    packed = gradescope_zip(load_assignment(assignment))
    _run_job("verify", assignment, file)  # The solution must get full marks, and the starter none.
    write_file(file, packed)
    return _wrote(file)


def _run_job(job: str, name: str, destination: Path) -> Any:
    """Run the named function of ``grading/jobs.py`` on the assignment, and return its result.

    That may be slow, so this first checks that ``destination`` can safely be written.
    """
    from gnncheck.grading.assignment import load_assignment
    from gnncheck.grading.classroom import make_runner, run_job
    from gnncheck.sandbox.linux import can_fork
    from gnncheck.sandbox.policy import Policy

    chosen = load_assignment(name)
    require_writable(destination)
    if destination.resolve() in chosen.files:
        raise InputError(f"{destination} is part of the assignment, and would be overwritten")
    return run_job(make_runner(Policy(forks=can_fork())), job, chosen)


def _require_new(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already, and may hold somebody's work")


def _wrote(*paths: Path) -> Exit:
    print(f"wrote {' and '.join(map(str, paths))}")
    return Exit.OK
