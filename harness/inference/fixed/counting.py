"""Works out how many nodes a supposed edge list refers to.

The highest id in the list gives only a lower bound, since the last nodes may have no edge. So the
number is taken from an axis that is long enough: an axis of an argument, or the length of a
*table*, which is a float array that the model stores, such as an embedding of ``[N, D]``.

``example.given`` has the arguments of the user's call, and ``example.uses`` tells what a recorded
call did with each array.
"""

import torch

from gnncheck.inference.fixed.array_types import FEWEST_NODES, is_index
from gnncheck.inference.fixed.edge_lists import EdgeList, may_be_categories, stacked_values
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes, shortest_fitting


def nodes_of_edge_list(edge_list: EdgeList, example: HeldExample) -> ProposedNodes | None:
    """The nodes that this list would be the edges of, or None if it seems to hold no edges."""
    # The highest id among the sources, and among the targets. A list of (head, relation, tail)
    # gives three such numbers.
    highest_ids = stacked_values(edge_list, example.arrays).amax(dim=1).tolist()
    highest_id = max(highest_ids)
    fewest_nodes = highest_id + 1
    features = [array for array in example.given.values() if not is_index(array)]
    feature_lengths = {length for array in features for length in array.shape}

    # The plain case: the features have exactly as many rows as the ids need.
    if fewest_nodes in feature_lengths and not may_be_categories(edge_list):
        as_batch = _as_copies_of_one_graph(edge_list, fewest_nodes, example)
        return as_batch or ProposedNodes((fewest_nodes,), edge_list)

    # The model may concatenate its tables, so together they bound the number of nodes.
    most_nodes = max([sum(example.table_lengths), *feature_lengths])
    if most_nodes < fewest_nodes:
        return None
    return _by_what_it_indexes(edge_list, highest_ids, feature_lengths, example)


def _by_what_it_indexes(
    edge_list: EdgeList, highest_ids: list[int], feature_lengths: set[int], example: HeldExample
) -> ProposedNodes | None:
    """The nodes, going by a recorded call that shows which axes the list was used to index."""
    uses = example.uses
    paths = {each.path for each in edge_list}
    indexed = {length for path in paths for length in uses.indexed_lengths.get(path, ())}
    # Categories only look up rows of an embedding. Edges also gather or scatter messages.
    only_looks_up_embeddings = indexed and paths.isdisjoint(uses.message_indices)
    if only_looks_up_embeddings:
        return None

    # The sources may index one table and the targets another, as with users and items.
    sizes = tuple(shortest_fitting(highest_id, indexed) for highest_id in highest_ids)
    has_two_sizes = len(sizes) == 2 and sizes[0] != sizes[1]
    if has_two_sizes and set(sizes) <= example.table_lengths:
        return ProposedNodes(sizes, edge_list)

    count = shortest_fitting(max(highest_ids), indexed)
    if not count:  # No such use was seen, so take any axis that is long enough.
        concatenated = {sum(piece.length for piece in pieces) for pieces in uses.concatenations}
        lengths = feature_lengths | example.table_lengths | concatenated
        count = shortest_fitting(max(highest_ids), lengths)
    return ProposedNodes((count,), edge_list) if count else None


def _as_copies_of_one_graph(
    edge_list: EdgeList, total_nodes: int, example: HeldExample
) -> ProposedNodes | None:
    """The nodes of one copy, if the edges are several copies of one graph, end to end.

    PyG batches the samples of a fixed graph that way. A table then has the length of one copy.
    """
    if total_nodes in example.table_lengths:  # Some table has a row for every one of the nodes.
        return None
    edges = stacked_values(edge_list, example.arrays)  # [2, E]
    for count in sorted(example.table_lengths):
        could_be_one_copy = FEWEST_NODES <= count < total_nodes and total_nodes % count == 0
        if not could_be_one_copy:
            continue
        copies = total_nodes // count
        first_copy = edges[:, (edges < count).all(0)]
        repeated = torch.cat([first_copy + number * count for number in range(copies)], dim=1)
        if torch.equal(edges, repeated):
            # No `edge_list` is given, since the list's ids run over all the copies, and not one.
            return ProposedNodes((count,), copies=copies)
    return None
