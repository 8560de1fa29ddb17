"""Reads the option ``graphs``, with which users add their own graphs to a check."""

from collections.abc import Iterable
from itertools import islice
from random import Random
from typing import Any

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.reference.graphs.graph import Graph

#: How many items are drawn from a strategy, and how many are taken from a list.
_DRAWN = 100
_MOST_LISTED = 1000


def given_graphs(source: Any, seed: int) -> list[Graph]:
    """The graphs that have a node, from one graph, a list of them or a Hypothesis strategy."""
    if source is None:
        return []
    if isinstance(source, Graph):
        return [source]
    items = islice(source, _MOST_LISTED) if isinstance(source, Iterable) else _drawn(source, seed)

    graphs: list[Graph] = []
    for item in items:
        if isinstance(item, list | tuple):  # A strategy of pairs or batches gives several.
            graphs += [as_graph(each) for each in item]
        else:
            graphs.append(as_graph(item))

    with_nodes = [graph for graph in graphs if graph.num_nodes]
    if not with_nodes:
        raise InputError("graphs= gave no graph with a node")
    return with_nodes


def _drawn(strategy: Any, seed: int) -> list[Any]:
    from hypothesis.errors import HypothesisException
    from hypothesis.strategies import SearchStrategy

    from gnncheck.generators.sampling import sample

    if not isinstance(strategy, SearchStrategy):
        raise InputError(f"graphs must be a Hypothesis strategy or a list, got {strategy!r}")
    try:
        return list(sample(strategy, _DRAWN, Random(seed)))
    except HypothesisException as error:
        raise InputError(f"graphs= could not be drawn from: {error}") from error
