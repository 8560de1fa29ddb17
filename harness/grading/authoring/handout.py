"""Makes the starter notebook or script that students are given.

If the teacher's solution has *markers* around its answers, such as ``### BEGIN SOLUTION``, the
starter is that file with a *blank* (``# YOUR CODE HERE``) in place of each answer. Otherwise it is
made of *stubs*, which are empty definitions of the tasks. Either way it holds each task's wording.
A *check cell* lets a student check one task.

A ``ParsedCode`` is a notebook's parsed code. Its ``statements.statement_defining(name)`` is the
statement that defines a name, and ``statements.take_needed_by(name)`` gives all that the definition
needs, each only once.
"""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gnncheck.files import json_text
from gnncheck.grading.assignment.tasks import Assignment, HandTask, Task
from gnncheck.grading.authoring.markers import CODE_BLANK, Cell, without_answers
from gnncheck.loading.notebooks import ParsedCode, read_notebook
from gnncheck.loading.slicing import Statements
from gnncheck.reference.errors import InputError

#: Whatever else a notebook's metadata holds may be outputs, or the teacher's settings.
_KEPT_METADATA = ("kernelspec", "language_info", "accelerator")
_KEPT_CELL_METADATA = ("tags", "slideshow", "cellView", "collapsed", "jupyter")
#: A key that we add to a cell, for the names of the tasks that the teacher defined in that cell.
_TASKS = "tasks"
#: The indent of a line that is an IPython magic or a shell command, such as `!pip install`.
_MAGIC_INDENT = re.compile(r"^([ \t]*)(?=[!%])", re.MULTILINE)
_PYTHON = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


def starter_notebook(assignment: Assignment, stubs: Sequence[str]) -> dict[str, Any]:
    """The starter, without its check cells.

    Args:
        stubs: the imports and then an empty definition of each task, for where the teacher's
            file has no markers or lacks the task.
    """
    imports, *definitions = [_cell("code", stub.rstrip()) for stub in stubs]
    notebook = _teachers_notebook(assignment)
    if notebook is None:
        questions = [cell for task in assignment.hand_marked_tasks for cell in _question(task)]
        return {"cells": [imports, *definitions, *questions]}
    cells = notebook["cells"]
    at_the_end = []
    for task, definition in zip(assignment.tasks, definitions, strict=True):
        if _program(cells).statements.statement_defining(task.defines):
            continue
        # The whole definition was removed as an answer, so the task needs a stub. The stub goes in
        # the same cell: in a later cell it would override what the student writes in the blank.
        home = next((cell for cell in cells if task.name in cell.get(_TASKS, ())), None)
        if home is None:
            at_the_end.append(definition)
        else:
            home["source"] = _with_stub(home["source"], definition["source"])
    if at_the_end:
        cells += [imports, *at_the_end]
    _add_missing_wording(cells, [*assignment.tasks, *assignment.hand_marked_tasks])
    return notebook


def with_checks(notebook: dict[str, Any], tasks: Sequence[Task], against: str) -> dict[str, Any]:
    """The notebook with a check cell for each task, below the last cell that the task needs.

    ``against`` is what the cells pass to ``check_task``: a practice file's name, or "lectures".
    """
    cells = notebook["cells"]
    places = _places_of_code(cells)
    checks: dict[int, list[Cell]] = {}
    for task in tasks:
        program = _program(cells)  # Made anew, since `take` gives each statement only once.
        last_cell, _ = max(program.lines_of(program.statements.take_needed_by(task.defines)))
        names = ", ".join(json.dumps(text, ensure_ascii=False) for text in (against, task.name))
        check = _cell("code", f"gnncheck.check_task({names}, {task.defines})")
        checks.setdefault(places[last_cell], []).append(check)
    if checks:
        checks[min(checks)].insert(0, _cell("code", "import gnncheck"))

    merged = []
    for place, cell in enumerate(cells):
        merged += [cell, *checks.get(place, ())]
    return {**notebook, "cells": merged}


def code_of(notebook: dict[str, Any]) -> list[str]:
    """The source of each code cell."""
    return [cell["source"] for cell in notebook["cells"] if _is_code(cell)]


