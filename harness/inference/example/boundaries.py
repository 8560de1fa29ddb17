"""Finds the leaves of an example that say where each graph of a batch ends.

Graphs that are *joined* end to end have a batch vector, a ``ptr``, or their sizes. Graphs that are
padded into a *stack*, ``[B, N, ...]``, have masks or sizes.

``leaf.read_as`` gives a leaf its field, and ``leaf.uses`` is the indexing that the model was seen
to do with it. A *doubt* tells the user of another meaning that could not be ruled out.
"""

from collections.abc import Sequence

import numpy as np
import torch

from gnncheck.generators.spec.batch import EDGES, WHOLE_CALL, Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Listed, Padded
from gnncheck.generators.spec.structure_kinds import KeyMask, Mask, Members, Owner, Size, Starts
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import could_not_be_watched, is_used_as_category
from gnncheck.inference.example.integer_lists import lists_nodes_by_graph
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.stacks import StackShape, is_padding_last
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure, group_of_each
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import Array

_BY_VALUES = "Its values mark off the graphs"


def read_joined_boundaries(leaves: Sequence[Leaf], n: int, edges: Array) -> None:
    """Read the leaves that say which graph each node is in, among ``n`` joined nodes.

    No edge may run between two graphs. If there are several such leaves, they must all agree.
    """
    graph_of_node = None
    candidates = list(filter(_may_hold_boundaries, unassigned(leaves)))
    named_first = sorted(candidates, key=lambda leaf: leaf.suggested_role != "batch")
    for leaf in named_first:
        found = _as_boundaries(leaf, n, are_graphs_known=graph_of_node is not None)
        if found is None:
            continue
        field, graph_sizes = found
        proposed = group_of_each(graph_sizes)
        edges_stay_inside = (proposed[edges[0]] == proposed[edges[1]]).all()
        agrees = graph_of_node is None or np.array_equal(graph_of_node, proposed)
        if edges_stay_inside and agrees:
            graph_of_node = proposed
            # Edges that all stay inside the groups are evidence that those are graphs.
            is_in_doubt = len(graph_sizes) > 1 and not edges.size and _may_hold_clusters(leaf)
            doubt = _doubt_about_clusters(leaf) if is_in_doubt else ""
            leaf.read_as(field.rows, field.kind, _BY_VALUES, doubt, layout=field.layout)


def _may_hold_boundaries(leaf: Leaf) -> bool:
    is_index_vector = leaf.holds_integers and len(leaf.shape) == 1 and leaf.shape[0] > 0
    # A PyG Batch has its own `batch` and `ptr`, so its other attributes hold something else.
    is_collated_value = leaf.in_pyg_data and leaf.name not in ("batch", "ptr")
    is_something_else = leaf.declared_role not in ("", "batch") or leaf.known_to_index_nodes
    return is_index_vector and not is_collated_value and not is_something_else


def _may_hold_clusters(leaf: Leaf) -> bool:
    """Whether a supposed batch vector may be sorted cluster numbers, which look just like one."""
    if leaf.suggested_role == "batch" or names.says(leaf.name, names.BATCH_WORDS):
        return False
    is_batch_vector = leaf.is_like_batch_vector and not lists_nodes_by_graph(leaf.original)
    # Unpooling, as in pooled[cluster], is typical of clusters. It may also have happened unseen.
    may_unpool = leaf.was_used(How.GATHERS) or could_not_be_watched(leaf)
    return is_batch_vector and may_unpool


def _doubt_about_clusters(leaf: Leaf) -> str:
    return (
        f"{leaf.path} was read as a batch vector. If it is, say inputs={{{leaf.path!r}: 'batch'}}; "
        "if it holds cluster numbers, 'ref:cluster'."
    )


def _as_boundaries(leaf: Leaf, n: int, are_graphs_known: bool) -> tuple[Field, Array] | None:
    """The leaf's field and the size of each graph, if its values can split ``n`` nodes into graphs.

    ``are_graphs_known`` says that an earlier leaf has already split them.
    """
    values, steps = leaf.array, np.diff(leaf.array)
    is_named = leaf.suggested_role == "batch"
    # As a batch vector, [0, 1, 2] would mean three graphs of one node each. It more likely holds
    # an id for each node.
    changes_at_every_node = steps.all()
    if is_used_as_category(leaf) and not is_named:
        return None
    if leaf.was_used(How.LOOKS_UP) and not leaf.is_declared and changes_at_every_node:
        return None  # The ids of an embedding, whatever its name.
    if len(values) == n and lists_nodes_by_graph(leaf.original):  # [[0, 1, 2], [3, 4]]
        return Field("node", Members(), layout=Listed()), np.array(list(map(len, leaf.original)))

    # x[roots] picks some nodes. Boundaries can do that too, as in x[ptr[1:] - 1], but then they
    # reach the last node.
    indexes_nodes = any(use.axis_length == n for use in leaf.uses)
    if indexes_nodes and values.max() < n - 1 and not is_named:
        return None

    if len(values) == n and leaf.is_like_batch_vector:  # [0, 0, 0, 1, 1]
        # A call needs only one batch vector, so a second with no such name is something else.
        may_be_other = are_graphs_known or changes_at_every_node or leaf.suggests_categories
        if may_be_other and not is_named:
            return None
        return Field("node", Owner()), np.bincount(values)
    if values[0] == 0 and values[-1] == n and (steps > 0).all():  # [0, 3, 5]
        return Field(WHOLE_CALL, Starts()), steps
    if values.sum() == n > len(values) and values.min() > 0:  # [3, 2]
        return Field("graph", Size()), values
    return None


