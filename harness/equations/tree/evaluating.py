"""Computes the value of a term on a graph, in NumPy and with nothing of the model's code.

A *term* is an expression in a model's equation, such as W x_j. Node i receives a message, and node
j sends it. Every value is an array that is indexed by ``[i, j, *term.shape]``, with size 1 for a
node that the term does not depend on. With n nodes and 4 features:

- A bias is ``[1, 1, 4]``.
- The node features x are ``[n, 1, 4]``, and so is x_i. Swapping the axes gives x_j, ``[1, n, 4]``.
- x_i − x_j is ``[n, n, 4]``.
- A per-graph term is ``[n, 1, 4]``, with a graph's value repeated at each of its nodes.
"""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.functions import ALONG_AN_AXIS, NEUTRAL, POINTWISE, REDUCTIONS
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term
from gnncheck.reference.graphs.graph import Array


@dataclass
class Evaluator:
    """The graphs of one call of a model, with the values of the inputs and weights.

    Attributes:
        adjacency: ``[n, n]``, true at (i, j) if there is an edge j → i. Self-loops are left out.
        graph_of_node: ``[n]``, the number of each node's graph.
        unread_values: the value of each ``Unread`` term, by its key. Such a term stands for code
            whose formula was not found, so its value is copied from the model.
    """

    adjacency: Array
    graph_of_node: Array
    inputs: dict[str, Array] = field(default_factory=dict)
    weights: Mapping[str, Array] = field(default_factory=dict)
    unread_values: dict[Hashable, Array] = field(default_factory=dict)
    _values: dict[Term, Array] = field(default_factory=dict, init=False)

    @property
    def num_nodes(self) -> int:
        return len(self.graph_of_node)

    @property
    def first_nodes(self) -> Array:
        """``[graphs]``: the first node of each graph, at which the graph's values are looked up."""
        _, first_nodes = np.unique(self.graph_of_node, return_index=True)
        return first_nodes

    def copied_within_graphs(self, values: Array) -> Array:
        """``[n, ...]``: the value at each graph's first node, copied to all nodes of that graph."""
        return np.asarray(values[self.first_nodes[self.graph_of_node]])

    def set_input(self, term: t.Input, i: Array, j: Array, values: Array) -> None:
        """Give an input its ``values``, which are ``[rows, *shape]``, at these nodes."""
        n = self.num_nodes
        table = np.zeros((n, n if term.scope is Scope.PER_PAIR else 1, *term.shape))
        table[i, j] = values
        if term.scope is Scope.PER_GRAPH:
            table = self.copied_within_graphs(table)
        self.inputs[term.name] = table

    def neighbour_mask(self, neighbourhood: Neighbourhood) -> Array:
        """``[n, n]``: whether j is in the neighbourhood of i."""
        match neighbourhood.reach:
            case Reach.IN:
                mask = self.adjacency.copy()
            case Reach.OUT:
                mask = self.adjacency.T.copy()
            case Reach.EITHER:
                mask = self.adjacency | self.adjacency.T
            case Reach.GRAPH:
                mask = self.graph_of_node[:, None] == self.graph_of_node
            case Reach.BATCH:
                mask = np.ones(self.adjacency.shape, bool)
            case Reach.NONE:
                mask = np.zeros(self.adjacency.shape, bool)
        np.fill_diagonal(mask, neighbourhood.with_self)
        return mask

    def clear(self) -> None:
        """Drop all cached values, and the values of the unread terms."""
        self._values.clear()
        self.unread_values.clear()

    def value(self, term: Term) -> Array:
        """The term's value, which is cached until ``clear``.

        Raises KeyError for an input, or an unread term, whose value this evaluator was not given.
        """
        waiting = [term]  # A stack in place of recursion, since a network's term can be very deep.
        with np.errstate(all="ignore"):
            while waiting:
                current = waiting[-1]
                needed = () if isinstance(current, t.Unread) else current.operands
                if missing := [each for each in needed if each not in self._values]:
                    waiting += missing
                    continue
                waiting.pop()
                if current not in self._values:
                    computed = self._compute(current, [self._values[each] for each in needed])
                    values = np.asarray(computed, float)
                    shape = (*values.shape[:2], *current.shape)
                    self._values[current] = np.broadcast_to(values, shape)
        return self._values[term]

    def value_at(self, term: Term, i: Array, j: Array) -> Array:
        """``[*i.shape, *term.shape]``: the value at these nodes.

        An unused node may be given as -1.
        """
        n = self.num_nodes
        return np.asarray(np.broadcast_to(self.value(term), (n, n, *term.shape))[i, j])

    def _compute(self, term: Term, values: list[Array]) -> Any:
        """One term's value, from the ``values`` of its operands."""
        match term:
            case t.Number():
                return np.full((1, 1), term.value)
            case t.Constant():
                return term.values.array[None, None]
            case t.Weight():
                return self.weights[term.name].reshape(1, 1, *term.shape)
            case t.Input():
                return self.inputs[term.name]
            case t.Unread():
                return self.unread_values[term.key]
            case t.IsNeighbour():
                return self.neighbour_mask(term.neighbourhood)
            case t.AtEnd(end="i"):  # A per-node value already lies along the axis of i.
                return values[0]
            case t.AtEnd() | t.Swapped():  # x_j from x, or m_ji from m_ij.
                return values[0].swapaxes(0, 1)
            case t.Diagonal():  # m_ii from m_ij.
                nodes = np.arange(self.num_nodes)
                return self.value_at(term.operand, nodes, nodes)[:, None]
            case t.Aggregate(reduction="var" | "std"):
                return self._variance_or_std(term)
            case t.Aggregate():
                mask = self.neighbour_mask(term.neighbourhood)
                for condition in values[1:]:
                    mask = mask & (condition != 0)
                return _over_neighbours(term.reduction, values[0], mask, term.if_empty)
            case t.Pool():  # Each i reduces over all nodes j of its graph or batch.
                mask = self.neighbour_mask(Neighbourhood(term.reach, with_self=True))
                return _over_neighbours(term.reduction, values[0].swapaxes(0, 1), mask)
            case t.FlattenedNodes():  # The values at all nodes of a graph, as one long vector.
                nodes = np.argsort(self.graph_of_node, kind="stable")
                by_node = self.value_at(term.operand, nodes, nodes)
                by_graph = by_node.reshape(len(self.first_nodes), -1)
                return by_graph[self.graph_of_node][:, None]
            case t.Softmax():
                return self._softmax(term, values[0])
            case t.MLP():
                return self._applied(term.body, values[0])
            case t.OperatorPower():  # Sᵏ x, where ``body`` is the formula of S.
                signal = values[0]
                for _ in range(term.power):
                    signal = self._applied(term.body, signal)
                return signal
        return _at_each_node_or_pair(term, values)

    def _variance_or_std(self, term: t.Aggregate) -> Any:
        """A variance or a standard deviation, by way of two means."""
        message, conditions = term.message, term.conditions
        mean = replace(term, reduction="mean")
        from_mean = algebra.subtract(message, t.AtEnd((mean,), mean.shape, Scope.PER_PAIR, "i"))
        variance = self.value(replace(mean, operands=(algebra.power(from_mean, 2), *conditions)))
        return np.sqrt(variance) if term.reduction == "std" else variance

    def _applied(self, body: Term, given: Array) -> Array:
        """The value of ``body``, with ``given`` as the value of its placeholder ``Argument``."""
        [argument] = [each for each in t.walk([body]) if isinstance(each, t.Argument)]
        inner = copy(self)
        inner._values = {argument: given}
        return inner.value(body)

    def _softmax(self, term: t.Softmax, scores: Array) -> Any:
        """Normalise per-node scores over a graph or batch, and per-pair scores over i or over j."""
        mask = self.neighbour_mask(term.neighbourhood)
        if term.scope is Scope.PER_NODE:
            scores_at_j = scores.swapaxes(0, 1)
            powers = np.exp(scores - _over_neighbours("max", scores_at_j, mask))
            return powers / _over_neighbours("sum", powers.swapaxes(0, 1), mask)
        axis = 0 if term.over == "i" else 1
        mask = with_rank(mask, len(term.shape))
        scores = np.where(mask, scores, -np.inf)
        powers = np.exp(scores - scores.max(axis, keepdims=True))
        return np.where(mask, powers / powers.sum(axis, keepdims=True), 0)


