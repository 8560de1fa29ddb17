"""Recognises which neighbourhood a model aggregates over, from the pairs of nodes that it combined.

The model was run on a known graph, which ``context.evaluator`` holds. Node i receives a message,
and node j sends it. A ``Neighbourhood`` is a rule that gives each i a set of nodes j, such as "the
senders of its edges, and i itself". If a sum combined exactly the pairs (i, j) that such a rule
gives, the sum is an aggregation over that neighbourhood.

A *term* is an expression in the model's equation, such as W x_j. A term ``depends_only_on_edges``
if it follows from which nodes are linked, as a degree does. An edge's features or type do not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.context import Context
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.terms import ITSELF, NEIGHBOURHOODS, Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

#: A value at or below this limit, such as -1e9, was put there to mask an entry.
MASKED_BELOW = -1e4


class NeighbourSet(NamedTuple):
    """A neighbourhood, perhaps narrowed by a condition such as "the edge's type is 2".

    ``mask`` is ``[nodes, nodes]``, and is true at (i, j) if j is in the set of i.
    """

    neighbourhood: Neighbourhood
    condition: Term | None
    mask: Array


def neighbour_sets(context: Context) -> Iterator[NeighbourSet]:
    """Each neighbourhood alone, and then narrowed by each test such as ``edge_type == 2``."""
    evaluator = context.evaluator
    for neighbourhood in NEIGHBOURHOODS:
        yield NeighbourSet(neighbourhood, None, evaluator.neighbour_mask(neighbourhood))

    # ``context.conditions`` has every boolean term that the model has computed so far. A test of
    # the links alone, such as ``adj > 0``, is not needed, since the neighbourhoods above cover it.
    tests_of_edge_features = [
        test
        for test in context.conditions
        if test.scope is Scope.PER_PAIR and not test.depends_only_on_edges
    ]
    with_other_nodes = [each for each in NEIGHBOURHOODS if each != ITSELF]
    for test in reversed(tests_of_edge_features):  # The latest test is the likeliest to be in use.
        for neighbourhood in with_other_nodes:
            for condition in (test, graph_algebra.swapped(test)):  # Of (i, j), and of (j, i).
                mask = evaluator.neighbour_mask(neighbourhood) & (evaluator.value(condition) != 0)
                yield NeighbourSet(neighbourhood, condition, mask)


def aggregate_over_pairs(
    context: Context,
    reduction: str,
    message: Term,
    counts: Array,
    receivers: Array,
    if_empty: float = 0.0,
) -> Term | None:
    """The aggregation of ``message`` over the set that ``counts`` shows, or None if no set fits.

    Args:
        reduction: such as "sum" or "max".
        counts: ``[nodes, nodes]``, how often the model combined each pair (i, j).
        receivers: the nodes i for which the model computed a result. Only their rows are compared.
        if_empty: the result for a node with no neighbours.
    """
    for neighbourhood, condition, mask in neighbour_sets(context):
        if not np.array_equal(mask[receivers], counts[receivers]):
            continue
        if condition is None:
            # ``adj @ x`` combines all pairs, but only the pairs with an edge have any effect.
            narrowed = _without_masked_pairs(context, reduction, message, neighbourhood)
            if narrowed is not None:
                neighbourhood, if_empty = narrowed.neighbourhood, narrowed.masked_value
        return graph_algebra.aggregate(reduction, message, neighbourhood, condition, if_empty)

    # Code may append the reverse of each edge. A pair that already had both directions then counts
    # twice, so the result is the sum over incoming edges plus the sum over outgoing edges.
    for with_self in (False, True):
        both_ways = Neighbourhood(Reach.IN, with_self), Neighbourhood(Reach.OUT)
        expected = sum(context.evaluator.neighbour_mask(each).astype(int) for each in both_ways)
        if reduction == "sum" and np.array_equal(expected, counts):
            return algebra.add(
                *(graph_algebra.aggregate("sum", message, each) for each in both_ways)
            )
    return None


class _Narrowed(NamedTuple):
    """The pairs that are not masked, and the value that the masked pairs hold, such as 0 or -1e9.

    That value is the result for a node with no neighbours, since all of its pairs are masked.
    """

    neighbourhood: Neighbourhood
    masked_value: float


def _without_masked_pairs(
    context: Context, reduction: str, message: Term, neighbourhood: Neighbourhood
) -> _Narrowed | None:
    """Narrow a reduction over all pairs to the pairs that are not masked. None if no pair is."""
    is_over_all_pairs = neighbourhood.reach in (Reach.GRAPH, Reach.BATCH)
    if not is_over_all_pairs or reduction not in ("sum", "max", "min"):
        return None

    # A feature may be 0 by chance. So in a product such as A_ij x_j, only A_ij is looked at.
    _, factors = algebra.factors_of(message)  # ``ends_used`` says which of i and j a factor has.
    adjacency_factors = [
        (base, exponent)
        for base, exponent in factors
        if base.depends_only_on_edges and base.ends_used == {"i", "j"}
    ]
    if adjacency_factors and reduction == "sum":
        message = algebra.product(adjacency_factors)

    pairs = context.evaluator.neighbour_mask(neighbourhood)
    values = context.evaluator.value_at(message, *np.nonzero(pairs))
    values = values.reshape(pairs.sum(), -1)  # [pairs, features]
    has_no_effect = {
        "sum": values == 0,
        "max": values <= MASKED_BELOW,
        "min": values >= -MASKED_BELOW,
    }
    is_masked = has_no_effect[reduction].all(axis=1)  # [pairs]
    smaller = smallest_neighbourhood(context, within=pairs, required=~is_masked)
    if smaller is None or not is_masked.any() or is_masked.all():
        return None
    return _Narrowed(smaller, masked_value=float(values[is_masked][0, 0]))


def smallest_neighbourhood(
    context: Context, within: Array, required: Array
) -> Neighbourhood | None:
    """The smallest neighbourhood that has all the required pairs and none outside ``within``.

    ``within`` is a ``[nodes, nodes]`` mask. ``required`` has one flag for each of its true entries.
    """
    for neighbourhood in NEIGHBOURHOODS:  # The smallest comes first.
        mask = context.evaluator.neighbour_mask(neighbourhood)
        has_all_required = mask[within][required].all()
        stays_within = within[mask].all()
        if has_all_required and stays_within:
            return neighbourhood
    return None
