"""Finds inputs and weights that never changed an output."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gnncheck.binding.instance import Instance, named_weights
from gnncheck.binding.subject import BoundModel
from gnncheck.generators.features import Style
from gnncheck.generators.schema import is_label
from gnncheck.properties.engine.cases import deal
from gnncheck.properties.engine.judge import residual
from gnncheck.properties.engine.law import Comparison, attempt
from gnncheck.properties.engine.outputs import Level, without
from gnncheck.properties.engine.search import Search
from gnncheck.properties.engine.subject import ModelError, OutsideDomain
from gnncheck.properties.laws.robustness import GRADIENTS
from gnncheck.reference.graphs.graph import Graph


def find_unused(subject: BoundModel, search: Search) -> tuple[list[str], list[str]]:
    """Those that never changed an output, and weights that do but get no gradient."""
    setup = replace(search.setup(GRADIENTS), weights=search.variety.noise)
    model = subject.instance(setup)
    graphs = search.corpus.ordinary
    unused = list(_inputs(subject, model, graphs, search.corpus.rng(7)))
    if "gradients" in subject.lacks:
        return unused, []
    idle = {name for name, weight in named_weights(model.replica) if weight.requires_grad}
    wider = [*graphs, *search.corpus.varied, *search.corpus.small[:11]]
    for pool in deal(GRADIENTS, subject, wider, search.corpus.rng(8), search.pools(GRADIENTS)):
        if not idle:
            break
        with suppress(ModelError, OutsideDomain):
            idle -= {name for name, values in model.gradients(pool).items() if values.any()}
    detached = (
        [name for name in sorted(idle) if _weights_matter(model, {name}, graphs)]
        if idle and _weights_matter(model, idle, graphs)
        else []
    )
    return unused + sorted(idle - set(detached)), detached


def _differs(first: Instance, second: Instance, graph: Graph, changed: Graph) -> bool:
    [before], [after] = attempt(lambda: first([graph])), attempt(lambda: second([changed]))
    if isinstance(before, Exception) or isinstance(after, Exception):
        return True
    gap = residual(Comparison(without(before, (Level.EDGE,)) or before, after))
    return gap is None or bool(
        np.abs(gap).max(initial=0) > 100 * first.epsilon * first.subject.typical
    )


def _inputs(
    subject: BoundModel, model: Instance, graphs: Sequence[Graph], rng: np.random.Generator
) -> Iterator[str]:
    def matters(change: Callable[[Graph], Graph]) -> bool:
        pairs = ((graph, change(graph)) for graph in graphs)
        tried = False
        for graph, changed in pairs:
            if changed != graph:
                tried = True
                if _differs(model, model, graph, changed):
                    return True
        return not tried

    def drop_edges(graph: Graph) -> Graph:
        return graph.without_edges(np.flatnonzero(graph.edge_index[0] != graph.edge_index[1]))

    if subject.has_edges and not matters(drop_edges):
        yield "the edges"
    for feature in subject.schema.features:
        if is_label(feature.name):
            continue
        if not matters(lambda graph: feature.draw(graph, rng, Style())):  # noqa: B023
            yield feature.name


def _weights_matter(model: Instance, names: set[str], graphs: Sequence[Graph]) -> bool:
    shifted = model.fresh()
    for name, weight in named_weights(shifted.replica):
        if name in names:
            weight.data += 0.5
    return any(_differs(model, shifted, graph, graph) for graph in graphs[:3])
