"""Names the innermost submodule at fault, and the line to look at."""

import inspect
import re
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import gnncheck
from gnncheck.binding.caller import Call, was_changed
from gnncheck.binding.instance import Instance, Result, cotangent
from gnncheck.binding.layout import Layout, Probe, learn_layout, split
from gnncheck.binding.modes import NanSources
from gnncheck.binding.pack import Pack
from gnncheck.binding.plan import forward_of
from gnncheck.binding.replica import Replica, autograd_nodes
from gnncheck.binding.subject import BoundModel
from gnncheck.checking.difference import gaps
from gnncheck.checking.tracing import Trace, Visit
from gnncheck.containers import tensors
from gnncheck.loading.targets import INSTALLED
from gnncheck.properties.engine.judge import Case, findings, tolerance
from gnncheck.properties.engine.law import Comparison, Finding, Law
from gnncheck.properties.engine.outputs import Level, Output, Part
from gnncheck.properties.engine.subject import Form, ModelError, OutsideDomain, Setup
from gnncheck.properties.laws.purity import INPUTS_UNCHANGED, RELOAD
from gnncheck.properties.laws.robustness import FINITE, GRADIENTS
from gnncheck.reference.graphs.graph import Array, Graph

_PLUMBING = tuple(str(Path(package.__file__ or "").parent) + "/" for package in (torch, gnncheck))


class Culprit(NamedTuple):
    """``name`` is None where the fault is in the model's own forward(), or cannot be placed."""

    name: str | None = None
    source: str | None = None


def find_culprit(subject: BoundModel, law: Law, case: Case, finding: Finding) -> Culprit:
    error = finding.actual if isinstance(finding, Comparison) else finding.error
    name, line = "", None
    with suppress(ModelError, OutsideDomain):
        model = subject.instance(case.setup)
        if isinstance(error, ModelError) and error.__cause__ is not None:
            frames = traceback.extract_tb(error.__cause__.__traceback__)
            line = _own_line((frame.filename, frame.lineno or 0) for frame in frames)
        if law is GRADIENTS and line is None:
            name, line = _first_bad_gradient(model, case.graphs)
        elif law is INPUTS_UNCHANGED:
            name = _writer(model, case.graphs)
        elif law is FINITE:
            name, line = _first_not_finite(model, case.graphs)
        elif law.traceable and (line is not None or isinstance(finding, Comparison)):
            name = _first_to_disagree(subject, law, case, raised=line is not None)
    return Culprit(name or None, line or _definition(subject.master, name))


def _own_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost line of the user's code, or else of any library but torch."""
    inside = list(frames)
    called = max(
        (i for i, (file, _) in enumerate(inside) if file.endswith("binding/plan.py")),
        default=len(inside),
    )
    outside = [frame for frame in inside[called:] if not _is_plumbing(frame[0])]
    theirs = [frame for frame in outside if not frame[0].startswith(INSTALLED)] or outside
    return _short(*theirs[-1]) if theirs else None


def _is_plumbing(file: str) -> bool:
    # Message passing layers write their propagate() into a temporary file with a random name.
    generated = re.search(r"_(propagate|edge_updater)_\w{8}\.py$", file)
    return file.startswith(_PLUMBING) or generated is not None


def _definition(master: Replica, name: str) -> str | None:
    owner = dict(master.root.named_modules())[name] if name else master.model
    code = getattr(inspect.unwrap(forward_of(owner)), "__code__", None)
    return None if code is None else _short(code.co_filename, code.co_firstlineno)


def _short(file: str, line: int) -> str:
    for folder in (INSTALLED[0], str(Path.cwd())):
        file = file.removeprefix(folder + "/")
    return f"{file}:{line}"


def _first_not_finite(model: Instance, graphs: Sequence[Graph]) -> tuple[str, str | None]:
    def finite(found: dict[str, torch.Tensor]) -> bool:
        return all(tensor.to_dense().isfinite().all() for tensor in found.values())

    trace, replica = Trace(), model.replica
    with trace.following(replica.root), NanSources() as sources:
        model.caller(replica, model.caller.pack(graphs))
    name = next((v.name for v in trace.finished if finite(v.inputs) and not finite(v.outputs)), "")
    stacks = sources.stacks["isnan"] or sources.stacks["isinf"]
    lines = {_own_line((f.filename, f.lineno or 0) for f in stack) for stack in stacks}
    # Of several such lines, some are mended later on, and there is no telling which.
    return name, lines.pop() if len(lines) == 1 else None


def _writer(model: Instance, graphs: Sequence[Graph]) -> str:
    watched: list[tuple[torch.Tensor, torch.Tensor]] = []
    writers: list[str] = []

    def look(_: object, running: str) -> None:
        if any(was_changed(*pair) for pair in watched):
            writers.append(running)
            raise SystemExit  # The argument may have been freed, so nothing more may read it.

    def remember(arguments: dict[str, Any]) -> None:
        watched.extend((t, t.detach().clone()) for _, t in tensors(arguments, ""))

    with suppress(ModelError), Trace(look).following(model.replica.root):
        model.caller(model.replica, model.caller.pack(graphs), before=remember)
    return next(iter(writers), "")


