"""Finds what in a call, and in the model, is renumbered with the nodes of its one graph.

A *place* is an ``Axis`` of an array, the ``Values`` of an index, or a ``Follower``: the rows that
go with a sparse matrix's entries. A *block* is a range of nodes, such as a recommender's users,
with its places. The model *respects* them if its outputs follow when they are renumbered together.

The search starts from *proposed* places, and must keep the *anchors* among them. A place is
*telling* if renumbering changes its array, and the model reads that.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.calls import Block
from gnncheck.inference.fixed.example import BlockExample, HeldExample
from gnncheck.inference.fixed.holdings import held_values
from gnncheck.inference.fixed.nodes import Nodes, is_dense_graph, is_sparse_matrix
from gnncheck.inference.fixed.uses import Uses
from gnncheck.inference.symmetry.places import Axis, Follower, Place, Values, places_of_size
from gnncheck.inference.symmetry.search import SymmetrySearch


class Numbering(NamedTuple):
    """The first block has all the nodes. If ``is_respected``, the example confirmed all blocks."""

    blocks: tuple[Block, ...]
    is_respected: bool

    @property
    def places(self) -> list[Place]:
        return [place for block in self.blocks for place in block.places]


def find_numbering(example: HeldExample, nodes: Nodes, uses: Uses) -> Numbering:
    """One that the model respects, or else the proposed one, under which it will fail."""
    finder = _Finder(example, nodes, uses)
    if len(nodes.sizes) > 1:
        return finder.in_blocks(nodes.sizes)
    if nodes.copies > 1:
        return finder.repeated(copies=nodes.copies)
    if sizes := finder.joined_sizes():
        return finder.in_blocks(sizes)
    whole = finder.as_a_whole()
    if whole.is_respected:
        return whole
    for times in finder.multiples():
        for copies, width in ((1, times), (times, 1)):  # [N * C], and then [C * N].
            if (numbering := finder.repeated(copies, width)).is_respected:
                return numbering
    if sizes := finder.sides():
        return finder.in_blocks(sizes)
    return whole


class _Finder:
    def __init__(self, example: HeldExample, nodes: Nodes, uses: Uses) -> None:
        self._example, self._nodes, self._uses = example, nodes, uses
        self._arrays, self._count = example.arrays, nodes.count

    def as_a_whole(self) -> Numbering:
        proposed = self._proposed(self._count)
        search = SymmetrySearch(self._example)
        of_graph = [place for place in proposed if self._is_of_graph(place)]
        anchors = search.telling(of_graph, self._count)
        if not anchors:
            anchors = search.telling(proposed, self._count)[:1]
        places, is_respected = _nearest(search, self._count, anchors, proposed)
        return Numbering((Block(0, self._count, places),), is_respected)

    def multiples(self) -> list[int]:
        """How many entries for each node the model's longer vectors might have."""
        lengths = {
            len(array)
            for path, array in self._example.held.items()
            if array.dim() == 1 and path not in self._uses.layers
            if not self._uses.is_summed_over(path, len(array))
        }
        longer = sorted(length for length in lengths if length > self._count)
        return [length // self._count for length in longer if length % self._count == 0]

    def repeated(self, copies: int, width: int = 1) -> Numbering:
        """What lists each node several times follows it in each place."""
        followers = tuple(self._proposed(copies * width * self._count))
        repeated = Block(0, self._count, followers, copies, width)
        search = SymmetrySearch(BlockExample(self._example, repeated, 0, self._count))
        anchors: list[Place] = [Axis(BlockExample.JOINED, 0)]
        proposed = self._proposed(self._count)
        anchors += filter(self._is_of_graph, proposed)
        places, is_respected = _nearest(search, self._count, anchors, proposed)
        return Numbering((Block(0, self._count, places), repeated), is_respected)

    def in_blocks(self, sizes: Sequence[int]) -> Numbering:
        """Each block is a set of its own. What numbers all the nodes follows every one of them."""
        starts = [0, *accumulate(sizes[:-1])]
        joined = [
            place
            for place in self._proposed(self._count)
            if isinstance(place, Axis | Follower) or self._names_any_block(place, sizes)
        ]
        whole = Block(0, self._count, tuple(joined))
        blocks, taken, is_respected = [whole], set(joined), True
        for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            proposed = [
                place
                for place in self._proposed(size, or_among=self._count)
                if place not in taken and self._may_be_in_block(place, number, sizes)
            ]
            search = SymmetrySearch(BlockExample(self._example, whole, start, size))
            anchors: list[Place] = [Axis(BlockExample.JOINED, 0)]
            anchors += [place for place in proposed if self._is_of_graph(place)]
            places, was_found = _nearest(search, size, anchors, proposed)
            blocks.append(Block(start, size, places))
            taken.update(places)
            is_respected &= was_found or size == 1
        return Numbering(tuple(blocks), is_respected)

    def joined_sizes(self) -> list[int]:
        """The lengths of the tables that the model joins into one with a row for each node."""
        return [length for length, _ in self._joined_tables()]

    def sides(self) -> list[int]:
        """Two sizes, if every edge leads from the first nodes to the rest, or back."""
        ends = self._ends()
        ends = ends[:, ends[0] != ends[1]]
        if not ends.numel():
            return []
        # The second side starts above each edge's lower end, and at or below each upper end.
        lower_ends, upper_ends = ends.amin(0), ends.amax(0)
        lowest, highest = int(lower_ends.max()) + 1, int(upper_ends.min())
        if lowest > highest:
            return []
        # Nodes with no edge may lie between the sides, and a setting then says where they meet.
        settings = held_values(self._example.template.root).values()
        meetings = (each for each in settings if type(each) is int and lowest <= each <= highest)
        first = next(meetings, lowest)
        return [first, self._count - first]

    def _ends(self) -> Tensor:
        """``[2, E]``, from the edge list or else the first matrix."""
        if lines := self._nodes.ends:
            return torch.stack([end.of(self._arrays[end.path]) for end in (lines[0], lines[-1])])
        for array in self._arrays.values():
            if array.shape == (self._count, self._count):
                return stored_entries(array.to_sparse()).indices
        return torch.empty(2, 0)

    def _joined_tables(self) -> list[tuple[int, Collection[str]]]:
        """The length and source paths of each part that is concatenated into all the nodes' rows.

        Each part must be a table of its own. A slice that is put back is no block.
        """
        lengths = {path: len(array) for path, array in self._example.held.items()}
        for parts in self._uses.joins:
            has_all_nodes = len(parts) > 1 and sum(length for length, _ in parts) == self._count
            are_tables = all(length in map(lengths.get, sources) for length, sources in parts)
            if has_all_nodes and are_tables:
                return parts
        return []

    def _proposed(self, size: int, or_among: int | None = None) -> list[Place]:
        """The places that a set of this size most likely numbers, by how the call used them."""

        def is_likely(place: Place) -> bool:
            if not isinstance(place, Values):
                return place.path not in self._uses.layers
            picked = self._uses.picked[place.path]
            if not picked:
                return place in self._nodes.ends
            # The relation in a triple is below the number of entities too.
            highest = place.of(self._arrays[place.path]).max()
            tightest = min((length for length in picked if length > highest), default=None)
            return tightest is not None and tightest in (size, or_among)

        return [place for place in places_of_size(self._arrays, size) if is_likely(place)]

    def _is_of_graph(self, place: Place) -> bool:
        """Whether it is an end of a list of pairs, or an axis of an untrained adjacency matrix."""
        if place in self._nodes.ends:
            return len(self._nodes.ends) == 2
        array = self._arrays[place.path]
        if not isinstance(place, Axis) or place.path in self._example.weights:
            return False
        is_matrix = is_sparse_matrix(array) or (not self._nodes.ends and is_dense_graph(array))
        return is_matrix and place.axis >= array.dim() - 2

    def _names_any_block(self, place: Values, sizes: Sequence[int]) -> bool:
        """Whether an index counts over all the nodes, and not from the start of its own block."""
        index = place.of(self._arrays[place.path])
        is_beyond_each = index.max() >= max(sizes)
        is_in_last = index.min() >= self._count - sizes[-1]
        return bool(is_beyond_each or is_in_last)

    def _may_be_in_block(self, place: Place, number: int, sizes: Sequence[int]) -> bool:
        """Whether a place that fits block ``number`` by its size is not another block's."""
        if len(self._nodes.sizes) == 2 and place in self._nodes.ends:
            return place == self._nodes.ends[number]
        parts = enumerate(self._joined_tables())
        holders = [block for block, (_, sources) in parts if place.path in sources]
        if isinstance(place, Axis) and holders:
            return number in holders
        if isinstance(place, Values):
            highest = place.of(self._arrays[place.path]).max()
            return sizes[number] == min(size for size in sizes if size > highest)
        return True


def _nearest(
    search: SymmetrySearch,
    size: int,
    anchors: Sequence[Place],
    proposed: Sequence[Place],
) -> tuple[tuple[Place, ...], bool]:
    """The places of the nearest symmetry and True, or else the proposed ones and False."""
    found = search.nearest(size, anchors, proposed)
    if found is None:
        return tuple(proposed), False
    # What the example leaves idle may matter on another graph, or in training.
    idle = set(proposed) - set(search.telling(proposed, size))
    places = [place for place in found.places | idle if place.path != BlockExample.JOINED]
    return tuple(sorted(places, key=repr)), True
