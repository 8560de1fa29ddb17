"""Laws that say: the same graph, written down another way, gets the same output.

The other ways are new node numbers, another order of the edges, other graphs in the same batch,
another order of a dictionary's keys, and a sparse matrix in place of the edge list.

A spec may say that the edges come in some order, and ``schema.repair`` puts them back in it. The
order is a *demand* if the input format needs it, as CSR needs edges sorted by "source". It is a
*habit* if the user's example merely has it, as when each edge is followed by its reverse. The
habits are named in ``EDGE_ORDERS``.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gnncheck.generators.choices import has_moved, new_places, ranked_sets, shuffled
from gnncheck.generators.edge_orders import EDGE_ORDERS
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Sparse
from gnncheck.generators.spec.matrix_kinds import Adjacency, OnEdges
from gnncheck.generators.spec.nesting import Constant, PerGraph, Record
from gnncheck.generators.spec.schema import Schema
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Scalar
from gnncheck.properties.engine.findings import (
    VACUOUS,
    Comparison,
    Finding,
    OutputOrError,
    attempt,
    is_sound,
    then,
)
from gnncheck.properties.engine.law import Change, Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import in_order_of, without
from gnncheck.properties.engine.sharing import cannot_batch
from gnncheck.properties.laws.samples import SAMPLES
from gnncheck.reference.graphs.graph import Graph


def _rearranging(
    rearrange: Callable[[Schema, Graph], Graph],
    describe: Callable[[Graph, Graph], str],
    model: Model,
    graphs: Sequence[Graph],
) -> list[Finding]:
    """Check that f(g·x) = g·f(x), where g is ``rearrange``, which puts rows in another order.

    ``describe`` says for the report how a graph and its rearranged form differ.
    """
    moved = [rearrange(model.spec.schema, graph) for graph in graphs]
    before = model(graphs)
    after = attempt(lambda: model(moved), len(graphs))
    findings: list[Finding] = []
    for graph, other, old, new in zip(graphs, moved, before, after, strict=True):
        if has_moved(graph, other):
            # Put the new output's rows back in the old order. `then` passes an error on as it is.
            restored = then(new, partial(in_order_of, graph, other))
            findings.append(Comparison(old, restored, partial(describe, graph, other)))
        else:
            findings.append(VACUOUS)
    return findings


def renumbered(graph: Graph) -> Graph:
    """The graph with new numbers for its nodes, and for further sets of rows such as faces.

    Each row carries a random *rank* in a hidden array, and ``shuffled`` sorts by it. So the new
    order is the same every time. ``ranked_sets`` are the sets whose order should not matter.
    """
    for rows in graph.sets:
        if rows in ranked_sets(graph):
            graph = graph.take(rows, shuffled(graph, rows))
    return graph.relabel(shuffled(graph, "node"))


def _new_numbers(graph: Graph, moved: Graph) -> str:
    """How the nodes and other rows were renumbered, in words for the report."""
    changes = []
    for rows in ranked_sets(graph):
        if rows != "edge" and has_moved(graph, moved, rows):
            changes.append(f"{rows}s 0, 1, ... become {new_places(graph, moved, rows).tolist()}")
    return "; ".join(changes)


def _reordered(graph: Graph) -> Graph:
    return graph.reorder_edges(shuffled(graph, "edge"))


def _with_new_numbers(schema: Schema, graph: Graph) -> Graph:
    return schema.repair(renumbered(graph))


def _with_new_edge_order(schema: Schema, graph: Graph) -> Graph:
    """The graph with its edges shuffled, and then put back in any order that its format demands."""
    is_only_a_habit = schema.order.get("edge") in EDGE_ORDERS
    if is_only_a_habit:
        return _reordered(graph)
    return schema.repair(_reordered(graph))


def _keeps_one_edge_order(model: Model) -> str | None:
    """Why the user's calls never reorder the edges, if so. A failure is then only advice."""
    spec = model.spec
    if (habit := EDGE_ORDERS.get(spec.order.get("edge", ""))) is not None:
        return f"In your example the edges are {habit.words}, and the other laws keep them so"
    fixed_graph = spec.schema.variations  # It is set if the model is made for one graph.
    if fixed_graph is not None and fixed_graph.is_held:  # The graph is inside the model.
        return "The model holds its edges, so their order changes only if it is built again"
    return None


def _is_never_batched(model: Model) -> str | None:
    """Why the user's calls never batch graphs, if so. A failure is then only advice."""
    if model.spec.is_of_one_unbatched_graph:
        return "Your example is one graph with no batch, so it matters only if you join graphs"
    return None


def _new_edges(graph: Graph, moved: Graph) -> str:
    return f"edge_index becomes {moved.edge_index.tolist()}"


