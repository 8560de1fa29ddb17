"""What a claim's test may ask to have drawn, as plain values. The pages say how it looks.

Each claim can be presented as a slide, which first asks whether the claim is true. A ``Figure``
sets the scene. A ``Chart`` or a ``Table`` gives results, so a slide holds it back until its verdict
is shown. The caption is not held back, and should give nothing away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from gnncheck.reference.graphs.graph import Graph


@dataclass(frozen=True)
class Figure:
    """A graph to draw: its nodes filled by colour number, labelled, and ringed if marked.

    Attributes:
        values: a result to write beside each node.
        bold: edges to draw in bold.
        round: which round of a refinement it shows. A slide steps through a row of rounds.
    """

    graph: Graph
    caption: str = ""
    colours: Sequence[int | None] | None = None
    labels: Sequence[object] | None = None
    marked: Sequence[int] = ()
    values: Sequence[str] = ()
    bold: Sequence[tuple[int, int]] = ()
    round: int | None = None


@dataclass(frozen=True)
class Series:
    """Points of a chart. Bars stand at whole numbers, beside those of the other series."""

    name: str
    style: Literal["line", "dots", "bars"]
    x: Sequence[float]
    y: Sequence[float]


@dataclass(frozen=True)
class Chart:
    caption: str
    series: Sequence[Series]
    x_name: str = ""


@dataclass(frozen=True)
class Table:
    """Rows of cells, with optional names for the rows and the columns.

    Attributes:
        shades: for each cell, from -1 for red through 0 for white to 1 for blue. Or empty.
    """

    caption: str
    cells: Sequence[Sequence[str]]
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    shades: Sequence[Sequence[float]] = ()


Drawing: TypeAlias = Figure | Chart | Table
