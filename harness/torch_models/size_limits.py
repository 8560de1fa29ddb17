"""Tells a model's deliberate limit on size from a crash that only large graphs reach.

There are two kinds of limit. In one, the model indexes past the end of a *table*: an array whose
length does not depend on the graph, such as a degree embedding. In the other, the model's own code
checks a bound, and raises.
"""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gnncheck.installed import INSTALLED
from gnncheck.instruments.locations import StackFrame, own_line, since_entering
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.caller import Caller
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.thresholds import array_lengths

#: Operations that are called as ``operation(array, dim, index, ...)``.
_ALONG_AN_AXIS = ("index_select", "gather", "scatter", "scatter_")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def crash_on(
    graph: Graph,
    caller: Caller,
    new_copy: Callable[[], ModelCopy],
    probes: Sequence[Sequence[Graph]],
) -> str | None:
    """What the model raises on the graph, and where. None if it runs, or if that is a limit.

    ``new_copy()`` makes a fresh copy of the model, and ``caller(copy, graphs)`` runs it. ``probes``
    are calls on graphs of several sizes that are known to run.
    """
    # The extent is the range of sizes in the user's examples. The caller would take any error
    # beyond it for a limit, without looking at the cause, so it is removed here.
    caller = replace(caller, spec=replace(caller.spec, extent=None))
    copy = new_copy()
    try:
        caller(copy, [graph])
    except OutsideDomain:
        return None
    except ModelError as raised:
        message = str(raised)
        error = raised.__cause__ or raised  # The model's own exception.
    else:
        return None

    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return None
    if _is_checked_bound(error, copy) or passes_a_table_end(graph, caller, new_copy, probes):
        return None

    stack = [StackFrame(frame.f_code.co_filename, number) for frame, number in _frames(error)]
    line = own_line(since_entering(stack))
    return f"{message} ({line})" if line else message


def passes_a_table_end(
    graph: Graph,
    caller: Caller,
    new_copy: Callable[[], ModelCopy],
    probes: Sequence[Sequence[Graph]],
) -> bool:
    """Whether the model raises on the graph after it indexes past the end of a table."""
    copy = new_copy()
    lookups = _Lookups()
    try:
        with lookups:
            caller(copy, [graph])
    except (ModelError, OutsideDomain) as raised:
        if _ends_a_numpy_table(raised.__cause__ or raised, copy):
            return True
        return bool(lookups.overrun and lookups.overrun & _tables(caller, new_copy, probes))
    return False


class _Axis(NamedTuple):
    """An axis that an operation looks values up in. ``place`` is the axis's number."""

    operation: str
    place: int
    length: int


class _Lookups(TorchFunctionMode):
    """Notes each axis that a call indexes, and those that it indexes past their end."""

    def __init__(self) -> None:
        super().__init__()
        self.indexed: set[_Axis] = set()
        self.overrun: set[_Axis] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operation = getattr(func, "__name__", "")
        # If the arguments have a form that is not understood here, just let the call go on.
        with suppress(LookupError, TypeError, AttributeError):
            for place, length, index in _indexed_axes(operation, args, kwargs):
                axis = _Axis(operation, place, length)
                self.indexed.add(axis)
                if _length_needed(index) > length:
                    self.overrun.add(axis)
        return func(*args, **kwargs)


def _tables(
    caller: Caller, new_copy: Callable[[], ModelCopy], probes: Sequence[Sequence[Graph]]
) -> set[_Axis]:
    """The axes of tables: those with the same length on every probe, and never overrun there."""
    found = []
    for graphs in probes:
        copy = new_copy()
        lookups = _Lookups()
        with suppress(ModelError, OutsideDomain), lookups:
            caller(copy, graphs)
        found.append(lookups.indexed - lookups.overrun)
    return set.intersection(*found)


def _indexed_axes(
    operation: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[int, int, Any]]:
    """For each axis that the operation indexes: its place, its length and the index."""

    def argument(position: int, name: str) -> Any:
        return args[position] if position < len(args) else kwargs[name]

    if operation in ("embedding", "embedding_bag"):
        index, table = args[0], args[1]
        yield 0, len(table), index
    elif operation == "one_hot":
        classes = int(argument(1, "num_classes"))
        if classes > 0:
            yield 0, classes, args[0]
    elif operation in _ALONG_AN_AXIS:
        dim = argument(1, "dim")
        yield dim, args[0].shape[dim], argument(2, "index")
    elif operation in ("__getitem__", "__setitem__"):
        yield from _subscripted_axes(args[0], args[1])


def _subscripted_axes(array: torch.Tensor, key: Any) -> Iterator[tuple[int, int, Any]]:
    """The same for ``array[key]``. A None in the key adds an axis, and indexes none."""
    indices = key if isinstance(key, tuple) else (key,)
    indices = tuple(index for index in indices if index is not None)
    place = 0
    for index in indices:
        if index is Ellipsis:  # It skips all the axes that the other indices leave.
            place += array.ndim - (len(indices) - 1)
        else:
            yield place, array.shape[place], index
            place += 1


def _length_needed(index: Any) -> int:
    """How long an axis must be to hold all that the index asks for."""
    if isinstance(index, slice):
        return 0 if index.stop is None else int(index.stop)
    positions = torch.as_tensor(index)
    if positions.dtype == torch.bool or positions.numel() == 0:
        return 0
    return int(positions.max()) + 1


def _ends_a_numpy_table(error: BaseException, copy: ModelCopy) -> bool:
    """Whether the error is from indexing past the end of a NumPy array that the model holds.

    NumPy's indexing cannot be watched, but its error message gives the length of the axis.
    """
    size = re.search(r"out of bounds for axis \d+ with size (\d+)", str(error))
    return size is not None and int(size[1]) in array_lengths(copy)


def _frames(error: BaseException) -> list[tuple[Any, int]]:
    return list(traceback.walk_tb(error.__traceback__))


def _is_checked_bound(error: BaseException, copy: ModelCopy) -> bool:
    """Whether the model's own code raised it, as by ``assert n <= 500`` or ``if n > 500: raise``.

    An error from a library's check of its arguments, or from a test for equality, is a real fault.
    """
    frame, line = _frames(error)[-1]
    file = frame.f_code.co_filename
    definition = inspect.getmodule(copy.model)
    is_models_own = not file.startswith(INSTALLED) or file == getattr(definition, "__file__", None)
    if not is_models_own:
        return False
    source = "".join(linecache.getlines(file, frame.f_globals))
    condition = _condition_of_raise(source, line)
    if condition is None:
        return False
    return any(isinstance(node, _ORDERINGS) for node in ast.walk(condition))


def _condition_of_raise(source: str, line: int) -> ast.expr | None:
    """The test of the ``assert`` at this line, or of the ``if`` around the ``raise`` there."""

    def is_at_line(statement: ast.stmt) -> bool:
        return statement.lineno <= line <= (statement.end_lineno or statement.lineno)

    try:
        tree = ast.parse(source)
    except SyntaxError:  # As in a notebook.
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and is_at_line(node):
            return node.test
        if isinstance(node, ast.If):
            raises = [each for each in (*node.body, *node.orelse) if isinstance(each, ast.Raise)]
            if any(map(is_at_line, raises)):
                return node.test
    return None
