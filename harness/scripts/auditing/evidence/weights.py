"""Watches which weights get gradients, whether those are cleared, and whether the weights move."""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from gnncheck.instruments.locations import users_stack
from gnncheck.instruments.memory import is_freed
from gnncheck.scripts.auditing.following.flows import UNTRAINED, Site, digest
from gnncheck.scripts.auditing.following.notes import Notes, has_entries

#: Idle weights are common, as for types of node that are not scored. They are noted only if
#: less than this share of an optimiser's weights have had a gradient.
_BUSY_SHARE = 0.25


@dataclass(eq=False)
class Weight:
    """One parameter that has had a gradient.

    Attributes:
        first_values: a checksum of its values at its first gradient, or at its latest reset.
        was_stepped: whether an optimiser has taken a step since its gradient was last looked at.
        gradients: how many backward passes gave it one that is not zero, until it moved.
        optimisers: the numbers of those that took a step with it.
        carried: over how many steps in a row its gradient has not been cleared.
    """

    name: str
    site: Site
    tensor: weakref.ref[Tensor]
    first_values: tuple[int, ...]
    was_loaded: bool
    gradients: int = 0
    has_moved: bool = False
    optimisers: set[int] = field(default_factory=set)
    was_stepped: bool = False
    carried: int = 0
    most_carried: int = 0

    def look_for_move(self) -> None:
        tensor = self.tensor()
        if not self.has_moved and tensor is not None:
            self.has_moved = _values(tensor) != self.first_values


def _values(weight: Tensor) -> tuple[int, ...]:
    """A checksum of the weight's bytes, or nothing if they cannot be read."""
    if is_freed(weight) or not has_entries(weight):
        return ()
    return digest(weight.detach().reshape(-1).contiguous().view(torch.uint8).cpu().numpy())


def _is_zero(gradient: Tensor) -> bool:
    return not (gradient._values() if gradient.is_sparse else gradient).any()


