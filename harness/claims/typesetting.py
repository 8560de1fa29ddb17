"""Typesets formulas as MathML, for the page that presents each claim as a slide.

A formula is written in Unicode, as it reads. ``_`` and ``^`` lower and raise what follows, braces
group, and ``{a}/{b}`` is a fraction. Two or more Latin letters are a name, so ``P X`` is a product
and ``tr`` is not. Words go in double quotes, and ``⦃`` and ``⦄`` stand for a multiset's braces.
"""

import re
from collections import deque

from markupsafe import Markup, escape

from gnncheck.equations.printing import boxes
from gnncheck.equations.printing.boxes import EMPTY, Box, BoxType
from gnncheck.equations.printing.rendering import as_mathml

_TOKEN = re.compile(
    r'"[^"]*"'  # Words.
    r"|[A-Za-z]{2,}"  # A name.
    r"|\d+(?:\.\d+)?"  # A number.
    r"|\}/\{"  # The bar of a fraction.
    r"|\S\u0302?"  # Any other sign or letter, with its hat if it has one.
)
_SPACED_SIGNS = set("=≟≠<>≤≥+−·×⇒⇔←↦‖⊙⊗∈⊆∩∶")
_FACTORS = (BoxType.LETTER, BoxType.SCRIPTS, BoxType.FRACTION)
_BRACES = {"⦃": "{{", "⦄": "}}"}
#: In prose, such as x_j or α_ij. A longer word before the underscore is a name from code.
_SUBSCRIPTED = re.compile(r"(?<![\w.])([^\W\d_])_([A-Za-z]{1,2})\b")


def formula(source: str, is_displayed: bool = True) -> Markup:
    box = _row(deque(_TOKEN.findall(source)))
    return Markup(f'<math displaystyle="{str(is_displayed).lower()}">{as_mathml(box)}</math>')


def with_formulas(sentence: str) -> Markup:
    """The sentence with whatever stands between dollar signs typeset."""
    parts = sentence.split("$")
    return Markup().join(
        formula(part, is_displayed=False) if place % 2 else part for place, part in enumerate(parts)
    )


def with_subscripts(prose: str) -> Markup:
    """Plain text as HTML, with subscripts such as that of x_j lowered.

    The same text is also printed in a terminal, so it is written with no other markup.
    """
    return Markup(_SUBSCRIPTED.sub(r"\1<sub>\2</sub>", str(escape(prose))))


def _row(tokens: deque[str]) -> Box:
    """Take tokens up to the end of the group that has begun, or of the formula."""
    parts: list[Box] = []
    while tokens and not tokens[0].startswith("}"):
        base = _atom(tokens)
        scripts = {"_": EMPTY, "^": EMPTY}
        while tokens and tokens[0] in scripts:
            position = tokens.popleft()
            scripts[position] = _atom(tokens)
        # An operator gets a space on each side where a factor stands, as in "2 tr L". It gets none
        # before a bracket, as in "tr(L)".
        is_operator = base.box_type is BoxType.NAME or base.text == "Σ"
        if is_operator and parts and parts[-1].box_type in _FACTORS:
            parts.append(boxes.SPACE)
        parts.append(boxes.scripts(base, scripts["_"], scripts["^"]))
        factor_follows = bool(tokens) and tokens[0] not in ("(", ")", ",")
        if base.text == "," or (is_operator and factor_follows):
            parts.append(boxes.SPACE)
    return boxes.row(*parts)


def _atom(tokens: deque[str]) -> Box:
    """Take one token, or a whole group or fraction."""
    token = tokens.popleft()
    if token == "{":
        group = _row(tokens)
        if tokens.popleft() == "}":  # Otherwise it is the bar, and the group a numerator.
            return group
        denominator = _row(tokens)
        tokens.popleft()  # Its closing brace.
        return Box(BoxType.FRACTION, parts=(group, denominator))
    if token.startswith('"'):
        return boxes.words(token.strip('"'))
    if token[0].isdigit():
        return Box(BoxType.NUMBER, token)
    if token.isascii() and len(token) > 1:
        return boxes.name(token)
    if token in _SPACED_SIGNS:
        return boxes.spaced(token)
    if token[0].isalpha() and token not in "ΣΠ":
        return boxes.letter(token)
    return boxes.sign(_BRACES.get(token, token))
