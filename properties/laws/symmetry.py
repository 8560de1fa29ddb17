"""Laws that say: the same graph, written down another way, gets the same answer."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gnncheck.properties.engine.law import (
    RANK,
    VACUOUS,
    Answer,
    Comparison,
    Draws,
    Finding,
    Law,
    attempt,
    is_sound,
    shuffled,
)
from gnncheck.properties.engine.outputs import Level, Output, reorder, without
from gnncheck.properties.engine.subject import Batching, Form, Model
from gnncheck.reference.graphs.graph import Array, Graph


def _then(answer: Answer, change: Callable[[Output], Output]) -> Answer:
    return answer if isinstance(answer, Exception) else change(answer)


def _say(text: str, order: Array) -> Callable[[], str]:
    return lambda: text.format(order.tolist())


def _permutation(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    numbers = [shuffled(graph.node[RANK]) for graph in graphs]
    moved = [graph.relabel(new) for graph, new in zip(graphs, numbers, strict=True)]
    before, after = model(graphs), attempt(lambda: model(moved), len(graphs))
    return [
        Comparison(
            old,
            _then(answer, partial(reorder, nodes=new)),
            _say("nodes 0, 1, ... become {}", new),
        )
        if len(new) > 1
        else VACUOUS
        for old, answer, new in zip(before, after, numbers, strict=True)
    ]


def _edge_order(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    orders = [shuffled(graph.edge[RANK]) for graph in graphs]
    moved = [graph.reorder_edges(order) for graph, order in zip(graphs, orders, strict=True)]
    before, after = model(graphs), attempt(lambda: model(moved), len(graphs))
    return [
        Comparison(
            old,
            _then(answer, partial(reorder, edges=np.argsort(order))),
            _say("edge_index becomes {}", graph.edge_index),
        )
        if len(order) > 1
        else VACUOUS
        for old, answer, order, graph in zip(before, after, orders, moved, strict=True)
    ]


def _batching(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    if len(graphs) < 2:
        return [VACUOUS]
    own = partial(without, levels=(Level.BATCH, Level.UNKNOWN))
    alone = [attempt(partial(model, [graph]))[0] for graph in graphs]
    # A graph that fails alone is another law's matter, and would spoil the batch for the rest.
    sound = [place for place, answer in enumerate(alone) if is_sound(answer)]
    findings: list[Finding] = [
        VACUOUS if place in sound else Comparison(answer, answer)
        for place, answer in enumerate(alone)
    ]
    if len(sound) > 1:
        batch = [graphs[place] for place in sound]
        # A model that is not told of batches and raises on a union has failed on one large graph.
        told = model.subject.batching is not Batching.JOINED
        together = attempt(lambda: model(batch), len(batch)) if told else model(batch)
        for place, answer in zip(sound, together, strict=True):
            findings[place] = Comparison(_then(alone[place], own), _then(answer, own))
    return findings


def _in_form(form: Form, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    # A sparse matrix has an edge order of its own.
    kept = partial(without, levels=(Level.EDGE, Level.UNKNOWN) if form == "sparse" else ())
    usual, other = model(graphs), attempt(lambda: model(graphs, form=form), len(graphs))
    return [Comparison(kept(a), _then(b, kept)) for a, b in zip(usual, other, strict=True)]


def _key_order(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    odd = graphs[0].num_nodes % 2
    return _in_form("keys_reversed" if odd else "keys_rotated", model, graphs)


def _sparse_format(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    model([model.subject.probe], form="sparse")  # Refusing sparse input outright is no fault.
    return _in_form("sparse", model, graphs)


PERMUTATION = Law(
    name="permutation",
    statement="Renumbering the nodes renumbers node outputs and leaves graph outputs alone.",
    check=_permutation,
    cause="a reshape, sequence model, truncation or tie-break that reads the order of the nodes",
    labels=("as given", "renumbered"),
    draws=Draws.POOL,
)
EDGE_ORDER = Law(
    name="edge_order",
    statement="The order of the edge list does not matter.",
    check=_edge_order,
    cause="neighbours taken in list order, or code that assumes sorted or paired edges",
    labels=("as given", "reordered"),
    draws=Draws.POOL,
    needs=("edge list",),
)
BATCHING = Law(
    name="batching",
    statement="A graph gets the same answer alone and beside any others.",
    check=_batching,
    cause="a norm, softmax or pool over the whole batch, or padding that reaches the result",
    labels=("alone", "in a batch"),
    draws=Draws.BATCH,
    needs=("batches",),
)
KEY_ORDER = Law(
    name="key_order",
    statement="The order of the keys in the input dictionaries does not matter.",
    check=_key_order,
    cause="types stacked or zipped in the caller's order, and not in a fixed one",
    labels=("as given", "keys moved"),
    draws=Draws.POOL,
    needs=("types",),
    default=False,
)
SPARSE_FORMAT = Law(
    name="sparse_format",
    statement="A sparse adjacency matrix gives the edge list's answer.",
    check=_sparse_format,
    cause="a separate branch for sparse input, with other self-loops, weights or direction",
    labels=("edge list", "sparse"),
    needs=("edge_index",),
    default=False,
)
