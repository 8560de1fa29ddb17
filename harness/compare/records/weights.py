"""Takes a model's weights into a record, and gives a record's weights to a model.

A *record* is a file of a model's weights and outputs, with which a later version is compared. Some
of its cases run with noise on the weights. To stay small, the record stores a single vector of
noise. Each weight repeats that vector to fill its shape, starting at its own ``offset``, and
multiplies it by its own ``spread``.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.compare.records.record import ArrayType, Record, Weight
from gnncheck.compare.side import WeightType
from gnncheck.compare.state import State, state_of, weight_types
from gnncheck.containers import held_tensors
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.properties.engine.weights import fan_in_spread
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy

#: The length of the noise vector. It is a prime, so that the rows of a matrix do not line up with
#: its repeats and get the same noise.
NOISE_LENGTH = 4099
#: The word that a record stores for each type of weight. A buffer with no type is a constant.
_STORED_TYPES: dict[WeightType | None, ArrayType] = {
    WeightType.LEARNT: "learnt",
    WeightType.RUNNING_MEAN: "mean",
    WeightType.RUNNING_VARIANCE: "variance",
    None: "constant",
}
#: A weight map takes the record's state dict, and returns one for the model.
Map = Callable[[State], State]


def tensors_of(copy: ModelCopy) -> dict[str, Tensor]:
    """The copy's state, and the dense tensors that it holds besides, each under one name."""
    named = [*state_of(copy).items(), *held_tensors(copy.root)]
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in named:
        if tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor):
            first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def array_types(copy: ModelCopy) -> dict[str, ArrayType]:
    types = weight_types(copy)
    return {name: _STORED_TYPES[types.get(name)] for name in tensors_of(copy)}


def weights_to_record(binding: Binding, rng: np.random.Generator) -> list[Weight]:
    """All the arrays that a checkpoint or a seed decides.

    A constant that the code fixes is left out, since loading it later would hide a change to it.
    """
    template = binding.template
    saved, types = state_of(template), array_types(template)
    of_new_instance: Mapping[str, Tensor] = {}
    if template.is_module and "constant" in types.values():
        with suppress(OutsideDomain):  # No new instance can be constructed.
            of_new_instance = tensors_of(binding.rebuilt)

    weights = []
    for name, tensor in tensors_of(template).items():
        array_type = types[name]
        is_constant = array_type == "constant"
        if is_constant and _is_fixed(tensor, of_new_instance.get(name), is_saved=name in saved):
            continue
        # Only what training would change gets noise.
        is_trained = tensor.requires_grad or array_type in ("mean", "variance")
        spread = fan_in_spread(tensor) if is_trained and tensor.numel() else 0.0
        offset = int(rng.integers(NOISE_LENGTH))
        still_rows = _padding_rows(template.root, tensor)
        weights.append(Weight(name, to_array(tensor), array_type, offset, spread, still_rows))
    return weights


def _is_fixed(constant: Tensor, in_new_instance: Tensor | None, is_saved: bool) -> bool:
    """Whether the code fixes a constant, as it does if a new instance has the same values.

    If there is no new instance, the constant counts as fixed unless the model's state saves it.
    """
    if in_new_instance is None:
        return not is_saved
    return torch.equal(in_new_instance.cpu(), constant.cpu())


def _padding_rows(root: nn.Module, weight: Tensor) -> list[int]:
    """The rows of this weight that an embedding keeps for padding, which training never moves."""
    tables = (each for each in root.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag))
    rows = [table.padding_idx for table in tables if table.weight is weight]
    return [row for row in rows if row is not None]


@dataclass(frozen=True)
class Loading:
    """Gives a model the record's weights through a map. With no map, the model keeps its own."""

    record: Record
    weight_map: Map | None

    def state(self, perturbed: bool) -> dict[str, Tensor]:
        """The record's state dict, with noise on the weights if ``perturbed``."""
        noise = self.record.noise
        return {
            weight.name: torch.tensor(weight.perturbed(noise) if perturbed else weight.values)
            for weight in self.record.weights
        }

    def load_into(self, copy: ModelCopy, perturbed: bool) -> None:
        if self.weight_map is None:
            return
        own = {**state_of(copy), **tensors_of(copy)}
        for name, values in self.weight_map(self.state(perturbed)).items():
            own[name].data.copy_(values)

    def gradients_in_recorded_layout(self, gradients: State) -> dict[str, Tensor]:
        """Turn the gradients of the model's weights into gradients of the record's weights.

        The record stored its gradients under its own names and shapes, so only these can be
        compared with it. They follow by the chain rule through the weight map.

        A recorded weight that the model does not take is left out.
        """
        assert self.weight_map is not None
        state = self.state(perturbed=True)
        # A record marks a frozen weight only by giving it a spread of 0.
        learnt = [weight for weight in self.record.weights if weight.kind == "learnt"]
        trained = [weight.name for weight in learnt if weight.spread != 0]
        sources = [state[name].requires_grad_() for name in trained]
        with torch.enable_grad():
            mapped = self.weight_map(state)
            # Differentiating the sum of weight times gradient is a vector-Jacobian product.
            terms = [
                (each * gradients[name]).sum() for name, each in mapped.items() if name in gradients
            ]
        terms = [term for term in terms if term.requires_grad]
        if not terms:
            return {}
        found = torch.autograd.grad(terms, sources, allow_unused=True)
        return {name: each for name, each in zip(trained, found, strict=True) if each is not None}
