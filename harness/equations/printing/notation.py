"""Typesets one term in a paper's notation, down to the terms that have lines of their own.

The result is a ``Box``, a tree of notation. Weights and named terms appear in it as *references*,
which get their symbols later. A reference's *role* is the letter that it asks for: W for a matrix,
b for a bias, γ for a scale, a for an attention vector, E for an embedding and θ for one number. The
role "value" is that of an input or of a term with its own line.
"""

from collections.abc import Collection, Hashable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import (
    COEFFICIENT,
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
    pattern_of,
    reference,
    row,
    scripts,
    sign,
    spaced,
    with_numerals,
    words,
)
from gnncheck.equations.printing.naming import has_module_weights, is_count, shown_operands
from gnncheck.equations.printing.taps import Taps, taps_in
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.graph_algebra import graph_count
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term, walk, without_reshape

_INFIX = {sign: sign for sign in "=≠<≤>≥"} | {"and": "∧", "or": "∨", "mod": "mod"}
_WAYS = {Reach.IN: EMPTY, Reach.OUT: name("out"), Reach.EITHER: name("any")}
_TRANSPOSED = sign("⊤")
#: The ``p`` and ``eps`` of torch's ``normalize``.
_NORMALIZE_DEFAULTS = (2, 1e-12)
#: A coefficient is written as 1 / n or 1 / √n if it is that to within rounding, and n is small.
_ROUNDING, _LARGEST_DENOMINATOR = 1e-6, 5000


class Precedence(IntEnum):
    """How tightly a piece of notation holds together."""

    CONDITION = 0
    SUM = 1
    OPEN_ENDED = 2  # Such as Σ, which takes in all that follows up to the next plus.
    QUOTIENT = 3
    PRODUCT = 4
    ATOM = 5


class Typeset(NamedTuple):
    """A term's notation, and how tightly it binds."""

    box: Box
    precedence: Precedence = Precedence.ATOM

    def within(self, least: Precedence) -> Box:
        """The box, in brackets if it binds less tightly than ``least``."""
        return self.box if self.precedence >= least else fenced(self.box)

    def grouped(self, least: Precedence) -> Box:
        """Like ``within``, but LaTeX and MathML omit the brackets, as in a fraction."""
        return self.box if self.precedence >= least else Box(BoxType.GROUPED, parts=(self.box,))


class NodeLetters(NamedTuple):
    """The letters for the nodes of a pair. A term of nodes takes the first, and "" hides both."""

    i: str = "i"
    j: str = "j"

    def subscript(self, scope: Scope) -> Box:
        if not self.i:
            return EMPTY
        if scope is Scope.PER_PAIR:
            return row(letter(self.i), letter(self.j))
        return letter(self.i) if scope is Scope.PER_NODE else EMPTY


NO_NODES = NodeLetters("", "")


class ModuleWeights(NamedTuple):
    """The key of a norm's or a recurrent cell's reference. It tells two of one kind apart."""

    function: str
    weights: tuple[Term, ...]
    settings: tuple[object, ...]


class Operator(NamedTuple):
    """The key of an operator S on the graph. ``definition`` is the right side of (S z)_i."""

    definition: Box


class _Factor(NamedTuple):
    typeset: Typeset
    is_vector: bool


