"""Reads the arrays of an example that follow from its edges, such as each node's degree.

In ``model(x, edge_index, norm)``, ``norm`` of ``[E]`` may hold GCN's weights, 1/√(d_i d_j). Random
values in ``norm`` would contradict the edges, so it must be computed anew for each made-up graph.
To recognise such an array, each known formula is worked out on the example's edges and compared
with it.

``structure`` has the example's nodes and edges, and ``leaf.read_as`` gives a leaf its field.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from gnncheck.generators.spec.batch import EDGES, NODES, Rows
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.structure_kinds import Degree, ReverseEdge
from gnncheck.inference import names
from gnncheck.inference.example.channel_kinds import KNOWN_ADJACENCIES
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import Structure
from gnncheck.reference.graphs.graph import Graph, is_symmetric

#: A derived value may have been worked out in float32, or with a small number under a root.
_DERIVED_ROUNDING = 1e-4
#: The degrees that code passes in: of either end, with or without a self-loop, as d, 1/d or 1/√d.
_DEGREES = [
    Degree(end, loops, power) for end, loops, power in product((1, 0), (0, 1), (1.0, -1.0, -0.5))
]


def read_derived(leaf: Leaf, structure: Structure) -> None:
    """Give the leaf its field if it matches a known formula, and otherwise leave it unassigned."""
    has_plain_edges = not structure.node_types and not structure.is_padded and structure.edges.size
    is_one_column = leaf.is_dense and bool(leaf.shape) and leaf.shape[1:] in ((), (1,))
    # The role "node" means node features, such as `x`. Those are free, even if they hold degrees.
    is_known_as_other = leaf.is_declared or leaf.suggested_role == "node"
    if not has_plain_edges or not is_one_column or is_known_as_other:
        return
    possible_sets = structure.possible_sets(leaf, leaf.shape[0])  # Such as the nodes or the edges.
    if not possible_sets:
        return
    rows = possible_sets[0]
    for kind, expected in _derived_values(leaf, rows, structure):
        if np.allclose(leaf.array.ravel(), expected, rtol=_DERIVED_ROUNDING, atol=0):
            leaf.read_as(rows.name, kind, "It follows from the edges", shape=leaf.shape[1:])
            return


def _derived_values(leaf: Leaf, rows: Rows, structure: Structure) -> Iterator[tuple[Kind, Any]]:
    """Each kind that the leaf may be, with the values that it would then have."""
    edges, n = structure.edges, structure.num_nodes
    # In an undirected graph, an index may give each edge (i, j) the position of the edge (j, i).
    # With only two edges, that index is [1, 0], which other integers may equal by chance.
    may_index_the_edges = rows == EDGES and leaf.holds_integers and leaf.shape[0] > 2
    if may_index_the_edges and is_symmetric(edges, n):
        yield ReverseEdge(), Graph(n, edges).reverse_edges()
    # On a regular graph, an array of equal values could match a formula by chance.
    has_equal_values = len(np.unique(leaf.array)) < 2
    if has_equal_values and not names.says(leaf.name, names.DEGREE_WORDS):
        return
    if rows == NODES:
        for degree in _DEGREES:
            yield degree, degree.of(edges, n)
    if rows == EDGES:
        for known in KNOWN_ADJACENCIES:
            if known.scaling:  # It divides by the degrees.
                on_edges, _ = known.entries(edges, n)
                yield known, on_edges
