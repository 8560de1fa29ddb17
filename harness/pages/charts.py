"""Draws a claim's charts and tables as inline SVG, so that they grow with its graphs on a slide."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from gnncheck.pages.svg import svg, text, text_width
from gnncheck.properties.claims.drawings import Chart, Series, Table
from gnncheck.reference.graphs.graph import Array

# All sizes and coordinates are in pixels. As usual in SVG, y counts downwards from the top.
_WIDTH, _HEIGHT = 200, 125
#: The coordinates of the four edges of the plotting area.
_LEFT, _RIGHT, _TOP, _BOTTOM = 26, 188, 20, 108
#: An axis is divided into at most this many steps.
_MOST_TICKS = 5
#: The room at each end of the x axis of a bar chart, in that axis's units.
_BAR_MARGIN = 0.5
#: The room at each end of any other x axis, as a share of its span.
_MARGIN = 0.03
#: Of the room at one x, the bars take this share.
_BAR_SHARE = 0.8
#: The font size of the axes' numbers and of the legend.
_SMALL_FONT = 9
#: The space between a mark and its text.
_GAP = 4
#: The thickness of a grid line.
_GRID_LINE = 0.7
#: The thickness of a series' line.
_SERIES_LINE = 2
#: Even the bar for 0 is this high, so that it can be seen.
_LOWEST_BAR = 1.5
#: The y coordinate of the numbers on the x axis.
_X_NUMBERS = _BOTTOM + 11
#: The y coordinate of the x axis's name.
_X_NAME = _BOTTOM + 3
#: The y coordinate of the legend.
_LEGEND = 7
#: The length of the sample of a series' style in the legend.
_SAMPLE = 8
#: The space after an entry in the legend.
_AFTER_ENTRY = 6

#: The height of a table's row.
_ROW_HEIGHT = 18
#: The space around a cell's text, on both sides together.
_PADDING = 10
#: The width and height of a cell in a table that has no text.
_SMALL_CELL = 9

#: The colours of the series, in turn. Those who confuse red and green can tell them apart.
_COLOURS = ("#1565c0", "#e66a00", "#1b1b1b")
_GREY, _PALE_GREY = "#555", "#ddd"
#: The hues of a positive and of a negative cell.
_BLUE, _RED = 212, 15
#: The least lightness of a cell in percent, if the table has text.
_DARKEST_BEHIND_TEXT = 70
#: The least lightness of a cell in percent, if the table has no text.
_DARKEST = 35


def draw_chart(chart: Chart) -> Markup:
    x = np.concatenate([series.x for series in chart.series])
    y = np.concatenate([[0], *(series.y for series in chart.series)])
    if not np.isfinite(y).all():
        return Markup("<p>Some of the numbers are not finite.</p>")
    has_bars = any(series.style == "bars" for series in chart.series)
    margin = _BAR_MARGIN if has_bars else _MARGIN * np.ptp(x)
    low = np.array([x.min() - margin, y.min()])
    span = np.array([np.ptp(x) + 2 * margin or 1, np.ptp(y) or 1])

    def on_page(points: Array) -> Array:
        shares = (points - low) / span  # From 0 to 1 on each axis.
        placed: Array = [_LEFT, _BOTTOM] + shares * [_RIGHT - _LEFT, _TOP - _BOTTOM]
        return placed

    shapes = []
    for value in _ticks(low[1], span[1]):
        _, tick_y = on_page(np.array([0, value]))
        colour = _GREY if value == 0 else _PALE_GREY
        shapes.append(_line(np.array([(_LEFT, tick_y), (_RIGHT, tick_y)]), colour, _GRID_LINE))
        shapes.append(_tick(value, _LEFT - _GAP, tick_y, anchor="end"))
    if not has_bars:
        for value in _ticks(low[0], span[0]):
            across = on_page(np.array([value, 0]))[0]
            shapes.append(_tick(value, across, _X_NUMBERS, anchor="middle"))
        shapes.append(text(chart.x_name, _WIDTH, _X_NAME, colour=_GREY, anchor="end"))

    bar_width = _BAR_SHARE * (_RIGHT - _LEFT) / span[0] / len(chart.series)
    floor = on_page(np.zeros(2))[1]
    for place, series in enumerate(chart.series):
        points = on_page(np.stack([series.x, series.y], axis=1))  # [points, 2]
        if series.style == "bars":
            offset = (place - len(chart.series) / 2) * bar_width
            shapes += [_bar(x + offset, y, floor, bar_width, _COLOURS[place]) for x, y in points]
        elif series.style == "dots":
            shapes += [_dot(x, y, _COLOURS[place]) for x, y in points]
        else:
            shapes.append(_line(points, _COLOURS[place], _SERIES_LINE))
    return svg("chart", chart.caption, _WIDTH, _HEIGHT, shapes + _legend(chart.series))


def _ticks(low: float, span: float) -> Array:
    """A few round numbers from ``low`` to ``low + span``."""
    power = 10 ** np.floor(np.log10(span / _MOST_TICKS))
    step = next(power * each for each in (1, 2, 5, 10) if span / (power * each) <= _MOST_TICKS)
    first = np.ceil(low / step)
    last = np.floor((low + span) / step + 1e-9)  # Rounding must not lose a tick at the very end.
    ticks: Array = step * np.arange(first, last + 1)
    return ticks


def _tick(value: float, x: float, y: float, anchor: str) -> Markup:
    number = f"{value + 0.0:g}".replace("-", "−")  # Adding 0.0 turns -0.0 into 0.0.
    return text(number, x, y, size=_SMALL_FONT, colour=_GREY, anchor=anchor)


def _legend(every_series: Sequence[Series]) -> list[Markup]:
    """For each series from left to right, a sample of its style and then its name."""
    shapes = []
    left: float = _SAMPLE
    for series, colour in zip(every_series, _COLOURS, strict=False):
        if series.style == "dots":
            shapes.append(_dot(left + _SAMPLE / 2, _LEGEND, colour))
        else:
            thickness = _SERIES_LINE if series.style == "line" else _SAMPLE
            ends = np.array([(left, _LEGEND), (left + _SAMPLE, _LEGEND)])
            shapes.append(_line(ends, colour, thickness))
        left += _SAMPLE + _GAP
        name = text(series.name, left, _LEGEND, size=_SMALL_FONT, colour=colour, anchor="start")
        shapes.append(name)
        left += text_width(series.name, _SMALL_FONT) + _AFTER_ENTRY
    return shapes


def _line(points: Array, colour: str, thickness: float) -> Markup:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    line = Markup('<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"/>')
    return line.format(path, colour, thickness)


def _dot(x: float, y: float, colour: str) -> Markup:
    dot = Markup('<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}" stroke="#fff"/>')
    return dot.format(x, y, colour)


def _bar(left: float, top: float, floor: float, width: float, colour: str) -> Markup:
    height = max(abs(floor - top), _LOWEST_BAR)
    return _box(left, min(top, floor), width, height, fill=colour, stroke="none")


def _box(x: float, y: float, width: float, height: float, fill: str, stroke: str) -> Markup:
    return Markup(
        '<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}" stroke="{}"'
        ' stroke-width=".6"/>'
    ).format(x, y, width, height, fill, stroke)


def draw_table(table: Table) -> Markup:
    """All columns are equally wide, so that a matrix looks like one."""
    texts = [*table.columns, *(cell for row in table.cells for cell in row)]
    width: float = _SMALL_CELL
    height: float = _SMALL_CELL
    if any(texts):
        width = max(text_width(each) for each in texts) + _PADDING
        height = _ROW_HEIGHT
    left = 1 + max((text_width(name) + _PADDING for name in table.rows), default=0)
    top = 1 + (height if table.columns else 0)

    shapes = []
    for column, name in enumerate(table.columns):
        shapes.append(text(name, left + (column + 0.5) * width, top - height / 2, colour=_GREY))
    for row, name in enumerate(table.rows):
        middle = top + (row + 0.5) * height
        shapes.append(text(name, left - _PADDING / 2, middle, colour=_GREY, anchor="end"))
    for row, cells in enumerate(table.cells):
        for column, cell in enumerate(cells):
            x, y = left + column * width, top + row * height
            shade = table.shades[row][column] if table.shades else 0
            shapes.append(_box(x, y, width, height, _fill(shade, has_text=any(texts)), "#bbb"))
            if cell:
                shapes.append(text(cell, x + width / 2, y + height / 2))

    right = left + len(table.cells[0]) * width + 1
    return svg("table", table.caption, right, top + len(table.cells) * height + 1, shapes)


def _fill(shade: float, has_text: bool) -> str:
    """A cell's colour for a shade from -1 to 1: red, through white, to blue."""
    hue = _BLUE if shade > 0 else _RED
    darkest = _DARKEST_BEHIND_TEXT if has_text else _DARKEST
    return f"hsl({hue} 85% {100 - (100 - darkest) * abs(shade):.0f}%)"