class Notation:
    """Typesets the terms of one equation.

    Attributes:
        definitions: the formula of each form of MLP, with the role of its references.
        operators: the role of each operator's references.
        conventions: what the notation leaves unsaid, for the notes. It is an ordered set.
        reaches: the kinds of neighbourhood that were printed, for the legend. An ordered set too.
    """

    def __init__(self, roots: list[Term], named: Collection[Term]) -> None:
        self._named = set(named)
        self._parts_word = "heads" if any(map(_has_heads, walk(roots))) else "groups"
        #: For each weight, the order of its entries where it was first used.
        self._orders: dict[Term, bytes] = {}
        self.definitions: dict[Box, str] = {}
        self.operators: dict[Operator, str] = {}
        self.conventions: dict[str, None] = {}
        self.reaches: dict[Reach, None] = {}

    def line(self, term: Term) -> Box:
        """The right side of the line that defines a term."""
        return self._spelt_out(term, NodeLetters()).box

    def _note(self, convention: str) -> None:
        self.conventions[convention] = None

    def _typeset(self, term: Term, nodes: NodeLetters, hint: str = "γ") -> Typeset:
        """A term as an operand: a reference if it has a line of its own, and else in full.

        ``hint`` is the letter that the term gets if it is a weight.
        """
        if term in self._named and not isinstance(term, t.Input):
            return Typeset(reference("value", term, nodes.subscript(term.scope)))
        if isinstance(term.operand if isinstance(term, t.Pick) else term, t.Weight):
            return Typeset(self._weight(term, hint))
        return self._spelt_out(term, nodes, hint if term.scope is Scope.CONSTANT else "")

    def _spelt_out(self, term: Term, nodes: NodeLetters, hint: str = "") -> Typeset:
        """A term in full, even if it has a line of its own."""
        match term:
            case t.Number():
                return Typeset(
                    numeral(term.value), Precedence.SUM if term.value < 0 else Precedence.ATOM
                )
            case t.Input():
                return Typeset(reference("value", term, nodes.subscript(term.scope)))
            case t.Weight():
                return Typeset(self._weight(term, "b"))
            case t.Constant() if _is_identity(term):
                return Typeset(letter("I"))
            case t.Constant():
                return Typeset(reference("C", term))
            case t.Argument():
                return Typeset(scripts(letter("z"), nodes.subscript(term.scope)))
            case t.IsNeighbour():
                return self._indicator(term.neighbourhood, nodes)
            case t.AtEnd():
                return self._typeset(term.operand, NodeLetters(getattr(nodes, term.end)))
            case t.Swapped():
                return self._typeset(term.operand, NodeLetters(nodes.j, nodes.i))
            case t.Diagonal():
                return self._typeset(term.operand, NodeLetters(nodes.i, nodes.i))
            case t.Pick():
                return self._pick(term, nodes, hint)
            case t.Concat():
                joining = self._joined_parts(term)
                parts = [
                    self._typeset(each, nodes, hint or "γ").within(Precedence.SUM)
                    for each in joining
                ]
                return Typeset(fenced(joined(spaced("‖"), parts), "[]"))
            case t.Sum():
                return self._sum(term, nodes, hint or "b")
            case t.Product():
                return self._product(term, nodes)
            case t.Apply() | t.AlongAxis():
                return self._function(term, nodes)
            case t.Dot():
                return self._dot(term, nodes)
            case t.Reduce():
                return self._reduce(term, nodes)
            case t.Lookup() if _is_identity(term.operand):
                return Typeset(called(name("onehot"), self._typeset(term.operands[1], nodes).box))
            case t.Lookup():
                hint = "W" if len(term.operand.shape) > 2 else "E"
                table, index = (self._typeset(each, nodes, hint) for each in term.operands)
                return Typeset(row(table.within(Precedence.ATOM), fenced(index.box, "[]")))
            case t.Aggregate() | t.Pool() if is_count(term):
                return Typeset(self._count(term, nodes))
            case t.Aggregate() | t.Pool():
                return self._aggregate(term)
            case t.FlattenedNodes():
                return Typeset(called(name("vec"), self._typeset(term.operand, NO_NODES).box))
            case t.OperatorPower():
                return Typeset(self._shifted(term, numeral(term.power), nodes))
            case t.Outer():
                sides = [
                    self._typeset(each, nodes).within(Precedence.PRODUCT) for each in term.operands
                ]
                return Typeset(joined(spaced("⊗"), sides), Precedence.QUOTIENT)
            case t.Softmax():
                return self._softmax(term, nodes)
            case t.MLP():
                return Typeset(
                    called(self._perceptron(term), self._typeset(term.operand, nodes).box)
                )
        assert isinstance(term, t.Unread)
        return self._unread(term, nodes)

    # Weights and shapes.

    def _weight(self, term: Term, hint: str) -> Box:
        """A reference to a weight or to some of it. A part or another order gets its own symbol."""
        positions = (
            picks.without_repeats(term) if isinstance(term, t.Pick) else algebra.positions_in(term)
        )
        weight = term.operand if isinstance(term, t.Pick) else term
        hint = "θ" if positions.size == 1 else hint
        if positions.size < weight.size:
            return reference(hint, algebra.pick(weight, positions))
        # How a weight is stored is no part of the formula, unless it is used in two ways.
        if self._orders.setdefault(weight, positions.tobytes()) == positions.tobytes():
            return reference(hint, weight)
        if positions.ndim == 2 and self._orders[weight] == positions.T.tobytes():
            return scripts(reference(hint, weight), above=_TRANSPOSED)
        return reference(hint, algebra.pick(weight, positions))

    def _pick(self, term: t.Pick, nodes: NodeLetters, hint: str) -> Typeset:
        """A reshape, transpose or slice. One that only changes how entries are stored is hidden."""
        inner = self._typeset(term.operand, nodes, hint or "γ")
        positions = picks.without_repeats(term)
        if picks.is_in_order(term):
            had_axes = sum(size > 1 for size in term.operand.shape)
            is_stack = isinstance(term.operand, t.Concat)
            if had_axes <= max(positions.ndim, 1) or is_stack:
                return inner
            return self._over_parts(sign("‖"), inner)
        weights_absorb_order = isinstance(term.operand, t.Lookup | t.MLP)
        if picks.is_transpose(term) and (weights_absorb_order or self._parts_word == "heads"):
            return inner  # Which axis comes first is then a matter of storage.
        if picks.is_transpose(term):
            return Typeset(scripts(inner.within(Precedence.ATOM), above=_TRANSPOSED))
        is_ascending = bool((np.diff(positions.ravel()) > 0).all())
        text = picks.slice_text(positions, term.operand.shape) if is_ascending else None
        if text is None:
            is_repeated = len(np.unique(positions)) < positions.size
            return Typeset(called(name("repeat" if is_repeated else "rearrange"), inner.box))
        return Typeset(row(inner.within(Precedence.ATOM), fenced(words(text), "[]")))

    def _joined_parts(self, term: t.Concat) -> Iterator[Term]:
        """The parts to print between ‖ signs, with inner concatenations and copies opened up."""
        for each in term.operands:
            inner = without_reshape(each)
            if isinstance(inner, t.Concat) and len(inner.shape) == 1 and inner not in self._named:
                yield from self._joined_parts(inner)
            elif each in self._named:
                yield each
            else:
                yield from picks.copies_along(each, term.axis)

    def _note_parts(self) -> None:
        self._note(f"Vectors are split into {self._parts_word}, and each is treated by itself.")

    def _over_parts(self, operator: Box, inner: Typeset) -> Typeset:
        """An operator such as ‖ or Σ that runs over the heads or groups of a vector."""
        self._note_parts()
        limits = Box(BoxType.LIMITS, parts=(operator, name(self._parts_word)))
        return Typeset(
            row(limits, SPACE, inner.within(Precedence.OPEN_ENDED)), Precedence.OPEN_ENDED
        )

    def _perceptron(self, term: t.MLP) -> Box:
        """A reference to an MLP. Its formula is added to ``definitions``, if it is new."""
        definition = pattern_of(with_numerals(self._spelt_out(term.body, NO_NODES).box))
        hint = self.definitions.setdefault(definition, f"MLP {len(self.definitions)}")
        return reference(hint, term.body)

    # Arithmetic.

    def _sum(self, term: t.Sum, nodes: NodeLetters, hint: str) -> Typeset:
        parts = list(term.operands)
        boxes: list[Box] = []
        if taps := taps_in(term, self._named):
            parts = [each for each in parts if each not in taps.parts]
            over_taps = self._sum_over_taps(taps, nodes)
            if not parts:
                return over_taps
            boxes = [spaced("+"), over_taps.box]
        elif _number_goes_first(parts):
            parts.insert(0, parts.pop())

        for part in parts:
            coefficient, factors = algebra.factors_of(part)
            is_subtracted = coefficient < 0 and bool(boxes) and part not in self._named
            if is_subtracted:
                part = algebra.product(factors, -coefficient)
            keeps_brackets = is_subtracted or isinstance(without_reshape(part), t.Sum | t.AtEnd)
            least = Precedence.OPEN_ENDED if keeps_brackets else Precedence.SUM
            boxes.append(spaced("−" if is_subtracted else "+"))
            boxes.append(self._typeset(part, nodes, hint).within(least))
        return Typeset(row(*boxes[1:]), Precedence.SUM)

    def _product(self, term: t.Product, nodes: NodeLetters) -> Typeset:
        factors = sorted(zip(term.operands, term.powers, strict=True), key=self._place_in_product)
        above = [(base, power) for base, power in factors if power > 0]
        below = [(base, -power) for base, power in factors if power < 0]
        size = abs(term.coefficient)
        before, under = _coefficient(size)
        top = self._side_by_side(before, above, nodes)
        result = top
        if below or under:
            bottom = self._side_by_side(under, below, nodes)
            parts = top.grouped(Precedence.PRODUCT), bottom.grouped(Precedence.ATOM)
            result = Typeset(Box(BoxType.FRACTION, parts=parts), Precedence.QUOTIENT)
        if term.coefficient < 0:
            return Typeset(row(sign("−"), result.within(Precedence.OPEN_ENDED)), Precedence.SUM)
        return result

    def _place_in_product(self, factor: algebra.Factor) -> tuple[object, ...]:
        """A sort key: scales come before what they scale, i before j, and a sum last."""
        base = factor[0]
        is_open = isinstance(without_reshape(base), t.Aggregate | t.Pool) and not is_count(base)
        is_open = is_open and without_reshape(base) not in self._named
        return (
            is_open,
            base.size,
            base.scope > Scope.CONSTANT,
            not base.depends_only_on_edges,
            -len(base.ends_used),
            sorted(base.ends_used),
        )

    def _side_by_side(
        self, number: list[Typeset], factors: list[algebra.Factor], nodes: NodeLetters
    ) -> Typeset:
        """A product with no fraction bar: the number, all square roots as one, then the rest."""
        parts = [_Factor(each, is_vector=False) for each in number]
        roots = [(base, 1.0) for base, power in factors if power == 0.5]
        if roots:
            inside = self._side_by_side([], roots, nodes).grouped(Precedence.ATOM)
            is_vector = any(base.size > 1 for base, _ in roots)
            parts.append(_Factor(Typeset(Box(BoxType.ROOT, parts=(inside,))), is_vector))
        parts += [self._power(base, power, nodes) for base, power in factors if power != 0.5]
        return _multiplied(parts)

    def _power(self, base: Term, power: float, nodes: NodeLetters) -> _Factor:
        typeset = self._typeset(base, nodes)
        if power != 1:
            typeset = Typeset(scripts(typeset.within(Precedence.ATOM), above=numeral(power)))
        return _Factor(typeset, is_vector=bool(base.shape) and base.shape[-1] > 1)

    def _dot(self, term: t.Dot, nodes: NodeLetters) -> Typeset:
        first, second = term.operands
        is_inner_product = first.shape == second.shape
        if is_inner_product and term.size > 1:
            self._note_parts()
        left = self._typeset(first, nodes, "a" if is_inner_product else "W")
        if self._parts_word == "groups" and second.size == second.shape[-1]:
            second = without_reshape(
                second
            )  # A matrix that takes them all shows that they are joined.
        right = self._typeset(second, nodes, "W")
        if term.operands[0] is term.operands[1]:
            return Typeset(scripts(fenced(left.box, "‖‖"), above=numeral(2)))
        if is_inner_product and first.scope > Scope.CONSTANT:
            return Typeset(fenced(row(left.box, sign(","), SPACE, right.box), "⟨⟩"))
        matrix = left.within(Precedence.ATOM)
        if is_inner_product:
            matrix = scripts(matrix, above=_TRANSPOSED)
        if right.precedence is Precedence.OPEN_ENDED:
            return Typeset(row(matrix, SPACE, right.box), Precedence.OPEN_ENDED)
        return Typeset(row(matrix, SPACE, right.within(Precedence.PRODUCT)), Precedence.PRODUCT)

    def _reduce(self, term: t.Reduce, nodes: NodeLetters) -> Typeset:
        operand = term.operand
        if _reduces_a_stack(term) and operand not in self._named:  # Such as max(a, b, c).
            stacked = [self._typeset(each, nodes).box for each in operand.operands]
            return Typeset(called(name(term.reduction), *stacked))
        inner = self._typeset(operand, nodes)
        parts = picks.head_axes(operand) or set(range(len(operand.shape) - 1))
        if parts.issuperset(term.axes):
            return self._over_parts(_operator(term.reduction), inner)
        if term.reduction == "norm":
            return Typeset(fenced(inner.box, "‖‖"))
        return Typeset(called(scripts(name(term.reduction), name("entries")), inner.box))

    def _function(self, term: t.Apply | t.AlongAxis, nodes: NodeLetters) -> Typeset:
        function, settings = term.function, term.settings
        parts = [self._typeset(each, nodes) for each in shown_operands(term)]
        if function == "divisor":
            self._note("Where a degree or another divisor is 0, the quotient is taken as 0.")
            return parts[0]
        if function == "cut":
            self._note(f"A std of up to {settings[0]:.4g} is taken as 0.")
            return parts[0]
        if function in _INFIX:
            sides = [each.within(Precedence.SUM) for each in parts]
            return Typeset(joined(spaced(_INFIX[function]), sides), Precedence.CONDITION)
        if function == "where":
            condition, then, otherwise = parts
            is_link = isinstance(without_reshape(term.operand), t.IsNeighbour)
            test = condition.box.parts[0] if is_link else condition.box
            start = then.within(Precedence.SUM), words(" if "), test
            return Typeset(row(*start, words(" else "), otherwise.box), Precedence.CONDITION)
        if function == "abs":
            return Typeset(fenced(parts[0].box, "||"))

        head = name(function)
        if has_module_weights(term):
            head = reference(
                function, ModuleWeights(function, term.operands[len(parts) :], settings)
            )
        elif function == "dropout":
            rate, is_always_on = settings
            head = scripts(head, numeral(rate), name("always") if is_always_on else EMPTY)
            self._note("Dropout acts only in training, unless it is marked always.")
        elif isinstance(term, t.AlongAxis) and term.axis != -1:
            head = scripts(head, name(self._parts_word))
        elif settings and settings != _NORMALIZE_DEFAULTS:
            head = scripts(head, joined(sign(","), map(numeral, settings)))
        return Typeset(called(head, *(each.box for each in parts)))

    # The graph.

    def _members(self, neighbourhood: Neighbourhood, node: str) -> Box:
        """A neighbourhood as a set, such as N(i) ∪ {i}. Its reach is noted for the legend."""
        reach, own = neighbourhood
        self.reaches[reach] = None
        itself = fenced(letter(node), "{}")
        if reach in _WAYS:
            others = called(scripts(letter("N"), _WAYS[reach]), letter(node))
            return row(others, sign("∪"), itself) if own else others
        nodes = letter("V" if reach is Reach.GRAPH else "B")
        return nodes if own else row(nodes, sign("∖"), itself)

    def _indicator(self, neighbourhood: Neighbourhood, nodes: NodeLetters) -> Typeset:
        if neighbourhood == t.ITSELF:
            return Typeset(fenced(row(letter(nodes.j), spaced("="), letter(nodes.i)), "[]"))
        return Typeset(
            fenced(row(letter(nodes.j), sign("∈"), self._members(neighbourhood, nodes.i)), "[]")
        )

    def _count(self, term: t.Aggregate | t.Pool, nodes: NodeLetters) -> Box:
        """A degree, or the number of graphs, nodes or edges."""
        if isinstance(term, t.Aggregate):
            reach = term.neighbourhood.reach
            self.reaches[reach] = None
            return scripts(letter("d"), letter(nodes.i), _WAYS[reach])
        if term is graph_count():
            self._note("n_graphs is the number of graphs in the batch.")
            return scripts(letter("n"), name("graphs"))
        if term.operand is algebra.ONE:
            return fenced(self._members(Neighbourhood(term.reach, with_self=True), "i"), "||")
        if term.reach is Reach.GRAPH:
            self._note("|E| counts the edges j → i of the graph, without self-loops.")
            return fenced(letter("E"), "||")
        self._note("|E_B| counts the edges j → i of the whole batch, without self-loops.")
        return fenced(scripts(letter("E"), letter("B")), "||")

    def _aggregate(self, term: t.Aggregate | t.Pool) -> Typeset:
        if isinstance(term, t.Pool):
            nodes = self._members(Neighbourhood(term.reach, with_self=True), "i")
            over = row(letter("i"), sign("∈"), nodes)
        else:
            over = row(letter("j"), sign("∈"), self._members(term.neighbourhood, "i"))
            for condition in term.operands[1:]:
                over = row(over, sign(","), SPACE, self._typeset(condition, NodeLetters()).box)
        limits = Box(BoxType.LIMITS, parts=(_operator(term.reduction), over))
        box = row(
            limits, SPACE, self._typeset(term.operand, NodeLetters()).within(Precedence.OPEN_ENDED)
        )
        if isinstance(term, t.Aggregate) and term.if_empty != 0:
            return Typeset(
                row(box, words(", or "), numeral(term.if_empty), words(" for none")),
                Precedence.CONDITION,
            )
        if (
            isinstance(term, t.Aggregate)
            and term.reduction != "sum"
            and not term.neighbourhood.with_self
        ):
            kinds = "a var or std" if term.reduction in ("var", "std") else "a mean, max or min"
            self._note(f"Over no neighbours, {kinds} is 0.")
        return Typeset(box, Precedence.OPEN_ENDED)

    def _shifted(self, term: t.OperatorPower, power: Box, nodes: NodeLetters) -> Box:
        """(Sᵏ x)_i. Operators that are defined alike share a symbol, whatever their widths."""
        operator = Operator(with_numerals(self.line(term.body)))
        hint = self.operators.setdefault(operator, f"S {len(self.operators)}")
        symbol = scripts(reference(hint, operator), above=EMPTY if power == numeral(1) else power)
        signal = self._typeset(term.operand, NO_NODES).within(Precedence.PRODUCT)
        return scripts(fenced(row(symbol, SPACE, signal)), nodes.subscript(term.scope))

    def _sum_over_taps(self, taps: Taps, nodes: NodeLetters) -> Typeset:
        k = letter("k")
        start = [numeral(taps.first), sign("≤")] if taps.first else []
        over = row(*start, k, sign("<"), numeral(taps.last.power + 1))
        parts = [Box(BoxType.LIMITS, parts=(sign("Σ"), over))]
        if taps.coefficient != 1:
            parts.insert(0, numeral(taps.coefficient))
        if taps.weights:
            hint = "H" if taps.weights.weights[0].shape else "θ"
            parts.append(reference(hint, taps.weights, k))
        precedence = Precedence.OPEN_ENDED if taps.coefficient > 0 else Precedence.SUM
        return Typeset(joined(SPACE, [*parts, self._shifted(taps.last, k, nodes)]), precedence)

    def _softmax(self, term: t.Softmax, nodes: NodeLetters) -> Typeset:
        if term.scope is Scope.PER_NODE:
            over = row(letter("i"), sign("∈"), self._members(term.neighbourhood, "i"))
        elif term.over == "j":
            over = row(letter("j"), sign("∈"), self._members(term.neighbourhood, "i"))
        else:
            over = row(letter("i"), sign("∈"), self._members(term.neighbourhood.reversed(), "j"))
        limits = Box(BoxType.LIMITS, parts=(name("softmax"), over))
        return Typeset(called(limits, self._typeset(term.operand, nodes).box))

    def _unread(self, term: t.Unread, nodes: NodeLetters) -> Typeset:
        """An unread function may look at all nodes, so only its result has an index."""
        arguments = [self._typeset(each, NO_NODES).box for each in term.operands]
        arguments.append(letter("G"))
        if term.has_hidden_inputs:
            arguments.append(sign("…"))
        referent: Hashable = "unread", term
        return Typeset(
            scripts(called(reference("UNREAD", referent), *arguments), nodes.subscript(term.scope))
        )


