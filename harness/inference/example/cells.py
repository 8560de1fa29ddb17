"""Finds a crystal's cell and periodic flags, whose axes of three could pass for nodes or edges."""

from collections.abc import Sequence

from gnncheck.generators.spec.layouts import Joined, Single
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.leaf import Leaf

_ROW_SHAPES = {"cell": (3, 3), "periodic": (3,)}


def read_cells(leaves: Sequence[Leaf]) -> None:
    """Read the cell and the periodic flags as plain values of each graph.

    What they mean is read later, together with the positions.
    """
    roles = {leaf.hint for leaf in leaves}
    has_fractions = any(names.says(leaf.name, names.FRACTIONAL_WORDS) for leaf in leaves)
    if "cell" not in roles or not ("positions" in roles or has_fractions):
        return
    is_batched = "batch" in roles or any(leaf.in_data for leaf in leaves)
    owners = (leaf for leaf in leaves if leaf.hint == "batch" and leaf.is_index)
    has_several = any(leaf.array.any() for leaf in owners)
    for leaf in leaves:
        row = _ROW_SHAPES.get(leaf.hint or "")
        if row is None or leaf.part is not None or not leaf.shape:
            continue
        is_bare = leaf.shape == row  # [3, 3]
        is_flat = leaf.shape[1:] == row[1:] and leaf.shape[0] % 3 == 0  # [3 * graphs, 3]
        is_stacked = leaf.shape[1:] == row  # [graphs, 3, 3]
        is_shared_by_all = is_bare and has_several
        if is_shared_by_all or not (is_flat or is_stacked):
            continue
        layout = Single() if is_bare and not is_batched else Joined(flat=is_flat)
        leaf.read_as("graph", Scalar(), "By its name and shape", shape=row, layout=layout)
