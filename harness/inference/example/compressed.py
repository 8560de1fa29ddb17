"""Finds edges that come node by node: as adjacency lists, or marked off by a row pointer."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from gnncheck.generators.spec.batch import WHOLE_CALL
from gnncheck.generators.spec.layouts import ByTarget
from gnncheck.generators.spec.structure_kinds import EdgeOffsets, Ends
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import is_used_as_category
from gnncheck.inference.example.integer_lists import is_ragged
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.structure import listed_edges
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import is_symmetric

#: The rows of an edge index.
_SOURCE, _TARGET = 0, 1


def read_adjacency_lists(leaves: Sequence[Leaf]) -> None:
    """Read lists such as ``[[1, 2], [0], [0]]`` as the neighbours of each node.

    Lists of unequal lengths can be understood in no other way, so any others raise InputError.
    """
    for leaf in unassigned(leaves):
        if not is_ragged(leaf.original):
            continue
        if not _may_list_neighbours(leaf, leaves):
            problem = "lists of unequal lengths must be the graph's only lists of neighbours"
            raise InputError(f"cannot understand {leaf.path}: {problem}. {ADVICE_TO_USE_CALL}")
        doubt = ""
        is_named = names.says(leaf.name, names.NEIGHBOUR_WORDS)
        if not is_named and not is_symmetric(listed_edges(leaf), len(leaf.original)):
            doubt = (
                f"{leaf.path} was read as each node's neighbours, but may hold categories or a "
                f"tree. If any graph will do, say inputs={{{leaf.path!r}: 'edge_index'}}."
            )
        leaf.read_as("edge", Ends(_SOURCE), "It has a list for each node", doubt, layout=ByTarget())


def _may_list_neighbours(ragged: Leaf, leaves: Sequence[Leaf]) -> bool:
    """Whether it has a list of valid nodes for each node, and no other leaf may hold edges."""
    n = len(ragged.original)
    others = [each for each in leaves if each is not ragged and each.shape]
    has_a_list_per_node = not others or any(n in each.shape for each in others)
    has_other_edges = any(
        each.suggested_role == "edge_index"
        or each.is_like_adjacency(rank=2)
        or is_ragged(each.original)
        for each in others
    )
    if has_other_edges or not has_a_list_per_node:
        return False
    return bool(np.isin(ragged.array, range(n)).all())


def read_compressed_edges(leaves: Sequence[Leaf]) -> str | None:
    """Read edges in CSR form, such as offsets ``[0, 2, 3, 4]`` beside neighbours ``[1, 2, 0, 0]``.

    Gives the end that they are sorted by, "source" or "target", or None if there are none.
    """
    node_counts = {leaf.shape[0] for leaf in leaves if leaf.shape}
    vectors = [
        leaf
        for leaf in unassigned(leaves)
        if leaf.holds_integers and len(leaf.shape) == 1 and leaf.shape[0] and not leaf.is_declared
    ]
    for offsets, neighbours in permutations(vectors, 2):
        n = offsets.shape[0] - 1
        if n in node_counts and _marks_off(offsets, neighbours) and _names_nodes(neighbours, n):
            # Neighbours that the model only scatters to are targets. Any others are sources.
            sorted_end = _SOURCE if neighbours.was_only_used(How.SCATTERS) else _TARGET
            offsets.read_as(
                WHOLE_CALL, EdgeOffsets(sorted_end), "It marks off each node's neighbours"
            )
            neighbours.read_as("edge", Ends(1 - sorted_end), f"{offsets.path} marks it off by node")
            return ("source", "target")[sorted_end]
    return None


def _marks_off(offsets: Leaf, listed: Leaf) -> bool:
    values = offsets.array
    return bool(values[0] == 0 and values[-1] == listed.shape[0] and (np.diff(values) >= 0).all())


def _names_nodes(leaf: Leaf, n: int) -> bool:
    """Whether its values may be numbers of nodes.

    They must be unsorted, or a batch vector beside PyG's ``ptr`` would pass.
    """
    in_range = leaf.array.min() >= 0 and leaf.array.max() < n
    return bool(in_range and not is_used_as_category(leaf) and (np.diff(leaf.array) < 0).any())
