"""Laws that say: under some weights the model *splits* a pair, giving it two different outputs.

``injective`` asks that of two nodes with different multisets of neighbours. ``reaches_wl`` asks it
of two graphs that the Weisfeiler-Leman (WL) test splits in no more rounds than the model has
layers. A pair that no draw of random weights splits is *tied*, and breaks the law.

Round k of WL corresponds to layer k of the model. Some pairs are split only if a ReLU *switches*:
it is on at one node and off at another. The deeper that ReLU lies, the rarer are the random weights
that make it switch. So the model must split every pair only in the *early* rounds, which are the
first two, or the first three if it has node outputs. In later rounds it must split only the pairs
that sums alone can split.

A pair is *fair* if its graphs differ only in their edges and their nodes' features. Any other pair
is vacuous. A model's node outputs are compared if it has any, and otherwise those of whole graphs.
A check must give a finding for each graph. ``findings_of_pair`` gives the pair's one finding to the
second graph, and a vacuous finding to the first.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from gnncheck.generators import neighbourhoods
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.assertions import Assertion, FirstNodesDiffer, GraphsDiffer
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import VACUOUS, Finding, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import rows
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.tolerance import (
    FLOAT64_EPSILON,
    SURVIVES_A_LAYER,
    Verdict,
)
from gnncheck.properties.laws.power import pairs
from gnncheck.properties.laws.power.draws import (
    DRAWS,
    can_split,
    of_first_node,
    of_graph,
    of_rows,
    tie_tolerance,
)
from gnncheck.reference.graphs.basic import paths
from gnncheck.reference.graphs.graph import Graph

#: Past this layer, random weights switch a ReLU so rarely that a correct model would seem to tie.
_DEEPEST_SWITCH = 2
#: No later round is tried. The gap between two graphs fades with each layer, and after this round
#: it nears the rounding of float64.
_DEEPEST_ROUND = 8
#: How many draws a pair gets if WL splits it in the last early round, or in a later round. Weights
#: that split a pair so deep in the model are rare, so more are tried.
_MANY_DRAWS = 5 * DRAWS
_EACH_SPLIT = "each pair was split, which is proof for these pairs and evidence for all"
#: How many of the smallest pairs, and how many larger ones, each early round gets.
_PAIRS_A_ROUND = 40
#: How many pairs of trees are tried for each round, to measure a model's depth.
_TREES_A_ROUND = 4

#: A cache of ``_measured_depth``.
_depths: WeakKeyDictionary[Model, int] = WeakKeyDictionary()


def _closed_multiset(own: int, neighbours: tuple[int, ...]) -> Hashable:
    """What a node sees if its own colour is mixed in among its neighbours'."""
    return tuple(sorted([own, *neighbours]))


def _splits_graphs(model: Model, graphs: Sequence[Graph], depth: int) -> Observation:
    """Whether the model splits two graphs of one size that WL splits within ``depth`` rounds."""
    spec = model.spec
    if not pairs.is_fair_pair(spec, graphs) or graphs[0].num_nodes != graphs[1].num_nodes:
        return VACUOUS
    for rounds in range(1, depth + 1):
        # A GIN layer with ε = 0 cannot tell a node's own row from its neighbours' rows. That is
        # accepted, so the colours here mix them too.
        first, second = pairs.colours(spec, graphs, _closed_multiset, rounds)
        if sorted(first) != sorted(second):
            how_they_differ = f"WL splits the graphs in round {rounds}"
            if rounds > _last_early_round(model):
                return _splits_in_late_round(model, graphs, rounds, how_they_differ)
            draws = _MANY_DRAWS if rounds == _last_early_round(model) else DRAWS
            return can_split(model, graphs, of_graph, how_they_differ, draws)
    return VACUOUS


