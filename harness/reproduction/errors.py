"""Why a failure has no reproduction."""


class NoReproduction(Exception):
    """No script can be written, or the one that was does not fail as it should."""


class ScriptPassed(NoReproduction):
    """The script raised nothing."""
