"""Holds what is known about one call of a model while its operations are translated to terms.

A *term* is an expression in the model's equation, such as W x_j. The call ran on known graphs, with
n nodes in all. Node i receives a message, and node j sends it. A ``Neighbourhood`` is a rule that
gives each i a set of nodes j, such as "those with an edge j → i".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from gnncheck.equations.translating.codes import EntryNumbering, RowNodes, no_nodes
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term
from gnncheck.properties.engine.tolerance import STORED_CONSTANTS_GAP, Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array

#: The pairs that a model's edge list may hold: the given edges, or those edges in both directions,
#: each with or without self-loops.
_EDGE_SETS = [
    Neighbourhood(reach, with_self)
    for reach in (Reach.IN, Reach.EITHER)
    for with_self in (False, True)
]
#: The relative tolerance is at least 1e-6, since even a float64 model may hold constants that were
#: rounded to float32.
_LEAST_RELATIVE_TOLERANCE = STORED_CONSTANTS_GAP / 10
#: The absolute tolerance, which matters only near zero, is this number times epsilon squared.
#: The square keeps it so small that outputs which are all tiny are still compared.
_ABSOLUTE_TOLERANCE_FACTOR = 1e3


def agree(found: Array, wanted: Array, epsilon: float, extra_tolerance: float = 0.0) -> bool:
    """Whether two arrays are equal but for rounding, with any NaN or infinity in the same places.

    ``epsilon`` is the machine epsilon of the model's floats. ``extra_tolerance`` is absolute.
    """
    relative = max(_LEAST_RELATIVE_TOLERANCE, Tolerance.of_floats(epsilon).rounding)
    absolute = _ABSOLUTE_TOLERANCE_FACTOR * epsilon**2 + extra_tolerance
    wanted = np.asarray(wanted, float)
    with np.errstate(all="ignore"):
        allowed = relative * (np.abs(wanted) + magnitude(wanted)) + absolute
        is_near = np.isfinite(wanted) & (np.abs(found - wanted) <= allowed)
    if is_near.all():
        return True
    are_both_nan = np.isnan(found) & np.isnan(wanted)
    return bool((is_near | (found == wanted) | are_both_nan).all())


@dataclass
class Context:
    """The graphs of a call, and what the operations translated so far have shown.

    Attributes:
        evaluator: holds the graphs, inputs and weights, and computes a term's value on them.
        epsilon: the machine epsilon of the coarsest floats that the model computes in.
        numbering: gives an id to each entry of each term, so that entries can be followed.
        edge_lists: each order in which the model lists the edges, as the arrays (i, j). There may
            be several, since a model may sort its edges or add self-loops.
        conditions: the boolean terms that the model has computed for nodes or pairs, such as "the
            edge's type is 2".
        omitted_clamp_limits: the limits of a ``clamp`` in the current operation that can never be
            reached, and that the equation therefore leaves out.
    """

    evaluator: Evaluator
    epsilon: float
    numbering: EntryNumbering = field(default_factory=EntryNumbering)
    edge_lists: list[tuple[Array, Array]] = field(default_factory=list)
    conditions: list[Term] = field(default_factory=list)
    omitted_clamp_limits: set[Term] = field(default_factory=set)
    #: ``[functions, n]``: cached functions of the degree, such as 1 / √d, at each node.
    degree_table: Array | None = None

    def agree(self, found: Array, wanted: Array) -> bool:
        return agree(found, wanted, self.epsilon)

    def counts(self, i: Array, j: Array) -> Array:
        """``[n, n]``: how often each pair of nodes occurs in the lists ``i`` and ``j``."""
        n = self.evaluator.num_nodes
        return np.bincount((i * n + j).ravel(), minlength=n * n).reshape(n, n)

    def nodes_with_neighbours(self, neighbourhood: Neighbourhood, senders: Array) -> Array:
        """The nodes whose neighbours are exactly ``senders``. A repeated sender matches no node."""
        times_listed = np.bincount(senders, minlength=self.evaluator.num_nodes)  # [n]
        is_neighbour = self.evaluator.neighbour_mask(neighbourhood)  # [n, n]
        return np.flatnonzero((is_neighbour == times_listed).all(axis=1))

    def note_edge_lists(self, vectors: Sequence[Array]) -> None:
        """Add to ``edge_lists`` any two of these integer vectors that together list the edges."""
        n = self.evaluator.num_nodes
        for edge_set in _EDGE_SETS:
            is_edge = self.evaluator.neighbour_mask(edge_set)  # [n, n]
            one_per_edge = [each for each in vectors if len(each) and len(each) == is_edge.sum()]
            of_nodes = [each for each in one_per_edge if each.min() >= 0 and each.max() < n]
            distinct = {each.tobytes(): each for each in of_nodes}
            for i, j in permutations(distinct.values(), 2):
                if np.array_equal(self.counts(i, j), is_edge):
                    self.edge_lists.append((i, j))

    def guess_row_nodes(self, shape: tuple[int, ...]) -> Iterator[RowNodes]:
        """Guess from a tensor's shape which nodes its rows belong to, the likeliest guess first.

        An axis is recognised by its length. The graphs were chosen so that their numbers of nodes
        and edges differ from every feature width of the model.
        """
        n, first_nodes = self.evaluator.num_nodes, self.evaluator.first_nodes
        num_graphs = len(first_nodes)

        def along(values: Array, axis: int) -> Array:
            """The vector laid along one axis of the tensor, with size 1 on the other axes."""
            return values.reshape([size if each == axis else 1 for each, size in enumerate(shape)])

        def axes_of_length(length: int) -> list[int]:
            return [axis for axis, size in enumerate(shape) if size == length]

        # For each axis of nodes, the node at each position along that axis.
        nodes = [along(np.arange(n), axis) for axis in axes_of_length(n)]
        has_graph_axis = num_graphs > 1 and num_graphs in shape
        if not nodes and has_graph_axis and n % num_graphs == 0:  # [graphs, nodes, features]
            graph_size = n // num_graphs
            offsets = along(first_nodes, shape.index(num_graphs))
            nodes = [
                offsets + along(np.arange(graph_size), axis) for axis in axes_of_length(graph_size)
            ]

        no_j = no_nodes(len(shape))
        if len(nodes) == 2:
            yield RowNodes(nodes[0], nodes[1], Scope.PER_PAIR)
        if len(nodes) == 1:
            yield RowNodes(nodes[0], no_j, Scope.PER_NODE)
        for i, j in self.edge_lists:
            if len(i) in shape:
                edge_axis = shape.index(len(i))
                yield RowNodes(along(i, edge_axis), along(j, edge_axis), Scope.PER_PAIR)
        if not nodes and shape[:1] == (num_graphs,):
            yield RowNodes(along(first_nodes, 0), no_j, Scope.PER_GRAPH)
