"""Tests a guess at which arrays refer to one range of a model's nodes, and corrects the guess.

A *place* is a spot where an array refers to the nodes: an axis with a row for each node, or the
values of an index that holds node ids. A ``Block`` is a range of nodes together with its places.
The model *respects* some places if renumbering them all alike at most reorders its outputs.

A place *matters* if renumbering it changes an array that the example's outputs depend on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from gnncheck.inference.fixed.blocks import Block
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes
from gnncheck.inference.fixed.places import places_of_graph
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.places import Arrays, Axis, Place
from gnncheck.inference.symmetry.same_outputs import Outputs
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch

#: The axis of a made-up array, through which a search moves a second block. See ``_LinkedCall``.
_LINK = Axis("<link>", 0)


class SearchedBlock(NamedTuple):
    """A block whose places the model respects, or else the guess that the search started from."""

    block: Block
    is_respected: bool


def search_block(example: HeldExample, nodes: ProposedNodes, guess: Block) -> SearchedBlock:
    """Correct a block that has all the nodes, and that is the model's only block."""
    search = SymmetrySearch(example)
    # Every model respects renumbering nothing, so some place that matters must be required. That
    # is the graph's own places, or failing those the first place of the guess that matters.
    required = search.places_that_matter(places_of_graph(example, nodes, guess.places), guess.size)
    if not required:
        required = search.places_that_matter(guess.places, guess.size)[:1]
    return _corrected(guess, required, search, example)


def search_linked_block(
    example: HeldExample, nodes: ProposedNodes, guess: Block, linked: Block
) -> SearchedBlock:
    """Correct a block whose nodes are also in a ``linked`` block, whose places are taken as right.

    Renumbering a recommender's items, say, must also move them in the matrix of all the nodes.
    """
    search = SymmetrySearch(_LinkedCall(example, guess, linked))
    required = [_LINK, *places_of_graph(example, nodes, guess.places)]
    return _corrected(guess, required, search, example)


def _corrected(
    guess: Block, required: Sequence[Place], search: SymmetrySearch, example: HeldExample
) -> SearchedBlock:
    """The block with the respected places that are nearest to the guess, if there are any."""
    found = search.find_symmetry(guess.size, required, proposed=guess.places)
    if found is None:
        return SearchedBlock(guess, is_respected=False)

    # The search keeps as few places as it can. But a place that it dropped, for having little or no
    # effect on the example, may have a large effect on another graph. So some are put back.
    places = found.places
    with_effect = set(search.places_that_matter(guess.places, guess.size))
    # Moving a weight that has some effect could change the outputs, so that is tested first.
    weights = {place for place in with_effect if place.path in example.weights}
    if search.respects(PlaceGroup(guess.size, places | weights)):
        places |= weights
    # Moving a place that has no effect cannot change the outputs, so that needs no test.
    places |= set(guess.places) - with_effect

    in_order = tuple(sorted(places - {_LINK}, key=repr))
    return SearchedBlock(guess._replace(places=in_order), is_respected=True)


class _LinkedCall(ExampleCall):
    """The example with one more array, ``_LINK``, which holds 0, 1, 2, ... for a block's nodes.

    A search can renumber only whole axes, and so could not move just the items within a matrix of
    users and items. It can reorder ``_LINK``, though. This class then reads the new order off that
    array, and moves the same nodes in every place of the ``linked`` block.
    """

    def __init__(self, example: HeldExample, block: Block, linked: Block) -> None:
        self._held_example, self._start, self._linked = example, block.start, linked
        self.arrays = example.arrays | {_LINK.path: torch.arange(block.size, dtype=torch.float64)}

    def outputs(self, changes: Arrays) -> Outputs | None:
        changes = dict(changes)
        order = changes.pop(_LINK.path, self.arrays[_LINK.path]).long()
        # A search zeroes an array to see whether it matters. Zeros are no order of the nodes, so
        # return None. That counts as a changed output, and so the link always matters.
        is_permutation = len(order.unique()) == len(order)
        if not is_permutation:
            return None
        node_order = torch.arange(self._linked.size)
        node_order[self._start : self._start + len(order)] = self._start + order
        moved = self._linked.renumbered(self._held_example.arrays | changes, node_order)
        return self._held_example.outputs(changes | moved)
