"""Recognises, copies and runs models under ``torch.compile``.

Most laws run such a model as it was written. Only the law ``same`` runs the compiled code.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gnncheck.properties.engine.devices import compiling
from gnncheck.properties.engine.model import Untried


def compiler_of(value: Any) -> Any:
    """The compiler context that made this function or module, or None if it is not compiled.

    Calling the context on another function compiles that with the same options.
    """
    eval_frame = sys.modules.get("torch._dynamo.eval_frame")
    if eval_frame is None:  # Then nothing is compiled, and it is slow to import.
        return None
    if isinstance(value, eval_frame.OptimizedModule):
        candidates = [value.dynamo_ctx]
    elif isinstance(value, FunctionType) and hasattr(value, "_torchdynamo_orig_callable"):
        candidates = [cell.cell_contents for cell in value.__closure__ or ()]
    else:
        return None
    for candidate in candidates:
        if isinstance(candidate, eval_frame.OptimizeContext):
            return candidate
    return None


def uncompiled(value: Any) -> Any:
    """The function or module that was given to ``torch.compile``, or else ``value`` itself."""
    if compiler_of(value) is None:
        return value
    if isinstance(value, nn.Module):
        return value._orig_mod
    return value._torchdynamo_orig_callable


def has_compiled_code(model: Any, root: nn.Module) -> bool:
    """Whether the model, or any module in ``root``, is compiled."""
    parts = [model]
    for module in root.modules():
        forward = getattr(type(module), "forward", None)
        parts += [module, forward, module._compiled_call_impl, *vars(module).values()]
    return any(compiler_of(getattr(part, "__func__", part)) is not None for part in parts)


def keep_compiled(original: nn.Module, new: nn.Module) -> None:
    """Compile ``new`` if ``original.compile()`` was called, since ``deepcopy`` drops that."""
    compiler = compiler_of(original._compiled_call_impl)
    if compiler is not None:
        new._compiled_call_impl = compiler(new._call_impl)


class Compilations:
    """Runs calls with compiled code switched on. Only ``allowed`` of the calls may compile."""

    def __init__(self, allowed: int, root: nn.Module) -> None:
        self._compilations_left = allowed
        # Before 2.5, torch compiles again for each copy of a module, and a check runs several.
        if torch.__version__ < "2.5" and list(root.parameters()):
            self._compilations_left *= 3

    def call(self, function: Callable[[], Any]) -> Any:
        """Call the function. Raises ``Untried`` if that needs one compilation too many.

        Past its own limit, torch would silently run the uncompiled code. A comparison with the
        uncompiled model would then pass without testing anything.
        """
        from torch._dynamo.exc import RecompileError
        from torch._dynamo.utils import counters

        modes = [*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack()]
        is_instrumented = any(type(mode).__module__.startswith("gnncheck.") for mode in modes)
        if is_instrumented:  # The compiler would trace our own modes.
            return function()  # This runs uncompiled, since a check keeps compiling switched off.

        # torch counts each frame that it compiles.
        frames_before = counters["frames"]["total"]
        try:
            with self._compiling_within_limit():
                return function()
        except RecompileError as error:
            raise Untried(
                "it would be compiled again for this graph: compile it with dynamic=True"
            ) from error
        finally:
            has_compiled = counters["frames"]["total"] > frames_before
            if has_compiled and self._compilations_left > 0:
                self._compilations_left -= 1

    @contextmanager
    def _compiling_within_limit(self) -> Iterator[None]:
        """Let compiled code run. If no compilations are left, torch raises for a recompilation."""
        config = torch._dynamo.config
        # torch's own limit is raised out of reach, so that only ours applies. It has had two names.
        limit = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"
        settings = {
            limit: 10_000,
            f"accumulated_{limit}": 10_000,
            "error_on_recompile": self._compilations_left == 0,
        }
        with compiling(allowed=True), config.patch(settings):
            yield
