"""jraph's padding, for a model that was shown a padded batch and may count on getting one."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from gnncheck.frameworks.jax_backend import Jax
from gnncheck.frameworks.protocol import map_leaves
from gnncheck.properties.engine.model import OutsideDomain

_JAX = Jax()
#: Sizes are rounded up to this much over a power of two, which few layers are as wide as.
_SPARE_NODES, _SPARE_EDGES = 3, 5


@dataclass(frozen=True)
class Padding:
    """The sizes of a padded ``GraphsTuple`` of tensors.

    Attributes:
        is_fixed: the model runs on these sizes alone, as with a constant ``num_segments``.
    """

    nodes: int
    edges: int
    graphs: int
    is_fixed: bool = False

    @classmethod
    def of(cls, graph: Any) -> "Padding":
        return cls(int(graph.n_node.sum()), int(graph.n_edge.sum()), len(graph.n_node))

    def around(self, real: "Padding") -> "Padding":
        """The sizes to pad to. Rounding them up lets many calls share a trace."""
        if self.is_fixed:
            if real.nodes >= self.nodes or real.edges > self.edges or real.graphs >= self.graphs:
                raise OutsideDomain("it runs only on batches that fit the example's padding")
            return self
        nodes = 2 ** max(real.nodes, 4).bit_length() + _SPARE_NODES
        edges = 2 ** max(real.edges, 8).bit_length() + _SPARE_EDGES
        graphs = real.graphs + 1
        while graphs in (nodes, edges):  # An output's rows are told by their number.
            graphs += 1
        return Padding(nodes, edges, graphs)

    def pad(self, graph: Any) -> Any:
        """As ``jraph.pad_with_graphs`` does: one graph with all the padding, then empty ones."""
        real = Padding.of(graph)
        empty = [0] * (self.graphs - real.graphs - 1)

        def filled(features: Any, count: int, value: int = 0) -> Any:
            def longer(rows: Any) -> Any:
                return torch.cat([rows, rows.new_full((count - len(rows), *rows.shape[1:]), value)])

            return map_leaves(_JAX, longer, features)

        def counts(sizes: Any, spare: int) -> Any:
            return torch.cat([sizes, sizes.new_tensor([spare, *empty])])

        return graph._replace(
            nodes=filled(graph.nodes, self.nodes),
            edges=filled(graph.edges, self.edges),
            globals=filled(graph.globals, self.graphs),
            senders=filled(graph.senders, self.edges, real.nodes),
            receivers=filled(graph.receivers, self.edges, real.nodes),
            n_node=counts(graph.n_node, self.nodes - real.nodes),
            n_edge=counts(graph.n_edge, self.edges - real.edges),
        )

    def cut(self, value: Any, real: "Padding") -> Any:
        """Without the rows for padding, in each tensor that has as many rows as a padded set."""
        kept = {self.graphs: real.graphs, self.edges: real.edges, self.nodes: real.nodes}

        def shorter(rows: Any) -> Any:
            if not isinstance(rows, torch.Tensor) or not rows.dim():
                return rows
            if rows.shape[:2] == (self.nodes, self.nodes) and not self.is_fixed:
                rows = rows[:, : real.nodes]
            return rows[: kept.get(len(rows))]

        if not isinstance(value, _JAX.graph_type):
            return map_leaves(_JAX, shorter, value)
        # Two of the sizes may be equal, but a graph says which is which.
        counts = dict.fromkeys(("edges", "senders", "receivers"), real.edges)
        counts |= dict.fromkeys(("globals", "n_node", "n_edge"), real.graphs)
        return value._replace(
            **{
                name: _first_rows(part, counts.get(name, real.nodes))
                for name, part in value._asdict().items()
            }
        )

    def fixed(self) -> "Padding":
        return replace(self, is_fixed=True)


def _first_rows(features: Any, count: int) -> Any:
    return map_leaves(_JAX, lambda rows: rows[:count], features)


def without_padding(graph: Any) -> Any | None:
    """The real graphs of a padded ``GraphsTuple`` of tensors, or None if it is not padded."""
    filled = graph.n_node.nonzero().flatten()
    if len(filled) < 2 or graph.senders is None:
        return None
    last = int(filled[-1])
    real = Padding.of(graph._replace(n_node=graph.n_node[:last], n_edge=graph.n_edge[:last]))
    spare = (graph.nodes, real.nodes), (graph.edges, real.edges), (graph.globals, real.graphs)
    for features, start in spare:
        if any(rows[start:].any() for _, rows in _JAX.flatten(features)[0]):
            return None
    if any((ends[real.edges :] != real.nodes).any() for ends in (graph.senders, graph.receivers)):
        return None
    return Padding.of(graph).cut(graph, real)
