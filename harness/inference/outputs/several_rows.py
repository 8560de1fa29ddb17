"""Finds the layout of an output that has several rows for each node, such as ``[3 * N, F]``.

The shape allows two layouts. A node's three rows may be next to each other, or N rows apart, as
after ``torch.cat`` of three heads. Renumbering the nodes shows which layout it is.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.spec.batch import NODES
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.outputs.fields import flat_node_fields
from gnncheck.inference.outputs.renumbered_calls import RenumberedCalls
from gnncheck.inference.symmetry.same_outputs import holds_same_values
from gnncheck.inference.trials import TrialCall
from gnncheck.reference.graphs.graph import Array


def candidate_fields(path: str, spec: Spec, calls: Sequence[TrialCall]) -> list[Field]:
    """A field for each layout, if the output has k > 1 rows for each node. Else an empty list."""
    shapes = [call.arrays[path].shape for call in calls]
    ranks = {len(shape) for shape in shapes}
    if len(ranks) > 1 or spec.node_types:
        return []
    lengths_by_axis = list(zip(*shapes, strict=True))  # [axes, calls]
    varying_axes = [axis for axis, lengths in enumerate(lengths_by_axis) if len(set(lengths)) > 1]
    if len(varying_axes) != 1:
        return []

    [axis] = varying_axes
    lengths = list(lengths_by_axis[axis])
    node_counts = [spec.batch(call.graphs).count(NODES) for call in calls]
    k = lengths[0] // node_counts[0]
    if k < 2 or lengths != [k * count for count in node_counts]:
        return []
    return flat_node_fields(shapes[0], axis, rows_per_node=k)


def chosen_field(path: str, candidates: Sequence[Field], evidence: RenumberedCalls) -> Field | None:
    """The candidate that the output should be checked as, or None if that risks a false alarm."""
    for field in candidates:
        if evidence.follows_rows(path, field):
            return field
    if candidates and _scrambles_rows(path, evidence):
        return candidates[0]  # No layout could be right, so any of them shows the fault.
    return None


def _scrambles_rows(path: str, evidence: RenumberedCalls) -> bool:
    """Whether renumbering keeps all the output's values, but regroups them into different rows.

    That happens if a model calls ``view`` where it should call ``transpose``. Rows that are merely
    in an unknown order would still have the same sums.
    """
    first_lengths = {len(call.arrays[path]) for call in evidence.singles}
    first_axis_follows_the_nodes = len(first_lengths) != 1
    if not first_axis_follows_the_nodes:
        return False
    for renumbering in evidence.renumberings:
        if path not in renumbering.after.arrays:
            continue
        before, after = renumbering.before.arrays[path], renumbering.after.arrays[path]
        keeps_values = holds_same_values(before, after)
        if keeps_values and not holds_same_values(_row_sums(before), _row_sums(after)):
            return True
    return False


def _row_sums(values: Array) -> Array:
    return np.asarray(values.reshape(len(values), -1).sum(axis=1))
