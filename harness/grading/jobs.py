"""The grading jobs that run in worker processes: marking a submission, and preparing handouts.

A worker is trusted with the solution. Students' code runs in *sandboxes*, which are forked from a
process that has imported this module. So this module must never import a solution at its top.

The *starter* is the file that students start from. With a *practice file* they check their work
against recorded answers. A task's *key* holds its cases and the solution's answers. A *lab* is an
assignment of several files, whose starter is a folder.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.authoring.handout import code_of, starter_notebook
from gnncheck.grading.authoring.lab_starter import starter_files
from gnncheck.grading.authoring.practice import on_other_cases, record_assignment
from gnncheck.grading.authoring.rehearsal import rehearsed, starter_earns_marks
from gnncheck.grading.authoring.starter import starter_cells
from gnncheck.grading.authoring.verifying import earns_marks, verify_solution, warn_teacher
from gnncheck.grading.handing_in import open_grader
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.loading import errors_attributed_to, load_key
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.grading.running.sandbox import get_or_start_forker
from gnncheck.loading.notebooks import Files, ParsedCode
from gnncheck.reference.errors import InputError
from gnncheck.runner import report_progress
from gnncheck.sandbox.errors import MachineFault
from gnncheck.sandbox.policy import Policy


def set_up() -> None:
    """Start the *forker*, a copy of this process from which all its sandboxes will be forked.

    This must come before a solution is loaded, or the forker and its sandboxes would inherit it.
    """
    get_or_start_forker()


def mark_submission(
    assignment: Assignment, policy: Policy, name: str, files: Files
) -> StudentMarks:
    """One student's marks, and the names of the sandbox's protections that were in force."""
    marks = []
    try:
        with open_grader(assignment, policy) as grader:
            for task in assignment.tasks:
                report_progress(task.name)
                marks.append(grader.mark(task, files))
    except MachineFault as fault:
        return StudentMarks.not_run(name, assignment, str(fault))
    finally:
        if policy.forks and get_or_start_forker().is_lost:
            # The forker has died. This worker now holds solutions, and must not start another. So
            # it exits, and the next student gets a new worker.
            sys.exit(1)
    return StudentMarks(name, marks, protections=grader.protections)


def rehearse(assignment: Assignment, policy: Policy) -> Assignment:
    """Verify the assignment, and mark its solution and starter in sandboxes, as a student's work.

    Returns the assignment with each task's limits on time and memory.
    """
    try:
        with open_grader(assignment, policy) as grader:
            notebooks = starter_files(assignment, verify(assignment))
            files = {name: code_of(notebook) for name, notebook in notebooks.items()}
            tasks = [rehearsed(task, files, grader, policy) for task in assignment.tasks]
    except MachineFault as fault:
        raise InputError(f"the assignment could not be rehearsed: {fault}") from None
    cells = [cell["source"] for notebook in notebooks.values() for cell in notebook["cells"]]
    return replace(assignment, tasks=tuple(tasks), starter_cells=tuple(cells))


def verify(assignment: Assignment, warn: bool = True) -> list[str]:
    """Check that the solution gets full marks and the starter none. Gives the starter's cells."""
    assignment.require_same_files()
    keys = _keys(assignment)
    cells = _stubs(assignment.title, keys)
    imports, *stubs = cells
    for key, stub in zip(keys, stubs, strict=True):
        report_progress(key.task.name)
        with errors_attributed_to(key.task):
            verify_solution(key)
            if warn:
                warn_teacher(key)
            if earns_marks(key, ParsedCode("starter.py", [imports, stub]).define(key.task.defines)):
                raise InputError("the starter file earns marks")
    return cells


def starter(assignment: Assignment) -> dict[str, Any]:
    """A starter of one file, as a notebook. Raises InputError if it would earn marks."""
    notebook = starter_notebook(assignment, _stubs(assignment.title, _keys(assignment)))
    program = ParsedCode("starter.ipynb", code_of(notebook))
    for task in assignment.tasks:
        report_progress(task.name)
        try:
            definition = program.define(task.defines)
        except InputError:
            # A blank for the student raises NotImplementedError. Directly in a class's body, that
            # keeps the class from being defined, so it cannot earn marks.
            continue
        key = load_key(task, assignment.seed)
        with errors_attributed_to(task):
            if earns_marks(key, definition):
                raise starter_earns_marks(task)
    return notebook


def starter_of_lab(assignment: Assignment) -> dict[str, dict[str, Any]]:
    """A starter of several files: each file as a notebook, by its path within the folder.

    These files may import one another, so they are run only in a sandbox. ``rehearse`` does that,
    and checks there that they earn no marks.
    """
    return starter_files(assignment, _stubs(assignment.title, _keys(assignment)))


def _keys(assignment: Assignment) -> list[Key]:
    return [load_key(task, assignment.seed) for task in assignment.tasks]


def _stubs(title: str, keys: Sequence[Key]) -> list[str]:
    """The imports, and then an empty definition of each task."""
    return starter_cells(title, [(key.task, key.signature) for key in keys])


def practice_file(assignment: Assignment) -> dict[str, Any]:
    """The assignment on other cases, with answers in place of the teacher's code."""
    practice = on_other_cases(assignment)
    verify(practice, warn=False)  # The rehearsal has given the warnings.
    return record_assignment(practice)


def practice_where_possible(assignment: Assignment) -> tuple[dict[str, Any], dict[str, str]]:
    """A practice file with each task that can be recorded, and why each other task cannot be."""
    whole = practice_file(replace(assignment, tasks=()))  # Only the header, so far.
    refusals = {}
    for task in assignment.tasks:
        try:
            part = practice_file(replace(assignment, tasks=(task,)))
        except InputError as error:
            refusals[task.name] = str(error)
            continue
        whole["tasks"] += part["tasks"]
        whole["recordings"] |= part["recordings"]
    return whole, refusals
