"""Puts a doubt on the spec of a model that may be made for one heterogeneous graph.

A recommender with ``nn.Embedding(num_users, ...)`` knows each user by number, so it would fail the
laws that renumber nodes or change their count. For an untyped graph we renumber such weights with
the nodes, but for a typed one we cannot. A *doubt* makes those failures inconclusive, and tells the
user why.
"""

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.inference.trials import Trials, WorkingSpec

_MAY_BE_FOR_ONE_GRAPH = (
    "The model has weights with a row for each node of a type, and runs on no other numbers of "
    "nodes. It may be made for one graph, but those weights could not be renumbered with the nodes."
)


def doubted_if_it_embeds_nodes(trials: Trials, working: WorkingSpec) -> WorkingSpec:
    """Add the doubt if some weight has a row for each node of a type whose count never varied.

    ``working`` is a spec under which the model ran, with those calls.
    """
    if not working.spec.node_types or "spec" in trials.options:
        return working
    node_types = [call.graphs[0].node[TYPE] for call in working.calls]
    counts = np.array([np.bincount(each) for each in node_types])  # [calls, types]
    constant_counts = {int(column[0]) for column in counts.T if (column == column[0]).all()}
    embedding_lengths = {len(weight) for weight in trials.template.weights if weight.dim() == 2}
    if constant_counts.isdisjoint(embedding_lengths):
        return working
    return working.doubted(_MAY_BE_FOR_ONE_GRAPH)
