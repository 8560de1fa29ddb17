"""Claims about Laplacian eigenvectors as positional encodings."""

from itertools import combinations

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from gnncheck.generators.families import small_graphs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.outcome import Figure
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

_CONNECTED = Inputs(
    lambda: small_graphs(5),
    graphs(min_nodes=4, connected=True) | graphs(min_nodes=4, connected=True, regular=True),
)


def _eigenvalues(trial: Trial, graph: Graph) -> tuple[Array, list[int]]:
    """Of a connected graph's I - Â, by NumPy alone, and each k that cuts through no eigenspace."""
    trial.assume(graph.num_nodes > 1 and nx.is_connected(graph.to_networkx()))
    scale = graph.degrees() ** -0.5
    values = np.linalg.eigvalsh(np.eye(len(scale)) - scale[:, None] * graph.adjacency() * scale)
    gaps = np.diff(values, append=np.inf)
    # Eigenvalues that nearly meet leave their vectors at the mercy of rounding.
    trial.assume(((gaps < REPEATED_EIGENVALUE) | (gaps > SEPARATE_EIGENVALUES)).all())
    return values, [k for k in range(1, len(values)) if gaps[k] > SEPARATE_EIGENVALUES]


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
    values, _ = _eigenvalues(trial, graph)
    new = trial.permutation(n)
    before = _encoding(trial, graph, n - 1)
    after = _encoding(trial, graph.relabel(new), n - 1)[trial.index(new)]
    trial.note("The eigenvalues are {}. Where one repeats, any basis of its space will do.", values)
    return trial.same(before, torch.where((before * after).sum(0) < 0, -after, after))


@refuted(
    "laplacian_pe.identifies_nodes",
    "In a connected graph, k = 2 eigenvectors give every node an encoding of its own.",
    _CONNECTED,
)
def identifies_nodes(case: ClaimCase, trial: Trial) -> bool:
    """Two nodes with the same neighbours differ in just one eigenvector, which need not be among
    the first k.
    """
    _, whole = _eigenvalues(trial, case.graph)
    trial.assume(2 in whole)  # Then a shared encoding is not the solver's choice.
    rows = _encoding(trial, case.graph, 2)
    for u, v in combinations(range(len(rows)), 2):
        if torch.dist(rows[u], rows[v]) < OF_CLAIMS.rounding:
            trial.show(Figure(case.graph, marked=[u, v]))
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
    k, new = trial.choice(_eigenvalues(trial, case.graph)[1]), trial.permutation(n)

    def projectors(graph: Graph) -> Tensor:
        vectors = _encoding(trial, graph, k)
        each = eigenspace_projectors(trial.edges(graph), n, k, dtype=torch.float64)
        return torch.cat([each, (vectors @ vectors.T).unsqueeze(0)])

    trial.note("Here k = {}.", k)
    back = trial.index(new)
    after = projectors(case.graph.relabel(new))[:, back][:, :, back]
    return trial.same(projectors(case.graph), after)