def as_notebook_file(notebook: dict[str, Any]) -> str:
    """The notebook as the text of an .ipynb file, in format 4 and with no outputs."""
    metadata = _PYTHON | _only(_KEPT_METADATA, notebook.get("metadata", {}))
    cells = [_stored_cell(cell) for cell in notebook["cells"]]
    return json_text({"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": cells})


def _stored_cell(cell: Cell) -> Cell:
    metadata = _only(_KEPT_CELL_METADATA, cell.get("metadata", {}))
    stored = {"cell_type": cell["cell_type"], "metadata": metadata, "source": cell["source"]}
    if _is_code(cell):
        return stored | {"execution_count": None, "outputs": []}
    # An attached picture that the text no longer shows was part of an answer, and is dropped.
    pictures = cell.get("attachments") or {}
    shown = {name: data for name, data in pictures.items() if _shows(cell, name)}
    if shown:
        stored["attachments"] = shown
    return stored


def as_script(notebook: dict[str, Any]) -> str:
    """The notebook as a Python script, in which prose and IPython magics become comments."""
    parts = []
    for cell in notebook["cells"]:
        text = cell["source"].strip("\n")
        if not _is_code(cell):
            text = _as_comment(text)
        elif not _parses(text):
            text = _MAGIC_INDENT.sub(r"\1pass  # ", text)
        parts.append(f"{text}\n")
    return "\n\n".join(parts)


def has_markers(path: Path) -> bool:
    """Whether one of the teacher's files has markers, and so is meant to be handed out."""
    cells = read_notebook(path.name, path.read_bytes())["cells"]
    try:
        return bool(without_answers(cells) != cells)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None


def _teachers_notebook(assignment: Assignment) -> dict[str, Any] | None:
    """The solution without its answers. None if it has no markers, and so is not for students."""
    path = assignment.single_solution_file
    if path is None or not has_markers(path):
        return None
    notebook = read_notebook(path.name, path.read_bytes())
    try:
        _note_definitions(notebook["cells"], assignment)
        cells = without_answers(_without_grading_code(notebook["cells"], assignment))
    except InputError as error:
        raise InputError(f"{path}, {error}") from None
    return {**notebook, "cells": [cell for cell in cells if cell["source"].strip()]}


def _note_definitions(cells: Sequence[Cell], assignment: Assignment) -> None:
    """Add to each cell, under the key ``_TASKS``, the names of the tasks that it defines."""
    program = _program(cells)
    code_cells = [cell for cell in cells if _is_code(cell)]
    for task in assignment.tasks:
        if statement := program.statements.statement_defining(task.defines):
            number, _ = program.lines_of([statement])[0]
            code_cells[number].setdefault(_TASKS, []).append(task.name)


def _with_stub(source: str, stub: str) -> str:
    """The cell with the stub in place of its first unindented blank, or else at its end."""
    if stub.startswith("class"):
        stub = f"from torch import nn\n\n\n{stub}"
    blank = re.search("^" + "\n".join(CODE_BLANK), source, re.MULTILINE)
    if blank is None:
        return f"{source}\n\n\n{stub}"
    return source[: blank.start()] + stub + source[blank.end() :]


def _without_grading_code(cells: Sequence[Cell], assignment: Assignment) -> list[Cell]:
    """The cells without the code that only marking uses, whether or not it is between markers.

    That is the table MISTAKES, the further solutions that the tasks name in ``also``, the teacher's
    own ``cases`` and ``compare`` functions, and whatever those depend on.
    """
    program = _program(cells)

    def take(names: Iterable[str]) -> list[ast.stmt]:
        """The statements that these names depend on, except imports and those taken before."""
        statements = []
        for name in names:
            statements += program.statements.take_needed_by(name)
        return [each for each in statements if not isinstance(each, ast.Import | ast.ImportFrom)]

    tasks = assignment.tasks
    # The tasks' own code stays, with blanks. Taking it first keeps it out of the two lists below.
    take(task.solved_by for task in tasks)
    other_definitions = take(_names_of_other_definitions(tasks))
    tools = take(_names_of_tools(tasks))

    # Known mistakes and other solutions give the answer away, so their functions and classes are
    # always dropped. Any other statement is put back if the code that students get uses it.
    secret = [
        each for each in other_definitions if isinstance(each, ast.FunctionDef | ast.ClassDef)
    ]
    dropped = [*other_definitions, *tools]
    while True:  # What is put back may use more of what was dropped.
        kept = _without_lines(cells, set(program.lines_of(dropped)))
        # A mere mention of MISTAKES, as in a string, must not put that table back.
        in_use = _names_read(code_of({"cells": without_answers(kept)})) - {"MISTAKES"}
        still_dropped = [
            statement
            for statement in dropped
            if statement in secret or in_use.isdisjoint(Statements.names_bound_by(statement))
        ]
        if still_dropped == dropped:
            return kept
        dropped = still_dropped


