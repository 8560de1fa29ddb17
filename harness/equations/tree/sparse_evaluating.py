"""Computes the value of a term on a large graph, where an array over all pairs would not fit.

A *term* is an expression in a model's equation, such as W x_j. Node i receives a message, and node
j sends it. The base class, ``Evaluator``, stores a per-pair value as ``[nodes, nodes, *shape]``, a
per-node or per-graph value as ``[nodes, 1, *shape]``, and a constant as ``[1, 1, *shape]``.

Here a per-pair value is stored only for the *listed* pairs: those with an edge either way, and each
node with itself. Its shape is ``[pairs, 1, *shape]``. The axis of size 1 is kept so that the base
class's code for elementwise terms works unchanged.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.evaluating import Evaluator, with_rank
from gnncheck.equations.tree.functions import NEUTRAL
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array

#: The NumPy function for each reduction. A mean is a sum that is divided afterwards.
_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "prod": np.multiply,
}


def needs_only_edges(terms: Iterable[Term]) -> bool:
    """Whether none of these terms needs a pair of nodes that no edge joins."""
    return not any(map(_needs_all_pairs, terms))


def _needs_all_pairs(term: Term) -> bool:
    match term:
        case t.Aggregate() | t.Softmax(scope=Scope.PER_PAIR):
            return term.neighbourhood.reach in (Reach.GRAPH, Reach.BATCH)
    # Flattening all nodes into one vector is left to the dense evaluator. It occurs only in
    # models for graphs of one size.
    return isinstance(term, t.FlattenedNodes)


class SparseEvaluator(Evaluator):
    """An evaluator for the edges j → i. It raises ValueError for a term that needs other pairs.

    ``graph_of_node`` is ``[nodes]``, and has the number of each node's graph.
    """

    def __init__(
        self, i: Array, j: Array, graph_of_node: Array, weights: Mapping[str, Array]
    ) -> None:
        unused_adjacency = np.zeros((0, 0), bool)
        super().__init__(unused_adjacency, graph_of_node, weights=weights)
        n = self.num_nodes
        # A pair is known by the number i * n + j, so the pairs of one i lie side by side.
        loops = np.arange(n) * (n + 1)
        self._pairs = np.unique(np.concatenate([i * n + j, j * n + i, loops]))
        self._i, self._j = np.divmod(self._pairs, n)
        self._reverse_pair = self._index_of(self._j, self._i)
        self._is_edge = np.zeros(len(self._pairs), bool)
        self._is_edge[self._index_of(i, j)] = True

    def _index_of(self, i: Array, j: Array) -> Array:
        """Where these pairs stand among the listed ones."""
        return np.asarray(np.searchsorted(self._pairs, i * self.num_nodes + j))

    def set_input(self, term: t.Input, i: Array, j: Array, values: Array) -> None:
        if term.scope is not Scope.PER_PAIR:
            super().set_input(term, i, j, values)
            return
        indices = self._index_of(i, j)
        # A dense input also has values for pairs that no edge joins. Those are not needed.
        is_listed = self._pairs[indices] == i * self.num_nodes + j
        table = np.zeros((len(self._pairs), 1, *term.shape))
        table[indices[is_listed], 0] = values[is_listed]
        self.inputs[term.name] = table

    def neighbour_mask(self, neighbourhood: Neighbourhood) -> Array:
        """``[pairs, 1]``: whether j is in the neighbourhood of i."""
        incoming, outgoing = self._is_edge, self._is_edge[self._reverse_pair]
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
        if len(values) == 1:  # A constant, which is the same at every node.
            return np.broadcast_to(values[0], (*np.shape(i), *term.shape))
        return np.asarray(values[self._index_of(i, j) if term.scope is Scope.PER_PAIR else i])

    def _compute(self, term: Term, values: list[Array]) -> Any:
        """Override the terms that depend on how pairs are stored.

        The rest are as in ``Evaluator``.
        """
        if _needs_all_pairs(term):
            raise ValueError("the term needs all pairs of nodes")
        if isinstance(term, t.AtEnd):
            return self._at_end(values[0], self._i if term.end == "i" else self._j)
        if term.scope is Scope.PER_PAIR or isinstance(term, t.Aggregate):
            # Bring all operands to [pairs, ...]. The sender's values always come through an
            # ``AtEnd`` term. Any other operand, such as a per-graph value, belongs to i.
            values = [
                each if operand.scope is Scope.PER_PAIR else self._at_end(each, self._i)
                for operand, each in zip(term.operands, values, strict=False)
            ]

        match term:
            case t.Swapped():
                return values[0][self._reverse_pair]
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

    def _at_end(self, per_node: Array, nodes: Array) -> Array:
        """``[pairs, 1, ...]``: the value at one node of each pair. A constant needs no copies."""
        is_constant = len(per_node) == 1
        return per_node if is_constant else per_node[nodes]

    def _aggregate(self, term: t.Aggregate, values: Array, *conditions: Array) -> Any:
        mask = self.neighbour_mask(term.neighbourhood)
        for condition in conditions:
            mask = mask & (condition != 0)
        return _by_group(term.reduction, values, mask, self._i, term.if_empty)

    def _over_graphs(self, reduction: str, values: Array, reach: Reach) -> Any:
        """``[n, 1, ...]``: for each node, the values of all nodes within its reach combined."""
        graphs = self.graph_of_node if reach is Reach.GRAPH else np.zeros_like(self.graph_of_node)
        everyone = np.ones((self.num_nodes, 1), bool)
        return _by_group(reduction, values, everyone, graphs)[graphs]

    def _softmax_of_pairs(self, term: t.Softmax, scores: Array) -> Any:
        mask = self.neighbour_mask(term.neighbourhood)
        fixed_end = self._i if term.over == "j" else self._j
        powers = np.exp(scores - _by_group("max", scores, mask, fixed_end)[fixed_end])
        shares = powers / _by_group("sum", powers, mask, fixed_end)[fixed_end]
        return np.where(with_rank(mask, len(term.shape)), shares, 0)


def _by_group(
    reduction: str, values: Array, counted: Array, group: Array, if_empty: float = 0.0
) -> Any:
    """``[groups, 1, ...]``: reduce the rows of each group that are ``counted``.

    ``values`` is ``[rows, 1, ...]``, ``counted`` is ``[rows, 1]`` and ``group`` is ``[rows]``.
    Every group must have a row, as ``reduceat`` requires. The listed self-loops ensure that.
    """
    counted = with_rank(counted, values.ndim - 2)
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    kept = np.where(counted, values, NEUTRAL[reduction])
    combined = _COMBINERS[reduction].reduceat(kept[order], starts)
    counts = np.add.reduceat(counted[order].astype(int), starts)
    if reduction == "mean":
        combined = combined / counts
    return np.where(counts > 0, combined, if_empty)
