"""Tells whether a module is just as it was, weights and attributes alike."""

import pickle
from hashlib import sha256
from types import FunctionType, SimpleNamespace
from typing import Any

import torch


class _Pickler(pickle.Pickler):
    """Pickles a module only to hash it. So a class or function is written as just its id."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            return id(value)
        if not isinstance(value, torch.Tensor):
            return None
        numbers = value.detach().cpu().contiguous().flatten()
        raw_bytes = numbers.view(torch.uint8).numpy()  # NumPy lacks some dtypes, such as bfloat16.
        description = value.shape, value.dtype, value.device, value.requires_grad
        return sha256(raw_bytes.data).hexdigest() + repr(description)


def fingerprint(module: torch.nn.Module) -> bytes | None:
    """A hash of the whole module. None if it holds something unreadable, such as a lock."""
    digest = sha256()
    try:
        _Pickler(SimpleNamespace(write=digest.update)).dump(module)
    except Exception:
        return None
    return digest.digest()
