"""The arguments of a teacher's cases as JSON, for a practice file.

A result is only compared, so ``to_plain`` may make it dense. An argument must come back as what it
was, so sparse matrices and DGL's graphs are stored by their parts.
"""

from typing import Any

import torch

from gnncheck.frameworks.registry import BACKENDS
from gnncheck.grading.running.plain import from_plain, is_scipy_sparse, scipy_class, to_plain

_DGL = BACKENDS["dgl"]


def to_stored(value: Any) -> Any:
    """The value in a form that JSON can hold. Raises Unusable if it has none."""
    if type(value) in (list, tuple):
        return [type(value).__name__, *map(to_stored, value)]
    if type(value) is dict:
        return ["dict", *map(to_stored, value.items())]
    if is_scipy_sparse(value):
        entries = value.tocoo()
        parts = type(value).__name__, entries.data, entries.row, entries.col, entries.shape
        return ["scipy", to_plain(parts)]
    if isinstance(value, torch.Tensor) and value.layout == torch.sparse_coo:
        shape = tuple(value.shape)
        return ["coo", to_plain((value._indices(), value._values(), shape, value.is_coalesced()))]
    if isinstance(value, _DGL.graph_type):
        return ["dgl", to_plain(_DGL.unpack(value))]
    return to_plain(value)


def from_stored(stored: Any) -> Any:
    match stored:
        case ["list", *items]:
            return list(map(from_stored, items))
        case ["tuple", *items]:
            return tuple(map(from_stored, items))
        case ["dict", *items]:
            return dict(map(from_stored, items))
        case ["scipy", parts]:
            return _scipy_matrix(*from_plain(parts))
        case ["coo", parts]:
            indices, values, shape, is_coalesced = from_plain(parts)
            matrix = torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)
            return matrix.coalesce() if is_coalesced else matrix
        case ["dgl", parts]:
            return _DGL.pack(**from_plain(parts))
    return from_plain(stored)


def _scipy_matrix(kind: str, values: Any, rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    return scipy_class(kind)(scipy_class("coo_array")((values, (rows, columns)), shape))
