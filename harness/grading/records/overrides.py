"""What the teacher decides: marks set by hand, and how late some work is."""

import difflib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.names import composed, folded
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.spreadsheets import Row, Sheet, read_number, read_sheet
from gnncheck.reference.errors import InputError
from gnncheck.text import printable, spreadsheet_text

#: Two words that the task column may hold in place of a task's name. A row for "total" sets the
#: student's final score, and a row for "late" sets the percentage that lateness costs them,
#: or the number of days that they are late.
TOTAL, LATE = "total", "late"
_HEADINGS = ("name", "task", "score")
_DAYS = re.compile(r"(?P<count>\d{1,4}) ?days?")
_NOT_MARKED_YET = "It is marked by hand, and has no mark yet."


@dataclass(frozen=True)
class Override:
    """One row of the overrides file. With no score, the row only adds a comment.

    Attributes:
        days: in a row for "late" that has no percentage, how late the work is.
        notes: the row's cells in any further columns, by their headings. They are the teacher's.
    """

    score: float | None
    comment: str
    line: int = field(compare=False)
    days: int | None = None
    notes: Mapping[str, str] = field(default_factory=dict, compare=False)


#: By the student's name, and then by the task's.
Overrides = Mapping[str, Mapping[str, Override]]


def apply_overrides(
    result: StudentMarks, assignment: Assignment, overrides: Overrides, late_penalty: float
) -> None:
    """Update a result in place with the hand-marked tasks, the overrides and its late penalty."""
    unused = dict(overrides.get(result.name, {}))
    for task in assignment.hand_marked_tasks:
        result.tasks.append(Mark(task.name, 0, task.points, review=[_NOT_MARKED_YET], by_hand=True))
    for mark in result.tasks:
        if override := unused.pop(mark.task, None):
            mark.comment = override.comment
            if override.score is not None:
                mark.override(override.score)

    # The rows that are left, "late" and "total", are about the submission as a whole.
    result.late_penalty = late_penalty
    lateness, total = unused.get(LATE), unused.get(TOTAL)
    if lateness and lateness.score is not None:
        result.late_penalty = lateness.score
    if lateness and lateness.days is not None:
        result.late = lateness.days > 0
    if total:
        result.set_score = total.score
    result.comment = " ".join(override.comment for override in unused.values()).strip()


def read_overrides(
    path: Path, assignment: Assignment, submissions: Sequence[Submission]
) -> Overrides:
    """The overrides in a CSV file with the columns name, task, score and comment.

    A row that cannot be used raises InputError, since skipping it would leave a wrong mark.
    """
    sheet = read_sheet(path, _is_header, "a CSV file with the header name,task,score,comment")
    student_names = _student_names(submissions)
    task_names = _task_names(assignment)
    # LATE has no entry, so its score is read as a percentage or as days.
    max_scores = {TOTAL: assignment.max_score, **assignment.points}
    columns = [sheet.column(heading) for heading in _HEADINGS]
    columns.append(sheet.column("comment", "comments"))
    further_columns = [column for column in range(len(sheet.header)) if column not in columns]

    overrides: dict[str, dict[str, Override]] = defaultdict(dict)
    for row in sheet.rows:
        name, task, score, comment = (row.text_in(column) for column in columns)
        if not score and not comment:
            continue
        try:
            name = _look_up(name, student_names, "submission")
            task = _look_up(task, task_names, "task")
            notes = {sheet.header[column]: row.cells[column] for column in further_columns}
            unscored = Override(None, _comment(comment), row.line, notes=notes)
            override = _with_score(unscored, score, max_scores.get(task))
        except InputError as error:
            raise sheet.error(row, str(error)) from None
        _refuse_split_number(sheet, row, score, comment)
        earlier = overrides[name].setdefault(task, override)
        if earlier != override:
            raise sheet.error(row, f"line {earlier.line} already sets {task} for {name}")
    return overrides


