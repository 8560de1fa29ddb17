"""Draws the values of a graph's features.

A ``Source`` gives rows of numbers: normal ones, integers, or rows like those in the user's own
data. A ``Style`` asks it for a corner case, such as all zeros or equal rows. A ``Feature`` is one
named array of a graph, together with the source of its values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gnncheck.reference.graphs.graph import Array, Graph

Pattern = Literal["random", "tied", "two_rows", "zero", "one_hot", "coarse", "negative", "positive"]

#: Generated features up to this size count as ordinary.
_ORDINARY_SIZE = 5.0


class Style(NamedTuple):
    """The corner of feature space to draw from. Each source follows it as far as it may.

    Attributes:
        pattern: ``"tied"`` makes all rows equal, and ``"two_rows"`` leaves two different ones.
            ``"coarse"`` uses only -1, 0 and 1, so rows differ and yet tie in some columns.
        scale: a factor on all the values.
    """

    pattern: Pattern = "random"
    scale: float = 1.0


ORDINARY = Style()
CORNER_STYLES = (
    Style("tied"),
    Style("zero"),
    Style("one_hot"),
    Style("two_rows"),
    Style("coarse"),
    Style("negative"),
    Style("positive"),
    Style("negative", 10),
    Style(scale=1e-4),
    Style(scale=10),
    Style(scale=100),
    Style("tied", 30),
)


class Source(Protocol):
    """Draws, admits and simplifies the rows of one array."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""

    @property
    def continuous(self) -> bool:
        """Whether a slightly different value is as valid as the one drawn."""

    @property
    def ordinary(self) -> float:
        """The largest magnitude that a user would expect."""

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        """``count`` rows."""

    def admits(self, values: Array) -> bool:
        """Whether these values, from the user or an earlier run, are in range."""

    def simplify(self, values: Array) -> Iterator[Array]:
        """Valid values that are easier to read, the simplest first."""


@dataclass(frozen=True)
class Reals:
    """Normal values, mapped into ``bounds``.

    ``distinct`` rows, such as positions, never tie. They ignore the style, and lie ``spread``
    around ``centre``.
    """

    shape: tuple[int, ...]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    distinct: bool = False
    centre: float = 0.0
    spread: float = 1.0
    continuous = True

    @property
    def ordinary(self) -> float:
        limits = [abs(bound) for bound in self.bounds if np.isfinite(bound)]
        return max([abs(self.centre) + _ORDINARY_SIZE * self.spread, *limits])

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        values = rng.standard_normal((count, *self.shape))
        if self.distinct:
            return self._into_bounds(self.centre + self.spread * values)
        if style.pattern == "zero":
            values[:] = 0
        elif style.pattern == "one_hot":
            width = int(np.prod(self.shape))
            hot = rng.integers(width, size=(count, 1))
            values = (hot == np.arange(width)).astype(float).reshape(count, *self.shape)
        elif style.pattern == "coarse":
            values = np.sign(rounded(values))
        elif style.pattern == "positive":
            values = np.abs(values) + 0.5
        elif style.pattern == "negative":
            values = -(np.abs(values) + 0.5)
        return self._into_bounds(_with_ties(values, rng, style) * style.scale)

    def admits(self, values: Array) -> bool:
        low, high = self.bounds
        return not ((values < low) | (values > high)).any()

    def _into_bounds(self, values: Array) -> Array:
        low, high = self.bounds
        if np.isfinite(low) and np.isfinite(high):
            return np.asarray(low + (high - low) * np.abs(np.tanh(values)))
        if np.isfinite(low):
            return np.asarray(low + np.abs(values))
        if np.isfinite(high):
            return np.asarray(high - np.abs(values))
        return values

    def simplify(self, values: Array) -> Iterator[Array]:
        candidates: list[Array] = []
        if not self.distinct:
            candidates += [np.zeros_like(values), np.ones_like(values), np.sign(values)]
        candidates += _smaller_and_rounder(values, self)
        for simpler in candidates:
            has_forbidden_ties = self.distinct and len(np.unique(simpler, axis=0)) < len(simpler)
            if not has_forbidden_ties and self.admits(simpler):
                yield simpler


