"""Makes the record of a bound model: chooses the cases, and keeps those that are repeatable.

A *record* holds a model's weights, and its outputs in some cases, for later code to be held to. A
*case* is some graphs and a ``Way`` to run them, such as with perturbed weights or in training.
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
from gnncheck.compare.records.running import Ran, Runner
from gnncheck.compare.records.weights import NOISE_LENGTH, Loading, weights_to_record
from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import called_alone, called_alone_in_a_form, deal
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

#: The numbers in all of a record's graphs, and again in all of its outputs.
_MOST_NUMBERS = 1_000_000
#: A rewrite may work out constants in float32, so even float64 is held to no more than this.
_ROUNDING = Tolerance.of_floats(FLOAT32_EPSILON).rounding
#: An output that rounding may move by this share of its size would show no fault.
_UNREPEATABLE = 0.02
_FEWEST_CASES = 10
#: The most numbers in one case: usually, and in the first ones, which are kept whatever their sum.
_LARGEST_CASE, _LARGEST_NEEDED_CASE = _MOST_NUMBERS / 5, _MOST_NUMBERS / 10
#: A sum that cancels keeps the rounding of its terms. So no output counts as smaller than this
#: share of its usual size.
_LEAST_SCALE = 0.1
_LARGE_NODES, _LARGE_DEGREE = 300, 200
#: Gradients and training each get one in so many ordinary graphs. Training gets some batches too.
_ONE_IN, _TRAINING_BATCHES = 3, 2
_LIBRARIES = ("torch", "torch_geometric", "numpy", "dgl", "jax")


class _Planned(NamedTuple):
    way: Way
    graphs: Sequence[Graph]


class _Measured(NamedTuple):
    """A call, and for each graph the most by which a jitter moved each output."""

    planned: _Planned
    ran: Ran
    moves: list[dict[str, float]]
    epsilon: float


def library_versions() -> dict[str, str]:
    """Of Python, of gnncheck, and of the libraries for numbers that are in use."""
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
        noise=rng.standard_normal(NOISE_LENGTH).astype(np.float32),
        weights=weights_to_record(binding, rng),
        functions=[name for name in ("call", "transform") if getattr(binding.caller, name)],
        training=model.traits.training,
    )
    loading = Loading(record, weight_map=dict)  # The identity: the names are the model's own.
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
    """The cases that a record should have, in one list for each kind."""

    def alone(way: Way, graphs: Sequence[Graph]) -> list[_Planned]:
        return [_Planned(way, [graph]) for graph in graphs]

    given, perturbed = Way(), Way(perturbed=True)
    large = corpus.large(nodes=_LARGE_NODES, degree=_LARGE_DEGREE)
    yield alone(perturbed, corpus.ordinary)
    yield alone(perturbed, called_alone(corpus))
    yield alone(perturbed, [large] if large is not None else [])
    yield alone(given, [*corpus.few_small, *corpus.some_varied(one_in=3), *corpus.extreme])

    batches: list[Sequence[Graph]] = []
    if not cannot_batch(model):
        mates = called_alone_in_a_form(corpus)
        batches += deal(Draws.BATCH, model.spec, mates, corpus.rng("dealing"), pooled=False)
    yield [_Planned(perturbed, batch) for batch in batches]

    # Ties and zeros have several right gradients, so these get ordinary graphs.
    if model.traits.has_gradients:
        yield alone(Way(perturbed=True, gradients=True), corpus.ordinary[::_ONE_IN])
    if model.traits.cannot_train is None and not model.traits.training:
        training = Way(perturbed=True, training=True)
        yield alone(training, corpus.ordinary[1::_ONE_IN])  # Others than the gradients got.
        yield [_Planned(training, batch) for batch in batches[-_TRAINING_BATCHES:]]
    for form in model.forms:
        of_form = Corpus(model.copy(Setup(form=form)).spec, corpus.seed)
        yield alone(Way(perturbed=True, form=form), called_alone_in_a_form(of_form))


def _taking_turns(groups: Sequence[Sequence[_Planned]]) -> list[_Planned]:
    """One of each group, and then the next, so that a limit leaves some of every kind."""
    return [each for each in chain(*zip_longest(*groups)) if each is not None]


def _within_the_limit(wanted: Sequence[_Planned], model: TorchModel) -> list[_Planned]:
    """The cases that fit into a record. No single one may take up a large share of it."""
    probe = model.traits.probe
    [output] = model.copy()(model.binding.probes[0])[:1]
    outputs_per_node = sum(part.values.size for part in output.values()) / probe.num_nodes
    kept: list[_Planned] = []
    numbers = 0.0
    for planned in wanted:
        size = sum(max(_numbers_in(g), outputs_per_node * g.num_nodes) for g in planned.graphs)
        is_needed = len(kept) < 2 * _FEWEST_CASES and size < _LARGEST_NEEDED_CASE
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
    first, second = model.binding.probes[0], corpus.ordinary[-1:] or model.binding.probes[-1]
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

    Those that raise are left out. There is one copy of the model at a time.
    """
    way = cases[0].way
    runner = Runner(model.binding, way, loading)
    measured = []
    for planned in cases:
        try:
            ran = runner(planned.graphs, with_layers=True)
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
    """The largest change. A mask of infinities may stay, and a NaN is no output to repeat."""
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
            if way.gradients:  # That of a bias before a norm is nothing but rounding.
                scale = max(scale, largest * rounding_of_gradients(FLOAT32_EPSILON) / _ROUNDING)
            allowed = max(_ROUNDING * scale, PERSISTENCE * moves[path])
            is_repeatable = allowed <= _UNREPEATABLE * scale  # It is not, if either is NaN.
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
