"""Finds a crystal's cell and periodic flags, whose axes of three could pass for nodes or edges."""

from collections.abc import Sequence

from gnncheck.generators.spec.layouts import Joined, Layout, Single
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.leaf import Leaf, unassigned

_ROW_SHAPES = {"cell": (3, 3), "periodic": (3,)}


def read_cells(leaves: Sequence[Leaf]) -> None:
    """Read the cell and the periodic flags as plain values of each graph.

    ``geometry/`` later learns how they move with the positions. A leaf's ``suggested_role`` is the
    one that the user declared, or else that its name suggests.
    """
    if not _describe_a_crystal(leaves):
        return
    batch_vectors = [leaf for leaf in leaves if leaf.suggested_role == "batch"]
    is_batched = bool(batch_vectors) or any(leaf.in_pyg_data for leaf in leaves)
    has_several_graphs = any(leaf.holds_integers and leaf.array.any() for leaf in batch_vectors)
    for leaf in unassigned(leaves):
        if leaf.suggested_role not in _ROW_SHAPES or not leaf.shape:
            continue
        row = _ROW_SHAPES[leaf.suggested_role]
        is_bare = leaf.shape == row  # [3, 3]
        if is_bare and has_several_graphs:  # One for all the graphs is a constant.
            continue
        layout: Layout
        if is_bare and not is_batched:
            layout = Single()
        elif leaf.shape[1:] == row[1:] and leaf.shape[0] % 3 == 0:  # [3 * graphs, 3]
            layout = Joined(flat=True)
        elif leaf.shape[1:] == row:  # [graphs, 3, 3]
            layout = Joined()
        else:
            continue
        leaf.read_as("graph", Scalar(), "By its name and shape", shape=row, layout=layout)


def _describe_a_crystal(leaves: Sequence[Leaf]) -> bool:
    """Whether their names suggest a cell, and positions or fractions of that cell."""
    roles = {leaf.suggested_role for leaf in leaves}
    has_fractions = any(names.says(leaf.name, names.FRACTIONAL_WORDS) for leaf in leaves)
    return "cell" in roles and ("positions" in roles or has_fractions)
