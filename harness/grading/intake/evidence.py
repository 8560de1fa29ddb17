"""What the code in a folder shows about how many people wrote it. Names are no evidence."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

from gnncheck.grading.assignment import Assignment
from gnncheck.grading.intake.listing import Items, ListedPath
from gnncheck.grading.intake.names import without_file_type
from gnncheck.grading.intake.submissions import Submission
from gnncheck.reference.errors import InputError

_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*(?:from[ .]+|import +)(?!import\b)(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Outline:
    """The code of one file or folder, in brief.

    Attributes:
        name: its name less the file type, by which others would import it.
        tasks: the definitions that it has, of those that the assignment asks for.
        imports: the modules that it imports, but for Python's own.
    """

    name: str
    tasks: frozenset[str]
    imports: frozenset[str]


def outline(name: str, entries: Sequence[ListedPath], assignment: Assignment) -> Outline:
    try:
        files = Submission(name, entries).read()
    except InputError:
        files = {}
    code = "\n".join(cell for cells in files.values() for cell in cells)
    asked_for = frozenset(task.defines for task in assignment.tasks)
    tasks = asked_for.intersection(_DEFINITION.findall(code))
    imports = frozenset(_IMPORT.findall(code)) - sys.stdlib_module_names
    return Outline(without_file_type(name), tasks, imports)


def outlines(items: Items, assignment: Assignment) -> list[Outline]:
    return [outline(name, entries, assignment) for name, entries in items.items()]


def are_one_program(parts: Sequence[Outline]) -> bool:
    """Whether all but one are imported by another, and none is a second answer to its tasks."""
    imported = _imported_names(parts)
    entry_points = [part for part in parts if part.name not in imported]
    return len(entry_points) <= 1 and not repeat_one_another(parts)


def import_one_another(parts: Sequence[Outline]) -> bool:
    imported = _imported_names(parts)
    return any(part.name in imported for part in parts)


def repeat_one_another(parts: Iterable[Outline]) -> bool:
    """Whether one answers only tasks that another answers too. Parts of one work do not."""
    answers = [part for part in parts if part.tasks]
    for one, other in permutations(answers, 2):
        is_export = one.name == other.name  # As hw.py is of hw.ipynb.
        if one.tasks <= other.tasks and not is_export:
            return True
    return False


def _imported_names(parts: Iterable[Outline]) -> set[str]:
    return {name for part in parts for name in part.imports if name != part.name}
