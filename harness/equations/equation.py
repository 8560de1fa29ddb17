"""An equation as the user gets it: as text, as LaTeX, and typeset."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from gnncheck.equations.printing.boxes import EMPTY, Box, row, spaced, words
from gnncheck.equations.printing.legend import Entry
from gnncheck.equations.printing.rendering import as_latex, as_mathml, as_text
from gnncheck.equations.printing.sheet import Formula

#: The legend's column of symbols is padded to at most this many characters.
_WIDEST_SYMBOL = 18


@dataclass(frozen=True, repr=False)
class Equation:
    """What a model computes. ``str`` gives it as text with a legend, and a notebook typesets it.

    Attributes:
        subject: the model's name.
        known_as: a well-known layer that computes the same, or None.
        unread: for each part that is shown only as a function ``UNREAD``, where reading stopped.
        notes: how it was checked, and what the notation leaves unsaid.
    """

    subject: str
    known_as: str | None
    unread: Sequence[str]
    notes: Sequence[str]
    _formulas: Sequence[Formula]
    _legend: Sequence[Entry]

    @property
    def formulas(self) -> str:
        """The lines alone, as text."""
        return "\n".join(map(_text_of, self._formulas))

    @property
    def latex(self) -> str:
        """The lines as an ``align*`` of amsmath, with the legend and notes as comments."""
        lines = " \\\\\n".join(map(_latex_of, self._formulas))
        comments = [*self._legend_lines(), *self._remarks()]
        commented = [f"% {line}" for comment in comments for line in comment.splitlines()]
        return "\n".join([r"\begin{align*}", lines, r"\end{align*}", *commented])

    def _legend_lines(self) -> list[str]:
        symbols = [as_text(entry.symbol) for entry in self._legend]
        width = min(max(map(len, symbols), default=0), _WIDEST_SYMBOL)
        pairs = zip(symbols, self._legend, strict=True)
        return [f"{symbol:<{width}}  {entry.meaning}" for symbol, entry in pairs]

    def _remarks(self) -> list[str]:
        known = [f"It computes {self.known_as}."] if self.known_as else []
        return [*known, *self.notes]

    def __str__(self) -> str:
        formulas = [f"  {line}" for line in self.formulas.splitlines()]
        legend = [f"  {line}" for line in self._legend_lines()]
        return "\n".join([self.subject, *formulas, "where", *legend, *self._remarks()])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._render("equation.html")

    def to_html(self) -> str:
        """A self-contained HTML page, with the equation typeset."""
        return self._render("describe.html")

    def _in_a_report(self) -> Markup:
        """Typeset, with the legend folded away."""
        return Markup(self._render("equation.html", is_brief=True))

    def _mathml(self) -> str:
        """The lines alone, as one ``math`` element, for a process that may send only text."""
        lines = [f"<mtr><mtd>{as_mathml(_box_of(each))}</mtd></mtr>" for each in self._formulas]
        return f'<math displaystyle="true"><mtable>{"".join(lines)}</mtable></math>'

    def _render(self, template: str, *, is_brief: bool = False) -> str:
        from gnncheck.pages import render

        return render(
            template,
            subject=self.subject,
            formulas=self._formulas,
            legend=self._legend,
            remarks=self._remarks(),
            is_brief=is_brief,
            EMPTY=EMPTY,
            math=_math,
        )


def _math(box: Box) -> Markup:
    return Markup(f'<math displaystyle="true">{as_mathml(box)}</math>')


def _box_of(formula: Formula) -> Box:
    if formula.left == EMPTY:
        return words(formula.remark)
    indent = words("    " if formula.is_repeated else "")
    remark = words(f"    ({formula.remark})" if formula.remark else "")
    return row(indent, formula.left, spaced("="), formula.right, remark)


def _text_of(formula: Formula) -> str:
    """One line as text. A formula with no left side is the heading of a loop over layers."""
    if formula.left == EMPTY:
        return formula.remark
    text = f"{as_text(formula.left)} = {as_text(formula.right)}"
    if formula.remark:
        text += f"    ({formula.remark})"
    return f"  {text}" if formula.is_repeated else text


def _latex_of(formula: Formula) -> str:
    """One line of an ``align*``, or the heading of a loop over layers."""
    # A remark such as "MLP2^(l) alike" goes inside \text, where LaTeX allows no superscript.
    remark = formula.remark.replace("…", r"\dots").replace("^(l)", "")
    if formula.left == EMPTY:
        return rf"&\text{{for }} {remark.removeprefix('for ')}"
    text = f"{as_latex(formula.left)} &= {as_latex(formula.right)}"
    return text + (rf" \quad \text{{({remark})}}" if remark else "")
