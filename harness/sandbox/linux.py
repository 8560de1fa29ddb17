"""The kernel's means for a process to give up rights: Landlock, namespaces and seccomp.

Each works after a fork and without privileges, and raises OSError where it is not on offer.
"""

import ctypes
import errno
import os
import signal
import struct
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from gnncheck.processes import has_safe_fork

_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_CLONE_THREAD = 0x10000
_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_REC = 0x4000

# Landlock's system calls, and the constants of linux/landlock.h.
_LANDLOCK_CREATE = 444
_LANDLOCK_ADD = 445
_LANDLOCK_RESTRICT = 446
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_WRITE_FILE = 2
_READ_FILE = 4
_READ_FOLDER = 8
#: How many rights over files each version of Landlock knows. The third adds truncation.
_LANDLOCK_RIGHTS = {1: 13, 2: 14, 3: 15}

# libseccomp's actions, and its ways to compare an argument.
_ALLOW = 0x7FFF0000
_REFUSE = 0x00050000
_EQUALS = 4
_MASKED_EQUALS = 7
#: All that computing needs. No sockets, programs, processes or changes to files are among them.
_HARMLESS_CALLS = (
    "access arch_prctl brk clock_getres clock_gettime clock_nanosleep close dup dup2 dup3 exit "
    "exit_group faccessat faccessat2 fstat futex get_mempolicy getcpu getcwd getdents64 getegid "
    "geteuid getgid getpid getppid getrandom getrlimit getrusage gettid gettimeofday getuid lseek "
    "lstat madvise membarrier mmap mprotect mremap munmap nanosleep newfstatat poll ppoll pread64 "
    "pselect6 read readlink readlinkat readv restart_syscall rseq rt_sigaction rt_sigprocmask "
    "rt_sigreturn sched_getaffinity sched_yield select set_robust_list sigaltstack stat statx "
    "sysinfo time times uname write writev"
)
#: F_GETFD, F_SETFD, F_GETFL, F_SETFL and F_DUPFD_CLOEXEC. Others can signal or lock.
_HARMLESS_FCNTL = (1, 2, 3, 4, 1030)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


@cache
def libseccomp() -> ctypes.CDLL:
    return ctypes.CDLL("libseccomp.so.2")


def _call(function: str, *arguments: int | bytes | None) -> int:
    """Call a function of libc, and raise OSError if it fails."""
    as_longs = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc(), function)(*as_longs)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def can_fork() -> bool:
    """Whether this is Linux, and a fork works."""
    return has_safe_fork() and works_in_a_child(lambda: None)


def works_in_a_child(step: Callable[[], object]) -> bool:
    """Try a step that cannot be undone in a process that is thrown away."""
    try:
        with warnings.catch_warnings(action="ignore"):
            child = os.fork()
    except (OSError, RuntimeError):
        return False
    if not child:
        try:
            step()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def die_with_parent() -> None:
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def landlock(readable: Iterable[Path], listable: Iterable[Path]) -> bool:
    """Allow only reading, of these paths. True if Landlock is new enough to stop every write."""
    allowed = [(path, _READ_FOLDER) for path in listable]
    for path in readable:
        allowed.append((path, _READ_FILE | _READ_FOLDER if path.is_dir() else _READ_FILE))
    allowed.append((Path(os.devnull), _WRITE_FILE))

    version = min(_call("syscall", _LANDLOCK_CREATE, None, 0, _ASK_FOR_VERSION), 3)
    # Each right that the rules name is refused, except where a rule gives it.
    every_right = struct.pack("Q", (1 << _LANDLOCK_RIGHTS[version]) - 1)
    rules = _call("syscall", _LANDLOCK_CREATE, every_right, len(every_right), 0)
    try:
        for path, rights in allowed:
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights, handle)
            _call("syscall", _LANDLOCK_ADD, rules, _PATH_BENEATH, rule, 0)
            os.close(handle)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    finally:
        os.close(rules)
    return version == 3


def private_root(readable: Iterable[Path]) -> None:
    """Move to a file system that holds only these paths."""
    user, group = os.getuid(), os.getgid()
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    root = Path("/sys/fs")  # Any folder will do that every Linux has and that Python never needs.
    _call("mount", b"tmpfs", bytes(root), b"tmpfs", 0, None)
    for path in readable:
        inside = root / path.relative_to("/")
        if inside.exists():  # A folder above it has been mounted already.
            continue
        if path.is_dir():
            inside.mkdir(parents=True)
        else:
            inside.parent.mkdir(parents=True, exist_ok=True)
            inside.touch()
        _call("mount", bytes(path), bytes(inside), None, _MS_BIND | _MS_REC, None)
    os.chroot(root)
    os.chdir("/")


def seccomp(*, may_open_to_write: bool) -> None:
    """Refuse every system call that plain computing does not need."""
    library = libseccomp()
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_REFUSE | errno.EACCES))

    def rule(name: str, only_if: bytes | None = None, action: int = _ALLOW) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number < 0:  # Not every processor has every call.
            return
        conditions = 0 if only_if is None else 1
        if failure := library.seccomp_rule_add_array(context, action, number, conditions, only_if):
            raise OSError(-failure, f"seccomp refused a rule for {name}")

    for name in _HARMLESS_CALLS.split():
        rule(name)
    if may_open_to_write:
        rule("open")
        rule("openat")
    else:
        writing_flags = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
        rule("open", _bits_equal(argument=1, mask=writing_flags, value=0))
        rule("openat", _bits_equal(argument=2, mask=writing_flags, value=0))
    for command in _HARMLESS_FCNTL:
        rule("fcntl", _equals(argument=1, value=command))
    for name in ("kill", "tgkill"):
        rule(name, _equals(argument=0, value=os.getpid()))
    # Limits may be read, and not set.
    rule("prlimit64", _equals(argument=2, value=0))
    # Threads may be started, and not processes.
    rule("clone", _bits_equal(argument=0, mask=_CLONE_THREAD, value=_CLONE_THREAD))
    # seccomp cannot see clone3's flags. If it reports the call as missing, libc uses clone.
    rule("clone3", action=_REFUSE | errno.ENOSYS)
    if failure := library.seccomp_load(context):
        raise OSError(-failure, "seccomp is not available")


def _equals(argument: int, value: int) -> bytes:
    """A condition on a system call's argument, as libseccomp's ``scmp_arg_cmp``."""
    return struct.pack("IIQQ", argument, _EQUALS, value, 0)


def _bits_equal(argument: int, mask: int, value: int) -> bytes:
    return struct.pack("IIQQ", argument, _MASKED_EQUALS, mask, value)
