"""Kinds of input that follow from a graph's structure: edge lists, batch vectors, masks and counts.

A *kind* says what an array's values mean. Each class here computes them in ``values``, for all the
graphs of a call end to end, and names them in ``describe``, for reports. A *set* is anything that
arrays have a row for, such as the nodes or the edges, and ``field.row_set`` is the field's own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gnncheck.generators.features import Feature, Integers
from gnncheck.generators.fixed_graph import OWN
from gnncheck.generators.node_types import IS_SEED, SEED_TYPE
from gnncheck.generators.spec.batch import NODES, Entries, GraphBatch, Level, Rows
from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.value_kinds import pairs_within_graphs
from gnncheck.reference.graphs.graph import Array, Graph


@dataclass(frozen=True, repr=False)
class Ends(Kind):
    """An ``edge_index``, or queried pairs. ``end=0`` is the sources alone, and 1 the targets."""

    end: int | None = None
    shows_edges = True

    @property
    def shape(self) -> tuple[int, ...]:
        return (2,) if self.end is None else ()

    def values(self, field: Field, batch: GraphBatch) -> Array:
        ends = batch.ends(field.row_set)
        return ends.T if self.end is None else ends[self.end]

    def describe(self, field: Field) -> str:
        return "edges" if field.rows == Level.EDGE else "queried nodes"


@dataclass(frozen=True, repr=False)
class OwnNodes(Kind):
    """The number that each node has in the example, for a model that is made for that one graph.

    Attributes:
        holds_graph: the model holds the edges too, and is not given them.
    """

    holds_graph: bool = False

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return batch.array(NODES, OWN)

    def describe(self, field: Field) -> str:
        return "numbering of its own nodes"


@dataclass(frozen=True, repr=False)
class OwnEdges(Ends):
    """The place that each edge has in the example's list, for a model of one fixed graph."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return batch.array(field.row_set, OWN)

    def describe(self, field: Field) -> str:
        return "some of its own edges"


@dataclass(frozen=True, repr=False)
class ReverseEdge(Kind):
    """For each edge, the index of the edge that runs the other way."""

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return Graph.join(batch.graphs).reverse_edges().reshape(-1, *field.row_shape)

    def describe(self, field: Field) -> str:
        return "reverse of each edge"


@dataclass(frozen=True, repr=False)
class EdgeOffsets(Kind):
    """CSR's row pointer: where each node's edges start, in a list that is sorted by ``end``."""

    end: int = 1

    def values(self, field: Field, batch: GraphBatch) -> Array:
        degrees = np.bincount(batch.ends()[self.end], minlength=batch.count(NODES))
        return np.append(0, np.cumsum(degrees))

    def describe(self, field: Field) -> str:
        return "where each node's edges start"


@dataclass(frozen=True, repr=False)
class Degree(Kind):
    """Each node's in-degree (out-degree with ``end=0``), plus ``loops``, raised to ``power``."""

    end: int = 1
    loops: int = 0
    power: float = 1.0

    def of(self, edges: Array, num_nodes: int) -> Array:
        degrees: Array = np.bincount(edges[self.end], minlength=num_nodes) + float(self.loops)
        if self.power == 1:
            return degrees
        return np.maximum(degrees, 1) ** self.power  # Zero has no negative power.

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return self.of(batch.ends(), batch.count(NODES)).reshape(-1, *field.row_shape)

    def describe(self, field: Field) -> str:
        return "degree" if self.power == 1 else "inverse degree"


@dataclass(frozen=True, repr=False)
class Owner(Kind):
    """The graph that each row belongs to: PyG's batch vector."""

    marks_graphs = True

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return batch.owner(field.row_set)

    def describe(self, field: Field) -> str:
        return f"graph of each {field.rows}"


@dataclass(frozen=True, repr=False)
class Members(Kind):
    """Each row's own index. With the layout ``Listed``, that lists the nodes of each graph."""

    marks_graphs = True

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return np.arange(batch.count(field.row_set))

    def describe(self, field: Field) -> str:
        return f"each graph's {field.rows}s"


