"""Keeps a note on each live tensor of a training script, without touching the tensor.

A tensor is *learned* if a weight went into it, and is *data* otherwise. A note's ``History``
says how the tensor was computed: from which edges, with or without dropout, and so on. For data,
an ``Origin`` says which entries the tensor holds, as ``y[train_idx]`` holds some of ``y``. There
``y`` is a *source array*: a tensor that was not made by indexing, reshaping or joining others.

A script may train several models in turn, as for folds or seeds. Each has a numbered *training
run*, and a weight's history has the number of the run that last trained it.
"""

import weakref
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from gnncheck.instruments.memory import unwrapped
from gnncheck.scripts.auditing.tracking.arrays import is_dense
from gnncheck.scripts.auditing.tracking.features import (
    Features,
    can_be_summarised,
    row_numbers_as_features,
    summarised,
)
from gnncheck.scripts.auditing.tracking.history import UNTRAINED, History, LoaderPass
from gnncheck.scripts.auditing.tracking.origins import Origin, SourceArray, view_of

#: An origin keeps the index of each operation behind it. After this many, it starts afresh.
_DEEPEST_ORIGIN = 24
#: Stands for features that cannot be hashed, or that went into a computation that was not seen.
_UNKNOWN_FEATURES = row_numbers_as_features(0)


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
    """What is known of one tensor. It is also a weak reference to that tensor.

    Attributes:
        key: the tensor's id.
        source: its ``SourceArray``, if it is a source array.
        features: the hashes of its rows, if it was a model's input features.
        parameter: for ``weight.data`` or ``weight.detach()``, the note on that weight.
    """

    __slots__ = ("features", "history", "key", "origin", "parameter", "source")
    key: int
    history: History | None
    origin: Origin | None
    source: SourceArray | None
    features: Features | None
    parameter: "Note | None"

    def tensor(self) -> Tensor | None:
        return self()


class Notes:
    """The notes on all tensors, and how far the script has come.

    Attributes:
        step: how many backward passes have run.
        run_number: that of the current training run.
        loader: the latest pass over a loader, if one has begun since the last backward pass.
        parameters: the notes on the live parameters, by their ids.
    """

    def __init__(self) -> None:
        self.step = 0
        self.run_number = 0
        self.loader: LoaderPass | None = None
        self.parameters: dict[int, Note] = {}
        self._notes: dict[int, Note] = {}
        #: Maps the storage of a copied weight to the run that trained the original. It goes by
        #: storage because ``deepcopy(model)`` wraps each copy in a new parameter, unseen.
        self._runs_of_copies = WeakIdKeyDictionary()

    def note_of(self, tensor: Tensor) -> Note:
        """The tensor's note, which is made if there is none yet."""
        note = self._notes.get(id(tensor))
        if note is not None:
            return note
        note = Note(tensor, self._forget)
        note.key = id(tensor)
        note.history = note.origin = note.source = note.features = note.parameter = None
        self._notes[note.key] = note
        if _is_parameter(tensor):
            self.parameters[note.key] = note
            run_number = UNTRAINED
            if self.is_copied_weight(tensor):
                run_number = self._runs_of_copies[tensor.untyped_storage()]
            note.history = History(is_learned=True, is_weight=True, run_number=run_number)
        return note

    def history_of(self, tensor: Tensor) -> History | None:
        note = self._notes.get(id(tensor))
        if note is None and _is_parameter(tensor):
            note = self.note_of(tensor)
        history = None if note is None else note.history
        if history is None and tensor.requires_grad:
            # It was computed out of sight, as in TorchScript, most likely by the current model.
            return History(
                is_learned=True,
                run_number=self.run_number,
                step=self.step,
                features=(_UNKNOWN_FEATURES,),
            )
        return history

    def set_history(self, tensor: Tensor, history: History) -> None:
        if tensor.dim() == 0 and (history.edges or history.inputs or history.features):
            # Scripts keep a loss for each epoch, which must not keep that epoch's graph alive.
            history = history._replace(
                features=(),
                inputs=(),
                possible_inputs=(),
                edges=(),
                pooling=None,
                joined_outputs=(),
            )
        note = self.note_of(tensor)
        if note.key not in self.parameters:
            note.history = history
        if history.is_learned:
            note.origin = None

    def after_learned_write(self, buffer: Tensor) -> None:
        """Start an empty history for ``buffer`` after ``buffer[rows] = model(x)``.

        The buffer now requires gradients. Without a history, ``history_of`` would credit it to the
        current run, though the values may come from a new model that has not been trained.
        """
        note = self.note_of(buffer)
        if note.history is None and buffer.requires_grad:
            note.history = History(is_learned=True, run_number=UNTRAINED, step=self.step)

    def is_learned(self, tensor: Tensor) -> bool:
        history = self.history_of(tensor)
        return history is not None and history.is_learned

    def is_untracked_data(self, tensor: Any) -> bool:
        """Whether it is an ordinary tensor of data, with no history and no origin so far."""
        if type(tensor) is not Tensor or tensor.requires_grad:
            return False
        note = self._notes.get(id(tensor))
        return note is None or (note.history is None and note.origin is None)

    def origin_of(self, tensor: Tensor) -> Origin | None:
        """The origin of dense data. A tensor that has none yet becomes a source array."""
        note = self.note_of(tensor)
        if note.origin is None and is_dense(tensor):
            plain = unwrapped(tensor)
            # A view that was taken unseen, or before the audit, still knows the tensor it is of.
            base = plain if plain._base is None else plain._base
            of_base = self.note_of(base)
            of_base.source = of_base.source or SourceArray(base, self.step)
            note.origin = view_of(of_base.source, plain)
        return note.origin

    def set_origin(self, tensor: Tensor, origin: Origin | None) -> None:
        """Record that the tensor has new entries. With None, it becomes a new source array."""
        if origin is None or origin.depth > _DEEPEST_ORIGIN:
            origin = view_of(SourceArray(tensor, self.step), tensor) if is_dense(tensor) else None
        note = self.note_of(tensor)
        note.origin, note.features = origin, None

    def features_of(self, tensor: Tensor) -> Features:
        """The hashes of the rows of a tensor of data. They are computed once for each tensor."""
        note = self.note_of(tensor)
        if note.features is None:
            note.features = _UNKNOWN_FEATURES
            if can_be_summarised(tensor):
                note.features = summarised(tensor, self.origin_of(tensor))
        return note.features

    def parameter_behind(self, tensor: Tensor) -> Note | None:
        """The note on the parameter that this tensor is, or whose ``data`` it is."""
        note = self.note_of(tensor)
        return note if note.key in self.parameters else note.parameter

    def remember_copied_weight(self, copy: Tensor, run_number: int) -> None:
        if is_dense(copy):
            self._runs_of_copies[copy.untyped_storage()] = run_number

    def is_copied_weight(self, weight: Tensor) -> bool:
        if not self._runs_of_copies or nn.parameter.is_lazy(weight) or not is_dense(weight):
            return False
        return weight.untyped_storage() in self._runs_of_copies

    def _forget(self, note: Any) -> None:
        self._notes.pop(note.key, None)
        self.parameters.pop(note.key, None)


def _is_parameter(tensor: Tensor) -> bool:
    return type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)  # The latter is slow.