def _splits_in_late_round(
    model: Model, graphs: Sequence[Graph], rounds: int, how_they_differ: str
) -> Observation:
    """As ``can_split``, for a pair that WL splits only after the early rounds.

    A tie counts only if the pair needs no switch, and the gap cannot merely have faded.
    """
    if not _differ_in_walks(model, graphs, rounds):
        return VACUOUS
    finding = can_split(model, graphs, of_graph, how_they_differ, _MANY_DRAWS)
    if finding.verdict is not Verdict.BROKEN:
        return finding

    # The gap between two graphs fades with each layer, which alone might explain the tie. So try
    # a pair that WL splits one round earlier. If its gap is large, fading is not the cause.
    earlier_pair = next(_paths_split_in_round(rounds - 1))
    earlier = pairs.attach_features(model.spec, earlier_pair, np.random.default_rng(rounds))
    in_round_before = can_split(model, earlier, of_graph, tolerance=SURVIVES_A_LAYER)
    if in_round_before.verdict is Verdict.HOLDS:
        return finding
    return Observation(Verdict.UNSURE, f"its gaps are too faint to judge round {rounds}")


def _differ_in_walks(model: Model, graphs: Sequence[Graph], rounds: int) -> bool:
    """Whether this many rounds of plain sums, with no ReLU between them, tell the graphs apart."""
    colours = pairs.colours(model.spec, graphs)
    num_colours = 1 + max(map(max, colours))
    one_hot = np.eye(num_colours, dtype=int)
    sorted_rows = []
    for graph, node_colours in zip(graphs, colours, strict=True):
        step = graph.adjacency().T + np.eye(graph.num_nodes, dtype=int)  # [N, N]
        # How many walks reach each node from each colour.
        walks = np.linalg.matrix_power(step, rounds) @ one_hot[node_colours]  # [N, colours]
        sorted_rows.append(sorted(walks.tolist()))
    return sorted_rows[0] != sorted_rows[1]


def _last_early_round(model: Model) -> int:
    """The last round in which random weights should split every pair that WL splits."""
    if pairs.compares_whole_graphs(model.spec):
        return _DEEPEST_SWITCH
    # Node outputs show the last sum directly, with no need of a switch after it. So a model that
    # gives them is held to one more round.
    return _DEEPEST_SWITCH + 1


def _splits_rows(model: Model, graphs: Sequence[Graph]) -> Observation:
    """Whether a model that takes no edges can split two multisets of rows."""
    if not pairs.is_fair_pair(model.spec, graphs):
        return VACUOUS
    first, second = map(sorted, pairs.colours(model.spec, graphs))
    if first == second:
        return VACUOUS
    how_they_differ = pairs.two_multisets(model.spec, graphs)
    return can_split(model, graphs, of_rows, how_they_differ)


def _splits_first_nodes(model: Model, graphs: Sequence[Graph]) -> Observation:
    """Whether the model splits node 0 of the two graphs, which differ only in their neighbours."""
    if not pairs.is_fair_pair(model.spec, graphs):
        return VACUOUS
    of_first, of_second = pairs.heard_by(model.spec, graphs)
    colour, neighbour_colours = of_first[0]
    other_colour, other_neighbour_colours = of_second[0]
    if colour != other_colour or neighbour_colours == other_neighbour_colours:
        return VACUOUS
    how_they_differ = pairs.two_neighbourhoods(model.spec, graphs, 0, 0)
    found = can_split(model, graphs, of_first_node, how_they_differ)
    return found._replace(nodes=[0]) if found.verdict is Verdict.BROKEN else found


