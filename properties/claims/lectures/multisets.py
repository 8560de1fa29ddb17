"""Claims about what sum, mean and max keep of a multiset, which is a set that may repeat items.

Two different multisets *collide* if an aggregator gives both one output. It is *injective* if no
two do. The *support* of a multiset is the set of its distinct items.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement

import numpy as np
from hypothesis import strategies as st

from gnncheck.generators.collisions import colliding_multisets
from gnncheck.generators.strategies import multisets
from gnncheck.properties.claims.case import ClaimCase, Multiset
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.tables import show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import OF_CLAIMS
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.lectures.aggregation_readout import readout


def _small_pairs() -> Iterator[tuple[Multiset, Multiset]]:
    """All pairs of different multisets of up to three of the numbers 1, 2 and 3."""
    small: list[Multiset] = []
    for size in (1, 2, 3):
        small += combinations_with_replacement((1, 2, 3), size)
    for place, second in enumerate(small):
        for first in small[:place]:
            yield first, second


def _pairs(*sharing: str) -> Inputs:
    """The small pairs, then random ones, many of which agree in one property from ``sharing``."""
    any_multiset = multisets(st.integers(1, 9))
    independent = st.tuples(any_multiset, any_multiset)
    drawn = st.one_of(*map(colliding_multisets, sharing), independent)
    return Inputs(sweep=_small_pairs, strategy=drawn.map(lambda pair: tuple(map(tuple, pair))))


def _collide(case: ClaimCase, trial: Trial, aggr: str, *, one_hot: bool = False) -> bool:
    """Whether the aggregator gives two different multisets one output."""
    first, second = case.multisets
    items = np.array(first + second)
    trial.assume(items.min() > 0 and sorted(first) != sorted(second))

    codes = items[:, None]  # [items, 1]
    if one_hot:
        codes = codes == np.unique(items)  # [items, distinct items]
    batch = trial.index([0] * len(first) + [1] * len(second))
    one, other = trial.component(readout)(trial.tensor(codes), batch, aggr).squeeze(1)
    trial.note("The {} gives {} and {}.", aggr, one, other)
    if one_hot:
        show_compared(
            trial, f"the {aggr} of one-hot codes", {"A": one, "B": other}, np.unique(items)
        )
    else:
        show_compared(trial, f"the {aggr}", {"A": one, "B": other})
    return OF_CLAIMS.agree(to_array(one), to_array(other))


@refuted("multiset.max_injective", "The max tells different multisets apart.", _pairs("max"))
def max_injective(case: ClaimCase, trial: Trial) -> bool:
    """The max keeps one item, and forgets all that are smaller."""
    collide = _collide(case, trial, "max")
    # Keep only pairs that the mean and the sum tell apart, so a counterexample is the max's own.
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
    if _collide(case, trial, "sum", one_hot=True):
        return False
    first, second = case.multisets
    trial.prefer_as_example(sum(first) == sum(second))
    trial.note("The raw sums are {} and {}.", sum(first), sum(second))
    base = Fraction(max(len(first), len(second)) + 1)
    return sum(base**-item for item in first) != sum(base**-item for item in second)


def _proportions(items: Multiset) -> dict[int, Fraction]:
    return {item: Fraction(count, len(items)) for item, count in Counter(items).items()}


@holds(
    "multiset.mean_sees_distribution",
    "On one-hot codes, two means agree exactly when the proportions do.",
    _pairs("proportions", "support", "mean"),
)
def mean_sees_distribution(case: ClaimCase, trial: Trial) -> bool:
    """The mean of one-hot codes is each item's count over the size, which is its share."""
    first, second = case.multisets
    same_proportions = _proportions(first) == _proportions(second)
    trial.prefer_as_example(same_proportions and len(set(first)) > 1)
    return _collide(case, trial, "mean", one_hot=True) == same_proportions


@holds(
    "multiset.max_sees_support",
    "On one-hot codes, two maxima agree exactly when the underlying sets do.",
    _pairs("support", "max"),
)
def max_sees_support(case: ClaimCase, trial: Trial) -> bool:
    """The max of one-hot codes has a 1 for each item that occurs, however often."""
    first, second = case.multisets
    same_sets = set(first) == set(second)
    trial.prefer_as_example(same_sets)
    return _collide(case, trial, "max", one_hot=True) == same_sets
