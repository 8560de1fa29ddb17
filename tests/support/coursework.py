"""Right and wrong answers to the built-in assignment, as the source that students hand in."""

import json

IMPORTS = """
import hashlib
from collections import Counter
import networkx as nx
import numpy as np
import torch
import torch.nn.functional as F
import torch_scatter
from torch import nn
from torch_sparse import SparseTensor, set_diag
from torch_geometric.nn import GATConv, GINConv, MessagePassing
from torch_geometric.utils import add_self_loops, scatter, softmax
"""

_FILTER = """
def graph_filter(S, x, H):
    out, z = 0, x
    for k in range(len(H)):
        out = out + z @ H[k]
        z = S @ z
    return out
"""
_READOUT = """
def readout(x, batch, kind):
    graphs = int(batch.max()) + 1
    out = torch.zeros(graphs, x.size(1))
    if kind == "max":
        index = batch[:, None].expand_as(x)
        return out.scatter_reduce(0, index, x, "amax", include_self=False)
    out.index_add_(0, batch, x)
    return out if kind == "sum" else out / batch.bincount()[:, None]
"""
_GAT = """
class GATLayer(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.a = nn.Parameter(torch.randn(2 * out_channels, 1))
        self.W = nn.Parameter(torch.randn(in_channels, out_channels))

    def forward(self, x, edge_index):
        n, h = x.size(0), x @ self.W
        src, dst = edge_index
        e = torch.cat([h[src], h[dst]], 1) @ self.a
        e = F.leaky_relu(e, 0.2)
        alpha = softmax(e, dst, num_nodes=n)
        out = torch.zeros(n, h.size(1))
        out.index_add_(0, dst, alpha * h[src])
        return out
"""
_GAT_PYG = """
class GATLayer(MessagePassing):
    def __init__(self, in_channels, out_channels, heads=1, negative_slope=0.2, dropout=0.5, **kw):
        super().__init__(node_dim=0, **kw)
        self.H, self.C, self.slope, self.p = heads, out_channels, negative_slope, dropout
        self.lin_l = nn.Linear(in_channels, heads * out_channels)
        self.lin_r = nn.Linear(in_channels, heads * out_channels)
        self.att_l = nn.Parameter(torch.zeros(1, heads, out_channels))
        self.att_r = nn.Parameter(torch.zeros(1, heads, out_channels))

    def forward(self, x, edge_index, size=None):
        assert not isinstance(edge_index, SparseTensor)
        x_l, x_r = (lin(x).view(-1, self.H, self.C) for lin in (self.lin_l, self.lin_r))
        alpha = (x_l * self.att_l).sum(-1, keepdim=True), (x_r * self.att_r).sum(-1, keepdim=True)
        out = self.propagate(edge_index, x=(x_l, x_r), alpha=alpha, size=size)
        return out.view(-1, self.H * self.C)

    def message(self, x_j, alpha_j, alpha_i, index, ptr, size_i):
        alpha = softmax(F.leaky_relu(alpha_i + alpha_j, self.slope), index, ptr, size_i)
        return x_j * F.dropout(alpha, self.p, training=self.training)

    def aggregate(self, inputs, index, dim_size=None):
        return torch_scatter.scatter(inputs, index, dim=0, dim_size=dim_size, reduce="sum")
"""
_GAT_DENSE = """
class GATLayer(nn.Module):
    def __init__(self, d, e):
        super().__init__()
        self.b = nn.Parameter(torch.ones(e))
        self.me, self.you = nn.Linear(e, 1), nn.Linear(e, 1, bias=False)
        self.project = nn.Linear(d, e, bias=False)

    def forward(self, nodes, edges):
        h = self.project(nodes)
        A = torch.zeros(len(h), len(h), dtype=torch.bool)
        A[edges[1], edges[0]] = True
        scores = F.leaky_relu(self.me(h) + self.you(h).T, 0.2).masked_fill(~A, -torch.inf)
        return scores.softmax(1).nan_to_num() @ h + self.b
"""
_GIN = """
class GINLayer(nn.Module):
    def __init__(self, mlp, eps):
        super().__init__()
        self.mlp, self.eps = mlp, eps

    def forward(self, x, edge_index):
        src, dst = edge_index
        total = torch.zeros_like(x)
        total.index_add_(0, dst, x[src])
        return self.mlp((1 + self.eps) * x + total)
"""
_REFINEMENT = """
def color_refinement(graph):
    colours = {v: 0 for v in graph}
    for _ in range(len(graph)):
        palette, new = {}, {}
        for v in graph:
            signature = colours[v], tuple(sorted(colours[u] for u in graph[v]))
            new[v] = palette.setdefault(signature, len(palette))
        if len(palette) == len(set(colours.values())):
            break
        colours = new
    return colours
"""
_WL = (
    _REFINEMENT.replace("color_refinement", "refine")
    + """
def wl_test(g, h):
    colours = refine(nx.disjoint_union(g, h))
    first, second = (Counter(c for v, c in colours.items() if (v < len(g)) == s) for s in (1, 0))
    return first == second
"""
)


