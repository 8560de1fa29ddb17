"""Reads an operation that combines rows: over which neighbourhood, or over which graph?

A *row* is a term's value at one node or pair. The rows that are combined into one result are a
*group*. The pairs (receiver, sender) in the groups are compared with each known neighbourhood.
``kind`` is the reduction, such as "sum", and ``empty`` its result for a group with no rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnncheck.equations.reading.cells import NO_NODE
from gnncheck.equations.reading.context import Context
from gnncheck.equations.reading.tape import Unreadable
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import graph_algebra as graphs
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


def scattered(context: Context, kind: str, groups: Groups, empty: float) -> Combined:
    """Read a scatter, in which a group's number is that of the node or graph that receives it."""
    n = context.scene.num_nodes
    goes_to_graphs = groups.count != n
    if goes_to_graphs:
        if (groups.i == NO_NODE).all():
            groups = _on_known_rows(context, groups)
        return _pooled(context, kind, groups)
    everyone = np.arange(n)
    for body, senders in _as_messages(context, groups):
        counts = context.counts(groups.group, senders)
        if term := _over_listed(context, kind, body, counts, everyone, empty):
            return Combined(term, everyone)
    raise Unreadable


def _on_known_rows(context: Context, groups: Groups) -> Groups:
    """Guess the nodes of rows that have none, such as the ones that are summed to count nodes."""
    for rows in context.layouts(groups.group.shape):
        return groups._replace(i=rows.i, j=np.broadcast_to(rows.j, rows.i.shape))
    raise Unreadable


def _as_messages(context: Context, groups: Groups) -> Iterator[tuple[Term, Array]]:
    """Each way to see the rows as messages: a term of pairs whose i receives, and each row's j."""
    term, receivers = groups.term, groups.group
    is_at_receiver = np.array_equal(groups.i, receivers)
    if term.scope is Scope.PAIR:
        if is_at_receiver:
            yield term, groups.j
        elif np.array_equal(groups.j, receivers):
            yield graphs.swapped(term), groups.i
    elif term.scope is Scope.NODE and not is_at_receiver:
        yield graphs.at(term, "j"), groups.i
    else:  # The rows do not say who sent them, but a list of edges may.
        for i, j in context.edge_lists:
            if np.array_equal(i, receivers):
                yield graphs.at(term, "i"), j
            if np.array_equal(j, receivers):
                yield graphs.at(term, "i"), i
        for members in _memberships(context):
            if np.array_equal(members.sum(1), np.bincount(receivers, minlength=len(members))):
                senders = np.empty_like(receivers)
                senders[np.argsort(receivers, kind="stable")] = np.nonzero(members)[1]
                yield graphs.at(term, "i"), senders
        yield graphs.at(term, "i"), receivers


def _memberships(context: Context) -> Iterator[Array]:
    for neighbourhood, condition in _known_sets(context):
        yield _members(context, neighbourhood, condition)


def _known_sets(context: Context) -> Iterator[tuple[Neighbourhood, Term | None]]:
    """Each neighbourhood alone, and then with each test that the model made of pairs."""
    for neighbourhood in NEIGHBOURHOODS:
        yield neighbourhood, None
    for condition in reversed(context.conditions):
        if condition.scope is Scope.PAIR and not condition.is_structure:
            for neighbourhood in NEIGHBOURHOODS[1:]:
                yield neighbourhood, condition
                yield neighbourhood, graphs.swapped(condition)


def _members(context: Context, neighbourhood: Neighbourhood, condition: Term | None) -> Array:
    members = context.scene.members(neighbourhood)
    return members if condition is None else members & (context.scene.value(condition) != 0)


def _over_listed(
    context: Context, kind: str, body: Term, counts: Array, receivers: Array, empty: float = 0.0
) -> Term | None:
    """The aggregate of ``body`` over the known neighbourhood that ``counts`` lists, or None.

    ``counts`` is ``[n, n]``: how often each (i, j) occurs. Only the ``receivers`` are compared.
    """
    for neighbourhood, condition in _known_sets(context):
        members = _members(context, neighbourhood, condition)
        if np.array_equal(members[receivers], counts[receivers]):
            if condition is None:
                neighbourhood, empty = _unmasked(context, kind, body, neighbourhood, empty)
            return graphs.aggregate(kind, body, neighbourhood, condition, empty)

    # Edges that are listed in both directions count twice where they already ran both ways.
    for own in (False, True):
        both = Neighbourhood(Reach.IN, own), Neighbourhood(Reach.OUT)
        listed = sum(context.scene.members(each).astype(int) for each in both)
        if kind == "sum" and np.array_equal(listed, counts):
            return algebra.add(*(graphs.aggregate(kind, body, each) for each in both))
    return None


