"""Wraps a student's layer so that its parameters are computed from other weights.

A correct layer may have other parameters than the solution, and then no reordering of numbers
matches them. A wrapper here has the solution's sort of weights, and computes the student's from
them. There are two wrappers:

- ``_SharedMatrices`` gives two matrices the same values, where the solution uses one matrix twice.
- ``_FactoredAttention`` computes an attention vector ``u`` as ``W a``, where the student scores a
  node as ``x · u``, and the solution as ``(x W) · a``.

A ``Side`` runs a layer on one vector of all its weights, the *flat weights*. An *entry* is one
number of that vector. Each wrapper is itself a side, around the student's ``inner`` side.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import Run, Side, Weight, by_name, flattened, num_entries
from gnncheck.compare.unknowns import UNUSED, Unknowns
from gnncheck.reference.graphs.graph import Array

#: The most matrices that may repeat another matrix in one layer.
_MOST_REPEATS = 4
#: For each number of repeats, at most this many combinations are looked at.
_MOST_COMBINATIONS = 5000


def parameters_of(side: Side, flat_weights: Array) -> dict[str, Array]:
    """The student's own parameters by name, from the flat weights of a side, wrapped or not."""
    if isinstance(side, _Wrapper):
        return parameters_of(side.inner, side.inner_weights(flat_weights))
    return by_name(side.weights, flat_weights)


class _Wrapper(ABC):
    def __init__(self, inner: Side, weights: Sequence[Weight]) -> None:
        self.inner = inner
        self.weights = weights
        self.epsilon = inner.epsilon

    @abstractmethod
    def inner_weights(self, flat_weights: Array) -> Array:
        """The inner side's flat weights, from the wrapper's."""

    @abstractmethod
    def _own_gradient(self, flat_weights: Array, inner_gradient: Array) -> Array:
        """The gradient of the wrapper's weights, by the chain rule through ``inner_weights``."""

    def run(self, flat_weights: Array, call_number: int, *, gradient: bool) -> Run:
        run = self.inner.run(self.inner_weights(flat_weights), call_number, gradient=gradient)
        if run.gradient is None:
            return run
        return Run(run.outputs, self._own_gradient(flat_weights, run.gradient))


def _entries_by_name(side: Side) -> dict[str, Array]:
    """For each weight, the indices of its entries in the flat weights, in the weight's shape."""
    return by_name(side.weights, np.arange(num_entries(side.weights)))


# Shared matrices.


class _Repeat(NamedTuple):
    """Two vectors of indices. Entry ``copy[i]`` always has the value of entry ``original[i]``."""

    original: Array
    copy: Array


class _SharedMatrices(_Wrapper):
    """A side without the entries that are copies of other entries.

    A weight that loses only some of its entries becomes a vector of the rest.
    """

    def __init__(self, inner: Side, repeats: Sequence[_Repeat]) -> None:
        entries = np.arange(num_entries(inner.weights))
        sources = entries.copy()
        for original, copy in repeats:
            sources[copy] = original
        is_kept = sources == entries
        index_among_kept = np.cumsum(is_kept) - 1
        #: [inner entries], the entry of the wrapper from which each takes its value.
        self._sources = index_among_kept[sources]

        weights = []
        for name, kept in by_name(inner.weights, is_kept).items():
            if kept.any():
                weights.append(Weight(name, kept.shape if kept.all() else (int(kept.sum()),)))
        super().__init__(inner, weights)

    def inner_weights(self, flat_weights: Array) -> Array:
        return np.asarray(flat_weights[self._sources])

    def _own_gradient(self, flat_weights: Array, inner_gradient: Array) -> Array:
        return np.bincount(self._sources, inner_gradient)  # An original sums its copies' gradients.


def with_shared_matrices(unknowns: Unknowns, surplus: int) -> Iterator[Side]:
    """The side of ``unknowns``, wrapped in each way that makes ``surplus`` entries into copies.

    ``surplus`` is the student's number of unknowns minus the solution's. ``unknowns`` says which
    entries have an effect. A matrix with no effect is not shared.
    """
    possible = [each for each in _possible_repeats(unknowns) if len(each.copy) <= surplus]
    for count in range(1, _MOST_REPEATS + 1):
        for repeats in islice(combinations(possible, count), _MOST_COMBINATIONS):
            if sum(len(each.copy) for each in repeats) != surplus:
                continue
            copies = np.concatenate([each.copy for each in repeats])
            originals = np.concatenate([each.original for each in repeats])
            copies_overlap = len(np.unique(copies)) < len(copies)
            copies_a_copy = np.isin(originals, copies).any()
            if not copies_overlap and not copies_a_copy:
                yield _SharedMatrices(unknowns.side, repeats)


