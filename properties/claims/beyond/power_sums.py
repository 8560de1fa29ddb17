"""Pairs of multisets of one size, and their *power sums* Σx, Σx², Σx³ and so on.

The claims about sets and about PNA use them to ask how many numbers it takes to fix a multiset.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations, combinations_with_replacement

from hypothesis import strategies as st
from torch import Tensor

from gnncheck.properties.claims.case import ClaimCase, Multiset
from gnncheck.properties.claims.claim import Inputs
from gnncheck.properties.claims.tables import show_compared
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.lectures.aggregation_readout import readout


def multiset_pairs(most_items: int, sharing: Callable[[Multiset], Hashable]) -> Inputs:
    """Pairs of multisets of one size: first a list of small ones, the *sweep*, then random ones.

    The small multisets hold the numbers 0 to 4. Two are paired only if the function ``sharing``,
    such as ``sum``, gives both the same value.
    """

    def sweep() -> Iterator[tuple[Multiset, Multiset]]:
        for size in range(1, most_items + 1):
            alike = defaultdict(list)
            for items in combinations_with_replacement(range(5), size):
                alike[sharing(items)].append(items)
            for members in alike.values():
                yield from combinations(members, 2)

    # Items are drawn two at a time, one for each multiset, so that the sizes are equal.
    rows = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=2, max_size=8)
    return Inputs(sweep=sweep, strategy=rows.map(lambda pairs: tuple(zip(*pairs, strict=True))))


def as_batch(case: ClaimCase, trial: Trial) -> tuple[Tensor, Tensor]:
    """The items of two different multisets of one size as a column, and their batch vector."""
    first, second = case.multisets
    trial.assume(len(first) == len(second) and sorted(first) != sorted(second))
    items = trial.tensor(first + second).unsqueeze(1)  # [2n, 1]
    batch = trial.index([0] * len(first) + [1] * len(second))  # [2n]
    return items, batch


def power_sums(case: ClaimCase, trial: Trial, order: int) -> list[list[int]]:
    """Σ xᵏ for k = 1 to ``order``, for each multiset. Integers this small are exact in float64."""
    items, batch = as_batch(case, trial)
    powers = items.expand(-1, order).cumprod(dim=1)  # [2n, order]: x, x², x³, …
    sums = readout(powers, batch, "sum").long()  # [2, order]
    trial.note("The power sums are {} and {}.", *sums)
    show_compared(
        trial, "the sum of xᵏ for each k", {"A": sums[0], "B": sums[1]}, range(1, order + 1)
    )
    return list(sums.tolist())
