"""The graphs on which weights are matched, and the narrower families on which two may agree."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gnncheck.compare.torch_side import Input
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs import basic
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding

#: A graph with fewer nodes leaves many weights without a gradient.
_ENOUGH_NODES = 7


def _ordinary(spec: Spec, seed: int) -> list[Graph]:
    """Those that show most come first: with several nodes, and about as many edges."""
    graphs = Corpus(spec, seed).ordinary
    return sorted(graphs, key=lambda g: g.num_nodes < _ENOUGH_NODES or g.num_edges < g.num_nodes)


def in_the_domain(binding: Binding, seed: int) -> list[Input]:
    spec = binding.caller.spec
    graphs = _ordinary(spec, seed)
    if (extent := spec.extent) is not None:  # The model may refuse graphs unlike the user's.
        graphs.sort(key=lambda graph: not extent.admits(graph))
    return [Input(graph) for graph in graphs or [binding.traits.probe]]


def _has_free_structure(spec: Spec) -> bool:
    return spec.has_free_edges and not spec.node_types and not spec.schema.structures


def beyond_the_domain(binding: Binding, seed: int) -> list[Input]:
    """Directed graphs and optional arguments, which tell more weights apart. There may be none."""
    spec = binding.caller.spec
    can_direct = _has_free_structure(spec) and not spec.domain.directed
    if not (can_direct or binding.forms):
        return []

    def graphs_for(spec: Spec) -> list[Graph]:
        domain = replace(spec.domain, directed=spec.domain.directed or can_direct)
        return _ordinary(replace(spec, domain=domain), seed)

    inputs = [Input(graph) for graph in graphs_for(spec)]
    for name, form in binding.forms.items():
        for number, graph in enumerate(graphs_for(form.caller.spec)[:3]):
            inputs.insert(2 + 4 * number, Input(graph, name))
    return inputs


def narrower_families(binding: Binding, seed: int) -> Iterator[tuple[str, list[Input]]]:
    """Each with the words for it, the widest first."""
    spec = binding.caller.spec
    if not _has_free_structure(spec):
        return
    domain = spec.domain
    if domain.self_loops is True or domain.parallel_edges:
        loops = "all" if domain.self_loops == "all" else False
        domain = replace(domain, self_loops=loops, parallel_edges=False)  # type: ignore[arg-type]
        graphs = _ordinary(replace(spec, domain=domain), seed)
        yield "on graphs without self-loops or repeated edges", list(map(Input, graphs))
    if domain.directed:
        domain = replace(domain, directed=False)
        graphs = _ordinary(replace(spec, domain=domain), seed)
        yield "on undirected graphs", list(map(Input, graphs))

    rng = np.random.default_rng(seed)
    regular = [basic.cycle(8), basic.complete(5), basic.cycle(9), basic.complete(4)]
    pairs = [Graph.join([basic.path(2)] * count) for count in (4, 5, 6)]
    for words, structures in (
        ("on regular undirected graphs", regular),
        ("where each node has one neighbour", pairs),
    ):
        graphs = [spec.schema.make_input(domain.vary(each, rng), rng) for each in structures]
        if all(map(spec.schema.admits, graphs)):
            yield words, list(map(Input, graphs))
