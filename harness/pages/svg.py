"""The frame and the lettering that the pages' drawings share."""

from collections.abc import Iterable

from markupsafe import Markup

#: A letter's width as a share of the font's size, in the widest of the usual fonts.
_LETTER_WIDTH = 0.6


def svg(kind: str, summary: str, width: float, height: float, shapes: Iterable[Markup]) -> Markup:
    """A drawing of this size in pixels. A stylesheet can enlarge it from its ``--width``."""
    return Markup(
        '<svg class="{}" role="img" aria-label="{}" width="{width}" height="{height}"'
        ' viewBox="0 0 {width} {height}" style="--width: {width}px">{}</svg>'
    ).format(kind, summary, Markup().join(shapes), width=round(width), height=round(height))


def text(
    words: str, x: float, y: float, size: int = 10, colour: str = "#111", anchor: str = "middle"
) -> Markup:
    """One line, whose middle is at the height ``y``."""
    return Markup(
        '<text x="{:.1f}" y="{:.1f}" dy=".35em" font-size="{}" text-anchor="{}" fill="{}">{}</text>'
    ).format(x, y, size, anchor, colour, words)


def text_width(words: str, size: int = 10) -> float:
    return _LETTER_WIDTH * size * len(words)
