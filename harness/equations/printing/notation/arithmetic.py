"""Typesets sums, products and linear maps.

A *term* is an expression in the model's equation, such as W x_j. A term's shape leaves out the axes
of nodes, and its scope is ``CONSTANT`` if it has only weights and numbers.

``notation.operand`` typesets an inner term. ``nodes`` are the letters for its subscripts, and a
*hint* is the letter that a weight should get, such as b for a bias. The terms in ``notation.named``
have lines of their own, and print as one symbol. A ``Typeset`` is a ``Box`` of notation with its
operator precedence, and ``within`` adds brackets where that precedence is too low. From the loosest
to the tightest, the precedences here are:

    SUM            a + b, −a
    BIG_OPERATOR   Σ_j x_j, where the Σ takes in all that follows, up to the next plus or minus
    QUOTIENT       a / b, and also a ⊙ b and a ⊗ b, which need brackets in W (a ⊙ b)
    PRODUCT        W x
    ATOM           x, or anything in brackets
"""

from typing import NamedTuple

from gnncheck.equations.printing.boxes import (
    COEFFICIENT,
    SPACE,
    Box,
    BoxType,
    fenced,
    joined,
    numeral,
    reference,
    row,
    scripts,
    sign,
    spaced,
)
from gnncheck.equations.printing.naming import is_count
from gnncheck.equations.printing.notation.graphs import sum_over_taps
from gnncheck.equations.printing.notation.shared import Notation
from gnncheck.equations.printing.notation.typeset import (
    TRANSPOSED,
    NodeLetters,
    Precedence,
    Typeset,
)
from gnncheck.equations.printing.taps import taps_in
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import Factor
from gnncheck.equations.tree.terms import Scope, Term, without_reshape

#: A coefficient is written as 1 / n or 1 / √n if it equals that to within this relative error.
_ROUNDING = 1e-6
#: The n in such a fraction must be below this.
_LARGEST_DENOMINATOR = 5000


class _TypesetFactor(NamedTuple):
    typeset: Typeset
    is_vector: bool


def sum_of_terms(notation: Notation, term: t.Sum, nodes: NodeLetters, hint: str) -> Typeset:
    addends = list(term.operands)
    boxes: list[Box] = []  # Signs and addends in turn. The first sign is dropped at the end.
    # The taps of a graph filter, H₀ x + H₁ S x + H₂ S² x, print as one sum over k.
    if taps := taps_in(term, notation.named):
        addends = [each for each in addends if each not in taps.parts]
        over_taps = sum_over_taps(notation, taps, nodes)
        if not addends:
            return over_taps
        boxes = [spaced("+"), over_taps.box]
    elif _number_goes_first(addends):
        addends.insert(0, addends.pop())

    for addend in addends:
        coefficient, factors = algebra.factors_of(addend)
        is_subtracted = coefficient < 0 and bool(boxes) and addend not in notation.named
        if is_subtracted:
            addend = algebra.product(factors, -coefficient)
        # An inner sum keeps its brackets, also when it is taken at one node, as in (a + b)_j.
        keeps_brackets = is_subtracted or isinstance(without_reshape(addend), t.Sum | t.AtEnd)
        # The level just above SUM puts brackets around a sum, and around nothing tighter.
        needed = Precedence.BIG_OPERATOR if keeps_brackets else Precedence.SUM
        boxes.append(spaced("−" if is_subtracted else "+"))
        boxes.append(notation.operand(addend, nodes, hint).within(needed))
    return Typeset(row(*boxes[1:]), Precedence.SUM)


def _number_goes_first(addends: list[Term]) -> bool:
    """Whether the number that ends a sum should start it, as in 1 − z or 1 + ε."""
    first, last = addends[0], addends[-1]
    if not isinstance(last, t.Number) or last.value <= 0:
        return False
    return algebra.coefficient_of(first) < 0 or first.scope is Scope.CONSTANT


def product(notation: Notation, term: t.Product, nodes: NodeLetters) -> Typeset:
    """A product, with the factors that have negative exponents under a fraction bar."""
    _, factors = algebra.factors_of(term)
    factors.sort(key=lambda factor: _order_in_product(notation, factor))
    above = [(base, exponent) for base, exponent in factors if exponent > 0]
    below = [(base, -exponent) for base, exponent in factors if exponent < 0]
    number_above, number_below = _coefficient(abs(term.coefficient))

    result = _side_by_side(notation, number_above, above, nodes)
    if below or number_below:
        denominator = _side_by_side(notation, number_below, below, nodes)
        parts = result.grouped(Precedence.PRODUCT), denominator.grouped(Precedence.ATOM)
        result = Typeset(Box(BoxType.FRACTION, parts=parts), Precedence.QUOTIENT)
    if term.coefficient < 0:
        return Typeset(row(sign("−"), result.within(Precedence.BIG_OPERATOR)), Precedence.SUM)
    return result


def _order_in_product(notation: Notation, factor: Factor) -> tuple[object, ...]:
    base, _ = factor
    inner = without_reshape(base)
    is_reduction = isinstance(inner, t.Aggregate | t.Pool) and not is_count(base)
    return (
        is_reduction and inner not in notation.named,  # A Σ goes last, where it needs no brackets.
        base.size,  # Numbers go before vectors,
        base.scope is not Scope.CONSTANT,  # weights before other values,
        not base.depends_only_on_edges,  # degrees before features,
        -len(base.ends_used),  # α_ij before x_j,
        sorted(base.ends_used),  # and i before j.
    )


