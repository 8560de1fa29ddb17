"""Marks an open design, which need not agree with the solution, by the task's laws alone."""

from functools import partial

import numpy as np

from gnncheck.grading import doubts
from gnncheck.grading.attempt import Attempt
from gnncheck.grading.callee_model import CalleeModel
from gnncheck.grading.diagnosis import summary
from gnncheck.grading.key import Key
from gnncheck.grading.laws import STATEMENTS
from gnncheck.grading.marks import Mark
from gnncheck.grading.task_laws import TRAINING_LAWS, models, run_laws, solution_models
from gnncheck.grading.training import gradient_fault, training_fault
from gnncheck.properties.engine.findings import attempt as try_call
from gnncheck.properties.engine.findings import is_sound
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Graph

#: A narrow ReLU can hide an input under one set of weights, and hardly under all of these.
_PERTURBATIONS = range(6)


def score_design(attempt: Attempt, result: Mark) -> None:
    """The mark by the task's laws alone."""
    errors = [answer.error for answer in attempt.answers.values() if answer.error]
    if len(errors) == len(attempt.answers):
        result.summary = summary(attempt, informative=False, lawful=False)
        return
    if ignored := ignored_inputs(attempt):
        names = " or ".join(ignored)
        result.summary = f"No marks: no result of the right shape depends on {names}."
        if errors:  # Its errors may be why nothing was seen.
            result.review.append(f"It fails on some cases, as with {errors[0]}. {doubts.LOOK}")
        return
    found = run_laws(attempt)
    result.laws, result.example = found.held, found.example
    result.review += found.unsure
    fault = None
    if attempt.key.is_layer:
        fault = training_fault(attempt) or gradient_fault(attempt)
    result.laws |= {law: not fault for law in attempt.key.task.laws if law in TRAINING_LAWS}
    if fault and result.laws.keys() & set(TRAINING_LAWS):
        result.mistakes.append(fault)
    kept = sum(result.laws.values())
    result.award(result.max_score * kept / len(result.laws))
    result.statements = {law: (STATEMENTS | found.statements)[law] for law in result.broken_laws}
    result.summary = f"It keeps {kept} of the task's {len(result.laws)} laws."
    if errors:
        fault = f"it fails on {len(errors)} of {len(attempt.answers)} cases, as with {errors[0]}"
    elif not attempt.repeats:
        fault = "its answers in eval mode are random"
    if fault and not result.broken_laws:
        result.review.append(f"It has full marks, but {fault}. {doubts.LOOK}")


def ignored_inputs(attempt: Attempt) -> list[str]:
    """The inputs that change the solution's result, and never the work's."""
    noticed = {
        name
        for model in models(attempt.key, attempt.callee, attempt.mode)
        for name in _noticed(model)
    }
    return [name for name in inputs_that_matter(attempt.key) if name not in noticed]


def inputs_that_matter(key: Key) -> list[str]:
    """The inputs that change the solution's result."""

    def find() -> list[str]:
        return sorted({name for model in solution_models(key) for name in _noticed(model)})

    return key.fact("inputs that matter", find)


def _noticed(model: CalleeModel) -> set[str]:
    graph, schema, rng = model.traits.probe, model.spec.schema, np.random.default_rng(0)
    others = {each.name: schema.mend(each.draw(graph, rng)) for each in schema.features}
    if model.spec.has_edges:
        edges = np.arange(graph.num_edges)
        fewer = (schema.mend(graph.without_edges(some)) for some in [edges[::2], *edges[:, None]])
        if (other := next(filter(schema.admits, fewer), None)) is not None:
            others["the edges"] = other
    noticed: set[str] = set()
    for seed in _PERTURBATIONS:
        copy = model.copy(Setup(perturbation_seed=seed, precise=False))
        before = _computed(copy, graph)
        for name in others.keys() - noticed:
            after = _computed(copy, others[name])
            if not all(
                p in after and ROUGHLY.agree(before[p].values, after[p].values) for p in before
            ):
                noticed.add(name)
        if noticed == others.keys():
            break
    return noticed


def _computed(model: CalleeModel, graph: Graph) -> Output:
    """The outputs, without those that only hand an input back."""
    [output] = try_call(partial(model, [graph]))
    if not is_sound(output):
        return {}
    given = [feature.of(graph) for feature in model.spec.schema.features]
    return {
        path: part
        for path, part in output.items()
        if not any(ROUGHLY.agree(values, part.values) for values in given)
    }
