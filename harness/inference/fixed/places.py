"""Guesses where the arrays of a fixed-graph model refer to its nodes. A search tests the guess.

A *place* is a spot where an array may refer to the nodes: an ``Axis`` with a row for each node, the
``IndexValues`` of an integer array that holds node ids, or edge features beside a sparse matrix.

The nodes may be split into *blocks*, which are ranges that are each renumbered within themselves.
Take 3 users and then 5 items, so that the blocks' ``sizes`` are [3, 5]. The items have the *global*
ids 3 to 7 among all the nodes, and the *local* ids 0 to 4 within their block.

If the graph has an edge list, ``nodes.edge_list`` has the places of its sources and its targets.
``example.uses`` tells what one recorded call did with each array.
"""

from collections.abc import Sequence

from gnncheck.inference.fixed.array_types import is_dense_adjacency, is_sparse_matrix
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes, shortest_fitting
from gnncheck.inference.fixed.splitting import concatenated_embeddings
from gnncheck.inference.symmetry.places import Axis, IndexValues, Place, places_of_size


def likely_places(example: HeldExample, nodes: ProposedNodes, size: int) -> list[Place]:
    """The places that likely refer to a set of ``size`` nodes, by how the call used them."""
    places = places_of_size(example.arrays, size)
    return [place for place in places if _is_likely(example, nodes, place, lengths=[size])]


def global_places(example: HeldExample, nodes: ProposedNodes, sizes: Sequence[int]) -> list[Place]:
    """The places that refer to the nodes of all the blocks as one range."""

    def holds_local_ids(place: Place) -> bool:
        if not isinstance(place, IndexValues):
            return False
        ids = place.of(example.arrays[place.path])
        # With 3 users and 5 items, an id of 5 or more fits neither block, and so is global.
        fits_a_block = ids.max() < max(sizes)
        # If no id is below 3, the ids are likelier the items' global ids, which start at 3.
        start_of_last_block = nodes.count - sizes[-1]
        lies_within_last_block = ids.min() >= start_of_last_block
        return bool(fits_a_block and not lies_within_last_block)

    likely = likely_places(example, nodes, nodes.count)
    return [place for place in likely if not holds_local_ids(place)]


def local_places(
    example: HeldExample, nodes: ProposedNodes, sizes: Sequence[int], block: int
) -> list[Place]:
    """The places that refer only to the nodes of block number ``block``, by their local ids."""
    size = sizes[block]
    # If the model concatenates one embedding for each block, these are the pieces, in that order.
    pieces = concatenated_embeddings(example, nodes.count)

    def belongs_to_this_block(place: Place) -> bool:
        """Shapes are not enough to tell, since two blocks may have the same size."""
        edges_have_local_ids = len(nodes.sizes) == 2
        if edges_have_local_ids and place in nodes.edge_list:
            return place == nodes.edge_list[block]  # Sources are block 0, and targets block 1.
        if isinstance(place, IndexValues):  # Ids go to the smallest block that has room for them.
            return size == shortest_fitting(_highest_id(example, place), sizes)
        # An array behind a piece belongs to that piece's block. Any other may belong to any block.
        owners = [number for number, piece in enumerate(pieces) if place.path in piece.sources]
        return not owners or block in owners

    # Local ids may index the block's own rows, or all the nodes, as in h[num_users + item_ids].
    lengths = [size, nodes.count]
    return [
        place
        for place in places_of_size(example.arrays, size)
        if _is_likely(example, nodes, place, lengths) and belongs_to_this_block(place)
    ]


def places_of_graph(
    example: HeldExample, nodes: ProposedNodes, among: Sequence[Place]
) -> list[Place]:
    """The places that are an edge list's sources and targets, or an untrained adjacency's axes."""

    def is_of_graph(place: Place) -> bool:
        if place in nodes.edge_list:
            # Of triples, the search must find out which two columns hold the nodes.
            return len(nodes.edge_list) == 2
        if not isinstance(place, Axis) or place.path in example.weights:
            return False
        array = example.arrays[place.path]
        # Beside an edge list, a dense square may be features.
        is_dense_graph = not nodes.edge_list and is_dense_adjacency(array)
        is_adjacency = is_sparse_matrix(array) or is_dense_graph
        is_one_of_last_two_axes = place.axis >= array.dim() - 2
        return is_adjacency and is_one_of_last_two_axes

    return [place for place in among if is_of_graph(place)]


def _is_likely(
    example: HeldExample, nodes: ProposedNodes, place: Place, lengths: Sequence[int]
) -> bool:
    """Whether a place likely refers to nodes, by what a recorded call did with its array.

    An axis is likely, unless it is of a layer's weight or bias. An index is likely if the call used
    it on an axis of one of these ``lengths``.
    """
    if not isinstance(place, IndexValues):
        return place.path not in example.uses.layer_weights
    indexed_lengths = example.uses.indexed_lengths.get(place.path)
    if not indexed_lengths:  # The call was not seen to use this index at all.
        return place in nodes.edge_list
    # Uses are recorded for a whole array. Triples of (head, relation, tail) index both the nodes
    # and the few relations, so each column is matched with the shortest axis that it fits.
    return shortest_fitting(_highest_id(example, place), indexed_lengths) in lengths


def _highest_id(example: HeldExample, place: IndexValues) -> int:
    return int(place.of(example.arrays[place.path]).max())
