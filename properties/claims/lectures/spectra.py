"""Claims about what a graph's spectrum tells of it, and how a filter can read that spectrum.

The *spectrum* is the eigenvalues λ of the Laplacian L = D - A. With its eigenvectors V, the Fourier
transform of a signal x is x̂ = Vᵀx. The *moments* are the traces tr(Lᵏ).
"""

from collections.abc import Iterator, Sequence
from itertools import chain, permutations, product

import numpy as np
from torch import Tensor

from gnncheck.generators.pairs import cospectral_pairs, wl_tied_pairs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Chart, Figure, Series
from gnncheck.properties.claims.figures import show_renumbered
from gnncheck.properties.claims.inputs import Pair, any_graph, atlas_pairs, same_size_pairs
from gnncheck.properties.claims.lectures.isomorphism import (
    eigenvalues,
    isomorphic,
    show_degrees,
    show_spectra,
    spectrum_key,
)
from gnncheck.properties.claims.tables import beside_nodes, show_bars, show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import EQUAL_EIGENVALUES
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.degrees import degree_sequence
from gnncheck.reference.isomorphism.spectra import (
    MATRICES,
    characteristic_polynomial,
    polynomial_filter,
    spectral_moments,
    spectral_test,
)
from gnncheck.reference.lectures.filters import graph_filter
from gnncheck.reference.lectures.fourier import (
    fourier_basis,
    fourier_transform,
    inverse_fourier_transform,
)
from gnncheck.reference.ops.shift import shift_operator


def _small_pairs() -> Iterator[Pair]:
    """All pairs on up to 4 nodes, then the larger ones that are hard to tell apart."""
    return chain(
        atlas_pairs(4),
        atlas_pairs(6, sharing=degree_sequence, min_nodes=5),
        atlas_pairs(6, sharing=spectrum_key, min_nodes=5),
    )


_ONE_SIZE = Inputs(
    sweep=_small_pairs,
    strategy=same_size_pairs() | wl_tied_pairs(max_nodes=9) | cospectral_pairs(max_nodes=9),
)


def _laplacian(trial: Trial, graph: Graph) -> Tensor:
    weights = trial.tensor(np.ones(graph.num_edges))
    return shift_operator(trial.edges(graph), graph.num_nodes, "laplacian", edge_weight=weights)


def _flat_input(trial: Trial, graph: Graph) -> tuple[Tensor, Tensor]:
    """The eigenvectors, and the x of shape ``[n, 1]`` whose transform x̂ is all ones."""
    _, basis = fourier_basis(_laplacian(trial, graph))
    return basis, inverse_fourier_transform(basis, basis.new_ones(graph.num_nodes, 1))


def _one_size(case: ClaimCase, trial: Trial) -> Pair:
    """The case's two graphs, on the premise that they have equally many nodes."""
    g, h = case.graphs
    trial.assume(g.num_nodes == h.num_nodes)
    if trial.explaining:
        trial.note("The eigenvalues are {} and {}.", eigenvalues(g), eigenvalues(h))
    show_spectra(trial, g, h)
    return g, h


def _has_new_eigenvalue(graph: Graph, other: Graph) -> bool:
    """Whether the first graph has an eigenvalue that the other lacks."""
    distances = abs(eigenvalues(graph)[:, None] - eigenvalues(other))  # [n, other's n]
    to_nearest = distances.min(axis=1)
    return bool(to_nearest.max() > EQUAL_EIGENVALUES)


@holds("spectrum.invariant", "Isomorphic graphs have one spectrum.", any_graph())
def invariant(case: ClaimCase, trial: Trial) -> bool:
    """Relabelling turns L into PLPᵀ, a similar matrix, and similar matrices have the same
    eigenvalues.
    """
    trial.assume(case.graph.num_nodes > 1)
    new_numbers = trial.permutation(case.graph.num_nodes)
    relabelled = case.graph.relabel(new_numbers)
    show_renumbered(trial, case.graph, new_numbers)
    show_spectra(trial, case.graph, relabelled, names=("as given", "renumbered"))
    trial.note("The eigenvalues are {} and {}.", eigenvalues(case.graph), eigenvalues(relabelled))
    return all(spectral_test(case.graph, relabelled, matrix) for matrix in MATRICES)


