"""Builds the field of an output, once it is known what each of the output's axes runs over.

An axis has a fixed length, or has a row for each member of a set. ``Rows`` names such a set, as
``NODES`` and ``GRAPHS`` do. So the axes ``[NODES, 16]`` give a field with 16 numbers for each node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.batch import GRAPHS, NODES, Level, Rows
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.layouts import Joined, Padded, Single
from gnncheck.generators.spec.value_kinds import Scalar

#: Stands for an axis of padded nodes, which is as long as the largest graph of the call. The name
#: "widest" is that of no real set.
PADDED_NODES = Rows("widest")
#: A fixed length, the set that an axis runs over, or None for a length that follows no known rule.
AxisMeaning = int | Rows | None
#: Marks a field as inferred, and gives the reason.
BY_SHAPE = Guess("By its shape on graphs of several sizes")


def field_with(axes: Sequence[AxisMeaning]) -> Field:
    """The field of an output with these axes."""
    unknown = Field(Level.UNKNOWN, Scalar(), guess=Guess("Its rows match no count"))
    if None in axes:
        return unknown

    # A field lists the positions of the axes that run over sets, starting with the graphs' axis.
    # It leaves them out if those axes come first anyway. The fixed lengths are one row's shape.
    set_at = {position: axis for position, axis in enumerate(axes) if isinstance(axis, Rows)}
    positions = tuple(sorted(set_at, key=lambda position: set_at[position] != GRAPHS))
    come_first = positions == tuple(range(len(positions)))
    field = Field(
        Level.BATCH,  # The level of an output that has one value for the whole call, as a loss has.
        Scalar(),
        shape=tuple(axis for axis in axes if isinstance(axis, int)),
        axes=None if come_first else positions,
        guess=BY_SHAPE,
    )

    sets = [set_at[position] for position in positions]
    if not sets:
        return field
    if sets == [NODES, NODES]:
        return replace(field, rows=Level.PAIR)
    if sets == [GRAPHS, PADDED_NODES]:
        return replace(field, rows=Level.NODE, layout=Padded())
    if sets == [GRAPHS, PADDED_NODES, PADDED_NODES]:
        return replace(field, rows=Level.PAIR, layout=Padded())
    if len(sets) == 1 and sets != [PADDED_NODES]:
        return replace(field, rows=sets[0].name, type=sets[0].type)
    return unknown


def unbatched_graph_field(shape: Sequence[int]) -> Field:
    """The field of one graph's output that has no axis for graphs, such as ``[classes]``."""
    return replace(field_with(shape), rows=Level.GRAPH, layout=Single())


def batched_graph_field(shape: Sequence[Any], axis: int = 0) -> Field:
    """The field of an output that has this shape for one graph, and grows along ``axis`` for more.

    With B graphs, ``[1, F]`` becomes ``[B, F]``. And ``[k, F]`` becomes ``[B * k, F]``, which is
    called a *flat* layout.
    """
    other_lengths = (*shape[:axis], *shape[axis + 1 :])
    field = Field(Level.GRAPH, Scalar(), axes=(axis,) if axis else None, guess=BY_SHAPE)
    if shape[axis] == 1:
        return replace(field, shape=other_lengths)
    return replace(field, shape=(shape[axis], *other_lengths), layout=Joined(flat=True))


def flat_node_fields(shape: Sequence[int], axis: int, rows_per_node: int) -> list[Field]:
    """The two fields that fit an output whose ``axis`` has several rows for each node.

    For nodes a and b with two rows each, the first field has the rows in the order a, a, b, b, and
    the second in the order a, b, a, b.
    """
    shape_for_one_node = [*shape[:axis], rows_per_node, *shape[axis + 1 :]]
    # [N * k, F] is laid out for nodes just as [B * k, F] is for graphs. Only the level differs.
    field = replace(batched_graph_field(shape_for_one_node, axis), rows=Level.NODE)
    layouts = (Joined(flat=True), Joined(flat=True, blocks=True))
    return [replace(field, layout=layout) for layout in layouts]
