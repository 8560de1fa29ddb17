"""Places the parts of an example that do not describe its structure: features, counts, queries."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import torch

from gnncheck.binding.example.frame import Frame
from gnncheck.binding.example.leaves import WAY_OUT, Leaf
from gnncheck.binding.example.observed import Column
from gnncheck.binding.example.pair_lists import PairList
from gnncheck.binding.matrices import Adjacency, known_adjacencies
from gnncheck.binding.pack import Count, Pack
from gnncheck.binding.slots import (
    Constant,
    Derived,
    NodePairs,
    Number,
    Slot,
    Values,
    reverse_edges,
)
from gnncheck.generators.schema import Group, Queries
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric

_POINTER_WORDS = ("idx", "index", "indices", "root", "center", "centre")
_Formula = Callable[[Array, int], Array]
_SIZE_WORDS = ("num", "size", "node", "count", "args[")
_SETTING_WORDS = ("layer", "head", "step", "hop", "class", "dim", "iter")


def place_queries(pairs: PairList, frame: Frame) -> None:
    observed, leaf = frame.observed, pairs.leaves[0]
    highest = pairs.pairs.max(axis=1, initial=0)
    ends = list(observed.relations)
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(frame.types):
        ends = [(frame.types.index(pairs.relation[0]), frame.types.index(pairs.relation[-1]))]
    fitting = [two for two in ends or [(0, 0)] if (highest < np.take(frame.nodes, two)).all()]
    if observed.queries is None and fitting:
        observed.queries = Queries(types=fitting[0] if frame.types else None)
        frame.asked = pairs.pairs.shape[1]
        pairs.assign("queries")
    elif not leaf.in_data:
        problem = "is a third list of node pairs" if fitting else "holds pairs that are not nodes"
        raise InputError(f"{leaf.path} {problem}. {WAY_OUT}")


def place(leaf: Leaf, frame: Frame) -> Slot | None:
    """The leaf's slot, or None for an attribute of a ``Data`` that is best left out."""
    if leaf.in_data and leaf.name == "ptr":
        return None
    if not isinstance(leaf.value, torch.Tensor):
        return _number(leaf, frame)
    if not leaf.shape:
        return Constant(leaf.value)
    labels_queries = leaf.shape[0] == frame.asked and "label" in leaf.name
    for group, kind, offset in () if labels_queries else _homes(leaf, frame):
        return _derived(leaf, group, frame) or _values(leaf, frame, group, kind, offset)
    return _leftover(leaf, frame)


def _number(leaf: Leaf, frame: Frame) -> Slot:
    name = leaf.name.lower().rpartition("__")[2].lstrip("_")  # Private attributes too.
    if leaf.value == frame.graphs and (leaf.hint == "num_graphs" or name in ("b", "size")):
        return Number(("graph", None))
    counts: dict[Count, int] = {("node", None): frame.nodes[0]}
    if frame.mask is not None:
        counts = {("widest", None): frame.mask.shape[1]}
    elif frame.types:
        kinds = (
            [frame.types.index(leaf.kind)] if leaf.kind in frame.types else range(len(frame.types))
        )
        counts = {("node", kind): frame.nodes[kind] for kind in kinds}
    elif frame.edges:
        counts["edge", None] = frame.edges[0]
    # A small number may equal a count by chance.
    sized = name in ("n", "m", "e") or name.startswith("n_") or _says(name, _SIZE_WORDS)
    for count, size in counts.items():
        if leaf.value == size and (sized or size > 4) and not _says(name, _SETTING_WORDS):
            return Number(count)
    return Constant(leaf.value)


def _says(name: str, words: tuple[str, ...]) -> bool:
    return any(word in name.lower() for word in words)


def _homes(leaf: Leaf, frame: Frame) -> Iterator[tuple[Group, int | None, int]]:
    """The groups whose rows the leaf's could be, with the type and its offset, likeliest first."""
    length = leaf.shape[0]
    if leaf.declared == "graph" and length % frame.graphs == 0:
        yield "whole", None, 0
    if frame.mask is None:
        groups: list[tuple[Group, list[int], list[object]]] = [
            ("node", frame.nodes, frame.types),
            ("edge", frame.edges, frame.relations),
        ]
        for group, sizes, names in reversed(groups) if leaf.hints_at_edges else groups:
            for kind, size in enumerate(sizes):
                elsewhere = leaf.kind in frame.types + frame.relations and names[kind] != leaf.kind
                if size == length and not elsewhere:
                    yield group, kind if frame.types else None, sum(sizes[:kind])
    elif leaf.shape[:2] == frame.mask.shape:
        yield "node", None, 0
    per_graph = (
        length % frame.graphs == 0 if leaf.in_data else frame.marked and length == frame.graphs
    )
    numbers_the_graph = leaf.in_data and leaf.name == "idx"
    points = leaf.is_index and _says(leaf.name, _POINTER_WORDS) and not numbers_the_graph
    if per_graph and length and not points:
        yield "whole", None, 0


