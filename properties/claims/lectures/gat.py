"""Claims about the graph attention layer, y_i = σ(Σ_j α_ij x_j H).

The edge from j to i gets the score ρ(a·[x_i H' ‖ x_j H']), where ρ is the leaky ReLU. A softmax
over the edges into i turns the scores into the coefficients α_ij. Each *head* has its own weights.
The matrix S = [α_ij] is called a *shift*, since it moves features along the edges.

Each test says whether its statement is true on one case. ``@holds`` expects that on every case, and
``@refuted`` expects a counterexample. The ``trial`` gives seeded tensors, compares results, and may
replace our ``GATLayer`` with a user's own. ``WIDTH`` and ``OUT`` are the feature widths in and out.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor
from torch_geometric.nn import GATConv

from gnncheck.generators.strategies import multisets
from gnncheck.properties.claims.case import ClaimCase, Multiset
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.inputs import any_directed_graph, any_graph, two_sizes
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    agrees_with_pyg,
    commutes_with_relabelling,
    count_parameters,
    runs_on_each,
    sees_only,
)
from gnncheck.properties.claims.tables import as_floats, matrix_table, show_at_nodes, written
from gnncheck.properties.claims.trial import LeftOut, Trial
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.lectures.gat import GATLayer, ratio_attention
from gnncheck.reference.ops.activation import leaky_relu

HEADS = 2


def _layer(trial: Trial, heads: int = HEADS) -> GATLayer:
    """A layer with random weights. Its σ is asinh, which never saturates and so hides nothing."""
    build = trial.component(GATLayer)
    return trial.module(build(WIDTH, OUT, heads=heads, activation=torch.asinh))


def _attention(trial: Trial, layer: GATLayer, x: Tensor, graph: Graph) -> tuple[Graph, Tensor]:
    """The graph that the layer attends over, with any self-loops it adds, and α as [E, heads]."""
    trial.assume(graph.num_edges)
    try:
        _, (edge_index, alpha) = layer(x, trial.edges(graph), return_attention_weights=True)
        attended = Graph(len(x), to_array(edge_index), directed=True)
        return attended, alpha.reshape(len(alpha), -1)
    except (TypeError, ValueError):
        if not trial.is_replaced(GATLayer):
            raise
        how = "(output, (edge_index, α)) for return_attention_weights=True, as PyG's does"
        raise LeftOut(f"your layer does not give {how}") from None


def _as_matrices(trial: Trial, alpha: Tensor, graph: Graph) -> Tensor:
    """S = [α_ij] for each head, as ``[heads, n, n]``: zero wherever the graph has no edge."""
    one_hot = np.eye(graph.num_nodes)
    source, target = trial.tensor(one_hot[graph.edge_index])  # Each is [E, n].
    return torch.einsum("eh,ei,ej->hij", alpha, target, source)


def show_attention(
    trial: Trial, alpha: Tensor, graph: Graph, caption: str, with_sums: bool = False
) -> None:
    """The first head's S, in which row i has the coefficients of the edges into node i."""
    if not trial.explaining or len(alpha) != graph.num_edges:
        return
    shift = _as_matrices(trial, alpha, graph)[0]
    columns = [str(node) for node in range(len(shift))]
    if with_sums:
        shift = torch.column_stack([shift, shift.sum(dim=1)])
        columns.append("sum")
    trial.show(matrix_table(caption, shift, columns))


@holds("gat.equivariant", "Relabelling commutes with an attention layer.", any_directed_graph())
def equivariant(case: ClaimCase, trial: Trial) -> bool:
    """A score depends on the features at an edge's two ends, and the softmax and the sum ignore
    order. Nothing reads a node's number.
    """
    return commutes_with_relabelling(trial, _layer(trial), case.graph)


@holds("gat.local", "One attention layer sees one hop.", any_directed_graph())
def local(case: ClaimCase, trial: Trial) -> bool:
    """A node's scores and values come from itself and its neighbours alone."""
    return sees_only(trial, _layer(trial), case.graph, hops=1)


@holds(
    "gat.size_free",
    "The number of parameters depends on the feature widths only, so one layer fits every graph.",
    two_sizes(),
)
def size_free(case: ClaimCase, trial: Trial) -> bool:
    """Every edge is scored by the same H' and a, and every node is mapped by the same H."""
    layer = _layer(trial, heads=1)
    if not runs_on_each(trial, layer, case.graphs):
        return False
    if trial.is_replaced(GATLayer):  # A user's layer may tie H to H', or add a bias.
        return True
    return count_parameters(layer) == 2 * WIDTH * OUT + 2 * OUT  # H and H', and then a.


