"""Mathematical notation as nested boxes, which can be written as text, LaTeX or MathML."""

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
    REFERENCE = auto()  # Stands for a symbol that is yet to be chosen. Its part is the index.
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

    A *reference* is a placeholder for a symbol that is chosen later. Its ``referent`` is what it
    stands
    for, such as a weight. Its ``text`` is its *role*, such as "W" for a matrix or "b" for a bias.
    """

    box_type: BoxType
    text: str = ""
    parts: tuple["Box", ...] = ()
    referent: Hashable = None


EMPTY = Box(BoxType.ROW)
#: The role of a number that may differ from layer to layer. Its key is the number.
COEFFICIENT = "c"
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


def reference(hint: str, referent: Hashable, index: Box = EMPTY) -> Box:
    return Box(BoxType.REFERENCE, hint, (index,), referent)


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
    """What is left when it does not matter which weights and values are meant."""
    return with_references(box, lambda each: each._replace(referent=None))


def with_numerals(box: Box) -> Box:
    """Replace each reference whose key is a number by that number."""
    return with_references(
        box, lambda each: numeral(each.referent) if isinstance(each.referent, float) else each
    )
