"""Works out who handed in what, from files, folders and the bulk zips of Canvas and Moodle."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.listing import Entry, Refused, file_entry, folder_entries, zip_entries
from gnncheck.grading.intake.platforms import Sender, Upload, read_upload, read_uploads
from gnncheck.loading.notebooks import MAX_CODE_CHARACTERS, Files, code_cells
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

Folders = Literal["auto", "class", "student"]

MAX_CODE_FILES = 200
_MAX_UNREAD = 3
#: What comes with a piece of work, and is never all that somebody handed in.
_ATTACHMENTS = re.compile(r".*\.(png|jpe?g|svg|gif|csv|tsv|json|npy|npz|pkl|pth?|ya?ml|toml|log)")
_CODE = (".py", ".ipynb")
#: Words for the parts of a piece of work, which nobody is called.
_PART_WORDS = (
    "answers assignment checkpoints config conv convs data dataset datasets docs exercise figs "
    "figures filter filters gnn graph helper helpers homework hw images img init layer layers lib "
    "license logs main model models notebook notes ops output outputs part plots pooling problem q "
    "question readme refinement report requirements results run solution solutions src task test "
    "tests train util utils wl writeup"
)


def _ignore(why: str) -> None:
    pass


@dataclass(frozen=True)
class Submission:
    """One student's files, not yet read. ``sender`` is known if a platform named them."""

    name: str
    entries: Sequence[Entry] = ()
    late: bool = False
    problem: str | None = None
    sender: Sender | None = None

    def read(self, on_unread: Callable[[str], object] = _ignore) -> Files:
        """The code in every file that can be read. If there is none, an InputError says why."""
        files: dict[str, Sequence[str]] = {}
        problems = [self.problem] if self.problem else []
        characters = 0
        for count, entry in enumerate(self.code_entries(problems.append)):
            try:
                files[printable(entry.path)] = cells = code_cells(entry.path, entry.read())
                characters += sum(map(len, cells))
            except InputError as error:
                problems.append(str(error))
            if count >= MAX_CODE_FILES or characters > MAX_CODE_CHARACTERS:
                limits = f"{MAX_CODE_FILES} files or {MAX_CODE_CHARACTERS:,} characters"
                raise InputError(f"it holds over {limits} of code")
        if not files:
            raise InputError(problems[0] if problems else "it holds no .py or .ipynb file")
        for problem in problems[:_MAX_UNREAD]:
            on_unread(printable(problem))
        return files

    def code_entries(self, on_unread: Callable[[str], object] = _ignore) -> Iterator[Entry]:
        """The scripts and notebooks, also those in a zip. A bad zip costs only what it holds."""
        for entry in self.entries:
            if entry.suffix in _CODE:
                yield entry
            elif entry.suffix == ".zip":
                try:
                    inside = zip_entries(entry.path, entry.read())
                except InputError as error:
                    on_unread(str(error))
                else:
                    yield from (each for each in inside if each.suffix in _CODE)


def find_submissions(
    paths: Sequence[Path],
    assignment: Assignment,
    folders: Folders = "auto",
    leave_out: Iterable[Path] = (),
    known_ids: Collection[str] = (),
) -> list[Submission]:
    """One submission for each student, each with a name of its own.

    Args:
        known_ids: the ids in the platform's gradebook, which settle names that read two ways.
    """
    others = frozenset(path.resolve() for path in [*leave_out, *assignment.files])
    found: list[tuple[Path, Submission]] = []
    for path in dict.fromkeys(paths):
        name = Path(os.path.abspath(path)).name
        try:
            if path.is_dir():
                entries = folder_entries(path, others)
            elif path.suffix.lower() == ".zip" and path.is_file():
                entries = zip_entries(name, path)
            else:
                problem = None if path.exists() else f"{name} does not exist"
                alone = Submission(name, [file_entry(path, name)], problem=problem)
                found.append((path.parent, _with_sender(alone, known_ids)))
                continue
        except (InputError, OSError) as error:
            if isinstance(error, Refused) and len(paths) == 1:
                raise
            found.append((path.parent, Submission(name, problem=str(error))))
            continue
        if folders == "student" or (folders == "auto" and _is_one_student(entries, assignment)):
            found.append((path.parent, _with_sender(Submission(name, entries), known_ids)))
        else:
            found += [(path, each) for each in _class(entries, assignment, known_ids)]
    return _named_apart(found)


def _with_sender(submission: Submission, known_ids: Collection[str]) -> Submission:
    """One entry of a platform's download, given by itself."""
    upload = read_uploads([submission.name], known_ids).get(submission.name)
    return replace(submission, sender=upload.sender, late=upload.late) if upload else submission