def override_rows(overrides: Overrides) -> list[dict[str, Any]]:
    """The overrides as plain rows in their file's order, for the class page to write again."""
    rows = [(name, task, each) for name, own in overrides.items() for task, each in own.items()]
    return [
        {
            "name": name,
            "task": task,
            "score": _score_cell(task, override),
            "comment": override.comment,
            "notes": override.notes,
        }
        for name, task, override in sorted(rows, key=lambda row: row[2].line)
    ]


def _score_cell(task: str, override: Override) -> str:
    if override.days is not None:
        return f"{override.days} days"
    if override.score is None:
        return ""
    number = f"{override.score:.15g}"
    # Without a percent sign, a percentage below 1 would be refused as ambiguous.
    return f"{number}%" if task == LATE and 0 < override.score < 1 else number


def _is_header(cells: list[str], next_row: list[str]) -> bool:
    headings = {folded(cell) for cell in cells}
    return headings.issuperset(_HEADINGS)


def _refuse_split_number(sheet: Sheet, row: Row, score: str, comment: str) -> None:
    """Refuse a row like ``ada,gat,7,5``, whose 7,5 would be read as score 7 and comment "5"."""
    if sheet.separator == "," and score.isdigit() and comment.isdigit():
        raise sheet.error(row, f"is the score {score}.{comment}? Write it with a point")


def _comment(cell: str) -> str:
    """The comment, without the apostrophe that keeps "-2 for the sign" from being a formula."""
    bare = cell.removeprefix("'")
    # `spreadsheet_text` adds an apostrophe only where one is needed. Any other is the teacher's.
    was_escaped = spreadsheet_text(bare) == cell
    return printable(bare if was_escaped else cell)


def _with_score(override: Override, text: str, limit: float | None) -> Override:
    """Read a score cell as points up to ``limit``. With no limit, it is a percentage or days."""
    if not text:
        return override
    if limit is None:
        if days := _DAYS.fullmatch(folded(text)):
            return replace(override, days=int(days["count"]))
        return replace(override, score=read_percentage(text))
    score = read_number(text)
    if score is None or score > limit:
        raise InputError(f"the score must be a number from 0 to {limit:g}, got {text!r}")
    return replace(override, score=round(score, 2))


def read_percentage(text: str) -> float:
    percentage = read_number(text.strip().removesuffix("%"))
    if percentage is None or percentage > 100:
        raise InputError(f"expected a percentage from 0 to 100, got {text!r}")
    if 0 < percentage < 1 and "%" not in text:
        raise InputError(f"{text} is ambiguous: write {100 * percentage:g}% or {text}%")
    return percentage


def _student_names(submissions: Sequence[Submission]) -> dict[str, set[str]]:
    """For each way of writing a name, the submissions that it may mean.

    The keys are *folded*: letter case, spacing and Unicode form are evened out.
    """
    names = defaultdict(set)
    for submission in submissions:
        as_in_csv = spreadsheet_text(submission.name)
        ways = [submission.name, as_in_csv, submission.label]
        if sender := submission.sender:
            ways += [str(sender), sender.name, sender.id]
        for way in ways:
            if way:
                names[folded(way)].add(submission.name)
    return names


def _task_names(assignment: Assignment) -> dict[str, set[str]]:
    """For each way of writing a task, the tasks that it may mean."""
    names = defaultdict(set)
    for task in assignment.tasks:
        names[folded(task.defines)].add(task.name)
    for name in (TOTAL, LATE, *assignment.points):
        names[folded(name)].add(name)
    return names


def _look_up(text: str, names: Mapping[str, set[str]], kind: str) -> str:
    """The one submission or task that a cell means."""
    meant = names.get(folded(text), set())
    for name in meant:
        if composed(name) == composed(text):  # The same but for how accents are encoded.
            return name
    if len(meant) == 1:
        [only] = meant
        return only
    if meant:
        raise InputError(f"{text!r} could be {' or '.join(sorted(meant))}")
    problem = f"there is no {kind} {text!r}"
    if nearest := difflib.get_close_matches(folded(text), names, n=1):
        problem += f". Did you mean {min(names[nearest[0]])}?"
    raise InputError(problem)
