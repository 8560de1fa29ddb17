"""Cuts an equation into lines, by choosing the terms that get a line of their own.

A *term* is an expression such as W x_j, with smaller terms as its operands. Node i receives a
message, and node j sends it. A term with its own line is *named*: other lines show only its symbol.
A term is named if it is an output, a softmax or an unknown function (``Unread``), if it is used
twice, or if it makes a line too long. It is also named if two sums over j would otherwise nest. So
Σ_j ReLU(Σ_j x_j)_j is printed as the two lines h_i = ReLU(Σ_j x_j) and y_i = Σ_j h_j.

An ``Aggregate`` reduces over neighbours, and a ``Pool`` over a graph. A ``Dot`` is a linear map,
and a ``Pick`` is a reshape or a slice. A term's *scope* says whether the term is a weight
(``CONSTANT``), or has a value for each graph, node or pair of nodes. A term ``mixes_nodes`` if
features pass between nodes somewhere inside it.
"""

import re
from collections.abc import Sequence

from gnncheck.equations.printing.picks import is_in_order, is_weight
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE
from gnncheck.equations.tree.functions import INPUTS_BEFORE_WEIGHTS
from gnncheck.equations.tree.graph_algebra import edge_count, graph_count
from gnncheck.equations.tree.terms import Reach, Scope, Term, walk
from gnncheck.equations.tree.tidying import count_uses

#: The longest line. Lengths are in symbols, roughly.
_LONGEST_LINE = 18
#: The longest line that is a sum, which is easier to read since it has no brackets to follow.
_LONGEST_SUM = 23
#: A term that is used twice is named if it is longer than this.
_LONGEST_REPEATED = 2
#: That limit for a term that depends only on the edges, such as √(d_i d_j). It is higher, since
#: such a term is clearer written out.
_LONGEST_REPEATED_OF_EDGES = 4
#: A term of up to this length is too short to gain from a name.
_SHORT = 3
#: The length of a sign with its limits, such as Σ over j ∈ N(i).
_LENGTH_OF_LIMITS = 3
#: A sum or a concatenation that is more than this many times as long as its longest operand has
#: many short operands. Naming one of those would not help.
_ONE_OF_MANY = 3
#: The attributes that tell two terms of one class apart. Most classes have only some of them.
_DETAILS = (
    "function",
    "settings",
    "reduction",
    "neighbourhood",
    "end",
    "over",
    "power",
    "powers",
    "value",
)
#: How many of the latest named terms a new term is compared with, to see if it is built alike.
_MOST_TEMPLATES = 12
_EDGE_AND_GRAPH_COUNTS = (edge_count(Reach.GRAPH), edge_count(Reach.BATCH), graph_count())


def is_count(term: Term) -> bool:
    """Whether the term is a degree, or the number of nodes, edges or graphs. Each has a symbol."""
    if term in _EDGE_AND_GRAPH_COUNTS:
        return True
    return (
        isinstance(term, t.Aggregate | t.Pool)
        and term.reduction == "sum"
        and term.operands == (ONE,)
    )


def shown_operands(term: Term) -> Sequence[Term]:
    """The operands that are printed. A norm's or a recurrent cell's weights go into the legend."""
    if isinstance(term, t.Apply | t.AlongAxis) and has_module_weights(term):
        return term.operands[: INPUTS_BEFORE_WEIGHTS[term.function]]
    return term.operands


def has_module_weights(term: t.Apply | t.AlongAxis) -> bool:
    """Whether the term is a function like LayerNorm, whose last operands are all weights."""
    if term.function not in INPUTS_BEFORE_WEIGHTS:
        return False
    last_operands = term.operands[INPUTS_BEFORE_WEIGHTS[term.function] :]
    return bool(last_operands) and all(each.scope is Scope.CONSTANT for each in last_operands)


def _is_wrapper(term: Term) -> bool:
    """Whether the term is a reshape, which is not printed, or is only a subscript, as in x_j."""
    is_reshape = isinstance(term, t.Pick) and is_in_order(term)
    is_subscript = isinstance(term, t.AtEnd | t.Swapped | t.Diagonal)  # x_j, m_ji or m_ii
    return is_reshape or is_subscript


def _unwrapped(term: Term) -> Term:
    """The term inside all its wrappers."""
    while _is_wrapper(term):
        term = term.operand
    return term


