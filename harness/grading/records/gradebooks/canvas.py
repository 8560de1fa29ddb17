"""Reads Canvas's gradebook export, and fills it with marks for the teacher to import.

A submission's *sender* is the name and ID that Canvas put into its file names, which are those of a
student or a group. The *roster* has each student's names and logins, by ID. Text is compared once
it is ``folded``, which ignores case and spacing.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gnncheck.grading.intake.names import folded
from gnncheck.grading.intake.platforms import Roster, Sender, as_canvas_writes
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.spreadsheets import Row, Sheet, read_number
from gnncheck.reference.errors import InputError

_ASSIGNMENT = re.compile(r"(?P<title>.*) \((?P<id>\d+)\)")
#: Columns of totals. With a grading period, as in "Final Score (2026)", they look like assignments.
_TOTAL = re.compile(r"(current|final|override) (score|points|grade)$")
#: A student's id, which a spreadsheet may have turned from 12 into 0012 or 12.0.
_ID = re.compile(r"0*(?P<id>\d+)(\.0)?")
#: The columns by which the import knows a student.
_IDENTITY = frozenset(
    {"student", "lastname", "firstname", "id", "sis user id", "sis login id"}
    | {"integration id", "root account", "section"}
)
#: What Canvas writes for a student who is excused, or who was not set the assignment.
_NOT_TO_BE_MARKED = ("ex", "n/a")


@dataclass(frozen=True)
class CanvasExport(Gradebook):
    """One assignment in the export. ``points_row`` is the row of "Points Possible", if any."""

    platform = "Canvas"

    points_row: Row | None

    @cached_property
    def roster(self) -> Roster:
        return {each: self._names_in(rows[0]) for each, rows in self.students.items()}

    def match(self, submissions: Sequence[Submission]) -> list[Submission]:
        matched = super().match(submissions)
        senders = {each.sender for each in submissions if each.sender}
        names = {folded(sender.name) for sender in senders}
        has_a_student = any(sender.is_named_in(self.roster) for sender in senders)
        # Several senders with one name, as in hw_1_... and hw_2_..., suggest that Canvas did not
        # name these files. Real namesakes would be in the table, and groups have different names.
        if len(senders) > 1 and len(names) == 1 and not has_a_student:
            raise InputError(
                f"all the files start with {min(names)!r}, which names nobody in "
                f"{self.sheet.path}, so the number after it may be no student's ID. "
                "Rename each file to its student's ID or login"
            )
        return matched

    def _names_in(self, row: Row) -> list[str]:
        names = self._cells_under(row, ["Student", "SIS User ID", "SIS Login ID"])
        if halves := self._cells_under(row, ["LastName", "FirstName"]):
            names.append(", ".join(halves))
        return names

    def _rows_of_sender(self, sender: Sender) -> Sequence[Row]:
        """The rows with the sender's ID. The name may be a group's, but not another student's."""
        if sender.anonymous:
            raise InputError(
                "this work is anonymous, and Canvas imports no marks until the grades are posted. "
                "Leave out --gradebook, or download the work again once the names are shown"
            )
        rows = self.students.get(sender.id, [])
        if rows and not sender.is_named_in(self.roster) and self._is_a_students_name(sender.name):
            raise self.sheet.error(
                rows[0],
                f"the work of {sender} has this student's ID, but another student's name. "
                "Rename it to its student's ID or login",
            )
        return rows

    def _is_a_students_name(self, name: str) -> bool:
        return as_canvas_writes(name) in self._names_as_in_files

    @cached_property
    def _names_as_in_files(self) -> set[str]:
        return {as_canvas_writes(name) for names in self.roster.values() for name in names} - {""}

    def _obstacle(self, row: Row) -> str | None:
        before = row.cells[self.column].strip()
        return f"keeps {before}" if folded(before) in _NOT_TO_BE_MARKED else None

    def _table(self, marks: Mapping[int, str]) -> list[list[str]]:
        """The table to import, with only the marked rows and this assignment's column.

        Canvas imports every cell. The empty cell of another member of a group would clear the
        group's mark, and another assignment's column would undo what was entered since the export.
        """
        header = self.sheet.header
        columns = [place for place, heading in enumerate(header) if folded(heading) in _IDENTITY]
        columns.append(self.column)

        table = [header]
        if self.points_row:
            table.append(self.points_row.cells)
        table += [self._with_mark(row, marks) for row in self.sheet.rows if row.line in marks]
        return [[cells[column] for column in columns] for cells in table]

    def _import_notes(self, submissions: Sequence[Submission]) -> list[str]:
        by_id_alone = [
            each.name
            for each in submissions
            if each.sender and self._rows_of(each) and not each.sender.is_named_in(self.roster)
        ]
        if not by_id_alone:
            return []
        return [
            f"matched by ID alone, as groups are: {', '.join(by_id_alone)}. Canvas gives a group's "
            "mark to all its members, unless the assignment grades them individually"
        ]


def is_header(cells: list[str]) -> bool:
    headings = {folded(cell) for cell in cells}
    has_names = "student" in headings or "lastname" in headings
    return has_names and "id" in headings


def read_export(sheet: Sheet, wanted: str | None, title: str) -> CanvasExport:
    """The export, for the assignment that is ``wanted``, or else has this title."""
    column = _assignment_column(sheet, wanted, title)
    id_column = sheet.column("ID")
    assert id_column is not None

    students = defaultdict(list)
    points_row = None
    for row in sheet.rows:
        student_id = row.cells[id_column].strip()
        if match := _ID.fullmatch(student_id):
            students[match["id"]].append(row)
        elif student_id:
            raise sheet.error(row, f"the ID {student_id!r} is not a whole number")
        elif any(folded(cell) == "points possible" for cell in row.cells):
            points_row = row

    out_of = ""
    if points_row:
        out_of = points_row.cells[column].strip()
        if out_of and read_number(out_of) is None:
            raise sheet.error(points_row, f"the points possible are {out_of!r}, and no number")
    return CanvasExport(sheet, column, out_of, dict(students), points_row)


def _assignment_column(sheet: Sheet, wanted: str | None, title: str) -> int:
    """The column whose heading, title or id is ``wanted``, as "Homework (123)" or either part.

    If none is wanted, it is the only assignment's column, or else the one with this ``title``.
    """
    names_of_column = {}
    for column, heading in enumerate(sheet.header):
        match = _ASSIGNMENT.fullmatch(folded(heading))
        if match and not _TOTAL.search(match["title"]):
            names_of_column[column] = (folded(heading), match["title"], match["id"])
    if not names_of_column:
        raise InputError(f'{sheet.path} has no column for an assignment, such as "Homework (123)"')
    if wanted is None and len(names_of_column) == 1:
        [only_column] = names_of_column
        return only_column

    name = folded(title if wanted is None else wanted)
    chosen = [column for column, names in names_of_column.items() if name in names]
    if len(chosen) != 1:
        listed = ", ".join(repr(sheet.header[column]) for column in names_of_column)
        raise InputError(f"{sheet.path}: pass --column with one of {listed}")
    return chosen[0]
