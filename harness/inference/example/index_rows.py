"""Decides what an index of an example has a row for, and on which axis those rows lie.

With 7 nodes in 2 graphs:

    [7, 3]     a row for each node, such as its three neighbours
    [2]        a row for each graph, such as its root
    [3, 10]    a row for each member of a new set, such as ten faces, on axis 1

``structure`` has the sizes of the sets that are known so far. If the user gave several examples,
``leaf.varying_axes`` are the axes whose length differs between them.
"""

from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, NODES, Rows
from gnncheck.generators.spec.layouts import Padded, Single
from gnncheck.inference.example.index_targets import axis_taken_apart
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.pair_lists import is_named_as_in_pyg
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure


def rows_of_index(leaf: Leaf, structure: Structure) -> tuple[Rows, dict[str, Any]]:
    """The set that the leaf has a row for, and the settings of its field, such as its shape.

    A set that is not known yet is added to ``structure``.
    """
    shape = leaf.shape
    if not shape:
        return GRAPHS, {"layout": Single()}
    if structure.has_padded_node_rows(leaf):
        # The value in the padding, such as -1, or 0 if the example has no padding.
        fill = next(iter(structure.padding_in(leaf).flat), 0)
        return NODES, {"layout": Padded(int(fill)), "shape": shape[2:]}
    if _has_a_row_for_each_graph(leaf, structure):
        return GRAPHS, {"shape": shape[1:]}
    axis = _axis_of_rows(leaf, structure)
    # An index has a row for each member of a whole set, and not of one node type or relation.
    found = [rows for rows in structure.possible_sets(leaf, shape[axis]) if rows.type is None]
    rows = found[0] if found else structure.new_set(f"{leaf.name} row", shape[axis])
    if axis == 0:
        return rows, {"shape": shape[1:]}
    return rows, {"shape": shape[:1], "axes": (1,)}


def _axis_of_rows(leaf: Leaf, structure: Structure) -> int:
    """0 for a table such as ``[N, k]``, and 1 for a table such as ``[3, faces]``."""
    if len(leaf.shape) != 2:
        return 0
    if leaf.varying_axes:  # An axis whose length differs between the user's graphs counts rows.
        return min(leaf.varying_axes)

    # If no known set explains the first axis, the longer axis has the rows: [3, 10] or [10, 3].
    height, width = leaf.shape
    if height != width and not structure.possible_sets(leaf, height):
        return 1 if height < width else 0

    # Now the table is square, or its height is the size of a set. That is evidence enough if the
    # height is large, or is the number of nodes.
    if height > LARGEST_BY_CHANCE or height == structure.num_nodes:
        return 0

    # A small height, such as the 2 of [2, pairs], may match by chance. If the model took leaf[0]
    # and leaf[1] apart, the rows are on the other axis. Failing that, go by PyG's names.
    taken_apart = axis_taken_apart(leaf)
    if taken_apart is not None:
        return 1 - taken_apart
    return 1 if height == 2 and is_named_as_in_pyg(leaf) else 0


def _has_a_row_for_each_graph(leaf: Leaf, structure: Structure) -> bool:
    """Whether it has one row for each graph, which names nodes of that graph, such as its root."""
    are_graphs_told_apart = structure.has_graph_boundaries or leaf.in_pyg_data or leaf.in_graph_list
    if leaf.shape[0] != structure.num_graphs or leaf.varying_axes or not are_graphs_told_apart:
        return False
    if structure.is_padded or structure.num_graphs == 1:
        return True
    named = leaf.array.reshape(structure.num_graphs, -1).T  # [k, graphs]

    # With two graphs of three nodes, the roots are [1, 4] if they count through the whole call.
    in_range = named % structure.num_nodes  # So that the next line cannot raise.
    graph_of_named = structure.graph_of_node[in_range]
    if (graph_of_named == np.arange(structure.num_graphs)).all():
        return True
    # Those roots are [1, 1] if each counts from its graph's start, which the model must then add.
    model_adds_to_it = any(use.shifted for use in leaf.uses)
    return model_adds_to_it and bool((named < np.bincount(structure.graph_of_node)).all())
