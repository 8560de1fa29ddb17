"""Canvas's gradebook export and Moodle's grading worksheet, read and given back with marks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gnncheck.grading.intake.platforms import Sender
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Result
from gnncheck.grading.records.spreadsheets import (
    Row,
    Sheet,
    folded,
    read_number,
    read_sheet,
    sheet_text,
)
from gnncheck.reference.errors import InputError

_CANVAS_ASSIGNMENT = re.compile(r"(?P<title>.*) \((?P<id>\d+)\)")
_CANVAS_ID = re.compile(r"0*(?P<id>\d+)(\.0)?")
_PARTICIPANT = re.compile(r"\D+(?P<id>\d+)")
_MOODLE_LATE = re.compile(r"\d \w+ late\b")
_MIN_MOODLE_COLUMNS = 5
#: Columns by which work that did not come from the platform can be found, as ada.py by a login.
_OTHER_NAMES = (
    "SIS User ID",
    "SIS Login ID",
    "ID number",
    "Username",
    "Email address",
    "Full name",
)
#: What Canvas writes for a student who is excused, or who was not set the assignment.
_NOT_TO_BE_MARKED = ("ex", "n/a")


@dataclass(frozen=True)
class Gradebook(ABC):
    """One assignment's column in a platform's table.

    Attributes:
        out_of: the column's full marks as the file writes them, or "" if it does not say.
        students: the rows of students, by their ids.
    """

    sheet: Sheet
    column: int
    out_of: str
    students: Sequence[tuple[str, Row]]

    @property
    def ids(self) -> set[str]:
        return {student for student, _ in self.students}

    @property
    def tells_lateness(self) -> bool:
        return False

    def is_late(self, row: Row) -> bool:
        return False

    @abstractmethod
    def _rows_of_sender(self, sender: Sender) -> list[Row]:
        """The row of a student, or the rows of a group's members."""

    def match(self, submissions: Sequence[Submission]) -> list[Submission]:
        """The submissions, late where this table says so. Refuses a table that does not fit."""
        owners: dict[int, str] = {}
        matched = []
        for submission in submissions:
            rows = self._rows_of(submission)
            for row in rows:
                if (owner := owners.setdefault(row.line, submission.name)) != submission.name:
                    problem = f"both {owner} and {submission.name} belong to this student"
                    raise self.sheet.error(row, f"{problem}. Put their files in one download")
            # Members of a group may have extensions of their own.
            late = bool(rows) and all(map(self.is_late, rows))
            matched.append(replace(submission, late=submission.late or late))
        if not owners:
            raise InputError(f"{self.sheet.path} has none of the students who handed in this work")
        return matched

    def filled(
        self, submissions: Sequence[Submission], results: Sequence[Result]
    ) -> tuple[str, list[str]]:
        """The table with the marks in it, and what the teacher should know before importing it."""
        cells = {row.line: list(row.cells) for row in self.sheet.rows}
        notes = [f"the marks are in the column {self.sheet.header[self.column]}"]
        for submission, result in zip(submissions, results, strict=True):
            rows, score = self._rows_of(submission), self._cell(result)
            if not rows:
                notes.append(f"{result.name} has no row, so this mark is left out")
            elif not result.is_final:
                notes.append(f"{result.name} has no final mark yet, and keeps their cell")
                continue
            elif any(mark.review for mark in result.tasks) and result.set_score is None:
                notes.append(f"{result.name} has a mark that is still to be reviewed")
            for row in rows:
                before = row.cells[self.column].strip()
                if folded(before) in _NOT_TO_BE_MARKED:
                    notes.append(f"{result.name} keeps {before}, and does not get {score}")
                    continue
                if before and read_number(before) != read_number(score):
                    notes.append(f"{result.name} had {before}, and now has {score}")
                cells[row.line][self.column] = score
        if (out_of := read_number(self.out_of)) and out_of != results[0].max_score:
            notes.append(f"marks out of {results[0].max_score:g} are scaled to {out_of:g}")
        separator = ";" if self.sheet.separator == ";" else ","
        return sheet_text([self.sheet.header, *cells.values()], separator), notes

    def _cell(self, result: Result) -> str:
        out_of = read_number(self.out_of) or result.max_score
        text = f"{result.score * out_of / result.max_score:.2f}"
        # Moodle reads a number in the teacher's language, where a point may part thousands.
        return text.replace(".", ",") if re.search(r",\d*$", self.out_of) else text

    def _rows_of(self, submission: Submission) -> list[Row]:
        if submission.sender:
            return self._rows_of_sender(submission.sender)
        names = {folded(submission.name), folded(PurePosixPath(submission.name).stem)}
        places = [p for p in map(self.sheet.column, _OTHER_NAMES) if p is not None]
        found = [
            (student, row)
            for student, row in self.students
            if names & {student, *(folded(row.cells[p]).partition("@")[0] for p in places)}
        ]
        if len({student for student, _ in found}) > 1:
            raise InputError(f"{self.sheet.path} has several students called {submission.name}")
        return [row for _, row in found]

    def _require_platform(self, sender: Sender, platform: str) -> None:
        if sender.platform != platform:
            raise InputError(
                f"{self.sheet.path} is from {platform}, and the work is from {sender.platform}"
            )


