"""Runs a law on what submodules take and give, to find the first that breaks it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gnncheck.backends.caller import Caller, as_arrays
from gnncheck.backends.torch_model import TorchModel
from gnncheck.backends.tracing import Trace, Visit
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import NODES, GraphBatch, Level
from gnncheck.generators.spec.field import Field
from gnncheck.inference.axes import learn_field
from gnncheck.inference.trials import Probe
from gnncheck.properties.engine.failure import Culprit
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, ModelError
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph


class _Taps:
    """Answers a model's calls with its submodules' tensors, so that a law lines these up for us."""

    def __init__(self) -> None:
        self.fields: dict[str, Field] = {}
        #: For each call of a submodule, the paths of what it takes and of the floats it gives.
        self.visits: dict[str, tuple[Visit, list[str], list[str]]] = {}
        self.raised_in = ""

    def __call__(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        arrays, batch = self.traced(model, caller, graphs, seed), model.spec.batch(graphs)
        outputs: list[dict[str, Part]] = [{} for _ in graphs]
        for path, field in self.fields.items():
            with suppress(ModelError):
                parts = split({path: field}, arrays, batch).outputs
                for output, part in zip(outputs, parts, strict=True):
                    output.update(part)
        return Call(list(outputs))

    def traced(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int = 0
    ) -> dict[str, Array]:
        copy, trace, batch = model.copy_for_a_call(), Trace(), model.spec.batch(graphs)
        try:
            with trace.following(copy.root):
                caller(copy, graphs, seed=seed)
        except ModelError:
            self.raised_in = trace.running[-1].name if trace.running else ""
            raise
        found = {
            p: t for visit in trace.finished for p, t in (visit.inputs | visit.outputs).items()
        }
        arrays = {path: a for path, a in as_arrays(found).items() if not _is_structure(a, batch)}
        for visit in trace.finished:
            inputs = [path for path in visit.inputs if path in arrays]
            outputs = [p for p in visit.outputs if p in arrays and arrays[p].dtype.kind == "f"]
            self.visits.setdefault(visit.key, (visit, inputs, outputs))
        return arrays


def _is_structure(values: Array, batch: GraphBatch) -> bool:
    """Edge lists, tables and batch vectors differ between the two calls by design."""
    if values.dtype.kind != "i":
        return False
    known = [*batch.ends(), batch.owner(NODES), np.array(batch.starts(NODES))]
    is_pairs = values.ndim == 2 and len(values) == 2
    return is_pairs or bool(batch.graphs[0].refs) or any(np.array_equal(values, k) for k in known)


def module_that_raised(model: TorchModel, law: Law, graphs: Sequence[Graph]) -> Culprit:
    taps = _Taps()
    findings(law, TorchModel(model.binding, model.setup, intercept=taps), graphs)
    return Culprit(taps.raised_in)


def first_to_disagree(model: TorchModel, law: Law, graphs: Sequence[Graph]) -> Culprit:
    taps, apart = _Taps(), model.copy(replace(model.setup, isolated=True))
    probes = [Probe(each, taps.traced(apart, apart.caller, each)) for each in model.binding.probes]
    transform = model.caller.transform
    for path in probes[0].arrays:
        if all(path in probe.arrays for probe in probes):
            field = learn_field(path, model.spec, probes, bool(transform and transform.moves_edges))
            is_input = any(path in inputs for _, inputs, _ in taps.visits.values())
            if field.rows == Level.UNKNOWN and is_input:
                # Equal values in another order are no agreement, where they are inputs.
                field = replace(field, rows=Level.BATCH)
            taps.fields[path] = field
    compared = [
        (each.expected, each.actual)
        for each in findings(law, TorchModel(model.binding, model.setup, intercept=taps), graphs)
        if isinstance(each, Comparison)
        and not isinstance(each.expected, Exception)
        and not isinstance(each.actual, Exception)
    ]
    tolerance = Tolerance(10 * Tolerance.of_floats(model.epsilon).rounding)
    for visit, inputs, outputs in taps.visits.values():
        taken, given = (
            [_gap(tolerance, path, *pair) for path in paths for pair in compared]
            for paths in (inputs, outputs)
        )
        # Inputs that stayed put while the graph was rearranged do not really agree.
        levels = {taps.fields[path].rows for path in inputs if path in taps.fields}
        if law.rests_on_spec and levels <= {Level.BATCH, Level.UNKNOWN}:
            continue
        agree = taken and all(gap <= tolerance.rounding for gap in taken)
        if agree and any(gap > tolerance.rounding for gap in given):
            return Culprit(visit.name)
    return Culprit()


def _gap(tolerance: Tolerance, path: str, expected: Output, actual: Output) -> float:
    """The relative difference of one part, or NaN if it cannot be lined up."""
    if path not in expected or path not in actual:
        return np.nan
    first, second = expected[path].values, actual[path].values
    if first.shape == second.shape and not np.isfinite(first).all():
        alike = (first == second) | (np.isnan(first) & np.isnan(second))
        first, second = np.where(alike, 0, first), np.where(alike, 0, second)
    return tolerance.gap(first, second)
