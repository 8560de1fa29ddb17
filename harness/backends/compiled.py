"""Models under ``torch.compile``. They run as written, but for the plain calls of ``same``."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gnncheck.properties.engine.compiler import compiling
from gnncheck.properties.engine.model import OutsideDomain


def compiler_of(value: Any) -> Any:
    """What ``torch.compile`` applied to give this function or module, or None if it did not."""
    frames = sys.modules.get("torch._dynamo.eval_frame")  # It is slow to import.
    if frames is None:
        return None
    if isinstance(value, frames.OptimizedModule):
        held = [value.dynamo_ctx]
    elif isinstance(value, FunctionType) and hasattr(value, "_torchdynamo_orig_callable"):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
    else:
        return None
    return next((each for each in held if isinstance(each, frames.OptimizeContext)), None)


def uncompiled(value: Any) -> Any:
    """The function or module that was given to ``torch.compile``, or else ``value`` itself."""
    if compiler_of(value) is None:
        return value
    return value._orig_mod if isinstance(value, nn.Module) else value._torchdynamo_orig_callable


def has_compiled_code(model: Any, root: nn.Module) -> bool:
    """Whether the model, or any module in ``root``, is compiled."""
    parts = [model]
    for module in root.modules():
        forward = getattr(type(module), "forward", None)
        parts += [module, forward, module._compiled_call_impl, *vars(module).values()]
    return any(compiler_of(getattr(part, "__func__", part)) is not None for part in parts)


def shared_compilers(value: Any) -> dict[int, Any]:
    """For the memo of ``deepcopy``: a copy with a compiler of its own would compile again."""
    owner = getattr(value, "__self__", value)
    if not isinstance(owner, nn.Module):
        return {}
    return {id(each): each for each in map(compiler_of, owner.modules()) if each is not None}


def keep_compiled(original: nn.Module, new: nn.Module) -> None:
    """``deepcopy`` drops the effect of ``module.compile()``."""
    if (compiler := compiler_of(original._compiled_call_impl)) is not None:
        new._compiled_call_impl = compiler(new._call_impl)


class Compilations:
    """Lets compiled code run, and compile during so many calls of the model in ``root``."""

    def __init__(self, allowed: int, root: nn.Module) -> None:
        self._left = allowed
        # Before 2.5, torch compiles again for each copy of a module.
        if torch.__version__ < "2.5" and list(root.parameters()):
            self._left *= 3

    def call(self, function: Callable[[], Any]) -> Any:
        """Raises OutsideDomain where one more compilation would be needed.

        Left to itself, torch would run such a call uncompiled, and that agrees with anything.
        """
        from torch._dynamo.exc import RecompileError
        from torch._dynamo.utils import counters

        modes = [*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack()]
        if any(type(mode).__module__.startswith("gnncheck.") for mode in modes):
            return function()
        before = counters["frames"]["total"]
        try:
            with self._allowing():
                return function()
        except RecompileError as error:
            raise OutsideDomain(
                "it would be compiled again for this graph: compile it with dynamic=True"
            ) from error
        finally:
            if self._left and counters["frames"]["total"] > before:
                self._left -= 1

    @contextmanager
    def _allowing(self) -> Iterator[None]:
        config = torch._dynamo.config
        limit = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
        settings = {
            limit: 10_000,
            f"accumulated_{limit}": 10_000,
            "error_on_recompile": self._left == 0,
        }
        with compiling(allowed=True), config.patch(settings):
            yield
