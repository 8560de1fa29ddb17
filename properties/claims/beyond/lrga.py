"""Claims about low-rank global attention (LRGA), in which every node attends to every other.

The layer maps X to four n × k matrices U, V, Z and T, for a small *rank* k. It mixes X, UVᵀZ/η, T
and the output of an ordinary GNN layer. The number η is the mean sum of a row of UVᵀ.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnncheck.properties.claims.beyond.bounds import HIDDEN, keeps_tie
from gnncheck.properties.claims.beyond.ties import WL_TIES
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds
from gnncheck.properties.claims.inputs import any_graph
from gnncheck.properties.claims.lectures.layers import OUT, WIDTH
from gnncheck.properties.claims.tables import shaded, show_at_nodes
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.lrga import LRGA, LRGALayer

_RANK = 2


class _LargestTensor(TorchFunctionMode):
    """Notes the most entries that any torch function returns."""

    entries = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.entries = max(self.entries, result.numel())
        return result


@holds(
    "lrga.equals_dense_form",
    "The layer equals attention by the n × n matrix UVᵀ/η, which it never builds.",
    any_graph(sweep_nodes=4, max_nodes=30),
)
def equals_dense_form(case: ClaimCase, trial: Trial) -> bool:
    """(UVᵀ)Z = U(VᵀZ), and VᵀZ is only k × k. So the cost grows with n, and not with n²."""
    n, edges = case.graph.num_nodes, trial.edges(case.graph)
    layer = trial.module(LRGALayer(WIDTH, OUT, _RANK))
    x = trial.normal(n, WIDTH)

    # The formula as it is written, with the n × n matrix.
    u, v, z, t = layer.attention.factors(x).relu().chunk(4, dim=1)  # Each is [n, k].
    scores = u @ v.T  # [n, n]
    eta = scores.sum() / n + 1e-6  # The layer adds as much, so as never to divide by 0.
    attended = (scores / eta) @ z  # [n, k]
    trial.assume(attended.any())
    expected = layer.mix(torch.cat([x, attended, t, layer.gnn(x, edges)], dim=1))
    y = layer(x, edges)
    has_no_zero_column = bool(u.any(dim=0).all() and v.any(dim=0).all())
    trial.prefer_as_example(n == 5 and has_no_zero_column)
    show_at_nodes(trial, case.graph, {"the layer": y, "by the n × n matrix": expected})
    if trial.explaining:
        trial.show(shaded("U", u), shaded("Vᵀ", v.T), shaded("UVᵀ/η", scores / eta))
    if not trial.same(y, expected):
        return False

    # The layer itself needs nothing larger than the four factors, or the weight that makes them.
    with _LargestTensor() as largest:
        layer.attention(x)
    trial.note("Its largest tensor has {} entries for each node.", largest.entries / n)
    return bool(largest.entries <= 4 * _RANK * max(n, WIDTH))


@holds(
    "lrga.bounded_by_wl",
    "Without random features, graphs that the WL test ties get equal outputs from LRGA.",
    WL_TIES,
)
def bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """VᵀZ and η are sums over all nodes, which the histogram of colours already fixes."""
    num_layers = 2
    network = trial.module(trial.component(LRGA)(WIDTH, HIDDEN, num_layers))
    return keeps_tie(case, trial, network, test="wl")
