"""Forks the children that run students' code.

A child inherits all the memory of the process that forks it. A ``CleanForker`` is a process that
is set aside early, and is never sent a solution or a student's work. So the process that marks can
keep the answers from one student to the next, and still get children that hold none of it.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from gnncheck.sandbox.channel import Responder, discard_output, serve
from gnncheck.sandbox.errors import MachineFault
from gnncheck.sandbox.homes import Home, move_into
from gnncheck.sandbox.isolation import confine, library_folders

#: The descriptor of a process's end of its channel, after those of the standard streams.
_CHANNEL = 3


class Forker:
    """Forks children from this very process.

    Args:
        respond: answers each request in a child, given a method's name and its arguments.
    """

    def __init__(self, respond: Responder) -> None:
        self._respond = respond

    def fork(self, channel: int) -> int:
        """Start a child that serves requests on this descriptor, and give its process id."""
        pid = _fork()
        if pid == 0:  # This is the child.
            self._serve(channel)
        return pid

    def end(self, pid: int) -> tuple[int, float]:
        """Kill a child. Gives its exit code, which is minus any signal, and its processor time."""
        os.kill(pid, signal.SIGKILL)
        _, status, usage = os.wait4(pid, 0)
        return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime

    def _serve(self, channel: int) -> NoReturn:
        def confine_or_respond(method: str, *arguments: Any) -> Any:
            if method == "confine":
                return confine(*arguments)
            return self._respond(method, *arguments)

        try:
            _keep_only(channel)
            replies = os.fdopen(_CHANNEL, "wb", closefd=False)
            serve(os.fdopen(_CHANNEL, "rb"), replies, confine_or_respond)
        finally:
            os._exit(1)


class CleanForker(Forker):
    """Forks children from a copy of this process as it is now. The copy ends when this one does.

    ``fork`` and ``end`` raise EOFError or OSError if the copy has been lost.
    """

    def __init__(self, respond: Responder) -> None:
        self._preloaded = set(sys.modules)
        self._connection, theirs = Pipe()
        with theirs:
            self._pid = _fork()
            if self._pid == 0:  # This is the copy.
                _obey(theirs.fileno(), Forker(respond))

    @property
    def is_lost(self) -> bool:
        # It speaks only when spoken to, so anything to read is the end of the connection.
        return self._connection.poll()

    def fork(self, channel: int) -> int:
        self._connection.send(("fork",))
        reduction.send_handle(self._connection, channel, self._pid)
        return int(self._reply())

    def end(self, pid: int) -> tuple[int, float]:
        self._connection.send(("end", pid))
        code, seconds = self._reply()
        return code, seconds

    def preload(self, modules: Iterable[str], scratch: Path | None) -> None:
        """Import installed modules once for all later children."""
        new = [name for name in modules if name not in self._preloaded]
        if not new:
            return
        home = Home(scratch)  # So that they read and write none of the teacher's settings.
        try:
            self._connection.send(("preload", new, home.path))
            self._reply()
        except (OSError, EOFError):
            raise MachineFault("the process that loads libraries was lost") from None
        finally:
            home.remove()
        self._preloaded.update(new)

    def _reply(self) -> Any:
        reply = self._connection.recv()
        if isinstance(reply, OSError):
            raise reply
        return reply


def _obey(channel: int, forker: Forker) -> NoReturn:
    """In the copy: carry out orders until the connection ends."""
    try:
        _keep_only(channel)
        connection: Connection[Any, Any] = Connection(_CHANNEL)
        gc.freeze()  # Collecting in a child would touch, and so copy, every page of these objects.
        while True:
            order, *arguments = connection.recv()
            try:
                if order == "fork":
                    connection.send(_fork_on_next_handle(connection, forker))
                elif order == "end":
                    connection.send(forker.end(*arguments))
                else:
                    _preload(*arguments)
                    connection.send(None)
            except OSError as error:
                connection.send(error)
    finally:
        os._exit(1)


def _fork_on_next_handle(connection: "Connection[Any, Any]", forker: Forker) -> int:
    """Receive a channel's descriptor, fork a child that serves on it, and give its process id."""
    channel = reduction.recv_handle(connection)
    try:
        return forker.fork(channel)
    finally:
        os.close(channel)


def _preload(modules: Iterable[str], home: Path) -> None:
    """In the copy: import those of the modules that are installed, with ``home`` as the home."""
    os.environ.clear()
    move_into(home)
    for name in modules:
        with suppress(Exception, SystemExit):  # The code that needs it will say so.
            if _is_installed(name.partition(".")[0]):
                import_module(name)
    os.chdir("/")
    gc.freeze()


def _is_installed(package: str) -> bool:
    """Whether a child could import it too. Anything else on the path may be the teacher's own."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return False
    return any(Path(spec.origin).is_relative_to(folder) for folder in library_folders())


def _fork() -> int:
    with warnings.catch_warnings(action="ignore"):
        return os.fork()


def _keep_only(channel: int) -> None:
    """Move the channel to ``_CHANNEL``, close all other descriptors, and discard output."""
    os.dup2(channel, _CHANNEL)
    discard_output()
    for name in os.listdir("/dev/fd"):
        if int(name) > _CHANNEL:
            with suppress(OSError):
                os.close(int(name))
