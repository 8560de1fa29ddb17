"""Finds the first operation inside a model whose result already breaks a law.

A law compares the outputs of two calls, such as on a graph and on its relabelling, and knows how
to line them up. So the law is run once more, on a stand-in for the model whose outputs are the
results of all its *steps*. A step is one run of one tensor operation. The earliest step that
differs, on the way to the real output, is the culprit.
"""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gnncheck.checking.culprit import culprit_of
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.inference.outputs.axes import learn_field
from gnncheck.inference.trials import TrialCall
from gnncheck.instruments.history import History, Step, StepKey
from gnncheck.instruments.submodules import SubmoduleVisits
from gnncheck.properties.engine.failure import Culprit
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.scales import MASKED
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import Caller, argument_tensors, as_arrays
from gnncheck.torch_models.torch_model import TorchModel

#: The name of an extra output that holds the number of its call. From it, we can tell afterwards
#: which two calls the law compared.
_CALL = "call"
#: The least scale for the tolerance, so that values which cancel to nearly zero do not differ.
_LEAST_SCALE = 0.01


class _RecordedCall(NamedTuple):
    """One call of the model, with the result of every step.

    Attributes:
        arrays: what each step gave, with large numbers in place of those that are not finite.
        integers: the call's integer arguments.
        last: the steps that made the tensors which the call returned.
    """

    history: History
    arrays: dict[StepKey, Array]
    integers: list[Array]
    last: list[StepKey]

    def all_visits(self, site: Hashable) -> Array:
        """All the values that one place in the code gave, however often it ran, in one vector."""
        visits = [values.ravel() for key, values in self.arrays.items() if key.site == site]
        return np.concatenate(visits)


def _record(
    model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int = 0
) -> _RecordedCall:
    """Call the model, and keep the result of every step."""
    copy = model.copy_for_a_call()
    integers: list[Array] = []

    def note_integers(arguments: dict[str, Any]) -> None:
        given = as_arrays(argument_tensors(arguments)).values()
        integers.extend(values.copy() for values in given if values.dtype.kind == "i")

    with History(copy.root) as history:
        returned = caller(copy, graphs, seed=seed, before=note_integers)
    not_compared = model.binding.unread
    compared = [each for path, each in returned.tensors.items() if path not in not_compared]
    last = history.makers(compared)
    results: Any = {key: step.tensor for key, step in history.steps.items()}
    arrays: Any = {key: _made_finite(values) for key, values in as_arrays(results).items()}
    return _RecordedCall(history, arrays, integers, last)


def _made_finite(values: Array) -> Array:
    """MASKED is a huge finite number, which the tolerance leaves out of an array's scale."""
    if np.isfinite(values).all():
        return values
    return np.nan_to_num(values, nan=-2 * MASKED, posinf=MASKED, neginf=-MASKED)


def _fields_of_steps(model: TorchModel) -> dict[StepKey, Field]:
    """The steps whose rows are nodes, edges or graphs. All laws that fail share the answer."""
    key = _fields_of_steps, model.setup
    if key not in model.traits.memo:
        model.traits.memo[key] = _learn_fields_of_steps(model)
    fields: dict[StepKey, Field] = model.traits.memo[key]
    return fields


def _few_probes(probes: Sequence[Sequence[Graph]]) -> list[Sequence[Graph]]:
    """Two graphs and the last probe, which is a batch if any is. Recording a call is slow."""
    first_two, others = probes[:2], probes[2:]
    return [*first_two, *others[-1:]]


def _learn_fields_of_steps(model: TorchModel) -> dict[StepKey, Field]:
    """Tell what the rows of each step are, from how its shape varies between ordinary graphs."""
    isolated = model.copy(replace(model.setup, isolated=True))  # Each call gets a new copy.
    probed: list[tuple[Sequence[Graph], dict[StepKey, Array]]] = []
    for graphs in _few_probes(model.binding.probes):
        with suppress(ModelError, OutsideDomain):
            probed.append((graphs, _record(isolated, isolated.caller, graphs).arrays))
    transform = model.caller.transform
    edges_moved = transform is not None and transform.moves_edges

    fields = {}
    _, first_arrays = probed[0]
    for key, values in first_arrays.items():
        # Integers are mostly row indices, which are meant to differ between the calls.
        is_integer = values.dtype.kind == "i"
        always_runs = all(key in arrays for _, arrays in probed)
        if is_integer or not always_runs:
            continue
        # Infer the step's field as if it were the model's only output, under an empty path.
        probes = [TrialCall(graphs, {"": arrays[key]}) for graphs, arrays in probed]
        field = learn_field("", model.spec, probes, edges_moved)
        if field.rows not in (Level.BATCH, Level.UNKNOWN):
            fields[key] = field
    return fields


