"""Learns what each axis of each output runs over, and splits a call's outputs by graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnncheck.binding.pack import Count, Pack
from gnncheck.generators.schema import Schema
from gnncheck.properties.engine.outputs import Level, Output, Part
from gnncheck.properties.engine.subject import ModelError
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

Arrays = Mapping[str, Array]
#: A fixed width, a count, or None for a size that follows no rule we know.
Axis = int | Count | None
_NODES: Count = ("node", None)
_EDGES: Count = ("edge", None)
_GRAPHS: Count = ("graph", None)
_WIDEST: Count = ("widest", None)


class Probe(NamedTuple):
    """One call that ran, and the arrays that it returned."""

    pack: Pack
    arrays: Arrays


@dataclass(frozen=True)
class Layout:
    """
    Attributes:
        owner: for a pooled output, the path of the output that says whose each row is.
        per_graph: the entries of each graph along the graph axis, if they are flattened into it.
    """

    level: Level
    axes: tuple[Axis, ...]
    owner: str | None = None
    per_graph: int = 1

    def expected(self, pack: Pack, found: tuple[int, ...]) -> tuple[int, ...]:
        if self.level in (Level.UNKNOWN, Level.BATCH) or None in self.axes:
            return found
        return tuple(
            pack.count(axis) * (self.per_graph if axis == _GRAPHS else 1)
            if isinstance(axis, tuple)
            else axis or 0
            for axis in self.axes
        )

    def split(self, values: Array, arrays: Arrays, pack: Pack) -> list[Array]:
        count = len(pack.graphs)
        if self.level in (Level.UNKNOWN, Level.BATCH):
            return [
                np.sort(values, axis=None)[None] if self.level is Level.UNKNOWN else values[None]
            ] * count
        if self.level is Level.POOLED:
            owner = arrays.get(self.owner or "", np.empty(0))
            if not values.ndim or owner.shape != values.shape[:1]:
                raise ModelError(f"{self.owner} does not give the graph of each pooled row")
            return [np.sort(values[owner == place], axis=0) for place in range(count)]
        counted = [(place, axis) for place, axis in enumerate(self.axes) if isinstance(axis, tuple)]
        counted.sort(key=lambda item: item[1] != _GRAPHS)
        if (leading := [place for place, _ in counted]) != list(range(len(leading))):
            values = np.moveaxis(values, leading, range(len(leading)))
        if self.level is Level.GRAPH:
            values = (
                values.reshape(count, 1, -1)
                if self.per_graph > 1
                else values[:, None]
                if counted
                else values[None, None]
            )
            return list(values)
        if counted[0][1] == _GRAPHS:
            pair = self.level is Level.PAIR
            return [
                v[:n, :n] if pair else v[:n]
                for v, n in zip(values, pack.sizes("node"), strict=True)
            ]
        group, kind = counted[0][1]
        starts = pack.starts(group)
        if kind is not None:  # Rows of other types are zero, so that all nodes have a row.
            values, typed = np.zeros((starts[-1], *values.shape[1:])), values
            values[pack.of_type(group, kind)] = typed
        spans = map(slice, starts, starts[1:])
        return [values[span, span] if self.level is Level.PAIR else values[span] for span in spans]


def split(
    layouts: Mapping[str, Layout], arrays: Arrays, pack: Pack
) -> tuple[list[Output], str | None]:
    """One output for each graph, and a complaint if an axis of size one came or went."""
    outputs: list[dict[str, Part]] = [{} for _ in pack.graphs]
    complaint = None
    for path, layout in layouts.items():
        if path not in arrays:
            raise ModelError(f"it did not return {path}, as it does on other graphs")
        values = arrays[path].astype(np.float64)
        expected = layout.expected(pack, values.shape)
        if values.shape != expected:
            complaint = (
                f"{path} has shape {list(values.shape)}, where {list(expected)} was expected"
            )
            if [size for size in values.shape if size != 1] != [
                size for size in expected if size != 1
            ]:
                raise ModelError(complaint)
            values = values.reshape(expected)
        for output, part in zip(outputs, layout.split(values, arrays, pack), strict=True):
            output[path] = Part(layout.level, part)
    return list(outputs), complaint


def learn_layouts(
    probes: Sequence[Probe], schema: Schema, level: str | None = None
) -> dict[str, Layout]:
    """The layout of each output that is worth comparing. ``level`` overrides the first one's."""
    common = [path for path in probes[0].arrays if all(path in probe.arrays for probe in probes)]
    # Integers beside floats are bookkeeping, such as edge lists and cluster numbers.
    paths = [path for path in common if probes[0].arrays[path].dtype.kind == "f"] or common
    integers = [path for path in common if path not in paths]
    layouts = {path: learn_layout(path, probes, schema, integers) for path in paths}
    if level is not None and paths:
        layouts[paths[0]] = _declared(Level(level), layouts[paths[0]], probes[0], paths[0])
    return layouts


