"""A child for trusted code where there is no fork. It has limits, and no other protection."""

import multiprocessing
import os
import socket
import threading
from importlib import import_module
from typing import Any

from gnncheck.reference.errors import InputError
from gnncheck.sandbox.channel import Child, Responder, discard_output, serve
from gnncheck.sandbox.errors import KILLED, MachineFault, Stopped
from gnncheck.sandbox.homes import Home, move_into
from gnncheck.sandbox.policy import Policy

#: The exit code of a process that the system killed, where there are signals.
_KILLED = -9


class SpawnedChild(Child):
    """A child in a new interpreter. Starting one takes seconds, so it serves task after task.

    Args:
        home: its working folder for the first task, which is removed when the child is closed.
        respond: answers each request in the child, given a method's name and its arguments.
        preload: a module to import before any time is counted.
    """

    def __init__(self, policy: Policy, home: Home, respond: Responder, preload: str) -> None:
        ours, theirs = socket.socketpair()
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_run, args=(theirs, respond, preload), daemon=True)
        with theirs:
            self._process.start()
        assert self._process.pid is not None
        super().__init__(policy, ours, self._process.pid, home)
        #: Removed at the end, since Windows cannot remove a folder that a process works in.
        self._earlier_homes: list[Home] = []

    def take_on(self, policy: Policy, home: Home) -> None:
        """Get ready for another task."""
        self._earlier_homes.append(self._home)
        self._policy = policy
        self._home = home
        self.meter.restart_time()

    def protections(self) -> dict[str, Any]:
        try:
            self.ask(bool, "move in", self._home.path)
        except Stopped as error:
            raise InputError(f"cannot set up a process for students' code: {error}") from None
        self.meter.start(self._policy)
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

    def close(self) -> Stopped | MachineFault:
        self._socket.close()
        self._process.kill()
        self._process.join()
        for home in [*self._earlier_homes, self._home]:
            home.remove()
        if self._process.exitcode == _KILLED:
            return MachineFault(KILLED)
        return Stopped(f"it ended its process, with status {self._process.exitcode}")

    def _watch(self) -> None:
        if self.meter.holds_too_much_memory:
            raise self.meter.out_of_memory()


def _run(connection: socket.socket, respond: Responder, preload: str) -> None:
    def move_in_or_respond(method: str, *arguments: Any) -> Any:
        if method == "move in":
            return move_into(*arguments)
        return respond(method, *arguments)

    discard_output()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    import_module(preload)
    serve(connection.makefile("rb"), connection.makefile("wb"), move_in_or_respond)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
