"""Finds where the nodes of a model's one graph split into sets, such as users and then items.

A recommender often numbers its users and items as one range of nodes. A user must still never be
renumbered as an item. Two signs show such a split: concatenated embeddings, and bipartite edges.
"""

from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries
from gnncheck.inference.fixed.edge_lists import stacked_values
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes
from gnncheck.inference.fixed.uses import Piece


def concatenated_embeddings(example: HeldExample, num_nodes: int) -> list[Piece]:
    """The pieces from which the model builds a row for each node, or an empty list.

    ``torch.cat([users.weight, items.weight])`` has two pieces. Each has a ``length``, and as its
    ``sources`` the paths of the arrays that it was computed from.
    """
    held_lengths = {path: len(array) for path, array in example.held.items()}

    def is_a_whole_held_array(piece: Piece) -> bool:
        # In torch.cat([h[:3], h[3:]]) the pieces are only slices, which show no sets of nodes.
        return any(held_lengths.get(path) == piece.length for path in piece.sources)

    for pieces in example.uses.concatenations:
        has_all_nodes = len(pieces) > 1 and sum(piece.length for piece in pieces) == num_nodes
        if has_all_nodes and all(map(is_a_whole_held_array, pieces)):
            return pieces
    return []


def bipartite_sizes(example: HeldExample, nodes: ProposedNodes) -> list[int]:
    """``[k, N - k]`` if each edge joins one of the first k nodes to one of the rest, or else []."""
    edges = _edges_without_loops(example, nodes)
    if edges is None or not edges.numel():
        return []
    # k is above the lower end of every edge, and at most the upper end of every edge.
    lower_ends, upper_ends = edges.amin(0), edges.amax(0)
    least_k, greatest_k = int(lower_ends.max()) + 1, int(upper_ends.min())
    if least_k > greatest_k:
        return []
    # Nodes with no edge may leave several choices. Prefer an attribute such as self.num_users.
    integers = [value for value in example.held_values.values() if type(value) is int]
    k = next((each for each in integers if least_k <= each <= greatest_k), least_k)
    return [k, nodes.count - k]


def _edges_without_loops(example: HeldExample, nodes: ProposedNodes) -> Tensor | None:
    """``[2, E]``, from the edge list or else the first ``[N, N]``. None if there is neither."""
    squares = [each for each in example.arrays.values() if each.shape == (nodes.count, nodes.count)]
    if nodes.edge_list:
        sources, *_, targets = nodes.edge_list  # Triples have their relations in between.
        edges = stacked_values([sources, targets], example.arrays)
    elif squares:
        edges = stored_entries(squares[0].to_sparse()).indices
    else:
        return None
    return edges[:, edges[0] != edges[1]]
