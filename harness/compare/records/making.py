"""Makes the record of a model: chooses the cases, runs them, and keeps those that are repeatable.

A *record* holds a model's weights and its outputs in some cases, for later code to be held to. A
case is some graphs and a ``Way``: the settings to run them with, such as noise on the weights or
training mode. Each case is also run with jittered weights. The change that this causes shows how
much error to allow for rounding when the record is replayed.

A case also stores the names of the layers that ran, with *fingerprints*: a few sums over each
layer's inputs and outputs. If a replay differs, the fingerprints show in which layer that began.
"""

import platform
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import chain, zip_longest
from statistics import median
from typing import NamedTuple

import numpy as np

from gnncheck.compare.records.file import MAX_WEIGHT_BYTES
from gnncheck.compare.records.record import Case, Expected, Record, Way
from gnncheck.compare.records.running import CallResult, Runner
from gnncheck.compare.records.weights import NOISE_LENGTH, Loading, weights_to_record
from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import called_alone as small_and_varied_graphs
from gnncheck.properties.engine.cases import called_alone_in_a_form as a_few_graphs
from gnncheck.properties.engine.cases import deal
from gnncheck.properties.engine.law import Draws
from gnncheck.properties.engine.model import ModelError, OutsideDomain, Setup
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.sharing import cannot_batch
from gnncheck.properties.engine.tolerance import (
    FLOAT32_EPSILON,
    PERSISTENCE,
    Tolerance,
    magnitude,
    rounding_of_gradients,
)
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import GROUPS, Array, Graph
from gnncheck.torch_models.torch_model import TorchModel

# A case's size is the count of numbers in its graphs, or in its outputs if that is larger. Cases
# are added while they fit into the total. But a wide model would then get too few. So until the
# record has `_ENOUGH_CASES`, it takes small cases even beyond the total.

#: The total size of a record's cases.
_MOST_NUMBERS = 1_000_000
#: A case of this size or more is never recorded.
_LARGEST_CASE = _MOST_NUMBERS / 5
#: A case below this size counts as small.
_SMALL_CASE = _MOST_NUMBERS / 10
#: With this many cases, a record no longer goes beyond the total.
_ENOUGH_CASES = 20
#: A record with fewer cases than this would test too little, and is refused.
_FEWEST_CASES = 10

#: The gap that every output is allowed. It is float32's even for a run in float64, since a rewrite
#: may work out constants in float32.
_ROUNDING = Tolerance.of_floats(FLOAT32_EPSILON).rounding
#: A case is left out if rounding may move an output by more than this share of its size.
_UNREPEATABLE = 0.02
#: A sum that cancels keeps the rounding of its terms. So no output counts as smaller than this
#: share of its usual size.
_LEAST_SCALE = 0.1
#: The number of nodes, and the largest degree, of the record's one large graph.
_LARGE_NODES, _LARGE_DEGREE = 300, 200
#: Gradients are recorded on every third ordinary graph, and so is training mode.
_EVERY_THIRD = 3
#: Training mode is also recorded on this many batches.
_TRAINING_BATCHES = 2
#: The libraries whose versions a record notes.
_LIBRARIES = ("torch", "torch_geometric", "numpy", "dgl", "jax")


class _Planned(NamedTuple):
    """A case that has not been run yet."""

    way: Way
    graphs: Sequence[Graph]


class _Measured(NamedTuple):
    """A case that has been run.

    Attributes:
        moves: for each graph and each output's path, the largest change that jitter caused.
        epsilon: the machine epsilon of the floats that the run computed in.
    """

    planned: _Planned
    ran: CallResult
    moves: list[dict[str, float]]
    epsilon: float


def library_versions() -> dict[str, str]:
    """The versions of Python, of gnncheck, and of the numerical libraries that are imported."""
    loaded = {
        name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules
    }
    return {**loaded, "python": platform.python_version(), "gnncheck": version("gnncheck")}


