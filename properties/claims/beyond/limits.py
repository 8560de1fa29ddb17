"""Claims about what no message-passing network can do."""

from itertools import combinations

import networkx as nx
import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.generators.families import small_graphs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.beyond.ties import WL_TIES
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.figures import show_refinement
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.outcome import Figure
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.pna import PNALayer
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import wl_test
from gnncheck.reference.lectures.filters import GraphFilter
from gnncheck.reference.lectures.gat import GATLayer
from gnncheck.reference.lectures.gin import GINLayer
from gnncheck.reference.ops.shift import SHIFTS

_KINDS = {**dict.fromkeys(SHIFTS, GraphFilter), "GIN": GINLayer, "GAT": GATLayer, "PNA": PNALayer}


def _one_hop_layer(trial: Trial, kind: str) -> nn.Module:
    if kind in SHIFTS:
        trial.require(trial.takes(GraphFilter, "shift"), "your filter takes no choice of shift")
        return trial.component(GraphFilter)(WIDTH, WIDTH, 2, shift=kind)
    if kind == "GIN":
        return trial.component(GINLayer)(nn.Sequential(nn.Linear(WIDTH, WIDTH)))
    if kind == "GAT":
        return trial.component(GATLayer)(WIDTH, WIDTH, heads=1)
    return PNALayer(WIDTH, WIDTH)


def _other_surroundings(trial: Trial, graph: Graph, hops: dict[int, int], radius: int) -> Graph:
    """The ball, numbered as in ``hops``, with three new nodes that are linked to its rim only."""
    ball = graph.subgraph(list(hops))
    rim = [place for place, distance in enumerate(hops.values()) if distance == radius]
    new = range(len(hops), len(hops) + 3)
    optional = [*((v, w) for v in rim for w in new[1:]), *combinations(new, 2)]
    edges = [(v, new[0]) for v in rim] + [edge for edge in optional if trial.rng.random() < 0.5]
    return Graph.from_edges(new.stop, ball.edges() + edges)


@holds(
    "limits.depth_bounds_sight",
    "Nodes with isomorphic (L + 1)-hop neighbourhoods, features included, get equal outputs from L "
    "one-hop layers. L hops suffice unless the shift is normalised by degree.",
    Inputs(lambda: small_graphs(5), graphs(min_nodes=6, tree=True) | graphs(min_nodes=4)),
)
def depth_bounds_sight(case: ClaimCase, trial: Trial) -> bool:
    """Each layer carries news one hop. A normalised shift also reads the degrees at the rim, which
    depend on one hop more.
    """
    replaced = [kind for kind, layer in _KINDS.items() if trial.is_replaced(layer)]
    graph, kind = case.graph, trial.choice(replaced or list(_KINDS))
    root, spare = trial.choice(range(graph.num_nodes)), int(kind.startswith("normalized"))
    distances = nx.single_source_shortest_path_length(graph.to_networkx(), root)
    deepest = min(max(distances.values()) - spare, 3)
    trial.assume(deepest > 0)
    depth = trial.choice(range(1, deepest + 1))
    hops = {v: distance for v, distance in distances.items() if distance <= depth + spare}
    other = _other_surroundings(trial, graph, hops, depth + spare)
    layers = [trial.module(_one_hop_layer(trial, kind)) for _ in range(depth)]

    def run(x: Tensor, on: Graph) -> Tensor:
        for layer in layers:
            x = layer(x, trial.edges(on))[:, :WIDTH].asinh()
        return x

    trial.show(Figure(graph, marked=[root]), Figure(other, marked=[0]))
    trial.note("The marked nodes agree to {} hops. Layers: {} of {}.", depth + spare, depth, kind)
    x = trial.normal(graph.num_nodes, WIDTH)
    other_x = torch.cat([x[trial.index(list(hops))], trial.normal(3, WIDTH)])
    return trial.same(run(x, graph)[root], run(other_x, other)[0])


def _facts(graph: Graph) -> dict[str, object]:
    known = graph.to_networkx()
    connected = nx.is_connected(known)
    return {
        "triangles": np.linalg.matrix_power(graph.adjacency(), 3).trace() // 6,
        "connected": connected,
        "bipartite": nx.is_bipartite(known),
        "girth": nx.girth(known),
        "diameter": nx.diameter(known) if connected else "∞",
    }


@refuted(
    "limits.wl_counts_triangles",
    "Graphs that the WL test ties have equally many triangles.",
    WL_TIES,
)
def wl_counts_triangles(case: ClaimCase, trial: Trial) -> bool:
    """Every node of a 6-cycle and of two triangles has two neighbours like itself. Messages do not
    say whether those two are linked.
    """
    trial.assume(wl_test(*case.graphs))
    show_refinement(trial, case.graphs)
    first, second = map(_facts, case.graphs)
    trial.note("Refinement ties {} with {}.", first, second)
    return first["triangles"] == second["triangles"]
