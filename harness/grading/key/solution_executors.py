"""Runs the teacher's definitions in this process: the solutions, and the known mistakes.

A ``LocalExecutor`` builds and calls one function or layer class, and keeps each layer that it has
built under an id. Every call of the definition passes through its ``invoke``, which hands over the
arguments with ``_pass``. The subclasses here add what only the teacher's code needs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key.teachers_file import teachers_file_of
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.local_executor import LocalExecutor, describe_error
from gnncheck.properties.engine.seeding import seeded
from gnncheck.runner import keep_alive
from gnncheck.sandbox.errors import Exhausted, MachineFault


class SolutionExecutor(LocalExecutor):
    """Runs a solution in this process.

    The solution may be random, if the task says so or if a function of the teacher's judges the
    answers. Its calls are then seeded, so that its answers repeat.
    """

    def __init__(self, definition: Any, task: Task) -> None:
        self._task = task
        #: Sets the working folder and the default dtype that the teacher's file expects.
        self._surroundings: Callable[[], AbstractContextManager[None]] = nullcontext
        describe = describe_error
        if not task.is_built_in:
            self._surroundings = teachers_file_of(task).surroundings
            describe = teachers_file_of(task).describe
        super().__init__(definition, task.compare, describe)

    def invoke(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        keep_alive()  # Tells the parent process that this worker is not stuck.
        # The search for a student's weights runs in float64, which the file's dtype must not undo.
        is_float64_for_matching = torch.get_default_dtype() is torch.float64
        with self._surroundings():
            if is_float64_for_matching:
                torch.set_default_dtype(torch.float64)
            return super().invoke(function, given, solution_parameters)

    def _construct(self, arguments: Mapping[str, Any]) -> tuple[Any, set[int]]:
        # A network that is passed to the constructor must be made in the file's dtype too.
        with self._surroundings():
            return super()._construct(arguments)

    def _explain(self, error: BaseException) -> str:
        """The error in words. If the solution runs out of memory, no student is to blame."""
        try:
            return super()._explain(error)
        except Exhausted:
            raise MachineFault("the machine had no memory left for the solution") from None

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        if not (self._task.has_own_compare or self._task.random):
            return super().call(layer_id, arguments, mode)
        with seeded(0):
            return super().call(layer_id, arguments, mode)


class MistakeExecutor(SolutionExecutor):
    """Runs a known mistake.

    A layer may keep something from its first call. So that call is always the same one, and does
    not depend on which student's work was marked first.
    """

    def __init__(self, definition: Any, task: Task) -> None:
        super().__init__(definition, task)
        #: For each layer that has not been called yet, the arguments of that fixed first call.
        self._first_calls: dict[int, Mapping[str, Any]] = {}

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        super().build(layer_id, arguments, first_call)
        self._first_calls[layer_id] = first_call

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        if layer_id in self._first_calls:
            super().call(layer_id, self._first_calls.pop(layer_id))
        return super().call(layer_id, arguments, mode)


class MainSolutionExecutor(SolutionExecutor):
    """Runs the main solution, and adds the task's `fixed` arguments, which students do not get.

    The arguments are named after this solution's own parameters. So unlike with a student's code,
    no renamed parameters need be worked out. Each argument goes by its name, or by its position.
    """

    def _pass(
        self, function: Any, given: Mapping[str, Any], solution_parameters: Sequence[str]
    ) -> Any:
        """Call ``function``, which is the solution or a layer built from it, on ``given``."""
        if function is not self.definition:  # A layer got the fixed values when it was built.
            return function(**given)
        # A function's parameters may be positional only, so positions are used where they fit.
        are_first_parameters = list(solution_parameters[: len(given)]) == list(given)
        if are_first_parameters and not inspect.isclass(function):
            return function(*given.values(), **self._task.fixed)
        return function(**given, **self._task.fixed)
