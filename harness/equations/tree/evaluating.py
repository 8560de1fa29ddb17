"""Works out the value of a term on a graph, in NumPy and with nothing of the model's code.

Every value is an array ``[I, J, *shape]``. I and J are the number of nodes, or 1 if the term does
not depend on that end. A term of graphs is repeated for each node of its graph.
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
    """The graphs of one call, with the values of the inputs and weights.

    Attributes:
        adjacency: ``[n, n]``, true at (i, j) if there is an edge j → i. Loops are left out.
        graph_of_node: ``[n]``, the graph of each node.
        unread_values: the values of the unread parts, by their keys, as the model gave them.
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
        """Of each graph. A row that belongs to a graph is known by this node."""
        return np.unique(self.graph_of_node, return_index=True)[1]

    def set_input(self, term: t.Input, i: Array, j: Array, values: Array) -> None:
        """Give an input its ``values``, which are ``[rows, *shape]``, at these nodes."""
        n = self.num_nodes
        table = np.zeros((n, n if term.scope is Scope.PER_PAIR else 1, *term.shape))
        table[i, j] = values
        if term.scope is Scope.PER_GRAPH:
            table = table[self.first_nodes[self.graph_of_node]]
        self.inputs[term.name] = table

    def neighbour_mask(self, neighbourhood: Neighbourhood) -> Array:
        """``[n, n]``: whether j is in the neighbourhood of i."""
        match neighbourhood.reach:
            case Reach.IN:
                members = self.adjacency.copy()
            case Reach.OUT:
                members = self.adjacency.T.copy()
            case Reach.EITHER:
                members = self.adjacency | self.adjacency.T
            case Reach.GRAPH:
                members = self.graph_of_node[:, None] == self.graph_of_node
            case _:
                members = np.full(self.adjacency.shape, neighbourhood.reach is Reach.BATCH)
        np.fill_diagonal(members, neighbourhood.with_self)
        return members

    def clear(self) -> None:
        """Drop all that was worked out, and the unread parts."""
        self._values.clear()
        self.unread_values.clear()

    def value(self, term: Term) -> Array:
        """The term's value, which is cached until ``forget``.

        Raises KeyError for an unread part whose value this scene was not given.
        """
        waiting = [term]
        with np.errstate(all="ignore"):
            while waiting:
                last = waiting[-1]
                needed = () if isinstance(last, t.Unread) else last.operands
                if missing := [each for each in needed if each not in self._values]:
                    waiting += missing
                    continue
                waiting.pop()
                if last not in self._values:
                    values = self._compute(last, [self._values[each] for each in needed])
                    values = np.asarray(values, float)
                    self._values[last] = np.broadcast_to(values, (*values.shape[:2], *last.shape))
        return self._values[term]

    def value_at(self, term: Term, i: Array, j: Array) -> Array:
        """``[*rows, *shape]``: the value at these nodes. An end that does not matter may be -1."""
        n = self.num_nodes
        return np.asarray(np.broadcast_to(self.value(term), (n, n, *term.shape))[i, j])

    def _compute(self, term: Term, values: list[Array]) -> Any:
        """One term's value, from the ``values`` of its operands."""
        match term:
            case t.Number():
                return np.full((1, 1), term.value)
            case t.Constant():
                return term.values.values[None, None]
            case t.Weight():
                return self.weights[term.name].reshape(1, 1, *term.shape)
            case t.Input():
                return self.inputs[term.name]
            case t.Unread():
                return self.unread_values[term.key]
            case t.IsNeighbour():
                return self.neighbour_mask(term.neighbourhood)
            case t.AtEnd(end="i"):
                return values[0]
            case t.AtEnd() | t.Swapped():
                return values[0].swapaxes(0, 1)
            case t.Diagonal():
                nodes = np.arange(self.num_nodes)
                return self.value_at(term.operand, nodes, nodes)[:, None]
            case t.Aggregate(reduction="var" | "std"):
                return self._spread(term)
            case t.Aggregate():
                members = self.neighbour_mask(term.neighbourhood)
                for condition in values[1:]:
                    members = members & (condition != 0)
                return _over_members(term.reduction, values[0], members, term.if_empty)
            case t.Pool():
                members = self.neighbour_mask(Neighbourhood(term.reach, with_self=True))
                return _over_members(term.reduction, values[0].swapaxes(0, 1), members)
            case t.FlattenedNodes():
                nodes = np.argsort(self.graph_of_node, kind="stable")
                by_graph = self.value_at(term.operand, nodes, nodes).reshape(
                    len(self.first_nodes), -1
                )
                return by_graph[self.graph_of_node][:, None]
            case t.Softmax():
                return self._softmax(term, values[0])
            case t.MLP():
                return self._applied(term.body, values[0])
            case t.OperatorPower():
                signal = values[0]
                for _ in range(term.power):
                    signal = self._applied(term.body, signal)
                return signal
        return _within_a_row(term, values)

    def _spread(self, term: t.Aggregate) -> Any:
        """A variance or a standard deviation, by way of two means."""
        message, *conditions = term.operands
        mean = replace(term, reduction="mean")
        from_mean = algebra.subtract(message, t.AtEnd((mean,), mean.shape, Scope.PER_PAIR, "i"))
        variance = self.value(replace(mean, operands=(algebra.power(from_mean, 2), *conditions)))
        return np.sqrt(variance) if term.reduction == "std" else variance

    def _applied(self, body: Term, given: Array) -> Array:
        """The value of ``body``, with these values for its ``Argument``."""
        [argument] = [each for each in t.walk([body]) if isinstance(each, t.Argument)]
        inner = copy(self)
        inner._values = {argument: given}
        return inner.value(body)

    def _softmax(self, term: t.Softmax, scores: Array) -> Any:
        """Normalise scores of nodes over the nodes in reach, and those of pairs along one end."""
        members = self.neighbour_mask(term.neighbourhood)
        if term.scope is Scope.PER_NODE:
            scores_at_j = scores.swapaxes(0, 1)
            powers = np.exp(scores - _over_members("max", scores_at_j, members))
            return powers / _over_members("sum", powers.swapaxes(0, 1), members)
        axis = "ij".index(term.over)
        members = with_rank(members, len(term.shape))
        scores = np.where(members, scores, -np.inf)
        powers = np.exp(scores - scores.max(axis, keepdims=True))
        return np.where(members, powers / powers.sum(axis, keepdims=True), 0)