@holds(
    "gat.attention_is_distribution",
    "Attention coefficients are non-negative, and sum to 1 over each non-empty neighbourhood.",
    any_directed_graph(),
)
def attention_is_distribution(case: ClaimCase, trial: Trial) -> bool:
    """A softmax divides positive numbers by their sum. Here that sum runs over the edges into one
    node.
    """
    x = trial.normal(case.graph.num_nodes, WIDTH)
    # One case in three has large features, which overflow a softmax that does not subtract the max.
    scale = trial.choice([1, 1, 10_000])
    x *= scale
    trial.prefer_as_example(scale == 1)
    graph, alpha = _attention(trial, _layer(trial), x, case.graph)

    sums = _as_matrices(trial, alpha, graph).sum(dim=2)  # [heads, n]
    show_attention(trial, alpha, graph, "the coefficients of one head", with_sums=True)
    trial.note("The neighbourhoods' sums are {}.", sums)
    has_neighbours = trial.tensor(graph.degrees() > 0)  # [n], of 1 or 0
    sums_to_one = trial.same(sums, has_neighbours.expand_as(sums))
    return sums_to_one and bool((alpha >= 0).all())


@holds(
    "gat.one_coefficient_per_edge",
    "Each head has one coefficient for each edge, so about n² on a complete graph.",
    any_directed_graph(),
)
def one_coefficient_per_edge(case: ClaimCase, trial: Trial) -> bool:
    """Only linked nodes are scored. So attention is cheap on a sparse graph, and as costly as a
    transformer's on a complete one.
    """
    graph = case.graph
    layer = _layer(trial)
    x = trial.normal(graph.num_nodes, WIDTH)
    attended, alpha = _attention(trial, layer, x, graph)
    show_attention(trial, alpha, attended, "the coefficients of one head")
    text = "There are {} edges, counting each direction, and each head has {} coefficients."
    trial.note(text, attended.num_edges, len(alpha))
    if not trial.is_replaced(GATLayer):
        return alpha.shape == (graph.num_edges, HEADS)

    # A user's layer may add or drop self-loops, but no other edges.
    given = {(u, v) for u, v in graph.edge_index.T.tolist()}
    added_or_dropped = given ^ set(attended.edges())
    only_loops_differ = all(u == v for u, v in added_or_dropped)
    return only_loops_differ and len(alpha) == attended.num_edges


@holds(
    "gat.is_shift_by_attention",
    "The layer equals σ(S X H) for S = [α_ij], which has the graph's sparsity.",
    any_directed_graph(),
)
def is_shift_by_attention(case: ClaimCase, trial: Trial) -> bool:
    """Row i of S X H is Σ_j α_ij x_j H, the layer's own sum. Attention is a one-tap filter whose
    shift is learned.
    """
    layer = _layer(trial)
    x = trial.normal(case.graph.num_nodes, WIDTH)
    graph, alpha = _attention(trial, layer, x, case.graph)
    shifts = _as_matrices(trial, alpha, graph)  # [heads, n, n]
    y = layer(x, trial.edges(case.graph))  # [n, heads * out]
    if trial.is_replaced(GATLayer):
        shifted = _shifted_by_users_layer(trial, layer, shifts, x, y.shape[1])
    else:
        by_head = shifts @ x @ layer.weight  # [heads, n, out]
        shifted = torch.cat(list(by_head), dim=1).asinh()

    show_at_nodes(trial, case.graph, {"the layer": y, "σ(S X H)": shifted})
    show_attention(trial, alpha, graph, "S for the first head")
    return trial.same(y, shifted)


def _shifted_by_users_layer(
    trial: Trial, layer: GATLayer, shifts: Tensor, x: Tensor, width: int
) -> Tensor:
    """S X H plus any bias, for a layer of this output width whose weights have unknown names.

    This works only for a layer that ends in no σ. For any other, the claim is left out.
    """
    # A node that hears only itself gives xH plus the bias.
    n = len(x)
    loops = trial.index([range(n), range(n)])
    values: Tensor = layer(x, loops)  # [n, heads * out]
    bias: Tensor = layer(0 * x, loops)

    # If f(x) = xH + bias, then f(-2x) = 3 bias - 2 f(x).
    is_affine = trial.same(layer(-2 * x, loops), 3 * bias - 2 * values)
    trial.require(is_affine, "your layer ends in a σ of its own, which hides S X H")
    trial.require(width == len(shifts) * OUT, "your layer merges its heads")

    by_head = (values - bias).view(n, -1, OUT).transpose(0, 1)  # [heads, n, out]
    return torch.cat(list(shifts @ by_head), dim=1) + bias


