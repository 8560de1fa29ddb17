"""Turns a failing case into a counterexample that a person can act on."""

from dataclasses import replace

import numpy as np

from gnncheck.binding.subject import BoundModel
from gnncheck.checking.counterexample import Counterexample
from gnncheck.checking.culprit import find_culprit
from gnncheck.checking.difference import differing_nodes, worst_place
from gnncheck.checking.report import show
from gnncheck.checking.reproduction import reproduction
from gnncheck.properties.engine.judge import Case, Judge, Ruling, tolerance
from gnncheck.properties.engine.law import Comparison, Finding, Law, Verdict
from gnncheck.properties.engine.outputs import Level, rows

_SHOWN_COLUMNS = 5


def explain(
    subject: BoundModel, judge: Judge, law: Law, case: Case, building: str
) -> Counterexample:
    rulings = judge.rule(law, case, reruns=0)
    place = _worst(rulings)
    if place is None:
        message = "the failure comes and goes, with randomness that no seed reaches"
        return Counterexample(
            law=law.name, graphs=case.graphs, weights=case.setup.weights, message=message
        )
    finding = rulings[place].finding
    allowed = tolerance(judge.model(case.setup).epsilon)
    message, sides = _describe(law, finding, f" of graph {place}" * (len(case.graphs) > 1))
    culprit = find_culprit(subject, law, case, finding)
    # A script in the model's own dtype is shorter, and nearer to what its reader runs.
    plain = Case(case.graphs, replace(case.setup, precise=False))
    obvious = (
        case.setup.precise
        and rulings[place].gap > 1e-3
        and judge.rule(law, plain)[place].verdict is Verdict.BROKEN
    )
    return Counterexample(
        law=law.name,
        graphs=case.graphs,
        node_types=subject.schema.node_types,
        weights=case.setup.weights,
        change=finding.change()[:160] if isinstance(finding, Comparison) else "",
        message=message,
        sides=sides,
        marked=[_marked(ruling, allowed) for ruling in rulings],
        notes=[*_notes(subject, case), *_doubts(subject, case, finding, culprit.name)],
        culprit=culprit.name,
        source=culprit.source,
        reproduction=reproduction(subject, law, plain if obvious else case, place, building),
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


def _describe(law: Law, finding: Finding, of_graph: str) -> tuple[str, dict[str, str]]:
    if not isinstance(finding, Comparison):
        return finding.message, {}
    expected, actual, _ = finding
    assert not isinstance(expected, Exception)
    if isinstance(actual, Exception):
        return f"the call{of_graph}", dict(zip(law.labels, ("it ran", str(actual)), strict=True))
    path, row, column = worst_place(expected, actual)
    parts = expected[path], actual.get(path)
    if row is None:
        shapes = [
            "missing" if part is None else f"shape {list(part.values.shape)}" for part in parts
        ]
        return path + of_graph, dict(zip(law.labels, shapes, strict=True))
    level, n = expected[path].level, len(expected[path].values)
    where = {Level.PAIR: f"pair {divmod(row, n)}", Level.POOLED: f"sorted row {row}"}.get(
        level, f"{level} {row}"
    )
    at = "" if level in (Level.GRAPH, Level.BATCH, Level.UNKNOWN) else f" at {where}"
    first = max(column + 1 - _SHOWN_COLUMNS, 0)
    shown = [rows(part)[row] for part in parts if part is not None]
    close = np.abs(shown[1][column] - shown[0][column]) / max(abs(shown[0][column]), 1e-300)
    digits = int(np.clip(2 - np.log10(close), 4, 15)) if np.isfinite(close) else 4
    texts = [show(values[first:], digits, _SHOWN_COLUMNS) for values in shown]
    return f"{path}{at}{of_graph}" + f", from column {first}" * bool(first), dict(
        zip(law.labels, texts, strict=True)
    )


def _notes(subject: BoundModel, case: Case) -> list[str]:
    notes = []
    if scale := max((subject.schema.unusual_scale(graph) or 0 for graph in case.graphs), default=0):
        usual = "your data's" if subject.samples else "the ordinary"
        notes.append(f"it needs features as large as {scale:.3g}, far outside {usual} range")
    if subject.options.training and len(case.graphs) > 1:
        notes.append("in training mode, batch normalisation mixes graphs by design")
    if case.setup.weights:
        notes.append("the given weights hide it, so noise was added to them")
    return notes


def _doubts(subject: BoundModel, case: Case, finding: Finding, culprit: str | None) -> list[str]:
    """Causes that lie outside the model."""
    if isinstance(finding, Comparison):
        helpers = [f"{name}=" for name in ("transform", "call") if getattr(subject.options, name)]
        return [f"the fault may be in {' or '.join(helpers)}"] if helpers and not culprit else []
    if finding.error is not None and len({probe[0].num_nodes for probe in subject.probes}) == 1:
        n = subject.probe.num_nodes
        return [f"if it is built for one size, declare the domain min_nodes={n}, max_nodes={n}"]
    lone = [not graph.degrees().all() for graph in (*case.graphs, *subject.samples)]
    if subject.samples and lone[0] and not any(lone[len(case.graphs) :]) and finding.nodes:
        return ["your graphs have no isolated node: if none can, declare the domain min_degree=1"]
    return []
