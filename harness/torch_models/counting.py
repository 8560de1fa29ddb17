"""Counts the work of one call, and stops a call that takes too much.

Three things are counted: steps, the numbers written, and multiplications. ``Cost.work`` is their
weighted sum, in units of one number written.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import gnncheck
from gnncheck.instruments.recorder import OperationMode
from gnncheck.properties.engine.measurements import Cost
from gnncheck.torch_models.modes import TO_NUMPY, is_solver

_UNCOUNTED = tuple(
    str(Path(package.__file__ or "").parent) + os.sep for package in (torch, gnncheck)
)
#: A step is one of torch's operations, or this many lines of Python.
_LINES_IN_A_STEP = 40
#: For each matrix product, the position of its left factor among the arguments.
_LEFT_FACTORS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1, "_cdist_forward": 0}
#: A solver takes about this many times the multiplications of one matrix product.
_SOLVER_PASSES = 30


class _TooMuch(BaseException):
    """Ends the call. No ``except Exception`` in the model can catch it."""


class _Counter:
    """Adds up a call's steps, the numbers that it writes, and its multiplications (products)."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.steps = self.numbers = self.products = 0.0
        self.used_numpy = False

    @property
    def cost(self) -> Cost:
        return Cost(self.steps, self.numbers, self.products)

    def add_operation(self, name: str, args: Any, result: Any) -> None:
        results = result if isinstance(result, list | tuple) else [result]
        written = sum(_num_stored(each) for each in results if isinstance(each, torch.Tensor))
        self.numbers += written
        self.products += _products(name, args, written)
        if self.cost.work > self._limit:
            raise _TooMuch

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename.startswith(_UNCOUNTED):
            return None
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self.steps += 1 / _LINES_IN_A_STEP
        return self._on_line


def _products(name: str, args: Any, written: int) -> float:
    """About how many multiplications an operation took, where they outnumber its results."""
    if name in _LEFT_FACTORS and written:
        left = args[_LEFT_FACTORS[name]]  # [..., rows, inner]
        inner: int = left.shape[-1]
        # Each result is a sum along `inner`, of which a sparse matrix stores only a share.
        return written * _num_stored(left) * inner / max(left.numel(), 1)
    if "scaled_dot_product" in name:
        queries, keys = args[:2]  # [..., tokens, width]
        # A query and a key meet in two products, for the score and the sum. Allow twice that.
        return float(4 * _num_stored(queries) * keys.shape[-2])
    # Below autograd, linalg_inv is linalg_inv_ex, and linalg_eigh is _linalg_eigh.
    if is_solver(name.lstrip("_").removesuffix("_ex")):
        matrix = args[0]  # [..., n, n]
        return float(_SOLVER_PASSES * _num_stored(matrix) * matrix.shape[-1])
    return 0.0


def _num_stored(tensor: torch.Tensor) -> int:
    """How many numbers the tensor stores. A sparse tensor does not store its zeros."""
    if tensor.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        return int(tensor._nnz())
    return tensor.numel()


class _CountedOperations(OperationMode):
    def __init__(self, counter: _Counter) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counter = counter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._counter.steps += 1
        if not func.is_view:
            self._counter.add_operation(func.overloadpacket.__name__, args, result)
        return result


class _NumPyUse(TorchFunctionMode):
    """Notes in the counter whether the call turns a tensor into a NumPy array."""

    def __init__(self, counter: _Counter) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in TO_NUMPY:
            self._counter.used_numpy = True
        return func(*args, **(kwargs or {}))


def is_counting() -> bool:
    """Whether the tracer of this thread is that of :func:`count_work`."""
    return isinstance(getattr(sys.gettrace(), "__self__", None), _Counter)


def count_work(call: Callable[[], object], nodes: int, limit: float) -> Cost:
    """The cost of a call on a graph with this many nodes.

    The call is cut short once its work passes ``limit``. If it raises, the cost has the message.
    """
    counter, error = _Counter(limit), ""
    # The tracer is set and restored right here, with no context manager. A tracer such as
    # coverage.py's pairs calls with returns, and would see only half of a context manager's frames.
    earlier_tracer = sys.gettrace()
    sys.settrace(counter.on_call)
    try:
        with _NumPyUse(counter), _CountedOperations(counter):
            call()
    except _TooMuch:
        pass
    except Exception as raised:
        error = str(raised)
    finally:
        sys.settrace(earlier_tracer)
    if counter.used_numpy:  # What NumPy does cannot be counted, so it is taken to be cubic.
        counter.products += nodes**3
    return counter.cost._replace(error=error)
