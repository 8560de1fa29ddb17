"""Typesets the terms that rearrange entries: slices, transposes, concatenations and lookups.

A *term* is an expression in the model's equation, such as W x_j. A term's shape leaves out the axes
of nodes. A ``Pick`` is a term that indexes its operand, as ``operand.ravel()[positions]``.

``notation.operand`` typesets an inner term. ``nodes`` are the letters for its subscripts, and
``hint`` is the letter that a weight should get, such as γ for a scale. A ``Typeset`` is the
resulting notation, with its operator precedence.
"""

from collections.abc import Iterator

import numpy as np

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import (
    called,
    fenced,
    joined,
    letter,
    name,
    reference,
    row,
    scripts,
    sign,
    spaced,
    words,
)
from gnncheck.equations.printing.notation.shared import Notation
from gnncheck.equations.printing.notation.typeset import (
    TRANSPOSED,
    NodeLetters,
    Precedence,
    Typeset,
)
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, without_reshape


def pick(notation: Notation, term: t.Pick, nodes: NodeLetters, hint: str) -> Typeset:
    """A reshape, transpose or slice. A pick that only changes how entries are stored is hidden."""
    inner = notation.operand(term.operand, nodes, hint)
    if picks.is_in_order(term):
        return notation.over_heads_or_groups(sign("‖"), inner) if _joins_heads(term) else inner

    if picks.is_transpose(term):
        # The outputs of an embedding or an MLP can be put in any order by reordering its weights.
        # Whether heads or features come first is likewise only a matter of storage.
        order_is_learnt = isinstance(term.operand, t.Lookup | t.MLP)
        if order_is_learnt or notation.heads_or_groups == "heads":
            return inner
        return Typeset(scripts(inner.within(Precedence.ATOM), above=TRANSPOSED))

    # Drop the axes that are only broadcast. Entries may still be repeated, as in x[[0, 0, 1]].
    positions = picks.without_repeats(term)
    is_ascending = bool((np.diff(positions.ravel()) > 0).all())
    slice_text = picks.slice_text(positions, term.operand.shape) if is_ascending else None
    if slice_text is None:
        repeats_entries = len(np.unique(positions)) < positions.size
        return Typeset(called(name("repeat" if repeats_entries else "rearrange"), inner.box))
    return Typeset(row(inner.within(Precedence.ATOM), fenced(words(slice_text), "[]")))


def _joins_heads(reshape: t.Pick) -> bool:
    """Whether a reshape merges axes, as from ``(heads, features)`` to ``(heads * features,)``."""
    if isinstance(reshape.operand, t.Concat):  # [a ‖ b] already shows that its rows are joined.
        return False
    axes_before = sum(size > 1 for size in reshape.operand.shape)
    axes_after = max(picks.without_repeats(reshape).ndim, 1)
    return axes_after < axes_before


def concatenation(notation: Notation, term: t.Concat, nodes: NodeLetters, hint: str) -> Typeset:
    """[a ‖ b]"""
    pieces = [
        notation.operand(each, nodes, hint).within(Precedence.SUM)
        for each in _pieces(notation, term)
    ]
    return Typeset(fenced(joined(spaced("‖"), pieces), "[]"))


def _pieces(notation: Notation, term: t.Concat) -> Iterator[Term]:
    """The terms to print between ‖ signs, with inner concatenations and copies opened up.

    A term in ``notation.named`` has a line of its own, and so stays whole.
    """
    for operand in term.operands:
        inner = without_reshape(operand)
        if isinstance(inner, t.Concat) and len(inner.shape) == 1 and inner not in notation.named:
            yield from _pieces(notation, inner)
        elif operand in notation.named:
            yield operand
        else:
            yield from picks.copies_along(operand, term.axis)


def lookup(notation: Notation, term: t.Lookup, nodes: NodeLetters) -> Typeset:
    """E[t_i] for an embedding, W[r_ij] for a table of matrices, or onehot(t_i)."""
    table, index = term.operands
    if _is_identity(table):
        return Typeset(called(name("onehot"), notation.operand(index, nodes).box))
    hint = "W" if len(table.shape) > 2 else "E"
    table_box = notation.operand(table, nodes, hint).within(Precedence.ATOM)
    return Typeset(row(table_box, fenced(notation.operand(index, nodes, hint).box, "[]")))


def constant_array(term: t.Constant) -> Typeset:
    """I for the identity matrix. Any other array is C, and the legend lists its values."""
    return Typeset(letter("I") if _is_identity(term) else reference("C", term))


def _is_identity(term: Term) -> bool:
    if not isinstance(term, t.Constant) or len(term.shape) != 2:
        return False
    return np.array_equal(term.values.array, np.eye(term.shape[0]))
