"""Marks where two equations differ.

A formula is a tree of ``Box`` objects, whose leaves are *symbols*. The symbols of the two equations
are lined up as a diff lines up text, and each symbol that has no partner is wrapped in a marked
box.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import count

from gnncheck.equations.printing.boxes import Box, BoxType
from gnncheck.equations.printing.sheet import Formula

#: The boxes that are compared. ``COUNTER`` is left out, so that W1 matches W2.
_SYMBOLS = (
    BoxType.LETTER,
    BoxType.NAME,
    BoxType.NUMBER,
    BoxType.SIGN,
    BoxType.SPACED_SIGN,
    BoxType.WORDS,
)


def marked(first: Sequence[Formula], second: Sequence[Formula]) -> list[list[Formula]]:
    """Both equations, each with a mark on the symbols that the other lacks."""
    sides = first, second
    texts = [[each.text for formula in side for each in _symbols(formula.right)] for side in sides]
    blocks = SequenceMatcher(None, *texts, autojunk=False).get_matching_blocks()  # type: ignore[call-overload]
    results = []
    for place, side in enumerate(sides):
        shared = {block[place] + step for block in blocks for step in range(block.size)}
        is_shared = (number in shared for number in count())
        results.append([each._replace(right=_with_marks(each.right, is_shared)) for each in side])
    return results


def _is_symbol(box: Box) -> bool:
    return box.box_type in _SYMBOLS and box.text.strip() not in ("", ",")


def _symbols(box: Box) -> Iterator[Box]:
    if _is_symbol(box):
        yield box
    for part in box.parts:
        yield from _symbols(part)


def _with_marks(box: Box, is_shared: Iterator[bool]) -> Box:
    """Mark the symbols that are not shared. Takes one flag from ``is_shared`` for each symbol."""
    if _is_symbol(box):
        return box if next(is_shared) else Box(BoxType.MARKED, parts=(box,))
    parts = [_with_marks(each, is_shared) for each in box.parts]
    with_symbols = [each for each in parts if any(_symbols(each))]
    if with_symbols and all(each.box_type is BoxType.MARKED for each in with_symbols):
        return Box(BoxType.MARKED, parts=(box,))
    if box.box_type is BoxType.ROW:
        parts = _with_runs_joined(parts)
    return box._replace(parts=tuple(parts))


def _with_runs_joined(parts: list[Box]) -> list[Box]:
    """Merge neighbouring marks that have no symbol between them."""
    joined: list[Box] = []
    between: list[Box] = []
    for part in parts:
        follows_a_mark = bool(joined) and joined[-1].box_type is BoxType.MARKED
        if follows_a_mark and not any(_symbols(part)):
            between.append(part)
            continue
        if follows_a_mark and part.box_type is BoxType.MARKED:
            run = Box(BoxType.ROW, parts=(*joined.pop().parts, *between, *part.parts))
            joined.append(Box(BoxType.MARKED, parts=(run,)))
        else:
            joined += [*between, part]
        between = []
    return joined + between
