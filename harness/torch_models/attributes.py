"""Notices that calls have changed a module, at far less cost than a ``fingerprint`` of it."""

from typing import Any

import torch
from torch import nn


class Attributes:
    """What a module and its submodules hold now, without a look inside what they hold."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._held = self._values()  # While these are kept, no new value can take one's id.
        self._marks = list(map(_mark, self._held))

    def have_changed(self) -> bool:
        """Whether an attribute has since been added or replaced, has grown, or was written into."""
        return list(map(_mark, self._values())) != self._marks

    def _values(self) -> list[Any]:
        modules = self._root.modules()
        attributes = [value for module in modules for value in vars(module).values()]
        return [*attributes, *self._root.buffers()]


def _mark(value: Any) -> tuple[int, int]:
    """A pair that changes if the value is replaced, changes its length, or is written into."""
    if isinstance(value, list | dict | set):
        return id(value), len(value)
    if isinstance(value, torch.Tensor) and not value.is_inference():
        return id(value), value._version  # It counts the writes.
    return id(value), 0
