"""Marks an open design, which need not agree with the solution, by the task's laws alone."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from gnncheck.grading.key.key import Key
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.callee_model import CalleeModel
from gnncheck.grading.scoring.diagnosis import summary
from gnncheck.grading.scoring.laws import STATEMENTS
from gnncheck.grading.scoring.task_laws import TRAINING_LAWS, models, run_laws, solution_models
from gnncheck.grading.scoring.training import gradient_fault, training_fault
from gnncheck.properties.engine.findings import attempt as try_call
from gnncheck.properties.engine.findings import is_sound
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.tolerance import ROUGHLY, Tolerance
from gnncheck.reference.graphs.graph import Graph

#: A narrow ReLU can hide an input under one set of weights, and hardly under all of these.
_PERTURBATIONS = range(6)
#: For each output that is computed from the inputs, some that change it.
Uses = dict[str, list[str]]


def score_design(attempt: Attempt, result: Mark) -> None:
    """The mark by the task's laws alone."""
    errors = [answer.error for answer in attempt.answers.values() if answer.error]
    if len(errors) == len(attempt.answers):
        result.summary = summary(attempt, informative=False, lawful=False)
        return
    wanted = what_matters(attempt.key)
    used = _uses(models(attempt.key, attempt.callee, attempt.mode))
    if ignored := sorted(_inputs(wanted) - _inputs(used)):
        names = " or ".join(ignored)
        result.summary = f"No marks: no result of the right shape depends on {names}."
        if errors:  # Its errors may be why nothing was seen.
            result.review.append(f"It fails on some cases, as with {errors[0]}. {doubts.LOOK}")
        return
    if idle := [path for path in wanted if path not in used]:
        result.summary = (
            f"No marks: its {idle[0]} is constant, or is an input handed back unchanged, "
            "which keeps any law."
        )
        result.review.append(f"Its other results are computed. {doubts.LOOK}")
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
    result.award(result.max_score * (kept / len(result.laws)))
    result.statements = {law: (STATEMENTS | found.statements)[law] for law in result.broken_laws}
    result.summary = f"It keeps {kept} of the task's {len(result.laws)} laws."
    if errors:
        fault = f"it fails on {len(errors)} of {len(attempt.answers)} cases, as with {errors[0]}"
    elif not attempt.repeats:
        fault = "its answers in eval mode are random"
    if fault and not result.broken_laws:
        result.review.append(f"It has full marks, but {fault}. {doubts.LOOK}")


def what_matters(key: Key) -> Uses:
    """Which inputs change each of the solution's outputs."""
    return key.fact("what matters", lambda: _uses(solution_models(key)))


def _inputs(uses: Uses) -> set[str]:
    return {name for names in uses.values() for name in names}


def _uses(each_choice: Iterable[CalleeModel]) -> Uses:
    found: dict[str, set[str]] = defaultdict(set)
    for model in each_choice:
        for path, name in _noticed(model):
            found[path].add(name)
    return {path: sorted(found[path]) for path in sorted(found)}


def _noticed(model: CalleeModel) -> set[tuple[str, str]]:
    """Pairs of an output and an input that changes it: some for each, if there are any."""
    graph, schema, rng = model.traits.probe, model.spec.schema, np.random.default_rng(0)
    others = {each.name: schema.repair(each.draw(graph, rng)) for each in schema.features}
    if model.spec.has_edges:
        edges = np.arange(graph.num_edges)
        fewer = (schema.repair(graph.without_edges(some)) for some in [edges[::2], *edges[:, None]])
        if (other := next(filter(schema.admits, fewer), None)) is not None:
            others["the edges"] = other
    noticed: set[tuple[str, str]] = set()
    for seed in _PERTURBATIONS:
        copy = model.copy(Setup(perturbation_seed=seed, precise=False))
        before = _computed(copy, graph)
        for name, other in others.items():
            after = _computed(copy, other)
            for path, part in before.items():
                if path not in after or not ROUGHLY.agree(part.values, after[path].values):
                    noticed.add((path, name))
        paths, names = {path for path, _ in noticed}, {name for _, name in noticed}
        if paths == model.spec.outputs.keys() and names == others.keys():
            break
    return noticed


def _computed(model: CalleeModel, graph: Graph) -> Output:
    """The outputs, without those that only hand an input back. A small step is no such thing."""
    [output] = try_call(partial(model, [graph]))
    if not is_sound(output):
        return {}
    given = [feature.of(graph) for feature in model.spec.schema.features]
    rounding = Tolerance.of_floats(model.epsilon)
    return {
        path: part
        for path, part in output.items()
        if not any(rounding.agree(values, part.values) for values in given)
    }
