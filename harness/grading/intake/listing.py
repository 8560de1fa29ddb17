"""The files in a folder or zip, as one kind of list. A zip is never unpacked to disk."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from gnncheck.loading.notebooks import MAX_FILE_BYTES
from gnncheck.reference.errors import InputError

MAX_ZIP_BYTES = 1 << 30
MAX_ENTRIES = 50_000
_MAX_DEPTH = 12
_CLUTTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "site-packages", "node_modules"}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Refused(InputError):
    """A zip that is unsafe to read."""


@dataclass(frozen=True)
class Entry:
    """A file, or an empty folder if it cannot be opened."""

    parts: tuple[str, ...]
    open: Callable[[], IO[bytes]] | None

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.parts[-1]).suffix.lower() if self.open else ""

    def below(self) -> "Entry":
        return replace(self, parts=self.parts[1:])

    def read(self) -> bytes:
        assert self.open is not None
        try:
            with self.open() as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except (OSError, *_DAMAGE) as error:
            why = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read {self.path}: {why}") from None
        if len(content) > MAX_FILE_BYTES:
            raise Refused(f"{self.path} is over the limit of {MAX_FILE_BYTES >> 20} MB")
        return content


def file_entry(path: Path, *parts: str) -> Entry:
    """A file on disk, under the path that ``parts`` give it."""

    def open_regular() -> IO[bytes]:
        if path.exists() and not path.is_file():  # Reading a pipe would wait for ever.
            raise OSError("it is no regular file")
        return path.open("rb")

    return Entry(parts, open_regular)


def folder_entries(folder: Path, leave_out: frozenset[Path]) -> list[Entry]:
    """Everything in a folder, but for hidden files and what tools leave behind."""
    root = folder.resolve()

    def walk(path: Path, parts: tuple[str, ...]) -> Iterator[Entry]:
        if path in leave_out:
            return
        if path.is_symlink():
            # A link in a cloned repository could hand in the solution, or another's work.
            yield Entry(parts, _refuse_link)
        elif not path.is_dir():
            yield file_entry(path, *parts)
        elif len(parts) <= _MAX_DEPTH:
            if parts:
                yield Entry(parts, None)
            try:
                children = sorted(child for child in path.iterdir() if _matters(child.name))
            except OSError:
                children = []
            for child in children:
                yield from walk(child, (*parts, child.name))

    return list(walk(root, ()))


def _refuse_link() -> IO[bytes]:
    raise OSError("it is a link, and links in a folder are not followed")


def zip_entries(name: str, source: Path | bytes) -> list[Entry]:
    """The same for a zip, which is refused if it is unsafe to read."""
    file = source if isinstance(source, Path) else io.BytesIO(source)
    try:
        archive = zipfile.ZipFile(file)
    except (OSError, *_DAMAGE) as error:
        raise InputError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from None
    members = archive.infolist()
    if len(members) > MAX_ENTRIES:
        raise Refused(f"{name} is refused: it has over {MAX_ENTRIES:,} entries")
    if sum(member.file_size for member in members) > MAX_ZIP_BYTES:
        raise Refused(f"{name} is refused: it unpacks past the limit of {MAX_ZIP_BYTES >> 20} MB")
    entries = []
    for member in members:
        path = PurePosixPath(member.filename.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", str(path)):
            raise Refused(f"{name} is refused: {member.filename!r} escapes its folder")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods are unpacked in one step, however large the result.
            raise Refused(f"{name} is refused: only stored and deflated zips are read")
        if path.parts and all(map(_matters, path.parts)):
            entries.append(
                Entry(path.parts, None if member.is_dir() else partial(archive.open, member))
            )
    return sorted(entries, key=lambda entry: entry.parts)


def _matters(name: str) -> bool:
    return not name.startswith(".") and name not in _CLUTTER
