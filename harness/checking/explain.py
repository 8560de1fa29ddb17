"""Turns a failing case into a counterexample that a person can act on."""

from dataclasses import replace

import numpy as np

from gnncheck.backends.torch_model import TorchModel
from gnncheck.checking.difference import differing_nodes, worst_place
from gnncheck.checking.failure import TorchFailure
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Batching
from gnncheck.properties.engine.clock import OutOfTime
from gnncheck.properties.engine.failure import Culprit
from gnncheck.properties.engine.findings import Comparison, Finding
from gnncheck.properties.engine.judge import Case, Judge, Ruling
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.outputs import rows
from gnncheck.properties.engine.tolerance import Tolerance, Verdict
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.wording import describe_graph, show
from gnncheck.structure import structure_of

_SHOWN_COLUMNS = 5


def explain(
    original: TorchModel, law: Law, case: Case, building: str, rebuilding: str
) -> Counterexample:
    """``building`` is code that defines the model, and ``rebuilding`` gives a new instance."""
    model, judge = original.copy(case.setup), Judge(original)
    found = Counterexample(
        law=law.name,
        graphs=case.graphs,
        described=[describe_graph(graph, model.spec) for graph in case.graphs],
        structures=list(filter(None, (structure_of(graph, model.spec) for graph in case.graphs))),
        node_types=model.spec.node_types,
        weights=case.setup.perturbation_seed,
        form=case.setup.form,
    )
    rulings = judge.rule(law, case, reruns=0)
    if (place := _worst(rulings)) is None:
        message = "the failure comes and goes, with randomness that no seed reaches"
        return replace(found, message=message)
    finding, notes = rulings[place].finding, _notes(model, law, case)
    failure = TorchFailure(model, law, case.graphs, finding, place)
    # The counterexample stands, whatever goes wrong in explaining it.
    culprit, script = Culprit(), ""
    try:
        culprit = failure.culprit()
    except OutOfTime:
        notes.append("the budget ran out before the fault was placed")
    except Exception as error:
        notes.append(f"the fault could not be placed: {error!r}")
    try:
        if case.setup.precise and rulings[place].gap > 1e-3:
            # A script in the model's own dtype is shorter, and nearer to what its reader runs.
            plain = failure.in_own_dtype()
            if (
                judge.rule(law, Case(case.graphs, plain.model.setup))[place].verdict
                is Verdict.BROKEN
            ):
                failure = plain
        script = failure.script(building, rebuilding)
    except OutOfTime:
        notes.append("the budget ran out before a reproduction was written")
    except Exception as error:
        notes.append(f"no reproduction could be written: {error!r}")
    message, sides = _describe(
        model, law, finding, f" of graph {place}" if len(case.graphs) > 1 else ""
    )
    return replace(
        found,
        change=finding.change()[:160] if isinstance(finding, Comparison) else "",
        message=message,
        sides=sides,
        curve=None if isinstance(finding, Comparison) else finding.curve,
        marked=[_marked(ruling, Tolerance.of_floats(model.epsilon).rounding) for ruling in rulings],
        notes=[*notes, *_causes_outside(model, case, finding, culprit.name)],
        culprit=culprit.name,
        source=culprit.source,
        reproduction=script,
    )


def _worst(rulings: list[Ruling]) -> int | None:
    broken = [place for place, ruling in enumerate(rulings) if ruling.verdict is Verdict.BROKEN]
    return max(broken, key=lambda place: rulings[place].gap, default=None)


def _marked(ruling: Ruling, allowed: float) -> list[int]:
    finding = ruling.finding
    if not isinstance(finding, Comparison):
        return list(finding.nodes)
    if isinstance(finding.expected, Exception) or isinstance(finding.actual, Exception):
        return []
    return differing_nodes(finding.expected, finding.actual, allowed)


def _describe(
    model: TorchModel, law: Law, finding: Finding, of_graph: str
) -> tuple[str, dict[str, str]]:
    if not isinstance(finding, Comparison):
        return finding.message, {}
    expected, actual = finding.expected, finding.actual
    assert not isinstance(expected, Exception)
    if isinstance(actual, Exception):
        return f"the call{of_graph}", dict(zip(law.labels, ("it ran", str(actual)), strict=True))
    path, row, column = worst_place(finding, model)
    parts = expected[path], actual.get(path)
    if row is None:
        shapes = [
            "missing" if part is None else f"shape {list(part.values.shape)}" for part in parts
        ]
        return path + of_graph, dict(zip(law.labels, shapes, strict=True))
    level, n = expected[path].level, len(expected[path].values)
    at = f" at {level} {row}"
    if level in (Level.GRAPH, Level.BATCH, Level.UNKNOWN):
        at = ""
    elif level == Level.PAIR:
        at = f" at pair {divmod(row, n)}"
    elif level == Level.POOLED:
        at = f" at sorted row {row}"
    first = max(column + 1 - _SHOWN_COLUMNS, 0)
    shown = [rows(part)[row] for part in parts if part is not None]
    close = np.abs(shown[1][column] - shown[0][column]) / max(abs(shown[0][column]), 1e-300)
    digits = int(np.clip(2 - np.log10(close), 4, 15)) if np.isfinite(close) else 4
    texts = [show(values[first:], digits, _SHOWN_COLUMNS) for values in shown]
    where = f"{path}{at}{of_graph}, from column {first}" if first else f"{path}{at}{of_graph}"
    return where, dict(zip(law.labels, texts, strict=True))


def _notes(model: TorchModel, law: Law, case: Case) -> list[str]:
    notes, schema = [], model.spec.schema
    if case.setup.form:
        notes.append(f"it was called {case.setup.form}")
    if scale := max((schema.unusual_scale(graph) or 0 for graph in case.graphs), default=0):
        usual = "your data's" if schema.examples else "the ordinary"
        notes.append(f"it needs features as large as {scale:.3g}, far outside {usual} range")
    if model.traits.training and len(case.graphs) > 1:
        notes.append("in training mode, batch normalisation mixes graphs by design")
    if law.draws is Draws.BATCH and model.spec.batching is Batching.JOINED:
        notes.append("it got them as one graph: if you never batch it, set domain connected")
    if case.setup.perturbation_seed:
        notes.append("the given weights hide it, so noise was added to them")
    return notes


def _causes_outside(
    model: TorchModel, case: Case, finding: Finding, culprit: str | None
) -> list[str]:
    if isinstance(finding, Comparison):
        helpers = [f"{name}=" for name in ("transform", "call") if getattr(model.caller, name)]
        return [f"the fault may be in {' or '.join(helpers)}"] if helpers and not culprit else []
    sizes = {probe[0].num_nodes for probe in model.binding.probes}
    if finding.error is not None and len(sizes) == 1:
        [n] = sizes
        return [f"if it is built for one size, declare the domain min_nodes={n}, max_nodes={n}"]
    samples = model.spec.schema.samples
    none_isolated = samples and all(graph.degrees().all() for graph in samples)
    if none_isolated and finding.nodes and not case.graphs[0].degrees().all():
        return ["your graphs have no isolated node: if none can, declare the domain min_degree=1"]
    return []
