"""Runs a script in this process, and holds it before it trains on or saves anything."""

import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gnncheck.installed import INSTALLED
from gnncheck.scripts.originals import Originals
from gnncheck.scripts.recorder import CALLS, Recorder

#: How many steps an optimiser may take while no graph model has been called.
_MAX_STEPS = 100
_WRITING = os.O_WRONLY | os.O_RDWR
_REMOVALS = ("os.remove", "os.truncate")
_TRANSFERS = ("os.rename", "shutil.copyfile")
_LAUNCHES = ("os.system", "os.exec", "os.posix_spawn", "subprocess.Popen")


class Run:
    """One run of a script. It changes the process for good, so give it one of its own.

    Args:
        scratch: an empty folder, for the :class:`Originals` of the files that it changes.
        on_stop: is told how the run ended, and never returns. The script is thus held, and not
            unwound, since a ``finally`` or a handler of errors often saves a checkpoint.
    """

    def __init__(
        self, wanted: str | None, scratch: Path, on_stop: Callable[["Run", str], NoReturn]
    ) -> None:
        self.recorder = Recorder(wanted, self._after_call)
        self.error: str | None = None
        self._is_named, self._on_stop = wanted is not None, on_stop
        self._steps, self._is_watching = 0, False
        self._originals = Originals(scratch)
        self._main = sys.modules["__main__"]

    def start(self, words: Sequence[str], as_module: bool) -> NoReturn:
        """Run it as ``python SCRIPT ARGS`` or ``python -m MODULE ARGS`` would."""
        sys.argv = list(words)
        sys.path.insert(0, str(Path.cwd() if as_module else Path(words[0]).resolve().parent))
        sys.dont_write_bytecode = True
        multiprocessing.set_start_method(None, force=True)  # Ours would become the script's.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        tempfile.gettempdir()  # The first call writes a file, under a lock that the check needs.
        self._intercept()
        try:
            if as_module:
                runpy.run_module(words[0], run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(words[0]), run_name="__main__")
        except SystemExit as error:
            if error.code:
                self.error = f"exited with {error.code!r}"
        except BaseException as error:
            self.error = _described(error)
        sys.modules["__main__"] = self._main  # The source of the script's classes is found there.
        self._stop(f"it {self.error or 'ended'}")

    def _intercept(self) -> None:
        save = torch.save

        def guarded_save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
            """Given a path, torch writes from C++, which raises no audit event."""
            path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
            if self._is_watching and isinstance(path, str | os.PathLike):
                self._before_change(f"write {path}")
                target = os.path.realpath(path)
                self._keep(self._originals.keep, target)
                if _has_weights(obj) and (os.path.isfile(target) or not os.path.exists(target)):
                    self._originals.remove_later(target)
            save(obj, f, *args, **kwargs)

        def refuse_to_spawn(*args: Any, **kwargs: Any) -> NoReturn:
            self._stop("it went to train in other processes, which cannot be watched")

        vars(torch).update(save=guarded_save)
        vars(torch.multiprocessing).update(spawn=refuse_to_spawn, start_processes=refuse_to_spawn)
        register_optimizer_step_post_hook(self._after_step)
        sys.addaudithook(self._audit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._stop_watching)
        self._is_watching = True
        sys.settrace(self.recorder.trace)

    def _has_model(self) -> bool:
        """A graph module with no weights is more often a step in preparing the data."""
        return any(self._is_named or each.weights for each in self.recorder.ranked())

    def _after_call(self) -> None:
        self._main = sys.modules["__main__"]
        if self._has_model() and self.recorder.ranked()[0].returns >= CALLS:
            self._stop("the model had been called")

    def _after_step(self, *_: object) -> None:
        self._steps += 1
        limit = CALLS if self._has_model() else _MAX_STEPS
        if self._is_watching and self._steps >= limit:
            self._stop(f"it had taken {self._steps} steps of training")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_watching:
            return
        if event in _LAUNCHES:
            self._before_change("run another program")
        elif not arguments or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        elif event == "open" and arguments[2] & _WRITING and not _is_stream(arguments[0]):
            self._before_change(f"write {os.fsdecode(arguments[0])}")
            if arguments[2] & os.O_TRUNC:
                self._keep(self._originals.keep, os.path.realpath(os.fsdecode(arguments[0])))
        elif event in _REMOVALS:
            self._before_change(f"change {os.fsdecode(arguments[0])}")
            if event != "os.remove" or arguments[1] == -1:  # Else it is a step of rmtree.
                self._keep(self._originals.keep, _located(arguments[0]))
        elif event == "shutil.rmtree":
            self._before_change(f"remove {os.fsdecode(arguments[0])}")
            self._keep(self._originals.keep_all_in, _located(arguments[0]))
        elif event in _TRANSFERS:
            self._before_change(f"write {arguments[1]}")
            source, destination = map(_located, arguments[:2])
            self._keep(self._originals.follow, source, destination)

    def _keep(self, keep: Callable[..., None], *paths: str) -> None:
        try:
            keep(*paths)
        except OSError as error:
            if threading.current_thread() is not threading.main_thread():
                raise
            self._stop(f"it went to change {paths[-1]}, which could not be kept: {error}")

    def _before_change(self, change: str) -> None:
        """Until training begins, a script may write: it downloads and prepares its data."""
        if threading.current_thread() is not threading.main_thread():
            return
        if self.recorder.in_forward or self.recorder.is_busy:
            return
        if (self._steps or self._has_model()) and not _holds_shared_lock():
            self._stop(f"it went to {change}")

    def _stop_watching(self) -> None:
        self._is_watching = False
        sys.settrace(None)

    def _stop(self, why: str) -> NoReturn:
        """Nothing may raise into the script from here on, or it would go on unwatched."""
        self._stop_watching()
        try:
            _mute_signal_handlers()
            self._on_stop(self, why)
        except BaseException:
            traceback.print_exc()
        os._exit(1)


def _is_stream(path: Any) -> bool:
    """Such as /dev/stdout, which is a link to whatever file the output is sent to."""
    return path == os.devnull or os.fsdecode(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


def _located(path: Any) -> str:
    """The full path, with the links among its folders resolved but not a last one."""
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    return os.path.join(os.path.realpath(folder), name)


def _holds_shared_lock() -> bool:
    """Whether ``logging`` is at work, or a library is being imported. The check needs both."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module.partition(".")[0] == "logging":
            return True
        is_import = code.co_name == "<module>" and module != "__main__"
        if is_import and code.co_filename.startswith(INSTALLED):
            return True
    return False


def _mute_signal_handlers() -> None:
    """A script's handlers raise, or save a checkpoint."""
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, lambda *_: None)


def _has_weights(saved: Any) -> bool:
    """Whether it is a module, a state dict, or a checkpoint with either."""
    if isinstance(saved, dict):
        return hasattr(saved, "_metadata") or any(map(_has_weights, saved.values()))
    return isinstance(saved, torch.nn.Module)


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [f for f in frames if not f.filename.startswith((*INSTALLED, "<"))]
    where = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    return f"raised {type(error).__name__}: {error}{where}"
