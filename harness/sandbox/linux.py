"""The three features of Linux by which a process gives up rights before it runs a student's code.

- *Landlock* lets the process open only some paths.
- A *mount namespace* gives the process a private root, in which only some paths exist.
- *seccomp* lets the process make only some system calls.

The process's *home* is the one folder in which it may still write. Each feature works after a fork
and without privileges. Its function here raises OSError if this machine does not offer it.
"""

import ctypes
import errno
import os
import signal
import struct
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from gnncheck.processes import has_safe_fork

# The constants of linux/prctl.h, linux/sched.h and linux/mount.h.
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
_REMOVE_FOLDER = 1 << 4
_REMOVE_FILE = 1 << 5
_MAKE_FOLDER = 1 << 7
_MAKE_FILE = 1 << 8
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_READ = _READ_FILE | _READ_FOLDER
_CHANGE = (
    _WRITE_FILE | _REMOVE_FOLDER | _REMOVE_FILE | _MAKE_FOLDER | _MAKE_FILE | _MOVE | _TRUNCATE
)
#: How many rights over files each version of Landlock knows. The third adds truncation.
_NUM_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15}

# The system call mount_setattr, and the constants of linux/mount.h and linux/fcntl.h.
_MOUNT_SETATTR = 442
_MOUNT_READ_ONLY = 1
_AT_CURRENT_FOLDER = -100
_AT_RECURSIVE = 0x8000

#: The files in /proc/self that libraries read. `environ` is left out, since it would show the
#: teacher's environment variables.
_ABOUT_ITSELF = "auxv cgroup limits maps mountinfo mounts smaps smaps_rollup stat statm status"
#: Descriptors that must stay open are moved up to here, out of the way of the code's own.
_FIRST_KEPT_DESCRIPTOR = 512

# libseccomp's actions, and its ways to compare an argument.
_ALLOW = 0x7FFF0000
_REFUSE = 0x00050000
_EQUALS = 4
_MASKED_EQUALS = 7
#: All that computing needs. No sockets, programs, processes or changes to files are among them.
_HARMLESS_CALLS = (
    "access arch_prctl brk chdir clock_getres clock_gettime clock_nanosleep close dup dup2 dup3 "
    "exit exit_group faccessat faccessat2 fchdir fstat futex get_mempolicy getcpu getcwd "
    "getdents64 getegid geteuid getgid getpid getppid getrandom getrlimit getrusage gettid "
    "gettimeofday getuid lseek lstat madvise membarrier mmap mprotect mremap munmap nanosleep "
    "newfstatat pipe pipe2 poll ppoll pread64 pselect6 read readlink readlinkat readv "
    "restart_syscall rseq rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity sched_yield "
    "select set_robust_list sigaltstack stat statx sysinfo time times umask uname write writev"
)
#: The system calls that change files, and that Landlock or a private root keeps within the home.
#: Left out are chmod, chown and truncate, which Landlock does not always stop, and the calls that
#: make links.
_WRITING_CALLS = (
    "fdatasync flock fsync ftruncate mkdir mkdirat msync pwrite64 rename renameat renameat2 rmdir "
    "unlink unlinkat"
)
#: F_GETFD, F_SETFD, F_GETFL, F_SETFL and F_DUPFD_CLOEXEC. Other commands of fcntl can send signals,
#: or lock files.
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
    """Whether ``step`` succeeds. It is tried in a forked process, since it may be irreversible."""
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


def own_process_files() -> list[Path]:
    """The entries of /proc/self that confined code may read, under this process's number."""
    paths = [Path("/proc/self").resolve() / name for name in _ABOUT_ITSELF.split()]
    return [path for path in paths if path.exists()]


def landlock(readable: Iterable[Path], listable: Iterable[Path], home: Path) -> None:
    """Let this process read only ``readable`` and its own /proc files, and write only in its home.

    It may also list the folders in ``listable``, without reading the files in them.
    """
    version = min(_call("syscall", _LANDLOCK_CREATE, None, 0, _ASK_FOR_VERSION), 3)
    every_right = (1 << _NUM_RIGHTS_BY_VERSION[version]) - 1
    about_itself = own_process_files()
    allowed = [(path, _READ_FOLDER) for path in [*listable, *{p.parent for p in about_itself}]]
    for path in [*readable, *about_itself]:
        allowed.append((path, _READ if path.is_dir() else _READ_FILE))
    allowed.append((Path(os.devnull), _WRITE_FILE))
    allowed.append((home, (_READ | _CHANGE) & every_right))

    # Each right that the rules name is refused, except where a rule gives it.
    handled = struct.pack("Q", every_right)
    rules = _call("syscall", _LANDLOCK_CREATE, handled, len(handled), 0)
    try:
        # A Landlock rule is tied to a file's inode. The kernel may discard the inode of a /proc
        # file that nobody holds open, and make a new one later, which the rule would not cover.
        for path in about_itself:
            _keep_open(path)
        for path, rights in allowed:
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights, handle)
            _call("syscall", _LANDLOCK_ADD, rules, _PATH_BENEATH, rule, 0)
            os.close(handle)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    finally:
        os.close(rules)


