"""Three small rules on node pairs, which apply once the edges of an example are known.

They read copies of the edges and a link predictor's queries, and note whether the edges are sorted.
``structure`` has the example's edges and the size of each set. ``leaf.read_as`` gives a leaf its
field, which is stored in ``leaf.part``, and an ``unassigned`` leaf has no field yet.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.generators.spec.batch import QUERIES
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.structure import Structure, nodes_at_ends


def read_repeated_ends(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Read each vector that equals the edges' sources, or their targets, as that end again.

    A model of atoms often takes its edges twice: numbered through the whole batch, and numbered
    within each molecule. In an example of one molecule, the two lists are equal. Since only models
    of atoms do this, the rule applies only if the example has positions.
    """
    has_positions = any(leaf.suggested_role == "positions" for leaf in leaves)
    # With a single edge, any vector of one integer could equal an end by chance.
    if not has_positions or structure.edges.shape[1] < 2:
        return
    for end, nodes in enumerate(structure.edges):  # End 0 is the sources, and 1 the targets.
        for leaf in unassigned(leaves):
            if leaf.holds_integers and not leaf.is_declared and np.array_equal(leaf.array, nodes):
                leaf.read_as("edge", Ends(end), "It repeats the edges")


def read_queries(pairs: PairList, structure: Structure) -> None:
    """Read a list of node pairs that is not the edges as the queries that a link predictor scores.

    In ``model(x, edge_index, pairs)``, that is ``pairs`` of ``[2, K]``. Only one list is read so.
    """
    first = pairs.leaves[0]
    is_unassigned = first.part is None and first.is_dense
    if not is_unassigned or QUERIES in structure.sizes:
        return
    if structure.is_padded:  # In [B, N, F], a pair of node numbers would not say which graph.
        return
    is_named_as_queries = pairs.suggested_role == "queries"
    # A list along which the model scatters is more likely a second set of edges. That is not so in
    # a typed graph, whose edge lists are keyed by their relations and have all been read already.
    are_more_edges = pairs.carries_messages and not is_named_as_queries and not structure.relations
    if are_more_edges:
        return

    # In a typed graph, the pairs' key in their dict may name their relation. If it does not, take
    # the first relation that fits. An untyped graph has the one relation None.
    relations = list(structure.relations) or [None]
    if pairs.relation and {pairs.relation[0], pairs.relation[-1]} <= set(structure.node_types):
        relations = [pairs.relation]
    for relation in relations:
        sources, targets = nodes_at_ends(relation)
        if pairs.fits(structure.sizes[sources], structure.sizes[targets]):
            structure.sizes[QUERIES] = pairs.length
            pairs.read_as("query", relation)
            return


def note_sorted_edges(leaves: Sequence[Leaf], structure: Structure) -> None:
    """Note that the edges are sorted, if the type of their array promises it.

    A sparse matrix sorts its entries, and PyG's ``EdgeIndex`` may say that it is sorted.
    """
    for leaf in leaves:
        if leaf.form == "EdgeIndex" and leaf.original.sort_order:
            is_by_source = leaf.original.sort_order == "row"  # The other order is "col".
            structure.sorted_by["edge"] = "source" if is_by_source else "target"
        elif isinstance(leaf.part, Field) and isinstance(leaf.part.kind, SparseEdges):
            is_by_column = leaf.part.layout == Sparse("csc")
            # The columns are the targets, unless the matrix is transposed.
            is_by_target = leaf.part.kind.transposed != is_by_column
            structure.sorted_by["edge"] = "target, source" if is_by_target else "source, target"
