"""Follows values through kernels that torch does not see, such as DGL's.

A ``History`` has a *step* for each tensor that an operation gave, with the steps that fed it. A
``Value`` identifies a tensor's contents, so a write into the tensor gives it a new one. A *blank*
is a tensor that was allocated, as by ``zeros`` or ``empty``, and that nothing has used yet.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gnncheck.instruments.history import History, StepKey
from gnncheck.instruments.locations import Location
from gnncheck.instruments.memory import Value
from gnncheck.instruments.recorder import Operation

_ALLOCATING = frozenset({"zeros", "empty", "new_zeros", "new_empty", "zeros_like", "empty_like"})


class HistoryWithForeignSteps(History):
    """A blank that is no longer all zero, though torch never wrote it, was filled by such a kernel.

    The kernel's inputs cannot be seen. They are taken to be the results that nothing else has read.
    """

    def __init__(self, root: nn.Module) -> None:
        super().__init__(root)
        #: Each blank, with the line that allocated it.
        self._blanks: dict[Value, tuple[Tensor, Location]] = {}
        #: The steps whose results nothing has read yet, as an ordered set.
        self._unread: dict[StepKey, None] = {}

    def makers(self, tensors: Iterable[Tensor]) -> list[StepKey]:
        """The steps that last wrote these tensors, which may be foreign kernels."""
        self._keep_filled_blanks()  # The last kernel may have had no torch operation after it.
        return super().makers(tensors)

    def _keep(self, operation: Operation) -> None:
        """Called after each torch operation: adds any foreign steps before it, and then its own."""
        self._forget_blanks_written_by(operation)
        self._keep_filled_blanks()
        super()._keep(operation)
        if operation.name in _ALLOCATING:
            self._watch(operation)
        else:
            self._note_reads(operation)

    def _forget_blanks_written_by(self, operation: Operation) -> None:
        """A blank that torch itself has just filled must not be taken for a kernel's result."""
        written = [tensor for tensor, _ in operation.outputs]
        for tensor, value in operation.inputs:
            if any(tensor is each for each in written):
                self._blanks.pop(value, None)

    def _note_reads(self, operation: Operation) -> None:
        """Marks the operation's inputs as read, and its results as unread."""
        read = [each.value for each in operation.inputs]
        for value in read:  # A blank that is still zero when it is read is an ordinary tensor.
            self._blanks.pop(value, None)
        for key in self._makers_of(read):
            self._unread.pop(key, None)
        self._unread |= dict.fromkeys(self._makers_of(value for _, value in operation.outputs))

    def _watch(self, operation: Operation) -> None:
        """Keeps a newly allocated tensor as a blank, if it is a dense one of floats."""
        [(tensor, value)] = operation.outputs
        location = self._location_of(operation, inputs=[])
        if location is not None and tensor.is_floating_point() and tensor.layout == torch.strided:
            blank = tensor.detach()
            blank.zero_()  # What ``empty`` gives holds garbage, which would look like a result.
            self._blanks[value] = blank, location

    def _keep_filled_blanks(self) -> None:
        """Adds a step for each blank that is no longer all zero, fed by all the unread results."""
        with self._recorder.paused():
            filled = [value for value, (tensor, _) in self._blanks.items() if tensor.any()]
            for value in filled:
                tensor, location = self._blanks.pop(value)
                key = self._add_step("foreign kernel", location, list(self._unread), tensor, value)
                self._unread = {key: None}
