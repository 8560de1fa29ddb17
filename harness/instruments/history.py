"""Keeps the operations of one call: where each ran, what it gave, and what fed it.

With the histories of two calls that should agree, a wrong output can be followed back to the
first operation that went wrong.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from gnncheck.instruments.locations import Location, current_location, module_names
from gnncheck.instruments.memory import Value, is_freed, unwrapped
from gnncheck.instruments.recorder import ASSEMBLE, Operation, Recorder

#: Past so many steps or numbers, the rest of a call is not kept.
_MOST_STEPS, _MOST_NUMBERS = 10_000, 60_000_000


class StepKey(NamedTuple):
    """Identifies a step across calls: its operation and location, and which visit there it is."""

    site: Hashable
    visit: int


class Step(NamedTuple):
    """One tensor that an operation gave.

    Attributes:
        inputs: the steps that made the operation's arguments.
        tensor: a copy of it.
    """

    name: str
    location: Location
    inputs: list[StepKey]
    tensor: Tensor


class History:
    """Enter it around one call of ``root``. ``steps`` are then in the order of running."""

    def __init__(self, root: nn.Module) -> None:
        self.steps: dict[StepKey, Step] = {}
        self._recorder = Recorder(self._keep)
        self._names = module_names(root)
        #: For each value, the step that made it. If that was not kept, the nearest earlier steps.
        self._makers: dict[Value, list[StepKey]] = {}
        self._visits: Counter[Hashable] = Counter()
        self._numbers = 0

    def __enter__(self) -> Self:
        self._recorder.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._recorder.__exit__()

    def makers(self, tensors: Iterable[Tensor]) -> list[StepKey]:
        """The steps that last wrote these tensors."""
        return self._makers_of([self._recorder.value_of(tensor) for tensor in tensors])

    def first_wrong(
        self, last: Sequence[StepKey], is_wrong: Callable[[StepKey], bool | None]
    ) -> Step | None:
        """The step where a result first went wrong: it is wrong, but its inputs are right.

        The search runs backwards from the steps ``last``, and so ignores intermediate values that
        are wrong but do not affect the result. It returns None if it finds no wrong step. If
        ``is_wrong`` returns None for a step, because it cannot tell, that step's inputs are tried
        in its place.
        """
        order = {key: number for number, key in enumerate(self.steps)}
        is_wrong = cache(is_wrong)
        found = None
        while wrong := self._nearest_wrong(last, is_wrong):
            found = self.steps[min(wrong, key=order.__getitem__)]
            last = found.inputs
        return found

    def _nearest_wrong(
        self, keys: Sequence[StepKey], is_wrong: Callable[[StepKey], bool | None]
    ) -> list[StepKey]:
        """The wrong steps among ``keys``. One that cannot be judged is replaced by its inputs."""
        waiting, seen, wrong = list(keys), set(keys), []
        while waiting:
            key = waiting.pop()
            verdict = is_wrong(key)
            if verdict is None:
                unseen = set(self.steps[key].inputs) - seen
                seen |= unseen
                waiting += unseen
            elif verdict:
                wrong.append(key)
        return wrong

    def _makers_of(self, values: Iterable[Value]) -> list[StepKey]:
        keys = [key for value in values for key in self._makers.get(value, ())]
        return list(dict.fromkeys(keys))

    def _keep(self, operation: Operation) -> None:
        """Add a step for each of an operation's results, while there is room."""
        is_full = len(self.steps) >= _MOST_STEPS or self._numbers >= _MOST_NUMBERS
        if is_full or not operation.outputs:
            return
        inputs = self._makers_of(each.value for each in operation.inputs)
        location = self._location_of(operation, inputs)  # None outside the model's code.
        for tensor, value in operation.outputs:
            if location is None or not _has_entries_to_keep(operation, tensor):
                self._makers[value] = inputs
                continue
            self._add_step(operation.name, location, inputs, tensor, value)

    def _add_step(
        self, name: str, location: Location, inputs: list[StepKey], tensor: Tensor, value: Value
    ) -> StepKey:
        """Keep a copy of the tensor as a new step. The key is returned for subclasses."""
        site = name, location
        key = StepKey(site, self._visits[site])
        self._visits[site] += 1
        self._numbers += tensor.numel()
        self.steps[key] = Step(name, location, inputs, _copy_of(tensor))
        self._makers[value] = [key]
        return key

    def _location_of(self, operation: Operation, inputs: list[StepKey]) -> Location | None:
        if operation.name == ASSEMBLE and inputs:
            # The recorder makes this operation up when a tensor is read after writes through its
            # views. Its inputs are those writes in order, and the last is the one to blame.
            return self.steps[inputs[-1]].location
        return current_location(self._names)


def _has_entries_to_keep(operation: Operation, tensor: Tensor) -> bool:
    is_uninitialised = "empty" in operation.name.split("_")
    return not (is_uninitialised or tensor.is_nested or is_freed(tensor))


def _copy_of(tensor: Tensor) -> Tensor:
    with torch.no_grad():
        return unwrapped(tensor).detach().clone()
