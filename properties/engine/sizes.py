"""Chooses the largest graphs that a model can afford: generated ones, and the user's own whole.

Some faults show only past a certain size. To find how far we can go, a *climb* runs the model on
graphs that double in size, and stops before a call would take too much work. Work is counted and
not timed, so a seed still fixes the report.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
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
_OWN_WORK = 6e8
_MOST_NUMBERS = 2e8


class _Climb(NamedTuple):
    """The last graph that ran, and the next one if it raised. ``stop`` says why it ended early."""

    graph: Graph | None
    cost: Cost
    refused: Graph | None = None
    stop: str = ""


class Chosen(NamedTuple):
    """The large graphs of one check.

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
        """One generated graph, as large as can be afforded."""
        domain = self._domain
        thresholds = [number for number in self._model.traits.thresholds if number >= COVERED]
        just_past_thresholds = sorted(number + number // 16 for number in thresholds)
        past_all = max(just_past_thresholds, default=0)
        top = max(_USUAL_NODES, past_all)
        if domain.max_nodes:
            top = min(top, domain.max_nodes)
        if top <= max(COVERED, domain.min_nodes):
            return Chosen([], [], [])

        _, ordinary_cost = self._ordinary
        usual_work = max(_LEAST_WORK, _ORDINARY_CALLS * ordinary_cost.work)

        def allowed_work(size: int) -> float:
            factor = _FOR_THRESHOLDS if size <= past_all else 1
            return min(factor * usual_work, _OWN_WORK)

        def make(size: int) -> Graph | None:
            # An integer may limit the nodes, the edges or a degree. A graph with a hub passes all.
            return self._corpus.large(size, max(_USUAL_DEGREE, past_all))

        sizes = {*_halvings(max(top, _USUAL_NODES)), *just_past_thresholds[-3:], top}
        in_domain = sorted(size for size in sizes if domain.min_nodes <= size <= top)
        climb = self._climb(in_domain, make, allowed_work)

        graphs = []
        if climb.graph is not None and climb.graph.num_nodes >= COVERED:
            graphs.append(climb.graph)
        # An error on a large graph may be a deliberate limit. But a domain is a promise.
        if climb.refused is not None and domain.max_nodes is not None:
            return Chosen([*graphs, climb.refused], [], [])
        if not climb.stop:
            return Chosen(graphs, [], [])
        nodes = max((graph.num_nodes for graph in graphs or self._corpus.varied), default=0)
        line = f"generated graphs of over {nodes:,} nodes: {climb.stop}"
        return Chosen(graphs, [], [line], climb.refused)

    def _own(self) -> Chosen:
        """Of the user's graphs that the corpus lacks: the extreme ones, and then what else fits."""
        untried = self._corpus.unsampled
        if not untried:
            return Chosen([], [], [])
        largest = []
        work = 0.0
        fitting = untried  # Those that are no larger than what was afforded.
        for extreme in _extremes(untried):
            climb = self._climb(
                _halvings(extreme.num_nodes),
                partial(self._corpus.part_of, extreme),
                lambda size: _OWN_WORK,
                stops_at_error=False,
            )
            nodes = 0 if climb.graph is None else climb.graph.num_nodes
            if climb.graph is not None:
                largest.append(climb.graph)
                work = max(work, climb.cost.work)
            if climb.stop:
                fitting = [graph for graph in fitting if graph.num_nodes <= nodes]
            else:
                fitting = [graph for graph in fitting if graph is not extreme]
                untried = [graph for graph in untried if graph is not extreme]

        # The others together get the work that is allowed for one call.
        others = fitting[: int(_OWN_WORK // max(work, 1))]
        tried = set(map(id, others))
        missed = [graph.num_nodes for graph in untried if id(graph) not in tried]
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
        stops_at_error: bool = True,
    ) -> _Climb:
        """Run the graph that ``make`` gives for each size, while the work is ``allowed``."""
        measured = [self._ordinary] * 2
        best = _Climb(None, Cost())
        too_much = "that would take too much work"
        was_made = True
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
            if cost.error and stops_at_error:
                return best._replace(refused=graph, stop=f"on {graph.num_nodes:,}, {cost.error}")
            best = _Climb(graph, cost)
            # Growth can be told only from sizes that are well apart.
            if 2 * graph.num_nodes >= 3 * measured[-1][0] and not cost.error:
                measured.append((graph.num_nodes, cost))
        return best


def _extremes(graphs: list[Graph]) -> list[Graph]:
    """The graphs with the most nodes, the most edges and the highest degree, each only once."""
    most_nodes = max(graphs, key=lambda graph: graph.num_nodes)
    most_edges = max(graphs, key=lambda graph: graph.num_edges)
    highest_degree = max(graphs, key=lambda graph: int(graph.degrees().max()))
    return list(dict.fromkeys([most_nodes, most_edges, highest_degree]))


def _is_within(cost: Cost, work: float) -> bool:
    return cost.work <= work and cost.numbers <= _MOST_NUMBERS


def _halvings(size: int) -> list[int]:
    """The size, and its halves down to one that the rest of the corpus covers. Smallest first."""
    sizes = [size]
    while sizes[-1] > COVERED:
        sizes.append((sizes[-1] + 1) // 2)
    return sizes[::-1]
