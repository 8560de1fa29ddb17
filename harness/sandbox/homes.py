"""A *home*: the one folder in which a child may write. It is removed when the child ends.

It holds the child's settings, its temporary folder, and its *work* folder, with a copy of each
data file that the task lets students' code read.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gnncheck.sandbox.errors import Exhausted, MachineFault
from gnncheck.sandbox.policy import ONE_THREAD

MAX_WRITTEN_BYTES = 256 << 20
_MAX_WRITTEN_ENTRIES = 1000
_PREFIX = "gnncheck-home-"
_WORK = "work"
_TEMPORARY = "tmp"
_PATH_OF_A_HOME = re.compile(rf"""[^\s'"(]*{_PREFIX}\w+""")
#: What libraries must be told to run with no screen, no GPU and no further process.
_FOR_LIBRARIES = {
    "CUDA_VISIBLE_DEVICES": "",
    "DGLBACKEND": "pytorch",
    "JOBLIB_MULTIPROCESSING": "0",
    "MPLBACKEND": "agg",
    **ONE_THREAD,
}


class Home:
    """The parent's handle on a new home. Raises MachineFault if it cannot be made.

    Args:
        data_files: files to copy into the work folder, by their paths there.
    """

    def __init__(self, scratch: Path | None, data_files: Mapping[str, Path] | None = None) -> None:
        self._data_bytes = 0
        self._data_entries = 0
        try:
            self._folder = tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=scratch, ignore_cleanup_errors=True
            )
            self.path = Path(self._folder.name).resolve()
            self._fill(data_files or {})
        except OSError as error:
            raise MachineFault(f"its folder could not be set up ({error.strerror})") from None

    @property
    def work_folder(self) -> Path:
        return self.path / _WORK

    def _fill(self, data_files: Mapping[str, Path]) -> None:
        (self.path / _WORK).mkdir()
        (self.path / _TEMPORARY).mkdir()
        for name, original in data_files.items():
            copy = self.path / _WORK / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
            self._data_bytes += copy.stat().st_size
            self._data_entries += len(Path(name).parts)

    def require_within_limits(self) -> None:
        """Raise Exhausted if the child has written too much."""
        size = 0
        with suppress(OSError):  # The child may be changing what is counted.
            for count, entry in enumerate(_entries(self.path)):
                size += entry.stat(follow_symlinks=False).st_size
                is_too_large = size >= self._data_bytes + MAX_WRITTEN_BYTES
                if is_too_large or count > self._data_entries + _MAX_WRITTEN_ENTRIES:
                    limits = f"{MAX_WRITTEN_BYTES >> 20} MB or {_MAX_WRITTEN_ENTRIES:,} files"
                    raise Exhausted(f"it wrote more than the limit of {limits}")

    def remove(self) -> None:
        with suppress(RecursionError):  # From folders that are nested a thousand deep.
            self._folder.cleanup()


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    waiting = [str(folder)]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for one run's homes, which is removed even if their makers are killed."""
    with tempfile.TemporaryDirectory(prefix="gnncheck-", ignore_cleanup_errors=True) as name:
        # Code that runs as another user may reach its own home, and cannot list the others.
        os.chmod(name, 0o711)
        yield Path(name)


def move_into(home: Path) -> None:
    """In the child: work in the home, and have libraries keep their files there."""
    temporary = str(home / _TEMPORARY)
    os.environ.update(_FOR_LIBRARIES, HOME=str(home), USERPROFILE=str(home), USER="student")
    os.environ.update(TMPDIR=temporary, TEMP=temporary, TMP=temporary)
    tempfile.tempdir = temporary
    os.chdir(home / _WORK)


def without_home(text: str) -> str:
    """The text with `~` for the path of a home."""
    return _PATH_OF_A_HOME.sub("~", text) if _PREFIX in text else text
