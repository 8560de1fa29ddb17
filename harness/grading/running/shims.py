"""Supplies *shims*, or stand-ins, for torch_scatter and torch_sparse, which few machines have."""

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
    # A notebook's progress bar needs widgets, so the plain one stands in for it.
    sys.modules["tqdm.notebook"] = import_module("tqdm.std")


@cache
def modules() -> dict[str, ModuleType]:
    """A shim for each package that is not installed, by the names that import it."""
    import_module("torch_geometric")  # First, or PyG would take a shim for the real package.
    made: dict[str, ModuleType] = {}
    shims = {"torch_scatter": torch_scatter_shim, "torch_sparse": torch_sparse_shim}
    for package, shim in shims.items():
        if find_spec(package) is not None:
            continue
        module = ModuleType(package)
        vars(module).update(shim.contents())
        made[package] = module
        for submodule in ("composite", "utils"):  # The one module stands for these too.
            setattr(module, submodule, module)
            made[f"{package}.{submodule}"] = module
    return made


def may_have_caused(error: BaseException, in_use: Iterable[Any]) -> bool:
    """Whether an error may be due to something that a shim lacks, and not to the student.

    ``in_use`` holds the values of the student's global variables.
    """
    if isinstance(error, AttributeError) and any(error.obj is shim for shim in modules().values()):
        return True
    sparse = modules().get("torch_sparse")
    if sparse is None:
        return False
    is_misuse = isinstance(error, AttributeError | TypeError | ValueError | NotImplementedError)
    if not is_misuse and "sparse" not in str(error).lower():
        return False

    values = list(in_use)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        values += frame.f_locals.values()
    supplied = {id(sparse), *map(id, torch_sparse_shim.contents().values())}
    return any(id(value) in supplied or id(type(value)) in supplied for value in values)


def switch_off_compiling() -> None:
    """Make ``torch.compile`` do nothing. It needs a compiler, and more time than a task has."""
    vars(torch)["compile"] = _uncompiled


def _uncompiled(model: Any = None, **options: Any) -> Any:
    if model is None:  # It is used as a decorator with options.
        return _uncompiled
    return model
