"""Finds lines that repeat, as the layers of a network do, so that they are printed once.

A line's box has *references* in place of symbols, each with a *key* for what it stands for, such as
a weight. Its *pattern* is the box without the keys. Lines repeat if their patterns do.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gnncheck.equations.printing.boxes import (
    Box,
    BoxType,
    pattern_of,
    references,
    sign,
    spaced,
    with_numerals,
    with_references,
)
from gnncheck.equations.tree.terms import Argument, Scope, Term

_LONGEST_BLOCK = 40
_FEWEST_FOR_DOTS = 4


class Line(NamedTuple):
    """The definition of a term."""

    term: Term
    box: Box


#: The lines of one layer, with None for any that it lacks.
_Repeat = Sequence[Line | None]


class LayerFamily(NamedTuple):
    """The keys that take one place in a block, one for each repeat: W^(1), W^(2) and so on."""

    members: tuple[Hashable, ...]


class FamilyMember(NamedTuple):
    """One of a family: ``layer`` is a number, ``"l"`` or ``"l−1"``."""

    family: LayerFamily
    layer: str


@dataclass
class LayerLoop:
    """Lines that are repeated ``count`` times. Their references are to members of families.

    Attributes:
        starts: for a family that each repeat takes from the one before, what the first one takes.
    """

    count: int
    lines: list[tuple[LayerFamily, Box]] = field(default_factory=list)
    starts: dict[LayerFamily, Hashable] = field(default_factory=dict)
    families: list[LayerFamily] = field(default_factory=list)


class _Run(NamedTuple):
    """From line ``start`` on, the patterns of ``period`` lines occur so many ``times`` in a row."""

    start: int
    period: int
    times: int

    @property
    def lines_saved(self) -> int:
        return self.period * (self.times - 1)


def folded(lines: Sequence[Line]) -> list[Line | LayerLoop]:
    """The lines, with a block in place of each run of repeats.

    The run that saves most lines is folded first, and then those before and after it.
    """
    numbers: dict[Hashable, int] = {}
    patterns = [
        numbers.setdefault((pattern_of(box), term.scope), len(numbers)) for term, box in lines
    ]
    for run in _runs_best_first(patterns):
        start, period = run.start, run.period
        end = start + period * run.times
        repeats: list[_Repeat] = [
            lines[first : first + period] for first in range(start, end, period)
        ]
        last = _unfinished_repeat(patterns[start : start + period], patterns[end:], lines[end:])
        used = sum(each is not None for each in last)
        has_half_a_repeat_more = 2 * used >= period
        if has_half_a_repeat_more and (found := _as_block([*repeats, last])):
            return [*folded(lines[:start]), found, *folded(lines[end + used :])]
        if run.lines_saved > 1 and (found := _as_block(repeats)):
            return [*folded(lines[:start]), found, *folded(lines[end:])]
    return list(lines)


def _runs_best_first(patterns: list[int]) -> list[_Run]:
    """Every run of two or more repeats. ``[7, 1, 2, 1, 2]`` has one: start 1, period 2, twice."""
    runs = []
    for period in range(1, min(len(patterns) // 2, _LONGEST_BLOCK) + 1):
        for start in range(len(patterns) - 2 * period + 1):
            block, times = patterns[start : start + period], 1
            while patterns[start + times * period : start + (times + 1) * period] == block:
                times += 1
                runs.append(_Run(start, period, times))
    return sorted(runs, key=lambda run: (-run.lines_saved, run.start, run.period))


def _unfinished_repeat(block: list[int], patterns: list[int], lines: Sequence[Line]) -> _Repeat:
    """The first ``lines`` as one more repeat of ``block``, with None for each that is missing.

    The last layer lacks the lines that only a further one would need, such as its edges'.
    """
    repeat: list[Line | None] = []
    used = 0
    for pattern in block:
        is_there = patterns[used : used + 1] == [pattern]
        repeat.append(lines[used] if is_there else None)
        used += is_there
    return repeat


def _as_block(repeats: Sequence[_Repeat]) -> LayerLoop | None:
    """The repeats as one block, or None if some reference cannot be indexed by the layer."""
    block = LayerLoop(len(repeats))
    by_place = [
        [line for line in lines if line is not None] for lines in zip(*repeats, strict=True)
    ]
    own = [LayerFamily(tuple(line.term for line in lines)) for lines in by_place]
    for family, lines in zip(own, by_place, strict=True):
        referents = [[each.referent for each in references(line.box)] for line in lines]
        shared = [_common_key(column, own, block) for column in zip(*referents, strict=True)]
        if None in shared:
            return None
        block.lines.append((family, with_numerals(_with_keys(lines[0].box, shared))))
    block.families += own
    return block


def _with_keys(box: Box, referents: Sequence[Hashable]) -> Box:
    waiting = iter(referents)
    return with_references(box, lambda each: each._replace(referent=next(waiting)))


def _common_key(column: tuple[Hashable, ...], own: list[LayerFamily], block: LayerLoop) -> Hashable:
    """One key for what a reference means in every repeat, or None if no index can say that.

    ``column`` has its key in each repeat, and ``own`` are the families of the block's lines. Adds
    to the block's ``starts`` and ``families``.
    """
    if len(set(column)) == 1:
        return column[0]
    for family in own:
        if column == family.members[: len(column)]:
            return FamilyMember(family, "l")
        if column[1:] == family.members[: len(column) - 1]:
            has_one_start = block.starts.setdefault(family, column[0]) is column[0]
            return FamilyMember(family, "l−1") if has_one_start else None
    if isinstance(column[0], float):
        # A number is indexed if it changes in every layer, and not if one layer departs.
        is_schedule = len(set(column)) == len(column) > 2
        return FamilyMember(LayerFamily(column), "l") if is_schedule else None
    if not _are_weights(column):
        return None
    block.families.append(LayerFamily(column))
    return FamilyMember(LayerFamily(column), "l")


def with_ellipses(box: Box, members: dict[Hashable, FamilyMember]) -> Box:
    """Shorten a long sum or concatenation to its first and last part, as over a network's layers.

    The weights of the parts become a new family in ``members``.
    """
    parts = [with_ellipses(each, members) for each in box.parts]
    start = 0
    while box.box_type is BoxType.ROW and start < len(parts):
        end = start
        while _goes_on(parts, start, end):
            end += 2
        run = parts[start : end + 1 : 2]
        if len(run) >= _FEWEST_FOR_DOTS and _counts_up(run, members):
            parts[start + 2 : end - 1] = [sign("…")]
        start += 1
    return box._replace(parts=tuple(parts))


def _goes_on(parts: Sequence[Box], start: int, end: int) -> bool:
    """Whether the run from ``start`` to ``end`` has one more like part. Signs lie between."""
    if end + 2 >= len(parts) or parts[start + 1] not in (spaced("+"), spaced("‖")):
        return False
    operator = parts[start + 1]
    follows_operator = start == 0 or parts[start - 1] == operator
    next_position = (end + 2 - start) // 2
    is_alike = _as_if_first(parts[end + 2], next_position) == _as_if_first(parts[start], position=0)
    return follows_operator and is_alike and parts[end + 1] == operator


def _as_if_first(box: Box, position: int) -> Box:
    """The pattern of the part at this position in a run, with the position taken off its numbers.

    The columns of an input may count up from part to part: columns 3, 4 and 5 all become 3.
    """
    if box.box_type is BoxType.WORDS and box.text.isdigit():
        return box._replace(text=str(int(box.text) - position))
    return box._replace(
        referent=None, parts=tuple(_as_if_first(each, position) for each in box.parts)
    )


def _counts_up(run: Sequence[Box], members: dict[Hashable, FamilyMember]) -> bool:
    """Whether each reference is constant or goes layer by layer. If so, adds to ``members``."""
    columns = list(
        zip(*([each.referent for each in references(part)] for part in run), strict=True)
    )
    new: dict[Hashable, FamilyMember] = {}
    for column in columns:
        known = [members[referent] for referent in column if referent in members]
        if len(set(column)) == 1:
            continue
        if len(known) == len(column):
            first = known[0]
            layers = [
                FamilyMember(first.family, str(int(first.layer) + k)) for k in range(len(known))
            ]
            if known != layers:
                return False
        elif known or not _are_weights(column):
            return False
        else:
            new |= {
                referent: FamilyMember(LayerFamily(column), str(k))
                for k, referent in enumerate(column, 1)
            }
    members.update(new)
    return True


def _are_weights(column: tuple[Hashable, ...]) -> bool:
    """Whether each repeat has one of its own, and none is a value that was computed."""
    terms = [referent for referent in column if isinstance(referent, Term)]
    is_value = any(term.scope != Scope.CONSTANT and not _is_mlp_body(term) for term in terms)
    return not is_value and len(set(column)) == len(column)


def _is_mlp_body(term: Term) -> bool:
    """Whether the term is computed from an MLP's argument. As a key, it stands for the weights."""
    while term.operands:
        term = max(term.operands, key=lambda each: each.scope)
    return isinstance(term, Argument)
