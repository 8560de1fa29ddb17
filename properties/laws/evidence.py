"""Tools for the laws that ask whether an input or a weight ever has an effect.

One graph can show an effect, but cannot show that there is none. So such a law runs many *trials*,
each a copy of the model with a graph, and stops at the first that shows one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import groupby, islice
from typing import TypeVar

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import Observation, attempt, is_sound
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.sharing import cannot_batch, fits_one_call
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.reference.graphs.graph import Graph

Found = TypeVar("Found")
_SEEDS_OF_OTHER_WEIGHTS = (101, 102)
#: Larger graphs of the corpus are left out of the trials.
_MOST_NODES = 45
#: So many trials come one at a time. The rest come in groups, which can share a call.
_TRIED_ALONE = 6
_IN_A_GROUP = 12


def once_for_each_model(compute: Callable[[Model], Found]) -> Callable[[Model], Found]:
    """Cache a function of a model. All the copies of that model share the one result."""

    @wraps(compute)
    def remembered(model: Model) -> Found:
        if compute not in model.traits.memo:
            model.traits.memo[compute] = compute(model)
        found: Found = model.traits.memo[compute]
        return found

    return remembered


@once_for_each_model
def _corpus(model: Model) -> Corpus:
    return Corpus(model.spec, seed=0)


def ordinary_graphs(model: Model) -> Iterator[Graph]:
    """The probe, on which the model is known to run, and then a dozen small random graphs."""
    yield model.traits.probe
    yield from _corpus(model).ordinary


def varied_graphs(model: Model) -> Iterator[Graph]:
    """Ordinary graphs, then the user's own and the corner cases, which are made only if needed."""
    yield from ordinary_graphs(model)
    for graph in _corpus(model).varied:
        if graph.num_nodes <= _MOST_NODES and not model.spec.schema.unusual_scale(graph):
            yield graph


def trials(model: Model) -> Iterator[tuple[Model, Graph]]:
    """The model with each varied graph, and then copies with other weights on ordinary graphs.

    Other weights are needed because a zero gate or a dead ReLU can hide an effect.
    """
    for graph in varied_graphs(model):
        yield model, graph
    if model.traits.can_perturb:
        for seed in _SEEDS_OF_OTHER_WEIGHTS:
            other = model.copy(replace(model.setup, perturbation_seed=seed))
            for graph in ordinary_graphs(model):
                yield other, graph


def the_probe(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> list[list[Graph]]:
    """A single case of one graph: the first that is ``given``, or else the probe.

    A law that runs its own trials sets this as ``Law.own_cases``, so that its check is not called
    for each graph of the corpus. The check ignores the graph, which stands in the report for all
    the graphs tried.
    """
    return [[given[0] if given else model.traits.probe]]


def outputs_on_both(model: Model, graph: Graph, changed: Graph) -> tuple[Output, Output] | None:
    """The output on each of the two graphs, or None if a call raises."""
    [before] = attempt(partial(model, [graph]))
    [after] = attempt(partial(model, [changed]))
    if isinstance(before, Exception) or isinstance(after, Exception):
        return None
    return before, after


def differ(model: Model, before: Output, after: Output, at_all: bool = False) -> bool:
    """Whether any output changed by more than rounding. With ``at_all``, any change counts."""
    epsilon = 0.0 if at_all else model.epsilon
    return any(has_changed(before[path].values, after[path].values, epsilon) for path in before)


def has_effect(model: Model, change: Callable[[Graph], Graph], at_all: bool = False) -> bool | None:
    """Whether changing a graph in this way ever shows in an output.

    Gives None if there was nothing to try: the change altered no graph on which the model runs.
    """
    tried = False
    for copy, graphs in _in_groups(model):
        # `repair` restores what the change may have broken, such as the order of sorted edges.
        pairs = [(graph, model.spec.schema.repair(change(graph))) for graph in graphs]
        pairs = [(graph, changed) for graph, changed in pairs if changed != graph]
        if len(pairs) > 1 and _no_effect_together(copy, pairs):
            tried = True
            continue
        for graph, changed in pairs:
            # The copy remembers this call, so `outputs_on_both` does not make it again.
            [before] = attempt(partial(copy, [graph]))
            if isinstance(before, Exception):
                continue
            tried = True
            outputs = outputs_on_both(copy, graph, changed)
            # An error on the changed graph alone is an effect too.
            if outputs is None or differ(copy, *outputs, at_all):
                return True
    return False if tried else None


def _in_groups(model: Model) -> Iterator[tuple[Model, list[Graph]]]:
    """The trials, in groups that can share a call. The first few, which often decide, are alone."""
    waiting = trials(model)
    for copy, graph in islice(waiting, _TRIED_ALONE):
        yield copy, [graph]
    for copy, same_copy in groupby(waiting, key=lambda trial: trial[0]):
        graphs = (graph for _, graph in same_copy)
        while group := list(islice(graphs, _IN_A_GROUP)):
            yield copy, group


def _no_effect_together(model: Model, pairs: Sequence[tuple[Graph, Graph]]) -> bool:
    """Whether one call on all the graphs, and one on all the changed ones, agree to the bit."""
    originals, changed = zip(*pairs, strict=True)
    if cannot_batch(model):
        return False
    if not fits_one_call(model.spec, originals) or not fits_one_call(model.spec, changed):
        return False
    # `attempt` gives each graph its output, or else the call's error. Sound means a finite output.
    before = attempt(partial(model, originals), count=len(pairs))
    after = attempt(partial(model, changed), count=len(pairs))
    return all(
        is_sound(old) and is_sound(new) and not differ(model, old, new, at_all=True)
        for old, new in zip(before, after, strict=True)
    )


def first_name(failure: Failure) -> str:
    """The first weight or input that a failure names, without any columns."""
    assert isinstance(failure.finding, Observation)
    if not failure.finding.names:
        return ""
    name, _, _columns = failure.finding.names[0].partition("[:, ")  # As in "weight[:, 4:8]".
    return name
