"""Reads the arrays of an example that have two axes for nodes, such as a dense adjacency.

Those are ``[N, N]``, ``[N, N, C]`` or ``[C, N, N]``, with a first axis for the graphs if these are
padded. A *channel* is one ``[N, N]`` slice. Each is compared with the edges, to see whether it is a
known adjacency, such as a normalised one, or holds weights, or has a value for every pair.

``structure`` has the nodes and edges that were found so far, and ``leaf.read_as`` gives a leaf its
field.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import torch

from gnncheck.generators.spec.batch import Entries
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.layouts import Joined, Layout, Padded
from gnncheck.generators.spec.matrix_kinds import SCALINGS, Adjacency, OnEdges
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.fitting import is_one_hot
from gnncheck.inference.example.leaf import Leaf, unread
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.sparse import sparse_layout
from gnncheck.inference.example.structure import Structure, entries_of, places_among
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

_MAX_CHANNELS = 256
#: A value this low is taken for an attention mask's stand-in for minus infinity.
_BLOCKING_BIAS = -100
#: Entries agree if they are as near as half precision allows.
_RELATIVE_GAP, _ABSOLUTE_GAP = 2e-3, 1e-6
_TWO_NODE_AXES = "It has two axes for nodes"
KNOWN_ADJACENCIES = [
    Adjacency(loops, scaling, laplacian)
    for laplacian, scaling, loops in product((False, True), SCALINGS, (0, 1, 2))
]


class _Channel(NamedTuple):
    """One matrix: the keys ``row * n + column`` of its entries, sorted, and their values.

    Entries that hold ``absent`` are left out. That is 0, or an attention mask's value for "no
    edge", or a tuple: the one-hot class for "no edge".
    """

    keys: Array
    values: Array
    absent: Any
    n: int

    @classmethod
    def of(cls, entries: Entries, n: int) -> "_Channel":
        return cls(entries.index[0] * n + entries.index[1], entries.values, entries.absent, n)

    @property
    def off_diagonal(self) -> Array:
        return np.asarray(self.keys[self.keys // self.n != self.keys % self.n])

    def at(self, keys: Array) -> Array:
        """The values at these keys, with 0 where there is no entry."""
        places = places_among(self.keys, keys)
        return np.where(places >= 0, np.append(self.values, 0)[places], 0.0)


def read_matrices(leaves: Sequence[Leaf], structure: Structure, has_edge_list: bool) -> None:
    """Read each unread leaf that is a matrix. With no edge list, also set ``structure.edges``."""
    has_other_inputs = len(unread(leaves)) > 1 or has_edge_list
    matrices = [leaf for leaf in unread(leaves) if _is_matrix(leaf, structure, has_other_inputs)]
    channels = {leaf: _channels(leaf, structure) for leaf in matrices}
    if matrices and not has_edge_list:
        every_channel = [channel for each in channels.values() for channel in each]
        structure.edges = _edges_shown_by(every_channel, structure)
    for leaf in unread(leaves):
        if _has_a_table_for_each_pair(leaf, structure):
            leaf.read_as("pair", Scalar(), _TWO_NODE_AXES, shape=leaf.shape[3:], layout=Padded())
    for leaf in matrices:
        _read_matrix(
            leaf, [_kind_of(channel, structure.edges) for channel in channels[leaf]], structure
        )


def _edges_shown_by(channels: Sequence[_Channel], structure: Structure) -> Array:
    """``[2, E]``: the pairs that have an entry in any channel that lacks some pairs.

    A channel with an entry for every pair, such as distances, says nothing of the edges. If all are
    so, those that hold only ones are taken for a complete graph.
    """
    graph_sizes, n = np.bincount(structure.graph_of_node), structure.num_nodes
    num_pairs = (graph_sizes * (graph_sizes - 1)).sum()
    sparse = [channel for channel in channels if len(channel.off_diagonal) < num_pairs]
    binary = [channel for channel in channels if np.isin(channel.values, (0, 1)).all()]
    keys_by_channel = [channel.off_diagonal for channel in sparse or binary]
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


def _channel_axis(shape: Sequence[int], structure: Structure) -> int | None:
    """The axis of ``C`` in ``[N, N, C]`` or ``[C, N, N]``, which may be stacked. Else None."""
    graph_axes = 0 if not structure.is_padded else 1
    square = (structure.node_axis_length, structure.node_axis_length)
    one_graph = tuple(shape[graph_axes:])
    if one_graph[:-1] == square:
        return len(shape) - 1
    if one_graph[1:] == square:
        return graph_axes
    return None


def _is_matrix(leaf: Leaf, structure: Structure, has_other_inputs: bool) -> bool:
    """Whether it has two axes for nodes, and is not features that happen to be ``N`` wide.

    The best evidence decides: what the user declared, then what renumbering the example has shown,
    then its name, and last its values.
    """
    one_graph = leaf.shape if not structure.is_padded else leaf.shape[1:]
    has_channels = _channel_axis(leaf.shape, structure) is not None
    if one_graph != (structure.node_axis_length, structure.node_axis_length) and not has_channels:
        return False
    if leaf.is_declared:
        return leaf.declared_role.endswith("adjacency")
    if leaf.known_node_axes is not None:
        return len(leaf.known_node_axes) == 2
    if not leaf.is_dense or leaf.suggested_role == "adjacency" or has_channels:
        return True
    is_named_as_features = leaf.suggested_role in ("node", "positions")
    if is_named_as_features and has_other_inputs:  # With F equal to N by chance.
        return False
    has_zeros = bool((leaf.array == 0).any())
    return has_zeros or np.allclose(leaf.array, leaf.array.swapaxes(-1, -2))  # Or is symmetric.


def _channels(leaf: Leaf, structure: Structure) -> list[_Channel]:
    """The leaf's channels. One-hot types of edge, ``[N, N, types]``, count as a single channel."""
    axis, n = _channel_axis(leaf.shape, structure), structure.num_nodes
    tensor = leaf.tensor.transpose(-1, -2) if names.is_transposed(leaf.name) else leaf.tensor
    if axis is not None:
        if leaf.shape[axis] > _MAX_CHANNELS:
            raise InputError(f"{leaf.path} has over {_MAX_CHANNELS} channels. {ADVICE_TO_USE_CALL}")
        channels_last = tensor.movedim(axis, -1)
        entries = _all_entries(channels_last, structure)
        pairs = entries.values[entries.index[0] != entries.index[1]]  # [pairs, C]
        if is_one_hot(pairs):
            no_edge = tuple(np.eye(pairs.shape[1])[0].tolist())  # The first class.
            return [_Channel.of(entries_of(channels_last, structure.real_nodes, no_edge), n)]
    return [
        _Channel.of(
            entries_of(matrix, structure.real_nodes, _blocked_value(matrix, leaf, structure)), n
        )
        for matrix in ([tensor] if axis is None else tensor.unbind(axis))
    ]


