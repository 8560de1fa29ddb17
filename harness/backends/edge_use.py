"""Follows the edges and the node features through a call, to see where they meet."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from gnncheck.backends.modes import OperationMode
from gnncheck.properties.engine.measurements import EdgeUse

_GATHERS = ("index", "index_select", "gather", "embedding")


class EdgeWatcher(OperationMode):
    """What leaves torch is lost to it, so ``use`` may say too little and never too much."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.use = EdgeUse()
        # By id. The tensors are kept, so that no other takes one's id.
        self._from_edges: dict[int, Tensor] = {}
        self._from_features: dict[int, Tensor] = {}
        self._edge_lists: list[list[list[int]]] = []

    def follow(self, edges: Sequence[Tensor], features: Iterable[Tensor]) -> None:
        """Name the arguments that hold the edges, and those that hold node features."""
        self._from_edges = {id(each): each for each in edges}
        self._from_features = {id(each): each for each in features}
        for each in edges:
            if each.dim() == 2 and len(each) == 2 and not each.is_floating_point():
                self._edge_lists.append(each.tolist())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name.startswith("new_") or name.endswith("_like"):  # These read no values.
            return result
        taken = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        given = {id(each): each for each in tree_leaves(result) if isinstance(each, Tensor)}
        edges = [each for each in taken if id(each) in self._from_edges]
        has_features = any(id(each) in self._from_features for each in taken)
        if edges:
            self._from_edges.update(given)
        if has_features:
            self._from_features.update(given)
        if edges and has_features:
            self.use = self.use._replace(meets_features=True)
            if name in _GATHERS and id(args[0]) in self._from_features:
                self._note_gather(each for each in edges if each is not args[0])
        return result

    def _note_gather(self, indices: Iterable[Tensor]) -> None:
        for index in indices:
            if not index.dim() or not index.numel():
                continue
            picked = index.reshape(len(index), -1)[:, 0].tolist()
            for sources, targets in self._edge_lists:
                # Self-loops may have been added at the end.
                if sources and picked[: len(sources)] == sources:
                    self.use = self.use._replace(gathers_sources=True)
                if targets and picked[: len(targets)] == targets:
                    self.use = self.use._replace(gathers_targets=True)