def _values(leaf: Leaf, frame: Frame, group: Group, kind: int | None, offset: int) -> Values:
    values, pad = leaf.array, None
    if group == "whole":
        values = values.reshape(frame.graphs, -1, *values.shape[1:])
    elif frame.mask is not None:
        values, pad = values[frame.mask], next(iter(values[~frame.mask]), 0.0)
    if not len(values):
        values = np.zeros((1, *values.shape[1:]), values.dtype)
    frame.observed.columns.append(Column(group, leaf.path, values, offset))
    if leaf.declared == "positions":
        frame.observed.points.add(leaf.path)
    shape, tensor = values.shape[1:], leaf.value
    # Positions are often raw data, whose own gradient nobody takes.
    widths = [size for size in shape if size > 1]
    features = tensor.is_floating_point() and widths not in ([], [2], [3]) and leaf.is_dense
    grad = tensor.requires_grad
    return Values(
        group, leaf.path, shape, kind, tensor.dtype, pad, grad or features, grad, tensor.layout
    )


def _derived(leaf: Leaf, group: Group, frame: Frame) -> Slot | None:
    """Values that follow from the edges would contradict them if they were drawn."""
    flat = not frame.types and frame.mask is None and not frame.bare
    if not flat or leaf.declared or leaf.hint == "node" or leaf.shape[1:] not in ((), (1,)):
        return None
    values, edges, n = leaf.array.ravel(), frame.observed.edge_index, frame.nodes[0]
    reversible = group == "edge" and leaf.is_index and len(values) > 2 and is_symmetric(edges, n)
    if reversible and np.array_equal(values, Graph(n, edges).reverse_edges()):
        return reverse_edges(leaf.value.dtype)
    # Equal values would match by chance on a regular graph.
    if len(np.unique(values)) < 2 and not _says(leaf.name, ("deg", "norm")):
        return None
    for description, formula in _formulas(group):
        if np.allclose(values, formula(edges, n), 1e-4, 0):
            compute = partial(_apply, formula, leaf.shape[1:])
            return Derived(description, compute, leaf.value.dtype, marks_graphs=False)
    return None


def _formulas(group: Group) -> Iterator[tuple[str, _Formula]]:
    if group == "node":
        for end, loops, power in product((1, 0), (0, 1), (1, -1, -0.5)):
            yield "degree" if power == 1 else "inverse degree", partial(_degrees, end, loops, power)
    for known in known_adjacencies() if group == "edge" else ():
        if known.scaling:
            yield f"entries of the {known.describe()}", partial(_on_edges, known)


def _degrees(end: int, loops: int, power: float, edges: Array, n: int) -> Array:
    degrees: Array = np.bincount(edges[end], minlength=n) + float(loops)
    return degrees if power == 1 else np.maximum(degrees, 1) ** power


def _on_edges(matrix: Adjacency, edges: Array, n: int) -> Array:
    return matrix.entries(edges, n)[0]


def _apply(formula: _Formula, shape: tuple[int, ...], pack: Pack) -> Array:
    return formula(pack.pairs("edge_index"), pack.count(("node", None))).reshape(-1, *shape)


def _leftover(leaf: Leaf, frame: Frame) -> Slot | None:
    values, n = leaf.array, len(frame.observed.owner)
    if len(values) == frame.asked:
        compute = partial(_per_query, values)
        return Derived("a value for each query", compute, leaf.value.dtype, marks_graphs=False)
    if leaf.in_data:
        return None
    picks_nodes = (
        leaf.is_index and values.ndim == 1 and len(values) and np.isin(values, range(n)).all()
    )
    if picks_nodes and frame.asked is None and not frame.types and frame.mask is None:
        frame.observed.queries = Queries(single=len(values) == frame.graphs)
        frame.asked = len(values)
        return NodePairs("queries", 0, dtype=leaf.value.dtype)
    return Constant(leaf.value)


def _per_query(values: Array, pack: Pack) -> Array:
    places = np.concatenate([np.arange(count) for count in pack.sizes("query")])
    return values.take(places, axis=0, mode="wrap")
