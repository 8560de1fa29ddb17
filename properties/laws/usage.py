"""Advice about weights and inputs that do nothing, and weights that a reset leaves.

A weight, an input or a block of its columns is *idle* if it changed no output on any graph that was
tried. Weights are watched through their gradients, and inputs by drawing them again.

``trials(model)`` gives the pairs of a model and a graph to try: varied graphs under the given
weights, and then ordinary graphs under other weights. A ``Feature`` is one input array, which
``of`` reads from a graph and ``put`` replaces. A *run* is a stretch of consecutive columns.

``model.gradients`` gives an input's gradient in full. Of a weight's gradient it gives only the
largest absolute value in each column, or in the whole weight if that is no matrix.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby
from math import prod
from typing import NamedTuple

import numpy as np

from gnncheck.generators.features import Feature
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.assertions import InputMatters, ResetReplaces, WeightMatters
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, Finding, Observation, attempt
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import (
    Verdict,
    half_the_digits,
    magnitude,
    rounding_of_gradients,
)
from gnncheck.properties.laws.evidence import (
    first_name,
    has_effect,
    once_for_each_model,
    the_probe,
    trials,
)
from gnncheck.properties.laws.robustness import needs_gradients, needs_weights
from gnncheck.reference.errors import listing
from gnncheck.reference.graphs.graph import Array, Graph

#: The columns of an input are tried in this many blocks. A stretch of idle columns in a weight is
#: reported only if it is at least as wide as one such block.
_BLOCKS = 8
#: At most this many columns of an input are also tried one at a time.
_MOST_SINGLE_COLUMNS = 2 * _BLOCKS
#: Fewer columns of a weight than this may be idle by chance, behind dead ReLUs.
_LEAST_COLUMNS = 3
#: Idle columns that form no long stretch are *lone*. A weight's lone columns are reported if it has
#: at most this many. More of them probably stand for input values that no graph had.
_LONE_COLUMNS = 2
#: A lone column must be idle under the weights of these seeds too, which ``trials`` does not use.
_FURTHER_SEEDS = range(103, 113)
#: The highest category that is tried beyond those of the examples. There are 118 elements.
_MOST_CATEGORIES = 128


def _runs(idle: Array) -> Iterator[range]:
    """The stretches of consecutive columns that are idle."""
    for is_idle, places in groupby(range(len(idle)), key=lambda place: idle[place]):
        if is_idle:
            run = list(places)
            yield range(run[0], run[-1] + 1)


def _columns(name: str, run: range) -> str:
    return f"{name}[:, {run.start}:{run.stop}]" if len(run) > 1 else f"{name}[:, {run.start}]"


def _idle_parts(name: str, idle: Array) -> list[str]:
    """The name if the whole weight is idle, or else its long stretches of idle columns."""
    if idle.all():
        return [name]
    least = max(_LEAST_COLUMNS, len(idle) // _BLOCKS)
    return [_columns(name, run) for run in _runs(idle) if len(run) >= least]


def _trials_with_unseen_values(model: Model) -> Iterator[tuple[Model, Graph]]:
    """The probe, with values that the user's examples happen to lack.

    A batch of common atoms leaves most columns of a one-hot code empty, and they are not dead.
    """
    if not model.spec.examples:
        return
    probe = model.traits.probe
    for feature in _inputs(model):
        values = feature.of(probe)
        if prod(feature.shape) > 1:
            is_empty = ~values.reshape(-1, *feature.shape).any(axis=0)
            if is_empty.any():
                yield model, feature.put(probe, np.where(is_empty, 1, values))
        elif not feature.source.continuous:  # The model may make the one-hot code itself.
            for category in range(_MOST_CATEGORIES):
                graph = feature.put(probe, np.full_like(values, category))
                if not isinstance(attempt(partial(model, [graph]))[0], Exception):
                    yield model, graph
                elif category > values.max(initial=0):
                    # An error above the probe's highest category means that the model's embedding
                    # has no more rows. A lower category that raises may just be missing.
                    break


def _trials_with_further_weights(model: Model) -> Iterator[tuple[Model, Graph]]:
    """The probe, under weights that ``trials`` has not used."""
    for seed in _FURTHER_SEEDS:
        yield model.copy(replace(model.setup, perturbation_seed=seed)), model.traits.probe


def _lone_columns(model: Model, idle: Mapping[str, Array]) -> list[str]:
    """Each weight's one or two columns that get no gradient even with no ReLU in the way.

    ``idle`` has, for each weight, a flag for each column that has had no gradient so far.
    """
    idle = {name: flags for name, flags in idle.items() if flags.any() and not flags.all()}
    tried = False
    for copy, graph in chain(trials(model), _trials_with_further_weights(model)):
        if not idle:
            return []
        try:
            gradients = copy.gradients_past_rectifiers([graph])
        except (ModelError, OutsideDomain):
            continue
        tried = True
        idle = _still_zero(idle, gradients)
    for copy, graph in _trials_with_unseen_values(model):
        if not tried or not idle:
            return []
        with suppress(ModelError, OutsideDomain):
            idle = _still_zero(idle, copy.gradients_past_rectifiers([graph]))
    if not tried:  # With no backward pass, the flags show nothing.
        return []
    lone = {name: flags for name, flags in idle.items() if flags.sum() <= _LONE_COLUMNS}
    return [_columns(name, run) for name, flags in lone.items() for run in _runs(flags)]


def _still_zero(idle: Mapping[str, Array], gradients: Mapping[str, Array]) -> dict[str, Array]:
    """The flags that these gradients leave set. A weight with none left is dropped."""
    left = {name: flags & (gradients.get(name, 0) == 0) for name, flags in idle.items()}
    return {name: flags for name, flags in left.items() if flags.any()}


@once_for_each_model
def _idle_weights(model: Model) -> list[str] | None:
    """The weights that are idle in every form of the call, or None if no backward pass ran.

    A *form* is another way to call the model, such as with an optional argument.
    """
    idle = _idle_in_one_form(model)
    for form in model.forms:
        if not idle:
            break
        idle_there = _idle_in_one_form(model.copy(replace(model.setup, form=form)))
        if idle_there is not None:
            idle = [name for name in idle if name in idle_there]
    return idle


class _GradientsSeen(NamedTuple):
    """What the backward passes of all the trials showed of the weights.

    Each weight has *flags* for what got no gradient: one for each column of a matrix, and a single
    one for any other weight.

    Attributes:
        suspects: the flags of the weights that are wholly idle, or have a long idle stretch.
        others: the flags of the rest, among which a lone column may still be set.
        reached: the weights that a backward pass reached, even if their gradient was zero.
        last_copy: the last copy of the model on which a backward pass ran.
    """

    suspects: dict[str, Array]
    others: dict[str, Array]
    reached: set[str]
    last_copy: Model


def _idle_in_one_form(model: Model) -> list[str] | None:
    """The idle weights and stretches of columns, or None if no backward pass ran."""
    seen = _watch_gradients(model)
    if seen is None:
        return None
    # Without a gradient a weight may still matter, through a detach() or a choice of nodes.
    wholly_idle = [name for name, flags in seen.suspects.items() if flags.all()]
    in_use = _those_that_matter(seen.last_copy, wholly_idle)
    # Under `gnncheck watch`, the user's training script may train a head that this call leaves out.
    in_use |= set(model.weights_seen_trained()) - seen.reached

    parts = []
    for name, flags in seen.suspects.items():
        if name not in in_use:
            parts += _idle_parts(name, flags)
    return parts + _lone_columns(model, seen.others)


def _watch_gradients(model: Model) -> _GradientsSeen | None:
    """Run backward passes until no weight is suspect, or the trials end. None if none ran."""
    shapes = model.weight_shapes()
    suspects = {}
    for name, shape in shapes.items():
        columns = shape[1] if len(shape) == 2 else 1
        suspects[name] = np.ones(columns, dtype=bool)
    others: dict[str, Array] = {}
    reached: set[str] = set()

    @cache
    def biases() -> Collection[str]:
        """Finding the biases takes a call, so it is put off until they are needed."""
        return model.biases([model.traits.probe])

    def is_suspect(name: str) -> bool:
        if not _idle_parts(name, suspects[name]):
            return False
        # A bias before a norm or a softmax cancels. That is common, and does no harm.
        is_vector = sum(size > 1 for size in shapes[name]) <= 1
        cancels = is_vector and name in reached and name in biases()
        return not cancels

    last_copy = None
    for copy, graph in chain(trials(model), _trials_with_unseen_values(model)):
        try:
            gradients = copy.gradients([graph])
        except (ModelError, OutsideDomain):
            continue
        last_copy = copy
        reached |= gradients.keys()
        largest_gradient = max(map(magnitude, gradients.values()), default=0)
        rounding = rounding_of_gradients(copy.epsilon) * largest_gradient
        for name in list(suspects):
            if name in gradients:
                suspects[name] &= gradients[name] <= rounding
            if not is_suspect(name):
                others[name] = suspects.pop(name)
        if not suspects:
            break
    if last_copy is None:
        return None
    return _GradientsSeen(suspects, others, reached, last_copy)


def _those_that_matter(model: Model, names: Sequence[str]) -> set[str]:
    """The weights among these whose values change the output, found by halving."""
    if not names or not model.weights_matter([model.traits.probe], names):
        return set()
    if len(names) == 1:
        return set(names)
    half = len(names) // 2
    return _those_that_matter(model, names[:half]) | _those_that_matter(model, names[half:])


def _with_new_columns(feature: Feature, columns: range, graph: Graph) -> Graph:
    """The graph with these columns of one input drawn again."""
    old = feature.of(graph)
    rng = np.random.default_rng([graph.num_nodes, columns.start])
    new = feature.of(feature.draw(graph, rng))
    if not feature.shape:
        return feature.put(graph, new)
    values = old.copy()
    values[..., columns] = new[..., columns]
    return feature.put(graph, values)


def _width(feature: Feature) -> int:
    return feature.shape[-1] if feature.shape else 1


def _idle_columns(model: Model, feature: Feature) -> list[range]:
    """The stretches of an input's columns that never changed an output."""
    width = _width(feature)

    def is_idle(columns: range) -> bool:
        # `has_effect` gives None if there was nothing to try.
        return has_effect(model, partial(_with_new_columns, feature, columns)) is False

    if _has_gradient_throughout(model, feature):
        return []
    if is_idle(range(width)):
        return [range(width)]
    row_is_a_vector = width > 1 and prod(feature.shape) == width
    if not row_is_a_vector or feature.rows == Level.PAIR:
        return []
    idle = np.zeros(width, dtype=bool)
    for block in np.array_split(np.arange(width), min(width, _BLOCKS)):
        idle[block] = is_idle(range(block[0], block[-1] + 1))
    # One idle column goes unseen in a block that is in use, as when a slice stops one short. So
    # also try each column whose gradient is zero.
    suspects = np.flatnonzero(_has_no_gradient(model, feature) & ~idle)
    for column in suspects[:_MOST_SINGLE_COLUMNS]:
        idle[column] = is_idle(range(column, column + 1))
    return list(_runs(idle))


