"""Stands in for classes of slow libraries, in ``isinstance`` and ``issubclass``.

Nothing is an instance of a class whose library was never imported, so asking need not import it.
To build an instance, import the real class inside the function that does so.
"""

import sys
from typing import Any


class _StandIn(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.real())

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.real())

    def real(cls) -> Any:
        """The class, or until its library is imported an empty tuple of classes."""
        return getattr(sys.modules.get(cls.__module__), cls.__name__, ())


def stand_in(module: str, name: str) -> Any:
    """Answers ``isinstance`` and ``issubclass`` as the class ``module.name`` would."""
    return _StandIn(name, (), {"__module__": module})


def is_imported(kind: Any) -> bool:
    """False only for a stand-in whose library was never imported."""
    return not isinstance(kind, _StandIn) or kind.real() != ()


BaseData = stand_in("torch_geometric.data.data", "BaseData")
Batch = stand_in("torch_geometric.data", "Batch")
Data = stand_in("torch_geometric.data", "Data")
HeteroData = stand_in("torch_geometric.data", "HeteroData")
InMemoryDataset = stand_in("torch_geometric.data", "InMemoryDataset")
EdgeIndex = stand_in("torch_geometric", "EdgeIndex")
Index = stand_in("torch_geometric", "Index")
MessagePassing = stand_in("torch_geometric.nn", "MessagePassing")
BaseTransform = stand_in("torch_geometric.transforms", "BaseTransform")

SCIPY_ARRAYS = tuple(
    stand_in("scipy.sparse", name)
    for name in ("coo_array", "csr_array", "csc_array", "coo_matrix", "csr_matrix", "csc_matrix")
)
