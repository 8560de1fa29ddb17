"""Outputs that shapes alone cannot settle: integers, and several rows for each node."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.axes import learn_discrete_fields, several_rows_each
from gnncheck.inference.trials import Probe, Trials
from gnncheck.properties.engine.cases import fits_one_call
from gnncheck.properties.engine.model import ModelError
from gnncheck.properties.engine.outputs import Part, in_order_of
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.graph import Array


def with_further_outputs(
    trials: Trials, spec: Spec, probes: Sequence[Probe], edges_moved: bool
) -> Spec:
    """The spec with those of them that can be compared with no risk of a false alarm."""
    discrete = learn_discrete_fields(spec, probes, edges_moved)
    unknown = [path for path, field in spec.outputs.items() if field.rows == Level.UNKNOWN]
    readings = {p: several_rows_each(p, spec, probes) for p in unknown if p in probes[0].arrays}
    if not discrete and not any(readings.values()):
        return spec
    evidence, fields = _Evidence(trials, spec, probes), dict(spec.outputs)
    for path, candidates in readings.items():
        fitting = [field for field in candidates if evidence.follows_rows(path, field)]
        if not fitting and evidence.mixes_rows(path):
            fitting = candidates  # No order of the rows would be right, so either shows the fault.
        fields[path] = next(iter(fitting), fields[path])
    for path, field in discrete.items():
        if evidence.follows_rows(path, field) and not evidence.may_be_a_numbering(path, field):
            fields[path] = field
    return replace(spec, outputs=fields)


class _Evidence:
    """Calls on the probe graphs renumbered, and on each beside a copy of itself."""

    def __init__(self, trials: Trials, spec: Spec, probes: Sequence[Probe]) -> None:
        self._spec = spec
        self._singles = [probe for probe in probes if len(probe.graphs) == 1]
        self._moved = [
            (probe, moved)
            for probe in self._singles
            for moved in trials.successes(spec, [[spec.schema.mend(renumbered(probe.graphs[0]))]])
        ]
        twins = [[probe.graphs[0]] * 2 for probe in self._singles]
        self._twins = trials.successes(spec, [pair for pair in twins if fits_one_call(spec, pair)])

    def _parts(self, path: str, field: Field, probe: Probe) -> list[Part]:
        call = split({path: field}, probe.arrays, self._spec.batch(probe.graphs))
        return [output[path] for output in call.outputs]

    def follows_rows(self, path: str, field: Field) -> bool:
        """Whether values move with their rows, as numbers of nodes or clusters do not."""
        try:
            pairs = [self._parts(path, field, probe) for probe in self._twins]
            for probe, moved in self._moved:
                [before], [after] = (self._parts(path, field, each) for each in (probe, moved))
                restored = in_order_of(probe.graphs[0], moved.graphs[0], {path: after})
                pairs.append([before, restored[path]])
        except ModelError:
            return False
        return bool(self._moved) and all(ROUGHLY.agree(a.values, b.values) for a, b in pairs)

    def may_be_a_numbering(self, path: str, field: Field) -> bool:
        """Whether it counts up from zero as far as each graph needs, as ``unique`` does."""
        if field.dtype == "bool":
            return False
        used = [np.unique(probe.arrays[path]) for probe in self._singles]
        counts_up = all(np.array_equal(values, np.arange(len(values))) for values in used)
        return counts_up and (len(set(map(len, used))) > 1 or not self._twins)

    def mixes_rows(self, path: str) -> bool:
        """Whether renumbering keeps all the values, and yet makes other rows of them."""

        def same(before: Array, after: Array) -> bool:
            return ROUGHLY.agree(np.sort(before, axis=None), np.sort(after, axis=None))

        def row_sums(values: Array) -> Array:
            return np.asarray(values.reshape(len(values), -1).sum(axis=1))

        pairs = [(a.arrays[path], b.arrays[path]) for a, b in self._moved if path in b.arrays]
        grows_first = len({len(probe.arrays[path]) for probe in self._singles}) > 1
        return grows_first and any(
            same(before, after) and not same(row_sums(before), row_sums(after))
            for before, after in pairs
        )
