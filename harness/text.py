"""Makes text from strangers, such as students' names, safe for a terminal or a spreadsheet."""

#: Invisible, harmless, and part of Persian words and of emoji.
_JOINERS = "\u200c\u200d"


def printable(text: str) -> str:
    """One line, with control characters spelled out, so that none can steer a terminal."""
    return "".join(map(_shown, text))


def _shown(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    if character.isspace():
        return " "
    return ascii(character).strip("'")  # Such as \x1b.


def spreadsheet_text(text: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    looks_like_a_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if looks_like_a_formula else text
