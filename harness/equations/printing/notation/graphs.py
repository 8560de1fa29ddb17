"""Typesets the terms that involve the graph: degrees, sums over neighbours, and filters.

A *term* is an expression in the model's equation, such as W x_j. Node i receives a message, and
node j sends it. A ``Neighbourhood`` gives each i a set of nodes j. Its ``reach`` says which others
those are, and ``with_self`` adds i. An ``Aggregate`` reduces over a neighbourhood, and a ``Pool``
over a whole graph or batch.

``notation.operand`` typesets an inner term, and ``nodes`` are the letters for its subscripts. A
``Typeset`` is a ``Box`` of notation with its operator precedence. ``reference(hint, referent)`` is
a placeholder for a symbol that is chosen later: the hint gives its letter, and the referent is what
it stands for.

A sum such as Σ_j x_j has the precedence ``BIG_OPERATOR``. The Σ takes in all that follows it, up to
the next plus or minus. So the sum needs brackets before another factor, but not before a plus.
"""

from gnncheck.equations.printing.boxes import (
    EMPTY,
    SPACE,
    Box,
    BoxType,
    called,
    fenced,
    joined,
    letter,
    name,
    numeral,
    reference,
    row,
    scripts,
    sign,
    spaced,
    with_numerals,
    words,
)
from gnncheck.equations.printing.notation.shared import Notation, Operator
from gnncheck.equations.printing.notation.typeset import (
    NO_NODES,
    NodeLetters,
    Precedence,
    Typeset,
    reduction_sign,
)
from gnncheck.equations.printing.taps import Taps
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.graph_algebra import graph_count
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope

#: The word that marks N(i) and d_i for each direction of edges. Incoming edges are the default.
_DIRECTIONS = {Reach.IN: EMPTY, Reach.OUT: name("out"), Reach.EITHER: name("any")}


def _node_set(notation: Notation, neighbourhood: Neighbourhood, node: str) -> Box:
    """The node's neighbourhood as a set, such as N(i) ∪ {i}. V is its graph, and B the batch."""
    reach, with_self = neighbourhood
    notation.explain_in_legend(reach)
    itself = fenced(letter(node), "{}")
    if reach in _DIRECTIONS:
        others = called(scripts(letter("N"), _DIRECTIONS[reach]), letter(node))
        return row(others, sign("∪"), itself) if with_self else others
    all_nodes = letter("V" if reach is Reach.GRAPH else "B")
    return all_nodes if with_self else row(all_nodes, sign("∖"), itself)


def _membership(notation: Notation, member: str, neighbourhood: Neighbourhood, of: str) -> Box:
    """Such as j ∈ N(i), for the member "j" of "i"."""
    return row(letter(member), sign("∈"), _node_set(notation, neighbourhood, of))


def indicator(notation: Notation, term: t.IsNeighbour, nodes: NodeLetters) -> Typeset:
    """[j ∈ N(i)], which is 1 or 0."""
    if term.neighbourhood == t.ITSELF:
        return Typeset(fenced(row(letter(nodes.j), spaced("="), letter(nodes.i)), "[]"))
    return Typeset(fenced(_membership(notation, nodes.j, term.neighbourhood, of=nodes.i), "[]"))


def count(notation: Notation, term: t.Aggregate | t.Pool, nodes: NodeLetters) -> Box:
    """The symbol for a degree, or for the number of graphs, nodes or edges."""
    if isinstance(term, t.Aggregate):
        reach = term.neighbourhood.reach
        notation.explain_in_legend(reach)
        return scripts(letter("d"), letter(nodes.i), _DIRECTIONS[reach])
    if term is graph_count():
        notation.note("n_graphs is the number of graphs in the batch.")
        return scripts(letter("n"), name("graphs"))
    if term.operand is algebra.ONE:  # A sum of ones over the nodes.
        return fenced(_node_set(notation, Neighbourhood(term.reach, with_self=True), "i"), "||")
    if term.reach is Reach.GRAPH:
        notation.note("|E| counts the edges j → i of the graph, without self-loops.")
        return fenced(letter("E"), "||")
    notation.note("|E_B| counts the edges j → i of the whole batch, without self-loops.")
    return fenced(scripts(letter("E"), letter("B")), "||")


