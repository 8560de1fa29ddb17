"""The structure found in an example, against which its other tensors are placed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gnncheck.binding.example.leaves import WAY_OUT, Leaf
from gnncheck.binding.example.observed import Observed
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array


@dataclass
class Frame:
    """
    Attributes:
        nodes, edges: how many there are of each type. Without an edge list, ``edges`` is empty.
        mask: ``[graphs, widest]``, if the tensors have an axis for graphs.
        marked: whether the example says where each graph ends.
        bare: whether it has neither an edge list nor a matrix.
        asked: the number of queries, if there are any.
    """

    observed: Observed
    nodes: list[int]
    edges: list[int]
    types: list[Any] = field(default_factory=list)
    relations: list[Any] = field(default_factory=list)
    mask: Array | None = None
    marked: bool = False
    bare: bool = False
    asked: int | None = None

    @property
    def graphs(self) -> int:
        return int(self.observed.owner.max()) + 1


def unsettled(leaves: Sequence[Leaf]) -> list[Leaf]:
    return [leaf for leaf in leaves if leaf.slot is None]


def count_nodes(leaves: Sequence[Leaf], least: int, edges: int | None = None) -> int:
    """The length of the likeliest tensor with a row for each node."""
    for leaf in leaves:
        if leaf.hint == "num_nodes" and not leaf.shape:
            if leaf.value < least:
                problem = f"{leaf.path} is {leaf.value}, but the edges name node {least - 1}"
                raise InputError(f"{problem}. {WAY_OUT}")
            return int(leaf.value)

    def doubt(leaf: Leaf) -> tuple[bool, bool]:
        return leaf.hint not in ("node", "batch", "positions"), leaf.shape[0] == edges

    fitting = [each for each in leaves if each.shape[:1] >= (least,) and not each.hints_at_edges]
    return min(fitting, key=doubt).shape[0] if fitting else least
