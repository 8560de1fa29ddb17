"""Finds a linear operator on the graph that is applied several times in a row, as in a filter.

A *term* is an expression in a model's equation. A *hop* is a term that is linear in one per-node
term z, its *signal*, and takes z from the neighbours j of each node i. Examples are
``Σ_j z_j / d_j`` and ``d_i z_i − Σ_j z_j``. A hop whose signal is the same hop becomes a power of
one operator, S² z.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk


class _Hop(NamedTuple):
    """``operator`` is the term with an ``Argument`` in place of the signal."""

    signal: Term
    operator: Term


def with_operator_powers(
    outputs: Mapping[str, Term], source_lines: dict[Term, str]
) -> dict[str, Term]:
    """An equal equation, with Sᵏ x in place of each chain of equal hops.

    ``source_lines`` says which line of code computed each term, and is extended to the new terms.
    """
    terms = walk(outputs.values())
    hops = {term: hop for term in terms if (hop := _as_hop(term))}
    in_a_chain = set()
    for term, hop in hops.items():
        if hop.signal in hops and hops[hop.signal].operator is hop.operator:
            in_a_chain |= {term, hop.signal}

    new: dict[Term, Term] = {}
    for term in terms:
        if term in in_a_chain:
            new[term] = _applied_once_more(new[hops[term].signal], hops[term].operator)
        else:
            new[term] = graph_algebra.rebuilt(term, [new[each] for each in term.operands])
        if term in source_lines:
            source_lines.setdefault(new[term], source_lines[term])
    return {path: new[term] for path, term in outputs.items()}


def _applied_once_more(signal: Term, operator: Term) -> Term:
    if isinstance(signal, t.OperatorPower) and signal.body is operator:
        return t.OperatorPower(
            signal.operands, signal.shape, Scope.PER_NODE, operator, signal.power + 1
        )
    return t.OperatorPower((signal,), signal.shape, Scope.PER_NODE, operator, 1)


def _as_hop(term: Term) -> _Hop | None:
    if term.scope is not Scope.PER_NODE or term.depends_only_on_edges:
        return None
    parts = [_unscaled(each) for each in (term.operands if isinstance(term, t.Sum) else [term])]
    senders = [_sent_in(part) for part in parts]
    signal = next((each for each in senders if each is not None), None)
    if signal is None or signal.shape != term.shape:
        return None
    for part, sent in zip(parts, senders, strict=True):
        if signal not in (part, sent):  # Each part is the node's own signal, or its neighbours'.
            return None
    argument = t.Argument((), signal.shape, Scope.PER_NODE)
    return _Hop(signal, graph_algebra.replaced(term, signal, argument))


def _sent_in(term: Term | None) -> Term | None:
    """z, if the term is a sum or a mean of z_j over the neighbours, each scaled by the graph."""
    match term:
        case t.Aggregate(reduction="sum" | "mean", if_empty=0, operands=[message]):
            sent = _unscaled(message)
            if isinstance(sent, t.AtEnd) and sent.end == "j":
                return sent.operand
    return None


def _unscaled(term: Term) -> Term | None:
    """The one factor of a term that is no scale, if there is just one."""
    _, factors = algebra.factors_of(term)
    match [(base, exponent) for base, exponent in factors if not _is_scale(base)]:
        case [(factor, 1)]:
            return factor
    return None


def _is_scale(term: Term) -> bool:
    """Whether the term is one number that follows from the edges and edge weights alone."""
    if term.shape:
        return False
    for each in walk([term]):
        is_node_or_graph_feature = isinstance(each, t.Input) and each.scope is not Scope.PER_PAIR
        # An ``Unread`` term is an unknown function, which may depend on anything.
        if is_node_or_graph_feature or isinstance(each, t.Weight | t.Unread):
            return False
    return True
