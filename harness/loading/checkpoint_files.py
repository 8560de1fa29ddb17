"""Reads the tensors in a checkpoint's file, and never runs the code pickled in it."""

import pickle
import struct
import tarfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from gnncheck.damaged_files import CUT_SHORT, ZIP_SIGNATURE, is_safetensors, require_whole
from gnncheck.reference.errors import InputError

#: All that a pickle may call. Each of these only puts data together. The classes of storage are not
#: listed, since torch looks those up itself.
_BUILDERS = {
    ("collections", "OrderedDict"),
    ("torch", "Size"),
    ("torch._utils", "_rebuild_parameter"),
    ("torch._utils", "_rebuild_sparse_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch.serialization", "_get_layout"),
}
#: The first byte of a pickle, and so of a checkpoint in the format before torch 1.6.
_PICKLE_SIGNATURE = b"\x80"


class Checkpoint(NamedTuple):
    """What a file holds, and an expression that reads it the same way, given only ``torch``."""

    content: Any
    code: str


def read_checkpoint(path: Path) -> Checkpoint:
    """Its tensors are put on the CPU, whichever device saved them."""
    require_whole(path)
    with path.open("rb") as file:
        start = file.read(16)
    if is_safetensors(start):
        return _read_safetensors(path)
    try:
        return _read_pickled(path)
    except InputError:
        raise
    except Exception as error:
        if start.startswith(_PICKLE_SIGNATURE) and _ran_out_of_bytes(error):
            raise InputError(f"{path} {CUT_SHORT}") from error
        if not start.startswith((_PICKLE_SIGNATURE, ZIP_SIGNATURE)):
            raise InputError(f"{path} was written by neither torch.save nor safetensors") from error
        raise no_state_dict(path, f"{type(error).__name__}: {str(error)[:200]}") from error


def load_tensors(path: Path | str) -> Any:
    """``torch.load``, but it skips every object that is neither a tensor nor plain data.

    Saved reproductions call this function by its name.
    """
    _refuse_archive_of_code(Path(path))
    reader = SimpleNamespace(__name__=__name__, Unpickler=_DataUnpickler, load=_unpickle_data)
    with Path(path).open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=False, pickle_module=reader)


def no_state_dict(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is not a plain state dict or a checkpoint with one ({why}), and loading anything "
        "else could run code. Save it with torch.save(model.state_dict(), FILE)"
    )


def _read_safetensors(path: Path) -> Checkpoint:
    try:
        from safetensors.torch import load_file
    except ImportError:
        raise InputError(f"reading {path} needs safetensors: pip install safetensors") from None
    try:
        return Checkpoint(load_file(path), _call_code("safetensors.torch", "load_file", path))
    except Exception as error:
        raise InputError(f"cannot read {path} as safetensors: {error}") from error


def _read_pickled(path: Path) -> Checkpoint:
    _refuse_archive_of_code(path)
    # Before 2.6, torch's own safe reader had ways to run code.
    if torch.__version__ >= "2.6":
        with suppress(pickle.UnpicklingError):
            content = torch.load(path, map_location="cpu", weights_only=True)
            code = f"torch.load({str(path)!r}, map_location='cpu', weights_only=True)"
            return Checkpoint(content, code)
    return Checkpoint(load_tensors(path), _call_code(__name__, "load_tensors", path))


def _call_code(module: str, function: str, path: Path) -> str:
    return f"__import__({module!r}, fromlist=[{function!r}]).{function}({str(path)!r})"


def _ran_out_of_bytes(error: Exception) -> bool:
    """Whether the error means that the file ended early.

    Each of torch's readers has its own error for that. The ``weights_only`` reader just indexes
    past the end of what it has read.
    """
    if isinstance(error, EOFError | IndexError | struct.error):
        return True
    return "truncated" in str(error) or "unexpected EOF" in str(error)


def _refuse_archive_of_code(path: Path) -> None:
    """Refuse TorchScript and tar files, which torch would read without our unpickler."""
    with path.open("rb") as file:
        if file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE:
            file.seek(0)
            # torch's own reader, since another might see other entries in a crafted file.
            entries = torch._C.PyTorchFileReader(file).get_all_records()
            if "constants.pkl" in entries:
                raise no_state_dict(path, "it is TorchScript")
        elif tarfile.is_tarfile(path):
            raise no_state_dict(path, "it is a tar archive")


class _Skipped:
    """Stands in for any other class or function in a pickle, and drops all that it is given."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_Skipped":
        return self

    def _drop(self, *arguments: Any) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _drop


class _DataUnpickler(pickle.Unpickler):
    """Reads only tensors and plain containers, and skips other objects, such as a config.

    torch's ``weights_only`` reader would refuse the whole file for such an object.
    """

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _BUILDERS:
            return super().find_class(module, name)
        return type("Skipped", (_Skipped,), {})  # A new class, since a pickle can edit it.


def _unpickle_data(file: Any, **options: Any) -> Any:
    return _DataUnpickler(file, **options).load()
