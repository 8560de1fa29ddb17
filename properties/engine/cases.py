"""Deals the graphs of a corpus into the cases that a law asks for."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from gnncheck.properties.engine.corpus import Corpus
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.subject import Batching, Subject
from gnncheck.reference.graphs.graph import Graph

Graphs = tuple[Graph, ...]
#: A pool's graphs times its largest size stays under this, which bounds a padded batch.
_POOL_SLOTS = 320
_LARGE_BATCH = 36


def fits_one_call(subject: Subject, graphs: Sequence[Graph]) -> bool:
    if len(graphs) < 2 or subject.batching is Batching.ANY_SIZES:
        return True
    if subject.batching is Batching.EQUAL_SIZES:
        return len({graph.num_nodes for graph in graphs}) == 1
    if subject.batching is not Batching.JOINED:
        return False
    union = Graph.join(graphs)
    points = [union.node[name] for name in subject.geometry[0]]
    apart = all(len(np.unique(each, axis=0)) == len(each) for each in points)
    return apart and subject.domain.admits(union)


def first_cases(law: Law, subject: Subject, corpus: Corpus, pooled: bool) -> Iterator[Graphs]:
    """The cases that every check of this law runs, however early it has had enough."""
    if law.cases < 100:
        yield from ((graph,) for graph in [*corpus.small[:3], *corpus.varied[::4]])
    elif law.draws in (Draws.BATCH, Draws.HISTORY):
        # Each graph costs calls of its own here, and other numberings of it would add little.
        graphs = [*corpus.small[:11], *corpus.small[11::2], *corpus.varied]
        graphs += corpus.lookalikes if law.draws is Draws.HISTORY else []
        yield from deal(law, subject, graphs, corpus.rng(5), pooled)
    else:
        yield from ((graph,) for graph in corpus.small[:3])
        graphs = [*corpus.small[3:], *corpus.varied, *([] if law.precise else corpus.extreme)]
        yield from deal(law, subject, graphs, corpus.rng(5), pooled)


def deal(
    law: Law, subject: Subject, graphs: Sequence[Graph], rng: np.random.Generator, pooled: bool
) -> Iterator[Graphs]:
    if law.draws is Draws.HISTORY:
        yield tuple(graphs)
    elif law.draws is Draws.BATCH:
        yield from (batch for batch in _batches(subject, graphs, rng) if len(batch) > 1)
    elif pooled:
        yield from _pack(subject, graphs, most=64)
    else:
        yield from ((graph,) for graph in graphs)


def _pack(subject: Subject, graphs: Sequence[Graph], most: int) -> Iterator[Graphs]:
    """Consecutive graphs in groups that fit one call."""
    if subject.batching is Batching.EQUAL_SIZES:
        graphs = sorted(graphs, key=lambda graph: graph.num_nodes)
    limited = subject.batching is not Batching.JOINED or subject.domain.max_nodes is not None
    group: list[Graph] = []
    widest = 0
    for graph in graphs:
        widest = max(widest, graph.num_nodes)
        full = len(group) == most or (len(group) > 1 and widest * (len(group) + 1) > _POOL_SLOTS)
        if group and (full or (limited and not fits_one_call(subject, [*group, graph]))):
            yield tuple(group)
            group, widest = [], graph.num_nodes
        group.append(graph)
    if group:
        yield tuple(group)


def _has_ties(subject: Subject, graph: Graph) -> bool:
    columns = [f.of(graph) for f in subject.schema.features if f.group == "node"][:1]
    return 1 < graph.num_nodes < 12 and any((c[1:] == c[:-1]).any() for c in columns)


def _batches(
    subject: Subject, graphs: Sequence[Graph], rng: np.random.Generator
) -> Iterator[Graphs]:
    # Equal sizes hide padding faults and show others, so both kinds are tried.
    yield from _pack(subject, graphs[:6], most=2)
    for size, same in groupby(graphs, key=lambda graph: graph.num_nodes):
        if size <= 5:
            yield from _pack(subject, list(same)[: max(size, 2)], most=5)
    mixed = [graphs[place] for place in rng.permutation(len(graphs))]
    yield from _pack(subject, mixed[:16], most=2)
    yield from _pack(subject, mixed[16:], most=6)
    # Sorts and kernels change method with size, which shows on ties beside a large graph.
    mate = min((g for g in graphs if g.num_nodes > 20), key=lambda g: g.num_nodes, default=None)
    for tied in _pack(subject, [graph for graph in graphs if _has_ties(subject, graph)], most=7):
        if mate is not None and fits_one_call(subject, (mate, *tied)):
            yield mate, *tied
    # A graph of one node or with no edges trips offsets, above all at either end.
    for smallest, other in zip(graphs[:2], mixed, strict=False):
        ends = [(smallest, other, smallest), (other, other)]
        yield from (batch for batch in ends if fits_one_call(subject, batch))
    yield from _pack(subject, graphs[:_LARGE_BATCH], most=_LARGE_BATCH)