class WeightWatch:
    """Is told of each backward pass, each step of an optimiser, and each write into a weight.

    Attributes:
        all: every weight that has had a gradient.
        version: counts the backward passes, and the writes into trained weights.
        were_replaced: whether trained weights were drawn afresh or loaded since it was last reset.
        replaced_at: the version at which that last happened.
        idle: for each line of a step, the names of its optimiser's weights that never had a
            gradient, if those are most of them.
        taken_over: the first step by a new optimiser on just the weights of the step before.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self.all: list[Weight] = []
        self.steps = self.version = self.replaced_at = 0
        self.idle: dict[Site, list[str]] = {}
        self.taken_over: Site | None = None
        self._last_stepped: set[Weight] = set()
        self.were_replaced = False
        self._by_key: dict[int, Weight] = {}
        self._loaded: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._optimisers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._optimiser_count = 0
        self._before: dict[int, tuple[Tensor, int]] = {}
        self._names: dict[int, str] = {}

    def _known(self, tensor: Tensor) -> Weight | None:
        weight = self._by_key.get(id(tensor))
        return weight if weight is not None and weight.tensor() is tensor else None

    def _parameters(self) -> list[Tensor]:
        found = [note() for note in list(self._notes.weights.values())]
        return [each for each in found if each is not None and not nn.parameter.is_lazy(each)]

    def before_backward(self) -> None:
        """Remember each gradient as it is now, and note which have been cleared."""
        self._before = {}
        for tensor in self._parameters():
            gradient, weight = tensor.grad, self._known(tensor)
            if gradient is not None:
                self._before[id(tensor)] = gradient, gradient._version
            if weight is None:
                continue
            needs_clearing = weight.was_stepped or weight.carried
            if gradient is None or (needs_clearing and _is_zero(gradient)):
                weight.carried, weight.was_stepped = 0, False

    def after_backward(self, site: Site) -> list[Tensor]:
        """Update the record of each parameter that the pass reached, and return them."""
        self.version += 1
        reached = []
        for tensor in self._parameters():
            gradient, before = tensor.grad, self._before.get(id(tensor))
            if gradient is None:
                continue
            is_unchanged = before and before[0] is gradient and before[1] == gradient._version
            if is_unchanged:
                continue
            reached.append(tensor)
            weight = self._known(tensor) or self._meet(tensor, site)
            if weight.was_stepped:  # And yet its gradient was still there before this pass.
                weight.carried, weight.was_stepped = weight.carried + 1, False
                weight.most_carried = max(weight.most_carried, weight.carried)
            if not weight.has_moved:
                weight.gradients += not _is_zero(gradient)
                weight.look_for_move()
        self._before = {}
        self._names = {}
        return reached

    def _meet(self, tensor: Tensor, site: Site) -> Weight:
        """Start the record of a parameter that has just had its first gradient."""
        self._names = self._names or _names_in_scope()
        name = _name(tensor, self._names)
        flow = self._notes.flow_of(tensor)
        was_loaded = id(tensor) in self._loaded or (flow is not None and flow.trial != UNTRAINED)
        weight = Weight(name, site, weakref.ref(tensor), _values(tensor), was_loaded)
        self._by_key[id(tensor)] = weight
        self.all.append(weight)
        return weight

    def after_step(self, optimiser: torch.optim.Optimizer) -> None:
        """Note which weights this optimiser stepped, whether they moved, and which lie idle."""
        self.steps += 1
        tensors = [tensor for group in optimiser.param_groups for tensor in group["params"]]
        stepped = {weight for tensor in tensors if (weight := self._known(tensor))}
        if optimiser not in self._optimisers:
            self._optimiser_count += 1
            self._optimisers[optimiser] = self._optimiser_count
            if stepped and stepped == self._last_stepped:
                self.taken_over = self.taken_over or users_stack()
        for weight in stepped:
            weight.was_stepped = True
            weight.optimisers.add(self._optimisers[optimiser])
            weight.look_for_move()
        self._last_stepped = stepped
        built = [each for each in tensors if not nn.parameter.is_lazy(each)]
        self._note_idle([each for each in built if each.requires_grad], len(stepped))

    def _note_idle(self, tensors: list[Tensor], with_gradients: int) -> None:
        """Keep ``idle`` up to date for the line of this step."""
        are_most_idle = with_gradients < _BUSY_SHARE * len(tensors)
        if not are_most_idle and not self.idle:
            return
        site = users_stack()
        if not are_most_idle:
            self.idle.pop(site, None)
        elif site not in self.idle:
            names = _names_in_scope()
            self.idle[site] = [_name(each, names) for each in tensors if not self._known(each)]

    def after_write(self, target: Tensor, source: Tensor | None) -> None:
        """A weight was drawn afresh, or copied from ``source``."""
        note = self._notes.weight_behind(target)
        tensor = None if note is None else note()
        if note is None or note.flow is None or tensor is None:
            return
        if note.flow.trial != UNTRAINED:
            self._note_replacement()
        trial = UNTRAINED
        if source is None and (weight := self._known(tensor)):  # A reset is no move by training.
            weight.first_values = _values(tensor)
        if source is not None:
            self._loaded[id(tensor)] = tensor
            # Weights that come from a file are taken to be those of the model in hand.
            copied = self._notes.flow_of(source)
            trial = copied.trial if copied and copied.is_weight else self._notes.trial
        note.flow = note.flow._replace(trial=trial)

    def after_unpickling(self, module: nn.Module) -> None:
        """Note an unpickled module's weights as loaded, and as those of the model being trained."""
        for tensor in module.parameters(recurse=False):
            note = self._notes.note_of(tensor)
            if note.flow is not None and not self._notes.is_copy(tensor):
                self._loaded[id(tensor)] = tensor
                note.flow = note.flow._replace(trial=self._notes.trial)
                self._note_replacement()

    def _note_replacement(self) -> None:
        self.were_replaced = True
        self.version += 1
        self.replaced_at = self.version
        self._last_stepped = set()


def _name(weight: Tensor, names: dict[int, str]) -> str:
    return names.get(id(weight)) or f"one of shape {list(weight.shape)}"


def _names_in_scope() -> dict[int, str]:
    """Names for the parameters of the modules that the running code has in its variables.

    They are keyed by id. The module with the most parameters names them first.
    """
    modules: dict[int, tuple[str, nn.Module]] = {}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("gnncheck."):
            for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
                if issubclass(type(value), nn.Module):
                    modules.setdefault(id(value), (name, value))
        frame = frame.f_back
    names: dict[int, str] = {}
    sizes = Counter({key: len(list(module.parameters())) for key, (_, module) in modules.items()})
    for key, _ in sizes.most_common():
        variable, module = modules[key]
        for name, parameter in module.named_parameters(prefix=variable):
            names.setdefault(id(parameter), name)
    return names
