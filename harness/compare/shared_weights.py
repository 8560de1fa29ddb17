"""The ways in which two compared models get their weights.

Each way gives the weights to a copy, and writes the lines that do the same in a reproduction.
A seed of 0 stands for the weights that were given. Any other adds noise, to both alike.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from gnncheck.compare.expressions import literal
from gnncheck.compare.state import State, load_state, perturb_copy, state_of
from gnncheck.compare.weight_map import WeightMap
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.weights import perturb_by_value
from gnncheck.reference.graphs.graph import Array
from gnncheck.torch_models.copies import ModelCopy

MapFunction = Callable[[Any], State]


class StateCode(NamedTuple):
    """How a script reaches one model's state.

    Attributes:
        module: code for the module that holds the weights.
        read: code for the state, as its own tensors by name.
        load: a line that loads the state which takes the place of ``{}``.
        weights: code for the weights that noise is added to.
    """

    module: str
    read: str
    load: str
    weights: str


@dataclass
class OwnWeights:
    """Each keeps its own, since noise could not be added to both alike.

    Attributes:
        notes: what a report should say about any difference that is found.
    """

    notes: list[str] = field(default_factory=list, kw_only=True)

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        """Changes a new copy of the model, or of the other one."""

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        """The same as code. It may call the functions of ``properties.engine.weights``."""
        return []


@dataclass
class EqualValues(OwnWeights):
    """The two hold the same numbers in unknown places, so equal numbers get equal noise."""

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        if seed:
            perturb_by_value(copy.weights, seed)

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        if not seed:
            return []
        return [f"perturb_by_value({side.weights}, {seed})" for side in (model, other)]


@dataclass
class Mapped(OwnWeights):
    """The model gets the other's weights through a map.

    Attributes:
        other: the template of the other model.
        keeps_given: with a seed of 0, the model keeps its own weights.
    """

    weight_map: MapFunction
    other: ModelCopy
    keeps_given: bool = False

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        if is_other and seed:
            perturb_copy(copy, seed)
        elif not is_other and (seed or not self.keeps_given):
            self.carry_over(copy, seed)

    def carry_over(self, copy: ModelCopy, seed: int) -> None:
        """Loads the other's weights, with the noise of this seed, into a copy of the model."""
        source = self.other.copy()
        is_precise = any(tensor.dtype == torch.float64 for tensor in copy.weights)
        source.convert(CPU, torch.float64 if is_precise else None)
        if seed:
            perturb_copy(source, seed)
        state = {name: tensor.detach() for name, tensor in state_of(source).items()}
        load_state(copy, self.weight_map(state))

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        if self.keeps_given and not seed:
            return []
        lines = []
        if seed:
            modules = f"{other.module}.modules()"
            lines += [
                f"perturb({other.weights}, {seed}, {modules})  # the given weights hide the fault",
                f"perturb_statistics({modules}, {seed})",
            ]
        return [*lines, self.definition(), model.load.format(f"weight_map({other.read})")]

    def definition(self) -> str:
        if isinstance(self.weight_map, WeightMap):
            return repr(self.weight_map)
        name = self.weight_map.__name__ if inspect.isfunction(self.weight_map) else "..."
        return f"# weight_map = {name if name.isidentifier() else '...'} (your own)"


@dataclass
class Witnessing(OwnWeights):
    """Weights at which the two differ, although any rearrangement would leave them as they are."""

    model: Mapping[str, Array]
    other: Mapping[str, Array]

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        arrays = self.other if is_other else self.model
        load_state(copy, {name: torch.tensor(values) for name, values in arrays.items()})

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        sides = (model, self.model), (other, self.other)
        return [side.load.format(_as_code(arrays)) for side, arrays in sides if arrays]

    def length_as_code(self) -> int:
        """How many characters a script needs for these weights."""
        return sum(len(_as_code(arrays)) for arrays in (self.model, self.other) if arrays)


def _as_code(state: Mapping[str, Array]) -> str:
    entries = [f"    {name!r}: {literal(values)},\n" for name, values in state.items()]
    return "{\n" + "".join(entries) + "}"
