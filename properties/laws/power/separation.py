"""Laws that say: some weights tell this pair apart."""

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
from gnncheck.properties.engine.tolerance import FLOAT64_EPSILON, Tolerance, Verdict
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

#: Splitting a pair may need a ReLU to switch between two nodes, and the deeper that ReLU, the
#: rarer the random weights that do it. Past this layer even a sound model's ties would last.
_DEEPEST_SWITCH = 2
#: Later rounds get pairs that need no switch. Their gaps fade with each layer, and after this
#: round they near the rounding of float64.
_DEEPEST_ROUND = 8
#: One more layer does not shrink a gap this large to rounding.
_CLEAR_GAP = Tolerance(1e-6)
#: For a pair that may need a switch in that layer.
_MANY_DRAWS = 5 * DRAWS
_EACH_SPLIT = "each pair was split, which is proof for these pairs and evidence for all"
_PAIRS_A_ROUND, _TREES_A_ROUND = 40, 4

_depths: WeakKeyDictionary[Model, int] = WeakKeyDictionary()


def _closed_multiset(own: int, heard: tuple[int, ...]) -> Hashable:
    return tuple(sorted([own, *heard]))


def _splits_graphs(model: Model, graphs: Sequence[Graph], depth: int) -> Observation:
    """Whether it can split two graphs of one size, if so many rounds of WL do."""
    spec = model.spec
    if not pairs.is_fair_pair(spec, graphs) or graphs[0].num_nodes != graphs[1].num_nodes:
        return VACUOUS
    for rounds in range(1, depth + 1):
        # A layer with ε = 0 adds a node's row to its neighbours'. It is not blamed for that alone.
        first, second = pairs.colours(spec, graphs, _closed_multiset, rounds)
        if sorted(first) != sorted(second):
            tie = f"WL splits the graphs in round {rounds}"
            if rounds > _last_round(model):
                return _splits_late(model, graphs, rounds, tie)
            draws = _MANY_DRAWS if rounds == _last_round(model) else DRAWS
            return can_split(model, graphs, of_graph, tie, draws)
    return VACUOUS


def _splits_late(model: Model, graphs: Sequence[Graph], rounds: int, tie: str) -> Observation:
    """A tie counts only if the pair needs no switch, and the gap cannot just have faded."""
    if not _differ_in_walks(model, graphs, rounds):
        return VACUOUS
    found = can_split(model, graphs, of_graph, tie, _MANY_DRAWS)
    if found.verdict is not Verdict.BROKEN:
        return found
    rng = np.random.default_rng(rounds)
    earlier = pairs.attach_features(model.spec, next(_paths_split_in_round(rounds - 1)), rng)
    if can_split(model, earlier, of_graph, "", tolerance=_CLEAR_GAP).verdict is Verdict.HOLDS:
        return found
    return Observation(Verdict.UNSURE, f"its gaps are too faint to judge round {rounds}")


def _differ_in_walks(model: Model, graphs: Sequence[Graph], rounds: int) -> bool:
    """Whether sums alone, with no ReLU between them, give the two graphs' nodes other rows."""
    colours, found = pairs.colours(model.spec, graphs), []
    one_hot = np.eye(1 + max(map(max, colours)), dtype=int)
    for graph, own in zip(graphs, colours, strict=True):
        step = graph.adjacency().T + np.eye(graph.num_nodes, dtype=int)
        found.append(sorted((np.linalg.matrix_power(step, rounds) @ one_hot[own]).tolist()))
    return found[0] != found[1]


def _last_round(model: Model) -> int:
    """Nodes' own rows can be told apart with no ReLU after the last sum. Their sum cannot."""
    return _DEEPEST_SWITCH if pairs.levels_of(model.spec) == pairs.WHOLE else _DEEPEST_SWITCH + 1


def _splits_rows(model: Model, graphs: Sequence[Graph]) -> Observation:
    """Whether a model that takes no edges can split two multisets of rows."""
    if not pairs.is_fair_pair(model.spec, graphs):
        return VACUOUS
    first, second = map(sorted, pairs.colours(model.spec, graphs))
    if first == second:
        return VACUOUS
    tie = pairs.two_multisets(model.spec, graphs)
    return can_split(model, graphs, of_rows, tie)


def _splits_first_nodes(model: Model, graphs: Sequence[Graph]) -> Observation:
    """Whether it can split node 0 of each graph, if they differ in just what they hear."""
    if not pairs.is_fair_pair(model.spec, graphs):
        return VACUOUS
    (own, heard), (other_own, other) = (each[0] for each in pairs.heard_by(model.spec, graphs))
    if own != other_own or heard == other:
        return VACUOUS
    tie = pairs.two_neighbourhoods(model.spec, graphs, 0, 0)
    found = can_split(model, graphs, of_first_node, tie)
    return found._replace(nodes=[0]) if found.verdict is Verdict.BROKEN else found


