"""Translates model code that adds up a node's neighbours one by one, in a Python loop.

Take ``for j in neighbours[i]: total = total + w * h[j]``. Each ``+`` is recorded by itself, and
adds one row. So the rows in each total are remembered. Once they are the same formula at exactly
the neighbours of some node, the total is the aggregation Σ_j w h_j at that node. The loop need show
this for only one node: ``mixed_rows`` later tests that formula on all the others.

A *term* is an expression in the model's equation, such as W x_j. Node i receives a message, and
node j sends it. A ``CodedArray`` is a tensor's values with one integer *code* for each entry, which
says which entry of which term that is, and at which nodes.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.aligning import placed_term_of
from gnncheck.equations.translating.by_value import degree_formulas
from gnncheck.equations.translating.codes import NO_NODE, CodedArray, all_entries_have_same_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.tape import Snapshot, Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.algebra import coefficient_of, without_coefficient
from gnncheck.equations.tree.terms import NEIGHBOURHOODS, Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array


class _Row(NamedTuple):
    """A term's value at one node i, or at one pair (i, j). An unused node is ``NO_NODE``.

    ``2 * h[5]`` is the per-node term 2 h, with i = 5 and no j.
    """

    term: Term
    i: int
    j: int


class RunningTotals:
    """Follows the totals of one call. ``store`` has the codes of the call's recorded tensors."""

    def __init__(self, store: TensorStore) -> None:
        self._store = store
        #: The rows that went into each total. A total is identified by the bytes of its value,
        #: since code may write it into a larger tensor and fetch it from there again.
        self._rows_by_total: dict[Hashable, list[_Row]] = {}

    def add(self, step: Step) -> CodedArray | None:
        """Note a recorded ``a + b``. Returns the result if it completes a sum over neighbours."""
        if step.argument(2, "alpha", 1) != 1:  # torch.add(a, b, alpha=c) is a + c b.
            return None
        rows: list[_Row] = []
        for operand in step.args[:2]:
            operand_rows = self._rows_in(operand)
            if operand_rows is None:
                return None
            rows += operand_rows
        if all(row.i == NO_NODE for row in rows):  # A sum of weights or numbers.
            return None

        [result] = step.outputs
        self._rows_by_total[result.array.tobytes()] = rows
        total = _as_aggregation(self._store.context, rows)
        if total is None:
            return None
        if total.term.size != result.array.size:  # As when a number was broadcast to a vector.
            return None
        ones = (1,) * len(result.shape)
        i, j = np.full(ones, total.i), np.full(ones, total.j)
        placed = PlacedTerm(total.term, one_row_shape=result.shape, i=i, j=j, shape=result.shape)
        return placed.coded(self._store.context)

    def _rows_in(self, operand: Snapshot | float) -> list[_Row] | None:
        """The rows of an earlier total, or the operand as one row. None if it is neither."""
        if isinstance(operand, Snapshot):
            codes = self._store.codes.get(operand)
            if codes is not None and not all_entries_have_same_nodes(codes):
                return None
            if earlier_rows := self._rows_by_total.get(operand.array.tobytes()):
                return earlier_rows
            if codes is None and operand.array.any():  # Only the initial zeros need no codes.
                return None
        placed = placed_term_of(self._store.context, self._store.coded(operand))
        return [_Row(placed.term, int(placed.i.item()), int(placed.j.item()))]


def _as_aggregation(context: Context, rows: list[_Row]) -> _Row | None:
    """The sum of the rows as one term, if some of them are the messages to one node."""
    # Rows that differ only by a coefficient and by their nodes may be messages of one formula.
    rows_by_formula: dict[Term, list[_Row]] = {}
    for row in rows:
        if row.term.scope in (Scope.PER_NODE, Scope.PER_PAIR):
            rows_by_formula.setdefault(without_coefficient(row.term), []).append(row)

    commonest_first = sorted(rows_by_formula, key=lambda each: -len(rows_by_formula[each]))
    for formula in commonest_first:
        messages = rows_by_formula[formula]
        if len(messages) < 2:
            break
        has_several_receivers = len({row.i for row in messages}) > 1
        if formula.scope is Scope.PER_PAIR and has_several_receivers:
            # The node that these rows share may be their j. Exchange i and j, so that it is i.
            formula = graph_algebra.swapped(formula)
            swapped = [_Row(graph_algebra.swapped(row.term), i=row.j, j=row.i) for row in messages]
            rows = [row for row in rows if row not in messages] + swapped
            messages = swapped
        others = [row for row in rows if row not in messages]
        if total := _summed_over_neighbours(context, formula, messages, others):
            return total
    return None


def _summed_over_neighbours(
    context: Context, formula: Term, messages: list[_Row], others: list[_Row]
) -> _Row | None:
    """The other rows plus Σ_j formula, if the messages come from exactly one node's neighbours.

    Each message is ``formula`` times some number. The other rows, such as a bias, must belong to
    the receiver or to no node.
    """
    if formula.scope is Scope.PER_PAIR:
        named_receiver = messages[0].i
        senders = [row.j for row in messages]
        # The message along a self-loop involves one node. So it was translated as a per-node term:
        # the formula with j = i. It is a message all the same.
        self_loops = [row for row in others if _is_self_loop(row, formula, named_receiver)]
        others = [row for row in others if row not in self_loops]
        messages = messages + self_loops
        senders += [named_receiver] * len(self_loops)
    else:  # A row such as h[j] names only its sender.
        named_receiver = None
        senders = [row.i for row in messages]

    coefficients = np.array([coefficient_of(row.term) for row in messages])
    for neighbourhood, receiver in _receivers_of(context, senders):
        if named_receiver is not None and receiver != named_receiver:
            continue
        if not all(row.j == NO_NODE and row.i in (receiver, NO_NODE) for row in others):
            continue
        scale = _formula_for_coefficients(context, coefficients, receiver, senders)
        if scale is None:
            continue
        message = algebra.multiply(scale, graph_algebra.at_end(formula, "j"))
        aggregation = graph_algebra.aggregate("sum", message, neighbourhood)
        return _Row(algebra.add(*(row.term for row in others), aggregation), receiver, NO_NODE)
    return None


def _is_self_loop(row: _Row, formula: Term, receiver: int) -> bool:
    is_at_receiver = row.i == receiver and row.j == NO_NODE
    return is_at_receiver and without_coefficient(row.term) is graph_algebra.diagonal(formula)


def _receivers_of(context: Context, senders: list[int]) -> Iterator[tuple[Neighbourhood, int]]:
    """Each neighbourhood and node such that the node's neighbours are exactly ``senders``."""
    for neighbourhood in NEIGHBOURHOODS:
        if neighbourhood.reach is Reach.BATCH:  # A loop over neighbours stays within one graph.
            continue
        for node in context.nodes_with_neighbours(neighbourhood, np.array(senders)):
            yield neighbourhood, int(node)


def _formula_for_coefficients(
    context: Context, coefficients: Array, receiver: int, senders: list[int]
) -> Term | None:
    """One number if the coefficients are equal, or else a formula such as 1 / √(d_i d_j)."""
    if not np.ptp(coefficients):
        return algebra.number(coefficients[0])
    i, j = np.full(len(senders), receiver), np.array(senders)
    return next(degree_formulas(context, coefficients, i, j, fit_coefficient=False), None)