def _class(
    entries: Sequence[Entry], assignment: Assignment, known_ids: Collection[str]
) -> list[Submission]:
    items = _by_first_part(entries)
    if len(items) == 1 and not any(map(read_upload, items)):
        below = _below(entries)
        if below and not _is_one_student(below, assignment):  # A folder around the whole class.
            return _class(below, assignment, known_ids)
    uploads = read_uploads(items, known_ids)
    if not _is_from_canvas(uploads, items, assignment, known_ids):
        uploads = {item: u for item, u in uploads.items() if u.sender.platform != "Canvas"}
    submissions = []
    sent: dict[Sender, list[Entry]] = defaultdict(list)
    for item in sorted(items, key=lambda item: uploads[item].number if item in uploads else 0):
        below = _below(items[item])
        files = [entry for entry in items[item] if len(entry.parts) == 1 and entry.open]
        if upload := uploads.get(item):
            sent[upload.sender] += [replace(e, parts=(upload.file or item,)) for e in files] + below
            continue
        # A zip may hold two files of one name, and they are not one student's for that.
        submissions += [Submission(item, [file]) for file in files]
        if below or not files:
            submissions.append(Submission(item, below))
    late = {upload.sender for upload in uploads.values() if upload.late}
    for sender, own in sent.items():
        submissions.append(Submission(str(sender), own, sender in late, sender=sender))
    return sorted(submissions, key=lambda submission: submission.name)


def _is_from_canvas(
    uploads: Mapping[str, Upload],
    items: Mapping[str, Sequence[Entry]],
    assignment: Assignment,
    known_ids: Collection[str],
) -> bool:
    """Whether Canvas made the names that look like its own. hw_1_2024_ada.py does too."""
    canvas = {item: u for item, u in uploads.items() if u.sender.platform == "Canvas"}
    senders = {upload.sender for upload in canvas.values()}
    numbered = [(upload.sender, upload.number) for upload in canvas.values() if upload.number]
    if len(set(numbered)) < len(numbered):  # Each upload has a number of its own.
        return False
    if len(senders) != 1 or len(canvas) == 1:
        return True
    (sender,) = senders
    if sender.anonymous or sender.id in known_ids or any(u.late for u in canvas.values()):
        return True
    # One student's files, or a class whose files all start alike. Copies of a file count as one.
    texts: dict[str, str] = defaultdict(str)
    for item, upload in canvas.items():
        texts[re.sub(r"-\d+$", "", PurePosixPath(upload.file).stem)] += _text(items[item]) + "\n"
    defined = _count_definitions(texts.values(), assignment)
    return not _vocabulary(assignment)(sender.name) and max(defined.values(), default=0) <= 1


def _below(entries: Iterable[Entry]) -> list[Entry]:
    return [entry.below() for entry in entries if len(entry.parts) > 1]


def _count_definitions(texts: Collection[str], assignment: Assignment) -> Counter[str]:
    """In how many of the texts each task is defined."""
    return Counter(
        task.defines
        for task in assignment.tasks
        for text in texts
        if re.search(rf"^(def|class) +{task.defines}\b", text, re.MULTILINE)
    )


def _by_first_part(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    items = defaultdict(list)
    for entry in entries:
        items[entry.parts[0]].append(entry)
    return items


def _is_one_student(entries: Sequence[Entry], assignment: Assignment) -> bool:
    """Whether these are the parts of one piece of work. When in doubt, they are a class."""
    items = _by_first_part(entries)
    if any(map(read_upload, items)) or any(entry.suffix == ".zip" for entry in entries):
        return False
    code = _by_first_part(entry for entry in entries if entry.suffix in _CODE)
    known = _vocabulary(assignment)
    if len(items) == 1 and all(len(entry.parts) > 1 for entry in entries if entry.suffix in _CODE):
        below = _below(entries)
        return not below or _is_one_student(below, assignment)
    if len(items) <= 1 or not code or len(code) > len(assignment.tasks) + 8:
        return len(items) <= 1
    texts = {item: _text(inside) for item, inside in code.items()}
    defined = _count_definitions(texts.values(), assignment)
    if max(defined.values(), default=0) > 1:
        return False
    imports = "\n".join(
        line for t in texts.values() for line in t.splitlines() if "import " in line
    )
    # One file may be called anything. A second name that is not a part's is a second student.
    strangers = [
        item
        for item in items
        if not (known(item) or _ATTACHMENTS.fullmatch(item.lower()))
        and not (item in code and re.search(rf"\b{re.escape(PurePosixPath(item).stem)}\b", imports))
    ]
    if len(strangers) == 1:
        return bool(defined) and strangers[0] in code
    return not strangers


def _vocabulary(assignment: Assignment) -> Callable[[str], bool]:
    def words(name: str) -> set[str]:
        return set(re.findall(r"[^\W\d_]+", name.lower()))

    titles = " ".join(f"{task.name} {task.defines}" for task in assignment.tasks)
    known = words(f"{titles} {_PART_WORDS}")
    return lambda item: set() < words(PurePosixPath(item).stem) <= known


def _text(entries: Sequence[Entry]) -> str:
    try:
        return "\n".join(
            cell for cells in Submission("", entries).read().values() for cell in cells
        )
    except InputError:
        return ""


def _named_apart(found: Sequence[tuple[Path, Submission]]) -> list[Submission]:
    """Equal names get their folders in front, and then a number."""
    counts = Counter(submission.name for _, submission in found)
    taken: set[str] = set()
    result = []
    for folder, submission in found:
        wanted = printable(
            submission.name if counts[submission.name] == 1 else str(folder / submission.name)
        )
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted} ({number})"
        taken.add(name)
        result.append(replace(submission, name=name))
    return result
