"""The input checks that all layers share. Each error names the argument and what it held."""

from collections.abc import Collection
from numbers import Integral

import torch
from torch import Tensor

from gnncheck.reference.errors import InputError


def check_positive(**counts: int) -> None:
    """Require widths, depths and the like to be at least 1."""
    for name, count in counts.items():
        if not isinstance(count, int | Integral) or count < 1:
            raise InputError(f"{name} must be a positive integer, got {count!r}")


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Require one of a few words."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """Require a tensor of this shape, in which a string stands for any length."""
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if tensor.ndim != len(shape) or any(
        length != wanted and not isinstance(wanted, str)
        for length, wanted in zip(tensor.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise InputError(f"{name} must have shape [{wanted}], got {list(tensor.shape)}")


def check_features(x: Tensor, channels: int | str = "channels") -> None:
    """Require one row of floats for each node."""
    check_shape("x", x, "nodes", channels)
    if not x.is_floating_point():
        raise InputError(f"x must hold floats, got {x.dtype}")


def checked_edges(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The sources and the targets of a valid ``[2, E]`` edge list."""
    check_shape("edge_index", edge_index, 2, "edges")
    source, target = _checked_index("edge_index", edge_index, num_nodes, "node")
    return source, target


def checked_batch(batch: Tensor | None, x: Tensor, batch_size: int | None) -> tuple[Tensor, int]:
    """Each node's graph and the number of graphs. Without ``batch``, all nodes are one graph."""
    if batch is None:
        return torch.zeros(len(x), dtype=torch.long, device=x.device), 1
    check_shape("batch", batch, len(x))
    if batch_size is None:
        batch_size = max(int(batch.max()), 0) + 1 if len(batch) else 0
    return _checked_index("batch", batch, batch_size, "graph"), batch_size


def _checked_index(name: str, index: Tensor, count: int, noun: str) -> Tensor:
    if index.layout != torch.strided:
        raise InputError(f"{name} must be a plain tensor of indices, got layout {index.layout}")
    if index.numel() and not index.is_meta:  # A meta tensor has no values to check.
        if index.is_floating_point() or index.dtype == torch.bool:
            raise InputError(f"{name} must hold integers, got {index.dtype}")
        low, high = map(int, index.aminmax())
        if low < 0 or high >= count:
            stray = low if low < 0 else high
            raise InputError(f"{name} names {noun} {stray}, but there are {count} {noun}s")
    return index.long()
