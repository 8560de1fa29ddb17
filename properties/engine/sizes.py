"""Chooses the large graphs of a check: one generated graph, and the user's own graphs uncut.

Some faults show only past a certain size, but a large graph may cost too much. So a *climb* runs
the model on graphs that double in size, and stops before a call would take too much work. *Work*
is a weighted sum of three counts: a call's ``steps``, the ``numbers`` that it writes, and its
multiplications or ``products``. It is counted and not timed, so a seed still fixes the report.

A *threshold* is an integer in the model's code or attributes, such as ``chunk_size = 5000``. The
model may behave differently beyond it, so the generated graph tries to be larger than all of them.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import NamedTuple

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.measurements import Cost
from gnncheck.properties.engine.model import Model
from gnncheck.reference.graphs.graph import Graph

#: The size of the largest generated graph in the corpus, which is a hub with 140 neighbours.
MOST_CORPUS_NODES = 141
#: The size to aim for if the model has no larger threshold. Limits are often powers of two, and
#: the climb to this size (135, 270, 540, 1080, 2160) lands just past each of them up to 2,048.
#: The last graph also has over 8,192 edges.
_DEFAULT_NODES = 2160
#: The degree of the generated graph's hub: too large for a byte, yet it fits in 270 nodes.
_DEFAULT_HUB_DEGREE = 269
#: Only this many of the largest thresholds get a step of their own in the climb.
_THRESHOLD_STEPS = 3

#: A call on a generated graph may take the larger of two amounts of work: a fixed amount, and that
#: of a number of calls on an ordinary small graph.
_LEAST_ALLOWED_WORK = 1e7
_ALLOWED_ORDINARY_CALLS = 30
#: A call may take this many times more work if its graph is needed to get past a threshold.
_WORK_FACTOR_FOR_THRESHOLDS = 10
#: No call may take more work than this. A call on one of the user's graphs may take all of it.
_MOST_WORK = 6e8
#: No call may write more numbers than this, which bounds its memory.
_MOST_NUMBERS = 2e8
#: A forecast assumes that no count grows faster than this power of the number of nodes.
_STEEPEST_GROWTH = 4

_TOO_MUCH_WORK = "that would take too much work"


class _Measured(NamedTuple):
    """What a call cost on a graph with this many nodes."""

    nodes: int
    cost: Cost


class _Climb(NamedTuple):
    """How far a climb got.

    Attributes:
        graph, cost: the largest graph that the model could afford, if any, and its cost.
        refused: the next graph, if the climb ended because the model raised on it.
        stop_reason: why the climb ended early. It is empty if the climb tried every size.
    """

    graph: Graph | None
    cost: Cost
    refused: Graph | None = None
    stop_reason: str = ""


class Chosen(NamedTuple):
    """The large graphs of one check.

    Attributes:
        largest: the graphs that every law gets.
        others: more of the user's graphs, for the cheap laws that need only one call on each.
        left_out: lines for the report, about the sizes that were not tried.
        refused: a generated graph on which the model raised. It is set only if the domain has no
            ``max_nodes``, so that the error may be a deliberate limit.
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
        #: ``chosen.left_out``, or empty if no law has asked for the large graphs. The report reads
        #: this copy, since reading ``chosen`` would start the climbs.
        self.left_out: list[str] = []

    @cached_property
    def chosen(self) -> Chosen:
        is_made_for_one_graph = self._model.spec.schema.variations is not None
        if is_made_for_one_graph:
            return Chosen([], [], [])
        if self._corpus.profile == "quick":
            self.left_out = ["large graphs, which the quick profile leaves out"]
            return Chosen([], [], self.left_out)
        generated, own = self._generated(), self._own()
        self.left_out = own.left_out + generated.left_out
        return Chosen(own.largest + generated.largest, own.others, self.left_out, generated.refused)

    @cached_property
    def _ordinary(self) -> _Measured:
        """The cost of a call on an ordinary small graph."""
        probe = self._model.traits.probe
        return _Measured(probe.num_nodes, self._model.cost(probe, _MOST_WORK))

    def _generated(self) -> Chosen:
        """One generated graph, as large as the domain allows and the model can afford."""
        domain = self._domain
        past_thresholds = _sizes_just_past(self._model.traits.thresholds)
        past_every_threshold = max(past_thresholds, default=0)
        goal = max(_DEFAULT_NODES, past_every_threshold)
        if domain.max_nodes:
            goal = min(goal, domain.max_nodes)
        if goal <= max(MOST_CORPUS_NODES, domain.min_nodes):
            return Chosen([], [], [])

        usual_work = max(_LEAST_ALLOWED_WORK, _ALLOWED_ORDINARY_CALLS * self._ordinary.cost.work)

        def allowed_work(size: int) -> float:
            factor = _WORK_FACTOR_FOR_THRESHOLDS if size <= past_every_threshold else 1
            return min(factor * usual_work, _MOST_WORK)

        def make_graph(size: int) -> Graph | None:
            # A threshold may count nodes, edges or neighbours. With a hub of that degree, one
            # graph exceeds it in all three.
            return self._corpus.large(size, max(_DEFAULT_HUB_DEGREE, past_every_threshold))

        doubling_sizes = _doubling_up_to(max(goal, _DEFAULT_NODES))
        sizes = {*doubling_sizes, *past_thresholds[-_THRESHOLD_STEPS:], goal}
        sizes_in_domain = sorted(size for size in sizes if domain.min_nodes <= size <= goal)
        climb = self._climb(sizes_in_domain, make_graph, allowed_work)

        graphs = []
        if climb.graph is not None and climb.graph.num_nodes >= MOST_CORPUS_NODES:
            graphs.append(climb.graph)
        if climb.refused is not None and domain.max_nodes is not None:
            # The user said that the model takes graphs of this size, so the error is a fault and
            # not a deliberate limit. The laws get the graph, and will report the error.
            return Chosen([*graphs, climb.refused], [], [])
        if not climb.stop_reason:
            return Chosen(graphs, [], [])
        largest_tried = graphs or self._corpus.varied
        nodes = max((graph.num_nodes for graph in largest_tried), default=0)
        line = f"generated graphs of over {nodes:,} nodes: {climb.stop_reason}"
        return Chosen(graphs, [], [line], climb.refused)

    def _own(self) -> Chosen:
        """The user's graphs that the corpus lacks, or has only pieces of.

        The extreme graphs come first, each whole or as its largest affordable piece. What they
        cost then decides how many of the other graphs can be run.
        """
        unsampled = self._corpus.unsampled
        if not unsampled:
            return Chosen([], [], [])

        largest = []
        most_work = 0.0
        run_whole: set[int] = set()  # The ids of the user's graphs that get a call uncut.
        affordable_nodes = math.inf
        for extreme in _extremes(unsampled):
            climb = self._climb(
                _doubling_up_to(extreme.num_nodes),
                make_graph=partial(self._corpus.part_of, extreme),
                allowed_work=lambda size: _MOST_WORK,
                stops_at_error=False,  # An error on the user's own graph is for the laws to report.
            )
            nodes_reached = 0
            if climb.graph is not None:
                nodes_reached = climb.graph.num_nodes
                largest.append(climb.graph)
                most_work = max(most_work, climb.cost.work)
            if climb.stop_reason:
                affordable_nodes = min(affordable_nodes, nodes_reached)
            else:
                run_whole.add(id(extreme))

        # The other graphs share the work of one call. Each is assumed to cost as much as the
        # costliest extreme graph.
        remaining = [graph for graph in unsampled if id(graph) not in run_whole]
        affordable = [graph for graph in remaining if graph.num_nodes <= affordable_nodes]
        others = affordable[: int(_MOST_WORK // max(most_work, 1))]
        run_whole.update(id(graph) for graph in others)

        left_out = _lines_about([graph for graph in remaining if id(graph) not in run_whole])
        inputs = (self._corpus.part_of(graph, graph.num_nodes) for graph in others)
        return Chosen(largest, [graph for graph in inputs if graph is not None], left_out)

    def _climb(
        self,
        sizes: Iterable[int],
        make_graph: Callable[[int], Graph | None],
        allowed_work: Callable[[int], float],
        stops_at_error: bool = True,
    ) -> _Climb:
        """Run the model on a graph of each size in turn, until one takes too much work.

        ``make_graph`` gives None for a size at which it has no valid input. That size is skipped.
        """
        # The two measurements from which the next cost is forecast.
        earlier = latest = self._ordinary
        best = _Climb(None, Cost())
        skipped_last_size = False
        for size in sizes:
            work_limit = allowed_work(size)
            if not _is_affordable(_forecast(earlier, latest, size), work_limit):
                # If the size before had no graph, that is the real reason why we got no further.
                reason = "none could be made" if skipped_last_size else _TOO_MUCH_WORK
                return best._replace(stop_reason=reason)
            graph = make_graph(size)
            skipped_last_size = graph is None
            if graph is None:
                continue

            cost = self._model.cost(graph, work_limit)
            if not cost.error and not _is_affordable(cost, work_limit):
                return best._replace(stop_reason=_TOO_MUCH_WORK)
            if cost.error and stops_at_error:
                reason = f"on {graph.num_nodes:,}, {cost.error}"
                return best._replace(refused=graph, stop_reason=reason)
            best = _Climb(graph, cost)

            # A rate of growth can be estimated only from sizes that are well apart.
            is_well_apart = graph.num_nodes >= 1.5 * latest.nodes
            if is_well_apart and not cost.error:
                earlier, latest = latest, _Measured(graph.num_nodes, cost)
        return best


def _sizes_just_past(thresholds: Iterable[int]) -> list[int]:
    """A size one sixteenth above each threshold that the corpus does not exceed, smallest first."""
    beyond_corpus = [number for number in thresholds if number >= MOST_CORPUS_NODES]
    return sorted(number + number // 16 for number in beyond_corpus)


def _doubling_up_to(size: int) -> list[int]:
    """Sizes that start within those of the corpus and double: [125, 250, 500] for 500."""
    sizes = [size]
    while sizes[-1] > MOST_CORPUS_NODES:
        sizes.append((sizes[-1] + 1) // 2)
    return sizes[::-1]


def _extremes(graphs: list[Graph]) -> list[Graph]:
    """The graphs with the most nodes, the most edges and the highest degree, each only once."""
    most_nodes = max(graphs, key=lambda graph: graph.num_nodes)
    most_edges = max(graphs, key=lambda graph: graph.num_edges)
    highest_degree = max(graphs, key=lambda graph: int(graph.degrees().max()))
    return list(dict.fromkeys([most_nodes, most_edges, highest_degree]))


def _lines_about(never_run_whole: list[Graph]) -> list[str]:
    """The report's line about those of the user's graphs that cost too much, if there are any."""
    if not never_run_whole:
        return []
    count = len(never_run_whole)
    nodes = max(graph.num_nodes for graph in never_run_whole)
    return [f"{count:,} of your graphs whole, with up to {nodes:,} nodes: {_TOO_MUCH_WORK}"]


def _is_affordable(cost: Cost, work_limit: float) -> bool:
    return cost.work <= work_limit and cost.numbers <= _MOST_NUMBERS


def _forecast(earlier: _Measured, latest: _Measured, nodes: int) -> Cost:
    """The cost on a graph of this many nodes, if each count grows as a power of the size.

    Each power is fitted to the two measurements. The number of steps may stay constant, while the
    other counts are taken to grow at least linearly.
    """

    def extrapolated(earlier_count: float, latest_count: float, least_power: float) -> float:
        power = least_power
        if earlier_count and latest_count and latest.nodes > earlier.nodes:
            fitted = math.log(latest_count / earlier_count, latest.nodes / earlier.nodes)
            power = min(max(fitted, least_power), _STEEPEST_GROWTH)
        return float(latest_count * (nodes / latest.nodes) ** power)

    return Cost(
        steps=extrapolated(earlier.cost.steps, latest.cost.steps, least_power=0),
        numbers=extrapolated(earlier.cost.numbers, latest.cost.numbers, least_power=1),
        products=extrapolated(earlier.cost.products, latest.cost.products, least_power=1),
    )
