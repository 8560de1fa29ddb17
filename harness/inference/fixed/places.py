"""Proposes which parts of a call's arrays count the nodes. The search for symmetries decides.

A *place* is such a part: an ``Axis`` of an array, the ``IndexValues``, or ``EntryRows``,
whose rows go with a sparse matrix's entries. A *block* is a range of nodes that are renumbered only
among themselves, such as a recommender's users.
"""

from collections.abc import Collection, Sequence

from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import (
    Nodes,
    is_dense_graph,
    is_sparse_matrix,
    shortest_above,
    stacked_lines,
)
from gnncheck.inference.symmetry.places import Axis, IndexValues, Place, places_of_size


def likely_places(example: HeldExample, nodes: Nodes, size: int) -> list[Place]:
    """The places that most likely count a set of this size, by how the call used them."""
    places = places_of_size(example.arrays, size)
    return [place for place in places if _is_likely(example, nodes, place, sizes=[size])]


def places_of_all_blocks(example: HeldExample, nodes: Nodes, sizes: Sequence[int]) -> list[Place]:
    """The places that count all the nodes, and not from the start of one block."""

    def counts_from_one_block(place: Place) -> bool:
        if not isinstance(place, IndexValues):
            return False
        index = place.of(example.arrays[place.path])
        start_of_last_block = nodes.count - sizes[-1]
        return bool(index.max() < max(sizes) and index.min() < start_of_last_block)

    likely = likely_places(example, nodes, nodes.count)
    return [place for place in likely if not counts_from_one_block(place)]


def places_of_block(
    example: HeldExample, nodes: Nodes, sizes: Sequence[int], number: int
) -> list[Place]:
    """The places that count one block's nodes from 0. Two blocks may have the same size."""
    size, tables = sizes[number], joined_tables(example, nodes.count)

    def is_of_this_block(place: Place) -> bool:
        has_two_sides = len(nodes.sizes) == 2
        if has_two_sides and place in nodes.ends:  # Sources are one side, and targets the other.
            return place == nodes.ends[number]
        if isinstance(place, IndexValues):
            return size == shortest_above(_highest(example, place), sizes)
        owners = [block for block, (_, paths) in enumerate(tables) if place.path in paths]
        return number in owners or not owners

    # An item's id may pick among the items, or after a shift among all the nodes.
    return [
        place
        for place in places_of_size(example.arrays, size)
        if _is_likely(example, nodes, place, sizes=[size, nodes.count]) and is_of_this_block(place)
    ]


def places_of_graph(example: HeldExample, nodes: Nodes, among: Sequence[Place]) -> list[Place]:
    """Those that are the ends of a list of pairs, or the axes of an untrained adjacency matrix."""

    def is_of_graph(place: Place) -> bool:
        if place in nodes.ends:
            return len(nodes.ends) == 2
        if not isinstance(place, Axis) or place.path in example.weights:
            return False
        array = example.arrays[place.path]
        is_matrix = is_sparse_matrix(array) or (not nodes.ends and is_dense_graph(array))
        return is_matrix and place.axis >= array.dim() - 2

    return [place for place in among if is_of_graph(place)]


def joined_tables(example: HeldExample, num_nodes: int) -> list[tuple[int, Collection[str]]]:
    """The length and the paths behind each part, if the model concatenates its nodes' rows.

    Each part must be a held array of its own. A slice that is put back is no block.
    """
    lengths = {path: len(array) for path, array in example.held.items()}
    for parts in example.uses.joins:
        has_all_nodes = len(parts) > 1 and sum(length for length, _ in parts) == num_nodes
        are_tables = all(length in map(lengths.get, paths) for length, paths in parts)
        if has_all_nodes and are_tables:
            return parts
    return []


def two_sides(example: HeldExample, nodes: Nodes) -> list[int]:
    """The sizes of two blocks, if every edge leads from the first nodes to the rest, or back."""
    links = _links(example, nodes)
    if links is None or not links.numel():
        return []
    # The second side starts above each edge's lower end, and at or below each upper end.
    lowest, highest = int(links.amin(0).max()) + 1, int(links.amax(0).min())
    if lowest > highest:
        return []
    # Nodes with no edge may lie between the sides. An attribute of the model then says where.
    integers = [value for value in example.held_values.values() if type(value) is int]
    first = next((each for each in integers if lowest <= each <= highest), lowest)
    return [first, nodes.count - first]


def _links(example: HeldExample, nodes: Nodes) -> Tensor | None:
    """``[2, E]`` without self-loops, from the edge list or else the first matrix."""
    squares = [each for each in example.arrays.values() if each.shape == (nodes.count,) * 2]
    if nodes.ends:
        sources, *_, targets = nodes.ends  # A triple has its relation in between.
        ends = stacked_lines([sources, targets], example.arrays)
    elif squares:
        ends = stored_entries(squares[0].to_sparse()).indices
    else:
        return None
    return ends[:, ends[0] != ends[1]]


def _is_likely(example: HeldExample, nodes: Nodes, place: Place, sizes: Sequence[int]) -> bool:
    """Whether the place likely counts nodes, of which there are one of these ``sizes``.

    An axis does, unless it is of a layer's weight. An index does if the call used it on an axis of
    such a size. One that was not seen in use does if it is an end of the edges.
    """
    if not isinstance(place, IndexValues):
        return place.path not in example.uses.layers
    picked = example.uses.picked.get(place.path)
    if not picked:
        return place in nodes.ends
    # The relation in a triple is below the number of entities too, so take the tightest fit.
    return shortest_above(_highest(example, place), picked) in sizes


def _highest(example: HeldExample, place: IndexValues) -> int:
    return int(place.of(example.arrays[place.path]).max())