@holds(
    "spectrum.filter_reads_eigenvalues",
    "For x̂ = 1 and y = Lx, the transform ŷ lists the eigenvalues.",
    any_graph(),
)
def filter_reads_eigenvalues(case: ClaimCase, trial: Trial) -> bool:
    """In the Fourier basis L multiplies entry i by λ_i, and every entry starts at 1."""
    basis, x = _flat_input(trial, case.graph)
    taps = trial.tensor([[[0]], [[1]]])  # y = 0·x + 1·Lx
    y = graph_filter(_laplacian(trial, case.graph), x, taps)
    y_hat = fourier_transform(basis, y)[:, 0]
    expected = trial.tensor(eigenvalues(case.graph))
    show_bars(trial, "the output's transform", {"ŷ": y_hat, "eigenvalues": expected})
    return trial.same(y_hat, expected)


def show_polynomial(trial: Trial, coefficients: Sequence[int], graph: Graph, other: Graph) -> None:
    """The polynomial h, with its values at both graphs' eigenvalues."""
    if not trial.explaining:
        return
    trial.figures.clear()  # Of the two ways round, the last that is tried is the one to show.
    h = np.polynomial.Polynomial(coefficients)
    own, others = eigenvalues(graph), eigenvalues(other)
    between = np.linspace(0, max(own.max(), others.max()), 100)
    series = [
        Series("h(λ)", "line", between.tolist(), h(between).tolist()),
        Series("L", "dots", own.tolist(), h(own).tolist()),
        Series("L'", "dots", others.tolist(), h(others).tolist()),
    ]
    trial.show(
        Figure(graph, "L"), Figure(other, "L'"), Chart("h at the eigenvalues of each", series, "λ")
    )


@holds(
    "spectrum.filter_separates",
    "If L has an eigenvalue that L' lacks, the characteristic polynomial h of L' has h(L') = 0 and "
    "h(L) ≠ 0. A constant input shows nothing: h(L)1 = 0 too.",
    Inputs(sweep=_small_pairs, strategy=same_size_pairs() | wl_tied_pairs(max_nodes=9)),
)
def filter_separates(case: ClaimCase, trial: Trial) -> bool:
    """h(L) has the eigenvalues h(λ), and h is 0 at just the eigenvalues of L'. A constant vector
    has eigenvalue 0, which every Laplacian shares.
    """
    both_ways = permutations(case.graphs)
    pairs = [(graph, other) for graph, other in both_ways if _has_new_eigenvalue(graph, other)]
    trial.assume(pairs)

    for graph, other in pairs:  # They have the Laplacians L and L'.
        h = characteristic_polynomial(other)
        trial.note("One graph's h has the coefficients {}.", h)
        show_polynomial(trial, h, graph, other)
        on_graph = polynomial_filter(h, graph)  # h(L), in whole numbers
        on_other = polynomial_filter(h, other)  # h(L')
        on_constant = on_graph.sum(axis=1)  # h(L)1

        separates = on_graph.any() and not on_other.any()
        if not separates or on_constant.any():
            return False
    return True


@refuted(
    "spectrum.trace_separates",
    "Graphs of one size with different spectra have different traces tr(L).",
    _ONE_SIZE,
    Erratum(
        taught="Different eigenvalues give different traces, so tr(L) tells the graphs apart.",
        corrected="The trace only counts the edges. On n nodes, spectra differ exactly when "
        "tr(Lᵏ) does for some k ≤ n. See spectrum.moments_separate.",
    ),
)
def trace_separates(case: ClaimCase, trial: Trial) -> bool:
    """tr(L) is the sum of the degrees, so twice the number of edges. Many spectra have one sum."""
    g, h = _one_size(case, trial)
    trial.assume(not spectral_test(g, h))
    _, first = spectral_moments(g, order=1)  # tr(L⁰) and tr(L¹)
    _, second = spectral_moments(h, order=1)
    show_compared(trial, "tr(L)", {"G": first, "H": second})
    trial.note("The traces are {} and {}.", first, second)
    return first != second


