"""Finds one formula for a tensor whose rows were computed by different formulas.

A formula is a ``Term``, such as W x_j. Node i receives a message, and node j sends it. Model code
makes such a tensor in three ways:

- It appends rows for self-loops to the rows of the edges. Edge weights w followed by ones become
  the single term "1 if j = i, else w_ij".
- It writes into some rows under a mask.
- It stacks the results of a Python loop over the nodes. A node with one neighbour shows only x_j,
  and a node with several shows Σ_j x_j, which holds for all of them.

A *patch* is the set of rows that hold one term. Candidate terms are made from the patches, and the
first candidate that gives the values of all rows is taken. A term's *scope* says what it has one
value for: ``CONSTANT`` (weights and numbers) < ``PER_GRAPH`` < ``PER_NODE`` < ``PER_PAIR``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.codes import (
    NO_NODE,
    CodedArray,
    RowNodes,
    TermAtNodes,
    entry_ids_of,
    nodes_of_rows,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.degree_coefficients import (
    TermOfNode,
    guess_from_all_nodes,
    guesses_from_one_node,
)
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.graph_algebra import at_end, degree, is_neighbour, swapped
from gnncheck.equations.tree.idioms import simplify_idioms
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


class _Patch(NamedTuple):
    term: Term
    rows: list[int]


def as_one_term(context: Context, tensor: CodedArray, feature_axes: list[int]) -> TermAtNodes:
    """One term that gives all the rows, and their nodes. Raises Untranslatable if none does.

    ``tensor`` has the values, and *codes* that say which entry of which term each value is, and at
    which nodes. A row of constants has ``NO_NODE``, so that row's nodes must be guessed.
    """
    known_i, known_j = nodes_of_rows(tensor.codes, feature_axes)  # Such as [rows, 1].
    feature_shape = tuple(tensor.codes.shape[axis] for axis in feature_axes)
    if all(size == 1 for size in feature_shape):  # A term of one number has the shape ().
        feature_shape = ()

    def by_row(array: Array) -> Array:
        """The array as ``[rows, *feature_shape]``."""
        features_last = np.moveaxis(array, feature_axes, range(-len(feature_axes), 0))
        return features_last.reshape(known_i.size, *feature_shape)

    patches = _patches(context, by_row(entry_ids_of(tensor.codes)))
    values = by_row(tensor.values)
    for guess in _possible_row_nodes(context, known_i, known_j):
        i, j = (np.broadcast_to(nodes, known_i.shape).ravel() for nodes in (guess.i, guess.j))
        fitted = patches
        if guess.scope is Scope.PER_PAIR:
            fitted = [_as_per_pair(patch, known_i.ravel(), i) for patch in patches]
        for term in _candidates(context, fitted, guess.scope, i, j):
            if context.agree(context.evaluator.value_at(term, i, j), values):
                return TermAtNodes(term, guess.i, guess.j)
    raise Untranslatable


def _patches(context: Context, entry_ids_by_row: Array) -> list[_Patch]:
    rows_by_term: dict[Term, list[int]] = {}
    for row, entry_ids in enumerate(entry_ids_by_row):
        term = context.numbering.term_of(entry_ids)
        if term is None:
            raise Untranslatable
        rows_by_term.setdefault(term, []).append(row)
    return [_Patch(term, rows) for term, rows in rows_by_term.items()]


def _possible_row_nodes(context: Context, known_i: Array, known_j: Array) -> Iterator[RowNodes]:
    """Guesses at the nodes of all rows: from the tensor's shape, and then from the known nodes."""
    yield from context.guess_row_nodes(known_i.shape)
    if (known_i != NO_NODE).all() and (known_j != NO_NODE).any():
        # Some rows are pairs. A row that names only one node is taken for that node's self-loop.
        yield RowNodes(known_i, np.where(known_j == NO_NODE, known_i, known_j), Scope.PER_PAIR)


