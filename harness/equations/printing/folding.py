"""Finds lines of an equation that repeat, as the layers of a network do, to print them once.

The lines h1 = ReLU(W1 x), h2 = ReLU(W2 h1) and h3 = ReLU(W3 h2) become a loop over l = 1, …, 3 with
the single line h^(l) = ReLU(W^(l) h^(l−1)), which starts from h^(0) = x.

A line defines a ``Term``, an expression of the equation, and is typeset as a ``Box``. The box does
not have symbols yet. In their place it has *references*, each with a *referent*: the weight or the
term that the symbol will stand for. A line's *pattern* is its box without the referents, and lines
repeat if their patterns do. In the example, the three weights form one ``LayerFamily``, and the
three results another.

A coefficient such as 0.5 is a reference too, with the float as its referent, so that layers may
differ in it. ``with_numerals`` writes out each coefficient that is the same in every layer.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gnncheck.equations.printing.boxes import (
    Box,
    pattern_of,
    references,
    with_numerals,
    with_references,
)
from gnncheck.equations.tree.terms import Argument, Scope, Term

#: The most lines that one layer may have.
_LONGEST_LOOP = 40


class Line(NamedTuple):
    """The definition of a term. ``box`` is the right side."""

    term: Term
    box: Box


#: The lines of one layer, with None for any that the layer lacks.
_Layer = Sequence[Line | None]


class LayerFamily(NamedTuple):
    """Referents that share a symbol, one for each layer: W^(1), W^(2) and so on."""

    members: tuple[Hashable, ...]


class FamilyMember(NamedTuple):
    """One member of a family. ``layer`` is its superscript: a number, ``"l"`` or ``"l−1"``."""

    family: LayerFamily
    layer: str


@dataclass
class LayerLoop:
    """Lines that are repeated ``count`` times.

    Attributes:
        lines: for each line of a layer, the family that it defines and its right side.
        initial_values: for a family that is used as h^(l−1), the referent that is h^(0).
        families: the families of the loop's weights and of its lines.
    """

    count: int
    lines: list[tuple[LayerFamily, Box]] = field(default_factory=list)
    initial_values: dict[LayerFamily, Hashable] = field(default_factory=dict)
    families: list[LayerFamily] = field(default_factory=list)


class _Run(NamedTuple):
    """From line ``start`` on, the patterns of ``period`` lines occur several ``times`` in a row."""

    start: int
    period: int
    times: int

    @property
    def lines_saved(self) -> int:
        return self.period * (self.times - 1)


def folded(lines: Sequence[Line]) -> list[Line | LayerLoop]:
    """The lines, with a loop in place of each run of repeated layers.

    The run that saves most lines is folded first, and then those before and after it.
    """
    # Number the patterns. A per-node line and a per-edge line never count as the same.
    numbers: dict[Hashable, int] = {}
    patterns = [
        numbers.setdefault((pattern_of(box), term.scope), len(numbers)) for term, box in lines
    ]
    for run in _runs_best_first(patterns):
        start, period = run.start, run.period
        end = start + period * run.times
        layers: list[_Layer] = [
            lines[first : first + period] for first in range(start, end, period)
        ]
        last_layer = _partial_layer(patterns[start : start + period], patterns[end:], lines[end:])
        extra_lines = sum(line is not None for line in last_layer)
        has_half_a_layer_more = 2 * extra_lines >= period
        if has_half_a_layer_more and (loop := _as_loop([*layers, last_layer])):
            return [*folded(lines[:start]), loop, *folded(lines[end + extra_lines :])]
        # The loop's heading takes a line too, so saving one line is no gain.
        if run.lines_saved > 1 and (loop := _as_loop(layers)):
            return [*folded(lines[:start]), loop, *folded(lines[end:])]
    return list(lines)


def _runs_best_first(patterns: list[int]) -> list[_Run]:
    """Every run of two or more repeats. ``[7, 1, 2, 1, 2]`` has one: start 1, period 2, twice."""
    runs = []
    for period in range(1, min(len(patterns) // 2, _LONGEST_LOOP) + 1):
        for start in range(len(patterns) - 2 * period + 1):
            layer, times = patterns[start : start + period], 1
            while patterns[start + times * period : start + (times + 1) * period] == layer:
                times += 1
                runs.append(_Run(start, period, times))
    return sorted(runs, key=lambda run: (-run.lines_saved, run.start, run.period))


def _partial_layer(layer_patterns: list[int], patterns: list[int], lines: Sequence[Line]) -> _Layer:
    """The first of ``lines`` as one more layer, with None for each line that is missing.

    The last layer lacks the lines that only a further layer would use, such as the update of the
    edge features.
    """
    layer: list[Line | None] = []
    used = 0
    for pattern in layer_patterns:
        if used < len(patterns) and patterns[used] == pattern:
            layer.append(lines[used])
            used += 1
        else:
            layer.append(None)
    return layer


def _as_loop(layers: Sequence[_Layer]) -> LayerLoop | None:
    """The layers as one loop, or None if some reference cannot be indexed by the layer."""
    loop = LayerLoop(len(layers))
    # For each line of the loop, that line in every layer that has it.
    versions_by_line = [
        [line for line in lines if line is not None] for lines in zip(*layers, strict=True)
    ]
    line_families = [
        LayerFamily(tuple(line.term for line in versions)) for versions in versions_by_line
    ]
    for family, versions in zip(line_families, versions_by_line, strict=True):
        columns = referent_columns([line.box for line in versions])
        shared = [_referent_in_loop(column, line_families, loop) for column in columns]
        if None in shared:
            return None
        loop.lines.append((family, with_numerals(_with_referents(versions[0].box, shared))))
    loop.families += line_families
    return loop


def referent_columns(boxes: Sequence[Box]) -> list[tuple[Hashable, ...]]:
    """For each reference of some boxes with one pattern, its referent in every box.

    For W1 x and W2 h1, the columns are (W1, W2) and (x, h1).
    """
    by_box = [[each.referent for each in references(box)] for box in boxes]
    return list(zip(*by_box, strict=True))


def _with_referents(box: Box, referents: Sequence[Hashable]) -> Box:
    waiting = iter(referents)
    return with_references(box, lambda each: each._replace(referent=next(waiting)))


def _referent_in_loop(
    column: tuple[Hashable, ...], line_families: list[LayerFamily], loop: LayerLoop
) -> Hashable:
    """One referent for what a reference means in every layer, or None if no index can say that.

    ``column`` has the reference's referent in each layer. Adds to the loop's ``initial_values`` and
    ``families``.
    """
    first, *later = column
    if len(set(column)) == 1:  # The same in every layer, as a shared weight is.
        return first

    for family in line_families:
        results = list(family.members)
        if [first, *later] == results[: len(column)]:  # A line of this same layer: h^(l).
            return FamilyMember(family, "l")
        if later == results[: len(later)]:  # A line of the previous layer: h^(l−1).
            # The first layer then uses h^(0), which must be one value wherever it is used.
            initial_value = loop.initial_values.setdefault(family, first)
            return FamilyMember(family, "l−1") if initial_value is first else None

    if isinstance(first, float):
        # A coefficient becomes c^(l) if it differs in each of three or more layers. If just one
        # layer differs from the rest, that should be seen, and so the layers are not folded.
        differs_in_every_layer = len(column) > 2 and len(set(column)) == len(column)
        return FamilyMember(LayerFamily(column), "l") if differs_in_every_layer else None

    if not are_distinct_weights(column):
        return None
    loop.families.append(LayerFamily(column))  # Each layer has its own weight: W^(l).
    return FamilyMember(LayerFamily(column), "l")


def are_distinct_weights(column: tuple[Hashable, ...]) -> bool:
    """Whether the referents all differ, and none is a value that was computed from the inputs."""
    terms = [referent for referent in column if isinstance(referent, Term)]
    # An MLP's referent is its formula in a placeholder z. That formula stands for its weights.
    has_computed_value = any(
        term.scope is not Scope.CONSTANT and not _is_mlp_formula(term) for term in terms
    )
    return not has_computed_value and len(set(column)) == len(column)


def _is_mlp_formula(term: Term) -> bool:
    """Whether the term is computed from the placeholder z of an MLP, which is an ``Argument``."""
    while term.operands:
        # Step to the operand that is no weight. Weights have the lowest scope, ``CONSTANT``.
        term = max(term.operands, key=lambda operand: operand.scope)
    return isinstance(term, Argument)