def before_linear_map(term: Term) -> Term:
    """Strip the bias and the matrix from a term ``W h + b`` that begins a layer, and return h.

    Take two layers, h_i = ReLU(Σ_j (W1 x)_j) and y_i = Σ_j (W2 h)_j. What the second layer sends is
    W2 h. But the first line should end at h, so that W2 is printed with its own layer.

    A matrix that finishes a layer is kept: W [a ‖ b] + c gives W [a ‖ b]. A term with no bias or
    matrix to strip is returned without its wrappers.
    """
    term = _unwrapped(term)
    non_weights = [_unwrapped(each) for each in term.operands if each.scope is not Scope.CONSTANT]
    if len(non_weights) != 1 or not isinstance(term, t.Dot | t.Sum):
        return term
    h = before_linear_map(non_weights[0])
    if isinstance(h, t.Aggregate | t.Concat):  # In W Σ_j x_j or W [a ‖ b], W finishes a layer.
        return term
    if h.scope is not term.scope:  # As when h is sent first, and W is then applied on each edge.
        return term
    return h


def named_terms(roots: list[Term]) -> list[Term]:
    """The terms that get a line, each after those that it uses. The roots are among them."""
    naming = _Naming(roots)
    return [term for term in naming.terms if term in naming.named]


class _Naming:
    """Fills ``named`` in one pass over the terms, operands first."""

    def __init__(self, roots: list[Term]) -> None:
        self.terms = walk(roots)
        self.named = set(roots)
        uses = count_uses(roots)
        for index, term in enumerate(self.terms):
            self._name_like_earlier_layer(term, earlier=self.terms[:index])
            self._keep_sums_over_j_apart(term)
            self._keep_sums_over_i_apart(term)
            if uses[term] > 1 and not _is_wrapper(term):
                self._name_repeated(term)
            if isinstance(term, t.Softmax | t.Unread):
                self.named.add(term)
            if isinstance(term, t.Unread):
                self._name_arguments(term)
            self._shorten(term)

    def _name_arguments(self, unknown_function: t.Unread) -> None:
        """Give each argument a line, unless the argument is a single symbol already.

        A formula such as Σ_j x_j needs its subscripts, and the arguments in UNREAD(h, G)_i are
        printed with none.
        """
        for argument in unknown_function.operands:
            if self._length(argument) > 1:
                self.named.add(_unwrapped(argument))

    def _name_repeated(self, term: Term) -> None:
        """Name a term that is used twice, if it is long.

        If the term is W h + b, and h is the output of an earlier layer, name h in any case.
        """
        h = before_linear_map(term)
        # The message W [x_i ‖ x_j] + b keeps its matrix and loses only b. What is left is a value
        # on each edge, and no layer's output.
        is_message_without_bias = isinstance(h, t.Dot) and h.scope is Scope.PER_PAIR
        if h is not term and h.mixes_nodes and not is_message_without_bias:
            self.named.add(h)
        limit = _LONGEST_REPEATED_OF_EDGES if term.depends_only_on_edges else _LONGEST_REPEATED
        if self._length(term) > limit:
            self.named.add(term)

    def _length(self, term: Term) -> int:
        """Roughly how many symbols the term takes when written out. A named operand takes one."""
        if not term.operands or is_count(term) or is_weight(term):
            return 1
        if isinstance(term, t.Aggregate | t.Softmax):
            operator_length = _LENGTH_OF_LIMITS
        elif isinstance(term, t.Sum | t.Product | t.Dot | t.OperatorPower) or _is_wrapper(term):
            operator_length = 0
        else:
            operator_length = 1
        return operator_length + sum(map(self._length_as_operand, shown_operands(term)))

    def _length_as_operand(self, term: Term) -> int:
        return 1 if term in self.named else self._length(term)

    def _shorten(self, term: Term) -> None:
        """Name the longest operands until the term fits on a line, or naming no longer helps."""
        limit = _LONGEST_SUM if isinstance(term, t.Sum) else _LONGEST_LINE
        while self._length(term) > limit and not _is_wrapper(term):
            longest = max(shown_operands(term), key=self._length_as_operand)
            is_one_of_many = _ONE_OF_MANY * self._length_as_operand(longest) < self._length(term)
            if is_one_of_many and isinstance(term, t.Sum | t.Concat):
                return
            if self._length_as_operand(longest) <= _SHORT:
                return
            self.named.add(_unwrapped(longest))

    def _shows(self, term: Term, term_class: type) -> bool:
        """Whether a term of this class would be written out where ``term`` is used."""
        if term in self.named or is_count(term):
            return False
        return isinstance(term, term_class) or any(
            self._shows(each, term_class) for each in term.operands
        )

    def _keep_sums_over_j_apart(self, term: Term) -> None:
        """Name a per-node value that other nodes use, if it has a Σ_j or is a layer's output."""
        is_sent_along_edges = isinstance(term, t.AtEnd | t.OperatorPower)  # h_i, h_j or Sᵏ h
        # Σ_i h_i, or vec(h), which has the rows of all nodes end to end.
        is_read_out = isinstance(term, t.Pool | t.FlattenedNodes)
        if not (is_sent_along_edges or is_read_out):
            return
        h = before_linear_map(term.operand)
        # A value that has mixed nodes and is sent again ends one layer and feeds the next. It gets
        # a line even if its own Σ_j is already hidden, so that each layer ends in a line.
        feeds_next_layer = is_sent_along_edges and h.mixes_nodes and h.scope is Scope.PER_NODE
        if feeds_next_layer or self._shows(h, t.Aggregate):
            self.named.add(h)
        if self._shows(term.operand, t.Aggregate):  # Naming h was not enough to hide the sum.
            self.named.add(_unwrapped(term.operand))

    def _keep_sums_over_i_apart(self, term: Term) -> None:
        """Name each pooling Σ_i inside a term in which i already means a node."""
        if term.scope in (Scope.PER_NODE, Scope.PER_PAIR) or isinstance(term, t.Pool):
            for operand in term.operands:
                self._name_pools(operand)

    def _name_pools(self, term: Term) -> None:
        """Name a per-graph term that shows a Σ_i. Of a product, name only the factors that do."""
        if term.scope is not Scope.PER_GRAPH or not self._shows(term, t.Pool):
            return
        if isinstance(term, t.Product):
            for operand in term.operands:
                self._name_pools(operand)
        else:
            self.named.add(_unwrapped(term))

    def _name_like_earlier_layer(self, term: Term, earlier: list[Term]) -> None:
        """Name the term and its inputs, if it is built like an earlier named term, its *template*.

        Most layers get their lines because a later layer uses them. The last layer would not. But
        repeated layers are later printed once, as "for l = 1, …, 3: h^(l) = …". That works only if
        all of them are cut into lines alike.
        """
        if not term.mixes_nodes:
            return
        same_class = [each for each in earlier if type(each) is type(term)]
        templates = [each for each in same_class if each in self.named and each.mixes_nodes]
        for template in templates[-_MOST_TEMPLATES:]:
            counterparts: dict[Term, Term] = {}
            length = self._length(template)
            if length <= 1 or not self._is_built_like(template, term, counterparts):
                continue
            inputs = [
                _unwrapped(counterpart)
                for original, counterpart in counterparts.items()
                if original in self.named
            ]
            # A short formula may recur by chance, so it counts only if its inputs are named
            # already.
            if length > _SHORT or self.named.issuperset(inputs):
                self.named.add(term)
                # A term with no operands, such as the model's input x, has a symbol already.
                self.named.update(each for each in inputs if each.operands)
                return

    def _is_built_like(self, template: Term, term: Term, counterparts: dict[Term, Term]) -> bool:
        """Whether the term has the template's operations, down to its inputs and named terms.

        For each of those, ``counterparts`` is filled with the part of ``term`` in the same place.
        """
        if _operation_of(template) != _operation_of(term):
            return False
        for original, operand in zip(template.operands, term.operands, strict=True):
            if original in self.named or isinstance(original, t.Input):
                if original.scope is not operand.scope:
                    return False
                if counterparts.setdefault(original, operand) is not operand:
                    return False  # The template uses one value twice, and the term two values.
            elif operand in self.named or not self._is_built_like(original, operand, counterparts):
                return False
        return True


def _operation_of(term: Term) -> tuple[object, ...]:
    """What a term does, whatever its operands, widths, weights and coefficient."""
    if isinstance(term, t.Weight):  # ``convs.0.weight`` matches ``convs.1.weight``.
        return (re.sub(r"\d", "", term.name),)
    details = [getattr(term, each, None) for each in _DETAILS]
    return type(term), term.scope, len(term.operands), *details
