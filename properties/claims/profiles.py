"""How hard the Hypothesis search tries."""

from hypothesis import HealthCheck, Phase, Verbosity, settings

from gnncheck.reference.errors import InputError

#: How many cases each profile draws for a claim. The sweep is the same in all of them.
EXAMPLES = {"quick": 20, "default": 100, "thorough": 1000}
_FEWEST_EXAMPLES = 12


def profile_settings(profile: str, effort: float = 1) -> settings:
    """The Hypothesis settings of a profile. They owe nothing to the profile that is loaded."""
    if profile not in EXAMPLES:
        raise InputError(f"unknown profile {profile!r}: use {', '.join(EXAMPLES)}")
    return settings(
        settings.get_profile("default"),
        max_examples=max(round(EXAMPLES[profile] * effort), _FEWEST_EXAMPLES),
        phases=[Phase.generate],
        derandomize=False,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
