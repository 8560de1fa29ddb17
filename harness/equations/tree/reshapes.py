"""Removes from an equation a reshape that a later reshape undoes.

Code may flatten features of shape ``(heads, 4)``, apply a function or sum over the neighbours, and
then restore the shape. A paper shows neither reshape.

A *term* is an expression in the equation, and equal terms are one object. A reshape is a ``Pick``
term, whose value is ``operand.ravel()[positions]``. ``algebra.pick`` merges a pick of a pick into
one, and gives back the original term if the two cancel.

Each function here is a rule: it returns an equal term, or the same term if the rule does not apply.
``uses`` says how often each term is used. A term that is also used elsewhere is left as it is.
"""

from collections import Counter
from dataclasses import replace

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.scaled_arrays import as_scaled_array
from gnncheck.equations.tree.terms import Term


def cancel_around_function(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite reshape(f(flatten(x))) as f(x), for an elementwise f, which is an ``Apply`` term."""
    if not isinstance(term, t.Pick) or not isinstance(term.operand, t.Apply):
        return term
    applied = term.operand
    if uses[applied] != 1 or len(applied.operands) != 1:
        return term
    flattened = applied.operand
    if not isinstance(flattened, t.Pick):
        return term
    x = flattened.operand
    reshapes_cancel = algebra.pick(flattened, term.positions.array) is x
    return replace(applied, operands=(x,), shape=x.shape) if reshapes_cancel else term


def cancel_around_aggregation(term: Term, uses: Counter[Term]) -> Term:
    """Rewrite reshape(Σ_j s_ij flatten(x)_j) as Σ_j s_ij x_j, where s_ij is a single number.

    The Σ_j is an ``Aggregate``. Its operands are its ``message``, and any ``conditions`` on j.
    """
    if not isinstance(term, t.Pick) or not isinstance(term.operand, t.Aggregate):
        return term
    total = term.operand
    scaled = as_scaled_array(total.message)  # Separates s_ij from the array flatten(x)_j.
    if scaled is None or uses[total] != 1:
        return term
    flattened_at_j = scaled.array
    # An ``AtEnd`` adds a subscript to its operand. Its ``end`` is usually "j", but may be "i".
    if not isinstance(flattened_at_j, t.AtEnd) or not isinstance(flattened_at_j.operand, t.Pick):
        return term
    flattened = flattened_at_j.operand
    x_j = graph_algebra.at_end(flattened.operand, flattened_at_j.end)
    reshapes_cancel = algebra.pick(flattened_at_j, term.positions.array) is x_j
    if not reshapes_cancel:
        return term
    message = scaled.with_array(x_j)
    return replace(total, operands=(message, *total.conditions), shape=message.shape)
