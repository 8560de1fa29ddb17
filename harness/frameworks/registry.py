"""The backends by name, and the one that a value belongs to."""

import numpy as np

from gnncheck.frameworks.dgl_backend import Dgl
from gnncheck.frameworks.jax_backend import Jax
from gnncheck.frameworks.protocol import Backend
from gnncheck.reference.errors import InputError
from gnncheck.unimported import SCIPY_ARRAYS

FEATURE_ROLES = ("node", "edge", "graph")
_ROLES = ("edge_index", "num_nodes", "n_node", "n_edge", *FEATURE_ROLES)


class NumPy(Backend):
    """Functions of NumPy arrays, which have no gradients."""

    name = "numpy"
    array_type = np.ndarray

    def array_code(self, values: str, dtype: str) -> str:
        return f"np.array({values}, dtype={dtype!r})"


BACKENDS: dict[str, Backend] = {each.name: each for each in (NumPy(), Jax(), Dgl())}
#: A field's ``array`` names either a backend, or one of these types that need none.
_WITHOUT_BACKEND = (
    *("torch", "python", "tuples", "sets", "EdgeIndex", "Index"),
    *(kind.__name__ for kind in SCIPY_ARRAYS),
)
_RESERVED_NAMES = frozenset([*BACKENDS, *_WITHOUT_BACKEND])


def register_backend(backend: Backend) -> None:
    """Let ``example=`` hold the graphs or arrays of one more framework."""
    if not isinstance(backend, Backend) or not isinstance(getattr(backend, "name", None), str):
        raise InputError("a backend is an instance of a subclass of Backend that has a name")
    if backend.name in _RESERVED_NAMES:
        raise InputError(
            f"{backend.name!r} names a built-in backend or type of array: choose another name"
        )
    if not backend.graph_type and not backend.array_type:
        raise InputError(f"the backend {backend.name} needs a graph_type or an array_type")
    for part, role in backend.roles.items():
        if role not in _ROLES:
            raise InputError(f"{role!r} is no role for {part!r}: use one of {', '.join(_ROLES)}")
    BACKENDS[backend.name] = backend


def backend_of_graphs(kind: type) -> Backend | None:
    return next((each for each in BACKENDS.values() if issubclass(kind, each.graph_type)), None)


def as_graph(argument: object) -> object:
    """The argument as a backend wants it read, such as one graph for a list of DGL's blocks."""
    for backend in BACKENDS.values():
        argument = backend.as_graph(argument)
    return argument


def is_library_graph(argument: object) -> bool:
    return backend_of_graphs(type(as_graph(argument))) is not None


def backend_of_array(value: object) -> Backend | None:
    return next((each for each in BACKENDS.values() if isinstance(value, each.array_type)), None)
