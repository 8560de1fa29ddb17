"""Reads an operation that combines rows: over which neighbourhood, or over which graph?

A *row* is a term's value at one node or pair. The rows that are combined into one result are a
*group*. The pairs (receiver, sender) in the groups are compared with each known neighbourhood.
``reduction`` is the reduction, such as "sum", and ``if_empty`` its result for a group with no rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.tape import Untranslatable
from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree.terms import NEIGHBOURHOODS, Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

#: A score that is this low is a mask.
_MASKED = -1e4


class Groups(NamedTuple):
    """Rows that are to be combined. ``i``, ``j`` and ``group`` have one entry for each row."""

    term: Term
    i: Array
    j: Array
    group: Array
    count: int  # type: ignore[assignment]

    def shared(self, nodes: Array) -> Array | None:
        """For each group the one node that all its rows have, if there is one."""
        found = np.full(self.count, NO_NODE)
        found[self.group] = nodes
        return found if np.array_equal(found[self.group], nodes) else None


class Combined(NamedTuple):
    """The term that a combination gave, and for each group the node that its result is for."""

    term: Term
    nodes: Array


def scattered(context: Context, reduction: str, groups: Groups, if_empty: float) -> Combined:
    """Read a scatter, in which a group's number is that of the node or graph that receives it."""
    n = context.evaluator.num_nodes
    goes_to_graphs = groups.count != n
    if goes_to_graphs:
        if (groups.i == NO_NODE).all():
            groups = _on_known_rows(context, groups)
        return _pooled(context, reduction, groups)
    everyone = np.arange(n)
    for body, senders in _as_messages(context, groups):
        counts = context.counts(groups.group, senders)
        if term := _over_listed(context, reduction, body, counts, everyone, if_empty):
            return Combined(term, everyone)
    raise Untranslatable


def _on_known_rows(context: Context, groups: Groups) -> Groups:
    """Guess the nodes of rows that have none, such as the ones that are summed to count nodes."""
    for rows in context.guess_row_nodes(groups.group.shape):
        return groups._replace(i=rows.i, j=np.broadcast_to(rows.j, rows.i.shape))
    raise Untranslatable


def _as_messages(context: Context, groups: Groups) -> Iterator[tuple[Term, Array]]:
    """Each way to see the rows as messages: a term of pairs whose i receives, and each row's j."""
    term, receivers = groups.term, groups.group
    is_at_receiver = np.array_equal(groups.i, receivers)
    if term.scope is Scope.PER_PAIR:
        if is_at_receiver:
            yield term, groups.j
        elif np.array_equal(groups.j, receivers):
            yield graph_algebra.swapped(term), groups.i
    elif term.scope is Scope.PER_NODE and not is_at_receiver:
        yield graph_algebra.at_end(term, "j"), groups.i
    else:  # The rows do not say who sent them, but a list of edges may.
        for i, j in context.edge_lists:
            if np.array_equal(i, receivers):
                yield graph_algebra.at_end(term, "i"), j
            if np.array_equal(j, receivers):
                yield graph_algebra.at_end(term, "i"), i
        for members in _memberships(context):
            if np.array_equal(members.sum(1), np.bincount(receivers, minlength=len(members))):
                senders = np.empty_like(receivers)
                senders[np.argsort(receivers, kind="stable")] = np.nonzero(members)[1]
                yield graph_algebra.at_end(term, "i"), senders
        yield graph_algebra.at_end(term, "i"), receivers


def _memberships(context: Context) -> Iterator[Array]:
    for neighbourhood, condition in _known_sets(context):
        yield _members(context, neighbourhood, condition)


def _known_sets(context: Context) -> Iterator[tuple[Neighbourhood, Term | None]]:
    """Each neighbourhood alone, and then with each test that the model made of pairs."""
    for neighbourhood in NEIGHBOURHOODS:
        yield neighbourhood, None
    for condition in reversed(context.conditions):
        if condition.scope is Scope.PER_PAIR and not condition.depends_only_on_edges:
            for neighbourhood in NEIGHBOURHOODS[1:]:
                yield neighbourhood, condition
                yield neighbourhood, graph_algebra.swapped(condition)


