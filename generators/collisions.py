"""A Hypothesis strategy for two different multisets that an aggregator cannot tell apart.

One multiset is drawn freely. A function for each aggregator then builds its partner, and falls back
on a fixed one if the draw happens to give the same multiset again.
"""

from collections.abc import Callable
from itertools import pairwise

from hypothesis import strategies as st

from gnncheck.generators.strategies import ImpossibleOptions, multisets

Items = list[int]


def colliding_multisets(under: str = "sum") -> st.SearchStrategy[tuple[Items, Items]]:
    """Two sorted lists of positive integers that differ, but have one value of ``under``.

    That is their ``sum``, ``mean`` or ``max``; or their ``proportions`` or ``support``, which are
    what the mean and the max see of one-hot codes.
    """
    if under not in _PARTNERS:
        raise ImpossibleOptions(f"under={under!r} must be one of {', '.join(_PARTNERS)}")

    @st.composite
    def colliding_multisets(draw: st.DrawFn) -> tuple[Items, Items]:
        first = sorted(item + 1 for item in draw(multisets(max_size=6)))
        first, second = _PARTNERS[under](draw, first)
        return sorted(first), sorted(second)

    return colliding_multisets()


def _same_sum(draw: st.DrawFn, items: Items) -> tuple[Items, Items]:
    items = [2] if items == [1] else items  # Nothing else sums to 1.
    total = sum(items)
    other = _split(draw, total, draw(st.integers(1, min(total, 6))))
    if other == items:
        other = [total] if len(items) > 1 else [1, total - 1]
    return items, other


def _same_mean(draw: st.DrawFn, items: Items) -> tuple[Items, Items]:
    times = draw(st.integers(1, 2))
    other = _split(draw, sum(items) * times, len(items) * times)
    if other == items:
        other = items * 2
    return items, other


def _same_max(draw: st.DrawFn, items: Items) -> tuple[Items, Items]:
    top = items[-1]
    other = sorted([top, *draw(st.lists(st.integers(1, top), max_size=5))])
    if other == items:
        other.append(top)
    return items, other


def _same_proportions(draw: st.DrawFn, items: Items) -> tuple[Items, Items]:
    times = draw(st.integers(1, 2))
    more_times = times + draw(st.integers(1, 2))
    return items * times, items * more_times


def _same_support(draw: st.DrawFn, items: Items) -> tuple[Items, Items]:
    other = sorted([*set(items), *draw(st.lists(st.sampled_from(items), max_size=4))])
    if other == items:
        other.append(other[0])
    return items, other


def _split(draw: st.DrawFn, total: int, parts: int) -> Items:
    """So many positive integers with this sum, rising."""
    spare = total - parts  # Each part gets 1, and random cuts share out the rest.
    cuts = draw(st.lists(st.integers(0, spare), min_size=parts - 1, max_size=parts - 1))
    return sorted(1 + high - low for low, high in pairwise([0, *sorted(cuts), spare]))


_PARTNERS: dict[str, Callable[[st.DrawFn, Items], tuple[Items, Items]]] = {
    "sum": _same_sum,
    "mean": _same_mean,
    "max": _same_max,
    "proportions": _same_proportions,
    "support": _same_support,
}
