"""Records what each submodule takes and gives during one call."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnncheck.containers import tensors
from gnncheck.instruments.memory import is_freed


@dataclass
class Visit:
    """One call of one submodule, with copies of its tensors."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)


class SubmoduleVisits:
    """The calls of submodules during one call of a model.

    Args:
        on_crossing: is shown the tensors that enter or leave a submodule, and the name of the
            submodule that was running until then.

    Attributes:
        finished: in the order of returning, so inner and earlier calls come first.
        running: outermost first. After an error, these are the calls that it ended.
    """

    def __init__(
        self, on_crossing: Callable[[list[Tensor], str], object] = lambda *_: None
    ) -> None:
        self.finished: list[Visit] = []
        self.running: list[Visit] = []
        self._on_crossing = on_crossing

    @property
    def innermost(self) -> str:
        """The name of the submodule that is running, or "" for none."""
        return self.running[-1].name if self.running else ""

    @contextmanager
    def following(self, root: nn.Module) -> Iterator[None]:
        """Record the calls of ``root``'s submodules while the ``with`` block runs."""
        with ExitStack() as hooks:
            for name, module in root.named_modules():
                if module is root or isinstance(module, torch.jit.ScriptModule):
                    continue
                on_entry = partial(self._enter, name)
                hooks.enter_context(module.register_forward_pre_hook(on_entry, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(partial(self._leave, name)))
            yield

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self.running.append(Visit(name, self._copies((args, kwargs))))

    def _leave(self, name: str, module: nn.Module, args: Any, result: Any) -> None:
        # Inner calls never returned if they raised an error that this module caught.
        while self.running[-1].name != name:
            self.running.pop()
        self.running[-1].outputs = self._copies(result)
        self.finished.append(self.running.pop())

    def _copies(self, value: Any) -> list[Tensor]:
        """Copies of the tensors in a value, after they have been shown to ``on_crossing``."""
        found = [tensor for _, tensor in tensors(value, "")]
        self._on_crossing(found, self.innermost)
        # A reversible layer frees its input's memory, and copying that would crash the process.
        return [tensor.detach().clone() for tensor in found if not is_freed(tensor)]
