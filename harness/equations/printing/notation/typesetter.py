"""Typesets one term in a paper's notation, by handing each class of term to its own function.

A *term* is an expression in the model's equation, such as W x_j. The result is a ``Typeset``: a
``Box`` of notation, with its operator precedence. ``nodes`` are the letters for the subscripts,
which are normally i for the receiver and j for the sender.

Inputs and weights appear as *references*, which are placeholders for symbols that are chosen later.
A *hint* says which letter a weight should get, such as b for a bias or γ for a scale.
"""

from gnncheck.equations.printing.boxes import (
    VALUE,
    called,
    letter,
    name,
    numeral,
    reference,
    scripts,
)
from gnncheck.equations.printing.naming import is_count
from gnncheck.equations.printing.notation import arithmetic, functions, graphs, indexing
from gnncheck.equations.printing.notation.shared import Notation
from gnncheck.equations.printing.notation.typeset import NO_NODES, NodeLetters, Precedence, Typeset
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term


class Typesetter(Notation):
    """Typesets the terms of one equation. The base class holds the state."""

    def in_full(self, term: Term, nodes: NodeLetters, hint: str | None = None) -> Typeset:
        """The term's formula, even if the term has a line of its own and so a symbol."""
        match term:
            # Terms with no operands.
            case t.Number():
                return Typeset(
                    numeral(term.value), Precedence.SUM if term.value < 0 else Precedence.ATOM
                )
            case t.Input():
                return Typeset(reference(VALUE, term, nodes.subscript(term.scope)))
            case t.Weight():  # An output that is just a weight, and so is printed like a bias.
                return Typeset(self.weight(term, "b"))
            case t.Constant():
                return indexing.constant_array(term)
            case t.Argument():  # The z in the definition of an MLP or of an operator.
                return Typeset(scripts(letter("z"), nodes.subscript(term.scope)))

            # Terms that only change the subscripts of their operand.
            case t.AtEnd():  # x_i or x_j
                return self.operand(
                    term.operand, NodeLetters(nodes.i if term.end == "i" else nodes.j)
                )
            case t.Swapped():  # m_ji
                return self.operand(term.operand, NodeLetters(nodes.j, nodes.i))
            case t.Diagonal():  # m_ii
                return self.operand(term.operand, NodeLetters(nodes.i, nodes.i))

            case t.Pick():
                return indexing.pick(self, term, nodes, hint or "γ")
            case t.Concat():
                return indexing.concatenation(self, term, nodes, hint or "γ")
            case t.Lookup():
                return indexing.lookup(self, term, nodes)

            case t.Sum():
                return arithmetic.sum_of_terms(self, term, nodes, hint or "b")
            case t.Product():
                return arithmetic.product(self, term, nodes)
            case t.Dot():
                return arithmetic.dot(self, term, nodes)
            case t.Outer():
                return arithmetic.outer(self, term, nodes)

            case t.Apply() | t.AlongAxis():
                return functions.function_call(self, term, nodes)
            case t.Reduce():
                return functions.feature_reduction(self, term, nodes)
            case t.MLP():
                return functions.mlp(self, term, nodes)
            case t.Unread():
                return functions.unknown_function(self, term, nodes)

            case t.IsNeighbour():
                return graphs.indicator(self, term, nodes)
            case t.Aggregate() | t.Pool() if is_count(term):  # Such as a degree.
                return Typeset(graphs.count(self, term, nodes))
            case t.Aggregate():
                return graphs.aggregation(self, term)
            case t.Pool():
                return graphs.pooling(self, term)
            case t.Softmax():
                return graphs.softmax(self, term, nodes)
            case t.OperatorPower():
                return Typeset(graphs.operator_power(self, term, numeral(term.power), nodes))
            case t.FlattenedNodes():
                return Typeset(called(name("vec"), self.operand(term.operand, NO_NODES).box))
        raise TypeError(f"{type(term).__name__} has no notation")
