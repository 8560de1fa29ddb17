"""Learns what the rows of each output are, for a model that is made for one fixed graph.

For other models, the rows are learnt from how an output's shape changes with the size of the graph.
Here the number of nodes never changes. So each layout that fits an output's shape is tried, to see
under which layout the output follows a renumbering of the nodes.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import EDGES, NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.outputs.fields import field_with, flat_node_fields, unbatched_graph_field
from gnncheck.inference.symmetry.same_outputs import comparable, holds_same_values
from gnncheck.inference.trials import TrialCall
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.tolerance import ROUGHLY

#: The field of an output whose rows are not understood. Only its sorted values are compared.
_IN_ANY_ORDER = Field(Level.UNKNOWN, Scalar())


class ThreeCalls(NamedTuple):
    """Three calls that ran: on the user's graph, on that graph renumbered, and with fewer edges."""

    original: TrialCall
    renumbered: TrialCall
    with_fewer_edges: TrialCall


def learn_outputs(spec: Spec, calls: ThreeCalls) -> dict[str, Field]:
    """The field of each output, by its path. Integer outputs are left out if there are floats."""
    paths = comparable(dict(calls.original.arrays))
    return {path: _field_of(path, spec, calls) for path in paths}


def _field_of(path: str, spec: Spec, calls: ThreeCalls) -> Field:
    shape = _shape(calls.original, path)
    if any(_shape(call, path) != shape for call in calls):
        return _field_of_changing_shape(path, calls)

    num_nodes = calls.original.graphs[0].num_nodes
    with_node_axes = list(_fields_with_node_axes(shape, num_nodes))
    of_whole_graph = unbatched_graph_field(shape)
    for field in [*with_node_axes, of_whole_graph, *_flattened_node_fields(shape, num_nodes)]:
        if _follows_the_renumbering(path, field, spec, calls):
            return field

    # No layout works. That is no fault if the nodes are in several sets, such as users and items,
    # and the output has rows for just one set. The spec then keeps its nodes sorted by set.
    has_several_sets = "node" in spec.order
    before, after = calls.original.arrays[path], calls.renumbered.arrays[path]
    is_only_reordered = holds_same_values(before, after)
    if has_several_sets and is_only_reordered:
        return _IN_ANY_ORDER
    # The model has a fault. An axis as long as the nodes says what the output should have been.
    if with_node_axes:
        return with_node_axes[0]
    # A matrix, or values that only changed places, may have rows for something that is not known.
    # Comparing those rows in order would report a difference that is no fault.
    may_have_unknown_rows = len(shape) > 1 or is_only_reordered
    return _IN_ANY_ORDER if may_have_unknown_rows else of_whole_graph


def _follows_the_renumbering(path: str, field: Field, spec: Spec, calls: ThreeCalls) -> bool:
    """Whether the output, if it is read as this field, is the same once its rows are put back."""
    before, after = (
        split({path: field}, call.arrays, spec.batch(call.graphs)).outputs[0]
        for call in (calls.original, calls.renumbered)
    )
    restored = in_order_of(calls.original.graphs[0], calls.renumbered.graphs[0], after)
    return ROUGHLY.agree(before[path].values, restored[path].values)


def _field_of_changing_shape(path: str, calls: ThreeCalls) -> Field:
    """An output whose shape changes from call to call is understood only if it is per edge."""
    [graph] = calls.original.graphs
    [sparser_graph] = calls.with_fewer_edges.graphs
    shape = _shape(calls.original, path)
    row_shape = shape[1:]
    has_a_row_for_each_edge = shape[:1] == (graph.num_edges,) and graph.num_nodes not in row_shape
    sparser_shape = _shape(calls.with_fewer_edges, path)
    follows_the_edges = sparser_shape == (sparser_graph.num_edges, *row_shape)
    if has_a_row_for_each_edge and follows_the_edges:
        return field_with([EDGES, *row_shape])
    return _IN_ANY_ORDER


def _shape(call: TrialCall, path: str) -> tuple[int, ...]:
    """The shape of an output, or () if this call did not return it."""
    return call.arrays[path].shape if path in call.arrays else ()


def _fields_with_node_axes(shape: tuple[int, ...], num_nodes: int) -> Iterator[Field]:
    """The fields of this shape that have the nodes on one axis, and then those with two."""
    fitting = [axis for axis, length in enumerate(shape) if length == num_nodes]
    for node_axes in (*combinations(fitting, 1), *combinations(fitting, 2)):
        axes: list[int | Rows] = list(shape)
        for axis in node_axes:
            axes[axis] = NODES
        yield field_with(axes)


def _flattened_node_fields(shape: tuple[int, ...], num_nodes: int) -> Iterator[Field]:
    """The fields with the nodes merged into another axis: ``[..., N * C]`` or ``[B * N, ...]``."""
    for axis, length in enumerate(shape):
        if length > num_nodes and length % num_nodes == 0:
            yield from flat_node_fields(shape, axis, rows_per_node=length // num_nodes)
