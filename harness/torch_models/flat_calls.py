"""A call of a foreign model as a function of arrays alone, which its framework can trace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from gnncheck.frameworks.protocol import Backend
from gnncheck.torch_models.copies import ModelCopy


class Held(Enum):
    """Stands in a call for an argument that the bridge holds."""

    ARGUMENT = "held"

    def __repr__(self) -> str:
        return "Held.ARGUMENT"


@dataclass(frozen=True)
class Tree:
    """Nested containers with the arrays taken out.

    Attributes:
        size: the number of leaves, with the arrays.
        others: the leaves that are no arrays, by place.
        written: those as text, by which trees are compared, since a leaf need not be hashable.
    """

    nesting: Any
    size: int
    others: Mapping[int, Any] = field(compare=False)
    written: str

    @classmethod
    def of(cls, nesting: Any, leaves: Sequence[Any], is_array: Callable[[Any], bool]) -> "Tree":
        others = {place: leaf for place, leaf in enumerate(leaves) if not is_array(leaf)}
        return cls(nesting, len(leaves), others, repr(others))

    def filled(self, backend: Backend, arrays: Iterator[Any]) -> Any:
        """The containers again, with as many of the ``arrays`` as they have room for."""
        leaves = [
            self.others[place] if place in self.others else next(arrays)
            for place in range(self.size)
        ]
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
    """One call, as a function of the held arrays and then the given ones.

    Attributes:
        given: the call's ``(args, keywords)``.
        held: the module, the args and keywords that are bound to it, and the held arguments.
        names: those of the held arguments.
        plain_keys: the places of the arrays that are plain integers, but serve as PRNG keys.
    """

    given: Tree
    held: Tree = field(compare=False)
    names: Sequence[str] = field(compare=False)
    own: OwnFunction = field(compare=False)
    backend: Backend = field(compare=False)
    plain_keys: frozenset[int] = frozenset()

    def __call__(self, *arrays: Any) -> Any:
        inputs = list(arrays)
        for place in self.plain_keys:  # Any keys that are made from them then have the type too.
            inputs[place] = self.backend.as_key(inputs[place])
        remaining = iter(inputs)
        module, bound_args, bound_keywords, held_values = self.held.filled(self.backend, remaining)
        args, keywords = self.given.filled(self.backend, remaining)
        held = dict(zip(self.names, held_values, strict=True))
        args, keywords = _with_held_arguments(args, keywords, held)
        function = module if self.own.function is None else self.own.function
        result = function(*bound_args, *args, **(bound_keywords | keywords))
        return self._computed_part(result, inputs)

    def _computed_part(self, result: Any, inputs: Sequence[Any]) -> Any:
        """Without PRNG keys, and inputs that are only handed back, as edges often are."""
        input_ids = set(map(id, inputs))
        key_places = self.backend.key_places(result)
        leaves, nesting = self.backend.flatten(result)
        kept = [
            None if place in key_places or id(leaf) in input_ids else leaf
            for place, (_, leaf) in enumerate(leaves)
        ]
        if all(leaf is None for leaf in kept):
            return result
        return self.backend.unflatten(nesting, kept)


def _with_held_arguments(
    args: Sequence[Any], keywords: Mapping[str, Any], held: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Puts a value in place of each ``Held.ARGUMENT``: by name for keywords, and else in order."""
    by_name = {name: held[name] for name, value in keywords.items() if value is Held.ARGUMENT}
    in_order = (value for name, value in held.items() if name not in by_name)
    filled_args = [next(in_order) if each is Held.ARGUMENT else each for each in args]
    return filled_args, {**keywords, **by_name}
