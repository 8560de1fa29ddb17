"""Finds the axis for the nodes in an output of a model that runs on only one number of nodes.

Every output of such a model has one fixed shape, so that a row for each node looks like a width.
An axis as long as the number of nodes is taken for the nodes', unless the output stays the same
when the nodes are reordered.
"""

import numpy as np

from gnncheck.generators.spec.batch import GRAPHS, NODES, Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.outputs.fields import PADDED_NODES, AxisMeaning, field_with
from gnncheck.inference.trials import TrialCall, Trials, cyclically_renumbered
from gnncheck.properties.engine.tolerance import ROUGHLY


def with_node_axis(field: Field, path: str, trials: Trials, spec: Spec, call: TrialCall) -> Field:
    """The output's field, corrected if one of its fixed lengths turns out to be the nodes'.

    ``call`` is a call on one graph that ran.
    """
    graph = call.graphs[0]
    # The level BATCH has one fixed shape for the whole call, and GRAPH has one for each graph. A
    # flat field has several rows for each graph, and is left as it is.
    has_fixed_shape = field.rows in (Level.BATCH, Level.GRAPH) and not field.is_flat
    if not has_fixed_shape or graph.num_nodes not in field.row_shape:
        return field
    before = call.arrays[path]
    shifted_graph = cyclically_renumbered(spec, graph)  # Each node's number is one higher.
    shifted = trials.successful_calls(spec, [[shifted_graph]])
    after = shifted[0].arrays[path] if shifted else None
    if after is not None and ROUGHLY.agree(before, after):
        return field

    axes: list[AxisMeaning] = list(field.row_shape)
    nodes = NODES
    if field.rows == Level.GRAPH:
        # The output is such as [B, N, F]. A row_shape leaves out B, so put that axis back.
        axis_of_graphs = field.axes[0] if field.axes else 0
        axes.insert(axis_of_graphs, GRAPHS)
        nodes = PADDED_NODES  # This names any axis for the nodes within each graph, padded or not.
    node_axis = axes.index(graph.num_nodes)
    axes[node_axis] = nodes

    # [N, N] has a value for each pair of nodes, unless shifting its rows alone explains the change.
    is_square = axes[node_axis + 1 : node_axis + 2] == [graph.num_nodes]
    if is_square and after is not None and not ROUGHLY.agree(np.roll(before, 1, node_axis), after):
        axes[node_axis + 1] = nodes
    return field_with(axes)
