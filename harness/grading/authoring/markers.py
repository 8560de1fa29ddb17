"""Takes the answers out of a teacher's notebook, by the markers of nbgrader and otter-grader."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gnncheck.reference.errors import InputError

#: A notebook's cell, with its source as one string.
Cell = dict[str, Any]

CODE_GAP = ["# YOUR CODE HERE", "raise NotImplementedError"]
_PROSE_GAP = ["YOUR ANSWER HERE"]
_REGIONS = "SOLUTION|HIDDEN TESTS|MARK SCHEME|IGNORE|PLUGIN"
#: nbgrader finds the capitals anywhere in a line. In another case they must be a line's only words.
_BORDER = re.compile(rf"\b(?P<side>BEGIN|END) +(?P<region>{_REGIONS})\b(?P<no_gap> NO PROMPT)?")
_BORDER_IN_ANY_CASE = re.compile(
    rf"^\s*[#=]+ *(?P<side>BEGIN|END) +(?P<region>{_REGIONS})\W*$", re.IGNORECASE
)
_DROPPED_LINE = re.compile(r"# ?(SOLUTION NO PROMPT|BEGIN PROMPT|END PROMPT|SEED|IGNORE)\s*$")
#: Code that ends in the comment `# SOLUTION`, and the start of such a line that is kept.
_SOLUTION_LINE = re.compile(r"^\s*[^\s#].*# ?SOLUTION\b")
_ASSIGNED = re.compile(r"\s*(return\b *|(?:[\w., ]|\[[^]]*\])+=(?!=) *)?")
#: otter's cells that are no part of the text: its settings, and the borders of blocks of cells.
_OTTER_CELL = re.compile(
    r"\s*# +(?:assignment +config|(begin|end) +(question|prompt|solution|tests))\b", re.IGNORECASE
)
_OTTER_FENCE = re.compile(r"^ *```otter *\n(.*?)^ *``` *$", re.MULTILINE | re.DOTALL)
#: How a cell starts that is for the teacher alone.
_HIDDEN_CELL = re.compile(
    r"\s*(## *(ignore|test|hidden test) *##|# *hidden *(\n|$))", re.IGNORECASE
)
#: How a written answer starts: with "Solution" in bold.
_ANSWER_CELL = re.compile(r"(\s|<div[^>]*>)*(\*\*|<strong>)solution:?(\*\*|</)", re.IGNORECASE)


def without_answers(cells: Iterable[Cell]) -> list[Cell]:
    """The cells as students get them. One that has changed is a new object."""
    kept: list[Cell] = []
    open_blocks: list[str] = []
    for number, whole in enumerate(cells, 1):
        for cell in _unfenced(whole):
            try:
                if cell["cell_type"] == "raw" and (border := _OTTER_CELL.match(cell["source"])):
                    side, block = border.groups()
                    _open_or_close(open_blocks, side, block)
                elif "tests" not in open_blocks and not _HIDDEN_CELL.match(cell["source"]):
                    kept.append(_blanked(cell, in_solution_block="solution" in open_blocks))
            except InputError as error:
                raise InputError(f"cell {number}: {error}") from None
    if open_blocks:
        raise InputError(f"BEGIN {open_blocks[-1].upper()} has no END")
    return kept


def _unfenced(cell: Cell) -> Iterator[Cell]:
    """Colab has no raw cells, so otter also takes them as fenced blocks in Markdown."""
    parts = _OTTER_FENCE.split(cell["source"])
    if cell["cell_type"] != "markdown" or len(parts) == 1:
        yield cell
        return
    for place, part in enumerate(parts):
        if part.strip():
            is_fenced = place % 2 == 1  # Text and fenced blocks take turns.
            yield {**cell, "cell_type": "raw" if is_fenced else "markdown", "source": part.strip()}


def _open_or_close(open_blocks: list[str], side: str | None, block: str | None) -> None:
    if side is None or block is None:  # It is the cell of settings.
        return
    if side.lower() == "begin":
        open_blocks.append(block.lower())
    elif not open_blocks or open_blocks.pop() != block.lower():
        raise InputError(f"END {block.upper()} has no BEGIN")


def _blanked(cell: Cell, in_solution_block: bool) -> Cell:
    is_code = cell["cell_type"] == "code"
    gap = CODE_GAP if is_code else _PROSE_GAP
    lines, marks_its_answer = _without_regions(cell["source"].split("\n"), gap)
    if is_code:
        marks_its_answer = marks_its_answer or any(map(_SOLUTION_LINE.search, lines))
        lines = [_blanked_line(line) for line in lines if not _DROPPED_LINE.search(line)]
    if _is_answer(cell, in_solution_block) and not marks_its_answer:
        lines = gap
    source = "\n".join(lines)
    return cell if source == cell["source"] else {**cell, "source": source}


def _is_answer(cell: Cell, in_solution_block: bool) -> bool:
    """Whether the cell as a whole is one."""
    metadata = cell.get("metadata", {})
    if metadata.get("nbgrader", {}).get("solution", False):
        return True
    tags = metadata.get("tags", ())
    if cell["cell_type"] == "code" or "otter_include" in tags:
        return False
    is_tagged = "otter_assign_solution_cell" in tags
    return in_solution_block or is_tagged or bool(_ANSWER_CELL.match(cell["source"]))


def _without_regions(lines: Iterable[str], gap: list[str]) -> tuple[list[str], bool]:
    """The lines outside marked regions, and whether any of those was a solution."""
    kept: list[str] = []
    open_region = None
    has_solution = False
    for line in lines:
        border = _BORDER.search(line) or _BORDER_IN_ANY_CASE.search(line)
        if border is None:
            if open_region is None:
                kept.append(line)
            continue

        region = border["region"].upper()
        if border["side"].upper() == "END":
            if region != open_region:
                raise InputError(f"END {region} has no BEGIN")
            open_region = None
            continue
        if open_region is not None:
            raise InputError(f"BEGIN {open_region} has no END before the next BEGIN")
        open_region = region
        if region == "SOLUTION":
            has_solution = True
            if not border.groupdict().get("no_gap"):
                indent = line.removesuffix(line.lstrip())
                kept += [indent + part for part in gap]
    if open_region is not None:
        raise InputError(f"BEGIN {open_region} has no END")
    return kept, has_solution


def _blanked_line(line: str) -> str:
    """`k = f(x)  # SOLUTION` becomes `k = ...`."""
    start = _ASSIGNED.match(line)
    if start is None or not _SOLUTION_LINE.search(line):
        return line
    return f"{start[0]}..."
