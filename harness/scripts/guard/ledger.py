"""Records what a script has made in this run. Every other file is protected, however new it is."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path


class Ledger:
    """A set of facts about paths, such as "the script made this one".

    Each fact is an empty file in ``folder``, so threads and processes share the set with no lock.

    Paths are absolute, with the links among their folders resolved.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def add(self, path: str) -> None:
        """Record that the script made this path. For a folder, that does not cover its files."""
        self._record("made", path)

    def add_private_folder(self, path: str) -> None:
        """Record a folder that no other job knows of, so that all its files are the script's."""
        self._record("private", path)

    def add_link_to(self, protected: str) -> None:
        """Record a hard link to a protected file, so that writes through the link are refused."""
        self._record("linked", identity(os.stat(protected)))

    def is_own(self, path: str) -> bool:
        """Whether the script made this path, and so may remove or rename it."""
        if self._has("made", path):
            return True
        return any(self._has("private", str(each)) for each in (path, *Path(path).parents))

    def owns_content(self, path: str) -> bool:
        """Whether the script may overwrite this path: its own, and no link to a protected file."""
        return self.is_own(path) and not self._has("linked", identity(os.stat(path)))

    def first_protected(self, path: str) -> str | None:
        """The first thing at or under this path that the script did not make."""
        return next((each for each in tree(path) if not self.is_own(each)), None)

    def _record(self, fact: str, subject: str) -> None:
        os.close(os.open(self._marker(fact, subject), os.O_CREAT | os.O_WRONLY))

    def _has(self, fact: str, subject: str) -> bool:
        return os.path.exists(self._marker(fact, subject))

    def _marker(self, fact: str, subject: str) -> str:
        digest = hashlib.sha256(os.fsencode(os.path.normcase(subject))).hexdigest()
        return os.path.join(self._folder, f"{fact}-{digest}")


def identity(status: os.stat_result) -> str:
    """A file's device and inode, which are the same under each of its names."""
    return f"{status.st_dev}:{status.st_ino}"


def tree(path: str) -> Iterator[str]:
    """The path, if it exists, and everything under it. Links are not followed."""
    if os.path.lexists(path):
        yield path
    if not os.path.islink(path):
        for parent, folders, files in os.walk(path):
            for name in (*folders, *files):
                yield os.path.join(parent, name)
