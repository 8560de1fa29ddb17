"""Claims about Laplacian eigenvectors as positional encodings.

A node's *encoding* is its entries in the k lowest eigenvectors, after the trivial first, of the
normalised Laplacian I - Â. Where an eigenvalue repeats, its *eigenspace* has many bases. A k that
takes only some of that space's vectors *cuts through* it.

Each test says whether its claim is true of one case. ``trial.assume`` abandons a case that does not
meet a premise. ``@refuted`` marks a false statement, for which a counterexample must be found.
"""

from itertools import combinations

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from gnncheck.generators.families import small_graphs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.figures import show_renumbered
from gnncheck.properties.claims.tables import show_matrices
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import (
    OF_CLAIMS,
    REPEATED_EIGENVALUE,
    SEPARATE_EIGENVALUES,
)
from gnncheck.reference.architectures.laplacian_encodings import (
    eigenspace_projectors,
    laplacian_encoding,
)
from gnncheck.reference.graphs.graph import Array, Graph

#: The small graphs to try in turn, and then the strategy from which Hypothesis draws more.
_CONNECTED = Inputs(
    sweep=lambda: small_graphs(5),
    strategy=graphs(min_nodes=4, connected=True)
    | graphs(min_nodes=4, connected=True, regular=True),
)


def _spectrum(trial: Trial, graph: Graph) -> tuple[Array, list[int]]:
    """A connected graph's eigenvalues by NumPy alone, and each k that cuts no eigenspace."""
    n = graph.num_nodes
    trial.assume(n > 1 and nx.is_connected(graph.to_networkx()))
    scale = graph.degrees() ** -0.5
    normalised = scale[:, None] * graph.adjacency() * scale  # Â
    values = np.linalg.eigvalsh(np.eye(n) - normalised)

    # Eigenvalues that nearly meet leave their vectors at the mercy of rounding.
    to_next = np.diff(values, append=np.inf)
    repeats = to_next < REPEATED_EIGENVALUE
    stands_clear = to_next > SEPARATE_EIGENVALUES
    trial.assume((repeats | stands_clear).all())
    return values, [k for k in range(1, n) if stands_clear[k]]


def _encoding(trial: Trial, graph: Graph, k: int) -> Tensor:
    return laplacian_encoding(trial.edges(graph), graph.num_nodes, k, dtype=torch.float64)


@refuted(
    "laplacian_pe.equivariant_up_to_sign",
    "Relabelling a connected graph only permutes its encoding's rows and flips columns' signs.",
    _CONNECTED,
)
def equivariant_up_to_sign(case: ClaimCase, trial: Trial) -> bool:
    """A simple eigenvalue fixes its vector up to sign. A repeated one fixes only a space, in which
    the solver may return any basis.
    """
    graph, n = case.graph, case.graph.num_nodes
    values, _ = _spectrum(trial, graph)
    trial.note("The eigenvalues are {}. Where one repeats, any basis of its space will do.", values)

    new_numbers = trial.permutation(n)
    before = _encoding(trial, graph, n - 1)  # [n, n - 1]
    after = _encoding(trial, graph.relabel(new_numbers), n - 1)
    after = after[trial.index(new_numbers)]  # The rows are back in their first order.

    show_renumbered(trial, graph, new_numbers)
    show_matrices(trial, {"the encoding": before, "renumbered, with its rows put back": after})

    is_flipped = (before * after).sum(dim=0) < 0  # [n - 1]
    return trial.same(before, torch.where(is_flipped, -after, after))


@refuted(
    "laplacian_pe.identifies_nodes",
    "In a connected graph, k = 2 eigenvectors give every node an encoding of its own.",
    _CONNECTED,
)
def identifies_nodes(case: ClaimCase, trial: Trial) -> bool:
    """Two nodes with the same neighbours differ in just one eigenvector, which need not be among
    the first k.
    """
    _, clean_cuts = _spectrum(trial, case.graph)
    trial.assume(2 in clean_cuts)  # Then a shared encoding is not the solver's choice.
    rows = _encoding(trial, case.graph, 2)  # [n, 2]
    for u, v in combinations(range(len(rows)), 2):
        if torch.dist(rows[u], rows[v]) < OF_CLAIMS.rounding:
            trial.show(Figure(case.graph, marked=[u, v]))
            show_matrices(trial, {"each node's encoding": rows})
            trial.note("Both marked nodes get {}. Only a later eigenvector parts them.", rows[u])
            return False
    return True


@holds(
    "laplacian_pe.projectors_equivariant",
    "On a connected graph, if k cuts through no eigenspace, relabelling permutes both axes of each "
    "eigenspace's projector, and of VVᵀ for the k eigenvectors V.",
    _CONNECTED,
)
def projectors_equivariant(case: ClaimCase, trial: Trial) -> bool:
    """VVᵀ is the same for every orthonormal basis V of a space, so the solver's choice of signs and
    basis drops out.
    """
    n = case.graph.num_nodes
    _, clean_cuts = _spectrum(trial, case.graph)
    k = trial.choice(clean_cuts)
    trial.note("Here k = {}.", k)

    def projectors(graph: Graph) -> Tensor:
        vectors = _encoding(trial, graph, k)  # [n, k]
        onto_all = vectors @ vectors.T
        onto_each = eigenspace_projectors(trial.edges(graph), n, k, dtype=torch.float64)
        return torch.stack([*onto_each, onto_all])  # [eigenspaces + 1, n, n]

    new_numbers = trial.permutation(n)
    before = projectors(case.graph)
    after = projectors(case.graph.relabel(new_numbers))
    back = trial.index(new_numbers)
    after = after[:, back][:, :, back]

    has_repeated_eigenvalue = len(before) - 1 < k
    trial.prefer_as_example(has_repeated_eigenvalue)
    trial.prefer_as_example(1 < k < n - 1)
    show_renumbered(trial, case.graph, new_numbers)
    show_matrices(trial, {"VVᵀ": before[-1], "renumbered, with both axes put back": after[-1]})
    return trial.same(before, after)
