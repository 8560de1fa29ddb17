"""Finds everything that must be renumbered together with the nodes of a model's one graph.

A *place* is a spot where an array refers to the nodes: an axis with a row for each node, or the
values of an index that holds node ids. A ``Block`` is a range of nodes together with its places.
The model *respects* a block if renumbering its places alike at most reorders the outputs. The
answer is a ``Numbering``, which is a list of blocks in one of three patterns:

- One block of all the nodes. Most models need no more.
- A block of all the nodes, and then a smaller block for each set, such as users and items.
- Two blocks of all the nodes. The second is for arrays with several rows a node, as ``[N * C]``.

Each block starts as a guess from the arrays' shapes. ``search_block`` then adds and drops places
until the model respects the block. In the last two patterns, a node is in two blocks at once: to
swap two items is also to swap their rows in a matrix of all the nodes. So ``search_linked_block``
corrects one block while it moves the same nodes in a ``linked`` block, which is taken as right.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from gnncheck.inference.fixed.block_search import search_block, search_linked_block
from gnncheck.inference.fixed.blocks import Block, Numbering
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes
from gnncheck.inference.fixed.places import global_places, likely_places, local_places
from gnncheck.inference.fixed.splitting import bipartite_sizes, concatenated_embeddings


class _Repeats(NamedTuple):
    """An axis that lists all the nodes ``copies`` times, with consecutive rows for each node."""

    copies: int = 1
    rows_per_node: int = 1


def find_numbering(example: HeldExample, nodes: ProposedNodes) -> Numbering:
    """A numbering that the model respects, or else the likeliest, under which it will fail."""
    # In these three cases the pattern is known without a trial.
    if len(nodes.sizes) > 1:  # The edges join two sets that each have ids from 0.
        return _in_several_sets(example, nodes, nodes.sizes)
    if nodes.copies > 1:  # The edges are of several copies of the graph, as in a batch.
        return _with_repeats(example, nodes, _Repeats(copies=nodes.copies))
    if pieces := concatenated_embeddings(example, nodes.count):  # As torch.cat([users, items]).
        return _in_several_sets(example, nodes, [piece.length for piece in pieces])

    block, is_respected = search_block(example, nodes, _guess_for_all_nodes(example, nodes))
    in_one_block = Numbering((block,), is_respected)
    if is_respected:
        return in_one_block

    # Before the model is blamed, try the other two patterns.
    for repeats in _possible_repeats(example, nodes.count):
        numbering = _with_repeats(example, nodes, repeats)
        if numbering.is_respected:
            return numbering
    if sizes := bipartite_sizes(example, nodes):
        return _in_several_sets(example, nodes, sizes)
    return in_one_block


def _guess_for_all_nodes(example: HeldExample, nodes: ProposedNodes) -> Block:
    places = likely_places(example, nodes, nodes.count)
    return Block(start=0, size=nodes.count, places=tuple(places))


def _in_several_sets(example: HeldExample, nodes: ProposedNodes, sizes: Sequence[int]) -> Numbering:
    """The numbering for consecutive sets of nodes of these sizes. Each is searched on its own."""
    # With 3 users and 5 items, *global* places number the items 3 to 7, and *local* places 0 to 4.
    whole = Block(start=0, size=nodes.count, places=tuple(global_places(example, nodes, sizes)))
    blocks = [whole]
    all_are_respected = True
    starts = accumulate(sizes[:-1], initial=0)
    for number, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        taken = {place for block in blocks for place in block.places}
        free = [
            place for place in local_places(example, nodes, sizes, number) if place not in taken
        ]
        guess = Block(start, size, tuple(free))
        block, is_respected = search_linked_block(example, nodes, guess, linked=whole)
        blocks.append(block)
        if not is_respected and size > 1:  # A single node has no other order to be tried in.
            all_are_respected = False
    return Numbering(tuple(blocks), all_are_respected)


def _with_repeats(example: HeldExample, nodes: ProposedNodes, repeats: _Repeats) -> Numbering:
    """The numbering for a model in which some arrays have several rows for each node."""
    length = repeats.copies * repeats.rows_per_node * nodes.count
    long_places = likely_places(example, nodes, length)
    repeated = Block(0, nodes.count, tuple(long_places), repeats.copies, repeats.rows_per_node)
    guess = _guess_for_all_nodes(example, nodes)
    block, is_respected = search_linked_block(example, nodes, guess, linked=repeated)
    return Numbering((block, repeated), is_respected)


def _possible_repeats(example: HeldExample, num_nodes: int) -> Iterator[_Repeats]:
    """The ways in which a vector that the model stores may have several entries for each node.

    An example is the weight of a batch norm over ``N * C`` channels.
    """
    lengths = set()
    for path, array in example.held.items():
        is_vector = array.dim() == 1
        belongs_to_a_layer = path in example.uses.layer_weights  # As the bias of a Linear does.
        if not is_vector or belongs_to_a_layer:
            continue
        # A vector that only scales each node's own row may be renumbered with the nodes. But (w *
        # h.flatten()).sum() is a readout that depends on the order of the nodes. That is a fault,
        # which would be hidden if w were renumbered too.
        if example.uses.is_summed_over(path, len(array)):
            continue
        lengths.add(len(array))
    for length in sorted(lengths):
        if length > num_nodes and length % num_nodes == 0:
            yield _Repeats(rows_per_node=length // num_nodes)  # It was flattened from [N, C].
            yield _Repeats(copies=length // num_nodes)  # It was flattened from [C, N].
