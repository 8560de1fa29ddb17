"""Finds the lists of node pairs in an example: edges, and a link predictor's queries."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gnncheck.binding.example.frame import unsettled
from gnncheck.binding.example.leaves import WAY_OUT, Leaf
from gnncheck.binding.slots import NodePairs
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, is_symmetric

_ENDS = {("src", "dst"), ("row", "col"), ("senders", "receivers"), ("source", "target"), ("u", "v")}


class PairList(NamedTuple):
    """Node pairs held in one tensor, or in two with one end each."""

    leaves: tuple[Leaf, ...]
    pairs: Array
    columns: bool = False

    @property
    def hint(self) -> str | None:
        return self.leaves[0].hint

    @property
    def relation(self) -> Any:
        return self.leaves[0].kind if isinstance(self.leaves[0].kind, tuple) else None

    def assign(self, name: Any, kind: int | None = None) -> None:
        for end, leaf in enumerate(self.leaves):
            layout: Any = end if len(self.leaves) == 2 else "columns" if self.columns else "rows"
            leaf.slot = NodePairs(name, layout, kind, leaf.value.dtype)


def find_pair_lists(leaves: Sequence[Leaf]) -> list[PairList]:
    """The likeliest edge list comes first."""
    indices = [
        leaf
        for leaf in unsettled(leaves)
        if leaf.is_index and leaf.declared in ("", "edge_index", "queries")
    ]
    two_stacked_graphs = any(
        leaf.shape[:1] == (2,) and len(leaf.shape) > 2 - (leaf.hint == "mask") for leaf in leaves
    )
    tables = [leaf for leaf in indices if len(leaf.shape) == 2]
    found = []
    for leaf in tables:
        named = leaf.hint in ("edge_index", "queries") or "index" in leaf.name
        if leaf.shape[0] == 2 and (named or not (two_stacked_graphs or leaf.in_data)):
            found.append(PairList((leaf,), leaf.array))
        elif leaf.shape[1] == 2 and named:
            found.append(PairList((leaf,), leaf.array.T, columns=True))
    for first, second in pairwise(indices):
        if len(first.shape) == 1 and first.shape == second.shape:
            pairs = np.stack([first.array, second.array])
            words = [leaf.name.lower().split("_") for leaf in (first, second)]
            named = any(a in words[0] and b in words[1] for a, b in _ENDS)
            if first.comes_with(second) or named or (not found and _looks_undirected(pairs)):
                found.append(PairList((first, second), pairs))
    for leaf in tables if not found else ():
        if leaf.shape[1] == 2 and _looks_undirected(leaf.array.T):
            found.append(PairList((leaf,), leaf.array.T, columns=True))
    for each in found:
        if each.pairs.min(initial=0) < 0:
            path = each.leaves[0].path
            raise InputError(f"{path} looks like edges, but has negative entries. {WAY_OUT}")
    return sorted(found, key=lambda each: (each.hint != "edge_index", each.hint == "queries"))


def choose_edges(lists: Sequence[PairList], leaves: Sequence[Leaf]) -> PairList | None:
    """The first list, unless it is plainly queries or a matrix already gives the edges."""
    if not lists or lists[0].leaves[0].declared == "queries":
        return None
    square = any(len(leaf.shape) == 2 and len(set(leaf.shape)) == 1 for leaf in leaves)
    return None if square and lists[0].hint == "queries" else lists[0]


def _looks_undirected(pairs: Array) -> bool:
    if pairs.size <= 4 or pairs.min() < 0 or (pairs[0] == pairs[1]).all():
        return False
    return is_symmetric(pairs.astype(np.int64), int(pairs.max()) + 1)
