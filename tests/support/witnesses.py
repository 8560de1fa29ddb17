"""How large the counterexamples of part 1 may be: no larger than the textbook witness."""

#: Nodes in the larger graph, or items in all the multisets together.
WITNESS_SIZES = {
    "gat.is_convolution": 3,
    "gat.ratio_scores_defined": 2,
    "readout.dense_invariant": 2,
    "readout.dense_transfers": 2,
    "multiset.max_injective": 4,
    "multiset.mean_injective": 6,
    "multiset.raw_sum_injective": 4,
    "spectrum.trace_separates": 4,
    "spectrum.complete": 6,
    "degrees.split_cospectral": 7,
    "wl.complete": 6,
    "wl.colours_stop_changing": 3,
    "wl.separate_palettes_suffice": 4,
    "wl.sees_spectrum": 6,
    "gin.any_weights_reach_wl": 7,
    "gin.mean_reaches_wl": 3,
    "gin.max_reaches_wl": 3,
    "gin.zero_epsilon_injective": 2,
}


def size(counterexample):
    """Of a counterexample as the JSON gives it."""
    nodes = max((graph["num_nodes"] for graph in counterexample["graphs"]), default=0)
    return nodes + sum(map(len, counterexample["multisets"]))
