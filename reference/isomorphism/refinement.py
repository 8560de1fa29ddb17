"""Colour refinement: the one loop behind every Weisfeiler-Leman test."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection, Packed
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import combine, number_rows
from gnncheck.reference.isomorphism.colourings import RULES, Rule
from gnncheck.reference.limits import MAX_MEMORY, require_memory


def refine(rule: Rule, graphs: Collection, rounds: int | None) -> Iterator[tuple[Array, Array]]:
    """Refine graphs of one size, until no partition changes or for at most ``rounds`` rounds.

    Yields, for the start and after each round, the colour codes as ``[G, tuples]`` and which
    graphs' partitions that round left unchanged. Codes mean the same in every call.
    """
    if not graphs.num_nodes:
        yield np.empty((len(graphs), 0), np.uint64), np.ones(len(graphs), bool)
        return
    colours, surroundings = rule.start(graphs)
    classes_before: Array | int = 0
    for done in count():
        rows = colours.reshape(len(graphs), -1)
        classes = _count_distinct(rows)
        stable = classes <= classes_before
        yield rows, stable
        if done == rounds or stable.all():
            return
        colours, classes_before = combine(colours, surroundings(colours)), classes


def _count_distinct(rows: Array) -> Array:
    ordered = np.sort(rows, axis=1)
    changes = ordered[:, 1:] != ordered[:, :-1]
    if len(rows) == 1:  # Several times faster.
        return np.array([1 + np.count_nonzero(changes)])
    counts: Array = 1 + np.einsum("gt->g", changes, dtype=np.int64)
    return counts


def require_rounds(rounds: int | None) -> None:
    if rounds is not None and (rounds < 0 or rounds != int(rounds)):
        raise InputError(f"rounds must be a whole number from 0, got {rounds}")


@dataclass(frozen=True, eq=False)
class Refinement:
    """The result of :func:`color_refinement`.

    In each round the colours are numbered from 0 in order of first appearance, with one palette
    for all the graphs.

    Attributes:
        rounds: how many rounds ran, including the last, which may have changed nothing.
        stable: whether the last round left the partition as it was.
    """

    rounds: int
    stable: bool
    _graphs: Collection = field(repr=False)
    _codes: Array = field(repr=False)

    @cached_property
    def colours(self) -> list[Array]:
        """``colours[g][v]`` is the last colour of node v in graph g."""
        return self._by_graph(self._codes)

    @cached_property
    def history(self) -> list[list[Array]]:
        """``history[t][g][v]`` is that colour after t rounds, from the start at t = 0."""
        # Run again on demand, since a long path has as many rounds as nodes.
        steps = refine(RULES["wl"], self._graphs.joined(), self.rounds)
        return [self._by_graph(codes) for codes, _ in steps]

    def after(self, rounds: int) -> list[Array]:
        """Each graph's colours after so many rounds, which may be more than it took to settle."""
        require_rounds(rounds)
        if rounds > self.rounds and not self.stable:
            raise InputError(f"refinement was stopped after {self.rounds} rounds, before {rounds}")
        return self.history[min(rounds, self.rounds)]

    def histograms(self, rounds: int | None = None) -> list[Counter[int]]:
        """How many nodes of each graph have each colour, at the end or after ``rounds``."""
        colours = self.colours if rounds is None else self.after(rounds)
        return [Counter(own.tolist()) for own in colours]

    def _by_graph(self, codes: Array) -> list[Array]:
        return np.split(number_rows(codes.ravel()), self._graphs.node_starts[1:-1])


def color_refinement(
    *graphs: Any, rounds: int | None = None, labels: str | bool = True
) -> Refinement:
    """Give each node a new colour for (its colour, the multiset of its neighbours' colours).

    Starts from the node attribute ``labels`` (by default ``x`` or else ``label``, if any), and
    stops when the partition of all the graphs together is stable, or after ``rounds``. In a
    directed graph, a node's neighbours are those with an edge to it.
    """
    require_rounds(rounds)
    if len(graphs) == 1 and isinstance(graphs[0], list | tuple | Packed):
        packed = Collection.of(graphs[0], labels)
    else:
        packed = Collection.of(graphs, labels)
    for done, (codes, stable) in enumerate(refine(RULES["wl"], packed.joined(), rounds)):
        result = Refinement(done, bool(stable[0]), packed, codes)
    return result


def wl_test(
    g: Any,
    h: Any,
    *,
    test: str = "wl",
    rounds: int | None = None,
    labels: str | bool = True,
    max_memory: float = MAX_MEMORY,
) -> bool:
    """False when refinement tells the graphs apart, which proves that they are not isomorphic.

    ``test`` is ``wl``, ``distance-wl``, ``local-wl2``, ``fwl2`` or ``fwl3``. ``rounds`` and
    ``labels`` are as in :func:`color_refinement`.
    """
    if test not in RULES:
        raise InputError(f"{test!r} is not a colour test: choose from {', '.join(RULES)}")
    require_rounds(rounds)
    rule, pair = RULES[test], Collection.of([g, h], labels)
    n, other_n = pair.sizes.tolist()
    if n != other_n:
        return False
    require_memory(test, n, 2 * rule.bytes_for(n), max_memory)
    return all(mine.sum() == theirs.sum() for (mine, theirs), _ in refine(rule, pair, rounds))
