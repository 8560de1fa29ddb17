"""A guess at the nodes of the one graph that a model is made for."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gnncheck.inference.fixed.edge_lists import EdgeList
from gnncheck.inference.fixed.holdings import is_held


@dataclass(frozen=True)
class ProposedNodes:
    """How many nodes there seem to be, and what suggests so.

    Attributes:
        sizes: usually the number of nodes alone. A bipartite graph whose two sets each have ids
            from 0 has two sizes, such as the number of users and the number of items.
        edge_list: where the edges are listed, or empty if they are not. There is one item for the
            sources and one for the targets. Triples have their relations in between.
        copies: how many copies of the nodes lie end to end in some arrays, as in a batch.
        graph: "stored" if some array holds the edges, or "learnt" if the model computes them from
            embeddings, as ``E @ E.T``. None if there is no sign of edges, and the number of nodes
            is only a length that the features share with a matrix in the model.
    """

    sizes: tuple[int, ...]
    edge_list: EdgeList = ()
    copies: int = 1
    graph: Literal["stored", "learnt"] | None = "stored"

    @property
    def count(self) -> int:
        """The number of all the nodes, in one copy."""
        return sum(self.sizes)

    @property
    def edge_list_is_held(self) -> bool:
        """Whether the edge list is stored in the model, and is not an argument."""
        return any(is_held(each.path) for each in self.edge_list)


def shortest_fitting(highest_id: int, lengths: Iterable[int]) -> int:
    """The shortest of these axis lengths that ``highest_id`` can index, or 0 if there is none."""
    return min((length for length in lengths if length > highest_id), default=0)
