"""Finds the lists of node pairs in an example: edges, and a link predictor's queries."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.inference import names
from gnncheck.inference.example.leaves import WAY_OUT, Leaf
from gnncheck.inference.example.pointers import Pointers, is_category
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, is_symmetric


class PairList(NamedTuple):
    """Node pairs held in one tensor, or in two with one end each.

    Attributes:
        sizes: of what the model indexed with the sources and with the targets, where it was seen.
        columns: the tensor is ``[K, 2]``.
    """

    leaves: tuple[Leaf, ...]
    pairs: Array
    sizes: Sequence[int | None]
    columns: bool = False

    @property
    def hint(self) -> str | None:
        return self.leaves[0].hint

    @property
    def relation(self) -> Any:
        return self.leaves[0].key if isinstance(self.leaves[0].key, tuple) else None

    @property
    def carries_messages(self) -> bool:
        return any(use.how is How.SCATTERS for leaf in self.leaves for use in leaf.uses)

    def read_as(self, rows: str, type: Any = None) -> None:
        reason = "It indexes rows of nodes" if any(self.sizes) else "By its shape and name"
        doubt = ""
        if rows == "edge" and any(use.how is How.LOOKS_UP for use in self.leaves[0].uses):
            path = self.leaves[0].path
            doubt = (
                f"{path} picks rows of a weight, so each node may have an identity of its own. "
                f"If not, say inputs={{{path!r}: 'edge_index'}}."
            )
        for end, leaf in enumerate(self.leaves):
            if len(self.leaves) == 2:
                leaf.read_as(rows, Ends(end), reason, doubt, type=type)
            else:
                axes = None if self.columns else (1,)
                leaf.read_as(rows, Ends(), reason, doubt, type=type, axes=axes)


def find_pair_lists(leaves: Sequence[Leaf], pointers: Pointers) -> list[PairList]:
    """The likeliest edge list comes first."""
    indices = [
        leaf
        for leaf in leaves
        if leaf.part is None and leaf.is_index and leaf.role in ("", "edge_index", "queries")
    ]
    found = _in_one_tensor(indices, leaves, pointers)
    found += _in_two_tensors(indices, pointers, is_first=not found)
    node_rows = {leaf.shape[0] for leaf in leaves if leaf.hint == "node" and leaf.shape}
    found = [each for each in found if not _points_into_a_list(each, found, node_rows)]
    for each in found:
        if each.pairs.min(initial=0) < 0:
            path = each.leaves[0].path
            raise InputError(f"{path} looks like edges, but has negative entries. {WAY_OUT}")
    return sorted(found, key=lambda each: (each.hint != "edge_index", each.hint == "queries"))


def _points_into_a_list(pairs: PairList, lists: Sequence[PairList], node_rows: set[int]) -> bool:
    """Pairs that name the rows of another list, as triplets name edges, are no pairs of nodes."""
    if pairs.hint in ("edge_index", "queries"):
        return False
    lengths = {other.pairs.shape[1] for other in lists if other.leaves != pairs.leaves}
    return any(size in lengths and size not in node_rows for size in pairs.sizes)


def _in_one_tensor(
    indices: Sequence[Leaf], leaves: Sequence[Leaf], pointers: Pointers
) -> list[PairList]:
    two_stacked_graphs = any(
        leaf.shape[:1] == (2,) and len(leaf.shape) > 2 - (leaf.hint == "mask") for leaf in leaves
    )
    float_rows = {leaf.shape[0] for leaf in leaves if leaf.shape and not leaf.is_index}
    found = []
    for leaf in indices:
        if len(leaf.shape) != 2 or 2 not in leaf.shape:
            continue
        axis = leaf.shape.index(2)
        pairs, sizes = np.moveaxis(leaf.array, axis, 0), pointers.sizes_by_line(leaf, axis)
        if leaf.hint in ("edge_index", "queries") or isinstance(leaf.key, tuple):
            is_pairs = True
        elif axis == 0:
            is_free = not (two_stacked_graphs or leaf.in_data or is_category(leaf))
            is_pairs = "index" in leaf.name or is_free or (any(sizes) and not two_stacked_graphs)
        else:  # With a row for each of what it names, it is a table of two neighbours.
            is_table = leaf.shape[0] in sizes or (not any(sizes) and leaf.shape[0] in float_rows)
            is_pairs = not is_table and (
                any(sizes) or "index" in leaf.name or _is_undirected(pairs)
            )
        if is_pairs:
            found.append(PairList((leaf,), pairs, sizes, columns=axis == 1))
    return found


def _in_two_tensors(indices: Sequence[Leaf], pointers: Pointers, is_first: bool) -> list[PairList]:
    found: list[PairList] = []
    vectors = [leaf for leaf in indices if len(leaf.shape) == 1]
    for first, second in combinations(vectors, 2):
        is_taken = any({first, second} & set(each.leaves) for each in found)
        if first.shape != second.shape or is_taken:
            continue
        adjacent = vectors.index(second) == vectors.index(first) + 1
        if names.are_ends(second.name, first.name):
            first, second = second, first
        pairs = np.stack([first.array, second.array])
        sizes = [target and target.size for target in map(pointers.target, (first, second))]
        if any(sizes) and (is_category(first) or is_category(second)):
            continue
        # Three such lists are the corners of triplets, of which no two are an edge.
        alike = [v for v in vectors if v.shape == first.shape and pointers.target(v)]
        seen = sizes[0] and sizes[0] == sizes[1] != len(first.array) and len(alike) == 2
        named = first.comes_with(second) or names.are_ends(first.name, second.name)
        if named or seen or (is_first and not found and adjacent and _is_undirected(pairs)):
            found.append(PairList((first, second), pairs, sizes))
    return found


def choose_edges(lists: Sequence[PairList], leaves: Sequence[Leaf]) -> PairList | None:
    """The first list, unless it is plainly queries or a matrix already gives the edges."""
    if not lists or lists[0].leaves[0].role == "queries":
        return None
    square = any(len(leaf.shape) == 2 and len(set(leaf.shape)) == 1 for leaf in leaves)
    if square and lists[0].hint == "queries":
        return None
    has_matrix = any(leaf.is_square(rank=2) and leaf.shape[0] in lists[0].sizes for leaf in leaves)
    return None if has_matrix and lists[0].hint != "edge_index" else lists[0]


def _is_undirected(pairs: Array) -> bool:
    if pairs.size <= 4 or pairs.min() < 0 or (pairs[0] == pairs[1]).all():
        return False
    return is_symmetric(pairs.astype(np.int64), int(pairs.max()) + 1)