def _reduces_a_stack(term: t.Reduce) -> bool:
    """Whether it runs along the axis on which its operand's parts lie, one in each place."""
    stack = term.operand
    if not isinstance(stack, t.Concat) or term.axes != (stack.axis,):
        return False
    return stack.shape[stack.axis] == len(stack.operands)


def _number_goes_first(parts: list[Term]) -> bool:
    """Whether the number that ends a sum should start it, as in 1 − z or 1 + ε."""
    first, last = parts[0], parts[-1]
    if not isinstance(last, t.Number) or last.value <= 0:
        return False
    return algebra.factors_of(first)[0] < 0 or first.scope is Scope.CONSTANT


def _multiplied(factors: list[_Factor]) -> Typeset:
    """The factors in a row, with ⊙ before each vector but the first."""
    if not factors:
        return Typeset(numeral(1))
    if len(factors) == 1:
        return factors[0].typeset

    boxes = [each.typeset.within(Precedence.PRODUCT) for each in factors]
    last = factors[-1].typeset
    is_open_ended = last.precedence is Precedence.OPEN_ENDED
    if is_open_ended:  # A Σ at the end needs no brackets.
        boxes[-1] = last.box
    later_vectors = [place for place, each in enumerate(factors) if each.is_vector][1:]

    parts = [boxes[0]]
    for place in range(1, len(boxes)):
        are_both_in_brackets = boxes[place - 1].box_type is boxes[place].box_type is BoxType.FENCED
        if place in later_vectors:
            parts.append(spaced("⊙"))
        elif not are_both_in_brackets:
            parts.append(SPACE)
        parts.append(boxes[place])

    if is_open_ended:
        return Typeset(row(*parts), Precedence.OPEN_ENDED)
    return Typeset(row(*parts), Precedence.QUOTIENT if later_vectors else Precedence.PRODUCT)


