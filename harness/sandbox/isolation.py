"""Confines the process that is about to run a student's code, and reports what held."""

import os
import resource
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

import gnncheck
import gnncheck.reference
from gnncheck.sandbox import linux
from gnncheck.sandbox.policy import ONE_THREAD, Policy

_NOBODY = 65534
_SYSTEM_PATHS = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"),
    *("/dev/null", "/dev/urandom", "/proc/cpuinfo", "/sys/devices/system/cpu"),
)
#: The modules of the reference that marking itself needs. The others are answers.
_NO_ANSWERS = ("gnncheck.reference.errors", "gnncheck.reference.graphs")


@dataclass(frozen=True)
class View:
    """The file system as a student may see it: Python and its libraries, less the secrets."""

    secrets: tuple[Path, ...]
    readable: tuple[Path, ...]
    #: Folders that hold a secret, so that only their other entries are readable.
    listable: tuple[Path, ...]

    @classmethod
    def without(cls, secrets: Iterable[Path]) -> "View":
        own = [Path(package.__path__[0]) for package in (gnncheck, gnncheck.reference)]
        hidden = {path.resolve() for path in [*secrets, *own]}
        holders = {folder for path in hidden for folder in path.parents}
        listable = []

        def parts(path: Path) -> Iterator[Path]:
            real = path.resolve()
            if real in hidden:  # Even if it holds another secret.
                return
            if real in holders:
                listable.append(path)
                for entry in path.iterdir():
                    # A link needs no rule of its own, and a rule would open up what it points to.
                    if not entry.is_symlink():
                        yield from parts(entry)
            else:
                yield path

        readable = tuple(part for root in library_folders() for part in parts(root))
        return cls(tuple(sorted(hidden)), readable, tuple(listable))


@cache
def library_folders() -> tuple[Path, ...]:
    """Where this interpreter finds its modules and shared libraries."""
    paths: set[str | Path] = {
        *_SYSTEM_PATHS,
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        *(Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)),
        *(entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")),
    }
    return tuple(sorted({Path(path) for path in paths if os.path.exists(path)}))


def holds_answers() -> bool:
    """Whether a child of this process would inherit code that solves a task."""
    loaded = [name for name in sys.modules if name.startswith("gnncheck.reference.")]
    return not all(name.startswith(_NO_ANSWERS) for name in loaded)


def confine(policy: Policy, view: View) -> dict[str, Any]:
    """Give up this process's rights for good, and say which protections now hold."""
    os.chdir("/")
    os.environ.clear()
    os.environ.update(CUDA_VISIBLE_DEVICES="", MPLBACKEND="agg", **ONE_THREAD)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (policy.seconds, policy.seconds))
    room = psutil.Process().memory_info().vms + (policy.megabytes << 20)
    capped = _works(lambda: resource.setrlimit(resource.RLIMIT_AS, (room, room)))

    means, writes_stopped, filtered = None, False, False
    if sys.platform == "linux":
        means, writes_stopped = _close_files(policy.means, view)
        linux.die_with_parent()
        filtered = _works(lambda: linux.seccomp(may_open_to_write=writes_stopped))
    return {
        "means": [name for name in (means, "seccomp" if filtered else None) if name],
        # Unfiltered, code could ask a local service to read a file for it.
        "reading": filtered and means is not None and not any(map(_opens, view.secrets)),
        "writing": filtered,
        "network": filtered,
        "processes": filtered,
        "no_answers_in_memory": not holds_answers(),
        "memory": capped,
        "time": True,
        "output": True,
    }


def _close_files(choices: Iterable[str], view: View) -> tuple[str | None, bool]:
    """The first means that works, and whether it also stops every write."""
    for means in choices:
        with suppress(OSError):
            if means == "landlock":
                return means, linux.landlock(view.readable, view.listable)
            if means == "namespace":
                linux.private_root(view.readable)
            else:
                _become_nobody(view.secrets)
            return means, False
    return None, False


def _become_nobody(secrets: Iterable[Path]) -> None:
    """For root in a container that offers nothing better. The secrets' modes must close them."""
    os.setgroups([])
    os.setgid(_NOBODY)
    os.seteuid(_NOBODY)
    try:
        # Code that is right must still be able to import what it needs.
        usable = _opens(Path(os.__file__)) and _opens(Path(psutil.__file__))
        exposed = any(_opens(path) or os.path.exists(f"{path}/.") for path in secrets)
    finally:
        os.seteuid(0)
    if exposed or not usable:
        raise PermissionError
    os.setuid(_NOBODY)


def _opens(path: Path) -> bool:
    """Whether a file can be read, or for a folder, any file directly in it."""
    with suppress(OSError):
        if path.is_dir():
            return any(map(_opens, (entry for entry in path.iterdir() if entry.is_file())))
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        return True
    return False


def _works(step: Callable[[], object]) -> bool:
    with suppress(OSError, ValueError):
        step()
        return True
    return False