def _at_each_node_or_pair(term: Term, values: list[Array]) -> Any:
    """The value of a term that does the same at each node or pair, and looks at no other."""
    rank = len(term.shape)
    match term:
        case t.Pick():  # A reshape, a slice or a transpose.
            flat = values[0].reshape(*values[0].shape[:2], -1)
            return flat[:, :, term.positions.array]
        case t.Concat():
            rows = np.broadcast_shapes(*(each.shape[:2] for each in values))
            whole = [np.broadcast_to(each, (*rows, *each.shape[2:])) for each in values]
            return np.concatenate(whole, axis=2 + term.axis)
        case t.Sum():
            return reduce(np.add, (with_rank(each, rank) for each in values))
        case t.Product():
            powered = zip(values, term.powers, strict=True)
            factors = (with_rank(each, rank) ** power for each, power in powered)
            return term.coefficient * reduce(np.multiply, factors)
        case t.Apply():  # An elementwise function, such as ReLU.
            operands = [with_rank(each, rank) for each in values]
            return POINTWISE[term.function](*operands, *term.settings)
        case t.AlongAxis():  # A function of whole vectors, such as LayerNorm.
            operands = [with_rank(each, rank) for each in values]
            return ALONG_AN_AXIS[term.function](*operands, *term.settings, axis=term.axis)
        case t.Dot():
            return _dot(*values)
        case t.Outer():
            products = values[0][..., :, None] * values[1][..., None, :]
            return products.reshape(*products.shape[:2], -1)
        case t.Reduce():
            return REDUCTIONS[term.reduction](values[0], tuple(2 + axis for axis in term.axes))
        case t.Lookup():
            table, numbers = values
            # Off the edges a row number means nothing, and may be anything.
            rows_in_range = np.nan_to_num(numbers).astype(int) % table.shape[2]
            return table[0, 0][rows_in_range]
    raise TypeError(f"{type(term).__name__} has no value")


