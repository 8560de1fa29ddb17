"""Looks a model up in the catalogue, by matching its weights with those of each candidate."""

from collections.abc import Sequence

import numpy as np
import torch

from gnncheck.compare.matching import quick_match
from gnncheck.compare.side import CannotRun
from gnncheck.compare.torch_side import Input, TorchSide
from gnncheck.compare.unknowns import Unknowns
from gnncheck.equations.known.candidates import Outline, candidates
from gnncheck.equations.samples import GraphClass
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.algebra import ONE
from gnncheck.equations.tree.functions import INPUTS_BEFORE_WEIGHTS
from gnncheck.equations.tree.terms import Scope, Term, walk
from gnncheck.equations.verifying import Verified
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.torch_model import TorchModel

#: Matching more would take longer than a check.
_MOST_WEIGHTS = 50_000
_MOST_HOPS = 10
_TRIAL_GRAPHS = 4


def known_as(model: TorchModel, verified: Verified) -> str | None:
    """The known layer that the model equals, such as "PyG's GATConv(heads=2)", or None.

    Only a single layer on node features can be known.
    """
    if len(verified.outputs) != 1 or not verified.has_no_unread_part:
        return None
    [root] = verified.outputs.values()
    terms = walk([root])
    features = [each for each in terms if isinstance(each, t.Input) and not each.from_edges]
    is_layer = root.scope is Scope.PER_NODE and [each.scope for each in features] == [
        Scope.PER_NODE
    ]
    if not is_layer or any(map(_has_threshold, terms)) or any(map(_no_layer_has, terms)):
        return None
    outline = Outline.of(root)
    is_small = sum(each.numel() for each in model.binding.template.weights) <= _MOST_WEIGHTS
    if not is_small or not 0 < outline.hops <= _MOST_HOPS:
        return None

    graph_classes = [verified.graph_class, verified.graph_class._replace(directed=False)]
    for graph_class in dict.fromkeys(graph_classes):
        graphs = [
            verified.sampler.graphs_to_translate(graph_class)[0] for _ in range(_TRIAL_GRAPHS)
        ]
        if found := _first_match(model, verified, features[0], outline, graphs):
            return found + _limits(graph_class)
    return None


def _has_threshold(term: Term) -> bool:
    """Whether it is a clamp or a choice, which may act only on graphs that no match is tried on."""
    if not isinstance(term, t.Apply) or term.function not in ("min", "max", "where"):
        return False
    only_guards_a_degree = (
        term.function == "max" and term.depends_only_on_edges and term.operand is ONE
    )
    return not only_guards_a_degree


def _no_layer_has(term: Term) -> bool:
    """No layer of the catalogue has a norm, a recurrent cell, scalers or a readout."""
    if isinstance(term, t.Apply | t.AlongAxis):
        return term.function in INPUTS_BEFORE_WEIGHTS
    return isinstance(term, t.Pool | t.Outer)


def _limits(graph_class: GraphClass) -> str:
    """A clause that limits a match to this kind of graph. Empty for the most general kind."""
    if graph_class.directed and graph_class.isolated:
        return ""
    way = "" if graph_class.directed else "undirected "
    return f", on {way}graphs{'' if graph_class.isolated else ' without isolated nodes'} only"


def _first_match(
    model: TorchModel,
    verified: Verified,
    features: t.Input,
    outline: Outline,
    graphs: Sequence[Graph],
) -> str | None:
    """The name of the first catalogue layer whose weights can be matched with the model's."""
    field = verified.call.inputs[features]
    if field is None or field.name not in graphs[0].node:
        return None
    inputs = []
    for graph in graphs:
        x = graph.node[field.name].reshape(graph.num_nodes, -1).astype(float)
        adjacency = graph.adjacency().astype(float)  # At (source, target).
        np.fill_diagonal(adjacency, 0)
        a = adjacency if verified.call.reverses_edges else adjacency.T
        inputs.append((torch.from_numpy(x), torch.from_numpy(a)))

    own_weights = sum(each.numel() for each in model.binding.template.weights)
    fitting = [each for each in candidates(outline, inputs) if each.sizes.start <= own_weights]
    if not fitting:
        return None
    try:
        mine = Unknowns.of(TorchSide(model.binding, [Input(graph) for graph in graphs]))
        for candidate in fitting:
            if len(mine) in candidate.sizes and quick_match(mine, Unknowns.of(candidate)):
                return str(candidate)
    except CannotRun:
        return None
    return None