class _Canvas(Gradebook):
    @classmethod
    def read(cls, sheet: Sheet, wanted: str | None, title: str) -> "_Canvas":
        column, identity = _canvas_column(sheet, wanted, title), sheet.column("ID")
        assert identity is not None
        out_of, students = "", []
        for row in sheet.rows:
            student = row.cells[identity].strip()
            if not student and "points possible" in map(folded, row.cells):
                out_of = row.cells[column].strip()
                if out_of and read_number(out_of) is None:
                    raise sheet.error(row, f"the points possible are {out_of!r}, and no number")
            elif match := _CANVAS_ID.fullmatch(student):
                students.append((match["id"], row))
            elif student:
                raise sheet.error(row, f"the ID {student!r} is not a whole number")
        return cls(sheet, column, out_of, students)

    def _rows_of_sender(self, sender: Sender) -> list[Row]:
        self._require_platform(sender, "Canvas")
        if sender.anonymous:
            raise InputError(
                "this work is anonymous, and Canvas imports no marks until the grades are posted. "
                "Leave out --gradebook, or download the work again once the names are shown"
            )
        return [row for student, row in self.students if student == sender.id]


class _Moodle(Gradebook):
    @classmethod
    def read(cls, sheet: Sheet, wanted: str | None) -> "_Moodle":
        identity = sheet.column("Identifier") or 0
        students = []
        for row in sheet.rows:
            if not (match := _PARTICIPANT.fullmatch(row.cells[identity].strip())):
                raise sheet.error(row, f"{row.cells[identity]!r} is no participant's identifier")
            students.append((match["id"], row))
        column, maximum = _moodle_columns(sheet, wanted)
        return cls(sheet, column, sheet.rows[0].cells[maximum].strip(), students)

    @property
    def tells_lateness(self) -> bool:
        """Lateness is a phrase in the status, and only the English one is known."""
        return all(self.sheet.column(heading) is not None for heading in ("Identifier", "Status"))

    def is_late(self, row: Row) -> bool:
        status = self.sheet.column("Status")
        return status is not None and bool(_MOODLE_LATE.search(folded(row.cells[status])))

    def _rows_of_sender(self, sender: Sender) -> list[Row]:
        self._require_platform(sender, "Moodle")
        name, group = _words(sender.name), self.sheet.column("Group")
        # A group's folder has the group's id, which may be some participant's as well.
        places = range(2, self.column) if group is None else [group]
        members = [
            row for _, row in self.students if name in (_words(row.cells[p]) for p in places)
        ]
        if members and name:
            return members
        return [
            row
            for student, row in self.students
            if student == sender.id and set(name) & set(_words(" ".join(row.cells)))
        ]


def read_gradebook(path: Path, column: str | None, title: str) -> Gradebook:
    """Read either platform's file. Among several assignments, ``column`` or ``title`` chooses."""
    expected = "Canvas's gradebook export or Moodle's grading worksheet"
    sheet = read_sheet(path, _is_header, expected)
    if not sheet.rows:
        raise InputError(f"{path} has no students")
    if _is_canvas(sheet.header):
        return _Canvas.read(sheet, column, title)
    return _Moodle.read(sheet, column)


def _is_canvas(header: list[str]) -> bool:
    headings = set(map(folded, header))
    return "id" in headings and not headings.isdisjoint(["student", "lastname"])


def _is_header(cells: list[str], following: list[str]) -> bool:
    if _is_canvas(cells) or {"identifier", "grade"} <= set(map(folded, cells)):
        return True
    # Moodle's headings follow the site's language, and each row starts like "Participant 12".
    is_full = sum(bool(cell.strip()) for cell in cells) >= _MIN_MOODLE_COLUMNS
    return is_full and bool(following) and bool(_PARTICIPANT.fullmatch(following[0].strip()))


def _canvas_column(sheet: Sheet, wanted: str | None, title: str) -> int:
    matches = enumerate(_CANVAS_ASSIGNMENT.fullmatch(folded(text)) for text in sheet.header)
    # A total may end in a grading period's name, as in "Final Score (2026)".
    totals = re.compile(r"(current|final|override) (score|points|grade)$")
    assignments = {place: m for place, m in matches if m and not totals.search(m["title"])}
    if not assignments:
        raise InputError(f'{sheet.path} has no column for an assignment, such as "Homework (123)"')
    if wanted is None and len(assignments) == 1:
        return min(assignments)
    name = folded(title if wanted is None else wanted)
    chosen = [place for place, m in assignments.items() if name in (m[0], m["title"], m["id"])]
    if len(chosen) != 1:
        listed = ", ".join(repr(sheet.header[place]) for place in assignments)
        raise InputError(f"{sheet.path}: pass --column with one of {listed}")
    return chosen[0]


def _moodle_columns(sheet: Sheet, wanted: str | None) -> tuple[int, int]:
    """The columns of the grade and of its maximum, which comes next and is the same for all."""

    def is_maximum(place: int) -> bool:
        values = {read_number(row.cells[place]) for row in sheet.rows}
        return len(values) == 1 and all(values)

    grade, maximum = sheet.column(wanted or "Grade"), sheet.column("Maximum grade")
    if wanted and grade is None:
        raise InputError(f"{sheet.path} has no column {wanted!r}")
    if maximum is None:
        places = range(2, len(sheet.header))
        maximum = max((p for p in places if is_maximum(p) and grade in (None, p - 1)), default=None)
    if maximum is None:
        raise InputError(f"{sheet.path} has no maximum grade: Moodle must grade it in points")
    if not is_maximum(maximum):
        found = ", ".join(map(repr, sorted({row.cells[maximum] for row in sheet.rows})[:5]))
        raise InputError(f"{sheet.path}: the maximum grade must be one number, and is {found}")
    if grade is None:
        grade = maximum - 1
        if any(row.cells[grade] and read_number(row.cells[grade]) is None for row in sheet.rows):
            raise InputError(f"{sheet.path}: pass --column with the heading of the grades")
    return grade, maximum


def _words(text: str) -> list[str]:
    """A name without the signs that Moodle drops from a folder's."""
    return re.sub(r"[^\w\s]", "", folded(text).replace("_", " ")).split()
