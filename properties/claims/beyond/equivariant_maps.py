"""Whether some linear maps are all the equivariant ones."""

from collections.abc import Sequence
from itertools import permutations
from math import factorial

import torch
from hypothesis import strategies as st
from torch import Tensor

from gnncheck.properties.claims.claim import Inputs
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph


def node_counts(fewest: int, most: int) -> Inputs:
    """A graph with no edges, of which only the size is used."""
    sized = [Graph(n) for n in range(fewest, most + 1)]
    return Inputs(lambda: sized, st.sampled_from(sized), effort=0.15)


def spans_invariant_tensors(trial: Trial, tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors, each n × … × n, span those that renumbering every axis leaves alone.

    A linear map is equivariant exactly when its matrix, with an axis for each index, is such a one.
    """
    n, order = len(tensors[0]), tensors[0].ndim
    stack = renumbered = torch.stack(list(tensors))
    new = trial.index(trial.permutation(n))
    for axis in range(1, order + 1):
        renumbered = renumbered.index_select(axis, new)
    # By Burnside's lemma, the dimension is the mean number of entries that a renumbering fixes.
    fixed = (sum(v == w for v, w in enumerate(p)) ** order for p in permutations(range(n)))
    dimension = sum(fixed) // factorial(n)
    rank = int(torch.linalg.matrix_rank(stack.flatten(1), rtol=1e-9))
    trial.note("For n = {} they have rank {}, in a space of dimension {}.", n, rank, dimension)
    return trial.same(stack, renumbered) and rank == dimension
