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
_BORDER = re.compile(
    rf"\b(BEGIN|END) +({_REGIONS})\b( NO PROMPT)?|(?i:^\s*[#=]+ *(BEGIN|END) +({_REGIONS})\W*$)"
)
_DROPPED_LINE = re.compile(r"# ?(SOLUTION NO PROMPT|BEGIN PROMPT|END PROMPT|SEED|IGNORE)\s*$")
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
_ANSWER_CELL = re.compile(r"(\s|<div[^>]*>)*(\*\*|<strong>)solution:?(\*\*|</)", re.IGNORECASE)


def without_answers(cells: Iterable[Cell]) -> list[Cell]:
    """The cells as students get them. One that has changed is a new object."""
    kept: list[Cell] = []
    open_blocks: list[str] = []
    for number, whole in enumerate(cells, 1):
        for cell in _unfenced(whole):
            try:
                if cell["cell_type"] == "raw" and (border := _OTTER_CELL.match(cell["source"])):
                    _follow(open_blocks, border[1], border[2])
                elif "tests" not in open_blocks and not _HIDDEN_CELL.match(cell["source"]):
                    kept.append(_blanked(cell, "solution" in open_blocks))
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
            yield {**cell, "cell_type": "raw" if place % 2 else "markdown", "source": part.strip()}


def _follow(open_blocks: list[str], side: str | None, block: str | None) -> None:
    if side is None or block is None:
        return
    if side.lower() == "begin":
        open_blocks.append(block.lower())
    elif not open_blocks or open_blocks.pop() != block.lower():
        raise InputError(f"END {block.upper()} has no BEGIN")


def _blanked(cell: Cell, in_solution_block: bool) -> Cell:
    is_code, metadata = cell["cell_type"] == "code", cell.get("metadata", {})
    gap = CODE_GAP if is_code else _PROSE_GAP
    lines, has_solution = _without_regions(cell["source"].split("\n"), gap)
    if is_code:
        has_solution = has_solution or any(map(_SOLUTION_LINE.search, lines))
        lines = [_blanked_line(line) for line in lines if not _DROPPED_LINE.search(line)]
    is_answer = metadata.get("nbgrader", {}).get("solution", False)
    tags = metadata.get("tags", ())
    if not is_code and "otter_include" not in tags:
        is_tagged = "otter_assign_solution_cell" in tags
        if in_solution_block or is_tagged or _ANSWER_CELL.match(cell["source"]):
            is_answer = True
    if is_answer and not has_solution:
        lines = gap
    source = "\n".join(lines)
    return cell if source == cell["source"] else {**cell, "source": source}


def _without_regions(lines: Iterable[str], gap: list[str]) -> tuple[list[str], bool]:
    """The lines outside marked regions, and whether any of those was a solution."""
    kept: list[str] = []
    region, has_solution = None, False
    for line in lines:
        if not (border := _BORDER.search(line)):
            if region is None:
                kept.append(line)
            continue
        side, name = (border[1] or border[4]).upper(), (border[2] or border[5]).upper()
        if side == "END":
            if name != region:
                raise InputError(f"END {name} has no BEGIN")
            region = None
        elif region is not None:
            raise InputError(f"BEGIN {region} has no END before the next BEGIN")
        else:
            region, has_solution = name, has_solution or name == "SOLUTION"
            if name == "SOLUTION" and not border[3]:
                indent = line[: len(line) - len(line.lstrip())]
                kept += [indent + part for part in gap]
    if region is not None:
        raise InputError(f"BEGIN {region} has no END")
    return kept, has_solution


def _blanked_line(line: str) -> str:
    """`k = f(x)  # SOLUTION` becomes `k = ...`."""
    start = _ASSIGNED.match(line)
    return f"{start[0]}..." if start and _SOLUTION_LINE.search(line) else line
