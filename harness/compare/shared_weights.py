"""The ways in which two compared models, the *model* and the *other*, get their weights.

Each way is a subclass of ``WeightSharing``. It sets the weights of a private copy, and it writes
lines of code that do the same in a reproduction.

Both methods take a seed. A seed of 0 asks for no noise. Any other seed asks for noise on the
weights, which a subclass adds only if it can give the same noise to both models.
"""

import inspect
from abc import ABC, abstractmethod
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

#: Takes the other's state dict, and returns one for the model.
MapFunction = Callable[[Any], State]


class StateCode(NamedTuple):
    """Pieces of code with which a reproduction reaches one model's weights.

    Attributes:
        module: the module that holds the weights, such as ``model``.
        read: its tensors by name, such as ``model.state_dict(keep_vars=True)``.
        load: a format string that loads a state dict, such as ``model.load_state_dict({})``.
        weights: the tensors to add noise to, such as ``model.parameters()``.
    """

    module: str
    read: str
    load: str
    weights: str


@dataclass
class WeightSharing(ABC):
    """One way for the two models to get their weights.

    Attributes:
        notes: what a report should say about any difference that is found.
    """

    notes: list[str] = field(default_factory=list, kw_only=True)

    @abstractmethod
    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        """Set the weights of a new copy of the model, or of the other if ``is_other``."""

    @abstractmethod
    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        """Code that does what ``give_weights`` does, to both models.

        The code may call the functions of ``gnncheck.properties.engine.weights``.
        """


@dataclass
class OwnWeights(WeightSharing):
    """Each model keeps its own weights. Nothing says which correspond, so no noise is added."""

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        pass

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        return []


@dataclass
class EqualValues(WeightSharing):
    """Both models hold the same numbers in an unknown order, so equal numbers get equal noise."""

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        if seed:
            perturb_by_value(copy.weights, seed)

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        if not seed:
            return []
        return [f"perturb_by_value({side.weights}, {seed})" for side in (model, other)]


@dataclass
class Mapped(WeightSharing):
    """The noise goes into the other's weights, and the model gets those weights through a map.

    Attributes:
        other: the template of the other model.
        keeps_given: if no noise is asked for, the model keeps the weights that the user gave it.
    """

    weight_map: MapFunction
    other: ModelCopy
    keeps_given: bool = False

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        if is_other:
            if seed:
                perturb_copy(copy, seed)
        elif self._uses_the_map(seed):
            self.carry_over(copy, seed)

    def _uses_the_map(self, seed: int) -> bool:
        return seed != 0 or not self.keeps_given

    def carry_over(self, copy: ModelCopy, seed: int) -> None:
        """Load the other's weights, with the noise of this seed, into a copy of the model."""
        source = self.other.copy()
        is_precise = any(tensor.dtype == torch.float64 for tensor in copy.weights)
        source.convert(CPU, torch.float64 if is_precise else None)
        if seed:
            perturb_copy(source, seed)
        state = {name: tensor.detach() for name, tensor in state_of(source).items()}
        load_state(copy, self.weight_map(state))

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        if not self._uses_the_map(seed):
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
        """The code of ``weight_map``. For a map that the user wrote, it is a comment to fill in."""
        if isinstance(self.weight_map, WeightMap):
            return repr(self.weight_map)
        name = self.weight_map.__name__ if inspect.isfunction(self.weight_map) else "..."
        return f"# weight_map = {name if name.isidentifier() else '...'} (your own)"


@dataclass
class FixedWeights(WeightSharing):
    """Each model gets weights that were chosen to show a difference, and no noise.

    A typical choice has one value in all the weights of both models. The order of the weights then
    cannot matter, so any difference in the outputs lies in the formulas.
    """

    model: Mapping[str, Array]
    other: Mapping[str, Array]

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        arrays = self.other if is_other else self.model
        load_state(copy, {name: torch.tensor(values) for name, values in arrays.items()})

    def lines(self, seed: int, model: StateCode, other: StateCode) -> list[str]:
        sides = (model, self.model), (other, self.other)
        return [code.load.format(_as_code(arrays)) for code, arrays in sides if arrays]

    def length_as_code(self) -> int:
        """How many characters a reproduction needs for these weights."""
        return sum(len(_as_code(arrays)) for arrays in (self.model, self.other) if arrays)


def _as_code(state: Mapping[str, Array]) -> str:
    lines = [f"    {name!r}: {literal(values)},\n" for name, values in state.items()]
    return "{\n" + "".join(lines) + "}"
