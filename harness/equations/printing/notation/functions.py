"""Typesets the functions of an equation, such as ReLU(x), max(a, b) and MLP(x).

A *term* is an expression in the model's equation, such as W x_j. A term's shape leaves out the axes
of nodes. ``notation.operand`` typesets an inner term, and ``nodes`` are the letters for its
subscripts. A ``Typeset`` is a ``Box`` of notation with its operator precedence.

A function with weights is printed through ``reference(hint, referent)``. That is a placeholder for
a symbol such as MLP1 or LayerNorm2, which is numbered later. The hint is the symbol's name, and the
referent is what the symbol stands for.

A vector may be split into pieces, as by ``view(heads, -1)``. The pieces are called *heads* in
multi-head attention, and otherwise *groups*.
"""

from typing import NamedTuple

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import (
    EMPTY,
    Box,
    called,
    fenced,
    joined,
    letter,
    name,
    numeral,
    pattern_of,
    reference,
    row,
    scripts,
    sign,
    spaced,
    with_numerals,
    words,
)
from gnncheck.equations.printing.naming import has_module_weights, shown_operands
from gnncheck.equations.printing.notation.shared import Notation
from gnncheck.equations.printing.notation.typeset import (
    NO_NODES,
    NodeLetters,
    Precedence,
    Typeset,
    reduction_sign,
)
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, without_reshape

#: The sign for each function that is written between its operands.
_INFIX = {sign: sign for sign in "=≠<≤>≥"} | {"and": "∧", "or": "∨", "mod": "mod"}
#: The default ``p`` and ``eps`` of torch's ``normalize``, which are not printed.
_NORMALIZE_DEFAULTS = (2, 1e-12)


class ModuleWeights(NamedTuple):
    """The referent for a module such as LayerNorm or GRU. Its weights tell two of them apart."""

    function: str
    weights: tuple[Term, ...]
    settings: tuple[object, ...]


class UnknownFunction(NamedTuple):
    """The referent for the symbol UNREAD, which stands for code whose formula was not found."""

    term: t.Unread


def function_call(notation: Notation, term: t.Apply | t.AlongAxis, nodes: NodeLetters) -> Typeset:
    """An elementwise function, or a function of whole vectors such as a softmax over features."""
    function = term.function
    arguments = [notation.operand(each, nodes) for each in shown_operands(term)]

    # Two functions only guard against rounding or division by 0. They are left to a note.
    if function == "divisor":  # It turns 0 into infinity.
        notation.note("Where a degree or another divisor is 0, the quotient is taken as 0.")
        return arguments[0]
    if function == "cut":  # It turns a tiny standard deviation into 0.
        [bound] = term.settings
        notation.note(f"A std of up to {bound:.4g} is taken as 0.")
        return arguments[0]

    if function in _INFIX:
        boxes = [each.within(Precedence.SUM) for each in arguments]
        return Typeset(joined(spaced(_INFIX[function]), boxes), Precedence.CONDITION)
    if function == "where":
        return _if_else(term, *arguments)
    if function == "abs":
        return Typeset(fenced(arguments[0].box, "||"))
    return Typeset(called(_function_name(notation, term), *(each.box for each in arguments)))


def _if_else(term: Term, condition: Typeset, then: Typeset, otherwise: Typeset) -> Typeset:
    test = condition.box
    if isinstance(without_reshape(term.operands[0]), t.IsNeighbour):
        [test] = test.parts  # As a number it prints as [j ∈ N(i)]. After "if", drop the brackets.
    box = row(then.within(Precedence.SUM), words(" if "), test, words(" else "), otherwise.box)
    return Typeset(box, Precedence.CONDITION)


def _function_name(notation: Notation, term: t.Apply | t.AlongAxis) -> Box:
    """The function's name, with its options as a subscript."""
    function, settings = term.function, term.settings
    if has_module_weights(term):
        weights = term.operands[len(shown_operands(term)) :]
        return reference(function, ModuleWeights(function, weights, settings))
    if function == "dropout":
        rate, is_always_on = settings
        notation.note("Dropout acts only in training, unless it is marked always.")
        return scripts(name(function), numeral(rate), name("always") if is_always_on else EMPTY)
    if isinstance(term, t.AlongAxis) and term.axis != -1:  # It runs across the heads or groups.
        return scripts(name(function), name(notation.heads_or_groups))
    if settings and settings != _NORMALIZE_DEFAULTS:
        return scripts(name(function), joined(sign(","), map(numeral, settings)))
    return name(function)


def feature_reduction(notation: Notation, term: t.Reduce, nodes: NodeLetters) -> Typeset:
    """A reduction over axes of one node's or edge's own array."""
    operand = term.operand
    if _reduces_a_stack(term) and operand not in notation.named:  # Such as max(a, b, c).
        stacked = [notation.operand(each, nodes).box for each in operand.operands]
        return Typeset(called(name(term.reduction), *stacked))
    inner = notation.operand(operand, nodes)
    # If no axis is known to count attention heads, all axes but the last are taken for groups.
    axes_of_pieces = picks.head_axes(operand) or set(range(len(operand.shape) - 1))
    if axes_of_pieces.issuperset(term.axes):
        return notation.over_heads_or_groups(reduction_sign(term.reduction), inner)
    if term.reduction == "norm":
        return Typeset(fenced(inner.box, "‖‖"))
    return Typeset(called(scripts(name(term.reduction), name("entries")), inner.box))


def _reduces_a_stack(term: t.Reduce) -> bool:
    """Whether the term is like ``torch.stack([a, b, c]).max(0)``."""
    stack = term.operand
    if not isinstance(stack, t.Concat) or term.axes != (stack.axis,):
        return False
    return stack.shape[stack.axis] == len(stack.operands)


def mlp(notation: Notation, term: t.MLP, nodes: NodeLetters) -> Typeset:
    """MLP(x). MLPs that differ only in their weights share a hint, and so one definition."""
    body = with_numerals(notation.in_full(term.body, NO_NODES).box)
    formula = pattern_of(body)  # The same notation, without saying which weights it has.
    hint = notation.mlp_hints.setdefault(formula, f"MLP {len(notation.mlp_hints)}")
    return Typeset(called(reference(hint, term.body), notation.operand(term.operand, nodes).box))


def unknown_function(notation: Notation, term: t.Unread, nodes: NodeLetters) -> Typeset:
    """UNREAD(x, G)_i. The function may look at all nodes, so only its result has a subscript."""
    arguments = [notation.operand(each, NO_NODES).box for each in term.operands]
    arguments.append(letter("G"))
    if term.has_hidden_inputs:
        arguments.append(sign("…"))
    call = called(reference("UNREAD", UnknownFunction(term)), *arguments)
    return Typeset(scripts(call, nodes.subscript(term.scope)))
