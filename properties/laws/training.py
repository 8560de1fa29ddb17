"""The law that a model works in training mode, where other lines run than in eval mode.

A forward and a backward pass must run and stay finite. With dropout off, renumbering the nodes must
still renumber the outputs. A fault that eval mode has too is left to the other laws.

The docstring of ``Law`` explains the options at the end of this file.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.assertions import Assertion, GradientsAreFinite, OutputIsFinite
from gnncheck.properties.engine.failure import Culprit, Failure
from gnncheck.properties.engine.findings import HOLDS, Finding, Observation, error_of
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.sharing import can_batch
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.purity import needs_eval_mode
from gnncheck.properties.laws.symmetry import PERMUTATION
from gnncheck.reference.graphs.graph import Graph

#: A node with more neighbours than this is a hub.
_HUB_DEGREE = 8
_NOT_DUE_TO_TRAINING = Observation(
    Verdict.VACUOUS, "it fails in eval mode too, or on unusual graphs only"
)


def _not_finite(model: Model, graphs: Sequence[Graph]) -> list[str]:
    """The names of what is not finite after a training step. It raises if either pass does.

    A *masked* output holds infinities on purpose, as masked logits do, so only NaN counts there.
    """
    masked = [path for path, scale in model.traits.scales.items() if scale.masked]
    return [
        path
        for path, values in model.training_step(graphs).items()
        if np.isnan(values).any() or (path not in masked and np.isinf(values).any())
    ]


def _is_due_to_training(model: Model, graphs: Sequence[Graph]) -> bool:
    """Whether training mode is to blame for a failure.

    It is not if the features are huge, if eval mode fails too, or if the call has just one row.
    """
    if any(map(model.spec.schema.unusual_scale, graphs)):
        return False
    return _steps_cleanly(model.in_eval_mode(), graphs) and not _needs_two_rows(model, graphs)


def _steps_cleanly(model: Model, graphs: Sequence[Graph]) -> bool:
    try:
        return not _not_finite(model, graphs)
    except (ModelError, OutsideDomain):
        return False


def _needs_two_rows(model: Model, graphs: Sequence[Graph]) -> bool:
    """Whether it failed only for want of a second row, as a batch norm does."""
    if len(graphs) > 1:
        return False
    [graph] = graphs
    has_one_row = graph.num_nodes == 1 or graph.num_edges == 1
    with_another = [graph, model.traits.probe]
    if not can_batch(model, with_another):
        return has_one_row
    # After a readout, any graph that is alone in its call is one row.
    has_readout = any(field.rows == Level.GRAPH for field in model.spec.outputs.values())
    return (has_one_row or has_readout) and _steps_cleanly(model, with_another)


def _finding(model: Model, graphs: Sequence[Graph]) -> Finding:
    """Whether one training step on these graphs runs and stays finite."""
    try:
        bad = _not_finite(model, graphs)
    except ModelError as error:
        if not _is_due_to_training(model, graphs):
            return _NOT_DUE_TO_TRAINING
        return Observation(Verdict.BROKEN, f"in training mode {error}", error=error)
    if not bad:
        return HOLDS
    # A model that samples in training mode may take exp() of a sum over neighbours, which can
    # overflow at a hub. That is excused, since a real fault also shows on graphs with no hub.
    has_hub = any(graph.degrees().max() > _HUB_DEGREE for graph in graphs)
    if has_hub or not _is_due_to_training(model, graphs):
        return _NOT_DUE_TO_TRAINING
    return Observation(Verdict.BROKEN, f"in training mode {bad[0]} is not finite", names=bad)


def _runs(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """The graphs share one training step, so each gets the same finding."""
    return [_finding(model, graphs)] * len(graphs)


def _culprit(failure: Failure) -> Culprit:
    return failure.first_to_disagree() if error_of(failure.finding) else failure.first_not_finite()


def _assertion(failure: Failure) -> Assertion:
    """What the script that reproduces this failure asserts."""
    assert isinstance(failure.finding, Observation)
    if not failure.finding.names:  # The forward or the backward pass raised.
        return GradientsAreFinite()
    path = failure.finding.names[0]
    scale = failure.model.traits.scales.get(path)
    return OutputIsFinite(path, is_masked=scale is not None and scale.masked)


def _needs_training_mode(model: Model) -> str | None:
    """Why the law must be skipped, or None if the model can be trained."""
    return model.traits.cannot_train


def _needs_repeatable_training(model: Model) -> str | None:
    """What must be left out and why, or None if two calls in training mode agree."""
    if not model.traits.trains_repeatably:
        return "permutation in training mode, where two calls differ even without dropout"
    return None


_TRAINING_PERMUTATION = replace(
    PERMUTATION,
    name="training",
    statement="In training mode, renumbering the nodes renumbers the outputs.",
    mode=partial(replace, training=True, dropout=False),
    needs=(_needs_repeatable_training,),
    presumes=(PERMUTATION,),
    draws=Draws.ANY_POOL,
    thorough=False,
    cases=5,
)
TRAINING = Law(
    name="training",
    statement="In training mode it runs, stays finite and keeps permutation.",
    check=_runs,
    cause="a slip under `if self.training`, or dropout that writes into a saved tensor",
    draws=Draws.ANY_POOL,
    mode=partial(replace, training=True),
    needs=(needs_eval_mode, _needs_training_mode),
    also=(_TRAINING_PERMUTATION,),
    precise=False,
    repeatable=False,
    must_run=True,
    cases=10,
    culprit=_culprit,
    reproduction=_assertion,
)
