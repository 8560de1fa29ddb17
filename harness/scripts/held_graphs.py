"""Tells by their values whether a module holds a graph, or learns one for its own nodes."""

from typing import Any

from torch import nn

from gnncheck.inference.fixed.array_types import is_dense_adjacency, is_sparse_matrix
from gnncheck.inference.fixed.edge_lists import possible_edge_lists
from gnncheck.inference.fixed.holdings import held_values
from gnncheck.inference.fixed.paths import arrays_in
from gnncheck.inference.fixed.proposing import lengths_shared_with_tables

#: Signals on a graph are ``[B, T, N, C]``. A sequence model's have an axis less.
_SIGNAL_AXES = 4


def keeps_graph(module: nn.Module, args: tuple[Any, ...]) -> bool:
    """Whether the module holds an adjacency or edges, or a table with a row for each node.

    ``args`` are those of a call of it, whose shapes tell how many nodes there may be.
    """
    held = arrays_in(held_values(module))
    untrained = {path: array for path, array in held.items() if not array.requires_grad}
    if any(is_sparse_matrix(array) for array in untrained.values()):
        return True
    # A dense graph is known by being square. So are a frozen convolution's kernels: skip those.
    plain = [array for array in untrained.values() if not isinstance(array, nn.Parameter)]
    if any(map(is_dense_adjacency, plain)) or possible_edge_lists(untrained):
        return True

    given = arrays_in({"args": args})
    signals = {path: array for path, array in given.items() if array.dim() == _SIGNAL_AXES}
    # The weights of a layer are matrices too, and belong to no node.
    of_layers = {id(each.weight) for each in module.modules() if isinstance(each, nn.Linear)}
    tables = {
        path: array
        for path, array in held.items()
        if array.dim() == 2
        if id(array) not in of_layers
    }
    return bool(lengths_shared_with_tables(signals, tables))