def pooling(notation: Notation, term: t.Pool) -> Typeset:
    """Such as Σ_{i ∈ V} x_i."""
    over = _membership(notation, "i", Neighbourhood(term.reach, with_self=True), of="i")
    return Typeset(_reduction(notation, term, over), Precedence.BIG_OPERATOR)


def aggregation(notation: Notation, term: t.Aggregate) -> Typeset:
    """Such as Σ_{j ∈ N(i)} x_j."""
    over = _membership(notation, "j", term.neighbourhood, of="i")
    for condition in term.conditions:  # Such as "the edge's type is 2".
        over = row(over, sign(","), SPACE, notation.operand(condition, NodeLetters()).box)
    box = _reduction(notation, term, over)

    # Say what a node with no neighbours gets, unless that is obvious.
    if term.if_empty != 0:
        box = row(box, words(", or "), numeral(term.if_empty), words(" for none"))
        return Typeset(box, Precedence.CONDITION)
    if term.reduction != "sum" and not term.neighbourhood.with_self:
        reductions = "a var or std" if term.reduction in ("var", "std") else "a mean, max or min"
        notation.note(f"Over no neighbours, {reductions} is 0.")
    return Typeset(box, Precedence.BIG_OPERATOR)


def _reduction(notation: Notation, term: t.Aggregate | t.Pool, over: Box) -> Box:
    limits = Box(BoxType.LIMITS, parts=(reduction_sign(term.reduction), over))
    body = notation.operand(term.operand, NodeLetters())
    return row(limits, SPACE, body.within(Precedence.BIG_OPERATOR))


def softmax(notation: Notation, term: t.Softmax, nodes: NodeLetters) -> Typeset:
    if term.scope is Scope.PER_NODE:  # Over all nodes of a graph or batch.
        over = _membership(notation, "i", term.neighbourhood, of="i")
    elif term.over == "j":  # Over the senders of each receiver.
        over = _membership(notation, "j", term.neighbourhood, of="i")
    else:  # Over the receivers of each sender.
        over = _membership(notation, "i", term.neighbourhood.reversed(), of="j")
    limits = Box(BoxType.LIMITS, parts=(name("softmax"), over))
    return Typeset(called(limits, notation.operand(term.operand, nodes).box))


def operator_power(
    notation: Notation, term: t.OperatorPower, power: Box, nodes: NodeLetters
) -> Box:
    """(Sᵏ x)_i, for a linear operator S on the graph, whose formula is the term's ``body``."""
    # An operator is identified by its typeset formula, such as Σ_j z_j / d_j. So two layers share
    # the symbol S even if their widths differ.
    formula = notation.line(term.body)
    # The formula has placeholders for its coefficients. Write those out, as S's definition will.
    operator = Operator(definition=with_numerals(formula))
    # The number in the hint only tells operators apart, and is not printed.
    hint = notation.operator_hints.setdefault(operator, f"S {len(notation.operator_hints)}")
    symbol = scripts(reference(hint, operator), above=EMPTY if power == numeral(1) else power)
    signal = notation.operand(term.operand, NO_NODES).within(Precedence.PRODUCT)
    return scripts(fenced(row(symbol, SPACE, signal)), nodes.subscript(term.scope))


def sum_over_taps(notation: Notation, taps: Taps, nodes: NodeLetters) -> Typeset:
    """A graph filter, c Σ_k H_k (Sᵏ x)_i. Each addend is a *tap*.

    ``taps.first`` is the lowest power, and ``taps.last`` is the term with the highest power.
    """
    k = letter("k")
    lower_limit = [numeral(taps.first), sign("≤")] if taps.first else []
    over = row(*lower_limit, k, sign("<"), numeral(taps.last.power + 1))
    parts = [Box(BoxType.LIMITS, parts=(sign("Σ"), over))]
    if taps.coefficient != 1:
        parts.insert(0, numeral(taps.coefficient))
    if taps.weights:
        are_matrices = bool(taps.weights.weights[0].shape)
        parts.append(reference("H" if are_matrices else "θ", taps.weights, k))
    parts.append(operator_power(notation, taps.last, k, nodes))
    if taps.coefficient > 0:
        return Typeset(joined(SPACE, parts), Precedence.BIG_OPERATOR)
    return Typeset(joined(SPACE, parts), Precedence.SUM)  # A leading minus binds as a sum does.
