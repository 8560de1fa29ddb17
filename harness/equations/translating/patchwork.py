"""Reads a tensor whose rows hold different terms.

Code gets one by appending the self-loops' rows to the edges', by writing under a mask, or by
stacking what a loop over the nodes gave. A *patch* is the rows that hold one term. A *layout* is a
guess at the node i, or the pair of nodes i and j, that each row stands for.
"""

from collections.abc import Iterator

import numpy as np

from gnncheck.equations.translating.codes import (
    NO_NODE,
    CodedArray,
    RowNodes,
    entry_ids_of,
    nodes_of,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.loops import with_degrees, with_scalers
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import (
    at_end,
    degree,
    is_neighbour,
    simplify_idioms,
    swapped,
)
from gnncheck.equations.tree.terms import (
    ITSELF,
    NEIGHBOURHOODS,
    Neighbourhood,
    Reach,
    Scope,
    Term,
    Unread,
    walk,
)
from gnncheck.reference.graphs.graph import Array


def as_one_term(
    context: Context, coded: CodedArray, rows: Array, feature_axes: list[int]
) -> tuple[Term, Array, Array]:
    """One term that gives all the rows, and their nodes i and j. Raises Unreadable if none does.

    ``rows`` has each row's nodes, packed as by ``coded.packed_nodes_of``, and 0 where they are not
    known.
    """
    sizes = tuple(coded.codes.shape[axis] for axis in feature_axes)
    sizes = sizes if max(sizes, default=1) > 1 else ()

    def by_row(array: Array) -> Array:
        last = np.moveaxis(array, feature_axes, range(-len(feature_axes), 0))
        return last.reshape(rows.size, *sizes)

    entries, values = by_row(entry_ids_of(coded.codes)), by_row(coded.values)
    patches: dict[Term, list[int]] = {}  # The rows that hold each term.
    for row, each in enumerate(entries):
        term = context.numbering.term_of(each)
        if term is None:
            raise Untranslatable
        patches.setdefault(term, []).append(row)

    own_i, own_j = nodes_of(rows)
    for layout in _layouts(context, own_i, own_j):
        i, j = (np.broadcast_to(each, rows.shape).ravel() for each in (layout.i, layout.j))
        for term in _candidates(context, patches, layout.scope, own_i.ravel(), i, j):
            if context.agree(context.evaluator.value_at(term, i, j), values):
                return term, layout.i, layout.j
    raise Untranslatable


def _layouts(context: Context, i: Array, j: Array) -> Iterator[RowNodes]:
    yield from context.guess_row_nodes(i.shape)
    if (i != NO_NODE).all() and (j != NO_NODE).any():  # A row of one node is that of its loop.
        yield RowNodes(i, np.where(j == NO_NODE, i, j), Scope.PER_PAIR)


def _candidates(
    context: Context, patches: dict[Term, list[int]], scope: Scope, own_i: Array, i: Array, j: Array
) -> Iterator[Term]:
    """Guesses at a term for all rows: a patch's own, a choice among them, or one with degrees.

    ``own_i`` is the node that each row is known to have. ``i`` and ``j`` are the layout's.
    """
    parts = []
    for term, rows in patches.items():
        if scope is Scope.PER_PAIR:
            is_at_i = np.array_equal(own_i[rows], i[rows])
            term = at_end(term, "i") if is_at_i else swapped(at_end(term, "i"))
        parts.append((term, rows))

    # In a loop, a node with one neighbour or none shows only part of the formula.
    fitting = [(term, rows) for term, rows in parts if term.scope <= scope and _is_read(term)]
    fitting.sort(key=lambda each: -each[0].depth)
    for term, _ in fitting:
        yield term
    if all(term.scope <= scope for term, _ in parts) and (cases := _cases(context, parts, i, j)):
        yield cases
    if scope is Scope.PER_NODE:
        for term, rows in fitting:
            yield from with_degrees(context, term, int(i[rows[0]]))
        turns = [(term, int(i[rows[0]])) for term, rows in fitting]
        if turns and (scaled := with_scalers(context, turns)):
            yield scaled
            # Where nodes are taken by their degree, those without neighbours get no turn.
            has_neighbours = algebra.apply(">", degree(Neighbourhood(Reach.IN)), algebra.ZERO)
            yield algebra.multiply(has_neighbours, scaled)


def _is_read(term: Term) -> bool:
    """An unread part of one turn of a loop has no value for the other turns."""
    return not any(
        isinstance(each, Unread) and each.scope < Scope.PER_NODE for each in walk([term])
    )


def _cases(
    context: Context, parts: list[tuple[Term, list[int]]], i: Array, j: Array
) -> Term | None:
    """A choice among the parts, if all but one hold just the rows that pass some known test."""
    test_by_rows = _tests_by_passing_rows(context, i, j)
    tested = [(test_by_rows.get(tuple(rows)), term) for term, rows in parts]

    # The last part needs no test. So the self-loops' part goes first, and one with no test last.
    tested.sort(key=lambda each: (each[0] is None, each[0] is not is_neighbour(ITSELF)))
    result = tested.pop()[1]
    for test, term in reversed(tested):
        if test is None:
            return None
        result = simplify_idioms(algebra.apply("where", test, term, result))
    return result


def _tests_by_passing_rows(context: Context, i: Array, j: Array) -> dict[tuple[int, ...], Term]:
    """The known conditions, each under the rows that pass it. Of equivalent ones, the first."""
    is_of_pairs = (j != NO_NODE).any()
    if is_of_pairs:
        on_node_i = [at_end(each, "i") for each in context.conditions]
        tests = [is_neighbour(ITSELF), *map(is_neighbour, NEIGHBOURHOODS), *on_node_i]
    else:
        tests = [each for each in context.conditions if each.scope <= Scope.PER_NODE]
    return {
        tuple(np.flatnonzero(context.evaluator.value_at(test, i, j)).tolist()): test
        for test in reversed(tests)
    }