@dataclass(frozen=True, repr=False)
class Starts(Kind):
    """PyG's ``ptr``: the first row of each graph in the set ``of``, and then the total."""

    of: str = "node"
    marks_graphs = True

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return np.array(batch.starts(Rows(self.of)))

    def describe(self, field: Field) -> str:
        return "where each graph starts"


@dataclass(frozen=True, repr=False)
class Size(Kind):
    """How many nodes each graph has, or how many rows of the set ``of``."""

    of: str = "node"
    marks_graphs = True

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return np.reshape(batch.sizes(Rows(self.of)), (-1, *field.row_shape))

    def describe(self, field: Field) -> str:
        return "size of each graph"


@dataclass(frozen=True, repr=False)
class Mask(Kind):
    """In a padded layout, true for real rows. With ``inverted`` and a fill of 1, for padding."""

    inverted: bool = False
    marks_graphs = True

    def values(self, field: Field, batch: GraphBatch) -> Array | Entries:
        if field.rows != Level.PAIR:
            return np.full((batch.count(field.row_set), *field.row_shape), not self.inverted)
        pairs = pairs_within_graphs(batch)
        return Entries(pairs, np.full((pairs.shape[1], *field.row_shape), not self.inverted))

    def describe(self, field: Field) -> str:
        return "mask of padding" if self.inverted else f"mask of real {field.rows}s"


@dataclass(frozen=True, repr=False)
class KeyMask(Kind):
    """Attention's mask of padded graphs, each of which the model starts with ``tokens`` of its own.

    It is ``[graphs, *shape, keys]``, or ``[graphs, *shape, keys, keys]`` if it is ``square``. A key
    holds ``real`` or ``padding``. With no ``padding``, the graphs of a call are of one size.
    """

    tokens: int = 1
    real: float = 0.0
    padding: float | None = None
    square: bool = False

    @property
    def marks_graphs(self) -> bool:  # type: ignore[override]
        return self.padding is not None

    def values(self, field: Field, batch: GraphBatch) -> Array:
        lengths = self.tokens + np.array(batch.sizes(NODES))  # [graphs]
        num_keys = lengths.max()
        is_real = np.arange(num_keys) < lengths[:, None]  # [graphs, keys]
        keys = np.where(is_real, self.real, self.padding or 0.0)
        middle = (*field.row_shape, num_keys) if self.square else field.row_shape
        repeated = np.broadcast_to(keys, (*middle, *keys.shape))  # [*middle, graphs, keys]
        return np.moveaxis(repeated, -2, 0)

    def describe(self, field: Field) -> str:
        return "mask of tokens and nodes"


@dataclass(frozen=True, repr=False)
class Count(Kind):
    """One number: the nodes (or rows of the set ``of``) in the call, or its ``largest`` graph."""

    of: str
    type: Any = None
    largest: bool = False

    def values(self, field: Field, batch: GraphBatch) -> Array:
        sizes = batch.sizes(Rows(self.of, self.type))
        return np.array(max(sizes) if self.largest else sum(sizes))

    def describe(self, field: Field) -> str:
        return "largest size" if self.largest else f"number of {self.of}s"


@dataclass(frozen=True, repr=False)
class BlockEdges(Kind):
    """The ``edge_index`` of one layer's sampled block: all edges, or those that end in a seed."""

    to_seeds: bool = False

    def values(self, field: Field, batch: GraphBatch) -> Array:
        ends = batch.ends()
        if not self.to_seeds:
            return ends
        is_seed = batch.array(NODES, IS_SEED) == 1
        return ends[:, is_seed[ends[1]]]

    def describe(self, field: Field) -> str:
        return "edges to the seeds" if self.to_seeds else "edges"


@dataclass(frozen=True, repr=False)
class Seeds(Kind):
    """The number of seed nodes in a sampled subgraph, as ``NeighborLoader``'s ``batch_size``."""

    def features(self, field: Field, examples: GraphBatch) -> list[Feature]:
        return [Feature("node", IS_SEED, Integers((), 2))]

    def values(self, field: Field, batch: GraphBatch) -> Array:
        return np.array(batch.sizes(Rows("node", SEED_TYPE)))

    def describe(self, field: Field) -> str:
        return "number of seed nodes"
