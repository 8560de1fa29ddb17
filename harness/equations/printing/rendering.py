"""Writes a formula as plain text, as LaTeX, or as MathML, which browsers typeset by themselves.

A ``Box`` is a piece of typeset notation, such as a letter or a fraction, with smaller boxes as its
``parts``.
"""

from html import escape

from gnncheck.equations.printing.boxes import EMPTY, Box, BoxType

#: The superscripts that plain text has a character for.
_RAISED = {"2": "²", "3": "³", "⊤": "ᵀ"}
_LATEX_SIGNS = {
    **{"α": r"\alpha", "β": r"\beta", "γ": r"\gamma", "δ": r"\delta", "ε": r"\varepsilon"},
    **{"θ": r"\theta", "λ": r"\lambda", "τ": r"\tau", "Â": r"\hat{A}", "Σ": r"\sum", "Π": r"\prod"},
    **{"−": "-", "∞": r"\infty", "∈": r"\in", "∉": r"\notin", "∪": r"\cup", "∖": r"\setminus"},
    **{"⊙": r"\odot", "‖": r"\Vert", "⟨": r"\langle", "⟩": r"\rangle", "⊤": r"\top", "…": r"\dots"},
    **{"≠": r"\ne", "≤": r"\le", "≥": r"\ge", "∧": r"\land", "∨": r"\lor", "¬": r"\lnot"},
    **{"{": r"\{", "}": r"\}", "_": r"\_", "·": r"\cdot", "⊗": r"\otimes"},
}


def as_text(box: Box) -> str:
    parts = [as_text(part) for part in box.parts]
    match box.box_type:
        case BoxType.SPACED_SIGN:
            return f" {box.text} "
        case BoxType.ROW:
            return "".join(parts)
        case BoxType.SCRIPTS:
            return _text_with_scripts(box, *parts)
        case BoxType.LIMITS:
            return f"{parts[0]}_{_braced(parts[1])}"
        case BoxType.FRACTION:
            return f"{parts[0]} / {parts[1]}"
        case BoxType.ROOT:
            return f"√{parts[0]}"
        case BoxType.FENCED:
            return f"{box.text[0]}{parts[0]}{box.text[1]}"
        case BoxType.GROUPED:
            return f"({parts[0]})"
        case BoxType.MARKED:
            inside = parts[0].strip()
            return parts[0].replace(inside, f"«{inside}»")
    return box.text


def _text_with_scripts(box: Box, base: str, below: str, above: str) -> str:
    subscript = box.parts[1]
    # Plain text puts a symbol's number beside its letter: h with the subscript "1,i" is h1_i.
    if BoxType.COUNTER in [each.box_type for each in (subscript, *subscript.parts)]:
        number, _, below = below.partition(",")
        base += number
    if below:
        base += f"_{_braced(below)}"
    if above:
        is_enclosed = above.startswith("(") and above.endswith(")")
        base += _RAISED.get(above) or f"^{above if is_enclosed else _braced(above)}"
    return base


def _braced(text: str) -> str:
    return text if text.replace(".", "").isalnum() else f"{{{text}}}"


def as_latex(box: Box) -> str:
    parts = [as_latex(part) for part in box.parts]
    match box.box_type:
        case BoxType.NAME:
            return rf"\mathrm{{{_latex_signs(box.text)}}}"
        case BoxType.NUMBER:
            digits, _, exponent = box.text.partition("e")
            digits = _latex_signs(digits)
            return (
                rf"{digits} \cdot 10^{{{exponent}}}".removeprefix(r"1 \cdot ")
                if exponent
                else digits
            )
        case BoxType.WORDS:
            return r"\," if box.text == " " else rf"\text{{{box.text}}}"
        case BoxType.SPACED_SIGN:
            return (
                r" \mathbin{\Vert} " if box.text == "‖" else f" {_latex_signs(box.text).strip()} "
            )
        case BoxType.ROW | BoxType.GROUPED:
            return "".join(parts)
        case BoxType.SCRIPTS:
            base, below, above = parts
            base = f"{{{base}}}" if box.parts[0].box_type is BoxType.SCRIPTS else base
            return base + (f"_{{{below}}}" if below else "") + (f"^{{{above}}}" if above else "")
        case BoxType.LIMITS:
            is_word = box.parts[0].box_type is BoxType.NAME
            operator = rf"\operatorname*{{{box.parts[0].text}}}" if is_word else parts[0].strip()
            return rf"{operator}_{{{parts[1]}}}".replace(r"\Vert_", r"\mathop{\big\Vert}_")
        case BoxType.FRACTION:
            return rf"\frac{{{parts[0]}}}{{{parts[1]}}}"
        case BoxType.ROOT:
            return rf"\sqrt{{{parts[0]}}}"
        case BoxType.FENCED:
            left, right = map(_latex_signs, box.text)
            return (
                rf"\left{left}{parts[0]}\right{right}" if _is_tall(box) else left + parts[0] + right
            )
        case BoxType.MARKED:
            return rf"\boxed{{{parts[0]}}}"
    return _latex_signs(box.text)


def _latex_signs(text: str) -> str:
    return "".join(f"{_LATEX_SIGNS[each]} " if each in _LATEX_SIGNS else each for each in text)


def _is_tall(box: Box) -> bool:
    return box.box_type in (BoxType.FRACTION, BoxType.LIMITS) or any(map(_is_tall, box.parts))


def as_mathml(box: Box) -> str:
    """The box as exactly one MathML element, so that it can be one argument of another."""
    parts = [as_mathml(part) for part in box.parts]
    text = escape(box.text)
    match box.box_type:
        case BoxType.LETTER:
            return f"<mi>{text}</mi>"
        case BoxType.NAME:
            return f'<mi mathvariant="normal">{text}</mi>'
        case BoxType.NUMBER | BoxType.COUNTER:
            return f"<mn>{text}</mn>"
        case BoxType.SIGN:
            big = text.replace("Σ", "∑").replace("Π", "∏")
            return f'<mo lspace="0" rspace="0" stretchy="false">{big}</mo>'
        case BoxType.SPACED_SIGN:
            return f'<mo lspace="0.25em" rspace="0.25em" stretchy="false">{text}</mo>'
        case BoxType.WORDS if box.text == " ":
            return '<mspace width="0.17em"></mspace>'
        case BoxType.WORDS:
            return f"<mtext>{text.replace(' ', '&#160;')}</mtext>"
        case BoxType.SCRIPTS if box.parts[2] == EMPTY:
            return f"<msub>{parts[0]}{parts[1]}</msub>"
        case BoxType.SCRIPTS if box.parts[1] == EMPTY:
            return f"<msup>{parts[0]}{parts[2]}</msup>"
        case BoxType.FENCED:
            stretchy = str(_is_tall(box)).lower()
            left, right = (
                f'<mo lspace="0" rspace="0" stretchy="{stretchy}">{each}</mo>' for each in box.text
            )
            return f"<mrow>{left}{parts[0]}{right}</mrow>"
        case BoxType.MARKED:
            return (
                f'<mrow class="differs" style="background: #ffe08a; color: #000">{parts[0]}</mrow>'
            )
    tag = _MATHML_TAGS.get(box.box_type, "mrow")
    return f"<{tag}>{''.join(parts)}</{tag}>"


_MATHML_TAGS = {
    BoxType.SCRIPTS: "msubsup",
    BoxType.LIMITS: "munder",
    BoxType.FRACTION: "mfrac",
    BoxType.ROOT: "msqrt",
}
