"""The teacher's page for a whole class: the distribution, common mistakes and a review queue."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean, median

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark, StudentMarks, common_mistakes
from gnncheck.grading.records.spreadsheets import BYTE_ORDER_MARK, sheet_text
from gnncheck.loading.notebooks import ParsedCode, read_notebook
from gnncheck.pages import render
from gnncheck.reference.errors import InputError
from gnncheck.text import printable, spreadsheet_text

#: The number of bars in the histogram of scores.
_BANDS = 10
_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Review:
    """A mark for the teacher to look at.

    Attributes:
        work: what the student wrote for it, by the names of their files.
        row: the start of a row, "name,task,", that the teacher can complete in the overrides file.
    """

    result: StudentMarks
    mark: Mark
    work: Mapping[str, str]
    row: str


def class_page(
    assignment: Assignment,
    submissions: Sequence[Submission],
    results: Sequence[StudentMarks],
    links: Mapping[str, str],
) -> str:
    """The page as HTML. ``links`` lead from a student's name to their own page."""
    scores = [result.score for result in results if result.has_score]
    marks_by_task = defaultdict(list)
    for result in results:
        for mark in result.tasks:
            marks_by_task[mark.task].append(mark)
    return render(
        "class.html",
        assignment=assignment,
        results=results,
        mean=round(mean(scores), 2) if scores else None,
        median=round(median(scores), 2) if scores else None,
        bands=_histogram(scores, assignment.max_score),
        marks=marks_by_task,
        mistakes=common_mistakes(results),
        queue=_review_queue(assignment, submissions, results),
        links=links,
    )


def _histogram(scores: Sequence[float], max_score: float) -> list[int]:
    """How many scores lie in each band. Full marks count in the last."""
    counts = [0] * _BANDS
    for score in scores:
        # Without rounding, float error could put a score on a band's edge into the band below.
        band = int(round(_BANDS * score / max_score, 6))
        counts[min(band, _BANDS - 1)] += 1
    return counts


def _review_queue(
    assignment: Assignment, submissions: Sequence[Submission], results: Sequence[StudentMarks]
) -> list[Review]:
    """The flagged marks, task by task."""
    defines: dict[str, str | None] = {task.name: task.defines for task in assignment.tasks}
    defines |= {task.name: task.defines for task in assignment.by_hand}
    queue = []
    for submission, result in zip(submissions, results, strict=True):
        for mark in result.tasks:
            if not mark.review and not mark.is_not_marked:
                continue
            definition = _definition(submission, defines[mark.task])
            work = definition or _added_cells(submission, assignment)
            shown = {file: _shortened(text) for file, text in work.items()}
            queue.append(Review(result, mark, shown, _start_of_override(result, mark)))
    task_order = list(assignment.points)
    return sorted(queue, key=lambda review: task_order.index(review.mark.task))


def _start_of_override(result: StudentMarks, mark: Mark) -> str:
    line = sheet_text([[spreadsheet_text(result.name), mark.task, ""]])
    return line.removeprefix(BYTE_ORDER_MARK).rstrip("\r\n")


def _definition(submission: Submission, name: str | None) -> dict[str, str]:
    """The definition of ``name`` and the code that it depends on, from each file that has one."""
    if not name:
        return {}
    found = {}
    with suppress(InputError, RecursionError):
        for file, cells in submission.read().items():
            program = ParsedCode(file, cells)
            if program.statements.binding(name):
                found[file] = program.source(name)
    return found


def _added_cells(submission: Submission, assignment: Assignment) -> dict[str, str]:
    """Each file's code and prose, without the cells that are the same in the teacher's notebook."""
    given: set[str] = set()
    if solution := assignment.solution:
        given = set(_cells(solution.name, solution.read_bytes()))
    found = {}
    for entry in submission.code_entries():
        with suppress(InputError):
            added = [cell for cell in _cells(entry.path, entry.read()) if cell not in given]
            found[printable(entry.path)] = "\n\n".join(added)
    return found


def _cells(file_name: str, content: bytes) -> list[str]:
    return [cell["source"] for cell in read_notebook(file_name, content)["cells"]]


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}\n[{len(text) - _SHOWN_CHARACTERS:,} more characters]"
