"""Knows the item behind each prediction by a hash of its inputs, which is its *fingerprint*.

    train = TUDataset(root, name).shuffle()[:150]
    test = TUDataset(root, name).shuffle()[150:]      # Other arrays, but mostly the same graphs.

Such a leak shows only in the contents. An item is a node or a graph, and has three fingerprints,
which the ``Basis`` lists. They are computed from the ``History`` of the predictions, which has a
hash of each row of the features, the edges, and the *gathers* that picked the predictions' rows.
Labels are left out, since a script may rescale or encode them for training alone.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, scrambled
from gnncheck.scripts.auditing.tracking.history import Features, History

#: How many rounds of colour refinement describe the neighbourhood of a node.
_ROUNDS = 3


class Basis(IntEnum):
    """What a fingerprint is a hash of."""

    #: The item's own features. It survives sampling neighbours and dropping edges.
    FEATURES = 0
    #: Its features and the edges around it. It tells apart items that have the same features.
    EVERYTHING = 1
    #: Only the edges around it. It survives noise in the features.
    EDGES = 2


class Fingerprints(NamedTuple):
    """The fingerprints of some items.

    Attributes:
        hashes: of shape ``[bases, items]``.
        are_pooled: whether each is a sum over the nodes of a graph.
        are_graphs: whether each item is a graph, be it pooled or one row of a dense batch.
        are_exact: if False, they are all the graphs of a batch, of which only some may be meant.
    """

    hashes: Array
    are_pooled: bool
    are_graphs: bool
    are_exact: bool = True

    @property
    def length(self) -> int:
        return int(self.hashes.shape[1])

    def picked(self, rows: Array) -> "Fingerprints":
        return self._replace(hashes=self.hashes[:, rows]) if self.are_exact else self


def concatenated(parts: list[Fingerprints | None]) -> Fingerprints | None:
    """The fingerprints of several batches, or None unless all are known and can be compared."""
    known = [each for each in parts if each is not None]
    if len(known) < len(parts) or len({each.are_pooled for each in known}) != 1:
        return None
    return Fingerprints(
        np.concatenate([each.hashes for each in known], axis=1),
        are_pooled=known[0].are_pooled,
        are_graphs=all(each.are_graphs for each in known),
        are_exact=all(each.are_exact for each in known),
    )


def fingerprints_of(history: History, length: int) -> Fingerprints | None:
    """One for each of the ``length`` rows of some predictions, or None if that is not possible."""
    rows_by_size = _rows_in_earlier_tensors(history, length)
    if history.batches:
        return _of_joined_batches(history, rows_by_size)

    # An input has a row for each item, or else a row for each node of graphs that were pooled.
    of_inputs, of_whole_batch = [], None
    for features in _features_or_row_numbers(history, rows_by_size):
        if len(features.row_hashes) in rows_by_size:
            of_inputs.append(_of_rows(features, history, rows_by_size))
        elif of_graphs := _of_graphs(features, history, is_one_graph=length == 1):
            if of_graphs.length in rows_by_size:
                of_inputs.append(of_graphs.picked(rows_by_size[of_graphs.length]))
            else:  # It is not known which graph each row is of, as after `out[is_labelled]`.
                of_whole_batch = of_whole_batch or of_graphs._replace(are_exact=False)
    return _of_all_inputs(of_inputs) if of_inputs else of_whole_batch


def _of_joined_batches(history: History, rows_by_size: dict[int, Array]) -> Fingerprints | None:
    """The fingerprints of ``cat([model(batch) for batch in loader])``, or of some of its rows."""
    joined = concatenated([fingerprints_of(*batch) for batch in history.batches])
    if joined is None:
        return None
    rows = rows_by_size.get(sum(length for _, length in history.batches))
    return joined._replace(are_exact=False) if rows is None else joined.picked(rows)


def _rows_in_earlier_tensors(history: History, length: int) -> dict[int, Array]:
    """Which rows the predictions are in each tensor that they were picked from, by its length.

    For ``model(x[n_id], edges)[:32]``, the result maps 32 to ``arange(32)``, the length of the
    model's output to the same, and ``len(x)`` to ``n_id[:32]``.
    """
    rows, size = np.arange(length), length
    rows_by_size = {size: rows}
    gather = history.node_gather
    while gather is not None:
        picked = gather.rows()
        if len(picked) != size:  # The rows changed in some other way in between.
            break
        rows, size = picked[rows], gather.size
        rows_by_size[size] = rows
        gather = gather.parent
    return rows_by_size


def _features_or_row_numbers(history: History, rows_by_size: dict[int, Array]) -> list[Features]:
    """A model that learns an embedding for each node has no features, so a node is its number."""
    node_count = max(rows_by_size)
    are_nodes = len(rows_by_size) > 1 or any(node_count in each.sizes for each in history.edges)
    if history.features or not are_nodes:
        return list(history.features)
    return [Features(scrambled(np.arange(node_count, dtype=np.int64)), origin=None)]


def _of_rows(features: Features, history: History, rows_by_size: dict[int, Array]) -> Fingerprints:
    """The fingerprints of predictions that each have one row of the features, as nodes do."""
    size = len(features.row_hashes)
    own = features.row_hashes[rows_by_size[size]]
    colours = np.zeros_like(own)
    # Messages may have passed in a sampled subgraph, which has another size than the features.
    for node_count, rows in rows_by_size.items():
        if (of_all_nodes := _colours(history, node_count)) is not None:
            colours = of_all_nodes[rows]
            break
    # A loader that stacks its graphs, as `[batch, nodes, channels]`, gives each one row.
    is_dense_batch = features.origin is not None and len(features.origin.graph_sizes) == size
    hashes = np.stack([own, scrambled(own + colours), colours])
    return Fingerprints(hashes, are_pooled=False, are_graphs=is_dense_batch)


def _of_graphs(features: Features, history: History, is_one_graph: bool) -> Fingerprints | None:
    """The fingerprints of the graphs of a batch, if these are the features of its nodes."""
    own, size = features.row_hashes, len(features.row_hashes)
    are_of_nodes = not history.edges or any(size in edges.sizes for edges in history.edges)
    graph_of_node = _graph_of_node(features, history, is_one_graph)
    if not size or not are_of_nodes or graph_of_node is None:
        return None
    colours = _colours(history, size)
    if colours is None:
        colours = np.zeros_like(own)
    # A second loading keeps the order of a graph's nodes. So counting that order in tells a copy
    # from a graph that is merely isomorphic, of which some data sets have many.
    graph_sizes = np.bincount(graph_of_node)
    place_in_graph = np.arange(size) - (np.cumsum(graph_sizes) - graph_sizes)[graph_of_node]
    of_nodes = (own, scrambled(own + colours + place_in_graph), colours)
    hashes = np.zeros((len(Basis), len(graph_sizes)), np.int64)
    for basis in Basis:
        np.add.at(hashes[basis], graph_of_node, of_nodes[basis])
    return Fingerprints(hashes, are_pooled=True, are_graphs=True)


def _graph_of_node(features: Features, history: History, is_one_graph: bool) -> Array | None:
    """The batch vector: from how the features were joined, or else from how they were pooled."""
    size = len(features.row_hashes)
    graph_sizes = features.origin.graph_sizes if features.origin else ()
    if graph_sizes and sum(graph_sizes) == size:
        return np.repeat(np.arange(len(graph_sizes)), graph_sizes)
    if history.pooling is not None and len(history.pooling.graph_of_node) == size:
        return as_array(history.pooling.graph_of_node).astype(np.int64)
    return np.zeros(size, np.int64) if is_one_graph else None


def _colours(history: History, node_count: int) -> Array | None:
    """Each node's colour after colour refinement, if messages passed among that many nodes."""
    edges = next((each for each in history.edges if each.sizes == (node_count, node_count)), None)
    if edges is None:
        return None
    sources, targets = edges.ends()
    colours = np.ones(node_count, np.int64)
    for _ in range(_ROUNDS):
        received = np.zeros_like(colours)
        np.add.at(received, targets, colours[sources])
        colours = scrambled(scrambled(received) + colours)
    return colours


def _of_all_inputs(parts: list[Fingerprints]) -> Fingerprints:
    """Join the fingerprints of several inputs, such as a drug's graph and a protein's sequence.

    Only ``EVERYTHING`` has them all. The others are of the first input, since training may have
    further ones, such as noise, that scoring lacks.
    """
    hashes = parts[0].hashes.copy()
    hashes[Basis.EVERYTHING] = np.sum([each.hashes[Basis.EVERYTHING] for each in parts], axis=0)
    return parts[0]._replace(hashes=hashes)
