"""The laws that a task lists. The engine searches for a failure, on the work's own weights."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spatial_kinds import Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.records.marks import Example
from gnncheck.grading.running.host import Callee, Mode
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.callee_model import Ask, CalleeModel
from gnncheck.grading.scoring.feedback import input_example
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Setup, Traits
from gnncheck.properties.engine.search import Search, Status
from gnncheck.properties.laws.geometry.probes import lively
from gnncheck.properties.laws.geometry.representations import read_outputs
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.sandbox.errors import Stopped

#: These are judged against the solution's own training and gradients, in training.py.
TRAINING_LAWS = ("training", "gradients", "trainable")
#: Fewer than a check's, since a whole class waits.
_DECISIVE_CASES = 20
_FIRST_COPY = 1000


@dataclass
class Findings:
    """What the engine found.

    Attributes:
        statements: what each law says.
        unsure: why a law that counts as held could not be decided.
    """

    held: dict[str, bool] = field(default_factory=dict)
    statements: dict[str, str] = field(default_factory=dict)
    unsure: list[str] = field(default_factory=list)
    example: Example | None = None


def engine_laws(key: Key) -> list[Law]:
    """Those of the task's laws that the engine runs."""
    # Some laws import colour refinement, which students' processes must not inherit.
    from gnncheck.properties.laws.registry import find_law

    laws = (find_law(name) for name in key.task.laws if name not in TRAINING_LAWS)
    return [replace(law, thorough=False, cases=min(law.cases, _DECISIVE_CASES)) for law in laws]


def models(key: Key, callee: Callee, mode: Mode = Mode.EVAL) -> Iterator[CalleeModel]:
    """A model for each combination of the task's choices. Its outputs move as the solution's."""
    for model, stored in zip(_plain_models(key, callee, mode), output_fields(key), strict=True):
        outputs = Spec.from_dict(stored).outputs
        yield replace(model, spec=replace(model.spec, outputs=outputs))


def output_fields(key: Key) -> list[dict[str, Any]]:
    """For each model, a stored spec with only the outputs."""

    def find() -> list[dict[str, Any]]:
        solutions = _plain_models(key, _built_solution(key), Mode.EVAL)
        found = (_outputs_of(key.task.cases is not None, each) for each in solutions)
        return [Spec(inputs={}, outputs=outputs).to_dict() for outputs in found]

    return key.fact("outputs", find)


def _outputs_of(is_inferred: bool, solution: CalleeModel) -> dict[str, Field]:
    """How each output moves in space. One that stays may have any width in the work."""
    outputs = dict(solution.spec.outputs)
    # Inference has read those of the teacher's own cases already.
    if solution.spec.fields_of(Spatial) and not is_inferred:
        [seen] = solution([solution.traits.probe])
        for path, reading in read_outputs(lively(solution), {}).items():
            shape = seen[path].values.shape[len(outputs[path].sides) :]
            outputs[path] = replace(outputs[path], kind=reading.kind, shape=shape)
    return {
        path: replace(each, shape=None) if each.kind == Scalar() and not each.is_flat else each
        for path, each in outputs.items()
    }


def _plain_models(key: Key, callee: Callee, mode: Mode) -> Iterator[CalleeModel]:
    """Each copy of one is built afresh."""
    numbers = count(_FIRST_COPY)

    def instance(template: TaskCase, setup: Setup) -> Ask:
        number = template.setup
        if key.is_layer:
            number = next(numbers)
            callee.copy_layer(template.setup, number, setup.perturbation_seed)
        return lambda case: callee.call(number, key.cases.arguments(case), mode)

    distinct = {(case.setup, case.share[0]): case for case in key.cases.drills}
    for template in distinct.values():
        spec = key.spec(template)
        traits = Traits(probe=_probe(spec, key.seed), can_perturb=key.is_layer)
        is_partition = key.task.compare == "partition"
        yield CalleeModel(spec, traits, template, partial(instance, template), is_partition)


def _probe(spec: Spec, seed: int) -> Graph:
    """A graph with no corner cases, since an error there would hide what the work does."""
    graphs = Corpus(spec, seed).ordinary
    if not graphs:
        raise InputError("found no graph in this `domain`")
    return max(graphs, key=lambda graph: (bool(graph.degrees().all()), graph.num_nodes))


def solution_models(key: Key) -> list[CalleeModel]:
    """The solution, as the work's models are."""
    return list(models(key, _built_solution(key)))


def _built_solution(key: Key) -> Callee:
    callee = key.new_callee()
    if key.is_layer:
        for setup in {case.setup for case in key.cases.drills}:
            key.cases.build(callee, setup)
    return callee


class _VerdictFirst(Search):
    """Leaves reducing for later, so that work which runs out of time there keeps its mark."""

    def reduced(self, law: Law, case: Case) -> Case:
        return case


def run_laws(attempt: Attempt) -> Findings:
    """Search for a failure of each law."""
    key, found = attempt.key, Findings()
    failures = []
    for law in engine_laws(key):
        found.held[law.name], found.statements[law.name] = True, law.statement
        # A law with a remedy is the one that is about such faults as dropout left on.
        mode = attempt.mode if law.remedy is None else Mode.EVAL
        for place, model in enumerate(models(key, attempt.callee, mode)):
            outcome = _VerdictFirst(model, Corpus(model.spec, key.seed)).outcome(law)
            if outcome.case is not None:
                found.held[law.name] = False
                failures.append((law, place, mode, outcome.case))
                break
            if outcome.status is not Status.PASSED:
                found.unsure.append(f"The law {law.name} was not decided: {outcome.reason}.")
    if failures:
        with suppress(Stopped):
            found.example = _example(attempt, *failures[0])
    return found


def _example(attempt: Attempt, law: Law, place: int, mode: Mode, case: Case) -> Example | None:
    if law.draws is Draws.HISTORY:  # It is several calls, and an example is one.
        return None
    key = attempt.key
    model = list(models(key, attempt.callee, mode))[place]
    case = Search(model, Corpus(model.spec, key.seed)).reduced(law, case)
    ruling = Judge(model).failure(law, case)
    if ruling is None:
        return None
    if key.solution.definition is not None and Judge(solution_models(key)[place]).failure(
        law, case
    ):
        return None
    example = input_example(key, model.case(case.graphs), {})
    example.expected, example.actual = f"the law {law.name} holds", ruling.reason
    if isinstance(ruling.finding, Comparison):
        change = ruling.finding.change()
        example.actual = f"it does not, with {change}" if change else "it does not"
    if case.setup.perturbation_seed:
        example.actual += " (after noise was added to the weights)"
    return example