def make_record(model: TorchModel, corpus: Corpus) -> Record:
    """Raises InputError if the model is too large, or too few of its outputs are repeatable."""
    binding = model.binding
    if binding.template.nbytes > MAX_WEIGHT_BYTES:
        limit = f"{MAX_WEIGHT_BYTES // 10**9} GB"
        raise InputError(f"a record holds up to {limit} of weights: record a narrower model")
    rng = corpus.rng("record")
    forms = {"": binding, **binding.forms}
    record = Record(
        subject=binding.name,
        versions=library_versions(),
        specs={name: form.caller.spec.to_dict() for name, form in forms.items()},
        # Perturbed cases add this noise to the weights. A replay must add the very same noise.
        noise=rng.standard_normal(NOISE_LENGTH).astype(np.float32),
        weights=weights_to_record(binding, rng),
        # A record cannot hold the user's `call=` or `transform=`, so it notes which were given.
        functions=[name for name in ("call", "transform") if getattr(binding.caller, name)],
        training=model.traits.training,
    )
    # A `Loading` puts the record's weights into each copy of the model. The weights are this
    # model's own, so they need no renaming.
    loading = Loading(record, weight_map=lambda state: state)
    # If one call changes the next, then each case must run on a new copy of the model.
    record.isolated = _keeps_state(model, corpus, loading)

    wanted = _taking_turns(list(_groups_of_cases(model, corpus)))
    planned = _within_the_limit(wanted, model)
    measured: list[_Measured] = []
    for way in dict.fromkeys(each.way for each in planned):
        of_this_way = [each for each in planned if each.way == way]
        measured += _measure(model, of_this_way, loading)
    _add_repeatable(record, measured)

    reasons = {
        "would make the record too large": len(wanted) - len(planned),
        "raised an error": len(planned) - len(measured),
        "gave outputs that are random, not finite, or ruled by rounding": (
            len(measured) - len(record.cases)
        ),
    }
    record.left_out = [f"{count} cases that {why}" for why, count in reasons.items() if count]
    if sum(not case.way.gradients for case in record.cases) < _FEWEST_CASES:
        left_out = ", and ".join(record.left_out) or "the graphs outside its domain"
        raise InputError(f"cannot record {binding.name}: too little is left without {left_out}")
    _require_varied_outputs(record)
    return record


# Choosing the cases.


def _groups_of_cases(model: TorchModel, corpus: Corpus) -> Iterator[list[_Planned]]:
    """The cases that a record should have, in one list for each sort of case."""

    def alone(way: Way, graphs: Sequence[Graph]) -> list[_Planned]:
        return [_Planned(way, [graph]) for graph in graphs]

    unperturbed, perturbed = Way(), Way(perturbed=True)
    large = corpus.large(nodes=_LARGE_NODES, degree=_LARGE_DEGREE)
    yield alone(perturbed, corpus.ordinary)
    yield alone(perturbed, small_and_varied_graphs(corpus))
    yield alone(perturbed, [large] if large is not None else [])
    yield alone(unperturbed, [*corpus.few_small, *corpus.some_varied(one_in=3), *corpus.extreme])

    batches: list[Sequence[Graph]] = []
    if not cannot_batch(model):
        batches = _batches_of(a_few_graphs(corpus), model, corpus.rng("dealing"))
    yield [_Planned(perturbed, batch) for batch in batches]

    # Gradients get only ordinary graphs. On special ones, a maximum of equal values or a ReLU at
    # zero has several right gradients.
    if model.traits.has_gradients:
        yield alone(Way(perturbed=True, gradients=True), corpus.ordinary[::_EVERY_THIRD])
    if model.traits.cannot_train is None and not model.traits.training:
        training = Way(perturbed=True, training=True)
        yield alone(training, corpus.ordinary[1::_EVERY_THIRD])  # Not those for the gradients.
        yield [_Planned(training, batch) for batch in batches[-_TRAINING_BATCHES:]]
    for form in model.forms:
        of_form = Corpus(model.copy(Setup(form=form)).spec, corpus.seed)
        yield alone(Way(perturbed=True, form=form), a_few_graphs(of_form))


def _batches_of(
    graphs: Sequence[Graph], model: TorchModel, rng: np.random.Generator
) -> list[Sequence[Graph]]:
    """The graphs, grouped into batches in the same way as for the law ``batching``."""
    return list(deal(Draws.BATCH, model.spec, graphs, rng, pooled=False))


def _taking_turns(groups: Sequence[Sequence[_Planned]]) -> list[_Planned]:
    """The first case of each group, then the second, and so on. A limit then cuts all alike."""
    return [each for each in chain(*zip_longest(*groups)) if each is not None]


def _within_the_limit(wanted: Sequence[_Planned], model: TorchModel) -> list[_Planned]:
    """The cases that fit into a record. No single one may take up a large share of it."""
    graphs = model.binding.probes[0]  # The graphs of a call that is known to run.
    first_output = model.copy()(graphs)[0]
    output_size = sum(part.values.size for part in first_output.values())
    outputs_per_node = output_size / model.traits.probe.num_nodes  # Those of `graphs[0]`.
    kept: list[_Planned] = []
    numbers = 0.0
    for planned in wanted:
        size = sum(max(_numbers_in(g), outputs_per_node * g.num_nodes) for g in planned.graphs)
        is_needed = len(kept) < _ENOUGH_CASES and size < _SMALL_CASE
        fits = numbers + size <= _MOST_NUMBERS and size < _LARGEST_CASE
        if fits or is_needed:
            kept.append(planned)
            numbers += size
    return kept


def _numbers_in(graph: Graph) -> int:
    arrays = [array for group in GROUPS for array in getattr(graph, group).values()]
    return graph.edge_index.size + sum(array.size for array in arrays)


# Running them.


