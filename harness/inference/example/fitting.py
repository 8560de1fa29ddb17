"""Fits a spec to the user's graphs, so that made-up graphs are like those.

Each field gets the kind of the user's values:

    [0.31, 0.9, 0.12]    Scalar(0.12, 0.9)    floats in that range
    [0, 2, 1, 2]         Category(3)          whole numbers from 0 to 2
    [1, 6, 8, 6]         OneOf((1, 6, 8))     only those numbers

The domain gets the sorts of edge that the examples have, such as self-loops. The extent gets the
range of their sizes and degrees.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, floor, log10
from typing import Any

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.matrix_kinds import Adjacency, Incidence, OnEdges, SparseEdges
from gnncheck.generators.spec.spatial_kinds import Point, Vector
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Degree, Mask
from gnncheck.generators.spec.value_kinds import (
    Category,
    Drawn,
    OneHot,
    OneOf,
    Ref,
    Scalar,
    shown_rows,
)
from gnncheck.inference.example.index_habits import fitted_index, sorting_indices
from gnncheck.inference.example.placeholders import marked_if_placeholder, placeholder_ranges
from gnncheck.reference.graphs.graph import Array, Graph

#: With this many graphs, what none of them has, such as an isolated node, is no accident.
_MANY_GRAPHS = 20
#: Whole numbers with gaps between them are listed one by one, up to this many.
_MOST_OPTIONS = 24
#: Up to this many columns of categories may each have a count of their own.
_MOST_COUNTED_COLUMNS = 64
#: Only this many rows are looked at, to see whether the rows of an array are distinct.
_ROWS_SEARCHED_FOR_REPEATS = 2000


def fitted(spec: Spec, graphs: Sequence[Graph], declared: Sequence[Field]) -> Spec:
    """The spec with ``graphs`` as its examples, and its fields and domain fitted to them.

    The fields that the user ``declared`` keep their kinds.
    """
    spec = replace(spec, examples=tuple(graphs))
    declared_kinds = {field.kind for field in declared}
    # A *placeholder* is an array of dummy values, such as torch.ones(5, 16), that only shows a
    # shape. It gets a range of values instead. With many graphs, equal values are taken to be real.
    placeholders = placeholder_ranges(spec) if len(graphs) < _MANY_GRAPHS else {}

    def fit(path: str, part: Any) -> Any:
        if not isinstance(part, Field):
            return part
        # Only a field that was inferred has a `guess`, which says why. A field without a guess was
        # declared, but perhaps just by a role such as "node", which leaves its kind to be fitted.
        has_declared_kind = part.guess is None and part.kind in declared_kinds
        if has_declared_kind:
            return marked_if_placeholder(part, spec)
        field = _fitted_field(part, spec)
        if part.name in placeholders:
            field = replace(field, kind=placeholders[part.name], placeholder=True)
        return _without_plain_dtype(field)

    spec = spec.with_inputs(fit)
    order = {**sorting_indices(spec), **spec.order}
    return replace(spec, domain=_domain(spec), extent=_extent(graphs), order=order)


def _fitted_field(field: Field, spec: Spec) -> Field:
    """The field, with the range or the options of the values that the examples have in it."""
    kind, graphs = field.kind, spec.examples
    if isinstance(kind, Ref):  # An index.
        return replace(field, kind=fitted_index(field, kind, graphs))
    if isinstance(kind, Incidence):
        return replace(field, kind=_fitted_incidence(field, kind, spec))
    if isinstance(kind, SparseEdges) and kind.entries is not None:  # A sparse matrix with weights.
        kind = replace(kind, entries=_kind_like(_users_values(spec, field, "edge")))
        return replace(field, kind=kind, mirrored=_is_mirrored(graphs, "edge", field.name))
    if isinstance(kind, OnEdges):  # A weighted adjacency. A graph keeps its diagonal on the nodes.
        has_diagonal = kind.diagonal is not None
        diagonal = _kind_like(_users_values(spec, field, "node")) if has_diagonal else None
        edges = _kind_like(_users_values(spec, field, "edge"))
        kind = replace(kind, edges=edges, diagonal=diagonal)
        return replace(field, kind=kind, mirrored=_is_mirrored(graphs, "edge", field.name))
    if isinstance(kind, Point):
        return replace(field, kind=_fitted_positions(kind, _users_values(spec, field, "node")))
    if isinstance(kind, Scalar):  # All plain features come as Scalar, even categories.
        return _fitted_features(field, spec)
    return field  # Any other kind, such as that of the edge list, has no range to fit.


def _users_values(spec: Spec, field: Field, rows: str) -> Array | None:
    """The field's values on the ``rows``, such as "edge", of all examples. None if it has none."""
    return shown_rows(spec.batch(spec.examples), rows, field.name, field.type, most=None)


def _fitted_incidence(field: Field, kind: Incidence, spec: Spec) -> Incidence:
    """The kind of a matrix such as ``[N, hyperedges]``, with the range of its nonzero entries."""
    # A graph stores the matrix as a table of its nonzero entries. `table` is that table's name, and
    # `row_numbers` names the array in it that says which row of the matrix each entry is in.
    table, row_numbers, _ = kind.array_names(field)
    has_no_empty_row = all(
        len(np.unique(graph.arrays(table)[row_numbers])) == graph.size(kind.rows)
        for graph in spec.examples
    )
    entries = _kind_like(_users_values(spec, field, table))
    return replace(kind, entries=entries, covers=has_no_empty_row)


