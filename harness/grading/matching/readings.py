"""Makes a student's layer have just as many free numbers as the solution, where it has more.

Weights are paired number by number, so both layers need equally many. A *side* is a layer that
takes its weights as one flat vector of *entries*. Its *unknowns* are the numbers that are to be
paired. A *reading* is one choice of those. Beside taking every entry, a reading may:

- leave out entries that have no effect, such as those of a layer that is never called;
- *tie* two matrices, where the student has ``lin_l`` and ``lin_r`` and the solution one ``lin``;
- *unfold* an attention vector ``u`` into ``W a``, where the student scores ``x · u`` and the
  solution ``x W · a``.

The last two wrap the student's side in one that has the fewer weights. Biases are paired later, so
``required`` takes them out of the unknowns.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from gnncheck.compare.side import CannotRun, Run, Side, Weight, by_name, flattened
from gnncheck.compare.trail import required
from gnncheck.compare.unknowns import IDLE, Unknowns
from gnncheck.reference.graphs.graph import Array

_MOST_WAYS_TO_TIE = 24
_MOST_TIES = 4
_MOST_COMBINATIONS = 5000
_MOST_FOLDS = 4
_FEW_PROBES = 2
_MANY_PROBES = 12


def probed(side: Side, biases: Collection[str]) -> Unknowns:
    """The side's unknowns, found by calling it to see which entries have an effect.

    Few calls can show that all entries matter, but not that one is idle. So if any but a bias seems
    idle, more calls are made.
    """
    unknowns = Unknowns.of(side, _FEW_PROBES)
    every_entry = required(Unknowns.every_entry(side), biases)
    if len(required(unknowns, biases)) < len(every_entry):
        return Unknowns.of(side, _MANY_PROBES)
    return unknowns


class Readings:
    """The ways to count one side's parameters as unknowns. Its ``biases`` are never among them.

    Attributes:
        plain: each entry is an unknown.
    """

    def __init__(self, side: Side, biases: Collection[str]) -> None:
        self._side = side
        self._biases = biases
        self.plain = self._every_entry(side)

    @cached_property
    def in_use(self) -> Unknowns:
        """Without the entries that have no effect, and with those that are only added merged."""
        return self._probed(self._side)

    @cached_property
    def unfolded(self) -> list[Unknowns]:
        """With vectors that score the inputs read as a projection times an attention vector."""
        sides = islice(_unfoldings(self._side, self._biases), _MOST_FOLDS)
        return [self._every_entry(side) for side in sides]

    def with_count(self, count: int) -> Iterator[Unknowns]:
        """The readings with so many unknowns. Those that need no call of the layer come first."""
        if len(self.plain) == count:
            yield self.plain
        yield from map(self._every_entry, self._tyings(self.plain, count))
        yield from (each for each in self.unfolded if len(each) == count)
        if len(self.plain) <= count:  # Leaving out idle entries can only give fewer.
            return
        has_idle_entries = len(self.in_use) < len(self.plain)
        if not has_idle_entries:
            return
        if len(self.in_use) == count:
            yield self.in_use
        for side in self._tyings(self.in_use, count):
            if len(unknowns := self._probed(side)) == count:
                yield unknowns

    def _every_entry(self, side: Side) -> Unknowns:
        return required(Unknowns.every_entry(side), self._biases)

    def _probed(self, side: Side) -> Unknowns:
        with suppress(CannotRun):
            return required(probed(side, self._biases), self._biases)
        return self._every_entry(side)

    def _tyings(self, unknowns: Unknowns, count: int) -> Iterator[Side]:
        """The side under each set of ties that leaves ``count`` of these unknowns."""
        surplus = len(unknowns) - count
        if surplus > 0:
            for ties in islice(_ways_to_tie(unknowns, surplus), _MOST_WAYS_TO_TIE):
                yield _Tied(self._side, ties)


def parameters_of(side: Side, values: Array) -> dict[str, Array]:
    """The values of the layer's own parameters, from those of a reading of it."""
    if isinstance(side, _Rewritten):
        return parameters_of(side.inner, side.inner_values(values))
    return by_name(side.weights, values)


class _Rewritten(ABC):
    """A side whose weights are worked out from other ones."""

    def __init__(self, inner: Side, weights: Sequence[Weight]) -> None:
        self.inner = inner
        self.weights = weights
        self.epsilon = inner.epsilon

    @abstractmethod
    def inner_values(self, values: Array) -> Array:
        """The flat weights of the inner side, from this one's."""

    @abstractmethod
    def _own_gradient(self, values: Array, inner_gradient: Array) -> Array:
        """The chain rule through ``inner_values``."""

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        outputs, found = self.inner.run(self.inner_values(values), trial, gradient=gradient)
        return Run(outputs, None if found is None else self._own_gradient(values, found))


class _Tie(NamedTuple):
    """Two sets of flat entries, of which the second repeats the first."""

    original: Array
    copy: Array


