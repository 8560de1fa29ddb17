"""Keeps the files that a script overwrites or removes before it is stopped, and puts them back.

Scripts often begin by clearing the last run's folder, or by saving their untrained weights. The
record is on disk, so that the command can put things back after the script's process has died.
"""

import filecmp
import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

#: Each entry is a folder with the file's path, and its old content unless it is to be removed.
_PATH, _CONTENT = "path", "content"


class Originals:
    """The files that were there before now, with copies in the empty ``folder``."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._started = folder, time.time()
        self._entered: set[str] = set()
        self._unwanted: set[str] = set()

    def keep(self, path: str) -> None:
        """Copy a file that is about to be lost. Not a folder, which ``tempfile`` "opens" too."""
        if path not in self._entered and self._is_original(path):
            entry = Path(mkdtemp(dir=self._folder))
            shutil.copy2(path, entry / _CONTENT)
            self._enter(entry, path)

    def keep_all_in(self, folder: str) -> None:
        """Copy the files of a folder that is about to be removed."""
        if not os.path.islink(folder):
            for parent, _, names in os.walk(folder):
                for name in names:
                    self.keep(os.path.join(parent, name))

    def remove_later(self, path: str) -> None:
        """Have a file that is about to be made removed again."""
        self._unwanted.add(path)
        if path not in self._entered:
            self._enter(Path(mkdtemp(dir=self._folder)), path)

    def follow(self, source: str, destination: str) -> None:
        """A file is about to be moved or copied: what is to be removed stays so."""
        self.keep(destination)
        if source in self._unwanted:
            self.remove_later(destination)

    def _is_original(self, path: str) -> bool:
        """An empty file is left out, since it is often a lock."""
        try:
            found = os.lstat(path)
        except OSError:
            return False
        # Unpacking an archive gives new files old times of modification.
        is_old = max(found.st_mtime, found.st_ctime) < self._started
        return is_old and stat.S_ISREG(found.st_mode) and found.st_size > 0

    def _enter(self, entry: Path, path: str) -> None:
        """The path is written last, so that half a copy is never put back."""
        self._entered.add(path)
        (entry / _PATH).write_bytes(os.fsencode(path))


def put_back(folder: Path) -> list[Path]:
    """Undo what :class:`Originals` recorded in ``folder``, and list the files that came back."""
    restored = []
    for record in folder.glob(f"*/{_PATH}"):
        path, content = Path(os.fsdecode(record.read_bytes())), record.with_name(_CONTENT)
        if content.exists() and path.is_file() and filecmp.cmp(path, content):
            record.unlink()
            continue
        with suppress(FileNotFoundError):
            path.unlink()  # The script may still have it open.
        if content.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(content, path)
            restored.append(path)
        record.unlink()
    return sorted(restored)
