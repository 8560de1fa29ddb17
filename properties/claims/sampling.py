"""Drawing a claim's cases from its Hypothesis strategy, so that the seed alone decides them."""

from collections.abc import Iterator
from random import Random

from hypothesis import given, settings
from hypothesis.strategies import SearchStrategy

from gnncheck.properties.claims.case import CaseLike
from gnncheck.reference.errors import InputError

#: How many cases each profile draws for a claim. The sweep is the same in all of them.
PROFILES = {"quick": 20, "default": 100, "thorough": 1000}
_FEWEST_CASES = 12
#: As many random bytes as Hypothesis lets one example use.
_BYTES_A_CASE = 8192
#: A strategy's filter may refuse most draws.
_DRAWS_A_CASE = 10


def cases_in(profile: str) -> int:
    """How many cases a profile draws."""
    if profile not in PROFILES:
        raise InputError(f"unknown profile {profile!r}: use {', '.join(PROFILES)}")
    return PROFILES[profile]


def share_of(cases: int, effort: float) -> int:
    """How many of so many cases a claim with this effort gets."""
    return max(round(cases * effort), _FEWEST_CASES)


def sample(strategy: SearchStrategy[CaseLike], count: int, random: Random) -> Iterator[CaseLike]:
    """Up to ``count`` cases, each drawn from random bytes through Hypothesis's door for fuzzers.

    Its own search mixes in constants from whatever source files are imported, so one seed would
    give other cases on a worker.
    """
    drawn: list[CaseLike] = []

    @settings(database=None)
    @given(strategy)
    def collect(case: CaseLike) -> None:
        drawn.append(case)

    draw = collect.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
    for _ in range(count * _DRAWS_A_CASE):
        if draw(random.randbytes(_BYTES_A_CASE)) is not None:
            yield drawn[-1]
        if len(drawn) == count:
            return
