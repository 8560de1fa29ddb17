"""Works out terms on a large graph, where an array over all pairs of nodes would not fit.

A term of pairs is kept only for the *listed* pairs: those with an edge either way, and each node
with itself. Its value is ``[pairs, 1, *shape]``. All other values are as in ``evaluating``.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.evaluating import Evaluator, with_rank
from gnncheck.equations.tree.functions import NEUTRAL
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "prod": np.multiply,
}


def stays_on_edges(terms: Iterable[Term]) -> bool:
    """Whether none of these terms needs a pair of nodes that no edge joins."""
    return not any(map(_needs_all_pairs, terms))


def _needs_all_pairs(term: Term) -> bool:
    match term:
        case t.Aggregate() | t.Softmax(scope=Scope.PER_PAIR):
            return term.neighbourhood.reach in (Reach.GRAPH, Reach.BATCH)
    return isinstance(term, t.FlattenedNodes)


class SparseEvaluator(Evaluator):
    """A scene of the edges j → i. It raises ValueError for a term that leaves the edges."""

    def __init__(
        self, i: Array, j: Array, graph_of_node: Array, weights: Mapping[str, Array]
    ) -> None:
        super().__init__(np.zeros((0, 0), bool), graph_of_node, weights=weights)
        n = self.num_nodes
        # A pair is known by the number i * n + j, so the pairs of one i lie side by side.
        loops = np.arange(n) * (n + 1)
        self._pairs = np.unique(np.concatenate([i * n + j, j * n + i, loops]))
        self._i, self._j = np.divmod(self._pairs, n)
        self._reverse = self._places(self._j, self._i)
        self._is_edge = np.zeros(len(self._pairs), bool)
        self._is_edge[self._places(i, j)] = True

    def _places(self, i: Array, j: Array) -> Array:
        """Where these pairs stand among the listed ones."""
        return np.asarray(np.searchsorted(self._pairs, i * self.num_nodes + j))

    def set_input(self, term: t.Input, i: Array, j: Array, values: Array) -> None:
        if term.scope is not Scope.PER_PAIR:
            super().set_input(term, i, j, values)
            return
        places = self._places(i, j)
        is_listed = self._pairs[places] == i * self.num_nodes + j
        table = np.zeros((len(self._pairs), 1, *term.shape))
        table[places[is_listed], 0] = values[is_listed]
        self.inputs[term.name] = table

    def neighbour_mask(self, neighbourhood: Neighbourhood) -> Array:
        """``[pairs, 1]``: whether j is in the neighbourhood of i."""
        incoming, outgoing = self._is_edge, self._is_edge[self._reverse]
        same_graph = self.graph_of_node[self._i] == self.graph_of_node[self._j]
        by_reach = {
            Reach.NONE: False,
            Reach.IN: incoming,
            Reach.OUT: outgoing,
            Reach.EITHER: incoming | outgoing,
            Reach.GRAPH: same_graph,
            Reach.BATCH: True,
        }
        is_loop = self._i == self._j
        return np.where(is_loop, neighbourhood.with_self, by_reach[neighbourhood.reach])[:, None]

    def value_at(self, term: Term, i: Array, j: Array) -> Array:
        values = self.value(term)[:, 0]
        if len(values) == 1:
            return np.broadcast_to(values[0], (*np.shape(i), *term.shape))
        return np.asarray(values[self._places(i, j) if term.scope is Scope.PER_PAIR else i])

    def _compute(self, term: Term, values: list[Array]) -> Any:
        """Override the terms that depend on how pairs are stored.

        The rest are as in ``Evaluator``.
        """
        if _needs_all_pairs(term):
            raise ValueError("the term needs all pairs of nodes")
        if isinstance(term, t.AtEnd):
            return self._at_end(values[0], self._i if term.end == "i" else self._j)
        if term.scope is Scope.PER_PAIR or isinstance(term, t.Aggregate):
            values = [
                each if operand.scope is Scope.PER_PAIR else self._at_end(each, self._i)
                for operand, each in zip(term.operands, values, strict=False)
            ]

        match term:
            case t.Swapped():
                return values[0][self._reverse]
            case t.Aggregate() if term.reduction in _COMBINERS:
                return self._aggregate(term, *values)
            case t.Pool():
                return self._over_graphs(term.reduction, values[0], term.reach)
            case t.Softmax() if term.scope is Scope.PER_NODE:
                reach = term.neighbourhood.reach
                powers = np.exp(values[0] - self._over_graphs("max", values[0], reach))
                return powers / self._over_graphs("sum", powers, reach)
            case t.Softmax():
                return self._softmax_of_pairs(term, values[0])
        return super()._compute(term, values)

    def _at_end(self, of_nodes: Array, end: Array) -> Array:
        return of_nodes if len(of_nodes) == 1 else of_nodes[end]

    def _aggregate(self, term: t.Aggregate, values: Array, *conditions: Array) -> Any:
        members = self.neighbour_mask(term.neighbourhood)
        for condition in conditions:
            members = members & (condition != 0)
        return _by_group(term.reduction, values, members, self._i, term.if_empty)

    def _over_graphs(self, reduction: str, values: Array, reach: Reach) -> Any:
        """``[n, 1, ...]``: for each node, the values of all nodes within its reach combined."""
        graphs = self.graph_of_node if reach is Reach.GRAPH else np.zeros_like(self.graph_of_node)
        everyone = np.ones((self.num_nodes, 1), bool)
        return _by_group(reduction, values, everyone, graphs)[graphs]

    def _softmax_of_pairs(self, term: t.Softmax, scores: Array) -> Any:
        members = self.neighbour_mask(term.neighbourhood)
        rivals = self._i if term.over == "j" else self._j
        powers = np.exp(scores - _by_group("max", scores, members, rivals)[rivals])
        shares = powers / _by_group("sum", powers, members, rivals)[rivals]
        return np.where(with_rank(members, len(term.shape)), shares, 0)


def _by_group(
    reduction: str, values: Array, counted: Array, group: Array, if_empty: float = 0.0
) -> Any:
    """``[groups, 1, ...]``: combine the ``counted`` rows of each group. No group lacks rows."""
    counted = with_rank(counted, values.ndim - 2)
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    kept = np.where(counted, values, NEUTRAL[reduction])
    combined = _COMBINERS[reduction].reduceat(kept[order], starts)
    counts = np.add.reduceat(counted[order].astype(int), starts)
    if reduction == "mean":
        combined = combined / counts
    return np.where(counts > 0, combined, if_empty)
