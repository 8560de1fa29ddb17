"""Counts the work of one call, and stops a call that takes too much."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import gnncheck
from gnncheck.backends.modes import TO_NUMPY, is_solver
from gnncheck.instruments.recorder import OperationMode
from gnncheck.properties.engine.cost import Cost

_UNCOUNTED = tuple(
    str(Path(package.__file__ or "").parent) + os.sep for package in (torch, gnncheck)
)
_LINES_IN_A_STEP = 40
#: For each product of matrices, the place of its left factor among the arguments.
_LEFT_FACTORS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1, "_cdist_forward": 0}
#: A solver takes about this many times the products of one matrix product.
_SOLVER_PASSES = 30


class _TooMuch(BaseException):
    """Ends the call. No ``except Exception`` in the model can catch it."""


class _Counter:
    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.steps = self.numbers = self.products = 0.0
        self.left_torch = False

    @property
    def cost(self) -> Cost:
        return Cost(self.steps, self.numbers, self.products)

    def operation(self, name: str, args: Any, result: Any) -> None:
        results = result if isinstance(result, list | tuple) else [result]
        written = sum(_stored(each) for each in results if isinstance(each, torch.Tensor))
        self.numbers += written
        if name in _LEFT_FACTORS and written:
            left = args[_LEFT_FACTORS[name]]
            self.products += written * _stored(left) * left.shape[-1] / max(left.numel(), 1)
        elif "scaled_dot_product" in name:
            self.products += 4 * _stored(args[0]) * args[1].shape[-2]
        elif is_solver(name.lstrip("_").removesuffix("_ex")):
            self.products += _SOLVER_PASSES * _stored(args[0]) * args[0].shape[-1]
        if self.cost.work > self._limit:
            raise _TooMuch

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        return None if frame.f_code.co_filename.startswith(_UNCOUNTED) else self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.steps += 1 / _LINES_IN_A_STEP
        return self._on_line


def _stored(tensor: torch.Tensor) -> int:
    if tensor.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return int(tensor._nnz())
    return tensor.numel()


class _Operations(OperationMode):
    def __init__(self, counter: _Counter) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counter = counter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._counter.steps += 1
        if not func.is_view:
            self._counter.operation(func.overloadpacket.__name__, args, result)
        return result


class _Departures(TorchFunctionMode):
    def __init__(self, counter: _Counter) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._counter.left_torch |= func in TO_NUMPY
        return func(*args, **(kwargs or {}))


def is_counting() -> bool:
    """Whether the tracer of this thread is that of :func:`count_work`."""
    return isinstance(getattr(sys.gettrace(), "__self__", None), _Counter)


def count_work(call: Callable[[], object], nodes: int, limit: float) -> Cost:
    """The cost of a call on a graph of so many nodes, up to where it passes ``limit`` or raises."""
    counter, error = _Counter(limit), ""
    # Both swaps are in this one frame. A tracer such as coverage.py's pairs calls with returns,
    # and would lose its place if a context manager's frames came and went unseen.
    earlier_tracer = sys.gettrace()
    sys.settrace(counter.on_call)
    try:
        with _Departures(counter), _Operations(counter):
            call()
    except _TooMuch:
        pass
    except Exception as raised:
        error = str(raised)
    finally:
        sys.settrace(earlier_tracer)
    if counter.left_torch:  # What NumPy does cannot be counted, so it is taken to be cubic.
        counter.products += nodes**3
    return counter.cost._replace(error=error)
