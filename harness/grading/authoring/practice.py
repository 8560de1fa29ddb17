"""A key made of recorded answers, with which students check their work without the solution."""

import ast
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gnncheck.grading.assignment import Task, unreadable_practice
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import AnswerSheet, Key, Mistake, Solution, nudged
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.matching.matching import is_bias
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.arguments import Pickled, live
from gnncheck.grading.running.host import Callee, Mode, Rules
from gnncheck.grading.running.plain import Unusable, from_plain, to_plain
from gnncheck.grading.scoring.designs import what_matters
from gnncheck.grading.scoring.laws import solution_keeps, symmetries
from gnncheck.grading.scoring.task_laws import output_fields
from gnncheck.grading.scoring.training import is_random
from gnncheck.loading.notebooks import Program
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

_UNRECORDED = "no answer was recorded: the file was edited, or another gnncheck or NumPy made it"


class _Recording(msgspec.Struct):
    """One solution's part of a practice file. Answers are stored under the labels of their calls.

    Attributes:
        shapes: for each setup, those of the solution's parameters.
        order: the parameters' names, since a tool that formats JSON may sort the keys.
        mistakes: each one's message, its answers and, if it is set, its mark.
        facts: see ``Key.fact``.
        compare: the code of the teacher's function of that name.
    """

    signature: Signature
    shapes: list[dict[str, Shape]]
    answers: dict[str, Any]
    mistakes: list[list[Any]]
    calls: list[dict[str, Any]] | None = None
    facts: dict[str, Any] = {}
    compare: str | None = None
    others: list["_Recording"] = []
    order: list[list[str]] = []

    def __post_init__(self) -> None:
        self.shapes[: len(self.order)] = map(_ordered, self.shapes, self.order)
        stored, built = self.signature, self.signature.constructor
        self.signature = replace(
            stored,
            constructor=built and _ordered(built, stored.constructor_parameters),
            call=_ordered(stored.call, stored.call_parameters),
        )