def _gradients_on_the_probe(model: Model) -> Mapping[str, Array]:
    """The gradient of each weight and input, by name. It is empty if no backward pass runs."""
    if model.traits.has_gradients:
        with suppress(ModelError, OutsideDomain):
            return model.gradients([model.traits.probe])
    return {}


def _has_gradient_throughout(model: Model, feature: Feature) -> bool:
    """Whether every entry of an input has a gradient far above rounding, so that none is idle."""
    gradients = _gradients_on_the_probe(model)
    gradient = gradients.get(feature.name)
    if gradient is None or not gradient.size:
        return False
    scale = max(model.traits.typical, *map(magnitude, gradients.values()))
    return bool(np.abs(gradient).min() > half_the_digits(model.epsilon) * scale)


def _has_no_gradient(model: Model, feature: Feature) -> Array:
    """Whether each column of an input has zero gradient on the probe. All False if unknown."""
    width = _width(feature)
    gradient = _gradients_on_the_probe(model).get(feature.name)
    each_column_was_a_block = width <= _BLOCKS  # Then every column has been tried alone already.
    if each_column_was_a_block or gradient is None or gradient.size % width:
        return np.zeros(width, dtype=bool)
    return np.asarray(~gradient.reshape(-1, width).any(axis=0))


def _inputs(model: Model) -> list[Feature]:
    """The model's input features, without any labels that it is to predict."""
    labels = {field.name for field in model.spec.fields if field.label}
    return [feature for feature in model.spec.schema.features if feature.name not in labels]


