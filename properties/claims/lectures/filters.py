"""Claims about graph filters and the GNN layers made of them."""

import torch
from torch import Tensor

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds
from gnncheck.properties.claims.inputs import any_directed_graph, any_graph, two_sizes
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    commutes_with_relabelling,
    runs_on_each,
    sees_only,
)
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.lectures.filters import GNNLayer, GraphFilter
from gnncheck.reference.lectures.fourier import fourier_basis, fourier_transform
from gnncheck.reference.ops.shift import SHIFTS, shift_operator


@holds(
    "filter.equivariant", "Relabelling commutes with a stack of GNN layers.", any_directed_graph()
)
def equivariant(case: ClaimCase, trial: Trial) -> bool:
    # asinh never saturates, so a late layer cannot hide what an early one did.
    layers = [trial.module(GNNLayer(WIDTH, WIDTH, 3, shift, torch.asinh)) for shift in SHIFTS]

    def stack(x: Tensor, edge_index: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x, edge_index)
        return x

    return commutes_with_relabelling(trial, stack, case.graph)


@holds(
    "filter.local",
    "With K taps, features further than K - 1 hops away have no effect.",
    any_directed_graph(),
)
def local(case: ClaimCase, trial: Trial) -> bool:
    taps = trial.choice([1, 2, 3])
    layer = trial.module(GraphFilter(WIDTH, OUT, taps, trial.choice(SHIFTS)))
    return sees_only(trial, layer, case.graph, hops=taps - 1)


@holds("filter.size_free", "One set of weights runs on any number of nodes.", two_sizes())
def size_free(case: ClaimCase, trial: Trial) -> bool:
    layer = trial.module(GNNLayer(WIDTH, OUT, 3, trial.choice(SHIFTS)))
    return runs_on_each(trial, layer, case.graphs)


@holds(
    "filter.spectral_response",
    "A filter multiplies each frequency by its response there: Vᵀy = h(Λ) Vᵀx.",
    any_graph(),
)
def spectral_response(case: ClaimCase, trial: Trial) -> bool:
    n, edges, kind = case.graph.num_nodes, trial.edges(case.graph), trial.choice(SHIFTS)
    layer, x = trial.module(GraphFilter(WIDTH, OUT, 4, kind)), trial.normal(n, WIDTH)
    eigenvalues, basis = fourier_basis(shift_operator(edges, n, kind, dtype=x.dtype))
    response = torch.einsum("ik,kab->iab", torch.vander(eigenvalues, 4, True), layer.weight)
    expected = torch.einsum("ia,iab->ib", fourier_transform(basis, x), response)
    return trial.same(fourier_transform(basis, layer(x, edges)), expected)
