"""Where the values of one array come from: a distribution, or the rows that a user showed."""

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
    """The corner of feature space to draw from. Each source follows it as far as it may."""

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
    """Normal values, folded into ``bounds``. ``distinct`` rows, such as positions, never tie."""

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
            return self._fold(self.centre + self.spread * values)
        if style.pattern == "zero":
            values[:] = 0
        elif style.pattern == "one_hot":
            width = int(np.prod(self.shape))
            values = (rng.integers(width, size=(count, 1)) == np.arange(width)).astype(float)
            values = values.reshape(count, *self.shape)
        elif style.pattern == "coarse":  # Rows that differ, yet tie in some columns.
            values = np.sign(values.round()) + 0.0
        elif style.pattern in ("negative", "positive"):
            values = (np.abs(values) + 0.5) * (1 if style.pattern == "positive" else -1)
        return self._fold(_tie(values, rng, style) * style.scale)

    def admits(self, values: Array) -> bool:
        return not ((values < self.bounds[0]) | (values > self.bounds[1])).any()

    def _fold(self, values: Array) -> Array:
        low, high = self.bounds
        if np.isfinite(low) and np.isfinite(high):
            return np.asarray(low + (high - low) * np.abs(np.tanh(values)))
        if np.isfinite(low) or np.isfinite(high):
            return low + np.abs(values) if np.isfinite(low) else high - np.abs(values)
        return values

    def simplify(self, values: Array) -> Iterator[Array]:
        plain = [np.zeros_like(values), np.ones_like(values), np.sign(values)]
        for simpler in [*([] if self.distinct else plain), *_smaller_and_rounder(values, self)]:
            clash = self.distinct and len(np.unique(simpler, axis=0)) < len(simpler)
            if not clash and self.admits(simpler):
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
        values[-1:] = np.asarray(self.high) - 1  # A range that is too wide then shows at once.
        return _tie(values[rng.permutation(count)], rng, style)

    def admits(self, values: Array) -> bool:
        return bool(((values >= self.low) & (values < self.high) & (values % 1 == 0)).all())

    def simplify(self, values: Array) -> Iterator[Array]:
        yield np.full_like(values, self.low)


@dataclass(frozen=True, eq=False)
class Shown:
    """Rows that the user showed. Drawing from them keeps each column's own range and kind.

    ``exact`` rows are never blended.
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
        kinds = 1 + (ordered[1:] != ordered[:-1]).sum(axis=0)
        return np.asarray((self.rows != self.rows.round()).any(axis=0) & (kinds > 2))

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
            share = rng.uniform(0, 0.4, (count, *(1,) * len(self.shape)))
            values = values + share * (others - values) * self._measured
            values = values + self._measured * share * 0.1 * (self.rows.mean(axis=0) - values)
        if self._unbounded:
            if style.pattern in ("negative", "positive"):
                values = np.abs(values) * (1 if style.pattern == "positive" else -1)
            values = values * (0 if style.pattern == "zero" else min(style.scale, 100))
        return values if self.distinct else _tie(values, rng, style)

    def admits(self, values: Array) -> bool:
        low, high = self.rows.min(axis=0), self.rows.max(axis=0)
        outside = (values < low) | (values > high)  # A missing label, NaN, is not.
        return self._unbounded or not outside.any()

    def simplify(self, values: Array) -> Iterator[Array]:
        if self._unbounded:
            yield from _smaller_and_rounder(values, self)
        elif not self.distinct:
            yield np.broadcast_to(self.rows[0], values.shape)


@dataclass(frozen=True)
class Feature:
    """One named array. On undirected graphs a ``mirrored`` one is equal in both directions."""

    rows: str
    name: str
    source: Source
    mirrored: bool = True
    diagonal: Source | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def of(self, graph: Graph) -> Array:
        return graph.arrays(self.rows)[self.name]

    def put(self, graph: Graph, values: Array) -> Graph:
        return graph.with_arrays(self.rows, {self.name: values})

    def draw(self, graph: Graph, rng: np.random.Generator, style: Style = ORDINARY) -> Graph:
        n = graph.num_nodes
        count = n * n if self.rows == "pair" else graph.size(self.rows)
        values = self.source.draw(count, rng, style)
        if self.rows == "graph":
            values = values[0]
        elif self.rows == "edge" and self.mirrored and not graph.directed:
            values = values[np.minimum(np.arange(count), graph.reverse_edges())]
        elif self.rows == "pair":
            place = np.arange(count).reshape(n, n)
            values = values[np.minimum(place, place.T) if self.mirrored else place]
            if self.diagonal is not None:
                values[np.diag_indices(n)] = self.diagonal.draw(n, rng, style)
        return self.put(graph, values)


def _tie(values: Array, rng: np.random.Generator, style: Style) -> Array:
    kinds = min({"tied": 1, "two_rows": 2}.get(style.pattern, 0), len(values))
    return values[rng.integers(kinds, size=len(values))] if kinds else values


def _smaller_and_rounder(values: Array, source: Source) -> Iterator[Array]:
    largest = np.abs(values).max(initial=0)
    if largest > source.ordinary:
        yield from (values * (source.ordinary / 2 / largest), values / 2)
    for digits in range(-1 if largest > 20 else 0, 4):
        yield values.round(digits) + 0.0  # Adding zero turns -0.0 into 0.0.
