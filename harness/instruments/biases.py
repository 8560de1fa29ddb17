"""Finds a model's biases by what a call does with them, and never by their names.

A bias is a vector that is only added, or a stack of such vectors, as for several layers or heads.
One call is recorded, and each parameter is followed in it.

Before the call, each parameter is *marked* with its name, and each input as features. The recorder
then gives every tensor and operation its ``sources``: the marks of all that it was computed from.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from gnncheck.instruments.recorder import ASSEMBLE, OUTSIDE, Operation, Recorder

#: Marks the call's arguments. No parameter can have this as its name.
_FEATURES = object()
#: Beside views, the operations that pass entries on as they are.
_COPIES = {ASSEMBLE, "clone", "copy", "_to_copy", "_unsafe_view", "cat", "stack", "repeat"}
#: The operations that add both of their arguments, and those that add something to their first.
_SUMS = {"add", "sub", "rsub"}
_ACCUMULATIONS = {"addmm", "addmv", "addbmm", "baddbmm", "addcmul", "index_add", "scatter_add"}


def is_vector(shape: Sequence[int]) -> bool:
    """Whether at most one axis is longer than 1, as in ``[d]``, ``[1, d]`` and ``[]``."""
    return sum(size != 1 for size in shape) <= 1


def biases(
    call: Callable[[], Any], parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]
) -> list[str]:
    """The names of the vectors, and the stacks of vectors, that are only added.

    A parameter is followed until it meets features: something computed from an input, or from a
    matrix that is no bias. So GIN's eps is no bias: it is added to 1, but that sum then multiplies
    the features.
    """
    matrices = {name for name, weight in parameters.items() if not is_vector(weight.shape)}
    # A layer that is given no tensor brings its own features. They have the source OUTSIDE, as
    # does any tensor that was neither marked nor made while recording.
    features_mark = _FEATURES if inputs else OUTSIDE
    # Both sets grow as the call runs. A parameter is a bias if it ends up only in the first.
    added: set[Hashable] = set()
    used_otherwise: set[Hashable] = set()

    def are_features(sources: frozenset[Hashable]) -> bool:
        """Whether they include an input, or a matrix that is by now known to be no bias."""
        return features_mark in sources or bool(sources & matrices & used_otherwise)

    def note(operation: Operation) -> None:
        """Put the parameters that this operation uses into ``added`` or ``used_otherwise``."""
        summands = []
        for tensor, value in operation.inputs:
            # The parameters that reach the operation's result through this argument.
            names = value.sources & operation.sources & parameters.keys()
            if not names or are_features(value.sources):
                continue
            if not _only_adds_or_copies(operation, tensor):
                used_otherwise.update(names)
            else:
                summands.append((tensor, names))
        if not are_features(operation.sources):  # A later operation may add them to features.
            return
        for tensor, names in summands:
            # A table with a row of its own for each node is no stack of biases.
            if not _is_shared_by_rows(tensor, operation):
                used_otherwise.update(names & matrices)
            added.update(names)

    # A call that fails still shows what it did until then.
    with _without_fused_kernels(), suppress(Exception), Recorder(note) as recorder:
        for name, weight in parameters.items():
            recorder.mark(weight, name)
        for tensor in inputs:
            recorder.mark(tensor, features_mark)
        call()
    return [name for name in parameters if name in added - used_otherwise]


@contextmanager
def _without_fused_kernels() -> Iterator[None]:
    """Switch off oneDNN, which runs a whole LSTM as one operation and so hides its additions."""
    backend: Any = torch.backends.mkldnn
    was_enabled = backend.enabled
    backend.enabled = False
    try:
        yield
    finally:
        backend.enabled = was_enabled


def _is_shared_by_rows(tensor: Tensor, operation: Operation) -> bool:
    """Whether the operation adds the same values of this tensor to several rows of its result."""
    is_broadcast = any(tensor.numel() < result.numel() for result, _ in operation.outputs)
    return is_vector(tensor.shape) or is_broadcast


def _only_adds_or_copies(operation: Operation, tensor: Tensor) -> bool:
    name = operation.name.removesuffix("_")  # In place or not.
    if name in _COPIES or name in _SUMS or getattr(operation.function, "is_view", False):
        return True
    positions = [place for place, argument in enumerate(operation.args) if argument is tensor]
    if name in _ACCUMULATIONS:
        return positions == [0]
    # Norms and convolutions add inside their kernels, whose schemas say which argument that is.
    schema = getattr(operation.function, "_schema", None)
    return schema is not None and [schema.arguments[p].name for p in positions] == ["bias"]
