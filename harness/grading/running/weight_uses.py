"""What a call does with a layer's parameters, read from the recorder of its operations."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnncheck.instruments.recorder import ASSEMBLE, OUTSIDE, Operation, Recorder

#: Marks the call's arguments and the layer's matrices. No parameter can have this as its name.
_FEATURES = object()
#: Beside views, the operations that pass entries on as they are.
_COPIES = {ASSEMBLE, "clone", "copy", "_to_copy", "_unsafe_view", "cat", "stack", "repeat"}
#: The operations that add both of their arguments, and those that add something to their first.
_SUMS = {"add", "sub", "rsub"}
_ACCUMULATIONS = {"addmm", "addmv", "addbmm", "baddbmm", "addcmul", "index_add", "scatter_add"}

#: For each product, the axis of its matrix that meets the columns of its input.
_PRODUCTS = {
    functional.linear: 1,
    torch.matmul: 0,
    torch.mm: 0,
    Tensor.matmul: 0,
    Tensor.mm: 0,
    Tensor.__matmul__: 0,
}


def distinct_factors(count: int) -> Tensor:
    """Fixed factors that all differ, so that a weighted sum notices any exchange of terms.

    Practice files hold sums that were weighted with these.
    """
    places = torch.arange(1, count + 1, dtype=torch.float64)
    return torch.cos(0.7 * places.square()) + 0.3


def is_vector(shape: Sequence[int]) -> bool:
    """Whether at most one axis is longer than 1, as in ``[d]``, ``[1, d]`` and ``[]``."""
    return sum(size != 1 for size in shape) <= 1


def biases(
    call: Callable[[], Any], parameters: Mapping[str, Tensor], inputs: Sequence[Tensor]
) -> list[str]:
    """The names of the vectors that are only added.

    A vector is followed until it meets features: something computed from an input or a matrix. So
    GIN's eps is no bias: it is added to 1, but that sum then multiplies the features.
    """
    vectors = {name for name, weight in parameters.items() if is_vector(weight.shape)}
    # A layer that is given no tensor makes its own, and these come from outside the recording.
    features = _FEATURES if inputs else OUTSIDE
    added: set[Hashable] = set()
    used_otherwise: set[Hashable] = set()

    def note(operation: Operation) -> None:
        for tensor, value in operation.inputs:
            if features in value.sources:
                continue
            names = value.sources & operation.sources & vectors
            if not names:
                continue
            if not _only_adds_or_copies(operation, tensor):
                used_otherwise.update(names)
            elif features in operation.sources:
                added.update(names)

    # A call that fails still shows what it did until then.
    with _without_fused_kernels(), suppress(Exception), Recorder(note) as recorder:
        for name, weight in parameters.items():
            recorder.mark(weight, name if name in vectors else features)
        for tensor in inputs:
            recorder.mark(tensor, features)
        call()
    return [name for name in parameters if name in added - used_otherwise]


@contextmanager
def _without_fused_kernels() -> Iterator[None]:
    """With oneDNN, a whole LSTM is one operation, which hides what is added."""
    backend: Any = torch.backends.mkldnn
    was_enabled = backend.enabled
    backend.enabled = False
    try:
        yield
    finally:
        backend.enabled = was_enabled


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


def weight_inputs(
    call: Callable[[], Any], parameters: Mapping[str, Tensor]
) -> list[tuple[list[str], int | None, Tensor]]:
    """What each parameter is applied to.

    For each operation on parameters, this gives their names, the axis of the first that meets the
    input's columns if it is a matrix product, and a weighted sum of each of those columns.
    """
    name_of = {id(parameter): name for name, parameter in parameters.items()}
    uses = []

    def note(operation: Operation) -> None:
        others = [*operation.args[1:], *operation.kwargs.values()]
        names = [name_of[id(other)] for other in others if id(other) in name_of]
        if not names or not operation.args:
            return
        given = operation.args[0]
        if not isinstance(given, Tensor) or given.layout != torch.strided or not given.dim():
            return
        if operation.name == "add_":  # It has run already, as in `out += self.bias`.
            given = given - operation.args[1]
        rows = given.flatten(0, -2) if given.dim() > 1 else given[:, None]  # [rows, columns]
        column_sums = distinct_factors(len(rows)) @ rows.double()
        uses.append((names, _PRODUCTS.get(operation.function), column_sums))

    with Recorder(note, whole=_PRODUCTS):
        call()
    return uses