def _unmasked(
    context: Context, kind: str, body: Term, listed: Neighbourhood, empty: float
) -> tuple[Neighbourhood, float]:
    """Narrow a reduction over all pairs to the neighbourhood that its mask leaves.

    Also returns the new ``empty``, which is the masked value. Without a mask both stay as they are.
    """
    if listed.reach not in (Reach.GRAPH, Reach.CALL) or kind not in ("sum", "max", "min"):
        return listed, empty
    members = context.scene.members(listed)
    # Features may be 0 by chance, so the mask alone is asked where there is one.
    _, factors = algebra.factors_of(body)
    masks = [(base, power) for base, power in factors if base.is_structure and len(base.ends) == 2]
    if masks and kind == "sum":
        body = algebra.product(masks)
    values = context.scene.at(body, *np.nonzero(members)).reshape(members.sum(), -1)
    masked_by_kind = {"sum": values == 0, "max": values <= _MASKED, "min": -values <= _MASKED}
    is_masked = masked_by_kind[kind]
    is_left_out = is_masked.all(axis=1)  # [pairs]
    smaller = smallest_around(context, members, required=~is_left_out)
    leaves_out_some = is_left_out.any() and not is_left_out.all()
    if smaller is None or not leaves_out_some:
        return listed, empty
    return smaller, float(values[is_left_out][0, 0])


def smallest_around(context: Context, listed: Array, required: Array) -> Neighbourhood | None:
    """The smallest neighbourhood within ``listed`` that has all the required pairs, or None.

    ``listed`` is an ``[n, n]`` mask, and ``required`` has one flag for each pair in it.
    """
    for neighbourhood in NEIGHBOURHOODS:
        members = context.scene.members(neighbourhood)
        if members[listed][required].all() and listed[members].all():
            return neighbourhood
    return None


def reduced(context: Context, kind: str, groups: Groups) -> Combined:
    """Read a reduction along an axis of rows: as an aggregate if it is one, or else a pooling."""
    if groups.term.scope is Scope.PAIR:
        for body, i, j in _both_ways(groups):
            receivers = groups.shared(i)
            if receivers is None:
                continue
            counts = context.counts(i, j)
            if term := _over_listed(context, kind, body, counts, receivers):
                return Combined(term, receivers)
    if groups.term.scope is Scope.NODE and (found := _receivers_of(context, groups)):
        neighbourhood, receivers = found
        term = graphs.aggregate(kind, graphs.at(groups.term, "j"), neighbourhood)
        return Combined(term, receivers)
    return _pooled(context, kind, groups)


def _both_ways(groups: Groups) -> Iterator[tuple[Term, Array, Array]]:
    yield groups.term, groups.i, groups.j
    yield graphs.swapped(groups.term), groups.j, groups.i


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


def _pooled(context: Context, kind: str, groups: Groups) -> Combined:
    """Read groups that each hold all nodes or edges of a graph, or of the whole call."""
    scene = context.scene
    if (groups.i == NO_NODE).any():
        raise Unreadable
    owners = groups.shared(scene.owner[groups.i])
    if owners is not None:
        reach, nodes = Reach.GRAPH, scene.first_nodes[owners]
    elif groups.count == 1:
        reach, nodes = Reach.CALL, np.array([NO_NODE])
    else:
        raise Unreadable

    everyone = np.arange(scene.num_nodes)
    if (groups.j == NO_NODE).all():
        in_reach = everyone if owners is None else everyone[np.isin(scene.owner, owners)]
        if not np.array_equal(np.sort(groups.i), in_reach):
            raise Unreadable
        return Combined(graphs.pool(kind, groups.term, reach), nodes)

    # Over the edges of a graph, which is over each node's edges and then over the nodes.
    counts = context.counts(groups.i, groups.j)
    inner = "sum" if kind == "mean" else kind
    empty = {"max": -np.inf, "min": np.inf}.get(kind, 0.0)
    of_nodes = _over_listed(context, inner, groups.term, counts, everyone, empty)
    number = _over_listed(context, "sum", algebra.ONE, counts, everyone)
    if of_nodes is None or number is None:
        raise Unreadable
    total = graphs.pool(inner, of_nodes, reach)
    # The largest entry of a normalised Laplacian is always 1. Other graphs will test this guess.
    if kind == "max" and total.is_structure and (scene.value(total) == 1).all():
        total = algebra.ONE
    if kind == "mean":
        total = algebra.divide(total, graphs.pool("sum", number, reach))
    return Combined(total, nodes)


def softmax_of(context: Context, groups: Groups) -> Term:
    """A softmax within each group of rows, as a term for those same rows."""
    scene, scores = context.scene, groups.term
    if scores.scope is Scope.NODE:
        pooled = _pooled(context, "sum", groups)
        reach = Reach.CALL if (pooled.nodes == NO_NODE).all() else Reach.GRAPH
        return graphs.softmax(scores, Neighbourhood(reach, own=True))

    # Try a softmax over j for each i, and then one over i for each j.
    for axis, (over, kept) in enumerate([("j", groups.i), ("i", groups.j)]):
        keepers = groups.shared(kept)
        if keepers is None:
            continue
        values = scene.at(scores, groups.i, groups.j).reshape(len(kept), -1)
        is_masked = (values <= _MASKED).all(1)
        masks_a_whole_group = len(np.unique(kept[~is_masked])) < len(np.unique(kept))
        if masks_a_whole_group and np.isfinite(values).all():
            # Where a finite number masks them all, they compete as equals.
            is_masked = np.zeros(len(kept), bool)
        counts = context.counts(groups.i[~is_masked], groups.j[~is_masked])
        for neighbourhood in NEIGHBOURHOODS:
            differs = scene.members(neighbourhood) != counts
            if not differs.take(keepers, axis=axis).any():
                return graphs.softmax(scores, neighbourhood, over)
    raise Unreadable
