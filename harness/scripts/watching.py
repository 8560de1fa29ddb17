"""Stops a running script once it has called its model often enough for a check.

That is usually after ``CALLS`` calls, or as many steps of an optimiser. A *candidate* is a method
that the script has called, and that may be the model. ``recorder.ranked()`` lists those that have
returned an output, the likeliest first.
"""

import os
import sys
import threading
from types import FrameType
from typing import Any

from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from gnncheck.scripts.guard.disposable import is_importing_library
from gnncheck.scripts.guard.processes import hold_thread
from gnncheck.scripts.recorder import CALLS, CallRecorder, may_be_followed
from gnncheck.scripts.running import Run, Stop

#: How many steps an optimiser may take while no graph model has been called.
_MAX_STEPS = 100
#: How many calls of the model may pass before the first step of training.
_MAX_CALLS = 4 * CALLS


class ScriptWatcher:
    """Traces a script's calls and counts its optimiser's steps, to decide when to stop it.

    ``wanted`` is the name of the model to take, if the user gave --model.
    """

    def __init__(self, run: Run, wanted: str | None) -> None:
        self.recorder = CallRecorder(wanted, self._after_call)
        self._run = run
        self._is_named = wanted is not None
        self._steps = 0
        self._pid = os.getpid()

    def install(self) -> None:
        """Start watching. Call this on the script's thread, since a trace is for one thread."""
        self._run.forbid_compiling_and_spawning()
        register_optimizer_step_post_hook(self._after_step)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: sys.settrace(None))
        self._trace_from_first_use()

    def _trace_from_first_use(self) -> None:
        """Any trace makes Python several times slower, so imports and loading run without one.

        It starts when a module's method is looked up, which comes before that method's call.
        """
        thread = threading.get_ident()

        def look_up(module: nn.Module, name: str) -> Any:
            is_the_script = threading.get_ident() == thread and os.getpid() == self._pid
            if is_the_script and may_be_followed(type(module), name):
                del nn.Module.__getattribute__
                sys.settrace(self._trace)
            return object.__getattribute__(module, name)

        nn.Module.__getattribute__ = look_up  # type: ignore[assignment,method-assign]

    def _trace(self, frame: FrameType, event: str, value: Any) -> Any:
        if not self._run.is_stopped:
            return self.recorder.trace(frame, event, value)
        # Another thread or a child has stopped the run, so block this thread before it disturbs
        # the check. But let it finish importing a library, since the check may need that too.
        if not is_importing_library():
            hold_thread()
        return None

    def _has_model(self) -> bool:
        """Whether a candidate that the user named, or one with weights, has returned an output.

        A graph module with no weights is more often a step in preparing the data than a model.
        """
        return any(self._is_named or each.weights for each in self.recorder.ranked())

    def _after_call(self) -> None:
        self._run.remember_main_module()  # Now, since the script may end before its next call.
        if not self._has_model():
            return
        model = self.recorder.ranked()[0]
        # Only a step shows whether the script trains the layers that these calls left out.
        awaits_step = not self._steps and model.module.training and not model.ran_every_layer
        if model.returns >= (_MAX_CALLS if awaits_step else CALLS):
            self._run.stop(Stop("the model had been called"))

    def _after_step(self, *_: object) -> None:
        if self._run.is_stopped or os.getpid() != self._pid:  # The check's step, or a child's.
            return
        self._steps += 1
        for candidate in self.recorder.candidates():
            candidate.note_gradients()
        limit = CALLS if self._has_model() else _MAX_STEPS
        if self._steps >= limit:
            self._run.stop(Stop(f"it had taken {self._steps} steps of training"))
