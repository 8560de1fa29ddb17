"""Learns from calls on graphs of several sizes what each axis of an output runs over."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gnncheck.generators.node_types import SEED_TYPE
from gnncheck.generators.spec.batch import EDGES, GRAPHS, NODES, Level, Rows
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.layouts import Joined, Listed, Padded, Pooled
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Seeds
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.trials import TrialCall

#: The size of the largest graph of a call.
WIDEST = Rows("widest")
#: A fixed width, a count of rows, or None for a size that follows no rule we know.
Axis = int | Rows | None
_BY_SHAPE = Guess("By its shape on graphs of several sizes")


def learn_fields(spec: Spec, probes: Sequence[TrialCall], edges_moved: bool) -> dict[str, Field]:
    """A field for each float output, or for each output if there are no floats.

    ``edges_moved`` says that the model is known to change the edges, so that no output is read as
    having a row for each input edge.
    """
    common = _common(probes)
    paths = [path for path in common if probes[0].arrays[path].dtype.kind == "f"] or common
    integers = [path for path in common if path not in paths]
    edges_moved = _edges_moved(spec, probes, edges_moved, integers)
    fields = {}
    for path in paths:
        if listed := _as_list_of_graphs(path, probes):
            field = learn_field(listed, spec, _one_by_one(listed, probes), edges_moved)
            rows = Level.GRAPH if field.rows == Level.BATCH else field.rows
            fields[listed] = replace(field, rows=rows, layout=Listed())
        else:
            fields[path] = learn_field(path, spec, probes, edges_moved, integers)
    return fields


def learn_discrete_fields(
    spec: Spec, probes: Sequence[TrialCall], edges_moved: bool
) -> dict[str, Field]:
    """Fields for the integer and boolean outputs that have a level, and that the spec lacks."""
    kinds = {path: probes[0].arrays[path].dtype for path in _common(probes)}
    paths = [
        path for path, dtype in kinds.items() if dtype.kind != "f" and path not in spec.outputs
    ]
    edges_moved = _edges_moved(spec, probes, edges_moved, paths)
    fields = {}
    for path in paths:
        field = learn_field(path, spec, probes, edges_moved)
        if field.rows not in (Level.BATCH, Level.UNKNOWN):
            fields[path] = replace(field, dtype=str(kinds[path]))
    return fields


def several_rows_each(path: str, spec: Spec, probes: Sequence[TrialCall]) -> list[Field]:
    """For an output with k rows for each node: ``[N * k]`` and ``[k * N]``. Else an empty list."""
    shapes = [probe.arrays[path].shape for probe in probes]
    ranks = {len(shape) for shape in shapes}
    if len(ranks) > 1 or spec.node_types:
        return []
    by_axis = list(zip(*shapes, strict=True))  # [axes, probes]
    varying = [place for place, lengths in enumerate(by_axis) if len(set(lengths)) > 1]
    if len(varying) != 1:
        return []

    [place] = varying
    node_counts = [spec.batch(probe.graphs).count(NODES) for probe in probes]
    k = by_axis[place][0] // node_counts[0]
    if k < 2 or list(by_axis[place]) != [k * count for count in node_counts]:
        return []
    field = flat_graph_field([*shapes[0][:place], k, *shapes[0][place + 1 :]], place)
    layouts = (Joined(flat=True), Joined(flat=True, blocks=True))
    return [replace(field, rows=Level.NODE, layout=layout) for layout in layouts]


def _common(probes: Sequence[TrialCall]) -> list[str]:
    """The paths of the outputs that every call returned."""
    return [path for path in probes[0].arrays if all(path in probe.arrays for probe in probes)]


def _edges_moved(
    spec: Spec, probes: Sequence[TrialCall], known: bool, integers: Sequence[str]
) -> bool:
    """Whether the edges are ``known`` to change, or some integer output is other edges."""
    return known or any(_returns_other_edges(spec, probe, integers) for probe in probes)


def learn_field(
    path: str,
    spec: Spec,
    probes: Sequence[TrialCall],
    edges_moved: bool,
    integers: Sequence[str] = (),
) -> Field:
    """The field of one output, from how its shape varies over the probes.

    ``integers`` are outputs that may be its batch vector, as after pooling.
    """
    rank = max(probe.arrays[path].ndim for probe in probes)
    full = [probe for probe in probes if probe.arrays[path].ndim == rank]  # Others were squeezed.
    if rank and len(full) == len(probes) and _has_a_batch(probes):
        for owner in integers:
            if _is_pooled_batch_vector(owner, path, probes):
                return Field(Level.POOLED, Scalar(), layout=Pooled(owner), guess=_BY_SHAPE)

    counts = _counts(spec, edges_moved)
    axes = [_axis(spec, path, place, full, counts) for place in range(rank)]
    varying = [axis for axis in axes if not isinstance(axis, int)]
    if varying == [None]:  # It may have the same number of rows for each graph.
        place = axes.index(None)
        per_graph = {probe.arrays[path].shape[place] / len(probe.graphs) for probe in full}
        if len(per_graph) == 1:
            axes[place] = int(per_graph.pop())
            return flat_graph_field(axes, place)
    return field_with(axes)


def _has_a_batch(probes: Sequence[TrialCall]) -> bool:
    return any(len(probe.graphs) > 1 for probe in probes)


def field_with(axes: Sequence[Axis]) -> Field:
    """The field of an output with these axes."""
    unknown = Field(Level.UNKNOWN, Scalar(), guess=Guess("Its rows match no count"))
    if None in axes:
        return unknown

    # The axes that count rows, with that of the graphs first.
    counted = {place: axis for place, axis in enumerate(axes) if isinstance(axis, Rows)}
    places = tuple(sorted(counted, key=lambda place: counted[place] != GRAPHS))
    counts = [counted[place] for place in places]
    come_first = places == tuple(range(len(places)))
    widths = tuple(axis for axis in axes if isinstance(axis, int))
    field = Field(
        Level.BATCH, Scalar(), shape=widths, axes=None if come_first else places, guess=_BY_SHAPE
    )
    if not counts:
        return field
    if counts == [NODES, NODES]:
        return replace(field, rows=Level.PAIR)
    if counts == [GRAPHS, WIDEST]:
        return replace(field, rows=Level.NODE, layout=Padded())
    if counts == [GRAPHS, WIDEST, WIDEST]:
        return replace(field, rows=Level.PAIR, layout=Padded())
    if len(counts) == 1 and counts != [WIDEST]:
        return replace(field, rows=counts[0].name, type=counts[0].type)
    return unknown


def flat_graph_field(shape: Sequence[Any], place: int = 0) -> Field:
    """An output that has this shape for one graph, and grows along one axis for several."""
    rest = (*shape[:place], *shape[place + 1 :])
    field = Field(Level.GRAPH, Scalar(), axes=(place,) if place else None, guess=_BY_SHAPE)
    if shape[place] == 1:
        return replace(field, shape=rest)
    return replace(field, shape=(shape[place], *rest), layout=Joined(flat=True))


def _counts(spec: Spec, edges_moved: bool) -> list[Rows]:
    """The sets whose sizes an axis may follow, in the order in which they are tried."""
    # Rows of several types in one tensor come in an order of the model's choosing.
    counts = [NODES, WIDEST, GRAPHS] if len(spec.node_types) < 2 else [GRAPHS]
    if spec.schema.has_queries:
        counts.append(Rows(Level.QUERY))
    if spec.fields_of(Seeds):
        counts.append(Rows("node", SEED_TYPE))
    counts += [Rows("node", each) for each in spec.node_types]
    counts += [Rows("edge", each) for each in spec.relations]
    counts += map(Rows, spec.schema.sets)
    return counts if spec.relations or edges_moved else [*counts, EDGES]


def _axis(
    spec: Spec, path: str, place: int, probes: Sequence[TrialCall], counts: list[Rows]
) -> Axis:
    """What axis number ``place`` of an output runs over."""

    def size_of(count: Rows, probe: TrialCall) -> int:
        batch = spec.batch(probe.graphs)
        return max(batch.sizes(NODES)) if count == WIDEST else batch.count(count)

    def lengths_in(calls: Sequence[TrialCall]) -> list[int]:
        return [probe.arrays[path].shape[place] for probe in calls]

    def count_followed_in(calls: Sequence[TrialCall]) -> Rows | None:
        for count in counts:
            if lengths_in(calls) == [size_of(count, probe) for probe in calls]:
                return count
        return None

    lengths = set(lengths_in(probes))
    if len(lengths) == 1:
        return int(lengths.pop())
    if (count := count_followed_in(probes)) is not None:
        return count

    # If batches contradict single graphs, trust the single ones: `batching` will then say so.
    singles = [probe for probe in probes if len(probe.graphs) == 1]
    lengths = set(lengths_in(singles))
    if len(lengths) > 1:
        return count_followed_in(singles)
    return GRAPHS if lengths == {1} else None


def _returns_other_edges(spec: Spec, probe: TrialCall, integers: Sequence[str]) -> bool:
    edges = spec.batch(probe.graphs).ends()
    returned = [probe.arrays[path] for path in integers if probe.arrays[path].shape == edges.shape]
    return any(not np.array_equal(array, edges) for array in returned)


def _is_pooled_batch_vector(owner: str, path: str, probes: Sequence[TrialCall]) -> bool:
    """Whether an integer output is the batch vector of a smaller graph whose rows ``path`` has."""
    gives_each_row_a_graph = all(
        probe.arrays[owner].shape == probe.arrays[path].shape[:1]
        and set(probe.arrays[owner].tolist()) == set(range(len(probe.graphs)))
        for probe in probes
    )
    if not gives_each_row_a_graph:
        return False
    return any(len(p.arrays[owner]) != sum(graph.num_nodes for graph in p.graphs) for p in probes)


def _as_list_of_graphs(path: str, probes: Sequence[TrialCall]) -> str | None:
    """The path with ``[*]`` for an index, if the list there has one item for each graph."""
    if not _has_a_batch(probes):
        return None
    for index in re.finditer(r"\[0\]", path):
        listed = f"{path[: index.start()]}[*]{path[index.end() :]}"
        if all(_has_an_item_for_each_graph(listed, probe) for probe in probes):
            return listed
    return None


def _has_an_item_for_each_graph(listed: str, probe: TrialCall) -> bool:
    count = len(probe.graphs)
    return _item(listed, count - 1) in probe.arrays and _item(listed, count) not in probe.arrays


def _item(listed: str, place: int) -> str:
    return listed.replace("[*]", f"[{place}]")


def _one_by_one(path: str, probes: Sequence[TrialCall]) -> list[TrialCall]:
    return [
        TrialCall([graph], {path: probe.arrays[_item(path, place)]})
        for probe in probes
        for place, graph in enumerate(probe.graphs)
    ]
