"""Tells on standard error what a slow check is doing. A quick one prints nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

#: Seconds before the first line, and between lines: where one line is redrawn, and in a log.
_REDRAWN, _LOGGED = (2.0, 0.25), (10.0, 10.0)
_WIDTH = 79


class ProgressLine:
    """With ``logs_only``, a terminal is left to the command's own progress bar."""

    def __init__(self, logs_only: bool = False) -> None:
        self._stream, self._started, self._is_drawn = sys.stderr, monotonic(), False
        self._redraws = "ipykernel" in sys.modules or bool(self._stream and self._stream.isatty())
        self._is_silent = self._stream is None or (logs_only and self._redraws)
        first, self._interval = _REDRAWN if self._redraws else _LOGGED
        self._due = self._started + first

    @contextmanager
    def shown(self) -> Iterator[None]:
        self._stream = sys.stderr  # Before the model's own prints are sent elsewhere.
        try:
            yield
        finally:
            if self._is_drawn:
                print(f"\r{'':{_WIDTH}}\r", end="", file=self._stream, flush=True)
                self._is_drawn = False

    def __call__(self, message: str) -> None:
        if self._is_silent or (now := monotonic()) < self._due:
            return
        self._due = now + self._interval
        line = f"gnncheck, {now - self._started:.0f} s: {message}"
        if self._redraws:
            print(f"\r{line:{_WIDTH}.{_WIDTH}}", end="", file=self._stream, flush=True)
            self._is_drawn = True
        else:
            print(line, file=self._stream, flush=True)
