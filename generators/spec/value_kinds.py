"""Kinds of input whose values are drawn at random: numbers, categories and indices.

A *kind* says what an array's values mean. These cannot be computed from the edges, so each asks in
``features`` for arrays to be drawn and stored in the graph, and reads them back in ``values``.
Where the user showed real data, the new values are drawn to be like it.
"""

from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any

import numpy as np

from gnncheck.generators.features import Feature, Integers, MaskRule, Reals, Shown, Source
from gnncheck.generators.node_types import TYPE
from gnncheck.generators.references import Reference
from gnncheck.generators.spec.batch import Entries, GraphBatch, Level, Rows
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.layouts import Padded
from gnncheck.reference.graphs.graph import NO_ROW, Array


class Drawn(Kind):
    """The base of kinds whose values are drawn at random. A subclass defines ``source``."""

    def source(self, shape: tuple[int, ...]) -> Source:
        """Draws, admits and simplifies rows of this shape."""
        raise NotImplementedError

    def source_like(self, shape: tuple[int, ...], shown: Array | None) -> Source:
        """Where to draw rows from: those that the user has ``shown``, if they are of this kind."""
        source = self.source(shape)
        if shown is None:
            return source
        if shown.dtype.kind == "f":
            shown = shown.astype(np.float64)
        is_of_this_kind = shown.shape[1:] == shape and source.admits(shown)
        if not is_of_this_kind:
            return source
        return Shown(shown, distinct=getattr(source, "distinct", False))

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        if field.placeholder:
            return [Feature(field.rows, field.name, self.source(field.row_shape), field.mirrored)]

        def source(rows: str) -> Source:
            shown = shown_rows(examples, rows, field.name, field.type)
            return self.source_like(field.row_shape, shown)

        if field.rows == Level.PAIR:
            diagonal = source("diagonal")
            return [Feature("pair", field.name, source("pair"), field.mirrored, diagonal)]
        rule = _mask_rule(field, examples)
        return [Feature(field.rows, field.name, source(field.rows), field.mirrored, mask=rule)]

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        if field.rows != Level.PAIR:
            return batch.array(field.row_set, field.name)
        blocks = [graph.pair[field.name].reshape(-1, *field.row_shape) for graph in batch.graphs]
        return Entries(pairs_within_graphs(batch), np.concatenate(blocks))

    def describe(self, field: Field) -> str:
        if field.rows == Level.PAIR:
            return "values for all pairs"
        width = f" {list(field.row_shape)}" if field.row_shape else ""
        return f"{field.rows} values{width}"


def _mask_rule(field: Field, examples: GraphBatch) -> MaskRule | None:
    """If the array is a mask of nodes that no example leaves empty, the rule that keeps it so.

    Labels count as a mask if some are -1, since a loss then skips those nodes. Other masks and
    weights get such a rule only through the field's ``never_all``.
    """
    if field.rows != Level.NODE or field.type is not None or prod(field.row_shape) != 1:
        return None
    arrays = [graph.node[field.name] for graph in examples.graphs if field.name in graph.node]
    if not arrays:
        return None
    values = np.concatenate(arrays)
    is_mask = np.isin(values, (0, 1)).all()
    has_unlabelled = field.label and values.dtype.kind == "i" and values.min() < 0
    chosen = 1 if is_mask else values.max().item()
    if not (is_mask or has_unlabelled) or not all(chosen in array for array in arrays):
        return None
    is_input_mask = field.dtype == "bool" and not field.label
    return MaskRule(
        chosen,
        leaves_some_out=is_input_mask and not any(array.all() for array in arrays),
        chooses_one=is_input_mask and all(array.sum() == 1 for array in arrays),
    )


def pairs_within_graphs(batch: GraphBatch) -> Array:
    """``[2, K]``: every ordered pair of nodes of one graph."""
    blocks = []
    for graph, start in zip(batch.graphs, batch.starts(Rows("node")), strict=False):
        n = graph.num_nodes
        blocks.append(start + np.indices((n, n)).reshape(2, -1))
    return np.concatenate(blocks, axis=1)


