"""Makes a *practice file*, with which students check their work without having the solution.

A task's *key* holds its cases, its solution and its known mistakes. The file records the answer to
every call that marking can make of the key, and none of the solution's code. Each answer is stored
under a label, which is a digest of the call.

A *case* is one call, and its ``variant`` says which constructor arguments built the layer. The
cases in ``cases.all`` earn marks. A *probe* is a further, ordinary case that helps to find a fault.
There is a probe for each variant, and one for each combination of the argument values that the
task lists. A ``Mode`` says how a case is run, such as in training mode.
"""

import ast
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gnncheck.grading.assignment.tasks import FORMAT, Assignment, Task
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import AnswerSheet, Key, with_nudged_features
from gnncheck.grading.key.loading import errors_attributed_to, load_key
from gnncheck.grading.key.recorded import StoredSolution, call_label, recorded_solution
from gnncheck.grading.key.stored_arguments import from_stored, to_stored
from gnncheck.grading.lab import parsed
from gnncheck.grading.running.arguments import Pickled, unpack
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.plain import Unusable
from gnncheck.grading.scoring.facts import all_facts
from gnncheck.grading.scoring.side_by_side import shows_randomness
from gnncheck.reference.errors import InputError

#: The fields of a task that hold paths on the teacher's machine, and so are not stored.
_TEACHERS_PLACES = ("teachers_file", "lab_folder", "code_folder", "code_files")


def on_other_cases(assignment: Assignment) -> Assignment:
    """The assignment with another seed, so that practice cases differ from the marked ones."""
    return replace(assignment, seed=abs(assignment.seed) + 1)


def record_assignment(assignment: Assignment) -> dict[str, Any]:
    """The contents of a practice file: the tasks, with answers in place of the teacher's code."""
    tasks = []
    recordings = {}
    for task in assignment.tasks:
        stored = asdict(task)
        for place in _TEACHERS_PLACES:
            del stored[place]
        uses_teachers_code = not task.is_built_in or task.names_helper_code
        if uses_teachers_code:
            # These are the solution's path, and the arguments that only the solution gets.
            del stored["source"], stored["fixed"]
            key = load_key(task, assignment.seed)
            with errors_attributed_to(task):
                recordings[task.name] = _record_task(key)
        tasks.append(stored)
    header = {"format": FORMAT, "title": assignment.title, "seed": assignment.seed}
    return {**header, "tasks": tasks, "recordings": recordings}


def _record_task(key: Key) -> Any:
    """Every answer that deciding a mark and naming a mistake may ask for, as JSON."""
    recording = _record_solution(key)
    # The task may accept further solutions. Each is recorded in the same way.
    recording.others = [_record_solution(other) for other in key.keys_of_other_solutions()]
    if key.task.has_own_compare:
        recording.compare = _code_of_compare(key.task)
    if key.solution.calls is None:  # The cases are generated, and not written by the teacher.
        return msgspec.to_builtins(recording)

    recording.calls = []
    for call in key.solution.calls:
        recording.calls.append({name: _stored_argument(name, call[name]) for name in call})
    stored = msgspec.to_builtins(recording)
    _require_same_calls(key, json.loads(json.dumps(stored)))
    return stored


def _record_solution(key: Key) -> StoredSolution:
    """One solution's parameter shapes and answers, with the answers of the known mistakes."""
    shapes = []  # For each variant, the shape of each parameter by its name.
    for weights in key.weights:
        shapes.append({name: weight.shape for name, weight in weights.items()})
    # Each mistake is stored as [message, answers, points]. `_record_answers` fills in the answers.
    recording = StoredSolution(
        key.signature,
        shapes,
        answers={},
        mistakes=[[mistake.why, {}, mistake.points] for mistake, _ in key.mistakes],
        facts=all_facts(key),  # What was learnt by running the solution, such as its biases.
        # The parameters' order matters, and a tool that formats JSON may sort the keys of `shapes`.
        order=[list(shape_by_name) for shape_by_name in shapes],
    )
    _record_answers(key, recording)
    if key.has_biases:
        # A student's layer may have no biases. It is then compared with the solution with its
        # biases at zero, so those answers are needed too.
        _record_answers(key.without_biases(), recording)
    return recording


