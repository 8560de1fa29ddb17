"""A key made of recorded answers, with which students check their work without the solution."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from gnncheck.grading.assignment import Task
from gnncheck.grading.host import Answer, Callee, Shape
from gnncheck.grading.key import Key, nudged
from gnncheck.grading.laws import renumbered, reordered
from gnncheck.grading.matching import is_bias
from gnncheck.grading.sandbox import answer_from_plain, answer_to_plain
from gnncheck.grading.signature import Signature
from gnncheck.reference.graphs.graph import Array


def record(key: Key) -> dict[str, Any]:
    """Every answer that deciding a mark and naming a mistake may ask for."""
    answers: dict[str, Any] = {}
    mistakes: list[tuple[str, dict[str, Any]]] = [(why, {}) for why, _ in key.mistakes]
    for each in [key, key.without_biases()] if key.has_biases else [key]:
        cases, zeroed = each.cases, each is not key
        plain = [*cases.all, *cases.probes]
        derived = [
            *(case for pair in cases.contrasts for case in pair),
            *(changed for case in cases.all for changed in (renumbered(case)[0], reordered(case))),
            *(nudged(case) for case in cases.all if key.signature.takes("x")),
        ]
        for case in plain + derived:
            label = _label(case.setup, zeroed, cases.arguments(case))
            answers[label] = answer_to_plain(each.expected(case))
            if case in plain:
                for (_, stored), (_, mistake) in zip(mistakes, each.mistakes, strict=True):
                    stored[label] = answer_to_plain(mistake(case))
    return {
        "signature": asdict(key.signature),
        "shapes": [{name: w.shape for name, w in weights.items()} for weights in key.weights],
        "answers": answers,
        "mistakes": mistakes,
    }


def recorded_key(task: Task, seed: int) -> Key:
    stored = _recordings(task.source)[task.name]
    return Key(
        task,
        seed,
        Signature(**stored["signature"]),
        lambda: _Replay(stored["answers"], stored["shapes"]),
        lambda: [(why, _Replay(answers, [])) for why, answers in stored["mistakes"]],
    )


@cache
def _recordings(source: str) -> Any:
    return json.loads(Path(source).read_bytes())["recordings"]


class _Replay(Callee):
    """A callee that looks its answers up."""

    def __init__(self, answers: Mapping[str, Any], shapes: list[dict[str, list[int]]]) -> None:
        self._answers, self._shapes = answers, shapes
        self._zeroed = False

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        """The answers were recorded from the layer that this would build."""

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        """The same seed gave the same weights when the answers were recorded."""
        self._zeroed = any(is_bias(name) and not value.any() for name, value in values.items())

    def parameters(self, setup: int) -> dict[str, Shape]:
        return {name: tuple(shape) for name, shape in self._shapes[setup].items()}

    def call(self, setup: int, arguments: Mapping[str, Any]) -> Answer:
        if (plain := self._answers.get(_label(setup, self._zeroed, arguments))) is None:
            return Answer(error="no answer was recorded: another gnncheck or NumPy made this file")
        return answer_from_plain(plain)


def _label(setup: int, zeroed: bool, arguments: Mapping[str, Any]) -> str:
    text = json.dumps(
        [setup, zeroed, arguments],
        default=lambda v: v.tolist() if hasattr(v, "tolist") else vars(v),
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]
