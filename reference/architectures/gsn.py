"""The graph substructure network, GSN (Bouritsas et al. 2020)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.architectures.encoded_gin import EncodedGIN
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.substructures import as_patterns, orbit_counts
from gnncheck.reference.ops.inputs import checked_edges
from gnncheck.reference.ops.network import Activation


class GSN(EncodedGIN):
    """GIN, with log(1 + c) appended to each node's features for each of its orbit counts c.

    ``patterns`` and ``induced`` are as in :func:`~gnncheck.reference.orbit_counts`.
    The copies are counted on the CPU, in every call.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        patterns: Any = ("triangle", "cycle4", "clique4"),
        induced: bool = False,
        activation: Activation = "silu",
    ) -> None:
        wanted = as_patterns(patterns)
        orbits = sum(len(pattern.orbits) for pattern in wanted)
        super().__init__(in_channels, hidden_channels, num_layers, out_channels, orbits, activation)
        self.patterns, self.induced = wanted, induced

    def encode(self, x: Tensor, edge_index: Tensor, batch: Tensor | None) -> Tensor:
        edges = to_array(torch.stack(checked_edges(edge_index, len(x))))
        union = Graph(len(x), edges, directed=True)
        return torch.from_numpy(np.log1p(orbit_counts(union, self.patterns, induced=self.induced)))
