"""Finds the files that a subprocess of the user's script has made.

The guard lets a script change only its *own* files: those that it made in this run, which the
``Ledger`` lists. What its subprocesses make is added to that list here.
"""

import os
import subprocess
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from gnncheck.scripts.guard.command_lines import CommandReader
from gnncheck.scripts.guard.ledger import Ledger, tree
from gnncheck.scripts.guard.paths import content_path, entry_path


class Launch:
    """One run of a program. Create this before the program starts, so that it sees what is new.

    The program is credited with the new paths that its command names, and with whatever appears
    in a folder where it downloads or unpacks. Any other new file may belong to another job.
    """

    def __init__(self, command: CommandReader, ledger: Ledger) -> None:
        self._ledger = ledger
        paths = [entry_path(each) for each in (*command.named, *command.created)]
        self._missing = [_topmost_missing(each) for each in paths if not os.path.lexists(each)]
        # What the program adds under these is the script's too.
        self._own = [each for each in map(entry_path, command.named) if ledger.is_own(each)]
        # The `workplaces` are the folders in which the command downloads or unpacks.
        self._listings = {each: _listing(each) for each in map(content_path, command.workplaces)}

    def record_what_it_made(self) -> None:
        made = [*self._missing, *self._own]
        for folder, before in self._listings.items():
            old_inodes = set(before.values())  # A file that was only renamed keeps its inode.
            for name, inode in _listing(folder).items():
                if name not in before and inode not in old_inodes:
                    made.append(os.path.join(folder, name))
        for top in set(made):
            for path in tree(top):
                self._ledger.add(path)


class Launches(threading.local):
    """Tells each ``Launch`` when its program has ended, for which Python has no audit event."""

    #: The launch that this thread is about to start. The handler of its audit event sets this.
    latest: Launch | None = None

    def install(self) -> None:
        """Patch ``os.system`` and ``subprocess.Popen`` for the whole process."""
        system, start = os.system, subprocess.Popen.__init__

        @wraps(system)
        def system_and_record(command: Any) -> int:
            status = system(command)
            if launch := self._take_latest():
                launch.record_what_it_made()
            return status

        @wraps(start)
        def start_and_remember(process: Any, *args: Any, **kwargs: Any) -> None:
            start(process, *args, **kwargs)
            process._gnncheck_launch = self._take_latest()

        vars(os)["system"] = system_and_record
        popen: Any = subprocess.Popen
        popen.__init__ = start_and_remember
        popen.wait = _recording_the_end(popen.wait)
        popen.poll = _recording_the_end(popen.poll)

    def _take_latest(self) -> Launch | None:
        launch, self.latest = self.latest, None
        return launch


def _recording_the_end(method: Callable[..., int | None]) -> Callable[..., int | None]:
    """Wrap ``Popen.wait`` or ``poll``, to record what the program made once it has exited."""

    @wraps(method)
    def call(process: Any, *args: Any, **kwargs: Any) -> int | None:
        status = method(process, *args, **kwargs)
        if status is not None and (launch := vars(process).pop("_gnncheck_launch", None)):
            launch.record_what_it_made()
        return status

    return call


def _topmost_missing(path: str) -> str:
    """The highest folder above ``path`` that does not exist, or else ``path`` itself.

    A program that makes ``a/b/c`` makes the missing folders above it too.
    """
    parent = os.path.dirname(path)
    if parent == path or os.path.lexists(parent):
        return path
    return _topmost_missing(parent)


def _listing(folder: str) -> dict[str, int]:
    """The inode of each name in a folder, which may not exist yet."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.inode() for entry in entries}
    except OSError:
        return {}