def _members(context: Context, neighbourhood: Neighbourhood, condition: Term | None) -> Array:
    members = context.evaluator.neighbour_mask(neighbourhood)
    return members if condition is None else members & (context.evaluator.value(condition) != 0)


def _over_listed(
    context: Context,
    reduction: str,
    body: Term,
    counts: Array,
    receivers: Array,
    if_empty: float = 0.0,
) -> Term | None:
    """The aggregate of ``body`` over the known neighbourhood that ``counts`` lists, or None.

    ``counts`` is ``[n, n]``: how often each (i, j) occurs. Only the ``receivers`` are compared.
    """
    for neighbourhood, condition in _known_sets(context):
        members = _members(context, neighbourhood, condition)
        if np.array_equal(members[receivers], counts[receivers]):
            if condition is None:
                neighbourhood, if_empty = _unmasked(
                    context, reduction, body, neighbourhood, if_empty
                )
            return graph_algebra.aggregate(reduction, body, neighbourhood, condition, if_empty)

    # Edges that are listed in both directions count twice where they already ran both ways.
    for own in (False, True):
        both = Neighbourhood(Reach.IN, own), Neighbourhood(Reach.OUT)
        listed = sum(context.evaluator.neighbour_mask(each).astype(int) for each in both)
        if reduction == "sum" and np.array_equal(listed, counts):
            return algebra.add(*(graph_algebra.aggregate(reduction, body, each) for each in both))
    return None


def _unmasked(
    context: Context, reduction: str, body: Term, listed: Neighbourhood, if_empty: float
) -> tuple[Neighbourhood, float]:
    """Narrow a reduction over all pairs to the neighbourhood that its mask leaves.

    Also returns the new ``if_empty``, which is the masked value. Without a mask both stay as they
    are.
    """
    if listed.reach not in (Reach.GRAPH, Reach.BATCH) or reduction not in ("sum", "max", "min"):
        return listed, if_empty
    members = context.evaluator.neighbour_mask(listed)
    # Features may be 0 by chance, so the mask alone is asked where there is one.
    _, factors = algebra.factors_of(body)
    masks = [
        (base, power)
        for base, power in factors
        if base.depends_only_on_edges and len(base.ends_used) == 2
    ]
    if masks and reduction == "sum":
        body = algebra.product(masks)
    values = context.evaluator.value_at(body, *np.nonzero(members)).reshape(members.sum(), -1)
    masked_by_kind = {"sum": values == 0, "max": values <= _MASKED, "min": -values <= _MASKED}
    is_masked = masked_by_kind[reduction]
    is_left_out = is_masked.all(axis=1)  # [pairs]
    smaller = smallest_around(context, members, required=~is_left_out)
    leaves_out_some = is_left_out.any() and not is_left_out.all()
    if smaller is None or not leaves_out_some:
        return listed, if_empty
    return smaller, float(values[is_left_out][0, 0])


def smallest_around(context: Context, listed: Array, required: Array) -> Neighbourhood | None:
    """The smallest neighbourhood within ``listed`` that has all the required pairs, or None.

    ``listed`` is an ``[n, n]`` mask, and ``required`` has one flag for each pair in it.
    """
    for neighbourhood in NEIGHBOURHOODS:
        members = context.evaluator.neighbour_mask(neighbourhood)
        if members[listed][required].all() and listed[members].all():
            return neighbourhood
    return None


def reduced(context: Context, reduction: str, groups: Groups) -> Combined:
    """Read a reduction along an axis of rows: as an aggregate if it is one, or else a pooling."""
    if groups.term.scope is Scope.PER_PAIR:
        for body, i, j in _both_ways(groups):
            receivers = groups.shared(i)
            if receivers is None:
                continue
            counts = context.counts(i, j)
            if term := _over_listed(context, reduction, body, counts, receivers):
                return Combined(term, receivers)
    if groups.term.scope is Scope.PER_NODE and (found := _receivers_of(context, groups)):
        neighbourhood, receivers = found
        term = graph_algebra.aggregate(
            reduction, graph_algebra.at_end(groups.term, "j"), neighbourhood
        )
        return Combined(term, receivers)
    return _pooled(context, reduction, groups)


def _both_ways(groups: Groups) -> Iterator[tuple[Term, Array, Array]]:
    yield groups.term, groups.i, groups.j
    yield graph_algebra.swapped(groups.term), groups.j, groups.i


