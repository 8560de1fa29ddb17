"""Records what each submodule takes and gives during one call."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from gnncheck.containers import tensors


@dataclass
class Visit:
    """One call of one submodule. ``key`` tells it from other calls of the same one."""

    name: str
    key: str
    inputs: dict[str, torch.Tensor]
    outputs: dict[str, torch.Tensor] = field(default_factory=dict)


class Trace:
    """The calls of submodules during one call of a model.

    Attributes:
        finished: in the order of returning, so inner and earlier calls come first.
        running: outermost first. After an error, these are the calls that it ended.
        on_step: called with the tensors that pass, and the submodule that was running until then.
    """

    def __init__(
        self, on_step: Callable[[list[torch.Tensor], str], object] = lambda *_: None
    ) -> None:
        self.finished: list[Visit] = []
        self.running: list[Visit] = []
        self._on_step = on_step
        self._calls: Counter[str] = Counter()

    @contextmanager
    def following(self, root: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, module in root.named_modules():
                if name and not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(
                        module.register_forward_pre_hook(
                            partial(self._enter, name), with_kwargs=True
                        )
                    )
                    hooks.enter_context(module.register_forward_hook(self._leave))
            yield

    def _enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._calls[name] += 1
        key = f"{name}#{self._calls[name]}"
        self.running.append(Visit(name, key, self._snapshot((args, kwargs), f"{key} in")))

    def _leave(self, module: nn.Module, args: Any, result: Any) -> None:
        self.running[-1].outputs = self._snapshot(result, f"{self.running[-1].key} out")
        self.finished.append(self.running.pop())

    def _snapshot(self, value: Any, path: str) -> dict[str, torch.Tensor]:
        found = dict(tensors(value, path))
        self._on_step(list(found.values()), self.running[-1].name if self.running else "")
        return {path: tensor.detach().clone() for path, tensor in found.items()}
