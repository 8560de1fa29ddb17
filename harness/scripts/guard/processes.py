"""Puts the guard on a script's process, and on every Python that it forks or starts.

In each process, ``Changes`` watches file operations. It reports a ``Danger`` just before one would
harm a file that the script did not make. The processes share a scratch folder: ``startup/`` has the
code that guards a new Python, and ``held/`` has a file for each child that is blocked at a danger.
"""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

from gnncheck.scripts.guard.changes import Changes, Danger

_POLL_SECONDS = 0.05
#: Python imports sitecustomize as it starts. Ours hides any other, so it imports that one too.
_SITECUSTOMIZE = """\
import os, sys

here = os.path.dirname(__file__)
sys.path[:] = [folder for folder in sys.path if folder != here]
try:
    from gnncheck.scripts.guard.processes import guard_child
except ImportError:  # This is some other installation of Python.
    pass
else:
    guard_child(os.path.dirname(here))
ours = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
"""


class FileGuard:
    """Keeps a script from overwriting, truncating, removing or renaming what it did not make.

    Args:
        scratch: an empty folder that lasts for as long as the script's processes do.
        on_danger: always called in this process. For a change by this process, it is called on
            the thread that is about to make the change, which goes ahead if it returns. A child
            process that is about to make one is blocked for ever, and ``on_danger`` is then
            called on a background thread.
    """

    def __init__(self, scratch: Path, on_danger: Callable[[Danger], None]) -> None:
        self._scratch, self._on_danger = scratch.resolve(), on_danger
        self._pid = os.getpid()

    def install(self) -> None:
        """Guard this process. That cannot be undone, so give the script a process of its own."""
        startup = self._scratch / "startup"
        startup.mkdir()
        (startup / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        _pass_on_to_children(self._scratch)
        (self._scratch / "held").mkdir()
        Changes(str(self._scratch), self._refuse).install()
        threading.Thread(target=self._listen_to_children, daemon=True).start()

    def _refuse(self, danger: Danger) -> None:
        if os.getpid() == self._pid:
            self._on_danger(danger)
        else:  # This is a forked child, which has inherited the guard.
            _hold_child(self._scratch, danger)

    def _listen_to_children(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            for record in (self._scratch / "held").glob("*"):
                with suppress(json.JSONDecodeError):  # It is still being written.
                    self._on_danger(Danger(*json.loads(record.read_text())))
                    return


def guard_child(scratch: str) -> None:
    """Guard a Python process that the script has started. Our ``sitecustomize`` calls this."""
    _pass_on_to_children(Path(scratch))
    Changes(scratch, partial(_hold_child, Path(scratch))).install()


def _pass_on_to_children(scratch: Path) -> None:
    """Put our ``sitecustomize`` on each child's PYTHONPATH, even if the script passes ``env``."""
    startup = str(scratch / "startup")
    popen: Any = subprocess.Popen
    start = popen.__init__

    def search_path(environment: Mapping[str, str]) -> str:
        folders = os.fspath(environment.get("PYTHONPATH", "")).split(os.pathsep)
        others = [folder for folder in folders if folder not in ("", startup)]
        return os.pathsep.join([startup, *others])

    @wraps(start)
    def start_guarded(*args: Any, env: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        environment = os.environ if env is None else env
        start(*args, env={**environment, "PYTHONPATH": search_path(environment)}, **kwargs)

    os.environ["PYTHONPATH"] = search_path(os.environ)
    popen.__init__ = start_guarded


def _hold_child(scratch: Path, danger: Danger) -> NoReturn:
    """In a child process: leave a file that tells the parent of the danger, and block."""
    (scratch / "held" / str(os.getpid())).write_text(json.dumps(danger))
    hold_thread()


def hold_thread() -> NoReturn:
    """Block this thread until the process is killed.

    Raising an exception would run the script's ``finally`` blocks, which often save or delete.
    """
    while True:
        with suppress(BaseException):
            mute_signal_handlers()
            time.sleep(60)


def mute_signal_handlers() -> None:
    """Disable the script's signal handlers, which might raise or save a checkpoint.

    Python lets only the main thread do so.
    """
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, lambda *_: None)
