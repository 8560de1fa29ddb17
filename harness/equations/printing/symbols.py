"""Gives a letter to each weight, input and line, and says in a legend what it stands for.

A *key* is what a symbol stands for, most often a term. Where layers are folded into a loop, a
``LayerFamily`` holds one key for each layer, and they share a letter. A ``FamilyMember`` is one of
them, and
prints with its layer above, as W^(l) does.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import (
    EMPTY,
    Box,
    counter,
    fenced,
    joined,
    letter,
    name,
    numeral,
    row,
    scripts,
    sign,
)
from gnncheck.equations.printing.folding import FamilyMember, LayerFamily
from gnncheck.equations.printing.notation import ModuleWeights, Operator
from gnncheck.equations.printing.taps import TapWeights
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk

_GREEK = {"eps": "ε", "epsilon": "ε", "beta": "β", "delta": "δ", "lambda": "λ", "tau": "τ"}
#: The legend lists no more numbers than this for one symbol.
_MOST_NUMBERS = 6


class InputLabel(NamedTuple):
    """The letter for an argument of the model, and a few words on it."""

    letter: str
    meaning: str


class Symbols:
    """The symbols of one equation. Letters are numbered, if they are needed more than once.

    Args:
        letters: each key's letter, in the order of their first use.
        members: the keys that are known by their place in a family.
    """

    def __init__(
        self, letters: Mapping[Hashable, str], members: Mapping[Hashable, FamilyMember]
    ) -> None:
        self._letters, self._members = letters, members
        totals = Counter(letters.values())
        seen: Counter[str] = Counter()
        self._numbers: dict[Hashable, int] = {}
        for referent, each in letters.items():
            seen[each] += 1
            if totals[each] > 1:
                self._numbers[referent] = seen[each]

    def box(self, referent: Hashable, index: Box = EMPTY) -> Box:
        """A key's letter, with its number and ``index`` below, and its layer above."""
        referent = self._members.get(referent, referent)
        above = EMPTY
        if isinstance(referent, FamilyMember):
            above = fenced(_layer(referent.layer))
            referent = referent.family
        text = self._letters[referent]
        below = [counter(self._numbers[referent])] if referent in self._numbers else []
        if index != EMPTY:
            below.append(index)
        base = letter(text) if len(text) == 1 else name(text)
        return scripts(base, joined(sign(","), below) if below else EMPTY, above)


def _layer(text: str) -> Box:
    """The box for a ``FamilyMember``'s layer, which is a number, "l" or "l−1"."""
    if text.isdigit():
        return numeral(int(text))
    return letter("l") if text == "l" else row(letter("l"), sign("−"), numeral(1))


def first_of(referent: Hashable) -> Hashable:
    """The first member of a family. Any other key is returned as it is."""
    return referent.members[0] if isinstance(referent, LayerFamily) else referent


def weight_letter(hint: str, referent: Hashable) -> str:
    """The role's first word, as MLP for "MLP 0". A scalar named like ``eps`` gets that letter."""
    weight = first_of(referent)
    if hint == "θ" and isinstance(weight, t.Weight):
        return _GREEK.get(weight.name.rpartition(".")[2].strip("_"), hint)
    return hint.partition(" ")[0]


def line_letter(term: Term, is_state: bool) -> str:
    """The letter for a term that has its own line. A *state* is what a layer hands to the next."""
    if isinstance(term, t.Softmax):
        return "α"
    if term.depends_only_on_edges or (term.scope is Scope.PER_NODE and not term.shape):
        return "s"
    if term.scope is Scope.PER_NODE:
        return "h" if is_state else "u"
    return {Scope.PER_PAIR: "m", Scope.PER_GRAPH: "g", Scope.CONSTANT: "M"}[term.scope]


