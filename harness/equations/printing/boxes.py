"""Mathematical notation as nested boxes, which can be written as text, LaTeX or MathML.

A *box* is one piece of a formula's layout, with smaller boxes inside it. x_i is a ``SCRIPTS`` box
around the letters x and i, for example.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple


class BoxType(Enum):
    """What a box is. The first seven hold only text."""

    LETTER = auto()
    NAME = auto()  # Upright, as of a function.
    NUMBER = auto()
    COUNTER = auto()  # The 1 of W1.
    SIGN = auto()
    SPACED_SIGN = auto()
    WORDS = auto()
    REFERENCE = auto()  # Stands for a symbol that is yet to be chosen. Its part is a subscript.
    ROW = auto()
    SCRIPTS = auto()  # The base, the subscript and the superscript.
    LIMITS = auto()  # Such as Σ, and what it runs over.
    FRACTION = auto()
    ROOT = auto()
    FENCED = auto()  # Its text is the two brackets.
    GROUPED = auto()  # In brackets only where it is written on one line.
    MARKED = auto()  # Highlighted, where two equations differ.


class Box(NamedTuple):
    """A piece of notation.

    A *reference* is a box that holds the place of a symbol, since symbols such as W1 and W2 can be
    chosen only once all lines are known. Its ``referent`` is what the symbol stands for, such as a
    weight.
    """

    box_type: BoxType
    text: str = ""
    parts: tuple["Box", ...] = ()
    referent: Hashable = None

    @property
    def hint(self) -> str:
        """What sort of symbol a reference asks for, such as "W" for a matrix or "b" for a bias."""
        return self.text

    @property
    def subscript(self) -> "Box":
        """The subscript that a reference's symbol is to get, such as i."""
        return self.parts[0]


EMPTY = Box(BoxType.ROW)
#: The hint of a reference to a number, which may differ between layers. The referent is the number.
COEFFICIENT = "c"
#: The hint of a reference to an input, or to a result that has a line of its own.
VALUE = "value"
SPACE = Box(BoxType.WORDS, " ")


def letter(text: str) -> Box:
    return Box(BoxType.LETTER, text)


def name(text: str) -> Box:
    return Box(BoxType.NAME, text)


def sign(text: str) -> Box:
    return Box(BoxType.SIGN, text)


def spaced(text: str) -> Box:
    return Box(BoxType.SPACED_SIGN, text)


def words(text: str) -> Box:
    return Box(BoxType.WORDS, text)


def numeral(value: float) -> Box:
    text = f"{value:.4g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    if float(value).is_integer() and abs(value) < 1e6:
        text = str(int(value))
    text = text.replace("inf", "∞").replace("nan", "NaN")
    return Box(BoxType.NUMBER, "−" + text[1:] if text.startswith("-") else text)


def counter(number: int) -> Box:
    return Box(BoxType.COUNTER, str(number))


def row(*parts: Box) -> Box:
    return parts[0] if len(parts) == 1 else Box(BoxType.ROW, parts=parts)


def joined(between: Box, parts: Iterable[Box]) -> Box:
    return row(*[each for part in parts for each in (between, part)][1:])


def scripts(base: Box, below: Box = EMPTY, above: Box = EMPTY) -> Box:
    return base if below == above == EMPTY else Box(BoxType.SCRIPTS, parts=(base, below, above))


def fenced(inside: Box, brackets: str = "()") -> Box:
    return Box(BoxType.FENCED, brackets, (inside,))


def called(function: Box, *arguments: Box) -> Box:
    return row(function, fenced(joined(row(sign(","), SPACE), arguments)))


def reference(hint: str, referent: Hashable, subscript: Box = EMPTY) -> Box:
    return Box(BoxType.REFERENCE, hint, (subscript,), referent)


def references(box: Box) -> Iterator[Box]:
    if box.box_type is BoxType.REFERENCE:
        yield box
    for part in box.parts:
        yield from references(part)


def with_references(box: Box, change: Callable[[Box], Box]) -> Box:
    """Replace each reference by ``change(reference)``, in the order of :func:`references`."""
    if box.box_type is BoxType.REFERENCE:
        return change(box)
    return box._replace(parts=tuple(with_references(part, change) for part in box.parts))


def pattern_of(box: Box) -> Box:
    """The box without its referents. W1 x and W2 h have the same pattern."""
    return with_references(box, lambda each: each._replace(referent=None))


def with_numerals(box: Box) -> Box:
    """Replace each reference whose referent is a number by that number."""
    return with_references(
        box, lambda each: numeral(each.referent) if isinstance(each.referent, float) else each
    )
