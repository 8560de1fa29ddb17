"""Follows values through kernels that torch does not see, such as DGL's."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gnncheck.instruments.history import History, StepKey
from gnncheck.instruments.locations import Location
from gnncheck.instruments.memory import Value
from gnncheck.instruments.recorder import Operation

_ALLOCATING = frozenset({"zeros", "empty", "new_zeros", "new_empty", "zeros_like", "empty_like"})


class HistoryWithForeignSteps(History):
    """A blank tensor that holds numbers when it is first read was filled by a foreign kernel.

    What that kernel read cannot be seen. It is taken to be the results that nothing else had read.
    """

    def __init__(self, root: nn.Module) -> None:
        super().__init__(root)
        self._blanks: dict[Value, tuple[Tensor, Location]] = {}
        self._unread: dict[StepKey, None] = {}

    def makers(self, tensors: Iterable[Tensor]) -> list[StepKey]:
        self._keep_filled_blanks()
        return super().makers(tensors)

    def _keep(self, operation: Operation) -> None:
        written = [tensor for tensor, _ in operation.outputs]
        for tensor, value in operation.inputs:
            if any(tensor is each for each in written):
                self._blanks.pop(value, None)  # Torch itself has just filled it.
        self._keep_filled_blanks()
        super()._keep(operation)

        if operation.name in _ALLOCATING:
            self._watch(operation)
            return
        read = [each.value for each in operation.inputs]
        for value in read:
            self._blanks.pop(value, None)
        for key in self._makers_of(read):
            self._unread.pop(key, None)
        self._unread |= dict.fromkeys(self._makers_of(value for _, value in operation.outputs))

    def _watch(self, operation: Operation) -> None:
        [(tensor, value)] = operation.outputs
        location = self._location_of(operation, [])
        if location is not None and tensor.is_floating_point() and tensor.layout == torch.strided:
            self._blanks[value] = tensor.detach().zero_(), location

    def _keep_filled_blanks(self) -> None:
        with self._recorder.paused():
            filled = [value for value, (tensor, _) in self._blanks.items() if tensor.any()]
            for value in filled:
                tensor, location = self._blanks.pop(value)
                key = self._add_step("foreign kernel", location, list(self._unread), tensor, value)
                self._unread = {key: None}