@dataclass(frozen=True)
class Integers:
    """Categories from ``low`` to below ``high``, which may differ from column to column."""

    shape: tuple[int, ...]
    high: int | tuple[int, ...]
    low: int = 0
    continuous = False
    ordinary = np.inf

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        values = rng.integers(self.low, self.high, (count, *self.shape))
        # One row always has the highest category, so that a range that is too wide shows at once.
        values[-1:] = np.asarray(self.high) - 1
        values = values[rng.permutation(count)]
        return _with_ties(values, rng, style)

    def admits(self, values: Array) -> bool:
        in_range = (values >= self.low) & (values < self.high)
        is_whole = values % 1 == 0
        return bool((in_range & is_whole).all())

    def simplify(self, values: Array) -> Iterator[Array]:
        yield np.full_like(values, self.low)


@dataclass(frozen=True, eq=False)
class Shown:
    """Rows from the user's own data. Drawing from them keeps each column's own range and kind.

    Attributes:
        distinct: no style may make drawn rows tie.
        exact: rows are drawn as they are. Otherwise, columns of measurements are blended.
    """

    rows: Array
    distinct: bool = False
    exact: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[1:]

    @cached_property
    def _measured(self) -> Array:
        """Which columns hold measurements, as opposed to categories or counts."""
        if self.exact or self.rows.dtype.kind != "f":
            return np.zeros(self.shape, dtype=bool)
        ordered = np.sort(self.rows, axis=0)
        num_different = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
        has_fractions = (self.rows != self.rows.round()).any(axis=0)
        return np.asarray(has_fractions & (num_different > 2))

    @cached_property
    def continuous(self) -> bool:
        return bool(self._measured.all())

    @cached_property
    def _unbounded(self) -> bool:
        """Measurements of both signs show no limit. Anything else may be a share or a weight."""
        return self.continuous and self.rows.min() < 0 and np.abs(self.rows).max() > 1

    @property
    def ordinary(self) -> float:
        return 2 * float(np.abs(self.rows.astype(float)).max(initial=0))

    def draw(self, count: int, rng: np.random.Generator, style: Style) -> Array:
        values, others = self.rows[rng.integers(len(self.rows), size=(2, count))]
        if self._measured.any():  # Blend, or a few rows would make ties the rule.
            values = self._blended(values, others, rng)
        if self._unbounded:
            if style.pattern == "positive":
                values = np.abs(values)
            elif style.pattern == "negative":
                values = -np.abs(values)
            scale = 0 if style.pattern == "zero" else min(style.scale, 100)
            values = values * scale
        return values if self.distinct else _with_ties(values, rng, style)

    def _blended(self, values: Array, others: Array, rng: np.random.Generator) -> Array:
        """Move the measured columns of each row part of the way towards another row."""
        one_for_each_row = (len(values),) + (1,) * len(self.shape)
        share = rng.uniform(0, 0.4, one_for_each_row)
        values = values + share * (others - values) * self._measured
        # A little towards the mean too, for a row that was paired with itself.
        to_mean = self.rows.mean(axis=0) - values
        return np.asarray(values + self._measured * share * 0.1 * to_mean)

    def admits(self, values: Array) -> bool:
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        outside = (values < low) | (values > high)  # A missing label, NaN, is not.
        return self._unbounded or not outside.any()

    def simplify(self, values: Array) -> Iterator[Array]:
        if self._unbounded:
            yield from _smaller_and_rounder(values, self)
        elif not self.distinct:
            yield np.broadcast_to(self.rows[0], values.shape)


