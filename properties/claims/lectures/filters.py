"""Claims about graph filters, Y = Σₖ Sᵏ X Hₖ, and the GNN layers σ(Y) that are made of them.

The *shift* S is a matrix with the graph's sparsity, such as its adjacency matrix or its Laplacian.
The weights Hₖ are the filter's *taps*.

Each test says whether its claim is true of one case. ``trial.component(cls)`` is our class ``cls``,
or the user's own in its place. ``trial.require`` leaves out a claim that cannot be asked of theirs.
"""

import numpy as np
import torch
from torch import Tensor

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds
from gnncheck.properties.claims.drawings import Chart, Series
from gnncheck.properties.claims.inputs import any_directed_graph, any_graph, two_sizes
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    commutes_with_relabelling,
    runs_on_each,
    sees_only,
)
from gnncheck.properties.claims.tables import as_floats
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.lectures.filters import GNNLayer, GraphFilter
from gnncheck.reference.lectures.fourier import fourier_basis, fourier_transform
from gnncheck.reference.ops.shift import SHIFTS, shift_operator

#: The number of taps, where a claim does not depend on it.
_TAPS = 3
#: Eigenvalues this far apart can be told apart in a chart.
_READABLE_SPACING = 0.3


@holds(
    "filter.equivariant", "Relabelling commutes with a stack of GNN layers.", any_directed_graph()
)
def equivariant(case: ClaimCase, trial: Trial) -> bool:
    """Relabelling turns S into PSPᵀ and X into PX, and (PSPᵀ)ᵏPX = PSᵏX. The taps and σ treat every
    row alike.
    """
    build = trial.component(GNNLayer)
    # The activation is asinh, which never saturates. So a late layer cannot hide an earlier fault.
    layers = [
        trial.module(build(WIDTH, WIDTH, _TAPS, shift=shift, activation=torch.asinh))
        for shift in SHIFTS
    ]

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
    """Each product with S carries a value along one edge, and the highest power is Sᴷ⁻¹."""
    taps = trial.choice([1, 2, 3])
    shift = trial.choice(SHIFTS)
    layer = trial.module(trial.component(GraphFilter)(WIDTH, OUT, taps, shift=shift))
    trial.prefer_as_example(taps == 3)
    return sees_only(trial, layer, case.graph, hops=taps - 1, setting=f"K = {taps} taps")


@holds("filter.size_free", "One set of weights runs on any number of nodes.", two_sizes())
def size_free(case: ClaimCase, trial: Trial) -> bool:
    """The taps mix features, not nodes. The graph enters only through S."""
    shift = trial.choice(SHIFTS)
    layer = trial.module(trial.component(GNNLayer)(WIDTH, OUT, _TAPS, shift=shift))
    return runs_on_each(trial, layer, case.graphs)


@holds(
    "filter.spectral_response",
    "A filter multiplies each frequency by its response there: Vᵀy = h(Λ) Vᵀx.",
    any_graph(),
)
def spectral_response(case: ClaimCase, trial: Trial) -> bool:
    """S = VΛVᵀ gives Sᵏ = VΛᵏVᵀ. In the basis V, a polynomial in S is the same polynomial in each
    eigenvalue.
    """
    n, edges = case.graph.num_nodes, trial.edges(case.graph)
    num_taps = 4
    shift = trial.choice(SHIFTS)
    layer = trial.module(trial.component(GraphFilter)(WIDTH, OUT, num_taps, shift=shift))
    x = trial.normal(n, WIDTH)

    trial.require(trial.takes(GraphFilter, "shift"), "your filter takes no choice of shift")
    shapes = [weight.shape for weight in layer.parameters()]
    has_plain_taps = shapes == [(num_taps, WIDTH, OUT)]
    trial.require(has_plain_taps, "your filter's taps are not one [K, in, out] weight")
    (taps,) = layer.parameters()

    # The response at an eigenvalue λ is h(λ) = Σₖ λᵏ Hₖ.
    eigenvalues, basis = fourier_basis(shift_operator(edges, n, shift, dtype=x.dtype))
    powers = torch.vander(eigenvalues, num_taps, increasing=True)  # [n, K]
    response = torch.einsum("ik,kab->iab", powers, taps)  # [n, in, out]

    x_hat = fourier_transform(basis, x)  # [n, in]
    y_hat = fourier_transform(basis, layer(x, edges))  # [n, out]
    dots_stand_apart = bool((eigenvalues.diff() > _READABLE_SPACING).all())
    trial.prefer_as_example(shift == "laplacian" and dots_stand_apart)
    show_response(trial, layer, case.graph, x, (eigenvalues, basis))
    return trial.same(y_hat, torch.einsum("ia,iab->ib", x_hat, response))


def show_response(
    trial: Trial, layer: GraphFilter, graph: Graph, x: Tensor, fourier: tuple[Tensor, Tensor]
) -> None:
    """The response from the first input channel to the first output, and as it is measured on x."""
    if not trial.explaining:
        return
    eigenvalues, basis = fourier
    one_channel = torch.zeros_like(x)
    one_channel[:, 0] = x[:, 0]
    x_hat = fourier_transform(basis, one_channel)[:, 0]
    y_hat = fourier_transform(basis, layer(one_channel, trial.edges(graph)))[:, 0]

    (taps,) = layer.parameters()
    response = np.polynomial.Polynomial(taps[:, 0, 0].tolist())
    frequencies = as_floats(eigenvalues)
    between = np.linspace(frequencies.min(), frequencies.max(), 60)
    curve = Series("h(λ)", "line", between.tolist(), response(between).tolist())
    measured = Series("measured ŷ / x̂", "dots", frequencies.tolist(), (y_hat / x_hat).tolist())
    trial.show(Chart(f"the response of a filter with K = {len(taps)} taps", [curve, measured], "λ"))