def shown_rows(
    examples: GraphBatch, rows: str, name: str, type: Any = None, most: int | None = 2000
) -> Array | None:
    """The rows of one array in the user's graphs, end to end, or None if they have none.

    It gives a random ``most`` of them, without any that hold NaN or infinity. For an array of
    pairs, ``rows="pair"`` gives the entries off the diagonal, and ``"diagonal"`` the others.
    """
    rng = np.random.default_rng(0)

    def limited(values: Array) -> Array:
        if most and len(values) > most:
            return rng.choice(values, most, axis=0)
        return values

    found = []
    for graph in examples.graphs:
        values = graph.arrays("pair" if rows == "diagonal" else rows).get(name)
        if values is None:
            continue
        if rows == "graph":
            values = values[None]
        elif rows == "diagonal":
            values = values[np.eye(len(values), dtype=bool)]
        elif rows == "pair":
            values = values[~np.eye(len(values), dtype=bool)]
        elif type in examples.types and rows != "query":
            has_type = graph.arrays(rows)[TYPE] == examples.types[type]
            values = values[has_type]
        found.append(limited(values))
    if all(len(each) == 0 for each in found):
        return None
    joined = found[0] if len(found) == 1 else np.concatenate(found)  # Spares a large copy.
    return _finite_rows(limited(joined))


def _finite_rows(values: Array) -> Array:
    """Drop the rows that hold NaN or infinity. If all do, replace those entries instead."""
    if values.dtype.kind != "f":
        return values
    is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if is_finite.all():
        return values
    if is_finite.any():
        return values[is_finite]
    return np.nan_to_num(values)


@dataclass(frozen=True, repr=False)
class Scalar(Drawn):
    """Real numbers, within any bounds that are given. ``distinct`` rows never tie."""

    low: float | None = None
    high: float | None = None
    distinct: bool = False

    def source(self, shape: tuple[int, ...]) -> Source:
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        return Reals(shape, (low, high), self.distinct)


@dataclass(frozen=True, repr=False)
class Category(Drawn):
    """Integer labels from ``low`` to below ``count``. Each column may have its own count."""

    count: int | tuple[int, ...]
    low: int = 0

    def source(self, shape: tuple[int, ...]) -> Source:
        return Integers(shape, self.count, self.low)


@dataclass(frozen=True, repr=False)
class OneOf(Drawn):
    """Each row is one of these, as with the atomic numbers that a model knows."""

    options: tuple[Any, ...]

    def source(self, shape: tuple[int, ...]) -> Source:
        return Shown(np.array(self.options).reshape(-1, *shape), exact=True)


@dataclass(frozen=True, repr=False)
class OneHot(Drawn):
    """A single one in each row, in column ``first`` or later."""

    first: int = 0

    def source(self, shape: tuple[int, ...]) -> Source:
        return Shown(np.eye(shape[-1])[self.first :], exact=True)


@dataclass(frozen=True, repr=False)
class Ref(Kind):
    """Indices into a set, as in a table of neighbours, a triplet or a cluster vector.

    Attributes:
        into: the set: ``"node"``, ``"edge"`` or a further one.
        missing: what stands for no row, if there may be none: a negative number, or ``"size"``
            for one past the last row.
        local: it counts from the start of its own graph, and not of the call.
        itself: a row may name itself.
        repeats: one row may name another twice. For single numbers: two rows may name the same.
        covers: every row of the set is named.
        cycles: following it may lead round in a circle, as following parents never does.
    """

    into: str
    _: KW_ONLY
    missing: int | str | None = None
    local: bool = False
    itself: bool = True
    repeats: bool = True
    covers: bool = False
    cycles: bool = True

    def reference(self, field: Field) -> Reference:
        """The array of indices that a graph carries for this field."""
        return Reference(
            field.rows,
            field.name,
            self.into,
            field.row_shape,
            optional=self.missing is not None,
            itself=self.itself,
            repeats=self.repeats,
            covers=self.covers,
            cycles=self.cycles or field.rows != self.into,
        )

    def features(self, field: Field, examples: GraphBatch) -> list[Reference]:
        return [self.reference(field)]

    def values(self, field: Field, batch: GraphBatch) -> Array:
        [rows] = field.sides
        into = Rows(self.into)
        values = batch.array(rows, field.name)  # These count across the whole call.
        names_nothing = values == NO_ROW
        size = batch.count(into)
        if self.local or isinstance(field.layout, Padded):
            starts = np.take(batch.starts(into), batch.owner(rows))  # One for each row.
            values = (values.T - starts).T  # Transposed, the rows are on the axis that broadcasts.
            size = max(batch.sizes(into))
        if self.missing is None:
            return values
        filler = size if self.missing == "size" else self.missing
        return np.where(names_nothing, filler, values)

    def describe(self, field: Field) -> str:
        return f"{self.into} numbers for each {field.rows}"
