"""Rewrites the equation of a layer that takes several statistics of one message, as PNA does.

Code spells out a variance in means and squares, and takes what depends only on the receiving node
out of an aggregation, to save work. The rules here undo that.

A *term* is an expression in the equation. Equal terms are one object, so a rule often builds the
term that it expects, and compares with ``is``. A rule returns an equal term, or the same term if
the rule does not apply. All rules take ``uses``, which the rules in this file do not need.

- An ``Aggregate`` reduces a ``message`` m from each neighbour j of the node i, as mean_j m does. It
  may have ``conditions`` that j must meet. Its value is ``if_empty`` if there is no such neighbour.
- A ``Product`` is a ``coefficient`` times each operand to its power, such as −1 × a² × b.
- An ``Apply`` is an elementwise ``function`` of its operands, such as max(a, b).
- A ``Concat`` is [a ‖ b].
"""

from collections import Counter
from dataclasses import replace
from typing import TypeGuard

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, without_reshape

#: Code may treat a variance below some tiny bound as 0, to keep the gradient of its root finite. A
#: bound up to this size is taken for such a guard.
_SMALL_VARIANCE = 1e-4


def as_variance(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite either of the two usual formulas for a variance as var_j m."""
    if isinstance(term, t.Aggregate):
        return _mean_of_centred_squares_as_variance(term)
    if isinstance(term, t.Sum) and len(term.operands) == 2:
        return _difference_of_means_as_variance(term)
    if isinstance(term, t.Apply) and term.function == "ReLU" and _is_variance(term.operand):
        return term.operand  # A variance is never negative, so the ReLU does nothing.
    return term


def _mean_of_centred_squares_as_variance(term: t.Aggregate) -> Term:
    """mean_j (m − mean_j m)² is var_j m."""
    if not _is_mean(term) or term.conditions:
        return term
    centred = _base_of_power(term.message, exponent=2)
    if not isinstance(centred, t.Sum):
        return term
    message = centred.operands[0]
    mean_at_i = graph_algebra.at_end(replace(term, operands=(message,)), "i")
    if centred is not algebra.subtract(message, mean_at_i):
        return term
    return replace(term, operands=(message,), reduction="var")


def _difference_of_means_as_variance(term: t.Sum) -> Term:
    """mean_j m² − (mean_j m)² is var_j m."""
    first, second = term.operands
    mean = _base_of_power(second, exponent=2, coefficient=-1)
    if not isinstance(mean, t.Aggregate) or not _is_mean(mean):
        return term
    mean_of_squares = replace(mean, operands=(algebra.power(mean.message, 2), *mean.conditions))
    return replace(mean, reduction="var") if first is mean_of_squares else term


def _is_mean(term: t.Aggregate) -> bool:
    """Whether this is the usual mean, which is 0 for a node without neighbours."""
    return term.reduction == "mean" and term.if_empty == 0


def _is_variance(term: Term | None) -> TypeGuard[t.Aggregate]:
    return isinstance(term, t.Aggregate) and term.reduction == "var"


def _base_of_power(term: Term, exponent: float, coefficient: float = 1) -> Term | None:
    """The x of a term that is coefficient × x ** exponent. None for any other term."""
    if not isinstance(term, t.Product):
        return None
    return term.operand if term.powers == (exponent,) and term.coefficient == coefficient else None


def as_deviation(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite √(var_j m) as std_j m."""
    under_root = _base_of_power(term, exponent=0.5)
    return replace(under_root, reduction="std") if _is_variance(under_root) else term


def as_cut_deviation(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite a guarded root of a variance as cut(std_j m), where "cut" sets tiny values to 0.

    With a tiny number ``low``, code takes ``root = √max(low, variance)``. It then sets the result
    to 0 in one of two ways: ``root * (variance > low)``, or ``where(root ≤ √low, 0, root)``.
    """
    # First find what would be max(low, variance), if the term were written in either way.
    if isinstance(term, t.Product) and len(term.operands) == 2:
        clamped: Term | None = term.operands[0]
    elif isinstance(term, t.Apply) and len(term.operands) == 3:
        clamped = _base_of_power(term.operands[2], exponent=0.5)
    else:
        return term
    if not isinstance(clamped, t.Apply) or clamped.function != "max":
        return term
    low, variance = clamped.operands
    if not isinstance(low, t.Number) or not _is_variance(variance):
        return term
    if not 0 < low.value <= _SMALL_VARIANCE:
        return term

    # Then write the guarded root in both ways, and see whether the term is one of the two.
    root, root_of_low = algebra.power(clamped, 0.5), algebra.power(low, 0.5)
    by_mask = algebra.multiply(root, algebra.apply(">", variance, low))
    by_where = algebra.apply("where", algebra.apply("≤", root, root_of_low), algebra.ZERO, root)
    if term not in (by_mask, by_where):
        return term
    return algebra.apply("cut", replace(variance, reduction="std"), settings=(low.value**0.5,))


def receiver_term_into_message(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite mean_j f_j + (d_i > 0) g_i as mean_j (g_i + f_j), and likewise a max or a min.

    d_i is the degree. The mask d_i > 0 keeps the result at 0 for a node without neighbours.
    """
    if not isinstance(term, t.Sum) or len(term.operands) != 2:
        return term
    first, second = term.operands
    for total, masked in ((first, second), (second, first)):
        if not isinstance(total, t.Aggregate) or total.reduction not in ("mean", "max", "min"):
            continue
        if total.if_empty != 0 or total.conditions or masked.shape != total.shape:
            continue
        degree = graph_algebra.degree(total.neighbourhood)
        g = _without_factor(masked, algebra.apply(">", degree, algebra.ZERO))
        if g is not None:
            whole_message = algebra.add(graph_algebra.at_end(g, "i"), total.message)
            return replace(total, operands=(whole_message,))
    return term


def _without_factor(term: Term, factor: Term) -> Term | None:
    """The g of a term that is factor × g. None if the term has no such factor."""
    coefficient, factors = algebra.factors_of(term)  # Each of the factors is (base, exponent).
    if (factor, 1) not in factors:
        return None
    return algebra.product([each for each in factors if each != (factor, 1)], coefficient)


def deviation_of_whole_message(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite std_j f_j as std_j (g_i + f_j), if it is joined to an aggregation of g_i + f_j.

    Adding g_i changes no variance over j. All the aggregations then share one message, which is
    printed once. A layer normally has one such deviation, so only the first is looked at.
    """
    if not isinstance(term, t.Concat):
        return term
    found = _deviation_and_whole_message([without_reshape(each) for each in term.operands])
    if found is None:
        return term
    deviation, whole_message = found
    if whole_message.shape != deviation.shape:  # Adding g_i would change the deviation's width.
        return term
    rewritten = replace(deviation, operands=(whole_message, *deviation.conditions))
    return graph_algebra.replaced(term, deviation, rewritten)


def _deviation_and_whole_message(joined: list[Term]) -> tuple[t.Aggregate, Term] | None:
    """Find a std_j f_j or var_j f_j among the joined terms, and another's message g_i + f_j."""
    messages = [each.message for each in joined if isinstance(each, t.Aggregate)]
    for each in joined:
        deviation = each.operand if isinstance(each, t.Apply) else each  # Look inside cut(std).
        if isinstance(deviation, t.Aggregate) and deviation.reduction in ("var", "std"):
            for message in messages:
                if _adds_receiver_term(message, deviation.message):
                    return deviation, message
    return None


def _adds_receiver_term(message: Term, sent: Term) -> bool:
    """Whether the message is ``sent`` plus terms that do not depend on the sender j."""
    # ``ends_used`` says which of the nodes "i" and "j" a term depends on.
    from_senders = [each for each in message.operands if "j" in each.ends_used]
    return isinstance(message, t.Sum) and from_senders == [sent]
