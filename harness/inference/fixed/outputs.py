"""Learns what the outputs of a model of one fixed graph are, though their sizes never change."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import EDGES, NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Joined, Single
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.outputs.axes import field_with, flat_graph_field
from gnncheck.inference.symmetry.same_outputs import comparable, holds_same_values
from gnncheck.inference.trials import TrialCall
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.tolerance import ROUGHLY

#: An output whose rows are not understood. Only its sorted values are compared.
_IN_ANY_ORDER = Field(Level.UNKNOWN, Scalar())


def learn_outputs(
    spec: Spec, first: TrialCall, moved: TrialCall, thinner: TrialCall
) -> dict[str, Field]:
    """Each output's field, judged from three calls.

    ``moved`` is the call ``first`` with its nodes renumbered, and ``thinner`` has fewer edges.
    """
    return {
        path: _field(spec, path, first, moved, thinner) for path in comparable(dict(first.arrays))
    }


def _field(spec: Spec, path: str, first: TrialCall, moved: TrialCall, thinner: TrialCall) -> Field:
    """What one output is: the first layout under which it follows the renumbering, if any does."""
    [graph], shape = first.graphs, first.arrays[path].shape
    if any(_shape(probe, path) != shape for probe in (moved, thinner)):
        return _of_changing_shape(path, first, thinner)

    def is_equivariant(field: Field) -> bool:
        before, after = (
            split({path: field}, probe.arrays, spec.batch(probe.graphs)).outputs[0]
            for probe in (first, moved)
        )
        after = in_order_of(graph, moved.graphs[0], after)
        return ROUGHLY.agree(before[path].values, after[path].values)

    by_node = list(_on_node_axes(shape, graph.num_nodes))
    of_the_graph = replace(field_with(shape), rows=Level.GRAPH, layout=Single())
    for field in [*by_node, of_the_graph, *_flattened(shape, graph.num_nodes)]:
        if is_equivariant(field):
            return field

    # Rows for the users alone, or for each of their items, follow one block of the nodes.
    has_blocks = "node" in spec.order
    is_only_reordered = holds_same_values(first.arrays[path], moved.arrays[path])
    if has_blocks and is_only_reordered:
        return _IN_ANY_ORDER
    # The model has a fault, and the shape says what the output should have been.
    if by_node:
        return by_node[0]
    has_rows = len(shape) > 1 or is_only_reordered
    return _IN_ANY_ORDER if has_rows else of_the_graph


def _of_changing_shape(path: str, first: TrialCall, thinner: TrialCall) -> Field:
    """An output whose shape changes from call to call is understood only if it is per edge."""
    [graph], [thinner_graph], shape = first.graphs, thinner.graphs, _shape(first, path)
    is_by_edge = shape[:1] == (graph.num_edges,) and graph.num_nodes not in shape[1:]
    follows_the_edges = _shape(thinner, path) == (thinner_graph.num_edges, *shape[1:])
    return field_with([EDGES, *shape[1:]]) if is_by_edge and follows_the_edges else _IN_ANY_ORDER


def _shape(probe: TrialCall, path: str) -> tuple[int, ...]:
    return probe.arrays[path].shape if path in probe.arrays else ()


def _on_node_axes(shape: tuple[int, ...], count: int) -> Iterator[Field]:
    """One axis for the nodes, and then two."""
    fitting = [axis for axis, length in enumerate(shape) if length == count]
    for chosen in (*combinations(fitting, 1), *combinations(fitting, 2)):
        axes: list[int | Rows] = [NODES if n in chosen else each for n, each in enumerate(shape)]
        yield field_with(axes)


def _flattened(shape: tuple[int, ...], count: int) -> Iterator[Field]:
    """Node fields with the nodes merged into another axis: ``[..., N * C]`` or ``[B * N, ...]``."""
    for axis, length in enumerate(shape):
        if length > count and length % count == 0:
            field = flat_graph_field([*shape[:axis], length // count, *shape[axis + 1 :]], axis)
            for blocks in (False, True):
                yield replace(field, rows=Level.NODE, layout=Joined(flat=True, blocks=blocks))
