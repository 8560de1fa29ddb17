"""The law that a graph network reads its graph.

Removing the edges must change some output, and so must new features at a node's neighbours. A model
may ignore either on purpose, as a baseline does, and that is advice. It is a fault only if the
model computes messages along the edges and then throws them away.

One graph cannot show that something never matters. So the check ignores the graphs that it is
given, and runs its own ``trials``: many graphs, under the model's weights and under perturbed ones.
A change in an output counts if it exceeds rounding, or with ``at_all`` however small it is.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gnncheck.generators.features import Feature
from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.assertions import InputMatters
from gnncheck.properties.engine.failure import Culprit, Failure
from gnncheck.properties.engine.findings import HOLDS, Finding, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.measurements import EdgeUse
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.evidence import (
    differ,
    has_effect,
    once_for_each_model,
    ordinary_graphs,
    outputs_on_both,
    the_probe,
    trials,
)
from gnncheck.reference.graphs.graph import Graph


class _Ignored(NamedTuple):
    """What a model ignores.

    Attributes:
        edges: removing the edges changes no output.
        neighbours: the edges matter, but the features of a node's neighbours do not.
        is_fault: the model computes messages from what it ignores, and then throws them away.
    """

    edges: bool = False
    neighbours: bool = False
    is_fault: bool = False


def _without_links(graph: Graph) -> Graph:
    """The graph with no edges but its self-loops."""
    source, target = graph.edge_index
    return graph.without_edges(np.flatnonzero(source != target))


def _node_features(model: Model) -> list[Feature]:
    """The node features that may be drawn again: all but labels and keys that sort the rows."""
    schema = model.spec.schema
    labels = {field.name for field in model.spec.fields if field.label}
    fixed = labels | set(schema.order.values())
    return [each for each in schema.features if each.rows == Level.NODE and each.name not in fixed]


def _redrawn(model: Model, graph: Graph, kept: Sequence[int] = ()) -> Graph:
    """The graph with new features at every node but those ``kept``."""
    rng, rows = np.random.default_rng(graph.num_nodes), list(kept)
    for feature in _node_features(model):
        values = feature.of(feature.draw(graph, rng)).copy()
        values[rows] = feature.of(graph)[rows]
        graph = feature.put(graph, values)
    return graph


def _non_adjacent_nodes(graph: Graph) -> list[int]:
    """Some nodes that have neighbours, and of which no two are neighbours of each other.

    All of them can keep their own features while all their neighbours get new ones.
    """
    is_link = graph.edge_index[0] != graph.edge_index[1]
    source, target = graph.edge_index[:, is_link]
    rng = np.random.default_rng(graph.num_edges)
    chosen = []
    may_be_chosen = np.ones(graph.num_nodes, dtype=bool)
    for node in rng.permutation(np.union1d(source, target)):
        if may_be_chosen[node]:
            chosen.append(int(node))
            may_be_chosen[source[target == node]] = False
            may_be_chosen[target[source == node]] = False
    return chosen


def _rows_at(nodes: Sequence[int], output: Output) -> Output:
    return {path: Part(level, values[list(nodes)]) for path, (level, values) in output.items()}


def _neighbours_matter(model: Model, at_all: bool = False) -> bool:
    """Whether some node's output changes with its neighbours' features.

    If that cannot be told, as from an output for the whole graph, the answer is True.
    """
    if any(field.rows != Level.NODE for field in model.spec.outputs.values()):
        return True
    if not _node_features(model):  # As in a model whose nodes have only embeddings.
        return True
    tried = False
    for copy, graph in trials(model):
        nodes = _non_adjacent_nodes(graph)
        changed = _redrawn(model, graph, kept=nodes)
        if not nodes or changed == graph:
            continue
        outputs = outputs_on_both(copy, graph, changed)
        if outputs is None:
            continue
        before, after = outputs
        if differ(copy, _rows_at(nodes, before), _rows_at(nodes, after), at_all):
            return True
        tried = True
    return not tried


@once_for_each_model
def _edge_use(model: Model) -> EdgeUse:
    """What the model's operations do with the edges, as seen in one recorded call."""
    graph = next(each for each in ordinary_graphs(model) if _without_links(each) != each)
    return model.edge_use(
        graph, _redrawn(model, graph), model.spec.schema.repair(_without_links(graph))
    )


