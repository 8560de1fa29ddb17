"""The result of a search that found an example's nodes elsewhere than a reading proposed.

The nodes are given by their *places*: each ``Axis`` with a row for each node, and the
``IndexValues`` that hold node ids. An integer array may have an ``IndexValues`` for each *slice*,
such as each row of an ``edge_index``. A *symmetry* is a group of places that can be renumbered
together with no more effect than to reorder the model's outputs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gnncheck.inference.example.rules import KnownNodes
from gnncheck.inference.symmetry.places import Axis, IndexValues, places_of_size
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch


class OtherNodes(NamedTuple):
    """Where the nodes could be instead.

    Attributes:
        symmetries: one for each type of node.
        is_convincing: if False, it is just as likely that the proposed reading is right and the
            model has a fault.
    """

    symmetries: Sequence[PlaceGroup]
    is_convincing: bool = True

    def as_known_nodes(self, search: SymmetrySearch) -> KnownNodes:
        """The same facts listed array by array, so that the example can be read again with them.

        An array that the model ignores is not listed, since the search learnt nothing about it.
        """
        node_axes: dict[str, tuple[int, ...]] = {}
        answers_of_slices: dict[str, set[bool]] = {}  # For each index: do its slices hold node ids?
        for size, node_places in self.symmetries:
            candidates = list(places_of_size(search.arrays, size))
            for place in search.places_that_matter(candidates, size):
                if isinstance(place, Axis):
                    node_axes.setdefault(place.path, ())
                    if place in node_places:
                        node_axes[place.path] += (place.axis,)
                elif isinstance(place, IndexValues):
                    answers_of_slices.setdefault(place.path, set()).add(place in node_places)
        # An index whose slices disagree, as in (head, relation, tail), is not listed either.
        holds_node_ids = {
            path: answers.pop() for path, answers in answers_of_slices.items() if len(answers) == 1
        }
        return KnownNodes(self.symmetries[0].size, node_axes, holds_node_ids)

    def describe(self) -> str:
        """The places in words, such as "axis 2 of x, the values of parents"."""
        return "; and ".join(map(_in_words, self.symmetries))


def _in_words(symmetry: PlaceGroup) -> str:
    phrases = set()
    for place in symmetry.places:
        if isinstance(place, Axis):
            phrases.add(f"axis {place.axis} of {place.path}")
        elif isinstance(place, IndexValues):
            phrases.add(f"the values of {place.path}")
    return ", ".join(sorted(phrases))
