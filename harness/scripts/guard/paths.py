"""Turns a path, as a script gives it, into the one form in which the file guard records it."""

import os
import sys

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def content_path(path: AnyPath) -> str:
    """The file that a write to ``path`` reaches, through any links."""
    return os.path.realpath(os.fsdecode(path))


def entry_path(path: AnyPath, dir_fd: int | None = None) -> str:
    """What removing or renaming ``path`` affects: a link itself, and not what it points to."""
    text = os.fsdecode(path)
    if dir_fd is not None and dir_fd >= 0:  # Audit events give a negative number for none.
        text = os.path.join(_folder_of(dir_fd), text)
    folder, name = os.path.split(text)
    if name in ("", os.curdir, os.pardir):
        return os.path.realpath(text)
    return os.path.join(os.path.realpath(folder), name)


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        padded = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
        return os.fsdecode(padded.rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")