def _all_entries(matrix: torch.Tensor, structure: Structure) -> Entries:
    """A dense matrix's entries for all pairs of real nodes, since no value equals NaN."""
    return entries_of(matrix, structure.real_nodes, absent=np.nan)


def _blocked_value(matrix: torch.Tensor, leaf: Leaf, structure: Structure) -> float:
    """What an attention mask holds where there is no edge, or 0 for any other matrix."""
    if not leaf.is_dense:
        return 0.0
    values = _all_entries(matrix, structure).values
    nonzero = values[values != 0]
    has_zero_and_one_other = 0 < len(nonzero) < len(values) and (nonzero == nonzero[0]).all()
    if not has_zero_and_one_other:
        return 0.0
    other = float(nonzero[0])
    is_boolean_mask = leaf.original_tensor.dtype == torch.bool and names.says(
        leaf.name, names.MASK_WORDS
    )
    # True means "blocked" if the first node's pair with itself is False, and most pairs are True.
    true_means_blocked = is_boolean_mask and not values[0] and 2 * len(nonzero) > len(values)
    return other if true_means_blocked or other <= _BLOCKING_BIAS else 0.0


def _kind_of(channel: _Channel, edges: Array) -> Kind:
    """What a channel is: a known adjacency, values on the edges, or values on all pairs."""
    n = channel.n
    edge_keys, diagonal_keys = edges[0] * n + edges[1], np.arange(n) * (n + 1)
    if not np.isin(channel.off_diagonal, edge_keys).all():
        return Scalar()
    if isinstance(channel.absent, tuple):  # One-hot classes, of which one is "no edge".
        return OnEdges(Scalar(), Scalar(), channel.absent)
    if channel.absent:  # An attention mask.
        loops = np.isin(diagonal_keys, channel.keys).all()
        return Adjacency(loops=int(loops), present=0.0, absent=channel.absent)
    on_edges, on_diagonal = channel.at(edge_keys), channel.at(diagonal_keys)
    if len(edge_keys):
        for known in KNOWN_ADJACENCIES:
            if all(map(_is_close, known.entries(edges, n), (on_edges, on_diagonal))):
                return known
    elif not on_diagonal.any():  # It is all zeros.
        return Adjacency()
    return OnEdges(Scalar(), diagonal=Scalar() if on_diagonal.any() else None)


def _is_close(expected: Array, found: Array) -> bool:
    return bool(np.allclose(expected, found, rtol=_RELATIVE_GAP, atol=_ABSOLUTE_GAP))


def _read_matrix(leaf: Leaf, kinds: list[Kind], structure: Structure) -> None:
    """Give the leaf its field, from the kind of each channel.

    If its channels differ in kind, it is cut into pieces that each get a field of their own.
    """
    axis = _channel_axis(leaf.shape, structure)
    if axis is None:
        axes = None
        if names.is_transposed(leaf.name):
            axes = (1, 0) if not structure.is_padded else (0, 2, 1)
        layout = _layout(leaf, leaf.tensor, kinds[0], structure)
        leaf.read_as("pair", kinds[0], _TWO_NODE_AXES, layout=layout, axes=axes)
        return
    runs = _runs_of_channels(kinds)
    if len(runs) > 1:
        for piece, run in zip(leaf.cut(axis, [len(run) for run in runs]), runs, strict=True):
            _read_matrix(piece, run, structure)
        return
    kind = kinds[0]
    if isinstance(kind, OnEdges):  # It stands for all the channels, and any may have a diagonal.
        kind = replace(kind, diagonal=Scalar())
    are_channels_last = axis == len(leaf.shape) - 1
    other_axes = tuple(each for each in range(len(leaf.shape)) if each != axis)
    leaf.read_as(
        "pair",
        kind,
        _TWO_NODE_AXES,
        shape=(leaf.shape[axis],),
        layout=_layout(leaf, leaf.tensor.movedim(axis, -1), kind, structure),
        axes=None if are_channels_last else other_axes,
    )


def _runs_of_channels(kinds: list[Kind]) -> list[list[Kind]]:
    """Group consecutive channels of one sort. Each known adjacency makes a group by itself.

    The channels of a group are drawn together, so that one-hot ones stay one-hot.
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
    if isinstance(fill, list):
        return Padded(tuple(fill) if any(fill) else 0.0)
    return Padded(fill, diagonal=None if diagonal == fill else diagonal)
