"""Tells on standard error what a slow check is doing. A quick one prints nothing."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

#: Seconds before the first line, and between lines: where one line is redrawn, and in a log.
_REDRAWN, _LOGGED = (2.0, 0.25), (10.0, 10.0)


class ProgressLine:
    """Counts only the time inside :meth:`shown`.

    With ``logs_only``, a terminal is left to the command's own progress bar.
    """

    def __init__(self, logs_only: bool = False) -> None:
        self._stream = sys.stderr
        self._redraws = "ipykernel" in sys.modules or bool(self._stream and self._stream.isatty())
        self._is_silent = self._stream is None or (logs_only and self._redraws)
        self._due, self._interval = _REDRAWN if self._redraws else _LOGGED
        self._started = self._spent = 0.0
        self._drawn = ""

    @contextmanager
    def shown(self) -> Iterator[None]:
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
        if self._is_silent or (spent := monotonic() - self._started) < self._due:
            return
        self._due = spent + self._interval
        line = f"gnncheck, {spent:.0f} s: {message}"
        if self._redraws:
            # A line that wraps could not be drawn over.
            self._draw(line[: shutil.get_terminal_size().columns - 1])
        else:
            print(line, file=self._stream, flush=True)

    def _draw(self, line: str) -> None:
        print("\r" + line.ljust(len(self._drawn)), end="", file=self._stream, flush=True)
        self._drawn = line
