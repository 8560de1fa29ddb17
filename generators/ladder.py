"""A ladder for measuring a model's expressive power: pairs of graphs, from easy to hard.

Each *rung* is an isomorphism test, from comparing degrees up through the Weisfeiler-Leman tests.
A pair sits on the rung of the weakest test that *splits* it, that is, tells its two graphs apart.
"""

from functools import cache

from gnncheck.generators import hard_pairs
from gnncheck.generators.hard_pairs import Pair, cfi_pair, circular_skip_links
from gnncheck.reference.graphs.basic import complete, cycles
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.colourings import RULES
from gnncheck.reference.isomorphism.degrees import degree_test
from gnncheck.reference.isomorphism.refinement import wl_test

#: From the weakest up. Each test splits whatever the one before it splits.
RUNGS = ("degrees", *RULES, "beyond-fwl3")

#: Small pairs, in the graph6 format.
_NAMED = {
    "3-node path, triangle": ("Bg", "Bw"),
    "4-node path, star": ("Ch", "Cs"),
    "4-cycle, triangle with a tail": ("Cl", "Cx"),
    "4-cycle, K4": ("Cl", "C~"),
    "star, triangle and a node (one signless spectrum)": ("Cs", "Cw"),
    "star, 4-cycle and a node (one adjacency spectrum)": ("Ds_", "Dl?"),
    "two graphs with one Laplacian spectrum": ("EYOw", "ERUO"),
    "5-node path, triangle and an edge": ("DhC", "DwC"),
    "4-cycle with a tail, triangle with a longer tail": ("DlC", "DxC"),
    "K2,3, house": ("D]o", "Dlo"),
    "two trees with equal degrees": ("EhD?", "EhC_"),
    "two triangles, 6-cycle": ("EwCW", "EhEG"),
    "prism, K3,3": ("E{Sw", "EFz_"),
}
#: The edges of the graphs over which Cai-Fürer-Immerman pairs are built.
_CFI_BASES = {
    "the 3-sun": [*cycles(6).edges(), (0, 2), (2, 4), (0, 4)],
    "the wheel on 5 nodes": [*cycles(4).edges(), *((v, 4) for v in range(4))],
    "K5": complete(5).edges(),
}


@cache
def ladder() -> dict[str, dict[str, Pair]]:
    """For each rung, the pairs that it splits and the rung below ties, by name, smallest first."""
    rungs: dict[str, dict[str, Pair]] = {rung: {} for rung in RUNGS}
    pairs = _pairs()
    for name in sorted(pairs, key=lambda name: pairs[name][0].num_nodes):
        rung = _lowest_rung(pairs[name])
        rungs[rung][name] = pairs[name]
    return rungs


def _lowest_rung(pair: Pair) -> str:
    # A test is true of graphs that it cannot tell apart.
    if not degree_test(*pair):
        return RUNGS[0]
    for test in RULES:
        if not wl_test(*pair, test=test):
            return test
    return RUNGS[-1]


def _pairs() -> dict[str, Pair]:
    pairs = {name: (Graph.from_graph6(g), Graph.from_graph6(h)) for name, (g, h) in _NAMED.items()}
    pairs["two 4-cycles, 8-cycle"] = cycles(4, 4), cycles(8)
    pairs["decalin, bicyclopentyl"] = hard_pairs.decalin_and_bicyclopentyl()
    for n in (8, 9, 11):
        name = f"skip links 2 and 3 on {n} nodes"
        pairs[name] = circular_skip_links(n, 2), circular_skip_links(n, 3)
    pairs["4×4 rook, Shrikhande"] = hard_pairs.rook_and_shrikhande()
    line_graph, chang, *_ = hard_pairs.chang_graphs()
    pairs["line graph of K8, a Chang graph"] = line_graph, chang
    for name, edges in _CFI_BASES.items():
        num_nodes = 1 + max(max(edge) for edge in edges)
        pairs[f"CFI over {name}"] = cfi_pair(Graph.from_edges(num_nodes, edges))
    return pairs
