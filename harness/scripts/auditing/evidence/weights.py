"""Watches a script's weights: which get gradients, whether those are cleared, and which move.

It also sees weights being reset or loaded. A script may train several models in turn, as for folds,
and each has a numbered *training run*. An audit keeps a note on each weight, whose ``history`` has
the number of the run that trained it, or ``UNTRAINED``. So a score is credited to the right model.
"""

import sys
import weakref
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from gnncheck.instruments.memory import is_freed
from gnncheck.scripts.auditing.tracking.arrays import checksum, is_dense
from gnncheck.scripts.auditing.tracking.history import UNTRAINED, CallSite
from gnncheck.scripts.auditing.tracking.notes import Notes

#: Weights that never get a gradient are *idle*. Some often are, as for types of node that are not
#: scored. So they are noted only if less than this share of an optimiser's weights are not idle.
_BUSY_SHARE = 0.25


@dataclass(eq=False)
class Weight:
    """One parameter that has had a gradient.

    Attributes:
        site: the line of the backward pass that gave it the first.
        first_values: a checksum of its values at that time, or at its latest reset.
        was_loaded: whether its values came from a file or from a trained model.
        gradients: how many gradients other than zero it has had. Counting ends once it moves.
        optimisers: the numbers of the optimisers that have taken a step with it.
        awaits_clearing: whether an optimiser has used its gradient, which should now be cleared.
        uncleared_steps: for how many steps in a row its gradient has not been cleared.
        most_uncleared_steps: the highest that ``uncleared_steps`` has been.
    """

    name: str
    site: CallSite
    tensor: weakref.ref[Tensor]
    first_values: tuple[int, ...]
    was_loaded: bool
    gradients: int = 0
    has_moved: bool = False
    optimisers: set[int] = field(default_factory=set)
    awaits_clearing: bool = False
    uncleared_steps: int = 0
    most_uncleared_steps: int = 0

    def check_if_moved(self) -> None:
        tensor = self.tensor()
        if not self.has_moved and tensor is not None:
            self.has_moved = _values(tensor) != self.first_values


def _values(weight: Tensor) -> tuple[int, ...]:
    """A checksum of the weight's bytes, or nothing if they cannot be read."""
    if is_freed(weight) or not is_dense(weight):
        return ()
    return checksum(weight.detach().reshape(-1).contiguous().view(torch.uint8).cpu().numpy())


def _is_zero(gradient: Tensor) -> bool:
    return not (gradient._values() if gradient.is_sparse else gradient).any()


