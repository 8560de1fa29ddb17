"""Draws atoms in space, and a curve with a jump, as inline SVG for the HTML pages."""

from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
from markupsafe import Markup

from gnncheck.pages.drawing import draw_node
from gnncheck.pages.svg import svg
from gnncheck.properties.engine.findings import Curve
from gnncheck.reference.graphs.graph import Array
from gnncheck.structure import Structure

#: In pixels: the longer side of a structure's drawing, and the space around it.
_SIZE, _MARGIN = 220, 18
_MAX_DRAWN_ATOMS = 300
#: Turns (x, y, z) into (rightwards, downwards, towards the reader), so that all three axes show.
_VIEW = np.array([[0.906, 0.145, 0.397], [0.0, -0.94, 0.342], [-0.423, 0.31, 0.852]])
#: The corners of a unit cube, as [8, 3].
_CORNERS = np.array(list(product((0, 1), repeat=3)))
#: In pixels: the size of a curve's drawing, and where its axes end.
_WIDTH, _HEIGHT = 320, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 312, 8, 148
#: In pixels: how far the numbers stand beside the y axis, and below the x axis.
_BESIDE, _BELOW = 4, 14
_GREY, _BLUE, _PALE_BLUE, _RED = "#888", "#1565c0", "#7aa5d2", "#c62828"


def draw_structure(structure: Structure, marked: Collection[int] = ()) -> Markup:
    """Nodes are numbered, and coloured by element. The cell is dashed where it does not repeat."""
    positions = np.array(structure.positions)  # [atoms, 3]
    count = len(positions)
    if count > _MAX_DRAWN_ATOMS:
        return Markup("<p>{} points, too many to draw.</p>").format(count)
    cell = np.array(structure.cell)  # [3, 3], or zeros if there is none.
    has_cell = cell.any()

    # The atoms and the cell's corners are turned and scaled together.
    in_space = np.concatenate([positions, _CORNERS @ cell]) if has_cell else positions
    turned = in_space @ _VIEW
    on_page = turned[:, :2] - turned[:, :2].min(axis=0)
    on_page = _MARGIN + on_page * _SIZE / (on_page.max() or 1)
    atoms, corners = on_page[:count], on_page[count:]

    shapes = [_polyline("edge", atoms[[u, v]], _GREY) for u, v in structure.bonds]
    shapes += _cell_edges(corners, structure.pbc)
    furthest_first = np.argsort(turned[:count, 2]).tolist()
    for node in furthest_first:
        element = structure.numbers[node] or None  # A point that is no atom has the number 0.
        shapes.append(draw_node(atoms[node], node, element, node in marked))

    summary = f"{count} points in {'a cell' if has_cell else 'space'}"
    width, height = on_page.max(axis=0) + _MARGIN
    return svg("structure", summary, width, height, shapes)


def _cell_edges(corners: Array, is_periodic: Sequence[bool]) -> list[Markup]:
    """``corners`` is where each of _CORNERS lies on the page. It is empty if there is no cell."""
    edges = []
    for first, second in product(range(len(corners)), repeat=2):
        step = _CORNERS[second] - _CORNERS[first]
        is_along_one_axis = sorted(step) == [0, 0, 1]
        if is_along_one_axis:
            is_dashed = not is_periodic[step.argmax()]
            edges.append(_polyline("cell", corners[[first, second]], _PALE_BLUE, is_dashed))
    return edges


def draw_curve(curve: Curve) -> Markup:
    """Draw a curve in two pieces, with its jump at ``curve.marked`` as a dashed red line."""
    points = np.array(curve.points)  # [points, 2]
    low, high = points.min(axis=0), points.max(axis=0)
    shares = (points - low) / np.where(high > low, high - low, 1)  # From 0 to 1 on each axis.
    origin = np.array([_LEFT, _BOTTOM])
    on_page = origin + shares * [_RIGHT - _LEFT, _TOP - _BOTTOM]

    count_before = int((points[:, 0] <= curve.marked).sum())
    jump = on_page[count_before - 1 : count_before + 1]
    shapes = [
        _polyline("axes", np.array([(_LEFT, _TOP), origin, (_RIGHT, _BOTTOM)]), _GREY),
        _polyline("curve", on_page[:count_before], _BLUE),
        _polyline("curve", on_page[count_before:], _BLUE),
        _polyline("jump", jump, _RED, is_dashed=True),
        _label(high[1], (_LEFT - _BESIDE, _TOP + _BESIDE), anchor="end"),
        _label(low[1], (_LEFT - _BESIDE, _BOTTOM), anchor="end"),
        _label(low[0], (_LEFT, _BOTTOM + _BELOW), anchor="start"),
        _label(high[0], (_RIGHT, _BOTTOM + _BELOW), anchor="end"),
    ]
    dot = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>')
    shapes += [dot.format(x, y, _RED) for x, y in jump]
    return svg("curve", f"{curve.y} against {curve.x}", _WIDTH, _HEIGHT, shapes)


def _polyline(name: str, points: Array, colour: str, is_dashed: bool = False) -> Markup:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dashes = 4 if is_dashed else "none"
    return Markup(
        '<polyline class="{}" points="{}" fill="none" stroke="{}" stroke-width="1.5"'
        ' stroke-dasharray="{}"/>'
    ).format(name, path, colour, dashes)


def _label(value: float, place: tuple[int, int], anchor: str) -> Markup:
    return Markup(
        '<text x="{:.0f}" y="{:.0f}" font-size="11" text-anchor="{}" fill="#666">{:.4g}</text>'
    ).format(*place, anchor, value)
