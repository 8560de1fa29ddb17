"""A student's definition in another process, as a callee."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import torch

from gnncheck.grading.running import shims
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.host import Call, Callee, Host, Mode, Rules
from gnncheck.grading.running.loading import Work
from gnncheck.loading.notebooks import Files
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import Child
from gnncheck.sandbox.channel import message_text as _text
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.forked import ForkedChild
from gnncheck.sandbox.isolation import View
from gnncheck.sandbox.policy import Policy
from gnncheck.sandbox.spawned import SpawnedChild

_MAX_PARAMETERS = 200
_PRELOAD = "gnncheck.grading.preload"


class Sandbox(Callee):
    """A callee in a child process."""

    def __init__(self, child: Child) -> None:
        self.protections, self.close = child.protections, child.release
        self._ask, self._exchange = child.ask, child.exchange

    @classmethod
    def forked(cls, policy: Policy, view: View) -> "Sandbox":
        """The child inherits this process's memory, so make it before loading any solution."""
        shims.modules()  # This imports PyG, which writes a file and so cannot wait until later.
        return cls(ForkedChild(policy, view, _Responder()))

    def load(self, files: Files, name: str, compare: str) -> list[str]:
        """Find and define ``name``. Gives what a teacher should know about the choice."""
        return self._ask(_notes, "load", files, name, compare)

    def follow(self, rules: Rules) -> None:
        self._ask(bool, "follow", rules)

    def doubts(self) -> list[str]:
        return self._ask(_notes, "doubts")

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        self._ask(bool, "build", setup, arguments, first)

    def copy_layer(self, setup: int, number: int, perturbation_seed: int) -> None:
        self._ask(bool, "copy_layer", setup, number, perturbation_seed)

    def parameters(self, setup: int) -> dict[str, Shape]:
        return self._ask(_shapes, "parameters", setup)

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        self._ask(bool, "assign", setup, values)

    def call(self, setup: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        return self._ask(Answer.from_json, "call", setup, arguments, mode)

    def call_each(self, calls: Sequence[Call]) -> Iterator[Answer]:
        # In one piece: on a busy machine, every change of turn waits for a core.
        requests = [("call", *call) for call in calls]
        for place in range(len(calls)):
            yield self._exchange(Answer.from_json, [] if place else requests)


@contextmanager
def open_sandboxes(policy: Policy, count: int) -> Iterator[Iterator[Sandbox]]:
    """A sandbox for each of one student's tasks. Close each before taking the next."""
    with ExitStack() as stack:
        if policy.forks:
            # All at once, while this process still holds no solution for them to inherit.
            view = View.without(policy.secrets)
            forked = (Sandbox.forked(policy, view) for _ in range(count))
            yield iter([stack.enter_context(closing(sandbox)) for sandbox in forked])
        else:
            yield _spawned(policy, count, stack)


def _spawned(policy: Policy, count: int, stack: ExitStack) -> Iterator[Sandbox]:
    child = None
    for _ in range(count):
        if child is None or not child.is_idle:
            child = stack.enter_context(closing(SpawnedChild(policy, _Responder(), _PRELOAD)))
        yield Sandbox(child)


def _notes(plain: Any) -> list[str]:
    return [_text(note) for note in plain[:5]]


def _shapes(plain: Any) -> dict[str, Shape]:
    shapes = {_text(name): tuple(int(size) for size in shape) for name, shape in plain.items()}
    sizes = [size for shape in shapes.values() for size in shape]
    if len(shapes) > _MAX_PARAMETERS or len(sizes) > 4 * _MAX_PARAMETERS:
        raise Stopped(f"it has over {_MAX_PARAMETERS} parameter tensors")
    if min(sizes, default=0) < 0 or max(map(len, shapes.values()), default=0) > 8:
        raise ValueError
    return shapes


class _Responder:
    """What the child does with each request."""

    def __init__(self) -> None:
        self._host: Host | None = None

    def __call__(self, method: str, *arguments: Any) -> Any:
        if method == "load":
            return self._load(*arguments)
        value = getattr(self._host, method)(*arguments)
        return value.to_json() if isinstance(value, Answer) else value

    def _load(self, files: Files, name: str, compare: str) -> list[str]:
        for seed in random.seed, np.random.seed, torch.default_generator.manual_seed:
            seed(0)
        work = Work(files)
        self._host = Host(work.define(name), compare, work.describe, work.doubts)
        return work.notes
