"""Reads the structure of an example with several types of node or edge."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gnncheck.binding.example.frame import Frame, count_nodes, unsettled
from gnncheck.binding.example.leaves import Leaf
from gnncheck.binding.example.observed import Column, Observed
from gnncheck.binding.example.pair_lists import PairList
from gnncheck.binding.slots import batch_vector
from gnncheck.generators.schema import TYPE
from gnncheck.reference.errors import InputError


def typed_frame(leaves: Sequence[Leaf], lists: Sequence[PairList]) -> Frame:
    """From dictionaries keyed by node type and by relation, or a ``HeteroData``."""
    relations = [each.relation for each in lists]
    ends = [end for relation in relations for end in (relation[0], relation[-1])]
    # A type that no relation names is known by the company that it keeps.
    tables = {leaf.path.rpartition("[")[0] for leaf in leaves if leaf.kind in ends}
    filed = [
        leaf.kind
        for leaf in leaves
        if isinstance(leaf.kind, str) and leaf.path.rpartition("[")[0] in tables
    ]
    types = list(dict.fromkeys([*filed, *ends]))
    nodes = []
    for kind in types:
        used = [each.pairs[end] for each in lists for end in (0, -1) if each.relation[end] == kind]
        least = max((int(named.max(initial=0)) + 1 for named in used), default=1)
        own = [leaf for leaf in leaves if leaf.kind == kind and leaf.name != "ptr"]
        nodes.append(count_nodes(own, least))
        tensors = [leaf for leaf in own if leaf.shape]
        if tensors and all(leaf.shape[0] < nodes[-1] for leaf in tensors):
            path = tensors[0].path
            raise InputError(f"the edges name {kind} {least - 1}, but {path} has fewer rows")
    return _union(leaves, lists, types, relations, nodes)


def two_sided_frame(leaves: Sequence[Leaf], edges: PairList | None) -> Frame | None:
    """Edges from one set of nodes to another, whose features come as a pair of tensors."""
    if edges is None:
        return None
    for first, second in pairwise(leaves):
        if first.comes_with(second) and len(first.shape) == 2 == len(second.shape):
            nodes = [first.shape[0], second.shape[0]]
            fits = (edges.pairs.max(axis=1, initial=0) < nodes).all()
            if fits and nodes[0] != nodes[1] and edges.pairs.shape[1] not in nodes:
                first.kind, second.kind = types = ["source", "target"]
                return _union(leaves, [edges], types, [tuple(types)], nodes)
    return None


def _union(
    leaves: Sequence[Leaf],
    lists: Sequence[PairList],
    types: list[Any],
    relations: list[Any],
    nodes: list[int],
) -> Frame:
    starts = np.array([0, *accumulate(nodes)])
    ends = tuple((types.index(relation[0]), types.index(relation[-1])) for relation in relations)
    edges = [each.pairs + starts[[*two], None] for each, two in zip(lists, ends, strict=True)]
    for kind, each in enumerate(lists):
        each.assign("edge_index", kind)
    owners, marked = [np.zeros(count, np.int64) for count in nodes], False
    for leaf in unsettled(leaves):
        name = leaf.name if leaf.in_data else leaf.path.partition("[")[0].removesuffix("_dict")
        if leaf.kind in types and leaf.is_index and name == "batch":
            kind, marked = types.index(leaf.kind), True
            owners[kind], leaf.slot = leaf.array, batch_vector(kind, leaf.value.dtype)
    if len({int(owner.max(initial=0)) for owner in owners}) > 1:
        owners = [0 * owner for owner in owners]  # Not every type says whose its nodes are.
    counts = [each.shape[1] for each in edges]
    columns = [
        Column("node", TYPE, np.repeat(np.arange(len(nodes)), nodes)),
        Column("edge", TYPE, np.repeat(np.arange(len(counts)), counts)),
    ]
    union = np.concatenate(edges, axis=1)
    observed = Observed(np.concatenate(owners), union, columns, {}, tuple(types), ends)
    return Frame(observed, nodes, counts, types, relations, marked=marked)
