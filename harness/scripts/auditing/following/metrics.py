"""Finds which items a metric of scikit-learn's scores, after a whole output has left torch.

NumPy's indexing cannot be followed. So when a metric is called, each index or list of pairs in the
caller's variables is tried on that output. One counts only if it gives the very predictions that
the metric was handed.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnncheck.instruments.locations import StackFrame, is_users, users_stack
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import (
    Gather,
    Meeting,
    Pairing,
    Track,
    as_array,
    positions_of,
)
from gnncheck.unimported import BaseData

_METRICS = os.path.join("sklearn", "metrics", "")
#: Fewer predictions than this could agree with the wrong items by chance.
_FEWEST = 10


class Output(NamedTuple):
    """Values for every node, or for every pair of nodes, and the meeting that they may be in."""

    values: Array
    meeting: Meeting


class MetricWatch:
    """Between ``expect`` and ``rest``, ``on_metric`` gets the frame of each call of a metric."""

    def __init__(self, on_metric: Callable[[FrameType], None]) -> None:
        self._on_metric = on_metric
        self.outputs: list[Output] = []

    def expect(self, output: Output) -> None:
        """Keep this output and the one before it, and start tracing calls."""
        self.outputs = [*self.outputs[-1:], output]
        if "sklearn" in sys.modules and sys.gettrace() is None:  # A debugger keeps its own trace.
            sys.settrace(self._trace)

    def rest(self) -> None:
        """Forget the outputs, and stop tracing."""
        self.outputs = []
        if sys.gettrace() == self._trace:
            sys.settrace(None)

    def _trace(self, frame: FrameType, event: str, value: Any) -> None:
        if _METRICS in frame.f_code.co_filename and _is_called_by_user(frame):
            self._on_metric(frame)


def _is_called_by_user(frame: FrameType) -> bool:
    caller = frame.f_back
    while caller is not None and caller.f_code.co_name == "wrapper":  # It checks the arguments.
        caller = caller.f_back
    return caller is not None and is_users(StackFrame(caller.f_code.co_filename, 0))


def tracks_of_metric(frame: FrameType, outputs: list[Output]) -> Iterator[Track]:
    """The nodes or pairs that the metric in this frame scores, each set of them as a ``Track``."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    given = [_numbers(frame.f_locals[name]) for name in names[:2]]
    if len(given) < 2 or given[0] is None or given[1] is None or len(given[0]) < _FEWEST:
        return
    truth, predictions = given[0], given[1]
    indices = [each for each in _arrays_in_scope(frame) if each.dtype.kind in "biu"]
    for output in outputs:
        yield from _tracks_of_nodes(output, indices, predictions)
        if output.values.ndim == 2 and truth.shape == predictions.shape == (len(truth),):
            yield from _tracks_of_pairs(output, indices, truth, predictions, frame.f_code.co_name)


def _tracks_of_nodes(output: Output, indices: list[Array], given: Array) -> Iterator[Track]:
    """The rows of the output that give these predictions, if all indices that fit agree on them."""
    values, matches = output.values, []
    for index in indices:
        is_mask = index.dtype == bool and index.shape == (len(values),)
        is_list = index.shape == (len(given),) and _are_nodes(index, len(values))
        if not is_mask and not is_list:
            continue
        rows = positions_of(index, len(values))
        if len(rows) == len(given) and _gives(values[rows], given):
            matches.append(rows)
    # A model that says the same of every node agrees with any index of the right length.
    if matches and all(np.array_equal(rows, matches[0]) for rows in matches):
        meeting = replace(output.meeting, site=users_stack())
        yield Track(meeting, len(given), start=None, rows=matches[0])


def _gives(rows: Array, given: Array) -> bool:
    """Whether varied predictions are these rows, or their thresholds, argmax or last column."""
    forms = [rows, rows > 0, rows > 0.5]
    if rows.ndim == 2:
        forms += [rows.argmax(1), rows[:, -1]]
    is_constant = bool((given == given.flat[0]).all())
    return not is_constant and any(np.array_equal(each.ravel(), given.ravel()) for each in forms)


def _tracks_of_pairs(
    output: Output, indices: list[Array], truth: Array, scores: Array, metric: str
) -> Iterator[Track]:
    """The lists of pairs that give the scores of the edges, and those of the non-edges.

    A pair's own score is its entry in a table of all pairs, or else the dot product of its rows.
    """
    values, flow = output.values, output.meeting.flow
    for is_edge in (True, False):
        given = scores[truth == is_edge]
        for index in indices:
            pairs = index.T if index.shape == (2, len(given)) else index
            if pairs.shape != (len(given), 2) or not _are_nodes(pairs, len(values)):
                continue
            first, second = pairs.T.astype(np.int64)
            if flow.table is None:
                own = (values[first] * values[second]).sum(1)
            else:
                own = values[first, second]
            if _are_in_same_order(own, given):
                ends = [
                    Gather(len(values), end, lineage=None, parent=flow.nodes, after_messages=True)
                    for end in (first, second)
                ]
                pairing = Pairing(flow, len(given), ends[0], ends[1], users_stack(), metric=metric)
                yield Track(pairing, len(given), start=None, signs=np.full(len(given), is_edge))
                break


def _are_in_same_order(own: Array, given: Array) -> bool:
    """Whether the given scores are a rising function of ours, such as a sigmoid, up to rounding."""
    if len(np.unique(given)) < _FEWEST:
        return False
    rises = np.diff(given[np.argsort(own)].astype(float))
    return bool((rises >= -1e-4 * np.ptp(given)).all())


def _are_nodes(index: Array, count: int) -> bool:
    return index.dtype != bool and index.size > 0 and index.min() >= 0 and index.max() < count


def _arrays_in_scope(frame: FrameType) -> Iterator[Array]:
    """The arrays in the variables of the nearest two callers of the user's, and one level down."""
    callers: list[FrameType] = []
    caller = frame.f_back
    while caller is not None and len(callers) < 2:
        if is_users(StackFrame(caller.f_code.co_filename, 0)):
            callers.append(caller)
        caller = caller.f_back
    scopes = [*(each.f_locals for each in callers), callers[0].f_globals]
    for variable in {id(value): value for scope in scopes for value in scope.values()}.values():
        members = [variable]
        if isinstance(variable, BaseData):
            members = [value for store in variable.stores for value in store.values()]
        elif type(variable) is dict and len(variable) < _FEWEST:
            members = list(variable.values())
        for member in members:
            is_floats = issubclass(type(member), Tensor) and member.is_floating_point()
            if not is_floats and (array := _numbers(member)) is not None:
                yield array


def _numbers(value: Any) -> Array | None:
    """The value as an array, if it is a plain one or a list of numbers, or of pairs of them."""
    if type(value) in (list, range) and len(value):
        first = value[0]
        is_pair = type(first) in (list, tuple, np.ndarray) and len(np.shape(first)) == 1
        if not is_pair and not np.isscalar(first):
            return None
    elif type(value) not in (np.ndarray, Tensor):
        return None
    try:
        array = as_array(value)
    except (ValueError, TypeError, RuntimeError):  # It is ragged, or sparse.
        return None
    return array if array.ndim and array.dtype.kind in "biuf" else None
