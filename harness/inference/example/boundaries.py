"""Finds the leaves that say where each graph ends: batch vectors, sizes and masks.

A leaf is one tensor of the example, and ``leaf.read_as`` gives it its field. Its ``role`` is what
the user declared, its ``hint`` is that or else what its name suggests, and its ``uses`` are what
the model was seen to do with it. Graphs are *joined* end to end, or else padded to ``side`` nodes.

A field's rows are "node", "graph", or "batch" if the array belongs to the whole call.
"""

from collections.abc import Sequence

import numpy as np
import torch

from gnncheck.generators.spec.batch import EDGES, Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Listed, Padded
from gnncheck.generators.spec.structure_kinds import KeyMask, Mask, Members, Owner, Size, Starts
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import could_not_be_watched, is_used_as_category
from gnncheck.inference.example.leaf import Leaf, lists_nodes_by_graph, unread
from gnncheck.inference.example.node_axes import StackShape, is_padding_last
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure, group_of_each
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import Array

_BY_VALUES = "Its values mark off the graphs"


def read_owners(leaves: Sequence[Leaf], n: int, edges: Array) -> None:
    """Read the leaves that say which graph each node is in, for joined graphs of ``n`` nodes.

    Such a leaf is a batch vector, or has the graphs' starts, their sizes or lists of their nodes.
    If there are several, they must agree with the first.
    """
    owner = None
    candidates = list(filter(_may_mark_off_graphs, unread(leaves)))
    for leaf in sorted(candidates, key=lambda leaf: leaf.suggested_role != "batch"):
        if (found := _as_boundaries(leaf, n, is_first=owner is None)) is None:
            continue
        field, counts = found
        graph_of = group_of_each(counts)
        edges_stay_inside = (graph_of[edges[0]] == graph_of[edges[1]]).all()
        if edges_stay_inside and (owner is None or np.array_equal(owner, graph_of)):
            owner = graph_of
            # Edges that all stay inside the groups are evidence that those are graphs.
            is_in_doubt = len(counts) > 1 and not edges.size and _may_hold_clusters(leaf)
            doubt = _doubt_about_clusters(leaf) if is_in_doubt else ""
            leaf.read_as(field.rows, field.kind, _BY_VALUES, doubt, layout=field.layout)


def _may_mark_off_graphs(leaf: Leaf) -> bool:
    is_index_vector = leaf.holds_integers and len(leaf.shape) == 1 and leaf.shape[0] > 0
    # A PyG Batch marks off its graphs itself, so its other attributes hold something else.
    is_collated_value = leaf.in_pyg_data and leaf.name not in ("batch", "ptr")
    is_something_else = leaf.declared_role not in ("", "batch") or leaf.known_to_index_nodes
    return is_index_vector and not is_collated_value and not is_something_else


def _may_hold_clusters(leaf: Leaf) -> bool:
    """Whether a supposed batch vector may be sorted cluster numbers, which look just like one."""
    if leaf.suggested_role == "batch" or names.says(leaf.name, names.BATCH_WORDS):
        return False
    is_batch_vector = leaf.is_like_batch_vector and not lists_nodes_by_graph(leaf.original)
    spreads_back = leaf.was_used(How.GATHERS)  # As in pooled[cluster].
    return is_batch_vector and (spreads_back or could_not_be_watched(leaf))


def _doubt_about_clusters(leaf: Leaf) -> str:
    return (
        f"{leaf.path} was read as a batch vector. If it is, say inputs={{{leaf.path!r}: 'batch'}}; "
        "if it holds cluster numbers, 'ref:cluster'."
    )


