"""Marks files as they were handed in, in sandboxes that no other submission shares.

A student's work is marked here, and so is the teacher's solution when it is tried beforehand. A
process keeps each task's *key*, its cases and the solution's answers, between submissions.

The files may define a task's name several times. Each such definition is a *version*, and its
*rank* is its place in the order in which they are tried.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment, Task
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.loading import kept_key
from gnncheck.grading.key.teachers_file import modules_needed
from gnncheck.grading.lab import data_files
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.sandbox import Sandbox, Sandboxes
from gnncheck.grading.running.versions import Wanted
from gnncheck.grading.scoring.doubts import LOOK
from gnncheck.grading.scoring.marking import decide
from gnncheck.loading.notebooks import NEEDS_IPYTHON, Files
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError
from gnncheck.sandbox.errors import Exhausted, MachineFault, Stopped
from gnncheck.sandbox.meter import Cost
from gnncheck.sandbox.policy import Policy

#: Further arguments for a definition, which only the teacher's solution gets.
FixedArguments = Mapping[str, Any] | None

NEEDS_MORE = f"It needs a package, a file or a GPU that it does not get here. {LOOK}"
#: Feedback that matches this may come from the sandbox's limits, and not from a mistake.
_MISSING = re.compile(r"(Import|ModuleNotFound|Permission|FileNotFound|URL)Error|CUDA|NVIDIA")
#: How a lack of memory shows where a top-level statement or an import meets it.
_NO_MEMORY = re.compile(r"MemoryError|can't allocate memory|failed to map segment")


@dataclass
class SubmissionGrader:
    """Marks the tasks of one submission.

    Attributes:
        protections: for each protection, such as "network", whether it held in every sandbox.
        cost: what the last work used, if it got full marks.
    """

    _sandboxes: Sandboxes
    _policy: Policy
    _seed: int
    protections: dict[str, Any] = field(default_factory=dict)
    cost: Cost | None = None

    def mark(self, task: Task, files: Files, fixed: FixedArguments = None) -> Mark:
        """The mark of the best version in the files. If the machine fails, it is "not marked"."""
        self.cost = None
        try:
            best, versions = self._mark_version(task, files, fixed, rank=0)
            for rank in range(1, versions):
                if best.score == best.max_score:
                    break
                other, _ = self._mark_version(task, files, fixed, rank)
                best = max(best, other, key=lambda each: each.score)
        except MachineFault as fault:
            return Mark.not_run(task.name, task.points, str(fault))
        except InputError:
            raise
        except Exception as error:  # One strange submission must not stop the class.
            self._sandboxes.end_if_forked()
            why = f"gnncheck could not mark it ({type(error).__name__}: {error})"
            return Mark.not_run(task.name, task.points, why)
        if best.score < best.max_score:
            if _NO_MEMORY.search(best.feedback):
                megabytes = task.megabytes or self._policy.megabytes
                best.review.append(f"Loading it passed the memory limit of {megabytes} MB. {LOOK}")
            elif _MISSING.search(best.feedback):
                best.review.append(NEEDS_MORE)
        return best

    def _mark_version(
        self, task: Task, files: Files, fixed: FixedArguments, rank: int, lazily: bool = False
    ) -> tuple[Mark, int]:
        """The mark of one version of the definition, and how many versions there are.

        If loading passes a limit, it is tried once more with ``lazily``, which skips top-level
        loops and computes a variable only when it is read.
        """
        key = kept_key(task, self._seed)
        policy = self._policy.with_limits(task.seconds, task.megabytes)
        sandbox = self._sandboxes.open(policy, data_files(Path(task.lab_folder), task.data))
        for protection, holds in sandbox.protections().items():
            self.protections[protection] = self.protections.get(protection, holds) and holds
        versions = 0
        try:
            versions = sandbox.receive(files, _wanted(task, key), task.works_in, lazily)
            notes = sandbox.load(rank, task.compare, fixed)
        except Stopped as reason:
            self._sandboxes.end_if_forked()
            if isinstance(reason, Exhausted) and not lazily:  # The file may train a model.
                return self._mark_version(task, files, fixed, rank, lazily=True)
            return _mark_of_unloaded(task, reason), versions
        with seeded(0):  # The teacher's code may draw, and must not depend on earlier students.
            decision = decide(key, sandbox)
            decision.mark.review += notes
            self._note_ending(sandbox, decision.mark)
            marked = decision.explained()  # What happens to the sandbox now changes no mark.
        if marked.score < marked.max_score:
            self._sandboxes.end_if_forked()
        return marked, versions

    def _note_ending(self, sandbox: Sandbox, marked: Mark) -> None:
        """Act on how the sandbox ended.

        A fault of the machine is raised. For work with full marks, its time and memory are noted.
        Work that lost marks and ran into a limit is flagged for the teacher.
        """
        if isinstance(sandbox.failure, MachineFault):
            raise sandbox.failure
        if marked.score == marked.max_score:
            self.cost = sandbox.cost()
        elif isinstance(sandbox.failure, Exhausted) and not marked.review:
            marked.review.append(_at_a_limit(sandbox.failure))


@contextmanager
def open_grader(assignment: Assignment, policy: Policy) -> Iterator[SubmissionGrader]:
    """A grader for one submission. Its sandboxes are closed on leaving."""
    with closing(Sandboxes(policy)) as sandboxes:  # Before anything of the solution is read.
        assignment.require_same_files()
        sandboxes.preload(_libraries(assignment))
        yield SubmissionGrader(sandboxes, policy, assignment.seed)


def is_gnncheck(module: str) -> bool:
    return module.partition(".")[0] == "gnncheck"


def _libraries(assignment: Assignment) -> list[str]:
    """The libraries that students likely need: those that the solutions and the cases import."""
    modules = []
    for task in assignment.tasks:
        modules += modules_needed(task, task.solved_by) + modules_needed(task, task.cases)
    # gnncheck's own modules include reference solutions, so they are never preloaded.
    return [module for module in modules if not is_gnncheck(module)]


def _wanted(task: Task, key: Key) -> Wanted:
    constructor = key.signature.constructor
    names = None if constructor is None else list(constructor)
    return Wanted(task.defines, task.file, names, list(key.signature.call))


def _mark_of_unloaded(task: Task, reason: Stopped) -> Mark:
    """A zero, for work that was stopped before its definition was loaded."""
    if str(reason) == NEEDS_IPYTHON and find_spec("IPython") is None:
        raise InputError(NEEDS_IPYTHON) from None  # That is no fault of the student's.
    marked = Mark(task.name, 0, task.points, f"No marks: {reason}.")
    if isinstance(reason, Exhausted):
        marked.review.append(f"It met that limit while its file was being loaded. {LOOK}")
    return marked


def _at_a_limit(reason: Exhausted) -> str:
    return f"It may be right and only costly: {reason}. {LOOK}"
