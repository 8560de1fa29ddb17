"""The largest graphs that a model can afford: generated ones, and the user's own whole.

Sizes climb by doubling, and stop by counted work. So a seed still fixes the report.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cost import Cost, forecast
from gnncheck.properties.engine.model import Model
from gnncheck.reference.graphs.graph import Graph

#: The rest of the corpus has graphs of up to this many nodes.
COVERED = 141
#: Past the usual limits of 2,048 nodes, 8,192 edges and degree 256.
_USUAL_NODES, _USUAL_DEGREE = 2160, 269
#: The work allowed for one call on a generated graph: this much, or so many ordinary calls.
_LEAST_WORK, _ORDINARY_CALLS = 1e7, 30
#: How many times more it may take to pass an integer that the model holds.
_FOR_THRESHOLDS = 10
#: The work allowed for a call on one of the user's graphs, and the numbers that any may write.
_OWN_WORK, _MOST_NUMBERS = 6e8, 2e8


class _Climb(NamedTuple):
    """The last graph that ran, and the next one if it raised. ``stop`` says why it ended early."""

    graph: Graph | None
    cost: Cost
    refused: Graph | None = None
    stop: str = ""


class Chosen(NamedTuple):
    """Which of the user's graphs are run.

    Attributes:
        largest: for every law.
        others: more of the user's graphs, for the laws that need one call on each.
        left_out: lines for the report.
        refused: the generated graph on which the model raised, if the domain leaves its size open.
    """

    largest: list[Graph]
    others: list[Graph]
    left_out: list[str]
    refused: Graph | None = None


class Sizes:
    """Chooses the large graphs of one check. All its laws share them."""

    def __init__(self, model: Model, corpus: Corpus) -> None:
        self._model, self._corpus = model, corpus
        self._domain = model.spec.domain
        #: Lines for the report, once a law has come as far as the large graphs.
        self.left_out: list[str] = []

    @cached_property
    def chosen(self) -> Chosen:
        generated, own = self._generated(), self._own()
        self.left_out = own.left_out + generated.left_out
        return Chosen(own.largest + generated.largest, own.others, self.left_out, generated.refused)

    @cached_property
    def _ordinary(self) -> tuple[int, Cost]:
        probe = self._model.traits.probe
        return probe.num_nodes, self._model.cost(probe, _OWN_WORK)

    def _generated(self) -> Chosen:
        domain, thresholds = self._domain, self._model.traits.thresholds
        passing = sorted(number + number // 16 for number in thresholds if number >= COVERED)
        top = min(max([_USUAL_NODES, *passing]), domain.max_nodes or 10**9)
        if top <= max(COVERED, domain.min_nodes):
            return Chosen([], [], [])
        # An integer may limit the nodes, the edges or a degree. One graph with a hub passes all.
        reach = max(passing, default=0)
        usual = max(_LEAST_WORK, _ORDINARY_CALLS * self._ordinary[1].work)
        sizes = {*_halvings(max(top, _USUAL_NODES)), *passing[-3:], top}
        climb = self._climb(
            sorted(size for size in sizes if domain.min_nodes <= size <= top),
            lambda size: self._corpus.large(size, max(_USUAL_DEGREE, reach)),
            lambda size: min(usual * (_FOR_THRESHOLDS if size <= reach else 1), _OWN_WORK),
        )
        graphs = [] if climb.graph is None or climb.graph.num_nodes < COVERED else [climb.graph]
        # An error on a large graph may be a deliberate limit. But a domain is a promise.
        if climb.refused is not None and domain.max_nodes is not None:
            return Chosen([*graphs, climb.refused], [], [])
        if not climb.stop:
            return Chosen(graphs, [], [])
        nodes = max((graph.num_nodes for graph in graphs or self._corpus.varied), default=0)
        line = f"generated graphs of over {nodes:,} nodes: {climb.stop}"
        return Chosen(graphs, [], [line], climb.refused)

    def _own(self) -> Chosen:
        waiting = self._corpus.unsampled
        if not waiting:
            return Chosen([], [], [])
        measures: list[Callable[[Graph], int]] = [
            lambda graph: graph.num_nodes,
            lambda graph: graph.num_edges,
            lambda graph: int(graph.degrees().max()),
        ]
        largest, work, fitting = [], 0.0, waiting
        for extreme in dict.fromkeys(max(waiting, key=measure) for measure in measures):
            climb = self._climb(
                _halvings(extreme.num_nodes),
                lambda size, whole=extreme: self._corpus.part_of(whole, size),  # type: ignore[misc]
                lambda size: _OWN_WORK,
                must_run=False,
            )
            nodes = 0 if climb.graph is None else climb.graph.num_nodes
            if climb.graph is not None:
                largest.append(climb.graph)
                work = max(work, climb.cost.work)
            if climb.stop:
                fitting = [graph for graph in fitting if graph.num_nodes <= nodes]
            else:
                fitting = [graph for graph in fitting if graph is not extreme]
                waiting = [graph for graph in waiting if graph is not extreme]
        others = fitting[: int(_OWN_WORK // max(work, 1))]
        tried = set(map(id, others))
        missed = [graph.num_nodes for graph in waiting if id(graph) not in tried]
        lines = []
        if missed:
            lines.append(
                f"{len(missed):,} of your graphs whole, with up to {max(missed):,} nodes: "
                "that would take too much work"
            )
        inputs = (self._corpus.part_of(graph, graph.num_nodes) for graph in others)
        return Chosen(largest, [graph for graph in inputs if graph is not None], lines)

    def _climb(
        self,
        sizes: Iterable[int],
        make: Callable[[int], Graph | None],
        allowed: Callable[[int], float],
        must_run: bool = True,
    ) -> _Climb:
        measured = [self._ordinary] * 2
        best = _Climb(None, Cost())
        too_much, was_made = "that would take too much work", True
        for size in sizes:
            if not _is_within(forecast(measured[-2], measured[-1], size), allowed(size)):
                return best._replace(stop=too_much if was_made else "none could be made")
            graph = make(size)
            was_made = graph is not None
            if graph is None:
                continue
            cost = self._model.cost(graph, allowed(size))
            if not cost.error and not _is_within(cost, allowed(size)):
                return best._replace(stop=too_much)
            if cost.error and must_run:
                return best._replace(refused=graph, stop=f"on {graph.num_nodes:,}, {cost.error}")
            best = _Climb(graph, cost)
            # Growth can be told only from sizes that are well apart.
            if 2 * graph.num_nodes >= 3 * measured[-1][0] and not cost.error:
                measured.append((graph.num_nodes, cost))
        return best


def _is_within(cost: Cost, work: float) -> bool:
    return cost.work <= work and cost.numbers <= _MOST_NUMBERS


def _halvings(size: int) -> list[int]:
    """The size, and its halves down to one that the rest of the corpus covers. Smallest first."""
    sizes = [size]
    while sizes[-1] > COVERED:
        sizes.append((sizes[-1] + 1) // 2)
    return sizes[::-1]
