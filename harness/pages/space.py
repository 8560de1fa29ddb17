"""Points in space, and a curve with a jump, as inline SVG."""

from collections.abc import Collection
from itertools import product

import numpy as np
from markupsafe import Markup

from gnncheck.pages.drawing import draw_node
from gnncheck.properties.engine.findings import Curve
from gnncheck.reference.graphs.graph import Array
from gnncheck.structure import Structure

_SIZE, _MARGIN = 220, 18
_MAX_DRAWN_ATOMS = 300
#: Rightwards, downwards and towards the reader. No axis points straight at the reader.
_VIEW = np.array([[0.906, 0.145, 0.397], [0.0, -0.94, 0.342], [-0.423, 0.31, 0.852]])
_CORNERS = np.array(list(product((0, 1), repeat=3)))
_WIDTH, _HEIGHT, _LEFT, _BELOW = 320, 170, 62, 22


def draw_structure(structure: Structure, marked: Collection[int] = ()) -> Markup:
    """Nodes are numbered, and coloured by element. The cell is dashed where it does not repeat."""
    positions = np.array(structure.positions)
    if len(positions) > _MAX_DRAWN_ATOMS:
        return Markup("<p>{} points, too many to draw.</p>").format(len(positions))
    cell = np.array(structure.cell)
    corners = _CORNERS @ cell if cell.any() else np.empty((0, 3))
    seen = np.concatenate([positions, corners]) @ _VIEW
    flat = seen[:, :2] - seen[:, :2].min(axis=0)
    flat = _MARGIN + flat * _SIZE / (flat.max() or 1)
    atoms, corners = flat[: len(positions)], flat[len(positions) :]
    shapes = [_line("edge", atoms[u], atoms[v]) for u, v in structure.bonds]
    for first, second in product(range(len(corners)), repeat=2):
        step = _CORNERS[second] - _CORNERS[first]
        if sorted(step) == [0, 0, 1]:
            is_open = not structure.pbc[step.argmax()]
            shapes.append(_line("cell", corners[first], corners[second], "#7aa5d2", is_open))
    for node in np.argsort(seen[: len(positions), 2]).tolist():
        shapes.append(draw_node(atoms[node], node, structure.numbers[node] or None, node in marked))
    summary = f"{len(positions)} points in {'a cell' if cell.any() else 'space'}"
    width, height = flat.max(axis=0) + _MARGIN
    return _svg("structure", summary, width, height, shapes)


def draw_curve(curve: Curve) -> Markup:
    """The curve is broken at its mark, and the gap is shown in red."""
    points = np.array(curve.points)
    low, high = points.min(axis=0), points.max(axis=0)
    shares = (points - low) / np.where(high > low, high - low, 1)
    corner = np.array([_LEFT, _HEIGHT - _BELOW])
    placed = corner + shares * [_WIDTH - _LEFT - 8, _BELOW + 8 - _HEIGHT]
    before = int((points[:, 0] <= curve.marked).sum())
    top, right = np.array([_LEFT, 8]), np.array([_WIDTH - 8, corner[1]])
    shapes = [
        _polyline("axes", np.array([top, corner, right]), "#888"),
        _polyline("curve", placed[:before], "#1565c0"),
        _polyline("curve", placed[before:], "#1565c0"),
        _polyline("jump", placed[before - 1 : before + 1], "#c62828", is_dashed=True),
        _label(high[1], top + np.array([-4, 4]), "end"),
        _label(low[1], corner + np.array([-4, 0]), "end"),
        _label(low[0], corner + np.array([0, 14]), "start"),
        _label(high[0], right + np.array([0, 14]), "end"),
    ]
    ring = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="#c62828"/>')
    shapes += [ring.format(*end) for end in placed[before - 1 : before + 1]]
    return _svg("curve", f"{curve.y} against {curve.x}", _WIDTH, _HEIGHT, shapes)


def _line(name: str, start: Array, end: Array, colour: str = "#888", dash: bool = False) -> Markup:
    return _polyline(name, np.array([start, end]), colour, dash)


def _polyline(name: str, points: Array, colour: str, is_dashed: bool = False) -> Markup:
    return Markup(
        '<polyline class="{}" points="{}" fill="none" stroke="{}" stroke-width="1.5"'
        ' stroke-dasharray="{}"/>'
    ).format(
        name, " ".join(f"{x:.1f},{y:.1f}" for x, y in points), colour, 4 if is_dashed else "none"
    )


def _label(value: float, place: Array, anchor: str) -> Markup:
    return Markup(
        '<text x="{:.0f}" y="{:.0f}" font-size="11" text-anchor="{}" fill="#666">{:.4g}</text>'
    ).format(*place, anchor, value)


def _svg(name: str, summary: str, width: float, height: float, shapes: list[Markup]) -> Markup:
    return Markup(
        '<svg class="{}" role="img" aria-label="{}" width="{:.0f}" height="{:.0f}">{}</svg>'
    ).format(name, summary, width, height, Markup().join(shapes))
