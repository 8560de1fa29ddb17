"""The user's own graphs for a search: a list of them, or what a Hypothesis strategy draws."""

from collections.abc import Iterable
from itertools import islice
from random import Random
from typing import Any

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import as_graph
from gnncheck.reference.graphs.graph import Graph

_DRAWN, _MOST_LISTED = 100, 1000


def given_graphs(source: Any, seed: int) -> list[Graph]:
    if source is None:
        return []
    if isinstance(source, Graph):
        return [source]
    items = islice(source, _MOST_LISTED) if isinstance(source, Iterable) else _drawn(source, seed)
    # A strategy of pairs or batches gives each of its graphs.
    groups = (item if isinstance(item, list | tuple) else [item] for item in items)
    graphs = [as_graph(each) for group in groups for each in group]
    if not any(graph.num_nodes for graph in graphs):
        raise InputError("graphs= gave no graph with a node")
    return [graph for graph in graphs if graph.num_nodes]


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
