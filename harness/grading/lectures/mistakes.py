"""The mistakes that the built-in assignment knows by name, each as code that makes it.

A mistake is a pair of a message and a wrong definition. A student whose answers match those of the
definition is given the message. A message is listed more than once if the mistake can be made in
several ways. ``MISTAKES``, at the end, holds the list for each task.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

import networkx as nx
import torch
from torch import Tensor, nn
from torch.nn import functional

from gnncheck.grading.lectures import solution
from gnncheck.reference.ops.aggregation import aggregate

AnyGraph: TypeAlias = "nx.Graph[Any]"
Mistakes: TypeAlias = list[tuple[str, Callable[..., Any]]]

AGAINST_THE_EDGE = "messages are sent against the edge, from edge_index[1] to edge_index[0]"
BOTH_WAYS = "directed edges are treated as undirected"
REPEATS = "`out[dst] += ...` drops repeated indices, so each node gets one message: use index_add"
RELU = "an activation is applied to the result"


def _taps(powers: Callable[[Tensor, int], Tensor]) -> Callable[[Tensor, Tensor, Tensor], Any]:
    """The filter, with ``powers(S, k)`` in place of the k-th power of S."""
    return lambda S, x, H: sum(powers(S, k) @ x @ tap for k, tap in enumerate(H))


_power = torch.matrix_power
_filter = solution.graph_filter
_readout = solution.readout

_FILTER: Mistakes = [
    ("S is transposed, so messages are sent against the edge", _taps(lambda S, k: _power(S.T, k))),
    ("the powers of S start at 1, and not at 0", _taps(lambda S, k: _power(S, k + 1))),
    ("S is raised to the power k entry by entry", _taps(lambda S, k: S**k)),
    (
        "S is raised to the power k entry by entry",
        _taps(lambda S, k: S**k if k else _power(S, 0)),
    ),
    ("S is raised to the power k entry by entry", _taps(lambda S, k: _power(S, 0) * S**k)),
    ("S is applied once for every tap, and not k times", _taps(lambda S, k: _power(S, min(k, 1)))),
    ("S is applied once for every tap, and not k times", _taps(lambda S, k: S)),
    ("S is squared at each tap", _taps(lambda S, k: _power(S, 2**k // 2))),
    ("the self term x H[0] is missing", lambda S, x, H: _filter(S, x, H) - x @ H[0]),
    ("the self term x H[0] is counted twice", lambda S, x, H: _filter(S, x, H) + x @ H[0]),
    ("the last tap is left out", lambda S, x, H: _filter(S, x, torch.cat([H[:-1], 0 * H[:1]]))),
    ("only the last tap counts", lambda S, x, H: _power(S, len(H) - 1) @ x @ H[-1]),
    ("the taps are taken in reverse order", lambda S, x, H: _filter(S, x, H.flip(0))),
    ("every tap uses H[0]", lambda S, x, H: _filter(S, x, H[:1].expand_as(H))),
    ("the taps are averaged, and not summed", lambda S, x, H: _filter(S, x, H) / len(H)),
    ("self-loops are added to S", _taps(lambda S, k: _power(S + _power(S, 0), k))),
    ("S is made symmetric", _taps(lambda S, k: _power((S + S.T) / 2, k))),
    (
        "S is taken to be symmetric, as by eigh",
        _taps(lambda S, k: _power(S.tril() + S.tril(-1).T, k)),
    ),
    ("the weights in S are ignored", _taps(lambda S, k: _power((S != 0).to(S), k))),
    (RELU, lambda S, x, H: _filter(S, x, H).relu()),
]


def _only(kind: str, wrong: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """A readout that uses ``wrong`` for one kind of pooling, and is right for the others."""

    def readout(x: Tensor, batch: Tensor, asked: str) -> Tensor:
        return wrong(x, batch) if asked == kind else _readout(x, batch, asked)

    return readout


def _last_of_each(messages: Tensor, target: Tensor, count: int) -> Tensor:
    """Aggregates as ``out[target] += messages`` does: each target keeps only one message."""
    return messages.new_zeros(count, messages.shape[1]).index_put_((target,), messages)


def _num_graphs(batch: Tensor) -> int:
    return int(batch.max()) + 1


def _padded_max(x: Tensor, batch: Tensor) -> Tensor:
    largest = _readout(x, batch, "max")  # [graphs, d]
    sizes = batch.bincount()[:, None]  # [graphs, 1]
    is_padded = sizes < sizes.max()
    return torch.where(is_padded, largest.clamp(min=0), largest)


_IGNORES_BATCH = "`batch` is ignored, so all graphs are pooled into one"
_READOUT: Mistakes = [
    (_IGNORES_BATCH, lambda x, batch, kind: _readout(x, 0 * batch, kind)),
    (_IGNORES_BATCH, lambda x, batch, kind: _readout(x, 0 * batch, kind)[0]),
    (_IGNORES_BATCH, lambda x, b, kind: _readout(x, 0 * b, kind).expand(_num_graphs(b), -1)),
    (
        "the maximum starts at zero, so it is never negative",
        _only("max", lambda x, batch: _readout(x, batch, "max").clamp(min=0)),
    ),
    (
        "the mean divides by the nodes of the whole batch",
        _only("mean", lambda x, batch: _readout(x, batch, "sum") / len(x)),
    ),
    (
        "the mean divides by the number of graphs",
        _only("mean", lambda x, batch: _readout(x, batch, "sum") / _num_graphs(batch)),
    ),
    (
        "the mean counts the starting zero as a node (include_self)",
        _only("mean", lambda x, b: _readout(x, b, "sum") / (b.bincount()[:, None] + 1)),
    ),
    (
        "the mean counts the zeros that pad each graph to the largest",
        _only("mean", lambda x, b: _readout(x, b, "sum") / b.bincount().max()),
    ),
    (
        "the maximum runs over all columns at once",
        _only("max", lambda x, b: _readout(x, b, "max").amax(1, True).expand(-1, x.shape[1])),
    ),
    ("the maximum counts the zeros that pad each graph to the largest", _only("max", _padded_max)),
    ("the last graph is left out", lambda x, batch, kind: _readout(x, batch, kind)[:-1]),
    ("the mean is not divided", _only("mean", partial(_readout, kind="sum"))),
    (REPEATS, _only("sum", lambda x, batch: _last_of_each(x, batch, _num_graphs(batch)))),
]


# Mistaken edge lists, each made from the right one and the number of nodes.
def _reversed(edges: Tensor, n: int) -> Tensor:
    return edges.flip(0)


def _undirected(edges: Tensor, n: int) -> Tensor:
    distinct: Tensor = _twice(edges, n).unique(dim=1)
    return distinct


def _with_loops(edges: Tensor, n: int) -> Tensor:
    return torch.cat([edges, torch.arange(n).expand(2, n)], 1)


def _twice(edges: Tensor, n: int) -> Tensor:
    return torch.cat([edges, edges.flip(0)], 1)


def _sum(messages: Tensor, target: Tensor, count: int) -> Tensor:
    return aggregate(messages, target, count, "sum")


def _softmax(scores: Tensor, groups: Tensor, count: int) -> Tensor:
    weights = (scores - aggregate(scores, groups, count, "max")[groups]).exp()
    return weights / _sum(weights, groups, count)[groups]


@dataclass(frozen=True)
class _Attention:
    """The steps of graph attention, any of which a mistake replaces. Calling it builds the layer.

    In the lambdas that replace steps, ``p`` is the products to be summed into scores, ``e`` the
    scores, ``s`` and ``t`` the edges' sources and targets, ``n`` the number of nodes, ``h`` the
    projected features, and ``alone`` a mask of the nodes that no edge reaches.
    """

    edges: Callable[[Tensor, int], Tensor] = lambda edges, n: edges
    score: Callable[[Tensor], Tensor] = lambda products: products.sum(1, keepdim=True)
    rectify: Callable[[Tensor], Tensor] = lambda scores: functional.leaky_relu(scores, 0.2)
    attend: Callable[..., Tensor] = lambda scores, source, target, n: _softmax(scores, target, n)
    #: The row of the edge list whose nodes send their features.
    sender: int = 0
    gather: Callable[[Tensor, Tensor, int], Tensor] = _sum
    finish: Callable[..., Tensor] = lambda out, h, alone: out

    def __call__(self, in_channels: int, out_channels: int) -> nn.Module:
        layer = solution.GATLayer(in_channels, out_channels)
        layer.forward = partial(self.forward, layer)  # type: ignore[method-assign]
        return layer

    def forward(self, layer: solution.GATLayer, x: Tensor, edge_index: Tensor) -> Tensor:
        n = len(x)
        h = x @ layer.weight[0]  # [n, d]
        edges = self.edges(edge_index, n)
        source, target = edges
        receiving, sending = layer.att.view(2, -1)  # [d] each
        scores = self.rectify(self.score(h[target] * receiving + h[source] * sending))
        messages = self.attend(scores, source, target, n) * h[edges[self.sender]]
        alone = target.bincount(minlength=n)[:, None] == 0
        return self.finish(self.gather(messages, target, n), h, alone)


@dataclass(frozen=True)
class _DenseAttention(_Attention):
    """Scores every pair of nodes, and leaves it to ``mask`` to keep the edges."""

    mask: Callable[[Tensor, Tensor], Tensor] = torch.mul

    def forward(self, layer: solution.GATLayer, x: Tensor, edge_index: Tensor) -> Tensor:
        h = x @ layer.weight[0]  # [n, d]
        linked = x.new_zeros(len(x), len(x))  # [receiver, sender]
        linked[edge_index[1], edge_index[0]] = 1
        receiving, sending = layer.att.view(2, -1) @ h.T  # [n] each
        scores = self.rectify(receiving[:, None] + sending)
        return self.mask(scores, linked) @ h


#: Common mistakes, each with the step that it replaces. Students often make two of them at once,
#: so every two that replace different steps are combined below.
_COMMON: list[tuple[str, dict[str, Any]]] = [
    ("there is a score for each channel, where one for the head is meant", {"score": lambda p: p}),
    (
        "a mean is taken after the softmax, where a sum is meant",
        {"gather": partial(aggregate, aggr="mean")},
    ),
    ("the leaky ReLU is missing, or its result is not used", {"rectify": lambda e: e}),
    ("the leaky ReLU has torch's default slope, and not 0.2", {"rectify": functional.leaky_relu}),
    ("the softmax runs over all edges", {"attend": lambda e, s, t, n: e.softmax(0)}),
    (
        "the softmax runs over a node's outgoing edges, and not its incoming ones",
        {"attend": lambda e, source, t, n: _softmax(e, source, n)},
    ),
    ("self-loops are added", {"edges": _with_loops}),
    (RELU, {"finish": lambda out, h, alone: out.relu()}),
    (RELU, {"finish": lambda out, h, alone: functional.elu(out)}),
]
_GAT: Mistakes = [
    *((why, _Attention(**steps)) for why, steps in _COMMON),
    (AGAINST_THE_EDGE, _Attention(edges=_reversed)),
    (BOTH_WAYS, _Attention(edges=_undirected)),
    (REPEATS, _Attention(gather=_last_of_each)),
    (
        "the score is averaged over the channels",
        _Attention(score=lambda p: p.mean(1, keepdim=True)),
    ),
    ("the scores are used without a softmax", _Attention(attend=lambda e, s, t, n: e)),
    ("the softmax is not normalised", _Attention(attend=lambda e, s, t, n: e.exp())),
    (
        "the softmax runs over the wrong axis, so every weight is 1",
        _Attention(attend=lambda e, s, t, n: e.softmax(1)),
    ),
    (
        "every neighbour gets the same weight",
        _Attention(attend=lambda e, s, target, n: _softmax(0 * e, target, n)),
    ),
    (
        "the softmax runs over all nodes, and the mask comes after it",
        _DenseAttention(mask=lambda e, linked: e.softmax(1) * linked),
    ),
    *(
        ("scores off the edges are set to 0 before the softmax, and not to -inf", dense)
        for dense in (
            _DenseAttention(mask=lambda e, linked: (e * linked).softmax(1)),
            _DenseAttention(mask=lambda e, linked: (e * linked).softmax(1) * linked),
        )
    ),
    ("a plain ReLU stands in for the leaky ReLU", _Attention(rectify=torch.relu)),
    (
        "the leaky ReLU has slope 0.1, and not 0.2",
        _Attention(rectify=partial(functional.leaky_relu, negative_slope=0.1)),
    ),
    ("the message carries the receiver's features, and not the sender's", _Attention(sender=1)),
    ("a self term is added to the result", _Attention(finish=lambda out, h, alone: out + h)),
    (
        "a node without neighbours attends to every node, as when a masked softmax is not zeroed",
        _Attention(finish=lambda out, h, alone: out + alone * h.mean(0)),
    ),
    (
        "a node without neighbours keeps its own features",
        _Attention(finish=lambda out, h, alone: out + alone * h),
    ),
    *(  # Two at once, with a line of the message for each.
        (f"{first}\n{second}", _Attention(**steps, **others))
        for (first, steps), (second, others) in combinations(_COMMON, 2)
        if steps.keys() != others.keys()
    ),
]


def _gin(
    update: Callable[..., Tensor] = lambda mlp, eps, x, total: mlp((1 + eps) * x + total(x)),
    edges: Callable[[Tensor, int], Tensor] = lambda edges, n: edges,
    gather: Callable[[Tensor, Tensor, int], Tensor] = _sum,
) -> Callable[..., Any]:
    """A constructor of GIN layers. In ``update``, ``total`` sums rows over the in-neighbours."""

    def forward(mlp: nn.Module, eps: float, x: Tensor, edge_index: Tensor) -> Tensor:
        source, target = edges(edge_index, len(x))
        return update(mlp, eps, x, lambda rows: gather(rows[source], target, len(x)))

    return lambda mlp, eps: partial(forward, mlp, eps)


_MLP_FIRST = "the MLP is applied before the sum"
_GIN: Mistakes = [
    (
        "the neighbours are averaged, where a sum is meant",
        _gin(gather=partial(aggregate, aggr="mean")),
    ),
    (
        "the neighbours' maximum is taken, where a sum is meant",
        _gin(gather=partial(aggregate, aggr="max")),
    ),
    (REPEATS, _gin(gather=_last_of_each)),
    (AGAINST_THE_EDGE, _gin(edges=_reversed)),
    (BOTH_WAYS, _gin(edges=_undirected)),
    ("each edge is used in both directions, so undirected ones count twice", _gin(edges=_twice)),
    (
        "the message carries the receiver's features, and not the sender's",
        _gin(edges=lambda edges, n: edges[[1, 1]]),
    ),
    ("the self term is counted twice, as when self-loops are added", _gin(edges=_with_loops)),
    (
        "the self term is doubled",
        _gin(lambda mlp, eps, x, total: mlp(2 * (1 + eps) * x + total(x))),
    ),
    ("the self term is missing", _gin(lambda mlp, eps, x, total: mlp(total(x)))),
    ("eps stands where 1 + eps is meant", _gin(lambda mlp, eps, x, total: mlp(eps * x + total(x)))),
    (
        "1 + eps * x stands where (1 + eps) * x is meant",
        _gin(lambda mlp, eps, x, total: mlp(1 + eps * x + total(x))),
    ),
    ("eps is ignored", _gin(lambda mlp, eps, x, total: mlp(x + total(x)))),
    (
        "1 + eps multiplies the neighbours too",
        _gin(lambda mlp, eps, x, total: mlp((1 + eps) * (x + total(x)))),
    ),
    (
        "1 + eps multiplies the neighbours, and not the node",
        _gin(lambda mlp, eps, x, total: mlp(x + (1 + eps) * total(x))),
    ),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: (1 + eps) * mlp(x) + total(mlp(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: mlp((1 + eps) * x) + total(mlp(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: (1 + eps) * x + total(mlp(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: (1 + eps) * mlp(x) + mlp(total(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: (1 + eps) * x + mlp(total(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: mlp((1 + eps) * x) + mlp(total(x)))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: mlp((1 + eps) * x) + total(x))),
    (_MLP_FIRST, _gin(lambda mlp, eps, x, total: mlp((1 + eps) * x + total(mlp(x))))),
    ("the MLP is never applied", _gin(lambda mlp, eps, x, total: (1 + eps) * x + total(x))),
    (RELU, _gin(lambda mlp, eps, x, total: mlp((1 + eps) * x + total(x)).relu())),
]


def _refine(
    graphs: Sequence[AnyGraph],
    pool: Callable[[Iterable[int]], Iterable[int]] = list,
    degrees_first: bool = False,
    own: bool = True,
    last_round: bool = True,
    rounds: int | None = None,
) -> list[dict[Any, int]]:
    """Colour refinement with one sorted palette, and a switch for each way of getting it wrong.

    Args:
        pool: collects the neighbours' colours. ``list`` is right, and ``set`` loses their counts.
        degrees_first: start from the degrees, and not from a single colour.
        own: include a node's own colour in its signature.
        last_round: keep the colours of the round that leaves their number unchanged.
        rounds: stop after so many rounds at most.
    """

    def signature(graph: AnyGraph, old: dict[Any, int], node: Any) -> tuple[int, ...]:
        around = sorted(pool(old[neighbour] for neighbour in graph[node]))
        return (old[node], *around) if own else tuple(around)

    if rounds is None:
        rounds = sum(map(len, graphs))
    colours = [{v: len(graph[v]) if degrees_first else 0 for v in graph} for graph in graphs]
    for _ in range(rounds):
        signatures = [
            {node: signature(graph, old, node) for node in graph}
            for graph, old in zip(graphs, colours, strict=True)
        ]
        old_colours = {colour for old in colours for colour in old.values()}
        new_colours = sorted({each for by_node in signatures for each in by_node.values()})
        is_stable = len(new_colours) == len(old_colours)
        if is_stable and not last_round:
            break
        palette = {each: colour for colour, each in enumerate(new_colours)}
        colours = [{v: palette[each] for v, each in by_node.items()} for by_node in signatures]
        if is_stable:
            break
    return colours


def _colouring(graph: AnyGraph, **switches: Any) -> dict[Any, int]:
    return _refine([graph], **switches)[0]


def _verdict(
    g: AnyGraph, h: AnyGraph, tally: Callable[[Iterable[int]], Any] = Counter, **switches: Any
) -> bool:
    """Whether two graphs that are refined together get the same ``tally`` of colours."""
    first, second = _refine([g, h], **switches)
    return bool(tally(first.values()) == tally(second.values()))


def _verdict_apart(
    g: AnyGraph,
    h: AnyGraph,
    tally: Callable[[Iterable[int]], Any],
    first: Callable[[AnyGraph], Any],
) -> bool:
    """As ``_verdict``, but each graph is refined alone. They must also agree on ``first``."""
    if first(g) != first(h):
        return False
    return bool(tally(_colouring(g).values()) == tally(_colouring(h).values()))


def _class_sizes(colours: Iterable[Hashable]) -> list[int]:
    return sorted(Counter(colours).values())


_SETS = "the neighbours' colours are taken as a set, and not as a multiset"
_SWITCHES: list[tuple[str, dict[str, Any]]] = [
    (_SETS, {"pool": set}),
    (_SETS, {"pool": set, "degrees_first": True}),
    *(
        (
            f"{_SETS}\na node's own colour is left out",
            {"pool": set, "degrees_first": True, "own": False, "last_round": last_round},
        )
        for last_round in (True, False)
    ),
    (
        "the neighbours' colours are added up, which loses the multiset",
        {"pool": lambda c: [sum(c)], "degrees_first": True},
    ),
    ("only degrees are compared: refinement stops after one round", {"rounds": 1}),
    *(
        ("refinement stops early, before the colours are stable", {"rounds": k})
        for k in range(2, 22)
    ),
]
_REFINEMENT: Mistakes = [(why, partial(_colouring, **how)) for why, how in _SWITCHES]
_WL_TEST: Mistakes = [
    *(
        (
            "each graph has its own palette, so their colours cannot be compared",
            partial(_verdict_apart, tally=tally, first=first),
        )
        for tally in (Counter, _class_sizes)
        for first in (len, nx.number_of_edges, lambda g: sorted(len(g[v]) for v in g))
    ),
    *((why, partial(_verdict, **how)) for why, how in _SWITCHES),
    (
        "the sets of colours are compared, and not how often each occurs",
        partial(_verdict, tally=set),
    ),
    (
        "the sets of colours are compared, and not how often each occurs",
        lambda g, h: len(g) == len(h) and _verdict(g, h, set),
    ),
    (
        "it tells apart graphs that refinement ties, as a test of isomorphism does",
        nx.vf2pp_is_isomorphic,
    ),
    ("the verdict is the wrong way round", lambda g, h: not _verdict(g, h)),
]

MISTAKES = {
    "graph_filter": _FILTER,
    "readout": _READOUT,
    "GATLayer": _GAT,
    "GINLayer": _GIN,
    "color_refinement": _REFINEMENT,
    "wl_test": _WL_TEST,
}
