"""Works out who handed in what, from files, folders and the bulk zips of Canvas and Moodle.

Files are joined as one student's only for a reason: a platform names one sender, they lie in one
entry of a class, they are one program, or the teacher says so. If not, the teacher is asked.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake import evidence
from gnncheck.grading.intake.canvas_downloads import cannot_be_a_download, doubtful_files
from gnncheck.grading.intake.listing import (
    Items,
    ListedPath,
    UnsafeZip,
    by_first_part,
    file_entry,
    folder_entries,
    inside,
    zip_entries,
)
from gnncheck.grading.intake.names import shown
from gnncheck.grading.intake.platforms import (
    Roster,
    Sender,
    Upload,
    has_platform_form,
    read_uploads,
)
from gnncheck.grading.intake.submissions import Submission
from gnncheck.reference.errors import InputError

Folders = Literal["auto", "class", "student", "canvas"]

_NAMES_SHOWN = 3


def find_submissions(
    paths: Sequence[Path],
    assignment: Assignment,
    folders: Folders = "auto",
    leave_out: Iterable[Path] = (),
    roster: Roster | None = None,
) -> list[Submission]:
    """One submission for each student, each with a name of its own.

    Args:
        leave_out: files that lie among the work and are none, such as earlier results.
        roster: the students of Canvas's gradebook, whose ids decide names that read two ways.
    """
    paths = list(dict.fromkeys(paths))
    not_work = frozenset(path.resolve() for path in [*leave_out, *assignment.files])
    finder = _Finder(assignment, folders, roster or {}, has_one_path=len(paths) == 1)

    found: list[tuple[Path, Submission]] = []
    for path in paths:
        whole = _as_one_submission(path, not_work, finder.has_one_path)
        if _is_container(path) and not finder.is_one_student(whole.entries):
            found += [(path, each) for each in finder.class_in(path, whole.entries)]
        else:
            found.append((path.parent, finder.with_sender(whole)))
    return _named_apart(found)


def _is_container(path: Path) -> bool:
    return path.is_dir() or (path.is_file() and path.suffix.lower() == ".zip")


def _as_one_submission(path: Path, not_work: frozenset[Path], is_only_path: bool) -> Submission:
    name = Path(os.path.abspath(path)).name
    if not _is_container(path):
        problem = None if path.exists() else f"{name} does not exist"
        return Submission.of_file(name, [file_entry(path, name)], problem)
    try:
        if path.is_dir():
            return Submission.of_folder(name, folder_entries(path, not_work))
        return Submission.of_file(name, zip_entries(name, path))
    except (InputError, OSError) as error:
        if isinstance(error, UnsafeZip) and is_only_path:
            raise
        return Submission.of_file(name, problem=str(error))


@dataclass(frozen=True)
class _Finder:
    """Decides what the folders and zips of one run hold."""

    assignment: Assignment
    folders: Folders
    roster: Roster
    has_one_path: bool

    def with_sender(self, submission: Submission) -> Submission:
        """The submission, which may be one entry of a platform's download, given by itself."""
        upload = read_uploads([submission.name], self.roster).get(submission.name)
        if upload is None:
            return submission
        return replace(submission, sender=upload.sender, late=upload.late)

    def is_one_student(self, entries: Sequence[ListedPath]) -> bool:
        if self.folders == "student" or not entries:
            return True
        return self.folders == "auto" and self._is_one_piece_of_work(entries)

    def class_in(self, path: Path, entries: Sequence[ListedPath]) -> list[Submission]:
        """The students in a folder or zip that is not known to be one student's."""
        items = by_first_part(entries)
        if _is_lone_folder(items) and not self._is_one_piece_of_work(inside(entries)):
            items = _unwrapped(items)
        uploads = self._uploads(path, items)
        if not uploads:
            self._require_a_class(path, items)

        submissions = _from_platform(items, uploads)
        for name, own in items.items():
            if name not in uploads:
                submissions += _from_entry(name, own)
        return sorted(submissions, key=lambda submission: submission.name)

    def _is_one_piece_of_work(self, entries: Sequence[ListedPath]) -> bool:
        items = _unwrapped(by_first_part(entries))
        if any(has_platform_form(name) or _is_zip(own) for name, own in items.items()):
            return False
        return evidence.are_one_program(evidence.outlines(items, self.assignment))

    def _uploads(self, path: Path, items: Items) -> dict[str, Upload]:
        """The items that a platform has named."""
        uploads = read_uploads(items, self.roster)
        if self.folders == "canvas":
            return uploads
        from_canvas = {
            name: upload for name, upload in uploads.items() if upload.sender.platform == "Canvas"
        }
        certain = {
            name: upload for name, upload in uploads.items() if upload.is_certain(self.roster)
        }
        if cannot_be_a_download(from_canvas, items):
            return certain
        doubtful = doubtful_files(from_canvas, items, self.assignment, self.roster)
        if not doubtful:
            return uploads
        if self.folders == "class":
            return certain
        raise InputError(
            f"{path} holds {_listed(doubtful)}, which may be several students' work, or what one "
            "uploaded to Canvas. Pass --folders class if each file is a student's, "
            "or --folders canvas if this is Canvas's download"
        )

    def _require_a_class(self, path: Path, items: Items) -> None:
        """Refuse items that are not known to be one student's each."""
        if len(items) == 1:
            [(name, entries)] = items.items()
            if _is_zip(entries) and not self._is_one_piece_of_work(_contents(entries)):
                raise InputError(
                    f"{path} holds only {shown(name)}, which may be a whole class. Give that zip"
                )
        elif self.folders == "auto" and not self._is_certainly_a_class(items):
            raise InputError(
                f"{path} may be a class or one student's work: it holds {_listed(items)}. Pass "
                "--folders class if each of those is a student's, or else --folders student"
            )

    def _is_certainly_a_class(self, items: Items) -> bool:
        # One of several folders, as in `grade hw class/*`, may be a student's with a draft in it.
        if not self.has_one_path:
            return False
        parts = evidence.outlines(items, self.assignment)
        if evidence.import_one_another(parts) or not evidence.repeat_one_another(parts):
            return False
        sections = [own for own in items.values() if self._looks_like_a_class(_contents(own))]
        answers = [part for part in parts if part.tasks]
        return 2 * len(sections) < len(answers)

    def _looks_like_a_class(self, entries: Sequence[ListedPath]) -> bool:
        items = _unwrapped(by_first_part(entries))
        if len(items) < 2:
            return False
        return evidence.repeat_one_another(evidence.outlines(items, self.assignment))


