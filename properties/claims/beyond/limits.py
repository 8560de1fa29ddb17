"""Claims about what no message-passing network can do: see far, or count triangles.

The *ball* around a node is all that lies within some number of hops, and its *rim* is the nodes at
just that distance.

Each claim is a test of one case, and its docstring says why the claim holds or is refuted. The
``trial`` makes seeded tensors and modules. ``trial.component(Layer)`` is that class, or the user's
own if they replaced it.
"""

from itertools import combinations, product

import networkx as nx
import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.generators.families import small_graphs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.beyond.ties import WL_TIES
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.figures import show_refinement
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.tables import show_compared, yes_or_no
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.pna import PNALayer
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import wl_test
from gnncheck.reference.lectures.filters import GraphFilter
from gnncheck.reference.lectures.gat import GATLayer
from gnncheck.reference.lectures.gin import GINLayer
from gnncheck.reference.ops.shift import SHIFTS

#: The layers to try, by name. A filter goes by the name of its shift.
_KINDS = {**dict.fromkeys(SHIFTS, GraphFilter), "GIN": GINLayer, "GAT": GATLayer, "PNA": PNALayer}
#: How many nodes the second graph of ``depth_bounds_sight`` has outside the ball.
_NEW_NODES = 3
_MOST_LAYERS = 3


def _one_hop_layer(trial: Trial, kind: str) -> nn.Module:
    if kind in SHIFTS:
        trial.require(trial.takes(GraphFilter, "shift"), "your filter takes no choice of shift")
        taps = 2  # A filter of K taps sees K - 1 hops.
        return trial.component(GraphFilter)(WIDTH, WIDTH, taps, shift=kind)
    if kind == "GIN":
        return trial.component(GINLayer)(nn.Sequential(nn.Linear(WIDTH, WIDTH)))
    if kind == "GAT":
        return trial.component(GATLayer)(WIDTH, WIDTH, heads=1)
    return PNALayer(WIDTH, WIDTH)


def _other_surroundings(trial: Trial, graph: Graph, hops: dict[int, int], radius: int) -> Graph:
    """Another graph with the same ball: a few new nodes are linked to its rim only.

    ``hops`` maps each node of the ball to its distance from the centre. The new graph numbers those
    nodes in the order of ``hops``.
    """
    ball = graph.subgraph(list(hops))
    rim = [place for place, distance in enumerate(hops.values()) if distance == radius]
    new = range(len(hops), len(hops) + _NEW_NODES)

    # The first new node is linked to the whole rim. Each other link is there half of the time.
    certain = [(node, new[0]) for node in rim]
    possible = [*product(rim, new[1:]), *combinations(new, 2)]
    drawn = [edge for edge in possible if trial.rng.random() < 0.5]
    return Graph.from_edges(new.stop, ball.edges() + certain + drawn)


@holds(
    "limits.depth_bounds_sight",
    "Nodes with isomorphic (L + 1)-hop neighbourhoods, features included, get equal outputs from L "
    "one-hop layers. L hops suffice unless the shift is normalised by degree.",
    Inputs(
        sweep=lambda: small_graphs(5), strategy=graphs(min_nodes=6, tree=True) | graphs(min_nodes=4)
    ),
)
def depth_bounds_sight(case: ClaimCase, trial: Trial) -> bool:
    """Each layer carries news one hop. A normalised shift also reads the degrees at the rim, which
    depend on one hop more.
    """
    graph = case.graph
    users_kinds = [kind for kind, layer in _KINDS.items() if trial.is_replaced(layer)]
    kind = trial.choice(users_kinds or list(_KINDS))
    extra_hop = 1 if kind.startswith("normalized") else 0

    # Choose a node, and a depth at which its ball still has a rim.
    root = trial.choice(range(graph.num_nodes))
    distances = nx.single_source_shortest_path_length(graph.to_networkx(), root)
    deepest = min(max(distances.values()) - extra_hop, _MOST_LAYERS)
    trial.assume(deepest > 0)
    depth = trial.choice(range(1, deepest + 1))

    # The other graph has the same ball around its node 0, and differs outside it.
    radius = depth + extra_hop
    ball = {node: distance for node, distance in distances.items() if distance <= radius}
    other = _other_surroundings(trial, graph, ball, radius)
    has_nodes_beyond_ball = max(distances.values()) > radius
    trial.prefer_as_example(has_nodes_beyond_ball and radius > 1)
    show_balls(trial, graph, other, ball)
    trial.note("Here L = {}, with layers of the kind {}.", depth, kind)

    layers = [trial.module(_one_hop_layer(trial, kind)) for _ in range(depth)]

    def run(x: Tensor, on: Graph) -> Tensor:
        for layer in layers:
            x = layer(x, trial.edges(on))
            x = x[:, :WIDTH].asinh()  # A user's attention layer may have more heads.
        return x

    x = trial.normal(graph.num_nodes, WIDTH)
    in_ball = x[trial.index(list(ball))]
    other_x = torch.cat([in_ball, trial.normal(_NEW_NODES, WIDTH)])
    first, second = run(x, graph)[root], run(other_x, other)[0]
    show_compared(trial, "the output at the ringed node", {"G": first, "H": second})
    return trial.same(first, second)


def show_balls(trial: Trial, graph: Graph, other: Graph, hops: dict[int, int]) -> None:
    """Both graphs, with each node of the ball labelled by its distance from the centre."""
    in_other = dict(enumerate(hops.values()))
    for name, drawn, ball in (("G", graph, hops), ("H", other, in_other)):
        colours = [ball.get(node) for node in range(drawn.num_nodes)]
        labels = [ball.get(node, "") for node in range(drawn.num_nodes)]
        centre = next(iter(ball))
        trial.show(
            Figure(
                drawn,
                f"{name}, with the hops that both share",
                colours=colours,
                labels=labels,
                marked=[centre],
            )
        )


def _facts(graph: Graph) -> dict[str, object]:
    """Some things that one might hope a network could work out."""
    # A triangle is six closed walks of three steps: from each corner, in each direction.
    closed_walks = np.linalg.matrix_power(graph.adjacency(), 3).trace()
    known = graph.to_networkx()
    connected = nx.is_connected(known)
    return {
        "triangles": closed_walks // 6,
        "connected": connected,
        "bipartite": nx.is_bipartite(known),
        "girth": nx.girth(known),
        "diameter": nx.diameter(known) if connected else "∞",
    }


def _in_a_cell(fact: object) -> str:
    return yes_or_no(fact) if isinstance(fact, bool) else str(fact).replace("inf", "∞")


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
    cells = [[_in_a_cell(first[fact]), _in_a_cell(second[fact])] for fact in first]
    trial.show(Table("some facts about each", cells, rows=list(first), columns=["G", "H"]))
    return first["triangles"] == second["triangles"]