def _as_per_pair(patch: _Patch, known_i: Array, i: Array) -> _Patch:
    """Rewrite a patch's term for rows that are pairs, whose receivers are ``i``.

    If the patch's own node is the receiver, x becomes x_i and m_ij stays. Otherwise x becomes x_j
    and m_ij becomes m_ji.
    """
    term = at_end(patch.term, "i")
    own_node_receives = np.array_equal(known_i[patch.rows], i[patch.rows])
    return _Patch(term if own_node_receives else swapped(term), patch.rows)


def _candidates(
    context: Context, patches: list[_Patch], scope: Scope, i: Array, j: Array
) -> Iterator[Term]:
    """Guesses at one term for all rows. The rows have this scope, and the nodes ``i`` and ``j``."""
    # One patch's term may hold for all rows. The largest expression is tried first, since a node
    # with few neighbours shows only part of the formula.
    usable = [each for each in patches if each.term.scope <= scope and _has_all_values(each.term)]
    usable.sort(key=lambda patch: -patch.term.depth)
    for patch in usable:
        yield patch.term

    # The patches may be the branches of an if-else.
    if all(patch.term.scope <= scope for patch in patches) and (
        choice := _if_else(context, patches, i, j)
    ):
        yield choice

    # The terms may differ only by a number that Python computed from each node's degree.
    if scope is not Scope.PER_NODE or not usable:
        return
    found = [TermOfNode(patch.term, node=int(i[patch.rows[0]])) for patch in usable]
    for term, node in found:
        yield from guesses_from_one_node(context, term, node)
    if guess := guess_from_all_nodes(context, found):
        yield guess
        # Code that handles one degree at a time skips degree 0, and leaves zeros in those rows.
        has_neighbours = algebra.apply(">", degree(Neighbourhood(Reach.IN)), algebra.ZERO)
        yield algebra.multiply(has_neighbours, guess)


def _has_all_values(term: Term) -> bool:
    """Whether the term can be evaluated at every node.

    An ``Unread`` term stands for code whose formula was not found, and only has recorded values. If
    those were recorded in a loop for a single node, they have no axis of nodes, so the term's scope
    is below ``PER_NODE``. Such values say nothing of the other nodes.
    """
    return not any(
        isinstance(each, Unread) and each.scope < Scope.PER_NODE for each in walk([term])
    )


def _if_else(context: Context, patches: list[_Patch], i: Array, j: Array) -> Term | None:
    """A chain of if-else over the patches, or None if more than one patch has no known test."""
    test_by_rows = _tests_by_passing_rows(context, i, j)
    branches = [(test_by_rows.get(tuple(patch.rows)), patch.term) for patch in patches]

    def position_in_chain(branch: tuple[Term | None, Term]) -> int:
        """Self-loops are tested first. A patch with no test can only be the final ``else``."""
        test, _ = branch
        if test is None:
            return 2
        return 0 if test is is_neighbour(ITSELF) else 1

    branches.sort(key=position_in_chain)
    _, result = branches.pop()
    for test, term in reversed(branches):
        if test is None:
            return None
        result = simplify_idioms(algebra.apply("where", test, term, result))
    return result


def _tests_by_passing_rows(context: Context, i: Array, j: Array) -> dict[tuple[int, ...], Term]:
    """The known tests, each under the rows that pass it. Of two with the same rows, the first.

    The tests are those that the model's code has made, and for pairs also "j is a neighbour of i".
    """
    rows_are_pairs = (j != NO_NODE).any()
    if rows_are_pairs:
        tests = [is_neighbour(each) for each in NEIGHBOURHOODS]
        tests += [at_end(each, "i") for each in context.conditions]
    else:
        tests = [each for each in context.conditions if each.scope <= Scope.PER_NODE]

    test_by_rows: dict[tuple[int, ...], Term] = {}
    for test in tests:
        passing_rows = np.flatnonzero(context.evaluator.value_at(test, i, j))
        test_by_rows.setdefault(tuple(passing_rows.tolist()), test)
    return test_by_rows