@refuted(
    "gat.is_convolution",
    "Attention is a graph convolution: its S = [α_ij] is the same for every input.",
    any_graph(),
)
def is_convolution(case: ClaimCase, trial: Trial) -> bool:
    """The coefficients are computed from the features. A convolution's S depends on the graph
    alone, which makes it linear in X.
    """
    layer = _layer(trial, heads=1)
    x, other_x = trial.normal(2, case.graph.num_nodes, WIDTH)
    graph, alpha = _attention(trial, layer, x, case.graph)
    _, other_alpha = _attention(trial, layer, other_x, case.graph)
    first, second = alpha[:, 0], other_alpha[:, 0]  # Each is [E], for the one head.

    # Show the node whose coefficients changed most.
    targets = graph.edge_index[1]
    most_changed = int((first - second).abs().argmax())
    node = int(targets[most_changed])
    incoming = trial.index(np.flatnonzero(targets == node))
    trial.show(Figure(case.graph, marked=[node]))
    show_attention(trial, alpha, graph, "S for one input")
    show_attention(trial, other_alpha, graph, "S for another")
    text = "Node {} weighs its neighbours {} for one input, and {} for another."
    trial.note(text, node, first[incoming], second[incoming])

    return trial.same(first, second)


@holds(
    "gat.matches_pyg",
    "With H = H', σ the identity and a = [att_dst ‖ att_src], the layer equals PyG's "
    "GATConv(add_self_loops=False, bias=False).",
    any_directed_graph(),
)
def matches_pyg(case: ClaimCase, trial: Trial) -> bool:
    """PyG uses one matrix for scores and values, and keeps the two halves of a apart. Otherwise the
    equation is the same.
    """
    heads = trial.choice([1, 3])
    concat = trial.choice([True, False])
    ours = trial.module(GATLayer(WIDTH, OUT, heads, concat=concat, tied=True))
    theirs = trial.module(GATConv(WIDTH, OUT, heads, concat, add_self_loops=False, bias=False))

    # Our H is [heads, in, out], and PyG's is [heads * out, in].
    theirs.lin.weight.copy_(ours.weight.mT.flatten(0, 1))
    theirs.att_dst.copy_(ours.att[:, :OUT])
    theirs.att_src.copy_(ours.att[:, OUT:])

    x = trial.normal(case.graph.num_nodes, WIDTH)
    edges = trial.edges(case.graph)
    return agrees_with_pyg(trial, case.graph, ours(x, edges), theirs(x, edges))


def _small_scores() -> Iterator[tuple[Multiset]]:
    """The scores of one neighbour or two, from -6 to 6."""
    for count in (1, 2):
        for scores in combinations_with_replacement(range(-6, 7), count):
            yield (scores,)


@refuted(
    "gat.ratio_scores_defined",
    "Non-zero scores can always be divided by their neighbourhood's sum before the softmax.",
    Inputs(sweep=_small_scores, strategy=st.tuples(multisets(st.integers(-10, 10)).map(tuple))),
    Erratum(
        taught="Divide each score ρ(a·[x_i H' ‖ x_j H']) by the sum of the scores over N(i), and "
        "then take the softmax.",
        corrected="Take the softmax of the scores themselves. Scores can be negative, so their sum "
        "can be zero; the softmax's own divisor is a sum of exponentials, and never is.",
    ),
)
def ratio_scores_defined(case: ClaimCase, trial: Trial) -> bool:
    """The leaky ReLU lets negative scores through, so they can cancel the positive ones."""
    (raw,) = case.multisets  # The scores of one node's neighbours, before the leaky ReLU.
    trial.assume(0 not in raw)
    scores = trial.tensor(raw)
    targets = trial.index([0] * len(raw))  # Every edge goes into node 0.
    alpha = ratio_attention(scores, targets, num_nodes=1)

    spokes = [(neighbour, 0) for neighbour in range(1, len(raw) + 1)]
    star = Graph.from_edges(len(raw) + 1, spokes, directed=True)
    trial.show(Figure(star, "node i and its neighbours' scores", labels=["i", *raw], marked=[0]))
    rectified = leaky_relu(scores)
    trial.note("At slope 0.2 they become {}, which sum to {}.", rectified, rectified.sum())
    trial.note("The coefficients come out as {}.", alpha)
    if trial.explaining:
        numbers = as_floats(rectified), as_floats(alpha)
        cells = [[*map(written, row), written(row.sum())] for row in numbers]
        names = ["after the leaky ReLU", "coefficients"]
        trial.show(Table("at slope 0.2", cells, rows=names, columns=[*map(written, raw), "sum"]))

    return bool(alpha.isfinite().all())
