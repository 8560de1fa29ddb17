"""Lays out a repository as it was at a revision, in a temporary folder.

Only git's commands that read are used, so the work tree, the index and the repository stay as
they are. What git did not track then, such as data and checkpoints, is linked from the work tree.
Throughout, ``now`` is a path in the work tree, and ``then`` is the same path in that folder.
"""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gnncheck.reference.errors import InputError

#: A file of the commit is normally written out by git. One that is larger than this, and is still
#: the same in the work tree, is linked to the work tree's file instead.
_LARGE_BYTES = 10_000_000
#: Where a file is taken from the work tree, as an untracked one is, it is copied up to this size.
_COPIED_BYTES = 100_000
#: The modes by which git marks a symbolic link and a submodule.
_LINK, _SUBMODULE = "120000", "160000"
_LFS_POINTER = b"version https://git-lfs"
_NEVER_LINKED = (".git", "__pycache__")


class _Entry(NamedTuple):
    """A line of ``git ls-tree``. ``object`` is the hash of a file, or of a submodule's commit."""

    mode: str
    object: str
    size: int
    path: str


def _git(folder: Path, *arguments: str, given: bytes | None = None) -> bytes:
    """What git prints when run in this folder. Raises CalledProcessError if it fails."""
    # A hook is run with these set for its own repository, which need not be the one in `folder`.
    of_a_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    variables = {name: value for name, value in os.environ.items() if name not in of_a_hook}
    command = ["git", "-C", str(folder), *arguments]
    try:
        return subprocess.run(
            command, input=given, env=variables, capture_output=True, check=True
        ).stdout
    except FileNotFoundError:
        raise InputError("--since needs git, which is not installed") from None


def _line(output: bytes) -> str:
    return os.fsdecode(output).rstrip("\r\n")


def repository_of(file: Path) -> Path:
    """The top of the work tree that holds this file."""
    try:
        return Path(_line(_git(file.parent, "rev-parse", "--show-toplevel"))).resolve()
    except subprocess.CalledProcessError as error:
        reason = _line(error.stderr).partition("\n")[0]
        raise InputError(f"--since needs {file} to be in a git repository ({reason})") from None


def commit_of(root: Path, revision: str) -> str:
    """The full name of the commit. Only that goes to later commands, and never the user's text."""
    unknown = InputError(
        f"the repository {root} has no revision {revision!r}. "
        "A shallow clone may lack it: then fetch more history"
    )
    # No name of a commit starts with a dash, which git would read as an option, or a caret.
    if not revision or revision.startswith(("-", "^")) or "\0" in revision:
        raise InputError(f"{revision!r} is no revision: write one such as HEAD, main~2 or v1.0")
    try:
        # In two steps, since a suffix would become part of a search such as :/message.
        named = _line(_git(root, "rev-parse", "--verify", revision))
        return _line(_git(root, "rev-parse", "--verify", f"{named}^{{commit}}"))
    except subprocess.CalledProcessError:
        raise unknown from None


def lay_out(root: Path, commit: str, folder: Path) -> set[Path]:
    """Fills the empty ``folder``, and gives the files in it that the commit has."""
    try:
        written = set(_write_commit(root, commit, folder))
        listed = os.fsdecode(_git(root, "ls-files", "-z", "--", "*.py")).split("\0")
    except subprocess.CalledProcessError as error:
        raise InputError(f"git cannot read {commit[:12]}: {_line(error.stderr)}") from None
    code = {root / path for path in listed if path}
    folders_of_code = {parent for file in code for parent in file.parents}
    _link_the_rest(root, folder, tracked_code=code | folders_of_code)
    return written


def _entries(root: Path, commit: str) -> Iterator[_Entry]:
    listing = os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--long", "--full-tree", commit))
    for line in filter(None, listing.split("\0")):
        details, _, path = line.partition("\t")
        mode, _, name, size = details.split()
        if ".." in Path(path).parts or Path(path).is_absolute():
            raise InputError(f"{commit[:12]} has a file outside the repository: {path}")
        yield _Entry(mode, name, int(size) if size.isdigit() else 0, path)


