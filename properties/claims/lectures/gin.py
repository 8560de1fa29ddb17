"""Claims about the graph isomorphism network, whose layer is MLP((1 + ε) h_i + Σ_j h_j).

Most compare it with colour refinement, in which each round gives a node a new colour for its own
colour and the multiset of its neighbours'. The WL test *splits* two graphs if their histograms of
colours come to differ, and *ties* them otherwise.

A claim's function gives True if its statement is true of one case, and its docstring says why.
``@holds`` expects that of every case, and ``@refuted`` expects a counterexample. ``Inputs`` takes a
*sweep*, which lists all small cases, and a Hypothesis strategy for more.

The ``trial`` gives seeded tensors, and ``trial.assume`` drops a case that fails a premise.
``trial.require`` instead leaves out the whole claim. ``trial.component(x)`` is the user's
replacement for ``x`` if there is one, and otherwise ``x``. ``trial.takes`` says whether that
component has an option. ``trial.module`` converts a module to float64, and gives it random weights
unless told not to. Notes and figures are kept only for the one case that a report shows, which
``trial.prefer_as_example`` helps to choose.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
from torch import Tensor, nn
from torch_geometric.nn import GINConv

from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.figures import (
    coloured,
    round_figures,
    row_of_rounds,
    show_refinement,
)
from gnncheck.properties.claims.inputs import (
    any_directed_graph,
    any_labelled_graphs,
    atlas_pairs,
    same_size_pairs,
)
from gnncheck.properties.claims.lectures.layers import (
    OUT,
    WIDTH,
    agrees_with_pyg,
    commutes_with_relabelling,
)
from gnncheck.properties.claims.lectures.wl import REFINABLE
from gnncheck.properties.claims.tables import show_at_nodes, show_compared, written
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.degrees import degree_sequence
from gnncheck.reference.isomorphism.partitions import (
    batch_vector,
    joined,
    partition,
    signatures,
    starting_colours,
)
from gnncheck.reference.isomorphism.refinement import color_refinement, wl_test
from gnncheck.reference.lectures.aggregation_readout import readout
from gnncheck.reference.lectures.gin import GIN, GINLayer

#: The aggregators of GIN and of its two weaker variants.
_VARIANTS = ("sum", "mean", "max")
#: The width of the hidden layers.
_HIDDEN = 4


def _one_hot(trial: Trial, colours: Sequence[int]) -> Tensor:
    """A row for each node, with a 1 in the column of its colour."""
    codes = np.eye(max(colours) + 1)
    return trial.tensor(codes[list(colours)])


def _layer(
    trial: Trial, mlp: nn.Module, eps: float, train_eps: bool = False, aggr: str = "sum"
) -> GINLayer:
    build = trial.component(GINLayer)
    if aggr == "sum":  # Left to the default, so that a user's wrong default is noticed.
        return build(mlp, eps=eps, train_eps=train_eps)
    return build(mlp, eps=eps, train_eps=train_eps, aggr=aggr)


def _network(trial: Trial, depth: int, aggr: str = "sum") -> GIN:
    """A GIN with random weights. It is made of the user's layers, if they gave one."""
    build = trial.component(GIN)
    layer = partial(_layer, trial)
    # Softsign is injective, while a ReLU would merge rows that differ only where they are negative.
    network = build(
        WIDTH, _HIDDEN, depth, train_eps=True, aggr=aggr, activation=nn.Softsign, layer=layer
    )
    return trial.module(network)


def _exact_rounds(
    trial: Trial, graph: Graph, rounds: int, eps: float = 0.5, aggr: str = "sum"
) -> list[list[int]]:
    """The nodes' colours at the start and after each layer of an ideal GIN.

    Each MLP of that GIN sends distinct rows to distinct one-hots, so no weights keep more nodes
    apart. The result is ``history[layer][node]``.
    """
    layer = trial.module(_layer(trial, nn.Identity(), eps, aggr=aggr), redraw_weights=False)
    edges = trial.edges(graph)
    history = [partition(starting_colours(graph))]
    for _ in range(rounds):
        rows = layer(_one_hot(trial, history[-1]), edges)  # [n, colours]
        rows = rows.round(decimals=9)  # Rounding errors must not make two rows distinct.
        history.append(partition(map(tuple, rows.tolist())))  # This stands for the MLP.
    return history


