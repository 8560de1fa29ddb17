"""Watches or changes the torch functions that a model calls."""

from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_SOLVERS = {
    *("eig", "eigh", "eigvals", "eigvalsh", "svd", "svdvals", "qr", "cholesky", "matrix_exp"),
    *("inv", "inverse", "pinv", "pinverse", "solve", "lstsq", "det", "logdet", "slogdet"),
}
TO_NUMPY = (torch.Tensor.numpy, torch.Tensor.__array__)
_DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class KeepingGraph(TorchFunctionMode):
    """Passes ``retain_graph=True`` to each backward pass that the model runs inside ``forward``.

    The model might otherwise free the autograd graph, which our own backward pass still needs.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DIFFERENTIATING:
            kwargs = {**kwargs, "retain_graph": True}
        return func(*args, **kwargs)


class WidenedFloats(TorchFunctionMode):
    """Code that asks for float32 by name gets float64."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        if func is torch.Tensor.float:
            func = torch.Tensor.double
        args = [widened(value) for value in args]
        kwargs = {name: widened(value) for name, value in (kwargs or {}).items()}
        return func(*args, **kwargs)


def is_solver(name: str) -> bool:
    """Whether the torch function of this name decomposes or inverts a matrix."""
    return name.removeprefix("linalg_") in _SOLVERS


def _is_solver(func: Any) -> bool:
    return is_solver(getattr(func, "__name__", ""))


class JitteredSolvers(TorchFunctionMode):
    """Scales the matrix that each solver is given, so that the solver rounds differently.

    Solvers amplify rounding errors. Their matrix often comes from the edges alone, so jitter on the
    weights or features would not reveal how much.
    """

    def __init__(self, factor: float) -> None:
        super().__init__()
        self._factor = factor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and _is_solver(func):
            args = (args[0] * self._factor, *args[1:])
        return func(*args, **(kwargs or {}))


class CoarsestFloats(TorchFunctionMode):
    """Finds the largest machine epsilon in use, since some models cast down inside.

    On the way it notes whether the call uses a solver, autograd or NumPy.
    """

    epsilon = torch.finfo(torch.float64).eps
    saw_solver = saw_autograd = saw_numpy = False

    def restart(self, *_: object) -> None:
        """Forget the floats and the use of NumPy seen so far, while the arguments were built.

        It is passed as a ``Caller``'s ``before``, and ignores the arguments that it gets there.
        """
        self.epsilon = CoarsestFloats.epsilon
        self.saw_numpy = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.saw_solver |= _is_solver(func)
        # An array comes first in torch.tensor(array), and second in tensor * array.
        takes_an_array = any(isinstance(value, np.ndarray) for value in args[:2])
        self.saw_numpy |= func in TO_NUMPY or takes_an_array
        self.saw_autograd |= func in _DIFFERENTIATING
        # The first argument may have been computed outside torch.
        for value in (result, *args[:1]):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                self.epsilon = max(self.epsilon, torch.finfo(value.dtype).eps)
            elif isinstance(value, np.ndarray) and value.dtype.kind == "f":
                self.epsilon = max(self.epsilon, float(np.finfo(value.dtype).eps))
        return result
