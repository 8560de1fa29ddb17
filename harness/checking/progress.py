"""Tells on standard error what a slow check is doing. A quick one prints nothing."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

#: Seconds before the first line, and then between lines. In a terminal or a notebook, one line is
#: redrawn. A log gets a new line each time, so it is written to less often.
_REDRAWN_DELAY, _REDRAWN_INTERVAL = 2.0, 0.25
_LOGGED_DELAY, _LOGGED_INTERVAL = 10.0, 10.0


class ProgressLine:
    """Call it with each message, and it prints those that are due.

    Only the time inside :meth:`shown` counts. With ``logs_only`` it prints nothing to a terminal,
    where the command draws a progress bar of its own.
    """

    def __init__(self, logs_only: bool = False) -> None:
        self._stream = sys.stderr
        is_notebook = "ipykernel" in sys.modules
        is_terminal = self._stream is not None and self._stream.isatty()
        self._redraws = is_notebook or is_terminal
        self._is_silent = self._stream is None or (logs_only and self._redraws)
        self._due = _REDRAWN_DELAY if self._redraws else _LOGGED_DELAY
        self._interval = _REDRAWN_INTERVAL if self._redraws else _LOGGED_INTERVAL
        self._started = 0.0
        self._spent = 0.0
        self._drawn = ""

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Go on counting from where the last block stopped, and wipe the line at the end."""
        self._stream = sys.stderr  # Before the model's own prints are sent elsewhere.
        self._started = monotonic() - self._spent
        try:
            yield
        finally:
            self._spent = monotonic() - self._started
            if self._drawn:
                self._draw("")
                print("\r", end="", file=self._stream, flush=True)

    def __call__(self, message: str) -> None:
        if self._is_silent:
            return
        spent = monotonic() - self._started
        if spent < self._due:
            return
        self._due = spent + self._interval
        line = f"gnncheck, {spent:.0f} s: {message}"
        if self._redraws:
            # A line that wraps could not be drawn over.
            self._draw(line[: shutil.get_terminal_size().columns - 1])
        else:
            print(line, file=self._stream, flush=True)

    def _draw(self, line: str) -> None:
        covering_the_last = line.ljust(len(self._drawn))
        print("\r" + covering_the_last, end="", file=self._stream, flush=True)
        self._drawn = line