def _ordered(table: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The table with these names first. A file of release 0.1.0 lists none."""
    return {name: table[name] for name in names if name in table} | table


def record(key: Key, solution_file: Program) -> Any:
    """Every answer that deciding a mark and naming a mistake may ask for, as JSON."""
    recording = _answers_of(key)
    recording.others = [_answers_of(other) for other in key.others()]
    if key.solution.calls is not None:
        recording.calls = [
            {name: _stored(name, value) for name, value in call.items()}
            for call in key.solution.calls
        ]
    if key.task.has_own_compare:
        recording.compare = _code_of_compare(key.task, solution_file)
    stored = msgspec.to_builtins(recording)
    if key.solution.calls is not None:
        _require_same_calls(key, _solution_in(json.loads(json.dumps(stored)), key.task))
    return stored


def _require_same_calls(key: Key, recorded: Solution) -> None:
    """Stored, an argument may lose something, and right work would then be marked wrong."""
    replayed = Key(key.task, key.seed, recorded)
    solution = AnswerSheet(key.new_callee(), replayed.cases, replayed.assigned)
    for case in replayed.cases.all:
        if not replayed.accepts(case, answer := solution(case)):
            effect = answer.error or "another answer"
            raise InputError(
                f"a practice file cannot hold all that the arguments of {case.group} carry: "
                f"on what it holds, the solution gives {effect}"
            )


def _answers_of(key: Key) -> _Recording:
    shapes = [{name: w.shape for name, w in weights.items()} for weights in key.weights]
    mistakes: list[list[Any]] = [[each.why, {}, each.points] for each, _ in key.mistakes]
    order = list(map(list, shapes))
    recording = _Recording(key.signature, shapes, {}, mistakes, facts=_facts(key), order=order)
    for each in [key, key.without_biases()] if key.has_biases else [key]:
        ordinary = {*each.cases.all, *each.cases.probes}
        for case, mode in _questions(each):
            label = _label(case.setup, each is not key, each.cases.arguments(case), mode)
            recording.answers[label] = each.expected(case, mode).to_json()
            if case in ordinary and mode is Mode.EVAL:
                for stored, (_, sheet) in zip(mistakes, each.mistakes, strict=True):
                    stored[1][label] = sheet(case).to_json()
    return recording


def _facts(key: Key) -> dict[str, Any]:
    for law in symmetries(key):
        solution_keeps(key, law)
    if key.task.laws:
        output_fields(key)
    if not key.task.agreement:
        what_matters(key)
    return key.facts


def _questions(key: Key) -> Iterator[tuple[TaskCase, Mode]]:
    cases = key.cases
    asked = [*cases.all, *cases.probes, *cases.drills]
    asked += [case for pair in cases.contrasts for case in pair]
    if key.signature.takes("x"):
        asked += map(nudged, cases.all)
    yield from ((case, Mode.EVAL) for case in asked)
    for case in cases.drills:
        yield from ((case, mode) for mode in (Mode.GRADIENTS, Mode.LIBRARIES))
        if key.is_layer:
            yield from ((case, mode) for mode in (Mode.TRAINING, Mode.TRAINING_WITHOUT_DROPOUT))
            if is_random(key.expected(case, Mode.TRAINING)):
                yield case, Mode.TRAINING_OFTEN
    if key.is_layer:
        yield from ((case, Mode.WEIGHT_INPUTS) for case in cases.probes)


def _stored(name: str, argument: Pickled) -> Any:
    value = live(argument)
    try:
        if type(from_plain(plain := to_plain(value))).__name__ == type(value).__name__:
            return plain
    except Unusable:
        pass
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(f"a practice file cannot hold the argument {name}, a {type(value).__name__}")


def _code_of_compare(task: Task, solution_file: Program) -> str:
    statements = solution_file.statements
    needed = statements.take(task.compare)
    if any(statements.binding(name) in needed for name in (task.solved_by, *task.also)):
        raise InputError(f"a practice file holds {task.compare}, so it must not use the solution")
    return "\n".join(map(ast.unparse, needed))


def recorded_key(task: Task, seed: int) -> Key:
    """The key of a task in a practice file."""
    try:
        recording = _parsed(Path(task.source).read_bytes())["recordings"][task.name]
        key = Key(task, seed, _solution_in(recording, task))
        errors = [key.expected(case).error for case in key.cases.all]
    except (ValueError, LookupError, TypeError) as error:
        raise unreadable_practice(task.source, repr(error)) from None
    if _UNRECORDED in errors:
        raise unreadable_practice(task.source, _UNRECORDED)
    return key


def _solution_in(recording: Any, task: Task) -> Solution:
    stored = msgspec.convert(recording, _Recording)
    solution = Solution(
        stored.signature, partial(_Replay, stored.answers, stored.shapes), facts=stored.facts
    )
    if stored.calls is not None:
        calls = [
            {name: Pickled.of(from_plain(call[name]), f"{name} of case {place}") for name in call}
            for place, call in enumerate(stored.calls)
        ]
        solution = replace(solution, calls=calls)
    if stored.compare is not None:
        function = Program("compare.py", [stored.compare]).define(task.compare)
        names = [*(stored.signature.constructor or ()), *stored.signature.call]
        solution = replace(solution, compare=compare_with(function, names))

    def mistakes() -> list[Mistake]:
        return [Mistake(why, _Replay(given, []), *rest) for why, given, *rest in stored.mistakes]

    others = [
        replace(solution, callee=partial(_Replay, o.answers, o.shapes), facts=o.facts)
        for o in stored.others
    ]
    return replace(solution, mistakes=mistakes, others=others)


_parsed = cache(json.loads)


class _Replay(Callee):
    """A callee that looks its answers up."""

    def __init__(self, answers: Mapping[str, Any], shapes: list[dict[str, Shape]]) -> None:
        self._answers, self._shapes = answers, shapes
        self._zeroed = False

    def follow(self, rules: Rules) -> None:
        """The answers were recorded under these rules."""

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        """The answers were recorded from the layer that this would build."""

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        """The same seed gave the same weights when the answers were recorded."""
        self._zeroed = any(is_bias(name) and not value.any() for name, value in values.items())

    def copy_layer(self, setup: int, number: int, perturbation_seed: int) -> None:
        """No copy's answers were recorded."""

    def parameters(self, setup: int) -> dict[str, Shape]:
        return self._shapes[setup]

    def call(self, setup: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        stored = self._answers.get(_label(setup, self._zeroed, arguments, mode))
        if stored is None:
            return Answer(error=_UNRECORDED)
        result, error, changed = stored
        if isinstance(result, list) and not (result and isinstance(result[0], str)):
            result = _from_bare_arrays(result)
        return Answer.from_json([result, error, changed])


def _from_bare_arrays(stored: list[Any]) -> Any:
    """Release 0.1.0 stored a result as its arrays, each as a kind, a shape and float64 in hex."""
    dtypes = {"f": float, "b": bool}
    arrays = [
        np.frombuffer(bytes.fromhex(digits), "<f8").reshape(shape).astype(dtypes.get(kind, int))
        for kind, shape, digits in stored
    ]
    return to_plain(arrays[0] if len(arrays) == 1 else arrays)


def _label(setup: int, zeroed: bool, arguments: Mapping[str, Any], mode: Mode) -> str:
    call = [setup, zeroed, arguments]
    if mode is not Mode.EVAL:
        call.append(mode.name)
    return hashlib.sha256(json.dumps(call, default=_as_json).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, Pickled):
        return value.label
    return value.tolist() if hasattr(value, "tolist") else asdict(value)