def _write_commit(root: Path, commit: str, folder: Path) -> Iterator[Path]:
    """Write the commit's files into ``folder`` while iterated over, and yield the path of each."""
    small, links = [], []
    for entry in _entries(root, commit):
        now, then = root / entry.path, folder / entry.path
        then.parent.mkdir(parents=True, exist_ok=True)
        yield then
        if entry.mode == _SUBMODULE:
            then.mkdir()
            if (now / ".git").exists():
                yield from lay_out(now, entry.object, then)
        elif entry.mode == _LINK:
            links.append(entry)
        elif entry.size <= _LARGE_BYTES:
            small.append(entry)
        elif now.is_file() and _line(_git(root, "hash-object", "--", entry.path)) == entry.object:
            _link_or_copy(then, now)
        else:
            then.write_bytes(_git(root, "cat-file", "blob", entry.object))

    for entry, content in _contents(root, small):
        if _is_lfs_pointer_to(content, root / entry.path):
            _link_or_copy(folder / entry.path, root / entry.path)
        else:
            (folder / entry.path).write_bytes(content)

    # These come last, so that nothing is written through one.
    for entry, content in _contents(root, links):
        then = folder / entry.path
        pointed_at = Path(os.path.normpath((root / entry.path).parent / os.fsdecode(content)))
        if pointed_at.is_relative_to(root):
            pointed_at = folder / pointed_at.relative_to(root)
        if not os.path.lexists(then):
            then.symlink_to(pointed_at)


def _contents(root: Path, entries: list[_Entry]) -> Iterator[tuple[_Entry, bytes]]:
    """Each entry with the bytes of its file."""
    at_once = 100  # Many files to each run of git, and few enough to fit in memory.
    for first in range(0, len(entries), at_once):
        some = entries[first : first + at_once]
        names = "".join(f"{entry.object}\n" for entry in some).encode()
        output = _git(root, "cat-file", "--batch", given=names)
        header_start = 0
        for entry in some:  # Each comes as a line about it, its bytes, and a newline.
            start = output.index(b"\n", header_start) + 1
            end = start + entry.size
            header_start = end + 1
            yield entry, output[start:end]


def _is_lfs_pointer_to(content: bytes, file: Path) -> bool:
    if not content.startswith(_LFS_POINTER) or not file.is_file():
        return False
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest().encode() in content


def _link_the_rest(now: Path, then: Path, tracked_code: set[Path]) -> None:
    """Link or copy into the folder ``then`` whatever it lacks of the folder ``now``.

    ``tracked_code`` has the Python files that git tracks today, and their folders. Those files are
    left out, so that the old code cannot import new code.
    """
    for entry in now.iterdir():
        twin = then / entry.name
        if entry.name in _NEVER_LINKED or twin.is_symlink():
            continue
        # A new package would be imported in place of the module that it replaced.
        hides_a_module = entry.is_dir() and (then / f"{entry.name}.py").exists()
        if twin.is_dir() and entry.is_dir():
            _link_the_rest(entry, twin, tracked_code)
        elif twin.exists():
            continue
        elif entry in tracked_code and entry.is_dir():
            twin.mkdir()
            _link_the_rest(entry, twin, tracked_code)
        elif entry not in tracked_code and not (hides_a_module and _is_package(entry)):
            _link_or_copy(twin, entry)


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _link_or_copy(link: Path, original: Path) -> None:
    """Small files are copied, so that old code which writes to one leaves the user's alone."""
    is_small_file = original.is_file() and original.stat().st_size <= _COPIED_BYTES
    if is_small_file and os.access(original, os.R_OK):
        shutil.copyfile(original, link)
        return
    try:
        link.symlink_to(original, target_is_directory=original.is_dir())
    except OSError as error:
        raise InputError(f"--since cannot link to {original}: {error.strerror}") from None
