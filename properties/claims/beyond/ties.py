"""Pairs of graphs that are not isomorphic, but that an exact test *ties*, or cannot tell apart.

Claims about a network's power are tried on these. Colour refinement, or WL, ties some graphs of 6
nodes. Stronger tests need known families: strongly regular graphs, such as the rook's, Shrikhande's
and Chang's, and the pairs that Cai, Fürer and Immerman (CFI) build from any base graph.

``Inputs`` takes a *sweep*, which lists the cases to try in order, and a Hypothesis strategy for
more. Its *effort* is the share of the usual number of random cases that is drawn.
"""

from collections.abc import Iterator
from itertools import combinations

from hypothesis import strategies as st

from gnncheck.generators import hard_pairs
from gnncheck.generators.pairs import cfi_pairs, strongly_regular_pairs, wl_tied_pairs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.claim import Inputs
from gnncheck.properties.claims.inputs import Pair
from gnncheck.reference.graphs.basic import cycles
from gnncheck.reference.graphs.graph import Graph

#: Enough for a CFI pair that `local-wl2` ties and `fwl2` splits.
_CFI_NODES = 30
#: Colour refinement ties no smaller graphs.
_FEWEST_TIED_NODES = 6
#: A tied pair is grown by up to so many nodes.
_EXTRA_NODES = 3


def small_ties(max_nodes: int = 7) -> Iterator[Pair]:
    """Every pair that colour refinement ties, up to this size. networkx lists graphs up to 7."""
    for n in range(_FEWEST_TIED_NODES, max_nodes + 1):
        yield from hard_pairs.all_wl_tied_pairs(n)


def small_and_hard_ties() -> Iterator[Pair]:
    """The small pairs that colour refinement ties, then some that stronger tests tie too."""
    yield from small_ties()
    yield hard_pairs.rook_and_shrikhande()
    hexagon_with_a_triangle = Graph.from_edges(6, [*cycles(6).edges(), (0, 2), (2, 4), (0, 4)])
    yield hard_pairs.cfi_pair(hexagon_with_a_triangle)
    yield from combinations(hard_pairs.chang_graphs()[:3], 2)


def _grown(pair: Pair, extra: Graph, coins: bytes) -> Pair:
    """A larger tied pair, made by adding the same ``extra`` graph to each graph of a tied pair.

    Each extra node whose byte in ``coins`` is odd is linked to all the original nodes. The pair
    stays tied, and now has nodes of several kinds.
    """
    g, h = pair
    n = g.num_nodes
    hubs = [n + node for node in range(extra.num_nodes) if coins[node] % 2]
    spokes = [(node, hub) for hub in hubs for node in range(n)]

    def grow(graph: Graph) -> Graph:
        union = Graph.join([graph, extra])
        return Graph.from_edges(n + extra.num_nodes, union.edges() + spokes)

    return grow(g), grow(h)


def tied_by(test: str, effort: float = 0.15) -> Inputs:
    """Inputs for a claim about a test that colours pairs of nodes, such as ``"fwl2"``.

    Such a test ties no two graphs of up to 8 nodes, so the inputs come from the known families.
    """
    # The strategies are deferred, so that importing the claims does not build them.
    pairs = st.deferred(
        lambda: strongly_regular_pairs() | cfi_pairs(tied_by=test, max_nodes=_CFI_NODES)
    )
    coins = st.binary(min_size=_EXTRA_NODES, max_size=_EXTRA_NODES)
    grown = st.builds(_grown, pairs, graphs(max_nodes=_EXTRA_NODES), coins)
    return Inputs(sweep=small_and_hard_ties, strategy=pairs | grown, effort=effort)


#: Pairs that colour refinement ties.
WL_TIES = Inputs(sweep=small_ties, strategy=wl_tied_pairs(), effort=0.4)
