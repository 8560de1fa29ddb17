"""Supplies PyG's compiled companions, which coursework imports and few machines have."""

import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch

from gnncheck.grading.running import torch_scatter_shim, torch_sparse_shim


def install() -> None:
    """Make the shims importable."""
    sys.modules.update(modules())


@cache
def modules() -> dict[str, ModuleType]:
    """A shim for each package that is not installed, by the names that import it."""
    import_module("torch_geometric")  # It would take a shim for the real package.
    made: dict[str, ModuleType] = {}
    shims = {"torch_scatter": torch_scatter_shim, "torch_sparse": torch_sparse_shim}
    for package, shim in shims.items():
        if find_spec(package) is None:
            module = made[package] = ModuleType(package)
            vars(module).update(shim.contents(), composite=module, utils=module)
            made[f"{package}.composite"] = made[f"{package}.utils"] = module
    return made


def sparse_tensor_class() -> Any:
    """torch_sparse's SparseTensor, or else the shim's."""
    return (modules().get("torch_sparse") or import_module("torch_sparse")).SparseTensor


def may_have_caused(error: BaseException, in_use: Iterable[Any]) -> bool:
    """Whether a shim may lack what was asked of it. ``in_use`` holds the work's global values."""
    if isinstance(error, AttributeError) and any(error.obj is m for m in modules().values()):
        return True
    sparse = modules().get("torch_sparse")
    is_misuse = isinstance(error, AttributeError | TypeError | ValueError | NotImplementedError)
    if sparse is None or not (is_misuse or "sparse" in str(error).lower()):
        return False
    frames = traceback.walk_tb(error.__traceback__)
    values = [*in_use, *(value for frame, _ in frames for value in frame.f_locals.values())]
    supplied = {id(sparse), *map(id, torch_sparse_shim.contents().values())}
    return any(id(value) in supplied or id(type(value)) in supplied for value in values)


def switch_off_compiling() -> None:
    """Compiling changes no result, and needs a compiler and more time than a task has."""
    vars(torch)["compile"] = _uncompiled


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return _uncompiled if model is None else model
