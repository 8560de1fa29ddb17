"""How many cases are drawn for a claim."""

from gnncheck.reference.errors import InputError

#: How many cases each profile draws for a claim. The sweep is the same in all of them.
PROFILES = {"quick": 20, "default": 100, "thorough": 1000}
_FEWEST_CASES = 12


def cases_in(profile: str) -> int:
    """How many cases a profile draws."""
    if profile not in PROFILES:
        raise InputError(f"unknown profile {profile!r}: use {', '.join(PROFILES)}")
    return PROFILES[profile]


def share_of(cases: int, effort: float) -> int:
    """How many of so many cases a claim with this effort gets."""
    return max(round(cases * effort), _FEWEST_CASES)
