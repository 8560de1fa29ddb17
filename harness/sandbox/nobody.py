"""The last resort of root in a container: become a user whom the secrets' modes keep out."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

_NOBODY = 65534


def become_nobody(secrets: Iterable[Path], libraries: Iterable[Path]) -> None:
    """Raises PermissionError, and stays root, if that user could read a secret or not Python."""
    os.setgroups([])
    os.setgid(_NOBODY)
    # Python may be below a closed folder, such as /root. An open descriptor leads past that.
    handles = {folder: os.open(folder, os.O_PATH) for folder in libraries if folder.is_dir()}
    os.seteuid(_NOBODY)
    try:
        detours = {}
        for folder, handle in handles.items():
            if os.access(folder, os.R_OK, effective_ids=True):
                os.close(handle)
            else:
                detours[folder] = Path(f"/proc/self/fd/{handle}")
        exposed = any(_is_exposed(secret, detours) for secret in secrets)
        usable = opens(Path(_rerouted(os.__file__, detours)))
    finally:
        os.seteuid(0)
    if exposed or not usable:
        raise PermissionError
    if detours:
        _reroute_imports(detours)
    os.setuid(_NOBODY)


def opens(path: Path) -> bool:
    """Whether a file can be read, or for a folder, any file directly in it."""
    with suppress(OSError):
        if path.is_dir():
            return any(map(opens, (entry for entry in path.iterdir() if entry.is_file())))
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        return True
    return False


def _is_exposed(secret: Path, detours: Mapping[Path, Path]) -> bool:
    ways = [secret, *(way / os.path.relpath(secret, folder) for folder, way in detours.items())]
    return any(opens(way) or os.path.exists(f"{way}/.") for way in ways)


def _rerouted(path: str, detours: Mapping[Path, Path]) -> str:
    for folder, way in detours.items():
        if Path(path).is_relative_to(folder):
            return str(way / Path(path).relative_to(folder))
    return path


def _reroute_imports(detours: Mapping[Path, Path]) -> None:
    packages = (getattr(m, "__dict__", {}).get("__path__") for m in list(sys.modules.values()))
    for paths in [sys.path, *packages]:
        if isinstance(paths, list):
            paths[:] = [_rerouted(path, detours) for path in paths]
