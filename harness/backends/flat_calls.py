"""A call of a foreign model as a function of arrays alone, which its framework can trace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from gnncheck.backends.copies import ModelCopy
from gnncheck.frameworks.protocol import Backend


class Held(Enum):
    """Stands in a call for an argument that the bridge holds."""

    ARGUMENT = "held"

    def __repr__(self) -> str:
        return "Held.ARGUMENT"


@dataclass(frozen=True)
class Tree:
    """Nested containers with the arrays taken out. ``others`` are the remaining leaves by place."""

    nesting: Any
    size: int
    others: Mapping[int, Any] = field(compare=False)
    written: str

    @classmethod
    def of(cls, nesting: Any, leaves: Sequence[Any], is_array: Callable[[Any], bool]) -> "Tree":
        others = {place: leaf for place, leaf in enumerate(leaves) if not is_array(leaf)}
        return cls(nesting, len(leaves), others, repr(others))

    def filled(self, backend: Backend, arrays: Iterator[Any]) -> Any:
        places = range(self.size)
        leaves = [self.others[place] if place in self.others else next(arrays) for place in places]
        return backend.unflatten(self.nesting, leaves)

    def __deepcopy__(self, memo: Any) -> "Tree":
        return self


@dataclass
class OwnFunction:
    """Each copy of a bridge has its own copy of whatever state the function keeps."""

    function: Any

    def __deepcopy__(self, memo: Any) -> "OwnFunction":
        return self if self.function is None else OwnFunction(ModelCopy.of(self.function).model)


@dataclass(frozen=True)
class FlatCall:
    """One call, as a function of the held arrays and then the given ones."""

    given: Tree
    held: Tree = field(compare=False)
    names: Sequence[str] = field(compare=False)
    own: OwnFunction = field(compare=False)
    backend: Backend = field(compare=False)

    def __call__(self, *arrays: Any) -> Any:
        remaining = iter(arrays)
        module, bound, bound_keywords, values = self.held.filled(self.backend, remaining)
        args, keywords = self.given.filled(self.backend, remaining)
        held = dict(zip(self.names, values, strict=True))
        keywords = {k: held.pop(k) if v is Held.ARGUMENT else v for k, v in keywords.items()}
        in_order = iter(held.values())
        args = [next(in_order) if each is Held.ARGUMENT else each for each in args]
        function = module if self.own.function is None else self.own.function
        result = function(*bound, *args, **{**bound_keywords, **keywords})
        return self._computed(result, arrays)

    def _computed(self, result: Any, arrays: Sequence[Any]) -> Any:
        """Without new PRNG keys, and inputs that are only handed back, as edges often are."""
        inputs = set(map(id, arrays))
        found, nesting = self.backend.flatten(result)
        kept = [None if id(leaf) in inputs or is_key(leaf) else leaf for _, leaf in found]
        if all(leaf is None for leaf in kept):
            return result
        return self.backend.unflatten(nesting, kept)


def is_key(value: Any) -> bool:
    """Whether it is an array of the integers of JAX's PRNG keys."""
    return getattr(value, "dtype", None) == np.dtype("uint32") and value.shape[-1:] in ((2,), (4,))
