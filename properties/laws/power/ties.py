"""Laws that say: a model sees no more than a mean, a max, or the Weisfeiler-Leman (WL) test does.

Each is tried on pairs of graphs that differ, but that such an aggregator *ties*, or cannot tell
apart. To find the ties, nodes are coloured by their features, and then again and again by a
*summary* of their neighbours' colours: the proportions, the set or the multiset. Nodes that end
with the same colour must get the same output. One set of weights that splits them breaks the law.

A node *hears* its neighbours' colours. A model that takes no edges is a readout: it aggregates the
*rows* of its features, as if they were one node's neighbours. Pairs are built with an integer label
for each node, which ``attach_features`` turns into a random row of features.

If a model has edges but no node outputs, only whole graphs can be compared. A readout ties two
graphs only if they have equally many nodes of each colour, so a neighbour cannot be repeated by
adding a node to one graph. Instead, both graphs of the pair are two copies of one graph. In the
second, ``doubled(graph, crossed)`` also joins each ``crossed`` node to its neighbours in the other
copy. That repeats the node's neighbours, and adds no node.

A check must give a finding for each graph. ``findings_of_pair`` gives the pair's one finding to the
second graph, and a vacuous finding to the first.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from gnncheck.generators import hard_pairs, neighbourhoods
from gnncheck.generators.hard_pairs import Pair
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Part
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.tolerance import GUARDED_MEAN
from gnncheck.properties.laws.power import pairs
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.refinement import color_refinement

_RANDOM_PAIRS = 40
#: The multisets that are drawn at random have these sizes, and so many different labels.
_LARGER_SIZES = range(5, 15)
_NUM_LABELS = 4
_PROOF = "This pair is proof"


def _compare(
    model: Model, graphs: Sequence[Graph], summary: pairs.Summary, levels: Sequence[str]
) -> Finding:
    """Compare the outputs of a pair wherever the summary ties them.

    Each node of the second graph is compared with a node of its colour in the first graph. Outputs
    for the whole graph are compared if the two graphs tie. Only outputs at ``levels`` count.
    """
    spec = model.spec
    # With rounds=None, the colours are refined until they no longer change.
    first, second = pairs.colours(spec, graphs, summary, rounds=None)
    if spec.has_edges:
        graphs_tie = sorted(first) == sorted(second)
    else:
        # The readout is the aggregator, as if one more node had all the rows as its neighbours.
        own_colour = 0  # Of that node. Any will do, since it is the same in both graphs.
        first_summary = summary(own_colour, tuple(sorted(first)))
        graphs_tie = first_summary == summary(own_colour, tuple(sorted(second)))
    # The nodes of the second graph whose colour is in the first, and for each a node that has it.
    matched = [node for node, colour in enumerate(second) if colour in first]
    partners = [first.index(second[node]) for node in matched]

    paths = []
    for path, field in spec.outputs.items():
        has_a_tie = bool(matched) if field.rows == Level.NODE else graphs_tie
        if field.rows in levels and has_a_tie:
            paths.append(path)
    if not paths:
        return VACUOUS

    [before] = model(graphs[:1])
    [after] = model(graphs[1:])
    expected = {path: before[path] for path in paths}
    for path in paths:
        if spec.outputs[path].rows == Level.NODE:
            # Rows with no partner stay as they are, so that the report names the right node.
            values = after[path].values.copy()
            values[matched] = before[path].values[partners]
            expected[path] = Part(Level.NODE, values)
    return Comparison(expected, {path: after[path] for path in paths})


def _tied_nodes(
    spec: Spec, graphs: Sequence[Graph], summary: pairs.Summary
) -> tuple[int, int] | None:
    """A node of each graph that the summary ties, though their multisets of neighbours differ."""
    first, second = pairs.colours(spec, graphs, summary, rounds=None)
    heard_in_first, heard_in_second = pairs.heard_by(spec, graphs)
    for node, colour in enumerate(second):
        for partner, partner_colour in enumerate(first):
            if partner_colour == colour and heard_in_first[partner] != heard_in_second[node]:
                return partner, node
    return None


def _compare_tied_multisets(
    summary: pairs.Summary, model: Model, graphs: Sequence[Graph]
) -> Finding:
    """The finding on whether different multisets with the same summary get the same output.

    It is vacuous if the pair has no such multisets, or is not *fair*. A fair pair is two graphs
    that differ only in their edges and their nodes' features.
    """
    spec = model.spec
    if not pairs.is_fair_pair(spec, graphs):
        return VACUOUS
    if spec.has_edges:
        if (nodes := _tied_nodes(spec, graphs, summary)) is None:
            return VACUOUS
        describe = partial(pairs.two_neighbourhoods, spec, graphs, *nodes)
    else:
        first, second = map(sorted, pairs.colours(spec, graphs, rounds=0))
        if first == second:
            return VACUOUS
        describe = partial(pairs.two_multisets, spec, graphs)
    finding = _compare(model, graphs, summary, pairs.levels_to_compare(spec))
    if not isinstance(finding, Comparison):
        return finding
    # A mean is often written as sum / (count + 1e-6), which differs slightly between tied multisets
    # of two sizes. So a gap that slight is forgiven, for a mean and a max alike.
    if _nearly_agrees(finding):
        # Comparing the expected output with itself makes the finding hold under any tolerance.
        return Comparison(finding.expected, finding.expected, change=describe)
    return finding._replace(change=describe)


def _nearly_agrees(finding: Finding) -> bool:
    """Whether the two sides differ by no more than dividing by ``count + 1e-6`` explains."""
    if not isinstance(finding, Comparison):
        return False
    expected, actual = finding.expected, finding.actual
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return False
    return all(GUARDED_MEAN.agree(expected[path].values, actual[path].values) for path in expected)


def _mean_like(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that the model acts as a mean, over the neighbours alone or with the node itself."""
    spec = model.spec
    finding = _compare_tied_multisets(pairs.proportions, model, graphs)
    may_add_loops = spec.has_edges and spec.domain.self_loops != "all"
    if finding is VACUOUS or _nearly_agrees(finding) or not may_add_loops:
        return pairs.findings_of_pair(graphs, finding)

    # It seems to fail. But a mean that counts the node among its neighbours is a mean too.
    other_pair = _pair_that_counts_itself(spec, graphs)
    if not all(map(spec.schema.admits, other_pair)):
        return pairs.findings_of_pair(graphs, VACUOUS)
    with_itself = _compare_tied_multisets(pairs.proportions_with_itself, model, other_pair)
    return pairs.findings_of_pair(graphs, with_itself if _nearly_agrees(with_itself) else finding)


