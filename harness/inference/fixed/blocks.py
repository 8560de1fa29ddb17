"""Describes which arrays are renumbered together with the nodes of a model's one graph.

A *place* is a spot where an array refers to the nodes: an axis with a row for each node, or the
values of an index that holds node ids. A *block* is a range of nodes, together with the places that
refer to just those nodes. Most models need one block. A recommender of 3 users and 5 items has:

    nodes 0 to 7, everything:  both axes of the adjacency matrix of [8, 8]
    nodes 0 to 2, the users:   axis 0 of the users' embedding, and user ids from 0 to 2
    nodes 3 to 7, the items:   axis 0 of the items' embedding, and item ids from 0 to 4
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gnncheck.inference.symmetry.places import Place, renumbered


class Block(NamedTuple):
    """The ``size`` nodes from ``start`` on, and the ``places`` that number those nodes from 0.

    Attributes:
        copies: how many times the places list all these nodes, end to end, as ``[B * N, F]`` does.
        rows_per_node: how many consecutive rows each node has, as in an array of ``[N * C]``.
    """

    start: int
    size: int
    places: tuple[Place, ...]
    copies: int = 1
    rows_per_node: int = 1

    def renumbered(self, arrays: Mapping[str, Tensor], node_order: Tensor) -> dict[str, Tensor]:
        """New arrays for the block's places, in which node ``i`` is the old node ``node_order[i]``.

        ``node_order`` covers all the nodes of the graph, and moves no node out of this block.
        """
        order = node_order[self.start : self.start + self.size] - self.start  # [size]
        in_each_copy = [order + number * self.size for number in range(self.copies)]
        first_rows = torch.cat(in_each_copy) * self.rows_per_node  # [copies * size]
        offsets = torch.arange(self.rows_per_node, device=order.device)
        rows = first_rows[:, None] + offsets  # [copies * size, rows_per_node]
        return renumbered(arrays, self.places, rows.flatten())


class Numbering(NamedTuple):
    """Everything that refers to the nodes.

    Attributes:
        blocks: the first block always has all the nodes.
        is_respected: whether, on the example, renumbering the nodes within each block at most
            reordered the model's outputs.
    """

    blocks: tuple[Block, ...]
    is_respected: bool

    @property
    def places(self) -> list[Place]:
        return [place for block in self.blocks for place in block.places]

    @property
    def moved_paths(self) -> list[str]:
        """The paths of the arrays that are renumbered, each once."""
        return list(dict.fromkeys(place.path for place in self.places))
