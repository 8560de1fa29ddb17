"""Sees a script's calls of scikit-learn's metrics and classifiers, and of NumPy's sums.

After predictions have left torch, these calls are the only sign of which of them get scored. They
are seen through ``sys.settrace``, which slows Python down, so it is on only while one may come.
"""

import os
import sys
from collections.abc import Callable, Iterator
from enum import Enum, auto
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnncheck.instruments.locations import StackFrame, is_users
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array
from gnncheck.unimported import BaseData

_SKLEARN = f"{os.sep}sklearn{os.sep}"
_METRICS = os.path.join("sklearn", "metrics", "")
_NUMPY = os.path.dirname(np.__file__)
#: NumPy's methods ``array.mean()`` and ``array.sum()`` run the functions ``_mean`` and ``_sum``.
_SUMS = frozenset({"mean", "_mean", "sum", "_sum", "count_nonzero", "average"})
_PREDICTIONS = frozenset({"predict", "predict_proba", "decision_function", "score"})
#: A container with more members than this holds data, and not a few splits.
_LARGEST_CONTAINER = 32
#: Variables are searched this many levels down, which reaches ``self.data.test_mask``.
_SEARCH_DEPTH = 2


class Purpose(Enum):
    #: ``accuracy_score(labels, predictions)``
    METRIC = auto()
    #: ``(predictions == labels).mean()``
    SUM = auto()
    #: ``classifier.fit(embeddings, labels)``
    FIT = auto()
    #: ``classifier.predict(embeddings)``
    PREDICT = auto()


class LibraryCall(NamedTuple):
    """A call that the user's code has made, and that is still running."""

    purpose: Purpose
    frame: FrameType

    @property
    def name(self) -> str:
        return self.frame.f_code.co_name

    def argument(self, position: int) -> Any:
        """The argument at this position, counting ``self``, or None if there is none."""
        code = self.frame.f_code
        if position >= code.co_argcount:
            return None
        return self.frame.f_locals.get(code.co_varnames[position])

    def callers_arrays(self, longest: int) -> list[Array]:
        """The arrays of integers or booleans in the variables of the two nearest user's functions.

        These are the splits and the labels that the arguments may have been made with. Lists
        of more than ``longest`` members cannot be, and are not converted, which would be slow.
        """
        callers: list[FrameType] = []
        caller = self.frame.f_back
        while caller is not None and len(callers) < 2:
            if _is_users(caller):
                callers.append(caller)
            caller = caller.f_back
        scopes = [*(each.f_locals for each in callers), callers[0].f_globals]
        variables = [value for scope in scopes for value in scope.values()]
        distinct = {id(each): each for each in _with_members(variables, _SEARCH_DEPTH)}
        arrays = [as_numbers(each) for each in distinct.values() if _may_be_index(each, longest)]
        return [each for each in arrays if each is not None and each.dtype.kind in "biu"]


class LibraryCallWatch:
    """Between ``start`` and ``stop``, ``on_call`` is given each such call as it begins."""

    def __init__(self, on_call: Callable[[LibraryCall], None]) -> None:
        self._on_call = on_call

    def start(self) -> None:
        if sys.gettrace() is None:  # A debugger keeps its own trace.
            sys.settrace(self._trace)

    def stop(self) -> None:
        if sys.gettrace() == self._trace:
            sys.settrace(None)

    def _trace(self, frame: FrameType, event: str, value: Any) -> None:
        if (call := _as_library_call(frame)) is not None:
            self._on_call(call)


def running_library_call() -> LibraryCall | None:
    """The call that is running now, as when scikit-learn converts a tensor that it was given."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        if (call := _as_library_call(frame)) is not None:
            return call
        frame = frame.f_back
    return None


def _as_library_call(frame: FrameType) -> LibraryCall | None:
    name, file = frame.f_code.co_name, frame.f_code.co_filename
    if name in _SUMS and file.startswith(_NUMPY):
        purpose = Purpose.SUM
    elif _SKLEARN not in file:
        return None
    elif _METRICS in file:
        purpose = Purpose.METRIC
    elif name == "fit":
        purpose = Purpose.FIT
    elif name in _PREDICTIONS:
        purpose = Purpose.PREDICT
    else:
        return None
    caller = frame.f_back
    # Skip the decorator with which scikit-learn checks arguments.
    while caller is not None and caller.f_code.co_name == "wrapper":
        caller = caller.f_back
    return LibraryCall(purpose, frame) if caller is not None and _is_users(caller) else None


def _is_users(frame: FrameType) -> bool:
    return is_users(StackFrame(frame.f_code.co_filename, 0))


def _with_members(values: list[Any], depth: int) -> Iterator[Any]:
    for value in values:
        yield value
        members = _members(value) if depth else []
        if len(members) <= _LARGEST_CONTAINER:
            yield from _with_members(members, depth - 1)


def _members(value: Any) -> list[Any]:
    """What a small container or an object holds. None of the script's code is run to find it."""
    kind = type(value)
    if kind in (dict, list, tuple):
        if len(value) > _LARGEST_CONTAINER:
            return []
        return list(value.values() if kind is dict else value)
    if issubclass(kind, Tensor | ModuleType | FunctionType | type):
        return []
    if isinstance(value, BaseData):
        return [member for store in value.stores for member in store.values()]
    try:
        return list(object.__getattribute__(value, "__dict__").values())
    except AttributeError:
        return []


def _may_be_index(value: Any, longest: int) -> bool:
    if type(value) is Tensor:
        return not value.is_floating_point()
    if type(value) in (list, range):
        return len(value) <= longest
    return type(value) is np.ndarray


def as_numbers(value: Any) -> Array | None:
    """The value as an array, if it is an array, a list of numbers or a list of rows of numbers."""
    if type(value) in (list, range) and len(value):
        first = value[0]
        is_row = type(first) in (list, tuple) or (type(first) is np.ndarray and first.ndim == 1)
        is_row = is_row and len(first) > 0
        if not np.isscalar(first[0] if is_row else first):
            return None
    elif type(value) not in (np.ndarray, Tensor):
        return None
    try:
        array = as_array(value)
    except (ValueError, TypeError, RuntimeError):  # It is ragged, or sparse.
        return None
    return array if array.ndim and array.dtype.kind in "biuf" else None
