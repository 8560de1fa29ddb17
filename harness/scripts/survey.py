"""Says which files in the working folder are new after a run, and which older ones changed."""

import os
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gnncheck.reference.errors import listing

#: Data sets can hold millions of files. Folders nearest the top are surveyed first.
MAX_ENTRIES = 50_000
#: So that one huge folder cannot use up the whole allowance.
_MAX_PER_FOLDER = MAX_ENTRIES // 5
_SKIPPED = (".git", "__pycache__")
#: The most paths that one line lists.
_SHOWN = 8


class _Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: int = 0
    inode: int = 0


class Survey:
    """A listing of a folder tree as it is now, without the ``ignored`` paths."""

    def __init__(self, folder: Path, ignored: Collection[Path] = ()) -> None:
        self._folder = folder
        self._ignored = {str(path.resolve()) for path in ignored}
        self._listings: dict[Path, dict[str, _Entry]] = {}
        self._too_large: list[str] = []
        waiting, room = deque([folder]), MAX_ENTRIES
        while waiting:
            current = waiting.popleft()
            limit = min(room, _MAX_PER_FOLDER)
            entries = _first_entries(current, limit + 1)
            room = max(0, room - len(entries))
            if len(entries) > limit:
                self._too_large.append(self._shown(current, is_folder=True))
                continue
            found = self._listings[current] = self._entries_by_name(entries)
            waiting += [current / name for name, entry in found.items() if entry.is_folder]

    def differences(self) -> list[str]:
        """What has changed since the listing, as lines for the user. A new folder is one item."""
        new, changed, gone = [], [], []
        for folder, before in self._listings.items():
            after = self._entries_by_name(_first_entries(folder, count=None))
            for name, entry in after.items():
                if name not in before:
                    new.append(self._shown(folder / name, entry.is_folder))
                elif entry != before[name]:
                    changed.append(self._shown(folder / name, entry.is_folder))
            for name in before.keys() - after.keys():
                gone.append(self._shown(folder / name, before[name].is_folder))
        kinds = {
            "new in the working folder": new,
            "older files that changed": changed,
            "older files that are gone": gone,
            "too many files to look for changes in": self._too_large,
        }
        return [f"{kind}: {listing(sorted(each), _SHOWN)}" for kind, each in kinds.items() if each]

    def _entries_by_name(self, entries: list[os.DirEntry[str]]) -> dict[str, _Entry]:
        found = {}
        for entry in entries:
            if entry.name in _SKIPPED or entry.path in self._ignored:
                continue
            with suppress(OSError):  # Another job has just removed it.
                found[entry.name] = _describe(entry)
        return found

    def _shown(self, path: Path, is_folder: bool) -> str:
        text = path.relative_to(self._folder).as_posix()
        if not text.isprintable():  # A name must not drive the terminal.
            text = ascii(text)
        return f"{text}/" if is_folder else text


def _first_entries(folder: Path, count: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, count))
    except OSError:  # It is gone, or not ours to read.
        return []


def _describe(entry: os.DirEntry[str]) -> _Entry:
    if entry.is_dir(follow_symlinks=False):
        return _Entry(is_folder=True)
    status = entry.stat(follow_symlinks=False)
    return _Entry(False, status.st_size, status.st_mtime_ns, status.st_ino)
