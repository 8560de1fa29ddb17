"""Reads and writes the *state* of a private copy of a model: its tensors, by name.

The state is torch's ``state_dict()``, together with any weights that the state dict lacks, such as
those of a layer that is kept in a plain list.
"""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnncheck.compare.side import WeightType
from gnncheck.containers import held_tensors
from gnncheck.properties.engine.weights import perturb, perturb_statistics
from gnncheck.reference.errors import InputError, listing
from gnncheck.torch_models.copies import ModelCopy

State = Mapping[str, Tensor]


def state_of(copy: ModelCopy) -> dict[str, Tensor]:
    """The copy's own tensors by name. A shared tensor appears under each of its names."""
    saved = copy.root.state_dict(keep_vars=True)
    state = {name: each for name, each in saved.items() if _is_plain_tensor(each)}
    known = set(map(id, state.values()))
    held = copy.weights if copy.is_module else [*copy.weights, *_constants_of_a_function(copy)]
    unlisted = {id(each): each for each in held if id(each) not in known and _is_plain_tensor(each)}
    if unlisted:  # Finding their paths takes as long as several calls of the model.
        paths = {id(tensor): path for path, tensor in held_tensors(copy.root)}
        for tensor in unlisted.values():
            state[paths.get(id(tensor), f"tensor {len(state)}")] = tensor
    return state


def _constants_of_a_function(copy: ModelCopy) -> list[Tensor]:
    """The tensors of floats that a plain function closes over, outside any module."""
    inside_modules = {id(tensor) for _, tensor in held_tensors(copy.root)}
    return [t for t in copy.tensors if t.is_floating_point() and id(t) not in inside_modules]


def _is_plain_tensor(value: Any) -> bool:
    if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    return value.layout == torch.strided


def has_plain_state(copy: ModelCopy) -> bool:
    """Whether it is a module whose ``state_dict()`` holds every weight."""
    return copy.is_module and state_of(copy).keys() <= copy.root.state_dict().keys()


def weight_types(copy: ModelCopy) -> dict[str, WeightType]:
    """The type of each weight, frozen or not, and of each running statistic, by name."""
    weights = set(map(id, copy.weights))
    types = {}
    for name, tensor in state_of(copy).items():
        if id(tensor) in weights:
            types[name] = WeightType.LEARNT
        elif tensor.is_floating_point() and re.search(r"(\b|_)mean$", name):
            types[name] = WeightType.RUNNING_MEAN
        elif tensor.is_floating_point() and re.search(r"(\b|_)var$", name):
            types[name] = WeightType.RUNNING_VARIANCE
    return types


def load_state(copy: ModelCopy, state: State) -> None:
    """Overwrites the tensors that ``state`` names. Raises InputError if it does not fit."""
    own = state_of(copy)
    if unknown := [name for name in state if name not in own]:
        raise InputError(f"the model has no {listing(unknown)}. It has {listing(list(own), 12)}")
    for name, values in state.items():
        values = torch.as_tensor(values).detach()
        if values.shape != own[name].shape:
            shapes = f"{list(own[name].shape)}, and not {list(values.shape)}"
            raise InputError(f"the model's {name} has the shape {shapes}")
        own[name].data.copy_(values)


def perturb_copy(copy: ModelCopy, seed: int) -> None:
    """Adds noise to the weights and the running statistics, as training would."""
    perturb(copy.weights, seed, copy.root.modules())
    perturb_statistics(copy.root.modules(), seed)