def _fitted_positions(kind: Point, points: Array | None) -> Point:
    """The kind of positions, with the mean and the standard deviation of these coordinates."""
    if points is None or not points.std():
        return kind
    points = points.astype(float)
    return replace(kind, centre=rounded(points.mean(), round), spread=rounded(points.std(), round))


def _fitted_features(field: Field, spec: Spec) -> Field:
    values = _users_values(spec, field, field.rows)
    if field.rows == Level.PAIR:  # So far, `values` lacks the matrix's diagonal.
        diagonal = _users_values(spec, field, "diagonal")
        if diagonal is not None:
            values = diagonal if values is None else np.concatenate([diagonal, values])
    kind = _kind_like(values)
    if isinstance(kind, Scalar) and field.rows == Level.NODE and field.could_be_spatial:
        # [N, 2] or [N, 3] may hold positions, no two of which may coincide.
        assert values is not None
        kind = replace(kind, distinct=_are_mostly_distinct(values))
    return replace(field, kind=kind, mirrored=_is_mirrored(spec.examples, field.rows, field.name))


def _are_mostly_distinct(rows: Array) -> bool:
    sample = rows[:_ROWS_SEARCHED_FOR_REPEATS]
    return 2 * len(np.unique(sample, axis=0)) > len(sample)


def _kind_like(rows: Array | None) -> Drawn:
    """How to draw values like these: as floats, one-hot rows, listed options or categories."""
    if rows is None:
        return Scalar()
    if not rows.size:
        return OneOf((0,))
    low, high = rows.min().item(), rows.max().item()
    has_fractions = rows.dtype.kind == "f" and (rows != rows.round()).any()
    if has_fractions:
        # Values like those of randn get no range. Others may be shares, and keep their range.
        is_like_randn = low < 0 and max(-low, high) > 1
        if is_like_randn:
            return Scalar()
        return Scalar(rounded(low, floor), rounded(high, ceil))
    if rows.ndim == 2 and is_one_hot(rows):
        uses_first_class = rows[:, 0].any()  # It is often kept for padding, or for "no edge".
        return OneHot(first=0 if uses_first_class else 1)
    if rows[0].size == 1:
        options = np.unique(rows).astype(int).tolist()
        skips_a_value = len(options) <= int(high) - int(low)
        if skips_a_value and len(options) <= _MOST_OPTIONS:
            return OneOf(tuple(options))
    counts = rows.max(axis=0).astype(int) + 1
    # As in OGB's atom features, each column may have its own number of categories.
    has_few_columns = rows.ndim == 2 and len(counts) <= _MOST_COUNTED_COLUMNS
    if has_few_columns and len(set(counts.tolist())) > 1:
        return Category(tuple(counts.tolist()), int(low))
    return Category(int(high) + 1, int(low))


def is_one_hot(rows: Array) -> bool:
    return bool(rows.shape[1] > 1 and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def rounded(value: float, direction: Any) -> float:
    """To three significant digits, where ``direction`` is ``floor``, ``ceil`` or ``round``."""
    if not value:
        return 0.0
    unit = 10.0 ** (floor(log10(abs(value))) - 2)
    result = float(f"{direction(value / unit) * unit:.3g}")
    # The division rounds too, which can put the result just on the wrong side of the value.
    overshoots = (direction is floor and result > value) or (direction is ceil and result < value)
    return float(value) if overshoots else result


def _is_mirrored(graphs: Sequence[Graph], rows: str, name: str) -> bool:
    """Whether ``(i, j)`` always has the value of ``(j, i)``. True if the rows have no direction."""
    if rows == Level.PAIR:
        return all(np.allclose(g.pair[name], g.pair[name].swapaxes(0, 1)) for g in graphs)
    if rows != Level.EDGE:
        return True
    return all(
        not graph.directed
        and np.array_equal(graph.edge[name], graph.edge[name][graph.reverse_edges()])
        for graph in graphs
    )


def _without_plain_dtype(field: Field) -> Field:
    """The field without its dtype, if that is the default for its kind. It then prints shorter."""
    plain = "int64"
    if isinstance(field.kind, Scalar | Point | Vector | OneHot | Adjacency | Degree):
        plain = "float32"
    elif isinstance(field.kind, Mask):
        plain = "bool"
    elif isinstance(field.kind, OnEdges | Incidence | SparseEdges):
        return field
    return replace(field, dtype=None) if field.dtype == plain else field


def _domain(spec: Spec) -> Domain:
    """The default domain, widened to the kinds of edge that the examples have."""
    if spec.node_types:
        return Domain()  # The schema gives typed edges their directions.
    domain = Domain().widened(spec.examples)
    if domain.self_loops and all(map(Domain(self_loops="all").admits, spec.examples)):
        return replace(domain, self_loops="all")
    return domain


def _extent(graphs: Sequence[Graph]) -> Domain:
    """The largest size and degree among the graphs, and with many graphs also the smallest."""
    sizes, degrees = [graph.num_nodes for graph in graphs], []
    for graph in graphs:
        source, target = graph.edge_index
        degrees.append(np.bincount(target[source != target], minlength=graph.num_nodes))
    extent = Domain(max_nodes=max(sizes), max_degree=int(max(map(np.max, degrees))) or None)
    if len(graphs) < _MANY_GRAPHS:
        return extent
    return replace(extent, min_nodes=min(sizes), min_degree=int(min(map(np.min, degrees))))
