"""The names that Canvas and Moodle give to what students upload."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

_CANVAS_SENDER = r"(?P<name>.+?)(?P<late>_(?i:late))?_(?P<user>\d+)"
_CANVAS_ANONYMOUS = r"(?P<late>LATE_)?(?P<name>anon)_(?P<user>[A-Za-z0-9]+)"
_CANVAS_FILE = r"_(?:(?P<number>\d{1,18})_(?P<file>.+)|(?P<entry>(?:text|link)\.html))"
_CANVAS = [re.compile(sender + _CANVAS_FILE) for sender in (_CANVAS_ANONYMOUS, _CANVAS_SENDER)]
_MOODLE = re.compile(
    r"(?P<name>.+?)(?:_(?P<user>\d+))?_+assignsubmission_(?:file|onlinetext)_?(?P<file>.*)"
)
_LEADING_NUMBER = re.compile(r"(?P<number>\d{1,18})_(?P<file>.+)")
#: Groups are numbered below this, and Canvas's ids hardly ever are.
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


@dataclass(frozen=True)
class Upload:
    """One entry of a bulk download.

    Attributes:
        file: the name that the student gave it. Empty for a folder.
        number: Canvas's id of the file, which grows with time.
    """

    sender: Sender
    file: str
    number: int = 0
    late: bool = False


def read_upload(name: str) -> Upload | None:
    """What a name says, if it has the form of a platform's."""
    if match := _MOODLE.fullmatch(name):
        return Upload(Sender("Moodle", match["name"], match["user"] or ""), match["file"])
    for pattern in _CANVAS:
        if match := pattern.fullmatch(name):
            sender = Sender("Canvas", match["name"], match["user"], pattern is _CANVAS[0])
            file = match["file"] or match["entry"]
            return Upload(sender, file, int(match["number"] or 0), bool(match["late"]))
    return None


def read_uploads(names: Iterable[str], known_ids: Collection[str] = ()) -> dict[str, Upload]:
    """The names of one download that have such a form.

    In team_1_57_903_hw.py the id may be 1 or 57. The gradebook's ids settle it, or else the file
    numbers of the others, since those of one assignment lie close together.
    """
    uploads = {name: upload for name in names if (upload := read_upload(name))}
    others = {name: other for name, upload in uploads.items() if (other := _as_group(upload))}
    sure = [u.number for name, u in uploads.items() if u.number and name not in others]
    usual = math.log1p(median(sure)) if sure else None
    for name, group in others.items():
        student = uploads[name]
        if (student.sender.id in known_ids) != (group.sender.id in known_ids):
            is_group = group.sender.id in known_ids
        elif usual is not None:
            gaps = [abs(math.log1p(upload.number) - usual) for upload in (group, student)]
            is_group = gaps[0] < gaps[1]
        else:
            is_group = int(student.sender.id) < _FIRST_ID <= group.number
        if is_group:
            uploads[name] = group
    return uploads


def _as_group(upload: Upload) -> Upload | None:
    """The other reading of three numbers in a row, in which the first ends a group's name."""
    sender, match = upload.sender, _LEADING_NUMBER.fullmatch(upload.file)
    if not match or sender.platform != "Canvas" or sender.anonymous or upload.late:
        return None
    group = replace(sender, name=str(sender), id=str(upload.number))
    return Upload(group, match["file"], int(match["number"]))
