"""Each student's page of feedback, and the name of its file."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.names import folded
from gnncheck.grading.records.marks import StudentMarks

#: With four bytes to a letter, this leaves room for an ending in the 255 that a file's name has.
_MAX_LETTERS = 60
_DIGEST_LENGTH = 8


def student_page(assignment: Assignment, result: StudentMarks) -> str:
    from gnncheck.pages import render

    return render("marks.html", title=assignment.title, result=result)


def page_names(names: Sequence[str], class_page: Path | None) -> list[str]:
    """A safe file name for each student, apart even where the file system ignores case.

    Pages are sent out by their files' names. So where two would share one, neither keeps it, and
    what tells them apart comes from the whole name, and not from a place in the class.
    """
    safe_names = [_safe(name) for name in names]
    uses = Counter(folded(safe) for safe in safe_names)
    if class_page:
        uses[folded(class_page.stem)] += 1

    files = []
    for name, safe in zip(names, safe_names, strict=True):
        if uses[folded(safe)] == 1 and len(safe) <= _MAX_LETTERS:
            files.append(f"{safe}.html")
        else:
            digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
            files.append(f"{safe[:_MAX_LETTERS]}-{digest}.html")
    return files


def _safe(name: str) -> str:
    marked = "".join(sign if _is_safe(sign) else "/" for sign in name)
    return re.sub("/+", "_", marked).lstrip(".-") or "student"


def _is_safe(sign: str) -> bool:
    is_accent_or_vowel_sign = unicodedata.category(sign).startswith("M")
    return sign.isalnum() or sign in "_.-" or is_accent_or_vowel_sign
