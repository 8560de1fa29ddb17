"""Runs a student's function or layer class in a confined child process, the *sandbox*.

``Executor`` is the interface by which marking builds and calls such code. ``Sandbox`` sends each of
its methods to the child, where ``_Responder`` passes it on to a ``LocalExecutor`` that holds the
code. ``child.ask(read, method, *arguments)`` makes one request, and returns ``read(reply)``.

A child's *home* is the one folder in which it may write. The home starts with a copy of the task's
*data files*, which the teacher lets students' code read. A ``View`` lists what else the child may
read, and a ``Policy`` holds its limits.

On Linux a child is *forked*, which is quick, and is then locked into its home for good. Elsewhere a
child is *spawned* as a new interpreter, which takes seconds, and it is not locked in.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch

from gnncheck.grading.running import shims
from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.grading.running.executor import CallRequest, Examination, Executor, Mode, Rules
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.running.student_files import StudentFiles
from gnncheck.grading.running.versions import MAX_VERSIONS, Wanted
from gnncheck.loading.notebooks import Files
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.reference.graphs.graph import Array
from gnncheck.sandbox.channel import Child, message_text
from gnncheck.sandbox.errors import MachineFault, Stopped
from gnncheck.sandbox.forked import ForkedChild
from gnncheck.sandbox.forker import CleanForker, Forker
from gnncheck.sandbox.homes import Home
from gnncheck.sandbox.isolation import View
from gnncheck.sandbox.meter import Cost
from gnncheck.sandbox.policy import Policy
from gnncheck.sandbox.spawned import SpawnedChild

#: At most this many notes for the teacher are taken from one reply.
_MAX_NOTES = 5
#: A layer may have at most this many parameter tensors.
_MAX_PARAMETERS = 200
#: A parameter may have at most this many axes.
_MAX_AXES = 8
#: The module that a spawned child imports before its time is counted.
_PRELOAD = "gnncheck.grading.preload"


class Sandbox(Executor):
    """An executor in a child process. Each reply is checked, since the child may send anything."""

    def __init__(self, child: Child) -> None:
        self._child = child

    @classmethod
    def forked(cls, policy: Policy, view: View) -> "Sandbox":
        """A sandbox that inherits this process's memory. Make it before loading any solution."""
        _import_libraries()
        return cls(ForkedChild(policy, view, Home(policy.scratch), Forker(_Responder())))

    @property
    def failure(self) -> Stopped | MachineFault | None:
        """What ended its process, if anything has."""
        return self._child.failure

    def protections(self) -> dict[str, Any]:
        """Confine the child, start its clock, and say which protections hold. Call this first."""
        return self._child.protections()

    def cost(self) -> Cost | None:
        """What the code has used so far. None if its process has ended."""
        return None if self.failure else self._child.meter.cost()

    def close(self) -> None:
        self._child.close()

    def receive(self, files: Files, wanted: Wanted, folder: str = "", lazily: bool = False) -> int:
        """Take the student's files, and say how many versions of the wanted definition they hold.

        A notebook may define one name several times, and each of those is a *version*.

        ``folder`` is the code's working directory, relative to the folder with the data files.
        With ``lazily``, top-level loops are skipped, and variables are computed only when read.
        """
        request = "receive", files, wanted, self._child.work_folder / folder, lazily
        return min(self._child.ask(int, *request), MAX_VERSIONS)

    def load(self, rank: int, compare: str, fixed: Mapping[str, Any] | None = None) -> list[str]:
        """Load one of the versions. Returns notes for the teacher on which one that was.

        Args:
            rank: which version to load. The likeliest is number 0.
            compare: how the task compares results, such as "values" or "partition".
            fixed: further keyword arguments for every call of the definition.
        """
        notes = self._child.ask(_read_notes, "load", rank, compare, fixed)
        self._child.meter.restart_time()  # Imports should not use up the time to answer.
        return notes

    def set_rules(self, rules: Rules) -> None:
        self._tell("set_rules", rules)

    def doubts(self) -> list[str]:
        return self._child.ask(_read_notes, "doubts")

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        self._tell("build", layer_id, arguments, first_call)

    def build_again(self, layer_id: int, new_id: int, perturbation_seed: int) -> None:
        self._tell("build_again", layer_id, new_id, perturbation_seed)

    def parameters(self, layer_id: int) -> dict[str, Shape]:
        return self._child.ask(_read_shapes, "parameters", layer_id)

    def assign(self, layer_id: int, values: Mapping[str, Array]) -> None:
        self._tell("assign", layer_id, values)

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        return self._child.ask(Answer.from_json, "call", layer_id, arguments, mode)

    def run(
        self, request: CallRequest, values: Mapping[str, Array], gradient_seed: int | None
    ) -> Answer:
        return self._child.ask(Answer.from_json, "run", request, values, gradient_seed)

    def examine(self, request: CallRequest, examination: Examination) -> Answer:
        return self._child.ask(Answer.from_json, "examine", request, examination)

    def call_each(self, requests: Sequence[CallRequest]) -> Iterator[Answer]:
        # The first exchange sends all the requests, and the later ones only read a reply. On a busy
        # machine, each round trip between the processes would wait for a free core.
        unsent = [("call", *request) for request in requests]
        for _ in requests:
            yield self._child.exchange(Answer.from_json, unsent)
            unsent = []

    def _tell(self, method: str, *arguments: Any) -> None:
        """Make a request whose reply says only that it was done."""
        self._child.ask(bool, method, *arguments)


