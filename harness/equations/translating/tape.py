"""Records the torch operations of one call of a model, so that its equation can be worked out.

gnncheck's ``Recorder`` reports each operation as it runs, and keeps nothing. A ``Tape`` keeps each
operation as a ``Step``, with a ``Snapshot`` of every tensor that went in or came out. The steps are
later *translated*: a function for each kind of operation, its *rule*, finds the step's formula.
"""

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

#: Each of these functions is recorded as one step, and not as the smaller operations inside it,
#: since a paper would just name the function.
_RECORDED_AS_ONE_STEP = (
    functional.dropout,
    torch.dropout,
    functional.batch_norm,
    functional.normalize,
    torch.gru_cell,
    torch.lstm_cell,
    torch.gru,
    torch.lstm,
)
#: Recording stops after this many steps, and the tape is then incomplete.
_MOST_STEPS = 30_000
#: Recording also stops once the snapshots hold this many entries in all.
_MOST_ENTRIES = 200_000_000


class Untranslatable(Exception):
    """No formula was found for a step. The translator catches this, so the user never sees it."""


#: What NumPy and torch raise when a rule meets arguments that it was not written for. These errors
#: are treated like ``Untranslatable``.
RULE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)


@dataclass(eq=False)
class Snapshot:
    """A copy of a tensor as it was at one moment.

    Attributes:
        value: the recorder's identifier for the contents. Writing into a tensor gives a new value.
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
    """One recorded operation. ``args`` and ``kwargs`` have a ``Snapshot`` in place of each tensor.

    Attributes:
        name: torch's name for the operation, such as "addmm".
        key: identifies the same step in another call of the model.
        source: the file and line of the model's code that ran the operation, or "".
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
        """An argument that may have been given by position or by name."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)


@dataclass
class Tape:
    """The steps of one call. A *site* is one kind of operation at one place in the code.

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
        self._recorder = Recorder(self._keep, _RECORDED_AS_ONE_STEP)
        self._snapshots: dict[Value, Snapshot] = {}
        self._source_lines: dict[Hashable, str] = {}
        self._entries_kept = 0

    @contextmanager
    def recording(self) -> Iterator[None]:
        # Fused attention is a single kernel, with no rule. The MATH backend spells it out as matrix
        # products and a softmax.
        with sdpa_kernel(SDPBackend.MATH), self._recorder:
            yield

    def snapshot_of(self, tensor: Tensor) -> Snapshot:
        """A snapshot of the tensor as it is now. This also works before and after the recording."""
        return self._snapshot(tensor, self._recorder.value_of(tensor))

    def _snapshot(self, tensor: Tensor, value: Value) -> Snapshot:
        if value not in self._snapshots:
            # Neither a tensor whose memory was released nor a nested tensor can be copied to an
            # array.
            if is_freed(tensor) or tensor.is_nested:
                self.is_complete = False
                tensor = torch.zeros(())
            self._entries_kept += tensor.numel()
            copy = unwrapped(tensor).detach().cpu().clone()
            self._snapshots[value] = Snapshot(value, copy)
        return self._snapshots[value]

    def _keep(self, operation: Operation) -> None:
        """Called by the recorder for each operation: count it, and add a step if it is wanted."""
        if len(self.steps) >= _MOST_STEPS or self._entries_kept >= _MOST_ENTRIES:
            self.is_complete = False
        if not self.is_complete:
            return
        location = current_location()
        site = operation.name, location
        key = StepKey(site, self.visits[site])
        self.visits[site] += 1
        if self.only_sites is not None and site not in self.only_sites:
            return
        if site not in self._source_lines:
            self._source_lines[site] = (location and location.source) or ""

        inputs = [self._snapshot(*each) for each in operation.inputs]
        outputs = [self._snapshot(*each) for each in operation.outputs]
        by_tensor = {
            id(each.tensor): snapshot
            for each, snapshot in zip(operation.inputs, inputs, strict=True)
        }
        # ASSEMBLE is not torch's. The recorder reports it when a tensor is used after writes
        # through views of the tensor, and it has only inputs: the pieces that were written.
        args = [] if operation.name == ASSEMBLE else _with_snapshots(operation.args, by_tensor)
        kwargs = {name: _with_snapshots(each, by_tensor) for name, each in operation.kwargs.items()}
        # "add_" becomes "add". With snapshots, it no longer matters that a step works in place.
        name = operation.name.strip("_")
        source = self._source_lines[site]
        step = Step(name, operation.function, args, kwargs, inputs, outputs, key, source)
        self.steps.append(step)
        self.steps_at.setdefault(site, []).append(step)


def _with_snapshots(argument: Any, by_tensor: Mapping[int, Snapshot]) -> Any:
    if isinstance(argument, list | tuple):
        return [_with_snapshots(each, by_tensor) for each in argument]
    return by_tensor[id(argument)] if isinstance(argument, Tensor) else argument
