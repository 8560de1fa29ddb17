"""Learns what each axis of an output runs over, from calls on graphs of several sizes.

If graphs of 7 and 11 nodes give outputs of ``[7, 16]`` and ``[11, 16]``, then axis 0 runs over the
nodes and axis 1 has a fixed length. A ``TrialCall`` is one such call, with its graphs and its
outputs. ``Rows`` names a set that an axis may run over, such as the nodes of one type.

Throughout, ``edges_change`` says that the model or its transform adds, drops or reorders edges. No
output is then read as having a row for each edge of the input.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnncheck.generators.node_types import SEED_TYPE
from gnncheck.generators.spec.batch import EDGES, GRAPHS, NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Listed, Pooled
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Seeds
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.outputs.fields import (
    BY_SHAPE,
    PADDED_NODES,
    AxisMeaning,
    batched_graph_field,
    field_with,
)
from gnncheck.inference.outputs.lists import items_as_calls, list_pattern
from gnncheck.inference.trials import TrialCall


def learn_fields(spec: Spec, calls: Sequence[TrialCall], edges_change: bool) -> dict[str, Field]:
    """A field for each float output, or for each output if there are no floats."""
    all_paths = _returned_by_every_call(calls)
    paths = [path for path in all_paths if calls[0].arrays[path].dtype.kind == "f"] or all_paths
    integer_paths = [path for path in all_paths if path not in paths]
    edges_change = edges_change or _returns_other_edges(spec, calls, integer_paths)
    fields = {}
    for path in paths:
        pattern = list_pattern(path, calls)  # "output[*]", for a list with an item for each graph.
        if pattern is None:
            fields[path] = learn_field(path, spec, calls, edges_change, integer_paths)
            continue
        field = learn_field(pattern, spec, items_as_calls(pattern, calls), edges_change)
        # An item of one fixed shape seems to be of the whole call, but is of its own graph.
        rows = Level.GRAPH if field.rows == Level.BATCH else field.rows
        fields[pattern] = replace(field, rows=rows, layout=Listed())
    return fields


def learn_discrete_fields(
    spec: Spec, calls: Sequence[TrialCall], edges_change: bool
) -> dict[str, Field]:
    """A field for each integer or boolean output that the spec lacks, and whose rows are known."""
    dtypes = {path: calls[0].arrays[path].dtype for path in _returned_by_every_call(calls)}
    paths = [path for path in dtypes if dtypes[path].kind != "f" and path not in spec.outputs]
    edges_change = edges_change or _returns_other_edges(spec, calls, paths)
    fields = {}
    for path in paths:
        field = learn_field(path, spec, calls, edges_change)
        if field.rows not in (Level.BATCH, Level.UNKNOWN):
            fields[path] = replace(field, dtype=str(dtypes[path]))
    return fields


def learn_field(
    path: str,
    spec: Spec,
    calls: Sequence[TrialCall],
    edges_change: bool,
    integer_paths: Sequence[str] = (),
) -> Field:
    """The field of one output, from how its shape varies over the calls.

    ``integer_paths`` are other outputs. After pooling, one of them may be this one's batch vector.
    """
    rank = max(call.arrays[path].ndim for call in calls)
    # A model that calls squeeze() returns fewer axes for some calls. Those calls are left out.
    unsqueezed = [call for call in calls if call.arrays[path].ndim == rank]
    has_a_batch = any(len(call.graphs) > 1 for call in calls)
    # Pooling is recognised by the output's number of rows, so every call must have kept that axis.
    always_has_rows = rank > 0 and len(unsqueezed) == len(calls)
    if always_has_rows and has_a_batch:
        for batch_vector in integer_paths:
            if _is_batch_vector_after_pooling(batch_vector, path, calls):
                return Field(Level.POOLED, Scalar(), layout=Pooled(batch_vector), guess=BY_SHAPE)

    sets = _possible_sets(spec, edges_change)
    # An axis means a fixed length (an int), or a set, or None if it varies and follows no set.
    meanings = [_meaning_of_axis(axis, path, spec, unsqueezed, sets) for axis in range(rank)]
    varying = [meaning for meaning in meanings if not isinstance(meaning, int)]
    if varying == [None]:  # The only axis that varies follows no set. It may be [graphs * k].
        axis = meanings.index(None)
        per_graph = {call.arrays[path].shape[axis] / len(call.graphs) for call in unsqueezed}
        if len(per_graph) == 1:
            meanings[axis] = int(per_graph.pop())
            return batched_graph_field(meanings, axis)
    return field_with(meanings)


def _returned_by_every_call(calls: Sequence[TrialCall]) -> list[str]:
    return [path for path in calls[0].arrays if all(path in call.arrays for call in calls)]


def _possible_sets(spec: Spec, edges_change: bool) -> list[Rows]:
    """The sets that an axis may run over, in the order in which they are tried."""
    # A tensor with the nodes of several types has them in an order of the model's own choosing.
    sets = [NODES, PADDED_NODES, GRAPHS] if len(spec.node_types) < 2 else [GRAPHS]
    if spec.schema.has_queries:  # The pairs of nodes that a link predictor is asked to score.
        sets.append(Rows(Level.QUERY))
    if spec.fields_of(Seeds):  # The seed nodes, around which a subgraph was sampled.
        sets.append(Rows("node", SEED_TYPE))
    sets += [Rows("node", node_type) for node_type in spec.node_types]
    sets += [Rows("edge", relation) for relation in spec.relations]
    sets += [Rows(name) for name in spec.schema.sets]  # Further sets, such as faces or hyperedges.
    if not spec.relations and not edges_change:
        sets.append(EDGES)
    return sets


def _meaning_of_axis(
    axis: int, path: str, spec: Spec, calls: Sequence[TrialCall], sets: list[Rows]
) -> AxisMeaning:
    """The fixed length of an output's axis, or which of the ``sets`` it runs over, or None."""

    def size_of(rows: Rows, call: TrialCall) -> int:
        batch = spec.batch(call.graphs)
        return max(batch.sizes(NODES)) if rows == PADDED_NODES else batch.count(rows)

    def lengths_in(chosen: Sequence[TrialCall]) -> list[int]:
        return [call.arrays[path].shape[axis] for call in chosen]

    def set_followed_in(chosen: Sequence[TrialCall]) -> Rows | None:
        for rows in sets:
            if lengths_in(chosen) == [size_of(rows, call) for call in chosen]:
                return rows
        return None

    lengths = set(lengths_in(calls))
    if len(lengths) == 1:
        return int(lengths.pop())
    if (rows := set_followed_in(calls)) is not None:
        return rows

    # A model may mishandle batches. So go by the calls on one graph, and let the law `batching`
    # report the others.
    singles = [call for call in calls if len(call.graphs) == 1]
    lengths = set(lengths_in(singles))
    if len(lengths) > 1:
        return set_followed_in(singles)
    return GRAPHS if lengths == {1} else None


def _returns_other_edges(
    spec: Spec, calls: Sequence[TrialCall], integer_paths: Sequence[str]
) -> bool:
    """Whether some integer output has the shape of the input's edge list, but other values."""
    for call in calls:
        edge_index = spec.batch(call.graphs).ends()
        for path in integer_paths:
            returned = call.arrays[path]
            if returned.shape == edge_index.shape and not np.array_equal(returned, edge_index):
                return True
    return False


def _is_batch_vector_after_pooling(candidate: str, path: str, calls: Sequence[TrialCall]) -> bool:
    """Whether the output ``candidate`` gives a graph for each row of ``path``, as after pooling."""
    for call in calls:
        batch_vector = call.arrays[candidate]
        if batch_vector.shape != call.arrays[path].shape[:1]:
            return False
        if set(batch_vector.tolist()) != set(range(len(call.graphs))):
            return False
    # If there is always a row for each node of the input, nothing was pooled.
    return any(
        len(call.arrays[candidate]) != sum(graph.num_nodes for graph in call.graphs)
        for call in calls
    )
