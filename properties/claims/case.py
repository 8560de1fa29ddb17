"""One input to a claim, and the cases one step smaller."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from gnncheck.properties.engine.shrinking import Graphs, Steps, graph_steps, runs
from gnncheck.reference.graphs.graph import Graph

Multiset: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class ClaimCase:
    """What a claim is tried on.

    Attributes:
        values: anything else, such as a depth. Shrinking leaves these as they are.
        seed: fixes the weights and features that the test draws. The search sets it.
    """

    graphs: tuple[Graph, ...] = ()
    multisets: tuple[Multiset, ...] = ()
    values: Mapping[str, Any] = field(default_factory=dict, hash=False)
    seed: int = 0

    @property
    def graph(self) -> Graph:
        """The graph of a case that has just one."""
        (graph,) = self.graphs
        return graph


#: What a sweep or a strategy may give: a case, one graph, or a tuple of graphs or of multisets.
CaseLike: TypeAlias = ClaimCase | Graph | tuple[Graph, ...] | tuple[Multiset, ...]


def as_case(drawn: CaseLike) -> ClaimCase:
    if isinstance(drawn, ClaimCase):
        return drawn
    items = (drawn,) if isinstance(drawn, Graph) else drawn
    return ClaimCase(
        graphs=tuple(item for item in items if isinstance(item, Graph)),
        multisets=tuple(tuple(item) for item in items if not isinstance(item, Graph)),
    )


def smaller_cases() -> list[Steps[ClaimCase]]:
    """The steps that shrink a case: fewer nodes, edges or items, and numbers nearer to zero."""
    return [*(partial(_smaller_graphs, steps) for steps in graph_steps()), _smaller_multisets]


def _smaller_graphs(steps: Steps[Graphs], case: ClaimCase) -> Iterator[ClaimCase]:
    for graphs in steps(case.graphs):
        if len(graphs) == len(case.graphs):  # A claim about two graphs says nothing of one.
            yield replace(case, graphs=graphs)


def _smaller_multisets(case: ClaimCase) -> Iterator[ClaimCase]:
    multisets = case.multisets
    for place, items in enumerate(multisets):
        for run in runs(len(items)):
            fewer = items[: run[0]] + items[run[-1] + 1 :]
            yield replace(case, multisets=(*multisets[:place], fewer, *multisets[place + 1 :]))
    # A value is lowered wherever it stands, so that equal items stay equal.
    for value in sorted({item for items in multisets for item in items} - {0}):
        for lower in (int(value / 2), value - 1 if value > 0 else value + 1):
            lowered = (tuple(lower if x == value else x for x in items) for items in multisets)
            yield replace(case, multisets=tuple(lowered))
