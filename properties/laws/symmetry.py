"""Laws that say: the same graph, written down another way, gets the same answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gnncheck.generators.choices import has_moved, new_places, ranked_sets, shuffled
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.generators.spec.matrix_kinds import Adjacency, OnEdges
from gnncheck.generators.spec.nesting import Constant, PerGraph, Record
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.properties.engine.cases import cannot_batch
from gnncheck.properties.engine.findings import (
    VACUOUS,
    Comparison,
    Finding,
    attempt,
    is_sound,
    then,
)
from gnncheck.properties.engine.law import Change, Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import in_order_of, without
from gnncheck.reference.graphs.graph import Graph


def _rearranging(
    rearrange: Callable[[Graph], Graph],
    describe: Callable[[Graph, Graph], str],
    model: Model,
    graphs: Sequence[Graph],
) -> list[Finding]:
    """f(g·x) = g·f(x), where g puts rows in another order."""
    moved = [model.spec.schema.repair(rearrange(graph)) for graph in graphs]
    before, after = model(graphs), attempt(lambda: model(moved), len(graphs))
    findings: list[Finding] = []
    for graph, other, old, new in zip(graphs, moved, before, after, strict=True):
        if has_moved(graph, other):
            restored = then(new, partial(in_order_of, graph, other))
            findings.append(Comparison(old, restored, partial(describe, graph, other)))
        else:
            findings.append(VACUOUS)
    return findings


def renumbered(graph: Graph) -> Graph:
    """The case's other numbering of the nodes, and of each further set."""
    for rows in graph.sets:
        if rows in ranked_sets(graph):
            graph = graph.take(rows, shuffled(graph, rows))
    return graph.relabel(shuffled(graph, "node"))


def _new_numbers(graph: Graph, moved: Graph) -> str:
    changed = [r for r in ranked_sets(graph) if r != "edge" and has_moved(graph, moved, r)]
    return "; ".join(
        f"{rows}s 0, 1, ... become {new_places(graph, moved, rows).tolist()}" for rows in changed
    )


def _reordered(graph: Graph) -> Graph:
    return graph.reorder_edges(shuffled(graph, "edge"))


def _new_edges(graph: Graph, moved: Graph) -> str:
    return f"edge_index becomes {moved.edge_index.tolist()}"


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
        told = model.spec.batching is not Batching.JOINED
        together = attempt(lambda: model(batch), len(batch)) if told else model(batch)
        for place, answer in zip(sound, together, strict=True):
            findings[place] = Comparison(then(alone[place], own), then(answer, own))
    return findings


