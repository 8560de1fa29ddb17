"""Names the well-known layer that a model computes, such as "PyG's GATConv(heads=2)".

The model's verified equation, a tree of ``Term`` expressions, rules most layers of the catalogue
out. Each remaining layer is run beside the model on a few graphs. It is the answer if its weights
can be paired with the model's so that the outputs agree.
"""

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

#: Matching more weights than this would take longer than a check.
_MOST_WEIGHTS = 50_000
#: A model with more aggregations in a row than this is not looked up.
_MOST_HOPS = 10
#: The number of graphs on which the model and a layer are compared.
_TRIAL_GRAPHS = 4


def known_as(model: TorchModel, verified: Verified) -> str | None:
    """The known layer that the model equals, or None.

    Only a model with one per-node input and one per-node output can be known, and only if a formula
    was found for all of its code.
    """
    if len(verified.outputs) != 1 or not verified.has_no_unread_part:
        return None
    [output] = verified.outputs.values()
    terms = walk([output])
    # A normalised adjacency matrix is an input too, but it comes from the edges.
    features = [each for each in terms if isinstance(each, t.Input) and not each.from_edges]
    has_only_node_features = [each.scope for each in features] == [Scope.PER_NODE]
    if output.scope is not Scope.PER_NODE or not has_only_node_features:
        return None
    if any(map(_has_threshold, terms)) or any(map(_is_in_no_known_layer, terms)):
        return None
    outline = Outline.of(output)  # The output's width, the number of heads, and so on.
    if _weight_count(model) > _MOST_WEIGHTS or not 0 < outline.hops <= _MOST_HOPS:
        return None

    # Two layers may agree only on undirected graphs, as when one counts incoming edges and the
    # other outgoing edges. Such a match is reported too, with that limit.
    graph_classes = [verified.graph_class]
    if verified.graph_class.directed:
        graph_classes.append(verified.graph_class._replace(directed=False))
    for graph_class in graph_classes:
        graphs = [
            verified.sampler.graphs_to_translate(graph_class)[0] for _ in range(_TRIAL_GRAPHS)
        ]
        if found := _first_match(model, verified, features[0], outline, graphs):
            return found + _limits(graph_class)
    return None


def _weight_count(model: TorchModel) -> int:
    return sum(weight.numel() for weight in model.binding.template.weights)


def _has_threshold(term: Term) -> bool:
    """Whether the term is a clamp or an if-else.

    A clamp might never act on the few graphs that are tried, so a match would prove nothing.
    """
    if not isinstance(term, t.Apply) or term.function not in ("min", "max", "where"):
        return False
    # max(1, degree) only avoids a division by zero, and the known layers do the same. In a
    # max, a number is always the first operand.
    only_guards_a_degree = (
        term.function == "max" and term.depends_only_on_edges and term.operands[0] is ONE
    )
    return not only_guards_a_degree


def _is_in_no_known_layer(term: Term) -> bool:
    if isinstance(term, t.Apply | t.AlongAxis):
        # This table lists the functions with weights of their own: norms, PReLU, GRU and LSTM.
        return term.function in INPUTS_BEFORE_WEIGHTS
    # A pooling over a whole graph, or the outer product with PNA's degree scalers.
    return isinstance(term, t.Pool | t.Outer)


def _limits(graph_class: GraphClass) -> str:
    """A clause that limits a match to this class of graphs. Empty for the most general class."""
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
    field = verified.call.input_fields[features]
    if field is None or field.name not in graphs[0].node:
        return None
    inputs = []
    for graph in graphs:
        x = graph.node[field.name].reshape(graph.num_nodes, -1).astype(float)
        adjacency = graph.adjacency().astype(float)  # At (source, target).
        np.fill_diagonal(adjacency, 0)  # A layer that wants self-loops adds them itself.
        # The catalogue wants each row to be a receiver. That is an edge's target, unless the
        # model sends its messages against the edges.
        by_receiver = adjacency if verified.call.reverses_edges else adjacency.T
        inputs.append((torch.from_numpy(x), torch.from_numpy(by_receiver)))

    # A layer's number of weights is a range, since biases may merge or cancel. Rule out the layers
    # that have more weights than the model even at the low end of that range.
    weight_count = _weight_count(model)
    fitting = [
        each for each in candidates(outline, inputs) if each.weight_counts.start <= weight_count
    ]
    if not fitting:
        return None
    try:
        # The unknowns are the weights that affect the output, with redundant biases merged.
        unknowns = Unknowns.of(TorchSide(model.binding, [Input(graph) for graph in graphs]))
        for candidate in fitting:
            if len(unknowns) in candidate.weight_counts and quick_match(
                unknowns, Unknowns.of(candidate)
            ):
                return str(candidate)
    except CannotRun:
        return None
    return None
