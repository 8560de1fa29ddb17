"""Refuses an example whose reading would break its meaning, and so blame a correct model."""

from collections.abc import Sequence

import numpy as np

from gnncheck.binding.example.frame import Frame
from gnncheck.binding.example.leaves import WAY_OUT, Leaf
from gnncheck.binding.slots import Constant, Values
from gnncheck.reference.errors import InputError

_POINTERS = ("cluster", "frag", "parent", "nbr", "neigh")
_ONE_NODE = {
    "root",
    "center",
    "centre",
    "source",
    "target",
    "node",
    "id",
    "idx",
    "index",
    "src",
    "dst",
}


def require_understood(leaves: Sequence[Leaf], frame: Frame) -> None:
    for leaf in leaves:
        if leaf.declared:
            continue
        if isinstance(leaf.slot, Constant):
            role, problem = "constant", _doubt_as_constant(leaf, leaves, frame)
        elif isinstance(leaf.slot, Values) and not leaf.in_data:
            role = "graph" if leaf.slot.group == "whole" else leaf.slot.group
            problem = _doubt_as_feature(leaf, role, frame)
        else:
            continue
        if problem:
            raise InputError(
                f"cannot understand {leaf.path}: {problem}. "
                f"If not, say inputs={{{leaf.path!r}: {role!r}}}. {WAY_OUT}"
            )


def _doubt_as_constant(leaf: Leaf, leaves: Sequence[Leaf], frame: Frame) -> str:
    n = len(frame.observed.owner)
    if isinstance(leaf.value, int):
        name = leaf.name.lower()
        picks = name == "batch_size" or set(name.split("_")) <= _ONE_NODE
        return "it seems to pick nodes by number" if picks and leaf.value < n else ""
    if leaf.is_index and leaf.value.numel() > 1:
        return "its integers seem to point at nodes or edges"
    if any(count > 4 and count in leaf.shape[1:] for count in (n, *frame.edges)):
        return f"with shape {list(leaf.shape)}, it seems to have nodes or edges on a later axis"
    holder = leaf.path.rpartition("[")[0] if leaf.path[-2:-1].isdecimal() else None
    for other in leaves:
        alike = other.path.rpartition("[")[0] == holder and len(other.shape) == len(leaf.shape) > 1
        if alike and not isinstance(other.slot, Constant):
            return f"it seems to describe another graph than {other.path} does"
    return ""


def _doubt_as_feature(leaf: Leaf, role: str, frame: Frame) -> str:
    name = leaf.name.lower()
    side = frame.nodes[0] if frame.mask is None else frame.mask.shape[1]
    if role == "graph":
        padded = frame.mask is not None and len(leaf.shape) > 2 and abs(leaf.shape[1] - side) == 1
        return "it seems to have one node more or less than the others" if padded else ""
    if "incidence" in name:
        return "its columns seem to be edges"
    if not leaf.is_index or frame.types:
        return ""
    counts = any(word in name for word in ("count", "num", "type", "size"))
    if any(word in name for word in _POINTERS) and not counts:
        return "its integers seem to name nodes or groups of them, and not categories"
    values = leaf.array
    table = frame.bare and values.ndim > 1 + (frame.mask is not None)
    if table and values.max() in (side - 1, side) and len(np.unique(values)) >= side - 1 > 2:
        return "it looks like a table of neighbours, which cannot be renumbered as features are"
    return ""
