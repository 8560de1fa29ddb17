"""Converts between torch tensors and the other types in which a model may take an array.

Here a *form* is the name of such a type, such as ``"python"`` for a list, or ``"csr_matrix"``. A
*backend* is the adapter for another library's arrays, and its name, such as ``"numpy"`` or
``"jax"``, is a form too.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gnncheck.frameworks.registry import BACKENDS, backend_of_array
from gnncheck.generators.spec.layouts import SparseArray
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.unimported import SCIPY_ARRAYS, EdgeIndex, Index

SPARSE_FORMATS = {"coo": torch.sparse_coo, "csr": torch.sparse_csr, "csc": torch.sparse_csc}


def is_array(value: Any) -> bool:
    """A tensor, an array of SciPy or a backend, or a list of integers or of pairs of them."""
    if isinstance(value, list | tuple):
        return _is_index_list(value)
    if isinstance(value, (torch.Tensor, *SCIPY_ARRAYS)):
        return True
    return backend_of_array(value) is not None


def _is_index_list(items: Sequence[Any]) -> bool:
    if len(items) <= 2:  # This is more likely a setting, such as the size (n, m).
        return False
    are_pairs = all(isinstance(item, list | tuple) and len(item) == 2 for item in items)
    if are_pairs:
        items = [end for pair in items for end in pair]
    return all(type(item) is int for item in items)


def as_tensor(value: Any) -> tuple[torch.Tensor, str]:
    """An array or an integer as a plain tensor, with the name of the form that it had."""
    if (backend := backend_of_array(value)) is not None:
        return torch.tensor(backend.to_numpy(value).copy()), backend.name
    if isinstance(value, SCIPY_ARRAYS):
        entries = value.tocoo()
        places = torch.tensor(np.array([entries.row, entries.col]))
        values = torch.tensor(entries.data)
        return torch.sparse_coo_tensor(places, values, entries.shape), type(value).__name__
    if isinstance(value, EdgeIndex):
        return value.as_tensor(), "EdgeIndex"
    if isinstance(value, Index):
        return value.as_tensor(), "Index"
    if isinstance(value, torch.Tensor):
        return value, "torch"
    has_tuples = isinstance(value, list | tuple) and isinstance(value[0], tuple)
    return torch.tensor(value), "tuples" if has_tuples else "python"


def as_array_of(form: str, tensor: torch.Tensor) -> Any:
    """The tensor in the form of this name.

    For ``"EdgeIndex"`` it stays a plain tensor: ``Encoder`` makes those, since it knows their
    sizes.
    """
    if form in BACKENDS:
        return BACKENDS[form].from_numpy(to_array(tensor))
    if form == "python":
        return tensor.tolist()
    if form == "sets":  # One node's neighbours, where the example has a set for each node.
        return set(tensor.tolist())
    if form == "tuples":
        return list(map(tuple, tensor.tolist()))
    if form in (each.__name__ for each in SCIPY_ARRAYS):
        from scipy import sparse

        return getattr(sparse, form)(to_array(tensor.to_dense()))
    if form == "Index":
        import torch_geometric

        return torch_geometric.Index(tensor)
    return tensor


def dtype_named(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"{name!r} is no dtype of torch")
    return dtype


def name_of_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def new_tensor(values: Array, dtype: torch.dtype | None, device: torch.device) -> torch.Tensor:
    """A tensor with memory of its own, which the model may write into, or resize to nothing."""
    return torch.tensor(np.asarray(values, order="C"), dtype=dtype, device=device)


def new_sparse_tensor(
    matrix: SparseArray, format: str, dtype: torch.dtype | None, device: torch.device
) -> torch.Tensor:
    index = new_tensor(matrix.index, dtype=None, device=device)
    values = new_tensor(matrix.values, dtype, device)
    tensor = torch.sparse_coo_tensor(index, values, matrix.shape, check_invariants=False).coalesce()
    return tensor.to_sparse(layout=SPARSE_FORMATS[format])