def _batching(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare each graph's output from a call of its own with that from one shared call."""
    if len(graphs) < 2:
        return [VACUOUS]
    alone = [attempt(partial(model, [graph]))[0] for graph in graphs]

    # A graph that fails alone is another law's matter, and would spoil the batch for the rest.
    findings: list[Finding] = []
    in_batch = []
    for place, output in enumerate(alone):
        if is_sound(output):
            in_batch.append(place)
            findings.append(VACUOUS)  # Until it has been compared, below.
        else:
            findings.append(Comparison(output, output))  # Undecided, and it carries the reason.
    if len(in_batch) < 2:
        return findings

    batch = [graphs[place] for place in in_batch]
    if model.spec.batching is Batching.JOINED:
        # The model gets the batch as one large graph, so an error says nothing about batching.
        # It is let through, which leaves the case undecided.
        together: Sequence[OutputOrError] = model(batch)
    else:
        together = attempt(lambda: model(batch), len(batch))

    # An output for the whole batch, such as a loss, belongs to no one graph.
    own_part = partial(without, levels=(Level.BATCH, Level.UNKNOWN))
    for place, output in zip(in_batch, together, strict=True):
        findings[place] = Comparison(then(alone[place], own_part), then(output, own_part))
    return findings


def _in_other_form(spec: Spec, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the usual call with one that hands over the same graphs as ``spec`` says."""
    usual = model(graphs)
    other = attempt(lambda: model(graphs, spec=spec), len(graphs))
    dropped = model.spec.outputs.keys() - spec.outputs.keys()
    return [
        Comparison({path: part for path, part in old.items() if path not in dropped}, new)
        for old, new in zip(usual, other, strict=True)
    ]


def _key_order(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the usual call with one whose dicts list the node and edge types in a new order."""
    spec = model.spec
    types = {*spec.node_types, *spec.relations}
    # Some cases reverse the types and the others rotate them, so that two orders are tried.
    reverse = graphs[0].num_nodes % 2 == 1

    def in_new_order(part: Any) -> Any:
        if isinstance(part, Record):
            return replace(part, items=in_new_order(part.items))
        if isinstance(part, PerGraph):
            return PerGraph(in_new_order(part.item))
        if isinstance(part, list | tuple):
            return type(part)(map(in_new_order, part))
        if isinstance(part, Mapping):
            return {key: in_new_order(part[key]) for key in _moved_keys(part, types, reverse)}
        return part

    inputs = {name: in_new_order(part) for name, part in spec.inputs.items()}
    reordered = replace(spec, inputs=inputs, data=in_new_order(spec.data))
    return _in_other_form(reordered, model, graphs)


def _moved_keys(keys: Iterable[Any], types: set[Any], reverse: bool) -> list[Any]:
    """The keys that name no type, and then the others with their types reversed or rotated."""
    untyped = []
    by_type: dict[Any, list[Any]] = {}
    for key in keys:
        if key in types:
            by_type.setdefault(key, []).append(key)
        elif isinstance(key, tuple) and key[0] in types:  # A HeteroData's key is (type, name).
            by_type.setdefault(key[0], []).append(key)
        else:
            untyped.append(key)

    groups = list(by_type.values())
    if reverse:
        groups.reverse()
    else:
        groups = groups[1:] + groups[:1]
    return untyped + [key for group in groups for key in group]


def _with_sparse_edges(spec: Spec) -> Spec:
    """The edge list and any weights as PyG's ``adj_t``, which has the targets on its rows."""
    [edges] = spec.fields_of(Ends, Level.EDGE)
    weights = spec.fields_of(Drawn, Level.EDGE)
    matrix = Field("pair", Adjacency(), layout=Sparse("csr"), axes=(1, 0))
    if weights:
        matrix = replace(matrix, kind=OnEdges(Scalar()), name=weights[0].name)

    def change(path: str, leaf: Any) -> Any:
        if leaf is edges:
            return matrix
        return Constant(None) if leaf in weights else leaf

    # A sparse matrix reorders the edges, so outputs that may be per edge cannot be compared.
    left_out = (Level.EDGE, Level.UNKNOWN)
    kept = {path: field for path, field in spec.outputs.items() if field.rows not in left_out}
    return replace(spec.with_inputs(change), outputs=kept)


def _sparse_format(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the usual call with one that gives the edges as a sparse matrix."""
    sparse = _with_sparse_edges(model.spec)
    # Refusing all sparse input is no fault. An error here leaves the case undecided.
    model([model.traits.probe], spec=sparse)
    return _in_other_form(sparse, model, graphs)


def _needs_edge_list(model: Model) -> str | None:
    if not model.spec.fields_of(Ends, Level.EDGE):
        return "it takes no edge list"
    if "edge" not in model.spec.order:
        return None
    key = model.spec.order["edge"]
    # Edges that are sorted by one end can still be shuffled among those that share that end.
    can_be_shuffled = key in ("source", "target") or key in EDGE_ORDERS
    return None if can_be_shuffled else f"its edges are sorted by {key}"


def _needs_edge_index(model: Model) -> str | None:
    spec = model.spec
    edges = spec.fields_of(Ends, Level.EDGE)
    is_two_by_edges = len(edges) == 1 and edges[0].axes == (1,)  # One array of shape [2, E].
    if not is_two_by_edges or edges[0] not in spec.inputs.values():
        return "it has no edge_index argument"

    values = spec.fields_of(Drawn, Level.EDGE)
    are_weights = all(isinstance(field.kind, Scalar) and not field.row_shape for field in values)
    if len(values) > 1 or not are_weights:
        return "a matrix has no place for its edge features"
    return None


def _needs_types(model: Model) -> str | None:
    return None if model.spec.is_heterogeneous else "its graphs are not typed"


PERMUTATION = Law(
    name="permutation",
    statement="Renumbering the nodes renumbers node outputs and leaves graph outputs alone.",
    check=partial(_rearranging, _with_new_numbers, _new_numbers),
    cause="a reshape, sequence model, truncation or tie-break that reads the order of the nodes",
    labels=("as given", "renumbered"),
    change=Change(rearrange=renumbered),
    draws=Draws.POOL,
)
EDGE_ORDER = Law(
    name="edge_order",
    statement="The order of the edge list does not matter.",
    check=partial(_rearranging, _with_new_edge_order, _new_edges),
    cause="neighbours taken in list order, or code that assumes sorted or paired edges",
    labels=("as given", "reordered"),
    change=Change(rearrange=_reordered),
    draws=Draws.POOL,
    needs=(_needs_edge_list,),
    excuse=_keeps_one_edge_order,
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
    excuse=_is_never_batched,
    otherwise=SAMPLES,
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
