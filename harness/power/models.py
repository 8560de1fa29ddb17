"""Measures one model on sets of graphs."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gnncheck.inference.optional import is_passed, optional_roles
from gnncheck.power.features import FeatureAttacher, declared_role
from gnncheck.power.inputs import GraphSet
from gnncheck.power.observer import Observer, Piece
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
_NODES_A_CALL = 320


class ModelRun:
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
        self._refused: list[str] = []
        if labels:
            self._pass_optional_inputs(first)
        self._model, self._seed, self._sets = self._observer.model, seed, sets
        self.name, spec = self._model.binding.name, self._model.spec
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
        self._problems: Counter[str] = Counter()
        self._has_run = False

    def _pass_optional_inputs(self, graph: Graph) -> None:
        """Hand the model each array of the graphs that it has an optional argument for."""
        usual = self._observer.model
        for argument, role in optional_roles(usual.binding.template.model).items():
            declared = declared_role(argument, role, graph)
            if declared is None or is_passed(usual.spec, argument):
                continue
            observer = self._observer.with_input(argument, declared)
            try:
                _ = observer.model
            except InputError:
                self._refused.append(argument)
            else:
                self._observer = observer

    def measure(self, draws: int, runner: Runner) -> list[SetResult]:
        """All sets in one pass, which gives the workers larger shares."""
        if runner.is_parallel:
            _require_portable(self._observer)
        graphs: list[Graph] = []
        within, places = [], []
        for source in self._sets:
            source = replace(source, packed=Collection.of(source.packed))
            within.append(len(graphs) + source.within())
            places.append(len(graphs) + np.arange(len(source.packed)))
            graphs += map(self._features.attach, map(source.graph, range(len(source.packed))))
        observe = partial(self._observe, graphs, runner)
        epsilon = self._model.copy(self._observer.setup).epsilon
        found = separate(observe, np.concatenate(within), draws, epsilon)
        return list(map(SetResult, self._sets, map(found.of, places)))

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
        admitted = np.array([g for g in which if self._model.spec.domain.admits(graphs[g])], int)
        if outside := len(which) - len(admitted):
            self._problems["the graph is outside its declared domain"] += outside
        sizes = np.array([graphs[g].num_nodes for g in admitted], int)
        pieces, places = [], []
        for copy in copies:
            rng = np.random.default_rng([self._seed, draw, copy])
            for number, part in enumerate(_dealt(sizes, rng)):
                pieces.append(Piece(draw, copy, number, [graphs[g] for g in admitted[part]]))
                places += admitted[part].tolist()
        by_piece = map_in_parallel(
            self._observer,
            pieces,
            len(places),
            runner=runner,
            description=f"draw {draw + 1}, {copies.stop} copies",
            job_seconds=MODEL_JOB_SECONDS,
        )
        results = [one for many in by_piece for one in many]
        found = defaultdict(list)
        for place, result in zip(places, results, strict=True):
            found[place].append(result)
        return [self._stacked(found[graph]) if graph in found else None for graph in which.tolist()]

    def _stacked(self, copies: list[Array | str]) -> Array | None:
        problems = [copy for copy in copies if isinstance(copy, str)]
        self._has_run |= not problems or "not finite" in problems[0]
        if not problems and len(set(map(len, copies))) > 1:
            problems = ["relabelling changed the shape of its output"]
        self._problems.update(problems[:1])
        return None if problems else np.array(copies)


def _dealt(sizes: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Shuffled, so that any effect of a graph's place in a call shows as noise."""
    for alike in groups_of(sizes):
        shuffled, step = rng.permutation(alike), max(1, _NODES_A_CALL // sizes[alike[0]])
        yield from (shuffled[start : start + step] for start in range(0, len(alike), step))


def _observer(
    target: Any, options: Mapping[str, Any], seed: int, labels: str | bool, first: Graph
) -> Observer:
    """Where the model does not say how wide its input is, the graphs' own features do."""
    own = first.node.get(labels if isinstance(labels, str) else "x") if labels else None
    if (
        options.get("features") is None
        and own is not None
        and own.size
        and own.dtype.kind in "biuf"
    ):
        observer = Observer(target, {**options, "features": own[0].size}, seed)
        try:
            _ = observer.model
        except InputError:
            pass  # Bound without the width, it can be told what the mismatch is.
        else:
            return observer
    return Observer(target, options, seed)


def _require_portable(observer: Observer) -> None:
    try:
        pickle.dumps(observer)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"the model cannot be sent to workers ({error}): name it as a target, file.py:Name"
        ) from None
