"""A forked child that gives up its rights before it runs students' code.

The parent sends requests over a socket, the *channel*. The first is "confine", on which the child
takes on the limits of the ``Policy`` and loses sight of all files outside the ``View``, as far as
this machine allows. Every other request goes to the function ``respond``.
"""

import signal
import socket
from contextlib import suppress
from typing import Any

import psutil

from gnncheck.reference.errors import InputError
from gnncheck.sandbox.channel import Child
from gnncheck.sandbox.errors import KILLED, MachineFault, Stopped
from gnncheck.sandbox.forker import Forker
from gnncheck.sandbox.homes import Home
from gnncheck.sandbox.isolation import View
from gnncheck.sandbox.meter import too_slow
from gnncheck.sandbox.policy import Policy

_MAX_THREADS = 64


class ForkedChild(Child):
    """A child that is forked from the ``forker`` process, and so inherits that process's memory.

    ``home`` is the one folder in which the child may write. It is removed when the child is closed.
    """

    def __init__(self, policy: Policy, view: View, home: Home, forker: Forker) -> None:
        self._view = view
        self._forker = forker
        #: Which protections hold, once the child is confined.
        self._held: dict[str, Any] | None = None
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                self._pid = forker.fork(theirs.fileno())
        except (OSError, EOFError) as error:
            home.remove()
            raise MachineFault(f"no process could be started for it ({error!r})") from None
        super().__init__(policy, ours, self._pid, home)

    def can_serve(self, policy: Policy) -> bool:
        """Whether another task under this policy would get from it all that a new child gives."""
        if not self.is_idle or policy != self._policy:
            return False
        with suppress(psutil.Error):
            return self.meter.is_as_new()
        return False

    def protections(self) -> dict[str, Any]:
        # Only a new child is asked, since a student's code could forge a later reply.
        if self._held is None:
            self._held = self._confine()
        self.meter.start(self._policy)
        return self._held

    def _confine(self) -> dict[str, Any]:
        request = "confine", self._policy, self._view, self._home.path
        try:
            held: dict[str, Any] = self.ask(dict, *request)
        except Stopped as error:
            raise InputError(f"cannot set up a process for students' code: {error}") from None
        if not (held["reading"] and held["writing"]):
            self._policy.require_trust()
        return held

    def close(self) -> Stopped | MachineFault:
        if not self._pid:
            return Stopped("its process had ended")
        pid, self._pid = self._pid, 0
        self._socket.close()
        try:
            code, seconds_used = self._forker.end(pid)
        except (OSError, EOFError):
            return MachineFault("the process that started it was lost")
        finally:
            self._home.remove()
        if code >= 0:  # Otherwise it is minus the signal that ended the child.
            return Stopped(f"it ended its process, with status {code}")
        if seconds_used > self._policy.seconds:
            return too_slow(self._policy)
        if -code in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP):
            return MachineFault(KILLED)
        return Stopped(f"it crashed the interpreter ({signal.strsignal(-code)})")

    def _watch(self) -> None:
        # The kernel does not limit root's threads, and too many would use up the machine's pids.
        if self.meter.threads() > _MAX_THREADS:
            raise Stopped(f"it started over {_MAX_THREADS} threads")
