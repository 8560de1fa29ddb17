"""A call of a foreign model as a function of arrays alone, which its framework can trace.

The *held* arguments, such as a JAX function's weights, are supplied by the ``Bridge``. The *given*
arguments are those that carry the graph.
"""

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
        size: the number of leaves, including the arrays.
        others: the leaves that are not arrays, by their index among all the leaves.
        written: ``repr(others)``. Trees are compared by this, since a leaf need not be hashable.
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
        """The original containers, with the next item of ``arrays`` in each array's place."""
        leaves = [
            self.others[place] if place in self.others else next(arrays)
            for place in range(self.size)
        ]
        return backend.unflatten(self.nesting, leaves)

    def __deepcopy__(self, memo: Any) -> "Tree":
        return self  # It never changes, so all copies of a bridge can share it.


@dataclass
class OwnFunction:
    """Holds a model's function, and deep-copies it together with any state that it keeps.

    ``function`` is None if the model is a pytree module, which is rebuilt for each call.
    """

    function: Any

    def __deepcopy__(self, memo: Any) -> "OwnFunction":
        return self if self.function is None else OwnFunction(ModelCopy.of(self.function).model)


@dataclass(frozen=True)
class FlatCall:
    """One call, as a function of the held arrays and then the given ones.

    The backend caches its traces by the call. All calls of one bridge hold the same things, so
    those are left out when two calls are compared.

    Attributes:
        given: the call's ``(args, keywords)``.
        held: a tuple of four: the module, the args and the keywords that are already bound to the
            model, as by a ``partial``, and the values of the held arguments.
        names: the names of the held arguments.
        own: the model's function, unless the model is the module in ``held``.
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
        # Turn plain integer keys into JAX's typed keys. Any key that the model splits from one
        # is then typed too, so that it can be recognised in the result and dropped.
        for place in self.plain_keys:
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
        """The result with None for each PRNG key, and for each input that is only handed back.

        Models often hand their edges back. If nothing else is left, the result is kept whole.
        """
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
