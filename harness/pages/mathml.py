"""Lets MathML from an untrusted process into a page, as notation and nothing else."""

from functools import lru_cache
from xml.etree import ElementTree

from markupsafe import Markup

_MAX_CHARACTERS = 200_000
_TOKENS = {"mi", "mn", "mo", "mtext", "mspace"}
_LAYOUTS = {"math", "mrow", "mfrac", "msqrt", "msub", "msup", "msubsup", "munder"}
_TABLES = {"mtable", "mtr", "mtd"}
#: The attributes that are kept, with the values that gnncheck's own equations give them.
_ATTRIBUTES = {
    "displaystyle": {"true"},
    "mathvariant": {"normal"},
    "stretchy": {"true", "false"},
    "lspace": {"0", "0.25em"},
    "rspace": {"0", "0.25em"},
    "width": {"0.17em", "1em"},
}


@lru_cache(maxsize=64)  # Students with the same mistake mostly have the same equation.
def safe_mathml(source: str) -> Markup | None:
    """The formula, written anew from its elements. None if it holds anything but notation."""
    may_define_entities = "<!" in source
    if may_define_entities or len(source) > _MAX_CHARACTERS:
        return None
    try:
        root = ElementTree.fromstring(source)
        return _written(root) if root.tag == "math" else None
    except (ElementTree.ParseError, ValueError, RecursionError):
        return None


def _written(element: ElementTree.Element) -> Markup:
    """The element with its text escaped and unknown attributes dropped. An unknown tag raises."""
    if element.tag in _TOKENS and len(element) == 0:
        inside = Markup.escape(element.text or "")
    elif element.tag in _LAYOUTS | _TABLES:
        inside = Markup().join(_written(child) for child in element)
    else:
        raise ValueError(f"{element.tag} is no notation")
    attributes = Markup().join(
        Markup(' {}="{}"').format(name, value)
        for name, value in element.items()
        if value in _ATTRIBUTES.get(name, ())
    )
    return Markup("<{0}{1}>{2}</{0}>").format(element.tag, attributes, inside)
