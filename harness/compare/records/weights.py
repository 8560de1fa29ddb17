"""Takes a model's weights into a record, and gives a record's weights to a model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gnncheck.compare.records.record import Kind, Record, Weight
from gnncheck.compare.side import Role
from gnncheck.compare.state import State, roles_in, state_of
from gnncheck.containers import held_tensors
from gnncheck.properties.engine.model import OutsideDomain
from gnncheck.properties.engine.weights import fan_in_spread
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy

#: A prime, so that no two rows of a matrix get the same noise.
NOISE_LENGTH = 4099
_KINDS: dict[Role | None, Kind] = {
    Role.LEARNT: "learnt",
    Role.MEAN: "mean",
    Role.VARIANCE: "variance",
    None: "constant",
}
#: From the record's state dict to the model's.
Map = Callable[[State], State]


def tensors_of(copy: ModelCopy) -> dict[str, Tensor]:
    """The copy's state, and the dense tensors that it holds besides, each under one name."""
    named = [*state_of(copy).items(), *held_tensors(copy.root)]
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in named:
        if tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor):
            first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def kinds_in(copy: ModelCopy) -> dict[str, Kind]:
    roles = roles_in(copy)
    return {name: _KINDS[roles.get(name)] for name in tensors_of(copy)}


def weights_to_record(binding: Binding, rng: np.random.Generator) -> list[Weight]:
    """All the arrays that a checkpoint or a seed decides.

    A constant that the code fixes is left out, since loading it later would hide a change to it.
    """
    template = binding.template
    saved, kinds = state_of(template), kinds_in(template)
    of_new_instance: Mapping[str, Tensor] = {}
    if template.is_module and "constant" in kinds.values():
        with suppress(OutsideDomain):  # No new instance can be constructed.
            of_new_instance = tensors_of(binding.rebuilt)

    weights = []
    for name, tensor in tensors_of(template).items():
        kind = kinds[name]
        if kind == "constant" and _is_fixed(tensor, of_new_instance.get(name), name in saved):
            continue
        moves = tensor.requires_grad or kind in ("mean", "variance")
        spread = fan_in_spread(tensor) if moves and tensor.numel() else 0.0
        offset = int(rng.integers(NOISE_LENGTH))
        still_rows = _padding_rows(template.root, tensor)
        weights.append(Weight(name, to_array(tensor), kind, offset, spread, still_rows))
    return weights


def _is_fixed(constant: Tensor, in_new_instance: Tensor | None, is_saved: bool) -> bool:
    """Whether the code fixes a constant, as it does if a new instance has the same values.

    With nothing to compare it with, it counts as fixed unless it is saved in the model's state.
    """
    if in_new_instance is None:
        return not is_saved
    return torch.equal(in_new_instance.cpu(), constant.cpu())


def _padding_rows(root: nn.Module, weight: Tensor) -> list[int]:
    tables = (each for each in root.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag))
    rows = [table.padding_idx for table in tables if table.weight is weight]
    return [row for row in rows if row is not None]


@dataclass(frozen=True)
class Loading:
    """Gives a model the record's weights through a map. With none, it keeps its own."""

    record: Record
    weight_map: Map | None

    def state(self, perturbed: bool) -> dict[str, Tensor]:
        """The record's state dict."""
        noise = self.record.noise
        return {
            weight.name: torch.tensor(weight.perturbed(noise) if perturbed else weight.values)
            for weight in self.record.weights
        }

    def into(self, copy: ModelCopy, perturbed: bool) -> None:
        if self.weight_map is None:
            return
        own = {**state_of(copy), **tensors_of(copy)}
        for name, values in self.weight_map(self.state(perturbed)).items():
            own[name].data.copy_(values)

    def recorded_gradients(self, gradients: State) -> dict[str, Tensor]:
        """The gradients of the record's weights, from the model's, by the chain rule.

        A recorded weight that the model does not take is left out.
        """
        assert self.weight_map is not None
        state = self.state(perturbed=True)
        trained = [w.name for w in self.record.weights if w.kind == "learnt" and w.spread]
        sources = [state[name].requires_grad_() for name in trained]
        with torch.enable_grad():
            mapped = self.weight_map(state)
            terms = [
                (each * gradients[name]).sum() for name, each in mapped.items() if name in gradients
            ]
        terms = [term for term in terms if term.requires_grad]
        if not terms:
            return {}
        found = torch.autograd.grad(terms, sources, allow_unused=True)
        return {name: each for name, each in zip(trained, found, strict=True) if each is not None}
