"""What a model says about one graph."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from gnncheck.reference.graphs.graph import Array


class Level(StrEnum):
    """What the leading axis of an output runs over."""

    NODE = "node"
    EDGE = "edge"
    PAIR = "pair"  # Two leading axes.
    QUERY = "query"
    GRAPH = "graph"  # One row.
    POOLED = "pooled"  # The nodes of a smaller graph. Each column is sorted, so order is moot.
    BATCH = "batch"  # One row for the whole call, such as a loss.
    UNKNOWN = "unknown"  # One sorted row for the whole call, since its order means nothing known.


class Part(NamedTuple):
    level: Level
    values: Array


Output: TypeAlias = Mapping[str, Part]
"""The tensors of a result, by their path in it, such as ``output`` or ``output['forces']``."""


def reorder(output: Output, *, nodes: Array | None = None, edges: Array | None = None) -> Output:
    """Take node rows and edge rows in another order."""
    moved = {}
    for path, (level, values) in output.items():
        if level is Level.NODE and nodes is not None:
            values = values[nodes]
        elif level is Level.PAIR and nodes is not None:
            values = values[nodes][:, nodes]
        elif level is Level.EDGE and edges is not None:
            values = values[edges]
        moved[path] = Part(level, values)
    return moved


def without(output: Output, levels: tuple[Level, ...]) -> Output:
    return {path: part for path, part in output.items() if part.level not in levels}


def is_finite(output: Output) -> bool:
    return all(np.isfinite(part.values).all() for part in output.values())


def magnitude(values: Array) -> float:
    """The largest finite size. Masks such as -1e9 are left out, or they would dwarf any fault."""
    sizes = np.abs(values)
    return float(sizes.max(initial=0, where=(sizes < 1e4) | (sizes > np.floor(sizes))))


def rows(part: Part) -> Array:
    """The part as a matrix, with one row for each node, edge, pair or graph."""
    leading = part.values.shape[: 2 if part.level is Level.PAIR else 1]
    count = int(np.prod(leading))
    return part.values.reshape(count, part.values.size // max(count, 1))
