"""Stands between a script and torch: it makes each call unchanged, and then takes note of it."""

import os
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial, wraps
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data import DataLoader

from gnncheck.instruments.recorder import FunctionCalls, name_of, tensors_in
from gnncheck.scripts.auditing.evidence.record import Record
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.following.batches import (
    follow_batch,
    is_plain_collation,
    number_by_contents,
)
from gnncheck.scripts.auditing.following.follower import Follower
from gnncheck.scripts.auditing.following.loaders import pass_over
from gnncheck.scripts.auditing.following.metrics import MetricWatch
from gnncheck.scripts.auditing.following.notes import Call, Notes


class _Kind(Enum):
    IGNORED = auto()
    COMPUTES = auto()
    READS_OUT = auto()
    DRAWS = auto()
    BACKWARD = auto()


_READS_OUT = {
    *("item", "tolist", "numpy", "__array__", "__float__", "__int__", "__index__", "__bool__"),
    *("__format__", "__repr__"),
}
#: These overwrite a tensor with fresh values, as when a model's weights are reset.
_DRAWS = {
    *("uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_", "xavier_uniform_"),
    *("xavier_normal_", "trunc_normal_", "orthogonal_"),
}
#: The commonest calls that give no tensor. Any other such call is passed over a little later.
_ASKS = {
    *("size", "dim", "numel", "stride", "__len__", "is_floating_point", "__set__"),
    "_set_grad_enabled",
}
#: The attributes of a tensor that are made of its entries.
_VIEWS = frozenset({"data", "T", "mT"})
#: A data set makes many of these calls to cut each graph out of its arrays.
_CUTS = frozenset({"getitem", "narrow", "__int__"})
_STEP_RAISED = "those after a step that raised an error"
_OPERATORS = frozenset({"add", "sub", "mul", "truediv", "and", "or"})


def _classified(function: Any) -> tuple[_Kind, str]:
    """What a torch function does, and its plain name: ``add`` for ``add_`` and ``__radd__``."""
    own_name = getattr(function, "__name__", "")
    name = name_of(function) if own_name else ""
    is_blank = name.startswith(("new", "_record_function")) or name.endswith("_like")
    if name in _ASKS or is_blank or (own_name == "__get__" and name not in _VIEWS):
        return _Kind.IGNORED, name
    if name == "backward":
        return _Kind.BACKWARD, name
    if name in _READS_OUT:
        return _Kind.READS_OUT, name
    if name in _DRAWS:
        return _Kind.DRAWS, name
    if name.startswith("__") and name != "__deepcopy__":
        name = name.strip("_")
        return _Kind.COMPUTES, name[1:] if name[1:] in _OPERATORS else name
    return _Kind.COMPUTES, name if name == "__deepcopy__" else name.removesuffix("_")


