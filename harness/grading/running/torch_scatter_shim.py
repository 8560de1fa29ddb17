"""What coursework takes from torch_scatter, for where it is not installed."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_TORCH_NAMES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def contents() -> dict[str, Any]:
    """The package's names."""
    names: dict[str, Any] = {
        "broadcast": broadcast,
        "scatter": scatter,
        "scatter_softmax": scatter_softmax,
        "scatter_log_softmax": scatter_log_softmax,
        "scatter_logsumexp": scatter_logsumexp,
        "segment_coo": segment_coo,
        "segment_csr": segment_csr,
    }
    for reduce in ("sum", "add", "mean", "mul"):
        names[f"scatter_{reduce}"] = partial(scatter, reduce=reduce)
    for reduce in ("max", "min"):
        names[f"scatter_{reduce}"] = partial(_scatter_extreme, reduce=reduce)
    return names


def broadcast(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """The index, repeated to the shape of ``src``. A vector runs along ``dim``."""
    if index.dim() == 1:
        leading = [1] * (dim % src.dim())
        index = index.view(*leading, len(index))
    trailing = [1] * (src.dim() - index.dim())
    return index.view(*index.shape, *trailing).expand(src.shape)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """As in torch_scatter, a group without members gets 0 (or 1 for a product)."""
    index = broadcast(index, src, dim)
    how = _TORCH_NAMES.get(reduce, reduce)
    keep_out = out is not None
    if out is None:
        shape = list(src.shape)
        groups = int(index.max()) + 1 if index.numel() else 0
        shape[dim] = groups if dim_size is None else int(dim_size)
        out = src.new_full(shape, 1 if how == "prod" else 0)
    if how != "mean":
        return out.scatter_reduce_(dim, index, src, how, include_self=keep_out)
    counts = torch.zeros_like(out).scatter_add_(dim, index, torch.ones_like(src))
    return out.scatter_add_(dim, index, src).div_(counts.clamp(min=1))


def _scatter_extreme(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    *,
    reduce: str,
) -> tuple[Tensor, Tensor]:
    """Each group's extreme and its first place. An empty group's place is one past the end."""
    best = scatter(src, index, dim, out, dim_size, reduce)
    index = broadcast(index, src, dim)
    past_the_end = src.shape[dim]
    is_best = src == best.gather(dim, index)
    places = broadcast(torch.arange(past_the_end), src, dim).where(is_best, past_the_end)
    first = torch.full(best.shape, past_the_end).scatter_reduce_(dim, index, places, "amin")
    return best, first


def scatter_logsumexp(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> Tensor:
    index = broadcast(index, src, dim)
    top = scatter(src, index, dim, None, dim_size, "max")
    total = scatter((src - top.gather(dim, index)).exp(), index, dim, None, dim_size)
    return (top + total.log()).nan_to_num(neginf=0.0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 0.0, dim_size: int | None = None
) -> Tensor:
    index = broadcast(index, src, dim)
    shifted = src - scatter(src, index, dim, None, dim_size, "max").gather(dim, index)
    return shifted - scatter_logsumexp(shifted, index, dim, None, dim_size).gather(dim, index)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    return scatter_log_softmax(src, index, dim, dim_size=dim_size).exp()


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    return scatter(src, torch.repeat_interleave(indptr.diff()), 0, out, len(indptr) - 1, reduce)
