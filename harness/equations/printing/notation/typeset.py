"""A typeset expression with its operator precedence, which decides where brackets are needed.

A ``Box`` is a piece of typeset notation, such as a letter or a fraction, with smaller boxes as its
``parts``.
"""

from enum import IntEnum
from typing import NamedTuple

from gnncheck.equations.printing.boxes import EMPTY, Box, BoxType, fenced, letter, name, row, sign
from gnncheck.equations.tree.terms import Scope

TRANSPOSED = sign("⊤")


class Precedence(IntEnum):
    """How tightly a piece of notation holds together, from the loosest to the tightest."""

    CONDITION = 0
    SUM = 1
    BIG_OPERATOR = 2  # Such as Σ or max_j, which takes in all that follows up to the next plus.
    QUOTIENT = 3
    PRODUCT = 4
    ATOM = 5


class Typeset(NamedTuple):
    """An expression's notation, and the precedence of its outermost operator."""

    box: Box
    precedence: Precedence = Precedence.ATOM

    def within(self, needed: Precedence) -> Box:
        """The box, in brackets if its precedence is lower than ``needed``."""
        return self.box if self.precedence >= needed else fenced(self.box)

    def grouped(self, needed: Precedence) -> Box:
        """Like ``within``, but LaTeX and MathML omit the brackets, as in a fraction."""
        return self.box if self.precedence >= needed else Box(BoxType.GROUPED, parts=(self.box,))


class NodeLetters(NamedTuple):
    """The letters to print for the receiver and the sender. By default they are i and j.

    With ``NodeLetters("j")``, node features print as x_j in place of x_i.
    """

    i: str = "i"
    j: str = "j"

    def subscript(self, scope: Scope) -> Box:
        """The subscript of a value: ij if it is per pair of nodes, i if per node, and else none."""
        if not self.i:  # As in NO_NODES.
            return EMPTY
        if scope is Scope.PER_PAIR:
            return row(letter(self.i), letter(self.j))
        return letter(self.i) if scope is Scope.PER_NODE else EMPTY


#: Prints no subscripts, for a value that is taken at all nodes at once, as x is in vec(x).
NO_NODES = NodeLetters("", "")


def reduction_sign(reduction: str) -> Box:
    """Σ for "sum" and Π for "prod". Any other reduction, such as "max", is printed by name."""
    return {"sum": sign("Σ"), "prod": sign("Π")}.get(reduction, name(reduction))