def changed(source, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    return source


RIGHT = {
    "graph_filter": [
        _FILTER,
        """
@torch.compile
def graph_filter(shift, signal, taps):
    powers = torch.stack([torch.matrix_power(shift, k) for k in range(taps.shape[0])])
    return torch.einsum("knm,md,kde->ne", powers, signal, taps)
""",
        """
def graph_filter(S, x, H, verbose=True):
    S, x, out = S.numpy().astype(float), x.numpy(), 0 * x.numpy() @ H[0].numpy()
    for tap in H.numpy()[::-1]:
        out = S @ out + x @ tap
        print("so far", out.shape)
    return torch.from_numpy(out)
""",
    ],
    "readout": [
        _READOUT,
        """
POOLS = {"sum": lambda rows: rows.sum(0), "mean": lambda rows: rows.mean(0)}
POOLS["max"] = lambda rows: rows.max(0).values
def readout(x, batch, *, kind="sum"):
    return torch.stack([POOLS[kind](x[batch == b]) for b in batch.unique()])
""",
        """
from torch_scatter import scatter_add, scatter_max, scatter_mean
def readout(x, batch, how):
    if how == "max":
        return scatter_max(x, batch, dim=0)[0]
    return (scatter_add if how == "sum" else scatter_mean)(x, batch, 0)
""",
        "def readout(x, batch, kind): return scatter(x, batch, reduce=kind)",
    ],
    "gat": [
        _GAT,
        _GAT_PYG,
        _GAT_DENSE,
        """
class GATLayer(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.both = nn.Linear(in_channels, 2 * out_channels)
        self.att = nn.Parameter(torch.randn(out_channels, 2))

    def forward(self, x, edge_index):
        keys, values = self.both(x).chunk(2, dim=1)
        out = torch.zeros_like(values)
        for i in range(len(x)):
            senders = edge_index[0][edge_index[1] == i]
            scores = keys[i] @ self.att[:, 1] + keys[senders] @ self.att[:, 0]
            out[i] = F.leaky_relu(scores, 0.2).softmax(0) @ values[senders]
        return out
""",
        changed(_GAT_PYG, "dropout=0.5", "dropout=0.0"),
        changed(
            _GAT,
            "torch.randn(2 * out_channels, 1)",
            "torch.randn(2, in_channels)",
            "torch.cat([h[src], h[dst]], 1) @ self.a",
            "(x[src] @ self.a[0] + x[dst] @ self.a[1])[:, None]",
            "self.a = nn.Parameter(torch.randn(2, in_channels))",
            "self.a = nn.ParameterList(torch.randn(in_channels) for _ in 'ab')",
            "softmax(e, dst, num_nodes=n)",
            "torch_scatter.scatter_softmax(e, dst, dim=0)",
        ),
    ],
    "gin": [
        _GIN,
        """
class GINLayer(MessagePassing):
    def __init__(self, mlp, eps=0.0, train_eps=True):
        super().__init__(aggr="add")
        self.net, self.eps = mlp, nn.Parameter(torch.tensor([eps]))
        for p in self.net.parameters():
            nn.init.normal_(p)

    def forward(self, x, edge_index):
        return self.net(self.propagate(edge_index, x=x) + x + self.eps * x)
""",
        """
import copy
class GINLayer(nn.Module):
    def __init__(self, mlp, eps):
        super().__init__()
        self.f = copy.deepcopy(mlp)
        self.register_buffer("e", torch.tensor(eps))

    def forward(self, x, edge_index):
        A = (1 + self.e) * torch.eye(len(x))
        for u, v in edge_index.T.tolist():
            A[v, u] = 1
        return self.f(A @ x)
""",
    ],
    "color_refinement": [
        _REFINEMENT,
        """
def color_refinement(G):
    names = {v: str(d) for v, d in G.degree}
    for _ in G:
        words = {v: names[v] + "|" + ",".join(sorted(names[u] for u in G[v])) for v in G}
        names = {v: hashlib.md5(word.encode()).hexdigest() for v, word in words.items()}
    return names
""",
        """
def color_refinement(graph):
    A, colours = nx.to_numpy_array(graph), np.zeros(len(graph), int)
    while True:
        counts = np.c_[colours, A @ np.eye(colours.max() + 1)[colours]]
        new = np.unique(counts, axis=0, return_inverse=True)[1].ravel()
        if new.max() == colours.max():
            return dict(zip(graph, torch.tensor(new)))
        colours = new
""",
        # From equal colours, the neighbours' multiset already determines a node's own colour.
        changed(_REFINEMENT, "colours[v], tuple", "tuple"),
    ],
    "wl_test": [
        _WL,
        """
def wl_test(g, h):
    rounds = max(len(g), len(h))
    first, second = (nx.weisfeiler_lehman_graph_hash(k, iterations=rounds) for k in (g, h))
    return first == second
""",
        """
def wl_test(first, second):
    graphs, colours = (first, second), [dict.fromkeys(k, 1) for k in (first, second)]
    for _ in range(len(first)):
        colours = [
            {v: hash((c[v], *sorted(c[u] for u in k[v]))) for v in k}
            for k, c in zip(graphs, colours)
        ]
        if sorted(colours[0].values()) != sorted(colours[1].values()):
            return np.False_
    return np.True_
""",
    ],
}

#: Layouts that are tried without a process of their own, for speed.
MORE_LAYOUTS = {
    "scores from the inputs, fused": changed(
        _GAT, "2 * out_channels, 1", "2 * in_channels, 1", "[h[src], h[dst]]", "[x[dst], x[src]]"
    ),
    "parameters that are never used": changed(
        _GAT,
        "        self.a =",
        "        self.skip = nn.Linear(in_channels, out_channels)\n"
        "        self.old, self.norm = nn.Linear(out_channels, 2), nn.LayerNorm(out_channels)\n"
        "        self.a =",
    ),
    "biases that no name gives away": changed(
        _GAT,
        "self.a = nn.Parameter(torch.randn(2 * out_channels, 1))",
        "self.p = nn.ParameterList(torch.randn(out_channels) for _ in range(4))",
        "x @ self.W",
        "x @ self.W + self.p[0]",
        "@ self.a",
        "@ torch.cat([self.p[3], self.p[2]])[:, None]",
        "return out",
        "return out + self.p[1]",
    ),
    "a slope that is a parameter": changed(
        _GAT,
        "self.W =",
        "self.f = nn.PReLU(init=0.2)\n        self.W =",
        "F.leaky_relu(e, 0.2)",
        "self.f(e)",
    ),
}

_SOFTMAX = "softmax(e, dst, num_nodes=n)"
_AS_SET = "sorted(colours[u] for u in graph[v])", "sorted({colours[u] for u in graph[v]})"
_FROM_DEGREES = "{v: 0 for v in graph}", "dict(graph.degree)"
_IN_PLACE = "palette, new = {}, {}", "palette, new, before = {}, colours, dict(colours)"
_IN_PLACE += "set(colours.values())", "set(before.values())"
_FIVE_ROUNDS = "range(len(graph))", "range(5)"
_APART = (
    "nx.disjoint_union(g, h))",
    "g)",
    "first, second = (",
    "return Counter(colours.values()) == Counter(refine(h).values())\n    (",
)

#: Each mistake's task, the words by which feedback should name it, and the code.
WRONG = {
    "filter_transposed": ("graph_filter", "against the edge", changed(_FILTER, "S @ z", "S.T @ z")),
    "filter_no_self": (
        "graph_filter",
        "self term x H[0] is missing",
        changed(_FILTER, "return out", "return out - x @ H[0]"),
    ),
    "filter_self_twice": ("graph_filter", "twice", changed(_FILTER, "= 0, x", "= x @ H[0], x")),
    "filter_from_one": ("graph_filter", "start at 1", changed(_FILTER, "= 0, x", "= 0, S @ x")),
    "filter_entrywise": (
        "graph_filter",
        "entry by entry",
        changed(_FILTER, "z @ H", "S**k @ x @ H"),
    ),
    "readout_no_batch": (
        "readout",
        "`batch` is ignored",
        changed(_READOUT, "    graphs =", "    batch = 0 * batch\n    graphs ="),
    ),
    "readout_zero_max": ("readout", "starts at zero", changed(_READOUT, "self=False", "self=True")),
    "readout_repeats": (
        "readout",
        "drops repeated",
        changed(_READOUT, "out.index_add_(0, batch, x)", "out[batch] += x"),
    ),
    "gat_per_channel": ("gat", "each channel", changed(_GAT_PYG, ".sum(-1, keepdim=True)", "")),
    "gat_dropout": ("gat", "dropout", changed(_GAT_PYG, ", training=self.training", "")),
    "gat_trailing": ("gat", "trailing isolated", changed(_GAT_PYG, "dim_size=dim_size, ", "")),
    "gat_heads_summed": (
        "gat",
        "heads",
        changed(_GAT_PYG, "heads=1", "heads=2", "out.view(-1, self.H * self.C)", "out.sum(1)"),
    ),
    "gat_heads_averaged": (
        "gat",
        "heads",
        changed(_GAT_PYG, "heads=1", "heads=4", "out.view(-1, self.H * self.C)", "out.mean(1)"),
    ),
    "gat_heads_joined": ("gat", "heads", changed(_GAT_PYG, "heads=1", "heads=2")),
    "gat_mean": ("gat", "mean is taken after", changed(_GAT_PYG, '"sum"', '"mean"')),
    "gat_unused_relu": ("gat", "not used", changed(_GAT, "e = F.leaky", "F.leaky")),
    "gat_default_slope": ("gat", "default slope", changed(_GAT, "(e, 0.2)", "(e)")),
    "gat_against": ("gat", "against the edge", changed(_GAT, "src, dst =", "dst, src =")),
    "gat_self_loops": (
        "gat",
        "self-loops",
        changed(_GAT, "= edge_index", "= add_self_loops(edge_index, num_nodes=n)[0]"),
    ),
    "gat_overflow": (
        "gat",
        "overflows",
        changed(_GAT, _SOFTMAX, "e.exp() / scatter(e.exp(), dst, 0, n)[dst]"),
    ),
    "gat_all_edges": ("gat", "over all edges", changed(_GAT, _SOFTMAX, "e.softmax(0)")),
    "gat_by_source": ("gat", "outgoing", changed(_GAT, "softmax(e, dst", "softmax(e, src")),
    "gat_repeats": (
        "gat",
        "drops repeated",
        changed(_GAT, "out.index_add_(0, dst, alpha * h[src])", "out[dst] += alpha * h[src]"),
    ),
    "gat_two_at_once": (
        "gat",
        "each channel",
        changed(_GAT_PYG, ".sum(-1, keepdim=True)", "", '"sum"', '"mean"'),
    ),
    "gat_nan": ("gat", "degree zero", changed(_GAT_DENSE, ".nan_to_num()", "")),
    "gat_masked": ("gat", "attends to every node", changed(_GAT_DENSE, "-torch.inf", "-9e15")),
    "gin_mean": (
        "gin",
        "averaged",
        changed(_GIN, "+ total", "+ scatter(x[src], dst, 0, len(x), 'mean')"),
    ),
    "gin_mean_nan": (
        "gin",
        "degree zero",
        changed(_GIN, "+ total", "+ total / dst.bincount(minlength=len(x))[:, None]"),
    ),
    "gin_eps": ("gin", "eps stands where", changed(_GIN, "(1 + self.eps)", "self.eps")),
    "gin_mlp_first": (
        "gin",
        "before the sum",
        changed(
            _GIN, "src, dst =", "x = self.mlp(x)\n        src, dst =", "return self.mlp", "return "
        ),
    ),
    "gin_against": ("gin", "against the edge", changed(_GIN, "src, dst =", "dst, src =")),
    "gin_no_self": ("gin", "self term is missing", changed(_GIN, "(1 + self.eps) * x + ", "")),
    "gin_self_twice": ("gin", "twice", changed(_GIN, "torch.zeros_like(x)", "x.clone()")),
    "gin_repeats": (
        "gin",
        "drops repeated",
        changed(_GIN, "total.index_add_(0, dst, x[src])", "total[dst] += x[src]"),
    ),
    "gin_trailing": (
        "gin",
        "trailing isolated",
        changed(_GIN, "+ total", "+ scatter(x[src], dst)"),
    ),
    "gin_in_place": (
        "gin",
        "changed in place",
        changed(_GIN, "(1 + self.eps) * x", "x.mul_(1 + self.eps)"),
    ),
    "gin_cached": (
        "gin",
        "earlier call",
        changed(_GIN, "= edge_index", "= vars(self).setdefault('edges', edge_index)"),
    ),
    "refinement_sets": ("color_refinement", "as a set", changed(_REFINEMENT, *_AS_SET)),
    "refinement_sets_of_degrees": (
        "color_refinement",
        "as a set",
        changed(_REFINEMENT, *_AS_SET, *_FROM_DEGREES),
    ),
    "refinement_not_own": (
        "color_refinement",
        "own colour",
        changed(_REFINEMENT, *_AS_SET, *_FROM_DEGREES, "colours[v], tuple", "tuple"),
    ),
    "refinement_in_place": ("color_refinement", "in place", changed(_REFINEMENT, *_IN_PLACE)),
    "refinement_five": ("color_refinement", "stops early", changed(_REFINEMENT, *_FIVE_ROUNDS)),
    "refinement_twenty": (
        "color_refinement",
        "stops early",
        changed(_REFINEMENT, "range(len(graph))", "range(20)"),
    ),
    "wl_sets": ("wl_test", "as a set", changed(_WL, *_AS_SET)),
    "wl_sets_of_degrees": ("wl_test", "as a set", changed(_WL, *_AS_SET, *_FROM_DEGREES)),
    "wl_in_place": ("wl_test", "in place", changed(_WL, *_IN_PLACE)),
    "wl_five": ("wl_test", "stops early", changed(_WL, *_FIVE_ROUNDS)),
    "wl_own_palettes": ("wl_test", "own palette", changed(_WL, *_APART)),
    "wl_own_sorted_palettes": (
        "wl_test",
        "own palette",
        changed(
            _WL,
            *_APART,
            "        if len(palette) ==",
            "        new = {v: sorted(palette).index([*palette][c]) for v, c in new.items()}\n"
            "        if len(palette) ==",
            "def wl_test(g, h):",
            "def wl_test(g, h):\n"
            "    if nx.degree_histogram(g) != nx.degree_histogram(h): return False",
        ),
    ),
    "wl_colour_sets": ("wl_test", "how often", changed(_WL, "Counter(c", "set(c")),
    "wl_isomorphism": ("wl_test", "isomorphism", "wl_test = nx.vf2pp_is_isomorphic"),
}


#: Right, but a library does the work.
READY_MADE = {
    "gat": """
class GATLayer(GATConv):
    def __init__(self, in_channels, out_channels):
        super().__init__(-1, out_channels, add_self_loops=False)
""",
    "gin": "GINLayer = GINConv",
}


def cells(style=0, **instead):
    """A whole submission in one of the right styles, with other code for some tasks."""
    return [IMPORTS, *(instead.get(t, right[style % len(right)]) for t, right in RIGHT.items())]


def script(style=0, **instead):
    return "\n".join(cells(style, **instead)) + "\n"


def notebook(code):
    """The cells as Colab saves them, among those that a grader must step around."""
    around = [
        "import os\nif 'GRADESCOPE' not in os.environ:\n  !pip install torch-scatter\n%cd /content",
        "from torch_geometric.datasets import Planetoid\ndata = Planetoid('cora', 'Cora')[0]",
        *code,
        "model = GATLayer(data.num_features, 7)\nwhile True:\n    model(data.x, data.edge_index)",
        "What is the accuracy? About 80%.",
    ]
    stored = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": c.splitlines(keepends=True)}
        for c in around
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 0, "metadata": {}, "cells": stored})
