"""A child for trusted code where there is no fork. It has limits, and no other protection."""

import multiprocessing
import os
import socket
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import psutil

from gnncheck.reference.errors import InputError
from gnncheck.sandbox.channel import TOO_LARGE, Child, Responder, discard_output, serve
from gnncheck.sandbox.errors import Exhausted, Stopped
from gnncheck.sandbox.policy import Policy


class _Usage(NamedTuple):
    seconds: float
    memory_bytes: int


class SpawnedChild(Child):
    """A child in a new interpreter. Starting one takes seconds, so it serves task after task.

    Args:
        respond: answers each request in the child, given a method's name and its arguments.
        preload: a module to import before any clock starts.
    """

    def __init__(self, policy: Policy, respond: Responder, preload: str) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(policy, ours)
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_run, args=(theirs, respond, preload), daemon=True)
        with theirs:
            self._process.start()
        self._monitor = psutil.Process(self._process.pid)
        #: What it had used when its clock started.
        self._used_before: _Usage | None = None

    @property
    def is_idle(self) -> bool:
        """Whether it is alive and has answered every request, so that it can take another task."""
        return self._process.is_alive() and not self._unanswered

    def protections(self) -> dict[str, Any]:
        self._used_before = None
        self._allow_start()
        try:
            self.ask(bool, "ready")
        except Stopped as error:
            raise InputError(f"cannot set up a process for students' code: {error}") from None
        self._used_before = self._used()
        self._start_clock()
        return {
            "means": [],  # The mechanisms used, such as seccomp. The rest say what is guarded.
            "reading": False,
            "writing": False,
            "network": False,
            "processes": False,
            "no_answers_in_memory": True,
            "memory": True,
            "time": True,
            "output": True,
        }

    def release(self) -> None:
        if not self.is_idle:
            self.close()

    def close(self) -> str:
        self._socket.close()
        self._process.kill()
        self._process.join()
        return f"it ended its process, with status {self._process.exitcode}"

    def _used(self) -> _Usage:
        times = self._monitor.cpu_times()
        return _Usage(times.user + times.system, self._monitor.memory_info().rss)

    def _watch(self) -> None:
        if self._used_before is None:
            return
        with suppress(psutil.Error):
            used = self._used()
            if used.seconds - self._used_before.seconds > self._policy.seconds:
                raise TimeoutError
            if used.memory_bytes - self._used_before.memory_bytes > self._policy.memory_bytes:
                self.close()
                raise Exhausted(TOO_LARGE)


def _run(connection: socket.socket, respond: Responder, preload: str) -> None:
    def ready_or_respond(method: str, *arguments: Any) -> Any:
        if method == "ready":
            return True
        return respond(method, *arguments)

    discard_output()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    import_module(preload)
    serve(connection.makefile("rb"), connection.makefile("wb"), ready_or_respond)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
