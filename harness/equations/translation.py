"""Holds one reading of a model against its calls on other graphs.

To *read* a call is to turn its recorded operations, or *steps*, into terms. A step that is left
*unread* becomes an unknown function of its inputs, whose values are taken from the model.
"""

from collections.abc import Hashable, Mapping

import numpy as np

from gnncheck.equations.calls import Call, is_wholly_unread
from gnncheck.equations.translating.scalars import ArgumentKey, scalar_at
from gnncheck.equations.translating.translator import Corrections, Translator
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.sparse_evaluating import stays_on_edges
from gnncheck.equations.tree.terms import Scope, Term, walk
from gnncheck.equations.tree.tidying import tidied
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.tolerance import magnitude

#: Past this score, the 1e-16 that code adds to the denominator of a softmax begins to show.
_STEEP_SCORE = 20
#: A long sum may be off by this many of the last digits of its largest value.
_LOST_DIGITS = 1e3


class Translation:
    """One reading of the ``first`` call.

    Attributes:
        outputs: the term of each output, as it would be printed.
        terms: all that the outputs are made of, as they were read.
        unread: the unread parts whose values in another call are known only by reading that call.
        stays_on_edges: the outputs need no pair of nodes that no edge joins.
        claims_nothing: each output is just one unread term.
        values_per_pair: how many numbers its terms take for each pair of nodes.
    """

    def __init__(self, first: Call, corrections: Corrections) -> None:
        self._corrections = corrections
        as_read, self.translator = first.read(corrections)
        self.source_lines = dict(self.translator.source_lines)
        tidy = tidied(as_read, self.source_lines)
        is_tidy_right = all(first.gives(path, term) for path, term in tidy.items())
        self.outputs: Mapping[str, Term] = tidy if is_tidy_right else as_read

        terms = walk(as_read.values())
        self.terms = set(terms)
        unread = [each for each in terms if isinstance(each, t.Unread)]
        self.has_no_unread_part = not unread
        self.claims_nothing = all(map(is_wholly_unread, as_read.values()))
        self._unread_numbers = [each.key for each in unread if isinstance(each.key, ArgumentKey)]
        self.unread = [
            each
            for each in unread
            if not is_wholly_unread(each) and not isinstance(each.key, ArgumentKey)
        ]
        self.values_per_pair = sum(each.size for each in terms if each.ends_used == {"i", "j"})
        rows = {each.rows for each in first.spec.outputs.values()}
        self.stays_on_edges = stays_on_edges(terms) and rows.isdisjoint({Level.PAIR, Level.QUERY})

    def holds_on(self, call: Call, slack: float = 0.0) -> bool:
        """Whether the terms give this call's outputs, to within rounding and ``slack``.

        An unread part takes its value from the call, and what goes into it is checked too.
        """
        translator = call.read(self._corrections)[1] if self.unread else None
        for key in self._unread_numbers:
            steps = [each for each in call.tape.steps if each.key == key.step]
            value = scalar_at(steps[0], key.place) if steps else None
            if value is not None:
                call.evaluator.unread_values[key] = np.full((1, 1), value)
        if translator and not all(_has_same_inputs(call, each, translator) for each in self.unread):
            return False
        return all(call.gives(path, term, slack) for path, term in self.outputs.items())

    def may_be_rounding(self, call: Call) -> bool:
        """Whether the values in a call that it failed on are too large for that to mean much."""
        try:
            sizes = {term: magnitude(call.evaluator.value(term)) for term in self.terms}
        except (KeyError, ValueError):
            return False
        scores = [sizes[term.operand] for term in self.terms if isinstance(term, t.Softmax)]
        if max(scores, default=0) > _STEEP_SCORE:
            return True
        return self.holds_on(call, slack=_LOST_DIGITS * call.epsilon * max(sizes.values()))

    def first_wrong_step(self, call: Call) -> Hashable | None:
        """The key of the first step whose term is wrong in this recorded call, if any."""
        _, other = call.read(self._corrections)
        steps = {step.key for step in call.tape.steps}
        for key, (term, _, _) in self.translator.readings.items():
            is_in_the_equation = term in self.terms and not isinstance(term, t.Unread)
            if not is_in_the_equation or key not in steps:
                continue
            if key not in other.readings or not _is_equal_at(call, term, *other.readings[key]):
                return key
        return None


def _has_same_inputs(call: Call, unread: t.Unread, translator: Translator) -> bool:
    """Whether ``translator`` has the same unread part with equal operands."""
    theirs = translator.store.unread.get(unread.key)
    if theirs is None or (theirs.shape, theirs.scope) != (unread.shape, unread.scope):
        return False
    if len(theirs.operands) != len(unread.operands):
        return False
    nodes = np.arange(call.evaluator.num_nodes)
    for mine, other in zip(unread.operands, theirs.operands, strict=True):
        i, j = (
            np.nonzero(call.evaluator.adjacency) if mine.scope is Scope.PER_PAIR else (nodes, nodes)
        )
        if not _is_equal_at(call, mine, other, i, j):
            return False
    return True


def _is_equal_at(call: Call, mine: Term, theirs: Term, i: np.ndarray, j: np.ndarray) -> bool:
    if mine is theirs:
        return True
    try:
        found, wanted = call.evaluator.value_at(mine, i, j), call.evaluator.value_at(theirs, i, j)
    except (KeyError, ValueError):
        return False
    return found.shape == wanted.shape and call.context.agree(found, wanted)