class _StepsAsOutputs:
    """Makes a model's calls in its place, and returns every step's result as an output.

    The law then lines up the steps of its two calls, just as it would line up real outputs.

    Attributes:
        paths: the name under which the law is given each step.
    """

    def __init__(self, fields: dict[StepKey, Field]) -> None:
        self.calls: list[_RecordedCall] = []
        self.paths = {key: f"step {number}" for number, key in enumerate(fields)}
        self._fields = fields

    def __call__(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        call, batch = _record(model, caller, graphs, seed), model.spec.batch(graphs)
        call_number = np.full((1, 1), float(len(self.calls)))
        self.calls.append(call)
        outputs = [{_CALL: Part(Level.GRAPH, call_number)} for _ in graphs]
        for key, field in self._fields.items():
            if key not in call.arrays:
                continue
            path = self.paths[key]
            with suppress(ModelError):  # It has other rows here than on ordinary graphs.
                parts = split({path: field}, {path: call.arrays[key]}, batch).outputs
                for output, part in zip(outputs, parts, strict=True):
                    output.update(part)
        return Call(list(outputs))

    def call_behind(self, output: Output) -> _RecordedCall | None:
        """The call that gave this output, or None if that cannot be told.

        A law that transforms its outputs, as by a rotation, also changes the call's number.
        """
        if _CALL not in output:
            return None
        number = output[_CALL].values.item()
        return self.calls[int(number)] if number in range(len(self.calls)) else None


class _ComparedCalls:
    """The two calls that a law compared. The first, behind ``expected``, may be unknown.

    It counts as unknown too if both sides of the comparison come from one call.
    """

    def __init__(
        self, steps: _StepsAsOutputs, expected: Output, actual: Output, epsilon: float
    ) -> None:
        self._paths, self._expected, self._actual = steps.paths, expected, actual
        self._tolerance = Tolerance.of_floats(epsilon, _LEAST_SCALE)
        self._second = steps.calls[int(actual[_CALL].values.item())]
        first = steps.call_behind(expected)
        self._first = None if first is self._second else first

    def first_to_differ(self) -> Step | None:
        """The step of the second call at which the compared output first went wrong, if any."""
        return self._second.history.first_wrong(self._second.last, self._differs)

    def first_in_a_new_branch(self) -> Step | None:
        """Where the second call ran code that the first did not."""
        if self._first is None:
            return None
        known = {step.location for step in self._first.history.steps.values()}
        for step in self._second.history.steps.values():
            if step.location not in known:
                return step
        return None

    def _differs(self, key: StepKey) -> bool | None:
        """Whether this step differs between the two calls, or None if there is no telling."""
        path = self._paths.get(key, "")
        if path in self._expected and path in self._actual:
            return not self._tolerance.agree(self._expected[path].values, self._actual[path].values)

        # The law could not line this step up, so compare its values without regard to their order.
        first, second = self._first, self._second
        if first is None or key not in first.arrays:
            return None
        before, after = first.arrays[key], second.arrays[key]
        if after.dtype.kind == "i" and not _have_the_same_integers(first, second):
            return None  # The calls got different indices, so their integers may differ too.
        if self._are_among(before, after):
            return None  # The right values may still be in the wrong rows.
        # In a loop over graphs or nodes, the same values may come up in another iteration.
        return not self._are_among(first.all_visits(key.site), second.all_visits(key.site))

    def _are_among(self, before: Array, after: Array) -> bool:
        """Whether the values in ``before`` also occur in ``after``, in any order."""
        old = np.sort(before, axis=None).astype(float)
        new = np.sort(after, axis=None).astype(float)
        if not len(old):
            return True
        if len(old) < len(new):  # As for a graph alone, and then in a batch.
            new = _nearest(new, old)
        return self._tolerance.agree(old, new)


def _nearest(sorted_values: Array, wanted: Array) -> Array:
    """For each wanted number, the nearest of the values."""
    place_above = np.searchsorted(sorted_values, wanted).clip(1, len(sorted_values) - 1)
    below, above = sorted_values[place_above - 1], sorted_values[place_above]
    nearest: Array = np.where(np.abs(below - wanted) < np.abs(above - wanted), below, above)
    return nearest


def _have_the_same_integers(first: _RecordedCall, second: _RecordedCall) -> bool:
    """Whether the calls' integer arguments hold the same numbers, in any order."""
    return all(
        np.array_equal(np.sort(old, axis=None), np.sort(new, axis=None))
        for old, new in zip(first.integers, second.integers, strict=False)
    )


def first_to_disagree(model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> Culprit:
    """The first step to differ, for the graph at index ``place``, which breaks the law."""
    steps = _StepsAsOutputs(_fields_of_steps(model))
    finding = findings(law, TorchModel(model.binding, model.setup, intercept=steps), graphs)[place]
    if not isinstance(finding, Comparison):
        return Culprit()
    expected, actual = finding.expected, finding.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception) or _CALL not in actual:
        return Culprit()
    calls = _ComparedCalls(steps, expected, actual, model.epsilon)
    found = culprit_of(calls.first_to_differ())
    if found.source:
        return found
    # Name only the line. A submodule that merely runs first in the other branch is not at fault.
    return Culprit(source=culprit_of(calls.first_in_a_new_branch()).source)


def first_misshapen(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The first operation whose result lacks the rows that it has on ordinary graphs."""
    fields, batch = _fields_of_steps(model), model.spec.batch(graphs)
    call = _record(model, model.caller, graphs)

    def is_misshapen(key: StepKey) -> bool | None:
        if key not in fields:
            return None
        return call.arrays[key].shape != fields[key].full_shape(batch)

    return culprit_of(call.history.first_wrong(call.last, is_misshapen))


def module_that_raised(model: TorchModel, law: Law, graphs: Sequence[Graph]) -> Culprit:
    """The innermost submodule that was running when one of the law's calls raised."""
    raised_in = ""

    def call(called: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int) -> Call:
        nonlocal raised_in
        copy, visits = called.copy_for_a_call(), SubmoduleVisits()
        on_cpu = copy.cpu_copy  # On a GPU, most errors are raised by the call's trial on the CPU.
        try:
            with ExitStack() as following:
                following.enter_context(visits.following(copy.root))
                if on_cpu is not None:
                    following.enter_context(visits.following(on_cpu.root))
                returned = caller(copy, graphs, seed=seed)
        except ModelError:
            raised_in = visits.innermost
            raise
        return split(caller.spec.outputs, returned.arrays(), caller.spec.batch(graphs))

    findings(law, TorchModel(model.binding, model.setup, intercept=call), graphs)
    return Culprit(raised_in)
