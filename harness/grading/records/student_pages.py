"""Each student's page of feedback, and the name of its file."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.names import folded
from gnncheck.grading.records.marks import StudentMarks

#: A file's name may have 255 bytes, and a letter takes up to 4. This leaves room for the digest
#: and for ".html".
_MAX_LETTERS = 60
_DIGEST_LENGTH = 8


def student_page(assignment: Assignment, result: StudentMarks) -> str:
    from gnncheck.pages import render

    return render("marks.html", title=assignment.title, result=result)


def page_names(names: Sequence[str]) -> list[str]:
    """A safe file name for each student, unique even where the file system ignores letter case.

    Teachers send pages out by their file names, so a name must never come to mean another student.
    If two students would share a file name, both get a digest of their full name appended. A
    running number would not do, since it changes with the order of the class.
    """
    safe_names = [_safe(name) for name in names]
    uses = Counter(folded(safe) for safe in safe_names)

    files = []
    for name, safe in zip(names, safe_names, strict=True):
        if uses[folded(safe)] == 1 and len(safe) <= _MAX_LETTERS:
            files.append(f"{safe}.html")
        else:
            digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
            files.append(f"{safe[:_MAX_LETTERS]}-{digest}.html")
    return files


def _safe(name: str) -> str:
    """The name with each run of unsafe characters replaced by one underscore."""
    marked = "".join(character if _is_safe(character) else "/" for character in name)
    return re.sub("/+", "_", marked).lstrip(".-") or "student"


def _is_safe(character: str) -> bool:
    is_accent_or_vowel_sign = unicodedata.category(character).startswith("M")
    return character.isalnum() or character in "_.-" or is_accent_or_vowel_sign
