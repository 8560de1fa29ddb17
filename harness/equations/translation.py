"""Holds one candidate equation for a model, and tests it against other calls of that model.

A ``Translation`` is the equation that was derived from the recorded torch operations, or *steps*,
of one call. It is made of *terms*, which are expressions such as W x_j. Node i receives a message,
and node j sends it.

Code whose formula was not found becomes an ``Unread`` term: an unknown function, which takes its
values from the model. There are three sorts:

- An unread step, such as a ``sort``. Its values in another call are known only by translating that
  call too.
- An unread scalar: a Python number that varies between calls by no known formula. Its value in
  another call is looked up among that call's recorded arguments.
- A wholly unread output, about which the equation claims nothing.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from gnncheck.equations.calls import Call
from gnncheck.equations.output_terms import is_wholly_unread, outputs_agree, translate_call
from gnncheck.equations.translating.scalars import ArgumentKey, scalar_at
from gnncheck.equations.translating.translator import Corrections
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.sparse_evaluating import needs_only_edges
from gnncheck.equations.tree.terms import Scope, Term, walk
from gnncheck.equations.tree.tidying import tidied
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.tolerance import magnitude
from gnncheck.reference.graphs.graph import Array

#: The equation leaves out the 1e-16 that code often adds to the denominator of a softmax. With
#: scores larger than this in magnitude, that omission begins to show.
_STEEP_SCORE = 20
#: A long sum may be off by this many machine epsilons, relative to the largest value involved.
_EPSILONS_LOST = 1e3


class Translation:
    """The equation that was derived from the ``first`` call.

    Args:
        corrections: the steps and scalars that earlier attempts are known to have got wrong.

    Attributes:
        outputs: the term of each output by its path, tidied for printing.
        terms: every term inside the outputs, before tidying.
        source_lines: the line of the model's code that computed each term.
        claims_nothing: every output is wholly unread.
        needs_only_edges: the outputs need no pair of nodes that no edge joins.
        values_per_pair: how many floats, for each pair of nodes, evaluating the terms allocates.
    """

    def __init__(self, first: Call, corrections: Corrections) -> None:
        self._corrections = corrections
        untidy, self.translator = translate_call(first, corrections)
        self.source_lines = dict(self.translator.source_lines)
        # Tidying should keep every value. Even so, it is not trusted without a test.
        tidy = tidied(untidy, self.source_lines)
        self.outputs: Mapping[str, Term] = tidy if outputs_agree(first, tidy) else untidy

        terms = walk(untidy.values())
        self.terms = set(terms)
        self.claims_nothing = all(map(is_wholly_unread, untidy.values()))
        unread = [term for term in terms if isinstance(term, t.Unread)]
        self.has_no_unread_part = not unread
        self.unread_steps: list[t.Unread] = []
        self._unread_scalars: list[ArgumentKey] = []
        for term in unread:
            if isinstance(term.key, ArgumentKey):
                self._unread_scalars.append(term.key)
            elif not is_wholly_unread(term):
                self.unread_steps.append(term)

        self.values_per_pair = sum(term.size for term in terms if term.ends_used == {"i", "j"})
        levels = {field.rows for field in first.spec.outputs.values()}
        # A query is a pair of nodes that a link predictor scores, which may have no edge.
        outputs_any_pair = Level.PAIR in levels or Level.QUERY in levels
        self.needs_only_edges = needs_only_edges(terms) and not outputs_any_pair

    def holds_on(self, call: Call, extra_tolerance: float = 0.0) -> bool:
        """Whether the equation gives the outputs of another call, but for rounding."""
        unread_there = self._supply_unread_steps(call)
        self._supply_unread_scalars(call)
        # An unread step's value is taken from the model, so what goes into it is tested apart.
        for term in self.unread_steps:
            if not _has_same_operands(call, term, unread_there.get(term.key)):
                return False
        return outputs_agree(call, self.outputs, extra_tolerance)

    def _supply_unread_steps(self, call: Call) -> Mapping[Hashable, t.Unread]:
        """Give the call's evaluator the values of the unread steps, by translating that call.

        Returns the term that each unread step has in that call, by its key.
        """
        if not self.unread_steps:
            return {}
        return translate_call(call, self._corrections).translator.store.unread

    def _supply_unread_scalars(self, call: Call) -> None:
        """Give the call's evaluator the value that each unread scalar had in that call."""
        for key in self._unread_scalars:
            steps = [step for step in call.tape.steps if step.key == key.step]
            value = scalar_at(steps[0], key.position) if steps else None
            if value is not None:
                call.evaluator.unread_values[key] = np.full((1, 1), value)

    def may_be_rounding(self, call: Call) -> bool:
        """Whether very large intermediate values may explain why the equation failed on a call."""
        try:
            magnitudes = {term: magnitude(call.evaluator.value(term)) for term in self.terms}
        except (KeyError, ValueError):  # Some term cannot be evaluated on this call.
            return False
        scores = [magnitudes[term.operand] for term in self.terms if isinstance(term, t.Softmax)]
        if max(scores, default=0) > _STEEP_SCORE:
            return True
        return self.holds_on(call, _EPSILONS_LOST * call.epsilon * max(magnitudes.values()))

    def first_wrong_step(self, call: Call) -> Hashable | None:
        """The key of the first step that has a different value when another call is translated."""
        terms_there = translate_call(call, self._corrections).translator.step_terms
        steps_there = {step.key for step in call.tape.steps}
        for key, computed in self.translator.step_terms.items():
            term = computed.term
            is_in_the_equation = term in self.terms and not isinstance(term, t.Unread)
            if not is_in_the_equation or key not in steps_there:
                continue
            if key not in terms_there:
                return key
            other_term, i, j = terms_there[key]
            if not _are_equal_at(call, term, other_term, i, j):
                return key
        return None


def _has_same_operands(call: Call, unread: t.Unread, other: t.Unread | None) -> bool:
    """Whether ``other``, the same unread step in another call, has operands of equal value."""
    if other is None or (other.shape, other.scope) != (unread.shape, unread.scope):
        return False
    if len(other.operands) != len(unread.operands):
        return False
    nodes = np.arange(call.evaluator.num_nodes)
    for operand, other_operand in zip(unread.operands, other.operands, strict=True):
        is_per_pair = operand.scope is Scope.PER_PAIR  # Such operands are compared on the edges.
        i, j = np.nonzero(call.evaluator.adjacency) if is_per_pair else (nodes, nodes)
        if not _are_equal_at(call, operand, other_operand, i, j):
            return False
    return True


def _are_equal_at(call: Call, first: Term, second: Term, i: Array, j: Array) -> bool:
    if first is second:
        return True
    try:
        found, wanted = call.evaluator.value_at(first, i, j), call.evaluator.value_at(second, i, j)
    except (KeyError, ValueError):  # One of the terms cannot be evaluated on this call.
        return False
    return found.shape == wanted.shape and call.context.agree(found, wanted)
