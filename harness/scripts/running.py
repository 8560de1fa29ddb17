"""Runs a script in this process, and holds it before it trains on or saves anything."""

import multiprocessing
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gnncheck.installed import INSTALLED
from gnncheck.scripts.recorder import CALLS, Recorder

#: How many steps an optimiser may take while no graph model has been called.
_MAX_STEPS = 100
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES = ("os.remove", "os.rename", "os.truncate", "shutil.rmtree")
_LAUNCHES = ("os.system", "os.exec", "subprocess.Popen")


class Run:
    """One run of a script. It changes the process for good, so give it one of its own.

    Args:
        scratch: an empty folder, for weights that the script saves before it first calls them.
        on_stop: is told how the run ended, and never returns. The script is thus held, and not
            unwound, since a ``finally`` or a handler of errors often saves a checkpoint.
    """

    def __init__(
        self, wanted: str | None, scratch: Path, on_stop: Callable[["Run", str], NoReturn]
    ) -> None:
        self.recorder = Recorder(wanted, self._after_call)
        self.error: str | None = None
        self._is_named, self._scratch, self._on_stop = wanted is not None, scratch, on_stop
        self._steps, self._is_watching = 0, False
        self._diverted: dict[str, Path] = {}
        self._main = sys.modules["__main__"]

    def start(self, words: Sequence[str], as_module: bool) -> NoReturn:
        """Run it as ``python SCRIPT ARGS`` or ``python -m MODULE ARGS`` would."""
        sys.argv = list(words)
        sys.path.insert(0, str(Path.cwd() if as_module else Path(words[0]).resolve().parent))
        sys.dont_write_bytecode = True
        multiprocessing.set_start_method(None, force=True)  # Ours would become the script's.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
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
        save, load = torch.save, torch.load

        def guarded_save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(f, str | os.PathLike):
                self._before_change(f"write {f}")
                if self._is_watching and _has_weights(obj):
                    spare = self._scratch / str(len(self._diverted))
                    f = self._diverted.setdefault(os.path.abspath(f), spare)
            save(obj, f, *args, **kwargs)

        def guarded_load(f: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(f, str | os.PathLike):
                f = self._diverted.get(os.path.abspath(f), f)
            return load(f, *args, **kwargs)

        def refuse_to_spawn(*args: Any, **kwargs: Any) -> NoReturn:
            self._stop("it went to train in other processes, which cannot be watched")

        vars(torch).update(save=guarded_save, load=guarded_load)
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
        if event == "open":
            path, _, flags = arguments
            if flags & _WRITING and not isinstance(path, int) and path != os.devnull:
                self._before_change(f"write {path}")
        elif event in _CHANGES:
            self._before_change(f"change {arguments[0]}")
        elif event in _LAUNCHES:
            self._before_change("run another program")

    def _before_change(self, change: str) -> None:
        """Until training begins, a script may write: it downloads and prepares its data."""
        if not self._is_watching or threading.current_thread() is not threading.main_thread():
            return
        if self.recorder.in_forward or self.recorder.is_busy:
            return
        if self._steps or self._has_model():
            self._stop(f"it went to {change}")

    def _stop_watching(self) -> None:
        self._is_watching = False
        sys.settrace(None)

    def _stop(self, why: str) -> NoReturn:
        self._stop_watching()
        self._on_stop(self, why)


def _has_weights(saved: Any) -> bool:
    """Whether it is a module, a state dict, or a checkpoint with either."""
    parts = [saved, *saved.values()] if isinstance(saved, dict) else [saved]
    return any(
        isinstance(part, torch.nn.Module) or (isinstance(part, dict) and hasattr(part, "_metadata"))
        for part in parts
    )


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    theirs = [f for f in frames if not f.filename.startswith((*INSTALLED, "<"))]
    where = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    return f"raised {type(error).__name__}: {error}{where}"
