"""Chooses the graphs on which two models are run while their weights are matched.

To *match* the weights is to find which number of one model stands for which number of the other.
If the models turn out to differ, ``narrower_families`` lists special graphs on which they may still
agree, which helps to explain the difference.
"""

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
#: Where in the list of inputs the graphs of each further form go. Matching takes the inputs in turn
#: and may stop early, so these are near the start.
_PLACES_OF_A_FORM = (2, 6, 10)
#: Graphs in which all nodes have the same degree.
_REGULAR = (basic.cycle(8), basic.complete(5), basic.cycle(9), basic.complete(4))
#: The numbers of edges in the graphs whose nodes each have a single neighbour.
_LONE_EDGES = (4, 5, 6)


def _ordinary(spec: Spec, seed: int) -> list[Graph]:
    """The corpus's random graphs. Those that are small, or have few edges, come last."""
    graphs = Corpus(spec, seed).ordinary
    return sorted(graphs, key=lambda g: g.num_nodes < _ENOUGH_NODES or g.num_edges < g.num_nodes)


def in_the_domain(binding: Binding, seed: int) -> list[Input]:
    """Random graphs that the model is meant for, in its usual call. The probe if there are none."""
    spec = binding.caller.spec
    graphs = _ordinary(spec, seed)
    if (extent := spec.extent) is not None:
        # The model may refuse sizes and degrees that the user's examples lack, so those go last.
        graphs.sort(key=lambda graph: not extent.admits(graph))
    return [Input(graph) for graph in graphs or [binding.traits.probe]]


def _takes_any_edges(spec: Spec) -> bool:
    """Whether the edges may be chosen at will: nothing else, such as node types, limits them."""
    return spec.has_free_edges and not spec.node_types and not spec.schema.structures


def beyond_the_domain(binding: Binding, seed: int) -> list[Input]:
    """Directed graphs and optional arguments, which tell more weights apart. There may be none."""
    spec = binding.caller.spec
    can_direct = _takes_any_edges(spec) and not spec.domain.directed
    if not (can_direct or binding.forms):
        return []

    def graphs_for(spec: Spec) -> list[Graph]:
        domain = replace(spec.domain, directed=spec.domain.directed or can_direct)
        return _ordinary(replace(spec, domain=domain), seed)

    inputs = [Input(graph) for graph in graphs_for(spec)]
    for name, form in binding.forms.items():
        for place, graph in zip(_PLACES_OF_A_FORM, graphs_for(form.caller.spec), strict=False):
            inputs.insert(place, Input(graph, name))
    return inputs


def narrower_families(binding: Binding, seed: int) -> Iterator[tuple[str, list[Input]]]:
    """Ever narrower families of graphs, each with the words for it that follow "they agree".

    Each family keeps the restrictions of those before it, and its words say so.
    """
    spec = binding.caller.spec
    if not _takes_any_edges(spec):
        return
    domain = spec.domain
    left_out = []
    if domain.self_loops is True:  # With "all" the model needs them, so they stay.
        domain = replace(domain, self_loops=False)
        left_out.append("self-loops")
    if domain.parallel_edges:
        domain = replace(domain, parallel_edges=False)
        left_out.append("repeated edges")
    without = f" without {' or '.join(left_out)}" if left_out else ""
    if left_out:
        graphs = _ordinary(replace(spec, domain=domain), seed)
        yield f"on graphs{without}", list(map(Input, graphs))
    if domain.directed:
        domain = replace(domain, directed=False)
        graphs = _ordinary(replace(spec, domain=domain), seed)
        yield f"on undirected graphs{without}", list(map(Input, graphs))

    rng = np.random.default_rng(seed)
    pairs = [Graph.join([basic.path(2)] * count) for count in _LONE_EDGES]
    besides = " besides itself" if domain.self_loops == "all" else ""
    for words, structures in (
        (f"on regular undirected graphs{without}", _REGULAR),
        (f"where each node has one neighbour{besides}", pairs),
    ):
        graphs = [spec.schema.make_input(domain.vary(each, rng), rng) for each in structures]
        if all(map(spec.schema.admits, graphs)):
            yield words, list(map(Input, graphs))
