"""One way to call a model: a slot for each argument, and what its graphs must carry."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gnncheck.binding.data_slots import DataSlot
from gnncheck.binding.matrices import Matrix, Pairwise
from gnncheck.binding.pack import Pack
from gnncheck.binding.slots import Derived, Slot, Values
from gnncheck.generators.domain import Domain
from gnncheck.generators.schema import Schema
from gnncheck.properties.engine.subject import Batching
from gnncheck.reference.graphs.graph import Graph


@dataclass(frozen=True)
class Evidence:
    """What the user's example or data showed.

    Attributes:
        domain: the kinds of edge that occurred.
        extent: the sizes and degrees that occurred. A refusal beyond them is no fault.
    """

    samples: Sequence[Graph] = ()
    domain: Domain = field(default_factory=Domain)
    extent: Domain | None = None


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        slots: by the name of the argument.
        positional: how many of the first slots are passed by position.
        call: the user's own way to call the model, which is given the one slot.
        stacked_twin: the same plan with a batch axis, where names cannot tell which is meant.
    """

    slots: Mapping[str, Slot]
    schema: Schema
    positional: int = 0
    evidence: Evidence = field(default_factory=Evidence)
    call: Callable[[Any, Any], Any] | None = None
    stacked_twin: "Plan | None" = None

    def arguments(self, pack: Pack) -> dict[str, Any]:
        return {name: slot.build(pack) for name, slot in self.slots.items()}

    def invoke(self, model: Any, arguments: Mapping[str, Any]) -> Any:
        if self.call is not None:
            return self.call(model, *arguments.values())
        items = list(arguments.items())
        return model(*(v for _, v in items[: self.positional]), **dict(items[self.positional :]))

    def walk(self) -> Iterator[Slot]:
        return (part for slot in self.slots.values() for part in slot.walk())

    @property
    def marks_graphs(self) -> bool:
        """Whether an argument has no other use than to say where each graph ends."""
        return any(isinstance(slot, Derived) and slot.marks_graphs for slot in self.walk())

    @property
    def batching(self) -> Batching:
        slots = list(self.walk())
        matrices = [slot for slot in slots if isinstance(slot, Matrix)]
        values = [slot for slot in slots if isinstance(slot, Values)]
        if any(m.stacked for m in matrices) or any(v.pad is not None for v in values):
            return Batching.ANY_SIZES if self.marks_graphs else Batching.EQUAL_SIZES
        if any(isinstance(channel, Pairwise) for m in matrices for channel in m.channels):
            return Batching.NONE  # Nothing says what lies between two graphs.
        if self.marks_graphs or any(
            isinstance(s, DataSlot) and s.given_as != "data" for s in slots
        ):
            return Batching.ANY_SIZES
        return Batching.NONE if any(v.group == "whole" for v in values) else Batching.JOINED

    def describe(self) -> str:
        return "; ".join(f"{name} = {slot.describe()}" for name, slot in self.slots.items())


def forward_of(model: Any) -> Any:
    return getattr(model, "forward", model)


def takes_keywords(model: Any) -> bool:
    code = getattr(inspect.unwrap(forward_of(model)), "__code__", None)
    return code is not None and bool(code.co_flags & inspect.CO_VARKEYWORDS)


def parameters(model: Any) -> list[inspect.Parameter]:
    """The named parameters of the model's call. Empty if it shows none."""
    try:
        found = inspect.signature(forward_of(model)).parameters.values()
    except (TypeError, ValueError):
        # Scripted modules keep their signature in a schema.
        schema = getattr(forward_of(model), "schema", None)
        return [
            inspect.Parameter(
                a.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if a.has_default_value() else inspect.Parameter.empty,
            )
            for a in (schema.arguments[1:] if schema else [])
        ]
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
