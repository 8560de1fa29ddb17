"""Arguments with two node axes: adjacency matrices in their many forms, and pair features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
import torch

from gnncheck.binding.pack import Pack
from gnncheck.binding.slots import Slot
from gnncheck.reference.graphs.graph import Array, Graph


@dataclass(frozen=True)
class Adjacency:
    """A matrix that follows from the edges alone, with ``present`` on them and ``absent`` off."""

    loops: int = 0
    scaling: Literal["", "row", "column", "symmetric"] = ""
    laplacian: bool = False
    present: float = 1.0
    absent: float = 0.0

    def entries(self, edges: Array, n: int) -> tuple[Array, Array]:
        """The values on the edges, and those on the diagonal."""
        source, target = edges
        on_edges, diagonal = np.ones(len(source)), np.full(n, float(self.loops))
        out, into = (np.bincount(ends, minlength=n) + diagonal for ends in (source, target))
        if self.scaling:
            left, right = {"row": (1, 0), "column": (0, 1), "symmetric": (0.5, 0.5)}[self.scaling]
            rows, columns = np.maximum(out, 1) ** -left, np.maximum(into, 1) ** -right
            on_edges, diagonal = rows[source] * columns[target], diagonal * rows * columns
        if self.laplacian:
            return -on_edges, (1 if self.scaling else out) - diagonal
        return on_edges, diagonal

    def block(self, graph: Graph) -> Array:
        n = graph.num_nodes
        on_edges, diagonal = self.entries(graph.edge_index, n)
        matrix = np.diag(diagonal)
        np.add.at(matrix, tuple(graph.edge_index), on_edges)
        return matrix if self.absent == 0 else np.where(matrix != 0, self.present, self.absent)

    def describe(self) -> str:
        name = "Laplacian" if self.laplacian else "attention mask" if self.absent else "adjacency"
        return (
            f"{self.scaling}-normalised " * bool(self.scaling)
            + name
            + " with loops" * bool(self.loops)
        )


def known_adjacencies() -> Iterator[Adjacency]:
    scalings: tuple[Literal["", "row", "column", "symmetric"], ...] = (
        "",
        "symmetric",
        "row",
        "column",
    )
    for laplacian, scaling, loops in product((False, True), scalings, (0, 1, 2)):
        yield Adjacency(loops, scaling, laplacian)


@dataclass(frozen=True)
class Weighted:
    """A column of an edge array on the edges, of a node array on the diagonal, and else zero."""

    name: str
    column: int
    absent = 0.0

    def block(self, graph: Graph) -> Array:
        matrix = np.diag(graph.node[self.name][:, self.column])
        matrix[tuple(graph.edge_index)] = graph.edge[self.name][:, self.column]
        return matrix

    def describe(self) -> str:
        return "values on edges and diagonal"


@dataclass(frozen=True)
class Pairwise:
    """A value for every pair of nodes, such as a distance."""

    name: str
    absent: float = 0.0

    def block(self, graph: Graph) -> Array:
        return graph.pair[self.name]

    def describe(self) -> str:
        return "values for all pairs"


Channel = Adjacency | Weighted | Pairwise


@dataclass(eq=False)
class Matrix(Slot):
    """``[N, N]`` for the union, or ``[graphs, widest, widest]`` if ``stacked``.

    Attributes:
        channel_axis: where the channels go, if the tensor has an axis for them.
        padding_loops: whether padded nodes get a loop as the real ones do.
    """

    channels: Sequence[Channel] = (Adjacency(),)
    stacked: bool = False
    channel_axis: int | None = None
    dtype: torch.dtype | None = None
    layout: torch.layout = torch.strided
    padding_loops: bool = False

    def build(self, pack: Pack) -> torch.Tensor:
        layers = [self._channel(channel, pack) for channel in self.channels]
        values = layers[0] if self.channel_axis is None else np.stack(layers, self.channel_axis)
        tensor = pack.tensor(values, pack.dtype(self.dtype))
        return tensor if self.layout == torch.strided else tensor.to_sparse(layout=self.layout)

    def _channel(self, channel: Channel, pack: Pack) -> Array:
        starts = pack.starts("node")
        size = pack.count(("widest", None)) if self.stacked else starts[-1]
        matrix = np.full(
            (len(pack.graphs) if self.stacked else 1, size, size), float(channel.absent)
        )
        if self.padding_loops and isinstance(channel, Adjacency) and channel.loops:
            matrix[:, np.arange(size), np.arange(size)] = channel.present
        for place, (graph, start) in enumerate(zip(pack.graphs, starts, strict=False)):
            layer, start = (place, 0) if self.stacked else (0, start)
            span = slice(start, start + graph.num_nodes)
            matrix[layer, span, span] = channel.block(graph)
        return matrix if self.stacked else np.asarray(matrix[0])

    def describe(self) -> str:
        form = "sparse " if self.layout != torch.strided else "stacked " if self.stacked else ""
        return form + " and ".join(dict.fromkeys(channel.describe() for channel in self.channels))
