"""What the commands that run a user's script have in common."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gnncheck.reference.errors import InputError
from gnncheck.scripts.survey import Survey


@contextmanager
def scratch_for_a_run(own_files: list[Path]) -> Iterator[Path]:
    """An empty folder for the length of a run, after which the files that changed are listed."""
    with (
        _exiting_on_signals(),
        _telling_what_changed(own_files),
        TemporaryDirectory(prefix="gnncheck-", ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


@contextmanager
def _telling_what_changed(own_files: list[Path]) -> Iterator[None]:
    """List the files that changed, apart from gnncheck's own, however the run ends."""
    survey = Survey(Path.cwd(), ignored=own_files)
    try:
        yield
    finally:
        for line in survey.differences():
            print(line, file=sys.stderr)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into ``SystemExit``, so that the script's process is still killed."""

    def exit_as_a_shell_would(number: int, frame: object) -> None:
        sys.exit(128 + number)

    replaced = []
    if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
        for each in signal.Signals:  # Windows has no SIGHUP to ask for.
            if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) == signal.SIG_DFL:
                signal.signal(each, exit_as_a_shell_would)
                replaced.append(each)
    try:
        yield
    finally:
        for each in replaced:
            signal.signal(each, signal.SIG_DFL)


def read_command(
    command: str, script: tuple[str, ...], module: str | None
) -> tuple[list[str], bool]:
    """The script or module with its arguments, and whether it is a module."""
    if module is not None:
        return [module, *script], True
    usage = f"as in: gnncheck {command} -- train.py --epochs 5"
    words = list(script)
    # A leading python or python3.12 is allowed, and dropped.
    if words and re.fullmatch(r"python[\d.]*(\.exe)?", Path(words[0]).name):
        del words[0]
    as_module = words[:1] == ["-m"]
    if as_module:
        del words[0]
    if not words:
        raise InputError(f"name a script, {usage}")
    if not as_module and not Path(words[0]).is_file():
        raise InputError(f"there is no file {words[0]}: name a Python script, {usage}")
    return words, as_module
