"""Searches for an example's nodes by renumbering, in case the proposed reading has them wrong.

A *place* is an ``Axis`` with a row for each node, or the ``IndexValues`` of an integer array that
holds node ids. A *symmetry* is a group of places that can be renumbered together with no more
effect than to reorder the model's outputs. Suppose that ``x`` of ``[7, 7, F]`` was read with the
nodes on axis 0. If the symmetry of ``edge_index`` includes axis 1 of ``x``, the nodes are there.

A faulty model has symmetries too, such as among its channels or the rows of a batch, and must not
escape through those. So a symmetry counts only if it moves the edges, and some features if there
are any.
"""

from collections.abc import Iterable, Sequence

from gnncheck.generators.spec.batch import Rows
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.reading import Proposal
from gnncheck.inference.symmetry.other_axes import nodes_on_another_axis
from gnncheck.inference.symmetry.other_nodes import OtherNodes
from gnncheck.inference.symmetry.places import Axis, IndexValues, Place
from gnncheck.inference.symmetry.proposed_places import (
    candidates_for_the_graph,
    node_axis_of_features,
    proposed_places,
)
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch

#: How many numbers of nodes to try besides the proposed number. Each costs a search.
_MOST_OTHER_COUNTS = 2


def find_other_nodes(
    search: SymmetrySearch, reading: Proposal, has_weight_matrix: bool
) -> OtherNodes | None:
    """Where else the nodes may be. None if the search confirms the reading, or finds no symmetry.

    ``has_weight_matrix`` says whether any of the model's weights has more than one axis.
    """
    leaves = reading.example.leaves
    symmetries = []  # One for each type of node.
    differs_from_reading = False
    for node_type in reading.structure.node_types or [None]:
        nodes = Rows("node", node_type)
        count = _proposed_count(reading, nodes)
        proposed = set(search.places_that_matter(proposed_places(leaves, nodes), count))

        if reading.spec.has_edges:
            symmetry = _symmetry_of_the_edges(search, leaves, nodes, count, proposed)
            if symmetry is None:
                return None
        else:  # With no edges, the first array of features says what a node is.
            features = node_axis_of_features(leaves)
            if features is None:
                return None
            symmetry = search.find_symmetry(count, required=[features], proposed=proposed)
            if symmetry is None:
                return nodes_on_another_axis(search, features, has_weight_matrix)

        found = set(search.places_that_matter(symmetry.places, symmetry.size))
        if _contradicts_the_user(leaves, found, proposed):
            return None
        symmetries.append(symmetry)
        differs_from_reading |= found != proposed
    return OtherNodes(symmetries) if differs_from_reading else None


def _proposed_count(reading: Proposal, nodes: Rows) -> int:
    """The length that the reading gives an axis for these nodes, including any padding."""
    return reading.structure.sizes[nodes] if nodes.type else reading.structure.node_axis_length


def _contradicts_the_user(leaves: Sequence[Leaf], found: set[Place], proposed: set[Place]) -> bool:
    """Whether the places that were found would change the role of an array that the user declared.

    A role says whether an array has rows for the nodes or holds their ids, but not on which axis.
    """
    # The part that a leaf was read as carries a guess, unless the user declared it.
    declared = {leaf.path for leaf in leaves if leaf.part is not None and leaf.part.guess is None}

    def roles(places: Iterable[Place]) -> set[tuple[str, type]]:
        return {(place.path, type(place)) for place in places if place.path in declared}

    return roles(found) != roles(proposed)


def _symmetry_of_the_edges(
    search: SymmetrySearch, leaves: Sequence[Leaf], nodes: Rows, count: int, proposed: set[Place]
) -> PlaceGroup | None:
    """A symmetry that moves the edges, and some features too if the reading proposed any.

    The edges say what a node is. The search only decides which other arrays move with them.
    """
    for graph_leaves in candidates_for_the_graph(leaves):
        edge_places = proposed_places(graph_leaves, nodes)
        expects_features = _has_a_further_axis(proposed, edge_places)
        # With several types of node, another length could well be another type's count.
        counts = [count] if nodes.type else _possible_counts(search, edge_places, count)
        for possible_count in counts:
            symmetry = search.find_symmetry(possible_count, required=edge_places, proposed=proposed)
            if symmetry is None:
                continue
            moves_features = _has_a_further_axis(symmetry.places, edge_places)
            if moves_features or not expects_features:
                return symmetry
    return None


def _has_a_further_axis(places: Iterable[Place], edge_places: Sequence[Place]) -> bool:
    """Whether the places include an axis that is not the graph's own, and so is of features."""
    return any(isinstance(place, Axis) and place not in edge_places for place in places)


def _possible_counts(search: SymmetrySearch, edge_places: Sequence[Place], count: int) -> list[int]:
    """The numbers of nodes to try, with the proposed ``count`` first.

    An adjacency matrix shows how many nodes there are. An edge list does not, so any axis that is
    longer than the highest id in the list may be the axis for the nodes.
    """
    id_places = [place for place in edge_places if isinstance(place, IndexValues)]
    has_a_matrix = len(id_places) < len(edge_places)
    if has_a_matrix:
        return [count]
    indices = [place.of(search.arrays[place.path]) for place in id_places]
    highest_id = max((int(index.max()) for index in indices if index.numel()), default=count)
    lengths = {length for array in search.arrays.values() for length in array.shape}
    long_enough = sorted(length for length in lengths - {count} if length > highest_id)
    return [count, *long_enough[:_MOST_OTHER_COUNTS]]
