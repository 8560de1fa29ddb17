"""Writes and reads the file of a *record*: a model's saved weights, graphs and outputs.

The file is a zip of JSON and raw numbers, with no pickle in it.
"""

import io
import zipfile
import zlib
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gnncheck.compare.records.record import Record
from gnncheck.damaged_files import ZIP_SIGNATURE, require_whole
from gnncheck.files import require_writable, write_file
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

FORMAT = 1
#: The first member holds the format's number. Its name marks even a record that is cut short.
_MARK = "gnncheck-record"
#: The second member holds the ``Record`` as JSON, and the third the bytes of all its arrays.
_DESCRIPTION, _ARRAYS = "record.json", "arrays.bin"
#: Where a zip has the name of its first member.
_PLACE_OF_THE_MARK = 30
MAX_WEIGHT_BYTES = 2_000_000_000
_MAX_BYTES = {_MARK: 100, _DESCRIPTION: 200_000_000, _ARRAYS: MAX_WEIGHT_BYTES + 100_000_000}
MAX_NODES = 200_000
_MAX_CASES = 5000
_DTYPES = ("|b1", "|u1", "|i1", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8", "<c8", "<c16")


def is_record(path: Path) -> bool:
    """Whether the file begins as a record does. The rest may still be damaged."""
    with path.open("rb") as file:
        start = file.read(_PLACE_OF_THE_MARK + len(_MARK))
    return start.startswith(ZIP_SIGNATURE) and start[_PLACE_OF_THE_MARK:] == _MARK.encode()


def require_place_for_record(path: Path) -> None:
    """Raises InputError unless writing there would replace nothing but a record."""
    require_writable(path)
    if path.is_file() and path.stat().st_size and not is_record(path):
        raise InputError(f"{path} exists and is no record, so it stays: choose another name")


def write_record(record: Record, path: Path) -> None:
    arrays = io.BytesIO()

    def store(array: Array) -> dict[str, Any]:
        dtype = array.dtype.newbyteorder("<")
        if dtype.str not in _DTYPES:
            raise InputError(f"a record cannot hold numbers of the type {array.dtype}")
        stored = {"dtype": dtype.str, "shape": array.shape, "start": arrays.tell()}
        arrays.write(array.astype(dtype, copy=False).tobytes())
        return stored

    description = msgspec.json.encode(record, enc_hook=store)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        # A bare ZipInfo has a fixed date, so that recording again gives git nothing to show.
        archive.writestr(zipfile.ZipInfo(_MARK), str(FORMAT))
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), description, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), arrays.getbuffer())
    require_place_for_record(path)
    write_file(path, content.getvalue())


def read_record(path: Path) -> tuple[Record, list[Graph]]:
    """The record, and its graphs. Raises InputError, with the cause, for any other file."""
    require_whole(path)
    if not is_record(path):
        raise InputError(f"{path} is no record. Make one with: gnncheck record TARGET FILE")
    try:
        with zipfile.ZipFile(path) as archive:
            written_as = int(_member(archive, _MARK))
            if written_as != FORMAT:
                raise _OtherFormat(written_as)
            record = _decoded(_member(archive, _DESCRIPTION), _member(archive, _ARRAYS))
        _require_consistent(record)
        return record, [Graph.from_dict(graph) for graph in record.graphs]
    except _OtherFormat as other:
        raise InputError(
            f"{path} is a record of format {other}, and this gnncheck reads format {FORMAT}: "
            "upgrade gnncheck"
        ) from None
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(f"the record {path} is damaged: {error}") from None


class _OtherFormat(Exception):
    """Its argument is the number of the format."""


_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, msgspec.MsgspecError, EOFError, OSError, RuntimeError),
    *(InputError, ValueError, TypeError, LookupError, AttributeError, OverflowError),
)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    if size > _MAX_BYTES[name]:
        raise InputError(f"its {name} has {size:,} bytes, and the limit is {_MAX_BYTES[name]:,}")
    with archive.open(name) as member:
        return member.read(size + 1)  # Reaching the end makes zipfile test the checksum.


def _decoded(description: bytes, arrays: bytes) -> Record:
    def view(kind: type, stored: Any) -> Array:
        dtype, shape = stored["dtype"], msgspec.convert(stored["shape"], list[int])
        if dtype not in _DTYPES or min(shape, default=0) < 0:
            raise ValueError("an array has an unknown type or shape")
        return np.frombuffer(arrays, dtype, prod(shape), stored["start"]).reshape(shape)

    return msgspec.json.decode(description, type=Record, dec_hook=view)


def _require_consistent(record: Record) -> None:
    if not 0 < len(record.cases) <= _MAX_CASES:
        raise InputError(f"it must have from 1 to {_MAX_CASES} cases")
    # `noise` is the vector that perturbs the weights, and "" names the spec of the usual call.
    if record.noise.ndim != 1 or not record.noise.size or "" not in record.specs:
        raise InputError("it lacks its noise or its spec")
    if sum(weight.values.nbytes for weight in record.weights) > MAX_WEIGHT_BYTES:
        raise InputError(f"its weights take over {MAX_WEIGHT_BYTES:,} bytes")
    for weight in record.weights:
        # `still_rows` are the rows that get no noise, such as an embedding's padding.
        if not all(0 <= row < len(weight.values) for row in weight.still_rows):
            raise InputError(f"its {weight.name} lacks a row that it names")

    sizes = {place: graph["num_nodes"] for place, graph in enumerate(record.graphs)}
    if sum(sizes.values()) > MAX_NODES:
        raise InputError(f"it has over {MAX_NODES:,} nodes")
    for case in record.cases:
        has_graphs = bool(case.graphs) and all(place in sizes for place in case.graphs)
        num_outputs = 1 if case.way.gradients else len(case.graphs)
        has_outputs = len(case.outputs) == num_outputs and all(case.outputs)
        has_layers = case.fingerprints.shape == (len(case.layers), 2, 2)
        has_form = case.way.form in record.specs
        if not (has_graphs and has_outputs and has_layers and has_form and case.epsilon > 0):
            raise InputError("one of its cases is incomplete")
