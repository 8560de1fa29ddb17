"""Decides whether several graphs may share one call of a model.

Graphs that share a call are each other's *mates*. A law *batches* graphs to see whether mates
matter. Anything else *pools* them only to save calls, which is sound only if mates do not matter.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import Output
from gnncheck.reference.graphs.graph import Graph

#: An output with such rows belongs to the whole call, or is not known to belong to one graph.
_ROWS_OF_NO_ONE_GRAPH = (Level.BATCH, Level.UNKNOWN)


def cannot_batch(model: Model) -> str | None:
    """The reason why this model cannot be tested on batches, or None. For a law's ``needs``."""
    if model.spec.batching is Batching.NONE:
        return "it takes one graph at a time"
    if not model.traits.sees_batches:
        return "call= runs the graphs one at a time"
    if all(field.rows in _ROWS_OF_NO_ONE_GRAPH for field in model.spec.outputs.values()):
        return "no output belongs to one graph"
    return None


def can_batch(model: Model, graphs: Sequence[Graph]) -> bool:
    """Whether the model can be tested on these graphs as one batch."""
    return cannot_batch(model) is None and fits_one_call(model.spec, graphs)


def can_pool(model: Model) -> bool:
    """Whether a call on many graphs gives each an output of its own. Mates may still matter.

    An output with unknown rows is allowed. It can still be compared between two equal pools.
    """
    return cannot_batch(model) is None and not _has_output_for_whole_call(model.spec)


def every_output_has_its_graph(spec: Spec) -> bool:
    """Whether each output belongs to one graph, so that mates should change none of them.

    This is stricter than ``can_pool``: an output with unknown rows may well change with the mates.
    """
    return not any(field.rows in _ROWS_OF_NO_ONE_GRAPH for field in spec.outputs.values())


def fits_one_call(spec: Spec, graphs: Sequence[Graph]) -> bool:
    """Whether the model's arguments can hold all of these graphs at once."""
    if len(graphs) < 2 or spec.batching is Batching.ANY_SIZES:
        return True
    if spec.batching is Batching.EQUAL_SIZES:
        return len({graph.num_nodes for graph in graphs}) == 1
    if spec.batching is not Batching.JOINED:
        return False

    # The model is handed the union as one graph, so that must be a valid input itself.
    union = Graph.join(graphs)
    for field in spec.points:
        positions = union.node[field.name]  # [nodes, dimensions]
        if len(np.unique(positions, axis=0)) < len(positions):
            return False  # Two nodes would be in the same place.
    return spec.domain.admits(union)


def is_same_together(
    model: Model,
    graphs: Sequence[Graph],
    agree_with_alone: Callable[[Sequence[Output]], bool],
    seed: int = 0,
) -> bool:
    """Make one call on all the graphs, and say whether pooling them did no harm.

    ``agree_with_alone`` says whether the outputs are those that the graphs get in a call each.
    """
    if not graphs or _has_output_for_whole_call(model.spec):
        return False
    if not fits_one_call(model.spec, graphs):
        return False
    try:
        return agree_with_alone(model(graphs, seed=seed))
    except (ModelError, OutsideDomain):
        return False


def _has_output_for_whole_call(spec: Spec) -> bool:
    return any(field.rows == Level.BATCH for field in spec.outputs.values())