def _receivers_of(context: Context, groups: Groups) -> tuple[Neighbourhood, Array] | None:
    """For each group, the node whose neighbours it lists.

    A loop takes one node in each turn, and degree bucketing all nodes of one degree.
    """
    if (groups.i == NO_NODE).any():
        return None
    listed = [groups.i[groups.group == group] for group in range(groups.count)]
    for neighbourhood in NEIGHBOURHOODS:
        if neighbourhood.reach not in (Reach.IN, Reach.OUT, Reach.EITHER):
            continue
        receivers: list[int] = []
        for senders in listed:
            fitting = context.nodes_with_neighbours(neighbourhood, senders)
            receivers += [int(node) for node in fitting if node not in receivers][:1]
        if len(receivers) == groups.count:
            return neighbourhood, np.array(receivers)
    return None


def _pooled(context: Context, reduction: str, groups: Groups) -> Combined:
    """Read groups that each hold all nodes or edges of a graph, or of the whole call."""
    evaluator = context.evaluator
    if (groups.i == NO_NODE).any():
        raise Untranslatable
    owners = groups.shared(evaluator.graph_of_node[groups.i])
    if owners is not None:
        reach, nodes = Reach.GRAPH, evaluator.first_nodes[owners]
    elif groups.count == 1:
        reach, nodes = Reach.BATCH, np.array([NO_NODE])
    else:
        raise Untranslatable

    everyone = np.arange(evaluator.num_nodes)
    if (groups.j == NO_NODE).all():
        in_reach = (
            everyone if owners is None else everyone[np.isin(evaluator.graph_of_node, owners)]
        )
        if not np.array_equal(np.sort(groups.i), in_reach):
            raise Untranslatable
        return Combined(graph_algebra.pool(reduction, groups.term, reach), nodes)

    # Over the edges of a graph, which is over each node's edges and then over the nodes.
    counts = context.counts(groups.i, groups.j)
    inner = "sum" if reduction == "mean" else reduction
    if_empty = {"max": -np.inf, "min": np.inf}.get(reduction, 0.0)
    of_nodes = _over_listed(context, inner, groups.term, counts, everyone, if_empty)
    number = _over_listed(context, "sum", algebra.ONE, counts, everyone)
    if of_nodes is None or number is None:
        raise Untranslatable
    total = graph_algebra.pool(inner, of_nodes, reach)
    # The largest entry of a normalised Laplacian is always 1. Other graphs will test this guess.
    if reduction == "max" and total.depends_only_on_edges and (evaluator.value(total) == 1).all():
        total = algebra.ONE
    if reduction == "mean":
        total = algebra.divide(total, graph_algebra.pool("sum", number, reach))
    return Combined(total, nodes)


def softmax_of(context: Context, groups: Groups) -> Term:
    """A softmax within each group of rows, as a term for those same rows."""
    evaluator, scores = context.evaluator, groups.term
    if scores.scope is Scope.PER_NODE:
        pooled = _pooled(context, "sum", groups)
        reach = Reach.BATCH if (pooled.nodes == NO_NODE).all() else Reach.GRAPH
        return graph_algebra.softmax(scores, Neighbourhood(reach, with_self=True))

    # Try a softmax over j for each i, and then one over i for each j.
    for axis, (over, kept) in enumerate([("j", groups.i), ("i", groups.j)]):
        keepers = groups.shared(kept)
        if keepers is None:
            continue
        values = evaluator.value_at(scores, groups.i, groups.j).reshape(len(kept), -1)
        is_masked = (values <= _MASKED).all(1)
        masks_a_whole_group = len(np.unique(kept[~is_masked])) < len(np.unique(kept))
        if masks_a_whole_group and np.isfinite(values).all():
            # Where a finite number masks them all, they compete as equals.
            is_masked = np.zeros(len(kept), bool)
        counts = context.counts(groups.i[~is_masked], groups.j[~is_masked])
        for neighbourhood in NEIGHBOURHOODS:
            differs = evaluator.neighbour_mask(neighbourhood) != counts
            if not differs.take(keepers, axis=axis).any():
                return graph_algebra.softmax(scores, neighbourhood, over)
    raise Untranslatable
