"""Writing results so that an interrupted run never leaves half a file."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from gnncheck.reference.errors import InputError


def require_writable(*paths: Path | None) -> None:
    """Refuse an output path now, and not after the work is done."""
    for path in filter(None, paths):
        with writing(path):  # Even asking fails in a closed folder, or for too long a name.
            exists = path.exists()
            # Missing folders will be made, so the nearest one that exists decides.
            folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if exists and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        can_be_made = folder.is_dir() and os.access(folder, os.W_OK)
        if not exists and not can_be_made:
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into an InputError that names ``path``, and not some temporary file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def encoded(content: str | bytes) -> bytes:
    """The bytes that ``write_file`` writes."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_file(path: Path, content: str | bytes) -> None:
    """Replace ``path`` in one step, making its folder if need be. It keeps its permissions."""
    with writing(path):
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which must stay.
            path.write_bytes(encoded(content))
            return
        real = path.resolve()  # A link stays, and the file that it points to is replaced.
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".{uuid4().hex}.part")
        try:
            draft.write_bytes(encoded(content))
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def json_text(content: Any) -> str:
    """Strict JSON: a NaN is an error, since other readers reject it."""
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    """Write ``content`` as strict JSON."""
    write_file(path, json_text(content))
