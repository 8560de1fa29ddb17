"""Records each torch operation of one call: where it ran, what it gave, and what fed it."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gnncheck.backends.caller import invoke, is_freed
from gnncheck.containers import leaves

#: Past so many operations or numbers, the rest of a call is not recorded.
_MOST_OPERATIONS, _MOST_NUMBERS = 4000, 30_000_000


class Step(NamedTuple):
    """Names an operation alike in every call: a place in the code, and which visit to it."""

    site: Hashable
    visit: int


class Operation(NamedTuple):
    """One tensor operation of a recorded call.

    Attributes:
        module: the innermost submodule that was running.
        frames: the file and line of each frame, outermost first.
        inputs: the steps that made its arguments.
    """

    module: str
    frames: list[tuple[str, int]]
    inputs: list[Step]
    result: torch.Tensor


class Operations(TorchFunctionMode):
    """``recorded`` is in the order of running. ``on_step`` is shown each before it is kept."""

    def __init__(
        self, root: nn.Module, on_step: Callable[[Operation], object] = lambda operation: None
    ) -> None:
        super().__init__()
        self.recorded: dict[Step, Operation] = {}
        self._names = {id(module): name for name, module in root.named_modules()}
        self._on_step = on_step
        self._visits: Counter[Hashable] = Counter()
        # Each tensor is kept, so that its id stays its own.
        self._makers: dict[int, tuple[torch.Tensor, Step]] = {}
        self._numbers = 0

    def makers(self, value: Any) -> list[Step]:
        """The steps that last wrote the tensors in a value."""
        return [self._makers[id(each)][1] for each in _tensors(value) if id(each) in self._makers]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        written = list(_tensors(args[0] if func is torch.Tensor.__setitem__ else result))
        has_room = len(self.recorded) < _MOST_OPERATIONS and self._numbers < _MOST_NUMBERS
        if written and has_room and (stack := _frames_in_the_model()):
            self._record(stack, self.makers((args, kwargs)), written)
        return result

    def _record(
        self, stack: list[FrameType], inputs: list[Step], written: list[torch.Tensor]
    ) -> None:
        running = (id(f.f_locals.get("self")) for f in stack if f.f_code.co_name == "_call_impl")
        module = ["", *filter(None, map(self._names.get, running))][-1]
        frames = [(frame.f_code.co_filename, frame.f_lineno) for frame in stack]
        site = module, *((frame.f_code.co_filename, frame.f_lasti) for frame in stack)
        for tensor in written:
            operation = Operation(module, frames, inputs, tensor)
            self._on_step(operation)
            if is_freed(tensor) or tensor.is_nested:
                continue
            step = Step(site, self._visits[site])
            self._visits[site] += 1
            self._numbers += tensor.numel()
            self.recorded[step] = operation._replace(result=tensor.detach().clone())
            self._makers[id(tensor)] = tensor, step


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    return (leaf for _, leaf in leaves(value, "") if isinstance(leaf, torch.Tensor))


def _frames_in_the_model() -> list[FrameType]:
    """From where the model was entered to the caller of the operation. None while encoding."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        frames.append(frame)
        if frame.f_code is invoke.__code__:
            return frames[::-1]
        frame = frame.f_back
    return []
