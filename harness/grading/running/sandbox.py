"""Runs a student's function or layer class in a confined child process.

``Callee`` is the interface by which marking builds and calls such code, and it documents the
methods. ``Sandbox`` sends each of them to the child, where ``_Responder`` passes it to a ``Host``
that holds the code. ``child.ask(read, method, *arguments)`` returns ``read(reply)``.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from gnncheck.grading.running import shims
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.callee import Callee, Examination, Mode, Question, Rules
from gnncheck.grading.running.host import Host
from gnncheck.grading.running.student_files import StudentFiles
from gnncheck.loading.notebooks import Files
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import Child, message_text
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.forked import ForkedChild
from gnncheck.sandbox.isolation import View
from gnncheck.sandbox.policy import Policy
from gnncheck.sandbox.spawned import SpawnedChild

_MAX_NOTES = 5
_MAX_PARAMETERS = 200
_MAX_AXES = 8
_PRELOAD = "gnncheck.grading.preload"


class Sandbox(Callee):
    """A callee in a child process. Each reply is checked, since the child may send anything."""

    def __init__(self, child: Child) -> None:
        self._child = child

    @classmethod
    def forked(cls, policy: Policy, view: View) -> "Sandbox":
        """The child inherits this process's memory, so make it before loading any solution."""
        shims.modules()  # Import PyG now: that writes a file, which a confined child cannot.
        return cls(ForkedChild(policy, view, _Responder()))

    def protections(self) -> dict[str, Any]:
        """Confine the child, start its clock, and say which protections hold. Call this first."""
        return self._child.protections()

    def close(self) -> None:
        self._child.release()

    def load(self, files: Files, name: str, compare: str) -> list[str]:
        """Define ``name`` from the student's files. Returns notes for the teacher on the search."""
        return self._child.ask(_read_notes, "load", files, name, compare)

    def set_rules(self, rules: Rules) -> None:
        self._tell("set_rules", rules)

    def doubts(self) -> list[str]:
        return self._child.ask(_read_notes, "doubts")

    def build(
        self, layer: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        self._tell("build", layer, arguments, first_call)

    def build_again(self, layer: int, new_layer: int, perturbation_seed: int) -> None:
        self._tell("build_again", layer, new_layer, perturbation_seed)

    def parameters(self, layer: int) -> dict[str, Shape]:
        return self._child.ask(_read_shapes, "parameters", layer)

    def assign(self, layer: int, values: Mapping[str, Array]) -> None:
        self._tell("assign", layer, values)

    def call(self, layer: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        return self._child.ask(Answer.from_json, "call", layer, arguments, mode)

    def run(self, question: Question, values: Mapping[str, Array], trial: int | None) -> Answer:
        return self._child.ask(Answer.from_json, "run", question, values, trial)

    def examine(self, question: Question, examination: Examination) -> Answer:
        return self._child.ask(Answer.from_json, "examine", question, examination)

    def call_each(self, questions: Sequence[Question]) -> Iterator[Answer]:
        # The first exchange sends all the requests, and the later ones only read a reply. On a busy
        # machine, each round trip between the processes would wait for a free core.
        unsent = [("call", *question) for question in questions]
        for _ in questions:
            yield self._child.exchange(Answer.from_json, unsent)
            unsent = []

    def _tell(self, method: str, *arguments: Any) -> None:
        """Make a request whose reply says only that it was done."""
        self._child.ask(bool, method, *arguments)


@contextmanager
def open_sandboxes(policy: Policy, count: int) -> Iterator[Iterator[Sandbox]]:
    """A sandbox for each of one student's tasks. Close each before taking the next."""
    with ExitStack() as stack:
        if not policy.forks:
            yield _spawned(policy, count, stack)
            return
        # All at once, while this process still holds no solution for them to inherit.
        view = View.without(policy.secrets)
        sandboxes = []
        for _ in range(count):
            sandboxes.append(stack.enter_context(closing(Sandbox.forked(policy, view))))
        yield iter(sandboxes)


def _spawned(policy: Policy, count: int, stack: ExitStack) -> Iterator[Sandbox]:
    """Sandboxes in a new interpreter, which is reused unless it has died or still owes a reply."""
    child = None
    for _ in range(count):
        if child is None or not child.is_idle:
            child = stack.enter_context(closing(SpawnedChild(policy, _Responder(), _PRELOAD)))
        yield Sandbox(child)


def _read_notes(reply: Any) -> list[str]:
    return [message_text(note) for note in reply[:_MAX_NOTES]]


def _read_shapes(reply: Any) -> dict[str, Shape]:
    if len(reply) > _MAX_PARAMETERS:
        raise Stopped(f"it has over {_MAX_PARAMETERS} parameter tensors")
    shapes = {}
    for name, sizes in reply.items():
        shape = tuple(int(size) for size in sizes)
        if len(shape) > _MAX_AXES or any(size < 0 for size in shape):
            raise ValueError(shape)
        shapes[message_text(name)] = shape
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
        seed_all(0)
        work = StudentFiles(files)
        self._host = Host(work.define(name), compare, work.describe, work.doubts)
        return work.notes