def _dot(first: Array, second: Array) -> Any:
    """Broadcast, multiply and sum over the last axis. W x is ``[out, in]`` by ``[1, in]``."""
    is_shared_matrix = first.ndim == 4 and first.shape[:2] == (1, 1)  # [1, 1, out, in]
    if is_shared_matrix and second.shape[2] == 1:  # [i, j, 1, in]
        # The usual linear map, for which this is far quicker.
        return second[:, :, 0] @ first[0, 0].T
    return np.einsum("...k,...k->...", first, second)


def _over_neighbours(reduction: str, values: Array, mask: Array, if_empty: float = 0.0) -> Any:
    """``[n, 1, ...]``: for each i, combine ``values[i, j]`` over the j where ``mask[i, j]``."""
    mask = with_rank(mask, values.ndim - 2)
    counts = mask.sum(1, keepdims=True)
    kept = np.where(mask, values, NEUTRAL[reduction])
    if reduction == "mean":
        combined = kept.sum(1, keepdims=True) / counts
    else:
        combined = REDUCTIONS[reduction](kept, 1, keepdims=True)
    return np.where(counts > 0, combined, if_empty)


def with_rank(values: Array, rank: int) -> Array:
    """Append axes of size 1, so that ``[i, j]`` broadcasts against a term with ``rank`` axes."""
    missing = rank + 2 - values.ndim
    return values.reshape(*values.shape, *[1] * missing)
