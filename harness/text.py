"""Keeps what students wrote from being read as anything but text."""

#: Invisible, harmless, and part of Persian words and of emoji.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that none can steer a terminal."""
    return "".join(map(_shown, text))


def _shown(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return " " if character.isspace() else ascii(character)[1:-1]


def spreadsheet_text(text: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