@holds(
    "spectrum.moments_separate",
    "On n nodes, two spectra differ exactly when tr(Lᵏ) does for some k ≤ n.",
    _ONE_SIZE,
)
def moments_separate(case: ClaimCase, trial: Trial) -> bool:
    """tr(Lᵏ) is Σ λᵏ. By Newton's identities, the first n such sums fix the characteristic
    polynomial.
    """
    g, h = _one_size(case, trial)
    largest_gap = abs(eigenvalues(g) - eigenvalues(h)).max()
    cospectral = bool(largest_gap <= EQUAL_EIGENVALUES)
    first, second = spectral_moments(g), spectral_moments(h)
    show_compared(trial, "tr(Lᵏ) for each k", {"G": first, "H": second}, range(len(first)))
    low_moments_agree = first[:3] == second[:3]
    trial.prefer_as_example(low_moments_agree)
    same_moments = first == second
    return same_moments == cospectral and spectral_test(g, h) == cospectral


def _one_flat_input_serves_both(case: ClaimCase, trial: Trial) -> bool:
    """Whether an x with x̂ = 1 on one graph gives xᵀLx = tr(L) on another too."""
    g, h = case.graphs
    # Without edges any basis is an eigenbasis, and which one comes back is the library's choice.
    trial.assume(g.num_nodes == h.num_nodes and g.num_edges and h.num_edges)
    _, column = _flat_input(trial, g)
    x = column[:, 0]
    found = x @ _laplacian(trial, h) @ x
    trace = h.num_edges  # Edges are counted in both directions, so this is the sum of the degrees.

    [values] = beside_nodes(x)
    trial.show(
        Figure(g, "x is made so that x̂ = 1 here", values=values),
        Figure(h, "the same x on another graph", values=values),
    )
    show_compared(trial, "on the second graph", {"tr(L)": trace, "xᵀLx": found})
    text = "The first graph has x̂ = 1 for x = {}. On the second, xᵀLx is {} and tr(L) is {}."
    trial.note(text, x, found, trace)
    return trial.same(found, trial.tensor(trace))


@holds(
    "spectrum.white_input_gives_moments",
    "E[xᵀLᵏx] = tr(Lᵏ) when E[xxᵀ] = I. It is exact as the mean over all ±1 vectors.",
    any_graph(max_nodes=9),
    Erratum(
        taught="A white input, one with E[x̂] = 1, gives the moments without any eigenvectors.",
        corrected="White means E[xxᵀ] = I, which is the same for every graph. An input with x̂ = 1 "
        "is made from the eigenvectors of the very graph that it is meant to probe.",
        test=_one_flat_input_serves_both,
        inputs=_ONE_SIZE,
    ),
)
def white_input_gives_moments(case: ClaimCase, trial: Trial) -> bool:
    """xᵀLᵏx = tr(Lᵏxxᵀ), and the mean of a trace is the trace of the mean."""
    graph, n = case.graph, case.graph.num_nodes
    trial.assume(graph.num_edges)
    laplacian = _laplacian(trial, graph)
    x = trial.tensor(list(product((1, -1), repeat=n))).T  # [n, 2ⁿ]: every ±1 vector

    # All numbers here are whole and below 2⁵³, so floats are exact.
    means = []
    shifted = x  # Lᵏx, from k = 0
    for _ in range(n + 1):
        total = float((x * shifted).sum())  # xᵀLᵏx, summed over all the vectors
        means.append(total / 2**n)
        shifted = laplacian @ shifted
    trial.note("The means are {}.", means)
    moments = spectral_moments(graph)
    show_compared(trial, "for each k", {"tr(Lᵏ)": moments, "mean of xᵀLᵏx": means}, range(n + 1))
    return means == moments


@refuted(
    "spectrum.complete",
    "Graphs with one Laplacian spectrum are isomorphic.",
    Inputs(sweep=lambda: atlas_pairs(7, sharing=spectrum_key), strategy=cospectral_pairs()),
)
def complete(case: ClaimCase, trial: Trial) -> bool:
    """Equal spectra make two Laplacians similar by some orthogonal matrix. An isomorphism needs
    that matrix to be a permutation.
    """
    g, h = _one_size(case, trial)
    trial.assume(spectral_test(g, h))
    trial.note("The degrees are {} and {}.", degree_sequence(g), degree_sequence(h))
    show_degrees(trial, {"G": g, "H": h})
    return isomorphic(g, h)
