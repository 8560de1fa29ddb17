"""What gnncheck needs to know about a framework."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from gnncheck.reference.graphs.graph import Array


class NoGradients(Exception):
    """The framework cannot differentiate this function, as when it computes in NumPy."""


class Backend:
    """Teaches gnncheck a framework's graphs, its arrays, or both. Override what applies.

    Attributes:
        name: one word. A spec calls the framework's arrays by it.
        graph_type: the class of its graphs, which ``unpack`` and ``pack`` take apart and build.
        roles: what each part of a graph holds: ``"edge_index"`` (also for one end of the edges),
            ``"num_nodes"``, ``"n_node"`` and ``"n_edge"`` (a count for each graph of a batch), or
            ``"node"``, ``"edge"`` and ``"graph"`` for features.
        array_type: the class of its arrays, for ``to_numpy`` and ``from_numpy``.
        unserved: the reason for each law that it cannot serve, by the law's name.
        imports: maps a text that ``graph_code`` or ``array_code`` may write, such as
            ``"jnp.array("``, to the lines that a reproduction then needs at its top.
        takes_shortcuts: whether ``run`` stands in for the framework, to be quicker.
        epsilon: the machine epsilon of the least precise floats in the last ``run``, or 0.
        notes: lines for the report of a model that it runs.
    """

    name: str
    graph_type: Any = ()
    roles: Mapping[str, str] = MappingProxyType({})
    array_type: Any = ()
    unserved: Mapping[str, str] = MappingProxyType({})
    imports: Mapping[str, str] = MappingProxyType({})
    takes_shortcuts: bool = False
    epsilon: float = 0.0
    notes: Sequence[str] = ()

    def unpack(self, graph: Any) -> dict[str, Any]:
        """A graph's parts by name: arrays, integers, or dicts of them."""
        raise NotImplementedError

    def pack(self, **parts: Any) -> Any:
        """The graph with these parts."""
        raise NotImplementedError

    def as_graph(self, argument: Any) -> Any:
        """Wrap an argument of the example in a ``graph_type`` to have it read as a graph."""
        return argument

    def needs_neighbours(self, error: BaseException) -> bool:
        """Whether this is how the framework's layers refuse a node that no edge arrives at."""
        return False

    def to_numpy(self, array: Any) -> Array:
        """The values of one of its arrays."""
        return np.asarray(array)

    def from_numpy(self, values: Array) -> Any:
        """One of its arrays, with these values and their dtype."""
        return values

    def gradients(
        self, function: Callable[..., Any], arrays: Sequence[Array], cotangents: Sequence[Array]
    ) -> Sequence[Array | None]:
        """The vector-Jacobian product of ``function(*arrays)``, for each array of floats.

        There is a cotangent for each array of floats in the result. None means no gradient.
        """
        raise NoGradients(f"{self.name} has no gradients")

    def graph_code(self, parts: Mapping[str, str]) -> str:
        """For reproductions: code that builds a graph, given the code of each part."""
        raise NotImplementedError(f"the backend {self.name} has no graph_code")

    def array_code(self, values: str, dtype: str) -> str:
        """For reproductions: code that makes one of its arrays from a NumPy array or a list."""
        raise NotImplementedError(f"the backend {self.name} has no array_code")

    # The rest serves a backend with gradients, and seldom needs to be overridden.

    def flatten(self, value: Any) -> tuple[list[tuple[str, Any]], Any]:
        """The leaves of nested containers with their paths, and the nesting itself."""
        leaves, nesting = pytree.tree_flatten_with_path(value)
        return [(pytree.keystr(path), leaf) for path, leaf in leaves], nesting

    def unflatten(self, nesting: Any, leaves: Sequence[Any]) -> Any:
        """The inverse of ``flatten``."""
        return pytree.tree_unflatten(leaves, nesting)

    def identities(self, value: Any) -> list[Hashable]:
        """A key for each leaf. Leaves with equal keys are one weight, as in a shared layer."""
        leaves, _ = self.flatten(value)
        return list(range(len(leaves)))

    def key_places(self, value: Any) -> set[int]:
        """Which leaves are typed PRNG keys. ``flatten`` returns such a key as its raw integers."""
        return set()

    def may_be_key(self, values: Array) -> bool:
        """Whether plain integers like these could serve as a PRNG key."""
        return False

    def as_key(self, array: Any) -> Any:
        """These integers as a typed PRNG key, on which ordinary arithmetic fails."""
        raise NotImplementedError

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """The result of ``function(*arrays)``. Functions that compare equal may share a cache."""
        return function(*map(self.from_numpy, arrays))

    def without_shortcuts(self) -> AbstractContextManager[object]:
        """A context in which the framework itself runs each call, to confirm a counterexample."""
        return nullcontext()

    def for_one_model(self) -> "Backend":
        """The backend to use for all the calls of one check. It may cache between those calls."""
        return self

    def for_inference(self, model: Any) -> Any:
        """A copy of a model in eval mode, if the framework has one."""
        return model

    def __deepcopy__(self, memo: Any) -> "Backend":
        return self


def has_gradients(backend: Backend) -> bool:
    return type(backend).gradients is not Backend.gradients


def map_leaves(backend: Backend, change: Callable[[Any], Any], value: Any) -> Any:
    """The same containers, with ``change(leaf)`` in place of each leaf."""
    leaves, nesting = backend.flatten(value)
    return backend.unflatten(nesting, [change(leaf) for _, leaf in leaves])
