"""Tells Canvas's download from a folder whose names only look like it, as hw_2_1001_ada.py does.

Taken for Canvas's, every file that starts with hw_2 would be marked as one student's.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.evidence import are_one_program, outline, repeat_one_another
from gnncheck.grading.intake.listing import Items, ListedPath
from gnncheck.grading.intake.names import folded
from gnncheck.grading.intake.platforms import Roster, Sender, Upload
from gnncheck.grading.intake.submissions import CODE_SUFFIXES

#: Canvas calls a second upload of utils.py utils-1.py.
_COPY_NUMBER = re.compile(r"-\d+$")


def cannot_be_a_download(uploads: Mapping[str, Upload], items: Items) -> bool:
    """Whether the folder has something that Canvas never makes."""
    numbered = [(upload.sender, upload.number) for upload in uploads.values() if upload.number]
    repeats_a_number = len(set(numbered)) < len(numbered)

    senders = {upload.sender for upload in uploads.values()}
    gives_an_id_two_names = len({sender.id for sender in senders}) < len(senders)

    # A teacher may add work that came by e-mail, but that is the lesser part.
    other_work = [name for name in items if name not in uploads and _may_be_code(items[name])]
    is_mostly_other_work = len(other_work) >= len(uploads)

    return repeats_a_number or gives_an_id_two_names or is_mostly_other_work


def doubtful_files(
    uploads: Mapping[str, Upload],
    items: Items,
    assignment: Assignment,
    roster: Roster,
) -> list[str]:
    """Files that Canvas's reading would join, though they may be several students'."""
    files_of: dict[Sender, list[str]] = defaultdict(list)
    for name, upload in uploads.items():
        files_of[upload.sender].append(name)
    all_start_alike = len({folded(sender.name) for sender in files_of}) == 1

    doubtful = []
    for names in files_of.values():
        if len(names) == 1 or any(uploads[name].is_certain(roster) for name in names):
            continue
        parts = [outline(uploads[name].file, items[name], assignment) for name in names]
        originals = {_COPY_NUMBER.sub("", part.name): part for part in parts}
        parts = [replace(part, name=name) for name, part in originals.items()]
        repeats_a_name = len({uploads[name].file for name in names}) < len(names)
        looks_like_a_class = repeats_a_name or repeat_one_another(parts)
        has_nothing_to_go_by = all_start_alike and not are_one_program(parts)
        if looks_like_a_class or has_nothing_to_go_by:
            doubtful += names

    # In a true download, a few students hand in a draft beside their work.
    is_rare = 2 * len(doubtful) < len(uploads)
    return [] if is_rare and not all_start_alike else doubtful


def _may_be_code(entries: Sequence[ListedPath]) -> bool:
    return any(entry.suffix in (*CODE_SUFFIXES, ".zip") for entry in entries)