@once_for_each_model
def _idle_inputs(model: Model) -> list[tuple[Feature, range]]:
    return [(each, run) for each in _inputs(model) for run in _idle_columns(model, each)]


def _uses_inputs(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    names = [_name_of(model, feature, run) for feature, run in _idle_inputs(model)]
    return _findings_for(names, "never changed an output")


def _name_of(model: Model, feature: Feature, run: range) -> str:
    """What the report calls these idle columns of an input."""
    name = feature.name if len(run) == _width(feature) else _columns(feature.name, run)
    matrices = {field.name for field in model.spec.fields if field.kind.shows_edges}
    if feature.name not in matrices:
        return name
    # The matrix itself may well be used, since it also says where the edges are. A graph keeps a
    # matrix's diagonal as a node feature, and its other values as an edge feature of the same name.
    return f"the diagonal of {name}" if feature.rows == Level.NODE else f"the values in {name}"


def _findings_for(names: Sequence[str] | None, message: str) -> list[Finding]:
    """The finding for these offending names. None means that no backward pass ran."""
    if names is None:
        return [Observation(Verdict.UNSURE, "no backward pass ran")]
    if not names:
        return [HOLDS]
    return [Observation(Verdict.BROKEN, f"{message}: {listing(names, 6)}", names=names)]


def _reset(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    try:
        return _findings_for(model.kept_by_reset(), "reset_parameters() leaves the old values of")
    except ModelError as error:
        return [Observation(Verdict.BROKEN, str(error), error=error)]


def _weight_matters(failure: Failure) -> WeightMatters:
    """The assertion by which a script reproduces the failure, for the first idle weight."""
    assert isinstance(failure.finding, Observation)
    name = first_name(failure)
    return WeightMatters(name, columns=failure.finding.names[0].removeprefix(name))


def _input_matters(failure: Failure) -> InputMatters:
    """The assertion by which a script reproduces the failure, for the first idle input."""
    feature, columns = _idle_inputs(failure.model)[0]
    changed = _with_new_columns(feature, columns, failure.graphs[0])
    return InputMatters(failure.model.spec.schema.repair(changed))


def _needs_inputs(model: Model) -> str | None:
    return None if _inputs(model) else "it takes no features"


def _needs_reset(model: Model) -> str | None:
    return None if model.traits.has_reset else "it has no reset_parameters() of its own"


#: These laws run their own trials, so each has a single case, whose graph its check ignores.
_advice = partial(
    Law,
    own_cases=the_probe,
    required=False,
    repeatable=False,
    rests_on_spec=False,
    thorough=False,
    cases=1,
    attempts=0,
)
USES_WEIGHTS = _advice(
    name="uses_weights",
    statement="Every weight, and every block of its columns, changes the output.",
    check=lambda model, graphs: _findings_for(_idle_weights(model), "never changed an output"),
    cause="a layer that is never called, a result that is overwritten, or an input that stays zero",
    needs=(needs_weights, needs_gradients),
    culprit=None,
    reproduction=_weight_matters,
)
USES_INPUTS = _advice(
    name="uses_inputs",
    statement="Every input, and every block of its columns, changes the output.",
    check=_uses_inputs,
    cause="an argument that is not handed on, or a slice that is too short",
    needs=(_needs_inputs,),
    culprit=None,
    reproduction=_input_matters,
)
RESET = _advice(
    name="reset",
    statement="reset_parameters() leaves nothing of the old weights.",
    check=_reset,
    cause="a layer that was added to __init__ and not to reset_parameters",
    needs=(needs_weights, _needs_reset),
    precise=False,
    culprit=None,
    reproduction=lambda failure: ResetReplaces(first_name(failure)),
)
