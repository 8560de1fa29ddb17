"""Hypothesis strategies for hard pairs: two Graphs of one size that are never isomorphic.

Each shrinks to the smallest pair of its kind. ``features=k`` gives every node the same k features,
all ones, so that a model can run on the pair and still sees only its structure.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from gnncheck.generators import hard_pairs
from gnncheck.generators.families import random_graph
from gnncheck.generators.hard_pairs import ATLAS_NODES, Pair
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.colourings import RULES
from gnncheck.reference.isomorphism.refinement import wl_test

_FEWEST_COSPECTRAL_NODES = {"adjacency": 5, "laplacian": 6, "signless": 4}
_SEEDS = st.integers(0, 2**32 - 1)

_Builder = Callable[[int, np.random.Generator], Pair]


def wl_tied_pairs(
    *, min_nodes: int = 0, max_nodes: int = 16, features: int | None = None
) -> st.SearchStrategy[Pair]:
    """Pairs that 1-WL cannot tell apart: all on 6 or 7 nodes, then regular graphs and lifts."""

    def on(n: int) -> st.SearchStrategy[Pair]:
        if n <= ATLAS_NODES:
            return _listed(hard_pairs.all_wl_tied_pairs(n))
        return _built(n, [hard_pairs.regular_pair, hard_pairs.lift_pair])

    return _finished(_by_size(on, max(min_nodes, 6), max_nodes), features)


def cospectral_pairs(
    matrix: str = "laplacian",
    *,
    min_nodes: int = 0,
    max_nodes: int = 14,
    features: int | None = None,
) -> st.SearchStrategy[Pair]:
    """Pairs with one spectrum of the ``adjacency``, ``laplacian`` or ``signless`` matrix.

    Every pair on up to 7 nodes can be drawn. Larger ones come from Godsil-McKay switching, or from
    a small pair with the same graph set beside each.
    """
    if matrix not in _FEWEST_COSPECTRAL_NODES:
        raise InvalidArgument(f"matrix={matrix!r} must be one of {list(_FEWEST_COSPECTRAL_NODES)}")

    def grown(n: int, rng: np.random.Generator) -> Pair:
        small = hard_pairs.all_cospectral_pairs(ATLAS_NODES, matrix)
        g, h = small[rng.integers(len(small))]
        beside = random_graph(n - ATLAS_NODES, rng)
        return Graph.join([g, beside]), Graph.join([h, beside])

    def switched(n: int, rng: np.random.Generator) -> Pair:
        return hard_pairs.switched_pair(n, rng, matrix)

    def on(n: int) -> st.SearchStrategy[Pair]:
        if n <= ATLAS_NODES:
            return _listed(hard_pairs.all_cospectral_pairs(n, matrix))
        if n < hard_pairs.fewest_switching_nodes(matrix):
            return _built(n, [grown])
        return _built(n, [switched, switched, grown])  # Two pairs in three are switched.

    fewest = max(min_nodes, _FEWEST_COSPECTRAL_NODES[matrix])
    return _finished(_by_size(on, fewest, max_nodes), features)


def skip_link_pairs(
    *, min_nodes: int = 0, max_nodes: int = 41, features: int | None = None
) -> st.SearchStrategy[Pair]:
    """Two circular skip link graphs with different skips, which colour refinement ties."""

    def on(n: int) -> st.SearchStrategy[Pair]:
        graphs = [hard_pairs.circular_skip_links(n, skip) for skip in hard_pairs.distinct_skips(n)]
        return _listed(list(combinations(graphs, 2)))

    return _finished(_by_size(on, max(min_nodes, 8), max_nodes), features)


def strongly_regular_pairs(
    *, max_nodes: int = 28, features: int | None = None
) -> st.SearchStrategy[Pair]:
    """Rook and Shrikhande on 16 nodes, or two Chang graphs on 28. `fwl2` ties them all."""
    pairs = [hard_pairs.rook_and_shrikhande(), *combinations(hard_pairs.chang_graphs(), 2)]
    small_enough = [(g, h) for g, h in pairs if g.num_nodes <= max_nodes]
    return _finished(_listed(small_enough), features)


def cfi_pairs(
    *, tied_by: str = "wl", max_nodes: int = 40, features: int | None = None
) -> st.SearchStrategy[Pair]:
    """Cai-Fürer-Immerman pairs that the colour test ``tied_by`` cannot split."""
    if tied_by not in RULES:
        raise InvalidArgument(f"tied_by={tied_by!r} must be one of {list(RULES)}")
    return _finished(_listed(_tied_cfi_pairs(tied_by, max_nodes)), features)


@cache
def _tied_cfi_pairs(test: str, max_nodes: int) -> list[Pair]:
    # The weaker tests come first because they are cheaper.
    weakest_first = list(RULES)
    tests = weakest_first[: weakest_first.index(test) + 1]
    pairs = hard_pairs.small_cfi_pairs(max_nodes)
    return [pair for pair in pairs if all(wl_test(*pair, test=name) for name in tests)]


def _by_size(
    on: Callable[[int], st.SearchStrategy[Pair]], fewest: int, most: int
) -> st.SearchStrategy[Pair]:
    """Draw a number of nodes, and then a pair from the strategy for that size."""
    if most < fewest:
        raise InvalidArgument(f"max_nodes={most} is too few: such a pair needs at least {fewest}")
    on = cache(on)
    for n in range(fewest, min(most, ATLAS_NODES) + 1):
        on(n)  # Listed now, since a slow first draw fails Hypothesis's health check.
    return st.integers(fewest, most).flatmap(on)


def _listed(pairs: Sequence[Pair]) -> st.SearchStrategy[Pair]:
    """Draw one of these pairs. It shrinks towards the first."""
    if not pairs:
        raise InvalidArgument("max_nodes is too few for such a pair")
    return st.integers(0, len(pairs) - 1).map(pairs.__getitem__)


def _built(n: int, builders: Sequence[_Builder]) -> st.SearchStrategy[Pair]:
    """Draw a seed, from which one of the builders makes a pair on ``n`` nodes."""

    def build(seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        return builders[int(rng.integers(len(builders)))](n, rng)

    return _SEEDS.map(build)


def _finished(pairs: st.SearchStrategy[Pair], features: int | None) -> st.SearchStrategy[Pair]:
    """Number each graph's nodes at random, unless the seed has shrunk to 0, and add features."""
    if features is not None and features < 1:
        raise InvalidArgument(f"features={features} must be at least 1")

    def finish(pair: Pair, seed: int) -> Pair:
        rng = np.random.default_rng(seed)
        g, h = pair
        if seed != 0:
            g = g.relabel(rng.permutation(g.num_nodes))
            h = h.relabel(rng.permutation(h.num_nodes))
        if features is None:
            return g, h
        x = np.ones((g.num_nodes, features))
        return g.with_node(x=x), h.with_node(x=x)

    return st.builds(finish, pairs, _SEEDS)
