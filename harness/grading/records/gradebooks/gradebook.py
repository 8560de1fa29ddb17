"""Finds each submission's rows in a table from Canvas or Moodle, and enters its mark there.

A submission's *sender* is the student or group that the platform's download names. Work that came
from no platform has only a *label*: the name of its file or folder.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from gnncheck.grading.intake.names import folded
from gnncheck.grading.intake.platforms import Roster, Sender
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import StudentMarks
from gnncheck.grading.records.spreadsheets import Row, Sheet, read_number, sheet_text
from gnncheck.reference.errors import InputError

_DECIMAL_COMMA = re.compile(r",\d*$")


@dataclass(frozen=True)
class Gradebook(ABC):
    """One assignment's column in a platform's table.

    Attributes:
        out_of: the column's full marks as the file writes them, or "" if it does not say.
        students: each student's rows, by their id. Nearly always there is one.
    """

    platform: ClassVar[str]

    sheet: Sheet
    column: int
    out_of: str
    students: Mapping[str, Sequence[Row]]

    @property
    def roster(self) -> Roster:
        """The students, for reading the names of Canvas's files. Moodle's names need none."""
        return {}

    @property
    def tells_lateness(self) -> bool:
        return False

    def match(self, submissions: Sequence[Submission]) -> list[Submission]:
        """The submissions, marked as late where this table says so.

        Raises InputError if two submissions belong to one student, or if none has a row.
        """
        owners: dict[int, str] = {}  # By the row's line.
        matched = []
        for submission in submissions:
            rows = self._rows_of(submission)
            for row in rows:
                if row.line in owners:
                    both = f"both {owners[row.line]} and {submission.name} belong to this student"
                    raise self.sheet.error(row, f"{both}. Put their files together")
                owners[row.line] = submission.name
            # A group is late only if all its members are, since some may have an extension.
            is_late = bool(rows) and all(self._days_late(row) for row in rows)
            matched.append(replace(submission, late=submission.late or is_late))
        if not owners:
            raise InputError(
                f"{self.sheet.path} has none of the students who handed in this work, such as "
                f"{submissions[0].name}. Each needs a row with their id or their whole name"
            )
        return matched

    def days_late(self, submission: Submission) -> int | None:
        """The days begun since the deadline. None unless this table says that the work is late."""
        days = [self._days_late(row) for row in self._rows_of(submission)]
        return min(days, default=0) or None

    def filled(
        self, submissions: Sequence[Submission], results: Sequence[StudentMarks]
    ) -> tuple[str, list[str]]:
        """The table with the marks in it, and what the teacher should know before importing it."""
        marks: dict[int, str] = {}  # By the row's line.
        notes = [f"the marks are in the column {self.sheet.header[self.column]}"]
        for submission, result in zip(submissions, results, strict=True):
            rows = self._rows_of(submission)
            if not rows:
                notes.append(f"{result.name} has no row, so this mark is left out")
            elif not result.is_final:
                notes.append(f"{result.name} has no final mark yet, and keeps their cell")
            else:
                notes += self._enter_mark(result, rows, marks)

        max_score = results[0].max_score
        out_of = read_number(self.out_of)
        if out_of and out_of != max_score:
            notes.append(f"marks out of {max_score:g} are scaled to {out_of:g}")
        notes += self._import_notes(submissions)
        separator = ";" if self.sheet.separator == ";" else ","
        return sheet_text(self._table(marks), separator), notes

    def _enter_mark(
        self, result: StudentMarks, rows: Sequence[Row], marks: dict[int, str]
    ) -> list[str]:
        """Put the mark into ``marks`` for each row that can take it, and return notes on that."""
        notes = []
        if result.needs_review:
            notes.append(f"{result.name} has a mark that is still to be reviewed")
        mark = self._mark_as_text(result)
        for row in rows:
            if obstacle := self._obstacle(row):
                notes.append(f"{result.name} {obstacle}, and does not get {mark}")
                continue
            before = row.cells[self.column].strip()
            if before and read_number(before) != read_number(mark):
                notes.append(f"{result.name} had {before}, and now has {mark}")
            marks[row.line] = mark
        return notes

    def _mark_as_text(self, result: StudentMarks) -> str:
        out_of = read_number(self.out_of) or result.max_score
        text = f"{result.score * out_of / result.max_score:.2f}"
        # Moodle reads numbers in the teacher's language, in which a point may separate thousands.
        # So the mark is written with a decimal comma if the file writes its full marks with one.
        if _DECIMAL_COMMA.search(self.out_of):
            return text.replace(".", ",")
        return text

    def _with_mark(self, row: Row, marks: Mapping[int, str]) -> list[str]:
        cells = list(row.cells)
        if row.line in marks:
            cells[self.column] = marks[row.line]
        return cells

    def _rows_of(self, submission: Submission) -> Sequence[Row]:
        sender = submission.sender
        if sender is None:
            return self._rows_by_label(submission)
        if sender.platform != self.platform:
            raise InputError(
                f"{self.sheet.path} is from {self.platform}, and the work is from {sender.platform}"
            )
        return self._rows_of_sender(sender)

    def _rows_by_label(self, submission: Submission) -> Sequence[Row]:
        """The rows for work that did not come from the platform, such as ada.py."""
        ids = self._ids_by_name.get(folded(submission.label), [])
        if len(ids) > 1:
            lines = " and ".join(str(self.students[each][0].line) for each in ids)
            raise InputError(
                f"{self.sheet.path} has several students that {submission.name} could belong to, "
                f"on lines {lines}. Rename it to an id or login that only one of them has"
            )
        return self.students[ids[0]] if ids else []

    @cached_property
    def _ids_by_name(self) -> dict[str, list[str]]:
        """For each name, the ids of the students who go by it.

        Names are *folded*, to ignore case and spacing. An email also counts without its domain.
        """
        ids = defaultdict(list)
        for student_id, rows in self.students.items():
            names = {folded(name) for name in [student_id, *self._names_in(rows[0])]}
            mailboxes = {name.partition("@")[0] for name in names}
            for name in (names | mailboxes) - {""}:
                ids[name].append(student_id)
        return ids

    def _cells_under(self, row: Row, headings: Iterable[str]) -> list[str]:
        """A row's cells in those of these columns that the table has."""
        columns = (self.sheet.column(heading) for heading in headings)
        return [row.cells[column] for column in columns if column is not None]

    def _days_late(self, row: Row) -> int:
        return 0

    @abstractmethod
    def _names_in(self, row: Row) -> list[str]:
        """What a student goes by: their full name, logins and numbers."""

    @abstractmethod
    def _rows_of_sender(self, sender: Sender) -> Sequence[Row]:
        """The row of a student, or the rows of a group's members."""

    @abstractmethod
    def _obstacle(self, row: Row) -> str | None:
        """Why this row takes no mark, in words that follow the student's name."""

    @abstractmethod
    def _table(self, marks: Mapping[int, str]) -> list[list[str]]:
        """What the platform is to import, given the new marks by their rows' lines."""

    @abstractmethod
    def _import_notes(self, submissions: Sequence[Submission]) -> list[str]:
        """What the platform's import will do that the teacher may not expect."""
