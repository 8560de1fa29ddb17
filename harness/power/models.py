"""Measures which graphs of some sets one model tells apart.

The model runs on several *copies* of each graph, which differ in their node numbers, and under
several *draws* of its weights. ``separate`` says which of those it needs. This file fetches them,
and keeps count of why a graph gave no output.

A model is *bound* once gnncheck has worked out how to call it. An ``Observer`` binds it when its
``model`` is first read, and runs it on a ``Piece``: some graphs of one size, for one draw and copy.
``labels`` names the node attribute to use as features. True takes the usual one, and False none.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gnncheck.inference.optional import is_passed, optional_roles
from gnncheck.power.features import FeatureAttacher
from gnncheck.power.inputs import GraphSet
from gnncheck.power.observer import Observer, Piece
from gnncheck.power.optional_inputs import input_declaration
from gnncheck.power.report import SetResult
from gnncheck.power.spreading import MODEL_JOB_SECONDS, map_in_parallel
from gnncheck.properties.power.copies import COMPARABLE
from gnncheck.properties.power.separation import separate
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.palette import groups_of
from gnncheck.runner import Runner

#: Small graphs share a call up to this many nodes. More would be slow in a dense model.
_NODES_PER_CALL = 320


class ModelRun:
    """One measurement: a model that is bound and checked, and the sets to run it on."""

    def __init__(
        self,
        target: Any,
        options: Mapping[str, Any],
        seed: int,
        labels: str | bool,
        sets: Sequence[GraphSet],
    ) -> None:
        first = sets[0].graph(0)
        self._observer = _observer(target, options, seed, labels, first)
        self._refused: list[str] = []  # Optional arguments that it would not take.
        if labels:
            self._pass_optional_inputs(first)
        self._model = self._observer.model
        self._seed = seed
        self._sets = sets
        self.name = self._model.binding.name

        spec = self._model.spec
        if spec.node_types:
            raise InputError(f"{self.name} takes typed graphs, which expressivity does not compare")
        if spec.schema.references or spec.schema.sets:
            raise InputError(
                f"{self.name} takes structure beside edges, which the graphs do not have"
            )
        if not any(field.rows in COMPARABLE for field in spec.outputs.values()):
            raise InputError(
                f"{self.name} has no output for the graph, its nodes or its edges "
                f"({spec.describe()})"
            )
        self._features = FeatureAttacher(spec, labels)
        self._problems: Counter[str] = Counter()  # Why graphs gave nothing to compare.
        self._has_run = False  # Whether it has run on some graph without an error.

    def _pass_optional_inputs(self, graph: Graph) -> None:
        """Replace the observer with one that also fills the model's optional arguments.

        Each gets the graphs' array for its role. One that does not bind is noted in ``_refused``.
        """
        usual = self._observer.model
        for argument, role in optional_roles(usual.binding.template.model).items():
            declared = input_declaration(argument, role, graph)
            if declared is None or is_passed(usual.spec, argument):
                continue
            observer = self._observer.with_input(argument, declared)
            if _can_bind(observer):
                self._observer = observer
            else:
                self._refused.append(argument)

    def measure(self, draws: int, runner: Runner) -> list[SetResult]:
        """The result for each set. They run as one list, which gives the workers larger shares."""
        if runner.is_parallel:
            _require_portable(self._observer)
        graphs: list[Graph] = []
        within = []  # For each set, a group id for each graph. Only groupmates are compared.
        places = []  # For each set, where its graphs are in the one list.
        for source in self._sets:
            # A set from a file may still be graph6 text. Decode all of it at once.
            source = replace(source, packed=Collection.of(source.packed))
            start, count = len(graphs), len(source.packed)
            within.append(
                start + source.comparison_groups()
            )  # The offset keeps the sets' ids apart.
            places.append(start + np.arange(count))
            graphs += [self._features.attach(source.graph(index)) for index in range(count)]

        observe = partial(self._observe, graphs, runner)
        epsilon = self._model.copy(self._observer.setup).epsilon
        partition = separate(observe, np.concatenate(within), draws, epsilon)
        return [
            SetResult(source, partition.of(own_places))
            for source, own_places in zip(self._sets, places, strict=True)
        ]

    def notes(self, results: Sequence[SetResult]) -> list[str]:
        """What explains the inconclusive pairs. It is an error if the model ran on no graph."""
        notes = [f"It refused the graphs' {name}, so it ran without." for name in self._refused]
        if self._problems:
            [(problem, _)] = self._problems.most_common(1)
            if not self._has_run:
                raise InputError(f"{self.name} ran on none of the graphs: {problem}")
            unusable = sum(int(result.partition.unusable.sum()) for result in results)
            where = f"On {unusable:,} of the graphs" if unusable else "Under some random weights"
            notes.append(f"{where} it gave nothing to compare, mostly because {problem}.")
        if any(result.partition.unsure.any() for result in results):
            notes.append(
                "A pair is inconclusive when the model's outputs differ on relabelled copies of "
                "one graph by enough to hide a gap. `gnncheck check` shows whether that is a fault."
            )
        return notes

    def _observe(
        self, graphs: Sequence[Graph], runner: Runner, draw: int, copies: range, which: Array
    ) -> list[Array | None]:
        """For each graph at the places ``which``, its outputs as ``[copies, D]``, or None."""
        domain = self._model.spec.domain
        admitted = np.array([place for place in which if domain.admits(graphs[place])], int)
        if outside := len(which) - len(admitted):
            self._problems["the graph is outside its declared domain"] += outside

        sizes = np.array([graphs[place].num_nodes for place in admitted], int)
        pieces = []
        places = []  # Of the graphs in all the pieces, end to end.
        for copy in copies:
            rng = np.random.default_rng([self._seed, draw, copy])
            for number, group in enumerate(_groups_for_calls(sizes, rng)):
                chosen = admitted[group].tolist()
                pieces.append(Piece(draw, copy, number, [graphs[place] for place in chosen]))
                places += chosen

        by_piece = map_in_parallel(
            self._observer,
            pieces,
            len(places),
            runner=runner,
            description=f"draw {draw + 1}, {copies.stop} copies",
            job_seconds=MODEL_JOB_SECONDS,
        )
        by_graph = defaultdict(list)
        for place, output in zip(places, chain.from_iterable(by_piece), strict=True):
            by_graph[place].append(output)
        return [
            self._stacked(by_graph[place]) if place in by_graph else None
            for place in which.tolist()
        ]

    def _stacked(self, copies: list[Array | str]) -> Array | None:
        """The outputs on one graph's copies as one array, or None if they cannot be used.

        A string in place of an output is the reason why there is none. This counts that reason in
        ``_problems``, and sets ``_has_run`` if the model ran.
        """
        problem = next((copy for copy in copies if isinstance(copy, str)), None)
        if problem is None or "not finite" in problem:
            self._has_run = True
        if problem is None and len(set(map(len, copies))) > 1:
            problem = "relabelling changed the shape of its output"
        if problem is not None:
            self._problems[problem] += 1
            return None
        return np.array(copies)


def _groups_for_calls(sizes: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Groups of graphs of one size, each small enough for one call.

    They are shuffled, so that any effect of a graph's place in a call shows as noise.
    """
    for same_size in groups_of(sizes):
        shuffled = rng.permutation(same_size)
        per_call = max(1, _NODES_PER_CALL // sizes[same_size[0]])
        for start in range(0, len(shuffled), per_call):
            yield shuffled[start : start + per_call]


def _observer(
    target: Any, options: Mapping[str, Any], seed: int, labels: str | bool, first: Graph
) -> Observer:
    """An observer of the model, told the width of the graphs' features if the model takes it."""
    width = _feature_width(first, labels)
    if width is not None and options.get("features") is None:
        observer = Observer(target, {**options, "features": width}, seed)
        if _can_bind(observer):
            return observer
    # If the width did not fit, binding without it lets a later error say what the mismatch is.
    return Observer(target, options, seed)


def _feature_width(graph: Graph, labels: str | bool) -> int | None:
    """How many numbers each node has as its own features, if it has any."""
    if not labels:
        return None
    values = graph.node.get(labels if isinstance(labels, str) else "x")
    if values is None or values.size == 0 or values.dtype.kind not in "biuf":
        return None
    return int(values[0].size)


def _can_bind(observer: Observer) -> bool:
    try:
        _ = observer.model
    except InputError:
        return False
    return True


def _require_portable(observer: Observer) -> None:
    try:
        pickle.dumps(observer)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"the model cannot be sent to workers ({error}): name it as a target, file.py:Name"
        ) from None
