"""Self-contained HTML pages. Every value is escaped, so users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gnncheck.pages.drawing import draw_graph
from gnncheck.pages.space import draw_curve, draw_structure

_environment = Environment(
    loader=PackageLoader("gnncheck.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(
    draw_graph=draw_graph, draw_structure=draw_structure, draw_curve=draw_curve
)


def render(template: str, /, **values: Any) -> str:
    """Fill one of the files in ``templates``."""
    return _environment.get_template(template).render(**values)
