"""Lists the files in a folder or a zip in one common form. A zip is never unpacked to disk.

A *listing* is a flat list of *entries*, one for each file and subfolder at any depth. An *item* is
a file or folder at the top of a listing, together with all the entries below it.
"""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
#: What zipfile raises on a damaged or encrypted archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class UnsafeZip(InputError):
    """A zip that is too large to read, or has a path that leaves its folder."""


@dataclass(frozen=True)
class ListedPath:
    """A file or a folder.

    Attributes:
        parts: its path below the folder or zip that was listed.
        open: opens the file. None for a folder.
    """

    parts: tuple[str, ...]
    open: Callable[[], IO[bytes]] | None

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def is_file(self) -> bool:
        return self.open is not None

    @property
    def is_at_top(self) -> bool:
        return len(self.parts) == 1

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.parts[-1]).suffix.lower() if self.is_file else ""

    def read(self) -> bytes:
        assert self.open is not None
        try:
            with self.open() as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except (OSError, *_DAMAGE) as error:
            raise _unreadable(self.path, error) from None
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{self.path} is over the limit of {MAX_FILE_BYTES >> 20} MB")
        return content


#: Maps each item's name to its entries, as in {"ada": [ada, ada/hw.py], "bo.py": [bo.py]}.
Items = Mapping[str, Sequence[ListedPath]]


def top_level_items(entries: Iterable[ListedPath]) -> Items:
    """Group a listing's entries by the file or folder at its top to which they belong."""
    items = defaultdict(list)
    for entry in entries:
        items[entry.parts[0]].append(entry)
    return dict(items)


def folder_contents(entries: Iterable[ListedPath]) -> list[ListedPath]:
    """The entries in the top-level folders, relative to those: ``ada/hw.py`` becomes ``hw.py``."""
    return [replace(entry, parts=entry.parts[1:]) for entry in entries if not entry.is_at_top]


def file_entry(path: Path, *parts: str) -> ListedPath:
    """The entry for a file on disk. ``parts`` is the path that the file gets in the listing."""

    def open_regular() -> IO[bytes]:
        if path.exists() and not path.is_file():  # Reading a pipe would wait for ever.
            raise OSError("it is no regular file")
        return path.open("rb")

    return ListedPath(parts, open_regular)


def folder_entries(folder: Path, leave_out: frozenset[Path]) -> list[ListedPath]:
    """Everything in a folder, but for hidden files and what tools leave behind."""
    root = folder.resolve()

    def walk(path: Path, parts: tuple[str, ...]) -> Iterator[ListedPath]:
        if path in leave_out:
            return
        if path.is_symlink():
            # A link in a cloned repository could hand in the solution, or another's work.
            yield ListedPath(parts, _refuse_link)
        elif not path.is_dir():
            yield file_entry(path, *parts)
        elif len(parts) <= _MAX_DEPTH:
            if parts:
                yield ListedPath(parts, None)
            for child in _children(path):
                yield from walk(child, (*parts, child.name))

    return list(walk(root, ()))


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(child for child in folder.iterdir() if not _is_clutter(child.name))
    except OSError:
        return []


def _refuse_link() -> IO[bytes]:
    raise OSError("it is a link, and links in a folder are not followed")


def zip_entries(name: str, source: Path | bytes) -> list[ListedPath]:
    """Everything in a zip but hidden files and clutter. Raises UnsafeZip if it is unsafe."""
    file = source if isinstance(source, Path) else io.BytesIO(source)
    try:
        archive = zipfile.ZipFile(file)
    except (OSError, *_DAMAGE) as error:
        raise _unreadable(name, error) from None
    members = archive.infolist()
    if danger := _danger(members):
        raise UnsafeZip(f"{name} is refused: {danger}")

    entries = []
    for member in members:
        parts = _path_of(member).parts
        if parts and not any(_is_clutter(part) for part in parts):
            opener = None if member.is_dir() else partial(archive.open, member)
            entries.append(ListedPath(parts, opener))
    return sorted(entries, key=lambda entry: entry.parts)


def _danger(members: list[zipfile.ZipInfo]) -> str | None:
    """Why a zip is unsafe to read, if it is."""
    if len(members) > MAX_ENTRIES:
        return f"it has over {MAX_ENTRIES:,} entries"
    if sum(member.file_size for member in members) > MAX_ZIP_BYTES:
        return f"it unpacks past the limit of {MAX_ZIP_BYTES >> 20} MB"
    for member in members:
        path = _path_of(member)
        has_a_drive = re.match(r"[A-Za-z]:/", str(path))
        if path.is_absolute() or has_a_drive or ".." in path.parts:
            return f"{member.filename!r} escapes its folder"
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods are unpacked in one step, however large the result.
            return "only stored and deflated zips are read"
    return None


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/"))


def _unreadable(name: str, error: BaseException) -> InputError:
    why = getattr(error, "strerror", None) or error
    return InputError(f"cannot read {name}: {why}")


def _is_clutter(name: str) -> bool:
    if name in _CLUTTER or name.startswith("._"):  # macOS keeps hw.py's metadata in ._hw.py.
        return True
    # Moodle's names start with the sender's name, so a group called ".NET" would look hidden.
    is_from_moodle = "_assignsubmission_" in name
    return name.startswith(".") and not is_from_moodle
