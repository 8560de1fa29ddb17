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
    """Keep other runs off these results. The lock ends with the process, however that ends."""
    with ExitStack() as stack:
        for path in paths:
            if is_stream(path):
                continue
            file = path.resolve().with_name(f".{path.resolve().name}.lock")
            with writing(path):
                file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(file, blocking=False))
                except Timeout:
                    raise InputError(
                        f"another run of gnncheck is writing {path}: "
                        "wait for it to finish, or write somewhere else"
                    ) from None
            stack.callback(_remove, file)
        yield


class Store:
    """Writes drafts while a run is under way, and the finished files at its end.

    Args:
        drafts: a folder for the digests of drafts, by which a resumed run knows them as its own.
    """

    def __init__(self, drafts: Path | None) -> None:
        self._drafts = drafts

    def draft(self, path: Path, content: str) -> None:
        """Write it only where there is nothing to lose."""
        if self._drafts and not is_stream(path) and not self._must_keep(path):
            write_file(self._drafts / _digest(encoded(content)), b"")
            write_file(path, content)

    def finish(self, result: Path, files: Mapping[Path, str]) -> Path | None:
        """Write the files of one result. Gives the folder with those that they replaced, if any."""
        replaced = [
            path
            for path, content in files.items()
            if self._must_keep(path) and path.read_bytes() != encoded(content)
        ]
        kept = None
        if replaced:
            folders = (earlier_folder(result) / str(number) for number in count(1))
            kept = next(folder for folder in folders if not folder.exists())
            with writing(kept):
                kept.mkdir(mode=0o700, parents=True)
                for path in replaced:
                    shutil.copy2(path, kept / path.name)
        for path, content in files.items():
            write_file(path, content)
        return kept

    def _must_keep(self, path: Path) -> bool:
        if not path.is_file() or not (content := path.read_bytes()):
            return False
        return not (self._drafts and (self._drafts / _digest(content)).exists())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _remove(file: Path) -> None:
    with suppress(OSError):  # Windows refuses while it is held, and filelock removes it there.
        file.unlink()