def _record_answers(key: Key, recording: StoredSolution) -> None:
    """Add the answers of the solution and of its known mistakes to ``recording``."""
    asked_of_mistakes = {*key.cases.all, *key.cases.probes}
    for case, mode in _calls_to_record(key):
        biases_are_zero = bool(key.zeroed_biases)
        label = call_label(case.variant, biases_are_zero, key.cases.arguments(case), mode)
        recording.answers[label] = key.expected(case, mode).to_json()
        # Each of `key.mistakes` is a pair of a mistake and a function that gives its answers.
        if mode is Mode.EVAL and case in asked_of_mistakes:
            for stored, (_, answer_to) in zip(recording.mistakes, key.mistakes, strict=True):
                _, answers, _ = stored
                answers[label] = answer_to(case).to_json()


def _calls_to_record(key: Key) -> Iterator[tuple[TaskCase, Mode]]:
    """Each case and mode in which marking may call the solution."""
    cases = key.cases
    in_eval_mode = [*cases.all, *cases.probes, *cases.probe_per_combination]
    # These pairs show whether the work reads each input that the solution reads.
    for pair in cases.pairs_differing_in_one_input:
        in_eval_mode += pair
    if key.signature.takes("x"):  # The task has node features.
        # Marking changes the features in their last digits, to see how far rounding can move the
        # solution's answer.
        in_eval_mode += map(with_nudged_features, cases.all)
    for case in in_eval_mode:
        yield case, Mode.EVAL

    for case in cases.probe_per_combination:
        yield case, Mode.GRADIENTS
        yield case, Mode.WATCH_LIBRARIES  # Whether the solution uses a ready-made layer itself.
    if not key.is_layer:
        return
    for case in cases.probe_per_combination:
        yield case, Mode.TRAINING
        yield case, Mode.TRAINING_WITHOUT_DROPOUT
        # Many calls are needed only to compare the distribution of a layer that has dropout.
        if shows_randomness(key.expected(case, Mode.TRAINING)):
            yield case, Mode.TRAINING_MANY_DRAWS


def _stored_argument(name: str, argument: Pickled) -> Any:
    """An argument as JSON. Raises InputError if it would come back as another type."""
    value = unpack(argument)
    if isinstance(value, np.generic):
        return value.item()
    type_name = type(value).__name__
    try:
        stored = to_stored(value)
        if type(from_stored(stored)).__name__ == type_name:
            return stored
    except Unusable:
        pass
    raise InputError(f"a practice file cannot hold the argument {name}, a {type_name}")


def _require_same_calls(key: Key, stored: Any) -> None:
    """Raise InputError unless the solution gives the same answers on the stored arguments.

    Storing an argument as JSON may lose part of it, and right work would then be marked wrong.
    """
    replayed = Key(key.task, key.seed, recorded_solution(stored, key.task))
    solution = AnswerSheet(key.new_executor(), replayed.cases, replayed.weights)
    for case in replayed.cases.all:
        answer = solution(case)
        if not replayed.accepts(case, answer):
            raise InputError(
                f"a practice file cannot hold all that the arguments of {case.group} carry: "
                f"on what it holds, the solution gives {answer.error or 'another answer'}"
            )


def _code_of_compare(task: Task) -> str:
    """The source of the teacher's `compare` function, and of the statements that it needs."""
    statements = parsed(Path(task.teachers_file)).statements
    needed = statements.take_needed_by(task.compare)
    solution_names = [task.solved_by, *task.also]  # The main solution, and any further ones.
    if any(statements.statement_defining(name) in needed for name in solution_names):
        raise InputError(f"a practice file holds {task.compare}, so it must not use the solution")
    return "\n".join(map(ast.unparse, needed))