def _is_zip(entries: Sequence[ListedPath]) -> bool:
    """Whether an item is a zip file."""
    return any(entry.is_at_top and entry.suffix == ".zip" for entry in entries)


def _contents(entries: Sequence[ListedPath]) -> list[ListedPath]:
    """What a folder or a zip holds. A zip that cannot be read is reported when it is marked."""
    if not _is_zip(entries):
        return inside(entries)
    try:
        return zip_entries(entries[0].path, entries[0].read())
    except InputError:
        return []


def _is_lone_folder(items: Items) -> bool:
    """Whether there is only a folder around everything, as in most zips."""
    if len(items) != 1:
        return False
    [(name, entries)] = items.items()
    return bool(inside(entries)) and not has_platform_form(name)


def _unwrapped(items: Items) -> Items:
    while _is_lone_folder(items):
        [entries] = items.values()
        items = by_first_part(inside(entries))
    return items


def _from_platform(items: Items, uploads: Mapping[str, Upload]) -> list[Submission]:
    """A submission for each sender, with the files under their own names, the newest last."""
    sent: dict[Sender, list[ListedPath]] = defaultdict(list)
    for name, upload in sorted(uploads.items(), key=lambda pair: pair[1].number):
        own_name = upload.file or name
        for file in _files_at_top(items[name]):
            sent[upload.sender].append(replace(file, parts=(own_name,)))
        sent[upload.sender] += inside(items[name])
    late = {upload.sender for upload in uploads.values() if upload.late}
    return [
        Submission(str(sender), entries, late=sender in late, sender=sender)
        for sender, entries in sent.items()
    ]


def _from_entry(name: str, entries: Sequence[ListedPath]) -> list[Submission]:
    """Mostly one. A zip may hold two files of one name, and they are not one student's for that."""
    submissions = [Submission.of_file(name, [file]) for file in _files_at_top(entries)]
    in_folder = inside(entries)
    if in_folder or not submissions:
        submissions.append(Submission.of_folder(name, in_folder))
    return submissions


def _files_at_top(entries: Sequence[ListedPath]) -> list[ListedPath]:
    return [entry for entry in entries if entry.is_at_top and entry.is_file]


def _listed(names: Iterable[str]) -> str:
    names = [shown(name) for name in names]
    listed = ", ".join(names[:_NAMES_SHOWN])
    left_out = len(names) - _NAMES_SHOWN
    return f"{listed} and {left_out} more" if left_out > 0 else listed


def _named_apart(found: Sequence[tuple[Path, Submission]]) -> list[Submission]:
    """Equal names get their folders in front, and then a number."""
    counts = Counter(shown(submission.name) for _, submission in found)
    taken: set[str] = set()
    renamed = []
    for folder, submission in found:
        wanted = shown(submission.name)
        if counts[wanted] > 1:
            wanted = shown(str(folder / submission.name))
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted} ({number})"
        taken.add(name)
        renamed.append(replace(submission, name=name))
    return renamed