def meaning_of(referent: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Which parameters a symbol stands for. ``shapes`` are theirs, as the model stores them."""
    members = referent.members if isinstance(referent, LayerFamily) else (referent,)
    numbers = [f"{each:.4g}" for each in members if isinstance(each, float)]
    if len(numbers) > _MOST_NUMBERS:
        numbers = [*numbers[: _MOST_NUMBERS - 1], "…", numbers[-1]]
    if numbers:
        return ", ".join(numbers)
    described = [_meaning(each, shapes) for each in members]
    names = merged([each for each, _ in described])
    details = list(dict.fromkeys(detail for _, detail in described))
    return f"{names}  {' then '.join(details)}".strip()


def _meaning(referent: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, str]:
    """A name and a detail for the legend, such as ``lin.weight`` and ``[4, 8]``."""
    match referent:
        case t.Weight():
            return referent.name, str(list(shapes[referent.name]))
        case t.Pick(operands=[t.Weight() as weight]):
            shape = shapes[weight.name]
            if referent.size == weight.size:
                return f"{weight.name}, rearranged", str(list(referent.shape))
            part = picks.slice_text(referent.positions.values, shape)
            text = f"part of {weight.name}" if part is None else f"{weight.name}[{part}]"
            return text, str(list(referent.shape))
        case TapWeights():
            described = [_meaning(_as_stored(each), shapes) for each in referent.weights]
            return merged([each for each, _ in described]), described[0][1]
        case Operator():
            return "a linear operator on the graph, as defined above", ""
        case t.Constant():
            values = ", ".join(
                f"{each:.4g}" for each in referent.values.values.ravel()[:_MOST_NUMBERS]
            )
            return "a constant", f"[{values}{', …' if referent.size > _MOST_NUMBERS else ''}]"
        case ModuleWeights():
            eps = "".join(f"eps {each:g}" for each in referent.settings)
            return _owner(referent.weights) or "with no weights", eps
        case ("unread", t.Unread() as unread):
            return f"NOT READ: {unread.cause}", ""
    assert isinstance(referent, Term)  # The body of an MLP.
    maps = [each for each in walk([referent]) if isinstance(each, t.Dot)]
    widths = [maps[0].operands[1].size, *(each.size for each in maps)]
    return _owner([each.operand for each in maps]), " → ".join(map(str, widths))


def _as_stored(weight: Term) -> Term:
    """A whole weight without its transpose. A part of one stays as it is."""
    is_whole = isinstance(weight, t.Pick) and weight.size == weight.operand.size
    return weight.operand if is_whole else weight


def _owner(terms: Iterable[Term]) -> str:
    """The innermost submodule that holds all these weights, or else a list of their names."""
    names = [each.name for each in walk(terms) if isinstance(each, t.Weight)]
    paths = [each.split(".") for each in names]
    common = []
    for parts in zip(*(path[:-1] for path in paths), strict=False):
        if len(set(parts)) > 1:
            break
        common.append(parts[0])
    return ".".join(common) or ", ".join(each.removesuffix(".weight") for each in names)


def merged(names: Sequence[str]) -> str:
    """``convs.0.lin`` to ``convs.4.lin`` as ``convs.{0…4}.lin``."""
    names = list(dict.fromkeys(names))
    # Text and numbers alternate: "convs.0.lin" gives ["convs.", "0", ".lin"].
    pieces = [re.split(r"(\d+)", each) for each in names]
    texts = {tuple(each[::2]) for each in pieces}
    if len(texts) > 1:
        return ", ".join(names)
    return "".join(map(_merged_piece, zip(*pieces, strict=True)))


def _merged_piece(values: Sequence[str]) -> str:
    """The one value if all are equal, or else the numbers as ``{0…4}`` or ``{0,2}``."""
    if len(set(values)) == 1:
        return values[0]
    steps = {int(after) - int(before) for before, after in pairwise(values)}
    is_range = len(values) > 2 and steps in ({1}, {-1})
    inside = f"{values[0]}…{values[-1]}" if is_range else ",".join(values)
    return "{" + inside + "}"
