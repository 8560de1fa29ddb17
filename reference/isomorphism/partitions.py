"""Colourings in plain Python: the definitions that refinement and GIN are held to."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph


def starting_colours(graph: Graph) -> list[int]:
    """The nodes' labels, or one colour for all."""
    return list(graph.node["label"].tolist()) if graph.node else [0] * graph.num_nodes


def signatures(graph: Graph, colours: Sequence[int]) -> list[tuple[int, tuple[int, ...]]]:
    """For each node, its own colour and the multiset of its neighbours' colours."""
    heard: list[list[int]] = [[] for _ in colours]
    for source, target in graph.edge_index.T.tolist():
        heard[target].append(colours[source])
    return [(own, tuple(sorted(others))) for own, others in zip(colours, heard, strict=True)]


def partition(colours: Iterable[Hashable]) -> list[int]:
    """The colours numbered by first appearance, so that equal partitions are equal lists."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(colour, len(numbers)) for colour in colours]


def wl_classes(graphs: Sequence[Graph], rounds: int | None) -> list[int]:
    """A number for each graph, equal where colour refinement ties them. Slow, and with no codes."""
    union = Graph.join(graphs)
    colours, done = partition(starting_colours(union)), 0
    while done != rounds and (finer := partition(signatures(union, colours))) != colours:
        colours, done = finer, done + 1
    ends = accumulate((graph.num_nodes for graph in graphs), initial=0)
    return partition(tuple(sorted(colours[start:stop])) for start, stop in pairwise(ends))


def joined(colours: Sequence[Array]) -> list[int]:
    """Several graphs' colours, as those of their disjoint union."""
    return list(np.concatenate(colours).tolist())


def batch_vector(graphs: Sequence[Graph]) -> Array:
    return np.repeat(np.arange(len(graphs)), [graph.num_nodes for graph in graphs])
