"""Decides how an index counts, in an example with several graphs.

Take two graphs of two nodes, and an index that gives each node's partner. It is ``[1, 0, 3, 2]`` if
it counts *through the call*, as PyG's indices do. It is ``[1, 0, 1, 0]`` if it is *local*, and
counts from the start of each graph.

``structure`` has the graph of each node and edge. A ``Rows`` names a set, such as the nodes.
"""

from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, Rows
from gnncheck.inference.example.index_targets import IndexedSet
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import Structure
from gnncheck.reference.graphs.graph import Array


class Numbering(NamedTuple):
    """Whether an index is local. ``unsure`` says why that may be wrong, and is otherwise empty."""

    is_local: bool
    unsure: str = ""


_LOCAL, _THROUGH_THE_CALL = Numbering(is_local=True), Numbering(is_local=False)


def numbering_of(
    leaf: Leaf, rows: Rows, into: Rows, target: IndexedSet, structure: Structure
) -> Numbering:
    """How a leaf counts, if it has a row for each of ``rows`` and names members of ``into``.

    ``target`` has the size of the set ``into``, and says whether the model was seen to add
    something to the leaf before it indexed with it.
    """
    if structure.is_padded:
        return _LOCAL
    if structure.num_graphs == 1:
        # With one graph the two ways look the same, but a model that adds to the leaf may be
        # adding each graph's start. For that, the call must show where the graphs end, as `ptr` or
        # `batch` does. For an index in a Data, PyG adds the starts itself.
        if target.shifted and structure.has_graph_boundaries and not leaf.in_pyg_data:
            reason = "the model adds to them, so each graph's may count from 0"
            return Numbering(is_local=False, unsure=reason)
        return _THROUGH_THE_CALL

    # For the nodes, the edges and the graphs, the graph that each of them belongs to.
    graph_of = {**structure.graphs_of_rows(), GRAPHS: np.arange(structure.num_graphs)}
    if rows not in graph_of:
        return _THROUGH_THE_CALL
    own_graph, named = _entries_with_their_graphs(leaf.array, graph_of[rows], target.size)
    if into in graph_of:
        each_names_its_own_graph = (graph_of[into][named] == own_graph).all()
        if each_names_its_own_graph:
            return _THROUGH_THE_CALL
        size_in_each_graph = np.bincount(graph_of[into], minlength=structure.num_graphs)
        if (named < size_in_each_graph[own_graph]).all():
            return _LOCAL
    else:  # A set such as the clusters counts through the call if no two graphs name the same row.
        num_distinct_pairs = np.unique([named, own_graph], axis=1).shape[1]
        if num_distinct_pairs == len(np.unique(named)):
            return _THROUGH_THE_CALL
    return Numbering(is_local=False, unsure="some of them lie in other graphs")


def _entries_with_their_graphs(
    values: Array, graph_of_row: Array, size: int
) -> tuple[Array, Array]:
    """Two vectors: the graph of each entry's row, and the entry's value.

    Entries outside ``range(size)``, such as -1, name nothing and are left out.
    """
    table = values if len(values) == len(graph_of_row) else values.T  # Its rows come first.
    table = table.reshape(len(table), -1)
    row, column = np.nonzero((table >= 0) & (table < size))
    return graph_of_row[row], table[row, column]
