"""Follows the edges and the node features through a call, to see where they meet."""

import dis
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from gnncheck.backends.frames import is_plumbing, own_line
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
            self._note_line()
            if self._scales_by_zero(name, args, kwargs or {}) and not _is_written_as_zero():
                self.use = self.use._replace(is_switched_off=True)
            if name in _GATHERS and id(args[0]) in self._from_features:
                self._note_gather(each for each in edges if each is not args[0])
        return result

    def _note_line(self) -> None:
        stack = reversed(list(traceback.walk_stack(sys._getframe())))
        line = own_line((frame.f_code.co_filename, number) for frame, number in stack)
        self.use = self.use._replace(first_line=self.use.first_line or line, last_line=line)

    def _scales_by_zero(self, name: str, args: Sequence[Any], kwargs: Any) -> bool:
        factors = [kwargs["alpha"]] if "alpha" in kwargs else []
        if name in ("mul", "mul_", "lerp", "lerp_"):
            factors += [each for each in args if id(each) not in self._from_edges]
        numbers = [each for each in factors if not isinstance(each, Tensor) or each.numel() == 1]
        # Interpolation drops its first end at a weight of 1.
        off = (0, 1) if name.startswith("lerp") else (0,)
        return any(float(each) in off for each in numbers)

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


def _is_written_as_zero() -> bool:
    """Whether the running product is spelt ``0 * ...`` or ``... * 0``, which no setting changes."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(each for each in frames if not is_plumbing(each.f_code.co_filename))
    steps = list(dis.get_instructions(frame.f_code))
    product: Any = [step for step in steps if step.offset <= frame.f_lasti][-1].positions
    zeros: list[Any] = [
        step.positions
        for step in steps
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and step.argval == 0
    ]
    return any(
        (zero.lineno, zero.col_offset) == (product.lineno, product.col_offset)
        or (zero.end_lineno, zero.end_col_offset) == (product.end_lineno, product.end_col_offset)
        for zero in zeros
    )
