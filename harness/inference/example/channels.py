"""Takes a matrix of an example apart into *channels*: slices of ``[N, N]``, with their entries.

``[N, N]`` is one channel, and ``[N, N, C]`` or ``[C, N, N]`` is C channels. If the graphs are
padded, the matrix has a first axis for the graphs too, as in ``[B, N, N, C]``. ``structure`` has
the example's number of nodes, and says which nodes are real and which are padding. A channel
numbers the real nodes of all graphs end to end, so it is the same however the matrix was stored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gnncheck.generators.spec.batch import Entries
from gnncheck.inference import names
from gnncheck.inference.example.fitting import is_one_hot
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.structure import Structure, entries_of, places_among
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

#: A matrix with more channels than this is refused.
_MAX_CHANNELS = 256
#: A value this low is taken for an attention mask's stand-in for minus infinity.
_BLOCKING_BIAS = -100


class Channel(NamedTuple):
    """The entries of one ``[n, n]`` matrix. For ``[[0, 5], [7, 0]]``, the keys are ``[1, 2]``.

    Attributes:
        keys: ``row * n + column`` for each entry, sorted.
        values: the value of each entry.
        absent: what the matrix holds where it has no entry. That is mostly 0. It may be an
            attention mask's value for "no edge", or a tuple: the one-hot class for "no edge".
    """

    keys: Array
    values: Array
    absent: Any
    n: int

    @property
    def off_diagonal(self) -> Array:
        """The keys of the entries between two different nodes."""
        rows, columns = np.divmod(self.keys, self.n)
        return np.asarray(self.keys[rows != columns])

    def at(self, keys: Array) -> Array:
        """The values at these keys, with 0 where there is no entry."""
        places = places_among(self.keys, keys)  # -1 for a key that is not there.
        # The appended 0 gives the place -1 something to index, even if there are no values at all.
        return np.where(places >= 0, np.append(self.values, 0)[places], 0.0)


def channel_axis(shape: Sequence[int], structure: Structure) -> int | None:
    """The axis of ``C`` in ``[N, N, C]`` or ``[C, N, N]``, after any axis of graphs. Else None."""
    first_axis = 1 if structure.is_padded else 0
    square = (structure.node_axis_length, structure.node_axis_length)
    one_graph = tuple(shape[first_axis:])
    if one_graph[:-1] == square:
        return len(shape) - 1
    if one_graph[1:] == square:
        return first_axis
    return None


def channels_of(leaf: Leaf, structure: Structure) -> list[Channel]:
    """The leaf's channels. One-hot types of edge, ``[N, N, types]``, count as a single channel."""
    axis = channel_axis(leaf.shape, structure)
    # A name such as adj_t says that the targets are on the rows.
    tensor = leaf.tensor.transpose(-1, -2) if names.is_transposed(leaf.name) else leaf.tensor
    if axis is not None:
        if leaf.shape[axis] > _MAX_CHANNELS:
            raise InputError(f"{leaf.path} has over {_MAX_CHANNELS} channels. {ADVICE_TO_USE_CALL}")
        channels_last = tensor.movedim(axis, -1)
        entries = _all_entries(channels_last, structure)
        sources, targets = entries.index
        off_diagonal = entries.values[sources != targets]  # [pairs, C]
        if is_one_hot(off_diagonal):
            no_edge = tuple(np.eye(off_diagonal.shape[1])[0].tolist())  # The first class.
            return [_channel(channels_last, no_edge, structure)]
    matrices = [tensor] if axis is None else tensor.unbind(axis)
    return [
        _channel(matrix, _value_for_no_edge(matrix, leaf, structure), structure)
        for matrix in matrices
    ]


def _channel(matrix: torch.Tensor, absent: Any, structure: Structure) -> Channel:
    entries, n = entries_of(matrix, structure.real_nodes, absent), structure.num_nodes
    rows, columns = entries.index
    return Channel(rows * n + columns, entries.values, absent, n)


def _all_entries(matrix: torch.Tensor, structure: Structure) -> Entries:
    """A dense matrix's entries for all pairs of real nodes, row by row, zeros included."""
    # `entries_of` drops the entries that equal `absent`. NaN equals nothing, so none is dropped.
    return entries_of(matrix, structure.real_nodes, absent=np.nan)


def _value_for_no_edge(matrix: torch.Tensor, leaf: Leaf, structure: Structure) -> float:
    """What one channel of the leaf holds where there is no edge.

    That is 0, except in an attention mask, which holds 0 on the edges and one other value
    elsewhere.
    """
    if not leaf.is_dense:
        return 0.0
    values = _all_entries(matrix, structure).values
    nonzero = values[values != 0]
    has_zero_and_one_other_value = 0 < len(nonzero) < len(values) and (nonzero == nonzero[0]).all()
    if not has_zero_and_one_other_value:
        return 0.0

    # A mask that is added to the scores: [[0, -inf], [-inf, 0]].
    nonzero_value = float(nonzero[0])
    if nonzero_value <= _BLOCKING_BIAS:
        return nonzero_value

    # A boolean mask in which True means "may not attend": [[False, True], [True, False]]. A node
    # may attend to itself, and most pairs are no edges, which shows that True has this meaning.
    is_boolean = leaf.original_tensor.dtype == torch.bool
    if is_boolean and names.says(leaf.name, names.MASK_WORDS):
        first_node_with_itself = values[0]
        is_mostly_true = 2 * len(nonzero) > len(values)
        if not first_node_with_itself and is_mostly_true:
            return 1.0
    return 0.0
