"""The older files that the guard lets a script change after all: locks, bytecode and caches.

They hold nobody's work, and ordinary scripts cannot run without changing them.
"""

import os
import sys
import traceback
from pathlib import Path
from types import FrameType

from gnncheck.installed import INSTALLED
from gnncheck.scripts.guard.paths import content_path, is_inside

#: These can be links to whichever file the output is sent to.
OUTPUT_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")
_LOCK_SUFFIXES = (".lock", ".lck")
#: Room for a process's number and a host's name. A file such as uv.lock is far larger.
_MAX_LOCK_BYTES = 256


def is_disposable(path: str) -> bool:
    """Whether the code that is now running may change this existing path."""
    is_bytecode = Path(path).parent.name == "__pycache__"
    is_kernel_setting = path.startswith(("/proc/", "/sys/"))
    if is_bytecode or is_kernel_setting or _is_lock_of_filelock(path):
        return True
    return is_importing_library() and any(is_inside(path, each) for each in _cache_folders())


def is_empty_lock(path: str) -> bool:
    """Whether this is an empty lock file, which is opened for writing only to be locked."""
    return path.endswith(_LOCK_SUFFIXES) and os.lstat(path).st_size == 0


def is_importing_library() -> bool:
    """Whether this thread is inside the import of an installed library."""
    for frame in _stack():
        is_import = frame.f_code.co_name == "<module>" and _package(frame) != "__main__"
        if is_import and frame.f_code.co_filename.startswith(INSTALLED):
            return True
    return False


def _is_lock_of_filelock(path: str) -> bool:
    """Whether the ``filelock`` package is at work, on a file that holds no data.

    The size matters because filelock empties and removes whichever file it is given.
    """
    size = os.lstat(path).st_size
    looks_like_lock = size == 0 or (path.endswith(_LOCK_SUFFIXES) and size <= _MAX_LOCK_BYTES)
    return looks_like_lock and any(_package(frame) == "filelock" for frame in _stack())


def _cache_folders() -> list[str]:
    usual = ["~/.cache", "~/Library/Caches", "~/.matplotlib"]
    chosen = [os.environ.get(name) for name in ("XDG_CACHE_HOME", "MPLCONFIGDIR")]
    return [content_path(os.path.expanduser(each)) for each in (*usual, *chosen) if each]


def _stack() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
