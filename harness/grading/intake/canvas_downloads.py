"""Tells a real Canvas download from a folder whose file names only look like Canvas's.

Canvas names files ``sender_id_number_file``. A student's own ``hw_2_1001_ada.py`` has that form
too, and believing it would mark every file that starts with ``hw_2`` as one student's.

``items`` are the files and subfolders at the top of the folder, by name. ``uploads`` holds what
each name would mean if Canvas had made it. The ``roster`` has the gradebook's students, by id.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gnncheck.grading.assignment.tasks import Assignment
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

    # A teacher may add work that came by e-mail, but less of it than Canvas gave.
    other_work = [name for name in items if name not in uploads and _may_be_code(items[name])]
    is_mostly_other_work = len(other_work) >= len(uploads)

    return repeats_a_number or gives_an_id_two_names or is_mostly_other_work


def doubtful_files(
    uploads: Mapping[str, Upload],
    items: Items,
    assignment: Assignment,
    roster: Roster,
) -> list[str]:
    """The files that would be joined under one sender, but may be several students' work.

    A sender's files are judged by their *outlines*: which tasks each defines, and what it imports.
    Two that define the same tasks suggest two students, and one that imports another suggests one.
    """
    files_of: dict[Sender, list[str]] = defaultdict(list)
    for name, upload in uploads.items():
        files_of[upload.sender].append(name)
    has_one_sender_name = len({folded(sender.name) for sender in files_of}) == 1

    doubtful = []
    for names in files_of.values():
        if len(names) == 1 or any(uploads[name].is_certain(roster) for name in names):
            continue
        # utils.py and utils-1.py are two versions of one file, so only one of them is kept.
        versions = [outline(uploads[name].file, items[name], assignment) for name in names]
        by_original_name = {_COPY_NUMBER.sub("", each.name): each for each in versions}
        outlines = [replace(each, name=name) for name, each in by_original_name.items()]

        repeats_a_name = len({uploads[name].file for name in names}) < len(names)
        looks_like_several_students = repeats_a_name or repeat_one_another(outlines)
        # If every name starts with the same "sender", only imports can show that it is one person.
        has_nothing_to_go_by = has_one_sender_name and not are_one_program(outlines)
        if looks_like_several_students or has_nothing_to_go_by:
            doubtful += names

    # In a real download, a few students hand in a draft beside their work, which looks doubtful
    # too. So doubts about under half of the files are dismissed, if the senders' names vary.
    is_rare = 2 * len(doubtful) < len(uploads)
    return [] if is_rare and not has_one_sender_name else doubtful


def _may_be_code(entries: Sequence[ListedPath]) -> bool:
    return any(entry.suffix in (*CODE_SUFFIXES, ".zip") for entry in entries)
