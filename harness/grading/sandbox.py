"""A student's definition in a confined process, and the conversation with it.

Requests are pickled, since they come from the trusted side. Replies are JSON of a limited size,
and are checked before anything is believed.
"""

import json
import os
import pickle
import random
import re
import signal
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NoReturn, TypeVar

import numpy as np
import psutil
import torch

from gnncheck.grading import stand_ins
from gnncheck.grading.host import Answer, Call, Callee, Exhausted, Host, Shape, Stopped
from gnncheck.grading.isolation import View, confine
from gnncheck.grading.loading import Work
from gnncheck.grading.policy import CLOCK_FACTOR, Policy
from gnncheck.grading.text import printable
from gnncheck.loading.notebooks import Files
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array

Value = TypeVar("Value")

_MAX_REPLY_BYTES = 4 << 20
_MAX_MESSAGE_CHARACTERS = 500
_MAX_PARAMETERS = 200
_MAX_THREADS = 64
_START_SECONDS, _WATCH_SECONDS = 60, 0.02


class Sandbox(Callee):
    """A callee in a child process.

    The child inherits this process's memory, so make it before loading any solution.
    """

    def __init__(self, policy: Policy, view: View) -> None:
        self._policy = policy
        stand_ins.modules()  # This imports PyG, which writes a file and so cannot wait until later.
        self._socket, theirs = socket.socketpair()
        with theirs, warnings.catch_warnings(action="ignore"):
            self._pid = os.fork()
            if not self._pid:
                _serve(theirs.fileno(), policy, view)
        self._seconds_left: float = _START_SECONDS
        self._received, self._next_count = bytearray(), 0.0

    def protections(self) -> dict[str, Any]:
        """What holds. This is the first reply, sent before any of the student's code is there."""
        try:
            held: dict[str, Any] = self._ask(dict, "confine")
        except Stopped as error:
            raise InputError(f"cannot set up a process for students' code: {error}") from None
        if not (held["reading"] and held["writing"]) and not self._policy.trust:
            raise InputError(
                "this machine cannot keep students' code away from the solution and the results. "
                "That takes Linux with libseccomp, and Landlock or user namespaces. "
                "Pass --trust to run the code all the same."
            )
        self._seconds_left = CLOCK_FACTOR * self._policy.seconds
        return held

    def load(self, files: Files, name: str, compare: str) -> list[str]:
        """Find and define ``name``. Gives what a teacher should know about the choice."""
        return self._ask(lambda notes: [_text(n) for n in notes[:5]], "load", files, name, compare)

    def build(self, setup: int, arguments: Mapping[str, Any], first: Mapping[str, Any]) -> None:
        self._ask(bool, "build", setup, arguments, first)

    def parameters(self, setup: int) -> dict[str, Shape]:
        return self._ask(_shapes, "parameters", setup)

    def assign(self, setup: int, values: Mapping[str, Array]) -> None:
        self._ask(bool, "assign", setup, values)

    def call(self, setup: int, arguments: Mapping[str, Any]) -> Answer:
        return self._ask(answer_from_plain, "call", setup, arguments)

    def call_each(self, calls: Sequence[Call]) -> Iterator[Answer]:
        # In one piece: on a busy machine, every change of turn waits for a core.
        requests = [("call", *call) for call in calls]
        for place in range(len(calls)):
            yield self._exchange(answer_from_plain, [] if place else requests)

    def close(self) -> str:
        """End the child, and say how it had ended if it already had."""
        if not self._pid:
            return "its process had ended"
        self._socket.close()
        os.kill(self._pid, signal.SIGKILL)
        _, status, usage = os.wait4(self._pid, 0)
        self._pid = 0
        if (code := os.waitstatus_to_exitcode(status)) >= 0:
            return f"it ended its process, with status {code}"
        if usage.ru_utime + usage.ru_stime > 0.8 * self._policy.seconds:
            return self._too_slow
        return f"it crashed the interpreter ({signal.strsignal(-code)})"

    @property
    def _too_slow(self) -> str:
        return f"it did not finish within the time limit of {self._policy.seconds} s"

    def _ask(self, read: Callable[[Any], Value], *request: Any) -> Value:
        return self._exchange(read, [request])

    def _exchange(self, read: Callable[[Any], Value], requests: Sequence[Any]) -> Value:
        """Send any requests, and read the next reply."""
        deadline = time.monotonic() + self._seconds_left
        try:
            if requests:
                self._wait_until(deadline)
                self._socket.sendall(pickle.dumps(requests))
            while (end := self._received.find(b"\n")) < 0:
                if len(self._received) > _MAX_REPLY_BYTES:
                    raise ValueError
                self._received += self._receive(deadline)
            kind, value = json.loads(self._received[:end])
            del self._received[: end + 1]
            if kind != "done":
                raise (Exhausted if kind == "Exhausted" else Stopped)(_text(value))
            return read(value)
        except TimeoutError:
            self.close()
            raise Exhausted(self._too_slow) from None
        except OSError:
            ending = self.close()
            raise (Exhausted if ending == self._too_slow else Stopped)(ending) from None
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            self.close()
            raise Stopped("its process sent something that is no answer, or too much") from None
        finally:
            self._seconds_left = deadline - time.monotonic()

    def _receive(self, deadline: float) -> bytes:
        while True:
            self._wait_until(deadline)
            self._socket.settimeout(_WATCH_SECONDS)
            # No limit of the kernel's counts root's threads, and they use up everyone's pids.
            if time.monotonic() > self._next_count:
                self._next_count = time.monotonic() + _WATCH_SECONDS
                with suppress(psutil.Error):
                    if psutil.Process(self._pid).num_threads() > _MAX_THREADS:
                        self.close()
                        raise Stopped(f"it started over {_MAX_THREADS} threads")
            with suppress(TimeoutError):
                if received := self._socket.recv(1 << 16):
                    return received
                raise ConnectionError

    def _wait_until(self, deadline: float) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)


