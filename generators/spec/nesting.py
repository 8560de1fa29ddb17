"""The containers in which a model's arrays may sit, such as a PyG ``Data`` or a named tuple.

The description of one argument is a tree of *parts*. Its leaves are fields, which describe arrays,
and constants. Its branches are the classes here, or plain dicts, lists and tuples. A part's *path*
is the code that reaches it, such as ``data.x`` or ``inputs[0]``.
"""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gnncheck.generators.notation import SAVED, Notated
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.reference.errors import InputError

MAX_DEPTH = 32


@dataclass(frozen=True, repr=False)
class Constant(Notated):
    """An argument that is the same for every graph. With a ``dtype`` it is a tensor."""

    value: Any
    dtype: str | None = None
    guess: Guess | None = dataclasses.field(default=None, compare=False, metadata=SAVED)


@dataclass(frozen=True, repr=False)
class Given(Notated):
    """A constant that cannot be written down, such as a function. It is taken from the example."""

    value: Any = dataclasses.field(default=None, compare=False)
    guess: Guess | None = dataclasses.field(default=None, compare=False, metadata=SAVED)


@dataclass(frozen=True, repr=False)
class Attribute(Notated):
    """An attribute of the spec's ``data``, after any transform."""

    name: str


@dataclass(frozen=True, repr=False)
class Record(Notated):
    """A named tuple, a dataclass or any other object that holds ``items``.

    Attributes:
        of: its class, as ``module:Name``. It is looked up, and never imported.
    """

    items: Mapping[Any, Any]
    of: str = ""
    known_class: type | None = dataclasses.field(default=None, compare=False)

    def find_class(self) -> Any:
        """The class, or None if this process has not loaded it."""
        if self.known_class is not None:
            return self.known_class
        module, _, qualified_name = self.of.partition(":")
        found: Any = sys.modules.get(module)
        for name in qualified_name.split("."):
            found = getattr(found, name, None)
        return found if isinstance(found, type) else None


@dataclass(frozen=True, repr=False)
class PygData(Record):
    """A PyG ``Data``. In a ``HeteroData``, each key is a type and a name.

    Attributes:
        batched: one is made for each graph, and PyG collates them into a ``Batch``.
    """

    batched: bool = False


@dataclass(frozen=True, repr=False)
class PerGraph(Notated):
    """A list with one ``item`` for each graph. Indices in it count from 0 in each graph."""

    item: Any


@dataclass(frozen=True, repr=False)
class Columns(Notated):
    """One array whose columns differ in kind, such as (head, relation, tail).

    ``axis`` is the one that runs over the columns. An item of shape ``(k,)`` stands for k columns.
    """

    items: tuple[Field, ...]
    axis: int = -1


_LEAVES = (Field, Constant, Given, Attribute)


def children(part: Any) -> list[tuple[str, Any]]:
    """What a part holds, each with the code that reaches it."""
    if isinstance(part, PygData):
        return [(data_step(key), item) for key, item in part.items.items()]
    if isinstance(part, Record):
        return [(f".{key}", item) for key, item in part.items.items()]
    if isinstance(part, PerGraph):
        return [("[*]", part.item)]
    if isinstance(part, Columns):
        return [(f"<{place}>", item) for place, item in enumerate(part.items)]
    if isinstance(part, Mapping):
        return [(f"[{key!r}]", item) for key, item in part.items()]
    if isinstance(part, list | tuple):
        return [(f"[{place}]", item) for place, item in enumerate(part)]
    return []


def data_step(key: Any) -> str:
    """The code that reaches an item of a ``Data``, or with a type and a name of a typed one."""
    if isinstance(key, tuple):
        return f"[{key[0]!r}].{key[1]}"
    return f".{key}"


def walk(part: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A part and all that it holds, with their paths."""
    require_shallow(path, depth)
    yield path, part
    for step, item in children(part):
        yield from walk(item, path + step, depth + 1)


def rebuilt(
    part: Any,
    path: str,
    change: Callable[[str, Any], Any],
    change_record: Callable[[Record], Record] = lambda record: record,
) -> Any:
    """The same nesting, with ``change(path, leaf)`` in place of each leaf."""
    items = [rebuilt(item, path + step, change, change_record) for step, item in children(part)]
    if isinstance(part, Record):
        return change_record(replace(part, items=dict(zip(part.items, items, strict=True))))
    if isinstance(part, PerGraph):
        return PerGraph(items[0])
    if isinstance(part, Columns):
        return replace(part, items=tuple(items))
    if isinstance(part, Mapping):
        return dict(zip(part, items, strict=True))
    if isinstance(part, list | tuple):
        return type(part)(items)
    return change(path, part)


def require_leaf(path: str, part: Any) -> None:
    """Raise InputError unless the part is a field, a constant or an attribute."""
    if not isinstance(part, _LEAVES):
        raise InputError(f"{path} in the spec is {part!r}: use a Field, or Constant({part!r})")


def require_shallow(path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"{path[:40]}... is nested more than {MAX_DEPTH} deep")
