"""Runs a model on a record's cases, and finds where it gives other outputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.compare.records.layers import LayerCall
from gnncheck.compare.records.record import Case, Expected, Record
from gnncheck.compare.records.running import Ran, Runner
from gnncheck.compare.records.weights import Loading, Map
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Part
from gnncheck.properties.engine.tolerance import jitter_size
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.binding import Binding


class Difference(NamedTuple):
    """A case on which the model does not give what was recorded.

    Attributes:
        now: what it gives, which is None for an output that is gone, or else what it raised.
        place: which graph of the case ``path`` is an output for.
    """

    case: Case
    now: Part | ModelError | OutsideDomain | None
    place: int = 0
    path: str = ""

    @property
    def recorded(self) -> Expected:
        return self.case.outputs[self.place][self.path]


class Replay:
    """A bound model beside a record."""

    def __init__(self, binding: Binding, record: Record, graphs: Sequence[Graph]) -> None:
        self.binding, self.record, self._graphs = binding, record, graphs
        #: Those that the model can be called on.
        self.cases = [case for case in record.cases if case.way.form in ("", *binding.forms)]

    def graphs_of(self, case: Case) -> list[Graph]:
        return [self._graphs[place] for place in case.graphs]

    def size_of(self, case: Case) -> tuple[int, int]:
        """The case's numbers of nodes and of edges."""
        graphs = self.graphs_of(case)
        return sum(each.num_nodes for each in graphs), sum(each.num_edges for each in graphs)

    def differences(self, cases: Sequence[Case], weight_map: Map | None) -> Iterator[Difference]:
        """One for each case that differs. With no map, the model keeps its own weights."""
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
        rounding = 30 * jitter_size(max(case.epsilon, runner.model.epsilon))
        calls = []
        for name, fingerprint in zip(ran.layers, ran.fingerprints, strict=True):
            # Any recorded layer may be the match. Axis 1 is the layer's input, then its output.
            distances = np.abs(case.fingerprints - fingerprint).max(axis=2)  # [recorded layers, 2]
            is_close = distances <= rounding * fingerprint[:, 0]
            input_agrees, output_agrees = is_close.any(axis=0)
            calls.append(LayerCall(name, bool(input_agrees), bool(output_agrees)))
        return calls

    def _difference(self, case: Case, runner: Runner) -> Difference | None:
        """The first output of the case that is not as recorded, or the error, or else None."""
        try:
            ran: Ran = runner(self.graphs_of(case))
        except (ModelError, OutsideDomain) as error:
            return Difference(case, error)
        # The model may now compute in coarser floats than it did.
        slack = max(jitter_size(runner.model.epsilon) / jitter_size(case.epsilon), 1.0)
        for place, (recorded, output) in enumerate(zip(case.outputs, ran.outputs, strict=True)):
            for path, expected in recorded.items():
                now = output.get(path)
                if now is None and case.way.gradients:
                    continue  # The model no longer has that weight, or has renamed that input.
                if now is None or (gaps(expected, now) > slack * expected.allowed).any():
                    return Difference(case, now, place, path)
        return None


def gaps(expected: Expected, now: Part) -> Array:
    """Each entry's absolute difference: infinite for a NaN or another shape, and 0 if equal."""
    if now.values.shape != expected.values.shape:
        return np.array([np.inf])
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.subtract(now.values, expected.values, dtype=float))
    return np.where(now.values == expected.values, 0.0, np.nan_to_num(sizes, nan=np.inf))
