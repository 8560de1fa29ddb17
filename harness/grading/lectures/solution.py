"""The solution of the built-in assignment."""

from typing import Any

import networkx as nx
from torch import Tensor, nn

from gnncheck.reference.isomorphism import refinement
from gnncheck.reference.lectures import aggregation_readout, filters, gat, gin


def graph_filter(S: Tensor, x: Tensor, H: Tensor) -> Tensor:
    return filters.graph_filter(S, x, H)


def readout(x: Tensor, batch: Tensor, kind: str) -> Tensor:
    return aggregation_readout.readout(x, batch, kind)


class GATLayer(gat.GATLayer):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, tied=True)


class GINLayer(gin.GINLayer):
    def __init__(self, mlp: nn.Module, eps: float) -> None:
        super().__init__(mlp, eps)


def color_refinement(graph: "nx.Graph[Any]") -> dict[Any, int]:
    return dict(zip(graph, refinement.color_refinement(graph).colours[0].tolist(), strict=True))


def wl_test(g: "nx.Graph[Any]", h: "nx.Graph[Any]") -> bool:
    return refinement.wl_test(g, h)