def _has_own_edge_order(probe: Probe, integers: Sequence[str]) -> bool:
    edges = probe.pack.pairs("edge_index")
    returned = [probe.arrays[path] for path in integers if probe.arrays[path].shape == edges.shape]
    return probe.pack.edges_moved or any(not np.array_equal(array, edges) for array in returned)


def _counts(probes: Sequence[Probe], schema: Schema, integers: Sequence[str]) -> list[Count]:
    counts = [_NODES, _WIDEST, _GRAPHS]
    if schema.queries is not None:
        counts.append(("query", None))
    counts += [("node", kind) for kind in range(len(schema.node_types))]
    counts += [("edge", kind) for kind in range(len(schema.relations))]
    # Rows of several types in one tensor come in an order of the model's choosing.
    if not schema.relations and not any(_has_own_edge_order(probe, integers) for probe in probes):
        counts.append(_EDGES)
    return [
        count for count in counts if count not in (_NODES, _WIDEST) or len(schema.node_types) < 2
    ]


def learn_layout(
    path: str, probes: Sequence[Probe], schema: Schema, integers: Sequence[str] = ()
) -> Layout:
    """``integers`` are outputs that may say how this one is arranged."""
    counts = _counts(probes, schema, integers)
    batches = [probe for probe in probes if len(probe.pack.graphs) > 1]
    rank = max(probe.arrays[path].ndim for probe in probes)
    full = [probe for probe in probes if probe.arrays[path].ndim == rank]
    if rank and batches and len(full) == len(probes):
        for owner in integers:
            if _names_owners(owner, path, probes):
                return Layout(Level.POOLED, (None,) * rank, owner)
    axes = tuple(_axis(path, place, full, counts) for place in range(rank))
    if axes.count(None) == 1:
        sizes = {
            probe.arrays[path].shape[axes.index(None)] / len(probe.pack.graphs) for probe in full
        }
        if len(sizes) == 1 and not any(isinstance(axis, tuple) for axis in axes):
            axes = tuple(_GRAPHS if axis is None else axis for axis in axes)
            return Layout(Level.GRAPH, axes, per_graph=int(sizes.pop()))
    counted = sorted((axis for axis in axes if isinstance(axis, tuple)), key=lambda axis: axis[0])
    return Layout(Level.UNKNOWN if None in axes else _level(counted), axes)


def _level(counted: Sequence[Count]) -> Level:
    groups = [group for group, _ in counted]
    if (
        groups in (["graph", "widest", "widest"], ["node", "node"])
        and counted[-1][1] is None
        and counted[0][1] is None
    ):
        return Level.PAIR
    if groups == ["graph", "widest"]:
        return Level.NODE
    if len(groups) == 1 and groups != ["widest"]:
        return Level(groups[0])
    return Level.UNKNOWN if groups else Level.BATCH


def _axis(path: str, place: int, probes: Sequence[Probe], counts: Sequence[Count]) -> Axis:
    singles = [probe for probe in probes if len(probe.pack.graphs) == 1]
    # If batches contradict single graphs, trust the single ones: `batching` will then say so.
    for trusted in (probes, singles):
        sizes = [probe.arrays[path].shape[place] for probe in trusted]
        if len(set(sizes)) == 1:
            return sizes[0] if trusted is probes else _GRAPHS if sizes[0] == 1 else None
        for count in counts if trusted else ():
            if sizes == [probe.pack.count(count) for probe in trusted]:
                return count
    return None


def _names_owners(owner: str, path: str, probes: Sequence[Probe]) -> bool:
    """Whether an integer output is the batch vector of a smaller graph whose rows ``path`` has."""
    return all(
        probe.arrays[owner].shape == probe.arrays[path].shape[:1]
        and set(probe.arrays[owner].tolist()) == set(range(len(probe.pack.graphs)))
        for probe in probes
    ) and any(len(probe.arrays[owner]) != probe.pack.count(_NODES) for probe in probes)


def _declared(level: Level, learnt: Layout, probe: Probe, path: str) -> Layout:
    shape = probe.arrays[path].shape
    if level is learnt.level or level is Level.BATCH:
        return Layout(level, learnt.axes, per_graph=learnt.per_graph)
    if level is Level.GRAPH:
        return Layout(level, (_GRAPHS, *shape[1:]) if shape[:1] == (1,) else shape)
    leading: tuple[Count, ...] = (_NODES, _NODES) if level is Level.PAIR else ((level.value, None),)
    if shape[: len(leading)] != tuple(map(probe.pack.count, leading)):
        raise InputError(f"{path} has shape {list(shape)}, which is not one row for each {level}")
    return Layout(level, (*leading, *shape[len(leading) :]))
