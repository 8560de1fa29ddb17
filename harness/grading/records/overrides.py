"""What the teacher decides: marks set by hand, and the penalty for late work."""

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.names import composed, folded
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.marks import Mark, StudentMarks
from gnncheck.grading.records.spreadsheets import Row, Sheet, read_number, read_sheet
from gnncheck.reference.errors import InputError
from gnncheck.text import printable, spreadsheet_text

#: Two words that the task column may hold in place of a task's name. A row for "total" sets the
#: student's final score, and a row for "late" sets the percentage that lateness costs them.
TOTAL, LATE = "total", "late"
_HEADINGS = ("name", "task", "score")
_NOT_MARKED_YET = "It is marked by hand, and has no mark yet."


@dataclass(frozen=True)
class Override:
    """One row of the overrides file. With no score, the row only adds a comment."""

    score: float | None
    comment: str
    line: int = field(compare=False)


#: By the student's name, and then by the task's.
Overrides = Mapping[str, Mapping[str, Override]]


def apply_overrides(
    result: StudentMarks, assignment: Assignment, overrides: Overrides, late_penalty: float
) -> None:
    """Update a result in place with the hand-marked tasks, the overrides and any late penalty."""
    unused = dict(overrides.get(result.name, {}))
    for task in assignment.by_hand:
        result.tasks.append(Mark(task.name, 0, task.points, review=[_NOT_MARKED_YET], by_hand=True))
    for mark in result.tasks:
        if override := unused.pop(mark.task, None):
            mark.comment = override.comment
            if override.score is not None:
                mark.override(override.score)

    # The rows that are left, "late" and "total", are about the submission as a whole.
    if result.late:
        result.late_penalty = late_penalty
    lateness, total = unused.get(LATE), unused.get(TOTAL)
    if lateness and lateness.score is not None:
        result.late_penalty = lateness.score
    if total:
        result.set_score = total.score
    result.comment = " ".join(override.comment for override in unused.values()).strip()


def read_late_penalty(text: str) -> float:
    """The percentage that ``--late-penalty`` gives."""
    try:
        return _percentage(text)
    except InputError as error:
        raise InputError(f"--late-penalty: {error}") from None


def require_known_lateness(submissions: Sequence[Submission], gradebook: Gradebook | None) -> None:
    """Refuse a penalty that nobody could get, because nothing says who is late."""
    platforms = {submission.sender.platform for submission in submissions if submission.sender}
    download_tells = "Canvas" in platforms
    gradebook_tells = gradebook is not None and gradebook.tells_lateness
    if not download_tells and not gradebook_tells:
        raise InputError(
            "--late-penalty needs Canvas's download, or Moodle's worksheet in English as "
            f"--gradebook, to tell who is late. Or else put rows like NAME,{LATE},20 in --overrides"
        )


def read_overrides(
    path: Path, assignment: Assignment, submissions: Sequence[Submission]
) -> Overrides:
    """The overrides in a CSV file with the columns name, task, score and comment.

    A row that cannot be used raises InputError, since skipping it would leave a wrong mark.
    """
    sheet = read_sheet(path, _is_header, "a CSV file with the header name,task,score,comment")
    student_names = _student_names(submissions)
    task_names = _task_names(assignment)
    # LATE has no entry, so its score is read as a percentage.
    max_scores = {TOTAL: assignment.max_score, **assignment.points}
    columns = [sheet.column(heading) for heading in _HEADINGS]
    columns.append(sheet.column("comment", "comments"))

    overrides: dict[str, dict[str, Override]] = defaultdict(dict)
    for row in sheet.rows:
        name, task, score, comment = (row.text_in(column) for column in columns)
        if not score and not comment:
            continue
        try:
            name = _look_up(name, student_names, "submission")
            task = _look_up(task, task_names, "task")
            override = Override(_score(score, max_scores.get(task)), printable(comment), row.line)
        except InputError as error:
            raise sheet.error(row, str(error)) from None
        _refuse_split_number(sheet, row, score, comment)
        earlier = overrides[name].setdefault(task, override)
        if earlier != override:
            raise sheet.error(row, f"line {earlier.line} already sets {task} for {name}")
    return overrides


def _is_header(cells: list[str], next_row: list[str]) -> bool:
    headings = {folded(cell) for cell in cells}
    return headings.issuperset(_HEADINGS)


def _refuse_split_number(sheet: Sheet, row: Row, score: str, comment: str) -> None:
    """Refuse a row like ``ada,gat,7,5``, whose 7,5 would be read as score 7 and comment "5"."""
    if sheet.separator == "," and score.isdigit() and comment.isdigit():
        raise sheet.error(row, f"is the score {score}.{comment}? Write it with a point")


def _score(text: str, limit: float | None) -> float | None:
    """A score cell as points up to ``limit``, or as a percentage if the limit is None."""
    if not text:
        return None
    if limit is None:
        return _percentage(text)
    score = read_number(text)
    if score is None or score > limit:
        raise InputError(f"the score must be a number from 0 to {limit:g}, got {text!r}")
    return round(score, 2)


def _percentage(text: str) -> float:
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
