"""Outputs that shapes alone cannot tell: integers, and several rows for each node.

Integers may be *labels*, such as classes, which keep their values when the nodes are renumbered and
so can be compared. Or they may be *indices* of nodes or clusters, which rightly change.

An output of ``[3 * N, F]`` has two *layouts*: a node's three rows are adjacent, or N apart.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnncheck.encode.results import split
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.outputs.axes import learn_discrete_fields, several_rows_each
from gnncheck.inference.symmetry.same_outputs import holds_same_values
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.properties.engine.model import ModelError
from gnncheck.properties.engine.outputs import Part, in_order_of
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.graph import Array

#: Sparse graphs of these sizes, and of this degree at most, show whether values grow with a graph.
#: The smaller ones have as many nodes in all, so that a rare label is as likely to show on them.
_FEWER_NODES, _MORE_NODES, _HUB_DEGREE = (29, 31, 33, 35), 128, 8
#: On the largest, indices have grown by this factor and reach this value. Labels and counts do not.
_LEAST_GROWTH, _LEAST_INDEX = 1.5, 8
#: Wrong labels seldom rise from each of so many copies of a graph to the next, as indices do.
_COPIES = 4


def with_further_outputs(
    trials: Trials, spec: Spec, probes: Sequence[TrialCall], edges_moved: bool
) -> Spec:
    """The spec with each such output that can be compared with no risk of a false alarm.

    ``edges_moved`` says that a transform changes the edges, so no output is read as per edge.
    """
    discrete = learn_discrete_fields(spec, probes, edges_moved)
    layouts_by_path = {
        path: several_rows_each(path, spec, probes)
        for path, field in spec.outputs.items()
        if field.rows == Level.UNKNOWN and path in probes[0].arrays
    }
    if not discrete and not any(layouts_by_path.values()):
        return spec

    evidence, fields = _Evidence(trials, spec, probes), dict(spec.outputs)
    for path, layouts in layouts_by_path.items():
        fitting = [layout for layout in layouts if evidence.follows_rows(path, layout)]
        if fitting:
            fields[path] = fitting[0]
        elif layouts and evidence.scrambles_rows(path):
            fields[path] = layouts[0]  # No layout would be right, so any shows the fault.
    for path, field in discrete.items():
        if evidence.holds_labels(path, field):
            fields[path] = field
    return replace(spec, outputs=fields)


class _Evidence:
    """Calls on the probe graphs renumbered, and on each beside a copy of itself."""

    def __init__(self, trials: Trials, spec: Spec, probes: Sequence[TrialCall]) -> None:
        self._trials, self._spec = trials, spec
        self._singles = [probe for probe in probes if len(probe.graphs) == 1]
        self._moved = [
            (probe, moved)
            for probe in self._singles
            for moved in trials.successful_calls(
                spec, [[spec.schema.repair(renumbered(probe.graphs[0]))]]
            )
        ]
        twins = [[probe.graphs[0]] * 2 for probe in self._singles]
        self._twins = trials.successful_calls(
            spec, [pair for pair in twins if fits_one_call(spec, pair)]
        )

    def _parts(self, path: str, field: Field, probe: TrialCall) -> list[Part]:
        call = split({path: field}, probe.arrays, self._spec.batch(probe.graphs))
        return [output[path] for output in call.outputs]

    def _in_both_numberings(self, path: str, field: Field) -> list[list[Part]]:
        """Each probe's output, and its output when renumbered, with the rows put back."""
        pairs = []
        for probe, moved in self._moved:
            [before], [after] = (self._parts(path, field, each) for each in (probe, moved))
            restored = in_order_of(probe.graphs[0], moved.graphs[0], {path: after})
            pairs.append([before, restored[path]])
        return pairs

    def holds_labels(self, path: str, field: Field) -> bool:
        """Whether whole numbers are labels or counts, right or wrong, and so are no indices."""
        if field.dtype == "bool":
            return True
        if self.follows_rows(path, field):
            return not self._may_number_clusters(path)
        # They do not move with their rows. That is a fault, unless they show a sign of indices.
        try:
            are_indices = self._only_names_groups(path, field) or self._may_grow(path)
        except ModelError:  # Its rows are not what they seemed.
            return False
        return not are_indices

    def follows_rows(self, path: str, field: Field) -> bool:
        """Whether values move with their rows, as numbers of nodes or clusters do not."""
        try:
            pairs = [self._parts(path, field, probe) for probe in self._twins]
            pairs += self._in_both_numberings(path, field)
        except ModelError:
            return False
        return bool(self._moved) and all(ROUGHLY.agree(a.values, b.values) for a, b in pairs)

    def _only_names_groups(self, path: str, field: Field) -> bool:
        """Whether the values only name groups of rows, as cluster numbers do.

        The same rows then share a value after renumbering. In a batch each graph keeps its own
        values, or they count on from graph to graph.
        """
        for before, after in self._in_both_numberings(path, field):
            if not _same_groups(before.values, after.values):
                return False
        return all(self._counts_on_in_a_batch(path, field, probe) for probe in self._singles)

    def _counts_on_in_a_batch(self, path: str, field: Field, single: TrialCall) -> bool:
        """Whether copies of a graph get its own values, or ones that count on from either end."""
        batch = [single.graphs[0]] * _COPIES
        if not fits_one_call(self._spec, batch):
            return True
        ran = self._trials.successful_calls(self._spec, [batch])
        if not ran:
            return True
        [alone] = self._parts(path, field, single)
        copies = [part.values for part in self._parts(path, field, ran[0])]
        is_as_alone = [np.array_equal(alone.values, copy) for copy in copies]
        steps = np.diff([copy.max(initial=0) for copy in copies])
        counts_up = is_as_alone[0] and (steps > 0).all()
        counts_down = is_as_alone[-1] and (steps < 0).all()
        return bool(all(is_as_alone) or counts_up or counts_down)

    def _may_grow(self, path: str) -> bool:
        """Whether a larger graph gives larger values, as for indices. True if none can be tried."""
        on_more = self._largest_value(path, _MORE_NODES)
        on_fewer = [self._largest_value(path, nodes) for nodes in _FEWER_NODES]
        found = [value for value in on_fewer if value is not None]
        if on_more is None or not found:
            return True
        return on_more >= _LEAST_INDEX and on_more > _LEAST_GROWTH * max(found)

    def _largest_value(self, path: str, nodes: int) -> int | None:
        graph = Corpus(self._spec, seed=0).large(nodes, _HUB_DEGREE)
        if graph is None:
            return None
        # The index of any one node is large in one of these two numberings.
        backwards = self._spec.schema.repair(graph.relabel(np.arange(graph.num_nodes)[::-1].copy()))
        probes = self._trials.successful_calls(self._spec, [[graph], [backwards]])
        found = [probe.arrays[path] for probe in probes if path in probe.arrays]
        return max((int(values.max(initial=0)) for values in found), default=None)

    def _may_number_clusters(self, path: str) -> bool:
        """Whether the values are 0, 1, ..., k, with a k that depends on the graph.

        Cluster numbers from ``unique`` move with their rows, but rightly change in a batch. Classes
        have one k for all graphs.
        """
        used = [np.unique(probe.arrays[path]) for probe in self._singles]
        if not all(np.array_equal(values, np.arange(len(values))) for values in used):
            return False
        count_varies = len({len(values) for values in used}) > 1
        no_batch_was_tried = not self._twins
        return count_varies or no_batch_was_tried

    def scrambles_rows(self, path: str) -> bool:
        """Whether renumbering keeps all the values, and yet makes other rows of them.

        That is what a ``view`` does where a ``transpose`` was meant. Rows that only change places
        keep their sums.
        """

        def row_sums(values: Array) -> Array:
            return np.asarray(values.reshape(len(values), -1).sum(axis=1))

        numbers_of_rows = {len(probe.arrays[path]) for probe in self._singles}
        if len(numbers_of_rows) == 1:  # The first axis does not follow the graph's size.
            return False
        pairs = [(a.arrays[path], b.arrays[path]) for a, b in self._moved if path in b.arrays]
        return any(
            holds_same_values(before, after)
            and not holds_same_values(row_sums(before), row_sums(after))
            for before, after in pairs
        )


def _same_groups(before: Array, after: Array) -> bool:
    """Whether the same places hold equal values. A single group must also keep its value."""
    groups = len(np.unique(before))
    if groups <= 1:
        return np.array_equal(before, after)
    pairings = len(set(zip(before.ravel(), after.ravel(), strict=True)))
    return groups == len(np.unique(after)) == pairings