def _keep_open(path: Path) -> None:
    """Hold the path open for the rest of this process's life."""
    import fcntl  # Not at the top, since Windows has no fcntl and also imports this file.

    handle = os.open(path, os.O_PATH)
    with suppress(OSError):  # Under a low limit on descriptors, it stays where it is.
        fcntl.fcntl(handle, fcntl.F_DUPFD, _FIRST_KEPT_DESCRIPTOR)
        os.close(handle)


def private_root(readable: Iterable[Path], home: Path) -> bool:
    """Move to a file system that holds only these paths, the home and its own process's files.

    Returns whether the kernel is new enough to make all but the home read-only.
    """
    user, group = os.getuid(), os.getgid()
    # A new user namespace grants the right to mount. The process keeps its own ids inside it.
    _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # The new root is an empty tmpfs. It must be mounted on some folder that every Linux has.
    root = Path("/sys/fs")
    _call("mount", b"tmpfs", bytes(root), b"tmpfs", 0, None)
    for path in [*readable, *own_process_files()]:
        inside = root / path.relative_to("/")
        if inside.exists():  # A folder above it has been mounted already.
            continue
        if not path.exists():  # It is below /sys/fs, so the tmpfs now hides it.
            continue
        if path.is_dir():
            inside.mkdir(parents=True)
        else:
            inside.parent.mkdir(parents=True, exist_ok=True)
            inside.touch()
        _bind(path, inside)
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/self").symlink_to(os.readlink("/proc/self"))
    home_inside = root / home.relative_to("/")
    home_inside.mkdir(parents=True, exist_ok=True)
    is_read_only = _make_read_only(root)
    _bind(home, home_inside)
    os.chroot(root)
    os.chdir("/")
    return is_read_only


def _bind(path: Path, inside: Path) -> None:
    _call("mount", bytes(path), bytes(inside), None, _MS_BIND | _MS_REC, None)


def _make_read_only(root: Path) -> bool:
    """Try to make a mount read-only, and all those below it."""
    change = struct.pack("4Q", _MOUNT_READ_ONLY, 0, 0, 0)
    place = _AT_CURRENT_FOLDER, bytes(root), _AT_RECURSIVE
    try:
        _call("syscall", _MOUNT_SETATTR, *place, change, len(change))
    except OSError:
        return False
    return True


def seccomp(*, may_write: bool) -> None:
    """Refuse every system call that plain computing does not need.

    ``may_write`` allows changes to files. Landlock or a private root should then already keep those
    changes within the home, since seccomp cannot see paths.
    """
    library = libseccomp()
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_REFUSE | errno.EACCES))

    def rule(name: str, only_if: bytes | None = None, action: int = _ALLOW) -> None:
        """Allow a system call, under a condition on its arguments if ``only_if`` gives one."""
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number < 0:  # Not every processor has every call.
            return
        conditions = 0 if only_if is None else 1
        if failure := library.seccomp_rule_add_array(context, action, number, conditions, only_if):
            raise OSError(-failure, f"seccomp refused a rule for {name}")

    for name in _HARMLESS_CALLS.split():
        rule(name)
    for name, flags in ("open", 1), ("openat", 2):  # Each with the index of its flags argument.
        # Opening to read must not truncate, which older versions of Landlock would let through.
        rule(name, _bits_equal(flags, mask=os.O_ACCMODE | os.O_CREAT | os.O_TRUNC, value=0))
        if may_write:
            rule(name, _bits_equal(flags, mask=os.O_ACCMODE, value=os.O_WRONLY))
            rule(name, _bits_equal(flags, mask=os.O_ACCMODE, value=os.O_RDWR))
    if may_write:
        for name in _WRITING_CALLS.split():
            rule(name)
    for command in _HARMLESS_FCNTL:
        rule("fcntl", _equals(argument=1, value=command))
    for name in ("kill", "tgkill"):  # The process may send signals only to itself.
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
    """The condition that the argument's bits in ``mask`` are ``value``."""
    return struct.pack("IIQQ", argument, _MASKED_EQUALS, mask, value)