def read_counts(leaf: Leaf, structure: Structure) -> None:
    """Read a leaf that counts each graph's edges or faces, or says where those start."""
    if not structure.has_graph_boundaries or structure.is_padded or structure.node_types:
        return
    if not leaf.holds_integers or len(leaf.shape) != 1:
        return
    if leaf.is_declared or is_used_as_category(leaf) or names.is_label(leaf.name):
        return
    if leaf.shape[0] == structure.num_graphs:  # [3, 2]
        rows, counts = "graph", leaf.array
    elif leaf.shape[0] == structure.num_graphs + 1 and leaf.array[0] == 0:  # [0, 3, 5]
        rows, counts = WHOLE_CALL, np.diff(leaf.array)
    else:
        return
    if structure.num_graphs == 1 and counts[0] <= LARGEST_BY_CHANCE:  # [2] may be anything.
        return
    edge_counts = np.bincount(structure.graphs_of_rows()[EDGES], minlength=structure.num_graphs)
    for counted in structure.sets_of_size(int(counts.sum()), prefers_edges=True):
        # Counts of edges can be checked graph by graph. For faces, only the total is known.
        is_further_set = counted.name not in set(Level)
        if is_further_set or (counted == EDGES and np.array_equal(counts, edge_counts)):
            kind = Size(counted.name) if rows == "graph" else Starts(counted.name)
            leaf.read_as(rows, kind, f"It counts each graph's {counted.name}s")
            return


def read_attention_masks(leaves: Sequence[Leaf]) -> StackShape | None:
    """Read the masks that have a place for a token before the nodes, as Graphormer's has.

    Beside features of ``[B, N, F]``, such a mask is ``[B, N + 1]`` or ``[B, N + 1, N + 1]``.
    Returns ``(B, N)``, or None if there is no such mask.
    """
    stack = None
    dense = [leaf for leaf in unassigned(leaves) if leaf.is_dense]
    long_shapes = [leaf.shape for leaf in dense if len(leaf.shape) > 2]
    leading_axes = {shape[:2] for shape in long_shapes}
    leading_axes_of_features = {shape[:2] for shape in long_shapes if shape[1] != shape[-1]}
    for leaf in dense:
        if leaf.declared_role not in ("", "mask") or len(leaf.shape) < 2:
            continue
        graphs, *middle_axes, keys = leaf.shape
        is_square = middle_axes[-1:] == [keys]
        is_likely = is_square or names.says(leaf.name, names.MASK_WORDS)
        has_one_key_more = (graphs, keys - 1) in leading_axes
        # Beside features of [B, keys, F], every key is a node, and this is an ordinary mask.
        are_all_keys_nodes = (graphs, keys) in leading_axes_of_features
        if not is_likely or not has_one_key_more or are_all_keys_nodes:
            continue
        if kind := _as_key_mask(leaf, is_square):
            other_axes = middle_axes[:-1] if is_square else middle_axes  # Such as the heads.
            leaf.read_as(WHOLE_CALL, kind, _BY_VALUES, shape=tuple(other_axes))
            stack = StackShape(graphs, keys - 1)
    return stack


def _as_key_mask(leaf: Leaf, is_square: bool) -> KeyMask | None:
    """The kind of an attention mask, if the leaf only hides each graph's padding, which is last."""
    keys = leaf.array.reshape(leaf.shape[0], -1, leaf.shape[-1])  # [graphs, queries, N + 1]
    real_value = keys.flat[0]  # That of the token, which is never padding.
    is_real = keys == real_value
    padding_values = np.unique(keys[~is_real]).astype(float).tolist()
    has_token_and_a_node = is_real[..., :2].all()
    if len(padding_values) > 1 or not has_token_and_a_node or not is_padding_last(is_real):
        return None
    queries_differ = (keys != keys[:, :1]).any()
    if queries_differ:  # Padding is hidden from all queries alike, so this mask says more.
        return None
    padding = padding_values[0] if padding_values else None
    return KeyMask(tokens=1, real=float(real_value), padding=padding, square=is_square)


def read_padding_masks(leaves: Sequence[Leaf], stack: StackShape) -> None:
    """For padded graphs, read any mask of nodes or of pairs, and any list of sizes."""
    real = np.ones(stack, dtype=bool)  # [B, N]
    for leaf in unassigned(leaves):
        if leaf.declared_role not in ("", "mask") or not leaf.is_dense:
            continue
        if (flags := _read_node_mask(leaf, stack)) is not None:
            real = flags
        elif _holds_sizes(leaf, stack):
            real = np.arange(stack.max_nodes) < leaf.array[:, None]
            leaf.read_as("graph", Size(), _BY_VALUES)
    if real.all():
        return
    both = real[:, :, None] & real[:, None]  # [B, N, N]
    for leaf in unassigned(leaves):
        fits = leaf.is_dense and leaf.shape in (both.shape, (*both.shape, 1))
        if fits and np.array_equal(leaf.array.reshape(both.shape), both):
            leaf.read_as("pair", Mask(), _BY_VALUES, layout=Padded(), shape=leaf.shape[3:])


def _read_node_mask(leaf: Leaf, stack: StackShape) -> Array | None:
    """Read the leaf as a mask such as ``[[1, 1, 1], [1, 1, 0]]``, or its inverse.

    Returns which nodes are real. If it is no such mask, it stays unassigned and the result is None.
    """
    graphs, n = stack
    shapes = ((graphs, n), (graphs, n, 1), (graphs, 1, n), (graphs, 1, 1, n))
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
    axis = 1 + leaf.original_tensor.shape[1:].index(n)  # That of the nodes.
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
