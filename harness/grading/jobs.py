"""The grading jobs that run in worker processes: marking a submission, and preparing handouts.

The workers are trusted, and fork a sandbox for each task. The fork server imports this module, and
sandboxes inherit what it has loaded, so it must never import a solution at its top.
"""

import re
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from gnncheck.grading.assignment import Assignment, Task
from gnncheck.grading.authoring.handout import code_of, starter_notebook
from gnncheck.grading.authoring.practice import on_other_cases, record_assignment
from gnncheck.grading.authoring.starter import starter_cells
from gnncheck.grading.authoring.verifying import earns_marks, verify_solution, warn_teacher
from gnncheck.grading.key.loading import blaming, load_key
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.running.sandbox import Sandbox, open_sandboxes
from gnncheck.grading.scoring.doubts import LOOK
from gnncheck.grading.scoring.marking import mark
from gnncheck.loading.notebooks import NEEDS_IPYTHON, Files, ParsedCode
from gnncheck.reference.errors import InputError
from gnncheck.runner import report_progress
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.policy import Policy

NEEDS_MORE = f"It needs a package, a file or a GPU that it does not get here. {LOOK}"
#: Feedback that matches this may come from the sandbox's limits, and not from a mistake.
_MISSING = re.compile(r"(Import|ModuleNotFound|Permission|FileNotFound|URL)Error|CUDA|NVIDIA")


def mark_submission(
    assignment: Assignment, policy: Policy, name: str, files: Files
) -> StudentMarks:
    """One student's marks. A protection is reported to hold only if it did for every task."""
    result = StudentMarks(name, [])
    with open_sandboxes(policy, len(assignment.tasks)) as sandboxes:
        assignment.require_same_files()
        for task, sandbox in zip(assignment.tasks, sandboxes, strict=True):
            report_progress(task.name)
            for protection, holds in sandbox.protections().items():
                held_so_far = result.protections.get(protection, holds)
                result.protections[protection] = held_so_far and holds
            marked = _mark_task(task, assignment.seed, sandbox, files)
            if marked.score < marked.max_score and _MISSING.search(marked.feedback):
                marked.review.append(NEEDS_MORE)
            result.tasks.append(marked)
            sandbox.close()
    return result


def _mark_task(task: Task, seed: int, sandbox: Sandbox, files: Files) -> Mark:
    try:
        notes = sandbox.load(files, task.defines, task.compare)
    except Stopped as reason:
        if str(reason) == NEEDS_IPYTHON and find_spec("IPython") is None:
            raise InputError(NEEDS_IPYTHON) from None  # That is no fault of the student's.
        return Mark(task.name, 0, task.points, f"No marks: {reason}.")
    key = load_key(task, seed)
    try:
        marked = mark(key, sandbox)
    except Exception as error:  # One strange submission must not stop the class.
        why = f"gnncheck could not mark it ({type(error).__name__}: {error})."
        return Mark(task.name, 0, task.points, "No marks yet.", review=[why])
    marked.review += notes
    return marked


def verify(assignment: Assignment, warn: bool = True) -> list[str]:
    """Check that the solution gets full marks and the starter none. Gives the starter's cells."""
    assignment.require_same_files()
    keys = [load_key(task, assignment.seed) for task in assignment.tasks]
    cells = starter_cells(assignment.title, [(key.task, key.signature) for key in keys])
    stubs = ParsedCode("starter.py", ["\n\n".join(cells)])
    for key in keys:
        report_progress(key.task.name)
        with blaming(key.task):
            verify_solution(key)
            if warn:
                warn_teacher(key)
            if earns_marks(key, stubs.define(key.task.defines)):
                raise InputError("the starter file earns marks")
    return cells


def starter(assignment: Assignment) -> dict[str, Any]:
    """The starter as a notebook, once it is known to earn no marks."""
    notebook = starter_notebook(assignment, verify(assignment))
    program = ParsedCode("starter.ipynb", code_of(notebook))
    for task in assignment.tasks:
        report_progress(task.name)
        try:
            definition = program.define(task.defines)
        except InputError:  # A gap in the body of a class keeps it from being defined.
            continue
        key = load_key(task, assignment.seed)
        with blaming(task):
            if earns_marks(key, definition):
                raise InputError(
                    f"the starter would earn marks. Put more of {task.defines} between "
                    "### BEGIN SOLUTION and ### END SOLUTION"
                )
    return notebook


def practice_file(assignment: Assignment, warn: bool = True) -> dict[str, Any]:
    """The assignment on other cases, with answers in place of the teacher's code."""
    practice = on_other_cases(assignment)
    verify(practice, warn)
    return record_assignment(practice)


def practice_where_possible(assignment: Assignment) -> tuple[dict[str, Any], dict[str, str]]:
    """A practice file with each task that can be recorded, and why each other task cannot be."""
    whole = practice_file(replace(assignment, tasks=()))  # Only the header, so far.
    refusals = {}
    for task in assignment.tasks:
        try:
            # The job `starter` has given the warnings.
            part = practice_file(replace(assignment, tasks=(task,)), warn=False)
        except InputError as error:
            refusals[task.name] = str(error)
            continue
        whole["tasks"] += part["tasks"]
        whole["recordings"] |= part["recordings"]
    return whole, refusals
