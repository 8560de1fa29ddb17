"""Fits a spec to the user's graphs, so that made-up graphs keep what all of those show.

Each field gets the range or the categories of the user's values. An index keeps rules such as "no
node is its own neighbour". The domain gets the kinds of edge that the examples have, and the spec's
*extent* is the range of their sizes and degrees. A *set* is anything that arrays have a row for:
the nodes, the edges, or further things such as clusters.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, floor, log10
from typing import Any

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.generators.references import OWN_SETS, has_cycle, has_repeats, names_itself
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
from gnncheck.inference.example.placeholders import marked_if_placeholder, placeholder_ranges
from gnncheck.reference.graphs.graph import Array, Graph

#: With this many graphs, what none of them has, such as an isolated node, is no accident.
_MANY_GRAPHS = 20
#: Fewer rows than this may be sorted by chance.
FEWEST_ROWS_TO_SHOW_ORDER = 6
#: Whole numbers with gaps between them are listed one by one, up to this many.
_MOST_OPTIONS = 24
#: Up to this many columns of categories may each have a count of their own.
_MOST_COUNTED_COLUMNS = 64
_ROWS_SEARCHED_FOR_REPEATS = 2000


def fitted(spec: Spec, graphs: Sequence[Graph], declared: Sequence[Field]) -> Spec:
    """The spec with ``graphs`` as its examples, and its fields and domain fitted to them.

    The fields that the user ``declared`` keep their kinds.
    """
    spec = replace(spec, examples=tuple(graphs))
    declared_kinds = {field.kind for field in declared}
    # An array such as torch.ones(5, 16) may only show a shape. In a whole data set, it is meant.
    placeholders = placeholder_ranges(spec) if len(graphs) < _MANY_GRAPHS else {}

    def fit(path: str, part: Any) -> Any:
        if not isinstance(part, Field):
            return part
        if part.guess is None and part.kind in declared_kinds:
            return marked_if_placeholder(part, spec)
        field = _fitted_field(part, spec)
        if part.name in placeholders:
            field = replace(field, kind=placeholders[part.name], placeholder=True)
        return _without_plain_dtype(field)

    spec = spec.with_inputs(fit)
    order = {**_sorted_tables(spec), **spec.order}
    return replace(spec, domain=_domain(spec), extent=_extent(graphs), order=order)


def _fitted_field(field: Field, spec: Spec) -> Field:
    """The field, with the range or the options of the values that the examples have in it."""
    kind, graphs = field.kind, spec.examples

    def shown(rows: str) -> Array | None:
        return shown_rows(spec.batch(graphs), rows, field.name, field.type, most=None)

    if isinstance(kind, Ref):  # An index.
        return replace(field, kind=_fitted_ref(field, kind, graphs))
    if isinstance(kind, Incidence):  # A graph holds its entries as a set, with the row of each.
        entries, row_of_entry, _ = kind.array_names(field)
        has_no_empty_row = all(
            len(np.unique(graph.arrays(entries)[row_of_entry])) == graph.size(kind.rows)
            for graph in graphs
        )
        kind = replace(kind, entries=_kind_of(shown(entries)), covers=has_no_empty_row)
        return replace(field, kind=kind)
    if isinstance(kind, SparseEdges) and kind.entries is not None:  # A sparse matrix with weights.
        kind = replace(kind, entries=_kind_of(shown("edge")))
        return replace(field, kind=kind, mirrored=_is_mirrored(graphs, "edge", field.name))
    if isinstance(kind, OnEdges):  # A weighted adjacency, whose diagonal is held by the nodes.
        diagonal = kind.diagonal and _kind_of(shown("node"))
        kind = replace(kind, edges=_kind_of(shown("edge")), diagonal=diagonal)
        return replace(field, kind=kind, mirrored=_is_mirrored(graphs, "edge", field.name))
    if isinstance(kind, Point) and (points := shown("node")) is not None and points.std():
        points = points.astype(float)
        centre, spread = rounded(points.mean(), round), rounded(points.std(), round)
        return replace(field, kind=replace(kind, centre=centre, spread=spread))
    if not isinstance(kind, Scalar):  # It follows from the edges, and has no range.
        return field

    # The rules read all features as Scalar. Their values show whether they are categories.
    rows_shown = shown(field.rows)
    if field.rows == Level.PAIR and (diagonal_shown := shown("diagonal")) is not None:
        rows_shown = np.concatenate([diagonal_shown] + ([] if rows_shown is None else [rows_shown]))
    kind = _kind_of(rows_shown)
    if isinstance(kind, Scalar) and field.rows == Level.NODE and field.could_be_spatial:
        # Perhaps positions, which must not coincide.
        assert rows_shown is not None
        kind = replace(kind, distinct=_are_mostly_distinct(rows_shown))
    return replace(field, kind=kind, mirrored=_is_mirrored(graphs, field.rows, field.name))


def _are_mostly_distinct(rows: Array) -> bool:
    sample = rows[:_ROWS_SEARCHED_FOR_REPEATS]
    return 2 * len(np.unique(sample, axis=0)) > len(sample)


def _kind_of(rows: Array | None) -> Drawn:
    """How to draw values like these: as floats, one-hot rows, listed options or categories."""
    if rows is None:
        return Scalar()
    if not rows.size:
        return OneOf((0,))
    low, high = rows.min().item(), rows.max().item()
    if rows.dtype.kind == "f" and (rows != rows.round()).any():
        # Values like those of randn may be any. Others may be shares or weights, and keep a range.
        if low < 0 and max(-low, high) > 1:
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


def _fitted_ref(field: Field, kind: Ref, graphs: Sequence[Graph]) -> Ref:
    """An index that keeps each rule that all the graphs keep, such as having no cycle."""
    if field.rows in (Level.GRAPH, Level.QUERY):  # A root or a query may be any node.
        return kind
    reference = kind.reference(field)
    tables = [reference.table(graph) for graph in graphs]
    # Only an index into its own set can show a rule against naming itself, or against cycles.
    points_elsewhere = field.rows != kind.into

    # It may be a rule that every cluster has a node, or that every node is in a face. That every
    # node is someone's neighbour, or every edge in a triplet, is taken for chance.
    is_like_clusters = kind.into not in OWN_SETS  # Those are the nodes, edges, graphs and queries.
    is_like_faces = kind.into == Level.NODE and field.rows not in OWN_SETS
    may_name_every_row = is_like_clusters or is_like_faces
    return replace(
        kind,
        itself=points_elsewhere or any(map(names_itself, tables)),
        cycles=points_elsewhere or any(map(has_cycle, tables)),
        repeats=any(map(has_repeats, tables)),
        covers=may_name_every_row and not any(len(reference.unnamed(graph)) for graph in graphs),
    )


def _sorted_tables(spec: Spec) -> dict[str, str]:
    """For each set whose rows every example sorts by an index, the name of that index.

    Nodes may be sorted by their cluster, say. They then stay so, as segment operations need.
    """
    order: dict[str, str] = {}
    for field in spec.fields_of(Ref):
        assert isinstance(field.kind, Ref)
        is_vector_into_another_set = not field.row_shape and field.kind.into != field.rows
        if field.rows in (Level.GRAPH, Level.QUERY, Level.EDGE) or not is_vector_into_another_set:
            continue
        arrays = [graph.arrays(field.rows)[field.name] for graph in spec.examples]
        are_sorted = all((np.diff(values) >= 0).all() for values in arrays)
        is_no_chance = any(len(a) >= FEWEST_ROWS_TO_SHOW_ORDER and a[0] != a[-1] for a in arrays)
        if are_sorted and is_no_chance:
            order.setdefault(field.rows, field.name)
    return order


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
    """The sizes and degrees that the graphs reach. Lower bounds take many graphs to show."""
    sizes, degrees = [graph.num_nodes for graph in graphs], []
    for graph in graphs:
        source, target = graph.edge_index
        degrees.append(np.bincount(target[source != target], minlength=graph.num_nodes))
    extent = Domain(max_nodes=max(sizes), max_degree=int(max(map(np.max, degrees))) or None)
    if len(graphs) < _MANY_GRAPHS:
        return extent
    return replace(extent, min_nodes=min(sizes), min_degree=int(min(map(np.min, degrees))))


def untried_repeats(spec: Spec) -> list[str]:
    """Lines for the report's "not tried", on lists of node pairs other than the edges.

    If no node is twice a source in the user's list, or twice a target, the list may be a matching.
    So no made-up list repeats one either, and a fault that needs a repeat would be missed.
    """
    lines = []
    for rows in spec.schema.sets:
        # The pairs may be one index of [K, 2], or two of [K].
        ends = [each for each in spec.schema.references if (each.rows, each.into) == (rows, "node")]
        if not ends or not spec.examples:
            continue
        tables = [np.hstack([end.table(graph) for end in ends]) for graph in spec.examples]
        if tables[0].shape[1] != 2:
            continue
        repeats_a_source = any(has_repeats(table[:, :1]) for table in tables)
        repeats_a_target = any(has_repeats(table[:, 1:]) for table in tables)
        if not (repeats_a_source and repeats_a_target):
            names = " and ".join(end.name for end in ends)
            lines.append(f"pairs in {names} that share a source or a target: yours do not")
    return lines