def _injective(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that the model splits the pair: by its rows, its readout, or else its node 0."""
    if not model.spec.has_edges:
        return pairs.findings_of_pair(graphs, _splits_rows(model, graphs))
    if pairs.compares_whole_graphs(model.spec):
        return pairs.findings_of_pair(graphs, _splits_graphs(model, graphs, depth=1))
    return pairs.findings_of_pair(graphs, _splits_first_nodes(model, graphs))


def _graphs_differ(failure: Failure) -> GraphsDiffer:
    """The assertion that the two graphs get different outputs, ignoring the order of nodes."""
    spec = failure.model.spec
    paths, unordered = [], []
    for path, field in spec.outputs.items():
        if field.rows == Level.NODE and spec.has_edges:
            paths.append(path)
            unordered.append(path)
        elif field.rows in (*pairs.GRAPH_LEVELS, *pairs.levels_to_compare(spec)):
            paths.append(path)
    return GraphsDiffer(paths, unordered, tie_tolerance(failure.model, failure.graphs).rounding)


def _multisets_differ(failure: Failure) -> Assertion:
    """The assertion for ``injective``: node 0, or else the whole graph, gets two outputs."""
    model = failure.model
    is_per_node = model.spec.has_edges and not pairs.compares_whole_graphs(model.spec)
    if not is_per_node:
        return _graphs_differ(failure)
    [output] = model(failure.graphs[:1])
    # The script flattens each output, and takes this many leading numbers as those of node 0.
    widths = {path: rows(p).shape[1] for path, p in output.items() if p.level == Level.NODE}
    return FirstNodesDiffer(widths, tie_tolerance(model, failure.graphs).rounding)


def _reaches_wl(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    if not model.spec.has_edges:  # Before its first round, WL sees the multiset of features.
        return _injective(model, graphs)
    return pairs.findings_of_pair(graphs, _splits_graphs(model, graphs, depth_of(model)))


def depth_of(model: Model) -> int:
    """How many rounds of WL the model is held to.

    That is the user's ``hops``, with a cap. With no ``hops``, it is the last round for which the
    model splits some pair of trees. Trees are used because a model that counts cycles could split
    other graphs early, and seem deeper than it is.
    """
    if not model.spec.has_edges:
        return 0
    if model.traits.hops:
        # Later rounds need float64, since their gaps are faint. They also need node outputs: plain
        # sums give those pairs different node rows, but a readout may add them up to one total.
        shows_faint_gaps = model.epsilon <= FLOAT64_EPSILON
        if shows_faint_gaps and not pairs.compares_whole_graphs(model.spec):
            return min(model.traits.hops, _DEEPEST_ROUND)
        return min(model.traits.hops, _last_early_round(model))
    if model not in _depths:
        _depths[model] = _measured_depth(model)
    return _depths[model]


def _measured_depth(model: Model) -> int:
    """The last early round for which the model splits some pair of trees, and at least 1."""
    for depth in reversed(range(2, _last_early_round(model) + 1)):
        if _splits_some_trees(model, depth):
            return depth
    return 1


def _splits_some_trees(model: Model, depth: int) -> bool:
    rng = np.random.default_rng(depth)
    for pair in neighbourhoods.split_in_round(depth, trees=True)[:_TREES_A_ROUND]:
        graphs = pairs.attach_features(model.spec, pair, rng)
        if all(map(model.spec.schema.admits, graphs)):
            with suppress(ModelError, OutsideDomain):
                finding = can_split(model, graphs, of_graph, draws=DRAWS // 4)
                if finding.verdict is Verdict.HOLDS:
                    return True
    return False


def _paths_split_in_round(rounds: int) -> Iterator[Sequence[Graph]]:
    """Pairs that WL first splits in this round. Each graph is two paths, side by side.

    For round 2, the first pair is paths of 2 and 6 nodes against two paths of 4.
    WL ties the graphs until the middle node of the path with fewest nodes has heard of both ends.
    """
    for shortest in (2 * rounds - 2, 2 * rounds - 1):
        yield paths(shortest, shortest + 4), paths(shortest + 2, shortest + 2)


def _split_by_wl(rng: np.random.Generator, depth: int) -> Iterator[Sequence[Graph]]:
    """Pairs of labelled graphs for WL to split within ``depth`` rounds.

    Each early round gets its smallest pairs and a sample of the larger ones, and each later round
    gets pairs of paths. Last come random graphs, each paired with itself under shuffled labels.
    """
    for rounds in range(1, depth + 1):
        # This is `_last_early_round` for node outputs. No other model has a `depth` beyond its own
        # last early round.
        if rounds > _DEEPEST_SWITCH + 1:
            yield from _paths_split_in_round(rounds)
            continue
        found = neighbourhoods.split_in_round(rounds)
        found += neighbourhoods.split_in_round(rounds, trees=True)
        yield from found[:_PAIRS_A_ROUND]
        larger = rng.permutation(np.arange(_PAIRS_A_ROUND, len(found)))[:_PAIRS_A_ROUND]
        yield from (found[place] for place in np.sort(larger))
    for _ in range(_PAIRS_A_ROUND):
        graph = neighbourhoods.random_labelled(rng)
        yield graph, graph.with_node(label=rng.permutation(graph.node["label"]))


def _graph_pairs(
    model: Model, rng: np.random.Generator, given: Sequence[Graph], depth: int
) -> Iterator[Graphs]:
    """Pairs that WL splits within ``depth`` rounds: built-in ones, or one for each given graph."""
    spec = model.spec
    if not given:
        for pair in _split_by_wl(rng, depth):
            yield pairs.attach_features(spec, pair, rng)
    for graph in given:
        graph = pairs.as_labelled(spec, graph)
        side_by_side = neighbourhoods.doubled(graph)
        # Here node 0 is also joined to its neighbours in the other copy. That doubles its degree,
        # which WL sees in its first round.
        linked_at_node_zero = neighbourhoods.doubled(graph, crossed=[0])
        yield pairs.attach_features(spec, [side_by_side, linked_at_node_zero], rng)


def _different_multisets(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graphs]:
    """Pairs in which node 0 has other neighbours or, if there are no edges, the rows differ."""
    spec = model.spec
    if spec.has_edges and pairs.compares_whole_graphs(spec):
        yield from _graph_pairs(model, rng, given, depth=1)
    elif given:
        for graph in given:
            graph = pairs.as_labelled(spec, graph)
            if spec.has_edges:
                twice = neighbourhoods.repeated_around(graph, node=0, times=2)
            else:
                twice = neighbourhoods.doubled(graph)
            yield pairs.attach_features(spec, [graph, twice], rng)
    else:
        shapes = [neighbourhoods.bag]
        if spec.has_edges:
            shapes = [neighbourhoods.star, neighbourhoods.clique]
        for (first, second), shape in product(neighbourhoods.near_multisets(rng), shapes):
            yield pairs.attach_features(spec, [shape(first), shape(second)], rng)


def _pairs_at_depth(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graphs]:
    if not model.spec.has_edges:
        return _different_multisets(model, rng, given)
    return _graph_pairs(model, rng, given, depth_of(model))


def _rounds_reached(model: Model) -> str:
    """What a pass shows, in words for the report."""
    depth = depth_of(model)
    last = _last_early_round(model)
    on_paths = f" (after round {last}, on paths)" if depth > last else ""
    return f"up to round {depth}{on_paths}, {_EACH_SPLIT}"


_on_request = partial(
    Law,
    default=False,
    needs=(pairs.needs_plain_graphs,),
    cases=pairs.DECISIVE_PAIRS,
    culprit=None,
)
INJECTIVE = _on_request(
    name="injective",
    statement="Different multisets of neighbours get different answers.",
    check=_injective,
    reproduction=_multisets_differ,
    own_cases=_different_multisets,
    cause="a mean, a max or attention, which forget how many neighbours there are",
    remark=lambda model: _EACH_SPLIT,
)
REACHES_WL = _on_request(
    name="reaches_wl",
    statement="Some weights split the graphs that the WL test splits at the model's depth.",
    check=_reaches_wl,
    reproduction=_graphs_differ,
    own_cases=_pairs_at_depth,
    cause="an aggregator or a readout that is not injective, or no nonlinearity between the sums. "
    "If the model has fewer layers than that round, give hops=",
    remark=_rounds_reached,
)
