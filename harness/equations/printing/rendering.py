"""Writes a box as plain text, as LaTeX, or as MathML, which browsers typeset by themselves."""

from html import escape

from gnncheck.equations.printing.boxes import EMPTY, Box, Form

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
    match box.form:
        case Form.SPACED_SIGN:
            return f" {box.text} "
        case Form.ROW:
            return "".join(parts)
        case Form.SCRIPTS:
            return _text_with_scripts(box, *parts)
        case Form.LIMITS:
            return f"{parts[0]}_{_braced(parts[1])}"
        case Form.FRACTION:
            return f"{parts[0]} / {parts[1]}"
        case Form.ROOT:
            return f"√{parts[0]}"
        case Form.FENCED:
            return f"{box.text[0]}{parts[0]}{box.text[1]}"
        case Form.GROUPED:
            return f"({parts[0]})"
        case Form.MARKED:
            inside = parts[0].strip()
            return parts[0].replace(inside, f"«{inside}»")
    return box.text


def _text_with_scripts(box: Box, base: str, below: str, above: str) -> str:
    subscript = box.parts[1]
    if Form.COUNTER in [each.form for each in (subscript, *subscript.parts)]:  # As in h1_i.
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
    match box.form:
        case Form.NAME:
            return rf"\mathrm{{{_latex_signs(box.text)}}}"
        case Form.NUMBER:
            digits, _, exponent = box.text.partition("e")
            digits = _latex_signs(digits)
            return (
                rf"{digits} \cdot 10^{{{exponent}}}".removeprefix(r"1 \cdot ")
                if exponent
                else digits
            )
        case Form.WORDS:
            return r"\," if box.text == " " else rf"\text{{{box.text}}}"
        case Form.SPACED_SIGN:
            return (
                r" \mathbin{\Vert} " if box.text == "‖" else f" {_latex_signs(box.text).strip()} "
            )
        case Form.ROW | Form.GROUPED:
            return "".join(parts)
        case Form.SCRIPTS:
            base, below, above = parts
            base = f"{{{base}}}" if box.parts[0].form is Form.SCRIPTS else base
            return base + (f"_{{{below}}}" if below else "") + (f"^{{{above}}}" if above else "")
        case Form.LIMITS:
            is_word = box.parts[0].form is Form.NAME
            operator = rf"\operatorname*{{{box.parts[0].text}}}" if is_word else parts[0].strip()
            return rf"{operator}_{{{parts[1]}}}".replace(r"\Vert_", r"\mathop{\big\Vert}_")
        case Form.FRACTION:
            return rf"\frac{{{parts[0]}}}{{{parts[1]}}}"
        case Form.ROOT:
            return rf"\sqrt{{{parts[0]}}}"
        case Form.FENCED:
            left, right = map(_latex_signs, box.text)
            return (
                rf"\left{left}{parts[0]}\right{right}" if _is_tall(box) else left + parts[0] + right
            )
        case Form.MARKED:
            return rf"\boxed{{{parts[0]}}}"
    return _latex_signs(box.text)


def _latex_signs(text: str) -> str:
    return "".join(f"{_LATEX_SIGNS[each]} " if each in _LATEX_SIGNS else each for each in text)


def _is_tall(box: Box) -> bool:
    return box.form in (Form.FRACTION, Form.LIMITS) or any(map(_is_tall, box.parts))


def as_mathml(box: Box) -> str:
    """The box as exactly one MathML element, so that it can be one argument of another."""
    parts = [as_mathml(part) for part in box.parts]
    text = escape(box.text)
    match box.form:
        case Form.LETTER:
            return f"<mi>{text}</mi>"
        case Form.NAME:
            return f'<mi mathvariant="normal">{text}</mi>'
        case Form.NUMBER | Form.COUNTER:
            return f"<mn>{text}</mn>"
        case Form.SIGN:
            big = text.replace("Σ", "∑").replace("Π", "∏")
            return f'<mo lspace="0" rspace="0" stretchy="false">{big}</mo>'
        case Form.SPACED_SIGN:
            return f'<mo lspace="0.25em" rspace="0.25em" stretchy="false">{text}</mo>'
        case Form.WORDS if box.text == " ":
            return '<mspace width="0.17em"></mspace>'
        case Form.WORDS:
            return f"<mtext>{text.replace(' ', '&#160;')}</mtext>"
        case Form.SCRIPTS if box.parts[2] == EMPTY:
            return f"<msub>{parts[0]}{parts[1]}</msub>"
        case Form.SCRIPTS if box.parts[1] == EMPTY:
            return f"<msup>{parts[0]}{parts[2]}</msup>"
        case Form.FENCED:
            stretchy = str(_is_tall(box)).lower()
            left, right = (
                f'<mo lspace="0" rspace="0" stretchy="{stretchy}">{each}</mo>' for each in box.text
            )
            return f"<mrow>{left}{parts[0]}{right}</mrow>"
        case Form.MARKED:
            return (
                f'<mrow class="differs" style="background: #ffe08a; color: #000">{parts[0]}</mrow>'
            )
    tag = _MATHML_TAGS.get(box.form, "mrow")
    return f"<{tag}>{''.join(parts)}</{tag}>"


_MATHML_TAGS = {
    Form.SCRIPTS: "msubsup",
    Form.LIMITS: "munder",
    Form.FRACTION: "mfrac",
    Form.ROOT: "msqrt",
}