def _first_bad_gradient(model: Instance, graphs: Sequence[Graph]) -> tuple[str, str | None]:
    """The operation that turns finite gradients into others, and the submodule that ran it."""
    owners: dict[Any, str] = {}
    bad: list[Any] = []

    def claim(passing: list[torch.Tensor], running: str) -> None:
        owners.update(dict.fromkeys(autograd_nodes(passing, known=owners), running))

    def look(node: Any, given: Sequence[Any], taken: Sequence[Any]) -> None:
        finite = [
            all(g is None or g.to_dense().isfinite().all() for g in side) for side in (given, taken)
        ]
        if finite == [False, True]:
            bad.append(node)

    # Anomaly mode makes each operation remember the line that ran it.
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        with Trace(claim).following(model.replica.root):
            outputs, _ = model.differentiable_call(model.replica, graphs)
        claim(outputs, "")
    for node in owners:
        node.register_hook(partial(look, node))
    with suppress(RuntimeError):
        torch.autograd.backward(outputs, list(map(cotangent, outputs)))
    if not bad:
        return "", None
    frames = re.findall(r'File "(.*)", line (\d+)', "".join(bad[0].metadata.get("traceback_", [])))
    return owners[bad[0]], _own_line((file, int(line)) for file, line in frames)


class _Tapped(Instance):
    """Answers with what its submodules take and give, so that a law lines these up for us."""

    def __init__(
        self, subject: BoundModel, setup: Setup, source: Replica | None, taps: "_Taps"
    ) -> None:
        super().__init__(subject, setup, source)
        self._taps = taps

    def sibling(self, subject: BoundModel, setup: Setup, source: Replica | None = None) -> Instance:
        return _Tapped(subject, setup, source, self._taps)

    def traced(self, graphs: Sequence[Graph], seed: int = 0, form: Form = "usual") -> Probe:
        replica, pack, trace = self.replica_for_a_call(), self.caller.pack(graphs, form), Trace()
        try:
            with trace.following(replica.root):
                self.caller(replica, pack, seed=seed)
        except ModelError:
            self._taps.raised_in = trace.running[-1].name if trace.running else ""
            raise
        found = {
            path: t
            for visit in trace.finished
            for path, t in {**visit.inputs, **visit.outputs}.items()
        }
        arrays = {
            path: a
            for path, a in Call(pack, found, []).arrays().items()
            if not _is_structure(a, pack)
        }
        for visit in trace.finished:
            inputs = [path for path in visit.inputs if path in arrays]
            outputs = [
                path for path in visit.outputs if path in arrays and arrays[path].dtype.kind == "f"
            ]
            self._taps.visits.setdefault(visit.key, (visit, inputs, outputs))
        return Probe(pack, arrays)

    def result(self, graphs: Sequence[Graph], seed: int = 0, form: Form = "usual") -> Result:
        pack, arrays = self.traced(graphs, seed, form)
        outputs: list[dict[str, Part]] = [{} for _ in graphs]
        for path, layout in self._taps.layouts.items():
            with suppress(ModelError):
                for output, part in zip(
                    outputs, split({path: layout}, arrays, pack)[0], strict=True
                ):
                    output.update(part)
        return Result(list(outputs), None, [])


class _Taps:
    def __init__(self) -> None:
        self.layouts: dict[str, Layout] = {}
        self.visits: dict[str, tuple[Visit, list[str], list[str]]] = {}
        self.raised_in = ""


def _is_structure(values: Array, pack: Pack) -> bool:
    """Edge lists and batch vectors differ between the two calls by design."""
    if values.dtype.kind != "i":
        return False
    known = [*pack.pairs("edge_index"), pack.owner, np.array(pack.starts("node"))]
    return (values.ndim == 2 and len(values) == 2) or any(np.array_equal(values, k) for k in known)


def _first_to_disagree(subject: BoundModel, law: Law, case: Case, raised: bool) -> str:
    taps = _Taps()
    model = _Tapped(subject, case.setup, None, taps)
    if raised:
        findings(law, model, case.graphs)
        return taps.raised_in
    apart = _Tapped(subject, replace(case.setup, isolated=True), None, taps)
    probes = [apart.traced(graphs) for graphs in subject.probes]
    for path in probes[0].arrays:
        if all(path in probe.arrays for probe in probes):
            layout = learn_layout(path, probes, subject.schema)
            # Equal values in another order are no agreement, where they are inputs.
            unordered = layout.level is Level.UNKNOWN and " in[" in path
            taps.layouts[path] = replace(layout, level=Level.BATCH) if unordered else layout
    compared = [
        (each.expected, each.actual)
        for each in findings(law, model, case.graphs)
        if isinstance(each, Comparison) and not any(isinstance(side, Exception) for side in each)
    ]
    allowed = 10 * tolerance(model.epsilon)
    for visit, inputs, outputs in taps.visits.values():
        taken, given = (
            [_gap(path, *pair) for path in paths for pair in compared]
            for paths in (inputs, outputs)
        )
        # Inputs that stayed put while the graph was rearranged do not really agree.
        levels = {taps.layouts[path].level for path in inputs if path in taps.layouts}
        if law.repeatable and law is not RELOAD and levels <= {Level.BATCH, Level.UNKNOWN}:
            continue
        if taken and all(gap <= allowed for gap in taken) and any(gap > allowed for gap in given):
            return visit.name
    return ""


def _gap(path: str, expected: Any, actual: Any) -> float:
    """The relative difference of one part, or NaN if it cannot be lined up."""
    sides: list[Output] = [expected, actual]
    if not all(path in side for side in sides):
        return np.nan
    first, second = (side[path] for side in sides)
    if first.values.shape != second.values.shape:
        return np.inf
    if np.array_equal(first.values, second.values, equal_nan=True):
        return 0.0
    return float(
        gaps(first, second).max()
        / (np.abs(np.nan_to_num(first.values, posinf=0, neginf=0)).max() or 1)
    )
