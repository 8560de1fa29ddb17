"""For laws that ask whether something ever has an effect, which no single graph can deny."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import groupby, islice
from typing import TypeVar

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import cannot_batch, fits_one_call
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import Observation, attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.reference.graphs.graph import Graph

Found = TypeVar("Found")
_OTHER_WEIGHTS = (101, 102)
_LARGEST = 45
_TRIED_ALONE, _IN_A_GROUP = 6, 12


def once_for_each_model(survey: Callable[[Model], Found]) -> Callable[[Model], Found]:
    """For what does not depend on the case, and so is the same for all copies of a model."""

    @wraps(survey)
    def remembered(model: Model) -> Found:
        if survey not in model.traits.memo:
            model.traits.memo[survey] = survey(model)
        found: Found = model.traits.memo[survey]
        return found

    return remembered


@once_for_each_model
def _corpus(model: Model) -> Corpus:
    return Corpus(model.spec, seed=0)


def ordinary_graphs(model: Model) -> Iterator[Graph]:
    yield model.traits.probe
    yield from _corpus(model).ordinary


def varied_graphs(model: Model) -> Iterator[Graph]:
    """Ordinary graphs, then the user's own and the corners. They are made only when reached."""
    yield from ordinary_graphs(model)
    for graph in _corpus(model).varied:
        if graph.num_nodes <= _LARGEST and not model.spec.schema.unusual_scale(graph):
            yield graph


def trials(model: Model) -> Iterator[tuple[Model, Graph]]:
    """Varied graphs, then other weights, since a zero gate or a dead ReLU can hide an effect."""
    for graph in varied_graphs(model):
        yield model, graph
    if model.traits.can_perturb:
        for seed in _OTHER_WEIGHTS:
            other = model.copy(replace(model.setup, perturbation_seed=seed))
            for graph in ordinary_graphs(model):
                yield other, graph


def the_probe(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> list[list[Graph]]:
    """The one case of such a law. It only stands for the graphs that were tried."""
    return [[given[0] if given else model.traits.probe]]


def answers(model: Model, graph: Graph, changed: Graph) -> tuple[Output, Output] | None:
    """Both outputs, or None if a call raises."""
    [before], [after] = (attempt(partial(model, [each])) for each in (graph, changed))
    if isinstance(before, Exception) or isinstance(after, Exception):
        return None
    return before, after


def differ(model: Model, before: Output, after: Output, at_all: bool = False) -> bool:
    """Whether any output changed by more than its last few digits, or ``at_all``."""
    epsilon = 0.0 if at_all else model.epsilon
    return any(has_changed(before[path].values, after[path].values, epsilon) for path in before)


def has_effect(model: Model, change: Callable[[Graph], Graph], at_all: bool = False) -> bool | None:
    """Whether the change ever shows in an output. None if it never made another graph."""
    tried = False
    for copy, graphs in _in_groups(model):
        pairs = [(graph, model.spec.schema.repair(change(graph))) for graph in graphs]
        pairs = [(graph, changed) for graph, changed in pairs if changed != graph]
        if len(pairs) > 1 and _no_effect_together(copy, pairs):
            tried = True
            continue
        for graph, changed in pairs:
            if isinstance(attempt(partial(copy, [graph]))[0], Exception):
                continue
            tried, both = True, answers(copy, graph, changed)
            if both is None or differ(copy, *both, at_all):
                return True
    return False if tried else None


def _in_groups(model: Model) -> Iterator[tuple[Model, list[Graph]]]:
    """The trials. Most effects show at once, so the first few come one at a time."""
    waiting = trials(model)
    yield from ((copy, [graph]) for copy, graph in islice(waiting, _TRIED_ALONE))
    for copy, same_copy in groupby(waiting, key=lambda trial: trial[0]):
        graphs = (graph for _, graph in same_copy)
        while group := list(islice(graphs, _IN_A_GROUP)):
            yield copy, group


def _no_effect_together(model: Model, pairs: Sequence[tuple[Graph, Graph]]) -> bool:
    """Whether one call on all the graphs, and one on all the changed ones, agree to the bit."""
    sides = list(zip(*pairs, strict=True))
    if cannot_batch(model) or not all(fits_one_call(model.spec, side) for side in sides):
        return False
    before, after = (attempt(partial(model, side), len(side)) for side in sides)
    return all(
        is_sound(old) and is_sound(new) and not differ(model, old, new, at_all=True)
        for old, new in zip(before, after, strict=True)
    )


def first_name(failure: Failure) -> str:
    """The first weight or input that a failure names, without any columns."""
    assert isinstance(failure.finding, Observation)
    return next(iter(failure.finding.names), "").partition("[:, ")[0]
