"""Reads the tensors of an example that have two node axes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from gnncheck.binding.example.leaves import WAY_OUT, Leaf
from gnncheck.binding.example.observed import Column, Observed
from gnncheck.binding.matrices import (
    Adjacency,
    Channel,
    Matrix,
    Pairwise,
    Weighted,
    known_adjacencies,
)
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array

_MAX_CHANNELS = 256


class _Layer(NamedTuple):
    """One channel: the keys ``row * n + column`` of its entries, sorted, and their values."""

    keys: Array
    values: Array
    absent: float = 0.0
    present: float = 1.0

    def at(self, keys: Array) -> Array:
        found = np.searchsorted(self.keys, keys)
        hit = np.append(self.keys, -1)[found] == keys
        return np.where(hit, np.append(self.values, 0)[found], 0.0)


def channel_axis(shape: Sequence[int], n: int, stacked: bool) -> int | None:
    """Where a matrix of this shape has its channels. Raises LookupError if it is no matrix."""
    inner = tuple(shape[stacked:])
    if inner == (n, n):
        return None
    if len(inner) == 3 and (n, n) in (inner[1:], inner[:2]):
        return int(stacked) if inner[1:] == (n, n) else -1
    raise LookupError


def read_matrices(
    leaves: Sequence[Leaf], observed: Observed, mask: Array | None, has_edges: bool
) -> None:
    """Give each leaf its slot. Unless there is an edge list, the matrices also give the edges."""
    n, sizes = len(observed.owner), np.bincount(observed.owner)
    layers = {leaf: _layers(leaf, n, mask) for leaf in leaves}
    possible = int((sizes * (sizes - 1)).sum())

    def off_diagonal(layer: _Layer) -> Array:
        return np.asarray(layer.keys[layer.keys // n != layer.keys % n])

    if not has_edges:
        every = [layer for each in layers.values() for layer in each]
        sparse = [layer for layer in every if len(off_diagonal(layer)) < possible]
        binary = [layer for layer in every if (layer.values == 1).all()]
        keys = np.unique(
            np.concatenate([np.empty(0, np.int64), *map(off_diagonal, sparse or binary)])
        )
        observed.edge_index = np.stack([keys // n, keys % n])
    edges = observed.edge_index
    edge_keys, diagonal_keys = edges[0] * n + edges[1], np.arange(n) * (n + 1)
    for leaf, each in layers.items():
        channels: list[Channel] = []
        valued: list[tuple[Array, Array]] = []
        for place, layer in enumerate(each):
            name = f"{leaf.path}[{place}]" if len(each) > 1 else leaf.path
            on_edges, diagonal = layer.at(edge_keys), layer.at(diagonal_keys)
            if not np.isin(off_diagonal(layer), edge_keys).all():
                observed.pairs[name] = _blocks(layer, observed.owner, leaf)
                channels.append(Pairwise(name))
            elif known := _recognise(edges, n, on_edges, diagonal, layer):
                channels.append(known)
            else:
                channels.append(Weighted(leaf.path, len(valued)))
                valued.append((diagonal, on_edges if len(on_edges) else np.zeros(1)))
        if valued:  # Drawn as whole rows, so that one-hot channels stay one-hot.
            on_nodes, on_edges = (np.stack(part, axis=1) for part in zip(*valued, strict=True))
            observed.columns += [
                Column("node", leaf.path, on_nodes),
                Column("edge", leaf.path, on_edges),
            ]
        stacked = mask is not None
        axis = channel_axis(leaf.shape, n if mask is None else mask.shape[1], stacked)
        leaf.slot = Matrix(
            channels,
            stacked,
            axis,
            leaf.value.dtype,
            leaf.value.layout,
            _padding_loops(leaf, mask, axis, each[0]),
        )


def _recognise(
    edges: Array, n: int, on_edges: Array, diagonal: Array, layer: _Layer
) -> Adjacency | None:
    if layer.absent:
        return Adjacency(loops=int(diagonal.all()), present=layer.present, absent=layer.absent)
    for known in known_adjacencies() if len(on_edges) else ():
        if all(
            np.allclose(a, b, 2e-3, 1e-6)
            for a, b in zip(known.entries(edges, n), (on_edges, diagonal), strict=True)
        ):
            return known
    return Adjacency() if not len(on_edges) and not diagonal.any() else None


def _layers(leaf: Leaf, n: int, mask: Array | None) -> list[_Layer]:
    if not leaf.is_dense:
        if leaf.shape != (n, n):
            raise InputError(f"cannot understand the sparse tensor {leaf.path}. {WAY_OUT}")
        entries = leaf.value.detach().to_sparse_coo().coalesce()
        (rows, columns), values = to_array(entries.indices()), to_array(entries.values())
        return [_Layer((rows * n + columns)[values != 0], values[values != 0].astype(float))]
    stack = leaf.array if mask is not None else leaf.array[None]
    real = np.ones((1, n), dtype=bool) if mask is None else mask
    axis = channel_axis(stack.shape, real.shape[1], stacked=True)
    channels = stack[None] if axis is None else np.moveaxis(stack, axis, 0)
    if len(channels) > _MAX_CHANNELS:
        raise InputError(f"{leaf.path} has over {_MAX_CHANNELS} channels. {WAY_OUT}")
    number = np.cumsum(real).reshape(real.shape) - 1
    inside = real[:, :, None] & real[:, None]
    layers = []
    for channel in channels:
        absent, present = _mask_values(channel[inside], leaf), 1.0
        if absent:
            channel, present = channel == 0, 0.0
        graph, rows, columns = np.nonzero((channel != 0) & inside)
        keys = number[graph, rows] * n + number[graph, columns]
        layers.append(_Layer(keys, channel[graph, rows, columns].astype(float), absent, present))
    return layers


def _mask_values(values: Array, leaf: Leaf) -> float:
    """What an attention mask holds where there is no edge, or 0 for any other matrix."""
    blocked = values[values != 0]
    if not len(blocked) or len(blocked) == len(values) or (blocked != blocked[0]).any():
        return 0.0
    forbids = (
        leaf.value.dtype == torch.bool
        and "mask" in leaf.name.lower()
        and not values[0]
        and 2 * len(blocked) > len(values)
    )
    return float(blocked[0]) if forbids or float(blocked[0]) <= -100 else 0.0


def _padding_loops(leaf: Leaf, mask: Array | None, axis: int | None, layer: _Layer) -> bool:
    """With no padding to go by, assume loops: an empty row would break a softmax."""
    if mask is None or mask.all() or axis is not None:
        return mask is not None and bool(mask.all())
    return bool((np.diagonal(leaf.array, axis1=1, axis2=2)[~mask] != layer.absent).any())


def _blocks(layer: _Layer, owner: Array, leaf: Leaf) -> list[Array]:
    n = len(owner)
    graphs = [np.flatnonzero(owner == place) for place in range(owner.max() + 1)]
    if not leaf.is_dense and n > 5000:
        raise InputError(f"{leaf.path} has entries off the graph's edges. {WAY_OUT}")
    return [layer.at(nodes[:, None] * n + nodes) for nodes in graphs]
