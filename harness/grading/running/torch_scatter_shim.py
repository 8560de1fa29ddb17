"""What coursework takes from torch_scatter, for where it is not installed."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

_TORCH_NAMES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def contents() -> dict[str, Any]:
    """The package's names."""
    plain = scatter, scatter_softmax, scatter_log_softmax, scatter_logsumexp
    return {
        **{f"scatter_{how}": partial(scatter, reduce=how) for how in ("sum", "add", "mean", "mul")},
        **{f"scatter_{how}": partial(_scatter_extreme, reduce=how) for how in ("max", "min")},
        **{f.__name__: f for f in (*plain, segment_coo, segment_csr, broadcast)},
    }


def broadcast(index: Tensor, src: Tensor, dim: int) -> Tensor:
    if index.dim() == 1:
        index = index.view(*[1] * (dim % src.dim()), len(index))
    return index.view(*index.shape, *[1] * (src.dim() - index.dim())).expand(src.shape)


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
    how, keep_out = _TORCH_NAMES.get(reduce, reduce), out is not None
    if out is None:
        shape = list(src.shape)
        groups = int(index.max()) + 1 if index.numel() else 0
        shape[dim] = groups if dim_size is None else int(dim_size)
        out = src.new_full(shape, int(how == "prod"))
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
    best = scatter(src, index, dim, out, dim_size, reduce)
    index, count = broadcast(index, src, dim), src.shape[dim]
    places = broadcast(torch.arange(count), src, dim).where(src == best.gather(dim, index), count)
    return best, torch.full(best.shape, count).scatter_reduce_(dim, index, places, "amin")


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
