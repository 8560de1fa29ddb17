"""The plain form in which laws see what a model gave for one graph.

Whatever the model returns, an ``Output`` maps a name to each array in it. Each array is a ``Part``,
which also says whether its rows are nodes, edges, pairs of nodes or the graph as a whole.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from gnncheck.generators.choices import RANK, new_places
from gnncheck.generators.spec.batch import Level
from gnncheck.reference.graphs.graph import Array, Graph


class Part(NamedTuple):
    """One array of a result. ``level`` is what its leading axis runs over, such as ``"node"``."""

    level: str
    values: Array


Output: TypeAlias = Mapping[str, Part]
"""The arrays of a result, by their path in it, such as ``output`` or ``output['forces']``."""


def in_order_of(graph: Graph, rearranged: Graph, output: Output) -> Output:
    """An output for the rearranged graph, with its rows put back in the order of ``graph``."""
    restored = {}
    for path, (level, values) in output.items():
        if level == Level.PAIR:
            places = new_places(graph, rearranged, Level.NODE)
            values = values[places][:, places]  # [nodes, nodes, ...]
        elif RANK in graph.arrays(level):  # Rows that can be rearranged carry a label, their rank.
            values = values[new_places(graph, rearranged, level)]
        restored[path] = Part(level, values)
    return restored


def without(output: Output, levels: Collection[str]) -> Output:
    return {path: part for path, part in output.items() if part.level not in levels}


def is_finite(output: Output) -> bool:
    return all(np.isfinite(part.values).all() for part in output.values())


def rows(part: Part) -> Array:
    """The part as a matrix, with one row for each node, edge, pair or graph."""
    row_axes = 2 if part.level == Level.PAIR else 1
    count = int(np.prod(part.values.shape[:row_axes]))
    width = part.values.size // max(count, 1)  # NumPy cannot work this out if there are no rows.
    return part.values.reshape(count, width)


def only_row(output: Output) -> bytes | None:
    """A key that identifies a constant output, or None if the rows of some part differ.

    The key is the bytes of the one row that each part repeats.
    """
    joined = b""
    for _, values in output.values():
        first_row = values[:1].tobytes()
        if first_row != values[-1:].tobytes():  # This quick test is enough for most outputs.
            return None
        if not (values == values[:1]).all():
            return None
        joined += first_row
    return joined
