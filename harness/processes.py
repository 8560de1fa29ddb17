"""Starting and ending processes, in the ways that Linux, macOS and Windows each allow.

A process's *family* is itself and all that it starts. Where the system has process groups, a
child leads one, so that its family can be killed with one signal.
"""

import os
import signal
import sys
from contextlib import suppress

#: The device files of the drivers for NVIDIA, for AMD, and for any GPU under WSL.
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def has_safe_fork() -> bool:
    """Windows has no fork, and on macOS one is not safe once the system's libraries are loaded."""
    return sys.platform == "linux" and hasattr(os, "fork")


def sees_a_gpu() -> bool:
    """Whether a process started from here could use a GPU. Asking torch would start the driver."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, _GPU_DRIVERS))


def lead_own_family() -> None:
    """In a child: leave Ctrl-C to the parent, and let :func:`kill_family` find what this starts."""
    if hasattr(os, "setsid"):
        os.setsid()
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def kill_family(pid: int) -> None:
    """Kill all that a process has started, and the process too if it leads a process group.

    Windows has no groups, so there the caller must kill the process itself.
    """
    if not hasattr(os, "killpg"):
        kill_descendants(pid)
        return
    kill_descendants(pid, outside_its_group=True)  # The group's signal would miss these.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def kill_descendants(pid: int, *, outside_its_group: bool = False) -> None:
    """Kill a living process's children, and theirs, or only those that have left its group."""
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error, ProcessLookupError):
                if outside_its_group and os.getpgid(child.pid) == pid:
                    continue
                child.kill()


def ending(code: int) -> str:
    """How a process with this exit code ended, as in "it died: Segmentation fault"."""
    if code < 0:  # A signal ended it.
        return f"died: {signal.strsignal(-code)}"
    if code >= 0xC0000000:  # What Windows gives for a crash.
        return f"died: error 0x{code:X}"
    return f"exited with status {code}"
