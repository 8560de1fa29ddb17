"""Built-in pairs, sorted by the weakest test that tells each apart."""

from functools import cache
from itertools import combinations

from gnncheck.generators import hard_pairs
from gnncheck.generators.families import cycles
from gnncheck.generators.hard_pairs import Pair, cfi_pair, circular_skip_links
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.colourings import RULES
from gnncheck.reference.isomorphism.degrees import degree_test
from gnncheck.reference.isomorphism.refinement import wl_test

#: From the weakest up. Each test splits whatever the one before it splits.
RUNGS = ("degrees", *RULES, "beyond-fwl3")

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
_CFI_BASES = {
    "the 3-sun": [*cycles(6).edges(), (0, 2), (2, 4), (0, 4)],
    "the wheel on 5 nodes": [*cycles(4).edges(), *((v, 4) for v in range(4))],
    "K5": list(combinations(range(5), 2)),
}


@cache
def ladder() -> dict[str, dict[str, Pair]]:
    """For each rung, the pairs that it splits and the rung below ties, by name, smallest first."""
    rungs: dict[str, dict[str, Pair]] = {rung: {} for rung in RUNGS}
    for name, pair in sorted(_pairs().items(), key=lambda item: item[1][0].num_nodes):
        rungs[_lowest_rung(pair)][name] = pair
    return rungs


def _lowest_rung(pair: Pair) -> str:
    if not degree_test(*pair):
        return RUNGS[0]
    return next((test for test in RULES if not wl_test(*pair, test=test)), RUNGS[-1])


def _pairs() -> dict[str, Pair]:
    pairs = {name: (Graph.from_graph6(g), Graph.from_graph6(h)) for name, (g, h) in _NAMED.items()}
    pairs["two 4-cycles, 8-cycle"] = cycles(4, 4), cycles(8)
    pairs["decalin, bicyclopentyl"] = hard_pairs.decalin_and_bicyclopentyl()
    for n, one, other in ((8, 2, 3), (9, 2, 3), (11, 2, 3)):
        name = f"skip links {one} and {other} on {n} nodes"
        pairs[name] = circular_skip_links(n, one), circular_skip_links(n, other)
    pairs["4×4 rook, Shrikhande"] = hard_pairs.rook_and_shrikhande()
    line_graph, chang, *_ = hard_pairs.chang_graphs()
    pairs["line graph of K8, a Chang graph"] = line_graph, chang
    for name, edges in _CFI_BASES.items():
        pairs[f"CFI over {name}"] = cfi_pair(Graph.from_edges(1 + max(map(max, edges)), edges))
    return pairs
