"""Parses the names that Canvas and Moodle give to the files in a bulk download.

- Moodle: ``Full Name_id_assignsubmission_file``, as a folder or in front of a file's name.
- Canvas: ``name[_LATE]_id_number_file``, where the id is the sender's and the number is the file's.

A *reading* is one way to split a name into those pieces. A Canvas name has several readings if the
sender's name or the file's own name holds a number.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from gnncheck.grading.intake.names import composed, folded
from gnncheck.reference.errors import InputError

#: The students of a Canvas gradebook: for each id, the names that its row gives.
Roster = Mapping[str, Collection[str]]

_MOODLE = re.compile(
    r"(?P<name>.+?)(?:_(?P<id>\d+))?_+assignsubmission_(?:file|onlinetext)_?(?P<file>.*)"
)
_CANVAS_FILE = r"_(?:(?P<number>\d{1,18})_(?P<file>.+)|(?P<entry>(?:text|link)\.html))"
_CANVAS_ANONYMOUS = re.compile(r"(?P<late>LATE_)?anon_(?P<id>[A-Za-z0-9]+)" + _CANVAS_FILE)
_CANVAS_AFTER_NAME = re.compile(r"(?P<late>_(?i:late))?_(?P<id>\d{1,18})" + _CANVAS_FILE)
#: A number below this is taken for a group's, as in team_1. Canvas's ids are rarely so small.
_FIRST_ID = 100


@dataclass(frozen=True)
class Sender:
    """A student or a group, as a platform knows them. Moodle's default group has no id."""

    platform: Literal["Canvas", "Moodle"]
    name: str
    id: str
    anonymous: bool = False

    def __str__(self) -> str:
        return f"{self.name}_{self.id}" if self.id else self.name

    def is_named_in(self, roster: Roster) -> bool:
        """Whether the gradebook has this id under this name. It lists no names of groups."""
        names = {as_canvas_writes(name) for name in roster.get(self.id, ())}
        return as_canvas_writes(self.name) in names


@dataclass(frozen=True)
class Upload:
    """What the name of one file or folder in a bulk download says.

    Attributes:
        file: the name that the student gave it. Empty for a folder.
        number: Canvas's id of the file, which grows with time. 0 for a text entry or a link.
    """

    sender: Sender
    file: str
    number: int = 0
    late: bool = False

    def is_certain(self, roster: Roster) -> bool:
        """Whether the name must be a platform's, unlike hw_2_1001_ada.py, which anyone may type."""
        sender = self.sender
        if sender.platform == "Moodle" or sender.anonymous:
            return True
        is_text_or_link = not self.number
        return self.late or is_text_or_link or sender.is_named_in(roster)


def as_canvas_writes(name: str) -> str:
    """A name as it starts a file's name in a download: lovelaceada for "Lovelace, Ada"."""
    return "".join(letter for letter in folded(name) if letter.isalnum())


def has_platform_form(name: str) -> bool:
    return bool(_readings(name))


def read_uploads(names: Iterable[str], roster: Roster) -> dict[str, Upload]:
    """The likeliest reading of each name. Names that have no platform's form are left out.

    The names with only one reading help to decide the others: they show which senders exist, and
    how large the files' numbers are.
    """
    readings = {name: _possible_readings(name, roster) for name in names}
    unambiguous = [found[0] for found in readings.values() if len(found) == 1]
    senders = {upload.sender for upload in unambiguous}
    numbers = [upload.number for upload in unambiguous if upload.number]
    usual_number = median(numbers) if numbers else None

    uploads = {}
    for name, found in readings.items():
        if not found:
            continue
        of_known_sender = [upload for upload in found if upload.sender in senders]
        uploads[name] = _likeliest(of_known_sender or found, usual_number)
    return uploads


def _readings(name: str) -> list[Upload]:
    """Each way to read a name. In team_1_57_903_hw.py, the id may be 1 or 57."""
    name = composed(name)
    if match := _MOODLE.fullmatch(name):
        sender = Sender("Moodle", match["name"], match["id"] or "")
        return [Upload(sender, match["file"])]
    if match := _CANVAS_ANONYMOUS.fullmatch(name):
        sender = Sender("Canvas", "anon", match["id"], anonymous=True)
        return [_canvas_upload(sender, match)]

    readings = []
    for underscore in re.finditer("_", name):
        senders_name = name[: underscore.start()]
        match = _CANVAS_AFTER_NAME.fullmatch(name, underscore.start())
        swallows_late_mark = senders_name.lower().endswith("_late")
        if match and senders_name and not swallows_late_mark:
            sender = Sender("Canvas", senders_name, match["id"])
            readings.append(_canvas_upload(sender, match))
    return readings


def _canvas_upload(sender: Sender, match: re.Match[str]) -> Upload:
    file = match["file"] or match["entry"]
    return Upload(sender, file, int(match["number"] or 0), late=bool(match["late"]))


def _possible_readings(name: str, roster: Roster) -> list[Upload]:
    """The readings of a name that are consistent with the gradebook.

    Raises InputError if they fit two students, since a wrong guess would swap their marks.
    """
    readings = _readings(name)
    for upload in readings:
        if upload.sender.is_named_in(roster):
            return [upload]

    with_a_row = [upload for upload in readings if upload.sender.id in roster]
    if len(with_a_row) > 1:
        ids = " or ".join(upload.sender.id for upload in with_a_row)
        raise InputError(
            f"{name!r} could be from the student with the ID {ids}. "
            "Rename it, so that no number stands alone before the ID"
        )
    # If the supposed file number is a student's id, as 1001 may be in hw_2_1001_ada.py, then the
    # student typed the name, and the reading is dropped.
    return [
        upload
        for upload in with_a_row or readings
        if upload.is_certain(roster) or str(upload.number) not in roster
    ]


def _likeliest(readings: Sequence[Upload], usual_number: float | None) -> Upload:
    """The most plausible of a name's readings. ``usual_number`` is the median file number.

    Where there are several, the gradebook has none of their ids. So a wrong choice can misname the
    result, but cannot put it in another student's row.
    """
    if len(readings) == 1:
        return readings[0]
    for upload in readings:
        if upload.late:
            return upload
    if usual_number is not None:
        # The files of one assignment have numbers that lie close together.
        usual = math.log1p(usual_number)
        return min(readings, key=lambda upload: abs(math.log1p(upload.number) - usual))
    # In team_1_4711_903_hw.py, the first reading has the id 1. The second has the id 4711 and the
    # file number 903.
    first, second = readings[:2]
    starts_with_group_number = int(first.sender.id) < _FIRST_ID <= second.number
    return second if starts_with_group_number else first