def _as_boundaries(leaf: Leaf, n: int, is_first: bool) -> tuple[Field, Array] | None:
    """What it would be if it marked off the graphs, and their sizes.

    ``n`` counts all the nodes. ``is_first`` says that no other leaf has marked off the graphs yet.
    """
    values, steps = leaf.array, np.diff(leaf.array)
    is_named = leaf.suggested_role == "batch"
    neighbours_differ = steps.all()
    if is_used_as_category(leaf) and not is_named:
        return None
    picks_weights = leaf.was_used(How.LOOKS_UP) and not leaf.declaration
    if picks_weights and neighbours_differ:  # Ids: [0, 1, 2].
        return None
    if len(values) == n and lists_nodes_by_graph(leaf.original):
        return Field("node", Members(), layout=Listed()), np.array(list(map(len, leaf.original)))
    indexes_nodes = any(use.axis_length == n for use in leaf.uses)  # As in x[roots].
    may_end_at_the_last_node = values.max() >= n - 1  # Boundaries do, as in x[ptr[1:] - 1].
    if indexes_nodes and not may_end_at_the_last_node and not is_named:
        return None
    if len(values) == n and leaf.is_like_batch_vector:  # [0, 0, 0, 1, 1]
        is_plausible = is_first and not neighbours_differ and not leaf.suggests_categories
        return (Field("node", Owner()), np.bincount(values)) if is_named or is_plausible else None
    if values[0] == 0 and values[-1] == n and (steps > 0).all():  # [0, 3, 5]
        return Field("batch", Starts()), steps
    if values.sum() == n > len(values) and values.min() > 0:  # [3, 2]
        return Field("graph", Size()), values
    return None


def read_counts(leaf: Leaf, structure: Structure) -> None:
    """Read a leaf that counts each graph's edges or other rows, or says where they start."""
    has_joined_graphs = (
        structure.has_graph_boundaries and not structure.is_padded and not structure.node_types
    )
    is_index_vector = leaf.holds_integers and len(leaf.shape) == 1
    if not (has_joined_graphs and is_index_vector):
        return
    if leaf.declaration or is_used_as_category(leaf) or names.is_label(leaf.name):
        return
    if leaf.shape[0] == structure.num_graphs:  # [3, 2]
        rows, counts = "graph", leaf.array
    elif leaf.shape[0] == structure.num_graphs + 1 and leaf.array[0] == 0:  # [0, 3, 5]
        rows, counts = "batch", np.diff(leaf.array)
    else:
        return
    if structure.num_graphs == 1 and counts[0] <= LARGEST_BY_CHANCE:
        return
    edge_counts = np.bincount(structure.graphs_of_rows()[EDGES], minlength=structure.num_graphs)
    for counted in structure.sets_of_size(int(counts.sum()), prefers_edges=True):
        # The rows of a further set, such as faces, have no graphs yet to hold the counts against.
        is_further_set = counted.name not in set(Level)
        if is_further_set or (counted == EDGES and np.array_equal(counts, edge_counts)):
            kind = Size(counted.name) if rows == "graph" else Starts(counted.name)
            leaf.read_as(rows, kind, f"It counts each graph's {counted.name}s")
            return


def read_key_masks(leaves: Sequence[Leaf]) -> StackShape | None:
    """``[B, N + 1]`` or ``[B, N + 1, N + 1]``: a mask with a place for a token before the nodes.

    Returns the number of graphs and ``N``, or None if there is no such mask.
    """
    stack = None
    dense = [leaf for leaf in unread(leaves) if leaf.is_dense]
    # The (B, N) of each leaf with three or more axes, and of those that are not [B, N, ..., N].
    stacked_shapes = [leaf.shape for leaf in dense if len(leaf.shape) > 2]
    stacks = {shape[:2] for shape in stacked_shapes}
    with_features = {shape[:2] for shape in stacked_shapes if shape[1] != shape[-1]}
    for leaf in dense:
        if leaf.declared_role not in ("", "mask") or len(leaf.shape) < 2:
            continue
        count, *between, width = leaf.shape
        is_square = between[-1:] == [width]
        is_likely = is_square or names.says(leaf.name, names.MASK_WORDS)
        has_a_token = (count, width - 1) in stacks and (count, width) not in with_features
        if is_likely and has_a_token and (kind := _as_key_mask(leaf, is_square)):
            shape = between[:-1] if is_square else between
            leaf.read_as("batch", kind, _BY_VALUES, shape=tuple(shape))
            stack = StackShape(count, width - 1)
    return stack


