"""Reads Moodle's grading worksheet, and fills it with marks for the teacher to import.

A submission's *sender* is the name and id on its folder in Moodle's download, which are those of a
student or a group. Text is compared once it is ``folded``, which ignores case and spacing.

The headings follow the site's language, so outside English a column is known by its place:

    identifier, [full name, logins], status, [dates], [group], [marker], grade, maximum grade, ...
"""

import html
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gnncheck.grading.intake.names import composed, folded
from gnncheck.grading.intake.platforms import Sender
from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.gradebooks.gradebook import Gradebook
from gnncheck.grading.records.spreadsheets import Row, Sheet, read_number
from gnncheck.reference.errors import InputError

#: As in "Participant 12", or "Teilnehmer/in12".
_PARTICIPANT = re.compile(r"(?P<word>\D+)(?P<id>\d+)")
#: As in "Submitted for grading - 1 day 2 hours late". Moodle gives the two largest units.
_LATE = re.compile(r"(\d{1,9} \w+ ){1,2}late\b")
_DAYS_IN = {"year": 365, "day": 1}
#: All that Moodle leaves out of the name of a file or folder.
_DROPPED = re.compile(r"""[\x00-\x1f\x7f&<>"`|':\\/]""")
#: A row in another language is taken for the header only if it has so many headings.
_MIN_COLUMNS = 5
_NAME_COLUMN = 1
#: How many of the differing maximum grades an error message lists.
_MAXIMA_SHOWN = 5


@dataclass(frozen=True)
class MoodleWorksheet(Gradebook):
    platform = "Moodle"

    @cached_property
    def _is_in_english(self) -> bool:
        return self.sheet.column("Identifier") is not None

    @property
    def tells_lateness(self) -> bool:
        """Lateness is a phrase in the status, and only the English one is known."""
        return self._is_in_english and self.sheet.column("Status") is not None

    def _days_late(self, row: Row) -> int:
        status = " ".join(self._cells_under(row, ["Status"]))
        lateness = _LATE.search(folded(status))
        if not lateness:
            return 0
        amounts = re.findall(r"(\d+) (\w+?)s? ", lateness[0])
        whole_days = sum(int(count) * _DAYS_IN.get(unit, 0) for count, unit in amounts)
        has_begun_another = any(unit not in _DAYS_IN for _, unit in amounts)
        return whole_days + 1 if has_begun_another else whole_days

    def _full_name(self, row: Row) -> str:
        """The student's full name. In an anonymous worksheet it is empty, or some other cell."""
        column = self.sheet.column("Full name") if self._is_in_english else _NAME_COLUMN
        return "" if column is None else row.cells[column]

    def _names_in(self, row: Row) -> list[str]:
        logins = self._cells_under(row, ["ID number", "Username", "Email address"])
        return [self._full_name(row), *logins]

    def match(self, submissions: Sequence[Submission]) -> list[Submission]:
        """As in ``Gradebook``, but refuse work that could be a student's or a group's."""
        senders = [each.sender for each in submissions if each.sender]
        # Outside English the column of groups is a guess, until some sender is found in it.
        has_groups = self._is_in_english or any(self._members(sender) for sender in senders)
        for sender in senders:
            is_a_groups_name = has_groups and _as_in_folder(sender.name) in self._groups_by_folder
            if is_a_groups_name and (rows := self._rows_of_student(sender)):
                problem = f"the work of {sender} could be this student's, or that of a group"
                raise self.sheet.error(rows[0], f"{problem} of the same name. Rename the group")
        return super().match(submissions)

    def _rows_of_sender(self, sender: Sender) -> Sequence[Row]:
        return self._rows_of_student(sender) or self._members(sender)

    def _rows_of_student(self, sender: Sender) -> list[Row]:
        # The name must match too, since a group and a student can have the same id.
        name = _as_in_folder(sender.name)
        return [row for row in self.students.get(sender.id, []) if self._is_called(row, name)]

    def _is_called(self, row: Row, name: str) -> bool:
        """Whether a folder's name means this row's student, by full name or as "Participant"."""
        participant = _PARTICIPANT.fullmatch(_identifier(self.sheet, row))
        assert participant is not None
        anonymous_name = participant["word"]
        for candidate in (_as_in_folder(self._full_name(row)), _as_in_folder(anonymous_name)):
            # Older Moodles give each member of a group a folder, called Group-Full Name.
            if candidate and (name == candidate or name.endswith(f"-{candidate}")):
                return True
        return False

    def _members(self, group: Sender) -> Sequence[Row]:
        """The rows of the group that a folder is named after."""
        folder = _as_in_folder(group.name)
        if not self._is_in_english and folder in self._students_folders:
            # The folder has a student's name. Outside English the column of groups is a guess,
            # and may really hold markers' names or logins, so a match there proves nothing.
            return []
        groups = self._groups_by_folder.get(folder, {})
        if len(groups) > 1:
            names = " or ".join(repr(name) for name in groups)
            raise InputError(
                f"{self.sheet.path}: the work of {group} could be that of the group {names}. "
                "Rename one of them in Moodle, and download the work and the worksheet again"
            )
        return next(iter(groups.values()), [])

    @cached_property
    def _groups_by_folder(self) -> dict[str, dict[str, list[Row]]]:
        """For each name that a folder may have, the groups that it could mean, with their rows."""
        groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for column in self._group_columns:
            for row in self.sheet.rows:
                name = composed(row.cells[column].strip())  # In Unicode's NFC.
                # Moodle may write "&" as "&amp;" before it drops the sign itself.
                for folder in {_as_in_folder(name), _as_in_folder(html.escape(name, quote=False))}:
                    groups[folder][name].append(row)
        groups.pop("", None)
        return groups

    @cached_property
    def _students_folders(self) -> set[str]:
        return {_as_in_folder(self._full_name(row)) for row in self.sheet.rows}

    @property
    def _group_columns(self) -> list[int]:
        """The columns that may name groups. Outside English, the two before the grade."""
        if self._is_in_english:
            column = self.sheet.column("Group")
            return [] if column is None else [column]
        grade_column = self.column
        before_the_grade = (grade_column - 2, grade_column - 1)
        return [column for column in before_the_grade if column > _NAME_COLUMN]

    def _obstacle(self, row: Row) -> str | None:
        answers = self._cells_under(row, ["Grade can be changed"])
        is_locked = any(folded(answer) == "no" for answer in answers)
        return "has a grade that is locked in Moodle" if is_locked else None

    def _table(self, marks: Mapping[int, str]) -> list[list[str]]:
        """The cells of the whole worksheet, with the marks filled in."""
        return [self.sheet.header, *(self._with_mark(row, marks) for row in self.sheet.rows)]

    def _import_notes(self, submissions: Sequence[Submission]) -> list[str]:
        return [
            "Moodle skips grades that were changed after the worksheet was downloaded, so regrade "
            "from a fresh one. If it skips those too, tick the import's box that allows updating "
            "records that have been modified more recently"
        ]