class MaskRule(NamedTuple):
    """Some node has the value ``chosen``: a mean over none is NaN, through no fault of the model.

    Attributes:
        leaves_some_out: some node has a zero, since the model may read the other nodes too.
        chooses_one: just one node is chosen, as the root of a subgraph is.
    """

    chosen: int
    leaves_some_out: bool = False
    chooses_one: bool = False

    def admits(self, values: Array) -> bool:
        count = int((values == self.chosen).sum())
        if self.leaves_some_out and count == len(values):
            return False
        return count == 1 if self.chooses_one else count > 0

    def mended(self, values: Array, rng: np.random.Generator) -> Array:
        """The values with one random node chosen, and if need be no other."""
        must_clear = self.leaves_some_out or self.chooses_one
        mended = np.zeros_like(values) if must_clear else values.copy()
        mended[rng.integers(len(values))] = self.chosen
        return mended


@dataclass(frozen=True)
class Feature:
    """One named array of a graph, with the source of its values.

    Attributes:
        rows: what it has a row for, such as ``"node"``, ``"edge"``, ``"pair"`` or ``"graph"``.
        mirrored: both directions of an undirected edge, or of a pair, get the same values.
        diagonal: for an array of pairs, the source for a node paired with itself.
        mask: for an array that chooses nodes, the rule that it keeps.
    """

    rows: str
    name: str
    source: Source
    mirrored: bool = True
    diagonal: Source | None = None
    mask: MaskRule | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def of(self, graph: Graph) -> Array:
        """Its values in this graph."""
        return graph.arrays(self.rows)[self.name]

    def put(self, graph: Graph, values: Array) -> Graph:
        """The graph with these values for it."""
        return graph.with_arrays(self.rows, {self.name: values})

    def admits(self, graph: Graph) -> bool:
        return self.mask is None or self.mask.admits(self.of(graph))

    def draw(self, graph: Graph, rng: np.random.Generator, style: Style = ORDINARY) -> Graph:
        """The graph with new random values for it."""
        if self.rows == "pair":
            return self.put(graph, self._draw_pairs(graph.num_nodes, rng, style))
        count = graph.size(self.rows)
        values = self.source.draw(count, rng, style)
        if self.mask is not None and count and not self.mask.admits(values):
            values = self.mask.mended(values, rng)
        if self.rows == "graph":
            values = values[0]
        elif self.rows == "edge" and self.mirrored and not graph.directed:
            # An edge and its reverse both take the row of whichever comes first.
            values = values[np.minimum(np.arange(count), graph.reverse_edges())]
        return self.put(graph, values)

    def _draw_pairs(self, n: int, rng: np.random.Generator, style: Style) -> Array:
        """``[n, n, *shape]``."""
        drawn = self.source.draw(n * n, rng, style)
        row_of_pair = np.arange(n * n).reshape(n, n)
        if self.mirrored:
            row_of_pair = np.minimum(row_of_pair, row_of_pair.T)
        values = drawn[row_of_pair]
        if self.diagonal is not None:
            values[np.diag_indices(n)] = self.diagonal.draw(n, rng, style)
        return values


def _with_ties(values: Array, rng: np.random.Generator, style: Style) -> Array:
    """If the style asks for ties, fill all the rows with copies of the first one or two."""
    if style.pattern not in ("tied", "two_rows") or len(values) == 0:
        return values
    kept = 1 if style.pattern == "tied" else min(2, len(values))
    return values[rng.integers(kept, size=len(values))]


def _smaller_and_rounder(values: Array, source: Source) -> Iterator[Array]:
    """The values scaled down, if they are unusually large, and then rounded ever less."""
    largest = np.abs(values).max(initial=0)
    if largest > source.ordinary:
        yield values * (source.ordinary / 2 / largest)
        yield values / 2
    coarsest = -1 if largest > 20 else 0  # -1 rounds to tens.
    for digits in range(coarsest, 4):
        yield rounded(values, digits)


def rounded(values: Array, digits: int = 0) -> Array:
    """Round so that the values print well: adding zero turns -0.0 into 0.0."""
    return values.round(digits) + 0.0
