"""Tells from their code whether some files are one student's program or several students' work.

The evidence is which tasks each file or folder defines, and which modules it imports. What a file
is called, such as ``main.py`` or ``ada.py``, is not used to guess who wrote it.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

from gnncheck.grading.assignment.tasks import Assignment
from gnncheck.grading.intake.listing import Items, ListedPath
from gnncheck.grading.intake.names import without_file_type
from gnncheck.grading.intake.submissions import Submission
from gnncheck.reference.errors import InputError

_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*(?:from[ .]+|import +)(?!import\b)(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Outline:
    """What one file or folder defines and imports.

    Attributes:
        name: its name without the file type, by which other files would import it.
        tasks: the names that it defines, among those that the assignment asks for.
        imports: the modules that it imports, apart from the standard library.
    """

    name: str
    tasks: frozenset[str]
    imports: frozenset[str]


def outline(name: str, entries: Sequence[ListedPath], assignment: Assignment) -> Outline:
    """The outline of all the code in these entries. It is empty if they cannot be read."""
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


def are_one_program(outlined: Sequence[Outline]) -> bool:
    """Whether they have at most one entry point, which no other imports, and repeat no tasks."""
    imported = _imported_names(outlined)
    entry_points = [each for each in outlined if each.name not in imported]
    return len(entry_points) <= 1 and not repeat_one_another(outlined)


def import_one_another(outlined: Sequence[Outline]) -> bool:
    imported = _imported_names(outlined)
    return any(each.name in imported for each in outlined)


def repeat_one_another(outlined: Iterable[Outline]) -> bool:
    """Whether some file or folder defines only tasks that another one defines too.

    Two students' answers overlap like this, but the modules of one program do not.
    """
    answers = [each for each in outlined if each.tasks]
    for one, other in permutations(answers, 2):
        is_export = one.name == other.name  # Such as hw.py, exported from hw.ipynb.
        if one.tasks <= other.tasks and not is_export:
            return True
    return False


def _imported_names(outlined: Iterable[Outline]) -> set[str]:
    return {name for each in outlined for name in each.imports if name != each.name}
