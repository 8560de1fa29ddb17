"""jraph's padding, for a model that was shown a padded batch and may count on getting one."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from gnncheck.frameworks.jax_backend import Jax
from gnncheck.frameworks.protocol import map_leaves
from gnncheck.properties.engine.model import OutsideDomain

_JAX = Jax()
#: Padded sizes are this much over a power of two. Few layers have such a width, so an axis of
#: nodes or edges is not mistaken for an axis of features.
_SPARE_NODES, _SPARE_EDGES = 3, 5


@dataclass(frozen=True)
class Padding:
    """The sizes of a ``GraphsTuple`` of tensors, with its padding.

    A value named ``real`` is of this class too, and holds the sizes without the padding.

    Attributes:
        is_fixed: the model runs on these sizes alone, as with a constant ``num_segments``.
    """

    nodes: int
    edges: int
    graphs: int
    is_fixed: bool = False

    @classmethod
    def of(cls, graph: Any) -> "Padding":
        num_nodes = int(graph.n_node.long().sum())
        num_edges = int(graph.n_edge.long().sum())
        return cls(num_nodes, num_edges, len(graph.n_node))

    def around(self, real: "Padding") -> "Padding":
        """The sizes to pad a batch of the ``real`` sizes to.

        They are rounded up, since JAX traces a function anew for each new shape.
        """
        if self.is_fixed:
            # Padding needs a node and a graph of its own, but no edge.
            fits = (
                real.nodes < self.nodes and real.graphs < self.graphs and real.edges <= self.edges
            )
            if not fits:
                raise OutsideDomain("it runs only on batches that fit the example's padding")
            return self
        nodes = _power_of_two_above(max(real.nodes, 4)) + _SPARE_NODES
        edges = _power_of_two_above(max(real.edges, 8)) + _SPARE_EDGES
        graphs = real.graphs + 1
        while graphs in (nodes, edges):  # cut() tells nodes, edges and graphs apart by count.
            graphs += 1
        return Padding(nodes, edges, graphs)

    def pad(self, graph: Any) -> Any:
        """As ``jraph.pad_with_graphs`` does: one graph with all the padding, then empty ones."""
        real = Padding.of(graph)
        empty_graphs = [0] * (self.graphs - real.graphs - 1)

        def with_padding_graphs(sizes: torch.Tensor, spare: int) -> torch.Tensor:
            _require_room(sizes, spare)
            return torch.cat([sizes, sizes.new_tensor([spare, *empty_graphs])])

        first_padding_node = real.nodes
        return graph._replace(
            nodes=_with_more_rows(graph.nodes, self.nodes),
            edges=_with_more_rows(graph.edges, self.edges),
            globals=_with_more_rows(graph.globals, self.graphs),
            senders=_with_more_rows(graph.senders, self.edges, first_padding_node),
            receivers=_with_more_rows(graph.receivers, self.edges, first_padding_node),
            n_node=with_padding_graphs(graph.n_node, self.nodes - real.nodes),
            n_edge=with_padding_graphs(graph.n_edge, self.edges - real.edges),
        )

    def cut(self, value: Any, real: "Padding") -> Any:
        """An output without its padding rows.

        A tensor is taken to be per node, per edge or per graph if its length is that padded size.
        """
        if isinstance(value, _JAX.graph_type):
            return _first_graphs(value, real)
        # If two of the sizes are equal, the later one wins.
        real_rows = {self.graphs: real.graphs, self.edges: real.edges, self.nodes: real.nodes}

        def shorter(rows: Any) -> Any:
            if not isinstance(rows, torch.Tensor) or not rows.dim():
                return rows
            # A square tensor has a row and a column for each node. That is not certain under
            # fixed padding, where the user's node count may happen to equal a layer's width.
            is_for_pairs = rows.shape[:2] == (self.nodes, self.nodes) and not self.is_fixed
            if is_for_pairs:
                rows = rows[:, : real.nodes]
            return rows[: real_rows.get(len(rows), len(rows))]

        return map_leaves(_JAX, shorter, value)

    def fixed(self) -> "Padding":
        return replace(self, is_fixed=True)


def _power_of_two_above(count: int) -> int:
    return 1 << count.bit_length()


def _require_room(tensor: torch.Tensor, value: int) -> None:
    """Raise unless the tensor's integer dtype can hold ``value``. Any dtype can hold 0."""
    if value and value > torch.iinfo(tensor.dtype).max:
        raise OutsideDomain(f"{tensor.dtype} is too narrow to pad a graph this large")


def _with_more_rows(features: Any, count: int, value: int = 0) -> Any:
    def longer(rows: torch.Tensor) -> torch.Tensor:
        _require_room(rows, value)
        padding = rows.new_full((count - len(rows), *rows.shape[1:]), value)
        return torch.cat([rows, padding])

    return map_leaves(_JAX, longer, features)


def _first_rows(features: Any, count: int) -> Any:
    return map_leaves(_JAX, lambda rows: rows[:count], features)


def _first_graphs(graph: Any, real: Padding) -> Any:
    return graph._replace(
        nodes=_first_rows(graph.nodes, real.nodes),
        edges=_first_rows(graph.edges, real.edges),
        globals=_first_rows(graph.globals, real.graphs),
        senders=_first_rows(graph.senders, real.edges),
        receivers=_first_rows(graph.receivers, real.edges),
        n_node=_first_rows(graph.n_node, real.graphs),
        n_edge=_first_rows(graph.n_edge, real.graphs),
    )


def _is_zero_from(features: Any, start: int) -> bool:
    leaves, _ = _JAX.flatten(features)
    return not any(rows[start:].bool().any() for _, rows in leaves)


def without_padding(graph: Any) -> Any | None:
    """The real graphs of a padded ``GraphsTuple`` of tensors, or None if it is not padded."""
    graphs_with_nodes = graph.n_node.long().nonzero().flatten()
    if len(graphs_with_nodes) < 2 or graph.senders is None:
        return None
    # If it is padded, the last graph that has nodes holds all the padding.
    last = int(graphs_with_nodes[-1])
    real = Padding.of(graph._replace(n_node=graph.n_node[:last], n_edge=graph.n_edge[:last]))
    has_only_zeros = (
        _is_zero_from(graph.nodes, real.nodes)
        and _is_zero_from(graph.edges, real.edges)
        and _is_zero_from(graph.globals, real.graphs)
    )
    has_only_loops_on_its_first_node = all(
        (ends[real.edges :].long() == real.nodes).all() for ends in (graph.senders, graph.receivers)
    )
    if has_only_zeros and has_only_loops_on_its_first_node:
        return _first_graphs(graph, real)
    return None
