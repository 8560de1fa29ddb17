"""Finds what a student wrote for a task, to show it to the teacher. No code is run."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from gnncheck.grading.intake.submissions import Submission
from gnncheck.grading.records.marks import Mark
from gnncheck.loading.notebooks import ParsedCode, read_notebook
from gnncheck.reference.errors import InputError
from gnncheck.text import printable

_SHOWN_CHARACTERS = 20_000
#: The cells that a starter has for checking a task. Their text depends on the starter's file name.
_CHECK_CELL = re.compile(r"import gnncheck|gnncheck\.check_task\(.*\)")


class ShownWork:
    """One submission's files, which are read once for all its tasks.

    Args:
        given: the starter's cells, which are not the student's work.
    """

    def __init__(self, submission: Submission, given: Collection[str]) -> None:
        self._submission = submission
        self._given = {cell.strip() for cell in given}

    def behind(self, mark: Mark, defines: str | None) -> dict[str, str]:
        """The code that earned a mark, by its file's name, or under "" if the mark holds it.

        ``defines`` is the name of the function or class that the task asks for. If the student has
        no such definition, the result is all that they added to the starter notebook.
        """
        if mark.code:
            return {"": _shortened(mark.code)}
        work = self._definition(defines) or self._added_cells
        return {file: _shortened(text) for file, text in work.items()}

    def _definition(self, name: str | None) -> dict[str, str]:
        """The definition and the code that it depends on, from each file that has one."""
        found = {}
        if name:
            with suppress(InputError, RecursionError):
                for file, program in self._programs.items():
                    if program.statements.statement_defining(name):
                        found[file] = program.source(name)
        return found

    @cached_property
    def _programs(self) -> dict[str, ParsedCode]:
        return {file: ParsedCode(file, cells) for file, cells in self._submission.read().items()}

    @cached_property
    def _added_cells(self) -> dict[str, str]:
        """For each file, the text of its cells that are not in the teacher's notebook."""
        found = {}
        for entry in self._submission.code_entries():
            with suppress(InputError):
                cells = _cells(entry.path, entry.read())
                added = [cell for cell in cells if not self._was_given(cell.strip())]
                found[printable(entry.path)] = "\n\n".join(added)
        return found

    def _was_given(self, cell: str) -> bool:
        return cell in self._given or bool(_CHECK_CELL.fullmatch(cell))


def _cells(file_name: str, content: bytes) -> list[str]:
    return [cell["source"] for cell in read_notebook(file_name, content)["cells"]]


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARACTERS:
        return text
    return f"{text[:_SHOWN_CHARACTERS]}\n[{len(text) - _SHOWN_CHARACTERS:,} more characters]"
