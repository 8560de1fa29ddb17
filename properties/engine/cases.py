"""Deals the graphs of a corpus into the cases that a law asks for."""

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

#: A pool's graphs times its largest size stays under this, which bounds a padded batch.
_POOL_SLOTS = 320
_LARGE_BATCH = 36


class Round(NamedTuple):
    """Graphs that several laws try together, each in two calls.

    Attributes:
        alone: those whose first call is their own.
        pools: the others, as they share their first calls if mates do not matter.
        batches: how graphs then share their second calls. Any other gets its own.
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
    """The cases that every check of this law runs, however early it has had enough.

    ``spoilers`` are the ids of graphs on which the model is known to fail, and so spoil a pool.
    """
    rng = corpus.rng("dealing")
    if not law.thorough:
        few = [*corpus.tiniest, *corpus.some_varied(one_in=4)]
        yield from deal(law.draws, spec, few, rng, pooled)
        return
    if law.draws in (Draws.BATCH, Draws.HISTORY):
        lookalikes = corpus.lookalikes if law.draws is Draws.HISTORY else []
        yield from deal(law.draws, spec, [*called_alone(corpus), *lookalikes], rng, pooled)
        return
    graphs = [*corpus.small, *corpus.varied, *([] if law.precise else corpus.extreme)]
    alone = {*map(id, corpus.tiniest), *spoilers}
    if not pooled:
        alone = set(map(id, graphs))
    yield from ((graph,) for graph in graphs if id(graph) in alone)
    yield from deal(law.draws, spec, [g for g in graphs if id(g) not in alone], rng, pooled)


def called_alone(corpus: Corpus) -> list[Graph]:
    """The graphs that are worth a call each. Further numberings of a small one would add little."""
    return [*corpus.thinned_small, *corpus.varied]


def called_alone_in_a_form(corpus: Corpus) -> list[Graph]:
    """Fewer, for a call that differs from the usual one in a single argument."""
    return [*corpus.few_small, *corpus.some_varied(one_in=4)]


def form_cases(law: Law, spec: Spec, corpus: Corpus, pooled: bool) -> Iterator[Graphs]:
    graphs = called_alone_in_a_form(corpus)
    if law.draws is Draws.HISTORY:
        graphs = [*graphs[::3], *corpus.lookalikes]
    yield from deal(law.draws, spec, graphs, corpus.rng("dealing"), pooled)


def first_round(spec: Spec, corpus: Corpus) -> Round:
    """The whole corpus, in the batches that ``first_cases`` deals."""
    alone = called_alone(corpus)
    taken = set(map(id, alone))
    others = [graph for graph in corpus.small if id(graph) not in taken]
    batches = [*_batches(spec, alone, corpus.rng("dealing")), *_regrouped(spec, others)]
    # The lookalikes are in no batch, so that a cache meets them in both orders.
    return Round([*alone, *corpus.lookalikes], list(_pack(spec, others, most=64)), batches)


def second_round(spec: Spec, corpus: Corpus) -> Round:
    """A part of the corpus, for other weights than those of the first round."""
    alone, others = corpus.tiniest, [*corpus.half_of_small, *corpus.some_varied(one_in=3)]
    return Round(alone, list(_pack(spec, others, most=64)), _regrouped(spec, [*alone, *others]))


def form_round(spec: Spec, corpus: Corpus) -> Round:
    alone = called_alone_in_a_form(corpus)
    batches = [*_pack(spec, alone[:6], most=2), *_pack(spec, alone[::-1], most=8)]
    return Round([*alone, *corpus.lookalikes], [], batches)


def large_round(spec: Spec, corpus: Corpus, sizes: Sizes) -> Round:
    batches = list(_beside_large(spec, corpus, sizes))
    graphs = [*sizes.chosen.largest, *(mate for mate, _ in batches)]
    return Round(list({id(graph): graph for graph in graphs}.values()), [], batches)


def large_cases(law: Law, spec: Spec, corpus: Corpus, sizes: Sizes) -> Iterator[Graphs]:
    """The cases that come last, since they cost most."""
    if law.draws is Draws.HISTORY:
        return
    if law.draws is not Draws.BATCH:
        graphs = sizes.chosen.largest
        if not law.precise:
            graphs = [*sizes.chosen.others, *graphs]
        yield from ((graph,) for graph in graphs)
        return
    yield from _beside_large(spec, corpus, sizes)


def _beside_large(spec: Spec, corpus: Corpus, sizes: Sizes) -> Iterator[Graphs]:
    for graph in sizes.chosen.largest:
        batches = [(mate, graph) for mate in (*corpus.ordinary[:1], graph)]
        yield from [batch for batch in batches if fits_one_call(spec, batch)][:1]


def deal(
    draws: Draws, spec: Spec, graphs: Sequence[Graph], rng: np.random.Generator, pooled: bool
) -> Iterator[Graphs]:
    if not graphs:
        return
    if draws is Draws.HISTORY:
        yield tuple(graphs)
    elif draws is Draws.BATCH:
        yield from (batch for batch in _batches(spec, graphs, rng) if len(batch) > 1)
    elif pooled:
        yield from _pack(spec, graphs, most=64)
    else:
        yield from ((graph,) for graph in graphs)


def _pack(spec: Spec, graphs: Sequence[Graph], most: int) -> Iterator[Graphs]:
    """Consecutive graphs in groups that fit one call."""
    if spec.batching is Batching.EQUAL_SIZES:
        graphs = sorted(graphs, key=lambda graph: graph.num_nodes)
    limited = spec.batching is not Batching.JOINED or spec.domain.max_nodes is not None
    group: list[Graph] = []
    widest = 0
    for graph in graphs:
        widest = max(widest, graph.num_nodes)
        full = len(group) == most or (len(group) > 1 and widest * (len(group) + 1) > _POOL_SLOTS)
        if group and (full or (limited and not fits_one_call(spec, [*group, graph]))):
            yield tuple(group)
            group, widest = [], graph.num_nodes
        group.append(graph)
    if group:
        yield tuple(group)


def _regrouped(spec: Spec, graphs: Sequence[Graph]) -> list[Graphs]:
    """Groups in which each graph has other mates and another place than in ``_pack``'s."""
    return [*_pack(spec, graphs[::-2], most=64), *_pack(spec, graphs[-2::-2], most=64)]