def _some_weights_split(case: ClaimCase, trial: Trial, aggr: str = "sum") -> bool:
    """Whether some weights tell the two graphs apart. The premise is that the WL test does."""
    g, h = case.graphs
    trial.assume(g.num_nodes == h.num_nodes and not wl_test(g, h))
    union = Graph.join(case.graphs)
    history = _exact_rounds(trial, union, rounds=union.num_nodes, aggr=aggr)
    by_graph = [np.split(np.array(colours), 2) for colours in history]  # [layer][graph][node]

    # Draw refinement, and then the layers up to the first that changes nothing.
    show_refinement(trial, case.graphs)
    stable_from = history.index(history[-1])
    for row in round_figures(case.graphs, by_graph[: stable_from + 2], step="layer"):
        trial.show(*row)
    if any(sorted(of_g) != sorted(of_h) for of_g, of_h in by_graph):
        return True
    trial.note("Refinement splits these two graphs. The layer ties them, for all weights.")
    return False


@holds(
    "gin.equivariant",
    "Relabelling commutes with GIN's layers, and leaves its readout alone.",
    any_directed_graph(),
)
def equivariant(case: ClaimCase, trial: Trial) -> bool:
    """A sum ignores the order of its terms, and every node has the same MLP."""
    network = _network(trial, depth=2, aggr=trial.choice(_VARIANTS))
    batch = trial.index(batch_vector(case.graphs))

    def graph_output(x: Tensor, edges: Tensor) -> Tensor:
        output: Tensor = network(x, edges, batch)
        return output

    if not commutes_with_relabelling(trial, graph_output, case.graph, per_node=False):
        return False
    if trial.is_replaced(GIN):  # A user's network gives only the graph's row.
        return True
    return commutes_with_relabelling(trial, network.embed_nodes, case.graph)


@holds(
    "gin.bounded_by_wl",
    "For any weights, nodes and graphs tied after L rounds get equal outputs from L layers.",
    REFINABLE,
)
def bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """A layer reads a node's row and the multiset of its neighbours' rows, which is all that a
    round reads. By induction, equal colours give equal rows.
    """
    depth = trial.choice([1, 2, 3])
    refinement = color_refinement(*case.graphs, rounds=depth)
    colours = joined(refinement.colours)
    some_nodes_tie = len(set(colours)) < len(colours)
    trial.assume(some_nodes_tie)
    show_refinement(trial, case.graphs, depth)

    # Nodes that start with one colour get the same random features.
    network = _network(trial, depth)
    union = Graph.join(case.graphs)
    start = starting_colours(union)
    x = trial.normal(max(start) + 1, WIDTH)[trial.index(start)]
    edges = trial.edges(union)

    histograms = refinement.histograms()
    graphs_tie = len(histograms) == 2 and histograms[0] == histograms[1]
    if graphs_tie:
        first, second = network(x, edges, trial.index(batch_vector(case.graphs)))
        show_compared(trial, "GIN's output", {"G": first, "H": second})
        if not trial.same(first, second):
            return False
    if trial.is_replaced(GIN):  # A user's network gives only the graphs' rows.
        trial.assume(graphs_tie)
        return True

    nodes = network.embed_nodes(x, edges)
    trial.prefer_as_example(depth == 2 and len(set(colours)) > 2)
    show_at_nodes(trial, union, {f"GIN with L = {depth}": nodes})
    first_of_its_colour = trial.index([colours.index(colour) for colour in colours])
    return trial.same(nodes, nodes[first_of_its_colour])


def _drop_unless_graphs_tie(case: ClaimCase, trial: Trial) -> None:
    """Choose whether a failing pair of graphs is worth showing as the counterexample.

    A single graph shows wrongly merged nodes more clearly than a pair does. So the pair is kept,
    and drawn, only if it shows more: the WL test splits the two graphs, and the layers tie them.
    Dropping any other pair loses no fault, since the sweep also has single graphs.
    """
    layers_split_them = _some_weights_split(case, trial)  # Drops a pair that the WL test ties.
    trial.assume(not layers_split_them)


