"""What runs in the runner's processes. These are trusted, and fork a sandbox for each task.

The fork server imports this module, so it must never import a solution at its top.
"""

import re
from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

from gnncheck.grading.assignment import (
    FORMAT,
    FROM_LECTURES,
    FROM_REFERENCE,
    Assignment,
    Task,
)
from gnncheck.grading.authoring.handout import code_of, starter_notebook
from gnncheck.grading.authoring.practice import record
from gnncheck.grading.authoring.solutions import blaming, fresh_program, load_key
from gnncheck.grading.authoring.starter import starter_cells
from gnncheck.grading.authoring.verifying import verify_solution, warn_teacher
from gnncheck.grading.records.marks import Mark, Result
from gnncheck.grading.running.host import Host
from gnncheck.grading.running.sandbox import Sandbox, open_sandboxes
from gnncheck.grading.scoring.marking import mark
from gnncheck.loading.notebooks import NEEDS_IPYTHON, Files, Program
from gnncheck.reference.errors import InputError
from gnncheck.runner import report_progress
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.policy import Policy

NEEDS_MORE = (
    "It needs a package, a file or a GPU that it does not get here. A teacher should look at it."
)
_MISSING = re.compile(r"(Import|ModuleNotFound|Permission|FileNotFound|URL)Error|CUDA|NVIDIA")


def mark_submission(assignment: Assignment, policy: Policy, name: str, files: Files) -> Result:
    result = Result(name, [])
    with open_sandboxes(policy, len(assignment.tasks)) as sandboxes:
        assignment.require_same_files()
        for task, sandbox in zip(assignment.tasks, sandboxes, strict=True):
            report_progress(task.name)
            held = sandbox.protections()
            result.protections = {k: result.protections.get(k, v) and v for k, v in held.items()}
            result.tasks.append(marked := _mark_task(task, assignment.seed, sandbox, files))
            if marked.score < marked.max_score and _MISSING.search(marked.feedback):
                marked.review.append(NEEDS_MORE)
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
        result = mark(key, sandbox)
    except Exception as error:  # One strange submission must not stop the class.
        why = f"gnncheck could not mark it ({type(error).__name__}: {error})."
        return Mark(task.name, 0, task.points, "No marks yet.", review=[why])
    result.review += notes
    return result


def verify(assignment: Assignment, warn: bool = True) -> list[str]:
    """Check that the solution gets full marks and the starter none. Gives the starter's cells."""
    assignment.require_same_files()
    keys = [load_key(task, assignment.seed) for task in assignment.tasks]
    cells = starter_cells(assignment.title, [(key.task, key.signature) for key in keys])
    stubs = Program("starter.py", ["\n\n".join(cells)])
    for key in keys:
        report_progress(key.task.name)
        with blaming(key.task):
            verify_solution(key)
            if warn:
                warn_teacher(key)
            if mark(key, Host(stubs.define(key.task.defines), key.task.compare)).score:
                raise InputError("the starter file earns marks")
    return cells


def starter(assignment: Assignment) -> dict[str, Any]:
    """The starter as a notebook, once it is known to earn no marks."""
    notebook = starter_notebook(assignment, verify(assignment))
    program = Program("starter.ipynb", code_of(notebook))
    for task in assignment.tasks:
        report_progress(task.name)
        try:
            definition = program.define(task.defines)
        except InputError:  # A gap in the body of a class keeps it from being defined.
            continue
        with blaming(task):
            if mark(load_key(task, assignment.seed), Host(definition, task.compare)).score:
                raise InputError(
                    f"the starter would earn marks. Put more of {task.defines} between "
                    "### BEGIN SOLUTION and ### END SOLUTION"
                )
    return notebook


def practice_file(assignment: Assignment, warn: bool = True) -> dict[str, Any]:
    """The assignment on other cases, with answers in place of the teacher's code."""
    assignment = replace(assignment, seed=abs(assignment.seed) + 1)
    verify(assignment, warn)
    tasks, recordings = [], {}
    for task in assignment.tasks:
        stored = {name: value for name, value in asdict(task).items() if name != "helpers"}
        is_built_in = task.source in (FROM_LECTURES, FROM_REFERENCE)
        if not is_built_in or task.cases or task.also or task.has_own_compare:
            del stored["source"], stored["fixed"]
            key = load_key(task, assignment.seed)
            with blaming(task):
                recordings[task.name] = record(key, fresh_program(task.helpers))
        tasks.append(stored)
    header = {"format": FORMAT, "title": assignment.title, "seed": assignment.seed}
    return {**header, "tasks": tasks, "recordings": recordings}


def practice_where_possible(assignment: Assignment) -> tuple[dict[str, Any], dict[str, str]]:
    """A practice file of the tasks that one can hold, and for each of the others, why not."""
    whole, refusals = practice_file(replace(assignment, tasks=())), {}
    for task in assignment.tasks:
        try:
            part = practice_file(replace(assignment, tasks=(task,)), warn=False)  # `starter` has.
        except InputError as error:
            refusals[task.name] = str(error)
            continue
        whole["tasks"] += part["tasks"]
        whole["recordings"] |= part["recordings"]
    return whole, refusals
