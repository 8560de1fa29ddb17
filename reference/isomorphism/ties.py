"""Which graphs of a collection an exact test cannot tell apart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.palette import groups_of, number_rows
from gnncheck.reference.isomorphism import spectra
from gnncheck.reference.isomorphism.colourings import RULES, Rule
from gnncheck.reference.isomorphism.refinement import refine, require_rounds
from gnncheck.reference.limits import MAX_MEMORY, require_memory

#: A row for each graph, equal where the test ties them so far, and whose rows are final.
Keys: TypeAlias = tuple[Array, Array]
#: Like ``map``, given also how many graphs there are: the way to add workers or a progress bar.
Spread: TypeAlias = Callable[
    [Callable[[Collection], Keys], Iterable[Collection], int], Iterable[Keys]
]

#: Graphs go through a test in batches that fit the processor's cache.
_BATCH_BYTES = 2**21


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
        histograms, settled = np.zeros(len(graphs), np.uint64), np.zeros(len(graphs), bool)
        for codes, stable in refine(self.rule, graphs, depth):
            np.copyto(histograms, np.einsum("gt->g", codes), where=~settled)
            settled |= stable
        return histograms[:, None], settled | (depth == self.rounds)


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


def require_fit(test: str, graphs: Collection, max_memory: float) -> None:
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
    chosen, packed = exact_test(test, rounds), Collection.of(graphs, labels)
    require_fit(test, packed, max_memory)
    classes = packed.sizes.copy()
    if within is not None:
        if len(within) != len(packed):
            raise InputError(f"within has {len(within)} numbers for {len(packed)} graphs")
        classes = number_rows(np.array([classes, within]).T)
    # Most graphs stand alone after a quick look, so only those still tied get a deeper one.
    unsettled, look = _with_company(np.arange(len(packed)), classes), 0
    while len(unsettled):
        by_size = [unsettled[places] for places in groups_of(packed.sizes[unsettled])]
        plans = [list(_batches(same, packed, chosen)) for same in by_size]
        batches = (packed.take(which) for plan in plans for which in plan)
        results = iter(list(spread(partial(chosen.keys, look=look), batches, len(unsettled))))
        settled = np.ones(len(packed), bool)
        for same, plan in zip(by_size, plans, strict=True):
            keys, final = map(np.concatenate, zip(*(next(results) for _ in plan), strict=True))
            classes[same] = classes.max() + 1 + _subdivided(classes[same], keys)
            settled[same] = final
        unsettled, look = _with_company(np.flatnonzero(~settled), classes), look + 1
    return number_rows(classes)


def _batches(same_size: Array, graphs: Collection, test: ExactTest) -> Iterator[Array]:
    step = 1 + _BATCH_BYTES // (1 + test.bytes_for(int(graphs.sizes[same_size[0]])))
    return (same_size[start : start + step] for start in range(0, len(same_size), step))


def _subdivided(classes: Array, keys: Array) -> Array:
    by_key = number_rows(keys)
    return by_key if (classes == classes[0]).all() else number_rows(classes * len(keys) + by_key)


def _with_company(which: Array, classes: Array) -> Array:
    shared: Array = which[np.bincount(classes)[classes[which]] > 1]
    return shared
