"""Reads the structure of an example with several types of node or edge."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import Rows
from gnncheck.generators.spec.structure_kinds import Owner
from gnncheck.inference.example.frame import Frame, frame_of
from gnncheck.inference.example.leaves import Leaf
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.sizes import count_nodes, unread
from gnncheck.reference.errors import InputError


def typed_frame(leaves: Sequence[Leaf], lists: Sequence[PairList]) -> Frame:
    """From dictionaries keyed by node type and by relation, or a ``HeteroData``."""
    ends = [end for each in lists for end in (each.relation[0], each.relation[-1])]
    # A type that no relation names is known by the company that it keeps.
    tables = {_holder(leaf) for leaf in leaves if leaf.key in ends}
    filed = [leaf.key for leaf in leaves if isinstance(leaf.key, str) and _holder(leaf) in tables]
    sizes = {}
    for kind in dict.fromkeys([*filed, *ends]):
        used = [each.pairs[end] for each in lists for end in (0, -1) if each.relation[end] == kind]
        least = max((int(named.max(initial=0)) + 1 for named in used), default=1)
        own = [leaf for leaf in leaves if leaf.key == kind and leaf.name != "ptr"]
        sizes[kind] = count_nodes(own, least)
        tensors = [leaf for leaf in own if leaf.shape]
        if tensors and all(leaf.shape[0] < sizes[kind] for leaf in tensors):
            path = tensors[0].path
            raise InputError(f"the edges name {kind} {least - 1}, but {path} has fewer rows")
    return _frame(leaves, {each.relation: each for each in lists}, sizes)


def two_sided_frame(leaves: Sequence[Leaf], edges: PairList | None) -> Frame | None:
    """Edges from one set of nodes to another, whose features come as a pair of tensors."""
    if edges is None:
        return None
    for first, second in pairwise(leaves):
        if first.comes_with(second) and len(first.shape) == 2 == len(second.shape):
            nodes = [first.shape[0], second.shape[0]]
            fits = (edges.pairs.max(axis=1, initial=0) < nodes).all()
            if fits and nodes[0] != nodes[1] and edges.pairs.shape[1] not in nodes:
                first.key, second.key = relation = "source", "target"
                frame = _frame(leaves, {relation: edges}, dict(zip(relation, nodes, strict=True)))
                if first.is_dense and np.array_equal(first.array[: nodes[1]], second.array):
                    second.doubt = (
                        f"{second.path} repeats the first rows of {first.path}, so the targets may "
                        f"be among the sources. If not, say inputs={{{second.path!r}: 'node'}}."
                    )
                return frame
    return None


def _holder(leaf: Leaf) -> str:
    return leaf.path.removesuffix(f".{leaf.key}").removesuffix(f".{leaf.name}").rpartition("[")[0]


def _frame(leaves: Sequence[Leaf], lists: dict[Any, PairList], sizes: dict[Any, int]) -> Frame:
    for relation, each in lists.items():
        each.read_as("edge", relation)
    for leaf in unread(leaves):
        name = leaf.name if leaf.in_data else leaf.path.partition("[")[0].removesuffix("_dict")
        if leaf.key in sizes and leaf.is_index and name == "batch":
            leaf.read_as("node", Owner(), "By its name", type=leaf.key)
    known = {Rows("node", kind): size for kind, size in sizes.items()}
    return frame_of(leaves, tuple(sizes), tuple(lists), known)
