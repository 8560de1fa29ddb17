"""Keeps what students wrote from being read as anything but text."""


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that none can steer a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
