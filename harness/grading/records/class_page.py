"""The teacher's page for a whole class: the distribution, common mistakes and a review queue."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean, median

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark, Result, common_mistakes
from gnncheck.grading.records.spreadsheets import sheet_text
from gnncheck.loading.notebooks import Program, read_notebook
from gnncheck.pages import render
from gnncheck.reference.errors import InputError
from gnncheck.text import printable, spreadsheet_text

_BANDS = 10
_SHOWN_CHARACTERS = 20_000


@dataclass(frozen=True)
class Review:
    """A mark for the teacher to look at.

    Attributes:
        work: what the student wrote for it, by the names of their files.
        row: the start of the line in the overrides that settles it.
    """

    result: Result
    mark: Mark
    work: Mapping[str, str]
    row: str


def class_page(
    assignment: Assignment,
    submissions: Sequence[Submission],
    results: Sequence[Result],
    links: Mapping[str, str],
) -> str:
    """The page as HTML. ``links`` lead from a student's name to their own page."""
    scores = [result.score for result in results]
    bands = [0] * _BANDS
    for score in scores:
        bands[min(int(round(_BANDS * score / assignment.max_score, 6)), _BANDS - 1)] += 1
    marks = defaultdict(list)
    for result in results:
        for mark in result.tasks:
            marks[mark.task].append(mark)
    queue = [
        review
        for submission, result in zip(submissions, results, strict=True)
        for review in _reviews(assignment, submission, result)
    ]
    tasks = list(assignment.points)
    queue.sort(key=lambda review: tasks.index(review.mark.task))
    return render(
        "class.html",
        assignment=assignment,
        results=results,
        mean=round(mean(scores), 2),
        median=round(median(scores), 2),
        bands=bands,
        marks=marks,
        mistakes=common_mistakes(results),
        queue=queue,
        links=links,
    )


def _reviews(assignment: Assignment, submission: Submission, result: Result) -> Iterator[Review]:
    defines: dict[str, str | None] = {task.name: task.defines for task in assignment.tasks}
    defines |= {task.name: task.defines for task in assignment.by_hand}
    for mark in result.tasks:
        if mark.review:
            work = _definition(submission, defines[mark.task]) or _own_cells(submission, assignment)
            shown = {name: _shortened(text) for name, text in work.items()}
            row = sheet_text([[spreadsheet_text(result.name), mark.task, ""]])
            yield Review(result, mark, shown, row.strip("\ufeff\r\n"))


def _definition(submission: Submission, name: str | None) -> dict[str, str]:
    """The code that a name needs, from each file that defines it."""
    found = {}
    with suppress(InputError, RecursionError):
        for file, cells in submission.read().items():
            if name and (program := Program(file, cells)).statements.binding(name):
                found[file] = program.source(name)
    return found


def _own_cells(submission: Submission, assignment: Assignment) -> dict[str, str]:
    """Everything that the student wrote, prose too, less the cells of the teacher's notebook."""
    given: set[str] = set()
    if path := assignment.solution:
        given.update(
            cell["source"] for cell in read_notebook(path.name, path.read_bytes())["cells"]
        )
    found = {}
    for entry in submission.code_entries():
        with suppress(InputError):
            cells = read_notebook(entry.path, entry.read())["cells"]
            own = (cell["source"] for cell in cells if cell["source"] not in given)
            found[printable(entry.path)] = "\n\n".join(own)
    return found


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}\n[{len(text) - _SHOWN_CHARACTERS:,} more characters]"
