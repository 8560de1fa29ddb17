"""Reference components with one deliberate fault each, and the claims that must notice."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from gnncheck.reference import (
    GIN,
    AggregationReadout,
    DenseReadout,
    GATLayer,
    GINLayer,
    GNNLayer,
    GraphFilter,
    color_refinement,
    degree_test,
    fourier_transform,
    is_isomorphism,
    leaky_relu,
    readout,
    shift_operator,
    wl_test,
)
from gnncheck.reference.isomorphism.spectra import (
    characteristic_polynomial,
    spectral_matrix,
    spectral_moments,
    spectral_test,
)
from gnncheck.reference.ops.aggregation import aggregate


def with_input(layer, change):
    """The layer, run on `change(x)`."""

    class Broken(layer):
        def forward(self, x, *arguments, **options):
            return super().forward(change(x), *arguments, **options)

    return Broken


def numbered(x):
    return x + 1e-3 * torch.arange(len(x)).unsqueeze(1)


def centred(x):
    return x - x.mean(dim=0)


def padded_table(x):
    return x + x.new_zeros(16, 1)[: len(x)]


def with_attention(change):
    """A GAT that reports `change(α, edge_index, n)` as its attention."""

    class Broken(GATLayer):
        def forward(self, x, edge_index, return_attention_weights=False):
            y, (_, alpha) = super().forward(x, edge_index, True)
            reported = edge_index, change(alpha, edge_index, len(x))
            return (y, reported) if return_attention_weights else y

    return Broken


def over_senders(alpha, edge_index, n):
    return alpha / aggregate(alpha, edge_index[0], n)[edge_index[0]]


class SelfLoopGAT(GATLayer):
    def forward(self, x, edge_index, **options):
        loops = torch.arange(len(x)).expand(2, -1)
        return super().forward(x, torch.cat([edge_index, loops], dim=1), **options)


class GrowingGAT(GATLayer):
    def forward(self, x, edge_index):
        self.bias = nn.Parameter(x.new_zeros(len(x), 1))
        return super().forward(x, edge_index) + self.bias


class TwoHopFilter(GraphFilter):
    def forward(self, x, edge_index):
        return super().forward(
            x + shift_operator(edge_index, len(x), dtype=x.dtype) @ x, edge_index
        )


class BiasedDense(DenseReadout):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.bias = nn.Parameter(torch.zeros(self.out_channels))


class NumberedGIN(GIN):
    def embed_nodes(self, x, edge_index):
        return super().embed_nodes(numbered(x), edge_index)


class BackwardsGINLayer(GINLayer):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index.flip(0))


def channel_by_channel(x):
    return x.T.reshape(x.shape)


def always(aggr):
    return lambda x, batch, _: readout(x, batch, aggr)


def without_epsilon(mlp, eps, **options):
    return GINLayer(mlp, 0, **options)


def mean_for_sum(mlp, eps, **options):
    return GINLayer(mlp, eps, aggr="mean")


def numbers_as_labels(*graphs, **options):
    numbered = (graph.with_node(label=np.arange(graph.num_nodes)) for graph in graphs)
    return color_refinement(*numbered, **options)


def stops_early(*graphs, rounds=None):
    return replace(color_refinement(*graphs, rounds=1), stable=True)


def one_round_too_many(*graphs, rounds):
    return color_refinement(*graphs, rounds=rounds + 1)


def same_matrix(g, h, matrix):
    return np.array_equal(spectral_matrix(g, matrix), spectral_matrix(h, matrix))


def edges_only_one_way(g, h, mapping):
    image = {frozenset((mapping[u], mapping[v])) for u, v in g.edges()}
    return image <= set(map(frozenset, h.edges()))


#: A claim, the component that it relies on, and a broken stand-in.
BREAKAGES = [
    ("leaky_relu.injective", leaky_relu, lambda x, slope: leaky_relu(x, 0 * slope)),
    ("filter.equivariant", GNNLayer, with_input(GNNLayer, numbered)),
    ("filter.local", GraphFilter, TwoHopFilter),
    ("filter.size_free", GNNLayer, with_input(GNNLayer, padded_table)),
    ("filter.spectral_response", fourier_transform, lambda basis, x: basis @ x),
    ("filter.spectral_response", GraphFilter, TwoHopFilter),
    ("gat.equivariant", GATLayer, with_input(GATLayer, numbered)),
    ("gat.local", GATLayer, with_input(GATLayer, centred)),
    ("gat.size_free", GATLayer, GrowingGAT),
    ("gat.attention_is_distribution", GATLayer, with_attention(over_senders)),
    ("gat.one_coefficient_per_edge", GATLayer, SelfLoopGAT),
    ("gat.is_shift_by_attention", GATLayer, with_attention(lambda alpha, *_: alpha.flip(0))),
    ("gat.matches_pyg", GATLayer, partial(GATLayer, negative_slope=0.01)),
    ("gat.matches_pyg", GATLayer, SelfLoopGAT),
    ("readout.aggregation_invariant", AggregationReadout, with_input(AggregationReadout, numbered)),
    (
        "readout.aggregation_size_free",
        AggregationReadout,
        with_input(AggregationReadout, padded_table),
    ),
    (
        "readout.dense_invariant_iff_blocks_equal",
        DenseReadout,
        with_input(DenseReadout, channel_by_channel),
    ),
    ("readout.dense_parameter_count", DenseReadout, BiasedDense),
    ("multiset.encoded_sum_injective", readout, always("mean")),
    ("multiset.mean_sees_distribution", readout, always("sum")),
    ("multiset.mean_sees_distribution", readout, always("max")),
    ("multiset.max_sees_support", readout, always("mean")),
    ("isomorphism.checker_agrees", is_isomorphism, edges_only_one_way),
    ("isomorphism.checker_agrees", is_isomorphism, partial(is_isomorphism, labels=False)),
    ("spectrum.invariant", spectral_test, same_matrix),
    ("spectrum.filter_reads_eigenvalues", fourier_transform, lambda basis, x: basis @ x),
    (
        "spectrum.filter_separates",
        characteristic_polynomial,
        partial(characteristic_polynomial, matrix="signless"),
    ),
    ("spectrum.moments_separate", spectral_moments, partial(spectral_moments, order=3)),
    (
        "spectrum.white_input_gives_moments",
        spectral_moments,
        partial(spectral_moments, matrix="signless"),
    ),
    ("degrees.invariant", degree_test, lambda g, h: (g.degrees() == h.degrees()).all()),
    ("wl.step_injective", color_refinement, partial(color_refinement, labels=False)),
    ("wl.sound", color_refinement, numbers_as_labels),
    ("wl.stabilises", color_refinement, stops_early),
    ("wl.first_round_is_degrees", color_refinement, one_round_too_many),
    ("wl.identifies_trees", wl_test, partial(wl_test, rounds=2)),
    ("wl.matches_pyg", color_refinement, stops_early),
    ("gin.equivariant", GIN, NumberedGIN),
    ("gin.bounded_by_wl", GIN, NumberedGIN),
    ("gin.reaches_wl", GINLayer, mean_for_sum),
    ("gin.rational_epsilon_suffices", GINLayer, without_epsilon),
    ("gin.sum_readout_injective", readout, always("max")),
    ("gin.matches_pyg", GINLayer, BackwardsGINLayer),
]