def _has_heads(term: Term) -> bool:
    """Whether it scores each pair several times over. No softmax need follow."""
    if isinstance(term, t.Dot) and term.scope is Scope.PER_PAIR and term.size > 1:
        first, second = term.operands
        compares_ends = (
            bool(first.ends_used and second.ends_used) and first.ends_used != second.ends_used
        )
        return compares_ends and first.shape == second.shape
    return isinstance(term, t.Softmax) and bool(term.shape)


def _is_identity(term: Term) -> bool:
    if not isinstance(term, t.Constant) or len(term.shape) != 2:
        return False
    return np.array_equal(term.values.values, np.eye(term.shape[0]))


def _operator(reduction: str) -> Box:
    return {"sum": sign("Σ"), "prod": sign("Π")}.get(reduction, name(reduction))


def _coefficient(size: float) -> tuple[list[Typeset], list[Typeset]]:
    """A number as what stands above a fraction's bar and what below. 0.3536 is 1 / √8."""
    if size == 1:
        return [], []
    is_short_decimal = float(f"{size:.3g}") == size  # 0.25 stays as it is.
    if 0 < size < 1 and not is_short_decimal:
        for power in (1, 2):
            whole = round(size**-power)
            if abs(whole * size**power - 1) < _ROUNDING and whole < _LARGEST_DENOMINATOR:
                box = numeral(whole) if power == 1 else Box(BoxType.ROOT, parts=(numeral(whole),))
                return [], [Typeset(box)]
    return [Typeset(reference(COEFFICIENT, float(size)))], []
