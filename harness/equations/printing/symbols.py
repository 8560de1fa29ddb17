"""Chooses the symbol for each weight, input and line of an equation, such as W1 or h^(l).

A *referent* is what a symbol stands for, which is most often a ``Term``: an expression of the
equation. Where layers are folded into a loop, a ``LayerFamily`` holds one referent for each layer,
and those share a letter. A ``FamilyMember`` is one of them, and prints with its layer above, as
W^(l) does. A ``Box`` is a piece of typeset notation.
"""

from collections import Counter
from collections.abc import Hashable, Mapping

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
    with_references,
)
from gnncheck.equations.printing.folding import FamilyMember, LayerFamily
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term

#: The letter for a learnt number that has one of these names in the model's code.
_GREEK = {"eps": "ε", "epsilon": "ε", "beta": "β", "delta": "δ", "lambda": "λ", "tau": "τ"}


class Symbols:
    """The symbols of one equation. A letter is numbered if it is needed more than once.

    Args:
        letters: the letter of each referent or family, in the order of first use.
        members: the family and layer of each referent that belongs to a family.
    """

    def __init__(
        self, letters: Mapping[Hashable, str], members: Mapping[Hashable, FamilyMember]
    ) -> None:
        self._letters, self._members = letters, members
        totals = Counter(letters.values())
        seen: Counter[str] = Counter()
        self._numbers: dict[Hashable, int] = {}
        for referent, text in letters.items():
            seen[text] += 1
            if totals[text] > 1:
                self._numbers[referent] = seen[text]

    def of(self, referent: Hashable, subscript: Box = EMPTY) -> Box:
        """A referent's letter, with its number and ``subscript`` below, and its layer above."""
        if isinstance(referent, LayerFamily):  # A whole family is shown as W^(l).
            referent = FamilyMember(referent, "l")
        referent = self._members.get(referent, referent)
        above = EMPTY
        if isinstance(referent, FamilyMember):
            above = fenced(_layer(referent.layer))
            referent = referent.family
        text = self._letters[referent]
        below = [counter(self._numbers[referent])] if referent in self._numbers else []
        if subscript != EMPTY:
            below.append(subscript)
        base = letter(text) if len(text) == 1 else name(text)  # A name, like MLP, is upright.
        return scripts(base, joined(sign(","), below) if below else EMPTY, above)

    def filled_into(self, box: Box) -> Box:
        """The box, with a symbol in place of each placeholder for one."""
        return with_references(box, lambda each: self.of(each.referent, each.subscript))


def _layer(text: str) -> Box:
    """The box for a member's layer, which is a number, "l" or "l−1"."""
    if text.isdigit():
        return numeral(int(text))
    return letter("l") if text == "l" else row(letter("l"), sign("−"), numeral(1))


def members_of(referent: Hashable) -> tuple[Hashable, ...]:
    """The members of a family. Any other referent is its own only member."""
    return referent.members if isinstance(referent, LayerFamily) else (referent,)


def first_of(referent: Hashable) -> Hashable:
    return members_of(referent)[0]


def weight_letter(hint: str, referent: Hashable) -> str:
    """The letter for a weight, or the name for a function with weights.

    ``hint`` is what the typesetter proposed, such as "W" for a matrix or "θ" for a single number. A
    hint may end in a number that only tells definitions apart, as "MLP 0" does.
    """
    weight = first_of(referent)
    if hint == "θ" and isinstance(weight, t.Weight):
        attribute_name = weight.name.rpartition(".")[2].strip("_")
        return _GREEK.get(attribute_name, hint)
    return hint.partition(" ")[0]


def line_letter(term: Term, is_hidden_state: bool) -> str:
    """The letter for a term with its own line. A hidden state is what one layer hands the next."""
    if isinstance(term, t.Softmax):
        return "α"
    is_one_number_per_node = term.scope is Scope.PER_NODE and not term.shape
    if term.depends_only_on_edges or is_one_number_per_node:
        return "s"  # A scale, such as 1 / √d_i, or a score.
    if term.scope is Scope.PER_NODE:
        return "h" if is_hidden_state else "u"
    # A message, a graph's value, or something that is computed from weights alone.
    return {Scope.PER_PAIR: "m", Scope.PER_GRAPH: "g", Scope.CONSTANT: "M"}[term.scope]
