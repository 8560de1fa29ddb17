"""Checking that a given bijection is an isomorphism. Finding one is left to networkx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Array


def is_isomorphism(
    g: Any,
    h: Any,
    mapping: Mapping[Any, Any] | Sequence[Any] | Array,
    *,
    labels: str | bool = True,
) -> bool:
    """Whether v ↦ ``mapping[v]`` is a bijection that takes g's edges and labels to exactly h's.

    The graphs and ``labels`` are as in :func:`~gnncheck.reference.color_refinement`.
    A networkx graph's nodes go by their own names.
    """
    pair = Collection.of([g, h], labels)
    n, other_n = pair.sizes.tolist()
    nodes, places = _nodes(g, n), {node: place for place, node in enumerate(_nodes(h, other_n))}
    if len(mapping) != n:
        raise InputError(f"the mapping has {len(mapping)} entries, but the graph has {n} nodes")
    table: Any = mapping if isinstance(mapping, Mapping) else dict(enumerate(_listed(mapping)))
    for node in nodes:
        if node not in table:
            raise InputError(f"the mapping has no entry for node {node!r}")
        if table[node] not in places:
            raise InputError(
                f"the mapping names node {table[node]!r}, which the second graph lacks"
            )
    image = np.array([places[table[node]] for node in nodes], dtype=np.int64)
    if n != other_n or len(np.unique(image)) != n:
        return False
    if pair.labels is not None and (pair.labels[:n] != pair.labels[n + image]).any():
        return False
    place = np.concatenate([image, np.arange(n)])  # Of each node of either graph, in h.
    edges = place[pair.sources] * n + place[pair.targets()]
    of_g, of_h = np.split(edges, [pair.row_starts[n]])
    return bool(np.array_equal(np.sort(of_g), np.sort(of_h)))


def _nodes(graph: Any, count: int) -> Sequence[Any]:
    return list(graph) if hasattr(graph, "is_multigraph") else range(count)


def _listed(items: Any) -> list[Any]:
    return list(items.tolist() if hasattr(items, "tolist") else items)
