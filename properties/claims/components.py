"""The components that a user may replace with their own, and the claims that use each."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gnncheck import reference
from gnncheck.properties.claims.substitute import Component, OptionalArgument, Substitute
from gnncheck.reference.errors import InputError, did_you_mean
from gnncheck.reference.graphs.graph import Graph

# Two graphs in a batch: a path on three nodes, and an edge.
_X = torch.arange(15, dtype=torch.float64).view(5, 3).sin()
_EDGES = torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 2, 1, 4, 3]])
_BATCH = torch.tensor([0, 0, 0, 1, 1])
_AGGR, _SHIFT = OptionalArgument(("mean", "max")), OptionalArgument(("adjacency", "laplacian"))


def _layer(
    layer: Callable[..., Any],
    built_from: str,
    arguments: Callable[[], tuple[Any, ...]],
    *claims: str,
    **options: OptionalArgument,
) -> Component:
    call = f"{layer.__name__}({built_from})(x, edge_index), for a row a node"
    return Component(layer, call, claims, (_X, _EDGES), arguments, len(_X), options)


def _network(network: Callable[..., Any], *claims: str) -> Component:
    built = f"{network.__name__}(in_channels, hidden_channels, num_layers)"
    call = f"{built}(x, edge_index, batch), for a row a graph"
    return Component(network, call, claims, (_X, _EDGES, _BATCH), lambda: (3, 4, 2), rows=2)


_ALL = (
    Component(
        reference.leaky_relu,
        "leaky_relu(x, slope), on a tensor",
        ("leaky_relu.injective",),
        inputs=(_X, 0.2),
    ),
    _layer(
        reference.GraphFilter,
        "in_channels, out_channels, taps",
        lambda: (3, 2, 2),
        "filter.local",
        "filter.spectral_response",
        "limits.depth_bounds_sight",
        shift=_SHIFT,
    ),
    _layer(
        reference.GNNLayer,
        "in_channels, out_channels, taps",
        lambda: (3, 8, 2),
        "filter.equivariant",
        "filter.size_free",
        shift=_SHIFT,
    ),
    _layer(
        reference.GATLayer,
        "in_channels, out_channels",
        lambda: (3, 2),
        "gat.equivariant",
        "gat.local",
        "gat.size_free",
        "gat.attention_is_distribution",
        "gat.one_coefficient_per_edge",
        "gat.is_shift_by_attention",
        "gat.is_convolution",
        "limits.depth_bounds_sight",
        heads=OptionalArgument((1, 2)),
    ),
    Component(
        reference.AggregationReadout,
        "AggregationReadout(in_channels, out_channels)(x, batch), for a row a graph",
        ("readout.aggregation_invariant", "readout.aggregation_size_free"),
        inputs=(_X, _BATCH),
        arguments=lambda: (3, 2),
        rows=2,
        options={"aggr": _AGGR},
    ),
    Component(
        reference.readout,
        'readout(x, batch, aggr), where aggr is "sum", "mean" or "max"',
        (
            "multiset.max_injective",
            "multiset.mean_injective",
            "multiset.raw_sum_injective",
            "multiset.encoded_sum_injective",
            "multiset.mean_sees_distribution",
            "multiset.max_sees_support",
            "gin.sum_readout_injective",
        ),
        inputs=(_X, _BATCH, "sum"),
    ),
    Component(
        reference.wl_test,
        "wl_test(g, h), on two gnncheck.Graph, for True if it ties them",
        ("wl.sound", "wl.complete", "wl.identifies_trees", "wl.sees_spectrum"),
        inputs=(Graph.from_edges(2, [(0, 1)]), Graph(2)),
    ),
    _layer(
        reference.GINLayer,
        "mlp",
        lambda: (nn.Sequential(nn.Linear(3, 8)),),
        "gin.equivariant",
        "gin.bounded_by_wl",
        "gin.reaches_wl",
        "gin.any_weights_reach_wl",
        "gin.mean_reaches_wl",
        "gin.max_reaches_wl",
        "gin.zero_epsilon_injective",
        "gin.rational_epsilon_suffices",
        "gin.matches_pyg",
        "limits.depth_bounds_sight",
        eps=OptionalArgument((0.0, 0.5), stored=True),
        train_eps=OptionalArgument((False, True), any_name=False),
        aggr=_AGGR,
    ),
    _network(reference.GIN, "gin.equivariant", "gin.bounded_by_wl"),
    _network(reference.PNA, "pna.bounded_by_wl"),
    _network(reference.IGN, "ign.bounded_by_wl"),
    _network(reference.PPGN, "ppgn.bounded_by_fwl2", "ppgn.bounded_by_wl"),
    _network(reference.RingGNN, "ring.bounded_by_fwl2", "ring.bounded_by_wl"),
    _network(reference.SparseWLGNN, "sparse_wl.bounded_by_local_wl2", "sparse_wl.bounded_by_wl"),
    _network(reference.LRGA, "lrga.bounded_by_wl"),
)
COMPONENTS = {component.name: component for component in _ALL}


def find_component(name: str) -> Component:
    """The component with this name."""
    if name not in COMPONENTS:
        raise InputError(
            f"{name!r} is not a component that you can replace.{did_you_mean(name, COMPONENTS)} "
            f"They are: {', '.join(COMPONENTS)}"
        )
    return COMPONENTS[name]


def substitutes_for(components: Mapping[str, Callable[..., Any]]) -> dict[object, Substitute]:
    """The user's components, each tried once, keyed by what it replaces."""
    found = (Substitute(find_component(name), theirs) for name, theirs in components.items())
    return {substitute.component.reference: substitute for substitute in found}
