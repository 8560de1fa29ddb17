"""Well-known layers, each as its name, its options and its formula on a dense adjacency matrix.

When gnncheck describes a model, it looks here for a layer that computes the same, so that it can
say "It computes PyG's GCNConv". The formulas are plain torch, since importing PyG would take longer
than describing a model does. A test compares each formula with the class that it names.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

#: Placeholders for an option's value, which is then taken from the model's equation.
#: TAPS is the number of terms of a polynomial filter: one more than its hops.
HEADS, HOPS, TAPS, SLOPE = "heads", "hops", "taps", "slope"


class Layer(NamedTuple):
    """What a formula works with.

    Attributes:
        a: ``[n, n]``, 1 at (i, j) for an edge j → i.
        outputs: the width of the result.
        weight: gives a new weight of this shape.
        mlp: has the widths and the activation of the one in the model's equation.
    """

    x: Tensor
    a: Tensor
    outputs: int
    weight: Callable[..., Tensor]
    mlp: Callable[[Tensor], Tensor]

    def linear(self, x: Tensor, bias: bool = False, width: int | None = None) -> Tensor:
        y = x @ self.weight(width or self.outputs, x.shape[-1]).T
        return self.biased(y, bias)

    def biased(self, y: Tensor, bias: bool) -> Tensor:
        return y + self.weight(y.shape[-1]) if bias else y

    def edges(self, self_loops: bool) -> Tensor:
        return self.a + torch.eye(len(self.a)) if self_loops else self.a

    @property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """x_i and x_j, each ``[n, n, features]``."""
        x_i, x_j = torch.broadcast_tensors(self.x[:, None], self.x[None])
        return x_i, x_j


def _normalised(a: Tensor, axis: int = 1) -> Tensor:
    """D^-½ A D^-½, with the degrees summed along ``axis``."""
    degree = a.sum(axis)
    scale = torch.where(degree > 0, degree.rsqrt(), 0)
    return scale[:, None] * a * scale


def _aggregated(a: Tensor, messages: Tensor, aggr: str) -> Tensor:
    """``messages`` is ``[n, n, features]``, or ``[n, features]`` if they are the senders' own."""
    if aggr == "max":
        largest = messages.masked_fill(a[..., None] == 0, -torch.inf).amax(1)
        return largest.masked_fill(a.sum(1, keepdim=True) == 0, 0)
    total = (a[..., None] * messages).sum(1)
    return total / a.sum(1, keepdim=True).clamp(min=1) if aggr == "mean" else total


def _attended(a: Tensor, scores: Tensor, values: Tensor, concat: bool) -> Tensor:
    """``scores`` is ``[n, n, heads]``, and ``values`` is ``[n, heads, features]``."""
    alpha = scores.masked_fill(a[..., None] == 0, -1e30).softmax(1) * a[..., None]
    heads = torch.einsum("ijh,jhc->ihc", alpha, values)
    return heads.flatten(1) if concat else heads.mean(1)


def _heads(layer: Layer, heads: int, concat: bool, bias: bool = False) -> Tensor:
    """A new linear map of x for each head, as ``[n, heads, features]``."""
    width = layer.outputs if concat else layer.outputs * heads
    return layer.linear(layer.x, bias, width).view(len(layer.x), heads, -1)


def _polynomial(layer: Layer, shift: Tensor, taps: int) -> Tensor:
    powers = [layer.x]
    while len(powers) < taps:
        powers.append(shift @ powers[-1])
    return torch.stack([layer.linear(each) for each in powers]).sum(0)


def _gcn(layer: Layer, add_self_loops: bool, bias: bool) -> Tensor:
    return layer.linear(_normalised(layer.edges(add_self_loops)) @ layer.x, bias)


def _sage(layer: Layer, aggr: str, root_weight: bool, normalize: bool, bias: bool) -> Tensor:
    y = layer.linear(_aggregated(layer.a, layer.x, aggr), bias)
    if root_weight:
        y = y + layer.linear(layer.x)
    return functional.normalize(y, dim=1) if normalize else y


def _graph_conv(layer: Layer, bias: bool) -> Tensor:
    return layer.linear(layer.x) + layer.linear(layer.a @ layer.x, bias)