def names_used_only_in_grading(tasks: Sequence[Task]) -> list[str]:
    """The names in the teacher's file that only marking uses."""
    return [*_names_of_other_definitions(tasks), *_names_of_tools(tasks)]


def _names_of_other_definitions(tasks: Sequence[Task]) -> list[str]:
    return ["MISTAKES", *(name for task in tasks for name in task.also)]


def _names_of_tools(tasks: Sequence[Task]) -> list[str]:
    names = [task.cases for task in tasks if task.cases]
    return names + [task.compare for task in tasks if task.has_own_compare]


def _names_read(code: Iterable[str]) -> set[str]:
    """The words in the code, outside comments. It is not parsed, since cells may hold magics."""
    return set(re.findall(r"\w+", re.sub("#.*", "", "\n".join(code))))


def _without_lines(cells: Sequence[Cell], dropped: set[tuple[int, int]]) -> list[Cell]:
    """The cells without some lines, each given as (number of the code cell, number of the line)."""
    kept = list(cells)
    places = _places_of_code(cells)
    for number in {number for number, _ in dropped}:
        cell = cells[places[number]]
        lines = enumerate(cell["source"].split("\n"))
        source = "\n".join(text for line, text in lines if (number, line) not in dropped)
        kept[places[number]] = {**cell, "source": source.strip("\n")}
    return kept


def _add_missing_wording(cells: list[Cell], tasks: Iterable[Task | HandTask]) -> None:
    """Add each description that the cells lack: above the task's definition, or else at the end."""
    present = _words("\n".join(cell["source"] for cell in cells))
    for task in tasks:
        if _words(task.description) in present:
            continue
        program = _program(cells)
        definition = program.statements.statement_defining(task.defines) if task.defines else None
        if definition is None:
            cells += _question(task)
            continue
        number, line = program.lines_of([definition])[0]
        place = _places_of_code(cells)[number]
        lines = cells[place]["source"].split("\n")
        lines.insert(line, _as_comment(_wording(task)))
        cells[place] = {**cells[place], "source": "\n".join(lines)}


def _words(text: str) -> str:
    """Its words alone, so that it is found again in a comment, or with other line breaks."""
    return " ".join(re.findall(r"\w+", text))


def _wording(task: Task | HandTask) -> str:
    return f"{task.name}, {task.points:g} points\n\n{task.description}".strip()


def _as_comment(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())


def _question(task: Task | HandTask) -> list[Cell]:
    """The task's wording under a heading, and a cell for the answer."""
    wording = _cell("markdown", f"## {_wording(task)}")
    if task.defines:
        return [wording, _cell("code", f"# Define {task.defines} here.")]
    return [wording, _cell("markdown", "YOUR ANSWER HERE")]


def _program(cells: Sequence[Cell]) -> ParsedCode:
    return ParsedCode("starter.ipynb", code_of({"cells": cells}))


def _cell(kind: str, source: str) -> Cell:
    return {"cell_type": kind, "source": source}


def _is_code(cell: Cell) -> bool:
    return bool(cell["cell_type"] == "code")


def _places_of_code(cells: Sequence[Cell]) -> list[int]:
    """The index among all cells of each code cell. A ParsedCode counts only the code cells."""
    return [place for place, cell in enumerate(cells) if _is_code(cell)]


def _only(names: Sequence[str], metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if name in names}


def _shows(cell: Cell, picture: str) -> bool:
    return f"attachment:{picture}" in unquote(cell["source"])


def _parses(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True
