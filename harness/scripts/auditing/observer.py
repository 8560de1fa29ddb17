"""Stands between a training script and torch. It makes each call unchanged, and then reports it.

A call that computes tensors goes to the ``Tracker``, which notes how each was computed. Backward
passes, optimisers' steps and values that leave torch, as by ``item()``, go to the ``Collector``.
That works out from the notes what each model was trained on and what it scored, and hands on this
evidence as a ``TrainingRun``.
"""

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import DataLoader

from gnncheck.instruments.recorder import FunctionCalls, name_of, tensors_in
from gnncheck.scripts.auditing.evidence.collector import Collector
from gnncheck.scripts.auditing.evidence.library_calls import LibraryCall, LibraryCallWatch
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.tracking.loaders import is_pyg_collation, pass_over, track_pyg_batch
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.tracker import Tracker


class _Kind(Enum):
    IGNORED = auto()
    COMPUTES = auto()
    LEAVES_TORCH = auto()
    RESETS = auto()
    BLENDS = auto()
    BACKWARD = auto()


_LEAVING_TORCH = {
    *("item", "tolist", "numpy", "__array__", "__float__", "__int__", "__index__", "__bool__"),
    *("__format__", "__repr__"),
}
#: These overwrite a tensor with random values, as when a model's weights are reset.
_RESETS = {
    *("uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "xavier_uniform_"),
    *("xavier_normal_", "trunc_normal_", "orthogonal_"),
}
#: With these, a script may blend trained weights into a moving average, and get no tensor back.
#: The first is ``average.data = blend``.
_BLENDS = (Tensor.data.__set__, torch._foreach_lerp_, torch._foreach_add_)  # type: ignore[attr-defined]
#: The commonest calls that return no tensor. This is a fast path, and ``_track`` drops the others.
_WITHOUT_TENSOR_RESULT = {
    *("size", "dim", "numel", "stride", "__len__", "is_floating_point", "__set__"),
    "_set_grad_enabled",
}
#: The attributes of a tensor that hold its values.
_VIEWS = frozenset({"data", "T", "mT"})
#: A data set makes many of these calls to cut each graph out of its arrays.
_DATASET_CALLS = frozenset({"getitem", "narrow", "__int__"})
#: These have variants such as ``__radd__`` and ``__iadd__``, which count as the plain operator.
_OPERATORS = frozenset({"add", "sub", "mul", "truediv", "and", "or"})

#: Stands in ``errors`` for the calls that go unseen if ``optimiser.step()`` raises an error.
_CALLS_AFTER_FAILED_STEP = "those after a step that raised an error"


def _classified(function: Any) -> tuple[_Kind, str]:
    """What a torch function does, and its name."""
    if function in _BLENDS:
        return _Kind.BLENDS, ""
    own_name = getattr(function, "__name__", "")
    name = name_of(function) if own_name else ""
    takes_only_shape = name.startswith("new") or name.endswith("_like")  # As `zeros_like` does.
    is_other_attribute = own_name == "__get__" and name not in _VIEWS
    is_profiling = name.startswith("_record_function")
    if name in _WITHOUT_TENSOR_RESULT or takes_only_shape or is_other_attribute or is_profiling:
        return _Kind.IGNORED, name
    if name == "backward":
        return _Kind.BACKWARD, name
    if name in _LEAVING_TORCH:
        return _Kind.LEAVES_TORCH, name
    if name in _RESETS:
        return _Kind.RESETS, name
    return _Kind.COMPUTES, _plain_name(name)


def _plain_name(name: str) -> str:
    """One name for all spellings of a function: ``add`` for ``add_`` and ``__radd__``."""
    if not name.startswith("__"):
        return name.removesuffix("_")
    name = name.strip("_")
    return name[1:] if name[1:] in _OPERATORS else name


class Observer:
    """Observes the thread that enters ``observing()``.

    An error in taking notes never reaches the script. It is counted in ``errors``, by its place.

    Args:
        on_run_end: is given the evidence about each model, once the script is done with it.
        on_call_after_close: is called on the script's thread for each torch call after ``close``.
    """

    def __init__(
        self, on_run_end: Callable[[TrainingRun], None], on_call_after_close: Callable[[], None]
    ) -> None:
        self.notes = Notes()
        #: Sees calls of scikit-learn's metrics. It slows Python down, so it is mostly stopped.
        self._library_calls = LibraryCallWatch(self._at_library_call)
        self.collector = Collector(self.notes, self._library_calls, on_run_end)
        self.errors: dict[str, int] = {}
        self._tracker = Tracker(self.notes)
        self._on_call_after_close = on_call_after_close
        self._kinds: dict[Any, tuple[_Kind, str]] = {}
        self._thread = self._pid = 0
        #: Held while notes are taken, so that another thread can call ``close`` between calls.
        self._lock = threading.RLock()
        self._mode = FunctionCalls(self._run)
        self._is_closed = self._is_in_child = False
        #: Whether observing is paused for an optimiser's step.
        self._is_paused = False

    @contextmanager
    def observing(self) -> Iterator[None]:
        self._thread, self._pid = threading.get_ident(), os.getpid()
        with ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            stack.enter_context(_replaced(DataLoader, "__iter__", self._wrap_loader_iter))
            stack.enter_context(
                _replaced(torch.autograd.Function, "apply", self._wrap_function_apply)
            )
            stack.enter_context(_replaced(nn.Module, "__setstate__", self._wrap_setstate))
            stack.enter_context(self._mode)
            stack.callback(self._resume_after_failed_step)
            stack.callback(self._library_calls.stop)
            yield

    def close(self, is_cut_short: bool) -> None:
        """End the last training run. Any thread may do so."""
        with self._lock:
            if self._is_paused and not is_cut_short:
                self.errors[_CALLS_AFTER_FAILED_STEP] = 1
            self._take_note(self.collector.finish, is_cut_short)
            for weight in self.collector.weights.all:
                self._take_note(weight.check_if_moved)
            self._is_closed = True

    def _run(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Make one torch call for the script, and take the notes that its kind needs."""
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        known = self._kinds.get(function)
        if known is None:
            known = self._kinds[function] = _classified(function)
        kind, name = known
        if kind is _Kind.IGNORED or self._is_in_child:
            return function(*args, **kwargs)
        if kind is _Kind.BACKWARD:
            self._take_note(self.collector.weights.before_backward)
        result = function(*args, **kwargs)
        if name in _DATASET_CALLS and self._needs_no_note(kind, args, result):
            return result
        if kind is _Kind.COMPUTES:
            self._take_note(self._track, name, function, args, kwargs, result)
        elif kind is _Kind.BLENDS:
            self._take_note(self._note_blends, args)
        else:
            self._take_note(self._note_event, kind, args, kwargs)
        return result

    def _needs_no_note(self, kind: _Kind, args: Sequence[Any], result: Any) -> bool:
        """Whether it is ``int(data)`` or ``data[3]``, on data that nothing has been noted of.

        ``data[3]`` is a view, so its offset in memory can tell later which entries it holds.
        """
        if not args or not self.notes.is_untracked_data(args[0]):
            return False
        if kind is _Kind.LEAVES_TORCH:
            return True
        has_plain_index = len(args) > 1 and type(args[1]) is int
        return has_plain_index and result._base is not None

    def _take_note(self, work: Callable[..., Any], *args: Any) -> None:
        """Run ``work(*args)`` under the lock and unobserved, counting any error that it raises."""
        if os.getpid() != self._pid:  # A loader's worker, which was forked from the script.
            self._is_in_child = True
            return
        if self._is_closed:
            self._on_call_after_close()
            return
        with self._lock:
            try:
                with torch._C.DisableTorchFunction():
                    work(*args)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                self.errors[place] = self.errors.get(place, 0) + 1

    def _track(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Hand a call that made or wrote tensors to the tracker."""
        gives_tensors = isinstance(result, Tensor) or (
            isinstance(result, tuple | list) and result and isinstance(result[0], Tensor)
        )
        if not gives_tensors and name != "setitem":
            return
        if name in ("tensor", "as_tensor") and not _begins_with_tensor(args):
            return  # A long list of numbers need not be searched.
        tensors = tensors_in([*args, *kwargs.values()] if kwargs else args)
        if not tensors:
            return
        if name == "copy":
            self.collector.weights.after_write(tensors[0], tensors[-1])
        elif name in ("add", "lerp") and result is tensors[0] and len(tensors) > 1:
            self.collector.weights.after_blending(tensors[0], tensors[1])
        self._tracker.track(Call(name, function, args, kwargs, result, tensors))

    def _note_blends(self, args: Any) -> None:
        """The first two arguments are a tensor each, or a list of tensors each."""
        targets, sources = tensors_in(args[:1]), tensors_in(args[1:2])
        for target, source in zip(targets, sources, strict=False):
            self.collector.weights.after_blending(target, source)

    def _note_event(self, kind: _Kind, args: Any, kwargs: Any) -> None:
        """Tell the collector of a backward pass, a reset of weights, or values that leave torch."""
        tensors = tensors_in([*args[:1], kwargs.get("tensor"), kwargs.get("tensors")])
        if kind is _Kind.BACKWARD:
            self.collector.after_backward(tensors)
        elif tensors and kind is _Kind.RESETS:
            self.collector.weights.after_write(tensors[0], None)
        elif tensors:
            self.collector.after_leaving_torch(tensors[0])

    def _is_the_script(self) -> bool:
        return threading.get_ident() == self._thread

    def _before_step(self, optimiser: Any, args: Any, kwargs: Any) -> None:
        # An optimiser's own arithmetic is of no interest, but a closure runs the model.
        has_closure = any(callable(each) for each in (*args[1:], *kwargs.values()))
        if self._is_the_script() and not has_closure and not self._is_paused:
            self._is_paused = self._mode.step_aside()

    def _after_step(self, optimiser: Any, args: Any, kwargs: Any) -> None:
        if self._is_the_script():
            self._resume()
            self._take_note(self.collector.weights.after_step, optimiser)

    def _resume(self) -> None:
        if self._is_paused:
            self._mode.step_in()
            self._is_paused = False

    def _resume_after_failed_step(self) -> None:
        """Observe again if an optimiser's step raised an error, and note that calls went unseen."""
        if self._is_paused:
            self.errors[_CALLS_AFTER_FAILED_STEP] = 1
        self._resume()

    def _collate(self, collate: Callable[[Any], Any], items: Any) -> Any:
        """Make a loader's batch, and note which graphs it is made of."""
        # The last batch has been scored by now. The collector starts the watch for metrics again
        # when this batch's predictions leave torch.
        self._library_calls.stop()
        # PyG makes many small calls for each graph. Following them would take longer than they do,
        # so it collates unobserved, and the batch is then noted in one go.
        if not is_pyg_collation(collate, items) or not self._mode.step_aside():
            return collate(items)
        try:
            batch = collate(items)
        finally:
            self._mode.step_in()
        self._take_note(track_pyg_batch, self.notes, items, batch)
        return batch

    def _begin_pass(self, loader: Any) -> None:
        self.notes.loader = pass_over(loader)

    def _at_library_call(self, call: LibraryCall) -> None:
        self._take_note(self.collector.outside_torch.at_call, call)

    def _wrap_loader_iter(self, start: Any) -> Any:
        """Wrap ``DataLoader.__iter__``, to see each pass begin and each batch be collated."""

        @wraps(start)
        def __iter__(loader: Any) -> Any:
            if not self._is_the_script():
                return start(loader)
            self._take_note(self._begin_pass, loader)
            if loader.num_workers:
                return start(loader)
            collate = loader.collate_fn  # The iterator takes it from the loader as it starts.
            loader.collate_fn = partial(self._collate, collate)
            try:
                return start(loader)
            finally:
                loader.collate_fn = collate

        return __iter__

    def _wrap_setstate(self, restore: Any) -> Any:
        """Wrap ``Module.__setstate__``, to see each module that is unpickled."""

        @wraps(restore)
        def __setstate__(module: nn.Module, state: Any) -> None:
            restore(module, state)
            if self._is_the_script():
                self._take_note(self.collector.weights.after_unpickling, module)

        return __setstate__

    def _wrap_function_apply(self, method: Any) -> Any:
        """Wrap ``autograd.Function.apply``, to see what custom functions take and give."""

        @wraps(method.__func__)
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            result = method.__func__(function, *args, **kwargs)
            if self._is_the_script():
                self._take_note(self._tracker.track_custom_function, args, result)
            return result

        return classmethod(apply)


def _begins_with_tensor(args: Sequence[Any]) -> bool:
    values = args[0] if args else None
    if isinstance(values, list | tuple) and values:
        values = values[0]
    return isinstance(values, Tensor)


@contextmanager
def _replaced(owner: type, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, wrap(original))
    try:
        yield
    finally:
        setattr(owner, name, original)
