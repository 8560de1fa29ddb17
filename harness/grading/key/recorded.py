"""Reads a task's answer key from a practice file, in which answers stand in for the solution.

Each answer is stored under a *label*, which is a digest of the call's arguments. Generated cases
and the weights are not stored, but drawn again from the seed. A layer with biases has two sets of
answers, one of them with its biases *zeroed*, for students who leave the biases out.

A *practice file* lets students mark their own work without seeing the solution. A *variant* is one
way to call a layer's constructor. An *executor* builds and calls a definition, and the ``layer_id``
that its methods take is here the number of a variant.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gnncheck.grading.assignment.tasks import Task, unreadable_practice
from gnncheck.grading.key.comparing import compare_with
from gnncheck.grading.key.key import BIASES, Key, Mistake, Solution
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.stored_arguments import from_stored
from gnncheck.grading.key.written_cases import WrittenCall, pickled_argument
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.arguments import Pickled
from gnncheck.grading.running.executor import CallRequest, Executor, Mode, Rules
from gnncheck.grading.running.plain import to_plain
from gnncheck.instruments.biases import is_vector
from gnncheck.loading.notebooks import ParsedCode
from gnncheck.reference.graphs.graph import Array

_UNRECORDED = "no answer was recorded: the file was edited, or another gnncheck or NumPy made it"
#: Files up to release 0.2.0 do not list the biases. They zeroed the parameters with these names.
_ZEROED_IN_OLD_FILES = re.compile(r"bias|(^|\.)b_?\d*$")

_parse = cache(json.loads)


class StoredSolution(msgspec.Struct):
    """One solution's part of a practice file. Answers are stored under the labels of their calls.

    Attributes:
        shapes: for each way of calling the constructor, the shapes of the solution's parameters.
        order: the parameters' names, since a tool that formats JSON may sort the keys.
        mistakes: each one's message, its answers and, if it is set, its mark.
        calls: the arguments of the teacher's own cases, or None if the cases are generated.
        others: further solutions that earn full marks.
        facts: what was found by running the solution, such as which parameters are biases.
        compare: the source code of the teacher's `compare` function, if the task has one.
    """

    signature: Signature
    shapes: list[dict[str, Shape]]
    answers: dict[str, Any]
    mistakes: list[list[Any]]
    calls: list[dict[str, Any]] | None = None
    facts: dict[str, Any] = {}
    compare: str | None = None
    others: list["StoredSolution"] = []
    order: list[list[str]] = []


def call_label(variant: int, is_zeroed: bool, arguments: Mapping[str, Any], mode: Mode) -> str:
    """What an answer is stored under. ``is_zeroed`` says that the biases are at zero."""
    call = [variant, is_zeroed, arguments]
    if mode is not Mode.EVAL:
        call.append(mode.value)
    return hashlib.sha256(json.dumps(call, default=_as_json).encode()).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, Pickled):
        return value.label
    if hasattr(value, "tolist"):
        return value.tolist()
    return asdict(value)


def recorded_key(task: Task, seed: int) -> Key:
    """The key of a task in a practice file."""
    try:
        stored = _parse(Path(task.source).read_bytes())["recordings"][task.name]
        key = Key(task, seed, recorded_solution(stored, task))
        errors = [key.expected(case).error for case in key.cases.all]
    except (ValueError, LookupError, TypeError) as error:
        raise unreadable_practice(task.source, repr(error)) from None
    if _UNRECORDED in errors:
        raise unreadable_practice(task.source, _UNRECORDED)
    return key


def recorded_solution(stored: Any, task: Task) -> Solution:
    """The solution that a :class:`StoredSolution` in JSON stands for."""
    recording = msgspec.convert(stored, StoredSolution)
    signature = _signature_in_order(recording.signature)

    calls: list[WrittenCall] | None = None
    if recording.calls is not None:
        calls = []
        for number, call in enumerate(recording.calls):
            calls.append(
                {name: pickled_argument(name, from_stored(call[name]), number) for name in call}
            )

    compare = None
    if recording.compare is not None:
        function = ParsedCode("compare.py", [recording.compare]).define(task.compare)
        compare = compare_with(function, signature.argument_names)

    def replaying(each: StoredSolution) -> Solution:
        biases = _biases_in(each)
        executor = partial(_Replay, each.answers, _shapes_in_order(each), biases)
        facts = {**each.facts, BIASES: biases}
        return Solution(signature, executor, calls=calls, compare=compare, facts=facts)

    def mistakes() -> list[Mistake]:
        biases = _biases_in(recording)
        return [
            Mistake(why, _Replay(answers, shapes=[], biases=biases), *points)
            for why, answers, *points in recording.mistakes
        ]

    others = [replaying(other) for other in recording.others]
    return replace(replaying(recording), mistakes=mistakes, others=others)


def _signature_in_order(signature: Signature) -> Signature:
    """With its parameters in their first order, which a tool that formats JSON may have lost."""
    constructor = signature.constructor
    if constructor is not None:
        constructor = _in_order(constructor, signature.constructor_parameters)
    call = _in_order(signature.call, signature.call_parameters)
    return replace(signature, constructor=constructor, call=call)


def _shapes_in_order(recording: StoredSolution) -> list[dict[str, Shape]]:
    if not recording.order:  # A file of release 0.1.0.
        return recording.shapes
    variants = zip(recording.shapes, recording.order, strict=True)
    return [_in_order(shapes, names) for shapes, names in variants]


def _in_order(table: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The table with these names first."""
    return {name: table[name] for name in names if name in table} | table


