"""What all the code that typesets an equation shares: its state, and how to typeset an operand.

A *term* is an expression in the model's equation, such as W x_j. A ``Box`` is a piece of typeset
notation, such as a letter or a fraction, with smaller boxes as its ``parts``. Weights, inputs and
terms with a line of their own appear in a box as *references*: placeholders whose symbols are
chosen later. A reference has a *hint* for that choice:

- For a weight, the letter that suits its use: W for a matrix, b for a bias, γ for a scale, a for an
  attention vector, E for an embedding, H for a filter's taps, or θ for one number.
- C for a constant array, and ``VALUE`` for an input or a term with its own line.
- For a function, its name, such as "LayerNorm". A number after the name, as in "MLP 0", tells
  different definitions apart, and is not printed.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import (
    SPACE,
    VALUE,
    Box,
    BoxType,
    name,
    reference,
    row,
    scripts,
)
from gnncheck.equations.printing.notation.typeset import (
    TRANSPOSED,
    NodeLetters,
    Precedence,
    Typeset,
)
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Scope, Term, walk


class Operator(NamedTuple):
    """A linear operator S on the graph. ``definition`` is the right side of (S z)_i = …"""

    definition: Box


class Notation(ABC):
    """The state of typesetting one equation, whose outputs are the terms ``roots``.

    Attributes:
        named: the terms that have a line of their own.
        heads_or_groups: what to call the pieces of a vector that is split: "heads" if the equation
            has multi-head attention, and otherwise "groups".
        mlp_hints: the hint for each distinct MLP, by the MLP's formula.
        operator_hints: the hint for each distinct operator on the graph.
        conventions: an ordered set of sentences on what the notation leaves unsaid.
        reaches: an ordered set of the sorts of neighbourhood that were printed, for the legend.
    """

    def __init__(self, roots: list[Term], named: Collection[Term]) -> None:
        self.named = set(named)
        self.heads_or_groups = "heads" if any(map(_has_heads, walk(roots))) else "groups"
        self.mlp_hints: dict[Box, str] = {}
        self.operator_hints: dict[Operator, str] = {}
        self.conventions: dict[str, None] = {}
        self.reaches: dict[Reach, None] = {}
        #: For each weight, the order of its entries where it was first used, as bytes.
        self._first_orders: dict[Term, bytes] = {}

    @abstractmethod
    def in_full(self, term: Term, nodes: NodeLetters, hint: str | None = None) -> Typeset:
        """A term written out, even if it has a line of its own.

        ``hint`` is for the weights inside the term. With None, each operation chooses its own.
        """

    def line(self, term: Term) -> Box:
        """The right side of the line that defines a term."""
        return self.in_full(term, NodeLetters()).box

    def operand(self, term: Term, nodes: NodeLetters, hint: str = "γ") -> Typeset:
        """A term inside another: a reference if it is a weight or has a line, and else in full.

        ``hint`` applies if the term is a weight, or is made only of weights.
        """
        if term in self.named and not isinstance(term, t.Input):
            return Typeset(reference(VALUE, term, nodes.subscript(term.scope)))
        if picks.is_weight(term):
            return Typeset(self.weight(term, hint))
        return self.in_full(term, nodes, hint if term.scope is Scope.CONSTANT else None)

    def weight(self, term: Term, hint: str) -> Box:
        """A reference to a ``Weight``, or to a ``Pick`` of one: a slice, reshape or transpose."""
        if isinstance(term, t.Pick):
            weight, positions = term.operand, picks.without_repeats(term)
        else:
            weight, positions = term, algebra.positions_in(term)
        if positions.size == 1:
            hint = "θ"
        if positions.size < weight.size:  # A slice gets a symbol of its own.
            return reference(hint, algebra.pick(weight, positions))

        # How a weight is stored is no part of the formula. So its first use is plain W, in whatever
        # order that use takes the entries. A later use in another order must show that.
        first_order = self._first_orders.setdefault(weight, positions.tobytes())
        if positions.tobytes() == first_order:
            return reference(hint, weight)
        if positions.ndim == 2 and positions.T.tobytes() == first_order:
            return scripts(reference(hint, weight), above=TRANSPOSED)
        return reference(hint, algebra.pick(weight, positions))

    def note(self, convention: str) -> None:
        self.conventions[convention] = None

    def explain_in_legend(self, reach: Reach) -> None:
        self.reaches[reach] = None

    def note_that_vectors_are_split(self) -> None:
        self.note(f"Vectors are split into {self.heads_or_groups}, and each is treated by itself.")

    def over_heads_or_groups(self, operator: Box, inner: Typeset) -> Typeset:
        """An operator such as ‖ or Σ that runs over the heads or groups of a vector."""
        self.note_that_vectors_are_split()
        limits = Box(BoxType.LIMITS, parts=(operator, name(self.heads_or_groups)))
        return Typeset(
            row(limits, SPACE, inner.within(Precedence.BIG_OPERATOR)), Precedence.BIG_OPERATOR
        )


def _has_heads(term: Term) -> bool:
    """Whether the term gives several attention scores for each pair of nodes."""
    if isinstance(term, t.Dot) and term.scope is Scope.PER_PAIR and term.size > 1:
        # Such as ⟨q_i, k_j⟩ for each head. It counts even if no softmax follows.
        query, key = term.operands
        # ``ends_used`` says which of the nodes "i" and "j" a term depends on.
        both_have_nodes = bool(query.ends_used and key.ends_used)
        return both_have_nodes and query.ends_used != key.ends_used and query.shape == key.shape
    # A softmax with one score for each pair has the shape (), and one with heads has (heads,).
    return isinstance(term, t.Softmax) and bool(term.shape)
