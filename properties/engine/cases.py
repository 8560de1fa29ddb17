"""Groups the seeded graphs of a check, its *corpus*, into the cases that a law asks for.

A law's ``draws`` says what it takes at once: one graph, a *batch* that shares a call so as to test
batching, a *pool* that shares a call only to save time, or a *history* of calls one after another.
The argument ``pooled`` says whether a law may be given pools.

A law that ``runs_as_given`` looks for errors and NaN, on the model's own weights and dtype. Any
other law compares two outputs, in float64 and with noise on the weights.

Several laws can also be tried together, with two calls on each graph (see ``joint.py``). A
``Round`` says which graphs they get, and how those are grouped in the first and the second call.

The corpus offers its graphs in lists. ``small`` has graphs of up to five nodes, of which
``tiniest``, ``few_small``, ``half_of_small`` and ``thinned_small`` are ever larger parts.
``varied`` has the user's graphs, corner cases and random graphs. Nodes may get equal scores in
``with_ties``, numbers may overflow on ``extreme``, and ``lookalikes`` differ in one thing only,
which a cache may fail to notice. Large graphs are not in the corpus: ``Sizes`` chooses them.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.sizes import Sizes
from gnncheck.reference.graphs.graph import Graph

#: The number of graphs in a group, times the nodes of its largest graph, is at most this. That
#: bounds the size of a padded batch.
_MOST_SLOTS = 320
_MOST_GRAPHS_IN_POOL = 64
_GRAPHS_IN_LARGE_BATCH = 36
#: The graphs of that batch have at most this many nodes, so that all fit one group.
_MOST_NODES_OF_A_MATE = _MOST_SLOTS // _GRAPHS_IN_LARGE_BATCH
#: This many of the smallest graphs are batched in pairs, which give the plainest counterexamples.
_GRAPHS_IN_SMALL_PAIRS = 6
#: A quarter of the shuffled graphs, up to this many, are batched in pairs.
_GRAPHS_IN_MIXED_PAIRS = 16


class Round(NamedTuple):
    """Graphs that several laws try together, each in two calls.

    Attributes:
        alone: the graphs that each get a first call to themselves.
        pools: the other graphs, in groups that share a first call if that does no harm.
        batches: the groups that share a second call. A graph in no batch is called alone.
    """

    alone: Sequence[Graph]
    pools: Sequence[Graphs]
    batches: Sequence[Graphs]

    @property
    def graphs(self) -> list[Graph]:
        return [*self.alone, *(graph for pool in self.pools for graph in pool)]


def first_cases(
    law: Law, spec: Spec, corpus: Corpus, pooled: bool, spoilers: Collection[int] = ()
) -> Iterator[Graphs]:
    """The cases that this law always runs, even if fewer would be enough for a pass.

    ``spoilers`` are the ids of graphs on which the model is known to fail, and so spoil a pool.
    """
    rng = corpus.rng("dealing")
    if not law.thorough:  # A brief search, which takes only a part of the corpus.
        graphs = corpus.brief
    elif law.draws is Draws.BATCH:
        graphs = [*corpus.small, *corpus.varied, *corpus.with_ties]
    elif law.draws is Draws.HISTORY:
        graphs = [*called_alone(corpus), *corpus.lookalikes]
    elif law.runs_as_given:  # It looks for errors and NaN, which overflow can cause.
        graphs = [*corpus.small, *corpus.varied, *corpus.extreme]
    else:  # It compares two outputs, which differ if the model breaks a tie in two ways.
        graphs = [*corpus.small, *corpus.varied, *corpus.with_ties]

    # Some faults, such as a bare squeeze(), show only when a tiny graph has a call to itself. Only
    # a brief search that compares outputs skips those calls, since other laws make them.
    tries_tiniest_alone = law.thorough or law.runs_as_given
    if pooled and tries_tiniest_alone:
        alone = {id(graph) for graph in corpus.tiniest} | set(spoilers)
        yield from ((graph,) for graph in graphs if id(graph) in alone)
        graphs = [graph for graph in graphs if id(graph) not in alone]
    yield from deal(law.draws, spec, graphs, rng, pooled)


def called_alone(corpus: Corpus) -> list[Graph]:
    """The graphs that get a call each: a sample of the small graphs, and all the varied ones."""
    return [*corpus.thinned_small, *corpus.varied]


def called_alone_in_a_form(corpus: Corpus) -> list[Graph]:
    """A shorter list than ``called_alone``, for a form of the call that differs in one argument."""
    return [*corpus.few_small, *corpus.some_varied(one_in=4)]


def form_cases(law: Law, spec: Spec, corpus: Corpus, pooled: bool) -> Iterator[Graphs]:
    """The cases for another form of the call, such as with an optional argument."""
    graphs = called_alone_in_a_form(corpus)
    if law.draws is Draws.HISTORY:
        graphs = [*graphs[::3], *corpus.lookalikes]
    yield from deal(law.draws, spec, graphs, corpus.rng("dealing"), pooled)


def first_round(spec: Spec, corpus: Corpus) -> Round:
    """The whole corpus, in the kinds of batch that ``first_cases`` deals.

    The graphs in ``alone`` get a first call each, and then meet in batches of every kind. The
    ``others`` share their first calls in pools. For the second call, those whose nodes may get
    equal scores go beside a larger graph, and the rest are regrouped.
    """
    alone = called_alone(corpus)
    ids_alone = set(map(id, alone))
    others = [graph for graph in (*corpus.small, *corpus.with_ties) if id(graph) not in ids_alone]

    batches_of_every_kind = _batches(spec, alone, corpus.rng("dealing"))
    batches_with_a_larger = _tied_beside_a_larger(spec, others, mates=alone)
    ids_with_a_larger = {id(graph) for batch in batches_with_a_larger for graph in batch}
    rest = [graph for graph in others if id(graph) not in ids_with_a_larger]
    batches = [*batches_of_every_kind, *batches_with_a_larger, *_regrouped(spec, rest)]
    # The lookalikes join no batch, and so are called alone both times. The second calls run in
    # reverse, so a cache meets them in both orders.
    return Round([*alone, *corpus.lookalikes], list(_pack(spec, others)), batches)


def second_round(spec: Spec, corpus: Corpus) -> Round:
    """A part of the corpus, for other weights than those of the first round."""
    alone = corpus.tiniest
    others = [*corpus.half_of_small, *corpus.some_varied(one_in=3), *corpus.with_ties[::3]]
    return Round(alone, list(_pack(spec, others)), _regrouped(spec, [*alone, *others]))


def form_round(spec: Spec, corpus: Corpus) -> Round:
    """A few graphs, for another form of the call."""
    alone = called_alone_in_a_form(corpus)
    small_pairs = _pack(spec, alone[:_GRAPHS_IN_SMALL_PAIRS], most=2)
    batches = [*small_pairs, *_pack(spec, alone[::-1], most=8)]
    return Round([*alone, *corpus.lookalikes], [], batches)


def large_round(spec: Spec, corpus: Corpus, sizes: Sizes) -> Round:
    """The largest graphs, first alone and then beside another."""
    batches = list(_large_batches(spec, corpus, sizes))
    mates = [mate for mate, _ in batches]
    each_once = {id(graph): graph for graph in [*sizes.chosen.largest, *mates]}
    return Round(list(each_once.values()), pools=[], batches=batches)


def large_cases(law: Law, spec: Spec, corpus: Corpus, sizes: Sizes) -> Iterator[Graphs]:
    """The cases with large graphs. They are tried last, since they cost most."""
    if law.draws is Draws.HISTORY:
        return
    if law.draws is Draws.BATCH:
        yield from _large_batches(spec, corpus, sizes)
        return
    graphs = sizes.chosen.largest
    # A law that compares no outputs is cheap, so it gets the user's other large graphs too.
    if law.runs_as_given:
        graphs = [*sizes.chosen.others, *graphs]
    for graph in graphs:
        yield (graph,)


def _large_batches(spec: Spec, corpus: Corpus, sizes: Sizes) -> Iterator[Graphs]:
    """A pair for each large graph: with an ordinary graph if the two fit a call, or with itself."""
    for large in sizes.chosen.largest:
        for mate in (*corpus.ordinary[:1], large):
            if fits_one_call(spec, (mate, large)):
                yield (mate, large)
                break


def deal(
    draws: Draws, spec: Spec, graphs: Sequence[Graph], rng: np.random.Generator, pooled: bool
) -> Iterator[Graphs]:
    """The graphs, grouped in the way that ``draws`` asks for."""
    if not graphs:
        return
    if draws is Draws.HISTORY:
        yield tuple(graphs)
    elif draws is Draws.BATCH:
        yield from _batches(spec, graphs, rng)
    elif pooled:
        yield from _pack(spec, sorted(graphs, key=_size))  # Graphs of like sizes pack best.
    else:
        yield from ((graph,) for graph in graphs)


def _pack(
    spec: Spec, graphs: Sequence[Graph], most: int = _MOST_GRAPHS_IN_POOL
) -> Iterator[Graphs]:
    """Consecutive graphs, in groups of at most ``most`` that fit one call."""
    if spec.batching is Batching.EQUAL_SIZES:
        graphs = sorted(graphs, key=_size)
    # Joining graphs to see whether they fit is slow, so it is done only under a limit on size.
    always_fits = spec.batching is Batching.JOINED and spec.domain.max_nodes is None

    def has_room(group: list[Graph], graph: Graph) -> bool:
        if len(group) == most:
            return False
        grown = [*group, graph]
        slots = len(grown) * max(map(_size, grown))
        if len(grown) > 2 and slots > _MOST_SLOTS:  # Any two may share, however large.
            return False
        return always_fits or fits_one_call(spec, grown)

    group: list[Graph] = []
    for graph in graphs:
        if group and not has_room(group, graph):
            yield tuple(group)
            group = []
        group.append(graph)
    if group:
        yield tuple(group)


def _regrouped(spec: Spec, graphs: Sequence[Graph]) -> list[Graphs]:
    """Groups that give each graph other companions and another position than ``_pack`` does."""
    backwards = graphs[::-1]
    evens, odds = backwards[0::2], backwards[1::2]
    return [*_pack(spec, evens), *_pack(spec, odds)]


def _batches(spec: Spec, graphs: Sequence[Graph], rng: np.random.Generator) -> list[Graphs]:
    """Batches of every kind that brings out a fault. ``graphs`` start with the smallest."""
    return [group for group in _groups_to_batch(spec, graphs, rng) if len(group) > 1]


def _groups_to_batch(
    spec: Spec, graphs: Sequence[Graph], rng: np.random.Generator
) -> Iterator[Graphs]:
    # Small pairs come first, since they give the plainest counterexamples.
    yield from _pack(spec, graphs[:_GRAPHS_IN_SMALL_PAIRS], most=2)

    # Batches of equal sizes. They hide padding faults, but show others, such as mixed-up axes
    # when a batch has as many graphs as each graph has nodes.
    for size, of_that_size in groupby(graphs, key=_size):
        if size <= 5:
            count = max(size, 2)
            yield from _pack(spec, list(of_that_size)[:count], most=5)

    # Batches of mixed sizes: some pairs, and then larger groups.
    shuffled = [graphs[place] for place in rng.permutation(len(graphs))]
    even_quarter = 2 * (len(graphs) // 8)  # A quarter of the graphs, rounded down to whole pairs.
    in_pairs = min(_GRAPHS_IN_MIXED_PAIRS, even_quarter)
    yield from _pack(spec, shuffled[:in_pairs], most=2)
    yield from _pack(spec, shuffled[in_pairs:], most=9)

    yield from _tied_beside_a_larger(spec, graphs, mates=graphs)

    # A graph of one node or with no edges trips offsets, above all at either end of a batch.
    modest = [graph for graph in shuffled if graph.num_nodes <= _MOST_NODES_OF_A_MATE] or shuffled
    for smallest, other in zip(graphs[:2], modest, strict=False):
        at_both_ends = (smallest, other, smallest)
        twins = (other, other)
        yield from (batch for batch in (at_both_ends, twins) if fits_one_call(spec, batch))

    # Some faults need many graphs in one call.
    many = [graph for graph in graphs if graph.num_nodes <= _MOST_NODES_OF_A_MATE]
    yield from _pack(spec, many[:_GRAPHS_IN_LARGE_BATCH], most=_GRAPHS_IN_LARGE_BATCH)


def _tied_beside_a_larger(
    spec: Spec, graphs: Sequence[Graph], mates: Sequence[Graph]
) -> list[Graphs]:
    """Those of the graphs that may have ties, in batches with one larger graph of the ``mates``.

    Sorts and kernels switch algorithm with the size of their input. So a small graph's nodes with
    equal scores may come out in another order when a larger graph shares the call.
    """
    larger = min((graph for graph in mates if graph.num_nodes > 20), key=_size, default=None)
    if larger is None:
        return []
    with_ties = [graph for graph in graphs if _may_have_ties(spec, graph)]
    batches = [(larger, *tied) for tied in _pack(spec, with_ties, most=7)]
    return [batch for batch in batches if fits_one_call(spec, batch)]


def _may_have_ties(spec: Spec, graph: Graph) -> bool:
    """Whether this is a small graph whose nodes may get equal scores.

    That happens if their features are equal, or so large that an activation saturates.
    """
    if not 1 < graph.num_nodes < 12:
        return False
    node_features = [feature for feature in spec.schema.features if feature.rows == Level.NODE]
    if node_features:
        values = node_features[0].of(graph)  # [nodes, ...]
        equals_previous_node = values[1:] == values[:-1]
        if equals_previous_node.any():
            return True
    return bool(spec.schema.unusual_scale(graph))


def _size(graph: Graph) -> int:
    return graph.num_nodes