def _possible_repeats(unknowns: Unknowns) -> Iterator[_Repeat]:
    """One matrix may repeat another, transposed or not. Or a matrix's two halves may be equal."""
    matrices = []
    for entries in _entries_by_name(unknowns.side).values():
        has_an_effect = (unknowns.unknown_of_entry[entries] != UNUSED).any()
        if entries.squeeze().ndim > 1 and has_an_effect:
            matrices.append(entries.squeeze())

    for first, second in combinations(matrices, 2):
        if first.shape == second.shape:
            yield _Repeat(first.ravel(), second.ravel())
        if first.shape == second.T.shape:
            yield _Repeat(first.ravel(), second.T.ravel())
    for matrix in matrices:
        for axis, length in enumerate(matrix.shape):
            if length % 2 == 0:
                first, second = np.split(matrix, 2, axis)
                yield _Repeat(first.ravel(), second.ravel())


# Factored attention.


class _FactoredAttention(_Wrapper):
    """A side with a vector ``a`` of shape [outputs] in place of each ``u`` of shape [inputs].

    Args:
        projection: [inputs, outputs], the indices of the matrix W in the inner flat weights.
        scorers: the names of the weights that hold the vectors ``u``.
    """

    def __init__(self, inner: Side, projection: Array, scorers: Collection[str]) -> None:
        self._projection = projection
        self._scorers = scorers
        inputs, outputs = projection.shape
        weights = []
        for weight in inner.weights:
            is_scorer = weight.name in scorers
            shape = (weight.size // inputs, outputs) if is_scorer else weight.shape
            weights.append(Weight(weight.name, shape))
        super().__init__(inner, weights)

    def inner_weights(self, flat_weights: Array) -> Array:
        own = by_name(self.weights, flat_weights)
        inner_weights = np.zeros(num_entries(self.inner.weights))
        views = by_name(self.inner.weights, inner_weights)  # Writing these writes `inner_weights`.
        for name in views.keys() - self._scorers:
            views[name][...] = own[name]
        w = inner_weights[self._projection]  # [inputs, outputs]
        for name in self._scorers:
            a = own[name]  # [vectors, outputs]
            self._as_rows(views[name])[...] = a @ w.T  # [vectors, inputs]
        return inner_weights

    def _own_gradient(self, flat_weights: Array, inner_gradient: Array) -> Array:
        own = by_name(self.weights, flat_weights)
        w = self.inner_weights(flat_weights)[self._projection]  # [inputs, outputs]
        inner_gradient = inner_gradient.copy()
        gradients = by_name(self.inner.weights, inner_gradient)  # Views of `inner_gradient`.
        for name in self._scorers:
            gradient_of_u = self._as_rows(gradients[name])  # [vectors, inputs]
            # Since u = W a, the gradient of u passes to both. W's entry in `gradients` is a view,
            # and so grows by this addition. The entry for u is replaced by one for a.
            inner_gradient[self._projection] += gradient_of_u.T @ own[name]
            gradients[name] = gradient_of_u @ w  # [vectors, outputs]
        return flattened(self.weights, gradients)

    def _as_rows(self, scorer: Array) -> Array:
        """A view of the weight with one vector ``u`` in each row."""
        inputs = len(self._projection)
        if scorer.shape == (inputs, 2):  # It has one column for each end of an edge.
            return scorer.T
        return scorer.reshape(-1, inputs)


def with_factored_attention(side: Side, biases: Collection[str]) -> Iterator[Side]:
    """The side, wrapped in each way that takes one weight for W and all others for vectors ``u``.

    There must be two such vectors, one for each end of an edge. Biases are left aside.
    """
    all_entries = _entries_by_name(side)
    entries = {name: each.squeeze() for name, each in all_entries.items() if name not in biases}
    for name, is_transposed in product(entries, (False, True)):
        projection = entries[name].T if is_transposed else entries[name]
        if projection.ndim != 2:
            continue
        scorers = [other for other in entries if other != name]
        sizes = [entries[scorer].size for scorer in scorers]
        inputs = len(projection)
        both_ends_in_one, one_for_each_end = [2 * inputs], [inputs, inputs]
        if sizes in (both_ends_in_one, one_for_each_end):
            yield _FactoredAttention(side, projection, scorers)