@once_for_each_model
def _ignored(model: Model) -> _Ignored | None:
    """What the model ignores, or None if no graph with edges could be run."""
    if all(_without_links(graph) == graph for graph in ordinary_graphs(model)):
        return None
    edges_matter = has_effect(model, _without_links)
    if edges_matter is None:
        return None
    if not edges_matter:
        return _Ignored(edges=True, is_fault=_throws_messages_away(model))
    if not _neighbours_matter(model):
        return _Ignored(neighbours=True, is_fault=_throws_neighbours_away(model))
    return _Ignored()


def _throws_messages_away(model: Model) -> bool:
    """For a model that ignores the edges: whether it first combines them with features."""
    # The messages may reach an output that is not compared, or be faint beside a large offset.
    if model.traits.has_unread_outputs or has_effect(model, _without_links, at_all=True):
        return False
    # If the features have no effect either, the output is constant. The report says that instead.
    if not has_effect(model, partial(_redrawn, model)):
        return False
    use = _edge_use(model)
    # Messages that are multiplied by zero are switched off on purpose, as by a setting.
    return use.meets_features and not use.is_switched_off


def _throws_neighbours_away(model: Model) -> bool:
    """For a model that ignores the neighbours: whether it first gathers their features."""
    if model.traits.has_unread_outputs or _neighbours_matter(model, at_all=True):
        return False
    use = _edge_use(model)
    if use.is_switched_off:  # They are multiplied by zero, on purpose.
        return False
    # A model with edge features may gather at one end only to combine a node's own features with
    # its edges'. So for such a model, only gathering at both ends shows a use of neighbours.
    has_edge_features = any(each.rows == Level.EDGE for each in model.spec.schema.features)
    return use.gathers_sources and (use.gathers_targets or not has_edge_features)


def _uses_graph(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    ignored = _ignored(model)
    if ignored is None:
        return [Observation(Verdict.UNSURE, "no graph with edges could be run")]
    if ignored.edges:
        message = "removing every edge changes no output, here or on any other graph tried"
        return [Observation(Verdict.BROKEN, message, names=["the edges"])]
    if ignored.neighbours:
        message = "no node's output changes with its neighbours' features, on any graph tried"
        return [Observation(Verdict.BROKEN, message)]
    return [HOLDS]


def _is_required(model: Model) -> bool:
    """Whether a failure would be a fault. If not, it is reported as advice."""
    ignored = _ignored(model)
    if ignored is None:
        return False
    ignores_nothing = not ignored.edges and not ignored.neighbours
    return ignores_nothing or ignored.is_fault


def _where_messages_are_lost(failure: Failure) -> Culprit:
    """The line to blame, of those that work on both the edges and the features.

    If the edges have no effect, it is the last line, whose result is dropped. If only neighbours
    have none, it is the first line, where the messages are sent the wrong way.
    """
    use, ignored = _edge_use(failure.model), _ignored(failure.model)
    return Culprit(source=use.last_line if ignored and ignored.edges else use.first_line)


def _assertion(failure: Failure) -> InputMatters:
    """For the reproduction: a change to the graph that the model ignores, and should not."""
    model, [graph] = failure.model, failure.graphs
    ignored = _ignored(model)
    if ignored is None or ignored.edges:
        return InputMatters(model.spec.schema.repair(_without_links(graph)))
    nodes = _non_adjacent_nodes(graph)
    return InputMatters(_redrawn(model, graph, kept=nodes), nodes)


def _needs_edges(model: Model) -> str | None:
    if not model.spec.has_edges:
        return "it takes no edges"
    return None if model.spec.has_free_edges else "its edges follow from the positions"


USES_GRAPH = Law(
    name="uses_graph",
    statement="The edges change the output, and so do the neighbours' features.",
    check=_uses_graph,
    cause="messages that are overwritten or left out of a sum, or sent back to their source",
    own_cases=the_probe,
    needs=(_needs_edges,),
    required=_is_required,
    repeatable=False,
    thorough=False,
    cases=1,
    attempts=0,
    culprit=_where_messages_are_lost,
    reproduction=_assertion,
)
