"""Says why a file is not what its name promises, where a library's own error would mislead."""

import json
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

from gnncheck.reference.errors import InputError
from gnncheck.reference.placeholders import refuse_placeholder

ZIP_SIGNATURE = b"PK\x03\x04"
CUT_SHORT = "is cut short, as by a save or a download that did not finish"
_START_BYTES = 256
#: An ONNX file has about ten fields at its top level.
_MOST_ONNX_FIELDS = 10_000
#: In a protobuf, the wire type of a field that holds a length, and then that many bytes.
_LENGTH_DELIMITED = 2


def require_whole(path: Path) -> None:
    """Raises InputError if a binary file is empty, cut short, or a stand-in as from Git LFS."""
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
            refuse_placeholder(path, start)
            if not start:
                raise InputError(f"{path} is empty")
            if _is_cut_short(path, file, start):
                raise InputError(f"{path} {CUT_SHORT}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def is_safetensors(start: bytes) -> bool:
    """Whether a file opens as safetensors do: 8 bytes of length, and then a header in JSON."""
    return start[4:9] == b"\0\0\0\0{"


def _is_cut_short(path: Path, file: BinaryIO, start: bytes) -> bool:
    if start.startswith(ZIP_SIGNATURE):
        return not _has_own_directory(file)
    size = path.stat().st_size
    file.seek(0)
    if is_safetensors(start):
        return size < _promised_by_safetensors(file, size)
    # An ONNX file starts with the tag of its version field, which is the byte 8.
    if path.suffix.lower() == ".onnx" and start.startswith(b"\x08"):
        return _onnx_ends_within_a_field(file, size)
    return False


def _has_own_directory(file: BinaryIO) -> bool:
    """Whether a zip ends with its own central directory, as a complete zip does.

    A truncated zip may happen to end with the directory of a zip that is stored inside it. That
    directory lists no entry at the very start of the file.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            return any(entry.header_offset == 0 for entry in archive.infolist())
    except zipfile.BadZipFile:
        return zipfile.is_zipfile(file)  # True if the directory is damaged, and not missing.
    except (ValueError, NotImplementedError):
        return True  # It has one, and the library will say what is wrong with it.


def _promised_by_safetensors(file: BinaryIO, size: int) -> int:
    """The size that the file's header gives it."""
    header_size = int.from_bytes(file.read(8), "little")
    header_end = 8 + header_size
    if size < header_end:
        return header_end
    try:
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        return header_end + max(int(tensor["data_offsets"][1]) for tensor in header.values())
    except (ValueError, LookupError, TypeError, RecursionError):
        return header_end  # The library will say what is wrong with it.


def _onnx_ends_within_a_field(file: BinaryIO, size: int) -> bool:
    """Whether the file ends inside a protobuf field: a tag, and then a value or a length."""
    for _ in range(_MOST_ONNX_FIELDS):
        if file.tell() >= size:
            break
        tag, value = _read_varint(file), _read_varint(file)
        if tag is None or value is None:
            return True
        wire_type = tag & 0b111
        if wire_type == _LENGTH_DELIMITED:
            if file.tell() + value > size:
                return True
            file.seek(value, os.SEEK_CUR)
    return False


def _read_varint(file: BinaryIO) -> int | None:
    """Read a protobuf integer: seven bits per byte, the lowest first. None if the file ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            return None
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            break
    return value
