"""The one exception that means "your input cannot be used"."""

from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line shows it with status 2."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest known name, or nothing if none is near."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {near}?" for near in get_close_matches(name, list(known), 1))


def listing(names: Collection[str], most: int = 4) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + rest
