"""Finds inputs and weights that never changed an output."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from gnncheck.backends.torch_model import TorchModel
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.cases import deal
from gnncheck.properties.engine.findings import Comparison, attempt
from gnncheck.properties.engine.judge import residual
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import without
from gnncheck.properties.engine.search import Search
from gnncheck.properties.laws.robustness import GRADIENTS
from gnncheck.reference.graphs.graph import Graph


def find_unused(original: TorchModel, search: Search) -> tuple[list[str], list[str]]:
    """Those that never changed an output, and weights that do but get no gradient."""
    model = original.copy(replace(search.setup(GRADIENTS), perturbation_seed=search.variety.noise))
    corpus, rng = search.corpus, search.corpus.rng("unused")
    unused = list(_inputs(model, corpus.ordinary, rng))
    if not model.traits.has_gradients:
        return unused, []
    idle = {name for name, weight in model.own.named_weights() if weight.requires_grad}
    graphs = [*corpus.ordinary, *corpus.varied, *corpus.small[:11]]
    for pool in deal(GRADIENTS.draws, model.spec, graphs, rng, search.pools(GRADIENTS)):
        if not idle:
            break
        with suppress(ModelError, OutsideDomain):
            idle -= {name for name, values in model.gradients(pool).items() if values.any()}
    detached = []
    if idle and _weights_matter(model, idle, corpus.ordinary):
        detached = [
            name for name in sorted(idle) if _weights_matter(model, {name}, corpus.ordinary)
        ]
    return unused + sorted(idle - set(detached)), detached


def _differs(first: Model, second: Model, graph: Graph, changed: Graph) -> bool:
    [before], [after] = attempt(lambda: first([graph])), attempt(lambda: second([changed]))
    if isinstance(before, Exception) or isinstance(after, Exception):
        return True
    gap = residual(Comparison(without(before, (Level.EDGE,)) or before, after))
    rounding = 100 * first.epsilon * first.traits.typical
    return gap is None or bool(np.abs(gap).max(initial=0) > rounding)


def _inputs(model: Model, graphs: Sequence[Graph], rng: np.random.Generator) -> Iterator[str]:
    spec = model.spec

    def matters(change: Callable[[Graph], Graph]) -> bool:
        tried = False
        for graph in graphs:
            if (changed := spec.schema.mend(change(graph))) != graph:
                tried = True
                if _differs(model, model, graph, changed):
                    return True
        return not tried

    def drop_edges(graph: Graph) -> Graph:
        return graph.without_edges(np.flatnonzero(graph.edge_index[0] != graph.edge_index[1]))

    if spec.has_free_edges and not matters(drop_edges):
        yield "the edges"
    labels = {field.name for field in spec.fields if field.label}
    for feature in spec.schema.features:
        if feature.name not in labels and not matters(partial(feature.draw, rng=rng)):
            yield feature.name


def _weights_matter(model: TorchModel, names: set[str], graphs: Sequence[Graph]) -> bool:
    shifted = model.copy()
    for name, weight in shifted.own.named_weights():
        if name in names:
            weight.data += 0.5
    return any(_differs(model, shifted, graph, graph) for graph in graphs[:3])
