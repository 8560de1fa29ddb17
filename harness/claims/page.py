"""The claims page, which can be read from top to bottom or presented as slides."""

import tomllib
from collections import Counter
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from gnncheck.claims.refinement_examples import refinement_examples
from gnncheck.claims.typesetting import formula, with_formulas, with_subscripts
from gnncheck.pages import render
from gnncheck.pages.charts import draw_chart, draw_table
from gnncheck.pages.drawing import draw_graph, fill_of
from gnncheck.properties.claims.drawings import Chart, Drawing, Figure, Table


def claims_page(**values: Any) -> str:
    """The page as HTML. ``values`` are what the template needs to know of the report."""
    return render(
        "claims.html",
        slides=read_slides(),
        refinement_examples=refinement_examples(),
        draw=_draw,
        histogram=_histogram,
        formula=formula,
        with_formulas=with_formulas,
        with_subscripts=with_subscripts,
        **values,
    )


def read_slides() -> dict[str, dict[str, Any]]:
    """By topic and then by name, each claim's question and formulas."""
    return tomllib.loads((files(__package__) / "slides.toml").read_text(encoding="utf-8"))


def _draw(drawing: Drawing) -> Markup:
    if isinstance(drawing, Chart):
        return draw_chart(drawing)
    if isinstance(drawing, Table):
        return draw_table(drawing)
    return draw_graph(
        drawing.graph,
        colours=drawing.colours,
        labels=drawing.labels,
        marked=drawing.marked,
        values=drawing.values,
        bold=drawing.bold,
    )


def _histogram(figure: Figure) -> list[tuple[int, str, int]]:
    """Each colour in one round of colour refinement, with its fill and how many nodes have it."""
    counts = Counter(colour for colour in figure.colours or () if colour is not None)
    return [(colour, fill_of(colour), counts[colour]) for colour in sorted(counts)]