def _biases_in(recording: StoredSolution) -> list[list[str]]:
    """For each variant, the parameters that were zero in the answers without biases."""
    if BIASES in recording.facts:
        return msgspec.convert(recording.facts[BIASES], list[list[str]])
    biases = []
    for shapes in recording.shapes:
        zeroed = [name for name in shapes if _ZEROED_IN_OLD_FILES.search(name)]
        if not all(is_vector(shapes[name]) or "bias" in name for name in zeroed):
            # The name pattern caught a matrix, so the zeroed answers lack a whole term. They are
            # not used, since they would pass work that leaves that term out.
            return [[] for _ in recording.shapes]
        biases.append(zeroed)
    return biases


class _Replay(Executor):
    """An executor that looks its answers up."""

    def __init__(
        self,
        answers: Mapping[str, Any],
        shapes: Sequence[dict[str, Shape]],
        biases: Sequence[Collection[str]],
    ) -> None:
        self._answers = answers
        self._shapes = shapes
        self._biases = biases
        self._zeroed_layers: set[int] = set()

    def set_rules(self, rules: Rules) -> None:
        """The answers were recorded under these rules."""

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        """The answers were recorded from the layer that this would build."""

    def build_again(self, layer_id: int, new_id: int, perturbation_seed: int) -> None:
        """No other layer's answers were recorded."""

    def assign(self, layer_id: int, values: Mapping[str, Array]) -> None:
        """Note whether the biases are zeroed. The other weights are those that were recorded."""
        biases = [values[name] for name in self._biases[layer_id]]
        if biases and not any(bias.any() for bias in biases):
            self._zeroed_layers.add(layer_id)

    def parameters(self, layer_id: int) -> dict[str, Shape]:
        return self._shapes[layer_id]

    def run(self, request: CallRequest, values: Mapping[str, Array], trial: int | None) -> Answer:
        """Always an error, since answers were recorded under only the key's own weights."""
        return Answer(error=_UNRECORDED)

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        is_zeroed = layer_id in self._zeroed_layers
        stored = self._answers.get(call_label(layer_id, is_zeroed, arguments, mode))
        if stored is None:
            return Answer(error=_UNRECORDED)
        result, error, changed = stored
        # A list that does not start with a string, the tag of its type, is in an older format.
        is_tagged = isinstance(result, list) and result and isinstance(result[0], str)
        if isinstance(result, list) and not is_tagged:
            result = _from_bare_arrays(result)
        return Answer.from_json([result, error, changed])


def _from_bare_arrays(stored: list[Any]) -> Any:
    """Release 0.1.0 stored a result as its arrays, each as a kind, a shape and float64 in hex."""
    dtypes = {"f": float, "b": bool}
    arrays = []
    for kind, shape, digits in stored:
        numbers = np.frombuffer(bytes.fromhex(digits), "<f8")
        arrays.append(numbers.reshape(shape).astype(dtypes.get(kind, int)))
    return to_plain(arrays[0] if len(arrays) == 1 else arrays)
