"""Follows the edges and the node features through a call, to see where they meet.

The input tensors are marked as edges or as features. A ``Recorder`` passes the marks on through
every torch operation, so that ``operation.sources`` holds the marks of all that went into it.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gnncheck.instruments.locations import current_line
from gnncheck.instruments.recorder import ASSEMBLE, Operation, Recorder
from gnncheck.properties.engine.measurements import EdgeUse

_EDGES, _FEATURES = "edges", "features"
_GATHERS = ("index", "index_select", "gather", "embedding")


class EdgeWatcher:
    """Call the model inside ``with watcher.recorder``. ``use`` then says how it used the edges.

    Values that leave torch cannot be followed, so ``use`` may miss a use but never invents one.
    """

    def __init__(self) -> None:
        self.use = EdgeUse()
        self.recorder = Recorder(self._see)
        self._edge_lists: list[list[list[int]]] = []

    def follow(self, edges: Sequence[Tensor], features: Iterable[Tensor]) -> None:
        """Name the arguments that hold the edges, and those that hold node features."""
        for tensor in features:
            self.recorder.mark(tensor, _FEATURES)
        for tensor in edges:
            self.recorder.mark(tensor, _EDGES)
            has_two_rows = tensor.dim() == 2 and len(tensor) == 2
            holds_indices = tensor.layout == torch.strided and not tensor.is_floating_point()
            if has_two_rows and holds_indices:
                self._edge_lists.append(tensor.tolist())

    def _see(self, operation: Operation) -> None:
        """Update ``use`` if the operation combines the edges with the features."""
        takes_both = {_EDGES, _FEATURES} <= operation.sources
        # ASSEMBLE is the recorder's own step, for reading what was written through other views.
        if not takes_both or operation.name == ASSEMBLE:
            return
        line = current_line()  # It is None outside the model's code.
        if line is None and self.use.meets_features:  # The model has returned: keep its last line.
            return
        first_line = self.use.first_line or line
        self.use = self.use._replace(meets_features=True, first_line=first_line, last_line=line)
        if _scales_by_zero(operation):
            self.use = self.use._replace(is_switched_off=True)
        if operation.name in _GATHERS:
            table, *indices = operation.inputs
            if _FEATURES in table.value.sources:
                for index in indices:
                    if _EDGES in index.value.sources:
                        self._note_gather(index.tensor)

    def _note_gather(self, index: Tensor) -> None:
        """Note whether features were picked at the edges' sources, or at their targets."""
        if not index.dim() or not index.numel():
            return
        # An index may be expanded to the features' width, in which case its columns are all equal.
        picked = index.reshape(len(index), -1)[:, 0].tolist()
        for senders, receivers in self._edge_lists:
            # Self-loops may have been added at the end.
            if senders and picked[: len(senders)] == senders:
                self.use = self.use._replace(gathers_sources=True)
            if receivers and picked[: len(receivers)] == receivers:
                self.use = self.use._replace(gathers_targets=True)


def _scales_by_zero(operation: Operation) -> bool:
    """Whether the operation multiplies by a scalar zero, as a setting such as ``alpha=0`` does."""
    name = operation.name.removesuffix("_")
    factors = []
    if "alpha" in operation.kwargs:
        factors.append(operation.kwargs["alpha"])
    if name in ("mul", "lerp"):
        # A zero that comes from the edges, as in a mask, is data and not a setting.
        factors += [each for each in operation.args if not operation.comes_from(each, _EDGES)]

    numbers = []
    for factor in factors:
        if not isinstance(factor, Tensor):
            numbers.append(factor)
        elif factor.numel() == 1:
            numbers.append(factor.to_dense().item())
    drops_first_end = name == "lerp" and 1 in numbers  # lerp(a, b, 1) is b.
    return 0 in numbers or drops_first_end
