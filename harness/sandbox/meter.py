"""Measures what a child process uses, in ways that other load on the machine does not change.

The time limit is on processor time. Wall-clock time counts only while the child is *asleep*, which
means that it neither runs nor waits for a core. A stalled machine looks just the same from here. So
a child that sleeps too long is ended, but that is reported as the machine's fault.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gnncheck.sandbox.errors import Exhausted, MachineFault
from gnncheck.sandbox.policy import Policy

#: How long code may be asleep in one call, as a multiple of the time limit.
_ASLEEP_IN_A_CALL = 3
#: How long code may be asleep in all its calls together, as a multiple of the time limit.
_ASLEEP_IN_ALL = 10
#: How long a child may be asleep while it starts.
_START_SECONDS = 120
#: A child serves another task only if it has used less processor time than this.
_SPARE_SECONDS = 1
#: It must also have used less than this fraction of the memory limit.
_SPARE_MEMORY = 1 / 16
_PEAK_ADDRESS_SPACE = re.compile(r"VmPeak:\s*(\d+) kB")


class Cost(NamedTuple):
    """What some code has used, or may use."""

    seconds: float
    megabytes: float


def most_seconds(policy: Policy) -> int:
    """When the kernel ends a child: after its time to load, its time to answer, and a little."""
    return 2 * policy.seconds + 2 * _SPARE_SECONDS


def too_slow(policy: Policy) -> Exhausted:
    return Exhausted(f"it did not finish within the time limit of {policy.seconds} s")


class Meter:
    """Holds a child to the policy's time. Methods may raise ``psutil.Error`` if it has died."""

    def __init__(self, pid: int, policy: Policy) -> None:
        self._process = psutil.Process(pid)
        self._policy = policy
        self._has_started = False
        self._memory_when_new = self._memory_at_start = self._process.memory_info()
        self._seconds_at_start = 0.0
        self._seconds_at_restart = 0.0
        self._seconds_last_seen = 0.0
        self._asleep_in_call = 0.0
        self._asleep_in_all = 0.0

    def start(self, policy: Policy) -> None:
        """Count from now, against this policy's limits."""
        self._policy = policy
        self._has_started = True
        self._memory_at_start = self._process.memory_info()
        self._seconds_at_start = self._seconds_at_restart = self._seconds()
        self._asleep_in_all = 0.0

    def restart_time(self) -> None:
        """Give the code its whole time again."""
        with suppress(psutil.Error):
            self._seconds_at_restart = self._seconds()

    def await_reply(self) -> None:
        """Note that a new call begins."""
        self._asleep_in_call = 0.0

    def note_silence(self, seconds: float) -> None:
        """The child has said nothing for so long. That counts if it is asleep."""
        with suppress(psutil.Error):
            before, self._seconds_last_seen = self._seconds_last_seen, self._seconds()
            # Other systems call a process running whether or not it is.
            wants_a_core = psutil.LINUX and self._process.status() == psutil.STATUS_RUNNING
            if self._seconds_last_seen == before and not wants_a_core:
                self._asleep_in_call += seconds
                self._asleep_in_all += seconds

    def check(self) -> None:
        """Raise Exhausted if its time is up, and MachineFault if it has been asleep too long."""
        if not self._has_started:
            if self._asleep_in_call > _START_SECONDS:
                raise MachineFault(f"its process did not start within {_START_SECONDS} s")
            return
        allowed = self._policy.seconds
        if self._seconds() - self._seconds_at_restart > allowed:
            raise too_slow(self._policy)
        if self._asleep_in_call > _ASLEEP_IN_A_CALL * allowed:
            raise _asleep(f"{_ASLEEP_IN_A_CALL * allowed} s in one call")
        if self._asleep_in_all > _ASLEEP_IN_ALL * allowed:
            raise _asleep(f"{_ASLEEP_IN_ALL * allowed} s in all")

    @property
    def holds_too_much_memory(self) -> bool:
        added = self._process.memory_info().rss - self._memory_at_start.rss
        return self._has_started and added > self._policy.memory_bytes

    def out_of_memory(self) -> Exhausted | MachineFault:
        """Why memory was refused: the limit, unless the machine had less than that to give."""
        megabytes = self._policy.megabytes
        with suppress(psutil.Error):
            added = self._process.memory_info().rss - self._memory_at_start.rss
            if added + psutil.virtual_memory().available < self._policy.memory_bytes:
                return MachineFault(f"the machine had less memory free than the {megabytes} MB due")
        return Exhausted(f"it asked for more than the memory limit of {megabytes} MB")

    def cost(self) -> Cost:
        """What the child has used since the start. The time includes that for which it slept."""
        seconds = self._seconds() - self._seconds_at_start + self._asleep_in_all
        added = self._process.memory_info().rss - self._memory_at_start.rss
        with suppress(OSError):  # Linux limits the address space, and remembers its peak.
            status = Path(f"/proc/{self._process.pid}/status").read_text()
            if peak := _PEAK_ADDRESS_SPACE.search(status):
                added = int(peak[1]) * 1024 - self._memory_at_start.vms
        return Cost(seconds, added / 2**20)

    def is_as_new(self) -> bool:
        """Whether the child has used next to nothing of its limits, and has left no thread."""
        added = self._process.memory_info().vms - self._memory_when_new.vms
        is_small = added < _SPARE_MEMORY * self._policy.memory_bytes
        return is_small and self._seconds() < _SPARE_SECONDS and self.threads() == 1

    def threads(self) -> int:
        return self._process.num_threads()

    def _seconds(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system


def _asleep(limit: str) -> MachineFault:
    return MachineFault(
        f"it waited without computing for over {limit}, which is the time limit on waiting. "
        "Either it sleeps, or the machine had stalled"
    )