@holds(
    "gin.reaches_wl",
    "Some weights give exactly colour refinement's partition in every round.",
    Inputs(sweep=lambda: chain(atlas_pairs(4), REFINABLE.sweep()), strategy=REFINABLE.strategy),
)
def reaches_wl(case: ClaimCase, trial: Trial) -> bool:
    """On one-hot colours the sum counts the neighbours of each colour, and ε = 1/2 marks the node's
    own. An MLP can then give each distinct row a new one-hot.
    """
    union = Graph.join(case.graphs)
    refinement = color_refinement(*case.graphs)
    by_refinement = [partition(joined(colours)) for colours in refinement.history]
    by_layers = _exact_rounds(trial, union, rounds=len(by_refinement) - 1)

    if by_layers != by_refinement and len(case.graphs) == 2:
        _drop_unless_graphs_tie(case, trial)
        return False

    trial.show(*row_of_rounds(union, by_refinement, "round", "refinement"))
    trial.show(*row_of_rounds(union, by_layers, "layer", "GIN"))
    trial.prefer_as_example(len(by_layers) > 3)
    return by_layers == by_refinement


@refuted(
    "gin.any_weights_reach_wl",
    "A random ReLU GIN of width 16 and depth 3 splits every pair that 3 rounds split.",
    Inputs(sweep=lambda: atlas_pairs(7, sharing=degree_sequence), strategy=same_size_pairs()),
)
def any_weights_reach_wl(case: ClaimCase, trial: Trial) -> bool:
    """The theorem says that suitable weights exist. It does not say that random ones, or trained
    ones, are suitable.
    """
    trial.assume(not wl_test(*case.graphs, rounds=3))
    gin = GIN(in_channels=1, hidden_channels=16, num_layers=3, layer=partial(_layer, trial))
    network = trial.module(gin, redraw_weights=False)  # Keep torch's own random initialisation.
    union = Graph.join(case.graphs)
    x = trial.tensor(np.ones((union.num_nodes, 1)))
    batch = trial.index(batch_vector(case.graphs))
    first, second = network(x, trial.edges(union), batch)

    show_refinement(trial, case.graphs, rounds=3)
    show_compared(trial, "the random GIN's output", {"G": first, "H": second})
    trial.note(
        "Refinement splits them, but the network's outputs agree up to rounding. Where no ReLU "
        "switches, a GIN is linear and only counts walks."
    )
    return not trial.same(first, second)


def _variant_reaches_wl(case: ClaimCase, trial: Trial, aggr: str) -> bool:
    trial.require(trial.takes(GINLayer, "aggr"), "your layer takes no choice of aggregator")
    return _some_weights_split(case, trial, aggr)


def _require_epsilon(trial: Trial) -> None:
    trial.require(trial.takes(GINLayer, "eps"), "your layer has no ε to set, or ignores it")


_ANY_PAIR = Inputs(sweep=lambda: atlas_pairs(5), strategy=same_size_pairs())


@refuted(
    "gin.mean_reaches_wl",
    "With the mean for the sum, some weights still split all that the WL test splits.",
    _ANY_PAIR,
)
def mean_reaches_wl(case: ClaimCase, trial: Trial) -> bool:
    """When all nodes start alike, the mean of the neighbours is the same for any number of them.
    The degrees are lost in the first layer.
    """
    return _variant_reaches_wl(case, trial, "mean")


@refuted(
    "gin.max_reaches_wl",
    "With the max for the sum, some weights still split all that the WL test splits.",
    _ANY_PAIR,
)
def max_reaches_wl(case: ClaimCase, trial: Trial) -> bool:
    """When all nodes start alike, the max of the neighbours is the same for any number of them. The
    degrees are lost in the first layer.
    """
    return _variant_reaches_wl(case, trial, "max")


def _injective(case: ClaimCase, trial: Trial, eps: float) -> bool:
    """Whether one layer on one-hot colours keeps apart all that one round of refinement does."""
    _require_epsilon(trial)
    union = Graph.join(case.graphs)
    before, after = _exact_rounds(trial, union, rounds=1, eps=eps)
    by_refinement = partition(signatures(union, before))
    trial.prefer_as_example(len(set(before)) == 2)
    show_layer(trial, union, before, eps)
    return after == by_refinement


def show_layer(trial: Trial, graph: Graph, colours: Sequence[int], eps: float) -> None:
    """Each node's row after one layer on one-hot colours, before any MLP."""
    if not trial.explaining:
        return
    layer = trial.module(_layer(trial, nn.Identity(), eps), redraw_weights=False)
    rows = layer(_one_hot(trial, colours), trial.edges(graph)).tolist()
    values = [f"({', '.join(map(written, row))})" for row in rows]
    trial.show(
        Figure(graph, f"a layer with ε = {eps:g}", colours=colours, labels=colours, values=values)
    )
    trial.legend = "Beside each node is its new row, with an entry for each colour."