def is_header(cells: list[str], next_row: list[str]) -> bool:
    headings = {folded(cell) for cell in cells}
    if "identifier" in headings and "grade" in headings:
        return True
    filled = [cell for cell in cells if cell.strip()]
    is_above_a_participant = bool(next_row and _PARTICIPANT.fullmatch(next_row[0].strip()))
    return len(filled) >= _MIN_COLUMNS and is_above_a_participant


def read_worksheet(sheet: Sheet, wanted: str | None) -> MoodleWorksheet:
    """The worksheet. ``wanted`` is the heading of the grades, if the teacher gave it."""
    students = defaultdict(list)
    for row in sheet.rows:
        identifier = _identifier(sheet, row)
        match = _PARTICIPANT.fullmatch(identifier)
        if not match:
            raise sheet.error(row, f"{identifier!r} is no participant's identifier")
        students[match["id"]].append(row)

    grade = sheet.column(wanted or "Grade")
    if wanted and grade is None:
        raise InputError(f"{sheet.path} has no column {wanted!r}")
    maximum = _maximum_column(sheet, grade)
    if grade is None:
        grade = maximum - 1  # The grade's column comes just before the maximum's.
        entered = [row.cells[grade] for row in sheet.rows if row.cells[grade]]
        if any(read_number(cell) is None for cell in entered):
            raise InputError(f"{sheet.path}: pass --column with the heading of the grades")
    out_of = sheet.rows[0].cells[maximum].strip()
    return MoodleWorksheet(sheet, grade, out_of, dict(students))


def _identifier(sheet: Sheet, row: Row) -> str:
    column = sheet.column("Identifier") or 0
    return row.cells[column].strip()


def _maximum_column(sheet: Sheet, grade: int | None) -> int:
    """The column of the maximum grade, which follows the grade and is the same for all."""
    named = sheet.column("Maximum grade")
    if named is not None:
        if not _is_one_positive_number(sheet, named):
            values = sorted({row.cells[named] for row in sheet.rows})
            found = ", ".join(repr(value) for value in values[:_MAXIMA_SHOWN])
            raise InputError(f"{sheet.path}: the maximum grade must be one number, and is {found}")
        return named

    for column in reversed(range(_NAME_COLUMN + 1, len(sheet.header))):
        may_follow_the_grade = grade is None or column == grade + 1
        if may_follow_the_grade and _is_one_positive_number(sheet, column):
            return column
    raise InputError(f"{sheet.path} has no maximum grade: Moodle must grade it in points")


def _is_one_positive_number(sheet: Sheet, column: int) -> bool:
    values = {read_number(row.cells[column]) for row in sheet.rows}
    return len(values) == 1 and all(values)


def _as_in_folder(name: str) -> str:
    """A name in a form that can be compared with the name of a folder in Moodle's download.

    Dots and hyphens are kept, since without them "Lab 1-12" and "Lab 11-2" would be equal.
    """
    return folded(_DROPPED.sub("", name.replace("_", " ")))
