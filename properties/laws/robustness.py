"""Laws that say: the model, as given and in its own dtype, runs and trains on every graph.

``any_graph`` looks for errors, ``finite`` and ``gradients`` for NaN and infinity, and ``trainable``
for weights that an optimiser would never be given. A law's ``further`` laws try corners that the
model need not handle, so their failures are only advice.

The docstring of ``Law`` explains the options at the end of this file.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.assertions import (
    GradientsAreFinite,
    OutputIsFinite,
    Runs,
    WeightIsRegistered,
)
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import HOLDS, VACUOUS, Finding, Observation
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, ModelError
from gnncheck.properties.engine.outputs import Output, is_finite, rows
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.geometry import corners
from gnncheck.properties.laws.geometry.periodic import needs_cell
from gnncheck.reference.errors import listing
from gnncheck.reference.graphs.graph import Array, Graph

_SHOWN_COLUMNS = 6
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_OVERFLOW = Observation(Verdict.UNSURE, "very large features gave a result too large to store")


def _any_graph(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    error: ModelError | None
    try:
        error = model.call(graphs).shape_error
    except ModelError as raised:
        error = raised
    return [HOLDS if error is None else Observation(Verdict.BROKEN, str(error), error=error)]


def _true_overflow(
    model: Model,
    graphs: Sequence[Graph],
    names: Iterable[str],
    measure: Callable[[Model], Mapping[str, Array]],
) -> bool:
    """Whether unusually large features or graphs make the true result too large to store.

    That is no fault. ``measure`` computes the arrays with these ``names`` again, in float64.
    """
    example_sizes = [graph.num_nodes for graph in model.spec.examples]
    usual_nodes = max([MOST_CORPUS_NODES, *example_sizes])
    is_large = any(graph.num_nodes > usual_nodes for graph in graphs)
    has_large_features = any(map(model.spec.schema.unusual_scale, graphs))
    if not is_large and not has_large_features:
        return False

    exact = measure(model.copy(replace(model.setup, precise=True)))
    overflows_float64_too = not all(np.isfinite(values).all() for values in exact.values())
    if overflows_float64_too:
        # Huge features can do that to a correct model. A large graph alone cannot.
        return has_large_features
    # Intermediate products overflow before the result does, so the limit is a square root.
    return any(np.abs(exact[name]).max(initial=0) > _FLOAT32_MAX**0.5 for name in names)


def _finite(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [output] = model(graphs)
    return [HOLDS if is_finite(output) else _not_finite(model, graphs, output)]


def _not_finite(model: Model, graphs: Sequence[Graph], output: Output) -> Finding:
    """The finding for an output with a NaN or an infinity. It quotes the first such row."""

    def measure(copy: Model) -> dict[str, Array]:
        return {path: part.values for path, part in copy(graphs)[0].items()}

    if _true_overflow(model, graphs, output.keys(), measure):
        return _OVERFLOW

    path = _first_not_finite(output)
    level = output[path].level
    table = rows(output[path])  # [rows, columns]
    bad_rows = np.flatnonzero(~np.isfinite(table).all(axis=1)).tolist()
    first = bad_rows[0]
    where = f" at {level} {first}" if level in (Level.NODE, Level.EDGE) else ""
    row = table[first]
    bad_column = int(np.flatnonzero(~np.isfinite(row))[0])
    start = max(bad_column + 1 - _SHOWN_COLUMNS, 0)
    if start:
        where += f", from column {start},"
    message = f"{path}{where} is {row[start : start + _SHOWN_COLUMNS].round(4).tolist()}"
    return Observation(Verdict.BROKEN, message, nodes=bad_rows if level == Level.NODE else ())


def _first_not_finite(output: Output) -> str:
    """The path of the first part of the output that has a NaN or an infinity."""
    return next(path for path, part in output.items() if not is_finite({path: part}))


def _just_outside(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Graphs with the kinds of edge that the domain leaves out, and real data often has."""
    spec, domain = model.spec, model.spec.domain
    wider = []
    if not domain.directed:
        wider.append(Domain(directed=True, self_loops=domain.self_loops))
    if not domain.self_loops:
        wider.append(Domain(directed=domain.directed, self_loops="all"))
    if spec.has_free_edges and not spec.node_types:
        for size in (3, 5, model.traits.probe.num_nodes):
            for wider_domain in wider:
                yield [spec.schema.ordinary_graph(size, rng, edges_as_in=wider_domain)]


