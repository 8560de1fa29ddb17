"""Sorts a collection of graphs into classes that an exact test, such as 1-WL, cannot tell apart.

All graphs of one size start in one class. Each *look* computes a key for the graphs that are still
tied with another, and splits their classes by it. A later look costs more, and sees fewer graphs.
Throughout, ``firsts`` holds for each graph the position of the first one in its class.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.arrays import runs
from gnncheck.reference.graphs.collection import Collection, Packed, pack
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import first_equal_rows, groups_of, number_rows, numbered
from gnncheck.reference.isomorphism import spectra
from gnncheck.reference.isomorphism.colourings import RULES, Rule
from gnncheck.reference.isomorphism.partitions import wl_classes
from gnncheck.reference.isomorphism.proof import proves_ties
from gnncheck.reference.isomorphism.refinement import refine, require_rounds
from gnncheck.reference.limits import MAX_MEMORY, require_memory

#: A row for each graph, equal where the test ties them so far, and whose rows are final.
Keys: TypeAlias = tuple[Array, Array]
#: Like ``map``, given also how many graphs there are: the way to add workers or a progress bar.
Spread: TypeAlias = Callable[[Callable[[Packed], Keys], Iterable[Packed], int], Iterable[Keys]]

#: Graphs go through a test in batches that fit the processor's cache.
_BATCH_BYTES = 2**21
#: Graphs, and nodes.
_SORTED_AT_ONCE, _PROVED_AT_ONCE = 2**19, 2**13


class ExactTest(Protocol):
    def bytes_for(self, num_nodes: int) -> int:
        """The memory that one graph takes."""

    def keys(self, graphs: Collection, look: int) -> Keys:
        """For graphs of one size. Looks count from 0, and each goes deeper than the last."""


@dataclass(frozen=True)
class _ColourTest:
    rule: Rule
    rounds: int | None

    def bytes_for(self, num_nodes: int) -> int:
        return self.rule.bytes_for(num_nodes)

    def keys(self, graphs: Collection, look: int) -> Keys:
        # A graph's key is its histogram once its own partition is stable. Two graphs with one such
        # key have a stable joint partition, so this gives the verdicts of refining all together.
        depth = self.rule.telling_rounds * 16**look
        depth = depth if self.rounds is None else min(depth, self.rounds)
        histograms = np.zeros(len(graphs), np.uint64)  # Each is the sum of a graph's colour codes.
        is_final = np.zeros(len(graphs), bool)
        for done, (codes, stable) in enumerate(refine(self.rule, graphs, depth)):
            if done == depth or np.count_nonzero(stable):
                np.copyto(histograms, np.einsum("gt->g", codes), where=~is_final)
                is_final |= stable
        return histograms[:, None], is_final | (depth == self.rounds)


@dataclass(frozen=True)
class _SpectrumTest:
    matrix: str

    def bytes_for(self, num_nodes: int) -> int:
        return spectra.BYTES_EACH * num_nodes**2

    def keys(self, graphs: Collection, look: int) -> Keys:
        n = int(graphs.sizes[0])
        order = n if look else spectra.quick_order(n)
        moments = spectra.traces_of_powers(spectra.stack_matrices(graphs, self.matrix), order)
        return moments, np.full(len(graphs), order == n)


EXACT_TESTS = (*RULES, *(f"{matrix}-spectrum" for matrix in spectra.MATRICES))


def exact_test(name: str, rounds: int | None = None) -> ExactTest:
    require_rounds(rounds)
    if name not in EXACT_TESTS:
        raise InputError(f"{name!r} is not an exact test: choose from {', '.join(EXACT_TESTS)}")
    if name in RULES:
        return _ColourTest(RULES[name], rounds)
    if rounds is not None:
        raise InputError(f"{name} has no rounds: they apply to the colour tests only")
    return _SpectrumTest(name.removesuffix("-spectrum"))


def require_fit(test: str, graphs: Packed, max_memory: float) -> None:
    n = int(graphs.sizes.max(initial=0))
    require_memory(test, n, exact_test(test).bytes_for(n), max_memory)


def tie_classes(
    graphs: Iterable[Any],
    test: str = "wl",
    *,
    rounds: int | None = None,
    labels: str | bool = True,
    within: Sequence[int] | Array | None = None,
    max_memory: float = MAX_MEMORY,
    spread: Spread = lambda job, batches, count: map(job, batches),
) -> Array:
    """A number for each graph, equal exactly where ``test`` ties them.

    ``test`` is one of ``EXACT_TESTS``, and ``rounds`` and ``labels`` are as in
    ``color_refinement``; spectra ignore labels. With ``within``, a number for each graph, only
    graphs of one number are compared: ``[0, 0, 1, 1, ...]`` compares pairs.
    """
    chosen, packed = exact_test(test, rounds), pack(graphs, labels)
    require_fit(test, packed, max_memory)
    if within is not None and len(within) != len(packed):
        raise InputError(f"within has {len(within)} numbers for {len(packed)} graphs")
    # Each graph holds the position of the first in its class: in 32 bits, as there are millions.
    firsts = np.zeros(len(packed), np.int32)
    undecided = [same_size.astype(np.int32) for same_size in groups_of(packed.sizes)]
    for same_size in undecided:
        firsts[same_size] = same_size[0]
    if within is not None:
        _split(firsts, np.arange(len(packed)), number_rows(np.asarray(within))[:, None])
    # Most graphs stand alone after a quick look, so only those still tied get a deeper one.
    look = 0
    while undecided := _with_company(undecided, firsts):
        undecided = _look_at(undecided, firsts, packed, chosen, look, spread)
        look += 1
    if test == "wl":
        _prove(firsts, packed, rounds)
    return numbered(firsts)


def _has_company(firsts: Array) -> Array:
    """For each graph, whether its class holds another."""
    shared: Array = firsts != np.arange(len(firsts), dtype=firsts.dtype)
    shared[firsts[shared]] = True
    return shared


def _with_company(groups: Sequence[Array], firsts: Array) -> list[Array]:
    """Of each group, the graphs that are not alone in their class, if there are any."""
    shared = _has_company(firsts)
    kept = (group[shared[group]] for group in groups)
    return [group for group in kept if len(group)]


def _split(firsts: Array, which: Array, keys: Array) -> None:
    """Part whole classes, given as rising positions, where their rows of whole numbers differ."""
    # Sorting takes many times the keys' memory, so it is done in slices that share no key.
    slices = 1 + len(which) // _SORTED_AT_ONCE
    slice_of = (keys[:, -1] % slices).astype(np.min_scalar_type(slices))
    for number in range(slices):
        [part] = (slice_of == number).nonzero()
        members = which[part]
        old = firsts[members]
        new = first_equal_rows(keys[part])
        if (old != old[new]).any():  # Equal keys must not merge classes that were already apart.
            new = first_equal_rows(old.astype(np.int64) * len(part) + new)
        firsts[members] = members[new]


def _keys(test: ExactTest, look: int, graphs: Packed) -> Keys:
    return test.keys(Collection.of(graphs), look)


def _look_at(
    groups: Sequence[Array],
    firsts: Array,
    graphs: Packed,
    test: ExactTest,
    look: int,
    spread: Spread,
) -> list[Array]:
    """Part the classes in groups of one size by their keys. Gives those whose key is not final."""
    plans = [_batches(group, graphs, test) for group in groups]
    batches = (
        graphs.take(group[part]) for group, plan in zip(groups, plans, strict=True) for part in plan
    )
    results = iter(spread(partial(_keys, test, look), batches, sum(map(len, groups))))
    undecided = []
    for group, plan in zip(groups, plans, strict=True):
        final = np.empty(len(group), bool)
        for part in plan:
            some_keys, final[part] = next(results)
            if part.start == 0:
                keys = np.empty((len(group), some_keys.shape[1]), some_keys.dtype)
            keys[part] = some_keys
        _split(firsts, group, keys)
        undecided.append(group[~final])
    next(results, None)  # Lets a progress bar finish.
    return undecided


def _prove(firsts: Array, graphs: Packed, rounds: int | None) -> None:
    """Prove the ties that wl's codes gave, or part the false ones."""
    tied = np.flatnonzero(_has_company(firsts)).astype(np.int32)
    in_order = tied[firsts[tied].argsort(kind="stable")]
    doubted = []
    for part in runs(graphs.sizes[in_order], _PROVED_AT_ONCE):
        # Each graph is held to the one before it, which may be in the last run.
        which = in_order[max(part.start - 1, 0) : part.stop]
        if not proves_ties(Collection.of(graphs.take(which)), firsts[which], rounds):
            doubted.append(firsts[which])
    if doubted:
        again = tied[np.isin(firsts[tied], np.concatenate(doubted))]
        exact = wl_classes(list(Collection.of(graphs.take(again))), rounds)
        _split(firsts, again, np.array(exact)[:, None])


def _batches(same_size: Array, graphs: Packed, test: ExactTest) -> list[slice]:
    num_nodes = int(graphs.sizes[same_size[0]])
    step = 1 + _BATCH_BYTES // (1 + test.bytes_for(num_nodes))
    return [slice(start, start + step) for start in range(0, len(same_size), step)]
