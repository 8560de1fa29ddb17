"""Confines the process that is about to run a student's code, and reports what held.

A *secret* is a path that the code must not read, such as the solution or gnncheck's own files. A
*means* is a mechanism that hides files: Landlock, a mount namespace, or becoming the user nobody.
System calls are filtered separately, by seccomp. The *home* is the one folder in which the code may
write.
"""

import os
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
from gnncheck.sandbox.homes import MAX_WRITTEN_BYTES, move_into
from gnncheck.sandbox.meter import most_seconds
from gnncheck.sandbox.nobody import become_nobody, can_read
from gnncheck.sandbox.policy import Policy

_SYSTEM_PATHS = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/usr/share/zoneinfo",
    "/dev/null",
    "/dev/urandom",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/fs/cgroup/cpu.max",
    "/sys/fs/cgroup/cpu/cpu.cfs_period_us",
    "/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
    "/sys/devices/system/cpu",
)
#: The modules of the reference that marking itself needs. The others are answers.
_ANSWER_FREE_MODULES = (
    "gnncheck.reference.errors",
    "gnncheck.reference.limits",
    "gnncheck.reference.placeholders",
    "gnncheck.reference.graphs",
)


@dataclass(frozen=True)
class View:
    """The file system as a student may see it: Python and its libraries, less the secrets."""

    secrets: tuple[Path, ...]
    readable: tuple[Path, ...]
    #: Folders that hold a secret, so that only their other entries are readable.
    listable: tuple[Path, ...]

    @classmethod
    def without(cls, secrets: Iterable[Path]) -> "View":
        our_code = [Path(package.__path__[0]) for package in (gnncheck, gnncheck.reference)]
        hidden = {path.resolve() for path in [*secrets, *our_code]}
        holders = {folder for path in hidden for folder in path.parents}
        listable = []

        def open_parts(path: Path) -> Iterator[Path]:
            """The paths to allow: ``path`` itself or, if a secret lies below it, the rest of it.

            Each folder that is split up in this way is appended to ``listable``.
            """
            real = path.resolve()
            if real in hidden:  # Even if it holds another secret.
                return
            if real in holders:
                listable.append(path)
                for entry in path.iterdir():
                    # A link needs no rule of its own, and a rule would open up what it points to.
                    if not entry.is_symlink():
                        yield from open_parts(entry)
            else:
                yield path

        readable: list[Path] = []
        for root in library_folders():
            readable += open_parts(root)
        return cls(tuple(sorted(hidden)), tuple(readable), tuple(listable))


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
    return not all(name.startswith(_ANSWER_FREE_MODULES) for name in loaded)


def confine(policy: Policy, view: View, home: Path) -> dict[str, Any]:
    """Give up this process's rights for good, and say which protections now hold."""
    import resource  # Windows has none, and imports this file.

    def limit(kind: int, most: int) -> bool:
        return _works(lambda: resource.setrlimit(kind, (most, most)))

    os.environ.clear()
    limit(resource.RLIMIT_CORE, 0)
    limit(resource.RLIMIT_FSIZE, MAX_WRITTEN_BYTES)
    # The parent counts the time. This ends code that runs on while the parent is not looking.
    limit(resource.RLIMIT_CPU, most_seconds(policy))
    address_space = psutil.Process().memory_info().vms + policy.memory_bytes
    memory_limited = limit(resource.RLIMIT_AS, address_space)

    _works(linux.libseccomp)  # Load the library now, while its file can still be read.
    means, may_write = _hide_files(policy, view, home)
    _works(linux.die_with_parent)
    move_into(home)
    filtered = _works(lambda: linux.seccomp(may_write=may_write))
    secrets_hidden = means is not None and not any(map(can_read, view.secrets))
    # Without seccomp, the code could ask a local service to read or write a file for it. A
    # throwaway container runs no such service.
    no_way_round = filtered or (secrets_hidden and policy.container)
    return {
        "means": [name for name in (means, "seccomp" if filtered else None) if name],
        "reading": secrets_hidden and no_way_round,
        "writing": no_way_round,
        "network": filtered,
        "processes": filtered,
        "no_answers_in_memory": not holds_answers(),
        "memory": memory_limited,
        "time": True,
        "output": True,
    }


def _hide_files(policy: Policy, view: View, home: Path) -> tuple[str | None, bool]:
    """Hide files by the first means that works. Returns it, and whether the code may write."""
    for means in policy.ways_to_hide_files:
        with suppress(OSError):
            if means == "landlock":
                linux.landlock(view.readable, view.listable, home)
                return means, True
            if means == "user":
                become_nobody(view.secrets, library_folders(), home)
                # That user can also write to /tmp, where the next student would find it.
                return means, policy.container
            # The means is "namespace". It is tried in a child first: a namespace cannot be left,
            # and inside one, root could no longer fall back on becoming nobody.
            if linux.works_in_a_child(lambda: _try_namespace(view, home)):
                # Writing is safe only if everything outside the home could be made read-only.
                may_write = linux.private_root(view.readable, home)
                return means, may_write
    return None, False


def _try_namespace(view: View, home: Path) -> None:
    linux.private_root(view.readable, home)
    linux.seccomp(may_write=False)  # Without the filter, code could leave its new root.


def _works(step: Callable[[], object]) -> bool:
    """Run ``step``, and say whether it succeeded."""
    with suppress(OSError, ValueError):
        step()
        return True
    return False