def _gat(
    layer: Layer, heads: int, concat: bool, negative_slope: float, add_self_loops: bool, bias: bool
) -> Tensor:
    h = _heads(layer, heads, concat)
    y = _attended(layer.edges(add_self_loops), _gat_scores(layer, h, negative_slope), h, concat)
    return layer.biased(y, bias)


def _gat_scores(layer: Layer, h: Tensor, slope: float) -> Tensor:
    of_i, of_j = ((h * layer.weight(*h.shape[1:])).sum(-1) for _ in range(2))
    return functional.leaky_relu(of_i[:, None] + of_j, slope)


def _lecture_gat(layer: Layer, heads: int, concat: bool, negative_slope: float) -> Tensor:
    scores = _gat_scores(layer, _heads(layer, heads, concat), negative_slope)
    return _attended(layer.a, scores, _heads(layer, heads, concat), concat)


def _gat_v2(
    layer: Layer, heads: int, concat: bool, add_self_loops: bool, share_weights: bool, bias: bool
) -> Tensor:
    sent = _heads(layer, heads, concat, bias)
    own = sent if share_weights else _heads(layer, heads, concat, bias)
    hidden = functional.leaky_relu(own[:, None] + sent, 0.2)
    scores = (hidden * layer.weight(*sent.shape[1:])).sum(-1)
    return layer.biased(_attended(layer.edges(add_self_loops), scores, sent, concat), bias)


def _transformer(layer: Layer, heads: int, concat: bool, root_weight: bool, bias: bool) -> Tensor:
    query, key, value = (_heads(layer, heads, concat, bias) for _ in range(3))
    scores = (query[:, None] * key).sum(-1) / key.shape[-1] ** 0.5
    y = _attended(layer.a, scores, value, concat)
    return y + layer.linear(layer.x, bias) if root_weight else y


def _agnn(layer: Layer) -> Tensor:
    unit = functional.normalize(layer.x, dim=1)
    scores = layer.weight(1) * (unit @ unit.T)[..., None]
    return _attended(layer.edges(self_loops=True), scores, layer.x[:, None], concat=True)


def _gin(layer: Layer, train_eps: bool) -> Tensor:
    eps = layer.weight(1) if train_eps else 0
    return layer.mlp((1 + eps) * layer.x + layer.a @ layer.x)


def _edge_conv(layer: Layer, aggr: str) -> Tensor:
    x_i, x_j = layer.pairs
    return _aggregated(layer.a, layer.mlp(torch.cat([x_i, x_j - x_i], -1)), aggr)


def _sg(layer: Layer, K: int, bias: bool) -> Tensor:
    return layer.linear(_normalised(layer.edges(self_loops=True)).matrix_power(K) @ layer.x, bias)


def _tag(layer: Layer, K: int, normalize: bool, bias: bool) -> Tensor:
    shift = _normalised(layer.a) if normalize else layer.a
    return layer.biased(_polynomial(layer, shift, K + 1), bias)


def _cheb(layer: Layer, K: int, bias: bool) -> Tensor:
    # PyG's ChebConv normalises by the degrees of the sources, which are the columns here.
    shift = -_normalised(layer.a, axis=0)
    terms = [layer.x, shift @ layer.x]
    while len(terms) < K:
        terms.append(2 * shift @ terms[-1] - terms[-2])
    return layer.biased(torch.stack([layer.linear(each) for each in terms]).sum(0), bias)


def _graph_filter(layer: Layer, taps: int, shift: str) -> Tensor:
    degree = layer.a.sum(1)
    # Unlike ``_normalised``, this layer scales a node of degree 0 by 1, and not by 0.
    scale = degree.clamp(min=1).rsqrt()
    normalised = scale[:, None] * layer.a * scale
    shifts = {
        "normalized_adjacency": normalised,
        "adjacency": layer.a,
        "laplacian": degree.diag() - layer.a,
        "normalized_laplacian": torch.eye(len(degree)) - normalised,
    }
    return _polynomial(layer, shifts[shift], taps)


