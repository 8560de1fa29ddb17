"""Searches for a failure of each law that a task lists, on the work's own weights.

The *work* is the student's function or layer class, and the *key* holds the task with its solution.
A task's *choices* are arguments that are tried with several values. The work is wrapped as one
model for each combination of them and each *variant*, which is one way to call its constructor.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spatial_kinds import Spatial
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.work import Ask, Work
from gnncheck.grading.records.marks import FailingInput
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring.models import GraphModel
from gnncheck.grading.scoring.printing import shown_input
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Setup, Traits
from gnncheck.properties.engine.search import Search, Status
from gnncheck.properties.laws.geometry.probes import responsive
from gnncheck.properties.laws.geometry.representations import read_outputs
from gnncheck.properties.laws.robustness import GRADIENTS, TRAINABLE
from gnncheck.properties.laws.training import TRAINING
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.sandbox.errors import Stopped

#: These are judged beside the solution's own training and gradients, in training.py.
_NOT_SEARCHED = (TRAINING.name, GRADIENTS.name, TRAINABLE.name)
#: The laws that no task can list, with what each needs that marking does not have.
_NEEDS = {
    "same": "a second model",
    "equivalent": "a second model",
    "locality": "a number of hops",
    "subgraph": "a number of hops",
    "reload": "the module itself, and marking sees only its answers",
    "reset": "the module itself, and marking sees only its answers",
    "uses_weights": "the module itself, and marking sees only its answers",
    "backward": "the module itself, and marking sees only its answers",
}
#: How many decisive cases a law needs. That is fewer than in a check, to keep marking quick.
_DECISIVE_CASES = 20


@dataclass
class ListedLaws:
    """What the engine's search found.

    Attributes:
        held: for each law, whether no failure was found.
        undecided: why a law that counts as held could not be decided.
        example: an input on which the first broken law fails.
    """

    held: dict[Law, bool] = field(default_factory=dict)
    undecided: list[str] = field(default_factory=list)
    example: FailingInput | None = None


class _SearchWithoutShrinking(Search):
    """Leaves shrinking for later, so that work that runs out of time there keeps its mark."""

    def shrunk(self, law: Law, case: Case) -> Case:
        return case


def search_listed_laws(key: Key, work: Work) -> ListedLaws:
    """Search for a failure of each law, under each of the task's choices."""
    found = ListedLaws()
    failures = []
    for law in _laws_to_search(key):
        found.held[law] = True
        # Work that leaves dropout on in eval mode is tried with dropout off, or the noise would
        # break every law. A law with a `remedy`, such as `deterministic`, is there to find a fault
        # like dropout that is left on. So that law gets the work as it is.
        eval_mode = work.eval_mode if law.remedy is None else Mode.EVAL
        for place, model in enumerate(models_of(key, work, eval_mode)):
            result = _SearchWithoutShrinking(model, Corpus(model.spec, key.seed)).run(law)
            if result.case is not None:
                found.held[law] = False
                failures.append((law, model, place, result.case))
                break
            if result.status is not Status.PASSED:
                found.undecided.append(f"The law {law.name} was not decided: {result.reason}.")
    if failures:
        with suppress(Stopped):
            found.example = _smallest_failure(key, *failures[0])
    return found


def _laws_to_search(key: Key) -> list[Law]:
    # Some laws import colour refinement, which students' processes must not inherit.
    from gnncheck.properties.laws.registry import find_law

    names = dict.fromkeys(key.task.laws)
    for name in names:
        if name in _NEEDS:
            raise InputError(f"a task cannot list the law {name}: it needs {_NEEDS[name]}")
        if name in _NOT_SEARCHED and not key.is_layer:  # It would hold without being tried.
            raise InputError(f"the law {name} is for a layer, and {key.task.defines} is a function")
    laws = [find_law(name) for name in names if name not in _NOT_SEARCHED]
    return [replace(law, thorough=False, cases=min(law.cases, _DECISIVE_CASES)) for law in laws]


