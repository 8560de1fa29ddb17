"""What a call does with a layer's parameters, read from the recorder of its operations."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnncheck.instruments.recorder import Operation, Recorder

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