class Sandboxes:
    """Gives one student's sandboxes, one at a time. Close it to end the last of them.

    A process costs about as much as marking a task, and a new interpreter far more. So a child
    serves that student's next task too, if it can.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._forker = get_or_start_forker() if policy.forks else None
        self._child: ForkedChild | SpawnedChild | None = None
        self._home_has_data = False

    def preload(self, modules: Sequence[str]) -> None:
        """Import libraries beforehand if possible, so that they cost the work nothing."""
        if self._forker is not None:
            self._forker.preload(modules, self._policy.scratch)

    def open(self, policy: Policy, data_files: Mapping[str, Path]) -> Sandbox:
        """A sandbox whose home holds a fresh copy of each data file."""
        child = self._child
        # A spawned child is not locked into its home, so it can move to a new one.
        if isinstance(child, SpawnedChild) and child.is_idle:
            child.take_on(policy, Home(policy.scratch, data_files))
            return Sandbox(child)
        # A forked child cannot move, and one task must not see another's data files. So the child
        # serves again only if neither the last task nor this one has data files.
        needs_another_home = self._home_has_data or bool(data_files)
        if isinstance(child, ForkedChild) and not needs_another_home and child.can_serve(policy):
            return Sandbox(child)

        self.close()
        home = Home(policy.scratch, data_files)
        self._home_has_data = bool(data_files)
        if self._forker is None:
            self._child = SpawnedChild(policy, home, _Responder(), _PRELOAD)
        else:
            self._child = ForkedChild(policy, _view(policy.secrets), home, self._forker)
        return Sandbox(self._child)

    def end_if_forked(self) -> None:
        """End a forked child, after work that went wrong and may have harmed its process.

        A spawned child is kept despite that risk, since starting another takes seconds.
        """
        if self._forker is not None:
            self.close()

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None


@cache
def get_or_start_forker() -> CleanForker:
    """The helper process from which this process's sandboxes are forked.

    The helper is a copy of this process as it is at the first call. So make that call before
    loading a solution or a student's work, which every sandbox would otherwise inherit.
    """
    _import_libraries()
    return CleanForker(_Responder())


def _import_libraries() -> None:
    """Import PyG once, before forking, so that no child has to."""
    shims.modules()


@lru_cache(maxsize=1)
def _view(secrets: tuple[Path, ...]) -> View:
    return View.without(secrets)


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
        self._work: StudentFiles | None = None
        self._executor: LocalExecutor | None = None

    def __call__(self, method: str, *arguments: Any) -> Any:
        if method == "receive":
            return self._receive(*arguments)
        if method == "load":
            return self._load(*arguments)
        value = getattr(self._executor, method)(*arguments)
        return value.to_json() if isinstance(value, Answer) else value

    def _receive(self, files: Files, wanted: Wanted, folder: Path, lazily: bool) -> int:
        # Some sandboxes may write nothing at all. There mkdir fails, unless the folder already
        # exists because data files were copied into it. The code then runs where it is.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            os.chdir(folder)
        self._work = StudentFiles(files, wanted, lazily)
        return len(self._work.versions)

    def _load(self, rank: int, compare: str, fixed: Mapping[str, Any] | None) -> list[str]:
        work = self._work
        assert work is not None
        seed_all(0)
        torch.set_default_dtype(torch.float32)  # An earlier task may have run in this process.
        definition: Any = work.define(rank)
        if fixed:
            definition = partial(definition, **fixed)
        self._executor = LocalExecutor(definition, compare, work.describe, work.doubts)
        return work.notes