def _coefficient(value: float) -> tuple[Box | None, Box | None]:
    """What a positive number puts above a fraction bar, and what below. 0.3536 is 1 / √8."""
    if value == 1:
        return None, None
    is_short_decimal = float(f"{value:.3g}") == value  # 0.25 stays as it is.
    if 0 < value < 1 and not is_short_decimal:
        for power in (1, 2):
            n = round(value**-power)
            if abs(n * value**power - 1) < _ROUNDING and n < _LARGEST_DENOMINATOR:
                return None, numeral(n) if power == 1 else Box(BoxType.ROOT, parts=(numeral(n),))
    # Repeated layers are later printed as one line, in which a number that differs between them
    # becomes c^(l). So this is a placeholder for now, which otherwise becomes a numeral.
    return reference(COEFFICIENT, float(value)), None


def _side_by_side(
    notation: Notation, number: Box | None, factors: list[Factor], nodes: NodeLetters
) -> Typeset:
    """A product with no fraction bar: the number, all square roots as one, and then the rest."""
    typeset_factors = [] if number is None else [_TypesetFactor(Typeset(number), is_vector=False)]
    under_root = [(base, 1.0) for base, exponent in factors if exponent == 0.5]
    if under_root:
        inside = _side_by_side(notation, None, under_root, nodes).grouped(Precedence.ATOM)
        is_vector = any(base.size > 1 for base, _ in under_root)
        typeset_factors.append(
            _TypesetFactor(Typeset(Box(BoxType.ROOT, parts=(inside,))), is_vector)
        )
    for base, exponent in factors:
        if exponent != 0.5:
            typeset_factors.append(_power(notation, base, exponent, nodes))
    return _multiplied(typeset_factors)


def _power(notation: Notation, base: Term, exponent: float, nodes: NodeLetters) -> _TypesetFactor:
    typeset = notation.operand(base, nodes)
    if exponent != 1:
        typeset = Typeset(scripts(typeset.within(Precedence.ATOM), above=numeral(exponent)))
    return _TypesetFactor(typeset, is_vector=bool(base.shape) and base.shape[-1] > 1)


def _multiplied(factors: list[_TypesetFactor]) -> Typeset:
    """The factors in a row, with ⊙ before each vector but the first."""
    if not factors:
        return Typeset(numeral(1))
    if len(factors) == 1:
        return factors[0].typeset

    boxes = [each.typeset.within(Precedence.PRODUCT) for each in factors]
    last = factors[-1].typeset
    ends_in_big_operator = last.precedence is Precedence.BIG_OPERATOR
    if ends_in_big_operator:  # A Σ at the end needs no brackets.
        boxes[-1] = last.box
    later_vectors = [index for index, each in enumerate(factors) if each.is_vector][1:]

    parts = [boxes[0]]
    for index in range(1, len(boxes)):
        are_both_in_brackets = boxes[index - 1].box_type is boxes[index].box_type is BoxType.FENCED
        if index in later_vectors:
            parts.append(spaced("⊙"))
        elif not are_both_in_brackets:
            parts.append(SPACE)
        parts.append(boxes[index])

    if ends_in_big_operator:
        return Typeset(row(*parts), Precedence.BIG_OPERATOR)
    return Typeset(row(*parts), Precedence.QUOTIENT if later_vectors else Precedence.PRODUCT)


def dot(notation: Notation, term: t.Dot, nodes: NodeLetters) -> Typeset:
    """A product that is summed over the last axis: W x, aᵀ x, ⟨q, k⟩ or ‖x‖²."""
    first, second = term.operands
    is_squared_norm = first is second
    is_inner_product = first.shape == second.shape
    if is_inner_product and term.size > 1:
        # The vectors are split into pieces, as by ``view(heads, -1)``, and each piece has its own
        # inner product. The notation does not show that, so a note under the equation says so.
        notation.note_that_vectors_are_split()
    left = notation.operand(first, nodes, "a" if is_inner_product else "W")

    # The pieces of a split vector are called heads in multi-head attention, and otherwise groups. A
    # reshape that concatenates the pieces again is printed, as papers do for heads. For groups, the
    # concatenation would tell the reader nothing: a matrix acts on the whole vector anyway.
    is_one_vector = second.size == second.shape[-1]
    if notation.heads_or_groups == "groups" and is_one_vector:
        second = without_reshape(second)
    right = notation.operand(second, nodes, "W")

    if is_squared_norm:
        return Typeset(scripts(fenced(left.box, "‖‖"), above=numeral(2)))
    if is_inner_product and first.scope is not Scope.CONSTANT:
        return Typeset(fenced(row(left.box, sign(","), SPACE, right.box), "⟨⟩"))
    matrix = left.within(Precedence.ATOM)
    if is_inner_product:
        matrix = scripts(matrix, above=TRANSPOSED)
    if right.precedence is Precedence.BIG_OPERATOR:  # W Σ_j x_j needs no brackets.
        return Typeset(row(matrix, SPACE, right.box), Precedence.BIG_OPERATOR)
    return Typeset(row(matrix, SPACE, right.within(Precedence.PRODUCT)), Precedence.PRODUCT)


def outer(notation: Notation, term: t.Outer, nodes: NodeLetters) -> Typeset:
    """a ⊗ b"""
    vectors = [notation.operand(each, nodes).within(Precedence.PRODUCT) for each in term.operands]
    return Typeset(joined(spaced("⊗"), vectors), Precedence.QUOTIENT)