def _within_a_row(term: Term, values: list[Array]) -> Any:
    """The terms that do the same to each node or pair, and look at no other."""
    rank = len(term.shape)
    match term:
        case t.Pick():
            flat = values[0].reshape(*values[0].shape[:2], -1)
            return flat[:, :, term.positions.values]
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
        case t.Apply():
            operands = [with_rank(each, rank) for each in values]
            return POINTWISE[term.function](*operands, *term.settings)
        case t.AlongAxis():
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
    is_shared_matrix = first.ndim == 4 and first.shape[:2] == (1, 1)  # [1, 1, out, in]
    if is_shared_matrix and second.shape[2] == 1:  # [I, J, 1, in]
        # The usual linear map, for which this is far quicker.
        return second[:, :, 0] @ first[0, 0].T
    return np.einsum("...k,...k->...", first, second)


def _over_members(reduction: str, values: Array, members: Array, if_empty: float = 0.0) -> Any:
    """``[n, 1, ...]``: for each i, combine ``values[i, j]`` over the j that are its members."""
    members = with_rank(members, values.ndim - 2)
    counts = members.sum(1, keepdims=True)
    kept = np.where(members, values, NEUTRAL[reduction])
    if reduction == "mean":
        combined = kept.sum(1, keepdims=True) / counts
    else:
        combined = REDUCTIONS[reduction](kept, 1, keepdims=True)
    return np.where(counts > 0, combined, if_empty)


def with_rank(values: Array, rank: int) -> Array:
    """A single number for each row gets axes of size 1, so that it meets every entry."""
    missing = rank + 2 - values.ndim
    return values.reshape(*values.shape, *[1] * missing)