def answer_to_plain(answer: Answer) -> list[Any]:
    arrays = [[a.dtype.kind, a.shape, a.astype("<f8").tobytes().hex()] for a in answer.arrays]
    return [arrays, answer.error, answer.changed_inputs]


def answer_from_plain(plain: Any) -> Answer:
    stored, error, changed = plain
    arrays = []
    for kind, shape, digits in stored:
        array = np.frombuffer(bytes.fromhex(digits), "<f8").reshape(shape)
        arrays.append(array if kind == "f" else array.astype(bool if kind == "b" else np.int64))
    return Answer(tuple(arrays), None if error is None else _text(error), bool(changed))


def _shapes(plain: Any) -> dict[str, Shape]:
    shapes = {_text(name): tuple(int(size) for size in shape) for name, shape in plain.items()}
    sizes = [size for shape in shapes.values() for size in shape]
    if len(shapes) > _MAX_PARAMETERS or len(sizes) > 4 * _MAX_PARAMETERS:
        raise Stopped(f"it has over {_MAX_PARAMETERS} parameter tensors")
    if min(sizes, default=0) < 0 or max(map(len, shapes.values()), default=0) > 8:
        raise ValueError
    return shapes


def _text(message: Any) -> str:
    # An address differs from run to run, and feedback should not.
    return printable(re.sub(r"0x[0-9a-f]{6,}", "0x…", message[:_MAX_MESSAGE_CHARACTERS]))


def _serve(channel: int, policy: Policy, view: View) -> NoReturn:
    try:
        _keep_only(channel)
        requests, replies = os.fdopen(3, "rb"), os.fdopen(3, "w", closefd=False)
        host: Host | None = None
        for method, *arguments in chain.from_iterable(map(pickle.load, repeat(requests))):
            try:
                if method == "confine":
                    value: Any = confine(policy, view)
                elif method == "load":
                    files, name, compare = arguments
                    for seed in random.seed, np.random.seed, torch.default_generator.manual_seed:
                        seed(0)
                    work = Work(files)
                    host, value = Host(work.define(name), compare, work.describe), work.notes
                else:
                    value = getattr(host, method)(*arguments)
                reply = ["done", answer_to_plain(value) if isinstance(value, Answer) else value]
            except MemoryError:
                reply = ["Exhausted", "it asked for more memory than the limit allows"]
            except Exception as error:
                reply = [type(error).__name__, str(error)]
            print(json.dumps(reply), file=replies, flush=True)
    finally:
        os._exit(1)


def _keep_only(channel: int) -> None:
    """Leave the channel as descriptor 3, and discard all that is printed."""
    os.dup2(channel, 3)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    for name in os.listdir("/dev/fd"):
        if int(name) > 3:
            with suppress(OSError):
                os.close(int(name))
    sys.stdout = sys.stderr = os.fdopen(1, "w", encoding="utf-8", errors="replace", closefd=False)
