"""Searches for what must be renumbered together with the nodes of a model's one graph.

A *place* is an axis of an array, or the values of an index. A *block* is a range of nodes with the
places that count it. The model *respects* a block if renumbering those places together only
renumbers its outputs. Most models have one block. A recommender has its users and its items.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from gnncheck.inference.fixed.calls import Block
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import Nodes
from gnncheck.inference.fixed.places import (
    joined_tables,
    likely_places,
    places_of_all_blocks,
    places_of_block,
    places_of_graph,
    two_sides,
)
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.places import Arrays, Axis, Place
from gnncheck.inference.symmetry.same_outputs import Outputs
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch


class Numbering(NamedTuple):
    """The first block has all the nodes. ``is_respected`` holds for all blocks, on the example."""

    blocks: tuple[Block, ...]
    is_respected: bool

    @property
    def places(self) -> list[Place]:
        return [place for block in self.blocks for place in block.places]

    @property
    def paths(self) -> list[str]:
        """Of the arrays that move, each once."""
        return list(dict.fromkeys(place.path for place in self.places))


def find_numbering(example: HeldExample, nodes: Nodes) -> Numbering:
    """A numbering that the model respects, or else the likeliest, under which it will fail."""
    if len(nodes.sizes) > 1:
        return _in_blocks(example, nodes, nodes.sizes)
    if nodes.copies > 1:
        return _with_repeats(example, nodes, copies=nodes.copies, width=1)
    if tables := joined_tables(example, nodes.count):
        return _in_blocks(example, nodes, [length for length, _ in tables])

    plain = _in_one_block(example, nodes)
    if plain.is_respected:
        return plain
    for copies, width in _possible_repeats(example, nodes.count):
        numbering = _with_repeats(example, nodes, copies, width)
        if numbering.is_respected:
            return numbering
    if sizes := two_sides(example, nodes):
        return _in_blocks(example, nodes, sizes)
    return plain


def _in_one_block(example: HeldExample, nodes: Nodes) -> Numbering:
    likely = likely_places(example, nodes, nodes.count)
    search = SymmetrySearch(example)
    # The graph must move, or else any one array. `telling` keeps those that affect the outputs.
    required = search.places_that_matter(places_of_graph(example, nodes, likely), nodes.count)
    required = required or search.places_that_matter(likely, nodes.count)[:1]
    places, is_respected = _nearest(example, search, nodes.count, required, likely)
    return Numbering((Block(0, nodes.count, places),), is_respected)


def _in_blocks(example: HeldExample, nodes: Nodes, sizes: Sequence[int]) -> Numbering:
    """The numbering with blocks of these sizes, each of which is searched on its own.

    The places that count all the nodes move with every one of the blocks.
    """
    whole = Block(0, nodes.count, tuple(places_of_all_blocks(example, nodes, sizes)))
    blocks, all_are_respected = [whole], True
    for number, start in enumerate(accumulate(sizes[:-1], initial=0)):
        taken = {place for block in blocks for place in block.places}
        fitting = places_of_block(example, nodes, sizes, number)
        likely = Block(start, sizes[number], tuple(each for each in fitting if each not in taken))
        block, is_respected = _searched_within(whole, likely, example, nodes)
        blocks.append(block)
        all_are_respected &= is_respected or block.size == 1
    return Numbering(tuple(blocks), all_are_respected)


def _with_repeats(example: HeldExample, nodes: Nodes, copies: int, width: int) -> Numbering:
    """The numbering for a model in which some arrays have several rows for each node.

    They list all the nodes ``copies`` times, with ``width`` adjacent rows for each.
    """
    count = nodes.count
    longer = likely_places(example, nodes, copies * width * count)
    repeated = Block(0, count, tuple(longer), copies, width)
    likely = Block(0, count, tuple(likely_places(example, nodes, count)))
    block, is_respected = _searched_within(repeated, likely, example, nodes)
    return Numbering((block, repeated), is_respected)


def _possible_repeats(example: HeldExample, num_nodes: int) -> Iterator[tuple[int, int]]:
    """The ``copies`` and ``width`` that would explain a held vector, such as a norm's weight."""
    lengths = {
        len(array)
        for path, array in example.held.items()
        if array.dim() == 1 and path not in example.uses.layers
        if not example.uses.is_summed_over(path, len(array))
    }
    for length in sorted(lengths):
        if length > num_nodes and length % num_nodes == 0:
            yield 1, length // num_nodes  # [N * C]
            yield length // num_nodes, 1  # [C * N]


def _searched_within(
    outer: Block, likely: Block, example: HeldExample, nodes: Nodes
) -> tuple[Block, bool]:
    """The block nearest to ``likely``, where ``outer`` moves along. And whether it is respected."""
    search = SymmetrySearch(_WithinBlock(example, outer, likely.start, likely.size))
    required = [_OUTER, *places_of_graph(example, nodes, likely.places)]
    places, is_respected = _nearest(example, search, likely.size, required, likely.places)
    return likely._replace(places=places), is_respected


def _nearest(
    example: HeldExample,
    search: SymmetrySearch,
    size: int,
    required: Sequence[Place],
    likely: Sequence[Place],
) -> tuple[tuple[Place, ...], bool]:
    """The respected places that differ least from the ``likely`` ones, and True.

    If there are none, it gives the ``likely`` ones, and False.
    """
    found = search.find_symmetry(size, required, likely)
    if found is None:
        return tuple(likely), False
    # The search drops what has little or no effect on the example. On another graph it may matter.
    without_effect = set(likely) - set(search.places_that_matter(likely, size))
    weights = {place for place in likely if place.path in example.weights} - without_effect
    places = found.places
    if search.respects(PlaceGroup(size, places | weights)):
        places |= weights
    return tuple(sorted((places | without_effect) - {_OUTER}, key=repr)), True


#: The one array that stands, in a search, for all the places of an outer block.
_OUTER = Axis("<outer>", 0)


class _WithinBlock(ExampleCall):
    """The example with a further array, ``_OUTER``, that has a row for each node of one block.

    The search can renumber only whole axes. When it moves that array's rows, this class moves the
    same nodes in each place of the ``outer`` block, such as the items in a joined matrix.
    """

    def __init__(self, example: HeldExample, outer: Block, start: int, size: int) -> None:
        self._held_example, self._outer, self._start = example, outer, start
        self.arrays = example.arrays | {_OUTER.path: torch.arange(size, dtype=torch.float64)}

    def outputs(self, changes: Arrays) -> Outputs | None:
        changes = dict(changes)
        order = changes.pop(_OUTER.path, self.arrays[_OUTER.path]).long()
        if len(order.unique()) < len(order):  # It is no permutation.
            return None
        node_order = torch.arange(self._outer.size)
        node_order[self._start : self._start + len(order)] = self._start + order
        moved = self._outer.renumbered(self._held_example.arrays | changes, node_order)
        return self._held_example.outputs(changes | moved)
