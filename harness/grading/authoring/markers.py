"""Takes the answers out of a teacher's notebook, by the markers of nbgrader and otter-grader.

Markers come in four sizes:

- A *line* of code ends in a comment such as ``# SOLUTION``.
- A *region* is the lines of one cell between two *borders*, such as ``### BEGIN SOLUTION`` and
  ``### END SOLUTION``.
- A whole *cell* is marked by its metadata or by how its text starts.
- A *block* is the cells between two of otter's raw cells, such as ``# BEGIN TESTS`` and ``# END
  TESTS``.

An answer is replaced by a *blank*, which tells the student where to write. Anything else that is
marked, such as a hidden test, is dropped.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gnncheck.reference.errors import InputError

#: A notebook's cell, with its source as one string.
Cell = dict[str, Any]

CODE_BLANK = ["# YOUR CODE HERE", "raise NotImplementedError"]
_PROSE_BLANK = ["YOUR ANSWER HERE"]
_REGIONS = "SOLUTION|HIDDEN TESTS|MARK SCHEME|IGNORE|PLUGIN"
#: A border in capital letters counts anywhere in a line, as it does for nbgrader. otter's suffix
#: NO PROMPT asks for no blank in place of the region.
_BORDER = re.compile(rf"\b(?P<side>BEGIN|END) +(?P<region>{_REGIONS})\b(?P<no_blank> NO PROMPT)?")
#: In lower or mixed case the words could be ordinary prose, so they must be alone on their line.
_BORDER_IN_ANY_CASE = re.compile(
    rf"^\s*[#=]+ *(?P<side>BEGIN|END) +(?P<region>{_REGIONS})\W*$", re.IGNORECASE
)
#: A line that ends in one of these comments of otter's is removed, and leaves no blank.
_DROPPED_LINE = re.compile(r"# ?(SOLUTION NO PROMPT|BEGIN PROMPT|END PROMPT|SEED|IGNORE)\s*$")
#: A line of code with the comment `# SOLUTION`.
_SOLUTION_LINE = re.compile(r"^\s*[^\s#].*# ?SOLUTION\b")
#: The start of such a line that students keep: its indent, and any `return` or `name =`.
_KEPT_START = re.compile(r"\s*(return\b *|(?:[\w., ]|\[[^]]*\])+=(?!=) *)?")
#: otter's raw cells, which students never get: its settings, or the start or end of a block.
_OTTER_CELL = re.compile(
    r"\s*# +(?:assignment +config|(begin|end) +(question|prompt|solution|tests))\b", re.IGNORECASE
)
#: The same, written as a fenced block inside a Markdown cell.
_OTTER_FENCE = re.compile(r"^ *```otter *\n(.*?)^ *``` *$", re.MULTILINE | re.DOTALL)
#: How a cell starts that is for the teacher alone.
_HIDDEN_CELL = re.compile(
    r"\s*(## *(ignore|test|hidden test) *##|# *hidden *(\n|$))", re.IGNORECASE
)
#: How a written answer starts: with "Solution" in bold.
_ANSWER_CELL = re.compile(r"(\s|<div[^>]*>)*(\*\*|<strong>)solution:?(\*\*|</)", re.IGNORECASE)


def without_answers(cells: Sequence[Cell]) -> list[Cell]:
    """The cells as students get them. A changed cell is a copy, so the given ones stay intact."""
    kept: list[Cell] = []
    open_blocks: list[str] = []  # Outermost first, as in ["question", "solution"].
    for number, original in enumerate(cells, 1):
        for cell in _unfenced(original):
            try:
                if cell["cell_type"] == "raw" and (border := _OTTER_CELL.match(cell["source"])):
                    side, block = border.groups()
                    _open_or_close(open_blocks, side, block)
                elif "tests" not in open_blocks and not _HIDDEN_CELL.match(cell["source"]):
                    kept.append(_blanked(cell, in_solution_block="solution" in open_blocks))
            except InputError as error:
                if len(cells) == 1:  # A script, whose editor shows no cells.
                    raise
                raise InputError(f"cell {number}, {error}") from None
    if open_blocks:
        raise InputError(f"BEGIN {open_blocks[-1].upper()} has no END")
    return kept


def _unfenced(cell: Cell) -> Iterator[Cell]:
    """Split a Markdown cell at its fenced otter blocks, each of which becomes a raw cell.

    Colab has no raw cells, so otter accepts such blocks in their place. Any other cell is yielded
    as it is.
    """
    parts = _OTTER_FENCE.split(cell["source"])
    if cell["cell_type"] != "markdown" or len(parts) == 1:
        yield cell
        return
    for place, part in enumerate(parts):
        if part.strip():
            is_fenced = place % 2 == 1  # Text and fenced blocks take turns.
            yield {**cell, "cell_type": "raw" if is_fenced else "markdown", "source": part.strip()}


def _open_or_close(open_blocks: list[str], side: str | None, block: str | None) -> None:
    """Push a block onto ``open_blocks`` if ``side`` is BEGIN, and pop it if that is END."""
    if side is None or block is None:  # It is the cell of settings.
        return
    if side.lower() == "begin":
        open_blocks.append(block.lower())
    elif not open_blocks or open_blocks.pop() != block.lower():
        raise InputError(f"line 1: END {block.upper()} has no BEGIN")


def _blanked(cell: Cell, in_solution_block: bool) -> Cell:
    """The cell with blanks in place of its answers, and without its other marked lines."""
    is_code = cell["cell_type"] == "code"
    blank = CODE_BLANK if is_code else _PROSE_BLANK
    lines, has_marked_lines = _without_regions(cell["source"].split("\n"), blank)
    if is_code:
        has_marked_lines = has_marked_lines or any(map(_SOLUTION_LINE.search, lines))
        lines = [_blanked_line(line) for line in lines if not _DROPPED_LINE.search(line)]
    # An answer cell is blanked whole, unless it marks which of its lines are the answer.
    if _is_answer(cell, in_solution_block) and not has_marked_lines:
        lines = blank
    source = "\n".join(lines)
    return cell if source == cell["source"] else {**cell, "source": source}


def _is_answer(cell: Cell, in_solution_block: bool) -> bool:
    """Whether the cell as a whole is marked as an answer."""
    metadata = cell.get("metadata", {})
    if metadata.get("nbgrader", {}).get("solution", False):
        return True
    tags = metadata.get("tags", ())
    if cell["cell_type"] == "code" or "otter_include" in tags:
        return False
    is_tagged = "otter_assign_solution_cell" in tags
    return in_solution_block or is_tagged or bool(_ANSWER_CELL.match(cell["source"]))


def _without_regions(lines: Iterable[str], blank: list[str]) -> tuple[list[str], bool]:
    """The lines without marked regions, with a blank for each solution, and whether it had one."""
    kept: list[str] = []
    open_region = None
    opened_at = 0
    has_solution = False
    for number, line in enumerate(lines, 1):
        border = _BORDER.search(line) or _BORDER_IN_ANY_CASE.search(line)
        if border is None:
            if open_region is None:
                kept.append(line)
            continue

        region = border["region"].upper()
        if border["side"].upper() == "END":
            if region != open_region:
                raise InputError(f"line {number}: END {region} has no BEGIN")
            open_region = None
            continue
        if open_region is not None:
            break  # The open one has no END before this BEGIN.
        open_region, opened_at = region, number
        if region == "SOLUTION":
            has_solution = True
            if not border.groupdict().get("no_blank"):
                indent = line.removesuffix(line.lstrip())
                kept += [indent + part for part in blank]
    if open_region is not None:
        raise InputError(f"line {opened_at}: BEGIN {open_region} has no END")
    return kept, has_solution


def _blanked_line(line: str) -> str:
    """``k = f(x)  # SOLUTION`` becomes ``k = ...``. A line without that comment stays."""
    start = _KEPT_START.match(line)
    if start is None or not _SOLUTION_LINE.search(line):
        return line
    return f"{start[0]}..."
