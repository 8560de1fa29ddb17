"""Lists what a user may replace with their own code, as in ``--with GINLayer=mine.py:MyGIN``.

A *component* is one of gnncheck's reference layers, networks or functions. Each entry says how the
claims build and call it, and which claims do, so that only those are run on the user's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gnncheck import reference
from gnncheck.properties.claims.substitute import Component, OptionalArgument, Substitute
from gnncheck.reference.errors import InputError, did_you_mean
from gnncheck.reference.graphs.graph import Graph

# A user's component is first tried on this batch of two graphs: a path of 3 nodes, and an edge.
_X = torch.arange(15, dtype=torch.float64).view(5, 3).sin()
_EDGES = torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 2, 1, 4, 3]])
_BATCH = torch.tensor([0, 0, 0, 1, 1])

# Each optional argument has two sample values. A user's component is taken to support the argument
# if the two values give different modules.
_AGGR = OptionalArgument(("mean", "max"))
_SHIFT = OptionalArgument(("adjacency", "laplacian"))


def _layer(
    layer: Callable[..., Any],
    built_from: str,
    arguments: Callable[[], tuple[Any, ...]],
    claims: tuple[str, ...],
    options: Mapping[str, OptionalArgument],
) -> Component:
    """The entry for a layer, which gives one row for each node.

    Args:
        built_from: the names of the constructor's arguments, as text for the user.
        arguments: gives sample values for those arguments.
        claims: the ids of the claims that use the layer.
        options: further arguments of the constructor, which the user's layer may lack.
    """
    return Component(
        layer,
        call=f"{layer.__name__}({built_from})(x, edge_index), to get one row per node",
        claims=claims,
        inputs=(_X, _EDGES),
        arguments=arguments,
        rows=len(_X),
        options=options,
    )


def _network(network: Callable[..., Any], *claims: str) -> Component:
    """The entry for a network, which gives one row for each graph of a batch."""
    built = f"{network.__name__}(in_channels, hidden_channels, num_layers)"
    return Component(
        network,
        call=f"{built}(x, edge_index, batch), to get one row per graph",
        claims=claims,
        inputs=(_X, _EDGES, _BATCH),
        arguments=lambda: (3, 4, 2),  # in_channels, hidden_channels, num_layers
        rows=2,
    )


_ALL = (
    Component(
        reference.leaky_relu,
        call="leaky_relu(x, slope), on a tensor",
        claims=("leaky_relu.injective",),
        inputs=(_X, 0.2),
    ),
    _layer(
        reference.GraphFilter,
        built_from="in_channels, out_channels, taps",
        arguments=lambda: (3, 2, 2),
        claims=("filter.local", "filter.spectral_response", "limits.depth_bounds_sight"),
        options={"shift": _SHIFT},
    ),
    _layer(
        reference.GNNLayer,
        built_from="in_channels, out_channels, taps",
        arguments=lambda: (3, 8, 2),
        claims=("filter.equivariant", "filter.size_free"),
        options={"shift": _SHIFT},
    ),
    _layer(
        reference.GATLayer,
        built_from="in_channels, out_channels",
        arguments=lambda: (3, 2),
        claims=(
            "gat.equivariant",
            "gat.local",
            "gat.size_free",
            "gat.attention_is_distribution",
            "gat.one_coefficient_per_edge",
            "gat.is_shift_by_attention",
            "gat.is_convolution",
            "limits.depth_bounds_sight",
        ),
        options={"heads": OptionalArgument((1, 2))},
    ),
    Component(
        reference.AggregationReadout,
        call="AggregationReadout(in_channels, out_channels)(x, batch), to get one row per graph",
        claims=("readout.aggregation_invariant", "readout.aggregation_size_free"),
        inputs=(_X, _BATCH),
        arguments=lambda: (3, 2),
        rows=2,
        options={"aggr": _AGGR},
    ),
    Component(
        reference.readout,
        call='readout(x, batch, aggr), where aggr is "sum", "mean" or "max"',
        claims=(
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
        call="wl_test(g, h), on two gnncheck.Graph, to get True if it ties them",
        claims=("wl.sound", "wl.complete", "wl.identifies_trees", "wl.sees_spectrum"),
        inputs=(Graph.from_edges(2, [(0, 1)]), Graph(2)),
    ),
    _layer(
        reference.GINLayer,
        built_from="mlp",
        arguments=lambda: (nn.Sequential(nn.Linear(3, 8)),),
        claims=(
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
        ),
        options={
            # A user's layer may keep ε as a weight, with no argument to set it.
            "eps": OptionalArgument((0.0, 0.5), may_be_scalar_weight=True),
            "train_eps": OptionalArgument((False, True), may_be_renamed=False),
            "aggr": _AGGR,
        },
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
    """Wrap each of the user's components, and try it once. The key is the reference it replaces."""
    substitutes: dict[object, Substitute] = {}
    for name, theirs in components.items():
        component = find_component(name)
        substitutes[component.reference] = Substitute(component, theirs)
    return substitutes
