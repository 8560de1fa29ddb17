"""Adds what Python's audit events leave out: ``dir_fd`` in ``os.open``, and ``file.truncate``.

The guard on a script's writes listens to those events.
"""

import builtins
import io
import os
import sys
import weakref
from functools import update_wrapper
from typing import Any

from gnncheck.scripts.guard.paths import AnyPath, entry_path

WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
_builtin_open, _os_open = builtins.open, os.open


def install_missing_events() -> None:
    vars(builtins)["open"] = vars(io)["open"] = update_wrapper(_Open(), _builtin_open)
    vars(os)["open"] = update_wrapper(_OsOpen(), _os_open)
    if _os_open in os.supports_dir_fd:
        os.supports_dir_fd.add(os.open)


# The replacements are callable objects. Code may store open() as a class attribute, where a Python
# function would become a method, as the built-in function does not.


class _OsOpen:
    """Replaces ``os.open``. It opens by the full path, since the audit event omits ``dir_fd``."""

    def __call__(
        self, path: AnyPath, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        if dir_fd is not None and flags & WRITING:
            return _os_open(entry_path(path, dir_fd), flags, mode)
        return _os_open(path, flags, mode, dir_fd=dir_fd)


class _Open:
    """Replaces ``open``, so that truncating a file opened for appending raises an audit event."""

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = _builtin_open(file, mode, *args, **kwargs)
        if "a" in mode:  # Any other way of opening a file for writing is judged as it opens.
            binary = getattr(opened, "buffer", opened)
            _announce_truncation(getattr(binary, "raw", binary))
        return opened

    def __reduce__(self) -> str:
        return "open"  # Pickled by name, as the built-in is.


def _announce_truncation(raw: Any) -> None:
    reference = weakref.ref(raw)  # A strong one would keep the file open after its last use.

    def truncate(size: int | None = None) -> int:
        file: Any = reference()
        sys.audit("os.truncate", file.fileno(), size)
        return io.FileIO.truncate(file, size)

    raw.truncate = truncate
