"""Knows the item behind each prediction by a hash of its inputs, which is its *fingerprint*.

    train = TUDataset(root, name).shuffle()[:150]
    test = TUDataset(root, name).shuffle()[150:]      # Other arrays, but mostly the same graphs.

Such a leak shows only in the contents. An item is a node or a graph, and has one fingerprint for
each ``Basis``. Labels are left out, since a script may rescale or encode them for training alone.

Fingerprints are computed from the ``History`` of the predictions. A history has the ``Features``
that the model began from, as a hash of each row, and the edges that carried messages. It also has
a *gather* for each index that picked rows on the way, as the mask does in ``model(x)[mask]``.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array, scrambled
from gnncheck.scripts.auditing.tracking.features import Features, row_numbers_as_features
from gnncheck.scripts.auditing.tracking.history import History

#: How many rounds of colour refinement describe the neighbourhood of a node.
_ROUNDS = 3

#: Says which rows the predictions are, in each tensor on their way. A tensor is known by its
#: length. For ``model(x[n_id], edges)[:32]`` that gives
#: ``{32: arange(32), len(n_id): arange(32), len(x): n_id[:32]}``.
_RowsByLength = dict[int, Array]


class Basis(IntEnum):
    """What a fingerprint is a hash of."""

    #: The item's own features. Sampling neighbours and dropping edges leave these alone.
    FEATURES = 0
    #: Its features and the edges around it. This tells apart items that have the same features.
    EVERYTHING = 1
    #: Only the edges around it. Noise in the features, or a new scale, leaves these alone.
    EDGES = 2
    #: Which of its features are zero. Normalising rows or columns leaves that alone.
    ZEROS = 3


class Fingerprints(NamedTuple):
    """The fingerprints of some items.

    Attributes:
        hashes: of shape ``[bases, items]``.
        columns: a few columns of the features themselves, of shape ``[items, columns]``.
        are_pooled: whether hashes are sums, and columns are means, over the nodes of each graph.
        are_graphs: whether each item is a graph, be it pooled or one row of a dense batch.
        are_exact: whether these are just the predicted items. After ``out[is_labelled]`` it may be
            unknown which graphs are left. Then these are all graphs of the batch, and not exact.
    """

    hashes: Array
    columns: Array
    are_pooled: bool
    are_graphs: bool
    are_exact: bool = True

    @property
    def length(self) -> int:
        return int(self.hashes.shape[1])

    def picked(self, rows: Array) -> "Fingerprints":
        if not self.are_exact:  # The rows are those of the predictions, and not of these items.
            return self
        return self._replace(hashes=self.hashes[:, rows], columns=self.columns[rows])


def concatenated(batches: list[Fingerprints | None]) -> Fingerprints | None:
    """The fingerprints of several batches, or None unless all are known and can be compared."""
    known = [each for each in batches if each is not None]
    if len(known) < len(batches) or len({each.are_pooled for each in known}) != 1:
        return None
    return Fingerprints(
        np.concatenate([each.hashes for each in known], axis=1),
        np.concatenate([each.columns for each in known]),
        are_pooled=known[0].are_pooled,
        are_graphs=all(each.are_graphs for each in known),
        are_exact=all(each.are_exact for each in known),
    )


def fingerprints_of(history: History, length: int) -> Fingerprints | None:
    """The fingerprints of ``length`` rows of predictions, or None if they cannot be worked out."""
    rows_by_length = _rows_in_earlier_tensors(history, length)
    if history.joined_outputs:
        return _joined_fingerprints(history, rows_by_length)

    exact, inexact = [], []
    for features in _features_or_row_numbers(history, rows_by_length):
        found = _fingerprints_by_one_input(features, history, rows_by_length, length)
        if found is not None and found.are_exact:
            exact.append(found)
        elif found is not None:
            inexact.append(found)
    if exact:
        return _combined(exact)
    return inexact[0] if inexact else None


def _fingerprints_by_one_input(
    features: Features, history: History, rows_by_length: _RowsByLength, length: int
) -> Fingerprints | None:
    """Each prediction has one row of the features, or else was pooled from several rows."""
    has_row_for_each_item = features.length in rows_by_length
    if has_row_for_each_item:
        return _row_fingerprints(features, history, rows_by_length)
    all_graphs = _pooled_fingerprints(features, history, is_one_graph=length == 1)
    if all_graphs is None:
        return None
    predicted_graphs = rows_by_length.get(all_graphs.length)
    if predicted_graphs is None:
        return all_graphs._replace(are_exact=False)
    return all_graphs.picked(predicted_graphs)


def _joined_fingerprints(history: History, rows_by_length: _RowsByLength) -> Fingerprints | None:
    """The fingerprints of ``cat([model(batch) for batch in loader])``, or of some of its rows."""
    outputs = history.joined_outputs
    joined = concatenated([fingerprints_of(each.history, each.length) for each in outputs])
    if joined is None:
        return None
    rows = rows_by_length.get(sum(each.length for each in outputs))
    return joined._replace(are_exact=False) if rows is None else joined.picked(rows)


def _rows_in_earlier_tensors(history: History, length: int) -> _RowsByLength:
    """Follow the rows of the predictions back through each index that picked them."""
    rows = np.arange(length)
    rows_by_length = {length: rows}
    gather = history.node_gather
    while gather is not None:
        picked = gather.rows()
        if len(picked) != length:  # The rows changed in some other way in between.
            break
        rows, length = picked[rows], gather.size
        rows_by_length[length] = rows
        gather = gather.parent
    return rows_by_length


def _features_or_row_numbers(history: History, rows_by_length: _RowsByLength) -> list[Features]:
    """A model that learns an embedding for each node has no features, so a node is its number."""
    if history.features:
        return list(history.features)
    longest = max(rows_by_length)
    # Either sign shows that the longest tensor has a row for each node of one graph.
    were_picked_from_it = len(rows_by_length) > 1
    passed_messages = any(longest in edges.sizes for edges in history.edges)
    return [row_numbers_as_features(longest)] if were_picked_from_it or passed_messages else []


def _row_fingerprints(
    features: Features, history: History, rows_by_length: _RowsByLength
) -> Fingerprints:
    """The fingerprints of predictions that each have one row of the features, as nodes do."""
    rows = rows_by_length[features.length]
    row_hashes = features.row_hashes[rows]
    colours = np.zeros_like(row_hashes)
    # Messages may have passed in a sampled subgraph, which has another size than the features.
    for node_count, nodes in rows_by_length.items():
        if (all_colours := _colours(history, node_count)) is not None:
            colours = all_colours[nodes]
            break
    hashes = {
        Basis.FEATURES: row_hashes,
        Basis.EVERYTHING: scrambled(row_hashes + colours),
        Basis.EDGES: colours,
        Basis.ZEROS: features.zero_hashes[rows],
    }
    # A loader that stacks its graphs, as `[batch, nodes, channels]`, gives each one row.
    # `graph_sizes` has an entry for each graph that was joined, and so then for each row.
    is_dense_batch = len(features.graph_sizes) == features.length
    return Fingerprints(
        np.stack([hashes[basis] for basis in Basis]),
        features.columns[rows],
        are_pooled=False,
        are_graphs=is_dense_batch,
    )


def _pooled_fingerprints(
    features: Features, history: History, is_one_graph: bool
) -> Fingerprints | None:
    """The fingerprints of all graphs of a batch, if these are the features of its nodes."""
    node_count = features.length
    are_of_nodes = not history.edges or any(node_count in edges.sizes for edges in history.edges)
    graph_of_node = _graph_of_node(features, history, is_one_graph)
    if not node_count or not are_of_nodes or graph_of_node is None:
        return None
    colours = _colours(history, node_count)
    if colours is None:
        colours = np.zeros(node_count, np.int64)
    # Loading a data set again keeps the order of each graph's nodes. So hashing each node's place
    # separates a copy from a graph that is merely isomorphic, of which some data sets have many.
    graph_sizes = np.bincount(graph_of_node)
    first_nodes = np.cumsum(graph_sizes) - graph_sizes
    place_in_graph = np.arange(node_count) - first_nodes[graph_of_node]
    node_hashes = {
        Basis.FEATURES: features.row_hashes,
        Basis.EVERYTHING: scrambled(features.row_hashes + colours + place_in_graph),
        Basis.EDGES: colours,
        Basis.ZEROS: features.zero_hashes,
    }
    hashes = np.zeros((len(Basis), len(graph_sizes)), np.int64)
    for basis in Basis:
        np.add.at(hashes[basis], graph_of_node, node_hashes[basis])
    sums = np.stack([np.bincount(graph_of_node, column) for column in features.columns.T], axis=1)
    means = sums / np.maximum(graph_sizes, 1)[:, None]
    return Fingerprints(hashes, means.astype(np.float32), are_pooled=True, are_graphs=True)


def _graph_of_node(features: Features, history: History, is_one_graph: bool) -> Array | None:
    """The batch vector: from how the features were joined, or else from how they were pooled."""
    graph_sizes = features.graph_sizes
    if graph_sizes and sum(graph_sizes) == features.length:
        return np.repeat(np.arange(len(graph_sizes)), graph_sizes)
    if history.pooling is not None and len(history.pooling.graph_of_node) == features.length:
        return as_array(history.pooling.graph_of_node).astype(np.int64)
    return np.zeros(features.length, np.int64) if is_one_graph else None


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


def _combined(by_input: list[Fingerprints]) -> Fingerprints:
    """Combine the fingerprints of several inputs, such as a drug's graph and a protein's sequence.

    Only ``EVERYTHING`` covers all inputs. The other bases cover the first input, since training
    may have further inputs, such as noise, that scoring lacks.
    """
    hashes = by_input[0].hashes.copy()
    hashes[Basis.EVERYTHING] = np.sum([each.hashes[Basis.EVERYTHING] for each in by_input], axis=0)
    return by_input[0]._replace(hashes=hashes)
