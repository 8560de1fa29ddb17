"""What coursework takes from torch_scatter and torch_sparse, for where they are not installed."""

import sys
from functools import cache, partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

_TORCH_NAMES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def install() -> None:
    sys.modules.update(modules())
    # Compiling changes no result, and needs a compiler and more time than a task has.
    vars(torch)["compile"] = _uncompiled


def _uncompiled(model: Any = None, **options: Any) -> Any:
    return _uncompiled if model is None else model


@cache
def modules() -> dict[str, ModuleType]:
    import torch_geometric.typing as pyg

    scatters: dict[str, Any] = {
        **{f"scatter_{how}": partial(scatter, reduce=how) for how in ("sum", "add", "mean", "mul")},
        **{f"scatter_{how}": partial(_scatter_extreme, reduce=how) for how in ("max", "min")},
        **{f.__name__: f for f in (scatter, scatter_softmax, scatter_log_softmax)},
        **{f.__name__: f for f in (scatter_logsumexp, segment_coo, segment_csr, broadcast)},
    }
    # These are imported for annotations and for branches that an edge list never takes.
    unused = ("SparseTensor", "set_diag", "fill_diag", "matmul", "sum", "mul")
    sparse = {name: getattr(pyg.torch_sparse, name, pyg.SparseTensor) for name in unused}
    made: dict[str, ModuleType] = {}
    for package, contents in (
        ("torch_scatter", scatters),
        ("torch_sparse", {**sparse, "spmm": spmm}),
    ):
        if find_spec(package) is None:
            module = made[package] = ModuleType(package)
            vars(module).update(contents, composite=module, utils=module)
            made[f"{package}.composite"] = made[f"{package}.utils"] = module
    return made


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


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    return scatter(matrix[index[1]] * value[:, None], index[0], 0, None, m)