def _keeps_state(model: TorchModel, corpus: Corpus, loading: Loading) -> bool:
    """Whether an earlier call changes a later one, as with a cached graph."""
    first = model.binding.probes[0]  # The graphs of the first call.
    second = [corpus.ordinary[-1]] if corpus.ordinary else model.binding.probes[-1]
    used, new = (Runner(model.binding, Way(), loading) for _ in range(2))
    try:
        used(first)
        later, afresh = used(second).outputs[0], new(second).outputs[0]
    except (ModelError, OutsideDomain):
        return True
    rounding = Tolerance.of_floats(model.binding.own_epsilon)
    return not all(rounding.agree(afresh[path].values, later[path].values) for path in afresh)


def _measure(model: TorchModel, cases: Sequence[_Planned], loading: Loading) -> list[_Measured]:
    """Runs cases of one ``Way``, and twice more with jitter, to see how far rounding moves them.

    Cases that raise are left out. The runs are ordered so that few copies of the model exist at
    once.
    """
    way = cases[0].way
    runner = Runner(model.binding, way, loading)
    measured = []
    for planned in cases:
        try:
            ran = runner(planned.graphs, with_layers=True)  # Also take the layers' fingerprints.
        except (ModelError, OutsideDomain):
            continue
        unmoved = [dict.fromkeys(output, 0.0) for output in ran.outputs]
        measured.append(_Measured(planned, ran, unmoved, runner.model.epsilon))

    for seed in (1, 2):
        runner = Runner(model.binding, way, loading, jitter_seed=seed)
        for each in measured:
            try:
                again: Sequence[Output] = runner(each.planned.graphs).outputs
            except (ModelError, OutsideDomain):
                again = [{}] * len(each.moves)
            for moves, before, after in zip(each.moves, each.ran.outputs, again, strict=True):
                for path, part in before.items():
                    moved = _move(part.values, after[path].values) if path in after else np.inf
                    moves[path] = max(moves[path], moved)
    return measured


def _move(before: Array, after: Array) -> float:
    """The largest change in an output. An infinity that stays is no change. A NaN gives inf."""
    if before.shape != after.shape:
        return np.inf
    differs = before != after
    change = np.abs(np.subtract(after[differs], before[differs], dtype=float)).max(initial=0)
    return float(change) if np.isfinite(change) else np.inf


# Keeping them.


def _add_repeatable(record: Record, measured: Sequence[_Measured]) -> None:
    """Adds to the record each case whose outputs can be repeated, with its graphs."""
    sizes: dict[tuple[Way, str], list[float]] = {}
    for each in measured:
        for output in each.ran.outputs:
            for path, part in output.items():
                sizes.setdefault((each.planned.way, path), []).append(magnitude(part.values))
    # The usual size of each output, for each way to run the model.
    typical = {key: median(found) for key, found in sizes.items()}

    places: dict[int, int] = {}  # By the id of the graph, which several cases may share.
    for each in measured:
        outputs = _with_allowances(each, typical)
        if outputs is None:
            continue
        way, graphs = each.planned
        for graph in graphs:
            if id(graph) not in places:
                places[id(graph)] = len(record.graphs)
                record.graphs.append(graph.to_dict())
        numbers = [places[id(graph)] for graph in graphs]
        ran = each.ran
        record.cases.append(Case(numbers, way, outputs, ran.layers, ran.fingerprints, each.epsilon))


def _with_allowances(
    measured: _Measured, typical: dict[tuple[Way, str], float]
) -> list[dict[str, Expected]] | None:
    """The outputs, each with the error to allow. None if one is unrepeatable or all are empty."""
    way = measured.planned.way
    outputs = []
    for output, moves in zip(measured.ran.outputs, measured.moves, strict=True):
        largest = max((magnitude(part.values) for part in output.values()), default=0.0)
        expected = {}
        for path, (level, values) in output.items():
            scale = max(magnitude(values), _LEAST_SCALE * typical[way, path])
            if way.gradients:
                # A gradient that should be zero, as that of a bias before a norm should, holds only
                # rounding from the largest gradient. Raise the scale until that much is allowed.
                leftover = largest * rounding_of_gradients(FLOAT32_EPSILON)
                scale = max(scale, leftover / _ROUNDING)
            # A real difference must be `PERSISTENCE` times larger than what jitter changed.
            allowed = max(_ROUNDING * scale, PERSISTENCE * moves[path])
            is_repeatable = allowed <= _UNREPEATABLE * scale  # This is False for a NaN.
            if not is_repeatable:
                return None
            expected[path] = Expected(str(level), values, allowed)
        outputs.append(expected)
    has_numbers = any(part.values.size for output in outputs for part in output.values())
    return outputs if has_numbers else None


def _require_varied_outputs(record: Record) -> None:
    """Raises InputError if each output is one constant, since any dead model would then pass."""
    outputs = [each for case in record.cases if not case.way.gradients for each in case.outputs]
    for path in outputs[0]:
        arrays = [output[path].values.ravel() for output in outputs if path in output]
        if len(np.unique(np.concatenate(arrays))) > 1:
            return
    raise InputError(f"cannot record {record.subject}: its outputs are constant")
