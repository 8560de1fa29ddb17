"""The degree test: the cheapest proof that two graphs are not isomorphic."""

from typing import Any

import numpy as np

from gnncheck.reference.graphs.convert import as_graph


def degree_sequence(graph: Any) -> tuple[int, ...]:
    """The multiset of degrees, rising. A node's degree is how many edges arrive at it."""
    return tuple(np.sort(as_graph(graph).degrees()).tolist())


def degree_test(g: Any, h: Any) -> bool:
    """False when the multisets of degrees differ, which proves the graphs are not isomorphic."""
    return degree_sequence(g) == degree_sequence(h)