def _pair_that_counts_itself(spec: Spec, graphs: Sequence[Graph]) -> list[Graph]:
    """A pair like this one, whose proportions tie if each node is among its own neighbours."""
    first, second = graphs
    if pairs.compares_whole_graphs(spec):
        pair = _doubled(first, counts_itself=True)
    else:
        nodes = _tied_nodes(spec, graphs, pairs.proportions)
        assert nodes is not None
        in_first, in_second = nodes
        # How many times the second graph repeats that node's neighbours. It is at least 2, or the
        # new pair would be one graph twice.
        times = max(2, second.degrees()[in_second] // first.degrees()[in_first])
        pair = first, neighbourhoods.repeated_around(first, in_first, times, counts_itself=True)
    return [pairs.with_features_of(spec, first, graph) for graph in pair]


def _max_like(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    return pairs.findings_of_pair(graphs, _compare_tied_multisets(pairs.support, model, graphs))


def _bounded_by_wl(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that a pair which WL ties gets equal outputs. Any other pair is vacuous."""
    spec = model.spec
    if not pairs.is_fair_pair(spec, graphs):
        return [VACUOUS] * len(graphs)
    first, second = pairs.colours(spec, graphs, rounds=None)
    # Nodes are compared only if the whole graphs tie. A norm or a pool lets a node see its whole
    # graph, so equal colours in graphs that WL splits need not get equal outputs.
    if sorted(first) != sorted(second):
        return [VACUOUS] * len(graphs)
    levels = (*pairs.levels_to_compare(spec), *pairs.GRAPH_LEVELS)
    finding = _compare(model, graphs, pairs.multiset, levels)
    if isinstance(finding, Comparison):
        tie = f"WL ties the two graphs, with the colours {first} and {second}"
        finding = finding._replace(change=lambda: tie)
    return pairs.findings_of_pair(graphs, finding)


def _doubled(graph: Graph, counts_itself: bool) -> Pair:
    """Two copies side by side, and the same with each node hearing its neighbours in both."""
    every_node = range(graph.num_nodes)
    crossed = neighbourhoods.doubled(graph, crossed=every_node, counts_itself=counts_itself)
    return neighbourhoods.doubled(graph), crossed


def _starting_graphs(
    spec: Spec, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graph]:
    """The labelled graphs that pairs are made from: the ``given`` ones, if there are any.

    Otherwise they are each small multiset and some larger ones, as the leaves of a star around
    node 0 or as a readout's rows, and then random graphs.
    """
    if given:
        yield from (pairs.as_labelled(spec, graph) for graph in given)
        return
    larger = (rng.integers(_NUM_LABELS, size=size).tolist() for size in _LARGER_SIZES)
    shape = neighbourhoods.star if spec.has_edges else neighbourhoods.bag
    yield from map(shape, chain(neighbourhoods.small_multisets(), larger))
    yield from (neighbourhoods.random_labelled(rng) for _ in range(_RANDOM_PAIRS))


def _same_proportions(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[Graphs]:
    """Pairs in which all neighbours, or all rows, are repeated two or three times."""
    spec = model.spec
    counts_itself = spec.domain.self_loops == "all"
    for place, graph in enumerate(_starting_graphs(spec, rng, given)):
        # Every third pair repeats three times, so that the law is not tried on doubling alone.
        times = 3 if place % 3 == 2 else 2
        if not spec.has_edges:
            pair = graph, Graph.join([graph] * times)
        elif pairs.compares_whole_graphs(spec):
            pair = _doubled(graph, counts_itself)
        else:
            centre = 0
            pair = graph, neighbourhoods.repeated_around(graph, centre, times, counts_itself)
        yield pairs.attach_features(spec, pair, rng)


def _same_sets(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> Iterator[Graphs]:
    """Pairs in which one neighbour, or one row, is repeated."""
    spec = model.spec
    for graph in _starting_graphs(spec, rng, given):
        last = graph.num_nodes - 1
        if spec.has_edges and pairs.compares_whole_graphs(spec):
            pair = neighbourhoods.doubled(graph), neighbourhoods.doubled(graph, crossed=[last])
        else:
            pair = graph, neighbourhoods.with_twin(graph, last)
        yield pairs.attach_features(spec, pair, rng)


def _wl_ties(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> Iterator[Graphs]:
    """Pairs that WL ties: first known ones, and then one made from each starting graph."""
    spec = model.spec
    if spec.has_edges and not given:
        for pair in _known_wl_ties(rng):
            # Once with all nodes alike, and once with features as varied as the tie allows.
            yield pairs.attach_features(spec, pair, rng)
            stable = color_refinement(*pair).colours
            coloured = [
                graph.with_node(label=each) for graph, each in zip(pair, stable, strict=True)
            ]
            yield pairs.attach_features(spec, coloured, rng)

    for graph in _starting_graphs(spec, rng, given):
        # Two copies of a graph tie with two copies in which some edges lead to the other copy.
        twisted = neighbourhoods.twisted(graph, rng)
        twisted = twisted.relabel(rng.permutation(twisted.num_nodes))
        yield pairs.attach_features(spec, (neighbourhoods.doubled(graph), twisted), rng)


def _known_wl_ties(rng: np.random.Generator) -> Iterator[Pair]:
    for size in (6, 7):
        yield from hard_pairs.all_wl_tied_pairs(size)
    for size in range(8, 17):
        yield hard_pairs.regular_pair(size, rng)
        yield hard_pairs.lift_pair(size, rng)


#: Makes a law that is checked only if it is asked for by name.
_on_request = partial(
    Law,
    labels=("from graph 0", "graph 1"),
    default=False,
    needs=(pairs.needs_plain_graphs,),
    cases=pairs.DECISIVE_PAIRS,
    remark=lambda model: "no pair got two answers, which is evidence and not proof",
    culprit=None,
)
MEAN_LIKE = _on_request(
    name="mean_like",
    statement="Only the proportions of the neighbours' features matter.",
    check=_mean_like,
    own_cases=_same_proportions,
    cause="a sum, a weight by degree, or attention that is not normalised over the edges into a "
    f"node. {_PROOF}",
)
MAX_LIKE = _on_request(
    name="max_like",
    statement="Only the set of the neighbours' features matters.",
    check=_max_like,
    own_cases=_same_sets,
    cause=f"a sum, a mean or attention, which all count repeated features. {_PROOF}",
)
BOUNDED_BY_WL = _on_request(
    name="bounded_by_wl",
    statement="Graphs that the WL test ties get equal outputs, as do their nodes of one colour.",
    check=_bounded_by_wl,
    own_cases=_wl_ties,
    cause="features of the structure, products of matrices, or a reading of the node numbers, "
    f"which `permutation` would show. {_PROOF}",
)
