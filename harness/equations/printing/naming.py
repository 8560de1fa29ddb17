"""Chooses the terms that get a line of their own.

Such a term is *named*: other lines show only its symbol. A term is named if it is an output, a
softmax or an unread part, is used twice, makes a line too long, or would nest two sums over j.
"""

import re
from collections.abc import Sequence

from gnncheck.equations.printing.picks import is_in_order
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE
from gnncheck.equations.tree.functions import INPUTS_BEFORE_WEIGHTS
from gnncheck.equations.tree.graph_algebra import edge_count, graph_count
from gnncheck.equations.tree.terms import Reach, Scope, Term, walk
from gnncheck.equations.tree.tidying import count_uses

#: Lengths are in symbols, roughly.
_LONGEST_LINE, _LONGEST_SUM = 18, 23
_LONGEST_REPEATED, _LONGEST_REPEATED_STRUCTURE = 2, 4
#: A term of up to this length is too short to gain from a name.
_SHORT = 3
#: The length of a sign with its limits, such as Σ over j ∈ N(i).
_LENGTH_OF_LIMITS = 3
#: Naming one operand is no help if the term is more than so many times as long.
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
#: How many of the latest named terms a new term's form is compared with.
_MOST_PATTERNS = 12
_COUNTS = (edge_count(Reach.GRAPH), edge_count(Reach.BATCH), graph_count())


def is_count(term: Term) -> bool:
    """A degree, or the number of nodes, edges or graphs. Each has a symbol of its own."""
    if term in _COUNTS:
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
    others = term.operands[INPUTS_BEFORE_WEIGHTS.get(term.function, len(term.operands)) :]
    return bool(others) and all(each.scope is Scope.CONSTANT for each in others)


def _is_wrapper(term: Term) -> bool:
    """Whether it is a reshape, which is not printed, or prints only as an index on its operand."""
    is_reshape = isinstance(term, t.Pick) and is_in_order(term)
    return is_reshape or isinstance(term, t.AtEnd | t.Swapped | t.Diagonal)


def _core(term: Term) -> Term:
    """The term inside all its wrappers."""
    while _is_wrapper(term):
        term = term.operand
    return term


