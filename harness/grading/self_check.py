"""A student's check of one task, on a function or class in their own process, with no sandbox."""

import io
import os
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import torch

from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.assignment.tasks import BUILT_IN
from gnncheck.grading.records.marks import Mark
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

with warnings.catch_warnings(action="ignore"):  # In a notebook, PyG's progress bar warns.
    from gnncheck.grading.key.loading import load_key
    from gnncheck.grading.running.local_executor import LocalExecutor
    from gnncheck.grading.scoring.marking import mark
    from gnncheck.properties.engine.seeding import seeded


@dataclass(frozen=True)
class TaskCheck:
    """How one task did. A notebook shows it with the failing graph drawn."""

    mark: Mark

    @property
    def score(self) -> float:
        """The points that it earns on these cases."""
        return self.mark.score

    @property
    def ok(self) -> bool:
        """Whether it has full marks."""
        return self.mark.score == self.mark.max_score

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.mark.task}: {self.score:g} of {self.mark.max_score:g}\n{self.mark.feedback}"

    def _repr_html_(self) -> str:
        from gnncheck.pages import render

        return render("self_check.html", mark=self.mark)


def check_task(assignment: str | os.PathLike[str], task: str, definition: Any) -> TaskCheck:
    """Mark one function or layer in this process, as ``gnncheck grade`` would.

    What it prints is discarded, and the random generators are left as they were.

    Args:
        assignment: a practice file, or ``"lectures"``.
        task: the task's name.
        definition: the function, or the layer's class.
    """
    assignment = os.fspath(assignment)
    if assignment != BUILT_IN and not os.path.exists(assignment):
        raise InputError(
            f"{assignment} is not in {os.getcwd()}. Put it there: on Colab, upload it under Files"
        )
    chosen = load_assignment(assignment)
    tasks = {each.name: each for each in chosen.tasks}
    if task not in tasks:
        raise InputError(f"there is no task {task!r} to check: the tasks are {', '.join(tasks)}")
    if isinstance(definition, torch.nn.Module):
        raise InputError(f"give the class {type(definition).__name__}, not an instance of it")
    with _undisturbed():
        key = load_key(tasks[task], chosen.seed)  # The cases, and the solution's answers.
        executor = LocalExecutor(definition, key.task.compare, _describe)  # Builds and calls it.
        return TaskCheck(mark(key, executor))


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Silence the calls inside, and restore the random generators for later cells."""
    with (
        seeded(0),
        torch.enable_grad(),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _describe(error: BaseException) -> str:
    """An exception in words, with the last notebook line that it passed. Ctrl-C is raised again."""
    if isinstance(error, KeyboardInterrupt):
        raise error  # The stop button ends the check, and not just one case.
    text = printable(f"{type(error).__name__}: {error}".removesuffix(": "))
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == "__main__":
            return f"{text} (in {frame.f_code.co_name}, line {number})"
    return text
