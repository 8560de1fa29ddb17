"""What is known of the call that is being read, beyond any one operation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from gnncheck.equations.translating.codes import NO_NODE, EntryNumbering, RowNodes
from gnncheck.equations.tree.evaluating import Evaluator
from gnncheck.equations.tree.terms import Neighbourhood, Reach, Scope, Term
from gnncheck.properties.engine.tolerance import STORED_CONSTANTS_GAP, Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array

_EDGE_SETS = [
    Neighbourhood(reach, own) for reach in (Reach.IN, Reach.EITHER) for own in (False, True)
]
#: Even near zero, two values may differ by so many squared epsilons.
_FLOOR = 1e3


def agree(found: Array, wanted: Array, epsilon: float, slack: float = 0.0) -> bool:
    """Whether they are equal but for rounding, with any NaN or infinity in the same places."""
    share = max(STORED_CONSTANTS_GAP / 10, Tolerance.of_floats(epsilon).rounding)
    wanted = np.asarray(wanted, float)
    with np.errstate(all="ignore"):
        room = share * (np.abs(wanted) + magnitude(wanted)) + _FLOOR * epsilon**2 + slack
        is_near = np.isfinite(wanted) & (np.abs(found - wanted) <= room)
    if is_near.all():
        return True
    return bool((is_near | (found == wanted) | (np.isnan(found) & np.isnan(wanted))).all())


@dataclass
class Context:
    """The graph of a call, and what its operations have shown so far.

    Attributes:
        evaluator: the graphs, inputs and weights, on which terms are evaluated.
        numbering: numbers the entries of all terms, so that a tensor can say which it holds.
        epsilon: of the coarsest floats that the model computes in.
        edge_lists: each as the arrays (i, j). A model may sort its edges, or add loops to them.
        conditions: the tests that the model has made of nodes or pairs, such as of an edge's type.
        dropped_bounds: the current step's bounds that can never act, and that the equation leaves
            out.
    """

    evaluator: Evaluator
    epsilon: float
    numbering: EntryNumbering = field(default_factory=EntryNumbering)
    edge_lists: list[tuple[Array, Array]] = field(default_factory=list)
    conditions: list[Term] = field(default_factory=list)
    dropped_bounds: set[Term] = field(default_factory=set)
    #: ``[factors, n]``: the values of ``by_value.degree_factors``, once they are needed.
    degree_table: Array | None = None

    def agree(self, found: Array, wanted: Array) -> bool:
        return agree(found, wanted, self.epsilon)

    def counts(self, i: Array, j: Array) -> Array:
        """``[n, n]``: how often each pair is listed."""
        n = self.evaluator.num_nodes
        return np.bincount((i * n + j).ravel(), minlength=n * n).reshape(n, n)

    def nodes_with_neighbours(self, neighbourhood: Neighbourhood, senders: Array) -> Array:
        """The nodes whose neighbourhood is just these ``senders``, each listed once."""
        times_listed = np.bincount(senders, minlength=self.evaluator.num_nodes)
        return np.flatnonzero(
            (self.evaluator.neighbour_mask(neighbourhood) == times_listed).all(axis=1)
        )

    def note_edge_lists(self, indices: Sequence[Array]) -> None:
        """Add to ``edge_lists`` each pair of these index vectors that lists the edges."""
        edge_sets = [self.evaluator.neighbour_mask(each) for each in _EDGE_SETS]
        n = self.evaluator.num_nodes
        for members in edge_sets:
            fitting = [each for each in indices if len(each) == members.sum()]
            fitting = [each for each in fitting if len(each) and 0 <= each.min() <= each.max() < n]
            distinct = {each.tobytes(): each for each in fitting}
            for i, j in permutations(distinct.values(), 2):
                if np.array_equal(self.counts(i, j), members):
                    self.edge_lists.append((i, j))

    def guess_row_nodes(self, shape: tuple[int, ...]) -> Iterator[RowNodes]:
        """Guess from a tensor's shape which nodes its rows belong to, the likeliest guess first.

        An axis is known by its length, since the graphs have sizes that no width of the model has.
        """
        n, firsts = self.evaluator.num_nodes, self.evaluator.first_nodes

        def along(values: Array, *axes: int) -> Array:
            sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
            return values.reshape(sizes)

        def axes_of(size: int) -> list[int]:
            return [axis for axis, each in enumerate(shape) if each == size]

        no_node = along(np.array(NO_NODE))
        nodes = [along(np.arange(n), axis) for axis in axes_of(n)]
        graph_axes = axes_of(len(firsts))[:1] if len(firsts) > 1 else []
        if graph_axes and not nodes and n % len(firsts) == 0:  # As in [graphs, nodes, features].
            each = n // len(firsts)
            starts = along(firsts, *graph_axes)
            nodes = [starts + along(np.arange(each), axis) for axis in axes_of(each)]
        if len(nodes) == 2:
            yield RowNodes(nodes[0], nodes[1], Scope.PER_PAIR)
        if len(nodes) == 1:
            yield RowNodes(nodes[0], no_node, Scope.PER_NODE)
        for i, j in self.edge_lists:
            for axis in axes_of(len(i))[:1]:
                yield RowNodes(along(i, axis), along(j, axis), Scope.PER_PAIR)
        if not nodes and shape[:1] == (len(firsts),):
            yield RowNodes(along(firsts, 0), no_node, Scope.PER_GRAPH)
