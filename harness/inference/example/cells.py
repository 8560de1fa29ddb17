"""Finds a crystal's cell and periodic flags, whose axes of three could pass for nodes or edges."""

from collections.abc import Sequence
from typing import Any

from gnncheck.generators.spec.layouts import Joined, Single
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.leaves import Leaf

_ROW_SHAPES = {"cell": (3, 3), "periodic": (3,)}


def read_cells(leaves: Sequence[Leaf]) -> None:
    """As values of each graph. What they mean is read later, together with the positions."""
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
        if leaf.shape == row and has_several:  # All graphs share it.
            continue
        settings: dict[str, Any] = {"shape": row}
        if leaf.shape == row and not is_batched:
            settings["layout"] = Single()
        elif leaf.shape[1:] == row[1:] and leaf.shape[0] % 3 == 0:
            settings["layout"] = Joined(flat=True)
        elif leaf.shape[1:] != row:
            continue
        leaf.read_as("graph", Scalar(), "By its name and shape", **settings)
