"""Shortens a long sum or concatenation over a network's layers to its first and last operand.

W1 h^(1) + W2 h^(2) + W3 h^(3) + W4 h^(4) becomes W^(1) h^(1) + … + W^(4) h^(4).

A ``Box`` is a piece of typeset notation, such as a letter or a fraction, with smaller boxes as its
``parts``. In a ``ROW`` box for a sum, operands and signs alternate. Symbols are not chosen yet, so
a box has *references*, each with a *referent*: the weight or value that the symbol will stand for.
Referents that share a symbol, one for each layer, form a ``LayerFamily``. ``members`` gives the
family and the layer of each such referent.
"""

from collections.abc import Hashable, Sequence

from gnncheck.equations.printing.boxes import Box, BoxType, sign, spaced
from gnncheck.equations.printing.folding import (
    FamilyMember,
    LayerFamily,
    are_distinct_weights,
    referent_columns,
)

#: Fewer operands than this are written out.
_FEWEST_FOR_DOTS = 4


def with_ellipses(box: Box, members: dict[Hashable, FamilyMember]) -> Box:
    """Shorten each run of like operands. Their weights become a new family in ``members``."""
    parts = [with_ellipses(each, members) for each in box.parts]
    first = 0
    while box.box_type is BoxType.ROW and first < len(parts):
        last = first
        while _run_goes_on(parts, first, last):
            last += 2  # Step over a sign.
        operands = parts[first : last + 1 : 2]
        if len(operands) >= _FEWEST_FOR_DOTS:
            new_members = _members_needed_for_dots(operands, members)
            if new_members is not None:
                members.update(new_members)
                parts[first + 2 : last - 1] = [sign("…")]  # Keep both ends, with their signs.
        first += 1
    return box._replace(parts=tuple(parts))


def _run_goes_on(parts: Sequence[Box], first: int, last: int) -> bool:
    """Whether one more like operand follows the run from ``parts[first]`` to ``parts[last]``."""
    following = last + 2
    if following >= len(parts):
        return False
    operator = parts[first + 1]
    if operator not in (spaced("+"), spaced("‖")) or parts[last + 1] != operator:
        return False
    if first > 0 and parts[first - 1] != operator:  # As when the first operand is subtracted.
        return False
    position_in_run = (following - first) // 2
    return _as_if_first(parts[following], position_in_run) == _as_if_first(parts[first], 0)


def _as_if_first(box: Box, position_in_run: int) -> Box:
    """An operand without its referents, and with its position subtracted from any column index.

    So x[3], x[4] and x[5], at the positions 0, 1 and 2, all become x[3] and compare as equal.
    """
    if box.box_type is BoxType.WORDS and box.text.isdigit():
        return box._replace(text=str(int(box.text) - position_in_run))
    parts = tuple(_as_if_first(part, position_in_run) for part in box.parts)
    return box._replace(referent=None, parts=parts)


def _members_needed_for_dots(
    operands: Sequence[Box], members: dict[Hashable, FamilyMember]
) -> dict[Hashable, FamilyMember] | None:
    """The weights that must be numbered by layer, for "…" to stand for the middle operands.

    None if a reader could not infer the middle operands from the first and the last.
    """
    new_members: dict[Hashable, FamilyMember] = {}
    for column in referent_columns(operands):  # One symbol's referent in each operand.
        if len(set(column)) == 1:  # The symbol is the same throughout.
            continue
        in_a_family = [members[referent] for referent in column if referent in members]
        if len(in_a_family) == len(column):  # They must then count up: h^(1), h^(2), and so on.
            family, first_layer = in_a_family[0]
            expected = [FamilyMember(family, str(int(first_layer) + k)) for k in range(len(column))]
            if in_a_family != expected:
                return None
        elif not in_a_family and are_distinct_weights(column):  # They become W^(1), W^(2), …
            for layer, referent in enumerate(column, 1):
                new_members[referent] = FamilyMember(LayerFamily(column), str(layer))
        else:
            return None
    return new_members
