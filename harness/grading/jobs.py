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
    is_practice,
)
from gnncheck.grading.feedback import as_code
from gnncheck.grading.handout import code_of, starter_notebook
from gnncheck.grading.host import Host, Stopped
from gnncheck.grading.key import Key, agree
from gnncheck.grading.marking import mark
from gnncheck.grading.marks import Mark, Result
from gnncheck.grading.practice import record
from gnncheck.grading.sandbox import Sandbox, open_sandboxes
from gnncheck.grading.solutions import blaming, find_solution, host_of, load_key
from gnncheck.grading.starter import starter_cells
from gnncheck.loading.notebooks import NEEDS_IPYTHON, Files, Program
from gnncheck.reference.errors import InputError
from gnncheck.runner import report_progress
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


def verify(assignment: Assignment) -> list[str]:
    """Check that the solution gets full marks and the starter none. Gives the starter's cells."""
    assignment.require_same_files()
    keys = [load_key(task, assignment.seed) for task in assignment.tasks]
    cells = starter_cells(assignment.title, [(key.task, key.signature) for key in keys])
    stubs = Program("starter.py", ["\n\n".join(cells)])
    for key in keys:
        report_progress(key.task.name)
        with blaming(key.task):
            _verify_solution(key)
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


def _verify_solution(key: Key) -> None:
    task, answers = key.task, [key.expected(case) for case in key.cases.all]
    for case, answer in zip(key.cases.all, answers, strict=True):
        if answer.error or not answer.finite:
            raise InputError(
                f"the solution fails on {case.group!r}: {answer.error or 'NaN or infinity'}. "
                f"Mend it, or list that group in `skip`. The input:\n{as_code(key, case)}"
            )
    if not any(array.any() for answer in answers for array in answer.arrays) or all(
        agree(answers[0], answer) for answer in answers
    ):
        raise InputError("the solution gives the same result on every case, so nothing is tested")
    if is_practice(task.source):
        return
    own = mark(key, host_of(task, find_solution(task)))
    if own.score != task.points:
        raise InputError(f"the solution does not get full marks. {own.feedback}")
    if task.source != FROM_LECTURES:
        for why, mistake in key.mistakes:
            if not any(mistake(c).arrays and not key.accepts(c, mistake(c)) for c in key.cases.all):
                raise InputError(f"the mistake {why!r} gives no wrong result on any case")


def practice_file(assignment: Assignment) -> dict[str, Any]:
    """The assignment on other cases, with answers in place of the teacher's code."""
    assignment = replace(assignment, seed=abs(assignment.seed) + 1)
    verify(assignment)
    tasks, recordings = [], {}
    for task in assignment.tasks:
        tasks.append(asdict(task))
        if task.source not in (FROM_LECTURES, FROM_REFERENCE):
            tasks[-1] = {k: v for k, v in tasks[-1].items() if k not in ("source", "fixed")}
            recordings[task.name] = record(load_key(task, assignment.seed))
    header = {"format": FORMAT, "title": assignment.title, "seed": assignment.seed}
    return {**header, "tasks": tasks, "recordings": recordings}
