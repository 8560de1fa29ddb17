"""Hides files by switching from root to the user nobody, whom their permissions keep out.

This is the last resort in a container. A *secret* is a path that students' code must not read. A
*detour* is a path through /proc/self/fd to a library folder that the user nobody could not
otherwise reach.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_NOBODY = 65534


def become_nobody(secrets: Iterable[Path], libraries: Iterable[Path], home: Path) -> None:
    """Switch this process from root to the user nobody, for good, and give that user the home.

    Raises PermissionError, and stays root, if that user could read a secret or could not read
    Python's own library.
    """
    os.setgroups([])
    os.setgid(_NOBODY)
    # Python may be below a closed folder, such as /root. An open descriptor leads past that.
    handles = {folder: os.open(folder, os.O_PATH) for folder in libraries if folder.is_dir()}
    os.seteuid(_NOBODY)  # For a trial only. Unlike setuid, this can be undone.
    try:
        detours = {}  # For each closed folder, the path by which it can be reached.
        for folder, handle in handles.items():
            if os.access(folder, os.R_OK, effective_ids=True):
                os.close(handle)
            else:
                detours[folder] = Path(f"/proc/self/fd/{handle}")
        exposed = any(_is_exposed(secret, detours) for secret in secrets)
        python_is_readable = can_read(Path(_rerouted(os.__file__, detours)))
    finally:
        os.seteuid(0)
    if exposed or not python_is_readable:
        raise PermissionError
    if detours:
        _reroute_imports(detours)
    for path in [home, *home.rglob("*")]:
        os.chown(path, _NOBODY, _NOBODY)
    os.setuid(_NOBODY)


def can_read(path: Path) -> bool:
    """Whether a file can be read, or for a folder, any file directly in it."""
    with suppress(OSError):
        if path.is_dir():
            return any(map(can_read, (entry for entry in path.iterdir() if entry.is_file())))
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        return True
    return False


def _is_exposed(secret: Path, detours: Mapping[Path, Path]) -> bool:
    """Whether a secret can be read or entered, by its own path or by way of a detour."""
    ways = [secret]
    for folder, detour in detours.items():
        ways.append(detour / os.path.relpath(secret, folder))
    return any(can_read(way) or os.path.exists(f"{way}/.") for way in ways)


def _rerouted(path: str, detours: Mapping[Path, Path]) -> str:
    """The path by way of its detour, if it lies in a folder that has one."""
    for folder, way in detours.items():
        if Path(path).is_relative_to(folder):
            return str(way / Path(path).relative_to(folder))
    return path


def _reroute_imports(detours: Mapping[Path, Path]) -> None:
    """Put the detours into ``sys.path``, and into each imported package's ``__path__``."""
    search_paths = [sys.path]
    for module in list(sys.modules.values()):
        # Reading module.__path__ directly would make a lazy module load.
        search_paths.append(getattr(module, "__dict__", {}).get("__path__", []))
    for paths in search_paths:
        if isinstance(paths, list):
            paths[:] = [_rerouted(path, detours) for path in paths]