def _has_ties(spec: Spec, graph: Graph) -> bool:
    """Whether scores may tie: on equal features, or on ones large enough to saturate."""
    if not 1 < graph.num_nodes < 12:
        return False
    columns = [f.of(graph) for f in spec.schema.features if f.rows == Level.NODE][:1]
    return any((c[1:] == c[:-1]).any() for c in columns) or bool(spec.schema.unusual_scale(graph))


def _batches(spec: Spec, graphs: Sequence[Graph], rng: np.random.Generator) -> Iterator[Graphs]:
    # Equal sizes hide padding faults and show others, so both kinds are tried.
    yield from _pack(spec, graphs[:6], most=2)
    for size, same in groupby(graphs, key=lambda graph: graph.num_nodes):
        if size <= 5:
            yield from _pack(spec, list(same)[: max(size, 2)], most=5)
    mixed = [graphs[place] for place in rng.permutation(len(graphs))]
    yield from _pack(spec, mixed[:16], most=2)
    yield from _pack(spec, mixed[16:], most=9)
    # Sorts and kernels change method with size, which shows on ties beside a large graph.
    mate = min((g for g in graphs if g.num_nodes > 20), key=lambda g: g.num_nodes, default=None)
    for tied in _pack(spec, [graph for graph in graphs if _has_ties(spec, graph)], most=7):
        if mate is not None and fits_one_call(spec, (mate, *tied)):
            yield mate, *tied
    # A graph of one node or with no edges trips offsets, above all at either end.
    for smallest, other in zip(graphs[:2], mixed, strict=False):
        ends = [(smallest, other, smallest), (other, other)]
        yield from (batch for batch in ends if fits_one_call(spec, batch))
    yield from _pack(spec, graphs[:_LARGE_BATCH], most=_LARGE_BATCH)
