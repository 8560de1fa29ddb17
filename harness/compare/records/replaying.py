"""Runs a model on the cases of a record, and finds where it gives other outputs.

A *record* is a file of an earlier model's weights, and of its outputs in some cases. A case has
some graphs and a ``way``: the settings to run them with, such as the form of the call, noise on the
weights, or training mode. A *weight map* turns the record's state dict into the model's.

A case also keeps a *fingerprint* of each layer's inputs, and another of its outputs. A fingerprint
is two numbers: the sum of the absolute values, and the sum of the positive values.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.compare.records.layers import LayerCall
from gnncheck.compare.records.record import Case, Expected, Record
from gnncheck.compare.records.running import Runner
from gnncheck.compare.records.weights import Loading, Map
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Part
from gnncheck.properties.engine.tolerance import jitter_size
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding

#: Two fingerprints agree to within this many times the size of a jitter, which is the smallest
#: relative change that makes floats round differently.
_FINGERPRINT_TOLERANCE = 30


class Difference(NamedTuple):
    """A case on which the model does not give what was recorded.

    Attributes:
        now: the array that the model now gives, or the error that it raised, or None if it no
            longer has this output.
        place: the index, among the case's graphs, of the graph whose output differs.
        path: the output that differs.
    """

    case: Case
    now: Part | ModelError | OutsideDomain | None
    place: int = 0
    path: str = ""

    @property
    def recorded(self) -> Expected:
        return self.case.outputs[self.place][self.path]


class Replay:
    """Compares one model with one record. ``graphs`` are the record's graphs, decoded."""

    def __init__(self, binding: Binding, record: Record, graphs: Sequence[Graph]) -> None:
        self.binding, self.record, self._graphs = binding, record, graphs
        #: The record's cases, except those in a form of the call that the model no longer has.
        self.cases = [case for case in record.cases if case.way.form in ("", *binding.forms)]

    def graphs_of(self, case: Case) -> list[Graph]:
        return [self._graphs[place] for place in case.graphs]

    def size_of(self, case: Case) -> tuple[int, int]:
        """The case's numbers of nodes and of edges."""
        graphs = self.graphs_of(case)
        return sum(each.num_nodes for each in graphs), sum(each.num_edges for each in graphs)

    def differences(self, cases: Sequence[Case], weight_map: Map | None) -> Iterator[Difference]:
        """The first difference in each case. With no map, the model keeps its own weights."""
        for way in dict.fromkeys(case.way for case in cases):
            runner = Runner(self.binding, way, Loading(self.record, weight_map))
            for case in cases:
                if case.way == way and (found := self._difference(case, runner)):
                    yield found

    def agrees(self, cases: Sequence[Case], weight_map: Map | None) -> bool:
        return next(self.differences(cases, weight_map), None) is None

    def layer_calls(self, case: Case, weight_map: Map | None) -> list[LayerCall]:
        """The calls of submodules on this case, in the order of returning. Empty if it raises."""
        runner = Runner(self.binding, case.way, Loading(self.record, weight_map))
        try:
            ran = runner(self.graphs_of(case), with_layers=True)
        except (ModelError, OutsideDomain):
            return []
        tolerance = _FINGERPRINT_TOLERANCE * jitter_size(max(case.epsilon, runner.model.epsilon))
        # Layers may have been renamed, so a fingerprint may agree with that of any recorded layer.
        recorded_inputs, recorded_outputs = case.fingerprints[:, 0], case.fingerprints[:, 1]
        calls = []
        for name, (of_inputs, of_outputs) in zip(ran.layers, ran.fingerprints, strict=True):
            input_agrees = _is_recorded(of_inputs, recorded_inputs, tolerance)
            output_agrees = _is_recorded(of_outputs, recorded_outputs, tolerance)
            calls.append(LayerCall(name, input_agrees, output_agrees))
        return calls

    def _difference(self, case: Case, runner: Runner) -> Difference | None:
        """The first output of the case that is not as recorded, or the error, or else None."""
        try:
            ran = runner(self.graphs_of(case))
        except (ModelError, OutsideDomain) as error:
            return Difference(case, error)
        # If the model now computes in less precise floats than it did, allow it more error.
        slack = max(jitter_size(runner.model.epsilon) / jitter_size(case.epsilon), 1.0)
        for place, (recorded, output) in enumerate(zip(case.outputs, ran.outputs, strict=True)):
            for path, expected in recorded.items():
                now = output.get(path)
                # In a case of gradients, each "output" is the gradient of one weight or input.
                # The model may rightly have dropped that weight, or renamed that input.
                if now is None and case.way.gradients:
                    continue
                if now is None or (gaps(expected, now) > slack * expected.allowed).any():
                    return Difference(case, now, place, path)
        return None


def _is_recorded(fingerprint: Array, recorded: Array, tolerance: float) -> bool:
    """Whether the fingerprint, of shape [2], is close to a row of ``recorded``, [layers, 2]."""
    sum_of_absolute_values, _ = fingerprint  # The rounding of both sums grows with this sum.
    distances = np.abs(recorded - fingerprint).max(axis=1)  # [layers]
    return bool((distances <= tolerance * sum_of_absolute_values).any())


def gaps(expected: Expected, now: Part) -> Array:
    """Each entry's absolute difference: infinite for a NaN or another shape, and 0 if equal."""
    if now.values.shape != expected.values.shape:
        return np.array([np.inf])
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.subtract(now.values, expected.values, dtype=float))
    return np.where(now.values == expected.values, 0.0, np.nan_to_num(sizes, nan=np.inf))
