"""Adds to a spec the outputs that cannot be understood from their shapes alone.

There are two sorts, and each takes further trial calls:

- Integers may be labels, such as classes, which can be compared. Or they may be indices, such as
  node ids, which rightly change when the nodes are renumbered, and so are left out.
- An output of ``[3 * N, F]`` may have each node's three rows next to each other, or N rows apart.
"""

from collections.abc import Sequence
from dataclasses import replace

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.outputs import several_rows
from gnncheck.inference.outputs.axes import learn_discrete_fields
from gnncheck.inference.outputs.labels import holds_labels
from gnncheck.inference.outputs.renumbered_calls import RenumberedCalls
from gnncheck.inference.trials import TrialCall, Trials


def with_further_outputs(
    trials: Trials, spec: Spec, calls: Sequence[TrialCall], edges_change: bool
) -> Spec:
    """The spec with each such output that can be compared with no risk of a false alarm.

    Args:
        calls: the calls that have run under the spec so far.
        edges_change: whether a transform changes the edges, so that no output is read as per edge.
    """
    integer_fields = learn_discrete_fields(spec, calls, edges_change)
    candidates_by_path = {
        path: several_rows.candidate_fields(path, spec, calls)
        for path, field in spec.outputs.items()
        if field.rows == Level.UNKNOWN and path in calls[0].arrays
    }
    if not integer_fields and not any(candidates_by_path.values()):
        return spec

    evidence = RenumberedCalls(trials, spec, calls)
    outputs = dict(spec.outputs)
    for path, candidates in candidates_by_path.items():
        if (chosen := several_rows.chosen_field(path, candidates, evidence)) is not None:
            outputs[path] = chosen
    for path, field in integer_fields.items():
        if holds_labels(path, field, evidence):
            outputs[path] = field
    return replace(spec, outputs=outputs)
