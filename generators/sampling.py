"""Drawing from a Hypothesis strategy outside a test, so that the seed alone decides the values."""

from collections.abc import Iterator
from random import Random
from typing import TypeVar

from hypothesis import given, settings
from hypothesis.strategies import SearchStrategy

Item = TypeVar("Item")
#: As many random bytes as Hypothesis lets one example use.
_BYTES_A_CASE = 8192
#: A strategy's filter may refuse most draws.
_DRAWS_A_CASE = 10


def sample(strategy: SearchStrategy[Item], count: int, random: Random) -> Iterator[Item]:
    """Up to ``count`` cases, each drawn from random bytes through Hypothesis's door for fuzzers.

    Its own search mixes in constants from whatever source files are imported, so one seed would
    give other cases on a worker.
    """
    drawn: list[Item] = []

    @settings(database=None)
    @given(strategy)
    def collect(case: Item) -> None:
        drawn.append(case)

    draw = collect.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
    for _ in range(count * _DRAWS_A_CASE):
        if draw(random.randbytes(_BYTES_A_CASE)) is not None:
            yield drawn[-1]
        if len(drawn) == count:
            return
