"""Works out who handed in what, from files, folders and the bulk zips of Canvas and Moodle.

Files are joined into one submission only on evidence: a platform names the same sender for them,
they share one subfolder of a class, they form one program, or the teacher says so with
``--folders``. Without such evidence, an InputError asks the teacher to decide.

Terms:

- An *entry* is a file or subfolder, at any depth, of a folder or zip that the teacher gave.
- An *item* is a file or subfolder at the top of that folder or zip, with all the entries below it.
  In a class that came from no platform, each item is one student's work.
- An *upload* is an item whose name was made by a *platform* (Canvas or Moodle), and so tells who
  sent it, as ``lovelaceada_12_903_hw.py`` does.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake import evidence
from gnncheck.grading.intake.canvas_downloads import cannot_be_a_download, doubtful_files
from gnncheck.grading.intake.listing import (
    Items,
    ListedPath,
    UnsafeZip,
    file_entry,
    folder_contents,
    folder_entries,
    top_level_items,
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
from gnncheck.grading.intake.submissions import CODE_SUFFIXES, Submission
from gnncheck.reference.errors import InputError

#: The values of --folders, which says what each given folder or zip holds.
Folders = Literal["auto", "class", "student", "canvas"]

_NAMES_SHOWN = 3


def find_submissions(
    paths: Sequence[Path],
    assignment: Assignment,
    folders: Folders = "auto",
    leave_out: Iterable[Path] = (),
    roster: Roster | None = None,
) -> list[Submission]:
    """One submission for each student, each with a unique name.

    Args:
        leave_out: files that lie among the students' work but are not part of it, such as the
            results of an earlier run.
        roster: the students in Canvas's gradebook. Their ids decide file names that can be read in
            two ways.
    """
    paths = list(dict.fromkeys(paths))
    not_work = frozenset(path.resolve() for path in [*leave_out, *assignment.file_digests])
    finder = _Finder(assignment, folders, roster or {}, has_one_path=len(paths) == 1)

    found: list[tuple[Path, Submission]] = []  # Each with the folder or zip that holds it.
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
    """Everything at a path, taken as one student's work. It may yet turn out to be a class.

    A path that cannot be read gives a submission that records the problem, so that the other
    students are still marked. An unsafe zip raises if there is nothing else to mark.
    """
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
        """The submission with its sender and lateness filled in, if a platform made its name."""
        upload = read_uploads([submission.name], self.roster).get(submission.name)
        if upload is None:
            return submission
        return replace(submission, sender=upload.sender, late=upload.late)

    def is_one_student(self, entries: Sequence[ListedPath]) -> bool:
        if self.folders == "student" or not entries:
            return True
        return self.folders == "auto" and self._is_one_piece_of_work(entries)

    def class_in(self, path: Path, entries: Sequence[ListedPath]) -> list[Submission]:
        """A submission for each student in a folder or zip that is not one student's work."""
        items = top_level_items(entries)
        # A lone folder wraps the class, unless it holds one piece of work and so is a class of one.
        if _is_lone_folder(items) and not self._is_one_piece_of_work(folder_contents(entries)):
            items = _unwrapped(items)
        uploads = self._uploads(path, items)
        if not uploads:
            self._require_a_class(path, items)
        other_items = {name: item for name, item in items.items() if name not in uploads}
        if self.folders == "auto":
            self._require_one_student_each(path, other_items)

        submissions = _from_platform(items, uploads)
        for name, item in other_items.items():
            submissions += _from_item(name, item)
        return sorted(submissions, key=lambda submission: submission.name)

    def _is_one_piece_of_work(self, entries: Sequence[ListedPath]) -> bool:
        """Whether the entries form one program, with no upload or zip at their top."""
        items = _unwrapped(top_level_items(entries))
        if any(has_platform_form(name) or _is_zip(item) for name, item in items.items()):
            return False
        return evidence.are_one_program(evidence.outlines(items, self.assignment))

    def _uploads(self, path: Path, items: Items) -> dict[str, Upload]:
        """The items that a platform has named, each with what its name says.

        Students can choose names that look like Canvas's. Read as uploads, ``hw_2_1001_ada.py`` and
        ``hw_2_1002_bo.py`` would be joined as the work of a sender "hw" with the id 2. So such
        names are believed only if the folder as a whole looks like a real download.
        """
        uploads = read_uploads(items, self.roster)
        if self.folders == "canvas":  # The teacher vouches for every name.
            return uploads
        from_canvas = {
            name: upload for name, upload in uploads.items() if upload.sender.platform == "Canvas"
        }
        # These names have a feature that only a platform gives, so they count in any folder.
        certain = {
            name: upload for name, upload in uploads.items() if upload.is_certain(self.roster)
        }
        if cannot_be_a_download(from_canvas, items):
            return certain
        doubtful = doubtful_files(from_canvas, items, self.assignment, self.roster)
        if not doubtful:  # Believing the names does not seem to join different students.
            return uploads
        if self.folders == "class":  # The teacher says that each file is one student's.
            return certain
        raise InputError(
            f"{path} holds {_listed(doubtful)}, which may be several students' work, or what one "
            "uploaded to Canvas. Pass --folders class if each file is a student's, "
            "or --folders canvas if this is Canvas's download"
        )

    def _require_a_class(self, path: Path, items: Items) -> None:
        """Raise InputError unless the items are known to be a class, and not one student's work.

        A single item is a class of one, unless it is a zip that may hold a whole class.
        """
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
        """Whether the items answer the same tasks, and none of them imports another."""
        # One of several folders, as in `grade hw class/*`, may be a student's with a draft in it.
        if not self.has_one_path:
            return False
        outlines = evidence.outlines(items, self.assignment)
        return evidence.repeat_one_another(outlines) and not evidence.import_one_another(outlines)

    def _require_one_student_each(self, path: Path, items: Items) -> None:
        """Raise InputError if a subfolder or zip in a class may hold several students' work.

        A folder ``late`` with two students in it looks just like one student's folder with a draft
        beside the final version. Marked as one submission, it would leave a student without marks.
        """
        doubtful = [name for name, item in items.items() if self._repeats_answers(_contents(item))]
        if doubtful:
            raise InputError(
                f"in {path}, the same tasks are answered more than once within "
                f"{_listed(doubtful)}. That may be several students' work, or drafts by one "
                "student. Pass --folders class if each folder or zip is one student's, or else "
                "move each student's work up beside that of the others"
            )

    def _repeats_answers(self, entries: Sequence[ListedPath]) -> bool:
        """Whether two of the items, or two code files at any depth, answer the same tasks."""
        items = _unwrapped(top_level_items(entries))
        if len(items) < 2:
            return False
        files = {entry.path: [entry] for entry in entries if entry.suffix in CODE_SUFFIXES}
        return any(
            evidence.repeat_one_another(evidence.outlines(grouping, self.assignment))
            for grouping in (items, files)
        )


