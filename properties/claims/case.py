"""A case is one input to a claim's test: some graphs, some multisets, or other values.

A case that refutes a claim is *shrunk* before it is shown: it is replaced by a smaller one for as
long as that still refutes it. The second half of this file gives the smaller cases to try.
"""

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


#: What a claim's inputs may give: a case, one graph, or a tuple of graphs or of multisets.
CaseLike: TypeAlias = ClaimCase | Graph | tuple[Graph, ...] | tuple[Multiset, ...]


def as_case(drawn: CaseLike) -> ClaimCase:
    """The case for whatever a claim's inputs gave."""
    if isinstance(drawn, ClaimCase):
        return drawn
    if isinstance(drawn, Graph):
        return ClaimCase(graphs=(drawn,))
    return ClaimCase(
        graphs=tuple(item for item in drawn if isinstance(item, Graph)),
        multisets=tuple(tuple(item) for item in drawn if not isinstance(item, Graph)),
    )


def smaller_cases() -> list[Steps[ClaimCase]]:
    """The steps that shrink a case: fewer nodes, edges or items, and numbers nearer to zero."""
    on_graphs = [partial(_smaller_graphs, steps) for steps in graph_steps()]
    return [*on_graphs, _smaller_multisets]


def _smaller_graphs(steps: Steps[Graphs], case: ClaimCase) -> Iterator[ClaimCase]:
    for graphs in steps(case.graphs):
        if len(graphs) == len(case.graphs):  # A claim about two graphs says nothing of one.
            yield replace(case, graphs=graphs)


def _smaller_multisets(case: ClaimCase) -> Iterator[ClaimCase]:
    yield from _with_fewer_items(case)
    yield from _with_smaller_numbers(case)


def _with_fewer_items(case: ClaimCase) -> Iterator[ClaimCase]:
    """The case without a run of neighbouring items, in one of its multisets."""
    for place, items in enumerate(case.multisets):
        for run in runs(len(items)):
            multisets = list(case.multisets)
            multisets[place] = items[: run[0]] + items[run[-1] + 1 :]
            yield replace(case, multisets=tuple(multisets))


def _with_smaller_numbers(case: ClaimCase) -> Iterator[ClaimCase]:
    """The case with one number nearer to zero wherever it stands, so equal items stay equal."""
    numbers = {item for items in case.multisets for item in items}
    for number in sorted(numbers - {0}):
        halved = int(number / 2)
        one_nearer = number - 1 if number > 0 else number + 1
        for smaller in (halved, one_nearer):
            multisets = [_replaced(items, number, smaller) for items in case.multisets]
            yield replace(case, multisets=tuple(multisets))


def _replaced(items: Multiset, old: int, new: int) -> Multiset:
    return tuple(new if item == old else item for item in items)
