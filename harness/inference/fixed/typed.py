"""Keeps a model of one typed graph from being blamed, where it could not be read as one."""

import numpy as np

from gnncheck.generators.node_types import TYPE
from gnncheck.inference.trials import Trials, WorkingSpec

_MAY_BE_FOR_ONE_GRAPH = (
    "The model has weights with a row for each node of a type, and runs on no other numbers of "
    "nodes. It may be made for one graph, but those weights could not be renumbered with the nodes."
)


def doubted_if_it_has_tables(trials: Trials, working: WorkingSpec) -> WorkingSpec:
    """With a doubt, so that no law fails, if it seems to have an embedding for each node."""
    if not working.spec.node_types or "spec" in trials.options:
        return working
    counts = np.array([np.bincount(probe.graphs[0].node[TYPE]) for probe in working.calls])
    never_varied = {int(column[0]) for column in counts.T if (column == column[0]).all()}
    table_rows = {len(weight) for weight in trials.template.weights if weight.dim() == 2}
    if never_varied.isdisjoint(table_rows):
        return working
    return working.doubted(_MAY_BE_FOR_ONE_GRAPH)
