"""Gives a letter to each weight, input and line, and says in a legend what it stands for.

A *key* is what a symbol stands for, most often a term. Where layers are folded into a loop, a
``Family`` holds one key for each layer, and they share a letter. A ``Member`` is one of them, and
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
from gnncheck.equations.printing.folding import Family, Member
from gnncheck.equations.printing.notation import Operator, OwnWeights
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

    def __init__(self, letters: Mapping[Hashable, str], members: Mapping[Hashable, Member]) -> None:
        self._letters, self._members = letters, members
        totals = Counter(letters.values())
        seen: Counter[str] = Counter()
        self._numbers: dict[Hashable, int] = {}
        for key, each in letters.items():
            seen[each] += 1
            if totals[each] > 1:
                self._numbers[key] = seen[each]

    def box(self, key: Hashable, index: Box = EMPTY) -> Box:
        """A key's letter, with its number and ``index`` below, and its layer above."""
        key = self._members.get(key, key)
        above = EMPTY
        if isinstance(key, Member):
            above = fenced(_layer(key.layer))
            key = key.family
        text = self._letters[key]
        below = [counter(self._numbers[key])] if key in self._numbers else []
        if index != EMPTY:
            below.append(index)
        base = letter(text) if len(text) == 1 else name(text)
        return scripts(base, joined(sign(","), below) if below else EMPTY, above)


def _layer(text: str) -> Box:
    """The box for a ``Member``'s layer, which is a number, "l" or "l−1"."""
    if text.isdigit():
        return numeral(int(text))
    return letter("l") if text == "l" else row(letter("l"), sign("−"), numeral(1))


def first_of(key: Hashable) -> Hashable:
    """The first member of a family. Any other key is returned as it is."""
    return key.members[0] if isinstance(key, Family) else key


def weight_letter(role: str, key: Hashable) -> str:
    """The role's first word, as MLP for "MLP 0". A scalar named like ``eps`` gets that letter."""
    weight = first_of(key)
    if role == "θ" and isinstance(weight, t.Weight):
        return _GREEK.get(weight.name.rpartition(".")[2].strip("_"), role)
    return role.partition(" ")[0]


def line_letter(term: Term, is_state: bool) -> str:
    """The letter for a term that has its own line. A *state* is what a layer hands to the next."""
    if isinstance(term, t.Softmax):
        return "α"
    if term.is_structure or (term.scope is Scope.NODE and not term.shape):
        return "s"
    if term.scope is Scope.NODE:
        return "h" if is_state else "u"
    return {Scope.PAIR: "m", Scope.GRAPH: "g", Scope.NOTHING: "M"}[term.scope]


def meaning_of(key: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Which parameters a symbol stands for. ``shapes`` are theirs, as the model stores them."""
    members = key.members if isinstance(key, Family) else (key,)
    numbers = [f"{each:.4g}" for each in members if isinstance(each, float)]
    if len(numbers) > _MOST_NUMBERS:
        numbers = [*numbers[: _MOST_NUMBERS - 1], "…", numbers[-1]]
    if numbers:
        return ", ".join(numbers)
    described = [_meaning(each, shapes) for each in members]
    names = merged([each for each, _ in described])
    details = list(dict.fromkeys(detail for _, detail in described))
    return f"{names}  {' then '.join(details)}".strip()


def _meaning(key: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, str]:
    """A name and a detail for the legend, such as ``lin.weight`` and ``[4, 8]``."""
    match key:
        case t.Weight():
            return key.name, str(list(shapes[key.name]))
        case t.Pick(operands=[t.Weight() as weight]):
            shape = shapes[weight.name]
            if key.size == weight.size:
                return f"{weight.name}, rearranged", str(list(key.shape))
            part = picks.slice_text(key.positions.values, shape)
            text = f"part of {weight.name}" if part is None else f"{weight.name}[{part}]"
            return text, str(list(key.shape))
        case TapWeights():
            described = [_meaning(_as_stored(each), shapes) for each in key.weights]
            return merged([each for each, _ in described]), described[0][1]
        case Operator():
            return "a linear operator on the graph, as defined above", ""
        case t.Constant():
            values = ", ".join(f"{each:.4g}" for each in key.values.values.ravel()[:_MOST_NUMBERS])
            return "a constant", f"[{values}{', …' if key.size > _MOST_NUMBERS else ''}]"
        case OwnWeights():
            eps = "".join(f"eps {each:g}" for each in key.settings)
            return _owner(key.weights) or "with no weights", eps
        case ("unread", t.Unread() as unread):
            return f"NOT READ: {unread.cause}", ""
    assert isinstance(key, Term)  # The body of an MLP.
    maps = [each for each in walk([key]) if isinstance(each, t.Dot)]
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
