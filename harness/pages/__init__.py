"""Self-contained HTML pages. Every value is escaped, so users' text stays text.

A template that extends ``base.html`` may set ``stylesheets`` and ``scripts`` to names of files in
``static``. They are written into the page, and the browser is told to run no other script.
"""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gnncheck.pages.drawing import draw_graph
from gnncheck.pages.mathml import safe_mathml
from gnncheck.pages.space import draw_curve, draw_structure


def _static(name: str) -> Markup:
    return Markup((files(__name__) / "static" / name).read_text(encoding="utf-8"))


def _permit(script: str) -> Markup:
    """The words of a content security policy that let this one script run."""
    digest = hashlib.sha256(_static(script).encode()).digest()
    return Markup(f"'sha256-{b64encode(digest).decode()}'")


_environment = Environment(
    loader=PackageLoader("gnncheck.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(
    draw_graph=draw_graph,
    draw_structure=draw_structure,
    draw_curve=draw_curve,
    safe_mathml=safe_mathml,
    static=_static,
    permit=_permit,
)


def render(template: str, /, **values: Any) -> str:
    """Fill one of the files in ``templates``."""
    return _environment.get_template(template).render(**values)
