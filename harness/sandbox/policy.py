"""The limits under which students' code runs.

That code runs in a *child*: a process of its own, which is confined before the code is loaded.
Confining hides files from the child, and filters its system calls with seccomp.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from gnncheck.reference.errors import InputError

#: Environment variables that keep numerical libraries to one thread. A thread for each core would
#: use up the memory limit on a large machine.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Policy:
    """What a student's code gets for one task.

    Attributes:
        seconds: the processor time for loading the code. It gets as much again for answering.
        megabytes: the memory that it may use, beyond the libraries that were loaded beforehand.
        secrets: paths that the code must not read, beside gnncheck's own files.
        trust: whether to run the code even on a machine that cannot protect the files.
        ways_to_hide_files: what to try, in order: Linux's "landlock", a mount "namespace", or
            running the child as the "user" nobody, whom file permissions keep out.
        container: whether the machine is thrown away after one student. Hiding the files then
            counts as enough protection, even if system calls cannot be filtered.
        forks: whether children are forked and confined. Otherwise each is a new interpreter, which
            is not confined, and so must be trusted.
        scratch: where each child's own working folder is made. None means the system's temporary
            folder.
    """

    seconds: int = 10
    megabytes: int = 1024
    secrets: tuple[Path, ...] = ()
    trust: bool = False
    ways_to_hide_files: tuple[str, ...] = ("landlock", "namespace", "user")
    container: bool = False
    forks: bool = True
    scratch: Path | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.seconds <= 86_400:
            raise InputError(f"--timeout must be from 1 to 86400 seconds, got {self.seconds}")
        if not 64 <= self.megabytes <= 2**20:
            raise InputError(f"--memory must be from 64 to {2**20} MB, got {self.megabytes}")

    def with_limits(self, seconds: int | None, megabytes: int | None) -> "Policy":
        """The policy with other limits. None leaves a limit as it is."""
        seconds = self.seconds if seconds is None else seconds
        megabytes = self.megabytes if megabytes is None else megabytes
        return replace(self, seconds=seconds, megabytes=megabytes)

    @property
    def memory_bytes(self) -> int:
        return self.megabytes * 2**20

    def require_trust(self) -> None:
        """Raise InputError unless --trust was given. Call it if the files cannot be protected."""
        if not self.trust:
            raise InputError(
                "this machine cannot keep students' code away from the solution and the results. "
                "That takes Linux with libseccomp, and Landlock or user namespaces. "
                "Pass --trust to run the code all the same."
            )