def _in_other_form(spec: Spec, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    usual, other = model(graphs), attempt(lambda: model(graphs, spec=spec), len(graphs))
    dropped = model.spec.outputs.keys() - spec.outputs.keys()
    return [
        Comparison({path: part for path, part in old.items() if path not in dropped}, new)
        for old, new in zip(usual, other, strict=True)
    ]


def _key_order(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    spec = model.spec
    types = {*spec.node_types, *spec.relations}

    def in_new_order(part: Any) -> Any:
        if isinstance(part, Record):
            return replace(part, items=in_new_order(part.items))
        if isinstance(part, PerGraph):
            return PerGraph(in_new_order(part.item))
        if not isinstance(part, Mapping):
            return type(part)(map(in_new_order, part)) if isinstance(part, list | tuple) else part
        # The keys of a HeteroData are a type and a name.
        type_of = {key: key if key in types else key[0] for key in part if _is_typed(key, types)}
        order = list(dict.fromkeys(type_of.values()))
        order = order[::-1] if graphs[0].num_nodes % 2 else order[1:] + order[:1]
        keys = sorted(part, key=lambda key: order.index(type_of[key]) if key in type_of else -1)
        return {key: in_new_order(part[key]) for key in keys}

    inputs = {name: in_new_order(part) for name, part in spec.inputs.items()}
    return _in_other_form(replace(spec, inputs=inputs, data=in_new_order(spec.data)), model, graphs)


def _is_typed(key: Any, types: set[Any]) -> bool:
    return key in types or (isinstance(key, tuple) and key[0] in types)


def _with_sparse_edges(spec: Spec) -> Spec:
    """The edge list and any weights as PyG's ``adj_t``, which has the targets on its rows."""
    [edges], weights = spec.fields_of(Ends, Level.EDGE), spec.fields_of(Drawn, Level.EDGE)
    matrix = Field("pair", Adjacency(), layout=Sparse("csr"), axes=(1, 0))
    if weights:
        matrix = replace(matrix, kind=OnEdges(Scalar()), name=weights[0].name)

    def change(path: str, leaf: Any) -> Any:
        if leaf is edges:
            return matrix
        return Constant(None) if leaf in weights else leaf

    # A sparse matrix has an edge order of its own.
    kept = {p: f for p, f in spec.outputs.items() if f.rows not in (Level.EDGE, Level.UNKNOWN)}
    return replace(spec.with_inputs(change), outputs=kept)


def _sparse_format(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    sparse = _with_sparse_edges(model.spec)
    model([model.traits.probe], spec=sparse)  # Refusing sparse input outright is no fault.
    return _in_other_form(sparse, model, graphs)


def _needs_edge_list(model: Model) -> str | None:
    if not model.spec.fields_of(Ends, Level.EDGE):
        return "it takes no edge list"
    key = model.spec.order.get("edge", "source")
    return None if key in ("source", "target") else f"its edges are sorted by {key}"


def _needs_edge_index(model: Model) -> str | None:
    spec = model.spec
    edges, values = spec.fields_of(Ends, Level.EDGE), spec.fields_of(Drawn, Level.EDGE)
    if len(edges) != 1 or edges[0].axes != (1,) or edges[0] not in spec.inputs.values():
        return "it has no edge_index argument"
    if len(values) > 1 or any(f.row_shape or not isinstance(f.kind, Scalar) for f in values):
        return "a matrix has no place for its edge features"
    return None


def _needs_types(model: Model) -> str | None:
    return None if model.spec.is_heterogeneous else "its graphs are not typed"


PERMUTATION = Law(
    name="permutation",
    statement="Renumbering the nodes renumbers node outputs and leaves graph outputs alone.",
    check=partial(_rearranging, renumbered, _new_numbers),
    cause="a reshape, sequence model, truncation or tie-break that reads the order of the nodes",
    labels=("as given", "renumbered"),
    change=Change(rearrange=renumbered),
    draws=Draws.POOL,
)
EDGE_ORDER = Law(
    name="edge_order",
    statement="The order of the edge list does not matter.",
    check=partial(_rearranging, _reordered, _new_edges),
    cause="neighbours taken in list order, or code that assumes sorted or paired edges",
    labels=("as given", "reordered"),
    change=Change(rearrange=_reordered),
    draws=Draws.POOL,
    needs=(_needs_edge_list,),
)
BATCHING = Law(
    name="batching",
    statement="A graph gets the same answer alone and beside any others.",
    check=_batching,
    cause="a norm, softmax or pool over the whole batch, or padding that reaches the result",
    labels=("alone", "in a batch"),
    change=Change(mates=True),
    draws=Draws.BATCH,
    needs=(cannot_batch,),
    allows_pooling=True,
)
KEY_ORDER = Law(
    name="key_order",
    statement="The order of the keys in the input dictionaries does not matter.",
    check=_key_order,
    cause="types stacked or zipped in the caller's order, and not in a fixed one",
    labels=("as given", "keys moved"),
    draws=Draws.POOL,
    needs=(_needs_types,),
    default=lambda model: model.spec.is_heterogeneous,
)
SPARSE_FORMAT = Law(
    name="sparse_format",
    statement="A sparse adjacency matrix gives the edge list's answer.",
    check=_sparse_format,
    cause="a separate branch for sparse input, with other self-loops, weights or direction",
    labels=("edge list", "sparse"),
    needs=(_needs_edge_index,),
    default=False,
)
