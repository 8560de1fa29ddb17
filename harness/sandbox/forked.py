"""A forked child that gives up its rights before it runs students' code.

The parent sends requests over a socket, the *channel*. The first is "confine", on which the child
takes on the limits of the ``Policy`` and loses sight of all files outside the ``View``, as far as
this machine allows. Every other request goes to the function ``respond``.
"""

import os
import signal
import socket
import warnings
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from gnncheck.reference.errors import InputError
from gnncheck.sandbox.channel import Child, Responder, discard_output, serve
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.isolation import View, confine
from gnncheck.sandbox.policy import Policy

_MAX_THREADS = 64
#: The descriptor of the child's end, after those of the standard streams.
_CHANNEL = 3
#: The kernel enforces the limit on processor time with a signal, and counts time only roughly. So
#: a child that a signal ended after this share of its time is taken to have run out of it.
_NEARLY_ALL_TIME = 0.8


class ForkedChild(Child):
    """A child that inherits this process's memory, so make it before loading any secret."""

    def __init__(self, policy: Policy, view: View, respond: Responder) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(policy, ours)
        with theirs, warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
            if self._pid == 0:  # This is the child.
                _run(theirs.fileno(), policy, view, respond)

    def protections(self) -> dict[str, Any]:
        try:
            held: dict[str, Any] = self.ask(dict, "confine")
        except Stopped as error:
            raise InputError(f"cannot set up a process for students' code: {error}") from None
        if not (held["reading"] and held["writing"]):
            self._policy.require_trust()
        self._start_clock()
        return held

    def release(self) -> None:
        self.close()

    def close(self) -> str:
        if not self._pid:
            return "its process had ended"
        self._socket.close()
        os.kill(self._pid, signal.SIGKILL)
        _, status, usage = os.wait4(self._pid, 0)
        self._pid = 0
        code = os.waitstatus_to_exitcode(status)  # Negative if a signal ended the process.
        if code >= 0:
            return f"it ended its process, with status {code}"
        seconds_used = usage.ru_utime + usage.ru_stime
        if seconds_used > _NEARLY_ALL_TIME * self._policy.seconds:
            return self._too_slow
        return f"it crashed the interpreter ({signal.strsignal(-code)})"

    def _watch(self) -> None:
        # The kernel does not limit root's threads, and too many would use up the machine's pids.
        with suppress(psutil.Error):
            if psutil.Process(self._pid).num_threads() > _MAX_THREADS:
                self.close()
                raise Stopped(f"it started over {_MAX_THREADS} threads")


def _run(channel: int, policy: Policy, view: View, respond: Responder) -> NoReturn:
    def confine_or_respond(method: str, *arguments: Any) -> Any:
        if method == "confine":
            return confine(policy, view)
        return respond(method, *arguments)

    try:
        _keep_only(channel)
        replies = os.fdopen(_CHANNEL, "wb", closefd=False)
        serve(os.fdopen(_CHANNEL, "rb"), replies, confine_or_respond)
    finally:
        os._exit(1)


def _keep_only(channel: int) -> None:
    """Close every descriptor but the channel, and discard all that is printed."""
    os.dup2(channel, _CHANNEL)
    discard_output()
    for name in os.listdir("/dev/fd"):
        if int(name) > _CHANNEL:
            with suppress(OSError):
                os.close(int(name))
