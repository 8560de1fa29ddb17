"""Works out who handed in what, from files, folders and the bulk zips of Canvas and Moodle."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.listing import Entry, Refused, file_entry, folder_entries, zip_entries
from gnncheck.loading.notebooks import MAX_CODE_CHARACTERS, Files, code_cells
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

Folders = Literal["auto", "class", "student"]

MAX_CODE_FILES = 200
_MAX_UNREAD = 3
#: What comes with a piece of work, and is never all that somebody handed in.
_ATTACHMENTS = re.compile(r".*\.(png|jpe?g|svg|gif|csv|tsv|json|npy|npz|pkl|pth?|ya?ml|toml|log)")
_CODE = (".py", ".ipynb")
_CANVAS = re.compile(
    r"(?P<name>.+?)(?P<late>_(?i:late))?_(?P<user>\d+)_(?P<upload>\d+)_(?P<file>.+)"
)
_MOODLE = re.compile(
    r"(?P<name>.+)_(?P<user>\d+)_assignsubmission_(?:file|onlinetext)_?(?P<file>.*)"
)
#: Words for the parts of a piece of work, which nobody is called.
_PART_WORDS = (
    "answers assignment checkpoints config conv convs data dataset datasets docs exercise figs "
    "figures filter filters gnn graph helper helpers homework hw images img init layer layers lib "
    "license logs main model models notebook notes ops output outputs part plots pooling problem q "
    "question readme refinement report requirements results run solution solutions src task test "
    "tests train util utils wl writeup"
)


@dataclass(frozen=True)
class Submission:
    """One student's files, not yet read."""

    name: str
    entries: Sequence[Entry] = ()
    late: bool = False
    problem: str | None = None

    def read(self, on_unread: Callable[[str], object] = lambda why: None) -> Files:
        """The code in every file that can be read. If there is none, an InputError says why."""
        files: dict[str, Sequence[str]] = {}
        problems, characters = [self.problem] if self.problem else [], 0
        for count, entry in enumerate(self._code_entries()):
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

    def _code_entries(self) -> Iterator[Entry]:
        for entry in self.entries:
            inside = zip_entries(entry.path, entry.read()) if entry.suffix == ".zip" else [entry]
            yield from (each for each in inside if each.suffix in _CODE)


def find_submissions(
    paths: Sequence[Path],
    assignment: Assignment,
    folders: Folders = "auto",
    leave_out: Iterable[Path] = (),
) -> list[Submission]:
    """One submission for each student, each with a name of its own."""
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
                found.append(
                    (path.parent, Submission(name, [file_entry(path, name)], False, problem))
                )
                continue
        except (InputError, OSError) as error:
            if isinstance(error, Refused) and len(paths) == 1:
                raise
            found.append((path.parent, Submission(name, problem=str(error))))
            continue
        if folders == "student" or (folders == "auto" and _is_one_student(entries, assignment)):
            found.append((path.parent, Submission(name, entries)))
        else:
            found += [(path, submission) for submission in _class(entries, assignment)]
    return _named_apart(found)


def _class(entries: Sequence[Entry], assignment: Assignment) -> list[Submission]:
    items = _by_first_part(entries)
    if len(items) == 1 and not any(_from_platform(name) for name in items):
        (inside,) = items.values()
        below = [entry.below() for entry in inside if len(entry.parts) > 1]
        if below and not _is_one_student(below, assignment):  # A folder around the whole class.
            return _class(below, assignment)
    students: dict[str, list[Submission]] = defaultdict(list)
    matches = _platform_names(items)
    for item, inside in sorted(items.items(), key=lambda item: _upload_number(item[0])):
        below = [entry.below() for entry in inside if len(entry.parts) > 1]
        files = [entry for entry in inside if len(entry.parts) == 1 and entry.open]
        if match := matches.get(item):
            name, late = f"{match['name']}_{match['user']}", bool(match.groupdict().get("late"))
            own = [replace(entry, parts=(match["file"] or item,)) for entry in files]
            students[name].append(Submission(name, [*own, *below], late))
            continue
        # A zip may hold two files of one name, and they are not one student's for that.
        for place, own in enumerate(
            [[file] for file in files] + [below] * bool(below or not files)
        ):
            students[f"{item}/{place}"].append(Submission(item, own))
    merged = (
        Submission(parts[0].name, [e for p in parts for e in p.entries], any(p.late for p in parts))
        for parts in students.values()
    )
    return sorted(merged, key=lambda submission: submission.name)


def _platform_names(names: Collection[str]) -> dict[str, re.Match[str]]:
    """The names that Moodle or Canvas made. Others, like hw_1_2024_ada.py, can look like them."""
    found = {name: match for name in names if (match := _from_platform(name))}
    canvas = [match for match in found.values() if match.re is _CANVAS]
    users = {(match["name"], match["user"]) for match in canvas}
    uploads = {(match["name"], match["user"], match["upload"]) for match in canvas}
    # Each upload has its own number, and a class has more than one student.
    if len(uploads) < len(canvas) or len(users) == 1 < len(canvas):
        return {name: match for name, match in found.items() if match.re is _MOODLE}
    return found


def _from_platform(name: str) -> re.Match[str] | None:
    return _MOODLE.fullmatch(name) or _CANVAS.fullmatch(name)


def _upload_number(name: str) -> int:
    return int(match["upload"][-18:]) if (match := _CANVAS.fullmatch(name)) else 0


def _by_first_part(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    items = defaultdict(list)
    for entry in entries:
        items[entry.parts[0]].append(entry)
    return items


def _is_one_student(entries: Sequence[Entry], assignment: Assignment) -> bool:
    """Whether these are the parts of one piece of work. When in doubt, they are a class."""
    items = _by_first_part(entries)
    if any(map(_from_platform, items)) or any(entry.suffix == ".zip" for entry in entries):
        return False
    code = _by_first_part(entry for entry in entries if entry.suffix in _CODE)
    known = _vocabulary(assignment)
    if len(items) == 1 and all(len(entry.parts) > 1 for entry in entries if entry.suffix in _CODE):
        below = [entry.below() for entry in entries if len(entry.parts) > 1]
        return not below or _is_one_student(below, assignment)
    if len(items) <= 1 or not code or len(code) > len(assignment.tasks) + 8:
        return len(items) <= 1
    texts = {item: _text(inside) for item, inside in code.items()}
    defined = Counter(
        task.defines
        for task in assignment.tasks
        for text in texts.values()
        if re.search(rf"^(def|class) +{task.defines}\b", text, re.MULTILINE)
    )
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
    return (
        len(strangers) <= 1
        and (not strangers or bool(defined))
        and all(s in code for s in strangers)
    )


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
            name = f"{wanted} ({(number := number + 1)})"
        taken.add(name)
        result.append(replace(submission, name=name))
    return result
