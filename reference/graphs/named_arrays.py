"""Groups of named arrays, as a graph holds them: checked, frozen, compared and stored."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.arrays import Array, Arrays

NO_ARRAYS: Mapping[str, Any] = MappingProxyType({})


class RowSet(NamedTuple):
    """A further set in a graph, such as its faces or triplets, with arrays of ``size`` rows."""

    size: int
    arrays: Arrays = NO_ARRAYS

    @classmethod
    def of(cls, rows: str, size: int, arrays: Mapping[str, ArrayLike]) -> "RowSet":
        return cls(int(size), frozen(checked(rows, arrays, (size,))))


def checked(group: str, arrays: Mapping[str, ArrayLike], leading: tuple[int, ...]) -> Arrays:
    """Copies of the arrays, whose shapes must start with ``leading``."""
    copies = {name: np.asarray(values).copy() for name, values in arrays.items()}
    for name, array in copies.items():
        if array.shape[: len(leading)] != leading:
            raise InputError(
                f"{group} array {name!r} has shape {list(array.shape)}, "
                f"which must start with {list(leading)}"
            )
    return copies


def frozen(arrays: Arrays) -> Arrays:
    for array in arrays.values():
        array.setflags(write=False)
    return MappingProxyType(arrays)


def each(arrays: Arrays, change: Callable[[Array], Array]) -> Arrays:
    return {name: change(array) for name, array in arrays.items()} if arrays else NO_ARRAYS


def equal(first: Any, second: Any) -> bool:
    """NaN equals NaN here, since that is how a missing label is written."""
    floats = np.asarray(first).dtype.kind == np.asarray(second).dtype.kind == "f"
    return np.array_equal(first, second, equal_nan=floats)


def hash_of(arrays: Arrays) -> int:
    """The same for groups whose arrays are ``equal``, whatever their dtypes."""
    numbers = (array for array in arrays.values() if array.dtype.kind in "biuf")
    # Adding zero turns -0 into 0.
    return hash(frozenset(np.nan_to_num(array.astype(float) + 0.0).tobytes() for array in numbers))


def as_lists(arrays: Arrays) -> dict[str, Any]:
    return {name: array.tolist() for name, array in arrays.items()}


def to_stored(arrays: Arrays) -> dict[str, Any]:
    """Plain data for strict JSON, in which NaN and infinity are strings."""
    stored = {}
    for name, array in arrays.items():
        values = array
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            values = np.where(np.isfinite(array), array.astype(object), array.astype(str))
        shape = list(array.shape)
        stored[name] = {"dtype": array.dtype.str, "shape": shape, "values": values.tolist()}
    return stored


def from_stored(stored: Mapping[str, Any]) -> Arrays:
    return {
        name: np.array(array["values"], array["dtype"]).reshape(array["shape"])
        for name, array in stored.items()
    }