def _as_key_mask(leaf: Leaf, is_square: bool) -> KeyMask | None:
    """The leaf as an attention mask, if a graph's queries share their keys, with padding last."""
    keys = leaf.array.reshape(leaf.shape[0], -1, leaf.shape[-1])  # [graphs, queries, N + 1]
    real_value = keys.flat[0]  # That of the token, which is never padding.
    is_real = keys == real_value
    padding_values = np.unique(keys[~is_real]).astype(float).tolist()
    has_token_and_a_node = is_real[..., :2].all()
    if len(padding_values) > 1 or not has_token_and_a_node or not is_padding_last(is_real):
        return None
    queries_differ = (keys != keys[:, :1]).any()
    if queries_differ:
        return None
    padding = padding_values[0] if padding_values else None
    return KeyMask(tokens=1, real=float(real_value), padding=padding, square=is_square)


def read_masks(leaves: Sequence[Leaf], stack: StackShape) -> None:
    """For padded graphs, read any mask of nodes or of pairs, and any list of sizes."""
    real = np.ones(stack, dtype=bool)  # [graphs, side]
    for leaf in unread(leaves):
        if leaf.declared_role not in ("", "mask") or not leaf.is_dense:
            continue
        if (flags := _read_node_mask(leaf, stack)) is not None:
            real = flags
        elif _holds_sizes(leaf, stack):
            real = np.arange(stack.max_nodes) < leaf.array[:, None]
            leaf.read_as("graph", Size(), _BY_VALUES)
    if real.all():
        return
    both = real[:, :, None] & real[:, None]  # [graphs, side, side]
    for leaf in unread(leaves):
        fits = leaf.is_dense and leaf.shape in (both.shape, (*both.shape, 1))
        if fits and np.array_equal(leaf.array.reshape(both.shape), both):
            leaf.read_as("pair", Mask(), _BY_VALUES, layout=Padded(), shape=leaf.shape[3:])


def _read_node_mask(leaf: Leaf, stack: StackShape) -> Array | None:
    """Read the leaf as a mask such as ``[[1, 1, 1], [1, 1, 0]]``, or its inverse.

    Returns which nodes are real. If it is no such mask, it stays unread and the result is None.
    """
    graphs, side = stack
    shapes = ((graphs, side), (graphs, side, 1), (graphs, 1, side), (graphs, 1, 1, side))
    if leaf.shape not in shapes or not np.isin(leaf.array, (0, 1)).all():
        return None
    flags = leaf.array.reshape(stack) != 0
    inverted = not flags[:, 0].any()
    real: Array = flags ^ inverted
    is_padded_at_the_end = real[:, 0].all() and is_padding_last(real)
    is_named = leaf.suggested_role == "mask" or names.says(leaf.name, names.MASK_WORDS)
    may_be_features = real.all() and not is_named and leaf.original_tensor.dtype != torch.bool
    if not is_padded_at_the_end or may_be_features:
        return None
    axis = 1 + leaf.original_tensor.shape[1:].index(side)
    leaf.read_as(
        "node",
        Mask(inverted),
        _BY_VALUES,
        layout=Padded(float(inverted)),
        shape=(1,) * (len(leaf.shape) - 2),
        axes=None if axis == 1 else (0, axis),
    )
    return real


def _holds_sizes(leaf: Leaf, stack: StackShape) -> bool:
    """Whether it has each graph's size, as ``[3, 2]`` does beside an array of ``[2, 3, F]``.

    The largest graph must fill the stack, unless the leaf is named as sizes.
    """
    if leaf.shape != (stack.num_graphs,) or not leaf.holds_integers or is_used_as_category(leaf):
        return False
    is_likely = names.says(leaf.name, names.SIZE_WORDS) or leaf.array.max() == stack.max_nodes
    return bool(is_likely and np.isin(leaf.array, range(1, stack.max_nodes + 1)).all())
