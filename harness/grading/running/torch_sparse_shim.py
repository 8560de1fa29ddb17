"""Stands in for the parts of torch_sparse that coursework uses, where it is not installed."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from gnncheck.grading.running.torch_scatter_shim import scatter


def contents() -> dict[str, Any]:
    """What the stand-in package defines, by name."""
    # Coursework imports these names for branches that the tasks' inputs never reach.
    unused = dict.fromkeys(["set_diag", "fill_diag", "sum", "mul"], _not_supplied)
    return {**unused, "SparseTensor": SparseTensor, "matmul": matmul, "spmm": spmm}


@cache
def sparse_tensor_class() -> Any:
    """torch_sparse's SparseTensor where that is installed, and else this one."""
    try:
        return import_module("torch_sparse").SparseTensor
    except ImportError:
        return SparseTensor


def _not_supplied(*arguments: Any, **options: Any) -> None:
    raise ImportError("this needs the real torch_sparse")


class SparseTensor(Tensor):
    """One of torch's own sparse matrices, which PyG accepts, with torch_sparse's common methods."""

    # Operations on it give plain tensors, and not this subclass.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls,
        row: Tensor,
        rowptr: None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: tuple[int, int] | None = None,
        is_sorted: bool = False,
    ) -> "SparseTensor":
        if col is None:
            raise ValueError("a SparseTensor needs `col`")
        if value is None:
            value = torch.ones(len(row))
        index = torch.stack([row, col])
        matrix = torch.sparse_coo_tensor(index, value, sparse_sizes, check_invariants=True)
        return Tensor._make_subclass(cls, matrix.coalesce())

    def __reduce_ex__(self, protocol: Any) -> Any:
        row, col, value = self.coo()
        rowptr = None
        return SparseTensor, (row, rowptr, col, value, self.sparse_sizes())

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        sparse_sizes: tuple[int, int] | None = None,
    ) -> "SparseTensor":
        return cls(row=edge_index[0], col=edge_index[1], value=edge_attr, sparse_sizes=sparse_sizes)

    @classmethod
    def from_dense(cls, mat: Tensor) -> "SparseTensor":
        return cls.from_edge_index(mat.nonzero().T, mat[mat != 0], (len(mat), mat.shape[1]))

    def coo(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.indices()[0], self.indices()[1], self.values()

    def sparse_sizes(self) -> tuple[int, int]:
        return self.shape[0], self.shape[1]

    def sizes(self) -> list[int]:
        return list(self.shape)

    def nnz(self) -> int:
        return len(self.values())

    def t(self) -> "SparseTensor":
        row, col, value = self.coo()
        return SparseTensor(row=col, col=row, value=value, sparse_sizes=self.sparse_sizes()[::-1])

    def sum(self, dim: int | None = None) -> Tensor:  # type: ignore[override]
        return self.to_dense().sum(dim)

    def matmul(self, other: Tensor, reduce: str = "sum") -> Tensor:
        return matmul(self, other, reduce)


def matmul(src: Tensor, other: Tensor, reduce: str = "sum") -> Tensor:
    """For each row of ``src``, the rows of ``other`` that it names, weighted and reduced."""
    if src.layout == torch.strided:
        raise TypeError("torch_sparse.matmul needs a sparse matrix, and got a dense tensor")
    matrix = src.to_sparse_coo().coalesce()
    # These are cloned because PyG later changes the matrix in place, which autograd would refuse.
    row, col = matrix.indices().clone()
    messages = other.index_select(-2, col) * matrix.values().clone()[:, None]
    return scatter(messages, row, dim=-2, dim_size=len(matrix), reduce=reduce)


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    """The sparse ``[m, n]`` matrix of ``index`` and ``value``, times the dense ``matrix``.

    As in torch_sparse, a vector is taken for one column.
    """
    if matrix.dim() == 1:
        matrix = matrix[:, None]
    messages = matrix.index_select(-2, index[1]) * value[:, None]
    return scatter(messages, index[0], dim=-2, dim_size=m)