def _is_zip(entries: Sequence[ListedPath]) -> bool:
    """Whether an item is a zip file."""
    return any(entry.is_at_top and entry.suffix == ".zip" for entry in entries)


def _contents(entries: Sequence[ListedPath]) -> list[ListedPath]:
    """The entries in an item that is a folder or a zip. Any other file has none.

    A zip that cannot be read has none either. Its error is reported when it is marked.
    """
    if not _is_zip(entries):
        return folder_contents(entries)
    try:
        return zip_entries(entries[0].path, entries[0].read())
    except InputError:
        return []


def _is_lone_folder(items: Items) -> bool:
    """Whether the only item is a folder that wraps everything else, as in most zips."""
    if len(items) != 1:
        return False
    [(name, entries)] = items.items()
    return bool(folder_contents(entries)) and not has_platform_form(name)


def _unwrapped(items: Items) -> Items:
    """The items that are left once every lone folder around them is removed."""
    while _is_lone_folder(items):
        [entries] = items.values()
        items = top_level_items(folder_contents(entries))
    return items


def _from_platform(items: Items, uploads: Mapping[str, Upload]) -> list[Submission]:
    """A submission for each sender. Its files get their original names, and the newest is last."""
    sent: dict[Sender, list[ListedPath]] = defaultdict(list)
    for name, upload in sorted(uploads.items(), key=lambda pair: pair[1].number):
        original_name = upload.file or name
        for file in _files_at_top(items[name]):
            sent[upload.sender].append(replace(file, parts=(original_name,)))
        sent[upload.sender] += folder_contents(items[name])
    late = {upload.sender for upload in uploads.values() if upload.late}
    return [
        Submission(str(sender), entries, late=sender in late, sender=sender)
        for sender, entries in sent.items()
    ]


def _from_item(name: str, entries: Sequence[ListedPath]) -> list[Submission]:
    """The submissions in an item that no platform has named, which is usually one.

    A zip can hold several files with the very same name, and they then form one item. An equal name
    does not show that one student wrote them, so each file is a submission of its own.
    """
    submissions = [Submission.of_file(name, [file]) for file in _files_at_top(entries)]
    in_folder = folder_contents(entries)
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
    """The submissions with unique names. Equal names get their folder, and if need be a number."""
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
