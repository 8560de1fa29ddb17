"""Link prediction from node embeddings, and from marked endpoints (Zhang et al. 2021)."""

import torch
from torch import Tensor, nn

from gnncheck.reference.errors import InputError
from gnncheck.reference.lectures.gin import GINLayer
from gnncheck.reference.limits import MAX_MEMORY, require_bytes
from gnncheck.reference.ops.aggregation import group_sizes
from gnncheck.reference.ops.inputs import check_features, check_shape, checked_edges
from gnncheck.reference.ops.network import Activation, Network, activation_class, mlp


class LinkPredictor(Network):
    """Scores a pair as MLP([h_u + h_v, h_u ⊙ h_v]), with h from GIN layers run once on the graph.

    It cannot tell (u, v) from (u, w) when v and w look alike, however far apart they are.

    Shapes: ``x`` is ``[n, in_channels]``, ``edge_index`` is ``[2, E]`` and ``edge_label_index``
    is ``[2, Q]``. The result is ``[Q, out_channels]``. A batch is one disjoint union.
    """

    _mark_channels = 0

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int = 1,
        *,
        activation: Activation = "silu",
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, out_channels)
        sigma = activation_class(activation)
        self.layers = nn.ModuleList(
            GINLayer(mlp(width, hidden_channels, hidden_channels, sigma).append(sigma()), 0.5, True)
            for width in self.input_widths(in_channels + self._mark_channels)
        )
        self.decoder = mlp(2 * hidden_channels, hidden_channels, out_channels, activation)

    def forward(self, x: Tensor, edge_index: Tensor, edge_label_index: Tensor) -> Tensor:
        check_features(x, self.in_channels)
        check_shape("edge_label_index", edge_label_index, 2, "queries")
        try:
            queries = torch.stack(checked_edges(edge_label_index, len(x)))
        except InputError as error:
            raise InputError(str(error).replace("edge_index", "edge_label_index")) from None
        h, edge_index, queries = self._prepared(x, edge_index, queries)
        for layer in self.layers:
            h = layer(h, edge_index)
        u, v = h[queries]
        scores: Tensor = self.decoder(torch.cat([u + v, u * v], dim=1))
        return scores

    def _prepared(
        self, x: Tensor, edge_index: Tensor, queries: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The features, edges and queries that the layers run on."""
        return x, edge_index, queries


class MarkedLinkPredictor(LinkPredictor):
    """Like :class:`LinkPredictor`, but run anew for each pair, with a further 1 at its two ends.

    Two layers can then count common neighbours. Only the nodes within ``num_layers`` hops of a pair
    are copied, since no other reaches it. Queries that need over ``max_memory`` gigabytes are
    refused.
    """

    _mark_channels = 1

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int = 1,
        *,
        activation: Activation = "silu",
        max_memory: float = MAX_MEMORY,
    ) -> None:
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, activation=activation
        )
        self.max_memory = max_memory

    def _prepared(
        self, x: Tensor, edge_index: Tensor, queries: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        n = len(x)
        source, target = checked_edges(edge_index, n)
        degrees = group_sizes(target, n)
        senders, starts = source[target.argsort(stable=True)], degrees.cumsum(0) - degrees
        # Query q's copy of node v has the key q·n + v.
        ends = queries + n * torch.arange(queries.shape[1], device=x.device)
        reached = ends.unique()
        for _ in range(self.num_layers):
            nodes = reached % n
            sizes = degrees[nodes]
            self._require_room(len(nodes), int(sizes.sum()), x.element_size())
            row = torch.repeat_interleave(sizes)
            places = torch.arange(len(row), device=x.device)
            places += (starts[nodes] + sizes - sizes.cumsum(0))[row]
            edges = torch.stack([(reached - nodes)[row] + senders[places], reached[row]])
            reached = torch.cat([reached, edges[0]]).unique()
        edges, ends = torch.searchsorted(reached, edges), torch.searchsorted(reached, ends)
        marks = x.new_zeros(len(reached), 1).index_fill(0, ends.flatten(), 1)
        return torch.cat([x[reached % n], marks], dim=1), edges, ends

    def _require_room(self, nodes: int, edges: int, float_size: int) -> None:
        # At worst, each edge brings in a new node.
        kept_layers = self.num_layers if torch.is_grad_enabled() else 1
        width = 3 * kept_layers * self.hidden_channels + self.in_channels
        needed = (nodes + edges) * (width * float_size + 64)
        what = "a marked copy for each query"
        require_bytes(what, needed, self.max_memory, "ask fewer queries at once")
