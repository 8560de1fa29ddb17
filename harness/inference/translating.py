"""Writes one model's input in other formats, as examples for a second model that lacks its own."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Array, Graph

#: Unlikely to be a width too, which would make the example hard to read.
_NODES = 13


def as_dgl_examples(spec: Spec) -> Iterator[tuple[Any, ...]]:
    """Examples with a DGL graph. There are none unless some model has imported DGL."""
    dgl = sys.modules.get("dgl")
    if dgl is None or (graph := _graph_for(spec)) is None:
        return
    ends = tuple(_as_tensor(graph.edge_index))
    yield from _argument_orders(
        [dgl.graph(ends, num_nodes=graph.num_nodes)], spec, graph, _as_tensor
    )


def as_array_examples(spec: Spec) -> Iterator[tuple[Any, ...]]:
    """Examples with an edge list, a matrix or two lists of ends, in torch and then in JAX."""
    graph = _graph_for(spec)
    if graph is None:
        return
    edges, adjacency = graph.edge_index, graph.adjacency().astype(float)
    converters: list[Callable[[Array], Any]] = [_as_tensor]
    if (jax := sys.modules.get("jax")) is not None:
        converters.append(jax.numpy.asarray)
    for convert in converters:
        structures = [[convert(edges)], [convert(adjacency)], list(map(convert, edges))]
        if convert is _as_tensor:
            structures.append([_as_tensor(adjacency).to_sparse()])
        for structure in structures:
            yield from _argument_orders(structure, spec, graph, convert)


def _graph_for(spec: Spec) -> Graph | None:
    """An input in which every node has a neighbour, as some layers demand."""
    # Types, and indices such as faces, have no usual place among the arguments of other formats.
    if spec.node_types or spec.schema.references:
        return None
    domain = replace(spec.domain, min_degree=max(spec.domain.min_degree, 1))
    graphs = Corpus(replace(spec, domain=domain), seed=0).ordinary
    graph = min(graphs, key=lambda each: abs(each.num_nodes - _NODES), default=None)
    # Shuffled, or the order of the edges would be taken for a rule.
    return graph and graph.reorder_edges(np.random.default_rng(0).permutation(graph.num_edges))


def _argument_orders(
    structure: list[Any], spec: Spec, graph: Graph, convert: Callable[[Array], Any]
) -> Iterator[tuple[Any, ...]]:
    """The graph's arrays in the first model's order, with the structure in each place."""
    arrays = [convert(feature.of(graph)) for feature in spec.schema.features]
    one_batch = convert(np.zeros(graph.num_nodes, dtype=np.int64))
    # If the first model takes a batch vector, the second may take one too, as its last argument.
    endings: list[list[Any]] = [[one_batch], []] if spec.marks_graphs else [[]]
    for last in endings:
        for place in range(len(arrays) + 1):
            yield *arrays[:place], *structure, *arrays[place:], *last


def _as_tensor(values: Array) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None)
