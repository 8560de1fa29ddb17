"""Draws probes: small ordinary graphs on which to try whether a model runs under a spec.

A probe is connected and irregular, and has the features that the spec asks for. Few models should
have trouble with such a graph, so an error on a probe speaks against the spec.
"""

import numpy as np

from gnncheck.generators.choices import with_choices
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import tree
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.graphs.graph import Graph

#: How often a probe's features are drawn. The last draw is used even if the schema rejects it.
_MOST_DRAWS = 20
#: The chance that a probe links two nodes, beyond what keeps it connected.
_LINK_CHANCE = 0.2


def probe(spec: Spec, size: int, variant: int = 0) -> Graph:
    """A probe with ``size`` nodes for each node type. Another ``variant`` is another draw."""
    domain, rng = spec.domain, np.random.default_rng([size, variant])
    num_nodes = _size_within(domain, size * max(len(spec.node_types), 1))
    graph = domain.repair(_connected_graph(num_nodes, rng), rng)  # It keeps to the allowed degrees.
    if domain.self_loops == "all":
        # `repair` adds no self-loops. `vary` adds each sort of edge that a domain allows, so it is
        # asked of a domain that allows only the loops, and no one-way or repeated edges.
        graph = Domain(self_loops="all").vary(graph, rng)
    # Sort the edges by target, which is the one order that some aggregations insist on.
    graph = graph.reorder_edges(np.lexsort(graph.edge_index))
    # A random index may break a rule of the spec, such as having no cycle. Then draw again.
    for _ in range(_MOST_DRAWS):
        drawn = spec.schema.make_input(graph, rng)
        if spec.schema.admits(drawn):
            break
    return with_choices(drawn, rng)  # This adds the random orders by which laws renumber a graph.


def _size_within(domain: Domain, size: int) -> int:
    """This number of nodes if the domain allows it, or else a number in the allowed range."""
    low = max(domain.min_nodes, domain.min_degree + 1)
    high = max(domain.max_nodes or low + size + 1, low)
    # The remainder, unlike a clamp, keeps probes of nearby sizes different from each other.
    return size if low <= size <= high else low + size % (high - low + 1)


def _connected_graph(n: int, rng: np.random.Generator) -> Graph:
    """The undirected union of a random tree, some random edges and a path, without self-loops."""
    # The tree already connects the graph. The path gives all but two nodes at least two neighbours.
    path = np.eye(n, k=1, dtype=bool)
    linked = tree(n, rng) | (rng.random((n, n)) < _LINK_CHANCE) | path
    return Graph.from_adjacency((linked | linked.T) & ~np.eye(n, dtype=bool))
