"""What a model says about one graph."""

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
            values = values[places][:, places]
        elif RANK in graph.arrays(level):
            values = values[new_places(graph, rearranged, level)]
        restored[path] = Part(level, values)
    return restored


def without(output: Output, levels: Collection[str]) -> Output:
    return {path: part for path, part in output.items() if part.level not in levels}


def is_finite(output: Output) -> bool:
    return all(np.isfinite(part.values).all() for part in output.values())


def rows(part: Part) -> Array:
    """The part as a matrix, with one row for each node, edge, pair or graph."""
    leading = part.values.shape[: 2 if part.level == Level.PAIR else 1]
    count = int(np.prod(leading))
    return part.values.reshape(count, part.values.size // max(count, 1))


def only_row(output: Output) -> bytes | None:
    """The one row that each part repeats, or None if rows differ."""
    first = b""
    for _, values in output.values():
        row = values[:1].tobytes()
        if row != values[-1:].tobytes() or not (values == values[:1]).all():
            return None
        first += row
    return first
