"""Writes the spec for a model that is made for one fixed graph, and the way to call that model.

Such a model stores its graph, or a row of weights for each node, so it cannot be given new graphs.
Its test cases are the user's own graph with the nodes renumbered, some edges dropped and new node
features drawn. So the spec has these inputs:

- Each argument that holds node features is a field, whose values are drawn.
- Every other argument stays as the user gave it.
- Two further fields, ``node_order`` and ``kept_edges``, never reach the model. They tell a
  ``FixedGraph``, which wraps each call, how to change the other arguments and the stored arrays.

``reading.numbering.blocks`` says where the arrays refer to the nodes. The first block has all the
nodes. Further blocks may each have one set of them, such as the users or the items. A block's
``places`` are the axes with a row for each of its nodes, and the indices that hold their ids.

``Edges`` says where the graph's edges are. With an edge list, ``edges.axes`` are all the axes with
an entry for each edge. Otherwise ``edges.matrices`` are the adjacency matrices. ``edges.are_held``
says that the model stores the edges, and is not passed them.

``example.arguments`` are the user's arguments, untouched. ``example.arrays`` has each tensor of the
arguments and of the model by its path, and ``example.given`` has only those of the arguments.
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
from gnncheck.inference.fixed.array_types import is_dense_floats
from gnncheck.inference.fixed.calls import FixedGraph
from gnncheck.inference.fixed.doubts import doubt_about
from gnncheck.inference.fixed.edges import Edges
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis
from gnncheck.inference.symmetry.same_outputs import outputs_agree
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric
from gnncheck.reference.graphs.libraries import to_array


def spec_of(reading: FixedReading, edges: Edges) -> Spec:
    """The spec, whose one example is the user's own graph. It has no outputs yet."""
    example, num_nodes = reading.example, reading.nodes.count
    inputs: dict[str, Any] = {name: _as_given(value) for name, value in example.arguments.items()}
    # In the array OWN, each node and each edge carries the number that it has in the user's graph.
    node_arrays = {OWN: np.arange(num_nodes)}
    for name, axis in _node_features(reading, edges).items():
        inputs[name], node_arrays[name] = _field_and_values(example, name, axis)

    guess = Guess("The model holds arrays for these nodes", doubt_about(reading))
    inputs["node_order"] = Field("node", OwnNodes(holds_graph=edges.are_held), guess=guess)
    if edges.axes:  # An edge to keep is identified by its position in the user's edge list.
        inputs["kept_edges"] = Field("edge", OwnEdges())
    elif edges.matrices:  # An edge to keep is identified by its source and target, in [2, E].
        inputs["kept_edges"] = Field("edge", Ends(), axes=(1,))

    # If there are several sets of nodes, the nodes must stay sorted by their set, which is stored
    # in the array BLOCK. That keeps an item from being renumbered as a user.
    order = {}
    set_sizes = [block.size for block in reading.numbering.blocks if block.size < num_nodes]
    if set_sizes:
        node_arrays[BLOCK] = np.repeat(np.arange(len(set_sizes)), set_sizes)
        order = {"node": BLOCK}

    edge_index = to_array(edges.edge_index)
    is_directed = not is_symmetric(edge_index, num_nodes)
    edge_arrays = {OWN: np.arange(edge_index.shape[1])}
    graph = Graph(num_nodes, edge_index, directed=is_directed, node=node_arrays, edge=edge_arrays)
    # This takes the range of each field's values from the graph. The user declared none of them.
    spec = fitted(Spec(inputs=inputs, positional=example.positional), [graph], declared=[])
    # An extent excuses errors on graphs larger than the example, and no case here is larger.
    return replace(spec, order=order, extent=None, batches=str(Batching.NONE))


def call_of(reading: FixedReading, edges: Edges) -> FixedGraph:
    """The wrapper through which the model is called under that spec."""
    example = reading.example
    # Drawn features already arrive in the new order, and must not be renumbered a second time.
    drawn = _node_features(reading, edges)
    all_nodes, *other_blocks = reading.numbering.blocks
    undrawn_places = tuple(place for place in all_nodes.places if place.path not in drawn)
    return FixedGraph(
        positional_names=tuple(example.arguments)[: example.positional],
        blocks=(all_nodes._replace(places=undrawn_places), *other_blocks),
        edge_axes=edges.axes,
        matrices=edges.matrices,
        keeps_state=_keeps_state(example),
    )


def _node_features(reading: FixedReading, edges: Edges) -> dict[str, int]:
    """The name of each argument of node features, with the axis that it has the nodes on.

    Node features are floats with exactly one axis for all the nodes, and none for the edges.
    """
    all_nodes = reading.numbering.blocks[0]
    node_and_edge_places = [*reading.numbering.places, *edges.axes]
    node_axes = {}
    for name, value in reading.example.arguments.items():
        if not (isinstance(value, Tensor) and is_dense_floats(value)):
            continue
        is_too_wide_for_a_field = prod(value.shape) > MAX_WIDTH * all_nodes.size
        places = [place for place in node_and_edge_places if place.path == name]
        if is_too_wide_for_a_field or len(places) != 1:
            continue
        [place] = places
        if isinstance(place, Axis) and place in all_nodes.places:
            node_axes[name] = place.axis
    return node_axes


def _as_given(value: Any) -> Constant | Given:
    """The part of a spec that passes this value unchanged.

    A printed spec spells out a ``Constant``, such as 0.5. A tensor or a function cannot be spelt
    out, so it is ``Given``, which means that it is taken from the user's example.
    """
    return Constant(value) if isinstance(value, str | int | float | None) else Given(value)


def _field_and_values(example: HeldExample, name: str, axis: int) -> tuple[Field, Array]:
    """The field for an argument with the nodes on this axis, and its values as ``[N, ...]``."""
    argument = example.arguments[name]
    # A *flat* argument is passed as [B, N * C]. In `arrays` it has been reshaped to [B, N, C].
    is_flat = name in example.flat_shapes
    rows = example.arrays[name].movedim(axis, 0)  # [N, ...], or [N, B, C] if flat.
    if is_flat:
        # To rebuild N * C, the field's layout merges N with the next axis. So that axis must be C.
        rows = rows.movedim(-1, 1)  # [N, C, B]
    field = Field(
        "node",
        Scalar(),
        shape=tuple(rows.shape[1:]),
        layout=Joined(flat=is_flat),
        axes=(axis,) if axis else None,
        dtype=name_of_dtype(argument.dtype),
        requires_grad=argument.requires_grad,
        guess=Guess("It has a row for each node"),
    )
    return field, to_array(rows)


def _keeps_state(example: HeldExample) -> bool:
    """Whether a call on the same graph, with other features, changes the next call's output."""
    halved = {path: array / 2 for path, array in example.given.items() if _is_features(array)}
    used_copy = example.template.copy()
    example.outputs(halved, used_copy)
    return not outputs_agree(example.outputs({}), example.outputs({}, used_copy))


def _is_features(array: Tensor) -> bool:
    """Whether the array holds floats, and is neither a square matrix nor a vector of edge weights.

    A model may rightly cache its graph, so a change to those two would look like kept state.
    """
    return is_dense_floats(array) and array.dim() > 1 and array.shape[-1] != array.shape[-2]
