"""The conversation with a child process whose code is not trusted.

Requests are pickled, since they come from the trusted side. Replies are JSON of a limited size,
and are checked before anything is believed. A child's *home* is the one folder in which it may
write.
"""

import errno
import json
import os
import pickle
import re
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import psutil

from gnncheck.runner import keep_alive
from gnncheck.sandbox.errors import MachineFault, Stopped
from gnncheck.sandbox.homes import Home, without_home
from gnncheck.sandbox.meter import Meter
from gnncheck.sandbox.policy import Policy
from gnncheck.text import printable

Value = TypeVar("Value")
#: A method's name, and then its arguments.
Request = tuple[Any, ...]
#: Answers a request in the child, with something that JSON can hold.
Responder = Callable[..., Any]

TOO_LARGE = "it asked for more memory than the limit allows"
_MAX_REPLY_BYTES = 4 << 20
_MAX_MESSAGE_CHARACTERS = 500
#: How often the child's limits are checked, while a reply is awaited.
_WATCH_SECONDS = 0.05
#: What a reader may raise on a reply that is not what it should be.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
#: Errors of the system that say nothing about the code which met them.
_MACHINE_ERRORS = [os.strerror(each) for each in (errno.ENOSPC, errno.EDQUOT, errno.ENFILE)]


class Child(ABC):
    """The parent's end of the conversation.

    Attributes:
        meter: what the child has used, and the limits on that.
    """

    def __init__(self, policy: Policy, connection: socket.socket, pid: int, home: Home) -> None:
        self._policy = policy
        self._socket = connection
        self._socket.settimeout(_WATCH_SECONDS)
        self._home = home
        self.meter = Meter(pid, policy)
        #: The fault or limit for which the child was closed. Later requests raise it again.
        self.failure: Stopped | MachineFault | None = None
        #: How many requests have been sent whose replies have not been read.
        self._unanswered = 0
        self._unsent = bytearray()
        self._received = bytearray()
        self._next_watch = 0.0

    @abstractmethod
    def protections(self) -> dict[str, Any]:
        """Set up the child, start its meter, and say which protections hold.

        Call this first, while the child has no untrusted code that could forge the reply.
        """

    @property
    def work_folder(self) -> Path:
        return self._home.work_folder

    @property
    def is_idle(self) -> bool:
        """Whether it has answered every request, and has not been closed."""
        return not self._unanswered and self._socket.fileno() >= 0

    @abstractmethod
    def close(self) -> Stopped | MachineFault:
        """Kill the child, and remove its home. If it had already died, the result says why."""

    @abstractmethod
    def _watch(self) -> None:
        """Raise Stopped if the child has passed a limit that only this kind of child has."""

    def ask(self, read: Callable[[Any], Value], *request: Any) -> Value:
        """Send one request, and give what ``read`` makes of the reply."""
        return self.exchange(read, [request])

    def exchange(self, read: Callable[[Any], Value], requests: Sequence[Request]) -> Value:
        """Send any number of requests, and return what ``read`` makes of the next reply.

        Each request gets one reply. To read a further one, call this again with no requests.

        Raises Exhausted if the child ran out of time or memory, MachineFault if the machine is to
        blame, and Stopped on any other failure.
        """
        if self.failure is not None:
            raise self.failure
        if requests:
            self._unanswered += len(requests)
            self._unsent += pickle.dumps(requests)
        try:
            # The kind is "done", or else the name of the exception that the child raised.
            kind, value = json.loads(self._next_reply())
            if kind == "done":
                return read(value)
            message = message_text(value)
        except _UNREADABLE:
            self._fail(Stopped("its process sent something that is no answer, or too much"))
        if kind != "Exhausted":  # The child says that only of a lack of memory.
            raise Stopped(message)
        failure = self.meter.out_of_memory()
        if isinstance(failure, MachineFault):
            self._fail(failure)
        raise failure

    def _fail(self, failure: Stopped | MachineFault) -> NoReturn:
        self.close()
        self.failure = failure
        raise failure from None

    def _next_reply(self) -> bytearray:
        """Wait for the child's next line. If a limit or a fault comes first, close the child."""
        self.meter.await_reply()
        try:
            while b"\n" not in self._received:
                if len(self._received) > _MAX_REPLY_BYTES:
                    raise ValueError("the reply is too long")
                self._check_limits()
                self._pass_bytes()
        except (Stopped, MachineFault) as failure:
            self._fail(failure)
        except OSError:
            self._fail(self.close())
        self._unanswered -= 1
        line, _, self._received = self._received.partition(b"\n")
        # An error such as a full disk may be quoted anywhere in a reply, even inside an answer that
        # the student's code gave. It must not cost the student marks.
        for error in _MACHINE_ERRORS:
            if error.encode() in line:
                self._fail(MachineFault(f"the machine failed while it ran ({error})"))
        return line

    def _pass_bytes(self) -> None:
        """Send or receive what can be within a short wait."""
        try:
            if self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
                return
            received = self._socket.recv(1 << 16)
        except TimeoutError:
            self.meter.note_silence(_WATCH_SECONDS)
            return
        if not received:
            raise ConnectionError("the child closed its end")
        self._received += received

    def _check_limits(self) -> None:
        if time.monotonic() < self._next_watch:
            return
        self._next_watch = time.monotonic() + _WATCH_SECONDS
        keep_alive()  # The child has limits of its own, so this process has not hung.
        with suppress(psutil.Error):  # It has ended, as the socket will say.
            self.meter.check()
            self._watch()
        self._home.require_within_limits()


def message_text(message: Any) -> str:
    """One short, printable line of what the child said."""
    # Addresses and the home's path are masked, or feedback would differ from run to run.
    text = without_home(message[:_MAX_MESSAGE_CHARACTERS])
    return printable(re.sub(r"0x[0-9a-f]{6,}", "0x…", text))


def discard_output() -> None:
    """In the child: print to nowhere, and read nothing."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.stdout = sys.stderr = os.fdopen(1, "w", encoding="utf-8", errors="replace", closefd=False)


def serve(requests: Any, replies: Any, respond: Responder) -> None:
    """The child's end: answer requests from one binary stream on another, until they end."""
    while True:
        for request in pickle.load(requests):
            try:
                reply = ["done", respond(*request)]
            except MemoryError:
                reply = ["Exhausted", TOO_LARGE]
            except Exception as error:
                reply = [type(error).__name__, str(error)]
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()
