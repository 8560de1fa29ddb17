"""Runs a law on the result of every operation, to find the first that breaks it."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.backends.caller import Caller, argument_tensors, as_arrays
from gnncheck.backends.operations import Operation, Operations, Step
from gnncheck.backends.torch_model import TorchModel
from gnncheck.backends.tracing import Trace
from gnncheck.checking.culprit import culprit_of, origin
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.inference.axes import learn_field
from gnncheck.inference.trials import Probe
from gnncheck.properties.engine.failure import Culprit
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.scales import MASKED
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph

#: An output that holds the number of its call, which shows the two calls that a law compared.
_CALL = "call"
#: Keeps what cancels to nearly zero from looking like a difference.
_LEAST_SCALE = 0.01


class _Run(NamedTuple):
    """One call. ``integers`` are its integer arguments, and ``last`` made what it returned."""

    operations: dict[Step, Operation]
    arrays: dict[Step, Array]
    integers: list[Array]
    last: list[Step]


def _run(model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int = 0) -> _Run:
    copy, integers = model.copy_for_a_call(), list[Array]()

    def note(arguments: dict[str, Any]) -> None:
        given = as_arrays(argument_tensors(arguments)).values()
        integers.extend(values.copy() for values in given if values.dtype.kind == "i")

    with Operations(copy.root) as operations:
        returned = caller(copy, graphs, seed=seed, before=note)
    results: Any = {step: each.result for step, each in operations.recorded.items()}
    arrays: Any = {
        step: np.nan_to_num(values, nan=-2 * MASKED, posinf=MASKED, neginf=-MASKED)
        for step, values in as_arrays(results).items()
    }
    read = [each for path, each in returned.tensors.items() if path not in model.binding.unread]
    return _Run(operations.recorded, arrays, integers, operations.makers(read))


class _Taps:
    """Answers a model's calls with its operations' results, so that a law lines these up for us."""

    def __init__(self, model: TorchModel) -> None:
        self.runs: list[_Run] = []
        #: For each step whose rows are known, the path and the field that a law is given.
        self.fields: dict[Step, tuple[str, Field]] = {}
        apart, probed = model.copy(replace(model.setup, isolated=True)), []
        for graphs in model.binding.probes:
            with suppress(ModelError, OutsideDomain):
                probed.append((graphs, _run(apart, apart.caller, graphs).arrays))
        edges_moved = bool(model.caller.transform and model.caller.transform.moves_edges)
        for number, (step, values) in enumerate(probed[0][1].items()):
            # Integers are mostly numbers of rows, which differ between the calls by design.
            if values.dtype.kind == "i" or not all(step in arrays for _, arrays in probed):
                continue
            probes = [Probe(graphs, {"": arrays[step]}) for graphs, arrays in probed]
            field = learn_field("", model.spec, probes, edges_moved)
            if field.rows not in (Level.BATCH, Level.UNKNOWN):
                self.fields[step] = f"step {number}", field

    def __call__(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        run, batch = _run(model, caller, graphs, seed), model.spec.batch(graphs)
        self.runs.append(run)
        outputs = [
            {_CALL: Part(Level.GRAPH, np.full((1, 1), len(self.runs) - 1.0))} for _ in graphs
        ]
        for step, (path, field) in self.fields.items():
            if step in run.arrays:
                with suppress(ModelError):
                    parts = split({path: field}, {path: run.arrays[step]}, batch).outputs
                    for output, part in zip(outputs, parts, strict=True):
                        output.update(part)
        return Call(list(outputs))


class _Pairing:
    """Two answers that a law compared, and the calls behind them if those are known."""

    def __init__(self, taps: _Taps, expected: Output, actual: Output, epsilon: float) -> None:
        self._fields, self._expected, self._actual = taps.fields, expected, actual
        self._tolerance = Tolerance.of_floats(epsilon, _LEAST_SCALE)
        self.run = taps.runs[int(actual[_CALL].values.item())]
        # A law that moves its outputs, as by a rotation, also spoils the number of the call.
        number = expected[_CALL].values.item() if _CALL in expected else np.nan
        is_kept = number in range(len(taps.runs)) and taps.runs[int(number)] is not self.run
        self._first = taps.runs[int(number)] if is_kept else None
        self._integers_agree = self._first is not None and all(
            np.array_equal(np.sort(old, axis=None), np.sort(new, axis=None))
            for old, new in zip(self._first.integers, self.run.integers, strict=False)
        )

    def differs(self, step: Step) -> bool | None:
        """None if there is no telling."""
        path = self._fields[step][0] if step in self._fields else ""
        if path in self._expected and path in self._actual:
            return not self._tolerance.agree(self._expected[path].values, self._actual[path].values)
        first, after = self._first, self.run.arrays[step]
        if first is None or (after.dtype.kind == "i" and not self._integers_agree):
            return None
        before = first.arrays.get(step)
        if before is None:
            return None
        if self._are_among(before, after):
            return None  # The right values may still be in the wrong rows.
        # A loop over graphs or nodes meets the same values, though on other visits.
        return not self._are_among(*(_all_visits(run, step.site) for run in (first, self.run)))

    def first_new_operation(self) -> Operation | None:
        """Where the second call took a branch that the first did not."""
        if self._first is None:
            return None
        known = {step.site for step in self._first.operations}
        return next(
            (op for step, op in self.run.operations.items() if step.site not in known), None
        )

    def _are_among(self, before: Array, after: Array) -> bool:
        """With rows that mean nothing known, values can only be looked for in any place."""
        old, new = (np.sort(each, axis=None).astype(float) for each in (before, after))
        if len(old) and len(old) < len(new):
            above = np.searchsorted(new, old).clip(1, len(new) - 1)
            is_nearer = np.abs(new[above - 1] - old) < np.abs(new[above] - old)
            new = new[above - is_nearer]
        return not len(old) or self._tolerance.agree(old, new)


def _all_visits(run: _Run, site: Hashable) -> Array:
    return np.concatenate([each.ravel() for step, each in run.arrays.items() if step.site == site])


def first_to_disagree(model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> Culprit:
    """``place`` is that of the graph which breaks the law."""
    taps = _Taps(model)
    finding = findings(law, TorchModel(model.binding, model.setup, intercept=taps), graphs)[place]
    if not isinstance(finding, Comparison):
        return Culprit()
    expected, actual = finding.expected, finding.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception) or _CALL not in actual:
        return Culprit()
    pairing = _Pairing(taps, expected, actual, model.epsilon)
    found = origin(pairing.run.operations, pairing.run.last, pairing.differs)
    if found.source:
        return found
    # A submodule that merely runs first in the other branch is not at fault.
    return Culprit(source=culprit_of(pairing.first_new_operation()).source)


def first_misshapen(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The first operation whose result lacks the rows that it has on ordinary graphs."""
    fields, run = _Taps(model).fields, _run(model, model.caller, graphs)
    batch = model.spec.batch(graphs)

    def is_misshapen(step: Step) -> bool | None:
        if step not in fields:
            return None
        return run.arrays[step].shape != fields[step][1].full_shape(batch)

    return origin(run.operations, run.last, is_misshapen)


def module_that_raised(model: TorchModel, law: Law, graphs: Sequence[Graph]) -> Culprit:
    raised_in = ""

    def traced(each: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int) -> Call:
        nonlocal raised_in
        copy, trace = each.copy_for_a_call(), Trace()
        try:
            with trace.following(copy.root):
                returned = caller(copy, graphs, seed=seed)
        except ModelError:
            raised_in = trace.running[-1].name if trace.running else ""
            raise
        return split(caller.spec.outputs, returned.arrays(), caller.spec.batch(graphs))

    findings(law, TorchModel(model.binding, model.setup, intercept=traced), graphs)
    return Culprit(raised_in)