def before_linear_map(term: Term) -> Term:
    """What a layer was given, before its own linear map: ``h`` for ``W h + b``."""
    term = _core(term)
    varying = [_core(each) for each in term.operands if each.scope is not Scope.CONSTANT]
    if len(varying) != 1 or not isinstance(term, t.Dot | t.Sum):
        return term
    state = before_linear_map(varying[0])
    ends_a_layer = isinstance(state, t.Aggregate | t.Concat) or state.scope is not term.scope
    return term if ends_a_layer else state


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
        for place, term in enumerate(self.terms):
            self._name_as_before(place)
            self._keep_indices_apart(term)
            if uses[term] > 1 and not _is_wrapper(term):
                self._name_repeated(term)
            if isinstance(term, t.Softmax | t.Unread):
                self.named.add(term)
            if isinstance(term, t.Unread):
                self.named.update(_core(each) for each in term.operands if self._length(each) > 1)
            self._shorten(term)

    def _name_repeated(self, term: Term) -> None:
        """For a term that is used twice: name the layer output behind it, and it too if long."""
        state = before_linear_map(term)
        lacks_only_a_bias = isinstance(state, t.Dot) and state.scope is Scope.PER_PAIR
        if state is not term and state.mixes_nodes and not lacks_only_a_bias:
            self.named.add(state)
        limit = _LONGEST_REPEATED_STRUCTURE if term.depends_only_on_edges else _LONGEST_REPEATED
        if self._length(term) > limit:
            self.named.add(term)

    def _length(self, term: Term) -> int:
        """Roughly how many symbols the term takes when written out. A named operand takes one."""
        is_of_weights = isinstance(term, t.Pick) and isinstance(term.operand, t.Weight)
        if not term.operands or is_count(term) or is_of_weights:
            return 1
        if isinstance(term, t.Aggregate | t.Softmax):
            own = _LENGTH_OF_LIMITS
        elif isinstance(term, t.Sum | t.Product | t.Dot | t.OperatorPower) or _is_wrapper(term):
            own = 0
        else:
            own = 1
        return own + sum(map(self._length_inside, shown_operands(term)))

    def _length_inside(self, term: Term) -> int:
        return 1 if term in self.named else self._length(term)

    def _shorten(self, term: Term) -> None:
        """Name the longest operands until the term fits on a line, or naming no longer helps."""
        # A sum has no brackets to follow, and so is easy to read at a greater length.
        limit = _LONGEST_SUM if isinstance(term, t.Sum) else _LONGEST_LINE
        while self._length(term) > limit and not _is_wrapper(term):
            longest = max(shown_operands(term), key=self._length_inside)
            is_one_of_many = _ONE_OF_MANY * self._length_inside(longest) < self._length(term)
            if is_one_of_many and isinstance(term, t.Sum | t.Concat):
                return
            if self._length_inside(longest) <= _SHORT:
                return
            self.named.add(_core(longest))

    def _shows(self, term: Term, reduction: type) -> bool:
        """Whether a term of this class would be written out where ``term`` is used."""
        if term in self.named or is_count(term):
            return False
        return isinstance(term, reduction) or any(
            self._shows(each, reduction) for each in term.operands
        )

    def _keep_indices_apart(self, term: Term) -> None:
        """Name what must be named so that no sum stands inside another with the same index."""
        if isinstance(term, t.AtEnd | t.OperatorPower | t.Pool | t.FlattenedNodes):
            state = before_linear_map(term.operand)
            is_sent = isinstance(term, t.AtEnd | t.OperatorPower)
            is_layer = is_sent and state.mixes_nodes and state.scope is Scope.PER_NODE
            if is_layer or self._shows(state, t.Aggregate):
                self.named.add(state)
            if self._shows(term.operand, t.Aggregate):
                self.named.add(_core(term.operand))
        if term.scope > Scope.PER_GRAPH or isinstance(term, t.Pool):
            for operand in term.operands:
                self._name_pools(operand)

    def _name_pools(self, term: Term) -> None:
        """Name a term of graphs that shows a sum over i. Of a product, name only such factors."""
        if term.scope is not Scope.PER_GRAPH or not self._shows(term, t.Pool):
            return
        if isinstance(term, t.Product):
            for operand in term.operands:
                self._name_pools(operand)
        else:
            self.named.add(_core(term))

    def _name_as_before(self, place: int) -> None:
        """Name the term at ``place``, and its inputs, if it has the form of an earlier named term.

        The last layer feeds no other, but must be cut into lines as those before it are.
        """
        term = self.terms[place]
        if not term.mixes_nodes:
            return
        alike = [each for each in self.terms[:place] if type(each) is type(term)]
        patterns = [each for each in alike if each in self.named and each.mixes_nodes]
        for pattern in patterns[-_MOST_PATTERNS:]:
            holes: dict[Term, Term] = {}
            length = self._length(pattern)
            if length <= 1 or not self._is_alike(pattern, term, holes):
                continue
            inputs = [_core(each) for hole, each in holes.items() if hole in self.named]
            # A short form may recur by chance, so it counts only if its inputs are named already.
            if length > _SHORT or self.named.issuperset(inputs):
                self.named.update([term, *(each for each in inputs if each.operands)])
                return

    def _is_alike(self, pattern: Term, term: Term, holes: dict[Term, Term]) -> bool:
        """Whether ``term`` has the form of ``pattern``, down to its inputs and named terms.

        Those are its *holes*. ``holes`` is filled with the part of ``term`` that stands in each.
        """
        if _outline(pattern) != _outline(term):
            return False
        for own, other in zip(pattern.operands, term.operands, strict=True):
            if own in self.named or isinstance(own, t.Input):
                if own.scope is not other.scope or holes.setdefault(own, other) is not other:
                    return False
            elif other in self.named or not self._is_alike(own, other, holes):
                return False
        return True


def _outline(term: Term) -> tuple[object, ...]:
    """What a term is, whatever its operands, widths, weights and coefficient."""
    if isinstance(term, t.Weight):  # Those of two layers have one name, but for a number.
        return (re.sub(r"\d", "", term.name),)
    details = [getattr(term, each, None) for each in _DETAILS]
    return type(term), term.scope, len(term.operands), *details
