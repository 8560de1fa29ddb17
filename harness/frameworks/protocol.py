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
        imports: for each text that ``graph_code`` or ``array_code`` may write, the code it needs.
        takes_shortcuts: whether ``run`` stands in for the framework, to be quicker.
        epsilon: of the coarsest floats inside the last ``run``, or 0 if it cannot tell.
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
        """An argument of the example, or a ``graph_type`` that should be read in its place."""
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
        """One for each leaf. Two are equal if they are one weight, as in a shared layer."""
        leaves, _ = self.flatten(value)
        return list(range(len(leaves)))

    def key_places(self, value: Any) -> set[int]:
        """Which leaves are PRNG keys by their type. ``flatten`` gives the integers of these."""
        return set()

    def may_be_key(self, values: Array) -> bool:
        """Whether plain integers like these could serve as a PRNG key."""
        return False

    def as_key(self, array: Any) -> Any:
        """Such integers with the type of a key, which is of no use for anything else."""
        raise NotImplementedError

    def run(self, function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
        """The result of ``function(*arrays)``. Functions that are equal compute the same."""
        return function(*map(self.from_numpy, arrays))

    def without_shortcuts(self) -> AbstractContextManager[object]:
        """Inside this, the framework itself runs each call. Counterexamples are confirmed so."""
        return nullcontext()

    def for_one_model(self) -> "Backend":
        """The backend for the thousand calls of a check. It may keep what it learns from them."""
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