class WeightWatch:
    """Is told of each backward pass, each step of an optimiser, and each write into a weight.

    Attributes:
        all: every weight that has had a gradient.
        steps: how many steps optimisers have taken.
        version: grows with each backward pass, and with each reset or load of a trained weight.
        were_replaced: whether the latest backward pass reached a weight that had been reset or
            loaded since it was last trained.
        replaced_at: the version at which that last happened to such a weight.
        idle: for each line that calls ``optimiser.step()``, the names of that optimiser's weights
            that never had a gradient, if those are most of them.
        takeover: the line where a new optimiser first stepped exactly the weights that the previous
            one had. The script may have forgotten to reset its model between two runs.
    """

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self.all: list[Weight] = []
        self.steps = self.version = self.replaced_at = 0
        self.idle: dict[CallSite, list[str]] = {}
        self.takeover: CallSite | None = None
        self._last_stepped: set[Weight] = set()
        self.were_replaced = False
        #: By the id of each weight that was reset or loaded and not trained since, that version.
        self._replacements: dict[int, int] = {}
        self._by_key: dict[int, Weight] = {}
        self._loaded: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._optimisers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._optimiser_count = 0
        #: Before a backward pass: each gradient, and torch's count of the writes into it.
        self._before: dict[int, tuple[Tensor, int]] = {}
        self._names: dict[int, str] = {}

    def _known(self, tensor: Tensor) -> Weight | None:
        weight = self._by_key.get(id(tensor))
        return weight if weight is not None and weight.tensor() is tensor else None

    def _parameters(self) -> list[Tensor]:
        found = [note.tensor() for note in list(self._notes.parameters.values())]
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
            needs_clearing = weight.awaits_clearing or weight.uncleared_steps
            if gradient is None or (needs_clearing and _is_zero(gradient)):
                weight.uncleared_steps, weight.awaits_clearing = 0, False

    def after_backward(self, site: CallSite) -> list[Tensor]:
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
            weight = self._known(tensor) or self._start_record(tensor, site)
            if weight.awaits_clearing:  # `before_backward` found the old gradient still there.
                weight.uncleared_steps += 1
                weight.awaits_clearing = False
                weight.most_uncleared_steps = max(
                    weight.most_uncleared_steps, weight.uncleared_steps
                )
            if not weight.has_moved:
                weight.gradients += not _is_zero(gradient)
                weight.check_if_moved()
        self._before = {}
        self._names = {}
        if reached:
            self._settle_replacements(reached)
        return reached

    def _settle_replacements(self, reached: list[Tensor]) -> None:
        """Only weights that are trained count. A moving average of them is overwritten often."""
        replaced = [id(each) for each in reached if id(each) in self._replacements]
        versions = [self._replacements.pop(key) for key in replaced]
        self.were_replaced = bool(versions)
        self.replaced_at = max(versions, default=self.replaced_at)

    def _start_record(self, tensor: Tensor, site: CallSite) -> Weight:
        """Start the record of a parameter that has just had its first gradient."""
        self._names = self._names or _names_in_scope()
        name = _name(tensor, self._names)
        history = self._notes.history_of(tensor)
        is_copy_of_trained = history is not None and history.run_number != UNTRAINED
        was_loaded = id(tensor) in self._loaded or is_copy_of_trained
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
                self.takeover = self.takeover or CallSite.now()
        for weight in stepped:
            weight.awaits_clearing = True
            weight.optimisers.add(self._optimisers[optimiser])
            weight.check_if_moved()
        self._last_stepped = stepped
        built = [each for each in tensors if not nn.parameter.is_lazy(each)]
        self._note_idle([each for each in built if each.requires_grad], len(stepped))

    def _note_idle(self, tensors: list[Tensor], with_gradients: int) -> None:
        """Keep ``idle`` up to date for the line of this step."""
        are_most_idle = with_gradients < _BUSY_SHARE * len(tensors)
        if not are_most_idle and not self.idle:
            return
        site = CallSite.now()
        if not are_most_idle:
            self.idle.pop(site, None)
        elif site not in self.idle:
            names = _names_in_scope()
            self.idle[site] = [_name(each, names) for each in tensors if not self._known(each)]

    def after_write(self, target: Tensor, source: Tensor | None) -> None:
        """Note that ``target``, if it is a weight, was reset, or was copied from ``source``."""
        note = self._notes.parameter_behind(target)
        tensor = None if note is None else note.tensor()
        if note is None or note.history is None or tensor is None:
            return
        if note.history.run_number != UNTRAINED:
            self._note_replacement(tensor)
        if source is None:
            run_number = UNTRAINED
            if weight := self._known(tensor):  # A reset must not count as a move by training.
                weight.first_values = _values(tensor)
        else:
            self._loaded[id(tensor)] = tensor
            # A copy of a weight belongs to the same model as that weight. Values from a file are
            # taken for a checkpoint of the current model.
            copied = self._notes.history_of(source)
            run_number = self._notes.run_number
            if copied is not None and copied.is_weight:
                run_number = copied.run_number
        note.history = note.history._replace(run_number=run_number)

    def after_blending(self, target: Tensor, source: Tensor) -> None:
        """Note ``target.add_(source)``. A moving average of trained weights counts as trained."""
        blended = self._notes.history_of(source)
        if blended is None or not blended.is_weight:
            return
        note = self._notes.parameter_behind(target)
        if note is not None and note.history is not None:
            run_number = max(note.history.run_number, blended.run_number)
            note.history = note.history._replace(run_number=run_number)

    def after_unpickling(self, module: nn.Module) -> None:
        """Take the weights of an unpickled module for a checkpoint of the current model."""
        for tensor in module.parameters(recurse=False):
            note = self._notes.note_of(tensor)
            # `deepcopy` restores a module in the same way, but its weights are known already.
            if note.history is not None and not self._notes.is_copied_weight(tensor):
                self._loaded[id(tensor)] = tensor
                note.history = note.history._replace(run_number=self._notes.run_number)
                self._note_replacement(tensor)

    def _note_replacement(self, weight: Tensor) -> None:
        self.version += 1
        self._replacements[id(weight)] = self.version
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