class _Tied(_Rewritten):
    """A side in which each copy repeats its original, and so is no longer a weight.

    A weight that loses only some of its entries becomes a flat vector of the others.
    """

    def __init__(self, inner: Side, ties: Sequence[_Tie]) -> None:
        entries = np.arange(sum(weight.size for weight in inner.weights))
        sources = entries.copy()
        for original, copy in ties:
            sources[copy] = original
        is_kept = sources == entries
        place_among_kept = np.cumsum(is_kept) - 1
        #: For each entry of the inner side, the entry of this one that gives its value.
        self._sources = place_among_kept[sources]

        weights = []
        for name, kept in by_name(inner.weights, is_kept).items():
            if kept.any():
                weights.append(Weight(name, kept.shape if kept.all() else (int(kept.sum()),)))
        super().__init__(inner, weights)

    def inner_values(self, values: Array) -> Array:
        return np.asarray(values[self._sources])

    def _own_gradient(self, values: Array, inner_gradient: Array) -> Array:
        return np.bincount(self._sources, inner_gradient)


def _ways_to_tie(unknowns: Unknowns, surplus: int) -> Iterator[Sequence[_Tie]]:
    """Sets of ties that take away ``surplus`` unknowns."""
    ties = [tie for tie in _possible_ties(unknowns) if len(tie.copy) <= surplus]
    for number in range(1, _MOST_TIES + 1):
        for chosen in islice(combinations(ties, number), _MOST_COMBINATIONS):
            if sum(len(tie.copy) for tie in chosen) != surplus:
                continue
            copies = np.concatenate([tie.copy for tie in chosen])
            originals = np.concatenate([tie.original for tie in chosen])
            copies_overlap = len(np.unique(copies)) < len(copies)
            copies_a_copy = np.isin(originals, copies).any()
            if not copies_overlap and not copies_a_copy:
                yield chosen


def _entries_by_name(side: Side) -> dict[str, Array]:
    """For each weight, the places of its entries in the flat vector, in the weight's shape."""
    count = sum(weight.size for weight in side.weights)
    return by_name(side.weights, np.arange(count))


def _possible_ties(unknowns: Unknowns) -> Iterator[_Tie]:
    """Between two matrices of one shape, and between the halves of one."""
    matrices = []
    for entries in _entries_by_name(unknowns.side).values():
        has_an_effect = (unknowns.group[entries] != IDLE).any()
        if entries.squeeze().ndim > 1 and has_an_effect:
            matrices.append(entries.squeeze())

    for first, second in combinations(matrices, 2):
        if first.shape == second.shape:
            yield _Tie(first.ravel(), second.ravel())
        if first.shape == second.T.shape:
            yield _Tie(first.ravel(), second.T.ravel())
    for matrix in matrices:
        for axis, length in enumerate(matrix.shape):
            if length % 2 == 0:
                first, second = np.split(matrix, 2, axis)
                yield _Tie(first.ravel(), second.ravel())


class _Unfolded(_Rewritten):
    """Each row ``u`` of the ``scorers`` is ``W a``, since ``x · W a`` is ``x W · a``.

    Args:
        matrix: the flat entries of W, as ``[inputs, outputs]``.
        scorers: the names of the weights whose rows are so made. Each ``a`` takes their place.
    """

    def __init__(self, inner: Side, matrix: Array, scorers: Collection[str]) -> None:
        self._matrix, self._scorers = matrix, scorers
        inputs, outputs = matrix.shape
        weights = []
        for weight in inner.weights:
            is_scorer = weight.name in scorers
            shape = (weight.size // inputs, outputs) if is_scorer else weight.shape
            weights.append(Weight(weight.name, shape))
        super().__init__(inner, weights)

    def inner_values(self, values: Array) -> Array:
        arrays = by_name(self.weights, values)
        inner_values = np.zeros(sum(weight.size for weight in self.inner.weights))
        views = by_name(self.inner.weights, inner_values)
        for name in views.keys() - self._scorers:
            views[name][...] = arrays[name]
        for name in self._scorers:
            rows = self._as_rows(views[name])  # Writing a view writes `inner_values`.
            rows[...] = arrays[name] @ inner_values[self._matrix].T  # [rows, inputs]
        return inner_values

    def _own_gradient(self, values: Array, inner_gradient: Array) -> Array:
        arrays = by_name(self.weights, values)
        matrix = self.inner_values(values)[self._matrix]
        inner_gradient = inner_gradient.copy()
        gradients = by_name(self.inner.weights, inner_gradient)
        for name in self._scorers:
            rows = self._as_rows(gradients[name])
            inner_gradient[self._matrix] += rows.T @ arrays[name]  # For W: [inputs, outputs]
            gradients[name] = rows @ matrix  # For each a: [rows, outputs]
        return flattened(self.weights, gradients)

    def _as_rows(self, scorer: Array) -> Array:
        """A view, as ``[rows, inputs]``."""
        inputs = len(self._matrix)
        if scorer.shape == (inputs, 2):
            return scorer.T
        return scorer.reshape(-1, inputs)


def _unfoldings(side: Side, biases: Collection[str]) -> Iterator[Side]:
    """Each way to take one weight for the projection W, and all others for scoring vectors.

    Those must hold one vector of the input width for each end of an edge. Biases are left aside.
    """
    numbered = _entries_by_name(side)
    entries = {name: each.squeeze() for name, each in numbered.items() if name not in biases}
    for name, is_transposed in product(entries, (False, True)):
        matrix = entries[name].T if is_transposed else entries[name]
        scorers = [other for other in entries if other != name]
        sizes = [entries[other].size for other in scorers]
        if matrix.ndim != 2:
            continue
        inputs = len(matrix)
        both_ends_in_one, one_for_each_end = [2 * inputs], [inputs, inputs]
        if sizes in (both_ends_in_one, one_for_each_end):
            yield _Unfolded(side, matrix, scorers)
