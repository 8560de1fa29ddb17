"""Checks how a student's code, the *work*, gets its answers.

The work must differ from the starter code that was handed out. It must run what the task lists
under `require`, and nothing that the task lists under `forbid`. A *ready-made* layer is one from a
library, such as PyG's GATConv. A case's ``mark_group`` is its sort of input, such as "directed
graphs", together with its settings, such as aggr="sum".
"""

from collections import defaultdict
from typing import NamedTuple

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.executor import CallRequest, Executor, Mode
from gnncheck.grading.running.own_code import written_code
from gnncheck.grading.running.requirements import RunsCode
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt

#: A mark keeps at most this much of the student's code.
_MOST_CHARACTERS = 20_000


class WrittenCode(NamedTuple):
    """The functions that the student wrote for a task, and a digest of each."""

    text: str = ""
    digests: frozenset[str] = frozenset()

    @classmethod
    def of(cls, executor: Executor) -> "WrittenCode":
        """Read the code where it runs. It is empty if the reply is malformed."""
        match executor.examine(CallRequest(0, {}, Mode.EVAL), written_code).value:
            case {"text": str(text), "digests": list(digests)}:
                return cls(text[:_MOST_CHARACTERS], frozenset(map(str, digests)))
        return cls()

    def is_handed_out(self, key: Key) -> bool:
        """Whether every function is still one of those that the teacher handed out."""
        return bool(self.digests) and self.digests <= set(key.task.handed_out)


def allows_method(attempt: Attempt, mark: Mark) -> bool:
    """Whether the task allows how the work is done. If not, the mark says why."""
    forbidden, ready_made = _libraries_run(attempt)
    if forbidden:
        mark.summary = f"No marks: it runs {forbidden!r}, which this task forbids."
        mark.review.append(doubts.NOT_ITS_OWN)
        return False
    if missing := _missing_requirement(attempt):
        mark.summary = f"No marks: {missing}."
        if not attempt.wrong:
            mark.review.append(doubts.OTHER_METHOD)
        return False
    if ready_made and _solution_is_written_out(attempt.key):
        mark.review.append(f"A library's layer does the work: {ready_made!r}. {doubts.LOOK}")
    return True


def _watched_cases(attempt: Attempt) -> list[TaskCase]:
    """An ordinary case, and the middle one of each mark group. Watched calls are slow."""
    groups: dict[tuple[str, str], list[TaskCase]] = defaultdict(list)
    for case in attempt.answers:
        groups[case.mark_group].append(case)
    middles = [group[len(group) // 2] for group in groups.values()]
    ordinary = attempt.key.cases.probe_per_combination[0]
    return [ordinary, *middles]


def _missing_requirement(attempt: Attempt) -> str | None:
    """Why the work does not meet the task's `require`, if it does not."""
    if all(answer.error for answer in attempt.answers.values()):
        return None  # It may not have got that far, and the error says more.
    for pattern in attempt.key.task.require:
        seen = (attempt.work.examine(case, RunsCode(pattern)) for case in _watched_cases(attempt))
        # Each answer is True, False or an error. The first that is not False decides.
        first_telling = next((each for each in seen if each.plain is not False), None)
        if first_telling is None:
            return f"it does not run {pattern!r}, which this task requires"
        if first_telling.error:
            return f"`require` cannot watch {pattern!r}: {first_telling.error}"
    return None


def _libraries_run(attempt: Attempt) -> tuple[str, str]:
    """The forbidden code that the work runs, and the ready-made layers, each as a list in words."""
    cases = _watched_cases(attempt)
    if not attempt.key.task.forbid:
        cases = cases[:1]
    forbidden: set[str] = set()
    ready_made: set[str] = set()
    for answer in attempt.work.ask_each(cases, Mode.WATCH_LIBRARIES):
        if not answer.error:
            seen = answer.value
            forbidden.update(seen["forbidden"])
            ready_made.update(seen["ready_made"])
    return ", ".join(sorted(forbidden)), ", ".join(sorted(ready_made))


def _solution_is_written_out(key: Key) -> bool:
    """Whether the solution is known to run no ready-made layer itself."""
    seen = key.expected(key.cases.probe_per_combination[0], Mode.WATCH_LIBRARIES)
    return not seen.error and not seen.value["ready_made"]