def _smallest_failure(
    key: Key, law: Law, model: GraphModel, place: int, case: Case
) -> FailingInput | None:
    """A shrunk example of the law's failure, or None if there is none to show.

    There is none if the failure takes several calls, if the shrunk case does not fail again, or if
    the solution fails on it too.

    ``place`` is the index of ``model`` among the models for the task's choices.
    """
    if law.draws is Draws.HISTORY:  # It is several calls, and an example is one.
        return None
    case = Search(model, Corpus(model.spec, key.seed)).shrunk(law, case)
    judged = Judge(model).failure(law, case)
    if judged is None:
        return None
    if not key.solution.is_recorded:  # A recorded one has only answers, and no code to run.
        solution = solution_models(key)[place]
        if Judge(solution).failure(law, case) is not None:
            return None

    actual = judged.reason
    if isinstance(judged.finding, Comparison):
        change = judged.finding.change()
        actual = f"it does not, with {change}" if change else "it does not"
    if case.setup.perturbation_seed:
        actual += " (after noise was added to the weights)"
    example = shown_input(key, model.case(case.graphs), {})
    return replace(example, expected=f"the law {law.name} holds", actual=actual)


def models_of(key: Key, work: Work, eval_mode: Mode) -> list[GraphModel]:
    """The work as a model for each combination of choices, with the solution's output fields."""
    models = []
    for model, stored in zip(_models(key, work, eval_mode), output_fields(key), strict=True):
        outputs = Spec.from_dict(stored).outputs
        models.append(replace(model, spec=replace(model.spec, outputs=outputs)))
    return models


def solution_models(key: Key) -> list[GraphModel]:
    return models_of(key, solution_as_work(key), Mode.EVAL)


def solution_as_work(key: Key) -> Work:
    """The solution, with its layers built and their weights as they come."""
    work = Work(key.new_executor(), key.cases, key.is_layer)
    work.build()
    return work


def output_fields(key: Key) -> list[dict[str, Any]]:
    """For each model, a spec with only the solution's outputs, as a dict that the key caches."""

    def find() -> list[dict[str, Any]]:
        solutions = _models(key, solution_as_work(key), Mode.EVAL)
        return [Spec(inputs={}, outputs=_outputs_of(key, each)).to_dict() for each in solutions]

    return key.cached_fact("outputs", find)


def _outputs_of(key: Key, solution: GraphModel) -> dict[str, Field]:
    """The output fields, with how each moves in space. An invariant one may have any width."""
    outputs = dict(solution.spec.outputs)
    # If the teacher wrote the cases, inference has already found how the outputs move.
    if solution.spec.fields_of(Spatial) and not key.task.has_written_cases:
        [seen] = solution([solution.traits.probe])
        # Fresh weights may leave an output at zero, so its kind is found with noise on them.
        for path, best_fit in read_outputs(responsive(solution), known={}).items():
            num_row_axes = len(outputs[path].sides)
            row_shape = seen[path].values.shape[num_row_axes:]
            outputs[path] = replace(outputs[path], kind=best_fit.kind, shape=row_shape)
    for path, output in outputs.items():
        # A flat output, such as [3 * n] for [n, 3], needs its shape to be split into rows again.
        if output.kind == Scalar() and not output.is_flat:
            outputs[path] = replace(output, shape=None)
    return outputs


def _models(key: Key, work: Work, eval_mode: Mode) -> list[GraphModel]:
    """As ``models_of``, but with the output fields that the task's spec starts with."""

    def new_layer(variant: int, setup: Setup) -> Ask:
        return work.new_layer(variant, setup.perturbation_seed)

    base_cases = {
        (case.variant, case.choices_text): case for case in key.cases.probe_per_combination
    }
    models = []
    for base_case in base_cases.values():
        spec = key.spec_for(base_case)
        model = GraphModel(
            spec=spec,
            traits=Traits(probe=_probe(spec, key.seed), can_perturb=key.is_layer),
            layer=partial(new_layer, base_case.variant),
            eval_mode=eval_mode,
            base_case=base_case,
            returns_colouring=key.task.returns_colouring,
            solution=key.expected,
        )
        models.append(model)
    return models


def _probe(spec: Spec, seed: int) -> Graph:
    """A graph with no corner cases, since an error there would hide what the work does."""
    graphs = Corpus(spec, seed).ordinary
    if not graphs:
        raise InputError("found no graph in this `domain`")
    without_isolated_nodes = [graph for graph in graphs if graph.degrees().all()]
    return max(without_isolated_nodes or graphs, key=lambda graph: graph.num_nodes)
