"""Keeps what the recorder reports of one call, with a copy of every tensor as it then was."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from gnncheck.instruments.history import StepKey
from gnncheck.instruments.locations import current_location
from gnncheck.instruments.memory import Value, is_freed, unwrapped
from gnncheck.instruments.recorder import ASSEMBLE, Operation, Recorder
from gnncheck.reference.graphs.graph import Array

#: Each is recorded as one step, since a paper names it and does not spell it out.
_WHOLE = (
    functional.dropout,
    torch.dropout,
    functional.batch_norm,
    functional.normalize,
    torch.gru_cell,
    torch.lstm_cell,
    torch.gru,
    torch.lstm,
)
#: A call that goes past either is not read at all.
_MOST_STEPS, _MOST_NUMBERS = 30_000, 200_000_000


class Untranslatable(Exception):
    """An operation has no reading as a term. It never reaches the user."""


#: What NumPy and torch raise where an operation is used in a form that its rule does not cover.
RULE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)


@dataclass(eq=False)
class Snapshot:
    """A tensor as it was at one time.

    Attributes:
        value: identifies the tensor's contents. A write into the tensor gives it a new value.
    """

    value: Value
    tensor: Tensor

    @cached_property
    def dense(self) -> Tensor:
        return self.tensor if self.tensor.layout == torch.strided else self.tensor.to_dense()

    @cached_property
    def array(self) -> Array:
        if self.tensor.is_complex():
            raise Untranslatable
        return (self.dense.double() if self.tensor.is_floating_point() else self.dense).numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)


@dataclass
class Step:
    """One operation. Its arguments have a ``Snapshot`` in place of each tensor.

    ``key`` identifies the same step in another call, and ``source`` names its line of code.
    """

    name: str
    function: Any
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[Snapshot]
    outputs: list[Snapshot]
    key: StepKey
    source: str

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)


@dataclass
class Tape:
    """The steps of one call. A *site* is an operation at one place in the code.

    Attributes:
        only_sites: if given, the steps at all other sites are counted and not kept.
        steps_at: the steps that were kept, by their site.
        visits: how often each site ran.
        is_complete: false if some step or tensor could not be kept.
    """

    only_sites: Collection[Hashable] | None = None
    steps: list[Step] = field(default_factory=list)
    steps_at: dict[Hashable, list[Step]] = field(default_factory=dict)
    visits: Counter[Hashable] = field(default_factory=Counter)
    is_complete: bool = True

    def __post_init__(self) -> None:
        self._recorder = Recorder(self._keep, _WHOLE)
        self._held: dict[Value, Snapshot] = {}
        self._sources: dict[Hashable, str] = {}
        self._numbers = 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        # The plain form of attention is made of operations that can be read.
        with sdpa_kernel(SDPBackend.MATH), self._recorder:
            yield

    def snapshot_of(self, tensor: Tensor) -> Snapshot:
        """A tensor as it is now, before or after the call."""
        return self._hold(tensor, self._recorder.value_of(tensor))

    def _hold(self, tensor: Tensor, value: Value) -> Snapshot:
        if value not in self._held:
            if is_freed(tensor) or tensor.is_nested:
                self.is_complete = False
                tensor = torch.zeros(())
            self._numbers += tensor.numel()
            copy = unwrapped(tensor).detach().cpu().clone()
            self._held[value] = Snapshot(value, copy)
        return self._held[value]

    def _keep(self, operation: Operation) -> None:
        """Called by the recorder for each operation: count it, and add a step if it is wanted."""
        if len(self.steps) >= _MOST_STEPS or self._numbers >= _MOST_NUMBERS:
            self.is_complete = False
        if not self.is_complete:
            return
        location = current_location()
        site = operation.name, location
        key = StepKey(site, self.visits[site])
        self.visits[site] += 1
        if self.only_sites is not None and site not in self.only_sites:
            return
        if site not in self._sources:
            self._sources[site] = (location and location.source) or ""

        inputs = [self._hold(*each) for each in operation.inputs]
        outputs = [self._hold(*each) for each in operation.outputs]
        by_tensor = {
            id(each.tensor): snapshot
            for each, snapshot in zip(operation.inputs, inputs, strict=True)
        }
        args = [] if operation.name == ASSEMBLE else _with_held(operation.args, by_tensor)
        kwargs = {name: _with_held(each, by_tensor) for name, each in operation.kwargs.items()}
        name = operation.name.strip("_")  # Whether it works in place no longer matters.
        source = self._sources[site]
        step = Step(name, operation.function, args, kwargs, inputs, outputs, key, source)
        self.steps.append(step)
        self.steps_at.setdefault(site, []).append(step)


def _with_held(argument: Any, by_tensor: Mapping[int, Snapshot]) -> Any:
    if isinstance(argument, list | tuple):
        return [_with_held(each, by_tensor) for each in argument]
    return by_tensor[id(argument)] if isinstance(argument, Tensor) else argument
