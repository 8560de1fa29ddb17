"""Reads the arrays of an example that have two axes for nodes, such as a dense adjacency.

Such a *matrix* is ``[N, N]``, ``[N, N, C]`` or ``[C, N, N]``, with a first axis for the graphs if
these are padded. A *channel* is one ``[N, N]`` slice. Each channel gets a kind: an ``Adjacency``
follows from the edges, ``OnEdges`` has free values on the edges, and ``Scalar`` has free values for
all pairs.

``structure`` has the nodes and edges that were found so far, and ``leaf.read_as`` gives a leaf its
field. The example's call may have been repeated with its nodes renumbered, to see which axes count
nodes. ``leaf.known_node_axes`` is then those axes, and is otherwise None.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.layouts import Joined, Layout, Padded
from gnncheck.generators.spec.matrix_kinds import Adjacency, OnEdges
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.channel_kinds import kind_of_channel
from gnncheck.inference.example.channels import Channel, channel_axis, channels_of
from gnncheck.inference.example.leaf import Leaf, unassigned
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.structure import Structure
from gnncheck.reference.graphs.graph import Array

#: Tells the user why a leaf was read as a matrix.
_REASON = "It has two axes for nodes"


def read_matrices(leaves: Sequence[Leaf], structure: Structure, has_edge_list: bool) -> None:
    """Read each unassigned matrix. With no edge list, also set ``structure.edges``."""
    has_other_inputs = len(unassigned(leaves)) > 1 or has_edge_list
    matrices = [
        leaf for leaf in unassigned(leaves) if _is_matrix(leaf, structure, has_other_inputs)
    ]
    channels = {leaf: channels_of(leaf, structure) for leaf in matrices}
    if matrices and not has_edge_list:
        every_channel = [channel for each in channels.values() for channel in each]
        structure.edges = _edges_shown_by(every_channel, structure)
    for leaf in unassigned(leaves):
        if _has_a_table_for_each_pair(leaf, structure):
            leaf.read_as("pair", Scalar(), _REASON, shape=leaf.shape[3:], layout=Padded())
    for leaf in matrices:
        kinds = [kind_of_channel(channel, structure.edges) for channel in channels[leaf]]
        _read_matrix(leaf, kinds, structure)


def _edges_shown_by(channels: Sequence[Channel], structure: Structure) -> Array:
    """``[2, E]``: the pairs that have an entry in any channel that lacks some pairs.

    A channel with an entry for every pair, such as distances, says nothing of the edges. But if
    every channel is full, a channel that holds only ones is taken for the adjacency of a complete
    graph.
    """
    graph_sizes, n = np.bincount(structure.graph_of_node), structure.num_nodes
    num_pairs = (graph_sizes * (graph_sizes - 1)).sum()
    not_full = [channel for channel in channels if len(channel.off_diagonal) < num_pairs]
    binary = [channel for channel in channels if np.isin(channel.values, (0, 1)).all()]
    # An entry's key is row * n + column.
    keys_by_channel = [channel.off_diagonal for channel in not_full or binary]
    keys = np.unique(np.hstack([np.empty(0, int), *keys_by_channel]))
    return np.stack([keys // n, keys % n])


def _has_a_table_for_each_pair(leaf: Leaf, structure: Structure) -> bool:
    """Whether it is ``[B, N, N, steps, F]``, as the features along each shortest path are."""
    if not structure.is_padded or leaf.is_declared:
        return False
    is_stack_of_pairs = leaf.shape[:3] == (
        structure.num_graphs,
        structure.node_axis_length,
        structure.node_axis_length,
    )
    return is_stack_of_pairs and len(leaf.shape[3:]) > 1


def _is_matrix(leaf: Leaf, structure: Structure, has_other_inputs: bool) -> bool:
    """Whether it has two axes for nodes, and is not features that happen to be ``N`` wide.

    The best evidence decides: what the user declared, then the known node axes, then the leaf's
    name, and last its values.
    """
    one_graph = leaf.shape[1:] if structure.is_padded else leaf.shape
    has_channels = channel_axis(leaf.shape, structure) is not None
    if one_graph != (structure.node_axis_length, structure.node_axis_length) and not has_channels:
        return False
    if leaf.is_declared:
        return leaf.declared_role.endswith("adjacency")
    if leaf.known_node_axes is not None:
        return len(leaf.known_node_axes) == 2
    if not leaf.is_dense or leaf.suggested_role == "adjacency" or has_channels:
        return True
    is_named_as_features = leaf.suggested_role in ("node", "positions")
    # Features are [N, N] if F equals N by chance. But a model's only input may be the graph, even
    # if it is named `x`.
    if is_named_as_features and has_other_inputs:
        return False
    # Random features have no zeros and are not symmetric, so either sign speaks for a matrix.
    has_zeros = bool((leaf.array == 0).any())
    return has_zeros or _is_symmetric(leaf.array)


def _is_symmetric(matrix: Array) -> bool:
    return bool(np.allclose(matrix, matrix.swapaxes(-1, -2)))


def _read_matrix(leaf: Leaf, kinds: list[Kind], structure: Structure) -> None:
    """Give the leaf its field, from the kind of each channel.

    If its channels differ in kind, it is cut into pieces that each get a field of their own. A
    field's ``axes`` say where the leaf has its graphs, sources and targets, if those are not first.
    """
    axis = channel_axis(leaf.shape, structure)
    if axis is None:
        axes = None
        if names.is_transposed(leaf.name):
            axes = (0, 2, 1) if structure.is_padded else (1, 0)
        layout = _layout(leaf, leaf.tensor, kinds[0], structure)
        leaf.read_as("pair", kinds[0], _REASON, layout=layout, axes=axes)
        return
    runs = _runs_of_channels(kinds)
    if len(runs) > 1:
        for piece, run in zip(leaf.cut(axis, [len(run) for run in runs]), runs, strict=True):
            _read_matrix(piece, run, structure)
        return
    kind = kinds[0]
    if isinstance(kind, OnEdges):
        # The first channel's kind stands for all, and a later channel may have a diagonal.
        kind = replace(kind, diagonal=Scalar())
    are_channels_last = axis == len(leaf.shape) - 1
    other_axes = tuple(each for each in range(len(leaf.shape)) if each != axis)
    leaf.read_as(
        "pair",
        kind,
        _REASON,
        shape=(leaf.shape[axis],),
        layout=_layout(leaf, leaf.tensor.movedim(axis, -1), kind, structure),
        axes=None if are_channels_last else other_axes,
    )


def _runs_of_channels(kinds: list[Kind]) -> list[list[Kind]]:
    """Group consecutive channels of one kind, except that each ``Adjacency`` stays by itself.

    So (Adjacency, Adjacency, OnEdges, OnEdges) gives three groups. The channels of a group are
    drawn together, so that one-hot channels stay one-hot.
    """
    runs: list[list[Kind]] = []
    for kind_type, run in groupby(kinds, key=type):
        if issubclass(kind_type, Adjacency):
            runs += [[kind] for kind in run]
        else:
            runs.append(list(run))
    return runs


def _layout(leaf: Leaf, matrix: torch.Tensor, kind: Kind, structure: Structure) -> Layout:
    """How the graphs share the matrix, and what any padding holds."""
    if not leaf.is_dense:
        return sparse_layout(leaf)
    if structure.real_nodes is None:
        return Joined()
    if structure.real_nodes.all():
        # The example has no padding to copy. If its nodes have loops, padding gets them too, since
        # an empty row would break a softmax.
        if isinstance(kind, Adjacency):
            return Padded(fill=kind.absent, diagonal=kind.present if kind.loops else None)
        return Padded()
    # In the first graph that has padding, the last row is taken to be padding.
    padded_graph = int((~structure.real_nodes).any(axis=1).argmax())
    fill = matrix[padded_graph, -1, 0].float().tolist()
    diagonal = matrix[padded_graph, -1, -1].float().tolist()
    if isinstance(fill, list):  # It has a value for each channel.
        return Padded(tuple(fill) if any(fill) else 0.0)
    return Padded(fill, diagonal=None if diagonal == fill else diagonal)