def _finite_or_refused(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """The check of ``finite`` for a graph outside the domain, where it may raise instead."""
    try:
        [finding] = _finite(model, graphs)
    except ModelError:
        return [VACUOUS]  # Outside the domain an error is a fair answer.
    if not isinstance(finding, Observation) or finding.verdict is not Verdict.BROKEN:
        return [finding]
    source, target = graphs[0].edge_index
    has_loops = (source == target).any() and not model.spec.domain.self_loops
    kind = "self-loops" if has_loops else "one-way edges"
    return [finding._replace(message=f"with {kind}, outside the domain, {finding.message}")]


def _gradients(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    # The graphs share one backward pass, and so one finding.
    return [_gradient_finding(model, graphs)] * len(graphs)


def _gradient_finding(model: Model, graphs: Sequence[Graph]) -> Finding:
    try:
        gradients = model.gradients(graphs)
    except ModelError as error:
        # This call raises if the error was the forward pass's. That leaves the case undecided,
        # and any_graph reports the error.
        model(graphs)
        return Observation(Verdict.BROKEN, str(error), error=error)

    bad = [name for name, values in gradients.items() if not np.isfinite(values).all()]
    if not bad:
        return HOLDS
    if not all(map(is_finite, model(graphs))):
        return Observation(Verdict.UNSURE, "the output itself was not finite")
    if _true_overflow(model, graphs, bad, lambda copy: copy.gradients(graphs)):
        return _OVERFLOW
    return Observation(Verdict.BROKEN, f"NaN or infinity in the gradient of {listing(bad)}")


def _trainable(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    stray = model.unregistered_weights(graphs)
    message = f"used but missing from parameters(): {listing(stray)}"
    return [Observation(Verdict.BROKEN, message) if stray else HOLDS] * len(graphs)


def _output_is_finite(failure: Failure) -> OutputIsFinite:
    [output] = failure.model(failure.graphs)
    return OutputIsFinite(_first_not_finite(output))


def _weight_is_registered(failure: Failure) -> WeightIsRegistered | None:
    """The assertion for the first unregistered weight that a script can reach, if any."""
    for name, is_attribute in failure.model.unregistered_weights(failure.graphs).items():
        if is_attribute:
            return WeightIsRegistered(name)
    return None


def needs_gradients(model: Model) -> str | None:
    return None if model.traits.has_gradients else "no output has a gradient"


def needs_weights(model: Model) -> str | None:
    if not model.traits.is_module:
        return "it is not a module"
    return None if model.traits.has_weights else "it has no weights"


ANY_GRAPH = Law(
    name="any_graph",
    statement="It runs, with the right output shape, on every graph in its domain.",
    check=_any_graph,
    cause="a size read from edge_index, a reduction over nothing, or a bare squeeze()",
    precise=False,
    repeatable=False,
    must_run=True,
    reproduction=lambda failure: Runs(),
)
FINITE = Law(
    name="finite",
    statement="Outputs are finite, in the model's own dtype.",
    check=_finite,
    cause="a division by a degree or count of zero, or exp() with no shift",
    precise=False,
    repeatable=False,
    culprit=lambda failure: failure.first_not_finite(),
    reproduction=_output_is_finite,
)
_ZERO_CELL = replace(
    FINITE,
    statement="Outputs are finite for a molecule, whose cell is all zeros.",
    cause="a division by the volume of the cell",
    own_cases=corners.molecules_without_cell,
    needs=(needs_cell,),
    attempts=0,
)
_OTHER_EDGES = replace(FINITE, check=_finite_or_refused, own_cases=_just_outside)
FINITE = replace(FINITE, further=(_ZERO_CELL, _OTHER_EDGES))
_POSITION_GRADIENTS = Law(
    name="gradients",
    statement="The gradient in the positions is finite, as forces would need.",
    check=corners.position_gradients,
    cause="acos or atan2 of an edge along an axis, or the norm of a vector of zeros",
    own_cases=corners.along_axes,
    precise=False,
    needs=(corners.needs_untried_points,),
    repeatable=False,
    culprit=None,
    reproduction=corners.position_gradient_is_finite,
)
GRADIENTS = Law(
    name="gradients",
    statement="Gradients are finite, in the model's own dtype.",
    check=_gradients,
    cause="sqrt or a division at zero, even under where(), or a write into a saved tensor",
    draws=Draws.POOL,
    precise=False,
    needs=(needs_gradients,),
    repeatable=False,
    culprit=lambda failure: failure.first_bad_gradient(),
    further=(_POSITION_GRADIENTS,),
    reproduction=lambda failure: GradientsAreFinite(),
)
TRAINABLE = Law(
    name="trainable",
    statement="Every weight that reaches the output is among parameters().",
    check=_trainable,
    cause="layers kept in a plain list or dict: use ModuleList, ModuleDict or Parameter",
    draws=Draws.ANY_POOL,
    precise=False,
    needs=(needs_weights, needs_gradients),
    repeatable=False,
    rests_on_spec=False,
    thorough=False,
    cases=10,
    culprit=lambda failure: failure.first_to_use_unregistered(),
    reproduction=_weight_is_registered,
)
