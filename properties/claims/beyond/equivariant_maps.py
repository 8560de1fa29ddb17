"""Checks that some linear maps are all the equivariant ones, for the claims that list such a basis.

A map is *equivariant* if renumbering the nodes of its input only renumbers those of its output.
"""

from collections.abc import Sequence
from itertools import permutations
from math import factorial

import torch
from hypothesis import strategies as st
from torch import Tensor

from gnncheck.properties.claims.claim import Inputs
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import OF_CLAIMS
from gnncheck.reference.graphs.graph import Graph


def node_counts(fewest: int, most: int) -> Inputs:
    """A graph with no edges, of which only the size is used."""
    sized = [Graph(n) for n in range(fewest, most + 1)]
    # There are few sizes to draw, so only this share of the usual number of random cases is tried.
    return Inputs(sweep=lambda: sized, strategy=st.sampled_from(sized), effort=0.15)


def spans_invariant_tensors(trial: Trial, tensors: Sequence[Tensor], name: str = "maps") -> bool:
    """Whether these tensors, each n × … × n, span the space of all invariant tensors.

    A tensor is *invariant* if renumbering all its axes alike leaves it unchanged. A linear map is
    equivariant exactly when its matrix, with one axis for each node index, is invariant.
    """
    stack = torch.stack(list(tensors))  # [tensors, n, …, n]
    n = stack.shape[1]
    axes = stack.ndim - 1

    new = trial.index(trial.permutation(n))
    renumbered = stack
    for axis in range(1, axes + 1):
        renumbered = renumbered.index_select(axis, new)

    rank = int(torch.linalg.matrix_rank(stack.flatten(1), rtol=OF_CLAIMS.rounding))
    dimension = _invariant_dimension(n, axes)
    trial.note(
        "For n = {} the {} have rank {}, in a space of dimension {}.", n, name, rank, dimension
    )
    return trial.same(stack, renumbered) and rank == dimension


def _invariant_dimension(n: int, axes: int) -> int:
    """The dimension of the space of invariant tensors with this many axes of size n.

    By Burnside's lemma, it is the mean number of entries that a renumbering leaves in place.
    """
    fixed_entries = 0
    for order in permutations(range(n)):
        fixed_nodes = sum(order[node] == node for node in range(n))
        fixed_entries += fixed_nodes**axes
    return fixed_entries // factorial(n)
