"""One input to a claim, and the cases one step smaller."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from gnncheck.reference.graphs.graph import Graph

Multiset: TypeAlias = tuple[int, ...]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Case:
    """What a claim is tried on.

    Attributes:
        values: anything else, such as a depth. Reduction leaves these as they are.
        seed: fixes the weights and features that the test draws. The search sets it.
    """

    graphs: tuple[Graph, ...] = ()
    multisets: tuple[Multiset, ...] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0

    @property
    def graph(self) -> Graph:
        """The graph of a case that has just one."""
        (graph,) = self.graphs
        return graph

    def smaller(self) -> Iterator[Case]:
        """Every case that lacks one node, edge or item, or has one number nearer to zero."""
        for graphs in _smaller_graphs(self.graphs):
            yield replace(self, graphs=graphs)
        for multisets in _smaller_multisets(self.multisets):
            yield replace(self, multisets=multisets)


#: What a sweep or a strategy may give: a case, one graph, or a tuple of graphs or of multisets.
CaseLike: TypeAlias = Case | Graph | tuple[Graph, ...] | tuple[Multiset, ...]


def as_case(drawn: CaseLike) -> Case:
    if isinstance(drawn, Case):
        return drawn
    items = (drawn,) if isinstance(drawn, Graph) else drawn
    return Case(
        graphs=tuple(item for item in items if isinstance(item, Graph)),
        multisets=tuple(tuple(item) for item in items if not isinstance(item, Graph)),
    )


def _smaller_graphs(graphs: tuple[Graph, ...]) -> Iterator[tuple[Graph, ...]]:
    fewest = min((graph.num_nodes for graph in graphs), default=0)
    if len(graphs) > 1 and fewest > 1:  # Together, since most premises need equal sizes.
        for node in range(fewest):
            yield tuple(graph.without_nodes([node]) for graph in graphs)
    for place, graph in enumerate(graphs):
        for node in range(graph.num_nodes if graph.num_nodes > 1 else 0):
            yield _put(graphs, place, graph.without_nodes([node]))
        for position, (source, target) in enumerate(graph.edge_index.T):
            if graph.directed or source <= target:
                yield _put(graphs, place, graph.without_edges([position]))


def _smaller_multisets(multisets: tuple[Multiset, ...]) -> Iterator[tuple[Multiset, ...]]:
    for place, items in enumerate(multisets):
        for position in range(len(items) if len(items) > 1 else 0):
            yield _put(multisets, place, items[:position] + items[position + 1 :])
    # A value is lowered wherever it stands, so that equal items stay equal.
    for value in sorted({item for items in multisets for item in items} - {0}):
        for lower in (int(value / 2), value - 1 if value > 0 else value + 1):
            yield tuple(tuple(lower if x == value else x for x in items) for items in multisets)


def _put(items: tuple[Item, ...], place: int, item: Item) -> tuple[Item, ...]:
    return (*items[:place], item, *items[place + 1 :])
