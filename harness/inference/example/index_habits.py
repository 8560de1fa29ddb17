"""Finds what all the user's graphs show of an index, so that made-up graphs show the same.

An index is a field of the kind ``Ref``. It has a row for each member of one set, ``field.rows``,
and its values name members of the set ``kind.into``:

    knn       [N, k]        a row for each node, which names nodes
    cluster   [N]           a row for each node, which names a cluster
    face      [faces, 3]    a row for each face, which names nodes

If no node is its own neighbour in the user's ``knn``, the model may rely on that. ``OWN_SETS`` are
the sets that are built into a graph, such as its nodes and its edges.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnncheck.generators.references import OWN_SETS, has_cycle, has_repeats, names_itself
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.reference.graphs.graph import Graph

#: Fewer rows than this may be sorted by chance.
FEWEST_ROWS_TO_SHOW_ORDER = 6


def fitted_index(field: Field, kind: Ref, graphs: Sequence[Graph]) -> Ref:
    """The kind of the index, which allows only what some graph of the user's does."""
    if field.rows in (Level.GRAPH, Level.QUERY):  # A root or a query may be any node.
        return kind
    reference = kind.reference(field)
    tables = [reference.table(graph) for graph in graphs]  # The index in each graph, as [rows, k].

    # Naming itself and running in a cycle mean something only for an index into its own set, such
    # as each node's parent. For any other index there is nothing to forbid.
    points_into_another_set = field.rows != kind.into
    may_name_itself = points_into_another_set or any(map(names_itself, tables))
    may_have_cycles = points_into_another_set or any(map(has_cycle, tables))
    may_repeat = any(map(has_repeats, tables))  # Some row names one thing twice, as [4, 7, 4] does.

    # A model may rely on every cluster having a node, or on every node being in a face. But if
    # every node is some node's neighbour, that is taken to be chance.
    is_like_clusters = kind.into not in OWN_SETS
    is_like_faces = kind.into == Level.NODE and field.rows not in OWN_SETS
    must_name_every_row = (is_like_clusters or is_like_faces) and all(
        len(reference.unnamed(graph)) == 0 for graph in graphs
    )
    return replace(
        kind,
        itself=may_name_itself,
        cycles=may_have_cycles,
        repeats=may_repeat,
        covers=must_name_every_row,
    )


def sorting_indices(spec: Spec) -> dict[str, str]:
    """For each set whose rows every example sorts by an index, the name of that index.

    If ``cluster`` is ``[0, 0, 0, 1, 1, 2]``, this gives ``{"node": "cluster"}``. Made-up nodes are
    then sorted by their cluster too, as segment operations need.
    """
    order: dict[str, str] = {}
    for field in spec.fields_of(Ref):
        assert isinstance(field.kind, Ref)
        is_vector_into_another_set = not field.row_shape and field.kind.into != field.rows
        # Edges are left out, since an order of the edges would keep the laws from shuffling them.
        if field.rows in (Level.GRAPH, Level.QUERY, Level.EDGE) or not is_vector_into_another_set:
            continue
        vectors = [graph.arrays(field.rows)[field.name] for graph in spec.examples]
        are_sorted = all((np.diff(vector) >= 0).all() for vector in vectors)
        is_more_than_chance = any(
            len(vector) >= FEWEST_ROWS_TO_SHOW_ORDER and vector[0] != vector[-1]
            for vector in vectors
        )
        if are_sorted and is_more_than_chance:
            order.setdefault(field.rows, field.name)
    return order


def untried_repeats(spec: Spec) -> list[str]:
    """Lines for the report's "not tried", on lists of node pairs other than the edges.

    If the user's list never repeats a source, or never repeats a target, it may be a matching. So
    made-up lists do not repeat them either, and a fault that needs a repeat would be missed.
    """
    lines = []
    for rows in spec.schema.sets:
        # Gather the indices that have a row for each member of this set, and name nodes. They are
        # a list of pairs if they have two columns in all: one index of [K, 2], or two of [K].
        ends = [each for each in spec.schema.references if (each.rows, each.into) == (rows, "node")]
        if not ends or not spec.examples:
            continue
        tables = [np.hstack([end.table(graph) for end in ends]) for graph in spec.examples]
        if tables[0].shape[1] != 2:
            continue
        # Given a single column, `has_repeats` says whether a node occurs twice in that column.
        repeats_a_source = any(has_repeats(table[:, :1]) for table in tables)
        repeats_a_target = any(has_repeats(table[:, 1:]) for table in tables)
        if not (repeats_a_source and repeats_a_target):
            names = " and ".join(end.name for end in ends)
            lines.append(f"pairs in {names} that share a source or a target: yours do not")
    return lines