def _res_gated(layer: Layer, root_weight: bool) -> Tensor:
    key, query, value = (layer.linear(layer.x, bias=True) for _ in range(3))
    y = _aggregated(layer.a, (key[:, None] + query).sigmoid() * value, "sum")
    return layer.biased(y + layer.linear(layer.x) if root_weight else y, bias=True)


def _cg(layer: Layer) -> Tensor:
    both = torch.cat(layer.pairs, -1)
    messages = layer.linear(both, bias=True).sigmoid() * functional.softplus(
        layer.linear(both, bias=True)
    )
    return layer.x + _aggregated(layer.a, messages, "sum")


def _le(layer: Layer, bias: bool) -> Tensor:
    messages = layer.linear(layer.x, bias) - layer.linear(layer.x)[:, None]
    return layer.linear(layer.x, bias) + _aggregated(layer.a, messages, "sum")


@dataclass(frozen=True)
class Known:
    """One entry of the catalogue.

    Attributes:
        options: the values to try for each, with the class's default first.
        hops: how far a node sees, or None if an option says that.
    """

    owner: str
    name: str
    formula: Callable[..., Tensor]
    options: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    attends: bool = False
    hops: int | None = 1


#: Whose layer it is: PyG's, or one in ``gnncheck.reference``, from the two lectures that it
#: follows.
PYG, LECTURES = "PyG's", "the lectures'"
#: The values to try for a flag that is on, or off, by default.
_ON, _OFF = (True, False), (False, True)
_ATTENTION = {"heads": (1, HEADS), "concat": _ON}
_SHIFTS = ("normalized_adjacency", "adjacency", "laplacian", "normalized_laplacian")
#: Where two compute the same, the first is named.
CATALOGUE = [
    Known(PYG, "GCNConv", _gcn, {"add_self_loops": _ON, "bias": _ON}),
    Known(PYG, "GraphConv", _graph_conv, {"bias": _ON}),
    Known(
        PYG,
        "SAGEConv",
        _sage,
        {"aggr": ("mean", "max", "sum"), "root_weight": _ON, "normalize": _OFF, "bias": _ON},
    ),
    Known(PYG, "GINConv", _gin, {"train_eps": _OFF}),
    Known(PYG, "EdgeConv", _edge_conv, {"aggr": ("max", "mean", "sum")}),
    Known(PYG, "ResGatedGraphConv", _res_gated, {"root_weight": _ON}),
    Known(PYG, "CGConv", _cg),
    Known(PYG, "LEConv", _le, {"bias": _ON}),
    Known(PYG, "LGConv", lambda layer: _normalised(layer.a) @ layer.x),
    Known(
        PYG,
        "SimpleConv",
        lambda layer, aggr: _aggregated(layer.a, layer.x, aggr),
        {"aggr": ("sum", "mean", "max")},
    ),
    Known(
        PYG,
        "GATConv",
        _gat,
        {**_ATTENTION, "negative_slope": (0.2, SLOPE), "add_self_loops": _ON, "bias": _ON},
        attends=True,
    ),
    Known(
        PYG,
        "GATv2Conv",
        _gat_v2,
        {**_ATTENTION, "add_self_loops": _ON, "share_weights": _OFF, "bias": _ON},
        attends=True,
    ),
    Known(
        PYG,
        "TransformerConv",
        _transformer,
        {**_ATTENTION, "root_weight": _ON, "bias": _ON},
        attends=True,
    ),
    Known(PYG, "AGNNConv", _agnn, attends=True),
    Known(
        LECTURES,
        "GATLayer",
        _lecture_gat,
        {**_ATTENTION, "negative_slope": (0.2, SLOPE)},
        attends=True,
    ),
    Known(LECTURES, "GraphFilter", _graph_filter, {"taps": (TAPS,), "shift": _SHIFTS}, hops=None),
    Known(PYG, "SGConv", _sg, {"K": (HOPS,), "bias": _ON}, hops=None),
    Known(PYG, "TAGConv", _tag, {"K": (HOPS,), "normalize": _ON, "bias": _ON}, hops=None),
    Known(PYG, "ChebConv", _cheb, {"K": (TAPS,), "bias": _ON}, hops=None),
]