class Observer:
    """Observes the thread that enters ``observing()``.

    An error in taking notes never reaches the script. It is counted in ``errors``, by its place.

    Args:
        on_late_call: is called, on the script's thread, if it calls torch after ``close``.
    """

    def __init__(
        self, on_trial: Callable[[Trial], None], on_late_call: Callable[[], None] = lambda: None
    ) -> None:
        self.notes = Notes()
        self._metrics = MetricWatch(self._at_metric)
        self.record = Record(self.notes, self._metrics, on_trial)
        self.errors: dict[str, int] = {}
        self._follower = Follower(self.notes)
        self._on_late_call = on_late_call
        self._kinds: dict[Any, tuple[_Kind, str]] = {}
        self._thread = self._pid = 0
        #: Held while notes are taken, so that another thread can close the record between calls.
        self._lock = threading.RLock()
        self._mode = FunctionCalls(self._run)
        self._is_closed = self._is_in_child = False
        #: Whether observing is paused for an optimiser's step.
        self._is_aside = False

    @contextmanager
    def observing(self) -> Iterator[None]:
        self._thread, self._pid = threading.get_ident(), os.getpid()
        with ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            stack.enter_context(_replaced(DataLoader, "__iter__", self._telling_of_passes))
            stack.enter_context(_replaced(torch.autograd.Function, "apply", self._seeing_inside))
            stack.enter_context(_replaced(nn.Module, "__setstate__", self._telling_of_loads))
            stack.enter_context(self._mode)
            stack.callback(self._recover)
            stack.callback(self._metrics.rest)
            yield

    def close(self, is_cut_short: bool) -> None:
        """End the last trial. Any thread may do so."""
        with self._lock:
            if self._is_aside and not is_cut_short:
                self.errors[_STEP_RAISED] = 1
            self._take_note(self.record.finish, is_cut_short)
            for weight in self.record.weights.all:
                self._take_note(weight.look_for_move)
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
            self._take_note(self.record.weights.before_backward)
        result = function(*args, **kwargs)
        if name in _CUTS and self._needs_no_note(kind, args, result):
            return result
        if kind is _Kind.COMPUTES:
            self._take_note(self._follow, name, function, args, kwargs, result)
        else:
            self._take_note(self._note_event, kind, args, kwargs)
        return result

    def _needs_no_note(self, kind: _Kind, args: Sequence[Any], result: Any) -> bool:
        """Whether the call only reads a number out of plain data, or takes a view of it by an
        integer.

        Where such a view's entries came from is found on demand, from its place in memory.
        """
        if not args or not self.notes.is_untouched(args[0]):
            return False
        if kind is _Kind.READS_OUT:
            return True
        has_plain_index = len(args) > 1 and type(args[1]) is int
        return has_plain_index and result._base is not None

    def _take_note(self, work: Callable[..., Any], *args: Any) -> None:
        """Run ``work(*args)`` under the lock and unobserved, counting any error that it raises."""
        if os.getpid() != self._pid:  # A loader's worker, which was forked from the script.
            self._is_in_child = True
            return
        if self._is_closed:
            self._on_late_call()
            return
        with self._lock:
            try:
                with torch._C.DisableTorchFunction():
                    work(*args)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                self.errors[place] = self.errors.get(place, 0) + 1

    def _follow(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Hand a call that made or wrote tensors to the follower."""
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
            self.record.weights.after_write(tensors[0], tensors[-1])
        self._follower.follow(Call(name, function, args, kwargs, result, tensors))

    def _note_event(self, kind: _Kind, args: Any, kwargs: Any) -> None:
        """Tell the record of a backward pass, a reset of weights, or values that leave torch."""
        tensors = tensors_in([*args[:1], kwargs.get("tensor"), kwargs.get("tensors")])
        if kind is _Kind.BACKWARD:
            self.record.after_backward(tensors)
        elif tensors and kind is _Kind.DRAWS:
            self.record.weights.after_write(tensors[0], None)
        elif tensors:
            self.record.read_out(tensors[0])

    def _is_the_script(self) -> bool:
        return threading.get_ident() == self._thread

    def _before_step(self, optimiser: Any, args: Any, kwargs: Any) -> None:
        # An optimiser's own arithmetic is of no interest, but a closure runs the model.
        has_closure = any(callable(each) for each in (*args[1:], *kwargs.values()))
        if self._is_the_script() and not has_closure and not self._is_aside:
            self._is_aside = self._mode.step_aside()

    def _after_step(self, optimiser: Any, args: Any, kwargs: Any) -> None:
        if self._is_the_script():
            self._step_in()
            self._take_note(self.record.weights.after_step, optimiser)

    def _step_in(self) -> None:
        if self._is_aside:
            self._mode.step_in()
            self._is_aside = False

    def _recover(self) -> None:
        """Observe again if an optimiser's step raised an error, and note that calls went unseen."""
        if self._is_aside:
            self.errors[_STEP_RAISED] = 1
        self._step_in()

    def _collate(self, collate: Callable[[Any], Any], items: Any) -> Any:
        """Make a loader's batch, and note which graphs it is made of."""
        if is_plain_collation(collate, items) and self._mode.step_aside():
            try:
                batch = collate(items)
            finally:
                self._mode.step_in()
            self._take_note(follow_batch, self.notes, items, batch)
        else:
            batch = collate(items)
        if self.record.trial.needs_contents:
            self._take_note(number_by_contents, self.notes, items, batch)
        return batch

    def _begin_pass(self, loader: Any) -> None:
        self.notes.loader = pass_over(loader)
        self.record.trial.begin_pass()

    def _at_metric(self, frame: FrameType) -> None:
        self._take_note(self.record.at_metric, frame)

    def _telling_of_passes(self, start: Any) -> Any:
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

    def _telling_of_loads(self, restore: Any) -> Any:
        """Wrap ``Module.__setstate__``, to see each module that is unpickled."""

        @wraps(restore)
        def __setstate__(module: nn.Module, state: Any) -> None:
            restore(module, state)
            if self._is_the_script():
                self._take_note(self.record.weights.after_unpickling, module)

        return __setstate__

    def _seeing_inside(self, method: Any) -> Any:
        """Wrap ``autograd.Function.apply``, to see what custom functions take and give."""

        @wraps(method.__func__)
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            result = method.__func__(function, *args, **kwargs)
            if self._is_the_script():
                self._take_note(self._follower.follow_foreign, args, result)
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
