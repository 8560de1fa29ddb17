"""Turns the reading of a model of one fixed graph into a spec, and a way to call the model.

Features of the nodes become fields, whose values are drawn. Other arguments stay as they were
given. Two further fields, ``node_order`` and ``kept_edges``, never reach the model: they tell the
``FixedGraph`` how to renumber the remaining arrays, and which of the edges to keep.

Each node and edge carries its original number in the array ``OWN``. A *place* is an axis or an
index that follows the nodes. A *block* is a range of nodes that is renumbered within itself,
such as a recommender's items.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from torch import Tensor

from gnncheck.encode.tensors import name_of_dtype
from gnncheck.generators.fixed_graph import BLOCK, OWN
from gnncheck.generators.spec.field import MAX_WIDTH, Field, Guess
from gnncheck.generators.spec.layouts import Joined
from gnncheck.generators.spec.nesting import Constant, Given
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends, OwnEdges, OwnNodes
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference.example.fitting import fitted
from gnncheck.inference.fixed.calls import FixedGraph
from gnncheck.inference.fixed.doubts import doubt_about
from gnncheck.inference.fixed.edges import Edges
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import is_dense_floats
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.same_outputs import outputs_agree
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric
from gnncheck.reference.graphs.libraries import to_array


def spec_of(reading: FixedReading, edges: Edges) -> Spec:
    """The spec, whose one example is the user's own graph. It has no outputs yet."""
    example, count = reading.example, reading.nodes.count
    inputs: dict[str, Any] = {name: _as_given(value) for name, value in example.arguments.items()}
    node_arrays = {OWN: np.arange(count)}
    for name, axis in _drawn_features(reading, edges).items():
        inputs[name], node_arrays[name] = _node_field(example, name, axis)

    guess = Guess("The model holds arrays for these nodes", doubt_about(reading))
    inputs["node_order"] = Field("node", OwnNodes(holds_graph=edges.are_held), guess=guess)
    if edges.axes:  # An edge list keeps some of its columns, which go by their numbers.
        inputs["kept_edges"] = Field("edge", OwnEdges())
    elif edges.matrices:  # A matrix keeps some of its entries, which go by their ends.
        inputs["kept_edges"] = Field("edge", Ends(), axes=(1,))

    # Sorting the nodes by their block keeps each item among the items.
    order = {}
    if sizes := [block.size for block in reading.numbering.blocks if block.size < count]:
        node_arrays[BLOCK] = np.repeat(np.arange(len(sizes)), sizes)
        order = {"node": BLOCK}

    ends = to_array(edges.ends)
    is_directed = not is_symmetric(ends, count)
    edge_arrays = {OWN: np.arange(ends.shape[1])}
    graph = Graph(count, ends, directed=is_directed, node=node_arrays, edge=edge_arrays)
    spec = fitted(Spec(inputs=inputs, positional=example.positional), [graph], declared=[])
    return replace(spec, order=order, extent=None, batches=str(Batching.NONE))


def call_of(reading: FixedReading, edges: Edges) -> FixedGraph:
    """The way to call the model. It leaves drawn features alone, which arrive in the new order."""
    example, drawn = reading.example, _drawn_features(reading, edges)
    whole, *blocks = reading.numbering.blocks
    whole = whole._replace(places=tuple(each for each in whole.places if each.path not in drawn))
    names = tuple(example.arguments)[: example.positional]
    return FixedGraph(names, (whole, *blocks), edges.axes, edges.matrices, _keeps_state(example))


def _drawn_features(reading: FixedReading, edges: Edges) -> dict[str, int]:
    """The arguments of floats that count all the nodes, on one axis only, each with that axis."""
    whole = reading.numbering.blocks[0]
    drawn = {}
    for name, value in reading.example.arguments.items():
        is_floats = isinstance(value, Tensor) and is_dense_floats(value)
        if not is_floats or prod(value.shape) > MAX_WIDTH * whole.size:
            continue
        places = [each for each in (*reading.numbering.places, *edges.axes) if each.path == name]
        if len(places) == 1 and places[0] in whole.places and isinstance(places[0], Axis):
            drawn[name] = places[0].axis
    return drawn


def _as_given(value: Any) -> Constant | Given:
    return Constant(value) if isinstance(value, str | int | float | None) else Given(value)


def _node_field(example: HeldExample, name: str, axis: int) -> tuple[Field, Array]:
    """The field for an argument with the nodes on this axis, and its values as ``[N, ...]``."""
    value, rows = example.arguments[name], example.arrays[name].movedim(axis, 0)
    is_flat = name in example.flat_shapes
    if is_flat:  # A flat field merges the nodes with the first axis of their rows.
        rows = rows.movedim(-1, 1)
    field = Field(
        "node",
        Scalar(),
        shape=tuple(rows.shape[1:]),
        layout=Joined(flat=is_flat),
        axes=(axis,) if axis else None,
        dtype=name_of_dtype(value.dtype),
        requires_grad=value.requires_grad,
        guess=Guess("It has a row for each node"),
    )
    return field, to_array(rows)


def _keeps_state(example: HeldExample) -> bool:
    """Whether a call on the same graph, with other features, changes the next one's output."""
    others = {path: array / 2 for path, array in example.given.items() if _is_signal(array)}
    used = example.template.copy()
    example.outputs(others, used)
    return not outputs_agree(example.outputs({}), example.outputs({}, used))


def _is_signal(array: Tensor) -> bool:
    """Whether it is features, and not a matrix or the edges' weights, which a model may cache."""
    return is_dense_floats(array) and array.dim() > 1 and array.shape[-1] != array.shape[-2]
