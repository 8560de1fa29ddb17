"""Keeps a note on each live tensor, without touching the tensor.

A note has the tensor's *flow*, which says how it was computed. For *data*, which no weight went
into, it also has a *lineage*: which entries it holds of which arrays, its *roots*.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from gnncheck.instruments.memory import unwrapped
from gnncheck.scripts.auditing.following.flows import UNTRAINED, Flow, LoaderPass
from gnncheck.scripts.auditing.following.lineage import MOST_MOVES, Lineage, Root, rooted


class Call(NamedTuple):
    """A call of a torch function that has just run. ``tensors`` are those among its arguments."""

    name: str
    function: Any
    args: Any
    kwargs: Any
    result: Any
    tensors: list[Tensor]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)


class Note(weakref.ref[Any]):
    """What is known of one tensor. ``weight`` is the parameter whose memory it shares, if any."""

    __slots__ = ("flow", "key", "lineage", "root", "weight")
    key: int
    flow: Flow | None
    lineage: Lineage | None
    root: Root | None
    weight: "Note | None"


class Notes:
    """The notes on all tensors, and the run's clock.

    Attributes:
        step: how many backward passes have run.
        trial: the number of the model that is being trained.
        loader: the latest pass over a loader, if one has begun since the last backward pass.
        weights: the notes of the live parameters, by their ids.
    """

    def __init__(self) -> None:
        self.step = 0
        self.trial = 0
        self.loader: LoaderPass | None = None
        self.weights: dict[int, Note] = {}
        self._notes: dict[int, Note] = {}
        #: The trials of copied weights by their storage, which a copied model's parameters share.
        self._copies = WeakIdKeyDictionary()

    def note_of(self, tensor: Tensor) -> Note:
        note = self._notes.get(id(tensor))
        if note is not None:
            return note
        note = Note(tensor, self._forget)
        note.key = id(tensor)
        note.flow = note.lineage = note.root = note.weight = None
        self._notes[note.key] = note
        if _is_parameter(tensor):
            self.weights[note.key] = note
            note.flow = Flow(is_learned=True, is_weight=True, trial=self._trial_of_copy(tensor))
        return note

    def flow_of(self, tensor: Tensor) -> Flow | None:
        note = self._notes.get(id(tensor))
        if note is None and _is_parameter(tensor):
            note = self.note_of(tensor)
        flow = None if note is None else note.flow
        if flow is None and tensor.requires_grad:  # It was made where calls cannot be seen.
            return Flow(is_learned=True, trial=self.trial, step=self.step)
        return flow

    def after_learned_write(self, tensor: Tensor) -> None:
        """Give a flow to a buffer that now needs gradients, since learned values were put into it.

        Without one, ``flow_of`` would take it for unseen work of the model that is being trained.
        """
        note = self.note_of(tensor)
        if note.flow is None and tensor.requires_grad:
            note.flow = Flow(is_learned=True, step=self.step)

    def is_untouched(self, tensor: Any) -> bool:
        """Whether it is plain data, of which nothing has been noted."""
        if type(tensor) is not Tensor or tensor.requires_grad:
            return False
        note = self._notes.get(id(tensor))
        return note is None or (note.flow is None and note.lineage is None)

    def is_learned(self, tensor: Tensor) -> bool:
        flow = self.flow_of(tensor)
        return flow is not None and flow.is_learned

    def weight_behind(self, tensor: Tensor) -> Note | None:
        """The note of the parameter that this tensor is, or whose ``data`` it is."""
        note = self.note_of(tensor)
        return note if note.key in self.weights else note.weight

    def lineage_of(self, tensor: Tensor) -> Lineage | None:
        """That of a tensor of data. A sparse one has none."""
        note = self.note_of(tensor)
        if note.lineage is None and has_entries(tensor):
            plain = unwrapped(tensor)
            # Views that were taken unseen, or before the audit, still share their root.
            base = plain if plain._base is None else plain._base
            of_base = self.note_of(base)
            of_base.root = of_base.root or Root(base, self.step)
            note.lineage = rooted(plain, of_base.root)
        return note.lineage

    def set_lineage(self, tensor: Tensor, lineage: Lineage | None) -> None:
        """With None, the tensor becomes a root of its own, even if its memory was another's."""
        if lineage is None or lineage.depth > MOST_MOVES:
            lineage = rooted(tensor, Root(tensor, self.step)) if has_entries(tensor) else None
        self.note_of(tensor).lineage = lineage

    def set_flow(self, tensor: Tensor, flow: Flow) -> None:
        if tensor.dim() == 0 and (flow.graphs or flow.inputs):
            # Scripts keep a loss for each epoch, which must not keep that epoch's edges alive.
            flow = flow._replace(graphs=(), inputs=(), beside=())
        note = self.note_of(tensor)
        if note.key not in self.weights:
            note.flow = flow
        if flow.is_learned:
            note.lineage = None

    def remember_copy(self, tensor: Tensor, trial: int) -> None:
        """Note that this tensor's memory holds a copy of a weight that was trained in ``trial``."""
        if has_entries(tensor):
            self._copies[tensor.untyped_storage()] = trial

    def is_copy(self, weight: Tensor) -> bool:
        if not self._copies or nn.parameter.is_lazy(weight) or not has_entries(weight):
            return False
        return weight.untyped_storage() in self._copies

    def _trial_of_copy(self, weight: Tensor) -> int:
        trial: int = self._copies[weight.untyped_storage()] if self.is_copy(weight) else UNTRAINED
        return trial

    def _forget(self, note: Any) -> None:
        self._notes.pop(note.key, None)
        self.weights.pop(note.key, None)


def _is_parameter(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)  # The latter is slow.


def has_entries(tensor: Tensor) -> bool:
    """Whether it is an ordinary dense tensor, and not a sparse or a nested one."""
    return tensor.layout == torch.strided and not tensor.is_nested