@refuted(
    "gin.zero_epsilon_injective",
    "With ε = 0, a layer on one-hot colours keeps apart all nodes that refinement does.",
    any_labelled_graphs(),
)
def zero_epsilon_injective(case: ClaimCase, trial: Trial) -> bool:
    """The layer then sums over the node and its neighbours together, and cannot tell which term was
    the node's own.
    """
    trial.note("With ε = 0, a node's own colour counts as just one more neighbour's.")
    return _injective(case, trial, eps=0)


def _rational_epsilon_fails(case: ClaimCase, trial: Trial) -> bool:
    """Tests the statement as the lectures teach it, which the erratum below expects to be false.

    That statement is that where ε = 0 merges nodes, a rational ε such as 1/2 merges some too.
    """
    trial.assume(not _injective(case, trial, eps=0))
    trial.note("ε = 0 merges these nodes. ε = 1/2 is rational, and keeps them apart.")
    return not _injective(case, trial, eps=0.5)


@holds(
    "gin.rational_epsilon_suffices",
    "On one-hot colours, ε = 1/2 makes the layer injective.",
    any_labelled_graphs(),
    # Besides one-hots, the lectures encode colour c as the single number N⁻ᶜ, where N is more than
    # the number of nodes. A sum of such codes has the count of each colour as a digit in base N.
    Erratum(
        taught="ε must be irrational, or a node's own features merge with its neighbours'.",
        corrected="On one-hot colours ε = 1/2 is enough: only the node's own entry is not a whole "
        "number. An irrational ε matters for the codes N⁻ᶜ, and no float is irrational.",
        test=_rational_epsilon_fails,
    ),
)
def rational_epsilon_suffices(case: ClaimCase, trial: Trial) -> bool:
    """Neighbours add whole numbers, and the node adds 3/2 to its own colour's entry. The half shows
    which entry that is.
    """
    return _injective(case, trial, eps=0.5)


@holds(
    "gin.sum_readout_injective",
    "On one-hot colours, the sum readout is the histogram of colours.",
    REFINABLE,
)
def sum_readout_injective(case: ClaimCase, trial: Trial) -> bool:
    """Each node adds 1 to its colour's entry. That histogram is what the WL test compares."""
    refinement = color_refinement(*case.graphs)
    codes = _one_hot(trial, joined(refinement.colours))  # [nodes, colours]
    batch = trial.index(batch_vector(case.graphs))
    sums = trial.component(readout)(codes, batch, "sum")  # [graphs, colours]
    trial.note("The readout gives {}.", sums)

    palette = range(codes.shape[1])
    trial.prefer_as_example(len(palette) > 2)
    histograms = [[counts[colour] for colour in palette] for counts in refinement.histograms()]
    if trial.explaining:
        for place, graph in enumerate(case.graphs):
            trial.show(coloured(graph, refinement.colours[place].tolist(), "the stable colours"))
            rows = {"nodes": histograms[place], "the readout": sums[place]}
            show_compared(trial, "for each colour", rows, palette)
    return bool(sums.tolist() == histograms)


@holds(
    "gin.matches_pyg",
    "The layer equals PyG's GINConv, with ε fixed or learned, and so do the mean and max variants.",
    any_directed_graph(),
)
def matches_pyg(case: ClaimCase, trial: Trial) -> bool:
    """Both compute MLP((1 + ε) h_i + Σ_j h_j), over the sources of the edges into i."""
    _require_epsilon(trial)
    eps = trial.choice(range(-4, 9)) / 8  # Eighths are exact in float32, where PyG keeps ε.
    train_eps = trial.choice([True, False])
    aggr = trial.choice(_VARIANTS) if trial.takes(GINLayer, "aggr") else "sum"
    trial.note("Here ε = {}, with the {}.", eps, aggr)

    # PyG's layer and ours get the same MLP, so that their weights are equal. Softsign, unlike ReLU,
    # has no flat part in which a difference could hide.
    mlp = nn.Sequential(nn.Linear(WIDTH, _HIDDEN), nn.Softsign(), nn.Linear(_HIDDEN, OUT))
    theirs = trial.module(GINConv(mlp, eps, train_eps, aggr=aggr), redraw_weights=False)
    ours = trial.module(_layer(trial, mlp, eps, train_eps, aggr), redraw_weights=False)

    x = trial.normal(case.graph.num_nodes, WIDTH)
    edges = trial.edges(case.graph)
    return agrees_with_pyg(trial, case.graph, ours(x, edges), theirs(x, edges))
