"""Marks an open design, which need not agree with the solution, by the task's laws alone.

An ``Attempt`` holds the student's *work*, its answers so far, and the *key*: the task's cases and
the teacher's solution. ``mark.review`` collects remarks for the teacher to look into.

A constant output keeps almost any law. So a design earns marks only if it depends on every input
that the solution depends on, and computes every output that the solution computes.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from gnncheck.grading.key.key import Key
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.gradients import gradient_fault
from gnncheck.grading.scoring.listed_laws import models_of, search_listed_laws, solution_models
from gnncheck.grading.scoring.models import GraphModel
from gnncheck.grading.scoring.side_by_side import SideBySide
from gnncheck.grading.scoring.summaries import fails_everywhere
from gnncheck.grading.scoring.training import TRAINING_STATEMENTS, TrainingCheck
from gnncheck.properties.engine import findings
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import ROUGHLY, Tolerance
from gnncheck.reference.graphs.graph import Graph

#: Under one set of weights, a narrow ReLU layer may be dead and hide an input's effect. That is
#: unlikely under all of these.
_PERTURBATION_SEEDS = range(6)
#: Maps the path of each output that is computed from the inputs to some inputs that change it.
Dependencies = dict[str, list[str]]


def score_design(attempt: Attempt, mark: Mark) -> None:
    """Fill in the mark. Each law carries an equal share."""
    errors = [answer.error for answer in attempt.answers.values() if answer.error]
    if len(errors) == len(attempt.answers):
        mark.summary = fails_everywhere(attempt)
        return
    if _reject_if_trivial(attempt, errors, mark):
        return

    key = attempt.key
    listed = search_listed_laws(key, attempt.work)
    mark.laws = {law.name: held for law, held in listed.held.items()}
    mark.example = listed.example
    mark.review += listed.undecided

    training_fault = None
    if key.is_layer:
        both = SideBySide(attempt)
        training_fault = TrainingCheck(both).fault() or gradient_fault(both)
    training_laws = [name for name in key.task.laws if name in TRAINING_STATEMENTS]
    mark.laws |= dict.fromkeys(training_laws, training_fault is None)
    if training_fault and training_laws:
        mark.mistakes.append(training_fault)

    kept = sum(mark.laws.values())
    mark.award(mark.max_score * (kept / len(mark.laws)))
    statements = TRAINING_STATEMENTS | {law.name: law.statement for law in listed.held}
    mark.statements = {name: statements[name] for name in mark.broken_laws}
    mark.summary = f"It keeps {kept} of the task's {len(mark.laws)} laws."

    if errors:
        fault = f"it fails on {len(errors)} of {len(attempt.answers)} cases, as with {errors[0]}"
    elif not attempt.is_deterministic:
        fault = "its answers in eval mode are random"
    else:
        fault = training_fault or ""
    if fault and not mark.broken_laws:
        mark.review.append(doubts.full_marks_but(fault))


def _reject_if_trivial(attempt: Attempt, errors: list[str], mark: Mark) -> bool:
    """If the work earns no marks, write the reason into ``mark`` and return True.

    That is so if, unlike the solution, it ignores an input or fails to compute an output.
    """
    wanted = solution_dependencies(attempt.key)
    found = _dependencies(models_of(attempt.key, attempt.work, attempt.work.eval_mode))
    if ignored := sorted(_inputs_in(wanted) - _inputs_in(found)):
        mark.summary = f"No marks: no result of the right shape depends on {' or '.join(ignored)}."
        if errors:  # Its errors may be why nothing was seen.
            mark.review.append(f"It fails on some cases, as with {errors[0]}. {doubts.LOOK}")
        return True
    if idle := [path for path in wanted if path not in found]:
        mark.summary = (
            f"No marks: its {idle[0]} is constant, or is an input handed back unchanged, "
            "which keeps any law."
        )
        mark.review.append(f"Its other results are computed. {doubts.LOOK}")
        return True
    return False


def solution_dependencies(key: Key) -> Dependencies:
    """Which inputs change each of the solution's outputs."""
    # The key finds a fact once, and then keeps it under this name.
    return key.cached_fact("what matters", lambda: _dependencies(solution_models(key)))


def _inputs_in(dependencies: Dependencies) -> set[str]:
    return {name for names in dependencies.values() for name in names}


def _dependencies(models: Iterable[GraphModel]) -> Dependencies:
    found: dict[str, set[str]] = defaultdict(set)
    for model in models:
        for path, name in _effects(model):
            found[path].add(name)
    return {path: sorted(found[path]) for path in sorted(found)}


def _effects(model: GraphModel) -> set[tuple[str, str]]:
    """Pairs of an output's path and the name of an input that changes that output.

    The search stops once every output and every input is in some pair, so not all pairs are found.
    """
    changed_probes = _probe_with_each_input_changed(model)
    effects: set[tuple[str, str]] = set()
    for seed in _PERTURBATION_SEEDS:
        copy = model.copy(Setup(perturbation_seed=seed, precise=False))
        before = _computed_outputs(copy, model.traits.probe)
        for name, changed in changed_probes.items():
            after = _computed_outputs(copy, changed)
            for path, part in before.items():
                if path not in after or not ROUGHLY.agree(part.values, after[path].values):
                    effects.add((path, name))

        has_each_output = {path for path, _ in effects} == model.spec.outputs.keys()
        has_each_input = {name for _, name in effects} == changed_probes.keys()
        if has_each_output and has_each_input:
            break
    return effects


def _probe_with_each_input_changed(model: GraphModel) -> dict[str, Graph]:
    """For each input's name, a copy of the probe in which that input is changed."""
    probe, schema = model.traits.probe, model.spec.schema
    rng = np.random.default_rng(0)
    changed = {feature.name: schema.repair(feature.draw(probe, rng)) for feature in schema.features}
    if not model.spec.has_edges:
        return changed
    # Half of the edges go if the domain allows that, and else a single one.
    every_other = list(range(0, probe.num_edges, 2))
    single_edges = [[edge] for edge in range(probe.num_edges)]
    for dropped in [every_other, *single_edges]:
        thinned = schema.repair(probe.without_edges(np.array(dropped, int)))
        if schema.admits(thinned):
            changed["the edges"] = thinned
            break
    return changed


def _computed_outputs(model: GraphModel, graph: Graph) -> Output:
    """The outputs on a graph, except those that equal one of the inputs up to rounding."""
    [output] = findings.attempt(partial(model, [graph]))
    if not findings.is_sound(output):
        return {}
    inputs = [feature.of(graph) for feature in model.spec.schema.features]
    rounding = Tolerance.of_floats(model.epsilon)
    return {
        path: part
        for path, part in output.items()
        if not any(rounding.agree(values, part.values) for values in inputs)
    }