def _injective(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    if not model.spec.has_edges:
        return pairs.for_second(graphs, _splits_rows(model, graphs))
    if pairs.levels_of(model.spec) == pairs.WHOLE:
        return pairs.for_second(graphs, _splits_graphs(model, graphs, depth=1))
    return pairs.for_second(graphs, _splits_first_nodes(model, graphs))


def _graphs_differ(failure: Failure) -> GraphsDiffer:
    """In all that the outputs say of each graph, with the nodes in no order."""
    spec = failure.model.spec
    paths, unordered = [], []
    for path, field in spec.outputs.items():
        if field.rows == Level.NODE and spec.has_edges:
            paths.append(path)
            unordered.append(path)
        elif field.rows in (*pairs.WHOLE, *pairs.levels_of(spec)):
            paths.append(path)
    return GraphsDiffer(paths, unordered, tie_tolerance(failure.model, failure.graphs).rounding)


def _multisets_differ(failure: Failure) -> Assertion:
    model = failure.model
    is_per_node = model.spec.has_edges and pairs.levels_of(model.spec) != pairs.WHOLE
    if not is_per_node:
        return _graphs_differ(failure)
    [output] = model(failure.graphs[:1])
    widths = {path: rows(p).shape[1] for path, p in output.items() if p.level == Level.NODE}
    return FirstNodesDiffer(widths, tie_tolerance(model, failure.graphs).rounding)


def _reaches_wl(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    if not model.spec.has_edges:  # Before its first round, WL sees the multiset of features.
        return _injective(model, graphs)
    return pairs.for_second(graphs, _splits_graphs(model, graphs, depth_of(model)))


def depth_of(model: Model) -> int:
    """The rounds to try: the user's ``hops``, or the last in which it splits some pair of trees.

    On trees, counts of cycles and the like do not make a model seem deeper than it is.
    """
    if not model.spec.has_edges:
        return 0
    if model.traits.hops:
        shows_faint_gaps = model.epsilon <= FLOAT64_EPSILON
        if shows_faint_gaps and pairs.levels_of(model.spec) != pairs.WHOLE:
            return min(model.traits.hops, _DEEPEST_ROUND)
        return min(model.traits.hops, _last_round(model))
    if model not in _depths:
        rounds = range(_last_round(model), 1, -1)
        deep = (depth for depth in rounds if _splits_some_trees(model, depth))
        _depths[model] = next(deep, 1)
    return _depths[model]


def _splits_some_trees(model: Model, depth: int) -> bool:
    rng = np.random.default_rng(depth)
    for pair in neighbourhoods.split_in_round(depth, trees=True)[:_TREES_A_ROUND]:
        graphs = pairs.attach_features(model.spec, pair, rng)
        if all(map(model.spec.schema.admits, graphs)):
            with suppress(ModelError, OutsideDomain):
                if can_split(model, graphs, of_graph, "", DRAWS // 4).verdict is Verdict.HOLDS:
                    return True
    return False


def _paths_split_in_round(rounds: int) -> Iterator[Sequence[Graph]]:
    """Two paths each. They tie until a node in the middle of the shortest hears of both ends."""
    for n in 2 * rounds - 2, 2 * rounds - 1:
        yield paths(n, n + 4), paths(n + 2, n + 2)


def _split_by_wl(rng: np.random.Generator, depth: int) -> Iterator[Sequence[Graph]]:
    """For each round: the smallest pairs and some others. Then one graph labelled in two ways."""
    for rounds in range(1, depth + 1):
        if rounds > _DEEPEST_SWITCH + 1:
            yield from _paths_split_in_round(rounds)
            continue
        found = neighbourhoods.split_in_round(rounds) + neighbourhoods.split_in_round(rounds, True)
        yield from found[:_PAIRS_A_ROUND]
        larger = rng.permutation(np.arange(_PAIRS_A_ROUND, len(found)))[:_PAIRS_A_ROUND]
        yield from (found[place] for place in np.sort(larger))
    for _ in range(_PAIRS_A_ROUND):
        graph = neighbourhoods.random_labelled(rng)
        yield graph, graph.with_node(label=rng.permutation(graph.node["label"]))


def _graph_pairs(
    model: Model, rng: np.random.Generator, given: Sequence[Graph], depth: int
) -> Iterator[Graphs]:
    found = _split_by_wl(rng, depth)
    if given:
        own = (pairs.as_labelled(model.spec, graph) for graph in given)
        found = (
            (neighbourhoods.doubled(graph), neighbourhoods.doubled(graph, crossed=[0]))
            for graph in own
        )
    return (pairs.attach_features(model.spec, pair, rng) for pair in found)


def _different_multisets(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graphs]:
    spec = model.spec
    if spec.has_edges and pairs.levels_of(spec) == pairs.WHOLE:
        yield from _graph_pairs(model, rng, given, depth=1)
    elif given:
        for graph in (pairs.as_labelled(spec, graph) for graph in given):
            repeated = neighbourhoods.repeated_around(graph, 0, 2)
            pair = graph, repeated if spec.has_edges else neighbourhoods.doubled(graph)
            yield pairs.attach_features(spec, pair, rng)
    else:
        shapes = (
            [neighbourhoods.star, neighbourhoods.clique] if spec.has_edges else [neighbourhoods.bag]
        )
        for (first, second), shape in product(neighbourhoods.near_multisets(rng), shapes):
            yield pairs.attach_features(spec, [shape(first), shape(second)], rng)


def _pairs_at_depth(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graphs]:
    if not model.spec.has_edges:
        return _different_multisets(model, rng, given)
    return _graph_pairs(model, rng, given, depth_of(model))


def _rounds_reached(model: Model) -> str:
    depth, last = depth_of(model), _last_round(model)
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
