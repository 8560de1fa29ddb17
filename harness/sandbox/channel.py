"""The conversation with a child process whose code is not trusted.

Requests are pickled, since they come from the trusted side. Replies are JSON of a limited size,
and are checked before anything is believed.
"""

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
from typing import Any, TypeVar

from gnncheck.sandbox.errors import Exhausted, Stopped
from gnncheck.sandbox.policy import CLOCK_FACTOR, Policy
from gnncheck.text import printable

Value = TypeVar("Value")
#: A method's name, and then its arguments.
Request = tuple[Any, ...]
#: Answers a request in the child, with something that JSON can hold.
Responder = Callable[..., Any]

TOO_LARGE = "it asked for more memory than the limit allows"
_MAX_REPLY_BYTES = 4 << 20
_MAX_MESSAGE_CHARACTERS = 500
#: The time that a child gets to start up, before its task's clock runs.
_START_SECONDS = 120
#: How often the child's limits are checked, while a reply is awaited.
_WATCH_SECONDS = 0.02
#: What a reader may raise on a reply that is not what it should be.
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Child(ABC):
    """The parent's end of the conversation. All requests share one allowance of time."""

    def __init__(self, policy: Policy, connection: socket.socket) -> None:
        self._policy = policy
        self._socket = connection
        self._seconds_left: float = _START_SECONDS
        #: How many requests have been sent whose replies have not been read.
        self._unanswered = 0
        self._received = bytearray()
        self._next_watch = 0.0

    @abstractmethod
    def protections(self) -> dict[str, Any]:
        """Set up the child, start its clock, and say which protections hold.

        Call this first, while the child has no untrusted code that could forge the reply.
        """

    @abstractmethod
    def release(self) -> None:
        """Finish with the child for this task. It is closed, unless it can serve another."""

    @abstractmethod
    def close(self) -> str:
        """Kill the child. Returns how it ended, which tells the cause if it had already died."""

    @abstractmethod
    def _watch(self) -> None:
        """Raise Stopped if the child has passed a limit that the system does not enforce."""

    def ask(self, read: Callable[[Any], Value], *request: Any) -> Value:
        """Send one request, and give what ``read`` makes of the reply."""
        return self.exchange(read, [request])

    def exchange(self, read: Callable[[Any], Value], requests: Sequence[Request]) -> Value:
        """Send any number of requests, and return what ``read`` makes of the next reply.

        Each request gets one reply. To read a further one, call this again with no requests.

        Raises Exhausted if the child ran out of time or memory, and Stopped on any other failure.
        """
        deadline = time.monotonic() + self._seconds_left
        self._unanswered += len(requests)
        try:
            if requests:
                self._time_out_at(deadline)
                self._socket.sendall(pickle.dumps(requests))
            # The kind is "done", or else the name of the exception that the child raised.
            kind, value = json.loads(self._read_line(deadline))
            self._unanswered -= 1
            if kind == "Exhausted":
                raise Exhausted(message_text(value))
            if kind != "done":
                raise Stopped(message_text(value))
            return read(value)
        except TimeoutError:
            self.close()
            raise Exhausted(self._too_slow) from None
        except OSError:
            ending = self.close()
            if ending == self._too_slow:
                raise Exhausted(ending) from None
            raise Stopped(ending) from None
        except _UNREADABLE:
            self.close()
            raise Stopped("its process sent something that is no answer, or too much") from None
        finally:
            self._seconds_left = deadline - time.monotonic()

    def _allow_start(self) -> None:
        self._seconds_left = _START_SECONDS

    def _start_clock(self) -> None:
        self._seconds_left = CLOCK_FACTOR * self._policy.seconds

    @property
    def _too_slow(self) -> str:
        return f"it did not finish within the time limit of {self._policy.seconds} s"

    def _read_line(self, deadline: float) -> bytearray:
        while b"\n" not in self._received:
            if len(self._received) > _MAX_REPLY_BYTES:
                raise ValueError("the reply is too long")
            self._received += self._receive(deadline)
        line, _, self._received = self._received.partition(b"\n")
        return line

    def _receive(self, deadline: float) -> bytes:
        """The next bytes from the child. It waits in short steps, and checks limits in between."""
        while True:
            self._time_out_at(deadline)
            self._socket.settimeout(_WATCH_SECONDS)
            if time.monotonic() > self._next_watch:
                self._next_watch = time.monotonic() + _WATCH_SECONDS
                self._watch()
            with suppress(TimeoutError):
                received = self._socket.recv(1 << 16)
                if not received:
                    raise ConnectionError("the child closed its end")
                return received

    def _time_out_at(self, deadline: float) -> None:
        """Set the socket's timeout to the time that is left. Raise TimeoutError if none is."""
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._socket.settimeout(left)


def message_text(message: Any) -> str:
    """One short, printable line of what the child said."""
    # Memory addresses are masked, since they would make feedback differ from run to run.
    return printable(re.sub(r"0x[0-9a-f]{6,}", "0x…", message[:_MAX_MESSAGE_CHARACTERS]))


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
