"""Writing results so that an interrupted run never leaves half a file."""

import json
import os
from pathlib import Path
from typing import Any
from uuid import uuid4

from gnncheck.reference.errors import InputError


def require_writable(*paths: Path | None) -> None:
    """Refuse an output path now, and not after the work is done."""
    for path in filter(None, paths):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def write_file(path: Path, content: str | bytes) -> None:
    """Replace ``path`` in one step, making its folder if need be."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: a NaN is an error, since other readers reject it."""
    write_file(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
