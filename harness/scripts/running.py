"""Runs a script in this process, under the file guard, and stops it without unwinding it.

A file is *protected* if the script did not make it in this run. The *file guard* catches each
*danger*: a change to such a file that is about to be made. To stop the script, its thread is
blocked for ever. No exception is raised in it, so its ``except`` and ``finally`` blocks do not run.
"""

import logging
import multiprocessing
import os
import runpy
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import psutil

from gnncheck.installed import INSTALLED
from gnncheck.scripts.guard.changes import Danger
from gnncheck.scripts.guard.processes import FileGuard, hold_thread, mute_signal_handlers


@dataclass(frozen=True)
class Script:
    """What to run, as the user would give it to ``python``.

    Attributes:
        words: the file or module, and its arguments.
        scratch: an empty folder for the file guard, or None to run without it.
    """

    words: Sequence[str]
    as_module: bool
    scratch: Path | None
    folder: Path = field(default_factory=Path.cwd)

    @property
    def command_line(self) -> list[str]:
        return ["-m", *self.words] if self.as_module else list(self.words)


@dataclass(frozen=True)
class Stop:
    """How a run ended.

    Attributes:
        why: completes "the script was stopped when ...".
        failed: whether the script ended by itself, with an error.
        danger: what it was about to destroy, if that is why.
    """

    why: str
    failed: bool = False
    danger: Danger | None = None


#: How a run ends if nothing stops it.
ENDED = Stop("it ended")
#: Follows a message that the file guard stopped the script.
ALLOW_WRITES = "The script did not make that in this run; --allow-writes lets it go ahead"


class Run:
    """One run of a script. It changes the process for good, so give it a process of its own.

    Args:
        on_stop: is told how the run ended, and never returns. It runs on a new thread, so the
            script's grad mode, autocast and default device do not affect it.
        on_late_danger: called if ``on_stop`` itself, or a model that it runs, is about to change
            a protected file. The change goes ahead if it returns.
    """

    def __init__(
        self,
        script: Script,
        on_stop: Callable[[Stop], NoReturn],
        on_late_danger: Callable[[Danger], None],
    ) -> None:
        self._script, self._on_stop, self._on_late_danger = script, on_stop, on_late_danger
        self._stopping = threading.Lock()
        #: The thread that runs ``on_stop``.
        self._finisher: threading.Thread | None = None
        self._script_module = sys.modules["__main__"]
        self.is_stopped = False

    def start(self, before_first_line: Callable[[], None]) -> NoReturn:
        """Run it as ``python SCRIPT ARGS`` or ``python -m MODULE ARGS`` would."""
        self._prepare_process()
        if self._script.scratch is not None:
            FileGuard(self._script.scratch, self._on_danger).install()
        before_first_line()
        pid = os.getpid()
        stop = self._run_to_its_end()
        if os.getpid() != pid:  # The script forked, and this is its child.
            os._exit(int(stop.failed))
        sys.modules["__main__"] = self._script_module
        self.stop(stop)

    def forbid_compiling_and_spawning(self) -> None:
        """Switch compiling off, which would hide calls, and stop if training moves elsewhere."""
        import torch

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            self.stop(Stop("it went to train in other processes, which cannot be watched"))

        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        vars(torch.multiprocessing).update(spawn=refuse, start_processes=refuse)

    def remember_main_module(self) -> None:
        """Keep the script's ``__main__`` module, which ``runpy`` drops when the script ends.

        The check needs that module to find the source of the script's classes.
        """
        self._script_module = sys.modules["__main__"]

    def stop(self, stop: Stop) -> NoReturn:
        """Block the calling thread for ever. The first call also starts ``on_stop``."""
        sys.settrace(None)  # A watcher's trace would block this thread before `on_stop` starts.
        mute_signal_handlers()
        if self._stopping.acquire(blocking=False):
            self.is_stopped = True
            self._finisher = threading.Thread(target=self._finish, args=(stop,))
            self._finisher.start()
        hold_thread()

    def _prepare_process(self) -> None:
        script = self._script
        os.chdir(script.folder)
        os.dup2(2, 1)  # What the script prints must not land in a report piped from stdout.
        sys.stdout = sys.stderr
        sys.argv = list(script.words)
        home = script.folder if script.as_module else Path(script.words[0]).resolve().parent
        sys.path.insert(0, str(home))
        sys.dont_write_bytecode = True
        # Clear gnncheck's start method, so that the script can choose its own.
        multiprocessing.set_start_method(None, force=True)
        # The first call of this writes a test file while it holds a lock. Make that call now, so
        # that no thread of the script can be blocked with the lock in its hands.
        tempfile.gettempdir()

    def _run_to_its_end(self) -> Stop:
        name = self._script.words[0]
        try:
            if self._script.as_module:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(name), run_name="__main__")
        except SystemExit as error:
            if error.code:
                return Stop(f"it exited with {error.code!r}", failed=True)
        except BaseException as error:
            return Stop(f"it raised {describe_error(error)}", failed=True)
        return ENDED

    def _on_danger(self, danger: Danger) -> None:
        if threading.current_thread() is self._finisher:
            self._on_late_danger(danger)
        else:
            why = f"it went to {describe_danger(danger, self._script.folder)}"
            self.stop(Stop(why, danger=danger))

    def _finish(self, stop: Stop) -> None:
        try:
            _suspend_children()
            _free_logging()
            self._on_stop(stop)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


def describe_danger(danger: Danger, folder: Path) -> str:
    """The change in words, such as "overwrite out/best.pt"."""
    path = Path(danger.path)
    if folder in path.parents:
        path = path.relative_to(folder)
    return f"{danger.action} {path}"


def describe_error(error: BaseException) -> str:
    """The error's type and message, and the last line of the user's code in its traceback."""
    text = f"{type(error).__name__}: {error}"
    # Installed libraries, code without a file, such as "<frozen runpy>", and this package.
    not_the_users = (*INSTALLED, "<", os.path.dirname(__file__))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(not_the_users):
            return f"{text} ({frame.filename}:{frame.lineno})"
    return text


def _suspend_children() -> None:
    """Pause the script's child processes, which are killed later along with this process.

    Killing them now would wake any thread of the script that is waiting for them.
    """
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.suspend()


def _free_logging() -> None:
    """Replace the lock of ``logging``, and switch logging off.

    A thread that the guard blocked as it opened a log file holds logging's locks for ever.
    """
    vars(logging)["_lock"] = threading.RLock()
    logging.disable()
