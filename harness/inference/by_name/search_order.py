"""Puts guesses in the order to try them, so that a likely spec is reached after few calls.

Each argument of a model has a list of *choices*, the likeliest first. A choice is what the argument
may be, such as a field of ``[N, 16]``, or None to leave the argument to its default.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

_Item = TypeVar("_Item")
#: The choices for each argument, by its name.
Choices = Mapping[str, Sequence[Any]]


def best_first(choices: Choices) -> Iterator[dict[str, Any]]:
    """Every way to take one choice for each argument, the likeliest first.

    A choice's *rank* is its place in its list, and a combination costs the sum of the ranks' square
    roots. So for two arguments, the ranks (0, 1) come before (0, 2), and those before (1, 1): one
    argument is more likely guessed badly than two. An argument whose choice is None is left out.
    """
    if not all(choices.values()):
        return
    start = (0,) * len(choices)
    waiting, seen = [(0.0, start)], {start}
    while waiting:
        _, ranks = heapq.heappop(waiting)
        chosen = {name: choices[name][rank] for name, rank in zip(choices, ranks, strict=True)}
        yield {name: part for name, part in chosen.items() if part is not None}
        # Queue each combination in which one argument moves on to its next choice.
        for place, options in enumerate(choices.values()):
            following = (*ranks[:place], ranks[place] + 1, *ranks[place + 1 :])
            if following[place] < len(options) and following not in seen:
                seen.add(following)
                heapq.heappush(waiting, (sum(rank**0.5 for rank in following), following))


def in_turn(searches: Sequence[Iterator[_Item]]) -> Iterator[_Item]:
    """One item from each search, again and again: [a, b, c] and [x] give a, x, b, c."""
    for items in zip_longest(*searches):
        yield from (item for item in items if item is not None)
