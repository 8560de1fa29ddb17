"""Replaces result files without ever losing one that is finished, or that somebody has edited."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from gnncheck.files import encoded, write_file, writing
from gnncheck.reference.errors import InputError


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, where what was written cannot be replaced."""
    return path.exists() and not (path.is_file() or path.is_dir())


def earlier_folder(path: Path) -> Path:
    """Where the earlier versions of a result are kept."""
    path = path.resolve()
    return path.with_name(f"{path.name}.earlier")


@contextmanager
def locked(paths: Iterable[Path]) -> Iterator[None]:
    """Lock the paths against other runs. The locks end with the process, even if it crashes."""
    with ExitStack() as stack:
        for path in paths:
            if is_stream(path):
                continue
            real = path.resolve()
            lock_file = real.with_name(f".{real.name}.lock")
            with writing(path):
                lock_file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(lock_file, blocking=False))
                except Timeout:
                    raise InputError(
                        f"another run of gnncheck is writing {path}: "
                        "wait for it to finish, or write somewhere else"
                    ) from None
            stack.callback(_remove_lock, lock_file)
        yield


class Store:
    """Writes drafts while a run is under way, and the finished files at its end.

    A draft may be overwritten freely, but any other file is copied before it is replaced.

    Args:
        drafts: a folder that gets an empty file for each draft, named by the digest of the draft's
            content. That is how this run, or a resumed one, recognises an unedited draft.
            With None, no drafts are written.
    """

    def __init__(self, drafts: Path | None) -> None:
        self._drafts = drafts

    def draft(self, path: Path, content: str) -> None:
        """Write a draft, unless the path already holds something other than a draft."""
        if self._drafts is None or is_stream(path) or self._must_keep(path):
            return
        write_file(self._drafts / _digest(encoded(content)), b"")
        write_file(path, content)

    def finish(self, destination: Path, files: Mapping[Path, str]) -> Path | None:
        """Write one destination's files. Returns the folder of copies of replaced files, if any."""
        replaced = [
            path
            for path, content in files.items()
            if self._must_keep(path) and path.read_bytes() != encoded(content)
        ]
        kept = _keep_copies(destination, replaced) if replaced else None
        for path, content in files.items():
            write_file(path, content)
        return kept

    def _must_keep(self, path: Path) -> bool:
        """Whether the file holds something other than a draft."""
        content = path.read_bytes() if path.is_file() else b""
        if not content:
            return False
        is_a_draft = self._drafts is not None and (self._drafts / _digest(content)).exists()
        return not is_a_draft


def _keep_copies(destination: Path, paths: Iterable[Path]) -> Path:
    """Copy the files into the next numbered folder of earlier results, and give that."""
    numbered = (earlier_folder(destination) / str(number) for number in count(1))
    folder = next(each for each in numbered if not each.exists())
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True)
        for path in paths:
            shutil.copy2(path, folder / path.name)
    return folder


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _remove_lock(file: Path) -> None:
    with suppress(OSError):  # Windows refuses while it is held, and filelock removes it there.
        file.unlink()
