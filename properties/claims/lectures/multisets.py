"""Claims about what sum, mean and max keep of a multiset."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
import torch
from hypothesis import strategies as st
from numpy.typing import ArrayLike

from gnncheck.generators.collisions import colliding_multisets
from gnncheck.generators.strategies import multisets
from gnncheck.properties.claims.case import ClaimCase, Multiset
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.lectures.aggregation_readout import readout


def _small_pairs() -> Iterator[tuple[Multiset, Multiset]]:
    """All pairs of different multisets of up to three of the numbers 1, 2 and 3."""
    small = [m for size in (1, 2, 3) for m in combinations_with_replacement((1, 2, 3), size)]
    return ((first, second) for place, second in enumerate(small) for first in small[:place])


def _pairs(*under: str) -> Inputs:
    """The small pairs, then pairs that collide in these ways among pairs drawn apart."""
    apart = st.tuples(*[multisets(st.integers(1, 9))] * 2)
    drawn = st.one_of(*map(colliding_multisets, under), apart)
    return Inputs(_small_pairs, drawn.map(lambda pair: tuple(map(tuple, pair))))


def _collide(case: ClaimCase, trial: Trial, aggr: str, *, one_hot: bool = False) -> bool:
    """Whether the aggregator gives two different multisets one answer."""
    first, second = case.multisets
    items = np.array(first + second)
    trial.assume(items.min() > 0 and sorted(first) != sorted(second))
    codes: ArrayLike = items[:, None] == np.unique(items) if one_hot else items[:, None]
    batch = trial.index([0] * len(first) + [1] * len(second))
    one, other = trial.component(readout)(trial.tensor(codes), batch, aggr).squeeze(1)
    trial.note("The {} gives {} and {}.", aggr, one, other)
    return torch.equal(one.round(decimals=12), other.round(decimals=12))


@refuted("multiset.max_injective", "The max tells different multisets apart.", _pairs("max"))
def max_injective(case: ClaimCase, trial: Trial) -> bool:
    """The max keeps one item, and forgets all that are smaller."""
    collide = _collide(case, trial, "max")
    # The telling failures are those that the other two aggregators do not share.
    trial.assume(not _collide(case, trial, "mean") and not _collide(case, trial, "sum"))
    return not collide


@refuted("multiset.mean_injective", "The mean tells different multisets apart.", _pairs("mean"))
def mean_injective(case: ClaimCase, trial: Trial) -> bool:
    """The mean divides by the size, so repeating the whole multiset changes nothing."""
    collide = _collide(case, trial, "mean")
    trial.assume(not _collide(case, trial, "sum"))
    return not collide


@refuted(
    "multiset.raw_sum_injective",
    "The sum of the raw values tells different multisets apart.",
    _pairs("sum"),
    Erratum(
        taught="The sum is injective on multisets.",
        corrected="The sum is injective after a suitable encoding of the items, such as one-hot "
        "codes. See multiset.encoded_sum_injective.",
    ),
)
def raw_sum_injective(case: ClaimCase, trial: Trial) -> bool:
    """A number can be split into parts in many ways."""
    return not _collide(case, trial, "sum")


@holds(
    "multiset.encoded_sum_injective",
    "The sum is injective after one-hot codes, and in exact arithmetic after g(c) = N⁻ᶜ for "
    "multisets of fewer than N items.",
    _pairs("sum", "proportions", "support"),
)
def encoded_sum_injective(case: ClaimCase, trial: Trial) -> bool:
    """The sum of one-hot codes counts each item, and the counts are the multiset. With N⁻ᶜ the
    counts are the digits of the sum in base N.
    """
    base = Fraction(max(map(len, case.multisets)) + 1)
    first, second = (sum(base**-item for item in items) for items in case.multisets)
    return not _collide(case, trial, "sum", one_hot=True) and first != second


@holds(
    "multiset.mean_sees_distribution",
    "On one-hot codes, two means agree exactly when the proportions do.",
    _pairs("proportions", "support", "mean"),
)
def mean_sees_distribution(case: ClaimCase, trial: Trial) -> bool:
    """The mean of one-hot codes is each item's count over the size, which is its share."""
    first, second = (
        {item: Fraction(count, len(items)) for item, count in Counter(items).items()}
        for items in case.multisets
    )
    return _collide(case, trial, "mean", one_hot=True) == (first == second)


@holds(
    "multiset.max_sees_support",
    "On one-hot codes, two maxima agree exactly when the underlying sets do.",
    _pairs("support", "max"),
)
def max_sees_support(case: ClaimCase, trial: Trial) -> bool:
    """The max of one-hot codes has a 1 for each item that occurs, however often."""
    first, second = map(set, case.multisets)
    return _collide(case, trial, "max", one_hot=True) == (first == second)
